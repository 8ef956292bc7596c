"""Chooses the atomics that are put off, so that many of them can be applied as one.

A locked update of a cell that another core also wants takes as long as fifty plain ones.
"""

from __future__ import annotations

from lanewise import ir
from lanewise.backends.cpu.abi import Mode
from lanewise.backends.cpu.planning.accesses import Privatisation
from lanewise.backends.cpu.planning.plan import Plan
from lanewise.ir.ops import ACCESSES, OPS, WARP_OPS, Effect
from lanewise.ir.walk import contains, defined_in, operations, repeated, walk
from lanewise.passes.analysis.aliasing import may_overlap

_COMBINABLE = frozenset("add sub and or xor min max nanmin nanmax".split())
_MAX_TABLES = 4


def can_combine(atomic: ir.Op) -> bool:
    """Whether two of its operands can be made one."""
    return atomic.update.kind in _COMBINABLE and not atomic.update.half


def combining_operation(kind: ir.AtomicKind) -> str:
    """What makes one operand of two."""
    return "add" if kind == "sub" else kind.removeprefix("nan")


def privatised(kernel: ir.Function, plan: Plan, used: set[ir.Value]) -> dict[ir.Op, Privatisation]:
    chosen: dict[ir.Op, Privatisation] = {}
    hands_data_on = contains(kernel.body, {"fence", "waited"})

    def choose(region: ir.Threads, until: ir.Threads | None, allows_tables: bool) -> None:
        inner = defined_in((until or kernel).body)
        for op in _can_wait(region, used, hands_data_on):
            pointer, needs_table = op.args[0], op.args[1] in inner
            has_room = sum(each.has_table for each in chosen.values()) < _MAX_TABLES
            gets_table = allows_tables and pointer.type is ir.GLOBAL and has_room
            if pointer not in inner and (gets_table or not needs_table):
                chosen.setdefault(op, Privatisation(until, needs_table))

    regions = [s for s in walk(kernel.body) if isinstance(s, ir.Threads)]
    # Atomics can be put off until all the items are done if no thread outlives its region,
    # and no block may be waiting for them. Every wait in a gang has a fence or a barrier.
    is_only = len(regions) == 1 and regions[0] not in repeated(kernel.body)
    if is_only and not hands_data_on:
        choose(regions[0], None, allows_tables=True)
    for region in regions:
        choose(region, region, allows_tables=plan.mode is Mode.ROWS)
    return chosen


def _can_wait(region: ir.Threads, used: set[ir.Value], hands_data_on: bool) -> list[ir.Op]:
    """The atomics that no thread could tell were put off.

    Only like ones may follow them, and accesses to other arrays that cannot be a signal.
    """
    in_loops = repeated(region.body)
    silent = (Effect.PURE, Effect.CHECK)
    effects = (op for op in operations(region.body) if OPS[op.name].effect not in silent)
    ops = [op for op in effects if op.name not in WARP_OPS | {"expect_turns"}]

    def commutes(atomic: ir.Op, other: ir.Op) -> bool:
        if other.name not in ACCESSES:
            return False
        spaces = {atomic.args[0].type, other.args[0].type}
        if len(spaces) == 2 and ir.GENERIC not in spaces:
            return True
        is_signal = hands_data_on or (other.name == "atomic" and other.results[0] in used)
        if not is_signal and not may_overlap(atomic.args[0], other.args[0]):
            return True
        if other.name != "atomic" or other.attr != atomic.attr:
            return False
        return other.results[0] not in used and other.results[0].type is atomic.results[0].type

    def followers(position: int) -> list[ir.Op]:
        again = [op for op in ops if op in in_loops] if ops[position] in in_loops else []
        return ops[position:] + again

    atomics = [(n, op) for n, op in enumerate(ops) if op.name == "atomic" and can_combine(op)]
    return [op for n, op in atomics if all(commutes(op, other) for other in followers(n))]
