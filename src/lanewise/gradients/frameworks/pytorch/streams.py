"""Puts the tape's own work on PyTorch's current streams, so that it need not wait for a GPU."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import AbstractContextManager, ExitStack, nullcontext

import torch

from lanewise.backends.device import Device
from lanewise.runtime.interop.pytorch import tensor_of
from lanewise.runtime.storage.view import DeviceView


class Streams:
    """Of the GPUs on which a run has had tensors. PyTorch may know nothing of the others."""

    def __init__(self) -> None:
        self._gpus: set[Device] = set()

    def note(self, arrays: Iterable[DeviceView | None]) -> None:
        for array in arrays:
            if array is not None and array._host is None and tensor_of(array._layout) is not None:
                self._gpus.add(array.device)

    def current(self) -> AbstractContextManager[object]:
        """Takes effect at once. The function may change streams, so each step asks again."""
        if not self._gpus:
            return nullcontext()
        with ExitStack() as stack:
            for gpu in self._gpus:
                handle = torch.cuda.current_stream(gpu._dlpack_device[1]).cuda_stream
                stack.enter_context(gpu._on_stream(handle))
            return stack.pop_all()
