"""What happens to a call that has no rule of its own: check the devices, call, and mark."""

from __future__ import annotations

from functools import lru_cache, partial
from typing import Any

import torch

from lanewise.stand_ins.pytorch import autocast, generators, marks, mixing
from lanewise.stand_ins.pytorch.marks import CPU, DEVICE, marked, places, usage
from lanewise.stand_ins.pytorch.patching import Function

Args = tuple[Any, ...]
Keywords = dict[str, Any]

# cuBLAS has no integers.
_PRODUCTS = frozenset("matmul __matmul__ __rmatmul__ mm bmm mv addmm baddbmm dot".split())
_SPECIAL = generators.RANDOM | _PRODUCTS
_is_autocasting = torch._C._is_any_autocast_enabled


@lru_cache(4096)
def name_of(function: Any) -> str:
    """The same for `torch.add`, `Tensor.add` and `aten.add`. A property's is like `get shape`."""
    name: str = getattr(function, "__name__", "")
    if name in ("__get__", "__set__"):
        descriptor = function.__self__
        return f"{name.strip('_')} {getattr(descriptor, 'fget', descriptor).__name__}"
    return name.partition(".")[0]


def operation(function: Function, args: Args, kwargs: Keywords) -> Any:
    """It runs where its tensors are, unless it is given a device."""
    if kwargs:
        if kwargs.get("device") is not None or kwargs.get("pin_memory"):
            return creation(function, args, kwargs)
        where = places(args) | places(kwargs.values()) if usage.has_begun else 0
        if not where & DEVICE:
            generators.check(kwargs.get("generator"), is_on_device=False)
    else:
        where = places(args) if usage.has_begun else 0
    if where == DEVICE:
        return marked(on_device(function, args, kwargs))
    if not where & DEVICE:
        return function(*args, **kwargs)
    name = name_of(function)
    is_device_work = mixing.is_on_device_when_mixed(name, args, kwargs)
    result = on_device(function, args, kwargs) if is_device_work else function(*args, **kwargs)
    if is_device_work or name.startswith("_foreach_"):
        marks.marked_unless_given(mixing.results_on_device(name, args, result), (args, kwargs))
    return result


def on_device(function: Function, args: Args, kwargs: Keywords) -> Any:
    """Calls the CPU's function as the device would."""
    if usage.is_forked:
        usage.begin()
    name = name_of(function)
    if name in _SPECIAL:
        if name in generators.RANDOM:
            function = partial(generators.drawing, function)
        elif args and not (args[0].is_floating_point() or args[0].is_complex()) and args[0].numel():
            raise NotImplementedError(f'"{name}" not implemented for {args[0].dtype} on CUDA')
    if _is_autocasting():
        return autocast.call(name, function, args, kwargs)
    return function(*args, **kwargs)


def creation(function: Function, args: Args, kwargs: Keywords, model: Any = None) -> Any:
    """A new tensor. Without a `device` it goes where `out` or else `model` is."""
    device, out = kwargs.get("device"), kwargs.get("out")
    if device is None:
        is_cuda = usage.has_begun and places([model if out is None else out]) == DEVICE
    else:
        is_cuda = marks.names_cuda(device)
    if not is_cuda:
        generators.check(kwargs.get("generator"), is_on_device=False)
        if kwargs.get("pin_memory"):
            return pinned(function(*args, **kwargs | {"pin_memory": False}))
        return function(*args, **kwargs)
    if kwargs.get("pin_memory"):
        raise RuntimeError("Only dense CPU tensors can be pinned")
    if out is not None and places([out]) != DEVICE:
        mixing.refuse(name_of(function))
    usage.begin()
    result = on_device(function, args, kwargs if device is None else kwargs | {"device": CPU})
    return marks.marked_unless_given(result, args)


def pinned(tensor: torch.Tensor) -> torch.Tensor:
    marks.storage_of(tensor)._is_pinned = True
    return tensor
