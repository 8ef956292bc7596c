"""A stable sort of numbers, a byte at a time from the lowest."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from lanewise import cuda
from lanewise.algorithms._folds import Fold, combined
from lanewise.algorithms._operands import INDEX, Computed, launch, on_the_cpu, scratch
from lanewise.algorithms._operators import Function
from lanewise.algorithms._scans import scan
from lanewise.algorithms._tuples import DType, ItemDtype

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


def can_sort(dtype: ItemDtype) -> bool:
    return dtype.kind in ("b", "i", "u", "f")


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


def ranking(dtype: DType) -> tuple[Function, int, bool]:
    """The function that gives a key's rank, the bytes of that which count, and if it has a sign."""
    if dtype.kind != "f":
        return _integer_rank, dtype.itemsize, dtype.kind == "i"
    return (_float64_rank, 8, True) if dtype.itemsize == 8 else (_float32_rank, 4, True)


def plan(keys: Any) -> tuple[int, int]:
    """The shift of each pass's digit, a byte for each from the lowest; and how many there are.

    A digit that is the same in all the keys needs no pass.
    """
    rank, width, _ = ranking(keys.dtype)
    changes = Computed(keys.size, INDEX, lambda i: rank(keys[i]) ^ rank(keys[0]))
    varying = int(combined(changes, operator.or_)) if keys.size else 0
    shifts = count = 0
    for shift in range(0, 8 * width, 8):
        if varying >> shift & 0xFF:
            shifts |= shift << 8 * count
            count += 1
    return shifts, count


def radix_pass(
    shift: int, descending: bool, new_keys: Any, new_values: Any, keys: Any, values: Any
) -> None:
    rank, width, is_signed = ranking(keys.dtype)
    sign = 0x80 if is_signed and shift == 8 * (width - 1) else 0
    flip = sign ^ (0xFF if descending else 0)

    def digit_of(key: Any) -> Any:
        return (rank(key) >> (shift & 63) ^ flip) & 0xFF

    deal, chunk, block = (
        (_deal_in_order, _CPU_CHUNK, 1) if on_the_cpu() else (_deal, _GPU_CHUNK, 32)
    )
    threads = -(-keys.size // chunk)
    counts = scratch(_DIGITS * threads + 1, INDEX)
    counts[0] = 0  # So that the scan gives where each digit of each chunk starts.
    table = counts[1:].reshape(_DIGITS, threads)
    launch(_count_digits, threads, table, keys, digit_of, chunk, block=block)
    starts = scan(scratch(counts.size, INDEX), counts, Fold(operator.add, INDEX))
    launch(deal, threads, new_keys, new_values, keys, values, starts, digit_of, block=block)
