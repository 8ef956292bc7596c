"""The functions of `torch.cuda` that ask about the device and its memory."""

from __future__ import annotations

from collections import OrderedDict
from functools import cache
from types import SimpleNamespace
from typing import Any

from lanewise.stand_ins.pytorch.marks import usage
from lanewise.stand_ins.pytorch.streams import check_device


def _memory_info(device: Any = None) -> tuple[int, int]:
    from lanewise.runtime.devices import CPU

    check_device(device)
    return CPU._memory_info()


@cache
def _description() -> SimpleNamespace:
    """It agrees with what `numba.cuda` says of the CPU."""
    from lanewise.cuda.contexts import Gpu
    from lanewise.runtime.devices import CPU

    gpu = Gpu(CPU)
    return SimpleNamespace(
        name=CPU.name,
        gcnArchName=CPU.name,
        major=gpu.COMPUTE_CAPABILITY_MAJOR,
        minor=gpu.COMPUTE_CAPABILITY_MINOR,
        total_memory=_memory_info()[1],
        multi_processor_count=gpu.MULTIPROCESSOR_COUNT,
        max_threads_per_block=gpu.MAX_THREADS_PER_BLOCK,
        max_threads_per_multi_processor=gpu.MAX_THREADS_PER_MULTIPROCESSOR,
        regs_per_multiprocessor=gpu.MAX_REGISTERS_PER_MULTIPROCESSOR,
        shared_memory_per_block=gpu.MAX_SHARED_MEMORY_PER_BLOCK,
        shared_memory_per_block_optin=gpu.MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
        shared_memory_per_multiprocessor=gpu.MAX_SHARED_MEMORY_PER_MULTIPROCESSOR,
        warp_size=gpu.WARP_SIZE,
        L2_cache_size=1 << 20,
        is_integrated=gpu.INTEGRATED,
        is_multi_gpu_board=gpu.MULTI_GPU_BOARD,
        pci_bus_id=gpu.PCI_BUS_ID,
        pci_device_id=gpu.PCI_DEVICE_ID,
        pci_domain_id=gpu.PCI_DOMAIN_ID,
        uuid=gpu.uuid.removeprefix("GPU-"),
    )


def _properties(device: Any = None) -> SimpleNamespace:
    if isinstance(device, int) and device > 0:
        raise AssertionError("Invalid device id")
    check_device(device)
    return _description()


def _capability(device: Any = None) -> tuple[int, int]:
    properties = _properties(device)
    return properties.major, properties.minor


def _allocated(device: Any = None) -> int:
    check_device(device)
    return usage.bytes


def _peak(device: Any = None) -> int:
    check_device(device)
    return usage.peak_bytes


def _reset_peak(device: Any = None) -> None:
    check_device(device)
    usage.peak_bytes = usage.bytes


def _statistics(device: Any = None) -> dict[str, int]:
    """No memory is cached, so what is reserved is what is allocated."""
    counts = {"current": _allocated(device), "peak": _peak(device)}
    sizes = {
        f"{kind}_bytes.all.{when}": count
        for kind in ("active", "allocated", "requested", "reserved")
        for when, count in counts.items()
    }
    return OrderedDict(sizes, num_alloc_retries=0, num_ooms=0)


def _summary(device: Any = None, abbreviated: bool = False) -> str:
    return f"cuda:0 holds {_allocated(device)} bytes of tensors, and held {_peak()} at most\n"


def _use(device: Any = None) -> None:
    """To wait for the one device, or to choose it, there is nothing to do."""
    check_device(device)
    usage.begin()


def _switch_to(index: int) -> int:
    """Returns the index to go back to."""
    check_device(index)
    return 0 if index >= 0 else -1


def _no_effect(*args: Any, **kwargs: Any) -> None:
    """For caches, limits and profilers, which this device does not have."""


MEMORY = {
    **dict.fromkeys("memory_allocated memory_reserved memory_cached".split(), _allocated),
    **dict.fromkeys("max_memory_allocated max_memory_reserved max_memory_cached".split(), _peak),
    **dict.fromkeys(
        "reset_peak_memory_stats reset_max_memory_allocated reset_max_memory_cached".split(),
        _reset_peak,
    ),
    **dict.fromkeys(
        "empty_cache reset_accumulated_memory_stats set_per_process_memory_fraction".split(),
        _no_effect,
    ),
    **dict.fromkeys(("mem_get_info", "get_memory_info"), _memory_info),
    "memory_stats": _statistics,
    "memory_summary": _summary,
    "get_allocator_backend": lambda: "native",
}
MEMBERS = {
    "is_available": lambda: True,
    "is_initialized": lambda: usage.has_begun and not usage.is_forked,
    "_is_in_bad_fork": lambda: usage.is_forked,
    "device_count": lambda: 1,
    **dict.fromkeys(("current_device", "current_device_index"), lambda: 0),
    **dict.fromkeys("init synchronize set_device set_device_index".split(), _use),
    **dict.fromkeys(("_exchange_device", "_maybe_exchange_device"), _switch_to),
    "get_device_properties": _properties,
    "get_device_name": lambda device=None: _properties(device).name,
    "get_device_capability": _capability,
    "get_arch_list": lambda: ["sm_{}{}".format(*_capability())],
    "is_bf16_supported": lambda including_emulation=True: including_emulation,
    "is_tf32_supported": lambda: False,
    "can_device_access_peer": lambda device, peer_device: False,
    **dict.fromkeys("ipc_collect _sleep".split(), _no_effect),
}
NVTX = {
    **dict.fromkeys("range_push range_pop range_start".split(), lambda *message: 0),
    **dict.fromkeys("range_end mark".split(), _no_effect),
}
PROFILER = dict.fromkeys(("start", "stop"), _no_effect)
