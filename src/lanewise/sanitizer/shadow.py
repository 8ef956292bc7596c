"""Lays out the shadow memory of one launch."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence, Set
from typing import Any, NamedTuple

import numpy as np

from lanewise import ir
from lanewise.passes.analysis.provenance import Provenance
from lanewise.runtime.storage import layout as layouts
from lanewise.sanitizer import native, unwritten
from lanewise.sanitizer.native import Space


class Memory(NamedTuple):
    """An argument or a declared array, as this launch has it."""

    name: str
    space: Space
    address: int  # 0 for a declared array.
    shape: Sequence[int]
    strides: Sequence[int]
    dtype: np.dtype[Any]

    @property
    def span(self) -> tuple[int, int]:
        """Its lowest address, and the one past its highest."""
        low, high = layouts.span(self.shape, self.strides, self.dtype.itemsize)
        return self.address + low, self.address + high

    def index_of(self, address: int) -> tuple[int, ...] | None:
        """The element that holds this byte, if one does."""
        rest, index = address - self.span[0], [0] * len(self.shape)
        for axis in sorted(range(len(index)), key=lambda axis: -abs(self.strides[axis])):
            last, stride = self.shape[axis] - 1, self.strides[axis]
            steps = min(max(rest, 0) // abs(stride), last) if stride else 0
            rest -= steps * abs(stride)
            index[axis] = last - steps if stride < 0 else steps
        return tuple(index) if 0 <= rest < self.dtype.itemsize else None


def declared_memory(memory: ir.Allocation, dynamic_bytes: int) -> Memory:
    dtype = np.dtype(np.uint8) if memory.dtype is None else memory.dtype
    size = dynamic_bytes if memory.size is None else memory.size
    has_shape = memory.size is not None and memory.dtype is not None
    shape = memory.shape if has_shape else (size // dtype.itemsize,)
    strides = layouts.compact_strides(shape, dtype.itemsize)
    space = Space.SHARED if memory.space is ir.SHARED else Space.LOCAL
    return Memory(memory.name or f"{memory.space} array", space, 0, shape, strides, dtype)


def _field_alignment(dtype: np.dtype[Any]) -> int:
    """What divides the offset of every number in an element."""
    fields = (dtype.base.fields or {}).values()
    inner = (math.gcd(field[1], _field_alignment(field[0])) for field in fields)
    return math.gcd(dtype.base.itemsize, *inner)


class Shadow:
    """`objects` is the runtime's table, and `watched` those whose reads matter."""

    def __init__(
        self, provenance: Provenance, memories: dict[int, Memory], blocks: int, threads: int
    ) -> None:
        self._is_cooperative = "grid_sync" in provenance.names
        blocks = blocks if self._is_cooperative else 1  # Those alive at once.
        self.objects = (native.Object * provenance.count)()
        self.watched = set(provenance.written)
        self.buffers: list[np.ndarray[Any, Any]] = []
        self._provenance = provenance
        self._memories = {n: memory for n, memory in memories.items() if provenance.sizes[n]}
        copies = {Space.GLOBAL: 1, Space.SHARED: blocks, Space.LOCAL: blocks * threads}
        for group in self._overlapping():
            self._place(group, copies[memories[group[0]].space])

    def _overlapping(self) -> Iterator[list[int]]:
        dynamic = self._provenance.dynamic
        if used := sorted(dynamic & self._memories.keys()):
            yield used
        group: list[int] = []
        end = 0
        for n, memory in sorted(self._memories.items(), key=lambda item: item[1].span):
            if memory.space is Space.GLOBAL:
                start, stop = memory.span
                if group and start >= end:
                    yield group
                    group = []
                group.append(n)
                end = max(end, stop)
            elif n not in dynamic:
                yield [n]
        if group:
            yield group

    def _pitch(self, group: list[int], start: int) -> int:
        """The bytes that a cell stands for: the most that tells all different accesses apart."""
        memories = [self._memories[n] for n in group]
        sizes = set().union(*(self._provenance.sizes[n] for n in group))
        steps = [memory.address - start for memory in memories]
        steps += [s for m in memories for n, s in zip(m.shape, m.strides, strict=True) if n > 1]
        spacing, size = math.gcd(*steps), max(sizes)
        takes_whole_elements = len(sizes) == 1 and all(m.dtype.itemsize == size for m in memories)
        if takes_whole_elements and spacing % size == 0:
            return spacing or size
        return math.gcd(spacing, *sizes, *(_field_alignment(m.dtype) for m in memories))

    def _place(self, group: list[int], copies: int) -> None:
        spans = [self._memories[n].span for n in group]
        start, stop = min(span[0] for span in spans), max(span[1] for span in spans)
        space = self._memories[group[0]].space
        pitch = self._pitch(group, start)
        # The runtime divides by the pitch exactly: a shift, then the inverse of its odd part.
        shift = (pitch & -pitch).bit_length() - 1
        common = native.Object(
            space=space,
            shift=shift,
            inverse=pow(pitch >> shift, -1, 2**64),
            cells=-((start - stop) // pitch),
            group=group[0],
            pitch=pitch,
            width=min(pitch, *(size for n in group for size in self._provenance.sizes[n])),
            start=start,
        )
        can_change = space is not Space.GLOBAL or not self._provenance.written.isdisjoint(group)
        if can_change:
            self._allocate(common, group, copies)
        for n, span in zip(group, spans, strict=True):
            self.objects[n] = common
            own, address = self.objects[n], self._memories[n].address
            own.bias = address - start
            own.lowest_offset, own.end_offset = span[0] - address, span[1] - address
            flags = unwritten.flags(*span) if space is Space.GLOBAL else None
            if flags is not None:
                self.buffers.append(flags)
                own.unwritten = flags.ctypes.data - own.lowest_offset
            if can_change or own.unwritten:
                self.watched.add(n)
            if self._is_plain(own) and max(self._provenance.sizes[n]) <= pitch:
                own.plain_cells = own.cells

    def _allocate(self, common: native.Object, group: list[int], copies: int) -> None:
        each = native.LOCAL_CELL_BYTES if common.space == Space.LOCAL else native.CELL_BYTES
        common.plane = common.cells * copies
        common.shadow = self._zeros(common.plane * each)

    def _is_plain(self, own: native.Object) -> bool:
        """Whether an access of one cell may take the runtime's short path."""
        is_reused = own.space == Space.SHARED and not self._is_cooperative
        return bool(own.shadow and not own.unwritten and (own.space == Space.GLOBAL or is_reused))

    def _zeros(self, nbytes: int) -> int:
        """The system commits a page only when it is written."""
        try:
            self.buffers.append(np.zeros(nbytes, np.uint8))
        except (MemoryError, ValueError):
            raise MemoryError(
                f"the sanitizer needs {nbytes} bytes of shadow memory for one array; "
                "check a smaller launch"
            ) from None
        return self.buffers[-1].ctypes.data


class ScreenShadow(Shadow):
    """Only the `restored` objects get room for their old values."""

    def __init__(
        self, provenance: Provenance, memories: dict[int, Memory], restored: Set[int]
    ) -> None:
        self._restored = restored
        super().__init__(provenance, memories, blocks=1, threads=1)

    def _allocate(self, common: native.Object, group: list[int], copies: int) -> None:
        if common.space == Space.GLOBAL:  # The workers keep the rest to themselves.
            common.shadow = self._zeros(-(-common.cells // native.LINE_CELLS) * native.LINE_BYTES)
            if not self._restored.isdisjoint(group):
                common.backup = self._zeros(common.cells * common.width)

    def _is_plain(self, own: native.Object) -> bool:
        return bool(own.space != Space.LOCAL)
