"""Prepares a kernel for the general path, where each thread stops and resumes on its own.

A thread's function returns wherever it waits, so no value may stay in a register across that.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from lanewise import ir
from lanewise.backends.cpu.transforms.spills import fill, new_slot, spill
from lanewise.ir.ops import PURE
from lanewise.passes.analysis.flow import held_across_stops


def make_resumable(kernel: ir.Function) -> ir.Function:
    return _Demoter(held_across_stops(kernel)).run(kernel)


class _Demoter(ir.Rewriter):
    keeps_ranges = True

    def __init__(self, crossing: set[ir.Value]) -> None:
        super().__init__()
        self.crossing = crossing
        self.slots: dict[ir.Value, ir.Allocation] = {}

    def mapped(self, values: Iterable[ir.Value]) -> list[ir.Value]:
        return [self.value(value) for value in values]

    def value(self, value: ir.Value) -> ir.Value:
        if value in self.slots:
            return fill(self.b, self.slots[value], value.type)
        if value in self.crossing and value.op:
            return self.b.emit(value.op.name, (), (value.type,), value.op.attr)[0]
        return super().value(value)

    def bind(self, old: Sequence[ir.Value], new: Sequence[ir.Value]) -> None:
        super().bind(old, new)
        for before, after in zip(old, new, strict=True):
            is_free = before.op and before.op.name in PURE and not before.op.args
            if before in self.crossing and not is_free:
                self.slots[before] = new_slot(ir.LOCAL, before)
                spill(self.b, self.slots[before], after)
