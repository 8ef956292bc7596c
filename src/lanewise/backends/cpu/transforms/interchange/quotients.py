"""Multiplies a loop's turn instead of dividing each thread's distance from its stop.

A thread that counts its own turns tests `turn < (n - i + step - 1) // step`, and so does one that
walks `x[i::step]`. Without the quotient the test is linear in `i`, so a whole row can decide it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from lanewise import ir
from lanewise.backends.cpu.planning.plan import Plan
from lanewise.ir.walk import operations, repeated
from lanewise.passes import driver
from lanewise.passes.analysis.affine import binary_period
from lanewise.passes.analysis.intervals import exact_range, fits, range_of
from lanewise.passes.analysis.ranges import annotate_ranges
from lanewise.passes.catalogue import Pass
from lanewise.passes.transforms.dead_code import remove_dead_code

_MAX_SHIFT = 62


class _Threshold(NamedTuple):
    """A test of whether `dividend // divisor` is at least `turn + offset`, or else is less."""

    dividend: ir.Value
    divisor: ir.Value
    turn: ir.Value
    offset: int
    is_at_least: bool

    @property
    def cannot_overflow(self) -> bool:
        least, most = (end + self.offset for end in range_of(self.turn))
        product = exact_range("mul", [(least, most), range_of(self.divisor)], ir.I64)
        return product is not None and fits(product, ir.I64)


def compare_without_quotients(kernel: ir.Function, plan: Plan) -> ir.Function:
    """The kernel has its ranges, and so has the copy."""
    tests = [op for op in operations(kernel.body) if op.name in ("lt", "le", "in_bounds")]
    tests = [test for test in tests if any(map(_quotient, test.args))]
    if not tests:
        return kernel
    in_loops, varies = repeated(kernel.body), plan.across_block(kernel).varies
    chosen = {op: found for op in tests if op in in_loops and (found := _threshold(op, varies))}

    class Multiplier(ir.Rewriter):
        keeps_ranges = True

        def op(self, op: ir.Op) -> None:
            if not (test := chosen.get(op)):
                super().op(op)
                return
            driver.count(Pass.INTERCHANGE)
            b, (dividend, divisor, turn) = self.b, self.mapped(test[:3])
            edge = b.op("mul", b.op("add", turn, test.offset), divisor)
            holds = b.op("le", edge, dividend) if test.is_at_least else b.op("lt", dividend, edge)
            self.values[op.results[0]] = holds

    if not chosen:
        return kernel
    multiplied = remove_dead_code(Multiplier().run(kernel))
    annotate_ranges(multiplied, plan.assumptions)
    return multiplied


def _quotient(value: ir.Value) -> tuple[ir.Value, ir.Value, int] | None:
    """A dividend, a positive divisor, and a constant that is added without overflow."""
    total, added = ir.made_by(value, "add"), 0
    if total and isinstance(total.args[1], ir.Const) and value.type is ir.I64:
        value, added = total.args[0], total.args[1].value
    division = ir.made_by(value, "floordiv", "shr")
    if not division or value.type is not ir.I64:
        return None
    dividend, divisor = division.args
    if division.name == "shr":
        is_short = isinstance(divisor, ir.Const) and 0 <= divisor.value < _MAX_SHIFT
        divisor = ir.const(ir.I64, binary_period(division) if is_short else 0)
    least, most = range_of(value)
    is_exact = range_of(divisor)[0] > 0 and fits((least + added, most + added), ir.I64)
    return (dividend, divisor, added) if is_exact else None


def _threshold(test: ir.Op, varies: Callable[[ir.Value], bool]) -> _Threshold | None:
    is_at_least = varies(test.args[1])
    turn, count = test.args if is_at_least else test.args[::-1]
    if varies(turn) or not varies(count) or not (quotient := _quotient(count)):
        return None
    if test.name == "in_bounds" and not (is_at_least and range_of(turn)[0] >= 0):
        return None
    dividend, divisor, added = quotient
    # `turn < q` is `q >= turn + 1`, and `q <= turn` is its opposite.
    offset = int(is_at_least != (test.name == "le")) - added
    found = _Threshold(dividend, divisor, turn, offset, is_at_least)
    return found if not varies(divisor) and found.cannot_overflow else None
