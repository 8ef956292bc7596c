"""Which values the backward sweep cannot compute again, so the forward sweep must keep them."""

from __future__ import annotations

from collections.abc import Container, Sequence
from itertools import takewhile
from typing import NamedTuple

from lanewise import ir
from lanewise.gradients.analysis.activity import Flows
from lanewise.ir.ops import BARRIERS, SYNC
from lanewise.ir.walk import contains, operations, walk
from lanewise.passes.analysis.aliasing import Cell


class Stability(NamedTuple):
    fleeting: set[ir.Op]
    final: set[ir.Op]  # The loads from arguments that are read as the launch has left them.
    restored: set[ir.Allocation]  # The shared arrays whose stores the backward sweep undoes.


def stability(flows: Flows, tiles: Container[ir.Allocation]) -> Stability:
    """Meetings and atomics are fleeting, and so are the loads that would give something else later.

    An argument is read backwards as it was before the launch if no write precedes the load, and as
    it was afterwards if none follows. A declared array is read as the forward sweep has left it, so
    no write may follow. A tile that a loop fills and then reads many times is cheaper to restore,
    turn by turn.
    """
    times: dict[ir.Op, ir.Range] = {}
    _number(flows.kernel.body, times)
    found = Stability({op for op in times if op.name == "atomic" or op.name in SYNC}, set(), set())
    for memory, accesses in flows.accesses.items():
        loads = {op for op in accesses if op.name == "load"}
        writes = [op for op in accesses if op.name != "load"]
        if isinstance(memory, int):
            initial, final = flows.windows[memory].loads
            spoilt = {
                load
                for load in loads - initial
                if any(times[op][0] <= times[load][1] and not _are_apart(load, op) for op in writes)
            }
            found.fleeting.update(spoilt - final)
            # The tape need not save the old values if no load is left for them.
            found.final.update(loads if spoilt and loads <= final else spoilt & final)
        elif memory in tiles and _is_refilled(flows.kernel, accesses):
            found.restored.add(memory)
        else:
            found.fleeting.update(
                load
                for load in loads
                if any(times[op][1] >= times[load][0] and not _are_apart(load, op) for op in writes)
            )
    return found


def _is_refilled(kernel: ir.Function, accesses: Sequence[ir.Op]) -> bool:
    """Whether its stores come before its loads in a loop with barriers, and in no other loop."""
    stores = list(takewhile(lambda op: op.name == "store", accesses))
    loops = (s for s in walk(kernel.body) if isinstance(s, ir.Loop))
    around = [loop for loop in loops if not set(stores).isdisjoint(operations(loop.body))]
    has_only_loads_after = all(op.name == "load" for op in accesses[len(stores) :])
    return bool(around) and has_only_loads_after and all(contains(s.body, BARRIERS) for s in around)


def _are_apart(load: ir.Op, write: ir.Op) -> bool:
    is_comparable = load.args[0] is write.args[0] and load.args[0].type is ir.GLOBAL
    return is_comparable and Cell.of(load).is_apart_from(Cell.of(write))


def _number(body: Sequence[ir.Statement], times: dict[ir.Op, ir.Range]) -> None:
    """Gives each operation its first and last time. All those of a loop share them."""
    for s in body:
        if isinstance(s, ir.Block):
            _number(s.body, times)
        elif not isinstance(s, ir.Break):
            ops, now = list(operations([s])), len(times)
            times.update(dict.fromkeys(ops, (now, now + len(ops) - 1)))
