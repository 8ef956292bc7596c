"""Where tensors lie. A kernel and the tape know them by that, whatever their storage objects."""

from __future__ import annotations

import bisect
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lanewise import _native
from lanewise.gradients.frameworks.launches import Touched
from lanewise.runtime.arrays.array import Array, viewed
from lanewise.runtime.storage import layout as layouts

Span = tuple[int, int]  # The first address, and the one after the last.
NOWHERE = 0, 0
_DTYPES = {getattr(torch, np.dtype(code).name): np.dtype(code).str for code in "?bhiqBHIQefdFD"}
_MOST_WORK: Any = 10_000  # To decide whether two interleaved tensors share an item.


def span_of(tensor: Tensor) -> Span:
    """CUDA and the host have one space of addresses."""
    if not tensor.numel() or tensor.layout != torch.strided:
        return NOWHERE
    start = tensor.data_ptr()
    if tensor.is_contiguous():
        return start, start + tensor.nbytes
    return start, start + layouts.span(tensor.shape, tensor.stride(), 1)[1] * tensor.element_size()


def span_of_touched(array: Touched) -> Span:
    if array.address is None or not array.layout.size:
        return NOWHERE
    low, high = layouts.span_of(array.layout)
    return array.address + low, array.address + high


def meet(first: Span, second: Span) -> bool:
    return first[0] < second[1] and second[0] < first[1]


class Spans:
    """A set of addresses."""

    def __init__(self) -> None:
        self._edges: list[int] = []  # Starts and ends by turns.

    def add(self, span: Span) -> None:
        if span == NOWHERE:
            return
        left = bisect.bisect_left(self._edges, span[0])
        right = bisect.bisect_right(self._edges, span[1])
        outside = [edge for edge, place in zip(span, (left, right), strict=True) if place % 2 == 0]
        self._edges[left:right] = outside

    def meets(self, span: Span) -> bool:
        place = bisect.bisect_right(self._edges, span[0])
        return place % 2 == 1 or (place < len(self._edges) and self._edges[place] < span[1])


def may_overlap_itself(tensor: Tensor) -> bool:
    """As after `expand` or `unfold`."""
    if tensor.is_contiguous():
        return False
    reach = 0
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride <= reach:
            return True
        reach += stride * (size - 1)
    return False


def share_storage(first: Tensor, second: Tensor) -> bool:
    return bool(torch._C._is_alias_of(first, second))  # type: ignore[attr-defined]


def may_share_items(first: Tensor, second: Tensor) -> bool:
    if not meet(span_of(first), span_of(second)):
        return False
    try:
        return bool(np.shares_memory(_as_array(first), _as_array(second), max_work=_MOST_WORK))
    except np.exceptions.TooHardError:
        return True


def for_launch(arg: Any) -> Any:
    """A plain tensor on the CPU as a NumPy array, with which a launch is far quicker."""
    if type(arg) is not Tensor or not (arg.is_cpu and arg.layout == torch.strided and arg.numel()):
        return arg
    has_state = arg.requires_grad or arg.is_conj() or arg.is_neg()
    return arg if has_state or arg.dtype not in _DTYPES else _as_array(arg, _DTYPES[arg.dtype])


def for_tape(tensor: Tensor) -> Array:
    with torch._C.DisableTorchFunction():
        return viewed(for_launch(tensor))


def _as_array(tensor: Tensor, dtype: Any = None) -> layouts.NDArray:
    """A NumPy array at the tensor's addresses. Off the host it must not be read."""
    (start, end), size = span_of(tensor), tensor.element_size()
    memory = _native.bytes_at(start, end - start, True, tensor.untyped_storage())
    return np.ndarray(
        tensor.shape, dtype or f"V{size}", memory, 0, [n * size for n in tensor.stride()]
    )
