"""Keeps the operands of privatised atomics: one for a fixed cell, or a table for scattered cells.

Either is made before the threads run. `add` stands for the atomic, and `apply` comes after them.
A table is direct-mapped: it holds offsets and their combined operands, and lists the places in use.
Its code is in functions that all uses share.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from lanewise.backends.cpu import abi
from lanewise.backends.cpu.codegen.arithmetic import element_of
from lanewise.backends.cpu.codegen.memory import atomics
from lanewise.backends.cpu.codegen.worker import call_preserving, finish_preserving
from lanewise.backends.cpu.llvm.assembler import FALSE, TRUE, Assembler, Reg, constant, i64
from lanewise.backends.cpu.planning.copies import Reduction
from lanewise.backends.cpu.target import Target

_CELLS = 2048
_VACANT = -1  # No element lies at this offset.
_UNPREPARED = -1  # As the count of places in use. Most tables are never needed.
_COUNT, _OFFSETS, _USED, _OPERANDS = 0, 64, 64 + 8 * _CELLS, 64 + 10 * _CELLS
_NONE = constant("ptr", 0)
_ARRAY, _TABLE, _COPY, _LANE_OFFSETS, _LANE_OPERANDS = (
    Reg("ptr", 0, f"%{name}") for name in ("array", "table", "copy", "offsets", "operands")
)
_MASK = Reg("i64", 0, "%mask")


class OneCell:
    def __init__(self, atomic: atomics.Atomic) -> None:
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
    def __init__(self, atomic: atomics.Atomic) -> None:
        self.atomic, self.a = atomic, atomic.a
        self.table = self.a.buffer(_OPERANDS + atomic.size * _CELLS)
        self.a.store(i64(_UNPREPARED), self.table)

    def add(self) -> None:
        update_lanes(self.atomic, self.table)

    def apply(self) -> None:
        a, atomic = self.a, self.atomic
        with a.when(a.compare("sgt", a.load("i64", 0, self.table), 0)):
            arguments = atomic.values.first(atomic.pointer), self.table
            _call(atomic, "empty", (_ARRAY, _TABLE), arguments, _Body.empty_table)


def update_lanes(atomic: atomics.Atomic, table: Reg | None, copy: Reg | None = None) -> None:
    """Each lane updates the copy if that holds its cell, else the table, else the array itself.

    `copy` is the address of the worker's `lw_copy`, which counts the updates that miss it.
    """
    a, gang, values = atomic.a, atomic.gang, atomic.values
    if values.is_uniform(atomic.offset):
        offsets, mask = values.first(atomic.offset), i64(1)
        operands = atomic.combine(atomic.addends(idle_are_neutral=True))
    else:
        offsets, mask = atomic.offsets(), a.resize(gang.masks.current.bits, 64, False)
        operands = atomic.addends(idle_are_neutral=False)
    homes = gang.buffer("operand 0"), gang.buffer("operand 1")
    a.store(a.resize(offsets, 64, True), homes[0])
    a.store(operands, homes[1])
    has_table, has_copy = table is not None, copy is not None
    name = f"update{'.table' * has_table}{'.copy' * has_copy}"
    parameters = _ARRAY, _TABLE, _COPY, _LANE_OFFSETS, _LANE_OPERANDS, _MASK
    arguments = values.first(atomic.pointer), table or _NONE, copy or _NONE, *homes, mask
    _call(atomic, name, parameters, arguments, lambda body: body.update(has_table, has_copy))


def _call(
    atomic: atomics.Atomic,
    role: str,
    parameters: tuple[Reg, ...],
    arguments: tuple[Reg, ...],
    emit: Callable[[_Body], None],
) -> None:
    module, target, reduction = atomic.a.module, atomic.gang.target, atomic.reduction
    name = f"{role}.{reduction.kind}.{reduction.type}"
    if name not in module.declarations:
        module.declarations[name] = ""  # Its definition declares it.
        emit(body := _Body(Assembler(module), target, reduction))
        finish_preserving(body.a, target, name, parameters)
    call_preserving(atomic.a, target, name, arguments)


class _Body:
    def __init__(self, a: Assembler, target: Target, reduction: Reduction) -> None:
        self.a, self.target, self.reduction = a, target, reduction
        self.element, self.size = element_of(reduction.type), reduction.type.size

    def update(self, has_table: bool, has_copy: bool) -> None:
        a = self.a

        def offset_of(lane: Reg) -> Reg:
            return a.load("i64", 0, a.item(_LANE_OFFSETS, "i64", lane))

        if not has_table:
            with a.each_bit(_MASK) as lane:
                atomics.prefetch(a, a.address(_ARRAY, offset_of(lane)))
        with a.each_bit(_MASK) as lane:
            offset = offset_of(lane)
            operand = a.load(self.element, 0, a.item(_LANE_OPERANDS, self.element, lane))
            otherwise = partial(self._in_table if has_table else self._in_array, offset, operand)
            self._in_copy(offset, operand, otherwise) if has_copy else otherwise()

    def _merge_into(self, address: Reg, operand: Reg) -> None:
        a = self.a
        before = a.load(self.element, 0, address)
        a.store(atomics.merged(a, *self.reduction, before, operand), address)

    def _in_array(self, offset: Reg, operand: Reg) -> None:
        address = self.a.address(_ARRAY, offset)
        atomics.reduce_locked(self.a, self.target, self.reduction, address, operand)

    def _in_copy(self, offset: Reg, operand: Reg, otherwise: Callable[[], None]) -> None:
        a = self.a

        def read(field: abi.Copy, element: str = "i64") -> Reg:
            return a.load(element, 0, a.address(_COPY, field))

        def hit() -> None:
            self._merge_into(a.address(read(abi.Copy.CELLS, "ptr"), place), operand)

        def miss() -> None:
            a.store(a.binary("add", read(abi.Copy.UPDATES), 1), a.address(_COPY, abi.Copy.UPDATES))
            otherwise()

        place = a.binary("sub", offset, read(abi.Copy.FIRST_OFFSET))
        is_aligned = a.compare("eq", a.binary("and", place, self.size - 1), 0)
        a.choose(a.all(a.compare("ult", place, read(abi.Copy.BYTES)), is_aligned), hit, miss)

    def _entry(self, place: Reg) -> tuple[Reg, Reg]:
        """The addresses of its offset and of its operand."""
        a = self.a
        offset = a.item(a.address(_TABLE, _OFFSETS), "i64", place)
        return offset, a.item(a.address(_TABLE, _OPERANDS), self.element, place)

    def _listed(self, position: Reg) -> Reg:
        return self.a.item(self.a.address(_TABLE, _USED), "i16", position)

    def _in_table(self, offset: Reg, operand: Reg) -> None:
        a, count = self.a, self.a.address(_TABLE, _COUNT)
        with a.when(a.compare("eq", a.load("i64", 0, count), _UNPREPARED), "unlikely"):
            a.store(i64(0), count)
            with a.count(i64(8 * _CELLS), 64) as at:
                a.store(constant("i64", _VACANT, 8), a.address(a.address(_TABLE, _OFFSETS), at))
        place = a.binary("and", a.binary("udiv", offset, self.size), _CELLS - 1)
        tag, cell = self._entry(place)
        holder = a.load("i64", 0, tag)

        def list_place() -> None:
            used = a.load("i64", 0, count)
            a.store(a.resize(place, 16, False), self._listed(used))
            a.store(a.binary("add", used, 1), count)

        def evict() -> None:
            self._in_array(holder, a.load(self.element, 0, cell))

        def take_over() -> None:
            a.choose(a.compare("eq", holder, _VACANT), list_place, evict)
            a.store(offset, tag)
            a.store(operand, cell)
            # The cell is in the cache by the time that its update is applied.
            atomics.prefetch(a, a.address(_ARRAY, offset))

        a.choose(
            a.compare("eq", holder, offset), partial(self._merge_into, cell, operand), take_over
        )

    def empty_table(self) -> None:
        a = self.a
        with a.count(a.load("i64", 0, a.address(_TABLE, _COUNT))) as position:
            tag, cell = self._entry(a.resize(a.load("i16", 0, self._listed(position)), 64, False))
            self._in_array(a.load("i64", 0, tag), a.load(self.element, 0, cell))
