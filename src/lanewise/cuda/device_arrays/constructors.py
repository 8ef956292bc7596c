"""Numba's ways to make device arrays, and host arrays that a device can reach."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np

from lanewise.cuda.device_arrays import numba_arrays
from lanewise.cuda.device_arrays.mapping import MappedNDArray as MappedNDArray
from lanewise.cuda.device_arrays.mapping import as_mapped, is_mapped, shared_with_device
from lanewise.cuda.device_arrays.numba_arrays import for_program
from lanewise.cuda.device_arrays.pointers import pointer_to
from lanewise.runtime.arrays.array import Array, Record, viewed
from lanewise.runtime.arrays.creation import empty_like, left_unwritten
from lanewise.runtime.devices import CPU, current_device
from lanewise.runtime.interop import stand_in
from lanewise.runtime.interop.pytorch import untraced
from lanewise.runtime.storage.layout import NDArray, order_of
from lanewise.runtime.storage.view import Shape, allocate, is_foreign, stream_for


@untraced
def to_device(obj: Any, stream: Any = 0, copy: bool = True, to: Array | None = None) -> Any:
    """A copy of `obj` on the current device, in `to` if that is given.

    An `lw.Array` that is there already, a mapped or managed array, or any array on a GPU, is shared
    and not copied. With `copy=False` only the memory is allocated.
    """
    if to is not None and not hasattr(to, "copy_to_device"):
        raise TypeError(f"`to` must be a device array, not a {type(to).__name__}")
    source = viewed(obj, stream_for(CPU, stream))
    if to is None and is_mapped(obj):
        return shared_with_device(obj)
    if to is None and (source._host is None or (is_foreign(obj) and is_cuda_array(obj))):
        return source if source is obj else for_program(source)
    if to is None and source is obj:
        return source.to_device(current_device(), stream=stream)
    array = for_program(empty_like(source, stream=stream)) if to is None else to
    if copy:
        array.copy_to_device(source, stream)
    elif to is None:
        left_unwritten(array)
    is_record = to is None and isinstance(obj, np.void) and obj.dtype.names
    return array[()] if is_record else array


@untraced
def device_array(
    shape: Shape, dtype: Any = np.float64, strides: Any = None, order: str = "C", stream: Any = 0
) -> Array:
    """A new array on the current device, whose contents are whatever its memory held."""
    array = allocate(Array, shape, dtype, current_device(), order, strides, stream)
    return for_program(left_unwritten(array))


@untraced
def device_array_like(ary: Any, stream: Any = 0) -> Array:
    """A new array on the current device, with the shape, dtype and order of `ary`."""
    return for_program(left_unwritten(empty_like(ary, stream=stream)))


def is_cuda_array(obj: object) -> bool:
    """Whether `obj` has a `__cuda_array_interface__`, or is a device array of the stand-in."""
    if (isinstance(obj, Array) or is_mapped(obj)) and stand_in.is_replacing():
        return True
    return hasattr(obj, "__cuda_array_interface__")


@untraced
def as_cuda_array(obj: Any, sync: bool = True) -> Any:
    """A view of another library's device array. With `sync`, our work waits for its stream."""
    if isinstance(obj, Array):
        return obj
    if (memory := stand_in.memory_of(obj)) is not None:
        return numba_arrays.DeviceNDArray(memory, CPU)
    if is_mapped(obj):
        return shared_with_device(obj)
    if is_cuda_array(obj):
        return from_cuda_array_interface(obj.__cuda_array_interface__, obj, sync)
    if not is_foreign(obj):
        raise TypeError(f"a {type(obj).__name__} is not a device array; use cuda.to_device")
    return for_program(viewed(obj))


@untraced
def from_cuda_array_interface(desc: dict[str, Any], owner: Any = None, sync: bool = True) -> Array:
    """A view of the device memory that `desc` describes, which keeps `owner` alive."""
    from lanewise.runtime.interop.consumer import from_interface

    return for_program(from_interface(desc, owner, sync=sync).view._as(Array))


def _host_array(
    kind: Literal["pinned", "managed"], shape: Shape, dtype: Any, strides: Any, order: str
) -> NDArray:
    resource = current_device()._host_resource(kind)
    return allocate(Array, shape, dtype, CPU, order, strides, resource=resource)._layout


@untraced
def pinned_array(
    shape: Shape, dtype: Any = np.float64, strides: Any = None, order: str = "C"
) -> NDArray:
    """A new NumPy array, in page-locked memory if the current device has a use for that."""
    return _host_array("pinned", shape, dtype, strides, order)


@untraced
def mapped_array(
    shape: Shape,
    dtype: Any = np.float64,
    strides: Any = None,
    order: str = "C",
    stream: Any = 0,
    portable: bool = False,
    wc: bool = False,
) -> MappedNDArray:
    """A new array that both NumPy and kernels can use."""
    return as_mapped(pinned_array(shape, dtype, strides, order), stream)


@untraced
def managed_array(
    shape: Shape,
    dtype: Any = np.float64,
    strides: Any = None,
    order: str = "C",
    stream: Any = 0,
    attach_global: bool = True,
) -> MappedNDArray:
    """A new array that both NumPy and kernels can use, in managed memory if the device has it."""
    return as_mapped(_host_array("managed", shape, dtype, strides, order), stream)


@untraced
def pinned_array_like(ary: Any) -> NDArray:
    """A new `pinned_array` with the shape, dtype and order of `ary`."""
    layout = viewed(ary)._layout
    return pinned_array(layout.shape, layout.dtype, order=order_of(layout))


@untraced
def mapped_array_like(
    ary: Any, stream: Any = 0, portable: bool = False, wc: bool = False
) -> MappedNDArray:
    """A new `mapped_array` with the shape, dtype and order of `ary`."""
    return as_mapped(pinned_array_like(ary), stream)


@contextmanager
def pinned(*arrays: NDArray) -> Iterator[None]:
    """Numba's hint that these arrays will be copied. Copies are right without it."""
    yield


@contextmanager
def mapped(*arrays: NDArray, stream: Any = 0) -> Iterator[Any]:
    """Views of host arrays for kernels to use: one view, or a list if there are several."""
    views = [as_mapped(array, stream) for array in arrays]
    yield views[0] if len(views) == 1 else views


class _StandsFor(type):
    """Makes one of Numba's classes a constructor of ours, and a test for its instances."""

    _ours: type[Array]

    def __instancecheck__(cls, thing: object) -> bool:
        return isinstance(thing, cls._ours)

    def __subclasscheck__(cls, other: type) -> bool:
        return other is cls or issubclass(other, cls._ours)


class DeviceNDArray(metaclass=_StandsFor):
    """Numba's name for `lw.Array`."""

    _ours = Array

    def __new__(
        cls, shape: Shape, strides: Any, dtype: Any, stream: Any = 0, gpu_data: Any = None
    ) -> Any:
        if gpu_data is None:
            return device_array(shape, dtype, strides, stream=stream)
        return for_program(pointer_to(gpu_data)._as_array(shape, strides, dtype, stream))


class DeviceRecord(metaclass=_StandsFor):
    """One item with fields, on a device."""

    _ours = Record

    def __new__(cls, dtype: Any, stream: Any = 0, gpu_data: Any = None) -> Any:
        array: Any = DeviceNDArray((), (), dtype, stream, gpu_data)
        return array[()]
