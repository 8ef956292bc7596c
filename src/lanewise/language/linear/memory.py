"""Vectors and matrices stored in the last axes of ordinary arrays. `operands.py` loads them."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.language import types as t
from lanewise.language.context import Context
from lanewise.language.linear.elementwise import OPERATORS
from lanewise.language.linear.host import SmallType, is_float
from lanewise.language.linear.operands import components, fitted, indices, type_of
from lanewise.language.ndarray.arrays import Place, View, has_index_arrays
from lanewise.language.operator_tables import IN_PLACE
from lanewise.language.registry import Priority, overload
from lanewise.language.simt.atomics import Atomics
from lanewise.language.values import Value, make_tuple, static


def _part(ctx: Context, array: Value, index: Value, value: Value) -> Value:
    """`array[index]`, which is to take the value."""
    View(array).require_writable()
    place = Place(ctx, array, index)
    if len(place.view.shape) < len(type_of(value).shape):
        raise CompileError(
            f"{value} goes into the last axes of an array, of shape {type_of(value).shape}, "
            f"but this index leaves {len(place.view.shape)} of {array}"
        )
    return place.as_view()


@overload(operator.setitem, on=(t.ArrayType, t.Type, SmallType), priority=Priority.HIGH)
def _store(ctx: Context, array: Value, index: Value, value: Value) -> Any:
    if has_index_arrays(index) or View(array).type.dtype.dtype.names:
        return NotImplemented
    part, type = _part(ctx, array, index, value), type_of(value)
    if View(part).type.ndim > len(type.shape):
        ctx.call(_store_in_each, part, value)
        return None
    view, valid = fitted(ctx, part, type)

    def write() -> None:
        for position, item in zip(indices(type.shape), components(value), strict=True):
            ctx.apply(operator.setitem, view, position, item)

    ctx.guarded(valid, write)
    return None


def _store_in_each(array: Any, value: Any) -> None:
    for i in range(len(array)):
        array[i] = value


def _update(function: Any, ctx: Context, array: Value, value: Value) -> Value:
    """`x[i] += v`."""
    result = ctx.apply(function, array, value)
    if is_float(type_of(result).item) and not is_float(View(array).type.dtype):
        raise CompileError(f"this gives floats, which {array} cannot hold")
    ctx.apply(operator.setitem, array, static(...), result)
    return array


for _function in OPERATORS:
    _rule = partial(_update, _function)
    overload(IN_PLACE[_function], on=(t.ArrayType, SmallType), priority=Priority.HIGH)(_rule)


def _atomic(function: Any, ctx: Context, ary: Value, idx: Value, val: Value) -> Value:
    """Each component is updated atomically, but not all of them at once."""
    array, type = ctx.present(ary), type_of(val)
    view, valid = fitted(ctx, _part(ctx, array, idx, val), type)

    def update() -> Sequence[ir.Value]:
        pairs = zip(indices(type.shape), components(val), strict=True)
        return make_tuple(ctx.apply(function, view, *pair) for pair in pairs).parts

    return Value(SmallType(View(array).type.dtype, type.shape), ctx.guarded(valid, update))


for _name in "add sub exch min max nanmin nanmax".split():
    _function = getattr(Atomics, _name)
    overload(_function, on=(t.Type, t.Type, SmallType))(partial(_atomic, _function))
