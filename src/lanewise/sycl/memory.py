"""Barriers, fences, atomics and private arrays."""

from __future__ import annotations

import operator
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import partial
from typing import Any, TypeVar

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.language import types as t
from lanewise.language.context import Context, method
from lanewise.language.ndarray.arrays import View
from lanewise.language.registry import Intrinsic
from lanewise.language.simt.allocation import declare
from lanewise.language.simt.atomics import atomic
from lanewise.language.values import NONE, Value, integer, number, split
from lanewise.sycl.items import GroupType


class MemoryOrder(IntEnum):
    """What an atomic or a fence orders.

    `RELAXED` orders no other access. `ACQUIRE`, `RELEASE`, `ACQ_REL`, `SEQ_CST` and
    `CONSUME_UNSUPPORTED` all act as a full fence.
    """

    RELAXED = 0
    ACQUIRE = 1
    CONSUME_UNSUPPORTED = 2
    RELEASE = 3
    ACQ_REL = 4
    SEQ_CST = 5


class MemoryScope(IntEnum):
    """Which work-items see the order that an atomic or a fence makes.

    `WORK_ITEM`, `SUB_GROUP` and `WORK_GROUP` all cover the work-group. `DEVICE` covers the launch,
    and `SYSTEM` the host too.
    """

    WORK_ITEM = 0
    SUB_GROUP = 1
    WORK_GROUP = 2
    DEVICE = 3
    SYSTEM = 4


class AddressSpace(IntEnum):
    """Where an array lies.

    `PRIVATE` is a work-item's own memory, `LOCAL` a work-group's, `GLOBAL` that of arguments, and
    `CONSTANT` that of NumPy arrays which are globals. `GENERIC` is any of them.
    """

    PRIVATE = 0
    GLOBAL = 1
    CONSTANT = 2
    LOCAL = 3
    GENERIC = 4


Member = TypeVar("Member", bound=IntEnum)
_FENCES = {MemoryScope.DEVICE: ir.Scope.DEVICE, MemoryScope.SYSTEM: ir.Scope.SYSTEM}
_SPACES = {
    ir.LOCAL: AddressSpace.PRIVATE,
    ir.GLOBAL: AddressSpace.GLOBAL,
    ir.CONSTANT: AddressSpace.CONSTANT,
    ir.SHARED: AddressSpace.LOCAL,
}


def _member(ctx: Context, given: Value, default: Member) -> Member:
    if given.type == t.none:
        return default
    enum = type(default)
    known = ctx.convert(given, t.int64).known(f"a {enum.__name__}")
    try:
        return enum(known)
    except ValueError as error:
        raise CompileError(str(error)) from None


def _fence(ctx: Context, order: MemoryOrder, scope: MemoryScope) -> None:
    if order is not MemoryOrder.RELAXED:
        ctx.b.emit("fence", attr=_FENCES.get(scope, ir.Scope.BLOCK))


@Intrinsic
def group_barrier(ctx: Context, group: Value, fence_scope: Value = NONE) -> None:
    """Waits for every work-item of the group."""
    if not isinstance(group.type, GroupType):
        raise CompileError(f"group_barrier needs `nd_item.get_group()`, not {group}")
    if (scope := _member(ctx, fence_scope, MemoryScope.WORK_GROUP)) in _FENCES:
        _fence(ctx, MemoryOrder.ACQ_REL, scope)
    ctx.b.emit("barrier")


@Intrinsic
def atomic_fence(ctx: Context, memory_order: Value, memory_scope: Value) -> None:
    """Orders the work-item's memory accesses, as others in the scope see them."""
    order = _member(ctx, memory_order, MemoryOrder.SEQ_CST)
    _fence(ctx, order, _member(ctx, memory_scope, MemoryScope.DEVICE))


def _clear(array: Any) -> None:
    array[:] = 0


@Intrinsic
def PrivateArray(ctx: Context, shape: Value, dtype: Value, fill_zeros: Value = NONE) -> Value:
    """An array of the work-item's own."""
    array = declare(ctx, ir.LOCAL, shape, dtype)
    if fill_zeros.known("fill_zeros"):
        ctx.call(_clear, array)
    return array


@dataclass(frozen=True, repr=False)
class _AtomicRefType(t.Composite):
    """Its parts are those of the array and of the index."""

    array: t.ArrayType
    index: t.Type
    order: MemoryOrder
    scope: MemoryScope

    def __repr__(self) -> str:
        return f"AtomicRef to {self.array.dtype}"


