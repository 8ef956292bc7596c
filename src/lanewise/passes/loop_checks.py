"""Tests a loop's first and last index before it starts, and then runs a copy without checks.

The original loop stays, for indices that wrap round or stray. It reads and keeps `Value.range`.
"""

from __future__ import annotations

from collections.abc import Sequence

from lanewise import ir
from lanewise.ir.ops import SYNC
from lanewise.ir.walk import contains, defined_in, operations, size, walk
from lanewise.passes.dead_code import remove_dead_code
from lanewise.passes.intervals import exact_range, fits, range_of
from lanewise.passes.loops import Counter, find_counter, is_innermost
from lanewise.passes.uniformity import Uniformity

_MAX_COPIED_SIZE = 120  # In a longer loop the checks cost little.
_TINY_SIZE, _TINY_LOOP_COPIES = 24, 4


def check_before_loops(function: ir.Function, uniformity: Uniformity) -> ir.Function:
    """Only indices that are uniform count, so that a gang never runs both copies."""
    if not any(isinstance(s, ir.Loop) for s in walk(function.body)):
        return function
    return remove_dead_code(_Versioner(uniformity).run(function))


class _Versioner(ir.Rewriter):
    keeps_ranges = True

    def __init__(self, uniformity: Uniformity) -> None:
        super().__init__()
        self.uniformity = uniformity
        self.safe: set[tuple[ir.Value, ir.Value]] = set()  # (index, extent) in the fast copy.

    def op(self, op: ir.Op) -> None:
        if op.name in ("wrap", "in_bounds") and (_unwrapped(op.args[0]), op.args[1]) in self.safe:
            self.values[op.results[0]] = self.value(op.args[0]) if op.name == "wrap" else ir.TRUE
        elif op.name != "check" or self.value(op.args[0]) is not ir.TRUE:
            super().op(op)

    def loop(self, loop: ir.Loop) -> None:
        counter = find_counter(loop)
        is_small = (
            is_innermost(loop)
            and size(loop.body) <= _MAX_COPIED_SIZE
            and not contains(loop.body, SYNC)
        )
        if counter and counter.is_plain and is_small and range_of(counter.step)[0] > 0:
            self.version(loop, counter)
        super().loop(loop)

    def version(self, loop: ir.Loop, counter: Counter) -> None:
        b, inner = self.b, defined_in([loop])
        exit_at = loop.body.index(counter.exit)
        steady = [
            (index, extent)
            for index, extent in dict.fromkeys(_tests(loop.body[exit_at:]))
            if index in inner
            and extent not in inner
            and not any(map(self.uniformity.varies, (index, extent, counter.param, counter.stop)))
            and _monotonic_range(index, counter, inner)
        ]
        wraps = counter.param.type is not ir.I64 or not fits(
            (0, range_of(counter.stop)[1] + range_of(counter.step)[1] - 1), ir.I64
        )
        if not steady or wraps:
            return

        def at(value: ir.Value, turn: ir.Value) -> ir.Value:
            if value is counter.param or value not in inner:
                return turn if value is counter.param else self.value(value)
            assert value.op
            return b.op(value.op.name, *(at(arg, turn) for arg in value.op.args))

        start, stop = self.value(counter.start), self.value(counter.stop)
        checked = ir.Block()
        with b.inside(checked):
            for turn in (start, b.op("sub", stop, 1)):
                for index, extent in steady:
                    inside = b.op("in_bounds", at(index, turn), self.value(extent))
                    if not b.ended:
                        b.leave(checked, when=b.op("not", inside))
            if not b.ended:
                b.emit("expect_turns", (b.op("max", b.op("sub", stop, start), 0),))
                self.safe = set(steady) - set(_tests(loop.body[:exit_at]))
                self.copy_unchecked(loop)
                self.safe = set()

    def copy_unchecked(self, loop: ir.Loop) -> None:
        """A tiny scalar loop also takes several turns for each jump back."""
        is_scalar = not any(map(self.uniformity.varies, defined_in([loop])))
        copy = ir.Loop(self.mapped(loop.args), loop.loc)
        with self.b.inside(copy):
            values: Sequence[ir.Value] = copy.params
            for _ in range(_TINY_LOOP_COPIES if is_scalar and size(loop.body) <= _TINY_SIZE else 1):
                self.bind(loop.params, values)
                self.body(loop.body)
                if self.b.ended:
                    return
                values = self.mapped(loop.nexts)
            copy.nexts = tuple(values)


def _tests(body: Sequence[ir.Statement]) -> list[tuple[ir.Value, ir.Value]]:
    """The index and extent of each wrap and check."""
    ops = (op for op in operations(body) if op.name in ("wrap", "in_bounds"))
    return [(_unwrapped(op.args[0]), op.args[1]) for op in ops]


def _unwrapped(index: ir.Value) -> ir.Value:
    return op.args[0] if (op := ir.made_by(index, "wrap")) else index


def _monotonic_range(value: ir.Value, counter: Counter, inner: set[ir.Value]) -> ir.Range | None:
    """The value's range, if it only rises or only falls with the counter and cannot overflow."""
    if value is counter.param:
        return range_of(counter.start)[0], range_of(counter.stop)[1]
    if value not in inner:
        return range_of(value)
    op = ir.made_by(value, "add", "sub", "mul")
    if op is None or all(arg in inner for arg in op.args):
        return None
    left, right = (_monotonic_range(arg, counter, inner) for arg in op.args)
    bounds = left and right and exact_range(op.name, [left, right], ir.I64)
    return bounds if bounds and fits(bounds, ir.I64) else None
