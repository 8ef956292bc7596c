"""The profiler's native runtime. `native/profiler/sampler.c` is the twin."""

from __future__ import annotations

import ctypes
import itertools
import os
import time
from ctypes import c_int64, c_void_p
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from lanewise import _native
from lanewise.backends.cpu import abi

Integers = np.ndarray[Any, np.dtype[np.integer[Any]]]

SEATS = 512
MAX_LOGGED_LAUNCHES = 1 << 20  # Later ones count in the totals, but the timeline lacks them.
_CACHE_LINE_WORDS = 8

_library = ctypes.CDLL(_native.__file__)
_library.lw_profiler_stop.restype = _library.lw_profiler_clock.restype = c_int64


class _Fields(ctypes.Structure):
    _fields_ = (
        ("observer", c_void_p * 4),
        *((name, c_int64) for name in "number text text_bytes hits call_hits counters".split()),
        *((name, c_int64) for name in ("row_words", "launches", "ticks")),
    )


class Counts(NamedTuple):
    hits: Integers  # Samples, for each byte of the text.
    call_hits: Integers  # Samples outside the text, for each site.
    counters: Integers  # Of all threads together.
    unlogged_launches: int
    unlogged_ticks: int


class Tally:
    """What is counted for one piece of loaded code. Launch `descriptor` in place of its own."""

    _numbers = itertools.count()

    def __init__(self, descriptor: int, text: range, sites: int, counters: int) -> None:
        self.number = next(self._numbers)
        self._hits, self._call_hits = np.zeros(len(text), np.uint32), np.zeros(sites, np.uint32)
        # No two threads' rows share a cache line.
        self._rows = np.zeros((SEATS + 1, counters + _CACHE_LINE_WORDS), np.int64)
        self._fields = _Fields(
            number=self.number,
            text=text.start,
            text_bytes=len(text),
            hits=self._hits.ctypes.data,
            call_hits=self._call_hits.ctypes.data,
            counters=self._rows.ctypes.data,
            row_words=self._rows.shape[1],
        )
        _library.lw_profiler_observe(ctypes.byref(self._fields))
        names = ("entry", *abi.Descriptor._fields)
        self._copy = (c_int64 * len(names)).from_buffer_copy(
            ctypes.string_at(descriptor, 8 * len(names))
        )
        self._copy[names.index("observer")] = ctypes.addressof(self._fields)
        self.descriptor = ctypes.addressof(self._copy)

    def take(self) -> Counts:
        """All that has been counted since the last time."""
        fields, counters = self._fields, self._rows.sum(axis=0)
        counts = Counts(
            self._hits.copy(), self._call_hits.copy(), counters, fields.launches, fields.ticks
        )
        for array in (self._hits, self._call_hits, self._rows):
            array[array != 0] = 0  # Pages that were never written stay unallocated.
        fields.launches = fields.ticks = 0
        return counts


class Moment(NamedTuple):
    """By the clock of `time.perf_counter_ns`, and by that of launches."""

    ns: int
    ticks: int


def now() -> Moment:
    """The quickest of a few readings, since the thread may be held up between the two clocks."""

    def read() -> tuple[int, Moment]:
        moment = Moment(time.perf_counter_ns(), _library.lw_profiler_clock())
        return time.perf_counter_ns() - moment.ns, moment

    return min(read() for _ in range(3))[1]


@cache
def _log() -> Integers:
    return np.zeros((MAX_LOGGED_LAUNCHES, 3), np.int64)


def start() -> None:
    if error := _library.lw_profiler_start(_log().ctypes, c_int64(MAX_LOGGED_LAUNCHES)):
        raise OSError(error, f"the profiler could not start: {os.strerror(error)}")


def stop() -> Integers:
    """A row for each launch: its tally's number, its start and its end, in ticks."""
    return _log()[: _library.lw_profiler_stop()].copy()
