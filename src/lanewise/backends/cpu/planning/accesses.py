"""The plan of one load, store or atomic, which the cost model prices and the emitter follows."""

from __future__ import annotations

from enum import Enum, auto
from typing import NamedTuple

from lanewise import ir
from lanewise.backends.cpu.planning.plan import Plan
from lanewise.ir.ops import ACCESSES
from lanewise.ir.walk import operations
from lanewise.passes.analysis.affine import UNIFORM, USUAL_ITEM_SIZE, Form, LaneForms
from lanewise.passes.analysis.narrowing import has_narrow_offset
from lanewise.passes.analysis.provenance import accessed_type

_SHUFFLED_STEPS = (-1, 2, 3, 4)


class Pattern(Enum):
    """Where the lanes' elements usually lie."""

    UNIFORM = auto()
    CONTIGUOUS = auto()
    STRIDED = auto()
    GATHER = auto()  # For a store, a scatter.


class Privatisation(NamedTuple):
    """An atomic is put off until the end of `region`, or without one of the worker's items."""

    region: ir.Threads | None
    has_table: bool  # Otherwise all its updates go to one cell.


class AccessPlan(NamedTuple):
    pattern: Pattern
    type: ir.Type  # Of one element.
    offsets: Form | None  # In bytes. A gather has none.
    is_interleaved: bool  # The lanes' copies of each element of local memory lie side by side.
    has_narrow_offset: bool
    shuffled_step: int = 0  # A load takes whole vectors, and picks elements this far apart.
    is_streamed: bool = False  # If the array is large.
    prefetch_distance: int = 0  # In bytes, if the array is large.
    privatisation: Privatisation | None = None

    @property
    def is_sparse(self) -> bool:
        """Whether the elements lie too far apart to be worth moving as a vector."""
        return self.offsets is None or not _is_dense(self.offsets, self.type)


def _is_dense(offsets: Form, type: ir.Type) -> bool:
    return abs(offsets.stride) <= max(type.size, USUAL_ITEM_SIZE)


def plan_accesses(function: ir.Function, plan: Plan, forms: LaneForms) -> dict[ir.Op, AccessPlan]:
    """What follows from the addresses alone."""
    accesses = (op for op in operations(function.body) if op.name in ACCESSES)
    return {op: _plan_access(op, plan, forms) for op in accesses}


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
    elif offsets.stride == type.size if offsets.is_fixed else _is_dense(offsets, type):
        pattern = Pattern.CONTIGUOUS
    else:
        pattern = Pattern.STRIDED
    stride = offsets.stride if offsets and offsets.is_fixed and op.name == "load" else 0
    step = next((step for step in _SHUFFLED_STEPS if step * type.size == stride), 0)
    is_narrow = has_narrow_offset(pointer, plan.assumptions.small_sizes)
    return AccessPlan(pattern, type, offsets, is_interleaved, is_narrow, step)


def has_gathers(accesses: dict[ir.Op, AccessPlan]) -> bool:
    """Whether some access goes lane by lane, which takes registers that a wide gang lacks."""
    return any(access.is_sparse for op, access in accesses.items() if op.name != "atomic")
