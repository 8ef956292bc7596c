"""Tensors that come from other libraries, files or processes, or go to them."""

from __future__ import annotations

from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
import torch
import torch.multiprocessing.reductions
import torch.utils.dlpack
from torch import Tensor

from lanewise import _native
from lanewise.runtime.interop import stand_in
from lanewise.runtime.interop.pytorch import TensorOwner, is_plain, tensor_of
from lanewise.runtime.storage.view import DeviceView
from lanewise.stand_ins import capsules
from lanewise.stand_ins.pytorch import marks
from lanewise.stand_ins.pytorch.marks import CPU, is_on_device, marked, names_cuda, usage
from lanewise.stand_ins.pytorch.mode import rule
from lanewise.stand_ins.pytorch.operations import Args, Keywords, creation, name_of
from lanewise.stand_ins.pytorch.patching import Function, around, assign
from lanewise.stand_ins.pytorch.tensors import moved

_DTYPES = {getattr(torch, np.dtype(code).name): np.dtype(code) for code in "?bhilBHILefdFD"}
_BEFORE_PYTORCHS_OWN = 0  # A priority among the handlers of devices in files.


def _cuda_array_interface(tensor: Tensor) -> dict[str, Any]:
    with marks.unobserved():
        if not is_on_device(tensor) or tensor.layout != torch.strided:
            raise AttributeError("only a dense CUDA tensor has a __cuda_array_interface__")
        if tensor.requires_grad:
            raise RuntimeError(
                "Can't get __cuda_array_interface__ on Variable that requires grad; use "
                "`tensor.detach()`"
            )
        size, dtype = tensor.element_size(), _DTYPES.get(tensor.dtype)
        return {
            "typestr": f"<V{size}" if dtype is None else dtype.str,
            "shape": tuple(tensor.shape),
            "strides": None if tensor.is_contiguous() else tuple(n * size for n in tensor.stride()),
            "data": (tensor.data_ptr() if tensor.numel() else 0, False),
            "version": 2,
        }


@stand_in.memory_of.register(Tensor)
def _memory_of(tensor: Tensor) -> Any:
    """What is unusual is left to the interface, which has the messages."""
    with marks.unobserved():
        dtype = _DTYPES.get(tensor.dtype)
        is_usual = type(tensor) is Tensor and not tensor.requires_grad and dtype is not None
        if not (is_usual and is_on_device(tensor) and is_plain(tensor) and tensor.numel()):
            return None
        storage, size = tensor.untyped_storage(), tensor.element_size()
        owner = TensorOwner(tensor, storage)
        memory = _native.bytes_at(storage.data_ptr(), storage.nbytes(), True, owner)
        strides = [stride * size for stride in tensor.stride()]
        return np.ndarray(tensor.shape, dtype, memory, tensor.storage_offset() * size, strides)


def _is_of_device(array: Any) -> bool:
    """Whether another library's array plays a GPU's. One that `lw.zeros` made says "cpu"."""
    if isinstance(array, Tensor):
        return is_on_device(array)
    if isinstance(array, (np.ndarray, list, tuple, int, float)):
        return False
    from lanewise.cuda.device_arrays.numba_arrays import _AsInNumba

    if isinstance(array, DeviceView):
        tensor = tensor_of(array._layout)
        return isinstance(array, _AsInNumba) or (tensor is not None and is_on_device(tensor))
    return capsules.is_of_device(array) or hasattr(array, "__cuda_array_interface__")


def _borrowed(tensor: Tensor) -> Tensor:
    usage.begin()
    marks.mark_storage(marks.storage_of(tensor), is_borrowed=True)
    return tensor


def _view_of(array: Any) -> Tensor:
    if hasattr(array, "__dlpack__") or capsules.is_of_device(array):
        return torch.utils.dlpack.from_dlpack(array)
    from lanewise.runtime.interop.consumer import from_interface

    return _borrowed(
        torch.from_numpy(from_interface(array.__cuda_array_interface__, array)[0]._host)
    )


