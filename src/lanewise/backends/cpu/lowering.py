"""The CPU's own passes, in order: from the front end's kernel to what the emitter takes."""

from __future__ import annotations

from lanewise import ir
from lanewise.backends.cpu.abi import Mode
from lanewise.backends.cpu.divergence.schedules import reschedule
from lanewise.backends.cpu.maths import lower_maths
from lanewise.backends.cpu.maths.demotion import demote
from lanewise.backends.cpu.overrides import Overrides, Schedule
from lanewise.backends.cpu.planning.memory.common_stores import merge_common_stores
from lanewise.backends.cpu.planning.memory.early_loads import load_before_branches
from lanewise.backends.cpu.planning.memory.row_walks import unroll_row_walks
from lanewise.backends.cpu.planning.memory.short_periods import copy_for_short_periods
from lanewise.backends.cpu.planning.plan import Plan
from lanewise.backends.cpu.planning.planner import Choice, choose_in_lock_step
from lanewise.backends.cpu.target import Target
from lanewise.backends.cpu.transforms.distances import add_negated_steps, share_distances
from lanewise.backends.cpu.transforms.float_guards import compare_as_integers
from lanewise.backends.cpu.transforms.idle_gangs import skip_idle_gangs
from lanewise.backends.cpu.transforms.interchange import interchange
from lanewise.backends.cpu.transforms.interchange.quotients import compare_without_quotients
from lanewise.backends.cpu.transforms.interiors import copy_for_interiors
from lanewise.backends.cpu.transforms.lone_waiters import spin_in_place
from lanewise.backends.cpu.transforms.long_waits import report_long_waits
from lanewise.backends.cpu.transforms.meeting.flat_blocks import flat_assumptions, flatten_block
from lanewise.backends.cpu.transforms.meeting.forks import fork_at_divergence
from lanewise.backends.cpu.transforms.meeting.grid_barriers import as_block_barriers, suspend_blocks
from lanewise.backends.cpu.transforms.meeting.groups import take_turns
from lanewise.backends.cpu.transforms.meeting.head_counts import answer_head_counts
from lanewise.backends.cpu.transforms.meeting.loop_tests import move_loop_tests
from lanewise.backends.cpu.transforms.meeting.retries import (
    isolate_waits,
    retry_alone,
    waits_are_isolated,
)
from lanewise.backends.cpu.transforms.members import admit_members
from lanewise.backends.cpu.transforms.narrow_gangs import narrow_gangs
from lanewise.backends.cpu.transforms.pieces import cut_into_pieces
from lanewise.backends.cpu.transforms.places import join_global_indices, split_global_indices
from lanewise.backends.cpu.transforms.regions import can_split, split_regions
from lanewise.backends.cpu.transforms.resumable import make_resumable
from lanewise.backends.cpu.transforms.trees import pack_trees
from lanewise.backends.cpu.transforms.trees.last_steps import copy_last_steps
from lanewise.backends.cpu.transforms.unroll_and_jam import unroll_and_jam
from lanewise.ir.ops import WARP_OPS
from lanewise.ir.walk import functions, operations, walk
from lanewise.passes import driver
from lanewise.passes.analysis.flow import meets_after
from lanewise.passes.analysis.ranges import annotate_ranges
from lanewise.passes.assumptions import Assumptions
from lanewise.passes.catalogue import Pass
from lanewise.passes.pipeline import optimise
from lanewise.passes.transforms.hoist import hoist_uniform, optimise_loops
from lanewise.passes.transforms.loop_checks import check_before_loops
from lanewise.passes.transforms.simplify import run_and_tidy

_MAX_LOCAL_BYTES_IN_TILE = 256


def lower(
    kernel: ir.Kernel, assumptions: Assumptions, target: Target, overrides: Overrides
) -> tuple[ir.Function, Plan]:
    function = driver.run(Pass.DEMOTION, demote, optimise(kernel, assumptions))
    function = driver.run(Pass.LONG_WAITS, report_long_waits, function)
    function = run_and_tidy(Pass.COMMON_STORES, merge_common_stores, function)
    annotate_ranges(function, assumptions)
    general = Plan(target, assumptions, Mode.THREADS)
    prepared, start = function, general
    if not overrides.general:
        prepared, start = _for_gangs(function, general, overrides)
    chosen, plan = choose_in_lock_step(prepared, start, overrides)
    if not plan.has_gangs and prepared is not function:
        chosen, plan = choose_in_lock_step(function, general, overrides._replace(general=True))
    function = chosen
    fits_tile = plan.has_gangs and _local_bytes(function) <= _MAX_LOCAL_BYTES_IN_TILE
    if fits_tile and plan.schedule is not Schedule.REFILL:
        function = driver.run(Pass.INTERCHANGE, interchange, function, plan)
    is_interchanged = function is not chosen
    if plan.mode is Mode.BLOCKS:
        function = run_and_tidy(Pass.HOIST, load_before_branches, function, plan)
    function = optimise_loops(function, plan.lane_forms if plan.mode is Mode.BLOCKS else None)
    function = driver.run(Pass.MATHS, lower_maths, function, kernel.fastmath)
    if plan.has_gangs:
        axes = [plan.axis] if plan.mode is Mode.ROWS else range(3)
        function = driver.run(Pass.HOIST_UNIFORM, hoist_uniform, function, axes)
    for each in functions(function):
        annotate_ranges(each, plan.assumptions)
    if is_interchanged:
        function = driver.run(Pass.INTERCHANGE, compare_without_quotients, function, plan)
    function = driver.run(Pass.LOOP_CHECKS, check_before_loops, function, plan.across_gang)
    if not plan.has_gangs:
        return driver.run(Pass.RESUMABLE, make_resumable, function), plan
    uniformity = plan.across_block(function)
    keeps_order = _warps_keep_step(function, plan) and waits_are_isolated(function)
    if not (keeps_order and can_split(function, uniformity)):
        return lower(kernel, assumptions, target, overrides._replace(general=True))
    block = plan.assumptions.block if plan.mode is Mode.BLOCKS else None
    function = driver.run(Pass.REGIONS, split_regions, function, uniformity, block)
    return _on_regions(function, plan), plan


