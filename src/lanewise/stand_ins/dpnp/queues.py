"""The members of `dpctl`. A queue's work has ended when its call returns."""

from __future__ import annotations

import enum
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from lanewise.stand_ins.dpnp.devices import (
    SyclDevice,
    SyclDeviceCreationError,
    SyclPlatform,
    backend_type,
    device_type,
    get_devices,
    select_device_with_aspects,
)
from lanewise.sycl import kernels

__all__ = [
    "SyclContext",
    "SyclDevice",
    "SyclDeviceCreationError",
    "SyclEvent",
    "SyclPlatform",
    "SyclQueue",
    "SyclQueueCreationError",
    "SyclTimer",
    "backend_type",
    "device_context",
    "device_type",
    "event_status_type",
    "get_current_queue",
    "get_device_cached_queue",
    "get_devices",
    "get_num_devices",
    "get_platforms",
    "has_accelerator_devices",
    "has_cpu_devices",
    "has_gpu_devices",
    "lsplatform",
    "select_accelerator_device",
    "select_cpu_device",
    "select_default_device",
    "select_device_with_aspects",
    "select_gpu_device",
]

USM_TYPES = ("device", "shared", "host")  # A result takes the first that an operand has.
event_status_type = enum.Enum("event_status_type", "unknown_status submitted running complete")


class SyclQueueCreationError(Exception):
    pass


class ExecutionPlacementError(ValueError):
    """The operands are not all of one queue."""


class _AnyEvent(type):
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, kernels.SyclEvent)


class SyclEvent(kernels.SyclEvent, metaclass=_AnyEvent):
    execution_status = event_status_type.complete

    def __init__(self) -> None:
        super().__init__(())

    @staticmethod
    def wait_for(event: Any) -> None:
        for each in event if isinstance(event, Iterable) else [event]:
            each.wait()


class SyclContext:
    def __init__(self, arg: Any = None) -> None:
        self._devices = [SyclDevice(each) for each in (arg if isinstance(arg, list) else [arg])]
        self.device_count = len(self._devices)

    def get_devices(self) -> list[SyclDevice]:
        return list(self._devices)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SyclContext) and self._devices == other._devices

    def __hash__(self) -> int:
        return hash(tuple(self._devices))


class SyclQueue:
    """Each is distinct, even on one device. The last argument names the device."""

    __module__ = "dpctl"

    def __init__(self, *args: Any, property: Any = ()) -> None:
        try:
            self.sycl_device = SyclDevice(*args[-1:])
        except SyclDeviceCreationError as error:
            raise SyclQueueCreationError(str(error)) from None
        self.sycl_context = SyclContext(self.sycl_device)
        self.name, self.backend = self.sycl_device.name, self.sycl_device.backend
        properties = [property] if isinstance(property, str) else list(property or ())
        self.is_in_order = "in_order" in properties
        self.has_enable_profiling = "enable_profiling" in properties

    def get_sycl_device(self) -> SyclDevice:
        return self.sycl_device

    def get_sycl_context(self) -> SyclContext:
        return self.sycl_context

    def print_device_info(self) -> None:
        self.sycl_device.print_device_info()

    def wait(self) -> None:
        """Its work has ended."""

    def submit_barrier(self, dependent_events: Any = None) -> SyclEvent:
        return SyclEvent()

    def memcpy(self, dest: Any, src: Any, count: int) -> None:
        target, source = np.frombuffer(dest, np.uint8), np.frombuffer(src, np.uint8)
        if not 0 <= count <= min(target.size, source.size):
            raise ValueError(f"cannot copy {count} bytes from {source.size} into {target.size}")
        target[:count] = source[:count]

    def memcpy_async(self, dest: Any, src: Any, count: int, dEvents: Any = None) -> SyclEvent:
        self.memcpy(dest, src, count)
        return SyclEvent()

    def __reduce__(self) -> tuple[Any, ...]:
        return get_device_cached_queue, (self.sycl_device,)

    def __repr__(self) -> str:
        return f"<dpctl.SyclQueue on {self.sycl_device.filter_string} at {id(self):#x}>"


class _Durations(NamedTuple):
    host_dt: float
    device_dt: float


class SyclTimer:
    def __init__(self, host_timer: Any = time.perf_counter, time_scale: float = 1) -> None:
        self._now, self._scale, self._total = host_timer, time_scale, 0.0

    @contextmanager
    def __call__(self, queue: SyclQueue) -> Iterator[SyclTimer]:
        if not queue.has_enable_profiling:
            raise ValueError("The given queue was not created with the enable_profiling property")
        start = self._now()
        yield self
        self._total += self._scale * (self._now() - start)

    @property
    def dt(self) -> _Durations:
        return _Durations(self._total, self._total)


_queue_of = cache(SyclQueue)
_current: ContextVar[SyclQueue | None] = ContextVar("dpctl_queue", default=None)


def get_device_cached_queue(key: Any) -> SyclQueue:
    return _queue_of(SyclDevice(key[-1] if isinstance(key, tuple) else key))


def queue_for(device: Any = None, sycl_queue: Any = None) -> SyclQueue:
    """What the `device` and `sycl_queue` arguments of a function mean."""
    if sycl_queue is not None and not isinstance(sycl_queue, SyclQueue):
        raise TypeError(f"Expected a dpctl.SyclQueue, not {type(sycl_queue)}")
    if device is None:
        return sycl_queue or get_device_cached_queue(None)
    device = getattr(device, "sycl_queue", device)
    queue = device if isinstance(device, SyclQueue) else get_device_cached_queue(device)
    if sycl_queue not in (None, queue):
        raise ValueError("`sycl_queue` and `device` name different queues")
    return queue


def get_current_queue() -> SyclQueue:
    return _current.get() or queue_for()


@contextmanager
def device_context(arg: Any) -> Iterator[SyclQueue]:
    """Of dpctl before 0.15, where it chose the device for NumPy's arrays."""
    token = _current.set(queue_for(arg))
    try:
        yield get_current_queue()
    finally:
        _current.reset(token)


def get_num_devices(backend: Any = "all", device_type: Any = "all") -> int:
    return len(get_devices(backend, device_type))


def get_platforms() -> list[SyclPlatform]:
    return list(dict.fromkeys(device.sycl_platform for device in get_devices()))


def lsplatform(verbosity: int = 0) -> None:
    for platform in get_platforms():
        print(platform.name, platform.backend.name)


def _has(kind: str) -> bool:
    return bool(get_devices(device_type=kind))


has_cpu_devices, has_gpu_devices, has_accelerator_devices = (
    partial(_has, kind) for kind in ("cpu", "gpu", "accelerator")
)
select_default_device, select_cpu_device, select_gpu_device, select_accelerator_device = (
    partial(SyclDevice, kind) for kind in (None, "cpu", "gpu", "accelerator")
)


def get_execution_queue(queues: Iterable[SyclQueue]) -> SyclQueue | None:
    distinct = set(queues)
    return distinct.pop() if len(distinct) == 1 else None


def get_coerced_usm_type(usm_types: Iterable[str]) -> str | None:
    return min(usm_types, key=USM_TYPES.index, default=None)


def validate_usm_type(usm_type: Any, allow_none: bool = True) -> None:
    if usm_type not in USM_TYPES and not (allow_none and usm_type is None):
        raise ValueError(f"usm_type must be one of {', '.join(USM_TYPES)}, not {usm_type!r}")


def utilities() -> dict[str, Any]:
    found = ExecutionPlacementError, get_execution_queue, get_coerced_usm_type, validate_usm_type
    return {member.__name__: member for member in found}
