"""Lists the plans that may beat the planner's own, where the cost model cannot tell."""

from __future__ import annotations

from collections.abc import Iterator

from lanewise import ir
from lanewise.backends.cpu.abi import Mode
from lanewise.backends.cpu.divergence.compaction import find_gate
from lanewise.backends.cpu.divergence.loops import outermost_uneven
from lanewise.backends.cpu.divergence.packets import tree_walks
from lanewise.backends.cpu.overrides import Overrides, Schedule
from lanewise.backends.cpu.planning.accesses import has_gathers
from lanewise.backends.cpu.planning.costs import Costs
from lanewise.backends.cpu.planning.plan import Plan
from lanewise.backends.cpu.planning.planner import (
    MAX_WIDTH,
    are_threads_free,
    choices_of_axis,
    choose_in_lock_step,
    needs_one_lane,
)
from lanewise.backends.cpu.target import Target
from lanewise.ir.walk import all_operations, has_loop, operations, used_in
from lanewise.passes.analysis.ranges import annotate_ranges
from lanewise.passes.assumptions import Assumptions
from lanewise.passes.pipeline import optimise

_MOST_RIVALS = 3
_DOUBT = 2.0  # The factor by which the cost model is often wrong.


def plans_to_time(
    kernel: ir.Kernel, assumptions: Assumptions, target: Target, threads: int
) -> dict[str, Overrides]:
    """By name: the planner's own, and then its rivals, the most promising first."""
    optimised = optimise(kernel, assumptions)
    annotate_ranges(optimised, assumptions)
    general = Plan(target, assumptions, Mode.THREADS)
    function, plan = choose_in_lock_step(optimised, general, Overrides())
    plans = {plan.name: Overrides()}
    names = {op.name for op in all_operations(optimised)}
    # With one thread, atomics come in the same order every time, and must go on doing so.
    shows_order = "print" in names or "extern" in names or ("atomic" in names and threads == 1)
    if shows_order or needs_one_lane(optimised) or not are_threads_free(optimised, plan):
        return plans
    if _has_locked_updates(function):
        plans[f"{plan.name}, on one thread"] = Overrides(is_serial=True)
    for other in _other_plans(optimised, function, plan):
        if len(plans) <= _MOST_RIVALS:
            forced = Overrides(width=other.width, axis=other.axis, schedule=other.schedule)
            plans.setdefault(other.name, forced)
    return plans


def _has_locked_updates(kernel: ir.Function) -> bool:
    """Those that cannot be put off. Cores that pass their lines around may lose to one alone."""
    used = used_in(kernel.body)
    atomics = (op for op in operations(kernel.body) if op.name == "atomic")
    return any(op.args[0].type is not ir.SHARED and op.results[0] in used for op in atomics)


def _other_plans(optimised: ir.Function, kernel: ir.Function, plan: Plan) -> Iterator[Plan]:
    """`kernel` is the `optimised` one as `plan` needs it."""
    register = plan.target.register_lanes
    in_step = plan._replace(schedule=Schedule.IN_STEP)
    lanes = in_step._replace(width=plan.width if plan.width > 1 else min(2 * register, MAX_WIDTH))
    scalar = in_step._replace(width=1)
    costs = Costs(kernel, lanes)
    if tree_walks(kernel, costs.forms.certain):
        yield from (lanes._replace(schedule=Schedule.PACKETS), scalar, lanes)
        return
    if plan.mode is Mode.ROWS and find_gate(kernel.body, costs.forms.usual, True):
        yield from (lanes._replace(schedule=Schedule.COMPACT), lanes)
    in_lanes, as_scalar = costs.cycles(), Costs(kernel, scalar).cycles()
    if plan.width == 1 and in_lanes < _DOUBT * as_scalar:
        yield lanes
    is_uneven = any(outermost_uneven(kernel.body, costs.forms.usual))
    if is_uneven and in_lanes < _DOUBT * as_scalar:
        yield from (lanes._replace(schedule=Schedule.REFILL), lanes)
    if as_scalar < _DOUBT * in_lanes:
        yield scalar
    for function, other in choices_of_axis(optimised, lanes):
        if other.axis != plan.axis and Costs(function, other).cycles() < _DOUBT * in_lanes:
            yield other
    # Whether more registers hide latency or just spill is known only to the processor.
    has_atomics = any(op.name == "atomic" for op in costs.accesses)
    if plan.width > 1 and (has_gathers(costs.accesses) or has_atomics or has_loop(kernel.body)):
        widths = [w for w in (2 * plan.width, plan.width // 2) if register <= w <= MAX_WIDTH]
        yield from (plan._replace(width=width) for width in widths)
