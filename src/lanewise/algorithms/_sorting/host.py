"""Sorts bare numbers on the CPU: NumPy's vector code does the work, on a part for each thread."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from lanewise import environment
from lanewise.algorithms._operands import on_the_cpu, store
from lanewise.algorithms._tuples import ItemDtype, TupleDtype
from lanewise.runtime.arrays.array import Array
from lanewise.runtime.arrays.creation import empty
from lanewise.runtime.recording import recorders

_LEAST_PART = 1 << 16  # A smaller one is sorted before another thread has started.


def can_sort(dtype: ItemDtype) -> bool:
    """Narrower numbers take at most two passes by radix, which is faster."""
    if isinstance(dtype, TupleDtype) or recorders():  # A tape would not see NumPy's work.
        return False
    return on_the_cpu() and dtype.kind in "iuf" and dtype.itemsize >= 4


def sort(result: Array, keys: Array, descending: bool) -> None:
    is_direct = result.is_c_contiguous() and not descending
    ascending = store(result if is_direct else empty(keys.size, keys.dtype), keys)
    items = np.asarray(ascending)
    _sort_in_parts(items, min(environment.num_threads(), keys.size // _LEAST_PART))
    if keys.dtype.kind == "f":
        _restore_order_of_equals(items, np.asarray(keys[::-1] if descending else keys))
    if not is_direct:
        store(result, ascending[::-1] if descending else ascending)


def _sort_in_parts(items: np.ndarray[Any, Any], threads: int) -> None:
    if threads < 2:
        return items.sort()
    others = threads // 2
    split = items.size * others // threads
    items.partition(split)
    with ThreadPoolExecutor(1) as pool:
        lower = pool.submit(_sort_in_parts, items[:split], others)
        _sort_in_parts(items[split:], threads - others)
        lower.result()


def _restore_order_of_equals(items: np.ndarray[Any, Any], given: np.ndarray[Any, Any]) -> None:
    """NumPy's sort is not stable, which shows only in the bits of zeros and NaNs."""
    zero, nan = items.dtype.type(0), items.dtype.type(np.nan)
    if (zeros := items[items.searchsorted(zero) : items.searchsorted(zero, "right")]).size:
        zeros[:] = given[given == 0]
    if (nans := items[items.searchsorted(nan) :]).size:
        nans[:] = given[np.isnan(given)]
