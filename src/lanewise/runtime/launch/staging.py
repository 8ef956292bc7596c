"""Launches with host arrays on a device that cannot reach them: they are copied in and back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lanewise import _native
from lanewise.backends.device import Bytes, Device, Executable
from lanewise.runtime.launch.arguments import Argument
from lanewise.runtime.storage import layout as layouts
from lanewise.runtime.storage.allocation import Allocation
from lanewise.runtime.storage.layout import NDArray

_ALIGNMENT = 16  # A copy is as aligned as its original, up to this.


@dataclass
class _Region:
    """Host memory that goes over in one piece, so that arrays that overlap there still do."""

    start: int
    end: int
    arrays: dict[int, NDArray] = field(default_factory=dict)  # By position among the leaves.


def launch(
    executable: Executable, launcher: _native.Launcher, leaves: Sequence[Argument], device: Device
) -> None:
    stream = launcher.stream
    device._check_launch_stream(stream)  # Before a copy hands it to the wrong driver.
    hosts = {n: leaf.host for n, leaf in enumerate(leaves) if leaf.host is not None}
    pointers = dict.fromkeys(hosts, device._pointer(0, 0))  # Empty arrays keep this one.
    copies = []
    for region in _regions(hosts):
        lead = region.start % _ALIGNMENT
        size = region.end - region.start
        # Whole words, since a device may do an atomic on a narrow item through a wider one.
        block = Allocation(lead + size + -(lead + size) % _ALIGNMENT, device, stream)
        device._write(block.handle, lead, _native.bytes_at(region.start, size, False, None), stream)
        for n, host in region.arrays.items():
            offset = lead + _native.address_of(host) - region.start
            pointers[n] = device._pointer(block.handle, offset)
            copies.append((host, block, offset))
    words: list[Any] = []
    for n, leaf in enumerate(leaves):
        words += [pointers[n], *leaf.words[1:]] if n in pointers else leaf.words
    producers = {leaf.producer_stream for leaf in leaves if leaf.producer_stream is not None}
    if producers:
        from lanewise.runtime.interop.consumer import between_producers

        with between_producers(device, stream, producers):
            executable.launch(launcher, words)
    else:
        executable.launch(launcher, words)
    for host, block, offset in copies:
        if host.flags.writeable:
            read_items(np.asarray(host), host, device, (block.handle, offset), stream)


def _regions(hosts: dict[int, NDArray]) -> list[_Region]:
    spans = []
    for n, host in hosts.items():
        low, high = layouts.span_of(host)
        if high > low:
            spans.append((_native.address_of(host) + low, _native.address_of(host) + high, n))
    regions: list[_Region] = []
    for start, end, n in sorted(spans):
        if not regions or start >= regions[-1].end:
            regions.append(_Region(start, end))
        regions[-1].end = max(regions[-1].end, end)
        regions[-1].arrays[n] = hosts[n]
    return regions


def bytes_of(compact: NDArray) -> Bytes:
    address = _native.address_of(compact)
    return _native.bytes_at(address, compact.nbytes, compact.flags.writeable, compact)


def read_items(
    host: NDArray, layout: NDArray, device: Device, place: tuple[int, int], stream: Any
) -> None:
    """Writes only the items of `host`: the gaps between them may be another thread's."""
    handle, offset = place
    if host.dtype == layout.dtype and layouts.same_order(host, layout):
        device._read(bytes_of(host), handle, offset, stream)
        return
    low, high = layouts.span_of(layout)
    memory = np.empty(high - low, np.uint8)
    device._read(memory, handle, offset + low, stream)
    host[...] = np.ndarray(layout.shape, layout.dtype, memory, -low, layout.strides)
