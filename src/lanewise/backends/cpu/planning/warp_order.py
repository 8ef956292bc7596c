"""Chooses a plan under which old warp-synchronous code gets its lock-step result."""

from __future__ import annotations

from lanewise import ir
from lanewise.backends.cpu.abi import Mode
from lanewise.backends.cpu.overrides import Overrides
from lanewise.backends.cpu.planning import planner
from lanewise.backends.cpu.planning.plan import Plan
from lanewise.limits import WARP_SIZE
from lanewise.passes.lock_step import Scope, keep_warps_in_step


def choose_in_lock_step(kernel: ir.Function, general: Plan, overrides: Overrides) -> planner.Choice:
    """A gang that is a warp is in lock step for nothing. Other plans need barriers."""
    function, plan = planner.choose(kernel, general, overrides)
    if overrides.is_checked or _gang_is_warp(plan):
        return function, plan
    with_barriers = keep_warps_in_step(kernel, general.assumptions, Scope.BLOCK)
    if with_barriers is kernel:
        return function, plan
    widened = plan._replace(width=WARP_SIZE)
    if not overrides.width and 2 * plan.width == WARP_SIZE and _gang_is_warp(widened):
        return function, widened
    function, plan = planner.choose(with_barriers, general, overrides)
    return kernel if _gang_is_warp(plan) else function, plan


def _gang_is_warp(plan: Plan) -> bool:
    block = plan.assumptions.block
    if block is None or plan.mode is not Mode.BLOCKS or plan.axis != 0:
        return False
    if block[1:] == (1, 1):
        return plan.width >= min(block[0], WARP_SIZE)
    return plan.width == WARP_SIZE and block[0] % WARP_SIZE == 0
