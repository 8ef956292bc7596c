"""`cupy.ndarray`. It wraps a NumPy array, since programs pick their path with `isinstance`.

`methods.py` adds indexing, the operators and the methods that compute.
"""

from __future__ import annotations

import pickle
from collections.abc import Iterator
from types import GenericAlias
from typing import IO, Any, NamedTuple, NoReturn

import numpy as np

from lanewise import _native
from lanewise.runtime.storage import layout as layouts
from lanewise.runtime.storage.layout import NDArray
from lanewise.runtime.storage.view import integers
from lanewise.stand_ins import capsules
from lanewise.stand_ins.cupy.cuda import memory
from lanewise.stand_ins.cupy.cuda.device import Device
from lanewise.stand_ins.cupy.cuda.streams import declare_synchronize, get_current_stream

blank: Any = _native.ArrayBase.__new__
_NUMBERS = "?bhilqBHILQefdFD"


class Flags(NamedTuple):
    c_contiguous: bool
    f_contiguous: bool
    owndata: bool

    @property
    def fnc(self) -> bool:
        return self.f_contiguous and not self.c_contiguous

    @property
    def forc(self) -> bool:
        return self.f_contiguous or self.c_contiguous

    def __getitem__(self, name: Any) -> Any:
        if name not in ("C_CONTIGUOUS", "F_CONTIGUOUS", "OWNDATA"):
            raise KeyError(f"{name} is not defined for cupy.ndarray.flags")
        return getattr(self, name.lower())

    def __repr__(self) -> str:
        return "\n".join(f"  {name.upper()} : {getattr(self, name)}" for name in self._fields)


