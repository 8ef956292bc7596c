"""The mark on the storage of a "cuda" tensor, and the count of marked bytes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from lanewise import system

HOST, DEVICE = 1, 2  # Bits of what `places` gives.
CPU, CUDA = torch.device("cpu"), torch.device("cuda", 0)
_PLAIN = frozenset((Tensor, torch.nn.Parameter))
_WITHOUT_TENSORS = frozenset((int, float, bool, str, slice, type(None), torch.dtype, torch.Size))
_core: Any = torch._C
unobserved = _core.DisableTorchFunction


class Usage:
    """What this process has done with the device."""

    def __init__(self) -> None:
        self.has_begun = self.is_forked = False
        self.bytes = self.peak_bytes = 0
        self.on_beginning: list[Callable[[], object]] = []

    def begin(self) -> None:
        if self.is_forked:
            raise RuntimeError(
                "Cannot re-initialize CUDA in forked subprocess. A GPU does not survive a fork, "
                "so use the 'spawn' start method"
            )
        self.has_begun = True
        while self.on_beginning:
            self.on_beginning.pop()()

    def note_fork(self) -> None:
        self.is_forked = self.has_begun


usage = Usage()
system.in_forked_child(usage.note_fork)


class _Mark(int):
    """The bytes that a storage adds to the count. PyTorch keeps it as long as the storage."""

    __slots__ = ()

    def __del__(self, usage: Usage = usage) -> None:  # Globals may be gone at exit.
        usage.bytes -= self


torch.UntypedStorage._cuda_mark = None  # type: ignore[attr-defined]


def storage_of(tensor: Tensor) -> Any:
    if type(tensor) in _PLAIN:
        try:
            return tensor.untyped_storage()
        except RuntimeError:
            pass
    with unobserved():
        while _core._functorch.is_functorch_wrapped_tensor(tensor):
            tensor = _core._functorch.get_unwrapped(tensor)
        if tensor.is_mkldnn:
            return torch.empty(0).untyped_storage()  # It has none, and exists only on the CPU.
        if tensor.layout in (torch.strided, torch.jagged):
            return tensor.untyped_storage()
        with _core._DisableFuncTorch(), torch.no_grad():
            return (tensor._values() if tensor.is_sparse else tensor.values()).untyped_storage()


def is_on_device(tensor: Tensor) -> bool:
    try:  # This is the hottest path, so it saves a call.
        storage = tensor.untyped_storage() if type(tensor) in _PLAIN else storage_of(tensor)
    except RuntimeError:
        storage = storage_of(tensor)
    return storage._cuda_mark is not None  # type: ignore[union-attr]


def mark_storage(storage: Any, is_borrowed: bool = False) -> None:
    if storage._cuda_mark is None:
        size = 0 if is_borrowed else storage.nbytes()
        size = size if type(size) is int else 0  # A tracer's is symbolic.
        storage._cuda_mark = _Mark(size)
        usage.bytes += size
        if usage.bytes > usage.peak_bytes:
            usage.peak_bytes = usage.bytes


def marked(result: Any) -> Any:
    """Puts the tensors of a result on the device. None may share memory with the host's."""
    if isinstance(result, Tensor):
        if (storage := storage_of(result))._cuda_mark is None:
            mark_storage(storage)
    elif isinstance(result, (tuple, list)):
        for tensor in tensors_in(result):
            mark_storage(storage_of(tensor))
    return result


def marked_unless_given(result: Any, arguments: Iterable[Any]) -> Any:
    """As `marked`, but views of the arguments stay where they are."""
    given = [storage_of(tensor) for tensor in tensors_in(arguments)]
    for tensor in tensors_in([result]):
        storage = storage_of(tensor)
        if not any(storage is other for other in given):
            mark_storage(storage)
    return result


def tensors_in(values: Iterable[Any]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, (tuple, list)):
            yield from tensors_in(value)
        elif isinstance(value, dict):
            yield from tensors_in(value.values())


def places(values: Iterable[Any]) -> int:
    """Where the tensors among some arguments are: HOST, DEVICE, both or neither."""
    found = 0
    for value in values:
        if type(value) in _WITHOUT_TENSORS:
            continue
        if isinstance(value, Tensor):
            found |= DEVICE if is_on_device(value) else HOST
        elif isinstance(value, (tuple, list)):
            found |= places(value)
    return found


def names_cuda(device: Any) -> bool:
    """Whether a `device` argument means the GPU. Raises if it means one that is not there."""
    if device is CUDA:
        return True
    with unobserved():
        is_number = hasattr(device, "__index__")
        named = torch.device("cuda", device) if is_number else torch.device(device)
    if named.type == "cuda" and named.index:
        raise getattr(torch, "AcceleratorError", RuntimeError)(
            f"CUDA error: invalid device ordinal. There is no {named}: lanewise plays one GPU"
        )
    return named.type == "cuda"
