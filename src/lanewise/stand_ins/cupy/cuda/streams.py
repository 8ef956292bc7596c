"""Streams and events. Each operation has ended when its call returns, so none of them waits."""

from __future__ import annotations

import contextlib
import itertools
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NoReturn, Self

from lanewise.stand_ins.cupy.cuda.device import INVALID_HANDLE, CUDARuntimeError
from lanewise.stand_ins.importer import lacks

LEGACY, PER_THREAD = 1, 2
new_handle = itertools.count(0x1000, 0x10).__next__


class Event:
    __module__ = "cupy.cuda.stream"
    done = True

    def __init__(
        self, block: bool = False, disable_timing: bool = False, interprocess: bool = False
    ) -> None:
        if interprocess and not disable_timing:
            raise ValueError("Timing must be disabled for interprocess events")
        self.ptr, self._is_timed = new_handle(), not disable_timing
        self._seconds: float | None = None

    def record(self, stream: object = None) -> None:
        self._seconds = time.perf_counter() if self._is_timed else None

    def synchronize(self) -> None:
        """There is nothing to wait for."""


def get_elapsed_time(start_event: Event, end_event: Event) -> float:
    """In milliseconds. Both events must have been recorded, with timing."""
    if start_event._seconds is None or end_event._seconds is None:
        raise CUDARuntimeError(INVALID_HANDLE)
    return 1000 * (end_event._seconds - start_event._seconds)


class BaseStream:
    done = True
    is_non_blocking = False
    priority = 0

    def __init__(self, ptr: int, device_id: int = -1) -> None:
        self.ptr, self.device_id = ptr, device_id

    def __enter__(self) -> Self:
        _current.entered.append(self)
        return self.use()

    def __exit__(self, *error: object) -> None:
        _current.entered.pop()
        _current.entered[-1].use()

    def use(self) -> Self:
        _current.stream = self
        return self

    def synchronize(self) -> None:
        """There is nothing to wait for."""

    def wait_event(self, event: Event) -> None:
        """The event has been reached."""

    def record(self, event: Event | None = None) -> Event:
        event = event or Event(disable_timing=True)
        event.record(self)
        return event

    def add_callback(self, callback: Callable[[Any, int, Any], object], arg: object) -> None:
        callback(self, 0, arg)

    def launch_host_func(self, callback: Callable[[Any], object], arg: object) -> None:
        callback(arg)

    def is_capturing(self) -> bool:
        return False

    def begin_capture(self, mode: object = None) -> NoReturn:
        raise NotImplementedError(lacks("cupy.cuda.Stream.begin_capture"))

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.ptr

    def __eq__(self, other: object) -> bool:
        return self.ptr == other.ptr if isinstance(other, BaseStream) else NotImplemented

    def __hash__(self) -> int:
        return self.ptr

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.ptr} (device {self.device_id})>"


class Stream(BaseStream):
    __module__ = "cupy.cuda.stream"
    null: ClassVar[Stream]
    ptds: ClassVar[Stream]

    def __init__(
        self,
        null: bool = False,
        non_blocking: bool = False,
        ptds: bool = False,
        priority: int | None = None,
    ) -> None:
        if null or ptds:
            super().__init__(0 if null else PER_THREAD)
        else:
            super().__init__(new_handle(), 0)
            self.is_non_blocking, self.priority = non_blocking, min(priority or 0, 0)

    @classmethod
    def from_external(cls, obj: Any) -> Stream:
        if not hasattr(obj, "__cuda_stream__"):
            raise TypeError(f"a {type(obj).__name__} does not implement __cuda_stream__")
        match obj.__cuda_stream__():
            case (0, int(ptr)):
                stream = cls(null=True)
                stream.ptr = ptr
                vars(stream)["_foreign_stream_ref"] = obj
                return stream
            case answer:
                raise TypeError(f"__cuda_stream__ must return (0, a handle), not {answer!r}")


class ExternalStream(BaseStream):
    def __init__(self, ptr: int, device_id: int = -1) -> None:
        warnings.warn(
            "ExternalStream is deprecated; use Stream.from_external", DeprecationWarning, 2
        )
        super().__init__(ptr, device_id)


Stream.null, Stream.ptds = Stream(null=True), Stream(ptds=True)


class _Current(threading.local):
    def __init__(self) -> None:
        self.stream: BaseStream = Stream.null
        self.entered: list[BaseStream] = [Stream.null]
        self.may_synchronize = True


_current = _Current()


def get_current_stream(device_id: int = -1) -> BaseStream:
    return _current.stream


class DeviceSynchronized(RuntimeError):
    pass


@contextlib.contextmanager
def allow_synchronize(allow: bool) -> Iterator[None]:
    before, _current.may_synchronize = _current.may_synchronize, allow
    try:
        yield
    finally:
        _current.may_synchronize = before


def declare_synchronize() -> None:
    if not _current.may_synchronize:
        raise DeviceSynchronized("Device synchronization was detected while disallowed")
