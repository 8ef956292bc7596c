"""The ways in which a gang can load and store."""

from __future__ import annotations

from enum import Enum, auto
from typing import NamedTuple

from lanewise import ir
from lanewise.passes.analysis.affine import USUAL_ITEM_SIZE, Form

SCRATCH_PADDING = 512  # LW_SCRATCH_PADDING in native/launch.h.
CHUNK_BYTES = 16  # What one lane moves at once: the unit within which shuffles are cheap.


class Pattern(Enum):
    """Where the lanes' elements usually lie."""

    UNIFORM = auto()
    CONTIGUOUS = auto()
    STRIDED = auto()
    GATHER = auto()  # For a store, a scatter.


class Privatisation(NamedTuple):
    """An atomic is put off until the end of `region`, or without one of the worker's items."""

    region: ir.Threads | None
    has_table: bool  # Otherwise all its updates go to one cell.


class Member(NamedTuple):
    op: ir.Op
    position: int  # In bytes from the group's lowest.
    is_sure: bool  # Otherwise a gang tests that it lies there, since its index may have wrapped.


class Group(NamedTuple):
    """Loads, or stores, of neighbouring elements that have one size."""

    members: tuple[Member, ...]  # In program order.
    span: int  # In bytes.
    # The elements from one lane to the next, if whole vectors are shuffled. With 0, each lane
    # moves a chunk of its own, and the chunks are transposed.
    step: int
    spans_check: bool
    is_wanted_whole: (
        bool  # Each thread that reaches the first member touches both ends of the span.
    )


class Permutation(NamedTuple):
    """Memory is cut into windows of one register, and each lane's element has a place in them."""

    positions: tuple[int, ...]  # In elements from the start of the first window.
    lanes: int  # Of a window.

    @property
    def windows(self) -> list[int]:
        """Where those start that hold an element."""
        return sorted({position - position % self.lanes for position in self.positions})


class Table(NamedTuple):
    """A gather from a few elements, which lie `start` bytes into the array."""

    start: ir.Value | None  # It is uniform.
    entry: ir.Value
    length: int


class AccessPlan(NamedTuple):
    pattern: Pattern
    type: ir.Type  # Of one element.
    offsets: Form | None  # In bytes. A gather has none.
    is_interleaved: bool  # The lanes' copies of each element of local memory lie side by side.
    has_narrow_offset: bool
    group: Group | None = None
    permutation: Permutation | None = None
    table: Table | None = None
    may_alternate: bool = False  # A store is likely to be made by every other lane.
    is_streamed: bool = False  # If the array is large.
    prefetch_distance: int = 0  # In bytes, if the array is large.
    prefetch_steps: tuple[ir.Value, ...] = ()  # Uniform factors of that distance.
    privatisation: Privatisation | None = None
    is_on_one_core: bool = False  # So an atomic needs no lock.

    @property
    def is_sparse(self) -> bool:
        """Whether the elements lie too far apart to be worth moving as a vector."""
        is_shuffled = self.shuffled_step or self.permutation or self.table
        return not is_shuffled and not (self.offsets and is_dense(self.offsets, self.type))

    @property
    def shuffled_step(self) -> int:
        return self.group.step if self.group else 0

    @property
    def may_be_grouped(self) -> bool:
        is_scattered = self.pattern in (Pattern.STRIDED, Pattern.GATHER)
        return (
            is_scattered
            and not self.is_interleaved
            and (self.type.is_integer or self.type.is_float)
        )


def is_dense(offsets: Form, type: ir.Type) -> bool:
    return abs(offsets.stride) <= max(type.size, USUAL_ITEM_SIZE)
