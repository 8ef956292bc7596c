"""Other ways to see an array's memory. Kernels cannot allocate, so none of them copies."""

from __future__ import annotations

import operator
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.language.arrays import ARRAY, View
from lanewise.language.context import Context, method
from lanewise.language.registry import attribute, overload
from lanewise.language.statics import known_element_type
from lanewise.language.tuples import as_index
from lanewise.language.types import ArrayType, TupleType
from lanewise.language.values import Value, integer, make_tuple


def _one_or_many(args: tuple[Value, ...]) -> list[Value]:
    return args[0].items if len(args) == 1 and isinstance(args[0].type, TupleType) else list(args)


@overload(np.reshape, on=ARRAY)
@method(ArrayType, "reshape")
def _reshape(ctx: Context, array: Value, *shape: Value) -> Value:
    b, view = ctx.b, View(array)
    if view.type.layout != "C" and view.type.ndim > 1:
        raise CompileError(f"only a C-contiguous array can be reshaped, and {array} is not one")
    size, one = ctx.attribute(array, "size").scalar, integer(1).scalar
    given = [as_index(ctx, extent) for extent in _one_or_many(shape)]
    unknown = [b.op("lt", extent, 0) for extent in given]
    product = partial(reduce, partial(b.op, "mul"))
    known = product(
        [one, *(b.op("select", u, one, n) for u, n in zip(unknown, given, strict=True))]
    )
    rest = b.op("floordiv", size, known)
    view.shape = [b.op("select", u, rest, n) for u, n in zip(unknown, given, strict=True)]
    unknowns = reduce(partial(b.op, "add"), (b.cast(u, ir.I64) for u in unknown), integer(0).scalar)
    fits = b.op("and", b.op("eq", product([one, *view.shape]), size), b.op("le", unknowns, 1))
    extents = ", ".join(f"{{{n + 1}}}" for n in range(len(given)))
    ctx.require(fits, ValueError, f"cannot reshape {{0}} elements into ({extents})", size, *given)
    step = view.strides[-1] if view.strides else ctx.attribute(array, "itemsize").scalar
    view.strides = [product([step, *view.shape[axis + 1 :]]) for axis in range(len(given))]
    return view.value("A" if view.type.layout == "A" else "C")


@overload(np.ravel, on=ARRAY)
@method(ArrayType, "ravel")
@attribute(ArrayType, "flat")
def _ravel(ctx: Context, array: Value) -> Value:
    return ctx.apply(np.reshape, array, ctx.attribute(array, "size"))


@overload(np.transpose, on=ARRAY)
@method(ArrayType, "transpose")
def _transpose(ctx: Context, array: Value, *axes: Value) -> Value:
    if not axes:
        return ctx.attribute(array, "T")
    view = View(array)
    given = make_tuple(_one_or_many(axes)).known("the order of axes")
    order = [axis + view.type.ndim * (axis < 0) for axis in given if type(axis) is int]
    if len(order) != len(given) or sorted(order) != list(range(view.type.ndim)):
        raise CompileError(f"{given} is not an order of the axes of {array}")
    view.shape, view.strides = ([row[n] for n in order] for row in (view.shape, view.strides))
    return view.value("A")


@method(ArrayType, "view")
def _view(ctx: Context, array: Value, dtype: Value) -> Value:
    b, view, element = ctx.b, View(array), known_element_type(dtype)
    before, after = view.type.dtype, element
    old, new, axis = before.dtype.itemsize, after.dtype.itemsize, view.type.unit_axis
    # Back ends may lay local memory out by the size of the accesses.
    sizes = {8 if leaf.is_pointer else leaf.size for leaf in before.leaves + after.leaves}
    if view.type.space in (ir.LOCAL, ir.GENERIC) and len(sizes) > 1:
        raise CompileError(f"a local array can be viewed only as numbers of the same size: {array}")
    if old != new:
        if axis is None:
            raise CompileError(f"to be viewed as {element}, {array} needs a contiguous axis")
        length = b.op("mul", view.shape[axis], old)
        message = f"an axis of {{0}} bytes cannot be viewed as {element}"
        ctx.require(b.op("eq", b.op("mod", length, new), 0), ValueError, message, length)
        view.shape[axis], view.strides[axis] = b.op("floordiv", length, new), integer(new).scalar
    view.type = replace(view.type, dtype=element)
    return view.value(view.type.layout)


@method(ArrayType, "item")
def _item(ctx: Context, array: Value) -> Value:
    size = ctx.attribute(array, "size").scalar
    ctx.require(ctx.b.op("eq", size, 1), ValueError, "item() needs 1 element, not {0}", size)
    return ctx.apply(operator.getitem, array, ctx.constant((0,) * View(array).type.ndim))


for _function in (np.shape, np.size, np.ndim):
    overload(_function, on=ARRAY)(
        partial(lambda name, ctx, a: ctx.attribute(a, name), _function.__name__)
    )
