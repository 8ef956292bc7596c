"""The one device. It answers as `numba.cuda`'s does."""

from __future__ import annotations

import operator
from functools import cache, total_ordering
from typing import Any

from lanewise.cuda.contexts import Gpu
from lanewise.runtime.devices import CPU

# CUDA's runtime names and numbers the attributes so. After the number stands the driver's name,
# by which lanewise knows the value, or else a value that a plain GPU might have.
ATTRIBUTES: dict[str, tuple[int, str | int]] = {
    "MaxThreadsPerBlock": (1, "MAX_THREADS_PER_BLOCK"),
    **{f"MaxBlockDim{axis}": (2 + n, f"MAX_BLOCK_DIM_{axis}") for n, axis in enumerate("XYZ")},
    **{f"MaxGridDim{axis}": (5 + n, f"MAX_GRID_DIM_{axis}") for n, axis in enumerate("XYZ")},
    "MaxSharedMemoryPerBlock": (8, "MAX_SHARED_MEMORY_PER_BLOCK"),
    "TotalConstantMemory": (9, "TOTAL_CONSTANT_MEMORY"),
    "WarpSize": (10, "WARP_SIZE"),
    "MaxPitch": (11, 2**31 - 1),
    "MaxRegistersPerBlock": (12, "MAX_REGISTERS_PER_BLOCK"),
    "ClockRate": (13, 1_000_000),
    "TextureAlignment": (14, 512),
    "GpuOverlap": (15, "GPU_OVERLAP"),
    "MultiProcessorCount": (16, "MULTIPROCESSOR_COUNT"),
    "KernelExecTimeout": (17, "KERNEL_EXEC_TIMEOUT"),
    "Integrated": (18, "INTEGRATED"),
    "CanMapHostMemory": (19, "CAN_MAP_HOST_MEMORY"),
    "ComputeMode": (20, "COMPUTE_MODE"),
    "ConcurrentKernels": (31, "CONCURRENT_KERNELS"),
    "EccEnabled": (32, "ECC_ENABLED"),
    "PciBusId": (33, "PCI_BUS_ID"),
    "PciDeviceId": (34, "PCI_DEVICE_ID"),
    "TccDriver": (35, "TCC_DRIVER"),
    "MemoryClockRate": (36, 1_000_000),
    "GlobalMemoryBusWidth": (37, 64),
    "L2CacheSize": (38, 1 << 20),
    "MaxThreadsPerMultiProcessor": (39, "MAX_THREADS_PER_MULTIPROCESSOR"),
    "AsyncEngineCount": (40, "ASYNC_ENGINE_COUNT"),
    "UnifiedAddressing": (41, "UNIFIED_ADDRESSING"),
    "PciDomainId": (50, "PCI_DOMAIN_ID"),
    "ComputeCapabilityMajor": (75, "COMPUTE_CAPABILITY_MAJOR"),
    "ComputeCapabilityMinor": (76, "COMPUTE_CAPABILITY_MINOR"),
    "MaxSharedMemoryPerMultiprocessor": (81, "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR"),
    "MaxRegistersPerMultiprocessor": (82, "MAX_REGISTERS_PER_MULTIPROCESSOR"),
    "ManagedMemory": (83, "MANAGED_MEMORY"),
    "IsMultiGpuBoard": (84, "MULTI_GPU_BOARD"),
    "PageableMemoryAccess": (88, 0),
    "ConcurrentManagedAccess": (89, "CONCURRENT_MANAGED_ACCESS"),
    "CooperativeLaunch": (95, "COOPERATIVE_LAUNCH"),
    "MaxSharedMemoryPerBlockOptin": (97, "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
    "MaxBlocksPerMultiprocessor": (106, "MAX_BLOCKS_PER_MULTIPROCESSOR"),
    "MemoryPoolsSupported": (115, 1),
}
PCI_BUS_ID = "0000:00:00.0"
INVALID_VALUE, INVALID_DEVICE, INVALID_HANDLE = 1, 101, 400
_ERRORS = {
    INVALID_VALUE: "cudaErrorInvalidValue: invalid argument",
    INVALID_DEVICE: "cudaErrorInvalidDevice: invalid device ordinal",
    INVALID_HANDLE: "cudaErrorInvalidResourceHandle: invalid resource handle",
}


class CUDARuntimeError(RuntimeError):
    def __init__(self, status: int) -> None:
        super().__init__(status)
        self.status = status

    def __str__(self) -> str:
        return _ERRORS.get(self.status, f"CUDA error {self.status}")


def check_device(number: int) -> None:
    if operator.index(number):
        raise CUDARuntimeError(INVALID_DEVICE)


@cache
def attributes() -> dict[str, int]:
    gpu = Gpu(CPU)
    return {
        name: getattr(gpu, source) if isinstance(source, str) else source
        for name, (_, source) in ATTRIBUTES.items()
    }


@total_ordering
class Device:
    """As in CuPy, any number makes one, and only using it shows whether it exists."""

    __module__ = "cupy.cuda.device"

    def __init__(self, device: Any = None) -> None:
        self.id = 0 if device is None else int(device)

    @classmethod
    def from_pci_bus_id(cls, pci_bus_id: str) -> Device:
        if pci_bus_id != PCI_BUS_ID:
            raise CUDARuntimeError(INVALID_DEVICE if ":" in pci_bus_id else INVALID_VALUE)
        return cls(0)

    def use(self) -> Device:
        check_device(self.id)
        return self

    __enter__ = use

    def __exit__(self, *error: object) -> None:
        """It stays current, being the only one."""

    def synchronize(self) -> None:
        check_device(self.id)

    @property
    def attributes(self) -> dict[str, int]:
        check_device(self.id)
        return dict(attributes())

    @property
    def compute_capability(self) -> str:
        return "{ComputeCapabilityMajor}{ComputeCapabilityMinor}".format(**self.attributes)

    @property
    def mem_info(self) -> tuple[int, int]:
        """The host's free and total bytes."""
        check_device(self.id)
        return CPU._memory_info()

    @property
    def pci_bus_id(self) -> str:
        check_device(self.id)
        return PCI_BUS_ID

    @property
    def cublas_handle(self) -> int:
        """Programs only pass such a handle back."""
        return 1

    cusolver_handle = cusolver_sp_handle = cusparse_handle = cublas_handle

    def __int__(self) -> int:
        return self.id

    def __eq__(self, other: object) -> bool:
        return self.id == other.id if isinstance(other, Device) else NotImplemented

    def __lt__(self, other: object) -> bool:
        return self.id < other.id if isinstance(other, Device) else NotImplemented

    def __hash__(self) -> int:
        return self.id

    def __repr__(self) -> str:
        return f"<CUDA Device {self.id}>"


def get_device_id() -> int:
    return 0


def get_compute_capability() -> str:
    return Device().compute_capability


def get_cublas_handle() -> int:
    return Device().cublas_handle


get_cusolver_handle = get_cusolver_sp_handle = get_cusparse_handle = get_cublas_handle


def from_pointer(ptr: int) -> Device:
    return Device()