@Intrinsic
def AtomicRef(
    ctx: Context,
    ref: Value,
    index: Value,
    memory_order: Value = NONE,
    memory_scope: Value = NONE,
    address_space: Value = NONE,
) -> Value:
    """Atomic access to `ref[index]`.

    It has `load`, `store`, `exchange`, `compare_exchange`, and `fetch_` with `add`, `sub`, `min`,
    `max`, `and`, `or` or `xor`.
    """
    array = View(ref).type
    if not isinstance(array.dtype, t.NumberType) or array.dtype.scalar.bits < 32:
        raise CompileError(f"an AtomicRef needs integers or floats of 32 or 64 bits, not {ref}")
    stated = _member(ctx, address_space, AddressSpace.GENERIC)
    if stated not in (AddressSpace.GENERIC, actual := _SPACES.get(array.space, stated)):
        raise CompileError(f"{ref} is in the address space {actual.name}, not {stated.name}")
    order = _member(ctx, memory_order, MemoryOrder.RELAXED)
    type = _AtomicRefType(array, index.type, order, _member(ctx, memory_scope, MemoryScope.DEVICE))
    return Value(type, ref.parts + index.parts)


def _type(ref: Value) -> _AtomicRefType:
    assert isinstance(ref.type, _AtomicRefType)
    return ref.type


def _update(kind: ir.AtomicKind, ctx: Context, ref: Value, *operands: Value) -> Value:
    type = _type(ref)
    _fence(ctx, type.order, type.scope)
    old = atomic(kind, ctx, *split((type.array, type.index), ref.parts), *operands)
    _fence(ctx, type.order, type.scope)
    return old


def _fetch(kind: ir.AtomicKind, ctx: Context, ref: Value, val: Value) -> Value:
    return _update(kind, ctx, ref, val)


def _as_bits(ref: Value) -> Value:
    """The same reference, to an integer. Comparing and loading must keep a float's bits."""
    type = _type(ref)
    bits = t.NUMBERS[ir.SIGNED[8 * type.array.dtype.dtype.itemsize]]
    return Value(replace(type, array=replace(type.array, dtype=bits)), ref.parts)


def _reinterpret(ctx: Context, value: Value, like: Value) -> Value:
    (leaf,) = _type(like).array.dtype.leaves
    scalar = value.scalar
    return number(scalar if scalar.type is leaf else ctx.b.op("bitcast", scalar, type=leaf))


@method(_AtomicRefType, "load")
def _load(ctx: Context, ref: Value) -> Value:
    type = _type(ref)
    if type.array.readonly:
        return ctx.apply(operator.getitem, *split((type.array, type.index), ref.parts))
    return _reinterpret(ctx, _update("or", ctx, _as_bits(ref), integer(0)), ref)


@method(_AtomicRefType, "store")
def _store(ctx: Context, ref: Value, val: Value) -> None:
    _update("exch", ctx, ref, val)


@method(_AtomicRefType, "compare_exchange")
def _compare_exchange(
    ctx: Context, ref: Value, expected: Value, desired: Value, expected_idx: Value | None = None
) -> Value:
    """On failure, what was there goes into the array `expected`."""
    element, bits, position = _type(ref).array.dtype, _as_bits(ref), expected_idx or integer(0)
    if View(expected).type.dtype != element:
        raise CompileError(f"`expected` must be an array of {element}, not {expected}")
    old = _reinterpret(ctx, ctx.apply(operator.getitem, expected, position), bits)
    seen = _update("cas", ctx, bits, old, _reinterpret(ctx, ctx.convert(desired, element), bits))
    swapped = ctx.b.op("eq", seen.scalar, old.scalar)
    with ctx.b.only_if(ctx.b.op("not", swapped)):
        ctx.apply(operator.setitem, expected, position, _reinterpret(ctx, seen, ref))
    return number(swapped)


method(_AtomicRefType, "exchange")(partial(_fetch, "exch"))
_FETCHES: tuple[ir.AtomicKind, ...] = ("add", "sub", "min", "max", "and", "or", "xor")
for _kind in _FETCHES:
    method(_AtomicRefType, f"fetch_{_kind}")(partial(_fetch, _kind))
