"""Gives PyTorch, which has just loaded, a "cuda" device."""

from __future__ import annotations

import inspect
import logging
from functools import partial
from typing import Any, NoReturn

import torch
import torch.nn.parallel.comm

from lanewise.stand_ins.importer import lacks
from lanewise.stand_ins.pytorch import (
    device,
    exchange,
    extensions,
    generators,
    gradients,
    marks,
    mixing,
    mode,
    streams,
    tensors,
)
from lanewise.stand_ins.pytorch.patching import Function, around, assign

# They need a real GPU or its libraries.
_MISSING = """
    graph graph_pool_handle make_graphed_callables cudart current_blas_handle use_mem_pool
    caching_allocator_alloc caching_allocator_delete change_current_allocator memory_snapshot
    list_gpu_processes memory_stats_as_nested_dict host_memory_stats device_memory_used memory_usage
    utilization temperature power_draw clock_rate set_sync_debug_mode get_sync_debug_mode
    _compile_kernel
""".split()
_CUDA_VERSION = "12.9"


def _missing(name: str) -> Function:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(lacks(f"torch.cuda.{name}"))

    return refuse


def _refuse_real_cuda() -> NoReturn:
    """PyTorch calls this before it uses a GPU, which means that a call got past the mode."""
    raise NotImplementedError(
        lacks("torch.cuda for this call")
        + ". It needs a real GPU, or comes from a thread that is older than `import torch`"
    )


def _replace_in(modules: list[Any], members: dict[str, Any]) -> None:
    """Each function is one of its own with the old name, because Dynamo keeps a table of them."""
    for name, member in members.items():
        owners = [module for module in modules if name in vars(module)]
        if owners and inspect.isroutine(member):
            member = around(owners[0], name, partial(_instead, member))
        for owner in owners:
            setattr(owner, name, member)


def _instead(function: Function, original: Function, /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


def _scatter(tensor: Any, devices: Any, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
    """For DataParallel. Any device but the one is refused."""
    return tuple(tensor.to(each) for each in devices)


def install() -> None:
    cuda: Any = torch.cuda
    if cuda._lazy_init is _refuse_real_cuda:
        return
    shared = device.MEMBERS | device.MEMORY | streams.MEMBERS
    members = shared | generators.MEMBERS | {name: _missing(name) for name in _MISSING}
    _replace_in([cuda, cuda.memory, cuda.random, cuda.streams, cuda.graphs], members)
    assign(cuda, **tensors.TYPES, _lazy_init=_refuse_real_cuda)
    assign(cuda.CUDAGraph, __new__=_missing("CUDAGraph"))
    assign(cuda.nvtx, **device.NVTX)
    assign(cuda.profiler, **device.PROFILER)
    if accelerator := getattr(torch, "accelerator", None):
        del shared["get_device_capability"]  # This one means something else.
        _replace_in([accelerator], shared)
        assign(accelerator, current_accelerator=lambda check_available=False: torch.device("cuda"))
        _replace_in([torch._C], {"_accelerator_exchangeDevice": cuda._exchange_device})
        _replace_in([torch._C], {"_accelerator_maybeExchangeDevice": cuda._exchange_device})
    assign(torch._C, _get_accelerator=lambda check=None: marks.CUDA)
    assign(torch, Generator=generators.Generator)
    assign(torch.version, cuda=torch.version.cuda or _CUDA_VERSION)
    # With a version of CUDA, this module says on import that Triton is missing.
    logging.getLogger("torch.utils.flop_counter").addFilter(lambda r: "triton" not in str(r.msg))
    assign(torch.backends.cuda, is_built=lambda: True)
    assign(torch.backends.cudnn, is_acceptable=lambda tensor: False)
    assign(torch.nn.parallel.comm, scatter=_scatter)
    assign(torch.nn.parallel._functions, _get_stream=streams.current_stream)
    around(torch._C, "_group_tensors_by_device_and_dtype", mixing.group_by_device)
    for part in (tensors, exchange, gradients, extensions, mode):
        part.install()
