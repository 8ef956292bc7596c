"""Finds the accesses that pass once through a large array, and so need help with the cache.

A store may bypass it, which spares reading lines only to overwrite them. A load may ask early for
what later gangs will read.
"""

from __future__ import annotations

from collections import Counter

from lanewise import ir
from lanewise.backends.cpu.abi import Mode
from lanewise.backends.cpu.planning.memory.patterns import AccessPlan, Pattern
from lanewise.backends.cpu.planning.plan import Plan
from lanewise.ir.walk import contains, operations, repeated, walk

# A smaller array may still be in the cache when the next kernel wants it.
MIN_STREAMED_BYTES = 48 * 2**20
MIN_PREFETCHED_BYTES = 16 * 2**20
# Blocks load in bursts, so they ask for the next burst while they compute.
_PREFETCH_DISTANCES = {Mode.ROWS: 512, Mode.BLOCKS: 2048}


def streamed_stores(kernel: ir.Function, plan: Plan) -> list[ir.Op]:
    """Such stores are weakly ordered, so there are none if threads might hand data on."""
    can_stream = plan.mode is Mode.ROWS and plan.width > 1 and plan.target.is_x86
    if not can_stream or contains(kernel.body, {"fence", "atomic", "call", "extern"}):
        return []
    return _sole_accesses(kernel, "store")


def prefetched_loads(kernel: ir.Function, plan: Plan) -> dict[ir.Op, int]:
    """Loads whose next gang reads on from where this one stops, and how many bytes to look on."""
    block = plan.assumptions.block
    if plan.mode is Mode.BLOCKS and (block is None or block[1:] != (1, 1)):
        return {}
    regions = [s for s in walk(kernel.body) if isinstance(s, ir.Threads)]
    in_loops = repeated(regions)
    loads = (load for load in _sole_accesses(kernel, "load") if load not in in_loops)
    return dict.fromkeys(loads, _PREFETCH_DISTANCES[plan.mode])


def least_prefetched_bytes(accesses: dict[ir.Op, AccessPlan]) -> int:
    """Among scattered accesses, the processor does not see an input's pattern by itself."""
    patterns = (plan.pattern for op, plan in accesses.items() if op.args[0].type is ir.GLOBAL)
    return MIN_PREFETCHED_BYTES // (16 if Pattern.GATHER in patterns else 1)


def first_axis(array: ir.Value) -> tuple[ir.Value, ...]:
    """The extent and the stride of an argument's first axis, if it has one."""
    return (*array.extents[:1], *array.strides[:1]) if isinstance(array, ir.Parameter) else ()


def _sole_accesses(kernel: ir.Function, name: str) -> list[ir.Op]:
    """Those that are the only use of an array argument."""
    ops = list(operations(kernel.body))
    uses = Counter(arg for op in ops for arg in op.args)
    sole = (op for op in ops if op.name == name and uses[op.args[0]] == 1)
    return [op for op in sole if first_axis(op.args[0])]
