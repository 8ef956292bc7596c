"""A raw kernel's arguments. CuPy passes each one's bytes, whatever its parameter's type."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise import _native
from lanewise.frontend.cxx.interface import c_types as c
from lanewise.runtime.storage import layout as layouts
from lanewise.stand_ins.cupy.arrays.array import ndarray
from lanewise.stand_ins.cupy.arrays.crossing import refuse
from lanewise.stand_ins.cupy.cuda import memory
from lanewise.stand_ins.cupy.cuda.namespaces import CUDADriverError

_BYTE = np.dtype(np.uint8)
_OF_PYTHON = {bool: np.bool_, int: np.int64, float: np.float64, complex: np.complex128}


def from_here_on(host: Any) -> Any:
    """What a pointer to the first item reaches: the rest of the array's allocation."""
    if host.base is None or not host.size:
        return host if host.flags.forc else host.ravel("K")
    if host.flags.c_contiguous and host.nbytes == getattr(host.base, "nbytes", None):
        return host
    root, start = memory.root_of(host), _native.address_of(host)
    end = _native.address_of(root) + layouts.span_of(root)[1]
    end = max(end, start + layouts.span_of(host)[1])
    if host.flags.forc and end == start + host.nbytes:
        return host
    count = (end - start) // host.itemsize
    return layouts.at(start, (count,), (host.itemsize,), host.dtype, host)


def _at_address(address: int, owner: object = None) -> Any:
    if not address:
        return None
    block = getattr(owner, "mem", None)
    end = block.ptr + block.size if block and block.size else memory.end_of_block_at(address)
    if end is None:
        raise CUDADriverError(
            f"CUDA_ERROR_ILLEGAL_ADDRESS: {address:#x} was given for a pointer, and is in no "
            "memory of the device whose address the program has asked for"
        )
    return layouts.at(address, (end - address,), (1,), _BYTE, owner)


def adapter(wanted: c.CType, subject: str) -> Callable[[Any], Any]:
    """A function that gives an argument as `lw.CudaModule` takes it. Usual ones are quick."""
    is_pointer = isinstance(wanted, c.Pointer)
    dtype = wanted.dtype if type(wanted) is c.Number else None
    exact = dtype and dtype.type
    integers = range(np.iinfo(dtype).max // 2) if dtype and dtype.kind in "iu" else range(0)

    def adapt(value: Any) -> Any:
        kind = type(value)
        if kind is ndarray and is_pointer:
            return from_here_on(value._host)
        if kind is exact or (kind is int and value in integers):
            return value
        return _passed(value, wanted, subject)

    return adapt


def _passed(value: Any, wanted: c.CType, subject: str) -> Any:
    if isinstance(value, ndarray):
        return _array(value._host, wanted, subject)
    is_pointer = isinstance(wanted, c.Pointer)
    if isinstance(value, memory.MemoryPointer):
        return _at_address(value.ptr, value) if is_pointer else np.uint64(value.ptr)
    if value is None:
        return None if is_pointer else 0
    if isinstance(value, np.ndarray):
        if value.size != 1:
            raise TypeError(
                f"{subject} is a numpy.ndarray of shape {value.shape}. Only one of a single item "
                "can be passed, by value; for a pointer, pass a cupy.ndarray"
            )
        value = value.reshape(())[()]
    elif not isinstance(value, np.generic):
        kind = next((kind for kind in _OF_PYTHON if isinstance(value, kind)), None)
        value = _OF_PYTHON[kind](value) if kind else refuse(value)
    if is_pointer and value.dtype.kind in "iu":
        return _at_address(int(value))
    if isinstance(wanted, c.Number) and not is_pointer and value.dtype.kind in "biuf":
        return _reinterpreted(value, wanted, subject)
    return value


def _array(host: Any, wanted: c.CType, subject: str) -> Any:
    if isinstance(wanted, c.Pointer):
        return from_here_on(host)
    members = wanted.members if isinstance(wanted, c.Struct) else ()
    if [member.name for member in members[:2]] == ["__data", "__size"]:  # A CArray.
        return from_here_on(host), host.size, host.shape or (1,), host.strides or (0,)
    if isinstance(wanted, c.Number) and wanted.kind in "iu" and wanted.size == 8:
        return np.uint64(_native.address_of(host))
    raise TypeError(f"{subject} is {wanted}, so on a GPU it would get the array's address")


def _reinterpreted(value: Any, wanted: c.Number, subject: str) -> Any:
    if value.dtype == wanted.dtype or isinstance(wanted, c.Bfloat16):
        return value
    content = value.tobytes().ljust(wanted.size, b"\0")
    seen = np.frombuffer(content, wanted.dtype, 1)[0]
    is_same_width = value.itemsize == wanted.size and {value.dtype.kind, wanted.kind} <= set("iu")
    if seen != value and not is_same_width:
        warnings.warn(
            f"{subject} is {wanted}, but was given the {value.dtype} {value}. CuPy does not "
            f"convert it, so the kernel reads {seen}; pass a numpy.{wanted.dtype}",
            RuntimeWarning,
            _level_of_program(),
        )
    return seen


def _level_of_program() -> int:
    """The stack level of the program's call, for a warning that the caller gives."""
    level, frame = 1, sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("lanewise."):
        level, frame = level + 1, frame.f_back
    return level
