"""The members of `cupy` and `cupy.cuda`: the routines, and the kernels that stand above them."""

from __future__ import annotations

import importlib
import sys
from typing import Any

from lanewise.stand_ins.cupy.cuda import namespaces
from lanewise.stand_ins.cupy.kernels import raw
from lanewise.stand_ins.cupy.kernels.elementwise import ElementwiseKernel
from lanewise.stand_ins.cupy.kernels.fusion import fuse
from lanewise.stand_ins.cupy.kernels.reduction import ReductionKernel
from lanewise.stand_ins.cupy.routines import fft, table


def members() -> dict[str, Any]:
    kernels = ElementwiseKernel, ReductionKernel, raw.RawKernel, raw.RawModule, fuse
    return table.members() | {each.__name__: each for each in kernels}


def fft_members() -> dict[str, Any]:
    """Its `config` has properties, so it is no module, but programs import it as one."""
    found = fft.members()
    sys.modules["cupy.fft.config"] = found["config"]
    return found


def private_members() -> dict[str, Any]:
    """Programs often take public things from where CuPy defines them."""
    public = importlib.import_module("cupy")
    names = "ndarray ufunc array ElementwiseKernel ReductionKernel RawKernel RawModule memoize"
    return {name: getattr(public, name) for name in [*names.split(), "clear_memo"]}


def cuda_members() -> dict[str, Any]:
    return (
        namespaces.top() | raw.function_members() | {"compile_with_cache": raw.compile_with_cache}
    )
