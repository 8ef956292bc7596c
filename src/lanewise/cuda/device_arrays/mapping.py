"""Mapped and managed arrays: NumPy arrays that also count as device arrays."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from lanewise.cuda.device_arrays.numba_arrays import for_program
from lanewise.cuda.device_arrays.pointers import MemoryPointer
from lanewise.runtime.arrays.array import Array, viewed
from lanewise.runtime.devices import CPU, current_device
from lanewise.runtime.interop.stand_in import INTERFACE
from lanewise.runtime.storage.layout import NDArray
from lanewise.runtime.storage.view import stream_for


class MappedNDArray(np.ndarray[Any, Any]):
    """A NumPy array that also has a device array's methods for copying."""

    # NumPy gives this class to copies and to the results of arithmetic too, which are not mapped.
    _mapping: NDArray | None = None
    _stream: Any = None

    def __array_finalize__(self, source: Any) -> None:
        if isinstance(source, MappedNDArray):
            mapping = source._mapping
            if mapping is not None and (not self.size or np.may_share_memory(self, mapping)):
                self._mapping, self._stream = mapping, source._stream

    @property
    def __cuda_memory__(self) -> bool:
        return self._mapping is not None

    __cuda_ndarray__ = __cuda_memory__

    def __getattr__(self, name: str) -> Any:
        if name != INTERFACE or self._mapping is None or not current_device()._is_host:
            return object.__getattribute__(self, name)
        from lanewise.runtime.interop.producer import stand_in_interface

        return stand_in_interface(viewed(self), name, sys._getframe(1))

    @property
    def stream(self) -> Any:
        """The stream that the array is bound to; 0 is the default one."""
        return self._stream or 0

    @property
    def alloc_size(self) -> int:
        """Bytes from the lowest item to the end of the highest, gaps included."""
        return viewed(self).alloc_size

    @property
    def gpu_data(self) -> MemoryPointer:
        """A pointer to the array's memory, for Numba's driver functions."""
        return MemoryPointer._to(viewed(self))

    @property
    def device_ctypes_pointer(self) -> ctypes.c_void_p:
        """The address of the item at index 0."""
        return viewed(self).device_ctypes_pointer

    def bind(self, stream: Any = 0) -> MappedNDArray:
        """A view whose own stream is `stream`."""
        return as_mapped(self, stream)

    def copy_to_host(self, ary: Any = None, stream: Any = 0) -> Any:
        """A NumPy copy: `ary` if it is given, else a new array."""
        return viewed(self).copy_to_host(ary)

    def copy_to_device(self, ary: Any, stream: Any = 0) -> None:
        """Overwrites this array with one of the same shape and dtype."""
        viewed(self).copy_to_device(ary)

    def is_c_contiguous(self) -> bool:
        """Whether the items lie without gaps in row-major order."""
        return self.flags.c_contiguous

    def is_f_contiguous(self) -> bool:
        """Whether the items lie without gaps in column-major order."""
        return self.flags.f_contiguous

    def split(self, section: int, stream: Any = 0) -> Iterator[Any]:
        """Views of `section` rows each. The last may be shorter."""
        parts = viewed(self).split(section)
        return (as_mapped(part._layout, stream or self._stream) for part in parts)


def as_mapped(host: NDArray, stream: Any) -> MappedNDArray:
    view = host.view(MappedNDArray)
    view._mapping, view._stream = np.asarray(host), stream_for(CPU, stream)
    return view


def is_mapped(thing: object) -> bool:
    return isinstance(thing, MappedNDArray) and thing._mapping is not None


def shared_with_device(mapped: MappedNDArray) -> Any:
    """A device array of the same memory. Off the CPU, launches keep the array itself current."""
    if not current_device()._is_host:
        return mapped
    return for_program(Array(np.asarray(mapped).view(), CPU, 0, mapped._stream))
