"""The vocabulary of `numba.cuda`."""

from types import SimpleNamespace as _Namespace

from lanewise.cuda.arrays import device_array, device_array_like, to_device
from lanewise.cuda.decorators import jit
from lanewise.language import allocation as _allocation
from lanewise.language.atomics import Atomics as atomic
from lanewise.language.bits import brev, clz, ffs, popc, selp
from lanewise.language.maths import cbrt, fma
from lanewise.language.threads import block_dim as blockDim
from lanewise.language.threads import block_idx as blockIdx
from lanewise.language.threads import (
    grid,
    gridsize,
    syncthreads,
    syncthreads_and,
    syncthreads_count,
    syncthreads_or,
    threadfence,
    threadfence_block,
    threadfence_system,
)
from lanewise.language.threads import grid_dim as gridDim
from lanewise.language.threads import thread_idx as threadIdx
from lanewise.language.warps import (
    activemask,
    all_sync,
    any_sync,
    ballot_sync,
    eq_sync,
    laneid,
    lanemask_lt,
    shfl_down_sync,
    shfl_sync,
    shfl_up_sync,
    shfl_xor_sync,
    syncwarp,
    warpsize,
)
from lanewise.runtime.devices import current_device as _current_device

shared = _Namespace(array=_allocation.shared_array)
local = _Namespace(array=_allocation.local_array)
const = _Namespace(array_like=_allocation.constant_array)


def synchronize() -> None:
    """Waits for all work on the current device."""
    _current_device().synchronize()


def is_available() -> bool:
    """Always true: without a GPU, kernels run on the CPU."""
    return True


__all__ = [
    "activemask",
    "all_sync",
    "any_sync",
    "atomic",
    "ballot_sync",
    "blockDim",
    "blockIdx",
    "brev",
    "cbrt",
    "clz",
    "const",
    "device_array",
    "device_array_like",
    "eq_sync",
    "ffs",
    "fma",
    "grid",
    "gridDim",
    "gridsize",
    "is_available",
    "jit",
    "laneid",
    "lanemask_lt",
    "local",
    "popc",
    "selp",
    "shared",
    "shfl_down_sync",
    "shfl_sync",
    "shfl_up_sync",
    "shfl_xor_sync",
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
    "warpsize",
]
