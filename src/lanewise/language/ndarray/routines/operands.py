"""What the routines share: how they take their arguments, and how they refuse."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable
from typing import Any

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.language import types as t
from lanewise.language.context import Context
from lanewise.language.ndarray.arrays import View, read
from lanewise.language.ndarray.overlap import require_unchanged
from lanewise.language.ndarray.views import as_extents
from lanewise.language.python.tuples import as_index
from lanewise.language.registry import Intrinsic, Rule
from lanewise.language.simt.allocation import local_array
from lanewise.language.types import ArrayType, ElementType, TupleType, none
from lanewise.language.values import Value, make_tuple, number, static


def as_array(ctx: Context, value: Value) -> Value:
    """A number, or a tuple of numbers or of such tuples, is put in a local array."""
    value = ctx.present(value)
    if isinstance(value.type, ArrayType):
        return value
    shape, items = [], [value]
    while items and all(isinstance(item.type, TupleType) for item in items):
        if len({len(item.items) for item in items}) > 1:
            raise CompileError(f"the rows of {value} differ in length")
        shape.append(len(items[0].items))
        items = [inner for item in items for inner in item.items]
    element = t.unify_all([item.type for item in items] or [t.float64])
    if not isinstance(element, ElementType):
        raise CompileError(f"expected an array, a number or a tuple of numbers, not {value}")
    array = ctx.apply(local_array, ctx.constant(tuple(shape)), static(element))
    if items:
        ctx.apply(operator.setitem, array, static(...), value)
    return array


def routine(*arrays: str) -> Callable[[Callable[..., Any]], Rule]:
    """Makes a rule of a device function. The parameters named here reach it as arrays, and the
    others as numbers or constants."""

    def decorate(function: Callable[..., Any]) -> Rule:
        def rule(ctx: Context, *args: Value, **kwargs: Value) -> Any:
            try:
                bound = inspect.signature(function).bind(*args, **kwargs)
            except TypeError:
                return NotImplemented
            for name, value in bound.arguments.items():
                if name in arrays and is_given(value):
                    bound.arguments[name] = as_array(ctx, value)
                elif isinstance(value.type, ArrayType):
                    bound.arguments[name] = _as_number(ctx, function.__name__, name, value)
            return ctx.call(function, *bound.args, **bound.kwargs)

        return rule

    return decorate


def _as_number(ctx: Context, function: str, parameter: str, array: Value) -> Value:
    if View(array).shape:
        raise CompileError(
            f"`{function.rstrip('_')}` takes a number as `{parameter}` in kernels, which cannot "
            f"allocate an array of results; call it for each element of {array}"
        )
    return ctx.apply(operator.getitem, array, make_tuple([]))


def is_given(value: Value) -> bool:
    return value.type != none


def require_shape(ctx: Context, array: Value, shape: list[ir.Value], problem: str) -> None:
    own = View(array).shape
    if len(own) != len(shape):
        raise CompileError(f"{problem}: {array} has {len(own)} axes, not {len(shape)}")
    equal = [ctx.b.op("eq", *pair) for pair in zip(own, shape, strict=True)]
    ctx.require(ctx.b.all(equal), ValueError, problem)


def checked_axis(ctx: Context, axis: Value, ndim: int) -> ir.Value:
    """From 0 up. It need not be a constant."""
    given = as_index(ctx, axis)
    position = ctx.b.op("wrap", given, ndim)
    is_valid = ctx.b.op("in_bounds", position, ndim)
    message = f"axis {{0}} is out of bounds for an array of {ndim} axes"
    if isinstance(given, ir.Const) and is_valid is ir.FALSE:
        raise CompileError(message.format(given.value))
    ctx.require(is_valid, ValueError, message, given)
    return position


def known_axes(ctx: Context, axes: Value, ndim: int) -> list[int]:
    positions = [checked_axis(ctx, axis, ndim) for axis in axes.one_or_many]
    known = [0 if ndim == 1 else number(position).known("an axis") for position in positions]
    if len(set(known)) < len(known):
        raise CompileError(f"an axis is repeated in {tuple(known)}")
    return known


@Intrinsic
def refuse(ctx: Context, reason: Value) -> None:
    """A `CompileError`, unless a test of types or constants leads past it."""
    raise CompileError(reason.known(""))


@Intrinsic
def first_element(ctx: Context, array: Value) -> Value:
    """Of an array that is not empty."""
    view = View(array)
    return read(view.type.dtype, ctx, view, ir.TRUE)


@Intrinsic
def prepare_output(ctx: Context, out: Value, shape: Value, *inputs: Value) -> None:
    """Checks that `out` can be written, has this shape, and shares no memory with the inputs."""
    View(out).require_writable()
    require_shape(ctx, out, as_extents(ctx, shape), "the output has the wrong shape")
    require_unchanged(ctx, out, make_tuple(inputs), "the output overlaps an input")
