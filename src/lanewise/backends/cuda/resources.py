"""CUDA's four kinds of memory. Freeing discards the driver's error."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Protocol

from lanewise.backends.cuda.queues import stream_handle
from lanewise.backends.resource import MemoryResource, checked_size

if TYPE_CHECKING:
    from lanewise.backends.cuda.driver import Context

_PORTABLE_AND_MAPPED = 0x01 | 0x02  # CU_MEMHOSTALLOC_PORTABLE, CU_MEMHOSTALLOC_DEVICEMAP
_ATTACH_GLOBAL = 0x01  # CU_MEM_ATTACH_GLOBAL


class Gpu(Protocol):
    _context: Context


class DeviceMemory(MemoryResource):
    """`cuMemAlloc`. Freeing waits for the GPU."""

    def __init__(self, device: Gpu) -> None:
        self.device = device
        self._context = device._context

    def _allocate(self, function: str, nbytes: int, *args: Any) -> int:
        if checked_size(nbytes) >= 2**63:
            raise MemoryError(f"no GPU has {nbytes} bytes")
        return int(self._context.call(function, max(int(nbytes), 1), *args))

    def allocate(self, nbytes: int, stream: Any = None) -> int:
        return self._allocate("cuMemAlloc", nbytes)

    def deallocate(self, ptr: int, nbytes: int, stream: Any = None) -> None:
        # A kernel may still be using it, and `cuMemFree` does not promise to wait.
        self._context.release("cuCtxSynchronize")
        self._context.release("cuMemFree", ptr)


class ManagedMemory(DeviceMemory):
    """`cuMemAllocManaged`: pages move to whichever side touches them."""

    def allocate(self, nbytes: int, stream: Any = None) -> int:
        return self._allocate("cuMemAllocManaged", nbytes, _ATTACH_GLOBAL)


class PinnedMemory(DeviceMemory):
    """`cuMemHostAlloc`: host memory that is never paged out, so that copies are faster."""

    def __init__(self, device: Gpu) -> None:
        self._context = device._context  # Its own `device` stays the CPU.

    def allocate(self, nbytes: int, stream: Any = None) -> int:
        return self._allocate("cuMemHostAlloc", nbytes, _PORTABLE_AND_MAPPED)

    def deallocate(self, ptr: int, nbytes: int, stream: Any = None) -> None:
        self._context.release("cuMemFreeHost", ptr)


class StreamOrderedMemory(DeviceMemory):
    """`cuMemAllocAsync`: neither call waits. An array must outlive its use on other streams."""

    def allocate(self, nbytes: int, stream: Any = None) -> int:
        if getattr(stream, "device", self.device) is not self.device:
            raise ValueError(
                f"the stream is on {stream.device}, but the memory is on {self.device}"
            )
        return self._allocate("cuMemAllocAsync", nbytes, stream_handle(stream))

    def deallocate(self, ptr: int, nbytes: int, stream: Any = None) -> None:
        self._context.release("cuMemFreeAsync", ptr, stream_handle(stream))
