"""Loads, stores and atomics through a pointer, each checked against the object that it is into."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from lanewise import ir
from lanewise.frontend.cxx.translation.memory import pointers
from lanewise.frontend.cxx.translation.memory.objects import (
    FRAME_BITS,
    MAX_OBJECTS,
    NOTHING,
    STACK_BYTES,
    UNKNOWN,
    Kind,
    MemoryObject,
)
from lanewise.frontend.cxx.translation.memory.pointers import Extents, in_order, is_into
from lanewise.frontend.cxx.translation.memory.targets import alignment
from lanewise.frontend.cxx.translation.scalars import ZERO, Address
from lanewise.language.functions import Options

_HIGHEST_ADDRESS = 2**56
_NEAR = 2**30  # Back ends may take an offset to be 32 bits.
_REMEDY = "Guard the access, as in `if (i < n)`."
_DYNAMIC_SHARED_REMEDY = (
    "An `extern __shared__` array gets its size from the launch: "
    "kernel[grid, block, stream, bytes]."
)


def check(
    b: ir.Builder,
    holds: ir.Value,
    error: type[Exception],
    message: str,
    values: Sequence[ir.Value] = (),
    remedy: str = "",
) -> None:
    if holds is not ir.TRUE:
        fault = ir.Fault(error, message, b.loc, remedy)
        fault.types = tuple(value.type for value in values)
        b.emit("check", (holds, *values), (), fault)


def literally(text: str) -> str:
    """For the template of a fault's message."""
    return text.replace("{", "{{").replace("}", "}}")


def in_cases(
    b: ir.Builder,
    cases: Sequence[tuple[ir.Value, Callable[[], Sequence[ir.Value]]]],
    types: Sequence[ir.Type],
) -> Sequence[ir.Value]:
    """The results of the first case whose condition holds, or zeros."""
    possible = [case for case in cases if case[0] is not ir.FALSE]
    if possible and possible[0][0] is ir.TRUE:
        return possible[0][1]()
    block = ir.Block([ir.Value(type) for type in types])
    with b.inside(block):
        for condition, build in possible:
            if condition is ir.TRUE:
                b.leave(block, build())
                break
            with b.only_if(condition):
                b.leave(block, build())
        else:
            b.leave(block, [ir.const(type, 0) for type in types])
    return block.results


class Cell(NamedTuple):
    """Where an access goes, in one kind of memory."""

    base: ir.Value
    offset: ir.Value
    granule: int
    name: str


Step = Callable[[Cell], Sequence[ir.Value]]


