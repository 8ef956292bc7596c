"""Launches with host arrays on a device that cannot reach them: they are copied in and back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lanewise import _native
from lanewise.backends.device import LEGACY_STREAM, UNKNOWN_STREAM, Bytes, Device, Executable
from lanewise.language.types import ArrayType
from lanewise.runtime.launch.arguments import Argument
from lanewise.runtime.storage import layout as layouts
from lanewise.runtime.storage.allocation import Allocation
from lanewise.runtime.storage.layout import NDArray

_ALIGNMENT = 16  # A copy is as aligned as its original, up to this.

# Of another library's array: its stream, whether it is read-only, and what keeps it alive.
Foreign = tuple[int, bool, object]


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
        device._write(
            block.handle, lead, _native.bytes_at(region.start, size, False, region), stream
        )
        for n, host in region.arrays.items():
            offset = lead + _native.address_of(host) - region.start
            pointers[n] = device._pointer(block.handle, offset)
            copies.append((host, block, offset))
    words: list[Any] = []
    for n, leaf in enumerate(leaves):
        words += [pointers[n], *leaf.words[1:]] if n in pointers else leaf.words
    foreign = [
        (leaf.producer_stream, is_read_only(leaf), leaf.source)
        for leaf in leaves
        if leaf.producer_stream is not None
    ]
    if foreign:
        has_own = bool(hosts) or sum(leaf.device is not None for leaf in leaves) > len(foreign)
        launch_with_foreign(executable, launcher, words, device, foreign, has_own)
    else:
        executable.launch(launcher, words)
    for host, block, offset in copies:
        if host.flags.writeable:
            read_items(np.asarray(host), host, device, (block.handle, offset), stream)


def is_read_only(leaf: Argument) -> bool:
    return isinstance(leaf.type, ArrayType) and leaf.type.readonly


def launch_with_foreign(
    executable: Executable,
    launcher: _native.Launcher,
    words: Sequence[Any],
    device: Device,
    foreign: Sequence[Foreign],
    has_own_arrays: bool,
) -> None:
    """A read-only array on an unknown stream needs no wait after the launch, only to stay alive."""
    streams, kept = set(), []
    for stream, is_only_read, owner in foreign:
        if stream == UNKNOWN_STREAM and is_only_read:
            kept.append(owner)
            stream = LEGACY_STREAM
        streams.add(stream)
    device._launch_for_producers(executable, launcher, words, streams, has_own_arrays)
    if kept:
        device._keep_until_done(kept, launcher.stream)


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
    host: NDArray,
    layout: NDArray,
    device: Device,
    place: tuple[int, int],
    stream: Any,
    may_overlap: bool = False,
) -> None:
    """Writes only the items of `host`: the gaps between them may be another thread's."""
    handle, offset = place
    if host.dtype == layout.dtype and layouts.same_order(host, layout):
        (device._start_read if may_overlap else device._read)(
            bytes_of(host), handle, offset, stream
        )
        return
    low, high = layouts.span_of(layout)
    memory = np.empty(high - low, np.uint8)
    device._read(memory, handle, offset + low, stream)
    host[...] = np.ndarray(layout.shape, layout.dtype, memory, -low, layout.strides)
