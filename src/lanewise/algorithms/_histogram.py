"""`histogram`. Each thread counts a chunk into a row of its own, so none waits for another."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from lanewise import cuda
from lanewise.algorithms._folds import combined
from lanewise.algorithms._operands import (
    INDEX,
    Computed,
    flat,
    launch,
    on_one_device,
    store,
    stored,
)
from lanewise.algorithms._operators import Function
from lanewise.algorithms._outputs import Output
from lanewise.algorithms._searches import count_leading
from lanewise.runtime.arrays.array import Array, viewed
from lanewise.runtime.arrays.creation import asarray, zeros
from lanewise.runtime.interop.pytorch import untraced


@cuda.jit
def _count(rows: Any, items: Any, edges: Any, bin_of: Any, chunk: int) -> None:
    thread = cuda.grid(1)
    if thread < rows.shape[0]:
        lowest, highest = edges[0], edges[-1]
        for i in range(thread * chunk, min(thread * chunk + chunk, items.size)):
            item = items[i]
            if lowest <= item <= highest:
                rows[thread, bin_of(item)] += 1


def _even_edges(items: Array, bins: int, limits: Any) -> np.ndarray[Any, Any]:
    if bins < 1:
        raise ValueError(f"`bins` must be 1 or more, not {bins}")
    if limits is not None and np.shape(limits) != (2,):
        raise ValueError(f"`range` must be a pair of numbers, not {limits!r}")
    if limits is None and items.size:
        least = combined(items, lambda a, b: b if (b < a) | (b != b) else a)
        limits = least, combined(items, max)
    low, high = (0, 1) if limits is None else limits
    if not (np.isfinite(low) and np.isfinite(high) and low <= high):
        raise ValueError(f"the range must be finite and ascend, but it is ({low}, {high})")
    if low == high:
        low, high = low - 0.5, high + 0.5
    dtype = np.result_type(low, high, items.dtype)
    edges = np.linspace(low, high, bins + 1, dtype=dtype if dtype.kind == "f" else np.float64)
    if not np.all(edges[:-1] < edges[1:]):
        raise ValueError(f"{edges.dtype} cannot tell {bins} bins apart in ({low}, {high})")
    return edges


def _even_bin(edges: Array, low: float, high: float) -> Function:
    last, scale = edges.size - 2, (edges.size - 1) / (high - low)

    def bin_of(item: Any) -> int:
        """Rounding can put the guess in a neighbouring bin; the edges decide."""
        guess = min(max(int((item - low) * scale), 0), last)
        while item < edges[guess]:
            guess -= 1
        while guess < last and item >= edges[guess + 1]:
            guess += 1
        return guess

    return bin_of


def _given_edges(bins: Any) -> np.ndarray[Any, Any]:
    edges: np.ndarray[Any, Any] = viewed(bins).copy_to_host()
    if edges.ndim != 1 or edges.size < 2 or not np.all(edges[:-1] <= edges[1:]):
        raise ValueError("`bins` must be a count, or a row of two or more edges that ascend")
    return edges


def _searched_bin(edges: Array) -> Function:
    inner = edges[1:-1]
    return lambda item: count_leading(inner, item, operator.le)


def _real_items(x: Array) -> Any:
    if x.dtype == bool:
        return flat(x.view(np.uint8))
    if str(x.dtype) == "bfloat16":  # NumPy cannot space edges in it.
        return stored(flat(x), np.dtype(np.float32))
    if x.dtype.kind not in ("i", "u", "f"):
        raise TypeError(f"a histogram needs real numbers, not {x.dtype}")
    return flat(x)


@untraced
def histogram(x: Any, bins: Any = 10, range: Any = None, *, out: Any = None) -> tuple[Any, Array]:
    """The int64 counts and the edges, as from `np.histogram`. `bins` is a count or the edges."""
    with on_one_device(x, out=out) as (x,):
        items = _real_items(x)
        is_even = isinstance(bins, (int, np.integer))
        host = _even_edges(items, int(bins), range) if is_even else _given_edges(bins)
        edges = asarray(host)
        bin_of = (
            _even_bin(edges, float(host[0]), float(host[-1])) if is_even else _searched_bin(edges)
        )
        result = Output(out, (edges.size - 1,), INDEX)
        _fill(result.items, items, edges, bin_of)
        return result.finish(), edges


def _fill(counts: Array, items: Array, edges: Array, bin_of: Function) -> None:
    chunk, block = (1 << 16, 1) if items.device._is_host else (1 << 11, 32)
    chunk = max(chunk, 8 * counts.size)  # So that the rows take about a byte an item at most.
    rows = zeros((-(-items.size // chunk), counts.size), INDEX)
    launch(_count, len(rows), rows, items, edges, bin_of, chunk, block=block)
    store(counts, Computed(counts.size, INDEX, lambda bin: rows[:, bin].sum()))
