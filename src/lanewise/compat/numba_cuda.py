"""The members of those modules of `numba.cuda` that exist only under Numba's names."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from lanewise import cuda
from lanewise.compat import cudadrv
from lanewise.compat.members import Members, members_of, public_members, submodules
from lanewise.cuda import contexts
from lanewise.cuda.device_arrays import pointers, transfers
from lanewise.language.signatures import as_signature, as_type
from lanewise.runtime.arrays.array import viewed
from lanewise.runtime.kernel import DeviceFunction, Kernel
from lanewise.runtime.launch.arguments import describe
from lanewise.runtime.storage.view import storable

_SCALAR_TYPES = (
    "void none boolean bool_ byte char uchar short ushort int_ uint long_ ulong longlong ulonglong "
    "size_t ssize_t int8 int16 int32 int64 intc intp uint8 uint16 uint32 uint64 uintc uintp double "
    "float16 float32 float64 complex64 complex128 b1 i1 i2 i4 i8 u1 u2 u4 u8 f4 f8 c8 c16"
)
_OVERLOADS = "overload overload_attribute overload_classmethod overload_method"
_on_first_use = cuda.__getattr__


class KernelRuntimeError(RuntimeError):
    """Programs catch it; a kernel's errors arrive here as what it raised."""


def _has_numba() -> bool:
    return "numba.core.dispatcher" in sys.modules


def extras() -> Members:
    """What `numba.cuda` has beyond `lanewise.cuda`."""
    scalars = importlib.import_module("numba.core.types")
    if _has_numba():
        for kind in (scalars.Boolean, scalars.Number, scalars.Record):
            describe.register(kind, transfers.dtype_argument)
    return {
        **submodules(
            "numba.cuda", "api args core cudadrv dispatcher errors extending kernels types"
        ),
        **{name: vars(scalars)[name] for name in _SCALAR_TYPES.split() if name in vars(scalars)},
        **submodules("numba.cuda.cudadrv", "devicearray devices driver nvvm"),
        **submodules("numba.core", "config"),
        **special(),
        "runtime": cudadrv.runtime()["runtime"],
        "CudaSupportError": cudadrv.CudaSupportError,
        "HAS_NUMBA": _has_numba(),
        "KernelRuntimeError": KernelRuntimeError,
        "MemoryInfo": contexts.MemoryInfo,
        "MemoryPointer": pointers.MemoryPointer,
        "implementation": "lanewise",
        "is_bfloat16_supported": lambda: cuda.get_current_device().supports_bfloat16,
        "is_fp8_supported": lambda: False,
        "_auto_device": cudadrv.auto_device,
        "__getattr__": lambda name: _bfloat16() if name == "bfloat16" else _on_first_use(name),
    }


def api() -> Members:
    """Also Numba's other modules whose members are all in `numba.cuda` itself."""

    def member(name: str) -> Any:
        if name.startswith("__") and name != "__all__":
            raise AttributeError(name)
        return getattr(cuda, name)

    return {"__getattr__": member}


def args() -> Members:
    return members_of(transfers, "ArgHint In InOut Out wrap_arg")


def core() -> Members:
    return submodules("numba.cuda.core", "config errors")


def dispatcher() -> Members:
    class Meta(type):
        def __instancecheck__(cls, thing: object) -> bool:
            return isinstance(thing, (Kernel, DeviceFunction))

    return {"CUDADispatcher": Meta("CUDADispatcher", (), {})}


def errors() -> Members:
    return {"KernelRuntimeError": KernelRuntimeError}


def extending() -> Members:
    """Numba's own decorators. What they register here is for kernels, unless it names a target."""

    def member(name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        found = getattr(importlib.import_module("numba.extending"), name)
        return partial(found, target="cuda") if name in _OVERLOADS.split() else found

    return {"__getattr__": member}


def kernels() -> Members:
    return submodules("numba.cuda.kernels", "reduction transpose")


def _transpose(a: Any, b: Any = None) -> Any:
    """The transpose of a table, in `b` if that is given and else in a new device array."""
    source = viewed(a)
    if source.ndim != 2:
        raise ValueError(f"transpose takes an array of two axes, not of {source.ndim}")
    turned = source._viewed(source._layout.T)
    if b is None:
        b = cuda.device_array(turned.shape, turned.dtype, stream=source.stream)
    viewed(b).copy_to_device(turned, source.stream)
    return b


def transpose() -> Members:
    return {"transpose": _transpose}


def package() -> Members:
    """One that only holds modules."""
    return {}


def special() -> Members:
    return members_of(importlib.import_module("numba"), "literal_unroll literally prange")


class ForeignArray:
    """Hides all of a device array but its `__cuda_array_interface__`."""

    def __init__(self, arr: Any) -> None:
        self._arr, self.__cuda_array_interface__ = arr, arr.__cuda_array_interface__


def testing() -> Members:
    """lanewise is not the simulator, so what needs hardware runs."""
    import unittest

    class CUDATestCase(unittest.TestCase):
        pass

    def has_capability(major: int, minor: int) -> bool:
        return cuda.get_current_device().compute_capability >= (major, minor)

    def skip_below(capability: int, test: Any) -> Any:
        reason = f"it needs compute capability {capability / 10}"
        return unittest.skipUnless(has_capability(*divmod(capability, 10)), reason)(test)

    never = "skip_if_external_memmgr skip_on_cudasim skip_under_cuda_memcheck"
    return {
        **dict.fromkeys(never.split(), partial(unittest.skipIf, False)),
        **{f"skip_unless_cc_{n}": partial(skip_below, n) for n in (50, 53, 60, 75, 90)},
        "CUDATestCase": CUDATestCase,
        "ContextResettingTestCase": CUDATestCase,
        "ForeignArray": ForeignArray,
        "cc_X_or_above": has_capability,
        "skip_unless_cudasim": unittest.skip,
        "unittest": unittest,
    }


@cache
def _bfloat16() -> Any:
    dtype = storable("bfloat16")
    if not _has_numba():
        return as_type(dtype)
    from numba.core import types

    # Numba finds the dtype of a Float by its name, but refuses to make one with this name.
    type: Any = object.__new__(types.Float)
    types.Number.__init__(type, dtype.name)
    type.bitwidth = 16
    return type


def types() -> Members:
    """Numba's types, and numba-cuda's `bfloat16`, which needs ml_dtypes."""

    def member(name: str) -> Any:
        if name != "bfloat16":
            raise AttributeError(f"module 'numba.cuda.types' has no attribute {name!r}")
        return _bfloat16()

    theirs = importlib.import_module("numba.core.types")
    found = public_members(theirs.__name__)
    optional = ["bfloat16"] if importlib.util.find_spec("ml_dtypes") else []
    starred = [*getattr(theirs, "__all__", found), *optional]
    return {**found, "__all__": starred, "__getattr__": member}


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
