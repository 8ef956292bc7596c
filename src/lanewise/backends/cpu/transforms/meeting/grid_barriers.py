"""Keeps a kernel in lanes across a barrier of the whole grid.

Each block has scratch memory of its own. It returns at the barrier, and `native/scheduler.c` enters
it again when all blocks have got that far.
"""

from __future__ import annotations

from lanewise import ir
from lanewise.backends.cpu.transforms.meeting.resumption import Pieces, Resumer
from lanewise.backends.cpu.transforms.spills import fill
from lanewise.ir.walk import contains, operations
from lanewise.passes import driver
from lanewise.passes.catalogue import Pass

# The stop that a block goes on from. It is 0 at the start, and again at the end.
_PLACE = ir.Allocation(ir.SHARED, 4, is_spill=True)


def as_block_barriers(kernel: ir.Function) -> ir.Function:
    """Until the kernel is split, a barrier of the grid counts as one of the block."""

    class Replacer(ir.Rewriter):
        keeps_ranges = True

        def op(self, op: ir.Op) -> None:
            if op.name == "grid_sync":
                self.b.emit("barrier", attr=ir.Hint.WHOLE_GRID)
            else:
                super().op(op)

    return Replacer().run(kernel) if contains(kernel.body, {"grid_sync"}) else kernel


def suspend_blocks(kernel: ir.Function) -> ir.Function:
    """For a kernel that has been split."""
    if not contains(kernel.body, {"grid_sync"}):
        return kernel
    driver.count(Pass.GRID_BARRIERS)
    suspending = ir.Function(kernel.name, kernel.params)
    b = ir.Builder(suspending.body)
    fill(b, _PLACE, ir.I32)  # The runtime finds it at the start of scratch memory, so it is first.
    resumer = Resumer(b, Pieces(kernel.body, {"grid_sync"}, ir.SHARED), _PLACE)
    resumer.copy(can_start=True, finish=lambda: b.leave(resumer.suspended))
    return suspending


def suspends_blocks(kernel: ir.Function) -> bool:
    declared = [op.memory for op in operations(kernel.body) if op.name == "allocate"]
    assert _PLACE not in declared or declared[0] is _PLACE
    return _PLACE in declared
