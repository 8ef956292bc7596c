"""Chooses a plan for a kernel: its mode, its lane axis and its width."""

from __future__ import annotations

from itertools import groupby

from lanewise import ir
from lanewise.backends.cpu.abi import Mode
from lanewise.backends.cpu.divergence.packets import tree_walks
from lanewise.backends.cpu.divergence.schedules import default_schedule
from lanewise.backends.cpu.overrides import Overrides, Schedule
from lanewise.backends.cpu.planning.accesses import AccessPlan, Pattern, has_gathers
from lanewise.backends.cpu.planning.costs import Costs, transposes
from lanewise.backends.cpu.planning.plan import Plan
from lanewise.backends.cpu.target import Target
from lanewise.backends.cpu.transforms.interchange import takes_long_steps
from lanewise.backends.cpu.transforms.regions import can_split
from lanewise.ir.ops import BARRIERS, LIBRARY_MATH, WARP_OPS
from lanewise.ir.walk import all_operations, contains, functions, operations, repeated, size, walk
from lanewise.limits import WARP_SIZE
from lanewise.passes import driver
from lanewise.passes.analysis.narrowing import narrow_values
from lanewise.passes.analysis.ranges import annotate_ranges
from lanewise.passes.analysis.thread_values import ThreadValues
from lanewise.passes.catalogue import Pass
from lanewise.passes.lock_step import Scope, keep_warps_in_step
from lanewise.passes.transforms.inline import recursive_functions
from lanewise.passes.transforms.simplify import tidy

MAX_WIDTH = 32
_MIN_ROW = 4  # A shorter side of a block hints at a short side of the data.
_LARGE_KERNEL = 1500  # Statements, past which one register a gang keeps compile time down.
_FEW_FLOATS, _MANY_WORDS = 24, 8
_WAITS = frozenset({"waited", "yield", "retry", "grid_sync"})
_CACHE_WAYS = 8  # Rows a power of two apart share a set of the cache, which holds this many.

# A plan, and the kernel as that plan needs it.
Choice = tuple[ir.Function, Plan]


def choose_in_lock_step(kernel: ir.Function, general: Plan, overrides: Overrides) -> Choice:
    function, plan = _keeping_lock_step(kernel, general, overrides)
    schedule = overrides.schedule or default_schedule(function, plan)
    if schedule is not Schedule.IN_STEP and plan.width > 1 and are_threads_free(kernel, plan):
        plan = plan._replace(schedule=schedule)
    return function, plan


def are_threads_free(kernel: ir.Function, plan: Plan) -> bool:
    """Whether they may run in any order between barriers, without a warp's lock step or a wait."""
    if not plan.has_gangs or contains(kernel.body, WARP_OPS | _WAITS):
        return False
    return keep_warps_in_step(kernel, plan.assumptions, Scope.BLOCK) is kernel


def _keeping_lock_step(kernel: ir.Function, general: Plan, overrides: Overrides) -> Choice:
    """A plan under which old warp-synchronous code gets its lock-step result.

    A gang that is a warp is in lock step for nothing. Other plans need barriers.
    """
    function, plan = choose(kernel, general, overrides)
    if overrides.is_checked or _gang_is_warp(plan):
        return function, plan
    with_barriers = keep_warps_in_step(kernel, general.assumptions, Scope.BLOCK)
    if with_barriers is kernel:
        return function, plan
    widened = plan._replace(width=WARP_SIZE)
    if not overrides.width and 2 * plan.width == WARP_SIZE and _gang_is_warp(widened):
        return function, widened
    function, plan = choose(with_barriers, general, overrides)
    return kernel if _gang_is_warp(plan) else function, plan


def _gang_is_warp(plan: Plan) -> bool:
    block = plan.assumptions.block
    if block is None or plan.mode is not Mode.BLOCKS or plan.axis != 0:
        return False
    if block[1:] == (1, 1):
        return plan.width >= min(block[0], WARP_SIZE)
    return plan.width == WARP_SIZE and block[0] % WARP_SIZE == 0


