"""Finds where a warp's lanes must meet so that their accesses keep the order of the program.

A read and a write of shared memory conflict unless their addresses are shown to differ. Two writes
conflict only where the addresses point to one warp, since nearly all such pairs just fill a tile.
In global memory, conflicts count only in an array where a lane surely reads what another wrote.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lanewise import ir
from lanewise.ir.ops import ACCESSES, BARRIERS, WARP_OPS
from lanewise.ir.walk import contains, defined_in, operations, walk
from lanewise.limits import WARP_SIZE
from lanewise.passes.analysis.intervals import range_of
from lanewise.passes.analysis.provenance import Provenance, access_size
from lanewise.passes.analysis.ranges import annotate_ranges
from lanewise.passes.analysis.reach import Reach
from lanewise.passes.analysis.thread_values import ThreadValues
from lanewise.passes.analysis.uniformity import (
    Stride,
    Uniformity,
    across_block,
    is_thread_specific,
    kernel_exit,
)
from lanewise.passes.analysis.waits import is_barrier
from lanewise.passes.assumptions import Assumptions
from lanewise.passes.lock_step.collisions import Access, may_collide, surely_collide

_MAX_COMPARED = 48  # Earlier accesses. Past that, meeting is quicker than looking.
_ORDERING = BARRIERS | {"grid_sync", "warp_sync"}


class _Earlier(NamedTuple):
    access: Access
    loop: ir.Loop | None = None  # If it was in an earlier iteration of that loop.


def find_meeting_points(kernel: ir.Function, assumptions: Assumptions) -> set[ir.Statement]:
    """The statements before which a warp must meet."""
    block = assumptions.block
    ops = [op for op in operations(kernel.body) if op.name in ACCESSES]
    points: set[ir.Statement] = set()
    in_shared = [op for op in ops if op.args[0].type in (ir.SHARED, ir.GENERIC)]
    if shared := _contested(kernel, in_shared):
        annotate_ranges(kernel, assumptions)
        points |= _Search(kernel, block, shared, is_shared=True).points
    if others := _handed_on(kernel, [op for op in ops if op.args[0].type is ir.GLOBAL]):
        search = _Search(kernel, block or (2 * WARP_SIZE, 1, 1), others, is_shared=False)
        points |= search.points if search.hands_on else set()
    return points


def _contested(kernel: ir.Function, accesses: list[ir.Op]) -> dict[ir.Op, set[int]]:
    if not accesses:
        return {}
    provenance = Provenance(kernel)
    return {op: provenance.arrays_of(op.args[:1]) for op in accesses}


def _handed_on(kernel: ir.Function, accesses: list[ir.Op]) -> dict[ir.Op, set[int]]:
    """Those of the arrays that are read after they are written."""
    written: set[ir.Value] = set()
    reread: set[ir.Value] = set()
    for op in accesses:
        if op.name == "store":
            written.add(op.args[0])
        elif op.name == "load" and op.args[0] in written:
            reread.add(op.args[0])
    return _contested(kernel, [op for op in accesses if op.args[0] in reread])


class _Search:
    def __init__(
        self,
        kernel: ir.Function,
        block: Sequence[int] | None,
        arrays: dict[ir.Op, set[int]],
        is_shared: bool,
    ) -> None:
        self.arrays, self.is_shared = arrays, is_shared
        self.uniformity = across_block(kernel, range(3))
        self.values = ThreadValues(kernel, block, self.uniformity.varies)
        self._threads = Reach(kernel, self.values).threads
        self.points: set[ir.Statement] = set()
        self.hands_on = False
        self._accesses: dict[ir.Op, Access] = {}
        self._note_accesses(kernel.body, {})
        self._position = {s: n for n, s in enumerate(walk(kernel.body))}
        self._held = _held_back(kernel, block, self.uniformity)
        self._open: list[ir.Statement] = []
        self._changing: dict[ir.Loop, set[ir.Value]] = {}
        self._follow_accesses(kernel.body, [], {})

    def _note_accesses(
        self, body: Sequence[ir.Statement], checked: dict[ir.Value, ir.Range]
    ) -> None:
        """`checked` is what the bounds checks so far say of indices."""
        for s in body:
            if isinstance(s, (ir.Block, ir.Loop)):
                self._note_accesses(s.body, dict(checked))
            elif not isinstance(s, ir.Op):
                continue
            elif s in self.arrays:
                offset = self.values.polynomial(s.args[1])
                ranges = {v: checked.get(v) or range_of(v) for term in offset for v in term}
                self._accesses[s] = Access(s, access_size(s), offset, ranges, self._threads[s])
            elif s.name == "wrap":
                checked[s.results[0]] = 0, range_of(s.args[1])[1] - 1
            elif s.name == "check" and (test := ir.made_by(s.args[0], "in_bounds")):
                checked[test.args[0]] = 0, range_of(test.args[1])[1] - 1

    def _follow_accesses(
        self,
        body: Sequence[ir.Statement],
        earlier: list[_Earlier],
        arriving: dict[ir.Block, dict[tuple[ir.Op, ir.Loop | None], _Earlier]],
    ) -> None:
        """`earlier` has the accesses since the lanes last met."""
        for s in body:
            self._open.append(s)
            if isinstance(s, ir.Break):
                arriving.setdefault(s.target, {}).update({(e[0].op, e.loop): e for e in earlier})
            elif isinstance(s, ir.Loop):
                self._changing[s] = {*defined_in([s]), self.values.iterations.get(s, ir.TRUE)}
                again = [_Earlier(self._accesses[op], s) for op in self._since_ordering(s.body)]
                self._follow_accesses(s.body, earlier + again, arriving)
            elif isinstance(s, ir.Block):
                self._follow_accesses(s.body, earlier, arriving)
                arrived = arriving.get(s, {}).values()
                earlier = [e for e in arrived if s not in self.points or self._is_inside(e, s)]
            elif isinstance(s, ir.Op) and s.name in _ORDERING:
                earlier = []
            elif isinstance(s, ir.Op) and s in self._accesses:
                access = self._accesses[s]
                earlier = [*self._settle(earlier, access), _Earlier(access)]
            self._open.pop()

    def _since_ordering(self, body: Sequence[ir.Statement]) -> Iterator[ir.Op]:
        for s in reversed(body):
            if isinstance(s, ir.Op) and s.name in _ORDERING:
                return
            yield from (op for op in operations([s]) if op in self._accesses)

    def _settle(self, earlier: list[_Earlier], access: Access) -> list[_Earlier]:
        """Adds a meeting if the access needs one. Gives those that are still unordered with it."""
        related = [e for e in earlier if self._interferes(e.access.op, access.op)]
        for count, other in enumerate(reversed(related)):
            if count == _MAX_COMPARED and not self.is_shared:
                break
            if count == _MAX_COMPARED or self._conflicts(other, access):
                # The further out it stands, the fewer branches and loops have to bring all along.
                start = self._position[other.loop or other.access.op]
                point = next(s for s in self._open if self._position[s] > start)
                if point in self._held:
                    break
                self.points.add(point)
                kept = [e for e in earlier if self._is_inside(e, point)]
                return self._settle(kept, access)
        return earlier

    def _is_inside(self, other: _Earlier, point: ir.Statement) -> bool:
        return self._position[other.loop or other.access.op] >= self._position[point]

    def _interferes(self, first: ir.Op, second: ir.Op) -> bool:
        commute = first.name == second.name != "store"
        return not commute and not self.arrays[first].isdisjoint(self.arrays[second])

    def _conflicts(self, other: _Earlier, second: Access) -> bool:
        first = other.access
        changing = self._changing[other.loop] if other.loop else set()

        def steady(unknown: ir.Value) -> bool:
            return unknown not in changing and not self.uniformity.varies(unknown)

        names = first.op.name, second.op.name
        if not self.is_shared:
            collides = surely_collide(first, second, steady)
            self.hands_on |= collides and names == ("store", "load")
            return collides
        if names == ("load", "store") and first.op.args[:2] == second.op.args[:2] and not changing:
            # Lanes that update one cell lose updates in lock step, which no program relies on.
            return surely_collide(first, second, steady)
        if not may_collide(first, second, steady):
            return False
        return (
            "load" in names
            or surely_collide(first, second, steady)
            or not self.values.block
            or not may_collide(first, second, steady, apart=1)
        )


def _held_back(
    kernel: ir.Function, block: Sequence[int] | None, across: Uniformity
) -> set[ir.Statement]:
    """The statements before which no meeting may stand, as a thread may be waiting further up.

    That holds from a wait, or a warp operation that some lanes miss, up to the next barrier that
    all reach. With barriers that only some reach, it holds everywhere.
    """
    if any(op.name in BARRIERS and op in across.partial for op in operations(kernel.body)):
        return set(walk(kernel.body))
    waits = {op for op in operations(kernel.body) if op.name in ("yield", "retry")}
    if contains(kernel.body, WARP_OPS):
        missed = _across_warp(kernel, block).partial
        waits |= {op for op in operations(kernel.body) if op.name in WARP_OPS and op in missed}
    held: set[ir.Statement] = set()

    def follow(body: Sequence[ir.Statement], is_held: bool) -> bool:
        was_held = is_held
        for s in body:
            if isinstance(s, ir.Loop):
                is_held |= not waits.isdisjoint(walk(s.body))
            if is_held:
                held.add(s)
            if isinstance(s, (ir.Block, ir.Loop)):
                is_held = follow(s.body, is_held)
            elif isinstance(s, ir.Break):
                was_held |= is_held
            else:
                is_held = s in waits or (is_held and not is_barrier(s))
        return is_held or was_held

    if waits:
        follow(kernel.body, False)
    return held


def _across_warp(kernel: ir.Function, block: Sequence[int] | None) -> Uniformity:
    if not block or block[0] % WARP_SIZE:
        return across_block(kernel, range(3))

    def source(op: ir.Op) -> Stride:
        if op.name in ("thread_idx", "global_idx"):
            return int(op.axis == 0)
        return None if is_thread_specific(op) else 0

    return Uniformity(kernel.body, source, {}, WARP_SIZE, lambda op: True, kernel_exit(kernel))
