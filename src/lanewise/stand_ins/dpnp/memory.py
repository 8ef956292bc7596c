"""`dpctl.memory`. An allocation is an array of bytes, which gives it Python's buffer protocol."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from lanewise import _native
from lanewise.stand_ins.dpnp.queues import SyclQueue, queue_for

__all__ = ["MemoryUSMDevice", "MemoryUSMHost", "MemoryUSMShared", "as_usm_memory"]


class Memory(np.ndarray[Any, Any]):
    usm_type: str
    sycl_queue: SyclQueue

    def __new__(cls, other: Any, *, alignment: int = 0, queue: Any = None) -> Self:
        if isinstance(other, Memory):
            return cls.over(other, other.sycl_queue)
        if other <= 0:
            raise ValueError("Number of bytes of requested allocation must be positive")
        padded = np.empty(other + alignment, np.uint8)
        start = -_native.address_of(padded) % (alignment or 1)
        return cls.over(padded[start : start + other], queue_for(queue))

    @classmethod
    def over(cls, items: Any, queue: SyclQueue) -> Self:
        memory: Self = items.view(cls)
        memory.sycl_queue = queue
        return memory

    @property
    def sycl_device(self) -> Any:
        return self.sycl_queue.sycl_device

    @property
    def sycl_context(self) -> Any:
        return self.sycl_queue.sycl_context

    @property
    def _pointer(self) -> int:
        return _native.address_of(np.asarray(self))

    def get_usm_type(self, syclobj: Any = None) -> str:
        return self.usm_type

    def copy_to_host(self, obj: Any = None) -> Any:
        obj = np.empty(self.nbytes, np.uint8) if obj is None else obj
        self.sycl_queue.memcpy(obj, self, self.nbytes)
        return obj

    def copy_from_host(self, obj: Any) -> None:
        self.sycl_queue.memcpy(self, obj, memoryview(obj).nbytes)

    def copy_from_device(self, other: Any) -> None:
        self.copy_from_host(as_usm_memory(other))

    def memset(self, val: int = 0) -> None:
        self.fill(val)


class MemoryUSMDevice(Memory):
    usm_type = "device"


class MemoryUSMShared(Memory):
    usm_type = "shared"


class MemoryUSMHost(Memory):
    usm_type = "host"


KINDS = {kind.usm_type: kind for kind in (MemoryUSMDevice, MemoryUSMShared, MemoryUSMHost)}


def as_usm_memory(obj: Any) -> Any:
    return obj if isinstance(obj, Memory) else obj.usm_data
