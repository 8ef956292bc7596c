"""Makes arrays: new ones, and views or copies of whatever users have."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Sequence
from typing import Any, SupportsIndex

import numpy as np

from lanewise.backends.device import Device
from lanewise.backends.resource import MemoryResource
from lanewise.runtime.checking import left_unwritten
from lanewise.runtime.devices import CPU, as_device
from lanewise.runtime.interop.pytorch import untraced
from lanewise.runtime.storage import layout as layouts
from lanewise.runtime.storage.allocation import Allocation
from lanewise.runtime.storage.array import Array, is_foreign, storable, stream_for
from lanewise.runtime.storage.layout import SHADOW_ORIGIN, Shadow, order_of

Shape = SupportsIndex | Sequence[SupportsIndex]


def allocate(
    shape: Shape,
    dtype: Any,
    device: Device,
    order: str = "C",
    strides: Shape | None = None,
    stream: Any = None,
    resource: MemoryResource | None = None,
) -> Array:
    """A new array, from the device's current resource unless one is given."""
    # NumPy turns the axes of a dtype into the array's.
    item = np.empty((), storable(dtype, may_swap=True))
    extents = integers("shape", shape) + item.shape
    if min(extents, default=0) < 0:
        raise ValueError(f"the shape {extents} has a negative extent")
    steps = layouts.compact_strides(extents, item.itemsize, layouts.as_order(order))
    if strides is not None:
        steps = integers("strides", strides) + item.strides
        if len(steps) != len(extents):
            raise ValueError(f"the strides {steps} do not go with the shape {extents}")
    elif not math.prod(extents):
        steps = (0,) * len(extents)
    low, high = layouts.span(extents, steps, item.itemsize)
    stream = stream_for(device, stream)
    pending = stream if stream and stream._runs_in_background else None  # The others share blocks.
    owner = Allocation(high - low, device, pending, resource) if high > low else None
    handle = owner.handle if owner else 0
    return wrap(handle, -low, extents, steps, item.dtype, device, owner, stream=stream)


def wrap(
    handle: int,
    offset: int,
    shape: Sequence[int],
    strides: Sequence[int],
    dtype: np.dtype[Any],
    device: Device,
    owner: object,
    writable: bool = True,
    stream: Any = None,
) -> Array:
    """An array over memory that `owner` keeps alive."""
    if device._is_host:
        layout = layouts.at(handle + offset, shape, strides, dtype, owner, writable)
    else:
        layout = layouts.at(SHADOW_ORIGIN + offset, shape, strides, dtype, owner, writable, Shadow)
    return Array(layout, device, handle, stream)


def integers(name: str, given: Any) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, given if np.iterable(given) else [given]))
    except TypeError:
        raise TypeError(f"the {name} must be made of integers, not {given!r}") from None


@untraced
def empty(
    shape: Shape, dtype: Any = np.float64, order: str = "C", device: Device | str | None = None
) -> Array:
    """A new array, whose contents are whatever its memory held."""
    return left_unwritten(allocate(shape, dtype, as_device(device), order))


@untraced
def zeros(
    shape: Shape, dtype: Any = np.float64, order: str = "C", device: Device | str | None = None
) -> Array:
    """A new array of zeros."""
    array = allocate(shape, dtype, as_device(device), order)
    array[...] = np.zeros((), array.dtype)
    return array


def viewed(thing: Any, stream: Any = None) -> Array:
    """Any array as an `Array` where it is, without a copy, and ready for use on `stream`.

    Its dtype is not checked, so it is for copying from.
    """
    if isinstance(thing, Array):
        return thing
    if is_foreign(thing):
        from lanewise.runtime.interop.consumer import borrow

        return borrow(thing, stream).array
    refuse_masked(thing)
    return Array(np.asarray(thing).view(), CPU)


def refuse_masked(thing: object) -> None:
    if "numpy.ma" in sys.modules and isinstance(thing, np.ma.MaskedArray):
        raise TypeError("a kernel would ignore this array's mask; pass its `.data` or `.filled()`")


def empty_like(model: Any, device: Device | str | None = None, stream: Any = None) -> Array:
    """A new compact array with the shape, dtype and order of `model`."""
    layout = viewed(model)._layout
    return allocate(layout.shape, layout.dtype, as_device(device), order_of(layout), stream=stream)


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
    result = allocate(
        source.shape, source.dtype if dtype is None else dtype, target, order_of(source._layout)
    )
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

    return from_producer(x, None if device is None else as_device(device), copy)
