"""Numba's ways to make device arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.runtime.array import Array, Order, Shape, empty, empty_like


def to_device(obj: Any, stream: Any = 0, copy: bool = True, to: Array | None = None) -> Array:
    """A copy of `obj` on the current device, in `to` if that is given.

    An array that is on a device already is returned as it is. With `copy=False` only the memory
    is allocated.
    """
    if to is None and isinstance(obj, Array):
        return obj
    host = np.asarray(obj)
    array = empty_like(host) if to is None else to
    if copy:
        array.copy_to_device(host)
    return array


def device_array(
    shape: Shape, dtype: Any = np.float64, strides: Any = None, order: Order = "C", stream: Any = 0
) -> Array:
    """A new array on the current device, whose contents are whatever its memory held."""
    array = empty(shape, dtype, order)
    if strides is None:
        return array
    host = array._host
    return Array(np.ndarray(host.shape, host.dtype, host.ravel("K"), strides=strides), array.device)


def device_array_like(ary: Any, stream: Any = 0) -> Array:
    """A new array on the current device, with the shape, dtype and order of `ary`."""
    return empty_like(ary)
