"""Keeps a cell that a loop stores to in a register, and stores it once after the loop.

That is `out[i] += x`, or the state of a random generator. The loop must not synchronise, so no
other thread could lawfully see the values in between. It follows `hoist`, which has moved the
offsets out. A cell is loaded at its first use and stored only if it was changed, so a thread
touches no memory that it would not have touched.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from lanewise import ir
from lanewise.ir.ops import ACCESSES, OPS, Effect
from lanewise.ir.variables import VariableRewriter
from lanewise.ir.walk import defined_in, exits, operations, walk
from lanewise.passes import driver
from lanewise.passes.analysis.aliasing import Cell, may_overlap
from lanewise.passes.catalogue import Pass

_MAX_CELLS = 32
_MAX_TARGETS = 3  # Of a loop's exits. Each gets a copy of the stores.
_MAX_PEELED = 40  # Statements that are copied, so that a cell's first load precedes the loop.

_Accesses = dict[Cell, list[ir.Op]]


class Sharing(NamedTuple):
    """How the threads of the kernel may see each other's stores without a barrier or a fence."""

    by_atomics: bool
    by_lock_step: Callable[[ir.Value], bool]  # Whether the lanes of a warp may share this offset.


def keep_accumulators(function: ir.Function, sharing: Sharing) -> ir.Function:
    """Gives the function itself if no loop has one."""
    chosen: dict[ir.Loop, _Accesses] = {}
    promoted: dict[ir.Op, Cell] = {}
    for loop in walk(function.body):
        if isinstance(loop, ir.Loop) and (cells := _cells_to_keep(loop, promoted, sharing)):
            chosen[loop] = cells
            promoted |= {op: cell for cell, accesses in cells.items() for op in accesses}
    return _Promoter(chosen, promoted).run(function) if chosen else function


def _cells_to_keep(loop: ir.Loop, promoted: dict[ir.Op, Cell], sharing: Sharing) -> _Accesses:
    """With their accesses. Those that are `promoted` belong to a loop further out."""
    ops = [op for op in operations(loop.body) if op not in promoted]
    writers = {op.name for op in ops if OPS[op.name].effect >= Effect.WRITE}
    if writers - (set() if sharing.by_atomics else {"atomic"}) != {"store"}:
        return {}
    inner = defined_in([loop])
    fixed: dict[Cell, list[ir.Op]] = {}
    others = set()
    for op in (op for op in ops if op.name in ACCESSES):
        if op.name != "atomic" and inner.isdisjoint(op.args[:2]):
            fixed.setdefault(Cell.of(op), []).append(op)
        else:
            others.add(op.args[0])
    stored = [cell for cell in fixed if _stores(fixed[cell])]
    if len(stored) > _MAX_CELLS or not 0 < len({j.target for j in exits(loop)}) <= _MAX_TARGETS:
        return {}
    return {
        cell: fixed[cell]
        for cell in stored
        if not cell.type.is_pointer
        if not any(may_overlap(cell.pointer, other) for other in others)
        if all(other is cell or cell.is_apart_from(other) for other in fixed)
        if not _may_be_a_message(cell, fixed[cell], loop, sharing)
    }


def _stores(accesses: list[ir.Op]) -> list[ir.Op]:
    return [op for op in accesses if op.name == "store"]


def _may_be_a_message(cell: Cell, accesses: list[ir.Op], loop: ir.Loop, sharing: Sharing) -> bool:
    """Whether one thread may store under a test what others read, such as a flag to stop."""
    is_read = any(op.name == "load" for op in accesses)
    is_tested = any(op not in loop.body for op in _stores(accesses))
    if not is_read or not is_tested or cell.pointer.type is ir.LOCAL:
        return False
    return isinstance(cell.offset, ir.Const) or sharing.by_lock_step(cell.offset)


class _Flag(NamedTuple):
    """Whether one of some stretches has run since the loop began.

    Cells that are always used together share their flags, which spares the loop some blends.
    """

    loop: ir.Loop
    stretches: frozenset[ir.Op]  # Each by its first operation. With none, the flag is true.


def _stretches(body: Sequence[ir.Statement]) -> Iterator[tuple[ir.Op, ir.Op]]:
    """Each operation, with the first of the run without control that it stands in."""
    first = None
    for s in body:
        if isinstance(s, ir.Op):
            yield s, (first := first or s)
        else:
            first = None
            yield from () if isinstance(s, ir.Break) else _stretches(s.body)


