"""Moves the threads' stacks from local memory to one array, when they are too deep.

The grid then runs in batches along x, so that the array need not hold all threads' stacks at once.
"""

from __future__ import annotations

from collections.abc import Sequence

from lanewise import ir
from lanewise.passes.analysis.provenance import access_size


def move_off_chip(adjoint: ir.Function, slots: Sequence[ir.Allocation]) -> tuple[ir.Function, int]:
    """Also gives the bytes for each thread.

    The new parameters are the batch's first block, the blocks of the whole grid, and the array.
    """
    params, starts, total = ir.Parameters(adjoint.params), {}, 0  # type: ignore[arg-type]
    first_block, blocks = (params.declare(ir.I64, ir.Role.SCALAR) for _ in range(2))
    stacks = params.declare(ir.GLOBAL, ir.Role.POINTER)
    params.declare(ir.I64, ir.Role.EXTENT)
    params.declare(ir.I64, ir.Role.LAST_STRIDE)
    for slot in slots:
        starts[slot] = total
        total += (slot.size or 0) + -(slot.size or 0) % 8

    b = ir.Builder([])
    threads = b.product(b.coordinate("block_dim", axis) for axis in range(3))
    block = b.coordinate("block_idx", 2)
    for axis in (1, 0):
        rows = b.op("mul", block, b.coordinate("grid_dim", axis))
        block = b.op("add", rows, b.coordinate("block_idx", axis))
    rank, block_start = b.thread_rank(), b.op("mul", block, total)

    class Mover(ir.Rewriter):
        def op(self, op: ir.Op) -> None:
            declaration = op.args[0].op if op.name in ("load", "store") else None
            if declaration and declaration.memory in starts:
                # The threads of a block have their copies of a cell side by side.
                cell = b.op("add", self.value(op.args[1]), starts[declaration.memory])
                row = b.op("mul", b.op("add", block_start, cell), threads)
                offset = b.op("add", row, b.op("mul", rank, access_size(op)))
                args, types = (
                    [stacks, offset, *self.mapped(op.args[2:])],
                    [v.type for v in op.results],
                )
                self.bind(op.results, b.emit(op.name, args, types, op.attr))
            elif op.name == "grid_dim" and op.axis == 0:
                self.bind(op.results, [blocks])
            elif op.name in ("block_idx", "global_idx") and op.axis == 0:
                width = b.coordinate("block_dim", 0) if op.name == "global_idx" else 1
                before = b.op("mul", first_block, width)
                self.bind(op.results, [b.op("add", b.coordinate(op.name, 0), before)])
            elif op.name != "allocate" or op.memory not in starts:
                super().op(op)

    moved = Mover(b).run(adjoint)
    moved.params = tuple(params)
    return moved, total
