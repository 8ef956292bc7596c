"""Chooses a plan for a kernel, and lowers the kernel to what the emitter takes."""

from __future__ import annotations

from lanewise import ir, limits
from lanewise.backends.cpu import costs
from lanewise.backends.cpu.abi import Mode
from lanewise.backends.cpu.device import Overrides
from lanewise.backends.cpu.idle_gangs import skip_idle_gangs
from lanewise.backends.cpu.lone_waiters import spin_in_place
from lanewise.backends.cpu.maths import lower_maths
from lanewise.backends.cpu.paired_rows import pair_rows
from lanewise.backends.cpu.plan import Plan
from lanewise.backends.cpu.regions import can_split, split_regions
from lanewise.backends.cpu.resumable import make_resumable
from lanewise.backends.cpu.stride_loops import invert_stride_loops, takes_long_steps
from lanewise.backends.cpu.target import Target
from lanewise.ir.ops import BARRIERS, LIBRARY_MATH, WARP_OPS
from lanewise.ir.walk import contains, functions, operations, size, walk
from lanewise.passes.hoist import hoist
from lanewise.passes.inline import recursive_functions
from lanewise.passes.loop_checks import check_before_loops
from lanewise.passes.pipeline import optimise, tidy
from lanewise.passes.ranges import annotate_ranges
from lanewise.passes.specialise import Assumptions

MAX_WIDTH = 32
_MIN_ROW = 4  # A shorter side of a block hints at a short side of the data.
_LARGE_KERNEL = 1500  # Statements, past which one register a gang keeps compile time down.
_MAX_LOCAL_BYTES_IN_TILE = 256
_CACHE_WAYS = 8  # Rows a power of two apart share a set of the cache, which holds this many.


def lower(
    kernel: ir.Kernel, assumptions: Assumptions, target: Target, overrides: Overrides
) -> tuple[ir.Function, Plan]:
    function = optimise(kernel, assumptions)
    annotate_ranges(function, assumptions)
    if not overrides.general:
        function = spin_in_place(function, Plan(target, assumptions, Mode.BLOCKS))
    function, plan = _choose(function, Plan(target, assumptions, Mode.THREADS), overrides)
    if plan.mode in (Mode.BLOCKS, Mode.ROWS) and _local_bytes(function) <= _MAX_LOCAL_BYTES_IN_TILE:
        lanes = plan._replace(width=max(plan.width, 2))
        function = invert_stride_loops(
            function, plan.across_block(function), lanes.across_gang(function)
        )
    function = ir.rewrite_all(function, lambda f: tidy(hoist(f)))
    function = lower_maths(function, kernel.fastmath)
    for each in functions(function):
        annotate_ranges(each, assumptions)
    function = check_before_loops(function, plan.across_gang(function))
    if plan.mode in (Mode.BLOCKS, Mode.ROWS):
        uniformity = plan.across_block(function)
        if can_split(function, uniformity) and _warps_keep_step(function, plan):
            function = split_regions(function, uniformity)
            skip_idle_gangs(function, plan.axis)
            if plan.mode is Mode.BLOCKS:
                pair_rows(function, plan)
            return function, plan
        plan = Plan(target, assumptions, Mode.THREADS)
    return make_resumable(function), plan


def _local_bytes(kernel: ir.Function) -> int:
    memories = {op.attr for op in operations(kernel.body) if op.name == "allocate"}
    return sum(memory.size for memory in memories if memory.space is ir.LOCAL)


def _warps_keep_step(kernel: ir.Function, plan: Plan) -> bool:
    """Whether a warp's lanes all reach each warp operation together, unless they have returned."""
    meetings = [op for op in operations(kernel.body) if op.name in WARP_OPS - {"active_mask"}]
    return not meetings or plan.across_gang(kernel).partial.isdisjoint(meetings)


