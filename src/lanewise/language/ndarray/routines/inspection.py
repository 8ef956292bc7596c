"""What can be asked about an array or a number, and the conversions that change nothing."""

from __future__ import annotations

import operator
from functools import partial
from typing import Any

import numpy as np

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.language import types as t
from lanewise.language.context import Context, is_static
from lanewise.language.ndarray.arrays import View
from lanewise.language.ndarray.routines.operands import (
    checked_axis,
    first_element,
    is_given,
    routine,
)
from lanewise.language.ndarray.traversal import fold
from lanewise.language.python.statics import boolean, known_element_type
from lanewise.language.types import ArrayType, ElementType, TupleType
from lanewise.language.values import NONE, Value, integer, make_tuple, number, static


def shape(ctx: Context, a: Value) -> Value:
    if isinstance(a.type, TupleType):
        inner = shape(ctx, a.items[0]).items if a.items else []
        return make_tuple([integer(len(a.items)), *inner])
    return make_tuple([] if isinstance(a.type, ElementType) else map(number, View(a).shape))


def ndim(ctx: Context, a: Value) -> Value:
    return integer(len(shape(ctx, a).items))


def size(ctx: Context, a: Value, axis: Value = NONE) -> Value:
    extents = shape(ctx, a)
    if is_given(axis):
        position = checked_axis(ctx, axis, len(extents.items))
        return ctx.apply(operator.getitem, extents, number(position))
    return number(ctx.b.product(extents.parts))


def _element(value: Value) -> ElementType:
    """Of an array, a number, or something that names a dtype."""
    if isinstance(value.type, ElementType):
        return value.type
    if isinstance(value.type, TupleType):
        common = t.unify_all([_element(item) for item in value.items] or [t.float64])
        if isinstance(common, ElementType):
            return common
    return known_element_type(value) if is_static(value, object) else View(value).type.dtype


def dtype(ctx: Context, a: Value) -> Value:
    return Value(t.DtypeObject(_element(a)))


def itemsize(ctx: Context, a: Value) -> Value:
    return integer(_element(a).dtype.itemsize)


def astype(ctx: Context, a: Value, dtype: Value) -> Value:
    return ctx.convert(a, known_element_type(dtype))


def isscalar(ctx: Context, element: Value) -> Value:
    return boolean(isinstance(element.type, ElementType) or is_static(element, (str, bytes)))


def iscomplexobj(ctx: Context, x: Value) -> Value:
    is_data = isinstance(x.type, (ElementType, ArrayType, TupleType))
    return boolean(is_data and _element(x).dtype.kind == "c")


def isrealobj(ctx: Context, x: Value) -> Value:
    return number(ctx.b.op("not", iscomplexobj(ctx, x).scalar))


def result_type(ctx: Context, first: Value, *others: Value) -> Value:
    dtypes = [_element(value).dtype for value in (first, *others)]
    try:
        return static(t.element_type(np.result_type(*dtypes)))
    except TypeError:
        raise CompileError(f"{', '.join(map(str, dtypes))} have no common type") from None


promote_types = result_type


def issubdtype(ctx: Context, arg1: Value, arg2: Value) -> Value:
    kinds = [
        v.known("") if is_static(v, type) else known_element_type(v).dtype for v in (arg1, arg2)
    ]
    return boolean(bool(np.issubdtype(*kinds)))


def item(ctx: Context, a: Value, *index: Value) -> Value:
    if not isinstance(a.type, ArrayType):
        return a
    if len(index) == 1 and not isinstance(index[0].type, TupleType):
        return ctx.apply(operator.getitem, ctx.attribute(a, "flat"), index[0])
    if index:
        keys = index[0].items if len(index) == 1 else index
        if len(keys) != a.type.ndim:
            raise CompileError(f"item() needs one index, or one for each axis of {a}")
        return ctx.apply(operator.getitem, a, make_tuple(keys))
    return _only_element(ctx, a, "item() needs 1 element, not {0}")


def _only_element(ctx: Context, array: Value, message: str) -> Value:
    count = size(ctx, array).scalar
    ctx.require(ctx.b.op("eq", count, 1), ValueError, message, count)
    return ctx.apply(first_element, array)


