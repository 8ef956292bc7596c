"""The algorithms' helpers that make, check, read or launch on arrays."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from lanewise import ir
from lanewise.algorithms import _operands, _outputs
from lanewise.algorithms._tuples import (
    Columns,
    ColumnsType,
    ItemDtype,
    TupleDtype,
    Zip,
    columns_value,
    dtype_of_items,
    plain_dtypes,
    taken_apart,
    tuple_value,
    zip_class,
)
from lanewise.errors import CompileError
from lanewise.export.rules import launching, temporaries
from lanewise.export.rules.algorithms.functions import portable
from lanewise.export.rules.algorithms.helpers import known_dtype, readable, refusing
from lanewise.export.rules.sizes import as_size, as_sizes, ceiling_ratio
from lanewise.language import types as t
from lanewise.language.context import Context, bound
from lanewise.language.ndarray.arrays import View
from lanewise.language.registry import overload
from lanewise.language.values import NONE, Value, integer, make_tuple, number, split, static
from lanewise.runtime.arrays.creation import empty

_BLOCK = integer(_operands.BLOCK)


def _map_arrays(function: Callable[[Value], Value], array: Value) -> Value:
    if not isinstance(array.type, ColumnsType):
        return function(array)
    arrays, item_class = taken_apart(array)
    return columns_value((_map_arrays(function, each) for each in arrays), item_class)


def _arrays_in(value: Value) -> Iterator[Value]:
    """Those of tuples, and those that functions capture."""
    if isinstance(value.type, t.ArrayType):
        yield value
    elif isinstance(value.type, (t.TupleType, t.Composite)):
        for member in split(list(t.members(value.type)), value.parts):
            yield from _arrays_in(member)


def _extents(array: Value) -> list[ir.Value]:
    return View(next(_arrays_in(array))).shape


def _require_shape(ctx: Context, array: Value, shape: Sequence[ir.Value], message: str) -> None:
    found = _extents(array)
    if len(found) != len(shape):
        raise CompileError(f"{message}, but it has {len(found)} axes where {len(shape)} are needed")
    for axis, (extent, wanted) in enumerate(zip(found, shape, strict=True)):
        details = f"{message}, but axis {axis} has {{0}} items where {{1}} are needed"
        ctx.require(ctx.b.op("eq", extent, wanted), ValueError, details, extent, wanted)


def _side_by_side(ctx: Context, arrays: Sequence[Value], item_class: type | None) -> Value:
    for array in arrays[1:]:
        _require_shape(ctx, array, _extents(arrays[0]), "each array must have the first's shape")
    return columns_value(arrays, item_class)


overload(Columns)(lambda ctx, arrays: _side_by_side(ctx, arrays.items, None))


def as_operand(ctx: Context, given: Value) -> Value:
    given = ctx.present(given)
    if (cls := given.type.cls) and issubclass(cls, Zip):
        return _side_by_side(ctx, [as_operand(ctx, each) for each in given.items], cls._item_class)
    if not isinstance(given.type, t.ArrayType):
        raise CompileError(f"in an entry, an algorithm takes arrays and zips of them, not {given}")
    return given


def _for_the_user(array: Value) -> Value:
    if not isinstance(array.type, ColumnsType):
        return array
    arrays, item_class = taken_apart(array)
    return tuple_value(map(_for_the_user, arrays), zip_class(item_class))


@overload(_operands.launch)
def _launch(
    ctx: Context, kernel: Value, threads: Value, *args: Value, block: Value = _BLOCK
) -> None:
    blocks = ceiling_ratio(ctx.b, as_size(ctx, threads, "the number of threads"), block.scalar)
    launcher = launching.configure(ctx, kernel.known(""), make_tuple([number(blocks), block]))
    ctx.invoke(launcher, *(portable(ctx, readable(ctx, arg)) for arg in args))


def _new(ctx: Context, shape: Value, dtype: ItemDtype) -> Value:
    if isinstance(dtype, TupleDtype):
        return columns_value((_new(ctx, shape, each) for each in dtype.members), dtype.item_class)
    array: Value = temporaries.ALLOCATORS[empty](ctx, shape, static(dtype))
    return array


overload(_operands.scratch)(lambda ctx, size, dtype: _new(ctx, size, known_dtype(dtype)))
overload(_operands.first_item)(lambda ctx, row: ctx.apply(operator.getitem, row, integer(0)))


def _is_a_row(b: ir.Builder, array: Value) -> ir.Value:
    """Whether `_as_row` can view it."""
    view = View(array)
    is_certain = view.type.ndim == 1 or view.type.layout == "C"
    return ir.TRUE if is_certain else b.all(launching.conditions_for_c_order(b, view))


def _as_row(b: ir.Builder, array: Value) -> Value:
    view = View(array)
    if view.type.ndim == 1:
        return array
    view.shape, view.strides = [b.product(view.shape)], [ir.const(ir.I64, view.itemsize)]
    return view.value("C")


def _assign(target: Any, source: Any) -> None:
    target[...] = source


def _copy_if(ctx: Context, condition: ir.Value, target: Value, source: Value) -> None:
    """The entry copies by itself. Few calls need it, and a kernel would slow every export."""
    ctx.guarded(condition, lambda: ctx.call(_assign, target, source).parts)


def _reshaped(ctx: Context, row: Value, shape: Sequence[ir.Value]) -> Value:
    """Of a contiguous row, unless the shape has one axis."""
    if len(shape) == 1:
        return row
    view = View(row)
    view.shape = list(shape)
    itemsize = ir.const(ir.I64, view.itemsize)
    view.strides = [ctx.b.product([itemsize, *shape[n + 1 :]]) for n in range(len(shape))]
    return view.value("C")


def _flat(ctx: Context, array: Value) -> Value:
    b, shape = ctx.b, _extents(array)
    if (is_row := _is_a_row(b, array)) is ir.TRUE:
        return _as_row(b, array)
    size = number(b.op("select", is_row, 0, b.product(shape)))
    copy = _new(ctx, size, dtype_of_items(array.type))
    _copy_if(ctx, b.op("not", is_row), _reshaped(ctx, copy, shape), array)
    return ctx.select(is_row, _as_row(b, array), copy)


overload(_operands.flat)(lambda ctx, array: _map_arrays(partial(_flat, ctx), array))


@overload(_operands.fail)
def _fail(ctx: Context, error: Value, message: Value, *numbers: Value) -> None:
    ctx.require(ir.FALSE, error.known(""), message.known(""), *(each.scalar for each in numbers))


@overload(_operands.require_same_size)
def _require_same_size(ctx: Context, **arrays: Value) -> None:
    first, second = (ctx.b.product(_extents(array)) for array in arrays.values())
    sizes = " and ".join(f"`{name}` has {{{n}}}" for n, name in enumerate(arrays))
    message = f"the numbers of items must be the same, but {sizes}"
    ctx.require(ctx.b.op("eq", first, second), ValueError, message, first, second)


@overload(_operands.require_integers)
def _require_integers(ctx: Context, array: Value, name: Value) -> Value:
    if (dtype := dtype_of_items(array.type)).kind not in ("i", "u"):
        raise CompileError(f"`{name.known('')}` must hold integers, not {dtype}")
    return array


def _writable(ctx: Context, out: Value, dtype: ItemDtype) -> Value:
    if isinstance(dtype, TupleDtype):
        given = out.items if isinstance(out.type, t.TupleType) else []
        with refusing():
            _outputs.require_members(given, dtype)
        members = [_writable(ctx, *pair) for pair in zip(given, dtype.members, strict=True)]
        return _side_by_side(ctx, members, dtype.item_class)
    if not isinstance(out.type, t.ArrayType):
        raise CompileError(f"`out` must be an array, not {out}")
    View(out).require_writable()
    with refusing():
        _outputs.require_castable(dtype, out.type.dtype.dtype)
    return out


overload(_outputs.writable)(lambda ctx, out, dtype: _writable(ctx, out, known_dtype(dtype)))


@overload(_outputs.prefix)
def _prefix(ctx: Context, out: Value, size: Value, dtype: Value) -> Value:
    if out.type == t.none:
        return NONE
    array = _writable(ctx, out, known_dtype(dtype))
    if len(shape := _extents(array)) != 1:
        raise CompileError(f"`out` must be a row, but it has {len(shape)} axes")
    message = "`out` has {0} items, but must be a row of {1} or more"
    ctx.require(ctx.b.op("le", size.scalar, shape[0]), ValueError, message, shape[0], size.scalar)
    return _for_the_user(ctx.apply(operator.getitem, array, ctx.apply(slice, size)))


@overload(_outputs.shaped)
def _shaped(ctx: Context, items: Value, shape: Value) -> Value:
    extents = as_sizes(ctx, shape, "the result")
    return _for_the_user(_map_arrays(lambda row: _reshaped(ctx, row, extents), items))


def _are_apart(b: ir.Builder, first: Value, second: Value) -> ir.Value:
    return launching.are_separate(b, [launching.span_of(b, View(a)) for a in (first, second)])


def _are_one_row(b: ir.Builder, first: Value, second: Value) -> ir.Value:
    one, other = View(first), View(second)
    if one.type.dtype != other.type.dtype or one.type.dtype.dtype.names:
        return ir.FALSE
    ends = zip(launching.span_of(b, one), launching.span_of(b, other), strict=True)
    return b.all(b.op("eq", *pair) for pair in (*ends, (one.strides[0], other.strides[0])))


def _can_fill(ctx: Context, out: Value, dtype: ItemDtype, reads: Value, in_step: Value) -> ir.Value:
    b = ctx.b
    if plain_dtypes(dtype_of_items(out.type)) != plain_dtypes(dtype):
        return ir.FALSE
    conditions = []
    for array in _arrays_in(out):
        conditions.append(_is_a_row(b, array))
        conditions += [_are_apart(b, array, read) for read in _arrays_in(portable(ctx, reads))]
        conditions += [
            b.op("or", _are_apart(b, array, row), _are_one_row(b, _as_row(b, array), row))
            for row in _arrays_in(in_step)
        ]
    return b.all(conditions)


@overload(_outputs.Output)
def _output(
    ctx: Context, out: Value, shape: Value, dtype: Value, *reads: Value, in_step: Value = NONE
) -> Value:
    """An object with the same attributes."""
    b, wanted, extents = ctx.b, known_dtype(dtype), as_sizes(ctx, shape, "the result")
    target = NONE
    is_direct: ir.Value = ir.FALSE
    if out.type != t.none:
        out = ctx.present(out)
        target = _writable(ctx, out, wanted)
        _require_shape(ctx, target, extents, "`out` must have the result's shape")
        is_direct = _can_fill(ctx, target, wanted, make_tuple(reads), in_step)
    items = new = _new(ctx, number(b.op("select", is_direct, 0, b.product(extents))), wanted)
    if is_direct is not ir.FALSE:
        items = ctx.select(is_direct, _map_arrays(partial(_as_row, b), target), new)
    state = make_tuple([_shaped(ctx, new, shape), out, number(b.op("not", is_direct))])
    methods = [bound(state, "preset", _preset), bound(state, "finish", _finish)]
    return make_tuple([items, *methods], ("items", "preset", "finish"))


def _preset(ctx: Context, state: Value) -> None:
    new, out, is_used = state.items
    arrays = list(_arrays_in(new))
    zeros = [ctx.constant(np.zeros((), View(array).type.dtype.dtype)[()]) for array in arrays]
    for array, before in zip(arrays, list(_arrays_in(out)) or zeros, strict=True):
        _copy_if(ctx, is_used.scalar, array, before)


def _finish(ctx: Context, state: Value) -> Value:
    new, out, is_used = state.items
    if out.type == t.none:
        return new
    for target, array in zip(_arrays_in(out), _arrays_in(new), strict=True):
        _copy_if(ctx, is_used.scalar, target, array)
    return out
