"""Keeps the operands of privatised atomics: one for a fixed cell, or a table for scattered cells.

Either is made before the threads run. `add` stands for the atomic, and `apply` comes after them.
"""

from __future__ import annotations

from lanewise.backends.cpu.codegen.memory.atomics import Atomic
from lanewise.backends.cpu.llvm.assembler import FALSE, TRUE, Reg, constant, i64

_TABLE_CELLS = 2048
_VACANT = -1  # No element lies at this offset.


class OneCell:
    def __init__(self, atomic: Atomic) -> None:
        self.atomic, self.a, width = atomic, atomic.a, atomic.gang.width
        neutral = constant(atomic.element, atomic.neutral(), width if width > 1 else 0)
        self.operands, self.is_needed = self.a.variable(neutral), self.a.variable(FALSE)

    def add(self) -> None:
        a, atomic = self.a, self.atomic
        more = atomic.active_operands()
        a.set(self.operands, atomic.merge(a.get(self.operands), more))
        a.set(self.is_needed, TRUE)

    def apply(self) -> None:
        a, atomic = self.a, self.atomic
        with a.when(a.get(self.is_needed)):
            atomic.update(atomic.uniform_address(), atomic.combine(a.get(self.operands)))


class ManyCells:
    """A direct-mapped table of offsets and operands, with a list of the places in use."""

    def __init__(self, atomic: Atomic) -> None:
        self.atomic = atomic
        a = self.a = atomic.a
        sizes = 8, atomic.size, 2
        self.offsets, self.operands, self.used = (a.buffer(n * _TABLE_CELLS) for n in sizes)
        self.count = a.variable(i64(0))
        every_cell = self.offsets, constant("i8", _VACANT), i64(8 * _TABLE_CELLS)
        a.call("llvm.memset.p0.i64", "void", 0, *every_cell, FALSE)

    def add(self) -> None:
        atomic, gang, values = self.atomic, self.atomic.gang, self.atomic.values
        offset, operand = atomic.op.args[1:]
        if values.is_uniform(offset):
            self._add_one(values.first(offset), atomic.combine(atomic.active_operands()))
        else:
            each = [atomic.offsets(), values.scalar_or_vector(operand)]
            gang.each_lane(each, lambda lane, *pair: self._add_one(*pair))

    def _add_one(self, offset: Reg, operand: Reg) -> None:
        a, atomic = self.a, self.atomic
        offset = a.resize(offset, 64, True)
        place = a.binary("and", a.binary("udiv", offset, atomic.size), _TABLE_CELLS - 1)
        tag, cell = a.item(self.offsets, "i64", place), a.item(self.operands, atomic.element, place)
        holder = a.load("i64", 0, tag)

        def list_place() -> None:
            a.store(a.resize(place, 16, False), a.item(self.used, "i16", a.get(self.count)))
            a.set(self.count, a.binary("add", a.get(self.count), 1))

        def take_over() -> Reg:
            is_vacant = a.compare("eq", holder, _VACANT)
            a.choose(is_vacant, list_place, lambda: self._apply_one(holder, cell))
            a.store(offset, tag)
            # The cell is in the cache by the time that its update is applied.
            atomic.prefetch(a.address(atomic.values.first(atomic.pointer), offset))
            return operand

        total = a.either(
            a.compare("eq", holder, offset),
            lambda: atomic.merge(a.load(atomic.element, 0, cell), operand),
            take_over,
        )
        a.store(total, cell)

    def _apply_one(self, offset: Reg, cell: Reg) -> None:
        a, atomic = self.a, self.atomic
        address = a.address(atomic.values.first(atomic.pointer), offset)
        atomic.update(address, a.load(atomic.element, 0, cell))

    def apply(self) -> None:
        a = self.a
        with a.when(a.compare("ne", a.get(self.count), 0)), a.count(a.get(self.count)) as n:
            place = a.resize(a.load("i16", 0, a.item(self.used, "i16", n)), 64, False)
            offset = a.load("i64", 0, a.item(self.offsets, "i64", place))
            self._apply_one(offset, a.item(self.operands, self.atomic.element, place))
