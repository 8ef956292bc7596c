"""Device memory as plain bytes: an array's `gpu_data`, and the driver's copies."""

from __future__ import annotations

import ctypes
import operator
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise.runtime.arrays.array import Array, viewed
from lanewise.runtime.storage import layout as layouts
from lanewise.runtime.storage.view import Shape, integers, is_foreign, storable, stream_for, wrap

_BYTE = np.dtype(np.uint8)


class _Keeper:
    """Lives as long as any view of some memory, and keeps its owner alive."""

    def __init__(self, owner: object) -> None:
        self.owner = owner


class MemoryPointer:
    """`size` bytes on a device. `finalizer` is called once nothing refers to them."""

    __cuda_memory__ = True

    def __init__(
        self,
        context: Any,
        pointer: Any,
        size: int,
        owner: object = None,
        finalizer: Callable[[], object] | None = None,
    ) -> None:
        from lanewise.runtime.interop.consumer import from_interface

        address = int(getattr(pointer, "value", pointer) or 0)
        described = {"version": 3, "shape": (size,), "typestr": "|u1", "data": (address, False)}
        keeper = _Keeper(owner)
        self._bytes, self._start = from_interface(described, keeper).view._as(Array), 0
        if finalizer:
            weakref.finalize(keeper, finalizer)

    @classmethod
    def _to(cls, array: Array) -> MemoryPointer:
        """It points at the item at index 0, which negative strides put after other items."""
        handle, offset = array._place
        low, high = layouts.span_of(array._layout)
        writable = array._layout.flags.writeable
        pointer = object.__new__(cls)
        pointer._start = -low
        items, owner = ([high - low], [1], _BYTE), array._layout
        pointer._bytes = wrap(Array, handle, offset + low, *items, array.device, owner, writable)
        return pointer

    @property
    def size(self) -> int:
        return self._bytes.size - self._start

    @property
    def device_pointer_value(self) -> int:
        address = self._bytes.device_ctypes_pointer.value or 0
        return address + self._start if self._bytes.size else 0

    @property
    def device_ctypes_pointer(self) -> ctypes.c_void_p:
        return ctypes.c_void_p(self.device_pointer_value)

    device_pointer = handle = device_ctypes_pointer

    def own(self) -> MemoryPointer:
        """Every pointer keeps its memory alive."""
        return self

    def view(self, start: int, stop: int | None = None) -> MemoryPointer:
        """The bytes from `start` up to `stop`."""
        stop = self.size if stop is None else stop
        if not 0 <= start <= stop <= self.size:
            raise ValueError(f"bytes {start} to {stop} are not among the {self.size} here")
        return self._to(self._bytes[self._start + start : self._start + stop])

    def memset(self, byte: int, count: int | None = None, stream: Any = 0) -> None:
        """Sets the first `count` bytes, or all, to the low 8 bits of `byte`."""
        self.view(0, count)._bytes.fill(operator.index(byte) & 0xFF, stream)

    def _as_array(self, shape: Shape, strides: Shape | None, dtype: Any, stream: Any) -> Array:
        dtype, extents, memory = storable(dtype), integers("shape", shape), self._bytes
        steps = layouts.compact_strides(extents, dtype.itemsize)
        steps = steps if strides is None else integers("strides", strides)
        if len(steps) != len(extents) or min(extents, default=0) < 0:
            raise ValueError(f"no array has the shape {extents} and the strides {steps}")
        low, high = layouts.span(extents, steps, dtype.itemsize)
        if low < -self._start or high > self.size:
            raise ValueError(f"the array takes bytes {low} to {high} of a gpu_data of {self.size}")
        handle, offset = memory._place
        how = memory._layout, memory._layout.flags.writeable, stream_for(memory.device, stream)
        return wrap(Array, handle, offset + self._start, extents, steps, dtype, memory.device, *how)

    def _identity(self) -> tuple[object, ...]:
        return str(self._bytes.device), sum(self._bytes._place) + self._start, self.size

    def __eq__(self, other: object) -> bool:
        return isinstance(other, MemoryPointer) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr__(self) -> str:
        return f"<{self.size} bytes on {self._bytes.device}>"


def is_device_memory(obj: object) -> bool:
    return isinstance(obj, Array) or bool(getattr(obj, "__cuda_memory__", False))


def pointer_to(obj: Any) -> MemoryPointer:
    if isinstance(obj, MemoryPointer):
        return obj
    if not (is_device_memory(obj) or is_foreign(obj)):
        raise TypeError(f"a {type(obj).__name__} is not device memory")
    return MemoryPointer._to(viewed(obj))


def _host_bytes(obj: Any, size: int) -> Array:
    host = np.asarray(obj if isinstance(obj, (np.ndarray, np.void)) else memoryview(obj))
    if not layouts.is_compact(host):
        raise ValueError("a copy of bytes needs contiguous host memory")
    return MemoryPointer._to(viewed(host)).view(0, size)._bytes


def device_memset(dst: Any, val: int, size: int, stream: Any = 0) -> None:
    pointer_to(dst).memset(val, size, stream)


def host_to_device(dst: Any, src: Any, size: int, stream: Any = 0) -> None:
    pointer_to(dst).view(0, size)._bytes.copy_to_device(_host_bytes(src, size), stream)


def device_to_host(dst: Any, src: Any, size: int, stream: Any = 0) -> None:
    pointer_to(src).view(0, size)._bytes.copy_to_host(_host_bytes(dst, size)._layout, stream)


def device_to_device(dst: Any, src: Any, size: int, stream: Any = 0) -> None:
    target, source = (pointer_to(each).view(0, size)._bytes for each in (dst, src))
    target.copy_to_device(source, stream)
