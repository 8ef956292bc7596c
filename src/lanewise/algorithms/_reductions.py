"""Algorithms that give one value."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from lanewise.algorithms._folds import (
    LANES,
    TILE,
    Fold,
    combined,
    fold_to_one,
    request,
    run_totals,
    tile_totals,
    with_first,
)
from lanewise.algorithms._maps import arrays_and_function, mapped
from lanewise.algorithms._operands import INDEX, Computed, Source, first_item, flat, on_one_device
from lanewise.algorithms._operators import Function, checked
from lanewise.algorithms._orders import order_of
from lanewise.runtime.arrays.array import Array
from lanewise.runtime.interop.pytorch import untraced


def _reduce(source: Source, op: Function | None, init: Any, dtype: Any) -> Any:
    fold, dtype, init, total = request(source.dtype, op, init, dtype)
    if source.size:
        totals = fold_to_one(source, fold)
        if init is not None:
            totals = run_totals(with_first(init, totals, 2, fold), fold)
        total = first_item(totals)
    elif total is None:
        raise ValueError("an empty array cannot be reduced by this `op` without `init`")
    return total.astype(dtype)


@untraced
def reduce(x: Any, op: Function | None = None, init: Any = None, *, dtype: Any = None) -> Any:
    """The sum of the items, or their fold by an associative `op`, as a NumPy scalar."""
    with on_one_device(x) as (x,):
        return _reduce(flat(x), op, init, dtype)


@untraced
def transform_reduce(
    x: Any,
    *others_then_function: Any,
    op: Function | None = None,
    init: Any = None,
    dtype: Any = None,
) -> Any:
    """`reduce(transform(x, ..., f), op, init)` without the array in between."""
    things, function = arrays_and_function(x, *others_then_function)
    if any(map(callable, things[1:])):
        raise TypeError("transform_reduce takes one function; give the other as `op=`")
    with on_one_device(*things) as arrays:
        return _reduce(mapped(function, arrays), op, init, dtype)


def flags(items: Array, predicate: Function) -> Computed:
    """1 for each item that satisfies `predicate`, and 0 for the others."""
    checked(predicate, "`predicate`")
    return Computed(items.size, INDEX, lambda i: 1 if predicate(items[i]) else 0)


@untraced
def count_if(x: Any, predicate: Function) -> np.int64:
    """The number of items for which `predicate` is true."""
    with on_one_device(x) as (x,):
        source = flags(flat(x), predicate)
        return np.int64(combined(source, operator.add) if x.size else 0)


def _first_extreme(x: Any, wants_greatest: bool) -> np.int64:
    with on_one_device(x) as (x,):
        if x.dtype.names:
            raise TypeError("records have no least or greatest: use one field")
        if not x.size:
            raise ValueError("an empty array has no least or greatest item")
        less = order_of(x.dtype, descending=wants_greatest)
        better = Fold(lambda a, b: b if (b != b) | ((a == a) & less(b, a)) else a, x.dtype, True)
        return np.int64(_first_best(flat(x), better, np.argmax if wants_greatest else np.argmin))


def _first_best(items: Array, better: Fold, on_host: Function) -> int:
    """Reads most items once: only the first tile that holds the best is searched for it."""
    if items.size < 4 * TILE:
        return int(on_host(items.copy_to_host()))
    among_totals = _first_best(tile_totals(items, better), better, on_host)
    start = min(among_totals // LANES, items.size // TILE) * TILE
    return start + _first_best(items[start : start + TILE], better, on_host)


@untraced
def argmin(x: Any) -> np.int64:
    """The position of the first least item, or of the first NaN, as in NumPy."""
    return _first_extreme(x, wants_greatest=False)


@untraced
def argmax(x: Any) -> np.int64:
    """The position of the first greatest item, or of the first NaN, as in NumPy."""
    return _first_extreme(x, wants_greatest=True)