@rule("tensor as_tensor asarray")
def _from_data(function: Function, args: Args, kwargs: Keywords) -> Any:
    options = dict(kwargs)
    data = args[0] if args else options.pop("obj" if "obj" in options else "data")
    is_from_cuda = _is_of_device(data)
    if is_from_cuda and not isinstance(data, Tensor):
        data = _view_of(data)
        if name_of(function) == "tensor":  # It would warn that it is given a tensor.
            function, options["copy"] = torch.asarray, True
    device: Any = options.get("device")
    to_cuda = is_from_cuda if device is None else names_cuda(device)
    if not to_cuda and not is_from_cuda:
        return creation(function, (data,), options)
    if not to_cuda and torch.device(device).type != "cpu":
        return function(data, **options)
    if to_cuda != is_from_cuda and options.get("copy") is False:
        raise ValueError("can't alias a tensor on one device as a tensor on another")
    usage.begin()
    if isinstance(data, Tensor):
        if name_of(function) != "tensor":  # That always copies.
            data = moved(data, to_cuda)
    elif name_of(function) != "tensor":
        data = function(data, dtype=options.get("dtype")).clone()  # It may be NumPy's memory.
    result = function(data, **options | {"device": CPU})
    return marked(result) if to_cuda else result


@rule("__dlpack__")
def _dlpack(function: Function, args: Args, kwargs: Keywords) -> Any:
    if not is_on_device(args[0]):
        return function(*args, **kwargs)
    return capsules.of_device(function(args[0], **kwargs | {"stream": None}))


def _to_dlpack(original: Function, tensor: Tensor, **options: Any) -> Any:
    capsule = original(tensor, **options)
    return capsules.of_device(capsule) if is_on_device(tensor) else capsule


def _from_dlpack(original: Function, ext_tensor: Any, *, device: Any = None, **options: Any) -> Any:
    is_cuda = _is_of_device(ext_tensor)
    tensor = original(ext_tensor, **options)
    if is_cuda:
        _borrowed(tensor)
    return tensor if device is None else torch.asarray(tensor, device=device, **options)


def _location(storage: Any) -> str | None:
    return "cuda:0" if getattr(storage, "_cuda_mark", None) is not None else None


def _restored(storage: Any, location: str) -> Any:
    """A storage that was just read, so that nothing else uses it."""
    if not (location.startswith("cuda") and names_cuda(location)):
        return None
    usage.begin()
    marks.mark_storage(getattr(storage, "_untyped_storage", storage))
    return storage


def _storage_to_cuda(storage: Any, device: Any = None, non_blocking: bool = False) -> Any:
    location = "cuda" if device is None else f"cuda:{torch.device(device).index or 0}"
    return storage if _location(storage) else _restored(storage.clone(), location)


def _for_another_process(storage: Any) -> Any:
    """It goes through shared memory as the host's does, so both processes see each write."""
    reductions: Any = torch.multiprocessing.reductions
    rebuild, args = reductions.reduce_storage(storage)
    return (_from_another_process, (rebuild, args)) if _location(storage) else (rebuild, args)


def _from_another_process(rebuild: Function, args: Args) -> Any:
    return _restored(rebuild(*args), "cuda")


def install() -> None:
    assign(Tensor, __cuda_array_interface__=property(_cuda_array_interface))
    assign(
        torch,
        to_dlpack=around(torch.utils.dlpack, "to_dlpack", _to_dlpack),
        from_dlpack=around(torch.utils.dlpack, "from_dlpack", _from_dlpack),
    )
    torch.serialization.register_package(_BEFORE_PYTORCHS_OWN, _location, _restored)
    assign(torch.UntypedStorage, cuda=_storage_to_cuda)
    ForkingPickler.register(torch.UntypedStorage, _for_another_process)
