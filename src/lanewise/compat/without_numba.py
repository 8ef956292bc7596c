"""The part of Numba that GPU programs import besides `cuda`, for when it is not installed."""

from __future__ import annotations

import importlib
import warnings
from typing import Any

import lanewise
from lanewise import cuda
from lanewise.compat.members import Members, submodules
from lanewise.cuda.decorators import is_function
from lanewise.language.types import Type
from lanewise.runtime.kernel import DeviceFunction
from lanewise.runtime.launch.arguments import describe

# Numba's further names for scalar types, as they are on 64-bit Linux.
_C_NAMES = {
    "int8": "char",
    "uint8": "byte uchar",
    "int16": "short",
    "uint16": "ushort",
    "int64": "int_ long_ longlong ssize_t",
    "uint64": "uint ulong ulonglong size_t",
}


class NumbaWarning(Warning):
    pass


class NumbaPerformanceWarning(NumbaWarning):
    pass


class NumbaDeprecationWarning(NumbaWarning, DeprecationWarning):
    pass


class _HostFunction(DeviceFunction):
    """Compiled when a kernel calls it, and plain Python when the host does."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        message = f"Numba is not installed, so `{self.__name__}` runs as plain Python on the host"
        warnings.warn(message, NumbaPerformanceWarning, stacklevel=2)
        return self.py_func(*args, **kwargs)


def _jit(function: Any = None, *args: Any, **options: Any) -> Any:
    """Signatures are not compiled now: host code may use what kernels cannot."""
    if is_function(function):
        return _HostFunction(function)
    return _HostFunction


def literal_unroll(container: Any) -> Any:
    """Kernels know this and `literally` by their names."""
    return container


def literally(obj: Any) -> Any:
    return obj


def _load_cuda(name: str) -> Any:
    if name != "cuda":
        raise AttributeError(f"numba.{name} needs Numba, which is not installed")
    return importlib.import_module("numba.cuda")


def types() -> Members:
    ours = {name: value for name, value in vars(lanewise).items() if isinstance(value, Type)}
    return ours | {alias: ours[name] for name in _C_NAMES for alias in _C_NAMES[name].split()}


def config() -> Members:
    return {"ENABLE_CUDASIM": 0, "DISABLE_JIT": 0, "CUDA_LOW_OCCUPANCY_WARNINGS": 0}


def errors() -> Members:
    warning_classes = NumbaWarning, NumbaPerformanceWarning, NumbaDeprecationWarning
    return {"TypingError": lanewise.CompileError} | {cls.__name__: cls for cls in warning_classes}


def extending() -> Members:
    return {"register_jitable": _jit}


def core() -> Members:
    return submodules("numba.core", "config errors extending types")


def top() -> Members:
    return {
        **types(),
        **errors(),
        **submodules("numba", "core"),
        **core(),
        "jit": _jit,
        "njit": _jit,
        "literal_unroll": literal_unroll,
        "literally": literally,
        "prange": range,
        "typeof": lambda value: describe(value).type,
        "vectorize": cuda.vectorize,
        "guvectorize": cuda.guvectorize,
        "__getattr__": _load_cuda,
        "__version__": "0.68.1",  # The release whose `numba.cuda` lanewise follows.
    }
