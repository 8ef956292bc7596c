"""Copies the step of a tree for each of its last sizes, where the size is known only at run time.

Each copy then has a constant guard, and so gets a gang that just fits its threads.
"""

from __future__ import annotations

from lanewise import ir
from lanewise.backends.cpu.planning.fast_copies.copier import FoldingCopier
from lanewise.backends.cpu.planning.plan import Plan
from lanewise.ir.ops import SYNC
from lanewise.ir.walk import contains, size, walk
from lanewise.passes import driver
from lanewise.passes.analysis.reach import Reach
from lanewise.passes.analysis.thread_values import ThreadValues
from lanewise.passes.catalogue import Pass

_MAX_STEP_SIZE = 32
_MAX_TREES = 4


def copy_last_steps(kernel: ir.Function, plan: Plan) -> ir.Function:
    """For a kernel that has just been split."""
    loops = (s for s in walk(kernel.body) if isinstance(s, ir.Loop))
    sizes = {value for loop in loops for value in _halved(loop)}
    if not sizes or plan.width == 1:
        return kernel
    reach = Reach(kernel, ThreadValues(kernel, plan.assumptions.block))
    steps: dict[ir.Threads, ir.Value] = {}
    for region in (s for s in walk(kernel.body) if isinstance(s, ir.Threads)):
        is_small = size(region.body) <= _MAX_STEP_SIZE and not contains(region.body, SYNC)
        limit = reach.limit(region.body, plan.axis) if is_small else None
        if limit and limit.value in sizes and not limit.offset and len(steps) < _MAX_TREES:
            steps[region] = limit.value

    class Copier(ir.Rewriter):
        keeps_ranges = True

        def threads(self, region: ir.Threads) -> None:
            if not (count := steps.get(region)):
                super().threads(region)
                return
            driver.count(Pass.TREES)
            b = self.b
            with b.inside(done := ir.Block()):
                for power in range((plan.width - 1).bit_length()):
                    folder, known = FoldingCopier(b), ir.const(count.type, 1 << power)
                    folder.values = self.values | {count: known}
                    with b.only_if(b.op("eq", self.value(count), known)):
                        folder.threads(region)
                        b.leave(done)
                super().threads(region)
                b.leave(done)

    return Copier().run(kernel) if steps else kernel


def _halved(loop: ir.Loop) -> list[ir.Value]:
    """Each parameter that the loop halves, before and after that."""
    found: list[ir.Value] = []
    for param, following in zip(loop.params, loop.nexts, strict=True):
        shift = ir.made_by(following, "shr")
        if shift and shift.args == (param, ir.const(param.type, 1)):
            found += [param, following]
    return found
