"""Which values the backward sweep cannot compute again, so the forward sweep must keep them."""

from __future__ import annotations

from collections.abc import Container, Sequence
from itertools import takewhile

from lanewise import ir
from lanewise.gradients.analysis.activity import Flows
from lanewise.ir.ops import BARRIERS, SYNC
from lanewise.ir.walk import contains, operations, walk
from lanewise.passes.analysis.aliasing import Cell


def stability(
    flows: Flows, tiles: Container[ir.Allocation]
) -> tuple[set[ir.Op], set[ir.Allocation]]:
    """The fleeting operations, and the shared arrays whose stores the backward sweep undoes.

    Meetings and atomics are fleeting, and so are the loads that would give something else later.
    An argument is read backwards as it was before the launch, so no write may precede its load.
    A declared array is read as the forward sweep has left it, so no write may follow. A tile that a
    loop fills and then reads many times is cheaper to restore, turn by turn.
    """
    times: dict[ir.Op, ir.Range] = {}
    _number(flows.kernel.body, times)
    fleeting, restored = {op for op in times if op.name == "atomic" or op.name in SYNC}, set()
    for memory, accesses in flows.accesses.items():
        if memory in tiles and not isinstance(memory, int) and _is_refilled(flows.kernel, accesses):
            restored.add(memory)
            continue
        writes = [op for op in accesses if op.name != "load"]
        for load in (op for op in accesses if op.name == "load"):
            first, last = times[load]
            if isinstance(memory, int):
                in_the_way = (op for op in writes if times[op][0] <= last)
            else:
                in_the_way = (op for op in writes if times[op][1] >= first)
            if not all(_are_apart(load, write) for write in in_the_way):
                fleeting.add(load)
    return fleeting, restored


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
