"""The sanitizer's native runtime. `native/sanitizer/` is the twin."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_int64, c_uint64, c_void_p
from enum import IntEnum

from lanewise import _native, limits

MAX_FINDINGS = 1024
MAX_SITES = 1 << 16
NO_SITE = 0
KIND_SHIFT, SIZE_SHIFT, RANK_SHIFT = 16, 18, 20
CELL_BYTES = 3 * 8  # A record in each of three planes.
LOCAL_CELL_BYTES = 4
LINE_CELLS, LINE_BYTES = 64, 32  # The screen's shadow of global memory.
TAG_SIZE_SHIFT, TAG_NEEDS_VALUE, TAG_OBJECT_SHIFT = 10, 1 << 12, 13  # The screen's tags.
_HOOKS = (
    "read write atomic signal fence start_block arrive pass_barrier pass_grid_sync "
    "join_warp meet_warp "
    "screen_block screen_read screen_write screen_atomic screen_arrive"
).split()

Access = IntEnum("Access", "READ WRITE ATOMIC EXCHANGE", start=0)
Space = IntEnum("Space", "UNWATCHED GLOBAL SHARED LOCAL", start=0)
Bug = IntEnum("Bug", "RACE SAME_VALUE UNWRITTEN DIVERGENCE EARLY_RETURN ABSENT_LANE UNNAMED_LANE")
Trouble = IntEnum("Trouble", "NO_MEMORY CLOCK_OVERFLOW")


def site_of(record: int) -> int:
    return record % MAX_SITES


def rank_of(record: int) -> int:
    return (record >> RANK_SHIFT) % limits.MAX_THREADS_PER_BLOCK


class Object(ctypes.Structure):
    _fields_ = (
        *((name, c_int64) for name in ("space", "bias", "shift")),
        *((name, c_uint64) for name in ("inverse", "cells", "plain_cells")),
        ("shadow", c_void_p),
        ("plane", c_uint64),
        ("unwritten", c_void_p),
        *((name, c_int64) for name in ("group", "pitch", "width", "lowest_offset", "end_offset")),
        *((name, c_void_p) for name in ("start", "backup")),
    )


class RawFinding(ctypes.Structure):
    _fields_ = (
        *((name, c_int64) for name in ("bug", "count", "object", "offset")),
        ("accesses", c_uint64 * 2),
        ("blocks", c_int64 * 2),
    )


class State(ctypes.Structure):
    """The start of `sanitizer`."""

    _fields_ = (
        ("objects", ctypes.POINTER(Object)),
        *((name, c_int64) for name in "threads is_cooperative has_fences has_warp_syncs".split()),
        *((name, c_int64) for name in ("reports_same_value", "reports_early_returns")),
        *((name, c_int64) for name in ("trouble", "finding_count")),
        ("findings", RawFinding * MAX_FINDINGS),
    )


class ScreenState(ctypes.Structure):
    """`screen`."""

    _fields_ = (
        ("objects", ctypes.POINTER(Object)),
        *((name, c_int64) for name in ("object_count", "threads", "reports_early_returns")),
        *((name, c_int64) for name in ("is_suspect", "trouble")),
        ("screeners", c_void_p),
    )

    def finish(self) -> None:
        """Settles the verdict, and frees what the workers kept."""
        _library.lw_screen_finish(ctypes.byref(self))

    def undo(self) -> None:
        _library.lw_screen_undo(ctypes.byref(self))

    def accept(self) -> None:
        _library.lw_screen_accept(ctypes.byref(self))


_library = ctypes.CDLL(_native.__file__)
_library.lw_sanitizer_create.restype = ctypes.POINTER(State)


def hooks() -> dict[str, int]:
    """The functions that instrumented code calls, and their addresses."""
    names = (f"lw_sanitize_{name}" for name in _HOOKS)
    return {name: ctypes.cast(_library[name], c_void_p).value or 0 for name in names}


@contextmanager
def new_state() -> Iterator[State]:
    if not (pointer := _library.lw_sanitizer_create()):
        raise MemoryError("there is not enough memory for the sanitizer")
    try:
        yield pointer.contents
    finally:
        _library.lw_sanitizer_destroy(pointer)


def explain_deadlock(state: State) -> None:
    _library.lw_sanitizer_explain_deadlock(ctypes.byref(state))
