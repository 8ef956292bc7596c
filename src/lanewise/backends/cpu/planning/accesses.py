"""The plan of one load, store or atomic, which the cost model prices and the emitter follows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from lanewise import ir
from lanewise.backends.cpu.abi import Mode
from lanewise.backends.cpu.planning.memory.arrangements import Arrangements
from lanewise.backends.cpu.planning.memory.patterns import (
    SCRATCH_PADDING,
    Permutation,
    Table,
    is_dense,
)
from lanewise.backends.cpu.planning.memory.patterns import AccessPlan as AccessPlan
from lanewise.backends.cpu.planning.memory.patterns import Pattern as Pattern
from lanewise.backends.cpu.planning.memory.patterns import Privatisation as Privatisation
from lanewise.backends.cpu.planning.plan import Plan
from lanewise.ir.ops import ACCESSES
from lanewise.ir.walk import operations, walk
from lanewise.passes import driver
from lanewise.passes.analysis.affine import UNIFORM, Form, LaneForms
from lanewise.passes.analysis.intervals import range_of
from lanewise.passes.analysis.narrowing import has_narrow_offset
from lanewise.passes.analysis.provenance import accessed_type
from lanewise.passes.catalogue import Pass

_MAX_TABLE_LENGTHS = {1: 256, 2: 32, 4: 32, 8: 16}  # By the size of an element.
_MAX_TEST_DEPTH = 5
_SHUFFLED_TYPES = frozenset({ir.F32, ir.F64, ir.I32, ir.U32, ir.I64, ir.U64})
_MAX_WINDOWS = 4  # For each register of a permuted access.


def plan_accesses(
    function: ir.Function, plan: Plan, forms: LaneForms, arrangements: Arrangements | None = None
) -> dict[ir.Op, AccessPlan]:
    """What follows from the addresses alone."""
    ops = (op for op in operations(function.body) if op.name in ACCESSES)
    accesses = {op: _plan_access(op, plan, forms) for op in ops}
    if plan.target.masks_stores_slowly and plan.width > 2:
        for op in _on_checkerboards(function.body, forms):
            is_plain = accesses[op].pattern is Pattern.CONTIGUOUS and op.args[0].type is ir.GLOBAL
            accesses[op] = accesses[op]._replace(may_alternate=is_plain)
    scattered = [op for op, access in accesses.items() if access.may_be_grouped]

    def permute(pattern: Pattern, arrangements: Arrangements) -> None:
        for op in scattered:
            access = accesses[op]
            if access.pattern is pattern and not (access.group or forms.certain.varies(op.args[0])):
                permutation = _permutation(op, access.type.size, plan, arrangements)
                accesses[op] = access._replace(permutation=permutation)

    reloads = list(_reloads(function.body, accesses)) if plan.width > 1 else []
    if not scattered and not reloads:
        return accesses
    arrangements = arrangements or Arrangements(function.body, forms, plan.width)
    for op in reloads:
        windows = _permutation(op, accesses[op].type.size, plan, arrangements)
        if windows and windows.positions[0] and not forms.certain.varies(op.args[0]):
            accesses[op] = accesses[op]._replace(permutation=windows)
    permute(Pattern.GATHER, arrangements)  # That beats a chunk for each lane.
    if driver.allows(Pass.GROUPING):
        from lanewise.backends.cpu.planning.memory.groups import find_groups

        for group in find_groups(function, plan, forms, accesses):
            for member in group.members:
                accesses[member.op] = accesses[member.op]._replace(group=group)
    permute(Pattern.STRIDED, arrangements)
    if plan.target.has("avx2") and driver.allows(Pass.SMALL_TABLES):
        for op in scattered:
            access = accesses[op]
            is_plain = access.pattern is Pattern.GATHER and not (access.group or access.permutation)
            if is_plain and op.name == "load" and not forms.certain.varies(op.args[0]):
                table = _table(op.args[1], access.type.size, plan, forms)
                accesses[op] = access._replace(table=table)
    return accesses


def _reloads(body: Sequence[ir.Statement], accesses: dict[ir.Op, AccessPlan]) -> Iterator[ir.Op]:
    """Contiguous loads from a shared array to which the gang has just stored a vector.

    One that straddles two registers of that store would wait until both are in the cache.
    """
    stored: set[ir.Value] = set()
    for s in body:
        if not isinstance(s, (ir.Op, ir.Break)):
            yield from _reloads(s.body, accesses)
        elif isinstance(s, ir.Op) and s in accesses and s.args[0].type is ir.SHARED:
            access = accesses[s]
            is_vector = access.pattern is Pattern.CONTIGUOUS and access.type in _SHUFFLED_TYPES
            if is_vector and s.name == "store":
                stored.add(s.args[0])
            elif is_vector and s.name == "load" and s.args[0] in stored:
                yield s


def _on_checkerboards(body: Sequence[ir.Statement], forms: LaneForms) -> Iterator[ir.Op]:
    """The stores that follow a test of whether an index is odd."""

    def tests_parity(value: ir.Value, depth: int) -> bool:
        if not depth or not (op := ir.made_by(value, "and", "or", "not", "eq", "ne", "cast")):
            return False
        if op.name == "and" and op.args[1] is ir.const(value.type, 1):
            form = forms.of(op.args[0])
            return form is not None and form.stride % 2 == 1
        return any(tests_parity(arg, depth - 1) for arg in op.args)

    tested: set[ir.Statement] = set()
    for s in walk(body):
        if not isinstance(s, ir.Break) or s.target in tested:
            continue
        if forms.certain.varies(s.condition) and tests_parity(s.condition, _MAX_TEST_DEPTH):
            tested.add(s.target)
            yield from (op for op in operations(s.target.body) if op.name == "store")


def _table(offset: ir.Value, size: int, plan: Plan, forms: LaneForms) -> Table | None:
    start, total = None, ir.made_by(offset, "add")
    if total and not all(map(forms.certain.varies, total.args)):
        start, offset = sorted(total.args, key=forms.certain.varies)
    product = ir.made_by(offset, "mul")
    is_whole = size == 1 or (product and product.args[1] is ir.const(ir.I64, size))
    least, most = range_of(offset)
    is_wide_enough = plan.width >= (16 if size == 1 else 8)
    if not is_whole or not is_wide_enough or least < 0 or most >= size * _MAX_TABLE_LENGTHS[size]:
        return None
    return Table(start, product.args[0] if product and size > 1 else offset, most // size + 1)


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
    is_in_block = op.name == "atomic" and op.update.scope == "block"
    found = AccessPlan(pattern, type, offsets, is_interleaved, is_narrow)
    return (
        found._replace(is_on_one_core=True) if is_in_block and plan.mode is Mode.BLOCKS else found
    )


def has_gathers(accesses: dict[ir.Op, AccessPlan]) -> bool:
    """Whether some access goes lane by lane, which takes registers that a wide gang lacks."""
    return any(access.is_sparse for op, access in accesses.items() if op.name != "atomic")
