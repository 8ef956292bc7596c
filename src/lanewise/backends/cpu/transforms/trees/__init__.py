"""Makes the steps of a tree in shared memory dense, where they use every other thread or cell.

That is interleaved addressing in a reduction, and both sweeps of a work-efficient scan. All indices
must follow from the thread's place alone, as they do once the loop over steps is unrolled.
"""

from __future__ import annotations

from lanewise import ir
from lanewise.backends.cpu.planning.plan import Plan
from lanewise.backends.cpu.transforms.members import with_absentees
from lanewise.backends.cpu.transforms.trees.cells import pack_cells
from lanewise.backends.cpu.transforms.trees.threads import pack_threads
from lanewise.ir.ops import SYNC
from lanewise.ir.walk import operations


def pack_trees(kernel: ir.Function, plan: Plan) -> ir.Function:
    """For a kernel that has just been split."""
    block, ops = plan.assumptions.block, list(operations(kernel.body))
    has_cells = any(op.name == "store" and op.args[0].type is ir.SHARED for op in ops)
    waits = any(op.name in SYNC - {"shuffle", "ballot", "warp_sync"} for op in ops)
    if not block or block[1:] != (1, 1) or plan.axis != 0 or not has_cells or waits:
        return kernel
    kernel = pack_threads(kernel, block)
    return kernel if with_absentees(kernel) else pack_cells(kernel, block)
