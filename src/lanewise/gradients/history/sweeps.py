"""Passes over spans of bytes, as kernels, so that they use every core and every device."""

from __future__ import annotations

import threading
from contextvars import Context
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from lanewise import limits
from lanewise.backends.device import Device
from lanewise.gradients.history.spans import Span, new_span
from lanewise.language.simt.atomics import Atomics
from lanewise.language.simt.threads import grid, gridsize
from lanewise.runtime.arrays.creation import zeros
from lanewise.runtime.devices import ScopeChange
from lanewise.runtime.kernel import DeviceFunction, Kernel

_BLOCK = 256
_MOST_BLOCKS = 1024  # On a GPU, where each thread's atomic has a cost.
u32 = np.uint32


def _kernel(function: Any) -> Kernel:
    return Kernel(function, options={"bounds": "unchecked"})


@DeviceFunction
def mixed(word: Any, place: Any) -> Any:
    """A digest is the sum of these, so that the threads' order does not matter."""
    bits = u32(u32(word ^ u32(place * 0x2F6A3B91)) * u32(0x6C8E9CF5))
    bits = u32(u32(bits ^ (bits >> 15)) * u32(0x4D1B6E2B))
    return u32(bits ^ (bits >> 14))


@_kernel
def _digest(words: Any, copy: Any, counter: Any) -> None:
    total = u32(0)
    for i in range(grid(1), words.size, gridsize(1)):
        word = words[i]
        total = u32(total + mixed(word, i))
        if copy is not None:
            copy[i] = word
    Atomics.add(counter, 0, total)


@_kernel
def _find_nans(floats: Any, counter: Any) -> None:
    found = u32(0)
    for i in range(grid(1), floats.size, gridsize(1)):
        found = u32(found | u32(floats[i] != floats[i]))
    Atomics.or_(counter, 0, found)


@_kernel
def _gather_bits(words: Any, counter: Any) -> None:
    bits = u32(0)
    for i in range(grid(1), words.size, gridsize(1)):
        bits = u32(bits | words[i])
    Atomics.or_(counter, 0, bits)


@_kernel
def _clear(words: Any) -> None:
    for i in range(grid(1), words.size, gridsize(1)):
        words[i] = 0


@_kernel
def _copy(target: Any, source: Any) -> None:
    for i in range(grid(1), source.size, gridsize(1)):
        target[i] = source[i]


@_kernel
def _count_changes(old: Any, new: Any, counter: Any) -> None:
    count = u32(0)
    for i in range(grid(1), old.size, gridsize(1)):
        count = u32(count + u32(old[i] != new[i]))
    Atomics.add(counter, 0, count)


@_kernel
def _list_changes(old: Any, new: Any, changes: Any, counter: Any) -> None:
    for i in range(grid(1), old.size, gridsize(1)):
        if old[i] != new[i]:
            place = 2 * np.int64(Atomics.add(counter, 0, 1))
            if place < changes.size:  # Another thread of the host may be changing the array.
                changes[place], changes[place + 1] = i, old[i]


@_kernel
def _undo_changes(changes: Any, words: Any) -> None:
    for i in range(grid(1), changes.size // 2, gridsize(1)):
        words[changes[2 * i]] = changes[2 * i + 1]


class _Sweeper:
    """Launches on one device, out of sight of tapes and of the sanitizer."""

    def __init__(self, device: Device) -> None:
        self._context, self._lock = Context(), threading.Lock()
        self._context.run(ScopeChange, None, device=device, checker=False)
        self._block = min(_BLOCK, device._max_block_threads)
        self._most_blocks = limits.MAX_GRID[0] if device._is_host else _MOST_BLOCKS
        self._counter: Any = np.zeros(1, u32)
        if not device._is_host:
            self._counter = self._context.run(zeros, 1, u32)

    def run(self, kernel: Kernel, *arrays: Any, counts: bool = False) -> int:
        launcher = kernel[min(-(-arrays[0].size // self._block), self._most_blocks), self._block]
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
