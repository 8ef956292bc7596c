"""Compares an index as an integer where the kernel compares it as a float, as in `i < n / 2`.

The bound is rounded once for the block, and the guard is then one that the other passes know.
"""

from __future__ import annotations

from lanewise import ir
from lanewise.backends.cpu.planning.plan import Plan
from lanewise.ir.walk import operations
from lanewise.passes import driver
from lanewise.passes.analysis.intervals import range_of
from lanewise.passes.analysis.ranges import annotate_ranges
from lanewise.passes.catalogue import Pass
from lanewise.passes.transforms.simplify import tidy

_EXACT_BELOW = {ir.F32: 2**24, ir.F64: 2**39}  # Ranges follow no larger floats.


def compare_as_integers(kernel: ir.Function, plan: Plan) -> ir.Function:
    """The kernel has its ranges, and so has the copy."""
    tests = (op for op in operations(kernel.body) if op.name in ("lt", "le"))
    suspects = [test for test in tests if any(map(_exact_integer, test.args))]
    if not suspects:
        return kernel
    forms = plan._replace(width=plan.target.register_lanes).lane_forms(kernel)
    varies = plan.across_block(kernel).varies
    chosen = {
        test: (side, index)
        for test in suspects
        for side in (0, 1)
        if (index := _exact_integer(test.args[side])) and forms.of(index)
        if varies(index) and not varies(test.args[1 - side])
    }

    class Comparer(ir.Rewriter):
        def op(self, op: ir.Op) -> None:
            if op not in chosen:
                super().op(op)
                return
            driver.count(Pass.RANGES)
            b, (side, index) = self.b, chosen[op]
            bound = op.args[1 - side]
            if exact := _exact_integer(bound):
                whole = self.value(exact)
            else:
                whole = _rounded(b, self.value(bound), op.name, is_upper=side == 0)
            pair = b.cast(self.value(index), ir.I64), b.cast(whole, ir.I64)
            self.values[op.results[0]] = b.op(op.name, *(pair[::-1] if side else pair))

    if not chosen:
        return kernel
    compared = tidy(Comparer().run(kernel))
    annotate_ranges(compared, plan.assumptions)
    return compared


def _exact_integer(value: ir.Value) -> ir.Value | None:
    """The integer that a float was made from, if no rounding can have changed it."""
    cast = ir.made_by(value, "cast") if value.type in _EXACT_BELOW else None
    if not cast or not cast.args[0].type.is_integer:
        return None
    is_exact = max(map(abs, range_of(cast.args[0]))) < _EXACT_BELOW[value.type]
    return cast.args[0] if is_exact else None


def _rounded(b: ir.Builder, bound: ir.Value, test: str, is_upper: bool) -> ir.Value:
    """A whole number that gives the test the same outcomes. NaN becomes one that no index meets."""
    most = float(_EXACT_BELOW[bound.type])
    clamps = [("max", -most), ("min", most)]
    for name, end in clamps if is_upper else clamps[::-1]:  # The first of them skips NaN.
        bound = b.op(name, bound, ir.const(bound.type, end))
    return b.op("ceil" if is_upper == (test == "lt") else "floor", bound)
