"""`lw.Array`: an array on a device."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, Literal, SupportsIndex

import numpy as np

from lanewise import _native
from lanewise.backends.device import Device
from lanewise.language.signatures import as_dtype
from lanewise.runtime.devices import as_device

NDArray = np.ndarray[Any, Any]
Shape = SupportsIndex | Sequence[SupportsIndex]
Order = Literal["C", "F"]
_ALIGNMENT = 64  # A cache line, so that no vector straddles two.


class Array(_native.ArrayBase):
    """Made by `empty`, `zeros`, `asarray` or `cuda.to_device`. Slices are views, as in NumPy."""

    __module__ = "lanewise"
    __slots__ = ("__weakref__", "device")
    _host: NDArray

    def __init__(self, host: NDArray, device: Device) -> None:
        self._host = host
        self.device = device

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._host.shape)

    @property
    def strides(self) -> tuple[int, ...]:
        """In bytes."""
        return self._host.strides

    @property
    def dtype(self) -> np.dtype[Any]:
        dtype: np.dtype[Any] = self._host.dtype
        return dtype

    @property
    def ndim(self) -> int:
        return self._host.ndim

    @property
    def size(self) -> int:
        return self._host.size

    @property
    def nbytes(self) -> int:
        return self._host.nbytes

    def __len__(self) -> int:
        return len(self._host)

    def __getitem__(self, key: Any) -> Any:
        found = self._host[_basic(key)]
        return Array(found, self.device) if isinstance(found, np.ndarray) else found

    def __setitem__(self, key: Any, value: Any) -> None:
        self._host[_basic(key)] = value

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray:
        return np.array(self._host.view(), dtype, copy=copy)

    def copy_to_host(self, ary: NDArray | None = None, stream: Any = 0) -> NDArray:
        """A NumPy copy: `ary` if it is given, else a new array."""
        if ary is None:
            return self._host.copy("K")
        _copy(ary, self._host)
        return ary

    def copy_to_device(self, ary: Any, stream: Any = 0) -> None:
        """Overwrites this array with one of the same shape and dtype."""
        _copy(self._host, np.asarray(ary))

    def __repr__(self) -> str:
        return f"lw.Array({np.array2string(self._host, separator=', ', prefix='lw.Array(')}, dtype={self.dtype}, device={self.device})"


def _basic(key: Any) -> Any:
    """Refuses the indices for which NumPy would make a copy."""

    def plain(item: Any) -> Any:
        if item is None or item is ... or isinstance(item, (slice, str)):
            return item
        if isinstance(item, (bool, np.bool_)) or np.ndim(item):
            raise IndexError("an lw.Array takes only integers, slices, `...` and None as indices")
        return operator.index(item)

    return tuple(map(plain, key)) if isinstance(key, tuple) else plain(key)


def _copy(target: NDArray, source: NDArray) -> None:
    if target.dtype.newbyteorder("=") != source.dtype.newbyteorder("="):
        raise TypeError(
            f"cannot copy {source.dtype} to {target.dtype}: the dtypes must be the same"
        )
    if target.squeeze().shape != source.squeeze().shape:
        raise ValueError(f"cannot copy shape {source.shape} to shape {target.shape}")
    np.copyto(target.squeeze(), source.squeeze())


def empty(
    shape: Shape, dtype: Any = np.float64, order: Order = "C", device: Device | str | None = None
) -> Array:
    """A new array, whose contents are whatever its memory held."""
    dtype = as_dtype(dtype)
    if dtype.hasobject:
        raise TypeError("an array on a device cannot hold Python objects")
    dtype = dtype.newbyteorder("=")
    nbytes = np.broadcast_to(np.empty((), dtype), shape).nbytes  # NumPy checks the shape.
    raw = np.empty(nbytes + _ALIGNMENT, np.uint8)
    return Array(
        np.ndarray(shape, dtype, raw, -raw.ctypes.data % _ALIGNMENT, order=order), as_device(device)
    )


def zeros(
    shape: Shape, dtype: Any = np.float64, order: Order = "C", device: Device | str | None = None
) -> Array:
    """A new array of zeros."""
    array = empty(shape, dtype, order, device)
    array[...] = np.zeros((), array.dtype)
    return array


def empty_like(model: Any, device: Device | str | None = None) -> Array:
    host = np.asarray(model)
    return empty(host.shape, host.dtype, "F" if host.flags.fnc else "C", device)


def asarray(obj: Any, dtype: Any = None, device: Device | str | None = None) -> Array:
    """`obj` as an array on a device. It shares the memory unless the dtype or device changes."""
    host = np.asarray(obj, None if dtype is None else as_dtype(dtype))
    if not host.dtype.isnative:
        raise TypeError(
            "an array with swapped byte order cannot be shared; copy it with cuda.to_device"
        )
    if host.dtype.hasobject:
        raise TypeError("an array on a device cannot hold Python objects")
    return Array(
        host.view(), obj.device if device is None and isinstance(obj, Array) else as_device(device)
    )
