"""Which schedules a kernel's loops call for, and the pass for each."""

from __future__ import annotations

from lanewise import ir
from lanewise.backends.cpu.abi import Mode
from lanewise.backends.cpu.divergence.compaction import compact, find_gate
from lanewise.backends.cpu.divergence.loops import is_left_at_random, outermost_uneven
from lanewise.backends.cpu.divergence.packets import tree_walks, walk_in_packets
from lanewise.backends.cpu.divergence.refill import refill_lanes
from lanewise.backends.cpu.overrides import Schedule
from lanewise.backends.cpu.planning.plan import Plan
from lanewise.ir.ops import ACCESSES
from lanewise.ir.walk import has_loop, repeated
from lanewise.passes import driver
from lanewise.passes.analysis.affine import UNIFORM, LaneForms
from lanewise.passes.catalogue import Pass


def default_schedule(kernel: ir.Function, plan: Plan) -> Schedule:
    """The rest is left to timing, since it hangs on the data whether neighbours are alike."""
    if plan.width == 1 or not has_loop(kernel.body):
        return Schedule.IN_STEP
    forms = plan.lane_forms(kernel)
    is_random = any(
        is_left_at_random(loop) for loop, _ in outermost_uneven(kernel.body, forms.usual)
    )
    if tree_walks(kernel, forms.certain):
        # The threads of a 2-D grid are mostly pixels, whose rays are alike until they scatter.
        are_pixels = (plan.assumptions.block or (1, 1))[1] > 1
        if are_pixels and not is_random and driver.allows(Pass.PACKETS):
            return Schedule.PACKETS
    elif is_random and driver.allows(Pass.REFILL):
        return Schedule.REFILL
    elif _compacts_for_nothing(kernel, plan, forms) and driver.allows(Pass.COMPACTION):
        return Schedule.COMPACT
    return Schedule.IN_STEP


def _compacts_for_nothing(kernel: ir.Function, plan: Plan, forms: LaneForms) -> bool:
    """Whether loops stand behind a gate, in which lanes gain nothing by being neighbours."""
    gate = find_gate(kernel.body, forms.usual, enters_stride_loops=True)
    if gate is None or plan.mode is not Mode.ROWS or not has_loop(gate.work):
        return False
    accesses = (s for s in repeated(gate.work) if isinstance(s, ir.Op) and s.name in ACCESSES)
    return not any((forms.of(op.args[1]) or UNIFORM).moves for op in accesses)


def reschedule(kernel: ir.Function, plan: Plan) -> ir.Function:
    """The last of all passes, since no other knows the operations that these bring in."""
    if plan.schedule is Schedule.REFILL:
        return driver.run(Pass.REFILL, refill_lanes, kernel, plan)
    if plan.schedule is Schedule.PACKETS:
        return driver.run(Pass.PACKETS, walk_in_packets, kernel, plan)
    if plan.schedule is Schedule.COMPACT:
        return driver.run(Pass.COMPACTION, compact, kernel, plan)
    return kernel
