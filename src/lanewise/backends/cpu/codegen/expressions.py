"""Emits pure operations, each in the form that the affine analysis gives its result."""

from __future__ import annotations

from lanewise import ir
from lanewise.backends.cpu.codegen import affine, small_integers
from lanewise.backends.cpu.codegen.arranged import ArrangedValues
from lanewise.backends.cpu.codegen.gang import Gang
from lanewise.backends.cpu.codegen.values import Affine, Coherent, Small
from lanewise.backends.cpu.llvm.assembler import FALSE, TRUE, Reg, i64
from lanewise.backends.cpu.planning.fast_copies.speculation import is_small_cast
from lanewise.backends.cpu.planning.functions import FunctionPlan
from lanewise.passes import driver
from lanewise.passes.analysis.affine import UNIFORM
from lanewise.passes.analysis.intervals import fits, range_of, truncated_range
from lanewise.passes.catalogue import Pass


def _cannot_saturate(op: ir.Op) -> bool:
    if op.name != "cast" or not op.args[0].type.is_float or not op.results[0].type.is_integer:
        return False
    bounds = truncated_range(op)
    return bounds is not None and fits(bounds, ir.I32)


class Expressions:
    def __init__(self, gang: Gang, planned: FunctionPlan) -> None:
        self.gang, self.a, self.masks, self.values = gang, gang.a, gang.masks, gang.values
        self.forms = planned.forms
        self._arranged = ArrangedValues(gang.values, planned)
        self._guesses_small = driver.allows(Pass.SMALL_INTEGERS)
        tests = (ir.made_by(value, "in_bounds") for value in planned.used)
        self._checked = {test.args[0] for test in tests if test}
        self._inside: dict[tuple[ir.Value, ...], Reg | Coherent] = {}  # By (index, extent).

    def emit(self, op: ir.Op) -> None:
        values, (result,) = self.values, op.results
        form = self.forms.of(result)
        if is_small_cast(op) or _cannot_saturate(op):
            whole = self._truncated(op.args[0])
            values.define(result, self.a.resize(whole, result.type.bits, True))
        elif op.name == "in_bounds" and op.args in self._inside:
            values.held[result] = self._inside[op.args]
        elif held := self._arranged.emit(op):
            values.held[result] = held
        elif form and form.guard:
            driver.count(Pass.USUALLY_AFFINE)
            values.held[result] = affine.guarded(self.gang, op, form)
        elif op.name == "wrap" and (form or result in self._checked):
            self._wrap(op)
        elif form is None:
            values.held[result] = self._in_lanes(op)
        elif form.moves and op.name == "and" and range_of(op.args[1]) == (values.width - 1,) * 2:
            values.held[result] = Affine(i64(0), form.stride)  # The lane's own number.
        else:
            values.define(result, values.compute_first(op))

    def _truncated(self, number: ir.Value) -> Reg:
        whole = self.a.cast("fptosi", self.values.scalar_or_vector(number), "i32")
        return self.a.value("i32", whole.lanes, f"freeze {whole}")

    def _in_lanes(self, op: ir.Op) -> Small | Reg:
        if self._guesses_small and (small := small_integers.guess(self.gang, op)):
            driver.count(Pass.SMALL_INTEGERS)
            return small
        return self.values.compute(op)

    def _wrap(self, op: ir.Op) -> None:
        """One test serves a wrap and its bounds check, since few indices need either."""
        a, values, (index, extent), (result,) = self.a, self.values, op.args, op.results
        test = ir.Op("in_bounds", op.args, [ir.BOOL])
        if self.forms.of(result) == UNIFORM:
            wrapped, inside = a.variable(values.first(index)), a.variable(TRUE)
            with a.when(a.invert(values.compute_first(test)), "unlikely"):
                # Testing the index itself lets it share a register with the result.
                x, size = values.first(index), values.first(extent)
                a.set(inside, a.compare("ult", a.invert(x), size))
                a.set(wrapped, values.compute_first(op))
            values.held[result], self._inside[result, extent] = a.get(wrapped), a.get(inside)
            return
        values.held[test.results[0]] = self._in_lanes(test)
        plain = a.compare("eq", self.gang.where(test.results[0]).bits, self.masks.current.bits)
        element, held = values.stored_element(result), values.get(index)
        if isinstance(held, Small):
            values.held[result] = Small(held.low, a.all(held.valid, plain), (0, held.bounds[1]))
        else:
            values.held[result] = values.choose(
                plain, lambda: values.vector(index, element), lambda: values.compute(op), "likely"
            )
        self._inside[result, extent] = Coherent(plain, FALSE)