def truth(ctx: Context, array: Value) -> Value:
    message = "the truth of an array of {0} elements is ambiguous; use any(), all() or `size`"
    return ctx.apply(bool, _only_element(ctx, array, message))


def _address(b: ir.Builder, view: View) -> ir.Value:
    return b.op("add", b.cast(view.pointer, ir.I64), view.offset)


def is_same(ctx: Context, left: Value, right: Value) -> Value:
    """As in Numba, two views are one if they agree in address, shape and strides."""
    b, first, second = ctx.b, View(left), View(right)
    spaces = {first.type.space, second.type.space}
    if not first.type.unify(second.type) or (len(spaces) > 1 and ir.GENERIC not in spaces):
        return boolean(False)

    def facts(view: View) -> list[ir.Value]:
        if spaces == {ir.LOCAL}:  # Distances between local arrays mean nothing.
            return [b.cast(view.pointer, ir.I64), view.offset, *view.shape, *view.strides]
        return [_address(b, view), *view.shape, *view.strides]

    return number(b.all(list(map(partial(b.op, "eq"), facts(first), facts(second)))))


def ctypes(ctx: Context, array: Value) -> Value:
    return make_tuple([number(_address(ctx.b, View(array)))], ("data",))


def _is_contiguous(b: ir.Builder, view: View, order: str) -> ir.Value:
    """As in NumPy, an axis of length 1 may have any stride, and so may an empty array."""
    if view.type.layout == order:
        return ir.TRUE
    axes = list(zip(view.shape, view.strides, strict=True))
    span, fits = integer(view.itemsize).scalar, []
    for extent, stride in axes[::-1] if order == "C" else axes:
        fits.append(b.op("or", b.op("eq", extent, 1), b.op("eq", stride, span)))
        span = b.op("mul", span, extent)
    return b.op("or", b.all(fits), b.op("eq", span, 0))


def flags(ctx: Context, array: Value) -> Value:
    view = View(array)
    by_rows, by_columns = (number(_is_contiguous(ctx.b, view, order)) for order in "CF")
    values = [by_rows, by_columns, by_rows, boolean(not view.type.readonly)]
    return make_tuple(values, ("c_contiguous", "f_contiguous", "contiguous", "writeable"))


def asarray(ctx: Context, a: Value, dtype: Value = NONE) -> Value:
    a = ctx.present(a)
    if not isinstance(a.type, ArrayType) or (is_given(dtype) and _element(dtype) != a.type.dtype):
        raise CompileError(
            f"a kernel cannot allocate the array that {a} would become; use cuda.local.array"
        )
    return a


asanyarray = asarray


def asarray_chkfinite(ctx: Context, a: Value, dtype: Value = NONE) -> Value:
    a = asarray(ctx, a, dtype)
    is_finite = ctx.call(fold, static(lambda so_far, x: so_far & np.isfinite(x)), boolean(True), a)
    ctx.require(is_finite.scalar, ValueError, "the array holds an infinity or NaN")
    return a


def _as_contiguous(order: t.Layout, ctx: Context, a: Value, dtype: Value = NONE) -> Value:
    view = View(ctx.apply(np.atleast_1d, asarray(ctx, a, dtype)))
    message = f"the array is not {order}-contiguous, and a kernel cannot allocate a copy that is"
    ctx.require(_is_contiguous(ctx.b, view, order), ValueError, message)
    return view.value(order)


ascontiguousarray, asfortranarray = partial(_as_contiguous, "C"), partial(_as_contiguous, "F")


@routine("buffer")
def frombuffer(buffer: Any, dtype: Any = np.float64) -> Any:
    return np.ascontiguousarray(buffer).ravel().view(dtype)


def _limits(describe: Any, ctx: Context, number: Value) -> Value:
    return ctx.apply(describe, static(number.type))


finfo, iinfo = partial(_limits, np.finfo), partial(_limits, np.iinfo)


def conj(ctx: Context, array: Value) -> Value:
    if _element(array).dtype.kind == "c":
        raise CompileError("a kernel cannot allocate the conjugate; write np.conjugate(a, out)")
    return array


conjugate = conj
