"""The members of `numba_dpex` and its modules."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable
from functools import wraps
from typing import Any

import lanewise
from lanewise import sycl
from lanewise.compat import old_dpex
from lanewise.compat.members import Members, members_of, submodules
from lanewise.language.signatures import as_type
from lanewise.language.types import ArrayType, ElementType
from lanewise.runtime.interop.pytorch import untraced
from lanewise.sycl import ranges

_TYPES = (
    "boolean bool_ b1 int32 i4 int64 i8 uint32 u4 uint64 u8 float32 f4 float64 f8 double void none"
)


def _array_type(ndim: int, layout: Any = "C", dtype: Any = None, **placement: Any) -> ArrayType:
    element = as_type(dtype or lanewise.float64)
    if not isinstance(element, ElementType):
        raise TypeError(f"an array cannot hold {element}")
    return ArrayType(element, ndim, layout)


def _dpjit(*args: Any, **kwargs: Any) -> Any:
    """The stand-in for dpnp has it."""
    dpnp: Any = importlib.util.find_spec("dpnp") and importlib.import_module("dpnp")
    if not hasattr(dpnp, "_dpjit"):
        raise NotImplementedError(
            "dpjit is supported only with the stand-in for dpnp, under `lanewise run` or "
            "`pytest --lanewise` on a machine without a GPU"
        )
    return dpnp._dpjit(*args, **kwargs)


def _checking_queues(launch: Callable[..., Any]) -> Callable[..., Any]:
    @untraced
    @wraps(launch)
    def checked(*args: Any, **kwargs: Any) -> Any:
        old_dpex.check_queues(args[2:])
        return launch(*args, **kwargs)

    return checked


def _late_member(name: str) -> Any:
    if name == "prange":
        return importlib.import_module("numba").prange
    if name == "offload_to_sycl_device":
        return importlib.import_module("dpctl").device_context
    if name in ("config", "core", "experimental", "types"):
        return importlib.import_module(f"numba_dpex.{name}")
    raise AttributeError(f"lanewise does not provide numba_dpex.{name}")


def config() -> Members:
    """Programs set these. None changes a result."""
    return {"INLINE_THRESHOLD": 2, "OPT": 2, "DEBUG": 0, "ENABLE_CACHE": 1}


def types() -> Members:
    return {
        **members_of(lanewise, _TYPES),
        **members_of(sycl, "GroupType ItemType NdItemType"),
        **dict.fromkeys(("DpnpNdArray", "USMNdArray", "usm_ndarray"), _array_type),
        "float_": lanewise.float32,  # As in Numba.
    }


def top() -> Members:
    return {
        **types(),
        **members_of(sycl, "NdRange Range device_func"),
        **old_dpex.members(),
        "call_kernel": _checking_queues(sycl.call_kernel),
        "call_kernel_async": _checking_queues(sycl.call_kernel_async),
        "__getattr__": _late_member,
        **submodules("numba_dpex", "kernel_api"),
        "dpjit": _dpjit,
        "__version__": "0.23.0",
    }


def exceptions() -> Members:
    return {
        **members_of(ranges, "UnmatchedNumberOfRangeDimsError UnsupportedGroupWorkItemSizeError"),
        "KernelHasReturnValueError": lanewise.CompileError,
        "ExecutionQueueInferenceError": old_dpex.ExecutionQueueInferenceError,
        **dict.fromkeys(
            ("InvalidKernelSpecializationError", "MissingSpecializationError"), TypeError
        ),
    }


def indexers() -> Members:
    return members_of(sycl, "NdRange Range")
