"""Answers a count of all threads, where none can have returned or branched away."""

from __future__ import annotations

import math

from lanewise import ir
from lanewise.ir.ops import BARRIERS
from lanewise.ir.walk import operations
from lanewise.passes import driver
from lanewise.passes.analysis.ranges import annotate_ranges
from lanewise.passes.analysis.uniformity import across_block
from lanewise.passes.assumptions import Assumptions
from lanewise.passes.catalogue import Pass
from lanewise.passes.transforms.simplify import tidy


def answer_head_counts(kernel: ir.Function, assumptions: Assumptions) -> ir.Function:
    """Each collective makes one. The copy has its ranges."""
    votes = (op for op in operations(kernel.body) if op.name == "barrier_count")
    counts = {op for op in votes if op.args[0] is ir.TRUE}
    if not counts or not assumptions.block:
        return kernel
    threads = ir.const(ir.I32, math.prod(assumptions.block))
    partial = across_block(kernel, range(3), ignore_returned=False).partial
    if any(op.name in BARRIERS and op in partial for op in operations(kernel.body)):
        return kernel

    class Answerer(ir.Rewriter):
        def op(self, op: ir.Op) -> None:
            if op not in counts:
                super().op(op)
                return
            driver.count(Pass.SPECIALISE)
            self.b.emit("barrier")
            self.bind(op.results, [threads])

    answered = tidy(Answerer().run(kernel))
    annotate_ranges(answered, assumptions)
    return answered
