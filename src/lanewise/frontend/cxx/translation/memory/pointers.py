"""The arithmetic of pointers, and their conversion to and from numbers."""

from __future__ import annotations

import math
from collections.abc import Mapping

from lanewise import ir
from lanewise.frontend.cxx.translation import integers
from lanewise.frontend.cxx.translation.memory.objects import (
    FIRST_STAND_IN,
    MAX_OBJECTS,
    NOTHING,
    STAND_IN_BITS,
    UNKNOWN,
    Extent,
    MemoryObject,
    stand_in,
)
from lanewise.frontend.cxx.translation.memory.targets import Targets
from lanewise.frontend.cxx.translation.scalars import ZERO, Address

Extents = Mapping[MemoryObject, Extent]


def start_of(target: MemoryObject) -> Address:
    return Address(frozenset({target}), ir.const(ir.I64, target.number))


NULL = start_of(NOTHING)


def in_order(objects: frozenset[MemoryObject] | set[MemoryObject]) -> list[MemoryObject]:
    return sorted(objects, key=lambda each: each.number)


def advanced(b: ir.Builder, pointer: Address, count: ir.Value, stride: int) -> Address:
    if isinstance(count, ir.Const) or not stride:
        step = count.value * stride if isinstance(count, ir.Const) else 0
        return pointer._replace(displacement=ir.I64.wrap(pointer.displacement + step))
    unit = math.gcd(pointer.unit, stride)
    before = b.op("mul", pointer.steps, pointer.unit // unit)
    return pointer._replace(
        steps=b.op("add", before, b.op("mul", count, stride // unit)), unit=unit
    )


def index_in(b: ir.Builder, pointer: Address, unit: int) -> ir.Value:
    """The offset, in a unit that divides it."""
    if not unit:
        return ZERO
    return b.op(
        "add", b.op("mul", pointer.steps, pointer.unit // unit), pointer.displacement // unit
    )


def in_form(b: ir.Builder, pointer: Address, targets: Targets) -> Address:
    """The form that all the pointers with these targets can take."""
    return from_parts(targets, pointer.which, index_in(b, pointer, targets.unit))


def from_parts(targets: Targets, which: ir.Value, index: ir.Value) -> Address:
    objects = targets.objects or NULL.objects
    if len(objects) == 1 and UNKNOWN not in objects:
        which = start_of(*objects).which
    return Address(objects, which, index if targets.unit else ZERO, targets.unit)


def is_into(b: ir.Builder, pointer: Address, target: MemoryObject) -> ir.Value:
    if target not in pointer.objects or len(pointer.objects) == 1:
        return ir.const(ir.BOOL, target in pointer.objects)
    if target is UNKNOWN:
        return b.op("not", b.op("in_bounds", pointer.which, MAX_OBJECTS))
    return b.op("eq", pointer.which, target.number)


def size_of(b: ir.Builder, extent: Extent) -> ir.Value:
    assert extent.length
    return b.op("mul", extent.length, extent.itemsize)


def to_number(b: ir.Builder, extents: Extents, pointer: Address) -> ir.Value:
    start = b.op("add", b.op("shl", pointer.which, STAND_IN_BITS), FIRST_STAND_IN)
    for target in in_order(pointer.objects):
        if target.has_real_address or target in (NOTHING, UNKNOWN):
            real = b.cast(extents[target].base, ir.I64) if target.has_memory else pointer.which
            start = b.op("select", is_into(b, pointer, target), real, start)
    return b.op("add", start, index_in(b, pointer, 1))


def from_number(b: ir.Builder, extents: Extents, number: ir.Value, targets: Targets) -> Address:
    """Of the arrays that hold the address, the longest is taken. One that ends there comes last."""
    if len(targets.objects) == 1 and UNKNOWN not in targets.objects:
        first = start_of(*targets.objects)
        return advanced(b, first, b.op("sub", number, to_number(b, extents, first)), 1)
    is_null = b.op("in_bounds", number, MAX_OBJECTS)
    is_lost = is_null if UNKNOWN in targets.objects else ir.TRUE  # Unless an array holds it.
    which, offset = b.op("select", is_lost, 0, number), b.op("select", is_lost, number, 0)
    best = b.op("select", is_null, ir.I64.max, -1)  # An empty array may be at address 0.
    for target in in_order(targets.objects):
        if target.has_real_address and extents[target].length:
            size = size_of(b, extents[target])
            within = b.op("sub", number, b.cast(extents[target].base, ir.I64))
            merit = b.op("select", b.op("eq", within, size), 0, size)
            holds = b.op("in_bounds", within, b.op("add", size, 1))
            is_better = b.op("and", holds, b.op("lt", best, merit))
            best = b.op("select", is_better, merit, best)
            which = b.op("select", is_better, target.number, which)
            offset = b.op("select", is_better, within, offset)
    if any(
        each.symbol or not each.has_real_address for each in targets.objects - {NOTHING, UNKNOWN}
    ):
        named = b.op(
            "shr", b.op("sub", number, stand_in(0) - 2 ** (STAND_IN_BITS - 1)), STAND_IN_BITS
        )
        is_stand_in = b.op("in_bounds", named, MAX_OBJECTS)
        start = b.op("add", b.op("shl", named, STAND_IN_BITS), FIRST_STAND_IN)
        which = b.op("select", is_stand_in, named, which)
        offset = b.op("select", is_stand_in, b.op("sub", number, start), offset)
    return Address(targets.objects | {NOTHING}, which, offset, 1)


def _are_into_one_object(first: Address, second: Address) -> bool:
    return first.which is second.which


def _common_unit(first: Address, second: Address) -> int:
    return math.gcd(first.unit, first.displacement, second.unit, second.displacement)


def distance(b: ir.Builder, first: Address, second: Address) -> ir.Value | None:
    """In bytes, if it does not depend on where objects lie."""
    if not _are_into_one_object(first, second):
        return None
    unit = _common_unit(first, second)
    return b.op("mul", b.op("sub", index_in(b, first, unit), index_in(b, second, unit)), unit)


def compare(
    b: ir.Builder, extents: Extents, predicate: str, first: Address, second: Address
) -> ir.Value:
    name = predicate[-2:]
    if _are_into_one_object(first, second):
        unit = _common_unit(first, second)
        return integers.relation(b, name, index_in(b, first, unit), index_in(b, second, unit))
    if name in ("eq", "ne") and NULL in (first, second):
        other = second if first == NULL else first
        is_null = b.op("and", is_into(b, other, NOTHING), b.op("eq", index_in(b, other, 1), 0))
        return is_null if name == "eq" else b.op("not", is_null)
    return integers.relation(b, name, to_number(b, extents, first), to_number(b, extents, second))
