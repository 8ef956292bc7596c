"""Ranges of bytes on any device, and the little that the tape does with them."""

from __future__ import annotations

import threading
import weakref
from typing import Any, NamedTuple

import numpy as np

from lanewise import _native
from lanewise.backends.device import DLPACK_OPENCL, Device
from lanewise.runtime.devices import CPU
from lanewise.runtime.storage import layout as layouts
from lanewise.runtime.storage.allocation import Allocation
from lanewise.runtime.storage.view import DeviceView, wrap

ALIGNMENT = 64
_LEAST_RECYCLED = 64 * 1024
MAX_RECYCLED_BYTES = 128 * 2**20


class Space(NamedTuple):
    """Within one, addresses can be compared. On OpenCL it is a buffer, and they are offsets."""

    device: Device
    buffer: int = 0


HOST = Space(CPU)


def locate(device: Device, handle: int, offset: int) -> tuple[Space, int]:
    if device._is_host:
        return HOST, handle + offset
    if device._dlpack_device[0] == DLPACK_OPENCL:
        return Space(device, handle), offset
    return Space(device), handle + offset


class Span(NamedTuple):
    space: Space
    start: int
    stop: int
    owner: object = None  # It keeps the memory alive.

    @staticmethod
    def of(array: DeviceView) -> Span:
        space, address = locate(array.device, *array._place)
        low, high = layouts.span_of(array._layout)
        return Span(space, address + low, address + high, array)

    @property
    def nbytes(self) -> int:
        return self.stop - self.start

    @property
    def place(self) -> tuple[int, int]:
        """The handle and the offset, as its device takes them."""
        return (self.space.buffer, self.start) if self.space.buffer else (self.start, 0)

    def overlaps(self, other: Span) -> bool:
        is_across = self.start < other.stop and other.start < self.stop
        return is_across and self.space == other.space

    def holds(self, other: Span) -> bool:
        is_within = self.start <= other.start and other.stop <= self.stop
        return is_within and self.space == other.space

    def twin(self, original: Span, part: Span) -> Span:
        """If this is a copy of the original, where it has that part."""
        shift = self.start - original.start
        return Span(self.space, part.start + shift, part.stop + shift, self.owner)

    def words(self) -> Any:
        """Its bytes as an array for a kernel: four to an item, if they are so aligned."""
        return self.items(np.dtype(np.uint8 if (self.start | self.stop) % 4 else np.uint32))

    def items(self, dtype: np.dtype[Any]) -> Any:
        if self.space is HOST:
            return _native.bytes_at(self.start, self.nbytes, True, self.owner).view(dtype)
        shape, strides = [self.nbytes // dtype.itemsize], [dtype.itemsize]
        return wrap(DeviceView, *self.place, shape, strides, dtype, self.space.device, self.owner)


class _Lease:
    """Its memory is recycled when it dies. A view would not do: NumPy skips those among bases."""

    def __init__(self, block: Any) -> None:
        self.block = block


class _Recycler:
    """Keeps host memory for the next tape. Touching a new page costs more than copying it."""

    def __init__(self) -> None:
        self._spare: dict[int, list[Any]] = {}  # By size. The size longest unused comes first.
        # Nobody waits for the lock: the collector may want it in the thread that holds it.
        self._nbytes, self._lock = 0, threading.Lock()

    def take(self, size: int) -> _Lease:
        block = None
        if self._lock.acquire(blocking=False):
            if spare := self._spare.get(size):
                block, self._nbytes = spare.pop(), self._nbytes - size
            self._lock.release()
        block = np.empty(size, np.uint8) if block is None else block
        weakref.finalize(lease := _Lease(block), self._keep, block).atexit = False
        return lease

    def _keep(self, block: Any) -> None:
        if block.size <= MAX_RECYCLED_BYTES and self._lock.acquire(blocking=False):
            self._spare[block.size] = spare = self._spare.pop(block.size, [])
            spare.append(block)
            self._nbytes += block.size
            while self._nbytes > MAX_RECYCLED_BYTES:
                size, oldest = next(iter(self._spare.items()))
                self._nbytes -= oldest.pop().size if oldest else 0
                if not oldest:
                    del self._spare[size]
            self._lock.release()


_RECYCLER = _Recycler()


def new_span(device: Device, nbytes: int, like: int = 0) -> Span:
    """Memory without contents, which is aligned as the address `like` is."""
    size = nbytes + ALIGNMENT
    owner: Any
    if not device._is_host:
        owner = Allocation(size, device, None)
        space, start = locate(device, owner.handle, 0)
    else:
        is_small = size < _LEAST_RECYCLED
        owner = _Lease(np.empty(size, np.uint8)) if is_small else _RECYCLER.take(size)
        space, start = HOST, _native.address_of(owner.block)
    start += (like - start) % ALIGNMENT
    return Span(space, start, start + nbytes, owner)
