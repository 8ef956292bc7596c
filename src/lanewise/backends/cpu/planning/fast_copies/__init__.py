"""Gives a region of Rows a second, faster copy, which serves nearly all of its gangs.

`speculation` takes it that indices which come from data are in bounds. `index_sets` finds the
stretch of a row in which the tests on the thread's own index are decided. The region itself runs
the gangs outside that stretch, and those whose speculation fails.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import NamedTuple

from lanewise import ir
from lanewise.backends.cpu.abi import Mode
from lanewise.backends.cpu.overrides import Schedule
from lanewise.backends.cpu.planning.fast_copies.index_sets import Interior, InteriorCopier
from lanewise.backends.cpu.planning.fast_copies.short_lanes import shorten_lanes
from lanewise.backends.cpu.planning.fast_copies.speculation import (
    RETRY,
    Speculator,
    before_side_effects,
    gather_retries,
    guessed_checks,
)
from lanewise.backends.cpu.planning.memory.common_stores import merge_in_place
from lanewise.backends.cpu.planning.plan import Plan
from lanewise.ir.ops import OPS, SYNC, Effect
from lanewise.ir.walk import contains, operations, repeated, size, walk
from lanewise.passes import driver
from lanewise.passes.analysis.affine import LaneForms
from lanewise.passes.analysis.aliasing import may_overlap
from lanewise.passes.analysis.intervals import fits, range_of
from lanewise.passes.analysis.ranges import Ranges
from lanewise.passes.catalogue import Pass
from lanewise.passes.transforms.dead_code import remove_dead_code

# In a longer region plain tests cost little. Clamps, periods and gathers are worth more.
_MAX_SIZE_FOR_TESTS, _MAX_SIZE = 150, 500


class FastCopy(NamedTuple):
    region: ir.Threads
    interior: Interior
    originals: dict[ir.Op, ir.Op]  # Of its operations that are not pure.
    repeatable: set[ir.Op]  # Up to these, a gang may still start again in the region itself.
    cuts_gangs: bool
    overlaps_gangs: bool  # The last gang of a stretch is moved back, so that it is full.


def has_rows(kernel: ir.Function, plan: Plan) -> bool:
    """A block counts as a row too if it splits an index, and its threads need not keep in step."""
    if plan.schedule is not Schedule.IN_STEP or plan.mode is Mode.ROWS:
        return plan.schedule is Schedule.IN_STEP
    block, ops = plan.assumptions.block, list(operations(kernel.body))
    if not block or block[1:] != (1, 1) or not any(op.name in ("floordiv", "mod") for op in ops):
        return False
    arrays = [op.memory for op in ops if op.name == "allocate" and not op.memory.is_spill]
    accesses = [op for op in ops if op.name in ("load", "store") and op.args[0].type is ir.GLOBAL]
    stored = {op.args[0] for op in accesses if op.name == "store"}
    rereads = any(op.name == "load" and op.args[0] in stored for op in accesses)
    shares = any(memory.space is ir.SHARED for memory in arrays)
    return not (shares or rereads or contains(kernel.body, SYNC | {"waited", "call"}))


def fast_copies(kernel: ir.Function, plan: Plan) -> dict[ir.Threads, FastCopy]:
    regions = [s for s in walk(kernel.body) if isinstance(s, ir.Threads)]
    is_only = len(regions) == 1 and regions[0] not in repeated(kernel.body)
    forms = cache(partial(plan.lane_forms, kernel))
    copies = {r: _fast_copy(r, plan, forms, is_only, r is regions[-1]) for r in regions}
    return {region: copy for region, copy in copies.items() if copy}


def _fast_copy(
    region: ir.Threads, plan: Plan, forms: Callable[[], LaneForms], is_only: bool, is_last: bool
) -> FastCopy | None:
    """Local memory matters to nothing else if the region `is_only` one, and runs once."""
    length = size(region.body)
    if length > _MAX_SIZE or region.width or region.limit:
        return None
    body, may_speculate = region.body, plan.width > 1 and driver.allows(Pass.SPECULATION)
    guessed = guessed_checks(body, forms, plan.width, is_only) if may_speculate else set()
    earlier: dict[ir.Op, ir.Op] = {}
    if guessed:
        speculator = Speculator(guessed, forms())
        speculator.body(body)
        body, earlier = speculator.b.body, speculator.originals
    copier = InteriorCopier(body, plan, decides=driver.allows(Pass.INDEX_SETS))
    copier.body(body)
    # A butterfly has many copies already. The last serves all long distances.
    is_butterfly = copier.needs_alignment and not is_last
    is_short = length <= _MAX_SIZE_FOR_TESTS and not is_butterfly
    is_worth_it = copier.has_edges or (copier.decided and is_short)
    if not (is_worth_it or guessed):
        return None
    has_own_memory = is_only or not any(map(_is_local, operations(body)))
    may_cut = copier.has_edges and has_own_memory and not copier.needs_alignment
    cuts = may_cut and plan.width > 1 and driver.allows(Pass.CUT_GANGS)
    fast, interior = ir.Threads(), copier.interior(cuts)
    fast.body = copier.b.body
    if driver.allows(Pass.COMMON_STORES):  # No checks stand between them any more.
        merge_in_place(fast.body)
    if plan.width >= 2 * plan.target.register_lanes and driver.allows(Pass.NARROWING):
        shorten_lanes(fast.body)
    _tidy(fast, interior, plan)
    originals = {copy: earlier.get(op, op) for copy, op in copier.originals.items()}
    repeatable = set(before_side_effects(fast.body, is_only)) if may_speculate else set()
    for which, is_used in (
        (Pass.SPECULATION, guessed),
        (Pass.INDEX_SETS, copier.decided),
        (Pass.CUT_GANGS, cuts),
    ):
        if is_used:
            driver.count(which)
    return FastCopy(fast, interior, originals, repeatable, cuts, cuts and _is_idempotent(body))


def _is_idempotent(body: Sequence[ir.Statement]) -> bool:
    """Whether a thread that runs twice leaves what it would have left. Local memory starts anew."""
    effects = (
        op for op in operations(body) if OPS[op.name].effect not in (Effect.PURE, Effect.CHECK)
    )
    pointers: dict[str, set[ir.Value]] = {"load": set(), "store": set(), "expect_turns": set()}
    for op in effects:
        if op.name not in pointers:
            return False
        if op.args[0].type is not ir.LOCAL:
            pointers[op.name].add(op.args[0])
    return not any(may_overlap(x, y) for x in pointers["load"] for y in pointers["store"])


def _is_local(op: ir.Op) -> bool:
    return any(arg.type in (ir.LOCAL, ir.GENERIC) for arg in op.args)


def _tidy(fast: ir.Threads, interior: Interior, plan: Plan) -> None:
    function = ir.Function("", ())
    function.body, function.results = [*interior.prologue, fast], interior.results
    if driver.allows(Pass.DEAD_CODE):
        remove_dead_code(function)
    interior.prologue[:] = function.body[:-1]
    if any(op.attr is RETRY for op in operations(fast.body)):
        function.body = fast.body
        for value, bounds in _NarrowerRanges(function, plan.assumptions).defined.items():
            value.range = _narrowed(value, bounds)
        gather_retries(fast.body)


class _NarrowerRanges(Ranges):
    """Keeps what was known of the values in the region that they were copied from."""

    def result_range(self, op: ir.Op) -> ir.Range | None:
        return _narrowed(op.results[0], super().result_range(op))


def _narrowed(value: ir.Value, found: ir.Range | None) -> ir.Range:
    low, high = range_of(value)
    if found and fits(found, value.type) and found[0] <= high and low <= found[1]:
        return max(low, found[0]), min(high, found[1])
    return low, high