class ndarray(_native.ArrayBase):
    """An array on the stand-in for a GPU. A launch reads `_host` without running Python."""

    __module__ = "cupy"
    __slots__ = ("__weakref__", "_base")
    __array_priority__ = 100
    __hash__ = None  # type: ignore[assignment]
    __class_getitem__ = classmethod(GenericAlias)  # type: ignore[var-annotated]
    _base: ndarray

    def __new__(
        cls,
        shape: Any,
        dtype: Any = float,
        memptr: memory.MemoryPointer | None = None,
        strides: Any = None,
        order: str | None = "C",
    ) -> ndarray:
        self: ndarray = blank(cls)
        if memptr is None:
            self._host = np.ndarray(shape, supported(dtype), strides=strides, order=order)  # type: ignore[arg-type]
        else:
            shape, dtype = integers("shape", shape), np.dtype(dtype)
            if min(shape, default=0) < 0:
                raise ValueError("Negative dimensions are not allowed")
            if strides is None:
                order = layouts.as_order(order or "C")
                strides = layouts.compact_strides(shape, dtype.itemsize, order)
            self._host = layouts.at(memptr.ptr, shape, strides, dtype, memptr.mem)
        self.__array_finalize__(None)
        return self

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """Subclasses pass their arguments on."""

    def __array_finalize__(self, obj: object) -> None:
        """Subclasses hear through this of the array that a new one came from."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self._host.shape  # type: ignore[no-any-return]

    @shape.setter
    def shape(self, shape: Any) -> None:
        self._host.reshape(shape)  # A wrong size is a ValueError.
        try:
            self._host = self._host.reshape(shape, copy=False)
        except ValueError:
            raise AttributeError("incompatible shape for a non-contiguous array") from None

    @property
    def base(self) -> ndarray | None:
        return getattr(self, "_base", None)

    @property
    def flags(self) -> Flags:
        flags = self._host.flags
        return Flags(flags.c_contiguous, flags.f_contiguous, self.base is None)

    @property
    def data(self) -> memory.MemoryPointer:
        return memory.pointer_to(self._host)

    @property
    def device(self) -> Device:
        return Device(0)

    def get(
        self, stream: object = None, order: str = "C", out: Any = None, blocking: bool = True
    ) -> Any:
        """A copy on the host."""
        declare_synchronize()
        if out is None:
            return self._host.copy(order)
        self._check_partner(out)
        if not out.flags.forc:
            raise RuntimeError("`out` must be contiguous")
        out[...] = self._host
        return out

    def set(self, arr: Any, stream: object = None) -> None:
        """Copies from the host."""
        self._check_partner(arr)
        if not self._host.flags.forc:
            raise RuntimeError("Cannot set to non-contiguous array")
        self._host[...] = arr

    def _check_partner(self, host: Any) -> None:
        if not isinstance(host, np.ndarray):
            raise TypeError(f"the host's side of a copy must be a numpy.ndarray, not {type(host)}")
        if host.dtype != self._host.dtype:
            raise TypeError(f"cannot copy between {host.dtype} and {self._host.dtype} arrays")
        if host.shape != self.shape:
            raise ValueError(f"Shape mismatch: {host.shape} on the host, and {self.shape}")

    def dump(self, file: IO[bytes]) -> None:
        pickle.dump(self, file)

    def dumps(self) -> bytes:
        return pickle.dumps(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self._host.copy("A"),)

    def __copy__(self) -> ndarray:
        return wrap(self._host.copy())

    def __deepcopy__(self, memo: object) -> ndarray:
        return self.__copy__()

    def __iter__(self) -> Iterator[ndarray]:
        if not self._host.ndim:
            raise TypeError("iteration over a 0-d array")
        return (view_of(self, self._host[n, ...]) for n in range(len(self._host)))

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        raise TypeError(
            "Implicit conversion to a NumPy array is not allowed; call `.get()` for a host copy"
        )

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        host = self._host
        return {
            "shape": host.shape,
            "typestr": host.dtype.str,
            "descr": host.dtype.descr,
            "stream": get_current_stream().ptr or 1,
            "version": 3,
            "strides": None if host.flags.c_contiguous else host.strides,
            "data": (_native.address_of(host) if host.size else 0, False),
        }

    def __dlpack__(self, *, stream: Any = None, **options: Any) -> Any:
        """The capsule says where the memory really is, so that no consumer starts CUDA."""
        if stream is not None and not (isinstance(stream, int) and stream >= -1):
            raise ValueError(f"a stream for DLPack is an integer from -1 up, not {stream!r}")
        if options.get("dl_device") == self._host.__dlpack_device__():  # A copy for the host.
            if options.get("copy") is False:
                raise ValueError("the array cannot reach the CPU without a copy")
            return self._host.copy().__dlpack__(**options)
        return capsules.of_device(self._host.__dlpack__(**options))

    def __dlpack_device__(self) -> Any:
        return self._host.__dlpack_device__()


def wrap(host: Any) -> ndarray:
    """Takes a NumPy array that the program cannot reach."""
    array: ndarray = blank(ndarray)
    array._host = host
    return array


def _unpickled(host: NDArray) -> ndarray:
    return wrap(
        np.require(host, requirements=["W", "O"])
    )  # It may lie in a buffer of the caller's.


def view_of(parent: ndarray, host: Any, kind: type[ndarray] | None = None) -> ndarray:
    kind = kind or type(parent)
    array: ndarray = blank(kind)
    array._host, array._base = host, getattr(parent, "_base", parent)
    if kind is not ndarray:
        array.__array_finalize__(parent)
    return array


def like(template: ndarray, host: Any) -> ndarray:
    """A new array of the template's class."""
    array: ndarray = blank(type(template))
    array._host = host
    array.__array_finalize__(template)
    return array


def _is_plain_record(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "V" and dtype.itemsize > 0 and not (dtype.hasobject or dtype.shape)


def supported(dtype_like: Any) -> np.dtype[Any]:
    dtype: np.dtype[Any] = np.dtype(dtype_like)
    if dtype.char not in _NUMBERS and not _is_plain_record(dtype):
        raise ValueError(f"Unsupported dtype {dtype}")
    if not dtype.isnative:
        raise ValueError(f"Unsupported dtype {dtype}: CuPy has only this machine's byte-order")
    return dtype