def choose(kernel: ir.Function, general: Plan, overrides: Overrides) -> Choice:
    """`general` is the plan that serves every kernel."""
    if contains(kernel.body, {"grid_sync"}):
        return kernel, general._replace(mode=Mode.COOPERATIVE)
    if overrides.general or contains(kernel.body, {"yield"}):
        return kernel, general
    if not can_split(kernel, general.across_block(kernel)):
        return kernel, general
    if contains(kernel.body, WARP_OPS):
        return kernel, _as_warps(kernel, general, overrides)
    width = 1 if needs_one_lane(kernel) else overrides.width or _widest(kernel, general)
    choices = choices_of_axis(kernel, general._replace(width=width), overrides.axis)
    if overrides.width:
        choices = [(function, plan._replace(width=width)) for function, plan in choices]
    function, plan = min(choices, key=_cycles_in_lanes) if len(choices) > 1 else choices[0]
    return function, plan if overrides.width else _narrowed(function, plan)


def choices_of_axis(kernel: ir.Function, plan: Plan, forced: int | None = None) -> list[Choice]:
    axes = _axes(plan) if forced is None else [forced]
    return [_along(kernel, plan._replace(axis=axis)) for axis in axes]


def _as_warps(kernel: ir.Function, general: Plan, overrides: Overrides) -> Plan:
    block, warp = general.assumptions.block, WARP_SIZE
    is_warp_shaped = block and (block[0] % warp == 0 or block[1:] == (1, 1))
    is_allowed = driver.allows(Pass.WARP_GANGS) and overrides.width in (None, warp)
    if is_warp_shaped and is_allowed and not needs_one_lane(kernel):
        driver.count(Pass.WARP_GANGS)
        return general._replace(mode=Mode.BLOCKS, width=warp)
    return general


def _extents(plan: Plan) -> tuple[int, ...]:
    return plan.assumptions.block or (MAX_WIDTH, 1, 1)


def _axes(plan: Plan) -> list[int]:
    extents = _extents(plan)
    if max(extents) == 1:
        return [0]
    return [axis for axis in range(3) if extents[axis] >= min(max(extents), _MIN_ROW)]


def _along(kernel: ir.Function, plan: Plan) -> Choice:
    """Picks the mode for a plan that has its axis."""
    ops, extent = list(operations(kernel.body)), _extents(plan)[plan.axis]
    shares_memory = any(op.name == "allocate" and op.memory.space is ir.SHARED for op in ops)
    cooperates = shares_memory or any(op.name in BARRIERS for op in ops)
    counts_blocks = plan.axis in (op.axis for op in ops if op.name in ("thread_idx", "block_idx"))
    fills_register = extent >= plan.target.register_lanes
    if cooperates or (fills_register and (counts_blocks or transposes(kernel, plan))):
        width = min(plan.width, _gang_for(extent, plan.target))
        return kernel, plan._replace(mode=Mode.BLOCKS, width=width)
    return _as_rows(kernel, plan), plan._replace(mode=Mode.ROWS)


def _cycles_in_lanes(choice: Choice) -> float:
    function, plan = choice
    return Costs(function, plan._replace(width=max(plan.width, 2))).cycles()


def _narrowed(kernel: ir.Function, plan: Plan) -> Plan:
    """The plan with fewer lanes, or with one, where that is faster."""
    extents, scalar, costs = _extents(plan), plan._replace(width=1), Costs(kernel, plan)
    if tree_walks(kernel, costs.forms.certain):
        # Lanes that are apart in a tree take every branch, and gather at every step.
        in_packets = plan._replace(width=min(plan.width, 2 * plan.target.register_lanes))
        return in_packets if default_schedule(kernel, plan) is Schedule.PACKETS else scalar
    # Data of three dimensions has short rows, where a wide gang is mostly at an edge.
    # A queue's counter takes one locked update for each gang, however wide.
    if min(extents) > 1 or (has_gathers(_unpacked(kernel, costs)) and not costs.takes_tickets()):
        if max(extents) == 1 and any(isinstance(s, ir.Loop) for s in walk(kernel.body)):
            return scalar  # Such threads each walk a long chunk, and would fight for the cache.
        most = _CACHE_WAYS if costs.walks_rows() else 2 * plan.target.register_lanes
        if most < plan.width:
            costs = Costs(kernel, plan._replace(width=most))
    return scalar if Costs(kernel, scalar).cycles() < costs.cycles() else costs.plan


