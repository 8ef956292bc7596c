"""Strided items in a device's memory. `lw.Array` adds what users do with them."""

from __future__ import annotations

import ctypes
import math
import operator
import sys
from collections.abc import Sequence
from typing import Any, SupportsIndex, TypeVar

import numpy as np

from lanewise import _native
from lanewise.backends.device import DLPACK_OPENCL, Device
from lanewise.backends.resource import MemoryResource
from lanewise.language.signatures import as_dtype
from lanewise.runtime.storage import layout as layouts
from lanewise.runtime.storage.allocation import Allocation
from lanewise.runtime.storage.layout import SHADOW_ORIGIN, NDArray, Shadow
from lanewise.runtime.streams import Stream, as_stream, is_default

Shape = SupportsIndex | Sequence[SupportsIndex]
View = TypeVar("View", bound="DeviceView")

_FROM_ML_DTYPES = ("bfloat16", "float8_")
_FLAGS = ("C_CONTIGUOUS", "F_CONTIGUOUS", "WRITEABLE")


class DeviceView(_native.ArrayBase):
    __slots__ = ("__weakref__", "_described", "_device", "_handle", "_layout", "_stream")

    def __init__(
        self, layout: NDArray, device: Device, handle: int = 0, stream: Any = None, /
    ) -> None:
        """`layout` keeps the memory alive. It is the data on the host, and a Shadow elsewhere."""
        is_ours = isinstance(layout, np.ndarray) and isinstance(device, Device)
        if not is_ours or device._is_host == isinstance(layout, Shadow):
            raise TypeError("make an lw.Array with lw.asarray, lw.empty or lw.zeros")
        self._layout, self._device, self._handle, self._stream = layout, device, handle, stream
        self._host = layout if device._is_host else None
        self._described: tuple[object, Sequence[Any]] | None = None  # For `repeats.py`.

    @property
    def device(self) -> Device:
        """The device that holds the items."""
        return self._device

    @property
    def stream(self) -> Any:
        """The stream that the array was made on or bound to; 0 is the default one."""
        return 0 if self._stream is None else self._stream

    @property
    def shape(self) -> tuple[int, ...]:
        """The extent of each axis."""
        return tuple(self._layout.shape)

    @property
    def strides(self) -> tuple[int, ...]:
        """The step along each axis, in bytes."""
        return self._layout.strides

    @property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy dtype of the items."""
        dtype: np.dtype[Any] = self._layout.dtype
        return dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self._layout.ndim

    @property
    def size(self) -> int:
        """The number of items."""
        return self._layout.size

    @property
    def itemsize(self) -> int:
        """The size of one item, in bytes."""
        return self._layout.itemsize

    @property
    def nbytes(self) -> int:
        """The size of all the items, in bytes."""
        return self._layout.nbytes

    @property
    def alloc_size(self) -> int:
        """Bytes from the lowest item to the end of the highest, gaps included."""
        low, high = layouts.span_of(self._layout)
        return high - low

    @property
    def flags(self) -> dict[str, bool]:
        """C_CONTIGUOUS, F_CONTIGUOUS and WRITEABLE, as NumPy defines them."""
        flags: Any = self._layout.flags
        return {name: flags[name] for name in _FLAGS}

    def is_c_contiguous(self) -> bool:
        """Whether the items lie without gaps in row-major order."""
        return self._layout.flags.c_contiguous

    def is_f_contiguous(self) -> bool:
        """Whether the items lie without gaps in column-major order."""
        return self._layout.flags.f_contiguous

    @property
    def device_ctypes_pointer(self) -> ctypes.c_void_p:
        """The address of the item at index 0, on the CPU or on CUDA."""
        if self._device._dlpack_device[0] == DLPACK_OPENCL:
            raise AttributeError(f"an array on {self._device} has no address")
        self._device._note_export(self._handle)
        return ctypes.c_void_p(sum(self._place))

    @property
    def _place(self) -> tuple[int, int]:
        """The handle and the offset of the item at index 0."""
        address = _native.address_of(self._layout)
        return (address, 0) if self._host is not None else (self._handle, address - SHADOW_ORIGIN)

    def _on(self, stream: Any) -> Any:
        return stream_for(self._device, stream) or self._stream

    def _as(self, kind: type[View]) -> View:
        return kind(self._layout, self._device, self._handle, self._stream)


def allocate(
    kind: type[View],
    shape: Shape,
    dtype: Any,
    device: Device,
    order: str = "C",
    strides: Shape | None = None,
    stream: Any = None,
    resource: MemoryResource | None = None,
) -> View:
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
    return wrap(kind, handle, -low, extents, steps, item.dtype, device, owner, stream=stream)


def wrap(
    kind: type[View],
    handle: int,
    offset: int,
    shape: Sequence[int],
    strides: Sequence[int],
    dtype: np.dtype[Any],
    device: Device,
    owner: object,
    writable: bool = True,
    stream: Any = None,
) -> View:
    """An array over memory that `owner` keeps alive."""
    if device._is_host:
        layout = layouts.at(handle + offset, shape, strides, dtype, owner, writable)
    else:
        layout = layouts.at(SHADOW_ORIGIN + offset, shape, strides, dtype, owner, writable, Shadow)
    return kind(layout, device, handle, stream)


def integers(name: str, given: Any) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, given if np.iterable(given) else [given]))
    except TypeError:
        raise TypeError(f"the {name} must be made of integers, not {given!r}") from None


def is_foreign(thing: object) -> bool:
    """Whether this is an array of another library than NumPy."""
    return not isinstance(thing, (np.ndarray, DeviceView, type)) and (
        hasattr(thing, "__dlpack__")
        or hasattr(type(thing), "__dlpack_c_exchange_api__")
        or hasattr(thing, "__cuda_array_interface__")
    )


def refuse_masked(thing: object) -> None:
    if "numpy.ma" in sys.modules and isinstance(thing, np.ma.MaskedArray):
        raise TypeError("a kernel would ignore this array's mask; pass its `.data` or `.filled()`")


def stream_for(device: Device, stream: Any) -> Stream | None:
    """A user's stream, checked. None stands for the default one."""
    if is_default(stream):
        return None
    given = as_stream(stream)
    if not device._is_host and str(given.device) != str(device):
        raise ValueError(f"the stream is on {given.device}, but the array is on {device}")
    return given


def storable(dtype_like: Any, may_swap: bool = False) -> np.dtype[Any]:
    """The dtype, if an array on a device can have it."""
    if isinstance(dtype_like, str) and dtype_like.strip().lower().startswith(_FROM_ML_DTYPES):
        import ml_dtypes  # noqa: F401  (It teaches NumPy the name.)
    dtype = as_dtype(dtype_like)
    if dtype.hasobject:
        raise TypeError("an array on a device cannot hold Python objects")
    if not dtype.isnative and not may_swap:
        raise TypeError(
            "an array with swapped byte order cannot be shared; copy it with cuda.to_device"
        )
    return dtype if dtype.isnative else dtype.newbyteorder("=")
