"""The members of `cupy.cuda` and of its smaller modules."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from lanewise.errors import CompileError, LaunchError
from lanewise.runtime.storage import layout as layouts
from lanewise.stand_ins.cupy.cuda import device, memory, pools, runtime, streams

Members = dict[str, Any]


class CUDADriverError(RuntimeError):
    """What CuPy raises when the driver refuses a name or a launch."""

    status = device.INVALID_VALUE


class RefusedLaunch(CUDADriverError, LaunchError):
    pass


class CompileException(CompileError):
    def get_message(self) -> str:
        return str(self)

    def dump(self, file: Any) -> None:
        file.write(f"{self}\n")


class JitifyException(CompileException):
    """For a kernel with `jitify=True`."""


def _picked(module: object, names: str) -> Members:
    return {name: getattr(module, name) for name in names.split()}


def _ignore(*args: object, **kwargs: object) -> None:
    """There is no profiler to tell."""


def device_members() -> Members:
    handles = " ".join(
        f"get_{name}_handle" for name in "cublas cusolver cusolver_sp cusparse".split()
    )
    return _picked(device, f"Device get_device_id get_compute_capability from_pointer {handles}")


def stream_members() -> Members:
    return _picked(streams, "Event Stream ExternalStream get_current_stream get_elapsed_time")


def memory_members() -> Members:
    return {
        **_picked(memory, "BaseMemory Memory ManagedMemory UnownedMemory MemoryPointer"),
        **_picked(memory, "OutOfMemoryError malloc_managed"),
        **_picked(pools, "MemoryPool MemoryAsyncPool PooledMemory PythonFunctionAllocator"),
        **_picked(pools, "alloc get_allocator set_allocator"),
        "MemoryAsync": memory.Memory,
        "malloc_async": memory.malloc,
        "_malloc": memory.malloc,
    }


def pinned_members() -> Members:
    return {
        **_picked(memory, "PinnedMemory PinnedMemoryPointer"),
        **_picked(pools, "PinnedMemoryPool alloc_pinned_memory set_pinned_memory_allocator"),
    }


def driver_members() -> Members:
    return {
        "CUDADriverError": CUDADriverError,
        "get_build_version": lambda: runtime.CUDA_VERSION,
        "_is_cuda_python": lambda: False,
    }


def compiler_members() -> Members:
    return {"CompileException": CompileException, "JitifyException": JitifyException}


def nvrtc_members() -> Members:
    return {"getVersion": lambda: (runtime.CUDA_VERSION // 1000, runtime.CUDA_VERSION % 1000 // 10)}


def nvtx_members() -> Members:
    return dict.fromkeys("Mark MarkC RangePush RangePushC RangePop".split(), _ignore) | {
        "available": True
    }


def profiler_members() -> Members:
    return {"start": _ignore, "stop": _ignore}


def top() -> Members:
    return {
        **device_members(),
        **stream_members(),
        **memory_members(),
        **pinned_members(),
        "using_allocator": pools.using_allocator,
        "is_available": lambda: True,
        "get_local_runtime_version": lambda: runtime.CUDA_VERSION,
        "profile": contextlib.nullcontext,
        **dict.fromkeys(("get_cuda_path", "get_nvcc_path", "get_rocm_path"), lambda: None),
    }


def _items_at(address: int, shape: Any, dtype: Any) -> Any:
    dtype = np.dtype(dtype)
    return layouts.at(address, shape, layouts.compact_strides(shape, dtype.itemsize), dtype, None)


def _thrust_sort(dtype: Any, data_start: int, keys_start: int, shape: Any) -> None:
    _items_at(data_start, shape, dtype).sort()


def _thrust_argsort(
    dtype: Any, idx_start: int, data_start: int, keys_start: int, shape: Any
) -> None:
    """Along the last axis. It sorts the data too, which fbpic relies on."""
    data = _items_at(data_start, shape, dtype)
    order = _items_at(idx_start, shape, np.intp)
    order[...] = data.argsort(kind="stable")
    data[...] = np.take_along_axis(data, order, -1)


def thrust_members() -> Members:
    return {"available": True, "sort": _thrust_sort, "argsort": _thrust_argsort}
