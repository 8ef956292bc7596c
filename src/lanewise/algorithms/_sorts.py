"""Stable sorts and merges. Numbers in their own order go by radix, and all else by merging."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from lanewise import cuda
from lanewise.algorithms import _host_sort, _radix
from lanewise.algorithms._folds import RUN
from lanewise.algorithms._operands import (
    INDEX,
    Source,
    flat,
    launch,
    on_one_device,
    positions,
    require_same_size,
    store,
)
from lanewise.algorithms._operators import Function
from lanewise.algorithms._orders import order_of
from lanewise.algorithms._outputs import Output, pair
from lanewise.runtime.arrays.array import Array
from lanewise.runtime.arrays.creation import empty
from lanewise.runtime.interop.pytorch import untraced


@cuda.jit
def _merge_pairs(
    new_keys: Any, new_values: Any, keys: Any, values: Any, width: int, span: int, less: Any
) -> None:
    """Each `span` keys are two sorted rows, the first of `width`. A thread fills one stretch."""
    stretch = min(span, RUN)
    first = cuda.grid(1) * stretch
    if first >= keys.size:
        return
    start = first - first % span
    middle, stop = min(start + width, keys.size), min(start + span, keys.size)
    # If the stretch starts at `left` in the first row, it starts at `both - left` in the second.
    both = first + middle
    left, highest = max(start, both - stop), min(middle, first)
    while left < highest:
        guess = (left + highest) >> 1
        if less(keys[both - guess - 1], keys[guess]):
            highest = guess
        else:
            left = guess + 1
    right = both - left
    for place in range(first, min(first + stretch, stop)):
        takes_right = left == middle or (right < stop and bool(less(keys[right], keys[left])))
        taken = right if takes_right else left
        new_keys[place] = keys[taken]
        if values is not None:
            new_values[place] = values[taken]
        right += takes_right
        left += not takes_right


def _merge_pass(less: Function, width: int, span: int, *arrays: Any) -> None:
    launch(_merge_pairs, -(-arrays[0].size // min(span, RUN)), *arrays, width, span, less)


def _sort(
    new_keys: Array,
    new_values: Array | None,
    keys: Array,
    values: Source | None,
    less: Function | None,
    descending: bool,
) -> None:
    if less is None and _radix.can_sort(keys.dtype):
        passes = list(_radix.passes(keys, descending)) if keys.size else []
    else:
        before = order_of(keys.dtype, less=less, descending=descending)
        levels = range(max(keys.size - 1, 0).bit_length())
        passes = [partial(_merge_pass, before, 1 << level, 2 << level) for level in levels]
    if not passes:
        store(new_keys, keys)
        if new_values is not None and values is not None:
            store(new_values, values)
    # The passes go to and fro, so that the last one fills the result.
    targets = [(new_keys, new_values)]
    if len(passes) > 1:
        spare = None if values is None else empty(keys.size, values.dtype)
        targets.append((empty(keys.size, keys.dtype), spare))
    for done, run in enumerate(passes, 1):
        target = targets[(len(passes) - done) % 2]
        run(*target, keys, values)
        keys, values = target


@untraced
def sort(x: Any, *, less: Function | None = None, descending: bool = False, out: Any = None) -> Any:
    """The items in order. Equal ones keep theirs."""
    with on_one_device(x, out=out) as (x,):
        result = Output(out, (x.size,), x.dtype, x, less)
        if less is None and _host_sort.can_sort(x):
            _host_sort.sort(result.items, flat(x), descending)
        else:
            _sort(result.items, None, flat(x), None, less, descending)
        return result.finish()


@untraced
def argsort(
    x: Any, *, less: Function | None = None, descending: bool = False, out: Any = None
) -> Any:
    """The int64 positions that put `x` in order. Those of equal items ascend."""
    with on_one_device(x, out=out) as (x,):
        result = Output(out, (x.size,), INDEX, x, less)
        _sort(empty(x.size, x.dtype), result.items, flat(x), positions(x.size), less, descending)
        return result.finish()


@untraced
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
    with on_one_device(keys, values, out=out) as (keys, values):
        require_same_size(keys=keys, values=values)
        new_keys = Output(keys_out, (keys.size,), keys.dtype, keys, values, less)
        new_values = Output(values_out, (keys.size,), values.dtype, keys, values, less)
        _sort(new_keys.items, new_values.items, flat(keys), flat(values), less, descending)
        return new_keys.finish(), new_values.finish()


@untraced
def merge(
    x: Any, y: Any, *, less: Function | None = None, descending: bool = False, out: Any = None
) -> Any:
    """Two sorted arrays as one. Of equal items, those of `x` come first."""
    with on_one_device(x, y, out=out) as (x, y):
        size, dtype = x.size + y.size, np.result_type(x.dtype, y.dtype)
        before = order_of(dtype, less=less, descending=descending)
        result, both = Output(out, (size,), dtype, less), empty(size, dtype)
        store(both[: x.size], flat(x))
        store(both[x.size :], flat(y))
        _merge_pass(before, x.size, max(size, 1), result.items, None, both, None)
        return result.finish()
