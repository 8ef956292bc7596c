"""Makes arrays: new ones, and views or copies of whatever users have."""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any

import numpy as np

from lanewise.backends.device import Device
from lanewise.runtime.arrays.array import Array, viewed
from lanewise.runtime.checking import current_checker
from lanewise.runtime.devices import SCOPE, as_device
from lanewise.runtime.interop.pytorch import untraced
from lanewise.runtime.recording import Recording
from lanewise.runtime.storage.layout import order_of
from lanewise.runtime.storage.view import Shape, allocate, storable


def left_unwritten(array: Array) -> Array:
    """Marks a new array that its user gets without contents."""
    if (checker := current_checker()) and array._host is not None:
        checker.note_unwritten(array._host)
    return array


@untraced
def empty(
    shape: Shape, dtype: Any = np.float64, order: str = "C", device: Device | str | None = None
) -> Array:
    """A new array, whose contents are whatever its memory held."""
    return left_unwritten(allocate(Array, shape, dtype, as_device(device), order))


@untraced
def zeros(
    shape: Shape, dtype: Any = np.float64, order: str = "C", device: Device | str | None = None
) -> Array:
    """A new array of zeros."""
    array = allocate(Array, shape, dtype, as_device(device), order)
    with Recording() if SCOPE.get().is_recorded else nullcontext():  # It has no past to keep.
        array[...] = np.zeros((), array.dtype)
    return array


def empty_like(model: Any, device: Device | str | None = None, stream: Any = None) -> Array:
    """A new compact array with the shape, dtype and order of `model`."""
    layout = viewed(model)._layout
    order = order_of(layout)
    return allocate(Array, layout.shape, layout.dtype, as_device(device), order, stream=stream)


@untraced
def asarray(obj: Any, dtype: Any = None, device: Device | str | None = None) -> Array:
    """`obj` as an `Array`. It shares the memory unless the dtype or the device changes.

    With no `device`, an array on a device stays there, and host data goes to the current one.
    """
    dtype = None if dtype is None else storable(dtype)
    is_python = isinstance(obj, (list, tuple, range, int, float, complex))
    source = viewed(np.array(obj, dtype) if is_python else obj)
    stays = device is None and (isinstance(obj, Array) or source._host is None)
    target = source.device if stays else as_device(device)
    keeps_dtype = dtype is None or dtype == source.dtype
    if not is_python and keeps_dtype and str(target) == str(source.device):
        storable(source.dtype)
        return source if source.device is target else Array(source._layout, target, source._handle)
    dtype = source.dtype if dtype is None else dtype
    result = allocate(Array, source.shape, dtype, target, order_of(source._layout))
    result[...] = source
    return result


@untraced
def from_dlpack(
    x: Any, /, *, device: Device | str | None = None, copy: bool | None = None
) -> Array:
    """The array of any DLPack producer, or of a capsule, as an `Array` that shares its memory.

    It stays where it is unless a `device` is given. With `copy=True` the result is always a copy,
    and with `copy=False` never.
    """
    from lanewise.runtime.interop.consumer import from_producer

    target = None if device is None else as_device(device)
    is_ours = isinstance(x, Array)
    array: Array = x._viewed(x._layout) if is_ours else from_producer(x, target, copy)._as(Array)
    if target is None or str(target) == str(array.device):
        return array.copy() if copy else array
    if not copy and copy is not None:
        raise BufferError(f"an array on {array.device} cannot reach {target} with copy=False")
    return array.to_device(target)
