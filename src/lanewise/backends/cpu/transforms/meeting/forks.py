"""Keeps a kernel in lanes when a barrier stands under a test that threads might not agree on.

They nearly always do agree, so the block votes and branches as one. If they do not, the block
forks into two groups, each of which has a control of its own from then on; see `groups.py`.
"""

from __future__ import annotations

from lanewise import ir
from lanewise.backends.cpu.planning.plan import Plan
from lanewise.backends.cpu.transforms.meeting.exits import gather_exits
from lanewise.backends.cpu.transforms.regions import block_level, can_split
from lanewise.ir.ops import BARRIERS, WARP_OPS
from lanewise.ir.walk import contains, operations, walk
from lanewise.limits import WARP_SIZE
from lanewise.passes import driver
from lanewise.passes.analysis.flow import from_then_on, meets_after
from lanewise.passes.analysis.ranges import annotate_ranges
from lanewise.passes.catalogue import Pass
from lanewise.passes.transforms.simplify import tidy

# Each barrier becomes a place to stop and resume, which is slow to compile. A fork is like six.
_MAX_STOPS, _STOPS_IN_FORK = 128, 6


def fork_at_divergence(kernel: ir.Function, plan: Plan) -> ir.Function:
    """Gives the kernel itself if it can be split as it is, or if forks would not pay."""
    if not contains(kernel.body, BARRIERS):
        return kernel
    if can_split(kernel, uniformity := plan.across_block(kernel)):
        return kernel
    forked = tidy(gather_exits(kernel, uniformity))
    annotate_ranges(forked, plan.assumptions)
    varies, control = plan.across_block(forked).varies, block_level(forked)
    jumps = [s for s in walk(forked.body) if isinstance(s, ir.Break) and s in control]
    if doubtful := [jump for jump in jumps if varies(jump.condition)]:
        barriers = sum(op.name in BARRIERS for op in operations(forked.body))
        stops = barriers + _STOPS_IN_FORK * len(doubtful)
        if stops > _MAX_STOPS or not _groups_can_part(forked, doubtful, plan):
            return kernel
        forked = _Forker(doubtful).run(forked)
    driver.count(Pass.FORKS)
    return forked


def _groups_can_part(kernel: ir.Function, jumps: list[ir.Break], plan: Plan) -> bool:
    """Groups meet at the block's barriers, and nowhere else."""
    if contains(kernel.body, {"yield", "retry"}):
        return False
    if any(op.attr is ir.Hint.WHOLE_GRID for op in from_then_on(kernel, jumps[0])):
        return False
    if not contains(kernel.body, WARP_OPS):
        return True
    # A warp may be cut in two only by threads that will return without meeting anyone.
    in_warp = plan._replace(width=WARP_SIZE).across_gang(kernel)
    targets = {jump.target for jump in jumps if in_warp.varies(jump.condition)}
    return not any(meets_after(kernel, target) for target in targets)


class _Forker(ir.Rewriter):
    keeps_ranges = True

    def __init__(self, jumps: list[ir.Break]) -> None:
        super().__init__()
        self.jumps = set(jumps)

    def leave(self, jump: ir.Break) -> None:
        condition = self.value(jump.condition)
        if jump in self.jumps:
            (condition,) = self.b.emit("fork", (condition,), (ir.BOOL,))
        self.b.leave(self.blocks[jump.target], self.mapped(jump.args), condition)

    def op(self, op: ir.Op) -> None:
        if op.name == "barrier_count":
            count = self.b.emit(op.name, self.mapped(op.args), (ir.I32,), op.attr)
            self.bind(op.results, self.b.emit("meet_groups", count, (ir.I32,)))
        elif op.name == "barrier" and op.attr in (None, ir.Hint.BETWEEN_THREADS):
            self.b.emit("meet_groups", (ir.const(ir.I32, 0),), (ir.I32,))
        else:
            super().op(op)
