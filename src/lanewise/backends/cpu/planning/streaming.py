"""Finds the accesses that pass once through a large array, and so need help with the cache.

A store may bypass it, which spares reading lines only to overwrite them. A load may ask early for
what later gangs will read, and a store in a stride loop for what they will overwrite.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container
from typing import NamedTuple

from lanewise import ir
from lanewise.backends.cpu.abi import Mode
from lanewise.backends.cpu.planning.memory.patterns import AccessPlan, Pattern
from lanewise.backends.cpu.planning.plan import Plan
from lanewise.ir.walk import contains, defined_in, operations, repeated, walk
from lanewise.passes.analysis.steps import Steps

# A smaller array may still be in the cache when the next kernel wants it.
MIN_STREAMED_BYTES = 48 * 2**20
MIN_PREFETCHED_BYTES = 16 * 2**20
_MIN_LEAPING_BYTES = 4 * 2**20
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


def prefetched_stores(kernel: ir.Function, plan: Plan) -> dict[ir.Op, int]:
    """Stores in stride loops. The processor does not fetch their lines ahead, as they jump."""
    if not _runs_in_order(plan):
        return {}
    in_loops = repeated([s for s in walk(kernel.body) if isinstance(s, ir.Threads)])
    stores = (store for store in _sole_accesses(kernel, "store") if store not in in_loops)
    return {store: _PREFETCH_DISTANCES[plan.mode] for store in stores if leap(kernel, store, plan)}


class Leap(NamedTuple):
    """How many bytes to look on: a constant times some uniform values."""

    factor: int
    steps: tuple[ir.Value, ...]


def leap(kernel: ir.Function, access: ir.Op, plan: Plan) -> Leap | None:
    """For an access in a grid-stride loop, whose next burst lies a whole grid further.

    In Rows, the innermost loop fills in a row. So it is the loop around that one that jumps.
    """
    loops = [s for s in walk(kernel.body) if isinstance(s, ir.Loop) and access in walk(s.body)]
    is_rows = plan.mode is Mode.ROWS
    if len(loops) < 1 + is_rows:
        return None
    loop = loops[-1 - is_rows]
    steps, inner = Steps(loop), defined_in([loop])

    def scaled(found: Leap, by: ir.Value) -> Leap | None:
        if isinstance(by, ir.Const):
            return found._replace(factor=ir.I32.wrap(found.factor * by.value))
        is_known = by.type is ir.I64 and by not in inner
        return found._replace(steps=(*found.steps, by)) if is_known else None

    def search(value: ir.Value, depth: int) -> Leap | None:
        if step := steps.of.get(value):
            return scaled(Leap(1 if is_rows else _LEAPS_AHEAD, ()), step)
        if not depth or not (op := ir.made_by(value, "add", "and", "cast", "mul")):
            return None
        for at, arg in enumerate(op.args):
            if found := search(arg, depth - 1):
                return scaled(found, op.args[1 - at]) if op.name == "mul" else found
        return None

    found = search(access.args[1], _MAX_DEPTH)
    return found if found and found.steps else None


def _runs_in_order(plan: Plan) -> bool:
    """Whether each gang follows on from the last. In a block of several rows it does not."""
    block = plan.assumptions.block
    return plan.mode is Mode.ROWS or (block is not None and block[1:] == (1, 1))


def least_prefetched_bytes(accesses: dict[ir.Op, AccessPlan]) -> dict[ir.Op, int]:
    """The processor does not see a pattern by itself if it leaps, or among scattered accesses."""
    patterns = (plan.pattern for op, plan in accesses.items() if op.args[0].type is ir.GLOBAL)
    least = MIN_PREFETCHED_BYTES // (16 if Pattern.GATHER in patterns else 1)
    return {
        op: min(least, _MIN_LEAPING_BYTES) if plan.prefetch_steps else least
        for op, plan in accesses.items()
        if plan.prefetch_distance
    }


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
