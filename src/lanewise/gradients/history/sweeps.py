"""Passes over spans of bytes, as kernels, so that they use every core and every device."""

from __future__ import annotations

from contextvars import Context
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from lanewise.backends.device import Device
from lanewise.cuda import blockDim, blockIdx, threadIdx
from lanewise.gradients.history.spans import HOST, Span, new_span
from lanewise.language.simt.atomics import Atomics
from lanewise.runtime.arrays.creation import zeros
from lanewise.runtime.devices import ScopeChange
from lanewise.runtime.kernel import DeviceFunction, Kernel
from lanewise.system import lock_that_survives_fork

_BLOCK = 256
_TURNS = 16  # The items that each thread takes, which share the cost of its atomic.
u32 = np.uint32


def _function(function: Any) -> Any:
    return DeviceFunction(function)


def _kernel(function: Any) -> Kernel:
    return Kernel(function, options={"bounds": "unchecked"})


@_function
def _place(turn: int) -> Any:
    return (blockIdx.x * _TURNS + turn) * blockDim.x + threadIdx.x


@_function
def _mixed(bits: Any) -> Any:
    """It is one to one, so no change of a single word is lost."""
    product = u32(bits * u32(0x6C8E9CF5))
    return u32(product ^ (product >> 15))


@_kernel
def _digest(words: Any, copy: Any, counter: Any) -> None:
    """The threads' digests are summed, so that their order does not matter."""
    state = _mixed(u32(_place(0)))
    for turn in range(_TURNS):
        if (i := _place(turn)) < words.size:
            state = _mixed(u32(state ^ words[i]))
            if copy is not None:
                copy[i] = words[i]
    Atomics.add(counter, 0, _mixed(_mixed(state)))


@_kernel
def _find_nans(floats: Any, counter: Any) -> None:
    found = u32(0)
    for turn in range(_TURNS):
        if (i := _place(turn)) < floats.size:
            found = u32(found | u32(floats[i] != floats[i]))
    Atomics.or_(counter, 0, found)


@_kernel
def _gather_bits(words: Any, counter: Any) -> None:
    bits = u32(0)
    for turn in range(_TURNS):
        if (i := _place(turn)) < words.size:
            bits = u32(bits | words[i])
    Atomics.or_(counter, 0, bits)


@_kernel
def _clear(words: Any) -> None:
    for turn in range(_TURNS):
        if (i := _place(turn)) < words.size:
            words[i] = 0


@_kernel
def _copy(target: Any, source: Any) -> None:
    for turn in range(_TURNS):
        if (i := _place(turn)) < source.size:
            target[i] = source[i]


@_kernel
def _add_rows(target: Any, rows: Any) -> None:
    """An item to which nothing is added may be half of a wider one, so it keeps its bits."""
    for turn in range(_TURNS):
        if (i := _place(turn)) < target.size:
            old, total = target[i], rows[0, i]
            for row in range(1, len(rows)):
                total += rows[row, i]
            target[i] = old + total if total != 0 else old


@_kernel
def _count_changes(old: Any, new: Any, counter: Any) -> None:
    count = u32(0)
    for turn in range(_TURNS):
        if (i := _place(turn)) < old.size:
            count = u32(count + u32(old[i] != new[i]))
    Atomics.add(counter, 0, count)


@_kernel
def _list_changes(old: Any, new: Any, changes: Any, counter: Any) -> None:
    for turn in range(_TURNS):
        if (i := _place(turn)) < old.size and old[i] != new[i]:
            place = 2 * np.int64(Atomics.add(counter, 0, 1))
            if place < changes.size:  # Another thread of the host may be changing the array.
                changes[place], changes[place + 1] = i, old[i]


@_kernel
def _undo_changes(changes: Any, words: Any) -> None:
    for turn in range(_TURNS):
        if (i := _place(turn)) < changes.size // 2:
            words[changes[2 * i]] = changes[2 * i + 1]


class _Sweeper:
    """Launches on one device, out of sight of tapes and of the sanitizer."""

    def __init__(self, device: Device) -> None:
        self._context, self._lock = Context(), lock_that_survives_fork()
        self._context.run(ScopeChange, None, device=device, checker=False)
        self._block = min(_BLOCK, device._max_block_threads)
        self._counter: Any = np.zeros(1, u32)
        if not device._is_host:
            self._counter = self._context.run(zeros, 1, u32)

    def run(self, kernel: Kernel, *arrays: Any, counts: bool = False) -> int:
        launcher = kernel[-(-arrays[0].size // (self._block * _TURNS)), self._block]
        with self._lock:
            if not counts:
                self._context.run(launcher, *arrays)
                return 0
            self._counter[0] = 0
            self._context.run(launcher, *arrays, self._counter)
            return int(self._counter[0])


_sweeper = cache(_Sweeper)


def digest(device: Device, words: Any, copy: Span | None = None) -> int:
    """32 bits that change with the words, but for a chance of one in 2**32. It can copy them."""
    return _sweeper(device).run(_digest, words, copy and copy.words(), counts=True)


def has_nans(span: Span, dtype: np.dtype[Any]) -> bool:
    """Among items of this dtype. It is not looked for in records, but taken to be there."""
    if dtype.names:
        return True
    part = np.dtype(dtype.char.lower())
    if (span.start | span.stop) % part.itemsize:
        return True
    return bool(_sweeper(span.space.device).run(_find_nans, span.items(part), counts=True))


def is_zero(span: Span) -> bool:
    """A float's sign does not count."""
    return _sweeper(span.space.device).run(_gather_bits, span.words(), counts=True) in (0, 1 << 31)


def clear(span: Span) -> None:
    _sweeper(span.space.device).run(_clear, span.words())


def copy(target: Span, source: Span) -> None:
    _sweeper(source.space.device).run(_copy, target.words(), source.words())


def add_rows(target: Any, rows: Any) -> None:
    """For arrays on the host."""
    _sweeper(HOST.device).run(_add_rows, target, rows)


def duplicate(source: Span) -> Span:
    if not source.nbytes:
        return source
    copy(target := new_span(source.space.device, source.nbytes, source.start), source)
    return target


class Changes(NamedTuple):
    """The old values of a few of a span's words: pairs of an index and a value."""

    pairs: Span

    def undo(self, target: Span) -> None:
        if self.pairs.nbytes:
            _sweeper(target.space.device).run(_undo_changes, self.pairs.words(), target.words())


def few_changes(old: Span, new: Span) -> Changes | None:
    """None if they would take more than half of the memory that `old` takes."""
    device, before, after = old.space.device, old.words(), new.words()
    if before.size > np.iinfo(u32).max:
        return None
    nbytes = 8 * _sweeper(device).run(_count_changes, before, after, counts=True)
    if nbytes > old.nbytes // 2:
        return None
    pairs = new_span(device, nbytes)
    if nbytes:
        _sweeper(device).run(_list_changes, before, after, pairs.words(), counts=True)
    return Changes(pairs)
