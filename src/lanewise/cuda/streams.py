"""Numba's ways to make streams and events."""

from __future__ import annotations

import operator

from lanewise.runtime.devices import current_device
from lanewise.runtime.streams import Event, Stream

LEGACY_HANDLE, PER_THREAD_HANDLE = 1, 2  # CU_STREAM_LEGACY and CU_STREAM_PER_THREAD in cuda.h.


def stream() -> Stream:
    """A new stream on the current device."""
    return Stream(current_device())


def external_stream(ptr: int) -> Stream:
    """The stream that another library made, given its handle."""
    return Stream(current_device(), operator.index(ptr))


def default_stream() -> Stream:
    """The stream of launches and copies that name none."""
    return external_stream(0)


def legacy_default_stream() -> Stream:
    """CUDA's default stream that waits for all other streams."""
    return external_stream(LEGACY_HANDLE)


def per_thread_default_stream() -> Stream:
    """CUDA's default stream for this thread."""
    return external_stream(PER_THREAD_HANDLE)


def event(timing: bool = True) -> Event:
    """A new event. Only one with `timing` can be timed."""
    return Event(timing)


def event_elapsed_time(evtstart: Event, evtend: Event) -> float:
    """Milliseconds from one event to another."""
    return evtstart.elapsed_time(evtend)
