"""The members of `numba.cuda.cudadrv` and its modules, which programs reach into."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from lanewise import cuda
from lanewise.compat.members import Members, members_of, submodules
from lanewise.cuda import contexts
from lanewise.cuda.device_arrays import constructors, pointers
from lanewise.cuda.device_arrays.mapping import is_mapped
from lanewise.runtime import streams
from lanewise.runtime.arrays.array import Array, viewed
from lanewise.runtime.storage import layout as layouts

_CUDA_VERSION = (12, 0)  # Whose features the kernel language has. Programs check for 12 or 13.

# From cuda.h. Each row has the number of its first name, and the others count on from it.
_ENUMS = {
    "CUDA_": {0: "SUCCESS"},
    "CUDA_ERROR_": {
        1: "INVALID_VALUE OUT_OF_MEMORY NOT_INITIALIZED DEINITIALIZED",
        34: "STUB_LIBRARY",
        46: "DEVICE_UNAVAILABLE",
        100: "NO_DEVICE INVALID_DEVICE",
        200: "INVALID_IMAGE INVALID_CONTEXT",
        209: "NO_BINARY_FOR_GPU",
        218: "INVALID_PTX",
        222: "UNSUPPORTED_PTX_VERSION",
        400: "INVALID_HANDLE",
        500: "NOT_FOUND",
        600: "NOT_READY",
        700: "ILLEGAL_ADDRESS LAUNCH_OUT_OF_RESOURCES LAUNCH_TIMEOUT",
        709: "CONTEXT_IS_DESTROYED ASSERT",
        714: "HARDWARE_STACK_ERROR ILLEGAL_INSTRUCTION MISALIGNED_ADDRESS INVALID_ADDRESS_SPACE "
        "INVALID_PC LAUNCH_FAILED COOPERATIVE_LAUNCH_TOO_LARGE",
        800: "NOT_PERMITTED NOT_SUPPORTED SYSTEM_NOT_READY SYSTEM_DRIVER_MISMATCH",
        999: "UNKNOWN",
    },
    "CU_DEVICE_ATTRIBUTE_": {
        1: "MAX_THREADS_PER_BLOCK MAX_BLOCK_DIM_X MAX_BLOCK_DIM_Y MAX_BLOCK_DIM_Z MAX_GRID_DIM_X "
        "MAX_GRID_DIM_Y MAX_GRID_DIM_Z MAX_SHARED_MEMORY_PER_BLOCK TOTAL_CONSTANT_MEMORY WARP_SIZE "
        "MAX_PITCH MAX_REGISTERS_PER_BLOCK CLOCK_RATE",
        15: "GPU_OVERLAP MULTIPROCESSOR_COUNT KERNEL_EXEC_TIMEOUT INTEGRATED CAN_MAP_HOST_MEMORY "
        "COMPUTE_MODE",
        31: "CONCURRENT_KERNELS ECC_ENABLED PCI_BUS_ID PCI_DEVICE_ID TCC_DRIVER MEMORY_CLOCK_RATE "
        "GLOBAL_MEMORY_BUS_WIDTH L2_CACHE_SIZE MAX_THREADS_PER_MULTIPROCESSOR ASYNC_ENGINE_COUNT "
        "UNIFIED_ADDRESSING",
        50: "PCI_DOMAIN_ID",
        75: "COMPUTE_CAPABILITY_MAJOR COMPUTE_CAPABILITY_MINOR",
        81: "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR MAX_REGISTERS_PER_MULTIPROCESSOR MANAGED_MEMORY "
        "MULTI_GPU_BOARD",
        89: "CONCURRENT_MANAGED_ACCESS",
        95: "COOPERATIVE_LAUNCH",
        97: "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN",
    },
}


class CudaSupportError(ImportError):
    """Numba's sign that there is no GPU. Programs catch it; lanewise always has a device."""


class CudaDriverError(Exception):
    """Programs catch it; lanewise raises `LaunchError` and Python's own errors instead."""


class CudaAPIError(CudaDriverError):
    def __init__(self, code: int, msg: str) -> None:
        super().__init__(code, msg)
        self.code, self.msg = code, msg


# Programs catch these too, and lanewise raises none of them.
_OTHER_ERRORS = {
    name: type(name, (base,), {"__module__": "numba.cuda.cudadrv.error"})
    for base, names in {
        Exception: "CudaRuntimeError NvrtcError NvvmError",
        ImportError: "NvrtcSupportError NvvmSupportError",
    }.items()
    for name in names.split()
}


def top() -> Members:
    return submodules("numba.cuda.cudadrv", "devicearray devices driver enums error nvvm runtime")