def _choose(kernel: ir.Function, general: Plan, overrides: Overrides) -> tuple[ir.Function, Plan]:
    block = general.assumptions.block
    ops = list(operations(kernel.body))
    names = {op.name for op in ops}
    if "grid_sync" in names:
        return kernel, general._replace(mode=Mode.COOPERATIVE)
    if overrides.general or "yield" in names or not can_split(kernel, general.across_block(kernel)):
        return kernel, general
    if names & WARP_OPS:
        is_warp_shaped = block and (block[0] % limits.WARP_SIZE == 0 or block[1:] == (1, 1))
        fits = (
            is_warp_shaped
            and not _needs_one_lane(kernel)
            and overrides.width in (None, limits.WARP_SIZE)
        )
        return kernel, general._replace(
            mode=Mode.BLOCKS, width=limits.WARP_SIZE
        ) if fits else general

    has_blocks = bool(names & BARRIERS) or any(
        op.name == "allocate" and op.attr.space is ir.SHARED for op in ops
    )
    width = 1 if _needs_one_lane(kernel) else overrides.width or _widest(kernel, general.target)
    extents = block or (MAX_WIDTH, 1, 1)
    axes = (
        [axis for axis in range(3) if extents[axis] >= min(max(extents), _MIN_ROW)]
        if max(extents) > 1
        else [0]
    )
    candidates = []
    for axis in axes:
        counts_blocks = any(
            op.name in ("thread_idx", "block_idx") and op.attr == axis for op in ops
        )
        if has_blocks or (counts_blocks and extents[axis] >= general.target.register_lanes):
            fitting = (
                width if overrides.width else min(width, _gang_for(extents[axis], general.target))
            )
            candidates.append(
                (kernel, general._replace(mode=Mode.BLOCKS, axis=axis, width=fitting))
            )
        else:
            candidates.append(
                (
                    _as_rows(kernel, general),
                    general._replace(mode=Mode.ROWS, axis=axis, width=width),
                )
            )
    function, plan = min(
        candidates, key=lambda c: costs.cycles(c[0], c[1]._replace(width=max(c[1].width, 2)))
    )
    # Data of three dimensions has short rows, where a wide gang is mostly at an edge.
    if not overrides.width and (min(extents) > 1 or costs.gathers(function, plan)):
        if block == (1, 1, 1) and any(isinstance(s, ir.Loop) for s in walk(function.body)):
            # Such threads each walk a chunk of their own, and side by side would fight for cache.
            return function, plan._replace(width=1)
        most = _CACHE_WAYS if costs.walks_rows(function, plan) else 2 * plan.target.register_lanes
        plan = plan._replace(width=min(plan.width, most))
    scalar = plan._replace(width=1)
    if not overrides.width and costs.cycles(function, scalar) < costs.cycles(function, plan):
        return function, scalar
    return function, plan


def _needs_one_lane(kernel: ir.Function) -> bool:
    """Recursion needs a stack a thread, and a generic pointer cannot be to interleaved memory."""
    ops = (op for function in functions(kernel) for op in operations(function.body))
    mixes_spaces = any(
        op.name == "cast" and op.args[0].type is ir.LOCAL and op.results[0].type is ir.GENERIC
        for op in ops
    )
    return mixes_spaces or bool(recursive_functions(kernel))


def _widest(kernel: ir.Function, target: Target) -> int:
    """Several registers a gang hide latency and spread the scalar work, until registers run out."""
    reached = functions(kernel)
    if sum(size(function.body) for function in reached) > _LARGE_KERNEL:
        return target.register_lanes
    statements = [s for function in reached for s in walk(function.body)]
    ops = [s for s in statements if isinstance(s, ir.Op)]
    floats = [op.results[0].type for op in ops if op.results and op.results[0].type.is_float]
    # Library maths is long chains of dependent operations, with few values alive at a time.
    needs_few = len(floats) < 24 or contains(kernel.body, LIBRARY_MATH)
    loops = [s for s in statements if isinstance(s, ir.Loop) and not takes_long_steps(s)]
    registers = 4 if needs_few and not loops else 2
    lanes = target.register_lanes // (2 if floats.count(ir.F64) * 2 > len(floats) else 1)
    return min(registers * lanes, MAX_WIDTH)


def _gang_for(extent: int, target: Target) -> int:
    """The widest gang that leaves few lanes idle in a row of `extent` threads."""
    width = MAX_WIDTH
    while (
        width > 1
        and -extent % width * 4 > extent
        and (width > target.register_lanes or width >= 2 * extent)
    ):
        width //= 2
    return width


def _as_rows(kernel: ir.Function, plan: Plan) -> ir.Function:
    """Derives a thread's place in its block from its place in the grid."""
    if not contains(kernel.body, {"thread_idx", "block_idx"}):
        return kernel
    block = plan.assumptions.block

    class Deriver(ir.Rewriter):
        def op(self, op: ir.Op) -> None:
            if op.name not in ("thread_idx", "block_idx"):
                super().op(op)
                return
            b, axis = self.b, op.attr
            extent = block[axis] if block else b.coordinate("block_dim", axis)
            name = "mod" if op.name == "thread_idx" else "floordiv"
            self.values[op.results[0]] = b.op(name, b.coordinate("global_idx", axis), extent)

    derived = tidy(Deriver().run(kernel))
    annotate_ranges(derived, plan.assumptions)
    return derived
