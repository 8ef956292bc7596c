"""Keeps work in order across streams with events, so that the host need not wait.

Two things need that. A launch on another library's arrays runs on that library's stream, yet must
keep its place among the work on our default stream. And an array may be dropped while any stream
still uses it.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from lanewise.backends.device import LEGACY_STREAM

if TYPE_CHECKING:  # `lw.memory` imports this file, and must load without NVIDIA's bindings.
    from lanewise.backends.cuda.driver import Context

PER_THREAD_STREAM = 2
_NON_BLOCKING = 1  # CU_STREAM_NON_BLOCKING
_UNTIMED = 2  # CU_EVENT_DISABLE_TIMING
_MAX_STREAMS_NOTED = 64


class Borrowed(NamedTuple):
    """Another library's stream, in the place of our default one for a launch."""

    handle: int
    device: Any
    has_own_arrays: bool

    def __int__(self) -> int:
        return self.handle


def stream_handle(stream: Any) -> int:
    """Of the user's stream object, or of None."""
    return 0 if stream is None else int(stream)


class _OfThread(threading.local):
    stand_in: Borrowed | None = None


class StreamOrder:
    """That of one GPU. All our work on it goes through `submit`."""

    def __init__(self, context: Context) -> None:
        self._context, self._thread = context, _OfThread()
        # A finaliser may run while this is held, so `after_all_work` never waits for it.
        self._lock = threading.Lock()
        self._spare_events: list[Any] = []
        self._private_streams: dict[str, int] = {}
        # An event after our last work on each borrowed stream, until the default one waits for it.
        self._borrowed: dict[int, Any] = {}
        self._caught_up: set[int] = set()  # Borrowed streams that follow all our own streams' work.
        # Our streams with work that the last free did not follow. This keeps them alive.
        self._used: dict[int, Any] = {}
        self._frees: deque[Callable[[int], object]] = deque()
        self._kept: deque[tuple[Any, object]] = deque()

    @property
    def stand_in(self) -> Borrowed | None:
        """The stream that takes this thread's work in place of the default one."""
        return self._thread.stand_in

    @contextmanager
    def standing_in(self, stream: Borrowed) -> Iterator[None]:
        before, self._thread.stand_in = self._thread.stand_in, stream
        try:
            yield
        finally:
            self._thread.stand_in = before

    def _meant_by(self, stream: Any) -> Any:
        """The driver itself keeps the two default streams in order."""
        stand_in = self._thread.stand_in
        is_moved = stand_in and stream is None and stand_in.handle > PER_THREAD_STREAM
        return stand_in if is_moved else stream

    def handle_for(self, stream: Any) -> int:
        return stream_handle(self._meant_by(stream))

    def submit(self, name: str, before: tuple[Any, ...], stream: Any, *after: Any) -> None:
        """Calls a function of the driver that takes a stream between its other arguments."""
        stream = self._meant_by(stream)
        with self._lock:
            if type(stream) is Borrowed:
                self._submit_borrowed(name, before, stream, after)
                return
            if self._borrowed:
                self._rejoin()
            self._caught_up.clear()
            handle = stream_handle(stream)
            self._context.call(name, *before, handle, *after)
            if stream is not None and (stream.external or handle == PER_THREAD_STREAM):
                # Later, it may be destroyed, or mean another thread's stream.
                self.order(handle, self.private_stream("freeing"))
                return
            self._used[handle] = stream
            if len(self._used) > _MAX_STREAMS_NOTED:
                self._gather()

    def _submit_borrowed(
        self, name: str, before: tuple[Any, ...], stream: Borrowed, after: tuple[Any, ...]
    ) -> None:
        handle, borrowed = stream.handle, self._borrowed
        others = len(borrowed) - (handle in borrowed)
        if others and (stream.has_own_arrays or others > _MAX_STREAMS_NOTED):
            self._rejoin()
        if handle not in self._caught_up:
            self.order(LEGACY_STREAM, handle)
            self._caught_up.add(handle)
        event = borrowed.get(handle) or borrowed.setdefault(handle, self._event())
        # Its owner may destroy the stream at any time after this.
        self._context.call_both(name, (*before, handle, *after), "cuEventRecord", (event, handle))

    def settle(self) -> None:
        """Puts what ran on borrowed streams before the default stream's later work."""
        with self._lock:
            self._rejoin()
            self._caught_up.clear()

    def follow_borrowed(self) -> None:
        """As `settle`, but without the lock, which a finaliser must not wait for."""
        for event in self._borrowed.copy().values():
            self._context.release("cuStreamWaitEvent", LEGACY_STREAM, event, 0)

    def _rejoin(self) -> None:
        while self._borrowed:
            _, event = self._borrowed.popitem()
            self._context.call("cuStreamWaitEvent", LEGACY_STREAM, event, 0)
            self._spare_events.append(event)
            self._used[0] = None
            self._caught_up.clear()

    def order(self, first: int, then: int) -> None:
        """Holds later work on `then` back until the work now on `first` is done."""
        if (first or LEGACY_STREAM) != (then or LEGACY_STREAM):
            event = self._event()
            self._context.call_both(
                "cuEventRecord", (event, first), "cuStreamWaitEvent", (then, event, 0)
            )
            self._spare_events.append(event)

    def _event(self) -> Any:
        try:
            return self._spare_events.pop()
        except IndexError:
            return self._context.call("cuEventCreate", _UNTIMED)

    def private_stream(self, purpose: str) -> int:
        """One that no kernel runs on, and that the default stream does not wait for."""
        if purpose not in self._private_streams:
            handle = int(self._context.call("cuStreamCreate", _NON_BLOCKING))
            self._private_streams.setdefault(purpose, handle)
        return self._private_streams[purpose]

    def after_all_work(self, free: Callable[[int], object]) -> None:
        """Calls `free`, now or soon, with a stream that follows all our work so far."""
        self._frees.append(free)
        self.tidy()

    def _gather(self) -> int:
        freeing = self.private_stream("freeing")
        for event in self._borrowed.values():
            self._context.call("cuStreamWaitEvent", freeing, event, 0)
        while self._used:
            handle, _alive = self._used.popitem()
            self.order(handle, freeing)
        return freeing

    def keep_until_done(self, thing: object, stream: Any) -> None:
        """Keeps `thing` alive until the stream's work so far has ended."""
        event = self._event()
        self._context.call("cuEventRecord", event, self.handle_for(stream))
        self._kept.append((event, thing))
        self.tidy()

    def tidy(self) -> None:
        """Makes the frees that had to be put off, and lets go of what ended work has used."""
        released = []  # These die after the lock is free, since that may free more.
        if self._lock.acquire(blocking=False):
            try:
                while self._frees:
                    self._frees.popleft()(self._gather())
                while self._kept and self._context.is_done("cuEventQuery", self._kept[0][0]):
                    released.append(self._kept.popleft())
                    self._spare_events.append(released[-1][0])
            finally:
                self._lock.release()
