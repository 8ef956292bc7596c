"""Indices as linear functions of the thread's own, and the stretch in which facts on them hold."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lanewise import ir
from lanewise.passes.analysis.intervals import exact_range, fits, range_of

MAX_TERM = 2**56  # So that no sum of a few overflows.
_MAX_SCALE = 64
_ZERO = ir.const(ir.I64, 0)


class Linear(NamedTuple):
    """`scale` times the thread's index, plus something from `low` to `high`, which a row shares.

    They are one value unless a loop's index is a term. That sum may have overflowed.
    """

    scale: int
    low: ir.Value
    high: ir.Value


OWN_INDEX = Linear(1, _ZERO, _ZERO)


class _Prologue(ir.Builder):
    """Makes each value once, and gives it a range."""

    def __init__(self) -> None:
        super().__init__([])
        self.made: dict[object, ir.Value] = {}
        self.values: set[ir.Value] = set()

    def emit(
        self,
        name: str,
        args: Sequence[ir.Value] = (),
        types: Sequence[ir.Type] = (),
        attr: ir.Attribute = None,
    ) -> tuple[ir.Value, ...]:
        key = name, *args, *types
        if key not in self.made:
            result = self.made[key] = super().emit(name, args, types, attr)[0]
            self.values.add(result)
            if all(value.type.is_integer for value in (result, *args)):
                bounds = exact_range(name, list(map(range_of, args)), result.type)
                result.range = bounds if bounds and fits(bounds, result.type) else None
        return (self.made[key],)


class Stretch:
    """The threads from `start` until `stop`, if the row meets all `conditions`."""

    def __init__(self) -> None:
        self.b = _Prologue()
        self.start: ir.Value = _ZERO
        self.stop: ir.Value = ir.const(ir.I64, MAX_TERM)
        self.conditions: dict[ir.Value, None] = {}

    def shared(self, value: ir.Value) -> Linear:
        term = self.b.cast(value, ir.I64)
        return Linear(0, term, term)

    def sum(self, x: Linear, y: Linear) -> Linear:
        if x.low is not x.high or y.low is not y.high:
            x, y = self.modest(x), self.modest(y)
        low, high = self.b.op("add", x.low, y.low), self.b.op("add", x.high, y.high)
        return Linear(x.scale + y.scale, low, high)

    def multiple(self, x: Linear, factor: int) -> Linear | None:
        if abs(factor) > _MAX_SCALE or abs(x.scale * factor) > _MAX_SCALE:
            return None
        ends = x[1:] if x.low is x.high else self.modest(x)[1:]
        low, high = (self.b.op("mul", end, factor) for end in ends)
        return Linear(x.scale * factor, *((low, high) if factor >= 0 else (high, low)))

    def modest(self, x: Linear) -> Linear:
        """Requires that no arithmetic on it can overflow."""
        for end in x[1:]:
            if max(map(abs, range_of(end))) > MAX_TERM:
                shifted = self.b.op("add", end, MAX_TERM)
                self.conditions[self.b.op("in_bounds", shifted, 2 * MAX_TERM)] = None
        return x

    def exact(self, x: Linear, type: ir.Type) -> Linear:
        """Requires that a value of this type is the sum itself, and not what overflow has left."""
        self.modest(x)
        if x.scale and type.min > -MAX_TERM:
            self.order(self.shared(ir.const(ir.I64, type.min)), x, 0)
        if x.scale and type.max < MAX_TERM:
            self.order(x, self.shared(ir.const(ir.I64, type.max)), 0)
        return x

    def order(self, lesser: Linear, greater: Linear, gap: int) -> None:
        """Requires that `lesser + gap <= greater`. They are modest, and their scales differ."""
        b, scale = self.b, lesser.scale - greater.scale
        room = b.op("sub", b.op("sub", greater.low, lesser.high), gap)
        threads = b.op("floordiv", room, abs(scale))
        if scale > 0:
            self.stop = b.op("min", self.stop, b.op("add", threads, 1))
        else:
            self.start = b.op("max", self.start, b.op("neg", threads))
