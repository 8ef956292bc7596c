"""Prepares a kernel for the general path, where each thread stops and resumes on its own.

A thread's function returns wherever it waits, so no value may stay in a register across that.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from lanewise import ir
from lanewise.backends.cpu.transforms.spills import fill, new_slot, spill
from lanewise.ir.ops import PURE, SYNC
from lanewise.ir.walk import contains


def make_resumable(kernel: ir.Function) -> ir.Function:
    crossing = _Crossings()
    crossing.body(kernel.body)
    return _Demoter(crossing.values).run(kernel)


class _Crossings:
    """Numbers the stretches between waits, and finds values used outside their own."""

    def __init__(self) -> None:
        self.stretch = 0
        self.homes: dict[ir.Value, int] = {}
        self.values: set[ir.Value] = set()

    def use(self, values: Iterable[ir.Value]) -> None:
        self.values.update(v for v in values if self.homes.get(v, self.stretch) != self.stretch)

    def body(self, statements: Sequence[ir.Statement]) -> None:
        for s in statements:
            if isinstance(s, ir.Op):
                self.use(s.args)
                self.stretch += s.name in SYNC
            elif isinstance(s, ir.Break):
                self.use((s.condition, *s.args))
            elif isinstance(s, ir.Loop):
                self.use(s.args)
                self.stretch += contains(s.body, SYNC)
                self.homes |= dict.fromkeys(s.params, self.stretch)
                self.body(s.body)
                self.use(s.nexts)
            else:
                self.body(s.body)
            self.homes |= dict.fromkeys(s.results, self.stretch)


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
