"""The least and the greatest that an index is in any thread of a block, as code for the block."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from lanewise import ir
from lanewise.backends.cpu.abi import Mode
from lanewise.backends.cpu.planning.plan import Plan
from lanewise.passes.analysis.intervals import exact_range, fits, range_of

MODEST = 2**60  # The sum of a few bounds within this cannot overflow.
_MAX_DEPTH = 16


class Span(NamedTuple):
    """Both are int64, and both are included."""

    low: ir.Value
    high: ir.Value


class Spans:
    """`shared` gives the block's own copy of a value that is the same in all its threads."""

    def __init__(
        self, b: ir.Builder, plan: Plan, shared: Callable[[ir.Value], ir.Value | None]
    ) -> None:
        self.b, self._plan, self._shared = b, plan, shared
        self.known: dict[ir.Value, Span | None] = {}
        self.running = 0  # Unless it is 0, no more threads than this run along the lane axis.

    def of(self, value: ir.Value, depth: int = _MAX_DEPTH) -> Span | None:
        if value not in self.known and value.type.is_integer and depth:
            span = self._find(value, depth - 1)
            is_modest = span and all(max(map(abs, range_of(end))) <= MODEST for end in span)
            self.known[value] = span if is_modest else None
        return self.known.get(value)

    def compute(self, name: str, *operands: ir.Value | int) -> ir.Value:
        """An operation on int64, whose result gets its range."""
        args = [v if isinstance(v, ir.Value) else ir.const(ir.I64, v) for v in operands]
        count, result = len(self.b.body), self.b.op(name, *args)
        if len(self.b.body) > count and result.op is self.b.body[-1]:
            bounds = exact_range(name, list(map(range_of, args)), ir.I64)
            result.range = bounds if bounds and fits(bounds, ir.I64) else None
        return result

    def _find(self, value: ir.Value, depth: int) -> Span | None:
        if own := self._shared(value):
            if own.type is not ir.I64 and not isinstance(own, ir.Const):
                (widened,) = self.b.emit("cast", (own,), (ir.I64,))
                widened.range = range_of(own) if fits(range_of(own), ir.I64) else None
                return Span(widened, widened)
            fits_int64 = fits(range_of(own), ir.I64)
            return Span(*[self.b.cast(own, ir.I64)] * 2) if fits_int64 else None
        op = value.op
        if op and op.name in ("thread_idx", "global_idx"):
            return self._place(op)
        if op and op.name in ("mod", "and") and isinstance(op.args[1], ir.Const):
            most = min(op.args[1].value - (op.name == "mod"), ir.I64.max)
            return Span(ir.const(ir.I64, 0), ir.const(ir.I64, most)) if most >= 0 else None
        if not op or op.name not in ("add", "sub", "mul", "min", "max", "shr", "floordiv", "cast"):
            return None
        spans = [span for arg in op.args if (span := self.of(arg, depth))]
        exact = self._combined(op, spans) if len(spans) == len(op.args) else None
        return exact and self._within(exact, value.type)

    def _place(self, op: ir.Op) -> Span:
        plan, axis = self._plan, op.axis
        if plan.mode is Mode.ROWS:  # A tile may lie anywhere in the row.
            ends = plan.assumptions.coordinate_range(op.name, axis)
            return Span(*(ir.const(ir.I64, end) for end in ends))
        block = plan.assumptions.block
        extent = ir.const(ir.I64, block[axis]) if block else self._coordinate("block_dim", axis)
        first: ir.Value = ir.const(ir.I64, 0)
        if op.name == "global_idx":
            first = self.compute("mul", self._coordinate("block_idx", axis), extent)
        if self.running and axis == plan.axis:
            extent = self.compute("min", extent, self.running)
        return Span(first, self.compute("add", first, self.compute("sub", extent, 1)))

    def _coordinate(self, name: str, axis: int) -> ir.Value:
        value = self.b.coordinate(name, axis)
        value.range = self._plan.assumptions.coordinate_range(name, axis)
        return value

    def _combined(self, op: ir.Op, spans: Sequence[Span]) -> Span | None:
        """If integers did not wrap."""
        name, x, y = op.name, spans[0], spans[-1]
        if name == "cast":
            return x
        if name == "sub":
            y = Span(y.high, y.low)
        elif name == "mul" and min(range_of(x.low)[0], range_of(y.low)[0]) < 0:
            x, y = (y, x) if x.low is x.high else (x, y)
            if y.low is not y.high:
                return None
            ends = [self.compute("mul", end, y.low) for end in x]
            if range_of(y.low)[0] < 0:
                return Span(self.compute("min", *ends), self.compute("max", *ends))
            return Span(*ends)
        elif name in ("shr", "floordiv"):
            is_plain = y.low is y.high and range_of(y.low)[0] > 0
            if not is_plain or (name == "shr" and range_of(y.low)[1] >= op.args[0].type.bits):
                return None
        return Span(self.compute(name, x.low, y.low), self.compute(name, x.high, y.high))

    def _within(self, span: Span, type: ir.Type) -> Span | None:
        """A value that may have wrapped round can be anything that its type holds."""
        if fits((range_of(span.low)[0], range_of(span.high)[1]), type):
            return span
        if type.bits == 64 or None in (span.low.range, span.high.range):
            return None
        b = self.b
        holds = b.op("and", b.op("le", type.min, span.low), b.op("le", span.high, type.max))
        low, high = (b.op("select", holds, *pair) for pair in zip(span, _ends(type), strict=True))
        for end in (low, high):
            end.range = end.range or (type.min, type.max)
        return Span(low, high)


def _ends(type: ir.Type) -> tuple[ir.Value, ir.Value]:
    return ir.const(ir.I64, type.min), ir.const(ir.I64, type.max)
