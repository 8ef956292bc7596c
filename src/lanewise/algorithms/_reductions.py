"""Algorithms that give one value for an array, or one for each of its lines."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.algorithms._axes import (
    axis_groups,
    fold_axes,
    in_memory_order,
    position_in_groups,
    product,
    reduced_shape,
    reduced_size,
)
from lanewise.algorithms._folds import LANES, TILE, Fold, Request, request, tile_totals
from lanewise.algorithms._maps import mapped
from lanewise.algorithms._operands import (
    INDEX,
    Computed,
    Source,
    algorithm,
    first_item,
    flat,
    scratch,
    store,
    stored,
)
from lanewise.algorithms._operators import Function, checked
from lanewise.algorithms._orders import beats_for
from lanewise.algorithms._outputs import Output, shaped
from lanewise.algorithms._tuples import Columns, ItemDtype, TupleDtype, tuple_dtype
from lanewise.runtime.arrays.array import Array

Shape = tuple[int, ...]


def _as_result(totals: Any, shape: Shape) -> Any:
    """As in NumPy, a result with no axes is a scalar."""
    return shaped(totals, shape) if len(shape) else first_item(totals)


def _deliver(totals: Source, shape: Shape, dtype: ItemDtype, out: Any, *reads: Any) -> Any:
    if out is None:
        return _as_result(stored(totals, dtype), shape)
    result = Output(out, shape, dtype, *reads)
    store(result.items, totals)
    return result.finish()


def _reduce(
    source: Source, shape: Shape, asked: Request, axis: Any, keepdims: bool, out: Any
) -> Any:
    fold, dtype, init, of_nothing = asked
    groups, new_shape = axis_groups(len(shape), axis), reduced_shape(shape, axis, keepdims)
    if source.size:
        totals = fold_axes(source, shape, groups, fold, fold)
    else:
        totals = scratch(product(new_shape, 0, len(new_shape)), fold.dtype)
        if of_nothing is not None:
            store(totals, Computed(totals.size, fold.dtype, lambda i: of_nothing))
        elif not reduced_size(shape, groups):
            raise ValueError("an empty array cannot be reduced by this `op` without `init`")
    if init is not None:
        op, convert, is_empty = fold.op, fold.convert, source.size == 0
        after_init = Computed(
            totals.size, fold.dtype, lambda i: init if is_empty else convert(op(init, totals[i]))
        )
        return _deliver(after_init, new_shape, dtype, out, op)
    if out is None and dtype == fold.dtype:
        return _as_result(totals, new_shape)
    return _deliver(totals, new_shape, dtype, out)


@algorithm
@in_memory_order
def reduce(
    x: Any,
    op: Function | None = None,
    init: Any = None,
    *,
    dtype: Any = None,
    axis: Any = None,
    keepdims: bool = False,
    out: Any = None,
) -> Any:
    """The sum of the items, or their fold by an associative `op`. Without `axis`, a scalar."""
    return _reduce(flat(x), x.shape, request(x.dtype, op, init, dtype), axis, keepdims, out)


@algorithm
@in_memory_order
def transform_reduce(
    x: Any,
    *others_then_function: Any,
    op: Function | None = None,
    init: Any = None,
    dtype: Any = None,
    axis: Any = None,
    keepdims: bool = False,
    out: Any = None,
) -> Any:
    """`reduce(transform(x, ..., f), op, init)` without the array in between."""
    source = mapped(others_then_function[-1], flat(Columns((x, *others_then_function[:-1]))))
    return _reduce(source, x.shape, request(source.dtype, op, init, dtype), axis, keepdims, out)


def flags(items: Any, predicate: Function) -> Computed:
    """1 for each item that satisfies `predicate`, and 0 for the others."""
    checked(predicate, "`predicate`")
    return Computed(items.size, INDEX, lambda i: 1 if predicate(items[i]) else 0)


@algorithm
@in_memory_order
def count_if(
    x: Any, predicate: Function, *, axis: Any = None, keepdims: bool = False, out: Any = None
) -> Any:
    """The number of items for which `predicate` is true."""
    asked = request(INDEX, None, None, INDEX)
    return _reduce(flags(flat(x), predicate), x.shape, asked, axis, keepdims, out)


def numpy_can_finish(dtype: ItemDtype) -> bool:
    return not isinstance(dtype, TupleDtype)


def with_position(dtype: ItemDtype, size: int) -> TupleDtype:
    """Narrow positions fill half as many vectors."""
    return tuple_dtype((dtype, np.dtype(np.int32) if size < 2**31 else INDEX), None)


def _first_extreme(
    x: Any, beats: Function, on_host: Function, axis: Any, keepdims: bool, out: Any
) -> Any:
    items, shape = flat(x), x.shape
    groups, new_shape = axis_groups(len(shape), axis), reduced_shape(shape, axis, keepdims)
    if not reduced_size(shape, groups):
        raise ValueError("an empty array has no least or greatest item")
    if not len(new_shape) and out is None and numpy_can_finish(x.dtype):
        better = Fold(lambda a, b: b if beats(b, a) else a, x.dtype, True)
        return np.int64(_first_best(items, better, on_host))

    def better_pair(a: Any, b: Any) -> Any:
        takes_b = beats(b[0], a[0]) | ((b[1] < a[1]) & (not beats(a[0], b[0])))
        return b if takes_b else a

    dtype = with_position(x.dtype, x.size)
    if x.size:
        pairs = Computed(x.size, dtype, lambda i: (items[i], i))
        in_order = Fold(lambda a, b: b if beats(b[0], a[0]) else a, dtype)
        best = fold_axes(pairs, shape, groups, Fold(better_pair, dtype, True), in_order)
    else:
        best = scratch(0, dtype)
    places = Computed(best.size, INDEX, lambda i: position_in_groups(best[i][1], shape, groups))
    return _deliver(places, new_shape, INDEX, out)


def _first_best(items: Array, better: Fold, on_host: Function) -> int:
    """Reads most items once: only the first tile that holds the best is searched for it."""
    if items.size < 4 * TILE:
        return int(on_host(items.copy_to_host()))
    among_totals = _first_best(tile_totals(items, better), better, on_host)
    start = min(among_totals // LANES, items.size // TILE) * TILE
    return start + _first_best(items[start : start + TILE], better, on_host)


@algorithm
@in_memory_order
def argmin(x: Any, *, axis: Any = None, keepdims: bool = False, out: Any = None) -> Any:
    """The position of the first least item, or of the first NaN, as in NumPy."""
    return _first_extreme(x, beats_for(x.dtype, False), np.argmin, axis, keepdims, out)


@algorithm
@in_memory_order
def argmax(x: Any, *, axis: Any = None, keepdims: bool = False, out: Any = None) -> Any:
    """The position of the first greatest item, or of the first NaN, as in NumPy."""
    return _first_extreme(x, beats_for(x.dtype, True), np.argmax, axis, keepdims, out)
