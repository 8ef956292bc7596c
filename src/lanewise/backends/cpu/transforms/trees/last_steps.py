"""Copies the step of a tree for each of its last sizes, where the size is known only at run time.

Each copy then has a constant guard, and so gets a gang that just fits its threads. Most such trees
span the whole block, and for that case the loop is unrolled too.
"""

from __future__ import annotations

from lanewise import ir
from lanewise.backends.cpu.planning.fast_copies.copier import FoldingCopier
from lanewise.backends.cpu.planning.plan import Plan
from lanewise.ir.ops import SYNC
from lanewise.ir.walk import contains, has_loop, size, walk
from lanewise.passes import driver
from lanewise.passes.analysis.intervals import range_of
from lanewise.passes.analysis.reach import Reach
from lanewise.passes.analysis.thread_values import ThreadValues
from lanewise.passes.catalogue import Pass

_MAX_STEP_SIZE = 32
_MAX_LOOP_SIZE = 48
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

        def loop(self, loop: ir.Loop) -> None:
            counts = [steps[s] for s in loop.body if isinstance(s, ir.Threads) and s in steps]
            if counts and (guess := _whole_block(loop, counts[0], plan)):
                _unroll_if_it_starts_at(self, loop, *guess)
            super().loop(loop)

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


def _whole_block(loop: ir.Loop, count: ir.Value, plan: Plan) -> tuple[int, int] | None:
    """The position of the halved parameter, and its start in a tree over the whole block."""
    block, halved = plan.assumptions.block, _halved(loop)
    is_simple = not has_loop(loop.body) and not contains(loop.body, SYNC)
    if not block or count not in halved or not is_simple or size(loop.body) > _MAX_LOOP_SIZE:
        return None
    is_param = count in loop.params
    position = (loop.params if is_param else loop.nexts).index(count)
    start, (least, most) = block[plan.axis] >> is_param, range_of(loop.args[position])
    return (position, start) if max(least, 1) <= start <= most else None


def _unroll_if_it_starts_at(copier: ir.Rewriter, loop: ir.Loop, position: int, start: int) -> None:
    """Emits nothing unless the loop is then sure to have ended once the parameter is 0."""
    known = ir.const(loop.params[position].type, start)
    folder, args = FoldingCopier(), copier.mapped(loop.args)
    folder.values, folder.blocks = dict(copier.values), dict(copier.blocks)
    params = [known if n == position else arg for n, arg in enumerate(args)]
    for _ in range(start.bit_length() + 1):
        folder.values.update(zip(loop.params, params, strict=True))
        folder.body(loop.body)
        if folder.b.ended:
            with copier.b.only_if(copier.b.op("eq", args[position], known)):
                copier.b.body += folder.b.body
            return
        params = folder.mapped(loop.nexts)


def _halved(loop: ir.Loop) -> list[ir.Value]:
    """Each parameter that the loop halves, before and after that."""
    found: list[ir.Value] = []
    for param, following in zip(loop.params, loop.nexts, strict=True):
        shift = ir.made_by(following, "shr")
        if shift and shift.args == (param, ir.const(param.type, 1)):
            found += [param, following]
    return found
