"""The members of those modules of `numba.cuda` that exist only under Numba's names."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any, NoReturn

from lanewise import cuda
from lanewise.cuda import arrays, contexts, transfers
from lanewise.language.signatures import as_signature
from lanewise.runtime import streams
from lanewise.runtime.array import Array
from lanewise.runtime.kernel import DeviceFunction, Kernel

Members = dict[str, Any]
_CUDA_VERSION = (12, 0)  # Whose features the kernel language has. Programs check for 12 or 13.
_SCALAR_TYPES = (
    "void boolean int8 int16 int32 int64 intc intp uint8 uint16 uint32 uint64 uintc uintp "
    "float32 float64 complex64 complex128"
)


class CudaSupportError(ImportError):
    """Numba's sign that there is no GPU. Programs catch it; lanewise always has a device."""


class CudaDriverError(Exception):
    """Programs catch it; lanewise raises `LaunchError` and Python's own errors instead."""


class CudaAPIError(CudaDriverError):
    def __init__(self, code: int, msg: str) -> None:
        super().__init__(code, msg)
        self.code, self.msg = code, msg


def members_of(module: object, names: str) -> Members:
    return {name: getattr(module, name) for name in names.split()}


def submodules(package: str, names: str) -> Members:
    return {name: importlib.import_module(f"{package}.{name}") for name in names.split()}


def extras() -> Members:
    """What `numba.cuda` has beyond `lanewise.cuda`."""
    return {
        **submodules("numba.cuda", "args cudadrv dispatcher types"),
        **members_of(importlib.import_module("numba.core.types"), _SCALAR_TYPES),
        **submodules("numba.cuda.cudadrv", "devicearray devices driver"),
        **submodules("numba.core", "config"),
        "runtime": cudadrv_runtime()["runtime"],
        "CudaSupportError": CudaSupportError,
        "MemoryInfo": contexts.MemoryInfo,
        "implementation": "lanewise",
    }


def args() -> Members:
    return members_of(transfers, "ArgHint In InOut Out wrap_arg")


def cudadrv() -> Members:
    return submodules("numba.cuda.cudadrv", "devicearray devices driver error runtime")


def cudadrv_devicearray() -> Members:
    return {
        **members_of(arrays, "DeviceNDArray DeviceRecord MappedNDArray"),
        "DeviceNDArrayBase": Array,
        "is_cuda_ndarray": lambda thing: isinstance(thing, Array),
    }


def cudadrv_devices() -> Members:
    return {**members_of(cuda, "gpus require_context"), "get_context": cuda.current_context}


def cudadrv_driver() -> Members:
    def driver_not_found() -> NoReturn:
        raise CudaSupportError("lanewise does not expose the CUDA driver")

    return {
        **members_of(streams, "Event Stream"),
        **members_of(contexts, "Context MemoryInfo"),
        **cudadrv_error(),
        "CudaAPIError": CudaAPIError,
        "Device": contexts.Gpu,
        "_raise_driver_not_found": driver_not_found,
    }


def cudadrv_error() -> Members:
    return {"CudaDriverError": CudaDriverError, "CudaSupportError": CudaSupportError}


def cudadrv_runtime() -> Members:
    queries = {"get_version": lambda: _CUDA_VERSION, "is_supported_version": lambda: True}
    return {**queries, "runtime": SimpleNamespace(**queries)}


def dispatcher() -> Members:
    class Meta(type):
        def __instancecheck__(cls, thing: object) -> bool:
            return isinstance(thing, (Kernel, DeviceFunction))

    return {"CUDADispatcher": Meta("CUDADispatcher", (), {})}


def testing() -> Members:
    """lanewise is not the simulator, so what needs hardware runs."""
    import unittest

    class CUDATestCase(unittest.TestCase):
        pass

    return {
        "CUDATestCase": CUDATestCase,
        "ContextResettingTestCase": CUDATestCase,
        "skip_on_cudasim": partial(unittest.skipIf, False),
        "skip_unless_cudasim": unittest.skip,
        "unittest": unittest,
    }


def vectorizers() -> Members:
    """Numba's own `vectorize` and `guvectorize` import these for `target="cuda"`."""
    return {
        "CUDAVectorize": partial(_UfuncBuilder, cuda.vectorize),
        "CUDAGUFuncVectorize": partial(_UfuncBuilder, cuda.guvectorize),
    }


class _UfuncBuilder:
    def __init__(
        self,
        decorator: Callable[..., Any],
        function: Any,
        *layout: str,
        targetoptions: Members,
        **unused: Any,
    ) -> None:
        self._signatures: list[Any] = []
        self.build_ufunc = lambda: decorator(self._signatures, *layout, **targetoptions)(function)

    def add(self, signature: Any) -> None:
        self._signatures.append(as_signature(signature))

    def disable_compile(self) -> None:
        """Having signatures does that."""
