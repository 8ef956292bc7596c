"""The vocabulary of `numba.cuda`: `jit`, what kernels call, and arrays, streams and devices."""

from types import SimpleNamespace as _Namespace
from typing import Any as _Any

from lanewise.cuda import unsupported as _unsupported
from lanewise.cuda.contexts import (
    close,
    cuda_error,
    current_context,
    defer_cleanup,
    detect,
    get_current_device,
    gpus,
    is_available,
    is_float16_supported,
    is_supported_version,
    list_devices,
    profile_start,
    profile_stop,
    profiling,
    require_context,
    select_device,
    synchronize,
)
from lanewise.cuda.decorators import jit
from lanewise.cuda.device_arrays.constructors import (
    as_cuda_array,
    device_array,
    device_array_like,
    from_cuda_array_interface,
    is_cuda_array,
    managed_array,
    mapped,
    mapped_array,
    mapped_array_like,
    pinned,
    pinned_array,
    pinned_array_like,
    to_device,
)
from lanewise.cuda.device_arrays.transfers import In, InOut, Out
from lanewise.cuda.streams import (
    default_stream,
    event,
    event_elapsed_time,
    external_stream,
    legacy_default_stream,
    per_thread_default_stream,
    stream,
)
from lanewise.language.dtypes import vectors as _vectors
from lanewise.language.dtypes.bits import brev, clz, ffs, popc, selp
from lanewise.language.math.real_maths import cbrt, fma
from lanewise.language.simt import allocation as _allocation
from lanewise.language.simt.atomics import Atomics as atomic
from lanewise.language.simt.cache_hints import ldca, ldcg, ldcs, ldcv, ldlu, stcg, stcs, stwb, stwt
from lanewise.language.simt.threads import block_dim as blockDim
from lanewise.language.simt.threads import block_idx as blockIdx
from lanewise.language.simt.threads import (
    grid,
    gridsize,
    nanosleep,
    syncthreads,
    syncthreads_and,
    syncthreads_count,
    syncthreads_or,
    threadfence,
    threadfence_block,
    threadfence_system,
)
from lanewise.language.simt.threads import grid_dim as gridDim
from lanewise.language.simt.threads import thread_idx as threadIdx
from lanewise.language.simt.warps import (
    activemask,
    all_sync,
    any_sync,
    ballot_sync,
    eq_sync,
    laneid,
    lanemask_lt,
    match_all_sync,
    match_any_sync,
    shfl_down_sync,
    shfl_sync,
    shfl_up_sync,
    shfl_xor_sync,
    syncwarp,
    warpsize,
)

shared = _Namespace(array=_allocation.shared_array, __doc__="Memory that a block shares.")
local = _Namespace(array=_allocation.local_array, __doc__="Memory of a thread's own.")
const = _Namespace(array_like=_allocation.constant_array, __doc__="Read-only tables.")


_ON_FIRST_USE = {
    **{
        f"compile{ptx}{where}": f"lanewise.runtime.ptx:compile{ptx}{where}"
        for ptx in ("", "_ptx")
        for where in ("", "_for_current_device")
    },
    "CUSource": "lanewise.cuda.linking:CUSource",
    "declare_device": "lanewise.cuda.linking:declare_device",
    "Reduce": "lanewise.cuda.array_functions.reduction:Reduce",
    "reduce": "lanewise.cuda.array_functions.reduction:Reduce",
    "guvectorize": "lanewise.cuda.array_functions.ufuncs:guvectorize",
    "vectorize": "lanewise.cuda.array_functions.ufuncs:vectorize",
    **{name: f"lanewise.cuda.{name}:" for name in ("bf16", "cg", "fp16", "libdevice", "random")},
}


def __getattr__(name: str) -> _Any:
    if name in _ON_FIRST_USE:
        from pkgutil import resolve_name

        return resolve_name(_ON_FIRST_USE[name])
    if name in _vectors.BY_NAME:
        return _vectors.BY_NAME[name]
    if name in _unsupported.REASONS:
        return _unsupported.refusal(name)
    raise AttributeError(f"module 'lanewise.cuda' has no attribute {name!r}")


def __dir__() -> list[str]:
    """Without `bf16`, so that going through the names never fails for want of `ml_dtypes`."""
    return sorted({*globals(), *_ON_FIRST_USE, *_vectors.BY_NAME} - {"bf16"})


# Without `compile`, `libdevice` and `random`: `import *` must not hide a program's own.
# Without `bf16`, which needs a package that may be missing.
__all__ = [
    "CUSource",
    "In",
    "InOut",
    "Out",
    "Reduce",
    "activemask",
    "all_sync",
    "any_sync",
    "as_cuda_array",
    "atomic",
    "ballot_sync",
    "blockDim",
    "blockIdx",
    "brev",
    "cbrt",
    "cg",
    "close",
    "clz",
    "compile_for_current_device",
    "compile_ptx",
    "compile_ptx_for_current_device",
    "const",
    "cuda_error",
    "current_context",
    "declare_device",
    "default_stream",
    "defer_cleanup",
    "detect",
    "device_array",
    "device_array_like",
    "eq_sync",
    "event",
    "event_elapsed_time",
    "external_stream",
    "ffs",
    "fma",
    "fp16",
    "from_cuda_array_interface",
    "get_current_device",
    "gpus",
    "grid",
    "gridDim",
    "gridsize",
    "guvectorize",
    "is_available",
    "is_cuda_array",
    "is_float16_supported",
    "is_supported_version",
    "jit",
    "laneid",
    "lanemask_lt",
    "ldca",
    "ldcg",
    "ldcs",
    "ldcv",
    "ldlu",
    "legacy_default_stream",
    "list_devices",
    "local",
    "managed_array",
    "mapped",
    "mapped_array",
    "mapped_array_like",
    "match_all_sync",
    "match_any_sync",
    "nanosleep",
    "per_thread_default_stream",
    "pinned",
    "pinned_array",
    "pinned_array_like",
    "popc",
    "profile_start",
    "profile_stop",
    "profiling",
    "reduce",
    "require_context",
    "select_device",
    "selp",
    "shared",
    "shfl_down_sync",
    "shfl_sync",
    "shfl_up_sync",
    "shfl_xor_sync",
    "stcg",
    "stcs",
    "stream",
    "stwb",
    "stwt",
    "synchronize",
    "syncthreads",
    "syncthreads_and",
    "syncthreads_count",
    "syncthreads_or",
    "syncwarp",
    "threadIdx",
    "threadfence",
    "threadfence_block",
    "threadfence_system",
    "to_device",
    "vectorize",
    "warpsize",
]
__all__ += list(_vectors.BY_NAME)
