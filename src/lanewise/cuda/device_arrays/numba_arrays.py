"""Device arrays while `numba.cuda` is replaced. Its programs rely on some views being copies."""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np

from lanewise.cuda.device_arrays.pointers import MemoryPointer
from lanewise.cuda.unsupported import REASONS
from lanewise.runtime.arrays.array import Array, Record
from lanewise.runtime.interop import stand_in
from lanewise.runtime.interop.pytorch import untraced
from lanewise.runtime.storage.layout import NDArray


class _AsInNumba(Array):
    __slots__ = ()
    __cuda_memory__ = __cuda_ndarray__ = True

    @property
    def gpu_data(self) -> MemoryPointer:
        return MemoryPointer._to(self)

    def as_cuda_arg(self) -> MemoryPointer:
        return self.gpu_data

    def get_ipc_handle(self) -> NoReturn:
        raise NotImplementedError(f"get_ipc_handle is not supported: {REASONS['open_ipc_array']}")

    @untraced
    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray:
        if copy is False:
            raise ValueError("a device array cannot reach NumPy without a copy")
        return np.asarray(self.copy_to_host(), dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        plain = Record if isinstance(self, Record) else Array
        return for_program, (plain(self._layout, self._device, self._handle),)


class DeviceNDArray(_AsInNumba):
    __slots__ = ()

    @untraced
    def transpose(self, *order: Any, axes: Any = None) -> Array:
        """A new row-major array, or this one if the axes that are given stay where they are."""
        order = order if axes is None else (*order, axes)
        turned = super().transpose(*order)
        given = order[0] if len(order) == 1 else order or None
        if given is not None and np.array_equal(np.ravel(given), range(self.ndim)):
            return self
        return turned.copy("C")


class DeviceRecord(_AsInNumba, Record):
    __slots__ = ()


_AsInNumba._array_class, _AsInNumba._record_class = DeviceNDArray, DeviceRecord


def for_program(array: Array) -> Array:
    """`array` as the program expects it. Stored pickles name this function."""
    if isinstance(array, _AsInNumba) or not stand_in.is_replacing():
        return array
    return array._as(DeviceRecord if isinstance(array, Record) else DeviceNDArray)
