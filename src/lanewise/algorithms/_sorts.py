"""Stable sorts and merges. Numbers in their own order go by radix, and all else by merging."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.algorithms._operands import (
    INDEX,
    Source,
    Stored,
    algorithm,
    flat,
    positions,
    require_same_size,
    scratch,
    store,
)
from lanewise.algorithms._operators import Function
from lanewise.algorithms._orders import order_of
from lanewise.algorithms._outputs import Output, pair
from lanewise.algorithms._sorting import host, merging, radix
from lanewise.algorithms._tuples import ItemDtype, are_alike, map_dtypes


def _in_passes(count: int, run: Function, result: Any, keys: Stored, values: Any) -> None:
    """Calls `run(number, new_keys, new_values, keys, values)` to and fro, ending in `result`."""
    if not count:
        store(result[0], keys)
        if values is not None:
            store(result[1], values)
        return
    size = keys.size if count > 1 else 0
    spare = scratch(size, keys.dtype), None if values is None else scratch(size, values.dtype)
    filled, other = (result, spare) if count % 2 else (spare, result)
    run(0, *filled, keys, values)
    for number in range(1, count):
        run(number, *other, *filled)
        filled, other = other, filled


def _sort(
    new_keys: Stored,
    new_values: Stored | None,
    keys: Stored,
    values: Source | None,
    less: Function | None,
    descending: bool,
) -> None:
    if less is None and radix.can_sort(keys.dtype):
        shifts, count = radix.plan(keys)

        def run(number: int, *arrays: Any) -> None:
            radix.radix_pass(shifts >> 8 * number & 0xFF, descending, *arrays)

    else:
        before, count = order_of(keys.dtype, less, descending), merging.count_passes(keys.size)

        def run(number: int, *arrays: Any) -> None:
            merging.merge_pass(before, 1 << number, 2 << number, *arrays)

    _in_passes(count, run, (new_keys, new_values), keys, values)


def common_dtype(first: ItemDtype, second: ItemDtype) -> ItemDtype:
    if not are_alike(first, second):
        raise TypeError(f"{first} cannot be merged with {second}")
    return map_dtypes(np.result_type, first, second)


@algorithm
def sort(x: Any, *, less: Function | None = None, descending: bool = False, out: Any = None) -> Any:
    """The items in order. Equal ones keep theirs."""
    result = Output(out, (x.size,), x.dtype, x, less)
    if less is None and host.can_sort(x.dtype):
        host.sort(result.items, flat(x), descending)
    else:
        _sort(result.items, None, flat(x), None, less, descending)
    return result.finish()


@algorithm
def argsort(
    x: Any, *, less: Function | None = None, descending: bool = False, out: Any = None
) -> Any:
    """The int64 positions that put `x` in order. Those of equal items ascend."""
    result = Output(out, (x.size,), INDEX, x, less)
    _sort(scratch(x.size, x.dtype), result.items, flat(x), positions(x.size), less, descending)
    return result.finish()


@algorithm
def sort_by_key(
    keys: Any,
    values: Any,
    *,
    less: Function | None = None,
    descending: bool = False,
    out: Any = None,
) -> tuple[Any, Any]:
    """The keys in order, and the values moved with them. Equal keys keep their order."""
    keys_out, values_out = pair(out)
    require_same_size(keys=keys, values=values)
    new_keys = Output(keys_out, (keys.size,), keys.dtype, keys, values, less)
    new_values = Output(values_out, (keys.size,), values.dtype, keys, values, less)
    _sort(new_keys.items, new_values.items, flat(keys), flat(values), less, descending)
    return new_keys.finish(), new_values.finish()


@algorithm
def merge(
    x: Any, y: Any, *, less: Function | None = None, descending: bool = False, out: Any = None
) -> Any:
    """Two sorted arrays as one. Of equal items, those of `x` come first."""
    size, dtype = x.size + y.size, common_dtype(x.dtype, y.dtype)
    before = order_of(dtype, less, descending)
    result, both = Output(out, (size,), dtype, less), scratch(size, dtype)
    store(both[: x.size], flat(x))
    store(both[x.size :], flat(y))
    merging.merge_pass(before, x.size, max(size, 1), result.items, None, both, None)
    return result.finish()