class _Promoter(VariableRewriter[Cell | _Flag]):
    def __init__(self, chosen: dict[ir.Loop, _Accesses], promoted: dict[ir.Op, Cell]) -> None:
        super().__init__()
        self.chosen, self.promoted = chosen, promoted
        # For the cells of the loops around this place: whether each is held, and is changed.
        self.flags: dict[Cell, list[_Flag]] = {}
        self.touched: dict[Cell, bool] = {}  # In this stretch, with whether it was stored to.

    def set_in(self, body: Sequence[ir.Statement]) -> list[Cell | _Flag]:
        used = set(map(self.promoted.get, operations(body))) if self.flags else set()
        cells = [cell for cell in self.flags if cell in used]
        return [*cells, *dict.fromkeys(flag for cell in cells for flag in self.flags[cell])]

    def end_stretch(self) -> None:
        for cell, is_stored in self.touched.items():
            self.contents.update(dict.fromkeys(self.flags[cell][: 1 + is_stored], ir.TRUE))
        self.touched.clear()

    def held(self, variables: list[Cell | _Flag]) -> list[ir.Value]:
        self.end_stretch()
        return super().held(variables)

    def op(self, op: ir.Op) -> None:
        if (cell := self.promoted.get(op)) is None:
            super().op(op)
            return
        if op.name == "store":
            self.contents[cell] = self.value(op.args[2])
        else:
            if cell not in self.touched:
                self.contents[cell] = self.loaded(op, cell)
            self.values[op.results[0]] = self.contents[cell]
        self.touched[cell] = self.touched.get(cell) or op.name == "store"

    def loaded(self, load: ir.Op, cell: Cell) -> ir.Value:
        b, found = self.b, ir.Block([ir.Value(cell.type)])
        with b.inside(found):
            b.leave(found, [self.contents[cell]], self.contents[self.flags[cell][0]])
            if not b.ended:
                b.leave(found, b.emit("load", self.mapped(load.args), (cell.type,), load.attr))
        return found.results[0]

    def loop(self, loop: ir.Loop) -> None:
        if not (cells := self.chosen.get(loop)):
            super().loop(loop)
            return
        driver.count(Pass.ACCUMULATORS)
        self.end_stretch()
        stretch_of = dict(_stretches(loop.body))
        for cell, accesses in cells.items():
            groups = accesses, _stores(accesses)
            self.flags[cell] = [
                _Flag(loop, frozenset(map(stretch_of.__getitem__, g))) for g in groups
            ]
            self.contents[cell] = ir.const(cell.type, 0)
            self.contents.update(dict.fromkeys(self.flags[cell], ir.FALSE))
        self.bind(loop.params, self.mapped(loop.args))
        self.body(start := self.first_loads(loop, cells))
        self.touched.clear()  # The copy ends in the middle of a stretch.
        for cell, accesses in cells.items():
            if accesses[0] in start:
                always = self.flags[cell][0] = _Flag(loop, frozenset())
                self.contents[always] = ir.TRUE
        if not self.b.ended:
            self.with_exits(loop, list(dict.fromkeys(jump.target for jump in exits(loop))))
        for cell in cells:
            del self.flags[cell]

    def first_loads(self, loop: ir.Loop, cells: _Accesses) -> list[ir.Statement]:
        """The start of an iteration, up to the last of the cells' loads that may be repeated."""

        def is_repeatable(s: ir.Statement) -> bool:
            if isinstance(s, ir.Op):
                return OPS[s.name].effect < Effect.WRITE
            return isinstance(s, ir.Break)

        start = list(takewhile(is_repeatable, loop.body[:_MAX_PEELED]))
        while start and not (
            isinstance(start[-1], ir.Op) and self.promoted.get(start[-1]) in cells
        ):
            start.pop()
        return start

    def with_exits(self, loop: ir.Loop, targets: list[ir.Block]) -> None:
        """Leads the exits to each target through a block, after which the cells are stored."""
        if not targets:
            super().loop(loop)
            return
        target, onward = targets[0], self.blocks[targets[0]]
        end = self.blocks[target] = self.new_block(target, self.set_in(loop.body))
        with self.b.inside(end):
            self.with_exits(loop, targets[1:])
        self.blocks[target], args = onward, self.end_block(end)
        for cell, accesses in self.chosen[loop].items():
            store = _stores(accesses)[0]
            self.b.loc = store.loc
            operands = [*self.mapped(store.args[:2]), self.contents[cell]]
            with self.b.only_if(self.contents[self.flags[cell][1]]):
                self.b.emit("store", operands, (), store.attr)
        self.go_to(onward, args, ir.TRUE)
