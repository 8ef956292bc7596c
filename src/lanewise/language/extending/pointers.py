"""What kernels can do with the values that only signatures make: pointers and typed functions."""

from __future__ import annotations

import operator
from dataclasses import replace
from typing import Any

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.language import types as t
from lanewise.language.context import Context
from lanewise.language.declared import CallableType, PointerType
from lanewise.language.ndarray.arrays import View, read, write
from lanewise.language.python.statics import known_element_type
from lanewise.language.python.tuples import as_index
from lanewise.language.values import Value, integer, zero


def _item(ctx: Context, pointer: Value, index: Value) -> View:
    """As in C, nothing is checked, and a negative index goes backwards."""
    type = pointer.type
    assert isinstance(type, PointerType)
    start, offset = pointer.parts
    step = ctx.b.op("mul", as_index(ctx, index), type.dtype.dtype.itemsize)
    parts = start, ctx.b.op("add", offset, step)
    return View(Value(replace(type.as_array, ndim=0), parts, pointer.name))


def get_item(ctx: Context, pointer: Value, index: Value) -> Value:
    view = _item(ctx, pointer, index)
    return read(view.type.dtype, ctx, view, ir.TRUE)


def set_item(ctx: Context, pointer: Value, index: Value, value: Value) -> None:
    view = _item(ctx, pointer, index)
    write(view.type.dtype, ctx, view, ir.TRUE, value)


def move(backwards: bool, ctx: Context, pointer: Value, count: Value) -> Value:
    view = _item(ctx, pointer, ctx.apply(operator.sub, integer(0), count) if backwards else count)
    return Value(pointer.type, (view.pointer, view.offset))


def as_array(
    layout: t.Layout, ctx: Context, ptr: Value, shape: Value, dtype: Value | None = None
) -> Any:
    """`numba.carray` and `numba.farray`."""
    if not isinstance(ptr.type, PointerType):
        raise CompileError(f"an array can be made of a `CPointer`, and {ptr} is not one")
    has_dtype = dtype and dtype.type != t.none
    element = known_element_type(dtype) if dtype and has_dtype else ptr.type.dtype
    extents = [as_index(ctx, extent) for extent in shape.one_or_many]
    strides, stride = [], integer(element.dtype.itemsize).scalar
    for extent in extents if layout == "F" else reversed(extents):
        ctx.require(ctx.b.op("le", 0, extent), ValueError, "a shape cannot be negative")
        strides.append(stride)
        stride = ctx.b.op("mul", stride, extent)
    type = t.ArrayType(element, len(extents), "A", space=ptr.type.space)
    parts = (*ptr.parts, *extents, *(strides if layout == "F" else reversed(strides)))
    return View(Value(type, parts)).value(layout)


def call(ctx: Context, callee: Value, *args: Value) -> Any:
    type = callee.type
    assert isinstance(type, CallableType)
    if len(args) != len(type.args):
        return NotImplemented
    given = list(map(ctx.as_declared, args, type.args))
    if type.function is None:  # A signature is being checked. Each call names its function.
        ctx.check(ir.FALSE, ir.Fault(TypeError, f"no {type} was given", ctx.user_location))
        return zero(type.result or t.none)
    result = ctx.invoke(Value(type.function, callee.parts), *given)
    return ctx.as_declared(result, type.result) if type.result else result
