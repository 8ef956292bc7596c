"""Copies to, from and within a device that is not the host, for any strides."""

from __future__ import annotations

import math
from functools import cache
from typing import Any

import numpy as np

from lanewise.backends.device import DLPACK_CUDA
from lanewise.language.simt.threads import grid, gridsize
from lanewise.runtime.kernel import Kernel
from lanewise.runtime.launch.staging import bytes_of, read_items
from lanewise.runtime.storage import layout as layouts
from lanewise.runtime.storage.layout import NDArray
from lanewise.runtime.storage.view import DeviceView, allocate, wrap

_CHEAP_GAPS = 1 << 16  # Bytes that are quicker to fetch than to skip with a kernel.
_BLOCK, _MAX_BLOCKS = 128, 1 << 14


def download(array: DeviceView, stream: Any, into: NDArray | None = None) -> NDArray:
    """The items in a new compact NumPy array, or in `into`, which has the same shape."""
    layout = array._layout
    host = np.empty(array.shape, array.dtype, layouts.order_of(layout)) if into is None else into
    if not host.flags.writeable:
        raise ValueError("the destination is read-only")
    if not array.nbytes:
        return host
    if array.alloc_size > 2 * array.nbytes + _CHEAP_GAPS:
        return download(_compact_copy(array, layouts.order_of(layout), stream), stream, host)
    read_items(host, layout, array.device, array._place, stream, may_overlap=into is not None)
    return host


def assign(target: DeviceView, value: Any, stream: Any) -> None:
    """`target[...] = value`, where that is a view or anything that NumPy can assign."""
    if not target._layout.flags.writeable:
        raise ValueError("assignment destination is read-only")
    if isinstance(source := value, DeviceView):
        is_near = str(source.device) == str(target.device)
        if is_near and source.dtype == target.dtype:
            return _copy(target, source, stream)
        value = source._host
        if value is None:
            value = download(source, source._on(stream if is_near else None))
    order = layouts.order_of(target._layout)
    host = np.asarray(value, target.dtype, order)
    broadcast(host, target.shape)
    if not target.nbytes:
        return
    if host.size == target.size and layouts.is_compact(target._layout):
        target.device._write(*target._place, bytes_of(host), stream)
    elif host.size == 1 and (pattern := _pattern(host.tobytes(), target)):
        target.device._fill(*target._place, target.nbytes, pattern, stream)
    else:
        source = allocate(DeviceView, host.shape, host.dtype, target.device, order, stream=stream)
        target.device._write(*source._place, bytes_of(host), stream)
        _copy(target, source, stream)


def _pattern(item: bytes, target: DeviceView) -> bytes | None:
    """What the device can repeat to fill `target` with `item`, if anything."""
    for width in (1, 2, 4) if layouts.is_compact(target._layout) else ():
        if item[:width] * (len(item) // width) == item and _alignment(target) % width == 0:
            return item[:width]
    return None


def _alignment(array: DeviceView) -> int:
    handle, offset = array._place
    return math.gcd(8, handle, offset, array.itemsize, *array.strides)


def broadcast(layout: NDArray, shape: tuple[int, ...]) -> NDArray:
    """Broadcasts as assignment does, which also drops leading axes of one item."""
    while layout.ndim > len(shape) and layout.shape[0] == 1:
        layout = layout[0, ...]
    try:
        return np.broadcast_to(layout, shape, subok=True)
    except ValueError:
        raise ValueError(
            f"could not broadcast input array from shape {layout.shape} into shape {shape}"
        ) from None


def may_overlap(first: DeviceView, second: DeviceView) -> bool:
    if str(first.device) != str(second.device):
        return False
    (a, a_offset), (b, b_offset) = first._place, second._place
    a_low, a_high = layouts.span_of(first._layout)
    b_low, b_high = layouts.span_of(second._layout)
    if a != b and not first.device._is_host and first.device._dlpack_device[0] != DLPACK_CUDA:
        return False  # Its handles are not addresses, which two owners might both cover.
    distance = b + b_offset - a - a_offset
    return a_low < distance + b_high and distance + b_low < a_high


def _copy(target: DeviceView, source: DeviceView, stream: Any) -> None:
    layout = broadcast(source._layout, target.shape)
    if not target.nbytes:
        return
    if may_overlap(target, source):
        source = _compact_copy(source, "C", stream)
        layout = broadcast(source._layout, target.shape)
    _copy_apart(target, DeviceView(layout, source.device, source._handle), stream)


def _compact_copy(array: DeviceView, order: layouts.Order, stream: Any) -> DeviceView:
    copy = allocate(DeviceView, array.shape, array.dtype, array.device, order, stream=stream)
    _copy_apart(copy, array, stream)
    return copy


def _copy_apart(target: DeviceView, source: DeviceView, stream: Any) -> None:
    if layouts.same_order(target._layout, source._layout):
        target.device._copy(*target._place, *source._place, target.nbytes, stream)
        return
    # Items move as unsigned words, so one kernel for each rank serves every dtype.
    word = math.gcd(_alignment(target), _alignment(source))
    axes = [*zip(target.shape, target.strides, source.strides, strict=True)]
    axes.append((target.itemsize // word, word, word))
    axes = sorted((axis for axis in axes if axis[0] > 1), key=lambda axis: abs(axis[1]))
    count = target.nbytes // word
    block = min(_BLOCK, target.device._max_block_threads)
    _kernel()[min(-(-count // block), _MAX_BLOCKS), block, stream](
        *_as_words(target, word),
        *_as_words(source, word),
        count,
        tuple(extent for extent, _, _ in axes),
        tuple(step // word for _, step, _ in axes),
        tuple(step // word for _, _, step in axes),
    )


def _as_words(array: DeviceView, word: int) -> tuple[DeviceView, int]:
    """All the memory that an array spans, and the index there of its first item."""
    handle, offset = array._place
    low, high = layouts.span_of(array._layout)
    shape, dtype = [(high - low) // word], np.dtype(f"u{word}")
    words = wrap(DeviceView, handle, offset + low, shape, [word], dtype, array.device, array)
    return words, -low // word


@cache
def _kernel() -> Kernel:
    def strided_copy(
        target: Any,
        target_start: int,
        source: Any,
        source_start: int,
        count: int,
        extents: tuple[int, ...],
        target_steps: tuple[int, ...],
        source_steps: tuple[int, ...],
    ) -> None:
        for i in range(grid(1), count, gridsize(1)):
            rest, to, origin = i, target_start, source_start
            for axis in range(len(extents)):
                index = rest % extents[axis]
                rest //= extents[axis]
                to += index * target_steps[axis]
                origin += index * source_steps[axis]
            target[to] = source[origin]

    return Kernel(strided_copy, options={"bounds": "unchecked"})
