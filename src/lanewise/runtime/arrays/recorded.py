"""While launches are recorded, a copy between arrays is a launch too, so that a tape sees it."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from lanewise.language.simt.threads import grid, gridsize
from lanewise.runtime.arrays.transfer import broadcast, may_overlap
from lanewise.runtime.devices import ScopeChange
from lanewise.runtime.kernel import Kernel
from lanewise.runtime.storage import layout as layouts
from lanewise.runtime.storage.view import DeviceView, allocate

_BLOCK, _MAX_BLOCKS = 256, 1 << 20


def can_assign(target: DeviceView, source: DeviceView) -> bool:
    """Whether a kernel gives just what NumPy's assignment would."""
    kinds = source.dtype.kind + target.dtype.kind
    is_plain = target.dtype.isnative and source.dtype.isnative and target.dtype.kind in "biufcV"
    is_exact = source.dtype == target.dtype or kinds in ("ff", "fc", "cc")
    gpus = {str(each.device) for each in (target, source) if each._host is None}
    return is_plain and is_exact and len(gpus) < 2 and target._layout.flags.writeable


def assign(target: DeviceView, source: DeviceView, stream: Any) -> None:
    layout = broadcast(source._layout, target.shape)
    if may_overlap(target, source):
        assign(
            copy := allocate(DeviceView, source.shape, source.dtype, source.device), source, stream
        )
        source, layout = copy, broadcast(copy._layout, target.shape)
    pair = [(target, target._layout), (source, layout)]
    if layouts.same_order(target._layout, layout):
        pair = [(array, own.reshape(-1, order="A")) for array, own in pair]
    # A launch copies the host's arrays to its device and back.
    args = [
        own if array._host is not None else DeviceView(own, array.device, array._handle)
        for array, own in pair
    ]
    device = source.device if target._host is not None else target.device
    block = min(_BLOCK, device._max_block_threads)
    with ScopeChange(None, device=device, checker=False):
        blocks = min(-(-target.size // block), _MAX_BLOCKS)
        _kernel()[blocks, block, None if device._is_host else stream](*args)


@cache
def _kernel() -> Kernel:
    def copy_items(target: np.ndarray[Any, Any], source: np.ndarray[Any, Any]) -> None:
        for i in range(grid(1), target.size, gridsize(1)):
            target.flat[i] = source.flat[i]

    return Kernel(copy_items, options={"bounds": "unchecked"})
