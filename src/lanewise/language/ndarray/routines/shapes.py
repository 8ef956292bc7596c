"""Broadcasting, windows, and arithmetic on shapes."""

from __future__ import annotations

from dataclasses import replace

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.language.context import Context
from lanewise.language.ndarray.arrays import View
from lanewise.language.ndarray.assignment import broadcast
from lanewise.language.ndarray.routines.operands import is_given, known_axes
from lanewise.language.ndarray.traversal import unravel
from lanewise.language.ndarray.views import as_extents, has_countable_size
from lanewise.language.python.tuples import as_index
from lanewise.language.values import NONE, Value, integer, make_tuple, number


def _checked_shape(ctx: Context, shape: list[ir.Value]) -> list[ir.Value]:
    b = ctx.b
    ctx.require(b.all([b.op("le", 0, n) for n in shape]), ValueError, "a length cannot be negative")
    ctx.require(has_countable_size(b, shape), ValueError, "the shape has too many elements")
    return shape


def _read_only(view: View) -> Value:
    view.type = replace(view.type, readonly=True)
    return view.value("A")


def _stretched(ctx: Context, array: Value, shape: list[ir.Value]) -> Value:
    return _read_only(broadcast(ctx, array, shape, "broadcast"))


def broadcast_to(ctx: Context, array: Value, shape: Value) -> Value:
    return _stretched(ctx, array, _checked_shape(ctx, as_extents(ctx, shape)))


def _common_shape(ctx: Context, shapes: list[list[ir.Value]]) -> list[ir.Value]:
    b, fits = ctx.b, []
    common = [integer(1).scalar] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, extent in enumerate(shape, len(common) - len(shape)):
            common[axis] = b.op("select", b.op("eq", common[axis], 1), extent, common[axis])
            fits.append(b.op("or", b.op("eq", extent, common[axis]), b.op("eq", extent, 1)))
    ctx.require(b.all(fits), ValueError, "the shapes cannot be broadcast together")
    return _checked_shape(ctx, common)


def broadcast_shapes(ctx: Context, *shapes: Value) -> Value:
    return make_tuple(map(number, _common_shape(ctx, [as_extents(ctx, s) for s in shapes])))


def broadcast_arrays(ctx: Context, *arrays: Value) -> Value:
    shape = _common_shape(ctx, [View(array).shape for array in arrays])
    return make_tuple(_stretched(ctx, array, shape) for array in arrays)


def as_strided(ctx: Context, x: Value, shape: Value = NONE, strides: Value = NONE) -> Value:
    view = View(x)
    if is_given(shape):
        view.shape = _checked_shape(ctx, as_extents(ctx, shape))
    if is_given(strides):
        view.strides = as_extents(ctx, strides)
    elif is_given(shape):
        raise CompileError("as_strided needs `strides` beside `shape` in kernels")
    if len(view.shape) != len(view.strides):
        raise CompileError("as_strided needs one stride for each axis")
    return view.value("A")


def sliding_window_view(ctx: Context, x: Value, window_shape: Value, axis: Value = NONE) -> Value:
    b, view = ctx.b, View(x)
    window, axes = as_extents(ctx, window_shape), list(range(len(view.shape)))
    if is_given(axis):  # One may be named twice.
        axes = [known_axes(ctx, each, len(view.shape))[0] for each in axis.one_or_many]
    if len(window) != len(axes):
        raise CompileError(f"the window has {len(window)} lengths for {len(axes)} axes")
    for n, length in zip(axes, window, strict=True):
        fits = b.op("in_bounds", length, b.op("add", view.shape[n], 1))
        message = "a window of length {0} does not fit an axis of length {1}"
        ctx.require(fits, ValueError, message, length, view.shape[n])
        view.shape[n] = b.op("add", b.op("sub", view.shape[n], length), 1)
        view.shape.append(length)
        view.strides.append(view.strides[n])
    _checked_shape(ctx, view.shape)
    return _read_only(view)


def unravel_index(ctx: Context, indices: Value, shape: Value) -> Value:
    b, position = ctx.b, as_index(ctx, indices)
    extents = _checked_shape(ctx, as_extents(ctx, shape))
    size = b.product(extents)
    message = "index {0} is out of bounds for a shape of {1} elements"
    ctx.require(b.op("in_bounds", position, size), ValueError, message, position, size)
    return make_tuple(map(number, unravel(b, position, extents)[: len(extents)]))


def ravel_multi_index(ctx: Context, multi_index: Value, dims: Value) -> Value:
    b, index = ctx.b, as_extents(ctx, multi_index)
    extents = _checked_shape(ctx, as_extents(ctx, dims))
    if len(index) != len(extents):
        raise CompileError(f"the index has {len(index)} numbers for {len(extents)} axes")
    position, inside = integer(0).scalar, []
    for steps, extent in zip(index, extents, strict=True):
        inside.append(b.op("in_bounds", steps, extent))
        position = b.op("add", b.op("mul", position, extent), steps)
    ctx.require(b.all(inside), ValueError, "the index is out of bounds for the shape")
    return number(position)
