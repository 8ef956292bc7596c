"""CUDA's kinds of memory. Freeing discards the driver's error."""

from __future__ import annotations

from bisect import bisect_left, insort
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

from lanewise.backends.cuda.ordering import StreamOrder, stream_handle
from lanewise.backends.resource import MemoryResource, checked_size

if TYPE_CHECKING:
    from lanewise.backends.cuda.driver import Context

_PORTABLE_AND_MAPPED = 0x01 | 0x02  # CU_MEMHOSTALLOC_PORTABLE, CU_MEMHOSTALLOC_DEVICEMAP
_ATTACH_GLOBAL = 0x01  # CU_MEM_ATTACH_GLOBAL


class Exports:
    """The addresses that other libraries were given. We cannot know what their streams do there."""

    def __init__(self) -> None:
        self._sorted: list[int] = []

    def add(self, address: int) -> None:
        if self._within(address, 1) == []:
            insort(self._sorted, address)

    def _within(self, start: int, nbytes: int) -> list[int]:
        addresses = self._sorted
        return addresses[bisect_left(addresses, start) : bisect_left(addresses, start + nbytes)]

    def forget(self, start: int, nbytes: int) -> bool:
        """Whether the range had any."""
        found = self._within(start, max(nbytes, 1))
        for address in found:
            self._sorted.remove(address)
        return bool(found)


class Gpu(Protocol):
    _context: Context
    _order: StreamOrder
    _exports: Exports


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


class DefaultMemory(DeviceMemory):
    """From the driver's pool. Any stream may use it at once, and freeing it does not wait."""

    def __init__(self, device: Gpu) -> None:
        super().__init__(device)
        self._order, self._exports = device._order, device._exports

    def allocate(self, nbytes: int, stream: Any = None) -> int:
        idle = self._order.private_stream("allocating")
        try:
            address = self._allocate("cuMemAllocAsync", nbytes, idle)
        except MemoryError:  # Memory that was freed comes back only as the work on it ends.
            self._order.tidy()
            self._context.call("cuCtxSynchronize")
            address = self._allocate("cuMemAllocAsync", nbytes, idle)
        self._context.call("cuStreamSynchronize", idle)  # There is no work on it to wait for.
        return address

    def deallocate(self, ptr: int, nbytes: int, stream: Any = None) -> None:
        if self._exports.forget(ptr, nbytes):
            self._context.release("cuCtxSynchronize")
        with suppress(RuntimeError):
            self._order.after_all_work(partial(self._context.release, "cuMemFreeAsync", ptr))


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

    def __init__(self, device: Gpu) -> None:
        super().__init__(device)
        self._order = device._order

    def allocate(self, nbytes: int, stream: Any = None) -> int:
        if getattr(stream, "device", self.device) is not self.device:
            raise ValueError(
                f"the stream is on {stream.device}, but the memory is on {self.device}"
            )
        address = self._allocate("cuMemAllocAsync", nbytes, stream_handle(stream))
        self._order.settle()  # A borrowed stream may be the next to use it.
        return address

    def deallocate(self, ptr: int, nbytes: int, stream: Any = None) -> None:
        self._order.follow_borrowed()
        self._context.release("cuMemFreeAsync", ptr, stream_handle(stream))
