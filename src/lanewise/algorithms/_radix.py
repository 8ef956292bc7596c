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
from lanewise.runtime.arrays.array import Array
from lanewise.runtime.arrays.creation import empty

_DIGITS = 256
_CPU_CHUNK = 1 << 15  # Keys for one thread. With their values they stay in a core's cache.
_GPU_CHUNK = 1 << 11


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
    new_keys: Any, new_values: Any, keys: Any, values: Any, starts: Any, digit_of: Any
) -> None:
    thread, threads = cuda.grid(1), starts.size // _DIGITS
    if thread < threads:
        places = cuda.local.array(_DIGITS, np.int64)
        for digit in range(_DIGITS):
            places[digit] = starts[digit * threads + thread]
        for i in range(thread * _GPU_CHUNK, min((thread + 1) * _GPU_CHUNK, keys.size)):
            key = keys[i]
            digit = digit_of(key)
            place = places[digit]
            places[digit] = place + 1
            new_keys[place] = key
            if values is not None:
                new_values[place] = values[i]


@cuda.jit
def _deal_in_order(
    new_keys: Any, new_values: Any, keys: Any, values: Any, starts: Any, digit_of: Any
) -> None:
    """`_deal` for a CPU, which is slow to write 256 streams at once: one digit after another."""
    thread, threads = cuda.grid(1), cuda.gridsize(1)
    first = thread * _CPU_CHUNK
    slots = cuda.local.array(_DIGITS, np.uint32)
    order = cuda.local.array(_CPU_CHUNK, np.uint16)
    slot = 0
    for digit in range(_DIGITS):
        slots[digit] = slot
        cell = digit * threads + thread
        slot += starts[cell + 1] - starts[cell]
    for n in range(min(_CPU_CHUNK, keys.size - first)):
        digit = digit_of(keys[first + n])
        order[slots[digit]] = n
        slots[digit] += 1
    slot = 0
    for digit in range(_DIGITS):
        cell = digit * threads + thread
        for place in range(starts[cell], starts[cell + 1]):
            i = first + order[slot]
            slot += 1
            new_keys[place] = keys[i]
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
        is_cpu = keys.device._is_host
        chunk, block = (_CPU_CHUNK, 1) if is_cpu else (_GPU_CHUNK, 32)
        threads = -(-keys.size // chunk)
        counts = empty(_DIGITS * threads + 1, INDEX)
        counts[0] = 0  # So that the scan gives where each digit of each chunk starts.
        table = counts[1:].reshape(_DIGITS, threads)
        launch(_count_digits, threads, table, keys, digit_of, chunk, block=block)
        starts = scan(empty(counts.size, INDEX), counts, COUNT)
        given = new_keys, new_values, keys, values, starts, digit_of
        launch(_deal_in_order if is_cpu else _deal, threads, *given, block=block)

    return run
