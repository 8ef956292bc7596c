"""Finds the accesses that pass once through a large array, and so need help with the cache.

A store may bypass it, which spares reading lines only to overwrite them. A load may ask early for
what later gangs will read.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container

from lanewise import ir
from lanewise.backends.cpu.abi import Mode
from lanewise.backends.cpu.planning.memory.patterns import AccessPlan, Pattern
from lanewise.backends.cpu.planning.plan import Plan
from lanewise.ir.walk import contains, defined_in, operations, repeated, walk
from lanewise.passes.analysis.steps import Steps

# A smaller array may still be in the cache when the next kernel wants it.
MIN_STREAMED_BYTES = 48 * 2**20
MIN_PREFETCHED_BYTES = 16 * 2**20
# Blocks load in bursts, so they ask for the next burst while they compute.
NEXT_BURST = 2048
_PREFETCH_DISTANCES = {Mode.ROWS: 512, Mode.BLOCKS: NEXT_BURST}
_LEAPS_AHEAD = 4
LONGEST_LEAP = 8 * 2**20
_MAX_DEPTH = 8


def streamed_stores(kernel: ir.Function, plan: Plan) -> list[ir.Op]:
    """Such stores are weakly ordered, so there are none if threads might hand data on."""
    can_stream = _runs_in_order(plan) and plan.width > 1 and plan.target.is_x86
    if not can_stream or contains(kernel.body, {"fence", "atomic", "call", "extern"}):
        return []
    return _sole_accesses(kernel, "store")


def prefetched_loads(
    kernel: ir.Function, plan: Plan, accesses: dict[ir.Op, AccessPlan]
) -> dict[ir.Op, int]:
    """Loads whose next gang reads on from where this one stops, and how many bytes to look on."""
    if not _runs_in_order(plan):
        return {}
    regions = [s for s in walk(kernel.body) if isinstance(s, ir.Threads)]
    in_loops = repeated(regions)
    groups = (access.group for access in accesses.values() if access.group)
    followers = {member.op for group in groups for member in group.members[1:]}
    loads = (load for load in _sole_accesses(kernel, "load", followers) if load not in in_loops)
    return dict.fromkeys(loads, _PREFETCH_DISTANCES[plan.mode])


def leaps(kernel: ir.Function, load: ir.Op) -> tuple[int, ir.Value] | None:
    """For a load in a block's grid-stride loop: the bytes to look on, as a factor and a step.

    The block's next burst lies a whole grid further, and not behind this one.
    """
    loops = [s for s in walk(kernel.body) if isinstance(s, ir.Loop) and load in walk(s.body)]
    if not loops:
        return None
    steps, inner = Steps(loops[-1]), defined_in(loops[-1:])

    def search(value: ir.Value, factor: int, depth: int) -> tuple[int, ir.Value] | None:
        if step := steps.of.get(value):
            is_far = step.type is ir.I64 and not isinstance(step, ir.Const) and step not in inner
            return (factor * _LEAPS_AHEAD, step) if is_far else None
        if not depth or not (op := ir.made_by(value, "add", "and", "cast", "mul")):
            return None
        if op.name == "mul":
            if not isinstance(op.args[1], ir.Const):
                return None
            factor = ir.I32.wrap(factor * op.args[1].value)
        return next(filter(None, (search(arg, factor, depth - 1) for arg in op.args)), None)

    return search(load.args[1], 1, _MAX_DEPTH)


def _runs_in_order(plan: Plan) -> bool:
    """Whether each gang follows on from the last. In a block of several rows it does not."""
    block = plan.assumptions.block
    return plan.mode is Mode.ROWS or (block is not None and block[1:] == (1, 1))


def least_prefetched_bytes(accesses: dict[ir.Op, AccessPlan]) -> int:
    """Among scattered accesses, the processor does not see an input's pattern by itself."""
    patterns = (plan.pattern for op, plan in accesses.items() if op.args[0].type is ir.GLOBAL)
    return MIN_PREFETCHED_BYTES // (16 if Pattern.GATHER in patterns else 1)


def first_axis(array: ir.Value) -> tuple[ir.Value, ...]:
    """The extent and the stride of an argument's first axis, if it has one."""
    return (*array.extents[:1], *array.strides[:1]) if isinstance(array, ir.Parameter) else ()


def _sole_accesses(kernel: ir.Function, name: str, ignored: Container[ir.Op] = ()) -> list[ir.Op]:
    """Those that are the only use of an array argument, with their copies in other regions.

    If later regions load the array again, they find it in the cache.
    """
    uses: defaultdict[ir.Value, list[tuple[ir.Op, ir.Threads]]] = defaultdict(list)
    for region in (s for s in walk(kernel.body) if isinstance(s, ir.Threads)):
        for op in operations(region.body):
            for array in filter(first_axis, () if op in ignored else op.args):
                uses[array].append((op, region))
    sole = []
    for array, found in uses.items():
        ops, regions = zip(*found, strict=True)
        first = [op for op in ops if op.loc == ops[0].loc]
        is_alike = all(op.name == name and op.args[0] is array for op in ops)
        if is_alike and len(set(regions)) == len(ops) and (name == "load" or first == [*ops]):
            sole += first
    return sole