class Memory:
    def __init__(self, b: ir.Builder, extents: Extents, options: Options) -> None:
        self.b, self.extents, self.options = b, extents, options

    def load(
        self, pointer: Address, type: ir.Type, size: int, align: int, is_copy: bool = False
    ) -> ir.Value:
        """`size` may be less than the type's, for a bit field."""
        b = self.b

        def read(cell: Cell) -> Sequence[ir.Value]:
            piece, element = (
                _piece(pointer, cell, size, align),
                ir.Element(cell.name, is_copy=is_copy),
            )
            if piece == type.size:
                return b.emit("load", cell[:2], (type,), element)
            whole: ir.Value = ir.const(ir.UNSIGNED[type.bits], 0)
            for start in range(0, size, piece):
                at = cell.base, b.op("add", cell.offset, start)
                (part,) = b.emit("load", at, (ir.SIGNED[8 * piece],), element)
                part = b.cast(b.cast(part, ir.UNSIGNED[8 * piece]), whole.type)
                whole = b.op("or", whole, b.op("shl", part, 8 * start))
            return [b.op("bitcast", whole, type=type) if type.is_float else b.cast(whole, type)]

        return self._access(pointer, size, "read", read, [type])[0]

    def store(self, pointer: Address, value: ir.Value, size: int, align: int) -> None:
        b = self.b

        def write(cell: Cell) -> Sequence[ir.Value]:
            piece, element = _piece(pointer, cell, size, align), ir.Element(cell.name)
            if piece == value.type.size:
                return b.emit("store", (*cell[:2], value), (), element)
            bits = value
            if value.type.is_float:
                bits = b.op("bitcast", value, type=ir.SIGNED[value.type.bits])
            for start in range(0, size, piece):
                part = b.cast(b.op("shr", bits, 8 * start), ir.SIGNED[8 * piece])
                b.emit("store", (cell.base, b.op("add", cell.offset, start), part), (), element)
            return ()

        self._access(pointer, size, "write", write, [])

    def atomic(self, pointer: Address, update: ir.Update, *operands: ir.Value) -> ir.Value:
        type = operands[0].type

        def change(cell: Cell) -> Sequence[ir.Value]:
            return self.b.emit("atomic", (*cell[:2], *operands), (type,), update)

        return self._access(pointer, type.size, "update", change, [type])[0]

    def _access(
        self, pointer: Address, size: int, verb: str, step: Step, types: Sequence[ir.Type]
    ) -> Sequence[ir.Value]:
        b = self.b
        usable = self._usable(pointer, verb)
        plain = [each for each in usable if each.kind not in (Kind.UNKNOWN, Kind.STACKED)]
        groups: dict[object, list[MemoryObject]] = {}
        for target in plain:
            key = target.space, target.granule, verb == "write" and target.ignores_stores
            groups.setdefault(key, []).append(target)
        ways = [*groups.values(), *([each] for each in usable if each not in plain)]

        def go(group: list[MemoryObject]) -> Callable[[], Sequence[ir.Value]]:
            if group[0] is UNKNOWN:
                return lambda: self._anywhere(pointer, step, types)
            locate = self._on_the_stack if group[0].kind is Kind.STACKED else self._in_arrays

            def run() -> Sequence[ir.Value]:
                cell, is_inside = locate(pointer, size, group)
                if verb == "write" and group[0].ignores_stores:
                    return ()
                return in_cases(b, [(is_inside, lambda: step(cell))], types)

            return run

        conditions = [b.any(is_into(b, pointer, each) for each in group) for group in ways]
        if self.options.reports_stray_indices:
            message = f"cannot {verb} through a pointer that is null, or is not into any array"
            check(b, b.any(conditions), IndexError, message)
        if conditions and (self.options.reports_stray_indices or self.options.bounds != "skip"):
            conditions[-1] = ir.TRUE
        return in_cases(b, list(zip(conditions, map(go, ways), strict=True)), types)

    def _usable(self, pointer: Address, verb: str) -> list[MemoryObject]:
        usable = []
        for target in in_order(pointer.objects):
            is_refused = verb == "update" and (target.space is ir.LOCAL or target.ignores_stores)
            if is_refused or (verb != "read" and target.is_readonly):
                reason = "it is read-only" if target.is_readonly else "it is in local memory"
                action = "write to" if verb == "write" else "use an atomic on"
                message = f"cannot {action} {_label([target])}: {reason}"
                check(
                    self.b, self.b.op("not", is_into(self.b, pointer, target)), ValueError, message
                )
            elif target is not NOTHING and target.kind is not Kind.FUNCTION:
                usable.append(target)
        return usable

    def _inside(
        self, index: ir.Value, count: ir.Value, unit: int, group: list[MemoryObject]
    ) -> ir.Value:
        """The condition under which the access is to be made."""
        holds = self.b.op("in_bounds", index, count)
        if not self.options.reports_stray_indices:
            return holds if self.options.bounds == "skip" else ir.TRUE
        items = "bytes" if unit == 1 else f"items of {unit} bytes"
        message = f"index {{0}} is out of bounds for {_label(group)}, which has {{1}} {items}"
        is_dynamic = any(each.memory.size is None for each in group)
        remedy = _DYNAMIC_SHARED_REMEDY if is_dynamic else _REMEDY
        check(self.b, holds, IndexError, message, (index, count), remedy)
        return ir.TRUE

    def _in_arrays(
        self, pointer: Address, size: int, group: list[MemoryObject]
    ) -> tuple[Cell, ir.Value]:
        b = self.b
        unit = pointer.unit or math.gcd(pointer.displacement, size)
        whole, rest = divmod(pointer.displacement, unit)
        index = b.op("add", pointer.steps, whole)
        first, *others = group
        base, count = self.extents[first].base, self._count(first, unit, rest + size)
        for target in others:
            is_this = is_into(b, pointer, target)
            base = b.op("select", is_this, self.extents[target].base, base)
            count = b.op("select", is_this, self._count(target, unit, rest + size), count)
        is_inside = b.any(
            is_into(b, pointer, each) for each in group if not self.extents[each].length
        )
        if is_inside is not ir.TRUE:
            tested = b.op("select", is_inside, 0, index)
            is_inside = self._inside(tested, count, unit, group)
        offset = b.op("add", b.op("mul", index, unit), rest)
        return Cell(base, offset, first.granule, "" if others else first.name), is_inside

    def _count(self, target: MemoryObject, unit: int, reach: int) -> ir.Value:
        """For how many indices the first `reach` bytes of the unit are inside the object."""
        b, (_, count, itemsize) = self.b, self.extents[target]
        if count is None:
            return ir.const(ir.I64, 1)
        if itemsize % unit == 0 and reach <= unit:
            return b.op("mul", count, itemsize // unit)
        units = b.op("floordiv", b.op("add", b.op("mul", count, itemsize), unit - reach), unit)
        return units if reach <= unit else b.op("max", units, 0)

    def _on_the_stack(
        self, pointer: Address, size: int, group: list[MemoryObject]
    ) -> tuple[Cell, ir.Value]:
        b, (target,) = self.b, group
        both = pointers.index_in(b, pointer, 1)
        place = b.op("shr", b.op("add", both, 2 ** (FRAME_BITS - 1)), FRAME_BITS)
        within, length = b.op("sub", both, b.op("shl", place, FRAME_BITS)), target.memory.size or 0
        is_placed = b.op("in_bounds", place, max(STACK_BYTES - length + 1, 0))
        count = b.op("select", is_placed, max(length - size + 1, 0), ZERO)
        cell = Cell(self.extents[target].base, b.op("add", place, within), 8, target.name)
        return cell, self._inside(within, count, 1, group)

    def _anywhere(
        self, pointer: Address, step: Step, types: Sequence[ir.Type]
    ) -> Sequence[ir.Value]:
        b = self.b
        offset = pointers.index_in(b, pointer, 1)
        place = b.op("add", pointer.which, offset)
        is_possible = b.op("in_bounds", b.op("sub", place, MAX_OBJECTS), _HIGHEST_ADDRESS)
        (is_mapped,) = b.emit("is_mapped", (pointer.which,), (ir.BOOL,))
        message = "the pointer {0:#x} is not into any memory of this device"
        check(b, b.op("and", is_possible, is_mapped), IndexError, message, [b.cast(place, ir.U64)])
        is_near = b.op("in_bounds", b.op("add", offset, _NEAR), 2 * _NEAR)

        def at(start: ir.Value, offset: ir.Value) -> Callable[[], Sequence[ir.Value]]:
            return lambda: step(Cell(b.cast(start, ir.GLOBAL), offset, 8, ""))

        return in_cases(
            b, [(is_near, at(pointer.which, offset)), (ir.TRUE, at(place, ZERO))], types
        )


def _piece(pointer: Address, cell: Cell, size: int, stated: int) -> int:
    """The size of the accesses that make up one."""
    aligned = alignment(math.gcd(pointer.unit, pointer.displacement), stated)
    return (
        cell.granule if cell.base.type is ir.LOCAL and cell.granule < 8 else math.gcd(size, aligned)
    )


def _label(objects: Sequence[MemoryObject]) -> str:
    names = (each.name if " " in each.name else f"`{each.name}`" for each in objects)
    return literally(" or ".join(dict.fromkeys(names)))
