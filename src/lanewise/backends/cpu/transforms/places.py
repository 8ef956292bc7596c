"""Passes between a thread's global index, and its block's number with its place in that block.

In a kernel with barriers the parts show what the whole block shares, and which threads work.
Any other kernel can ignore its blocks if it uses only the whole.
"""

from __future__ import annotations

from lanewise import ir
from lanewise.ir.ops import BARRIERS, SYNC
from lanewise.ir.walk import contains, operations
from lanewise.passes import driver
from lanewise.passes.analysis.affine import binary_period
from lanewise.passes.analysis.ranges import annotate_ranges
from lanewise.passes.assumptions import Assumptions
from lanewise.passes.catalogue import Pass
from lanewise.passes.transforms.simplify import tidy

_PARTS = frozenset({"thread_idx", "block_idx"})


def join_global_indices(kernel: ir.Function, assumptions: Assumptions) -> ir.Function:
    """For an index that spells the block's size as a constant. The copy has its ranges."""
    shape = assumptions.block or ()
    if not shape or contains(kernel.body, SYNC):
        return kernel
    sums = (op for op in operations(kernel.body) if op.name == "add")
    axes = {op: axis for op in sums if (axis := _axis_of_sum(op, shape)) is not None}

    class Joiner(ir.Rewriter):
        def op(self, op: ir.Op) -> None:
            if op in axes:
                self.bind(op.results, [self.b.coordinate("global_idx", axes[op])])
            else:
                super().op(op)

    if not axes or contains((joined := tidy(Joiner().run(kernel))).body, _PARTS):
        return kernel
    driver.count(Pass.SPECIALISE)
    annotate_ranges(joined, assumptions)
    return joined


def _axis_of_sum(total: ir.Op, shape: tuple[int, ...]) -> int | None:
    """The axis whose global index it is."""
    for first, second in (total.args, total.args[::-1]):
        start, place = ir.made_by(first, "mul"), ir.made_by(second, "thread_idx")
        if start and place and start.args[1] is ir.const(ir.I64, shape[place.axis]):
            block = ir.made_by(start.args[0], "block_idx")
            if block and block.axis == place.axis:
                return place.axis
    return None


def split_global_indices(kernel: ir.Function, assumptions: Assumptions) -> ir.Function:
    """The copy has its ranges."""
    shape = assumptions.block or ()
    if not shape or not contains(kernel.body, BARRIERS):
        return kernel
    parts = {op: part for op in operations(kernel.body) if (part := _part_that_counts(op, shape))}

    class Splitter(ir.Rewriter):
        def op(self, op: ir.Op) -> None:
            if op not in parts:
                super().op(op)
                return
            driver.count(Pass.SPECIALISE)
            b, (name, axis) = self.b, parts[op]
            part = b.coordinate(name, axis)
            if name == "block_idx":
                part = b.op("mul", part, shape[axis])
            self.bind(op.results, [part if op.name == "sub" else b.op(op.name, part, op.args[1])])

    if not parts:
        return kernel
    split = tidy(Splitter().run(kernel))
    annotate_ranges(split, assumptions)
    return split


def _part_that_counts(op: ir.Op, shape: tuple[int, ...]) -> tuple[str, int] | None:
    """The coordinate that alone decides an operation on a global index, and its axis."""
    if op.name not in ("sub", "floordiv", "shr", "mod", "and"):
        return None
    if not (index := ir.made_by(op.args[0], "global_idx")):
        return None
    other, axis = op.args[1], index.axis
    if op.name == "sub":
        place = ir.made_by(other, "thread_idx")
        return ("block_idx", axis) if place and place.axis == axis else None
    is_division = op.name in ("floordiv", "mod")
    period = other.value if is_division and isinstance(other, ir.Const) else binary_period(op)
    if period <= 0:
        return None
    if op.name in ("mod", "and"):
        return ("thread_idx", axis) if shape[axis] % period == 0 else None
    return ("block_idx", axis) if period % shape[axis] == 0 else None
