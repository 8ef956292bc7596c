"""Tests a loop's first and last index before it starts, and then runs a copy without checks.

The original loop stays, for indices that wrap round or stray. It reads and keeps `Value.range`.
"""

from __future__ import annotations

from lanewise import ir
from lanewise.ir.ops import SYNC
from lanewise.ir.walk import contains, defined_in, operations, size, walk
from lanewise.passes.dead_code import remove_dead_code
from lanewise.passes.intervals import exact_range, fits, range_of
from lanewise.passes.loops import Counter, find_counter, is_innermost
from lanewise.passes.uniformity import Uniformity

_MAX_COPIED_SIZE = 120  # In a longer loop the checks cost little.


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
        after_exit = loop.body[loop.body.index(counter.exit) :]
        tests = [
            (_unwrapped(op.args[0]), op.args[1])
            for op in operations(after_exit)
            if op.name == "in_bounds"
        ]
        steady = [
            (index, extent)
            for index, extent in dict.fromkeys(tests)
            if index in inner
            and extent not in inner
            and not any(map(self.uniformity.varies, (index, extent, counter.stop)))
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

        inside: ir.Value = ir.TRUE
        for turn in (self.value(counter.start), b.op("sub", self.value(counter.stop), 1)):
            for index, extent in steady:
                inside = b.op("and", inside, b.op("in_bounds", at(index, turn), self.value(extent)))
        with b.only_if(inside):
            self.safe = set(steady)
            before_exit = loop.body[: loop.body.index(counter.exit)]
            self.safe -= {
                (_unwrapped(op.args[0]), op.args[1])
                for op in operations(before_exit)
                if op.name in ("wrap", "in_bounds")
            }
            super().loop(loop)
            self.safe = set()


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
