"""Making a vector or a matrix in a kernel, and reading and replacing its components."""

from __future__ import annotations

import math
import operator
from functools import partial
from typing import Any

import numpy as np

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.language import types as t
from lanewise.language.context import Context, bound, replace_component
from lanewise.language.dtypes.whole_numbers import as_whole
from lanewise.language.linear import functions
from lanewise.language.linear.host import AXES, Small, SmallType, how_to_make
from lanewise.language.linear.operands import (
    SMALL,
    as_small,
    assemble,
    components,
    flattened,
    is_real,
    shape_of,
    type_of,
)
from lanewise.language.python.iteration import unrolled
from lanewise.language.python.statics import at_compile_time
from lanewise.language.python.tuples import SliceType, as_index, slice_bounds
from lanewise.language.registry import as_constant, attribute, conversion, overload
from lanewise.language.values import NoAttribute, Value, integer, make_tuple, number

# What other libraries' vectors have as methods.
_NOT_METHODS = {
    **{
        name: f"lw.{name}"
        for name in "cross det dot inverse norm normalize outer trace transpose".split()
    },
    **{name: f"np.{name}" for name in ("sum", "min", "max")},
    "normalized": "lw.normalize",
    "determinant": "lw.det",
}

for _factory in (functions.vector, functions.matrix):
    overload(_factory)(partial(at_compile_time, _factory))


@as_constant.register(Small)
def _constant(value: Small, ctx: Context) -> Value:
    type = value._kernel_type
    return assemble(ctx, type, map(ctx.constant, np.asarray(value).flat))


def call_class(ctx: Context, callee: Value, /, *args: Value, **kwargs: Value) -> Value:
    """`lw.vec3(...)`, or `lw.mat33.identity()`."""
    target = callee.known("")
    if kwargs:
        raise CompileError(f"{callee} takes no keywords; give the components in their order")
    if isinstance(target, type) and issubclass(target, Small):
        return _construct(ctx, target._kernel_type, [ctx.present(arg) for arg in args])
    return at_compile_time(target, ctx, *args)


def _construct(ctx: Context, type: SmallType, args: list[Value]) -> Value:
    args = [arg.bare for arg in args] or [integer(0)]
    shapes, count = set(map(shape_of, args)), math.prod(type.shape)
    if len(args) == 1 and shapes == {()}:
        return Value(type, ctx.convert(args[0], type.item).parts * count)
    if len(args) == 1 and (whole := as_small(ctx, args[0], type)):
        return whole
    if isinstance(type.row, SmallType):
        if len(args) == 1 and isinstance(args[0].type, t.TupleType):
            args = args[0].items
        rows = [as_small(ctx, arg, type.row) for arg in args] if len(args) == type.shape[0] else []
        if rows and all(rows):
            return Value(type, make_tuple(filter(None, rows)).parts)
        is_in_order = all(shape_of(arg) == () for arg in args) or shapes == {(count,)}
    else:
        is_in_order = all(shape is not None and len(shape) < 2 for shape in shapes)
    numbers = [each for arg in args for each in flattened(arg)]
    if not is_in_order or len(numbers) != count:
        raise CompileError(f"{how_to_make(type)}; it was given {', '.join(map(repr, args))}")
    return assemble(ctx, type, numbers)


@conversion(SmallType, SmallType)
def _convert(ctx: Context, value: Value, wanted: SmallType) -> Any:
    return as_small(ctx, value, wanted) or NotImplemented


@conversion(SmallType, t.TupleType)
def _to_tuple(ctx: Context, value: Value, wanted: t.TupleType) -> Value:
    return ctx.convert(_rows(value), wanted)


def _rows(value: Value) -> Value:
    return Value(type_of(value).promoted, value.parts)


overload(iter, on=SMALL)(lambda ctx, value: unrolled(_rows(value)))


@attribute(SmallType, None)
def _attribute(ctx: Context, value: Value, name: str) -> Any:
    type = type_of(value)
    if name in _axes_of(type):
        return components(value)[AXES.index(name)]
    if name == "shape":
        return ctx.constant(type.shape)
    if name == "dtype":
        return Value(t.DtypeObject(type.item))
    if name == "T" and type.shape[1:]:
        return ctx.apply(functions.transpose, value)
    if name == "identity" and type.shape[1:]:
        return bound(value, name, _identity)
    if name in _NOT_METHODS:
        raise NoAttribute(f"{value} has no method `{name}`; call `{_NOT_METHODS[name]}` with it")
    return NotImplemented


