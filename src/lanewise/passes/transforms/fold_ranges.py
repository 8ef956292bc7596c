"""Folds the wraps, checks and tests that ranges decide, and the block's known shape."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise import ir
from lanewise.ir.ops import PURE
from lanewise.ir.walk import operations
from lanewise.passes import driver
from lanewise.passes.analysis.ranges import Ranges
from lanewise.passes.assumptions import Assumptions
from lanewise.passes.catalogue import Pass


def fold_ranges(function: ir.Function, assumptions: Assumptions) -> ir.Function:
    """Gives the function itself if ranges decide nothing."""
    ranges = Ranges(function, assumptions)
    decides_break = any(jump.condition is not known for jump, known in ranges.decided.items())
    if not (ranges.simpler or ranges.passing or decides_break):
        return function
    driver.count(Pass.RANGES)

    class Replacer(ir.Rewriter):
        def op(self, op: ir.Op) -> None:
            if op.results and op.name in PURE and (simpler := ranges.simpler.get(op.results[0])):
                self.values[op.results[0]] = self.value(simpler)
            elif op not in ranges.passing:
                super().op(op)

        def leave(self, jump: ir.Break) -> None:
            condition = ranges.decided.get(jump) or self.value(jump.condition)
            self.b.leave(self.blocks[jump.target], self.mapped(jump.args), condition)

        def bind(self, old: Sequence[ir.Value], new: Sequence[ir.Value]) -> None:
            super().bind(old, [ranges.simpler.get(*pair) for pair in zip(old, new, strict=True)])

    return Replacer().run(function)


def specialise_block(function: ir.Function, block: tuple[int, ...]) -> ir.Function:
    class Specialiser(ir.Rewriter):
        def op(self, op: ir.Op) -> None:
            if op.name == "block_dim":
                self.values[op.results[0]] = ir.const(ir.I64, block[op.axis])
                driver.count(Pass.SPECIALISE)
            elif op.name == "thread_idx" and block[op.axis] == 1:
                self.values[op.results[0]] = ir.const(ir.I64, 0)
            else:
                super().op(op)

    ops = operations(function.body)
    applies = any(
        op.name == "block_dim" or (op.name == "thread_idx" and block[op.axis] == 1) for op in ops
    )
    return Specialiser().run(function) if applies else function
