"""Atomic updates of an array's element. Each gives the old value."""

from __future__ import annotations

from functools import partial

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.language.context import Context
from lanewise.language.dtypes.halves import HalfType
from lanewise.language.ndarray.arrays import Place, View
from lanewise.language.registry import Intrinsic
from lanewise.language.types import NumberType, TupleType, float32, float64
from lanewise.language.values import Value, integer, make_tuple

_INTEGERS_ONLY = {"and", "or", "xor", "cas"}
_UNSIGNED_ONLY = {"inc", "dec"}
_WITHOUT_NANS: dict[ir.AtomicKind, ir.AtomicKind] = {"nanmin": "min", "nanmax": "max"}


def _whole(ctx: Context, index: Value) -> Value:
    """Numba cuts a float to an integer here, though not in ordinary indexing."""
    if isinstance(index.type, TupleType):
        return make_tuple(_whole(ctx, item) for item in index.items)
    return ctx.apply(int, index) if index.type in (float32, float64) else index


def atomic(
    kind: ir.AtomicKind, ctx: Context, array: Value, index: Value, *operands: Value
) -> Value:
    array = ctx.present(array)
    view = View(array)
    view.require_writable()
    element = view.type.dtype
    is_half = isinstance(element, HalfType)
    if not is_half and (not isinstance(element, NumberType) or element.scalar.bits < 32):
        raise CompileError(
            f"atomics need floats, or integers of 32 or 64 bits, but the array is {array}"
        )
    (type,) = element.leaves
    is_float = is_half or type.is_float
    if kind in _INTEGERS_ONLY and is_float:
        raise CompileError(f"atomic {kind} needs an array of integers, not {array}")
    if kind in _UNSIGNED_ONLY and (is_float or type.signed):
        raise CompileError(f"atomic {kind} needs an array of unsigned integers, not {array}")
    if view.type.space is ir.LOCAL:
        raise CompileError("atomics work on global and shared arrays, not on local ones")
    place = Place(ctx, array, _whole(ctx, index))
    if not place.is_element:
        raise CompileError(
            f"an atomic needs one integer for each of the {view.type.ndim} axes of {array}"
        )
    args = (view.pointer, place.view.offset, *(ctx.convert(v, element).parts[0] for v in operands))
    half = element.dtype.name if is_half and kind != "exch" else None
    update = ir.Update(kind if is_float else _WITHOUT_NANS.get(kind, kind), half)
    return Value(
        element, ctx.guarded(place.valid, partial(ctx.b.emit, "atomic", args, (type,), update))
    )


def _update(kind: ir.AtomicKind, doc: str) -> Intrinsic:
    def rule(ctx: Context, ary: Value, idx: Value, val: Value) -> Value:
        return atomic(kind, ctx, ary, idx, val)

    return Intrinsic(rule, f"atomic.{kind}", f"{doc} It is atomic, and gives the old value.")


def _cas(ctx: Context, ary: Value, idx: Value, old: Value, val: Value) -> Value:
    """Stores `val` in `ary[idx]` if that holds `old`. Gives what it held."""
    return atomic("cas", ctx, ary, idx, old, val)


def _compare_and_swap(ctx: Context, ary: Value, old: Value, val: Value) -> Value:
    """`cas` on the first element of a one-dimensional array."""
    return _cas(ctx, ary, integer(0), old, val)


class Atomics:
    """Updates of one element of a global or shared array that no other thread can interrupt.

    `idx` is an integer, or a tuple with one integer for each axis. The array holds floats, or
    integers of 32 or 64 bits. The bitwise operations and `cas` need integers, and `inc` and `dec`
    need unsigned ones.
    """

    add = _update("add", "Does `ary[idx] += val`.")
    sub = _update("sub", "Does `ary[idx] -= val`.")
    and_ = _update("and", "Does `ary[idx] &= val`.")
    or_ = _update("or", "Does `ary[idx] |= val`.")
    xor = _update("xor", "Does `ary[idx] ^= val`.")
    exch = _update("exch", "Does `ary[idx] = val`.")
    inc = _update("inc", "Adds 1 to `ary[idx]`, or stores 0 if it is `val` or more.")
    dec = _update("dec", "Takes 1 from `ary[idx]`, or stores `val` if it is 0 or above `val`.")
    min = _update("min", "Stores `val` if it is less than `ary[idx]`, and neither is NaN.")
    max = _update("max", "Stores `val` if it is greater than `ary[idx]`, and neither is NaN.")
    nanmin = _update("nanmin", "As `min`, but a NaN in the array is replaced.")
    nanmax = _update("nanmax", "As `max`, but a NaN in the array is replaced.")
    cas = Intrinsic(_cas, "atomic.cas")
    compare_and_swap = Intrinsic(_compare_and_swap, "atomic.compare_and_swap")
