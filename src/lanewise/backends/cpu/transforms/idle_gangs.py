"""Stops a region's loop over threads after the last one that gets past the region's guard."""

from __future__ import annotations

from lanewise import ir
from lanewise.backends.cpu.planning.plan import Plan
from lanewise.ir.walk import walk
from lanewise.passes import driver
from lanewise.passes.analysis.reach import Limit, Reach
from lanewise.passes.analysis.thread_values import ThreadValues
from lanewise.passes.catalogue import Pass


def skip_idle_gangs(kernel: ir.Function, plan: Plan) -> ir.Function:
    """Gives `Threads.limit` to the regions of a kernel that has just been split."""
    reach = Reach(kernel, ThreadValues(kernel, plan.assumptions.block))
    limits: dict[ir.Threads, Limit] = {
        region: limit
        for region in walk(kernel.body)
        if isinstance(region, ir.Threads) and (limit := reach.limit(region.body, plan.axis))
    }

    class Limiter(ir.Rewriter):
        keeps_ranges = True

        def threads(self, region: ir.Threads) -> None:
            if not (limit := limits.get(region)):
                super().threads(region)
                return
            driver.count(Pass.IDLE_GANGS)
            end = self.b.op("add", self.b.cast(self.value(limit.value), ir.I64), limit.offset)
            end.range = end.range or limit.range
            with self.b.inside(ir.Threads(end)):
                self.body(region.body)

    return Limiter().run(kernel) if limits else kernel
