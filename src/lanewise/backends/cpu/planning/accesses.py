"""The plan of one load, store or atomic, which the cost model prices and the emitter follows."""

from __future__ import annotations

from lanewise import ir
from lanewise.backends.cpu.planning.memory.patterns import AccessPlan as AccessPlan
from lanewise.backends.cpu.planning.memory.patterns import Pattern as Pattern
from lanewise.backends.cpu.planning.memory.patterns import Privatisation as Privatisation
from lanewise.backends.cpu.planning.memory.patterns import is_dense
from lanewise.backends.cpu.planning.plan import Plan
from lanewise.ir.ops import ACCESSES
from lanewise.ir.walk import operations
from lanewise.passes import driver
from lanewise.passes.analysis.affine import UNIFORM, Form, LaneForms
from lanewise.passes.analysis.narrowing import has_narrow_offset
from lanewise.passes.analysis.provenance import accessed_type
from lanewise.passes.catalogue import Pass


def plan_accesses(function: ir.Function, plan: Plan, forms: LaneForms) -> dict[ir.Op, AccessPlan]:
    """What follows from the addresses alone."""
    ops = (op for op in operations(function.body) if op.name in ACCESSES)
    accesses = {op: _plan_access(op, plan, forms) for op in ops}
    if any(each.may_be_grouped for each in accesses.values()) and driver.allows(Pass.GROUPING):
        from lanewise.backends.cpu.planning.memory.groups import find_groups

        for group in find_groups(function, plan, forms, accesses):
            for member in group.members:
                accesses[member.op] = accesses[member.op]._replace(group=group)
    return accesses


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
