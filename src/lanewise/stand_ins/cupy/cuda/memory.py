"""Blocks of memory, and pointers into them."""

from __future__ import annotations

import ctypes
import operator
import weakref
from typing import Any

import numpy as np

from lanewise import _native
from lanewise.runtime.storage import layout as layouts
from lanewise.stand_ins.cupy.cuda.device import INVALID_VALUE, CUDARuntimeError, Device

ALIGNMENT = 512
# The live allocations whose addresses the program has seen, and may give to a kernel as integers.
_addressed: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


class OutOfMemoryError(MemoryError):
    __module__ = "cupy.cuda.memory"

    def __init__(self, size: int, total: int, limit: int = 0) -> None:
        super().__init__(size, total, limit)

    def __str__(self) -> str:
        size, total, limit = self.args
        limited = f", limit set to: {limit:,} bytes" if limit else ""
        return (
            f"Out of memory allocating {size:,} bytes (allocated so far: {total:,} bytes{limited})."
        )


class BaseMemory:
    ptr = size = device_id = 0

    @property
    def device(self) -> Device:
        return Device(self.device_id)

    def __int__(self) -> int:
        return self.ptr


class Memory(BaseMemory):
    def __init__(self, size: int, stream: object = None) -> None:
        self.size = operator.index(size)
        if self.size < 0:
            raise OverflowError(f"cannot allocate {size} bytes")
        try:
            self._bytes = np.empty(self.size + ALIGNMENT, np.uint8)
        except (MemoryError, ValueError):
            raise OutOfMemoryError(size, 0) from None
        self.ptr = rounded(_native.address_of(self._bytes)) if size else 0
        _addressed[id(self._bytes)] = self._bytes


class ManagedMemory(Memory):
    def prefetch(self, stream: object, *, device_id: int = 0) -> None:
        """The memory has only one place."""

    def advise(self, advise: int, dev: Device) -> None:
        """The memory has only one place."""


class UnownedMemory(BaseMemory):
    def __init__(self, ptr: int, size: int, owner: object, device_id: int = -1) -> None:
        self.ptr, self.size = operator.index(ptr), operator.index(size)
        self._owner, self.device_id = owner, max(device_id, 0)


def rounded(size: int) -> int:
    return -(-int(size) // ALIGNMENT) * ALIGNMENT


def _address(place: Any) -> int:
    return (place.value or 0) if isinstance(place, ctypes.c_void_p) else operator.index(place)


class MemoryPointer:
    __module__ = "cupy.cuda.memory"

    def __init__(self, mem: BaseMemory, offset: int) -> None:
        self.mem, self.ptr, self.device_id = mem, mem.ptr + operator.index(offset), mem.device_id

    @property
    def device(self) -> Device:
        return Device(self.device_id)

    def __int__(self) -> int:
        return self.ptr

    def __add__(self, offset: int) -> MemoryPointer:
        return MemoryPointer(self.mem, self.ptr - self.mem.ptr + operator.index(offset))

    __radd__ = __add__

    def __sub__(self, offset: int) -> MemoryPointer:
        return self + -operator.index(offset)

    def __repr__(self) -> str:
        return f"<MemoryPointer {self.ptr:#x} device={self.device_id} mem={self.mem!r}>"

    def _checked(self, size: int) -> int:
        """The address, if `size` bytes from it lie in the block. Programs give 0 for no size."""
        end, size = self.mem.ptr + self.mem.size, operator.index(size)
        if size < 0 or (size and self.mem.size and not self.mem.ptr <= self.ptr <= end - size):
            raise CUDARuntimeError(INVALID_VALUE)
        return self.ptr

    def copy_from(self, mem: Any, size: int, stream: object = None) -> None:
        source = mem._checked(size) if isinstance(mem, MemoryPointer) else _address(mem)
        copy(self._checked(size), source, size)

    copy_from_async = copy_from_device = copy_from_device_async = copy_from
    copy_from_host = copy_from_host_async = copy_from

    def copy_to_host(self, mem: Any, size: int, stream: object = None) -> None:
        copy(_address(mem), self._checked(size), size)

    copy_to_host_async = copy_to_host

    def memset(self, value: int, size: int, stream: object = None) -> None:
        fill(self._checked(size), value, size)

    memset_async = memset


def copy(target: int, source: int, size: int) -> None:
    if size < 0 or (size and not (target and source)):
        raise CUDARuntimeError(INVALID_VALUE)
    ctypes.memmove(int(target), int(source), int(size))


def fill(target: int, value: int, size: int) -> None:
    if size < 0 or (size and not target):
        raise CUDARuntimeError(INVALID_VALUE)
    ctypes.memset(int(target), value, int(size))


def root_of(host: Any) -> Any:
    """The array, of those that this one is a view of, that holds all their memory."""
    while isinstance(host.base, np.ndarray):
        host = host.base
    return host


def pointer_to(host: Any) -> MemoryPointer:
    root = root_of(host)
    block, _addressed[id(root)] = root.base, root
    if not isinstance(block, BaseMemory):
        low, high = layouts.span_of(root)
        start = _native.address_of(root) + low if root.size else 0
        block = UnownedMemory(start, high - low, root)
    return MemoryPointer(block, _native.address_of(host) - block.ptr if block.ptr else 0)


def end_of_block_at(address: int) -> int | None:
    for root in list(_addressed.values()):
        low, high = (_native.address_of(root) + side for side in layouts.span_of(root))
        if low <= address < high:
            return high
    return None


def malloc(size: int) -> MemoryPointer:
    return MemoryPointer(Memory(size), 0)


def malloc_managed(size: int) -> MemoryPointer:
    return MemoryPointer(ManagedMemory(size), 0)


class PinnedMemory(Memory):
    def __init__(self, size: int, flags: int = 0) -> None:
        super().__init__(size)


class PinnedMemoryPointer:
    """An instance is also a ctypes array: before Python 3.12, no other class can be a buffer."""

    mem: BaseMemory
    ptr: int

    def __new__(cls, mem: BaseMemory, offset: int) -> Any:
        members = {"_type_": ctypes.c_char, "_length_": int(mem.size - offset)}
        kind: Any = type("PinnedMemoryPointer", (PinnedMemoryPointer, ctypes.Array), members)
        pointer = kind.from_address(mem.ptr + offset)
        pointer.mem, pointer.ptr = mem, mem.ptr + offset
        return pointer

    def __init__(self, mem: BaseMemory, offset: int) -> None:
        """`__new__` has done it all."""

    def size(self) -> int:
        return self.mem.ptr + self.mem.size - self.ptr

    def __int__(self) -> int:
        return self.ptr

    def __add__(self, offset: int) -> PinnedMemoryPointer:
        return PinnedMemoryPointer(self.mem, self.ptr - self.mem.ptr + offset)

    __radd__ = __add__

    def __sub__(self, offset: int) -> PinnedMemoryPointer:
        return self + -offset
