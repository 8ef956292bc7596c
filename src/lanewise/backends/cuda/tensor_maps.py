"""Calls `cuTensorMapEncodeTiled` through its address.

The driver needs the map to be aligned to 64 bytes, and `CUtensorMap` is declared with 128.
`cuda-bindings` keeps its result inside a Python object, which is aligned to only 16.
"""

from __future__ import annotations

import ctypes
from ctypes import POINTER, c_int, c_uint32, c_uint64, c_void_p
from typing import Any

from lanewise.backends.cuda.driver import Context

_MAP_BYTES = _MAP_ALIGNMENT = 128
_AXES = 5
_ABI_VERSION = 12000  # Of PFN_cuTensorMapEncodeTiled_v12000 in cudaTypedefs.h, as is `_ENCODE`.
_LISTS = POINTER(c_uint64), POINTER(c_uint64), POINTER(c_uint32), POINTER(c_uint32)
_OPTIONS = [c_int] * 4
_ENCODE = ctypes.CFUNCTYPE(c_int, c_void_p, c_int, c_uint32, c_void_p, *_LISTS, *_OPTIONS)


def encode(context: Context, arguments: tuple[Any, ...]) -> bytes:
    type, rank, address, dims, strides, box, steps, *options = arguments
    memory = ctypes.create_string_buffer(_MAP_BYTES + _MAP_ALIGNMENT)
    tensor_map = ctypes.addressof(memory) + -ctypes.addressof(memory) % _MAP_ALIGNMENT
    wide, narrow = c_uint64 * _AXES, c_uint32 * _AXES
    lists = wide(*dims), wide(*strides), narrow(*box), narrow(*steps)
    words = tensor_map, type, rank, address, *lists, *options
    context.call_by_address("cuTensorMapEncodeTiled", _ABI_VERSION, _ENCODE, *words)
    return ctypes.string_at(tensor_map, _MAP_BYTES)
