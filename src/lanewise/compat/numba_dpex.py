"""The members of `numba_dpex` and its modules."""

from __future__ import annotations

from typing import Any, NoReturn

import lanewise
from lanewise import sycl
from lanewise.compat.members import Members, members_of, submodules
from lanewise.language.signatures import as_type
from lanewise.language.types import ArrayType, ElementType
from lanewise.sycl import ranges

_TYPES = (
    "boolean bool_ b1 int32 i4 int64 i8 uint32 u4 uint64 u8 float32 f4 float64 f8 double void none"
)


def _array_type(ndim: int, layout: Any = "C", dtype: Any = None, **placement: Any) -> ArrayType:
    element = as_type(dtype or lanewise.float64)
    if not isinstance(element, ElementType):
        raise TypeError(f"an array cannot hold {element}")
    return ArrayType(element, ndim, layout)


def _dpjit(*args: Any, **kwargs: Any) -> NoReturn:
    raise NotImplementedError("dpjit is not supported: lanewise has numba-dpex's kernel API only")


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
        **members_of(sycl, "NdRange Range call_kernel call_kernel_async device_func kernel"),
        **submodules("numba_dpex", "kernel_api"),
        "dpjit": _dpjit,
        "__version__": "0.23.0",
    }


def exceptions() -> Members:
    return {
        **members_of(ranges, "UnmatchedNumberOfRangeDimsError UnsupportedGroupWorkItemSizeError"),
        "KernelHasReturnValueError": lanewise.CompileError,
    }
