"""The plan of one load, store or atomic, which the cost model prices and the emitter follows."""

from __future__ import annotations

from lanewise import ir
from lanewise.backends.cpu.planning.memory.arrangements import Arrangements
from lanewise.backends.cpu.planning.memory.patterns import SCRATCH_PADDING, Permutation, is_dense
from lanewise.backends.cpu.planning.memory.patterns import AccessPlan as AccessPlan
from lanewise.backends.cpu.planning.memory.patterns import Pattern as Pattern
from lanewise.backends.cpu.planning.memory.patterns import Privatisation as Privatisation
from lanewise.backends.cpu.planning.plan import Plan
from lanewise.ir.ops import ACCESSES
from lanewise.ir.walk import operations
from lanewise.passes import driver
from lanewise.passes.analysis.affine import UNIFORM, Form, LaneForms
from lanewise.passes.analysis.narrowing import has_narrow_offset
from lanewise.passes.analysis.provenance import accessed_type
from lanewise.passes.catalogue import Pass

_MAX_WINDOWS = 4  # For each register of a permuted access.


def plan_accesses(
    function: ir.Function, plan: Plan, forms: LaneForms, arrangements: Arrangements | None = None
) -> dict[ir.Op, AccessPlan]:
    """What follows from the addresses alone."""
    ops = (op for op in operations(function.body) if op.name in ACCESSES)
    accesses = {op: _plan_access(op, plan, forms) for op in ops}
    scattered = [op for op, access in accesses.items() if access.may_be_grouped]

    def permute(pattern: Pattern, arrangements: Arrangements) -> None:
        for op in scattered:
            access = accesses[op]
            if access.pattern is pattern and not (access.group or forms.certain.varies(op.args[0])):
                permutation = _permutation(op, access.type.size, plan, arrangements)
                accesses[op] = access._replace(permutation=permutation)

    if not scattered:
        return accesses
    arrangements = arrangements or Arrangements(function.body, forms, plan.width)
    permute(Pattern.GATHER, arrangements)  # That beats a chunk for each lane.
    if driver.allows(Pass.GROUPING):
        from lanewise.backends.cpu.planning.memory.groups import find_groups

        for group in find_groups(function, plan, forms, accesses):
            for member in group.members:
                accesses[member.op] = accesses[member.op]._replace(group=group)
    permute(Pattern.STRIDED, arrangements)
    return accesses


def _permutation(
    op: ir.Op, size: int, plan: Plan, arrangements: Arrangements
) -> Permutation | None:
    is_allowed = op.name != "atomic" and driver.allows(Pass.PERMUTES)
    offsets = arrangements.of(op.args[1]) if is_allowed else None
    if offsets is None or any((offset - offsets.lanes[0]) % size for offset in offsets.lanes):
        return None
    lanes, least = min(plan.width, 4 * plan.target.register_lanes // size), min(offsets.lanes)
    # Windows that other accesses share let a load take its data straight from a store.
    start = least - least % min(offsets.alignment, lanes * size) // size * size
    found = Permutation(tuple((offset - start) // size for offset in offsets.lanes), lanes)
    most = min(_MAX_WINDOWS, max(lanes // 2, 1)) * plan.width // lanes
    reach = (found.windows[-1] + 2 * lanes) * size  # A group may add a window.
    is_compact = len(found.windows) <= most and reach <= SCRATCH_PADDING
    has_collisions = op.name == "store" and len(set(found.positions)) < plan.width
    return found if is_compact and not has_collisions else None


def _plan_access(op: ir.Op, plan: Plan, forms: LaneForms) -> AccessPlan:
    pointer, type = op.args[0], accessed_type(op)
    offsets = None if forms.certain.varies(pointer) else forms.of(op.args[1])
    is_interleaved = pointer.type is ir.LOCAL and plan.width > 1
    if is_interleaved:
        offsets = Form(type.size) if offsets == UNIFORM else None
    if offsets is None:
        pattern = Pattern.GATHER
    elif not offsets.moves:
        pattern = Pattern.UNIFORM
    elif offsets.stride == type.size if offsets.is_fixed else is_dense(offsets, type):
        pattern = Pattern.CONTIGUOUS
    else:
        pattern = Pattern.STRIDED
    is_narrow = has_narrow_offset(pointer, plan.assumptions.small_sizes)
    return AccessPlan(pattern, type, offsets, is_interleaved, is_narrow)


def has_gathers(accesses: dict[ir.Op, AccessPlan]) -> bool:
    """Whether some access goes lane by lane, which takes registers that a wide gang lacks."""
    return any(access.is_sparse for op, access in accesses.items() if op.name != "atomic")
