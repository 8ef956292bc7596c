"""CUDA's kinds of memory, for a GPU that is named as elsewhere, or is the current device."""

from __future__ import annotations

from lanewise.backends.cuda import resources
from lanewise.backends.device import DLPACK_CUDA, Device
from lanewise.runtime.devices import as_device


class _OnGpu(resources.DeviceMemory):
    def __init__(self, device: Device | str | None = None) -> None:
        gpu = as_device(device)
        if gpu._dlpack_device[0] != DLPACK_CUDA:
            raise ValueError(f"{type(self).__name__} needs a CUDA device, and {gpu} is not one")
        super().__init__(gpu)  # type: ignore[arg-type]


class CudaResource(_OnGpu):
    """Device memory from `cuMemAlloc`. Freeing it waits for the GPU."""

    __module__ = "lanewise.memory"


class CudaAsyncResource(_OnGpu, resources.StreamOrderedMemory):
    """Device memory that is allocated and freed in stream order, with no waiting."""

    __module__ = "lanewise.memory"


class ManagedResource(_OnGpu, resources.ManagedMemory):
    """Managed memory, whose pages move to whichever side touches them."""

    __module__ = "lanewise.memory"


class PinnedResource(_OnGpu, resources.PinnedMemory):
    """Page-locked host memory. It serves arrays on the CPU, and makes their copies faster."""

    __module__ = "lanewise.memory"
