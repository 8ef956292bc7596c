"""Gives a region that writes only every n-th cell of a shared array a dense array instead.

It follows which region wrote each cell last. A later load that sees just one region's cells, at
even distances, reads them in that region's array. The cell itself is written only if another load
may need it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from lanewise import ir, limits
from lanewise.backends.cpu.transforms.regions import top_level
from lanewise.ir.walk import has_loop, operands, operations, walk
from lanewise.passes import driver
from lanewise.passes.analysis.provenance import access_size
from lanewise.passes.analysis.reach import Reach
from lanewise.passes.analysis.thread_values import Row, ThreadValues
from lanewise.passes.catalogue import Pass
from lanewise.passes.transforms.dead_code import remove_dead_code

_MAX_STEP = 4  # Between the items of neighbouring lanes, in a dense array.


class _Line(NamedTuple):
    """An index, as a function of the thread's."""

    first: int
    step: int


@dataclass(eq=False)
class _Level:
    """The offsets that one region writes in an array, in order, and their dense copy."""

    offsets: Row
    memory: ir.Allocation
    accesses: dict[ir.Op, _Line] = field(default_factory=dict)
    is_needed_in_place: bool = False


def pack_cells(kernel: ir.Function, block: Sequence[int]) -> ir.Function:
    values = ThreadValues(kernel, block)
    reach, levels = Reach(kernel, values), list[_Level]()
    for accesses in _plain_arrays(kernel):
        levels += _Writers(kernel, accesses, values, reach).levels
    used = [level for level in levels if any(op.name == "load" for op in level.accesses)]
    return remove_dead_code(_Mover(used).run(kernel)) if used else kernel


class _Mover(ir.Rewriter):
    """Neighbouring accesses share their pointer and their index, so that they can be grouped."""

    keeps_ranges = True

    def __init__(self, levels: list[_Level]) -> None:
        super().__init__()
        self.homes = {op: level for level in levels for op in level.accesses}
        self.pointers = {
            level: self.b.emit("allocate", (), (ir.SHARED,), level.memory)[0] for level in levels
        }
        self.thread: ir.Value = ir.const(ir.I64, 0)

    def threads(self, region: ir.Threads) -> None:
        with self.b.inside(ir.Threads()):
            self.thread = self.b.coordinate("thread_idx", 0)
            self.thread.range = 0, limits.MAX_THREADS_PER_BLOCK - 1
            self.body(region.body)
        self.thread = ir.const(ir.I64, 0)

    def op(self, op: ir.Op) -> None:
        b, level = self.b, self.homes.get(op)
        if not level or (op.name == "store" and level.is_needed_in_place):
            super().op(op)
        if level:
            driver.count(Pass.TREES)
            (first, step), size = level.accesses[op], access_size(op)
            offset = b.op("add", b.op("mul", self.thread, step * size), first * size)
            args = self.pointers[level], offset, *self.mapped(op.args[2:])
            self.bind(op.results, b.emit(op.name, args, [v.type for v in op.results], op.attr))


def _plain_arrays(kernel: ir.Function) -> list[set[ir.Op]]:
    """The accesses of each shared array that has only loads and stores, all of one size."""
    users: dict[ir.Allocation | None, list[ir.Statement]] = {}
    for s in walk(kernel.body):
        for pointer in (value for value in operands(s) if value.type is ir.SHARED):
            if not (made := ir.made_by(pointer, "allocate")):
                return []
            if not made.memory.is_spill:  # All dynamic arrays are one memory.
                users.setdefault(None if made.memory.size is None else made.memory, []).append(s)
    plain = []
    for statements in users.values():
        ops = [s for s in statements if isinstance(s, ir.Op) and s.name in ("load", "store")]
        is_stored = any(value.type is ir.SHARED for op in ops for value in op.args[2:])
        if len(ops) == len(statements) and len(set(map(access_size, ops))) == 1 and not is_stored:
            plain.append(set(ops))
    return plain


class _Writers:
    """Follows one array through the regions that the block runs one after another."""

    def __init__(
        self, kernel: ir.Function, accesses: set[ir.Op], values: ThreadValues, reach: Reach
    ) -> None:
        self.values, self.reach = values, reach
        self.levels: list[_Level] = []
        self.size = access_size(next(iter(accesses)))
        self.latest: dict[int, _Level] = {}  # By offset, unless the cell is written in place.
        for s in top_level(kernel):
            if own := [op for op in operations([s]) if op in accesses]:
                self.follow(s, own)

    def follow(self, statement: ir.Statement, accesses: list[ir.Op]) -> None:
        stores = [op for op in accesses if op.name == "store"]
        if stores and not self.is_predictable(statement, stores):
            for earlier in self.latest.values():
                earlier.is_needed_in_place = True
            self.latest = {}
            return
        level = self.level_of(stores) if stores else None
        for op in accesses:
            if op.name == "load":
                self.read(op)
                continue
            for offset in self.touched(op)[1].tolist():
                self.latest.pop(offset, None)
                self.latest.update({offset: level} if level else {})

    def is_predictable(self, statement: ir.Statement, stores: list[ir.Op]) -> bool:
        """Whether it is certain which threads make the stores, and where."""
        if not isinstance(statement, ir.Threads) or has_loop(statement.body):
            return False
        inner = walk(statement.body)
        before = inner[: inner.index(stores[-1])]
        needed = [s.condition for s in before if isinstance(s, ir.Break)]
        needed += [op.args[1] for op in stores]
        return all(self.values.row(value) is not None for value in needed)

    def touched(self, op: ir.Op) -> tuple[Row, Row]:
        """The threads that may make an access whose offsets are known, and those offsets."""
        threads, offsets = np.flatnonzero(self.reach.threads[op]), self.values.row(op.args[1])
        assert offsets is not None
        return threads, np.broadcast_to(offsets, self.values.rank.shape)[threads]

    def level_of(self, stores: list[ir.Op]) -> _Level | None:
        offsets = np.unique(np.concatenate([self.touched(op)[1] for op in stores]))
        is_sparse = offsets.size > 1 and np.diff(offsets).min() >= 2 * self.size
        if not is_sparse or (offsets % self.size).any():
            return None
        level = _Level(offsets, ir.Allocation(ir.SHARED, offsets.size * self.size, is_spill=True))
        if not all(self.place(op, level) for op in stores):
            return None
        self.levels.append(level)
        return level

    def read(self, load: ir.Op) -> None:
        sources: set[_Level | None] = {None, *self.latest.values()}
        if self.latest and self.values.row(load.args[1]) is not None:
            offsets = self.touched(load)[1]
            if not (offsets % self.size).any():
                sources = {self.latest.get(offset) for offset in offsets.tolist()}
        levels = [level for level in sources if level]
        if not (len(sources) == len(levels) == 1 and self.place(load, levels[0])):
            for level in levels:
                level.is_needed_in_place = True

    def place(self, op: ir.Op, level: _Level) -> bool:
        """Moves the access to the dense array, if its indices there lie on a line."""
        threads, offsets = self.touched(op)
        if not threads.size:
            return False
        indices = np.searchsorted(level.offsets, offsets)
        step = int(indices[1] - indices[0]) if threads.size > 1 else 0
        first = int(indices[0] - step * threads[0])
        is_linear = 0 <= step <= _MAX_STEP and bool((first + step * threads == indices).all())
        if is_linear:
            level.accesses[op] = _Line(first, step)
        return is_linear