def _identity(ctx: Context, like: Value) -> Value:
    return ctx.constant(type_of(like).host_class.identity())  # type: ignore[attr-defined]


def _axes_of(type: SmallType) -> tuple[str, ...]:
    return () if type.shape[1:] else AXES[: type.shape[0]]


class _Selection:
    """What an index picks. Each choice of positions has the condition under which it is meant."""

    def __init__(self, ctx: Context, value: Value, index: Value) -> None:
        self.ctx, self.value, type = ctx, value, type_of(value)
        keys = index.one_or_many
        if len(keys) > len(type.shape):
            raise CompileError(f"too many indices for {value}")
        keys += [ctx.constant(slice(None))] * (len(type.shape) - len(keys))
        whole = np.arange(len(value.parts)).reshape(type.shape)
        choices: list[tuple[ir.Value, tuple[Any, ...]]] = [(ir.TRUE, ())]
        for key, size in zip(keys, type.shape, strict=True):
            along = self._along(key, size)
            choices = [
                (ctx.b.op("and", so_far, holds), (*picked, each))
                for so_far, picked in choices
                for holds, each in along
            ]
        self.choices = [(holds, np.ravel(whole[picked]).tolist()) for holds, picked in choices]
        shape = np.shape(whole[choices[0][1]])
        if 0 in shape:
            raise CompileError(f"this slice of {value} is empty")
        self.type = SmallType(type.item, shape) if shape else type.item

    def _along(self, key: Value, size: int) -> list[tuple[ir.Value, int | slice]]:
        ctx, b = self.ctx, self.ctx.b
        if isinstance(key.type, SliceType):
            what = "a slice of a vector or matrix"
            bounds: list[Any] = [each and number(each).known(what) for each in slice_bounds(key)]
            if bounds[2] == 0:
                raise CompileError("a slice's step cannot be zero")
            return [(ir.TRUE, slice(*bounds))]
        given = as_index(ctx, as_whole(ctx, key))
        message = f"index {{0}} is out of bounds for {self.value}"
        if isinstance(given, ir.Const):
            if not -size <= given.value < size:
                raise CompileError(message.format(given.value))
            return [(ir.TRUE, int(given.value))]
        position = b.op("wrap", given, size)
        if ctx.options.reports_stray_indices:
            fault = ir.Fault(IndexError, message, ctx.user_location)
            ctx.check(b.op("in_bounds", position, size), fault, (given,))
        return [(b.op("eq", position, each), each) for each in range(size)]


@overload(operator.getitem, on=SMALL)
def _get_item(ctx: Context, value: Value, index: Value) -> Value:
    """A stray index that is skipped gives zeros, as it does in an array."""
    selection = _Selection(ctx, value, index)
    parts: list[ir.Value] = [ir.const(leaf, 0) for leaf in selection.type.leaves]
    for holds, positions in selection.choices:
        pairs = zip(positions, parts, strict=True)
        parts = [ctx.b.op("select", holds, value.parts[at], other) for at, other in pairs]
    return Value(selection.type, parts)


@overload(replace_component, on=SMALL)
def _replace(ctx: Context, value: Value, index: Value, new: Value) -> Value:
    """`index` is a name for `v.x = new`."""
    if isinstance(index.type, t.StaticType) and isinstance(name := index.known(""), str):
        if name not in _axes_of(type_of(value)):
            raise CompileError(f"{value} has no component `{name}`")
        index = integer(AXES.index(name))
    selection, new = _Selection(ctx, value, index), ctx.present(new)
    if not isinstance(selection.type, SmallType):
        given = ctx.convert(new, selection.type)
    elif is_real(new.type):
        given = _construct(ctx, selection.type, [new])
    elif not (given := as_small(ctx, new, selection.type)):  # type: ignore[assignment]
        raise CompileError(f"cannot assign {new} to a part of shape {selection.type.shape}")
    parts = list(value.parts)
    for holds, positions in selection.choices:
        for at, part in zip(positions, given.parts, strict=True):
            parts[at] = ctx.b.op("select", holds, part, parts[at])
    return Value(value.type, parts)
