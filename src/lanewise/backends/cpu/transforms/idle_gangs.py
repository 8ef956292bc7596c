"""Stops a region's loop over threads after the last one that gets past the region's guard."""

from __future__ import annotations

from lanewise import ir
from lanewise.backends.cpu.planning.plan import Plan
from lanewise.ir.walk import walk
from lanewise.passes import driver
from lanewise.passes.analysis.reach import Reach
from lanewise.passes.analysis.thread_values import Row, ThreadValues
from lanewise.passes.catalogue import Pass
from lanewise.passes.transforms.dead_code import remove_dead_code


def skip_idle_gangs(kernel: ir.Function, plan: Plan) -> ir.Function:
    """Gives their limits to the regions of a kernel that has just been split."""
    limiter = _Limiter(kernel, plan)
    if not any([*limiter.limits.values(), *limiter.row_limits.values()]):
        return kernel
    return remove_dead_code(limiter.run(kernel))


class _Limiter(ir.Rewriter):
    """It also drops the tests that a thread's place decides, for the threads that are left."""

    keeps_ranges = True

    def __init__(self, kernel: ir.Function, plan: Plan) -> None:
        super().__init__()
        self.plan, self.known = plan, ThreadValues(kernel, plan.assumptions.block)
        reach = self.reach = Reach(kernel, self.known)
        regions = [s for s in walk(kernel.body) if isinstance(s, ir.Threads)]
        self.limits = {region: reach.limit(region.body, plan.axis) for region in regions}
        self.row_limits = {each: reach.fixed_limit(each.body, plan.row_axis) for each in regions}
        self.running: Row | None = None  # The threads within a region's constant limits.

    def threads(self, region: ir.Threads) -> None:
        b, plan, copy = self.b, self.plan, ir.Threads()
        copy.row_limit = self.row_limits[region]
        if limit := self.limits[region]:
            end = copy.limit = b.op("add", b.cast(self.value(limit.value), ir.I64), limit.offset)
            end.range = end.range or limit.range
        if copy.limit or copy.row_limit:
            driver.count(Pass.IDLE_GANGS)
        with b.inside(copy):
            if isinstance(copy.limit, ir.Const) and plan.assumptions.block:
                self.below(copy.limit.value, copy.row_limit, region)
            else:
                self.body(region.body)

    def below(self, limit: int, row_limit: int, region: ir.Threads) -> None:
        """However the guard is spelled, only a last gang that is cut short needs one."""
        b, plan, place = self.b, self.plan, self.known.place
        self.running = place(plan.axis) < limit
        if row_limit:
            self.running &= place(plan.row_axis) < row_limit
        with b.inside(idle := ir.Block()):
            if limit % plan.width:
                own = b.coordinate("thread_idx", plan.axis)
                own.range = plan.assumptions.coordinate_range("thread_idx", plan.axis)
                b.leave(idle, (), b.op("le", limit, own))
            self.body(region.body)
            b.leave(idle)
        self.running = None

    def leave(self, jump: ir.Break) -> None:
        running = None if jump.condition is ir.TRUE else self.running
        if running is None or not self.reach.always(jump, jump.condition, False, running):
            super().leave(jump)

    def op(self, op: ir.Op) -> None:
        if self.running is not None and op.name == "check" and self.reach.passes(op):
            return
        if self.running is not None and (rest := self.undecided_side(op, self.running)):
            self.values[op.results[0]] = self.value(rest)
        else:
            super().op(op)

    def undecided_side(self, op: ir.Op, running: Row) -> ir.Value | None:
        """What is left of a test such as `t < half and i < n`, for the threads that run."""
        if op.name not in ("and", "or") or op.results[0].type is not ir.BOOL:
            return None
        for decided, rest in (op.args, op.args[::-1]):
            if self.reach.always(op, decided, op.name == "and", running):
                return rest
        return None