def _on_regions(function: ir.Function, plan: Plan) -> ir.Function:
    if plan.mode is Mode.BLOCKS:
        function = driver.run(Pass.TREES, pack_trees, function, plan)
        function = driver.run(Pass.TREES, copy_last_steps, function, plan)
        function = driver.run(Pass.IDLE_GANGS, skip_idle_gangs, function, plan)
        function = driver.run(Pass.INTERIORS, copy_for_interiors, function, plan)
        function = driver.run(Pass.UNROLL_AND_JAM, unroll_and_jam, function, plan)
    if plan.schedule is Schedule.IN_STEP:
        function = driver.run(Pass.SHORT_PERIODS, copy_for_short_periods, function, plan)
        function = driver.run(Pass.ROW_WALKS, unroll_row_walks, function, plan)
        function = driver.run(Pass.NARROW_GANGS, narrow_gangs, function, plan)
    if plan.mode is Mode.BLOCKS and plan.schedule is Schedule.IN_STEP:
        function = driver.run(Pass.CUT_GANGS, cut_into_pieces, function, plan)
    function = driver.run(Pass.RETRIES, retry_alone, function)
    function = driver.run(Pass.REGIONS, admit_members, function)
    function = driver.run(Pass.FORKS, take_turns, function, plan)
    function = driver.run(Pass.GRID_BARRIERS, suspend_blocks, function)
    return reschedule(function, plan)


def _for_gangs(kernel: ir.Function, general: Plan, overrides: Overrides) -> Choice:
    """Does away with what would need the general path, as far as it can."""
    may_flatten = driver.allows(Pass.WARP_GANGS) and not overrides.is_checked
    if may_flatten and (flat := flat_assumptions(kernel, general.assumptions)):
        kernel, general = flatten_block(kernel, flat), general._replace(assumptions=flat)
    plan = general._replace(mode=Mode.BLOCKS)
    kernel = driver.run(Pass.RANGES, compare_as_integers, kernel, plan)
    kernel = driver.run(Pass.SPECIALISE, join_global_indices, kernel, plan.assumptions)
    kernel = driver.run(Pass.SPECIALISE, split_global_indices, kernel, plan.assumptions)
    kernel = driver.run(Pass.SPECIALISE, answer_head_counts, kernel, plan.assumptions)
    kernel = driver.run(Pass.DISTANCES, add_negated_steps, kernel, plan)
    kernel = driver.run(Pass.DISTANCES, share_distances, kernel, plan)
    if not overrides.is_checked:
        kernel = driver.run(Pass.LOOP_TESTS, move_loop_tests, kernel, plan)
    kernel = driver.run(Pass.LONE_WAITERS, spin_in_place, kernel, plan)
    if overrides.is_checked:  # The sanitizer follows threads in the general path's order.
        return kernel, general
    kernel = driver.run(Pass.GRID_BARRIERS, as_block_barriers, kernel)
    kernel = driver.run(Pass.FORKS, fork_at_divergence, kernel, plan)
    return driver.run(Pass.RETRIES, isolate_waits, kernel), general


def _local_bytes(kernel: ir.Function) -> int:
    memories = {op.memory for op in operations(kernel.body) if op.name == "allocate"}
    return sum(memory.size or 0 for memory in memories if memory.space is ir.LOCAL)


def _warps_keep_step(kernel: ir.Function, plan: Plan) -> bool:
    """Whether no lane that misses a warp operation could still take part in it, somewhere else."""
    meetings = {op for op in operations(kernel.body) if op.name in WARP_OPS - {"active_mask"}}
    if not meetings:
        return True
    lanes = plan.across_gang(kernel)
    missed = {op for op in meetings & lanes.partial if not _is_for_active_lanes(kernel, op)}
    around = (block for block in lanes.divergent if not missed.isdisjoint(walk(block.body)))
    return not missed or not any(meets_after(kernel, block) for block in around)


def _is_for_active_lanes(kernel: ir.Function, meeting: ir.Op) -> bool:
    """Whether its members are those that `activemask` has just found, with no branch since."""
    members = ir.made_by(meeting.args[0], "active_mask")
    if not members:
        return False
    statements = walk(kernel.body)
    between = statements[statements.index(members) : statements.index(meeting)]
    return all(isinstance(s, ir.Op) for s in between)