def _unpacked(kernel: ir.Function, costs: Costs) -> dict[ir.Op, AccessPlan]:
    """The accesses, but for a tree's strided steps in shared memory, which will be made dense."""
    block, accesses = costs.plan.assumptions.block, costs.accesses
    strided = [op for op, access in accesses.items() if access.pattern is Pattern.STRIDED]
    strided = [op for op in strided if op.args[0].type is ir.SHARED]
    if not strided or not block or block[1:] != (1, 1) or not driver.allows(Pass.TREES):
        return accesses
    values = ThreadValues(kernel, block)
    steps = {op for op in strided if values.row(op.args[1]) is not None}
    return {op: access for op, access in accesses.items() if op not in steps}


def needs_one_lane(kernel: ir.Function) -> bool:
    """Recursion needs a stack a thread. Interleaved memory has no plain address, and one size."""
    ops = all_operations(kernel)
    needs_plain_memory = any(
        op.name == "reinterpret_local"
        or (op.name == "cast" and op.args[0].type is ir.LOCAL and op.results[0].type is ir.GENERIC)
        for op in ops
    )
    return needs_plain_memory or bool(recursive_functions(kernel))


def _widest(kernel: ir.Function, plan: Plan) -> int:
    """Several registers a gang hide latency and spread the scalar work, until registers run out."""
    reached, target = functions(kernel), plan.target
    if sum(size(function.body) for function in reached) > _LARGE_KERNEL:
        return target.register_lanes
    statements = [s for function in reached for s in walk(function.body)]
    ops = [s for s in statements if isinstance(s, ir.Op)]
    floats = [op.results[0].type for op in ops if _gives_float(op)]
    # Library maths is long chains of dependent operations, with few values alive at a time.
    between_barriers = groupby(ops, lambda op: op.name in BARRIERS)
    most_floats = max((sum(map(_gives_float, each)) for _, each in between_barriers), default=0)
    needs_few = most_floats < _FEW_FLOATS or contains(kernel.body, LIBRARY_MATH)
    divergent = plan.across_block(kernel).with_divergent_exit
    has_light_loops = all(
        takes_long_steps(loop) or (len(loop.params) <= 2 and loop not in divergent)
        for loop in statements
        if isinstance(loop, ir.Loop) and not contains(loop.body, BARRIERS)
    )
    registers = 4 if needs_few and has_light_loops else 2
    is_mostly_double = floats.count(ir.F64) * 2 > len(floats)
    lanes = target.register_lanes // (2 if is_mostly_double else 1)
    if registers * lanes > 2 * target.register_lanes and _mixes_long_words(kernel, plan):
        return min(2 * target.register_lanes, MAX_WIDTH)
    return min(registers * lanes, MAX_WIDTH)


def _mixes_long_words(kernel: ir.Function, plan: Plan) -> bool:
    """Whether a loop works on all 64 bits of many words, as a random number generator does."""
    in_loops = (s for s in repeated(kernel.body) if isinstance(s, ir.Op))
    words = {value for op in in_loops for value in op.results if value.type is ir.U64}
    if len(words) < _MANY_WORDS:
        return False
    narrow = narrow_values(kernel.body, kernel.results, plan.assumptions.small_sizes)
    return len(words - narrow) >= _MANY_WORDS


def _gives_float(op: ir.Op) -> bool:
    return bool(op.results) and op.results[0].type.is_float


def _gang_for(extent: int, target: Target) -> int:
    """The widest gang that leaves few lanes idle in a row of `extent` threads."""
    width = MAX_WIDTH
    while -extent % width > extent / 4 and (width > target.register_lanes or width >= 2 * extent):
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
            b, axis = self.b, op.axis
            extent = block[axis] if block else b.coordinate("block_dim", axis)
            name = "mod" if op.name == "thread_idx" else "floordiv"
            self.values[op.results[0]] = b.op(name, b.coordinate("global_idx", axis), extent)

    derived = tidy(Deriver().run(kernel))
    annotate_ranges(derived, plan.assumptions)
    return derived
