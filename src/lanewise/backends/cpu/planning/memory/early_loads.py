"""Loads from shared memory ahead of a branch that neighbouring lanes take differently.

If the load is all that such a branch does besides arithmetic, the branch then becomes a select.
"""

from __future__ import annotations

from collections.abc import Container

from lanewise import ir
from lanewise.backends.cpu.planning.plan import Plan
from lanewise.ir.ops import COSTLY, PURE
from lanewise.ir.walk import defined_in, operations, size, walk
from lanewise.passes import driver
from lanewise.passes.analysis.intervals import exact_range, fits, range_of
from lanewise.passes.analysis.provenance import access_size
from lanewise.passes.catalogue import Pass

_MAX_SIZE = 24
_MAX_DEPTH = 8


def load_before_branches(kernel: ir.Function, plan: Plan) -> ir.Function:
    """It needs the kernel's ranges, and gives the kernel itself if no branch is of that kind."""
    blocks = [s for s in walk(kernel.body) if isinstance(s, ir.Block) and _only_reads(s)]
    if not blocks or plan.width == 1:
        return kernel
    divergent = plan.lane_forms(kernel).usual.divergent
    chosen = {block for block in blocks if block in divergent}

    class Mover(ir.Rewriter):
        def __init__(self) -> None:
            super().__init__()
            self.moved: set[ir.Op] = set()

        def block(self, block: ir.Block) -> None:
            if block in chosen:
                driver.count(Pass.HOIST)
                self.body(ops := list(operations(block.body)))
                self.moved.update(ops)
            super().block(block)

        def op(self, op: ir.Op) -> None:
            if op not in self.moved:
                super().op(op)

    return Mover().run(kernel) if chosen else kernel


def _only_reads(block: ir.Block) -> bool:
    if not block.results or size(block.body) > _MAX_SIZE:
        return False
    statements, inner = walk(block.body), defined_in(block.body)
    if any(isinstance(s, ir.Loop) or (isinstance(s, ir.Block) and s.results) for s in statements):
        return False
    others = [op for op in operations(block.body) if op.name not in PURE or op.name in COSTLY]
    return bool(others) and all(op.name == "load" and _is_inside(op, inner) for op in others)


def _is_inside(load: ir.Op, inner: Container[ir.Value]) -> bool:
    """Whether it stays within its shared array, even for the threads that would skip it."""
    array = ir.made_by(load.args[0], "allocate")
    if not array or array.memory.space is not ir.SHARED or array.memory.size is None:
        return False
    low, high = _unguarded_range(load.args[1], inner, _MAX_DEPTH)
    return low >= 0 and high + access_size(load) <= array.memory.size


def _unguarded_range(value: ir.Value, inner: Container[ir.Value], depth: int) -> ir.Range:
    if value not in inner:
        return range_of(value)
    op, bounds = value.op, None
    if op and depth and op.name in ("add", "sub", "mul", "and", "or", "xor", "shr", "min", "max"):
        operands = [_unguarded_range(arg, inner, depth - 1) for arg in op.args]
        bounds = exact_range(op.name, operands, value.type)
    return bounds if bounds and fits(bounds, value.type) else (value.type.min, value.type.max)
