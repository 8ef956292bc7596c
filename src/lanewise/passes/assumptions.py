"""What a compiled variant takes for granted about its launches."""

from __future__ import annotations

from typing import NamedTuple

from lanewise import ir, limits
from lanewise.limits import SMALL


class Assumptions(NamedTuple):
    block: tuple[int, ...] | None = None  # None serves every block shape.
    small_sizes: bool = False  # The grid's threads per axis, and each array's extents and bytes.
    small_integers: bool = False  # Every integer argument fits in an int32.
    separate_arrays: bool = False  # No array that the kernel may write overlaps another argument.
    launched_block: tuple[int, ...] | None = None  # If `block` is its threads, laid out in one row.

    def coordinate_range(self, name: str, axis: int) -> ir.Range:
        fewest, most = (self.block[axis],) * 2 if self.block else (1, limits.MAX_BLOCK[axis])
        fewest_launched = self.launched_block[axis] if self.launched_block else fewest
        room = SMALL // fewest_launched if self.small_sizes else ir.I64.max
        blocks = min(limits.MAX_GRID[axis], room)
        threads = min(blocks * most, SMALL if self.small_sizes else ir.I64.max)
        return {
            "thread_idx": (0, most - 1),
            "block_dim": (fewest, most),
            "block_idx": (0, blocks - 1),
            "grid_dim": (1, blocks),
            "global_idx": (0, threads - 1),
        }[name]

    def parameter_range(self, type: ir.Type, role: ir.Role) -> ir.Range:
        if role is ir.Role.EXTENT:
            return 0, SMALL if self.small_sizes else type.max
        if self.small_integers if role is ir.Role.SCALAR else self.small_sizes:
            return max(type.min, ir.I32.min), min(type.max, ir.I32.max)
        return type.min, type.max
