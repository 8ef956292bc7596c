"""The shapes of an operation's results, from a run of its function on fake tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from types import FunctionType
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode, unset_fake_temporarily

from lanewise.gradients.frameworks.launches import Rehearsal
from lanewise.gradients.frameworks.pytorch import packing
from lanewise.runtime.interop.pytorch import example_of, tensor_of
from lanewise.runtime.recording import Recording, Shown
from lanewise.runtime.storage import layout as layouts
from lanewise.runtime.storage.layout import NDArray

Function = Callable[[list[Tensor]], list[Tensor]]


class _OfTensors(Rehearsal):
    def is_unknown(self, layout: NDArray) -> bool:
        return tensor_of(layout) is not None or super().is_unknown(layout)

    def _record_launch(self, launch: Shown, run: Callable[[], None]) -> None:
        """With arrays in place of fake tensors, the kernel is checked and says what it writes."""
        layout, (tensors, integers, floats, constants) = packing.pack((launch.args, launch.kwargs))
        numbers = (list(map(example_of, each)) for each in (integers, floats, constants))
        args, kwargs = packing.unpack(layout, [list(map(self._array_like, tensors)), *numbers])
        super()._record_launch(launch._replace(args=args, kwargs=kwargs), run)

    def _array_like(self, tensor: Tensor) -> Any:
        if not isinstance(tensor, FakeTensor):
            return tensor
        dtype = np.dtype(str(tensor.dtype).removeprefix("torch."))
        strides = [example_of(stride) * dtype.itemsize for stride in tensor.stride()]
        shape = [example_of(size) for size in tensor.shape]
        untouched = np.empty(layouts.span(shape, strides, dtype.itemsize)[1], np.uint8)
        self.add_unknown(untouched)
        return np.ndarray(shape, dtype, untouched, 0, strides)


def rehearse(function: Function, tensors: Sequence[Tensor]) -> list[Tensor]:
    """Results without values. Sizes that are symbols stay so, unless the function needs numbers."""
    is_meta = not any(isinstance(tensor, FakeTensor) for tensor in tensors)
    with Recording(_OfTensors()):
        try:
            with FakeTensorMode() if is_meta else nullcontext():
                results = function([_like(tensor, is_meta) for tensor in tensors])
        except BufferError:  # It has asked for their memory, as `cuda.as_cuda_array` does.
            with unset_fake_temporarily():
                results = function([_zeros_like(tensor, is_meta) for tensor in tensors])
    return [
        torch.empty(result.shape, dtype=result.dtype, device="meta" if is_meta else result.device)
        for result in results
    ]


def with_symbolic_len(function: Callable[..., Any]) -> Callable[..., Any]:
    """Python's `len` must give a number, which would tie a compiled graph to one size."""
    if type(function) is not FunctionType or "len" in function.__globals__:
        return function
    scope = function.__globals__ | {"len": lambda x: x.size(0) if isinstance(x, Tensor) else len(x)}
    copy = FunctionType(function.__code__, scope, None, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _like(tensor: Tensor, is_meta: bool) -> Tensor:
    device = "cpu" if is_meta else tensor.device
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=device)


def _zeros_like(tensor: Tensor, is_meta: bool) -> Tensor:
    device = "cpu" if is_meta else tensor.device
    return torch.zeros([int(size) for size in tensor.shape], dtype=tensor.dtype, device=device)
