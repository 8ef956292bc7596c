"""`cupy.cuda.runtime`: the calls of CUDA's runtime that programs make themselves."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from lanewise.runtime.devices import CPU
from lanewise.stand_ins.cupy.cuda import device, memory, streams
from lanewise.stand_ins.cupy.cuda.device import INVALID_HANDLE, INVALID_VALUE, CUDARuntimeError

CUDA_VERSION = 12090
_CONSTANTS = {
    "memcpy": "HostToHost HostToDevice DeviceToHost DeviceToDevice Default",
    "memoryType": "Unregistered Host Device Managed",
    "stream": "Default NonBlocking",
    "event": "Default BlockingSync DisableTiming",
    "hostAlloc": "Default Portable Mapped",
    "cudaLimit": "StackSize PrintfFifoSize MallocHeapSize",
}
# The fields of `cudaDeviceProp` that hold an attribute.
_PROPERTIES = {
    "major": "ComputeCapabilityMajor",
    "minor": "ComputeCapabilityMinor",
    "sharedMemPerBlock": "MaxSharedMemoryPerBlock",
    "sharedMemPerBlockOptin": "MaxSharedMemoryPerBlockOptin",
    "sharedMemPerMultiprocessor": "MaxSharedMemoryPerMultiprocessor",
    "regsPerBlock": "MaxRegistersPerBlock",
    "regsPerMultiprocessor": "MaxRegistersPerMultiprocessor",
    "maxBlocksPerMultiProcessor": "MaxBlocksPerMultiprocessor",
    "totalConstMem": "TotalConstantMemory",
    "memPitch": "MaxPitch",
    "memoryBusWidth": "GlobalMemoryBusWidth",
    "ECCEnabled": "EccEnabled",
    **{f"pci{part}ID": f"Pci{part}Id" for part in ("Bus", "Device", "Domain")},
    **{
        name[0].lower() + name[1:]: name
        for name in """
            WarpSize MaxThreadsPerBlock ClockRate TextureAlignment MultiProcessorCount Integrated
            CanMapHostMemory ComputeMode ConcurrentKernels TccDriver AsyncEngineCount L2CacheSize
            UnifiedAddressing MemoryClockRate MaxThreadsPerMultiProcessor ManagedMemory
            IsMultiGpuBoard PageableMemoryAccess ConcurrentManagedAccess CooperativeLaunch
        """.split()
    },
}
_blocks: dict[int, memory.Memory] = {}
_events: dict[int, streams.Event] = {}
_limits = {0: 1024, 1: 1 << 20, 2: 8 << 20}


def _done(*args: object) -> None:
    """A call that waits, or that advises where memory should be, has nothing to do."""


def _attribute(number: int, device_id: int) -> int:
    device.check_device(device_id)
    for name, (known, _) in device.ATTRIBUTES.items():
        if known == number:
            return device.attributes()[name]
    raise CUDARuntimeError(INVALID_VALUE)


def _properties(device_id: int) -> dict[str, Any]:
    found = device.Device(device_id).attributes
    return {
        "name": CPU.name.encode(),
        "uuid": bytes(16),
        "totalGlobalMem": CPU._memory_info()[1],
        "maxThreadsDim": tuple(found[f"MaxBlockDim{axis}"] for axis in "XYZ"),
        "maxGridSize": tuple(found[f"MaxGridDim{axis}"] for axis in "XYZ"),
        **{field: found[name] for field, name in _PROPERTIES.items()},
    }


def _malloc(size: int, flags_or_stream: int = 0) -> int:
    block = memory.Memory(size)
    _blocks[block.ptr] = block
    return block.ptr


def _free(ptr: int, stream: int = 0) -> None:
    if ptr and _blocks.pop(ptr, None) is None:
        raise CUDARuntimeError(INVALID_VALUE)


def _memcpy(dst: int, src: int, size: int, kind: int, stream: int = 0) -> None:
    memory.copy(dst, src, size)


def _memcpy_2d(
    dst: int, dpitch: int, src: int, spitch: int, width: int, height: int, *_: int
) -> None:
    if width > min(dpitch, spitch):
        raise CUDARuntimeError(INVALID_VALUE)
    for row in range(height):
        memory.copy(dst + row * dpitch, src + row * spitch, width)


def _memset(ptr: int, value: int, size: int, stream: int = 0) -> None:
    memory.fill(ptr, value, size)


def _create_event(flags: int = 0) -> int:
    event = streams.Event(disable_timing=bool(flags & 2))
    _events[event.ptr] = event
    return event.ptr


def _event(handle: int) -> streams.Event:
    if handle not in _events:
        raise CUDARuntimeError(INVALID_HANDLE)
    return _events[handle]


def _pointer_attributes(ptr: int) -> SimpleNamespace:
    return SimpleNamespace(device=0, devicePointer=ptr, hostPointer=0, type=2)


def members() -> dict[str, Any]:
    calls: dict[str, Any] = {
        "driverGetVersion runtimeGetVersion _getLocalRuntimeVersion": lambda: CUDA_VERSION,
        "_getCUDAMajorVersion": lambda: CUDA_VERSION // 1000,
        "getDevice": device.get_device_id,
        "getDeviceCount": lambda: 1,
        "setDevice": device.check_device,
        "deviceGetAttribute": _attribute,
        "getDeviceProperties": _properties,
        "deviceGetPCIBusId": lambda number: device.Device(number).pci_bus_id,
        "deviceGetByPCIBusId": lambda name: device.Device.from_pci_bus_id(name).id,
        "deviceCanAccessPeer": lambda first, second: 0,
        "deviceGetLimit": _limits.__getitem__,
        "deviceSetLimit": _limits.__setitem__,
        "memGetInfo": lambda: device.Device().mem_info,
        "malloc mallocManaged mallocAsync hostAlloc": _malloc,
        "free freeAsync freeHost": _free,
        "memcpy memcpyAsync": _memcpy,
        "memcpy2D memcpy2DAsync": _memcpy_2d,
        "memset memsetAsync": _memset,
        "pointerGetAttributes": _pointer_attributes,
        "streamCreate streamCreateWithFlags streamCreateWithPriority": (
            lambda *options: streams.new_handle()
        ),
        "streamQuery eventQuery streamIsCapturing": lambda handle: 0,
        "eventCreate eventCreateWithFlags": _create_event,
        "eventDestroy": lambda handle: _events.__delitem__(_event(handle).ptr),
        "eventRecord": lambda handle, stream: _event(handle).record(),
        "eventElapsedTime": lambda start, end: streams.get_elapsed_time(_event(start), _event(end)),
        "deviceSynchronize streamSynchronize streamWaitEvent streamDestroy eventSynchronize": _done,
        "hostRegister hostUnregister memPrefetchAsync memAdvise profilerStart profilerStop": _done,
    }
    return {
        **{name: call for names, call in calls.items() for name in names.split()},
        **{
            prefix + name: number
            for prefix, names in _CONSTANTS.items()
            for number, name in enumerate(names.split())
        },
        **{f"cudaDevAttr{name}": number for name, (number, _) in device.ATTRIBUTES.items()},
        "streamLegacy": streams.LEGACY,
        "streamPerThread": streams.PER_THREAD,
        "eventInterprocess": 4,
        "hostAllocWriteCombined": 4,
        "cudaCpuDeviceId": -1,
        "is_hip": False,
        "_is_hip_environment": False,
        "CUDARuntimeError": CUDARuntimeError,
    }
