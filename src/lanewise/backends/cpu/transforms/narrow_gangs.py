"""Gives a narrower gang to a region in which only the first few threads work.

The last steps of a tree then need no masks, and what one thread does alone is scalar code.
"""

from __future__ import annotations

from lanewise import ir
from lanewise.backends.cpu.planning.plan import Plan
from lanewise.ir.ops import WARP_OPS
from lanewise.ir.walk import contains, walk
from lanewise.passes import driver
from lanewise.passes.analysis.intervals import range_of
from lanewise.passes.analysis.provenance import access_size
from lanewise.passes.catalogue import Pass


def narrow_gangs(kernel: ir.Function, plan: Plan) -> ir.Function:
    """Sets `Threads.width` in a kernel that has been split, and whose regions have their limits."""
    regions = [s for s in walk(kernel.body) if isinstance(s, ir.Threads)]
    # The atomics of a kernel's only region are combined over many blocks.
    needs_all_lanes = WARP_OPS | {"call"} | ({"atomic"} if len(regions) == 1 else set())
    widths = {
        region: width
        for region in regions
        if region.limit and not region.width and region.rows == 1
        if (width := 1 << max(range_of(region.limit)[1] - 1, 0).bit_length()) < plan.width
        if not contains(region.body, needs_all_lanes)
    }

    class Narrower(ir.Rewriter):
        keeps_ranges = True

        def threads(self, region: ir.Threads) -> None:
            super().threads(region)
            if region in widths and isinstance(copy := self.b.body[-1], ir.Threads):
                driver.count(Pass.NARROW_GANGS)
                copy.width = widths[region]

    return Narrower().run(kernel) if widths else kernel


def as_function(region: ir.Threads, plan: Plan) -> ir.Function:
    """The body of a region that has its own width. It still uses the values around the region.

    Local memory stays interleaved as for the kernel's gangs. A region that is more than one thread
    wide has just one gang in a row, which lies at the start of the kernel's.
    """

    class Spreader(ir.Rewriter):
        keeps_ranges = True

        def op(self, op: ir.Op) -> None:
            if op.name not in ("load", "store", "atomic") or op.args[0].type is not ir.LOCAL:
                super().op(op)
                return
            b, (pointer, offset, *rest) = self.b, self.mapped(op.args)
            offset = b.op("mul", offset, plan.width // region.width)
            if region.width == 1:
                lane = b.op("and", b.coordinate("thread_idx", plan.axis), plan.width - 1)
                offset = b.op("add", offset, b.op("mul", lane, access_size(op)))
            types = [result.type for result in op.results]
            self.bind(op.results, b.emit(op.name, (pointer, offset, *rest), types, op.attr))

    function = ir.Function("region", ())
    function.body = region.body
    return Spreader().run(function)
