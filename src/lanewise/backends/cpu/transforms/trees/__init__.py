"""Makes the steps of a tree in shared memory dense, where they use every other thread or cell.

That is interleaved addressing in a reduction, and both sweeps of a work-efficient scan. All indices
must follow from the thread's place alone, as they do once the loop over steps is unrolled.
`last_steps.py` serves a tree whose loop stays.
"""

from __future__ import annotations

from functools import partial

from lanewise import ir
from lanewise.backends.cpu.planning.plan import Plan
from lanewise.backends.cpu.transforms.members import with_absentees
from lanewise.backends.cpu.transforms.trees.cells import pack_cells
from lanewise.backends.cpu.transforms.trees.threads import pack_threads
from lanewise.ir.ops import SYNC
from lanewise.ir.walk import operations
from lanewise.passes.analysis.provenance import access_size
from lanewise.passes.analysis.thread_values import ThreadValues


def pack_trees(kernel: ir.Function, plan: Plan) -> ir.Function:
    """For a kernel that has just been split."""
    block, ops = plan.assumptions.block, list(operations(kernel.body))
    waits = any(op.name in SYNC - {"shuffle", "ballot", "warp_sync"} for op in ops)
    if not block or block[1:] != (1, 1) or plan.axis != 0 or waits:
        return kernel
    if not any(map(partial(_may_be_sparse, ThreadValues(kernel, block)), ops)):
        return kernel
    kernel = pack_threads(kernel, block)
    return kernel if with_absentees(kernel) else pack_cells(kernel, block)


def _may_be_sparse(values: ThreadValues, op: ir.Op) -> bool:
    """A quick test, for a store that skips cells or a remainder that may pick threads."""
    if op.name in ("mod", "and"):
        return op.results[0].type.is_integer and values.row(op.results[0]) is not None
    is_shared_store = op.name == "store" and op.args[0].type is ir.SHARED
    offsets = values.row(op.args[1]) if is_shared_store else None
    return offsets is not None and offsets.size > 1 and offsets[1] - offsets[0] > access_size(op)
