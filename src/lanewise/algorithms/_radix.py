"""A stable sort of numbers, a byte at a time from the lowest."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from lanewise import cuda
from lanewise.algorithms._compaction import COUNT
from lanewise.algorithms._folds import combined
from lanewise.algorithms._operands import INDEX, Computed, launch
from lanewise.algorithms._operators import DType, Function
from lanewise.algorithms._scans import scan
from lanewise.runtime.array import Array, empty

_DIGITS = 256


def _integer_rank(key: Any) -> Any:
    return np.int64(key)


def _float32_rank(key: Any) -> Any:
    """A signed integer in the same order. Adding 0 turns -0.0 into 0.0."""
    bits = (np.float32(key) + np.float32(0)).view(np.int32)
    return 0x7FFFFFFF if key != key else bits ^ (bits >> 31 & 0x7FFFFFFF)


def _float64_rank(key: Any) -> Any:
    bits = (key + 0.0).view(np.int64)
    return 0x7FFFFFFFFFFFFFFF if key != key else bits ^ (bits >> 63 & 0x7FFFFFFFFFFFFFFF)


def can_sort(dtype: DType) -> bool:
    return dtype.kind in "biuf"


@cuda.jit
def _count_digits(counts: Any, keys: Any, digit_of: Any, chunk: int) -> None:
    thread = cuda.grid(1)
    if thread < counts.shape[1]:
        own = cuda.local.array(_DIGITS, np.int32)
        own[:] = 0
        for i in range(thread * chunk, min(thread * chunk + chunk, keys.size)):
            own[digit_of(keys[i])] += 1
        for digit in range(_DIGITS):
            counts[digit, thread] = own[digit]


@cuda.jit
def _deal(
    new_keys: Any, new_values: Any, keys: Any, values: Any, starts: Any, digit_of: Any, chunk: int
) -> None:
    thread = cuda.grid(1)
    if thread < starts.shape[1]:
        places = cuda.local.array(_DIGITS, np.int64)
        for digit in range(_DIGITS):
            places[digit] = starts[digit, thread]
        for i in range(thread * chunk, min(thread * chunk + chunk, keys.size)):
            key = keys[i]
            digit = digit_of(key)
            place = places[digit]
            places[digit] = place + 1
            new_keys[place] = key
            if values is not None:
                new_values[place] = values[i]


def passes(keys: Array, descending: bool) -> Iterator[Function]:
    """The passes that sort `keys`. A byte that is the same in all of them needs none."""
    dtype = keys.dtype
    rank, width = _integer_rank, dtype.itemsize
    if dtype.kind == "f":
        rank, width = (_float64_rank, 8) if width == 8 else (_float32_rank, 4)
    changes = Computed(keys.size, INDEX, lambda i: rank(keys[i]) ^ rank(keys[0]))
    varying = int(combined(changes, operator.or_))
    for byte in range(width):
        if varying >> 8 * byte & 0xFF:
            sign = 0x80 if byte == width - 1 and dtype.kind in "if" else 0
            yield _pass(rank, 8 * byte, sign ^ (0xFF if descending else 0))


def _pass(rank: Function, shift: int, flip: int) -> Function:
    def digit_of(key: Any) -> Any:
        return (rank(key) >> (shift & 63) ^ flip) & 0xFF

    def run(new_keys: Array, new_values: Array | None, keys: Array, values: Any) -> None:
        # The CPU wants a few long chunks, and a GPU many threads.
        chunk, block = (1 << 16, 1) if keys.device._is_host else (1 << 11, 32)
        threads = -(-keys.size // chunk)
        counts, starts = empty(_DIGITS * threads + 1, INDEX), empty(_DIGITS * threads, INDEX)
        counts[0] = 0
        table = _DIGITS, threads
        launch(
            _count_digits, threads, counts[1:].reshape(table), keys, digit_of, chunk, block=block
        )
        scan(starts, counts[:-1], COUNT)
        arrays = new_keys, new_values, keys, values, starts.reshape(table)
        launch(_deal, threads, *arrays, digit_of, chunk, block=block)

    return run
