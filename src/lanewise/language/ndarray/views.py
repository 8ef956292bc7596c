"""Other ways to see an array's memory. Kernels cannot allocate, so none of them copies."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import accumulate

import numpy as np

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.language.context import Context, method
from lanewise.language.dtypes.whole_numbers import as_whole
from lanewise.language.ndarray.arrays import ARRAY, View
from lanewise.language.python.statics import known_element_type
from lanewise.language.python.tuples import as_index
from lanewise.language.registry import overload
from lanewise.language.types import ArrayType
from lanewise.language.values import Value, integer

_MAX_SIZE = 2.0**62


def as_extents(ctx: Context, *shape: Value) -> list[ir.Value]:
    extents = shape[0].one_or_many if len(shape) == 1 else shape
    return [as_index(ctx, as_whole(ctx, extent)) for extent in extents]


def has_countable_size(b: ir.Builder, shape: Sequence[ir.Value]) -> ir.Value:
    """Whether no product of these extents can wrap round. Floats do not."""
    factors = [b.cast(b.op("max", extent, 1), ir.F32) for extent in shape]
    return b.op("le", reduce(partial(b.op, "mul"), [ir.const(ir.F32, 1), *factors]), _MAX_SIZE)


def _require_c_order(order: Value | None) -> None:
    if order and order.known("an order") not in ("C", "c", None):
        raise CompileError('kernels reshape only with order="C"; transpose the array first')


def _reshape(ctx: Context, array: Value, *shape: Value, order: Value | None = None) -> Value:
    b, view = ctx.b, View(array)
    _require_c_order(order)
    if view.type.layout != "C" and view.type.ndim > 1:
        raise CompileError(f"only a C-contiguous array can be reshaped, and {array} is not one")
    size, one = ctx.attribute(array, "size").scalar, integer(1).scalar
    given = as_extents(ctx, *shape)
    unknown = [b.op("lt", extent, 0) for extent in given]
    known = b.product([b.op("select", u, one, n) for u, n in zip(unknown, given, strict=True)])
    rest = b.op("floordiv", size, known)
    view.shape = [b.op("select", u, rest, n) for u, n in zip(unknown, given, strict=True)]
    unknowns = reduce(partial(b.op, "add"), (b.cast(u, ir.I64) for u in unknown), integer(0).scalar)
    fits = b.op("and", b.op("eq", b.product(view.shape), size), has_countable_size(b, given))
    fits = b.op("and", fits, b.op("le", unknowns, b.op("min", known, 1)))  # Beside 0, -1 is open.
    extents = ", ".join(f"{{{n + 1}}}" for n in range(len(given)))
    ctx.require(fits, ValueError, f"cannot reshape {{0}} elements into ({extents})", size, *given)
    step = view.strides[-1] if view.strides else integer(view.itemsize).scalar
    view.strides = list(accumulate(view.shape[::-1], partial(b.op, "mul"), initial=step))[-2::-1]
    return view.value("A" if view.type.layout == "A" else "C")


method(ArrayType, "reshape")(_reshape)


@overload(np.reshape)
def _reshape_function(ctx: Context, a: Value, shape: Value, order: Value | None = None) -> Value:
    return _reshape(ctx, ctx.present(a), shape, order=order)


@overload(np.ravel, on=ARRAY)
@method(ArrayType, "ravel")
def _ravel(ctx: Context, array: Value, order: Value | None = None) -> Value:
    return _reshape(ctx, array, ctx.attribute(array, "size"), order=order)


@method(ArrayType, "view")
def _view(ctx: Context, array: Value, dtype: Value) -> Value:
    b, view, element = ctx.b, View(array), known_element_type(dtype)
    before, after = view.type.dtype, element
    old, new, axis = before.dtype.itemsize, after.dtype.itemsize, view.type.unit_axis
    # A back end may lay local memory out by the size of the accesses.
    sizes = {leaf.size for leaf in before.leaves + after.leaves}
    has_fields = before.dtype.names or after.dtype.names
    if view.type.space is ir.LOCAL and before != after and (len(sizes) > 1 or has_fields):
        b.emit("reinterpret_local")
    if old != new:
        if axis is None:
            raise CompileError(f"to be viewed as {element}, {array} needs a contiguous axis")
        length = b.op("mul", view.shape[axis], old)
        message = f"an axis of {{0}} bytes cannot be viewed as {element}"
        ctx.require(b.op("eq", b.op("mod", length, new), 0), ValueError, message, length)
        view.shape[axis], view.strides[axis] = b.op("floordiv", length, new), integer(new).scalar
    view.type = replace(view.type, dtype=element)
    return view.value(view.type.layout)
