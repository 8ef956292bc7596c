"""Streams and events. All work has ended when its call returns, so nothing ever waits."""

from __future__ import annotations

import ctypes
import itertools
import threading
import time
from typing import Any, Self

import torch

from lanewise.stand_ins.pytorch.marks import CPU, CUDA, names_cuda

_handles = itertools.count(0x1000, 0x10)


def check_device(device: Any) -> None:
    """As `torch.cuda`'s functions take it: None and a negative number mean the current one."""
    is_current = device is None or (isinstance(device, int) and device < 0)
    if not is_current and not names_cuda(getattr(device, "idx", device)):
        raise ValueError(f"Expected a cuda device, but got: {device}")


class Event(torch.Event):
    __module__ = "torch.cuda.streams"

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        return super().__new__(cls, CPU)

    def __init__(
        self,
        enable_timing: bool = False,
        blocking: bool = False,
        interprocess: bool = False,
        external: bool = False,
    ) -> None:
        self._has_timing, self._handle = enable_timing, next(_handles)
        self._seconds: float | None = None

    @property
    def device(self) -> Any:  # type: ignore[override]
        return None if self._seconds is None else CUDA

    @property
    def cuda_event(self) -> int:
        return 0 if self._seconds is None else self._handle

    def record(self, stream: Any = None) -> None:
        self._seconds = time.perf_counter()

    def query(self) -> bool:
        return True

    def wait(self, stream: Any = None) -> None:
        """The event has happened."""

    def synchronize(self) -> None:
        """The event has happened."""

    def elapsed_time(self, end_event: Any) -> float:
        if not (self._has_timing and end_event._has_timing):
            raise ValueError("Both events must be created with argument 'enable_timing=True'.")
        if self._seconds is None or end_event._seconds is None:
            raise ValueError("Both events must be recorded before calculating elapsed time.")
        return 1000 * float(end_event._seconds - self._seconds)

    def __repr__(self) -> str:
        return f"<torch.cuda.Event {self.cuda_event:#x}>"


class Stream(torch.Stream):
    __module__ = "torch.cuda.streams"
    device, device_index = CUDA, 0

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        return super().__new__(cls, CPU)

    def __init__(self, device: Any = None, priority: int = 0) -> None:
        check_device(device)
        self.cuda_stream, self.priority = next(_handles), priority
        self._outer: list[Stream] = []

    @property
    def stream_id(self) -> int:  # type: ignore[override]
        return self.cuda_stream

    native_handle = stream_id

    @property
    def _as_parameter_(self) -> ctypes.c_void_p:
        return ctypes.c_void_p(self.cuda_stream)

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -3

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.cuda_stream

    def query(self) -> bool:
        return True

    def is_capturing(self) -> bool:
        return False

    def synchronize(self) -> None:
        """Its work has ended."""

    def wait_event(self, event: Any) -> None:
        event.wait(self)

    def wait_stream(self, stream: Any) -> None:
        self.wait_event(stream.record_event())

    def record_event(self, event: Any = None) -> Any:
        event = Event() if event is None else event
        event.record(self)
        return event

    def __enter__(self) -> Self:
        self._outer.append(current_stream())
        set_stream(self)
        return self

    def __exit__(self, *error: object) -> None:
        set_stream(self._outer.pop())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and self.cuda_stream == other.cuda_stream

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return self.cuda_stream

    def __repr__(self) -> str:
        return f"<torch.cuda.Stream device={CUDA} cuda_stream={self.cuda_stream:#x}>"


class ExternalStream(Stream):
    def __init__(self, stream_ptr: int, device: Any = None) -> None:
        super().__init__(device)
        self.cuda_stream = stream_ptr


_default = ExternalStream(0)
_of_thread = threading.local()


def default_stream(device: Any = None) -> Stream:
    check_device(device)
    return _default


def current_stream(device: Any = None) -> Stream:
    return getattr(_of_thread, "stream", default_stream(device))


def set_stream(stream: Stream | None) -> None:
    if stream is not None:
        _of_thread.stream = stream


MEMBERS = {
    **{kind.__name__: kind for kind in (Event, Stream, ExternalStream)},
    **{each.__name__: each for each in (default_stream, current_stream, set_stream)},
    "get_stream_from_external": ExternalStream,
    "is_current_stream_capturing": lambda: False,
}
