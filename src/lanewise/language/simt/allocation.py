"""Arrays that a kernel declares: shared, local and constant."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanewise import ir, limits
from lanewise.errors import CompileError
from lanewise.language.context import Context
from lanewise.language.dtypes.whole_numbers import as_whole
from lanewise.language.launch_time import LEEWAY, LateShape
from lanewise.language.python.statics import known_element_type
from lanewise.language.python.tuples import as_index
from lanewise.language.registry import Intrinsic, as_constant
from lanewise.language.types import ArrayType, ElementType, NumberType
from lanewise.language.values import NotConstant, Value, integer, static

_MAX_ALIGNMENT = 64  # Every allocation has it.


def _known_shape(shape: Value) -> tuple[int, ...]:
    known = shape.known("outside a launch from Python, the shape of a shared or local array")
    extents = known if isinstance(known, tuple) else (known,)
    if not all(type(extent) is int and extent >= 0 for extent in extents):
        raise CompileError(f"a shape must be made of integers from 0 up, and {known!r} is not")
    return extents


def _late_array(ctx: Context, space: ir.Type, shape: Value, element: ElementType) -> Value:
    """An array whose shape each launch settles, before the back end sees the kernel."""
    items = shape.one_or_many
    for item in map(ctx.present, items):
        if not isinstance(item.type, NumberType) or not item.scalar.type.is_integer:
            raise CompileError(f"a shape must be made of integers, and {item} is not one")
    memory = ir.Allocation(space, 0)
    memory.dtype = element.dtype
    (pointer,) = ctx.b.emit("allocate", (), (space,), memory)
    asked = [as_index(ctx, item) for item in items]
    late = LateShape(memory, ctx.user_location)
    extents = ctx.b.emit("extern", asked, [ir.I64] * len(asked), late)
    strides = [integer(element.dtype.itemsize).scalar]
    for extent in reversed(extents[1:]):
        strides.insert(0, ctx.b.op("mul", strides[0], extent))
    type = ArrayType(element, len(extents), "C", False, space)
    return Value(type, (pointer, integer(0).scalar, *extents, *strides))


def _array(
    ctx: Context, memory: ir.Allocation, element: ElementType, shape: tuple[int, ...]
) -> Value:
    memory.shape, memory.dtype = shape, element.dtype
    (pointer,) = ctx.b.emit("allocate", (), (memory.space,), memory)
    strides = [element.dtype.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    type = ArrayType(element, len(shape), "C", memory.space is ir.CONSTANT, memory.space)
    return Value(type, (pointer, *(integer(n).scalar for n in (0, *shape, *strides))))


def declare(
    ctx: Context, space: ir.Type, shape: Value, dtype: Value, alignment: Value | None = None
) -> Value:
    """A shared array whose length is a constant 0 is the launch's dynamic shared memory."""
    shape, element = as_whole(ctx, shape), known_element_type(dtype)
    aligned = alignment and alignment.known("an alignment")
    if aligned is not None and (
        type(aligned) is not int or aligned <= 0 or _MAX_ALIGNMENT % aligned
    ):
        raise CompileError(f"an alignment must be a power of two, at most {_MAX_ALIGNMENT}")
    try:
        extents = _known_shape(shape)
    except NotConstant:
        if leeway := LEEWAY.get():
            leeway.has_met_late_shape = True
            if leeway.allows_late_shapes:
                return _late_array(ctx, space, shape, element)
        raise
    itemsize = element.dtype.itemsize
    size = math.prod(extents) * itemsize
    limit = limits.MAX_SHARED_BYTES if space is ir.SHARED else limits.MAX_LOCAL_BYTES
    if size > limit:
        raise CompileError(f"this array takes {size} bytes of {space} memory; the limit is {limit}")
    if space is ir.SHARED and extents == (0,):
        array = _array(ctx, ir.Allocation(space, None), element, extents)
        (available,) = ctx.b.emit("dynamic_shared_size", (), (ir.I64,))
        pointer, offset, _, stride = array.parts
        return Value(
            array.type, (pointer, offset, ctx.b.op("floordiv", available, itemsize), stride)
        )
    return _array(ctx, ir.Allocation(space, size), element, extents)


def _shared(ctx: Context, shape: Value, dtype: Value, alignment: Value | None = None) -> Value:
    """Declares an array that the threads of a block share. It starts uninitialised.

    Each block has its own. `shape` is a constant, or is computed from the launch's shape and
    arguments. With a shape of 0, the array is the dynamic shared memory whose size in bytes the
    launch gives: `kernel[grid, block, stream, shared_bytes]`.
    """
    return declare(ctx, ir.SHARED, shape, dtype, alignment)


def _local(ctx: Context, shape: Value, dtype: Value, alignment: Value | None = None) -> Value:
    """Declares an array of which each thread has its own. It starts uninitialised.

    `shape` is a constant, or is computed from the launch's shape and arguments.
    """
    return declare(ctx, ir.LOCAL, shape, dtype, alignment)


def _array_like(ctx: Context, array: Value) -> Value:
    """A read-only copy of a global array, made when the kernel is compiled."""
    if not isinstance(array.type, ArrayType) or array.type.space is not ir.CONSTANT:
        raise CompileError(
            "const.array_like needs a NumPy array that is a global or a captured value"
        )
    return array


shared_array = Intrinsic(_shared, "shared.array")
local_array = Intrinsic(_local, "local.array")
constant_array = Intrinsic(_array_like, "const.array_like")


@as_constant.register(np.ndarray)
def _constant_array(array: np.ndarray[Any, Any], ctx: Context) -> Value:
    if isinstance(array, np.ma.MaskedArray):
        raise CompileError("a kernel would ignore this array's mask; use its `.filled(value)`")
    if array.nbytes > limits.MAX_CONSTANT_BYTES:
        raise CompileError(
            f"a global array of {array.nbytes} bytes is over the limit of "
            f"{limits.MAX_CONSTANT_BYTES}; pass it as an argument"
        )
    dtype = array.dtype.newbyteorder("=")
    element = known_element_type(static(dtype))

    def freeze() -> tuple[object, ir.Allocation]:
        data = array.astype(dtype, copy=False).tobytes()
        return array, ir.Allocation(ir.CONSTANT, len(data), data)

    return _array(ctx, ctx.pinned(id(array), freeze)[1], element, array.shape)
