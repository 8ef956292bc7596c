"""Holds an arranged index as its first lane, and tests its bounds by its two extreme lanes."""

from __future__ import annotations

from lanewise import ir
from lanewise.backends.cpu.codegen.affine import does_not_overflow
from lanewise.backends.cpu.codegen.values import Affine, Arranged, Coherent, Values
from lanewise.backends.cpu.llvm.assembler import FALSE, TRUE, Reg, constants
from lanewise.backends.cpu.planning.functions import FunctionPlan


class ArrangedValues:
    def __init__(self, values: Values, planned: FunctionPlan) -> None:
        self.values, self.a, self.arrangements = values, values.a, planned.arrangements
        offsets = (op.args[1] for op, access in planned.accesses.items() if access.permutation)
        self._needed = self.arrangements.sources(offsets)

    def emit(self, op: ir.Op) -> Arranged | Coherent | Reg | None:
        """None for an operation that has nothing to do with a permuted access."""
        values, a = self.values, self.a
        if op.results[0] in self._needed:
            tests = list(map(self._valid, op.args))
            if op.name in ("shr", "cast", "wrap"):
                tests.append(self._is_in_order(op.args[0]))
            if op.name == "wrap":
                tests.append(a.compare("sge", self._extremes(op.args[0])[0], 0))
            return Arranged(values.compute_first(op), a.all(*tests))
        if self._needed.isdisjoint(op.args):
            return None
        if op.name == "in_bounds" and values.is_uniform(op.args[1]):
            index, extent = op.args[0], values.first(op.args[1])
            ends = (a.compare("ult", end, extent) for end in self._extremes(index))
            return Coherent(a.all(self._valid(index), self._is_in_order(index), *ends), FALSE)
        is_sure = all(self._valid(arg) == TRUE for arg in op.args)
        if is_sure and (outcomes := self.arrangements.outcomes(op)):
            return constants(values.bool_element, [-outcome for outcome in outcomes])
        return None

    def _valid(self, value: ir.Value) -> Reg:
        held = self.values.get(value)
        if isinstance(held, (Affine, Arranged)):
            return held.valid
        return TRUE if self.values.is_uniform(value) else FALSE

    def _reach(self, value: ir.Value) -> ir.Range:
        arrangement = self.arrangements.of(value)
        assert arrangement
        return arrangement.reach

    def _extremes(self, value: ir.Value) -> list[Reg]:
        return [self.a.binary("add", self.values.first(value), end) for end in self._reach(value)]

    def _is_in_order(self, value: ir.Value) -> Reg:
        return does_not_overflow(self.a, value, self.values.first(value), self._reach(value))
