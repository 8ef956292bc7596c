"""Arrays that an entry makes. They last until it has finished with them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from lanewise import cuda, ir
from lanewise.errors import CompileError
from lanewise.export.rules.sizes import as_sizes, rough_product
from lanewise.language import types as t
from lanewise.language.context import Context
from lanewise.language.ndarray.arrays import View
from lanewise.language.python.statics import known_element_type
from lanewise.language.registry import Rule
from lanewise.language.values import Value, static
from lanewise.runtime.arrays.creation import empty, zeros

ALLOCATE = ir.Symbol("lw_host_allocate")
_MAX_BYTES = 2**62
_FLOAT64, _C_ORDER = static(t.float64), static("C")


def _temporary(
    ctx: Context, extents: Sequence[ir.Value], element: t.ElementType, order: Any, zeroed: bool
) -> Value:
    layout = str(order).strip().upper()
    if layout not in ("C", "F"):
        raise CompileError(f"an array's order must be 'C' or 'F', not {order!r}")
    b = ctx.b
    size: ir.Value = ir.const(ir.I64, element.dtype.itemsize)
    fields = ", ".join(f"{{{n}}}" for n in range(len(extents)))
    shown = f"({fields},)" if len(extents) == 1 else f"({fields})"
    is_valid = b.all([b.op("le", 0, extent) for extent in extents])
    ctx.require(is_valid, ValueError, f"an array cannot have the shape {shown}", *extents)
    no_room = f"there is not enough memory for an array of shape {shown}"
    rough_size = rough_product(b, [size, *(b.op("max", extent, 1) for extent in extents)])
    ctx.require(b.op("lt", rough_size, _MAX_BYTES), MemoryError, no_room, *extents)
    strides = []
    for extent in extents if layout == "F" else reversed(extents):
        strides.append(size)
        size = b.op("mul", size, extent)
    (pointer,) = b.emit("extern", (size, ir.const(ir.I64, zeroed)), (ir.GLOBAL,), ALLOCATE)
    ctx.require(b.op("ne", b.cast(pointer, ir.I64), 0), MemoryError, no_room, *extents)
    is_fortran = layout == "F" and len(extents) > 1
    return Value(
        t.ArrayType(element, len(extents), "F" if is_fortran else "C"),
        (pointer, ir.const(ir.I64, 0), *extents, *(strides if layout == "F" else strides[::-1])),
    )


def _new(
    zeroed: bool, ctx: Context, shape: Value, dtype: Value = _FLOAT64, order: Value = _C_ORDER
) -> Value:
    extents = as_sizes(ctx, shape, "an array")
    return _temporary(ctx, extents, known_element_type(dtype), order.known("the order"), zeroed)


def _device_array(
    ctx: Context, shape: Value, dtype: Value = _FLOAT64, *, order: Value = _C_ORDER
) -> Value:
    return _new(False, ctx, shape, dtype, order)


def _new_like(zeroed: bool, ctx: Context, model: Value, dtype: Value | None = None) -> Value:
    view = View(model)
    element = known_element_type(dtype) if dtype else view.type.dtype
    return _temporary(ctx, view.shape, element, view.type.layout.replace("A", "C"), zeroed)


ALLOCATORS: dict[Callable[..., Any], Rule] = {
    empty: partial(_new, False),
    zeros: partial(_new, True),
    np.empty: partial(_new, False),
    np.zeros: partial(_new, True),
    np.empty_like: partial(_new_like, False),
    np.zeros_like: partial(_new_like, True),
    cuda.device_array: _device_array,
    cuda.device_array_like: lambda ctx, ary: _new_like(False, ctx, ary),
}
