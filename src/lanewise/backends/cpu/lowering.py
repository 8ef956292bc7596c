"""The CPU's own passes, in order: from the front end's kernel to what the emitter takes."""

from __future__ import annotations

from lanewise import ir
from lanewise.backends.cpu.abi import Mode
from lanewise.backends.cpu.divergence.schedules import reschedule
from lanewise.backends.cpu.maths import lower_maths
from lanewise.backends.cpu.overrides import Overrides, Schedule
from lanewise.backends.cpu.planning.memory.short_periods import copy_for_short_periods
from lanewise.backends.cpu.planning.plan import Plan
from lanewise.backends.cpu.planning.planner import choose_in_lock_step
from lanewise.backends.cpu.target import Target
from lanewise.backends.cpu.transforms.idle_gangs import skip_idle_gangs
from lanewise.backends.cpu.transforms.interchange import interchange
from lanewise.backends.cpu.transforms.lone_waiters import spin_in_place
from lanewise.backends.cpu.transforms.long_waits import report_long_waits
from lanewise.backends.cpu.transforms.regions import can_split, split_regions
from lanewise.backends.cpu.transforms.resumable import make_resumable
from lanewise.backends.cpu.transforms.unroll_and_jam import unroll_and_jam
from lanewise.ir.ops import WARP_OPS
from lanewise.ir.walk import functions, operations
from lanewise.passes import driver
from lanewise.passes.analysis.ranges import annotate_ranges
from lanewise.passes.assumptions import Assumptions
from lanewise.passes.catalogue import Pass
from lanewise.passes.pipeline import optimise
from lanewise.passes.transforms.hoist import hoist_uniform, optimise_loops
from lanewise.passes.transforms.loop_checks import check_before_loops

_MAX_LOCAL_BYTES_IN_TILE = 256


def lower(
    kernel: ir.Kernel, assumptions: Assumptions, target: Target, overrides: Overrides
) -> tuple[ir.Function, Plan]:
    function = driver.run(Pass.LONG_WAITS, report_long_waits, optimise(kernel, assumptions))
    annotate_ranges(function, assumptions)
    general = Plan(target, assumptions, Mode.THREADS)
    if not overrides.general:
        in_blocks = general._replace(mode=Mode.BLOCKS)
        function = driver.run(Pass.LONE_WAITERS, spin_in_place, function, in_blocks)
    function, plan = choose_in_lock_step(function, general, overrides)
    fits_tile = plan.has_gangs and _local_bytes(function) <= _MAX_LOCAL_BYTES_IN_TILE
    if fits_tile and plan.schedule is not Schedule.REFILL:
        function = driver.run(Pass.INTERCHANGE, interchange, function, plan)
    function = optimise_loops(function, plan.lane_forms if plan.mode is Mode.BLOCKS else None)
    function = driver.run(Pass.MATHS, lower_maths, function, kernel.fastmath)
    if plan.has_gangs:
        axes = [plan.axis] if plan.mode is Mode.ROWS else range(3)
        function = driver.run(Pass.HOIST_UNIFORM, hoist_uniform, function, axes)
    for each in functions(function):
        annotate_ranges(each, assumptions)
    function = driver.run(Pass.LOOP_CHECKS, check_before_loops, function, plan.across_gang)
    if not plan.has_gangs:
        return driver.run(Pass.RESUMABLE, make_resumable, function), plan
    uniformity = plan.across_block(function)
    if not can_split(function, uniformity) or not _warps_keep_step(function, plan):
        return lower(kernel, assumptions, target, overrides._replace(general=True))
    function = driver.run(Pass.REGIONS, split_regions, function, uniformity)
    if plan.mode is Mode.BLOCKS:
        function = driver.run(Pass.IDLE_GANGS, skip_idle_gangs, function, plan)
        function = driver.run(Pass.UNROLL_AND_JAM, unroll_and_jam, function, plan)
    if plan.schedule is not Schedule.IN_STEP:
        return reschedule(function, plan), plan
    return driver.run(Pass.SHORT_PERIODS, copy_for_short_periods, function, plan), plan


def _local_bytes(kernel: ir.Function) -> int:
    memories = {op.memory for op in operations(kernel.body) if op.name == "allocate"}
    return sum(memory.size or 0 for memory in memories if memory.space is ir.LOCAL)


def _warps_keep_step(kernel: ir.Function, plan: Plan) -> bool:
    """Whether a warp's lanes all reach each warp operation together, unless they have returned."""
    meetings = [op for op in operations(kernel.body) if op.name in WARP_OPS - {"active_mask"}]
    return not meetings or plan.across_gang(kernel).partial.isdisjoint(meetings)
