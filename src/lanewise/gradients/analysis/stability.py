"""Which values the backward sweep cannot compute again, so the forward sweep must keep them."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise import ir
from lanewise.gradients.analysis.activity import Flows
from lanewise.ir.ops import SYNC
from lanewise.ir.walk import operations
from lanewise.passes.analysis.aliasing import Cell


def fleeting(flows: Flows) -> set[ir.Op]:
    """Meetings, atomics, and the loads that would give something else later.

    An argument is read backwards as it was before the launch, so no write may precede its load.
    A declared array is read as the forward sweep has left it, so no write may follow.
    """
    times: dict[ir.Op, ir.Range] = {}
    _number(flows.kernel.body, times)
    found = {op for op in times if op.name == "atomic" or op.name in SYNC}
    for memory, accesses in flows.accesses.items():
        writes = [op for op in accesses if op.name != "load"]
        for load in (op for op in accesses if op.name == "load"):
            first, last = times[load]
            if isinstance(memory, int):
                in_the_way = (op for op in writes if times[op][0] <= last)
            else:
                in_the_way = (op for op in writes if times[op][1] >= first)
            if not all(_are_apart(load, write) for write in in_the_way):
                found.add(load)
    return found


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
