"""Streams and events, over the queues and marks of a device."""

from __future__ import annotations

import contextlib
import ctypes
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from lanewise.backends.device import Device
from lanewise.backends.queues import Mark, Queue
from lanewise.runtime.devices import current_device

if TYPE_CHECKING:
    import asyncio

_LAST_DEFAULT_HANDLE = 2  # CUDA's default streams are 0, 1 and 2.


class Stream:
    """Orders launches and copies. On the CPU, each has ended by the time its call returns.

    `device` is the stream's device, and `external` says whether another library made it.
    """

    def __init__(self, device: Device, handle: int | None = None) -> None:
        self.device = device
        self.external = handle is not None and handle > _LAST_DEFAULT_HANDLE
        self._queue = device._queue(handle)
        self._runs_in_background = type(self._queue) is not Queue
        self._last_callback: threading.Thread | None = None

    @property
    def handle(self) -> ctypes.c_void_p:
        """The stream's handle, to give to another library."""
        return ctypes.c_void_p(int(self))

    def __int__(self) -> int:
        return self._queue.handle

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, int(self)

    def synchronize(self) -> None:
        """Waits for the stream's work and callbacks."""
        self._queue.synchronize()
        if self._last_callback not in (None, threading.current_thread()):
            self._last_callback.join()

    @contextlib.contextmanager
    def auto_synchronize(self) -> Iterator[Stream]:
        """Waits for the stream at the end of a `with` block."""
        yield self
        self.synchronize()

    def add_callback(self, callback: Callable[[Stream, int, Any], Any], arg: Any = None) -> None:
        """Calls `callback(stream, 0, arg)` once the work so far has ended, maybe on a thread."""
        if not self._runs_in_background:
            callback(self, 0, arg)
            return
        mark, earlier = self._queue.mark(), self._last_callback

        def call_in_order() -> None:
            if earlier:
                earlier.join()
            mark.wait()
            callback(self, 0, arg)

        self._last_callback = threading.Thread(target=call_in_order, name="lanewise callback")
        self._last_callback.start()

    def async_done(self) -> asyncio.Future[Stream]:
        """A future that gives this stream once the work so far has ended."""
        import asyncio

        mark = self._queue.mark()

        async def wait() -> Stream:
            if not mark.is_reached():
                await asyncio.to_thread(mark.wait)
            return self

        return asyncio.get_running_loop().create_task(wait())

    def __reduce__(self) -> NoReturn:
        raise TypeError("a stream cannot be pickled: it belongs to this process")

    def __repr__(self) -> str:
        return f"<Stream on {self.device}>"


def is_default(stream: object) -> bool:
    return stream is None or (isinstance(stream, (int, np.integer)) and bool(stream == 0))


def as_stream(stream: object, device: Device | None = None) -> Stream:
    """0 and None stand for the default stream of `device`, or of the current device."""
    if isinstance(stream, Stream):
        return stream
    if is_default(stream):
        return Stream(device or current_device(), 0)
    raise TypeError(f"expected a stream from cuda.stream(), or 0, not {stream!r}")


class Event:
    """A point in a stream, to wait for or to time. Until it is recorded, it counts as reached."""

    def __init__(self, timing: bool = True) -> None:
        self._timing = timing
        self._mark: Mark | None = None
        self._device: Device | None = None

    def record(self, stream: Stream | int = 0) -> None:
        """Puts the event after the stream's work so far."""
        chosen = as_stream(stream)
        self._mark, self._device = chosen._queue.mark(), chosen.device

    def query(self) -> bool:
        """Whether the work before the event has ended."""
        return self._mark is None or self._mark.is_reached()

    def synchronize(self) -> None:
        """Blocks the host until the work before the event has ended."""
        if self._mark:
            self._mark.wait()

    def wait(self, stream: Stream | int = 0) -> None:
        """Holds back the stream's later work until the event is reached."""
        queue = as_stream(stream)._queue
        if self._mark:
            queue.wait_for(self._mark)

    def elapsed_time(self, evtend: Event) -> float:
        """Milliseconds from this event to `evtend`. Waits for both."""
        if not (self._timing and evtend._timing):
            raise ValueError("an event made with timing=False cannot be timed")
        if self._mark is None or evtend._mark is None:
            raise ValueError("both events must be recorded before they are timed")
        if self._device is not evtend._device:
            raise ValueError(f"cannot time from {self._device} to {evtend._device}")
        self.synchronize()
        evtend.synchronize()
        return evtend._mark.milliseconds_since(self._mark)
