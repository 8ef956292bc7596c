"""dpctl's devices. Those of a machine with one Intel GPU are there, and each is the CPU."""

from __future__ import annotations

import enum
from functools import cache
from typing import Any, NamedTuple

from lanewise import environment, limits
from lanewise.runtime.devices import CPU
from lanewise.stand_ins.importer import lacks

backend_type = enum.Enum("backend_type", "all cuda hip level_zero opencl")
device_type = enum.Enum("device_type", "all accelerator automatic cpu custom gpu")
_ASPECTS = """
    fp16 fp64 atomic64 queue_profiling usm_device_allocations usm_host_allocations
    usm_shared_allocations
""".split()


class SyclDeviceCreationError(Exception):
    pass


class SyclPlatform(NamedTuple):
    backend: Any
    name: str = "lanewise"
    vendor: str = "lanewise"

    def get_devices(self, device_type: Any = "all") -> list[SyclDevice]:
        return get_devices(self.backend, device_type)


class SyclDevice:
    """There is one object for each device. A filter is like `level_zero:gpu:0`, or a part of it."""

    __module__ = "dpctl"
    backend: Any
    device_type: Any
    vendor = driver_version = "lanewise"
    parent_device = None
    is_accelerator = False
    max_work_item_dims = 3
    max_work_group_size = limits.MAX_THREADS_PER_BLOCK
    max_num_sub_groups = limits.MAX_THREADS_PER_BLOCK // limits.WARP_SIZE
    local_mem_size = 64 * 1024
    global_mem_cache_size = 1 << 20
    global_mem_cache_line_size = 64

    def __new__(cls, arg: Any = None) -> SyclDevice:
        if isinstance(arg, SyclDevice):
            return arg
        if arg is not None and not isinstance(arg, str):
            raise ValueError(f"a SyclDevice is made from a filter string, not from {arg!r}")
        for choice in "".join((arg or "").lower().split()).split(","):
            words = set(filter(None, choice.split(":")))
            numbers = {word for word in words if word.isdecimal()}
            found = [each for each in _all() if words - numbers <= each._words()]
            for device in found[max(map(int, numbers), default=0) :]:
                return device
        raise SyclDeviceCreationError(f"Could not create a SyclDevice with the filter {arg!r}")

    def _words(self) -> set[str]:
        return {self.backend.name, self.device_type.name}

    @property
    def name(self) -> str:
        return CPU.name

    @property
    def filter_string(self) -> str:
        return f"{self.backend.name}:{self.device_type.name}:0"

    def get_filter_string(
        self, include_backend: bool = True, include_device_type: bool = True
    ) -> str:
        words = [self.backend.name] * include_backend + [
            self.device_type.name
        ] * include_device_type
        alike = [each for each in _all() if set(words) <= each._words()]
        return ":".join([*words, str(alike.index(self))])

    @property
    def is_cpu(self) -> bool:
        return self.device_type is device_type.cpu

    @property
    def is_gpu(self) -> bool:
        return self.device_type is device_type.gpu

    has_aspect_cpu, has_aspect_gpu = is_cpu, is_gpu

    @property
    def sycl_platform(self) -> SyclPlatform:
        return SyclPlatform(self.backend)

    @property
    def max_compute_units(self) -> int:
        return environment.num_threads()

    @property
    def global_mem_size(self) -> int:
        return CPU._memory_info()[1]

    max_mem_alloc_size = global_mem_size

    @property
    def sub_group_sizes(self) -> list[int]:
        return [limits.WARP_SIZE]

    @property
    def max_work_item_sizes3d(self) -> tuple[int, ...]:
        return tuple(limits.MAX_BLOCK[::-1])

    max_work_item_sizes = max_work_item_sizes3d

    def __getattr__(self, name: str) -> bool:
        if name.startswith("has_aspect_"):
            return name.removeprefix("has_aspect_") in _ASPECTS
        raise AttributeError(lacks(f"dpctl.SyclDevice.{name}"))

    def print_device_info(self) -> None:
        print(f"    Name            {self.name}\n    Vendor          {self.vendor}")
        print(f"    Filter string   {self.filter_string}")

    def __reduce__(self) -> tuple[Any, ...]:
        return SyclDevice, (self.filter_string,)

    def __repr__(self) -> str:
        return f"<dpctl.SyclDevice [{self.filter_string}, {self.name}]>"


@cache
def _all() -> list[SyclDevice]:
    devices = []
    for backend, kind in (("level_zero", "gpu"), ("opencl", "gpu"), ("opencl", "cpu")):
        device = object.__new__(SyclDevice)
        device.backend, device.device_type = backend_type[backend], device_type[kind]
        devices.append(device)
    return devices


def get_devices(backend: Any = "all", device_type: Any = "all") -> list[SyclDevice]:
    words = {str(getattr(each, "name", each)).lower() for each in (backend, device_type)}
    return [device for device in _all() if words - {"all", "automatic"} <= device._words()]


def select_device_with_aspects(required_aspects: Any, excluded_aspects: Any = ()) -> SyclDevice:
    def has(device: SyclDevice, aspects: Any) -> list[bool]:
        names = [aspects] if isinstance(aspects, str) else aspects or []
        return [getattr(device, f"has_aspect_{name}") for name in names]

    for device in _all():
        if all(has(device, required_aspects)) and not any(has(device, excluded_aspects)):
            return device
    raise SyclDeviceCreationError(f"no device has the aspects {required_aspects}")