def _is_cuda_ndarray(obj: object) -> bool:
    return isinstance(obj, Array) or is_mapped(obj)


def _require_cuda_ndarray(obj: object) -> None:
    if not _is_cuda_ndarray(obj):
        raise ValueError(f"a {type(obj).__name__} is not a device array")


def auto_device(
    obj: Any, stream: Any = 0, copy: bool = True, user_explicit: bool = False
) -> tuple[Any, bool]:
    """`obj` on the device, and whether it took new memory there."""
    is_there = pointers.is_device_memory(obj) or cuda.is_cuda_array(obj)
    return cuda.to_device(obj, stream, copy), not is_there


def _from_array_like(ary: Any, stream: Any = 0, gpu_data: Any = None) -> Any:
    return constructors.DeviceNDArray(ary.shape, ary.strides, ary.dtype, stream, gpu_data)


def _from_record_like(rec: Any, stream: Any = 0, gpu_data: Any = None) -> Any:
    return constructors.DeviceRecord(rec.dtype, stream, gpu_data)


class _AnyDeviceArray(type):
    def __instancecheck__(cls, thing: object) -> bool:
        return _is_cuda_ndarray(thing)

    def __subclasscheck__(cls, other: type) -> bool:
        arrays = constructors.DeviceNDArray, constructors.MappedNDArray
        return other is cls or issubclass(other, arrays)


def devicearray() -> Members:
    return {
        **members_of(constructors, "DeviceNDArray DeviceRecord MappedNDArray"),
        "DeviceNDArrayBase": _AnyDeviceArray("DeviceNDArrayBase", (), {}),
        "ManagedNDArray": constructors.MappedNDArray,
        "auto_device": auto_device,
        "from_array_like": _from_array_like,
        "from_record_like": _from_record_like,
        "is_cuda_ndarray": _is_cuda_ndarray,
        "require_cuda_ndarray": _require_cuda_ndarray,
        "verify_cuda_ndarray_interface": _require_cuda_ndarray,
    }


def devices() -> Members:
    return {
        **members_of(cuda, "gpus require_context"),
        "get_context": cuda.current_context,
        "reset": cuda.close,
    }


def _driver_not_found() -> NoReturn:
    raise CudaSupportError("lanewise does not expose the CUDA driver")


def _size_of(shape: Any, strides: Any, itemsize: int) -> int:
    low, high = layouts.span(shape, strides, itemsize)
    return high - low


def _host_array(obj: Any) -> Array:
    return viewed(obj if isinstance(obj, (np.ndarray, np.void)) else memoryview(obj))


def driver() -> Members:
    copies = "device_memset device_to_device device_to_host host_to_device"
    return {
        **members_of(streams, "Event Stream"),
        **members_of(contexts, "Context MemoryInfo profile_start profile_stop profiling"),
        **members_of(pointers, f"MemoryPointer is_device_memory {copies}"),
        **error(),
        "CudaAPIError": CudaAPIError,
        "Device": contexts.Gpu,
        "USE_NV_BINDING": False,  # Handles and pointers are those of ctypes.
        "device_ctypes_pointer": lambda obj: pointers.pointer_to(obj).device_ctypes_pointer,
        "device_memory_size": lambda devmem: pointers.pointer_to(devmem).size,
        "device_pointer": lambda obj: pointers.pointer_to(obj).device_pointer_value,
        "driver": SimpleNamespace(
            get_device=lambda devnum=0: cuda.gpus[devnum],
            get_device_count=lambda: len(cuda.gpus),
            get_version=lambda: _CUDA_VERSION,
            initialization_error=None,
            is_available=True,
            list_devices=lambda: list(cuda.gpus),
        ),
        "event_elapsed_time": cuda.event_elapsed_time,
        "get_version": lambda: _CUDA_VERSION,
        "host_memory_size": lambda obj: _host_array(obj).alloc_size,
        "host_pointer": lambda obj, readonly=False: _host_array(obj).device_ctypes_pointer.value,
        "memory_size_from_info": _size_of,
        "_raise_driver_not_found": _driver_not_found,
    }


def enums() -> Members:
    return {
        prefix + name: number
        for prefix, rows in _ENUMS.items()
        for first, names in rows.items()
        for number, name in enumerate(names.split(), first)
    }


def error() -> Members:
    return _OTHER_ERRORS | {cls.__name__: cls for cls in (CudaDriverError, CudaSupportError)}


def nvvm() -> Members:
    """Programs ask it only whether kernels can be compiled."""
    return {"is_available": cuda.is_available, **error()}


def runtime() -> Members:
    queries = {"get_version": lambda: _CUDA_VERSION, "is_supported_version": lambda: True}
    return {**queries, "runtime": SimpleNamespace(**queries)}
