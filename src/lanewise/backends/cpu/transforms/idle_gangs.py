"""Stops a region's loop over threads after the last one that gets past the region's guard."""

from __future__ import annotations

from lanewise import ir
from lanewise.backends.cpu.planning.plan import Plan
from lanewise.ir.walk import walk
from lanewise.passes import driver
from lanewise.passes.analysis.reach import Reach
from lanewise.passes.analysis.thread_values import ThreadValues
from lanewise.passes.catalogue import Pass


def skip_idle_gangs(kernel: ir.Function, plan: Plan) -> ir.Function:
    """Gives their limits to the regions of a kernel that has just been split."""
    reach = Reach(kernel, ThreadValues(kernel, plan.assumptions.block))
    regions = [s for s in walk(kernel.body) if isinstance(s, ir.Threads)]
    limits = {region: reach.limit(region.body, plan.axis) for region in regions}
    row_limits = {region: reach.fixed_limit(region.body, plan.row_axis) for region in regions}

    class Limiter(ir.Rewriter):
        keeps_ranges = True

        def threads(self, region: ir.Threads) -> None:
            copy = ir.Threads()
            copy.row_limit = row_limits[region]
            if limit := limits[region]:
                end = self.b.op("add", self.b.cast(self.value(limit.value), ir.I64), limit.offset)
                end.range = end.range or limit.range
                copy.limit = end
            if copy.limit or copy.row_limit:
                driver.count(Pass.IDLE_GANGS)
            with self.b.inside(copy):
                self.body(region.body)

    return Limiter().run(kernel) if any([*limits.values(), *row_limits.values()]) else kernel
