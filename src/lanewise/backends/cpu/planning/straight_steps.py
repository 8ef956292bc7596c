"""Finds the steps of a tree whose loop over gangs is worth unrolling.

Every address in such a step is then a constant. So a step takes what the one before has stored from
registers, and the compiler's own cells that only such steps use need no memory at all.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from lanewise import ir
from lanewise.backends.cpu.abi import Mode
from lanewise.backends.cpu.overrides import Schedule
from lanewise.backends.cpu.planning.plan import Plan
from lanewise.backends.cpu.transforms.meeting.grid_barriers import suspends_blocks
from lanewise.ir.ops import COSTLY, PURE
from lanewise.ir.walk import operands, size, walk
from lanewise.passes import driver
from lanewise.passes.analysis.thread_values import ThreadValues
from lanewise.passes.catalogue import Pass

_MAX_GANGS = 8
_MAX_STEP_SIZE = 40
_MAX_ADDED_SIZE = 600  # Statements, in all the copies of a kernel.
_MAX_CELLS = 16  # Allocations that are kept in registers.


class StraightSteps(NamedTuple):
    threads: dict[ir.Threads, int]  # How many threads run each step.
    in_registers: list[ir.Allocation]


def straight_steps(kernel: ir.Function, plan: Plan) -> StraightSteps:
    """For a kernel that has been lowered."""
    block = plan.assumptions.block
    is_one_row = block is not None and block[1:] == (1, 1) and plan.axis == 0
    runs_in_order = plan.mode is Mode.BLOCKS and plan.schedule is Schedule.IN_STEP
    if not (block and is_one_row and runs_in_order and driver.allows(Pass.STRAIGHT_STEPS)):
        return StraightSteps({}, [])
    regions = [s for s in walk(kernel.body) if isinstance(s, ir.Threads)]
    counts = {each: each.limit.value for each in regions if isinstance(each.limit, ir.Const)}
    if len(counts) < 2:
        return StraightSteps({}, [])
    # All threads may take part in a tree's first step.
    counts |= {one: block[0] for one, next in pairwise(regions) if not one.limit and next in counts}
    values, room = ThreadValues(kernel, block), _MAX_ADDED_SIZE
    chosen: dict[ir.Threads, int] = {}
    for region in sorted(counts, key=counts.__getitem__):
        count = min(counts[region], block[0])
        gangs = -(-count // (region.width or plan.width))
        added = (gangs - 1) * size(region.body)
        if 0 < gangs <= _MAX_GANGS and added <= room and _follows_from_places(region, values):
            chosen[region], room = count, room - added
    return StraightSteps(chosen, _own_cells(kernel, list(chosen)))


def _follows_from_places(region: ir.Threads, values: ThreadValues) -> bool:
    """Whether it is short, keeps to scratch memory, and data decides no address or test."""
    if size(region.body) > _MAX_STEP_SIZE:
        return False
    for s in walk(region.body):
        if isinstance(s, ir.Break):
            is_plain = values.row(s.condition) is not None
        elif not isinstance(s, ir.Op):
            is_plain = isinstance(s, ir.Block)
        elif s.name in ("load", "store"):
            is_scratch = s.args[0].type in (ir.SHARED, ir.LOCAL)
            is_plain = is_scratch and values.row(s.args[1]) is not None
        else:
            is_plain = s.name in PURE and s.name not in COSTLY
        if not is_plain:
            return False
    return True


def _own_cells(kernel: ir.Function, steps: Sequence[ir.Threads]) -> list[ir.Allocation]:
    """The compiler's allocations that nothing uses but the loads and stores of these steps."""
    if not steps or suspends_blocks(kernel):
        return []
    inside = {s for step in steps for s in walk(step.body)}
    is_own: dict[ir.Allocation, bool] = {}
    for s in walk(kernel.body):
        is_access = isinstance(s, ir.Op) and s.name in ("load", "store") and s in inside
        for position, operand in enumerate(operands(s)):
            if (made := ir.made_by(operand, "allocate")) and made.memory.is_spill:
                is_own[made.memory] = is_own.get(made.memory, True) and is_access and not position
    return [memory for memory, holds in is_own.items() if holds][:_MAX_CELLS]
