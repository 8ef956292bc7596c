"""Which DLPack capsules hold the stand-ins' device memory.

A capsule says that its memory is the host's, as it is, so that no consumer starts CUDA. The note
that it plays a GPU's goes in the capsule's context, which DLPack leaves unused.
"""

from __future__ import annotations

import ctypes
from typing import Any

_ON_DEVICE = 0x6C77
_set_context = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)(
    ("PyCapsule_SetContext", ctypes.pythonapi)
)
_get_context = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)(
    ("PyCapsule_GetContext", ctypes.pythonapi)
)


def of_device(capsule: Any) -> Any:
    """Notes that the capsule holds device memory, and returns it."""
    _set_context(capsule, _ON_DEVICE)
    return capsule


def is_of_device(value: object) -> bool:
    return type(value).__name__ == "PyCapsule" and _get_context(value) == _ON_DEVICE
