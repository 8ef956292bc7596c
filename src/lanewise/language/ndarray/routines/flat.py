"""`array.flat`, for any layout."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.language.context import Context
from lanewise.language.ndarray.arrays import Place, View, read
from lanewise.language.ndarray.traversal import unravel
from lanewise.language.python.iteration import IteratorType
from lanewise.language.python.tuples import SliceType
from lanewise.language.registry import overload
from lanewise.language.types import ArrayType, Composite, ElementType
from lanewise.language.values import Value, integer


@dataclass(frozen=True, repr=False)
class FlatType(Composite):
    """The elements, in C order, of an array that cannot be viewed as a vector."""

    array: ArrayType

    def __repr__(self) -> str:
        return f"the `flat` of {self.array}"


def flat(ctx: Context, array: Value) -> Value:
    type = View(array).type
    if type.layout == "C" or type.ndim <= 1:
        return ctx.apply(np.ravel, array)
    return Value(FlatType(type), array.parts, array.name)


def _array(value: Value) -> Value:
    assert isinstance(value.type, FlatType)
    return Value(value.type.array, value.parts, value.name)


def _at(b: ir.Builder, array: Value, position: ir.Value) -> View:
    view = View(array)
    return view.pick(b, unravel(b, position, view.shape))


def _place(ctx: Context, array: Value, index: Value) -> Place:
    """The index is checked against a vector of as many elements."""
    vector = View(array)
    vector.shape, vector.strides = [ctx.attribute(array, "size").scalar], [integer(1).scalar]
    vector.offset = integer(0).scalar
    place = Place(ctx, vector.value("A"), index)
    if not place.is_element:
        raise CompileError(f"the `flat` of {array} takes only an integer, as it is not contiguous")
    place.view = _at(ctx.b, array, place.view.offset)
    return place


@overload(len, on=(FlatType,))
def _length(ctx: Context, value: Value) -> Value:
    return ctx.attribute(_array(value), "size")


@overload(operator.getitem, on=(FlatType,))
def _get_item(ctx: Context, value: Value, index: Value) -> Value:
    return _place(ctx, _array(value), index).load()


@overload(operator.setitem, on=(FlatType,))
def _set_item(ctx: Context, value: Value, index: Value, item: Value) -> None:
    array = _array(value)
    View(array).require_writable()
    if index.type == SliceType((False,) * 3) and isinstance(item.type, ElementType):
        ctx.apply(operator.setitem, array, index, item)
    else:
        _place(ctx, array, index).store(item)


@dataclass(frozen=True)
class _FlatIterator(IteratorType):
    """A position, and the array."""

    array: ArrayType

    @property
    def leaves(self) -> tuple[ir.Type, ...]:
        return (ir.I64, *self.array.leaves)

    def has_next(self, ctx: Context, iterator: Value) -> ir.Value:
        position, *parts = iterator.parts
        return ctx.b.op("lt", position, ctx.attribute(Value(self.array, parts), "size").scalar)

    def take(self, ctx: Context, iterator: Value) -> tuple[Value, Value]:
        position, *parts = iterator.parts
        item = read(self.array.dtype, ctx, _at(ctx.b, Value(self.array, parts), position), ir.TRUE)
        return item, Value(self, (ctx.b.op("add", position, 1), *parts))


@overload(iter, on=(FlatType,))
def _iterate(ctx: Context, value: Value) -> Value:
    return Value(_FlatIterator(View(_array(value)).type), (integer(0).scalar, *value.parts))


def _of_elements(builtin: Any, ctx: Context, value: Value, *args: Value, **options: Value) -> Value:
    return ctx.apply(builtin, ctx.apply(iter, value), *args, **options)


for _builtin in (sum, min, max, any, all, operator.contains):
    overload(_builtin, on=(FlatType,))(partial(_of_elements, _builtin))
