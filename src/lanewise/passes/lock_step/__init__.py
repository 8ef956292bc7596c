"""Gives old warp-synchronous code the result that it has when a warp runs in lock step.

`conflicts` finds the places where one lane may touch what another has just used, with no barrier
between. `predication` makes the threads meet there. A back end whose gang is a warp needs neither.
"""

from __future__ import annotations

from lanewise import ir
from lanewise.passes import driver
from lanewise.passes.analysis.ranges import annotate_ranges
from lanewise.passes.assumptions import Assumptions
from lanewise.passes.catalogue import Pass
from lanewise.passes.lock_step.conflicts import find_meeting_points
from lanewise.passes.lock_step.predication import Scope, meet_at
from lanewise.passes.transforms.simplify import tidy

__all__ = ["Scope", "keep_warps_in_step"]


def keep_warps_in_step(kernel: ir.Function, assumptions: Assumptions, scope: Scope) -> ir.Function:
    """Gives the optimised kernel itself if it needs no change. A new one has its ranges."""
    return driver.run(Pass.LOCK_STEP, _with_meetings, kernel, assumptions, scope)


def _with_meetings(kernel: ir.Function, assumptions: Assumptions, scope: Scope) -> ir.Function:
    if points := find_meeting_points(kernel, assumptions):
        kernel = tidy(meet_at(kernel, points, scope))
        annotate_ranges(kernel, assumptions)
    return kernel
