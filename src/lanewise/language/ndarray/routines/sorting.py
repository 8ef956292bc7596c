"""Searching, sorting in place, and order statistics. NaN sorts last, as in NumPy."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanewise.errors import CompileError
from lanewise.language.context import Context
from lanewise.language.ndarray.arrays import View
from lanewise.language.ndarray.routines.operands import is_given, refuse, routine
from lanewise.language.ndarray.routines.reductions import (
    count_numbers,
    is_less,
    real_zero,
    reduction,
)
from lanewise.language.ndarray.traversal import fold
from lanewise.language.values import NONE, Value, integer


def _precedes(a: Any, b: Any) -> Any:
    return is_less(a, b) | ((b != b) & (a == a))


@routine("a", "sorter")
def searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Any:
    if a.ndim != 1 or side not in ("left", "right"):
        refuse('np.searchsorted needs a vector, and a side of "left" or "right"')
    low, high = 0, len(a)
    while low < high:
        middle = (low + high) >> 1
        item = a[middle] if sorter is None else a[sorter[middle]]
        is_before = _precedes(item, v) if side == "left" else not _precedes(v, item)
        low, high = (middle + 1, high) if is_before else (low, middle)
    return low


@routine("bins")
def digitize(x: Any, bins: Any, right: Any = False) -> Any:
    if bins.ndim != 1:
        refuse("np.digitize needs a vector of bins")
    rises = falls = False
    for i in range(1, len(bins)):
        rises |= bins[i - 1] < bins[i]
        falls |= bins[i - 1] > bins[i]
    if rises and falls:
        raise ValueError("the bins must only rise or only fall")
    edges = bins[:: -1 if falls else 1]
    position = np.searchsorted(edges, x) if right else np.searchsorted(edges, x, "right")
    return len(bins) - position if falls else position


@routine("xp", "fp")
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    if xp.ndim != 1 or fp.ndim != 1:
        refuse("np.interp needs vectors of points")
    if len(xp) != len(fp) or len(xp) == 0:
        raise ValueError("xp and fp must have one length, which is not 0")
    kind = np.complex128 if np.iscomplexobj(fp) else np.float64
    x = np.float64(x)
    if x < xp[0]:
        return kind(fp[0] if left is None else left)
    if x > xp[-1]:
        return kind(fp[-1] if right is None else right)
    if x != x and len(xp) > 1:
        return kind(x)
    i = max(np.searchsorted(xp, x, "right") - 1, 0)
    if i == len(xp) - 1 or x == xp[i]:
        return kind(fp[i])
    before, after = kind(fp[i]), kind(fp[i + 1])
    slope = (after - before) / (np.float64(xp[i + 1]) - xp[i])
    y = slope * (x - xp[i]) + before
    if y != y:  # An infinity at one end may leave the other usable.
        y = before if before == after else slope * (x - xp[i + 1]) + after
    return y


@routine("test_elements")
def isin(element: Any, test_elements: Any, assume_unique: Any = False, invert: Any = False) -> Any:
    return (element in test_elements) != bool(invert)


def _sift_down(heap: Any, parent: Any, size: Any, item: Any) -> None:
    while (child := 2 * parent + 1) < size:
        if child + 1 < size and _precedes(heap[child], heap[child + 1]):
            child += 1
        if not _precedes(item, heap[child]):
            break
        heap[parent] = heap[child]
        parent = child
    heap[parent] = item


def _heap_sort(row: Any) -> None:
    """It needs no stack, and no input makes it slow."""
    for parent in range(len(row) // 2 - 1, -1, -1):
        _sift_down(row, parent, len(row), row[parent])
    for size in range(len(row) - 1, 0, -1):
        item, row[size] = row[size], row[0]
        _sift_down(row, 0, size, item)


def _sort_rows(a: Any) -> None:
    if a.ndim == 1:
        _heap_sort(a)
    else:
        for position in range(a.size // a.shape[-1]):
            _heap_sort(a[np.unravel_index(position, a.shape[:-1])])


def sort(ctx: Context, a: Value, axis: Value = NONE, kind: Value = NONE) -> None:
    View(a).require_writable()
    if View(a).type.dtype.dtype.names or not View(a).shape:
        raise CompileError(f"only numbers along an axis can be sorted, and not {a}")
    ctx.call(_sort_rows, ctx.apply(np.swapaxes, a, axis, integer(-1)) if is_given(axis) else a)


def _key(bits: Any) -> Any:
    """Between a double's bits and an integer of the same order, either way."""
    return bits ^ (bits >> 63 & 0x7FFF_FFFF_FFFF_FFFF)


def _split_at(state: Any, item: Any, middle: Any) -> Any:
    count, below, above = state
    key = _key(np.float64(item).view(np.int64))
    if item != item:
        return state
    return (count + 1, max(below, key), above) if key <= middle else (count, below, min(above, key))


def _at_rank(a: Any, rank: Any) -> Any:
    """What sorting would put there. Each pass halves the values left and drops an element."""
    low, high = -(2**63), 2**63 - 1
    while low < high:
        count, below, above = fold(_split_at, (0, low, high), a, (low & high) + ((low ^ high) >> 1))
        low, high = (low, below) if count > rank else (above, high)
    return _key(low).view(np.float64)


def _median(a: Any, skips_nan: Any) -> Any:
    kind, count = type(real_zero(a)), count_numbers(a)
    if count == 0 or (count < a.size and not skips_nan):
        return kind(math.nan)
    upper = _at_rank(a, count // 2)
    return kind(upper if count % 2 else (_at_rank(a, count // 2 - 1) + upper) / 2)


def _quantile(a: Any, q: Any, skips_nan: Any) -> Any:
    if not 0 <= q <= 1:
        raise ValueError("a quantile must be from 0 to 1, and a percentile from 0 to 100")
    kind, count = type(real_zero(a)), count_numbers(a)
    if count == 0 or (count < a.size and not skips_nan):
        return kind(math.nan)
    share, whole = math.modf(np.float64(q) * (count - 1))
    lower, upper = _at_rank(a, int(whole)), _at_rank(a, min(int(whole) + 1, count - 1))
    gap = upper - lower
    return kind(lower + gap * share if share < 0.5 else upper - gap * (1 - share))


@reduction("axis out")
def median(a: Any) -> Any:
    return _median(a, False)


@reduction("axis out")
def nanmedian(a: Any) -> Any:
    return _median(a, True)


@reduction("q axis out")
def quantile(a: Any, q: Any) -> Any:
    return _quantile(a, q, False)


@reduction("q axis out")
def nanquantile(a: Any, q: Any) -> Any:
    return _quantile(a, q, True)


@reduction("q axis out")
def percentile(a: Any, q: Any) -> Any:
    return _quantile(a, q / 100, False)


@reduction("q axis out")
def nanpercentile(a: Any, q: Any) -> Any:
    return _quantile(a, q / 100, True)
