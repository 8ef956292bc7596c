"""Finds the memory that threads may hand on to each other by a lock or a flag.

The compiler takes a loop for a wait if in doubt, which only costs it speed. Here that would cost a
gradient, so the launch's own numbers clear a few more loops.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Set

from lanewise import ir
from lanewise.gradients.analysis.activity import Flows, Memory
from lanewise.gradients.analysis.ownership import Ownership
from lanewise.ir.walk import contains, exits, operations, walk
from lanewise.passes.analysis.flow import copies, reachable
from lanewise.passes.analysis.intervals import range_of
from lanewise.passes.analysis.loops import find_induction_variable
from lanewise.passes.analysis.waits import find_waits

_FEW_TURNS = 1024  # Nobody gives up a wait so soon.


def handed_on(flows: Flows) -> Iterator[tuple[ir.Loop, Memory]]:
    """Each loop that may wait, with each memory whose contents may depend on that."""
    for loop, wait in find_waits(flows.kernel).items():
        if not wait.is_likely:
            continue
        exposed = [memory for memory in flows.accesses if _is_exposed(flows, memory)]
        inside = set(operations(loop.body))
        loads = (op for memory in exposed for op in flows.accesses[memory] if op.name == "load")
        polled = {op.results[0] for op in loads if op in inside}
        if contains(loop.body, {"atomic", "fence"}) or (polled and not _ends_alone(loop, polled)):
            reached = (each for each in exposed if isinstance(each, int) or not wait.spans_blocks)
            yield from ((loop, memory) for memory in reached)


def _is_exposed(flows: Flows, memory: Memory) -> bool:
    """Whether one thread may load there what another has written."""
    names = {op.name for op in flows.accesses[memory]}
    if isinstance(memory, int):
        is_public = flows.windows[memory].ownership < Ownership.OWN
    else:
        is_public = memory.space is ir.SHARED
    return is_public and "load" in names and len(names) > 1


def _ends_alone(loop: ir.Loop, polled: Set[ir.Value]) -> bool:
    """Whether a short count ends it too, or floats that it computes without looking."""
    sources: defaultdict[ir.Value, list[ir.Value]] = defaultdict(list)
    for s in walk(loop.body):
        for copy, source in copies(s):
            sources[copy].append(source)

    def origins(values: Iterable[ir.Value]) -> set[ir.Value]:
        return reachable(values, lambda value: value.op.args if value.op else sources[value])

    if counter := find_induction_variable(loop):
        turns = range_of(counter.stop)[1] - range_of(counter.start)[0]
        if turns <= _FEW_TURNS or any(each.type.is_float for each in origins([counter.stop])):
            return True
    tested = origins(jump.condition for jump in exits(loop))
    pairs = zip(loop.params, loop.nexts, strict=True)
    updates = ((param, origins([then])) for param, then in pairs if param.type.is_float)
    return any(p in tested and p in used and used.isdisjoint(polled) for p, used in updates)
