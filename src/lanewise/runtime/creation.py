"""Arrays from whatever users have."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from lanewise.backends.device import Device
from lanewise.runtime.array import Array, allocate, is_foreign, storable
from lanewise.runtime.devices import CPU, as_device
from lanewise.runtime.layout import order_of


def viewed(thing: Any, stream: Any = None) -> Array:
    """Any array as an `Array` where it is, without a copy, and ready for use on `stream`.

    Its dtype is not checked, so it is for copying from.
    """
    if isinstance(thing, Array):
        return thing
    if is_foreign(thing):
        from lanewise.runtime.borrowing import borrow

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


def from_dlpack(
    x: Any, /, *, device: Device | str | None = None, copy: bool | None = None
) -> Array:
    """The array of any DLPack producer, or of a capsule, as an `Array` that shares its memory.

    It stays where it is unless a `device` is given. With `copy=True` the result is always a copy,
    and with `copy=False` never.
    """
    from lanewise.runtime.borrowing import from_producer

    return from_producer(x, None if device is None else as_device(device), copy)
