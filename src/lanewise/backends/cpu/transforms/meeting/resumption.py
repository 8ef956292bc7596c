"""Rewrites statements so that they can be left at a stop, and entered there again.

A cell of memory holds the number of the stop to go on from, or 0 while the statements run. The code
falls into pieces at each stop, and at both ends of whatever holds one. On its way to a stop,
control skips the pieces before it. So a value from another piece is computed again, or has a slot.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from itertools import pairwise

from lanewise import ir
from lanewise.backends.cpu.transforms.spills import fill, new_slot, spill
from lanewise.ir.ops import COSTLY, PURE
from lanewise.ir.walk import defined_in, operands, used_in, walk

_MAX_RECOMPUTED = 16
RUNNING = ir.const(ir.I32, 0)


class Pieces:
    """`numbers` has the stops, from 1. `slots` has the values that are kept in `space`."""

    def __init__(self, body: Sequence[ir.Statement], stops: Container[str], space: ir.Type) -> None:
        self.body, self.numbers = body, dict[ir.Statement, ir.Const]()
        self.last_stop: dict[ir.Statement, ir.Const] = {}  # In each statement that is or holds one.
        self._number(body, stops)
        self.inner = defined_in(body)
        self.costs: dict[ir.Value, int] = {}  # Of the values that can be computed again.
        for s in walk(body):
            if isinstance(s, ir.Op) and s.name in PURE and s.name not in COSTLY:
                self._note_cost(s)
        self._crossing: set[ir.Value] = set()
        self._find_crossing(body, ())
        kept = sorted(self._crossing - self.costs.keys(), key=lambda value: value.serial)
        self.slots = {value: new_slot(space, value) for value in kept}

    def spans_of_stops(self) -> dict[ir.Value, range]:
        """For each value with a slot, the numbers of the stops after which it may be needed."""
        first: dict[ir.Value, int] = {}
        last: dict[ir.Value, int] = {}
        passed = 0

        def follow(body: Sequence[ir.Statement]) -> None:
            nonlocal passed
            for s in body:
                needed = set(operands(s))
                if isinstance(s, ir.Loop):  # What it takes from outside, each turn may need.
                    first.update(dict.fromkeys(s.params, passed + 1))
                    needed |= {*s.params, *(used_in([s]) - defined_in([s]))}
                if isinstance(s, ir.Threads):
                    needed |= used_in([s])
                elif isinstance(s, (ir.Block, ir.Loop)):
                    follow(s.body)
                last.update(dict.fromkeys(needed, passed))
                passed += s in self.numbers
                first.update(dict.fromkeys(s.results, passed + 1))

        follow(self.body)
        for value in reversed(self.costs):  # To compute it again takes its operands.
            for arg in value.op.args if value.op else ():
                last[arg] = max(last.get(arg, 0), last.get(value, 0))
        return {value: range(first.get(value, 1), last.get(value, 0) + 1) for value in self.slots}

    def _number(self, body: Sequence[ir.Statement], stops: Container[str]) -> None:
        for s in body:
            before = len(self.numbers)
            if isinstance(s, ir.Op) and s.name in stops:
                self.numbers[s] = ir.const(ir.I32, before + 1)
            elif isinstance(s, (ir.Block, ir.Loop)):
                self._number(s.body, stops)
            if len(self.numbers) > before:
                self.last_stop[s] = ir.const(ir.I32, len(self.numbers))

    def _note_cost(self, op: ir.Op) -> None:
        needed = (arg for arg in op.args if arg in self.inner)
        cost = 1 + sum(self.costs.get(arg, _MAX_RECOMPUTED) for arg in needed)
        if cost <= _MAX_RECOMPUTED:
            self.costs[op.results[0]] = cost

    def _find_crossing(self, body: Sequence[ir.Statement], nexts: Sequence[ir.Value]) -> None:
        own: set[ir.Value] = set()  # What the present piece has defined.
        for s in body:
            if s not in self.last_stop:
                own |= defined_in([s])
                self._crossing |= (used_in([s]) & self.inner) - own
                continue
            given = s.args if isinstance(s, (ir.Op, ir.Loop)) else ()
            self._crossing |= self.inner.intersection(given) - own
            if isinstance(s, ir.Loop):
                self._crossing.update(s.params)
                self._find_crossing(s.body, s.nexts)
            elif isinstance(s, ir.Block):
                self._find_crossing(s.body, ())
            own = set(s.results)
        self._crossing |= self.inner.intersection(nexts) - own


class Resumer(ir.Rewriter):
    """Copies the statements. A subclass says what a stop does, and calls `suspend` there."""

    keeps_ranges = True

    def __init__(self, b: ir.Builder, pieces: Pieces, place: ir.Allocation) -> None:
        super().__init__(b)
        self.pieces, self.place = pieces, place
        self.suspended = ir.Block()
        self.outer: dict[ir.Value, ir.Value] = {}  # The copies of values that are defined outside.

    def arrive(self, stop: ir.Op, args: Sequence[ir.Value]) -> None:
        self.suspend(stop)

    def depart(self, stop: ir.Op) -> Sequence[ir.Value]:
        """Gives the stop's results."""
        return ()

    def suspend(self, stop: ir.Op) -> None:
        spill(self.b, self.place, self.pieces.numbers[stop], masked=True)
        self.b.leave(self.suspended)

    def copy(self, can_start: bool, finish: Callable[[], None]) -> None:
        """Control goes on after a stop. `finish` must lead elsewhere, if the statements end."""
        with self.b.inside(self.suspended):
            self.copy_list(self.pieces.body, can_start=can_start)
            if not self.b.ended:
                finish()

    def copy_list(self, body: Sequence[ir.Statement], can_start: bool = True) -> None:
        b, last_stop = self.b, self.pieces.last_stop
        starts = [at for at, s in enumerate(body) if s in last_stop]
        bounds = list(pairwise([-1, *starts]))
        for start, end in bounds if can_start else bounds[1:]:
            head = body[start] if start >= 0 else None
            with b.inside(skipped := ir.Block()):
                passed = last_stop[head] if head else RUNNING
                b.leave(skipped, (), b.op("lt", passed, fill(b, self.place, ir.I32)))
                self.piece(head, body[start + 1 : end], body[end])
                if not b.ended:
                    b.leave(skipped)
        self.piece(body[starts[-1]], body[starts[-1] + 1 :], None)

    def piece(
        self,
        head: ir.Statement | None,
        statements: Sequence[ir.Statement],
        following: ir.Statement | None,
    ) -> None:
        """It ends with the arrival at the `following` stop, or with what starts that loop."""
        results = self.enter(head) if head else ()
        self.values = dict(self.outer)
        if head and not self.b.ended:
            self.bind(head.results, results)
            self.keep(head.results)
        for s in statements:
            if self.b.ended:
                return
            inside = defined_in([s])
            self.fetch([v for each in walk([s]) for v in operands(each) if v not in inside])
            self.body([s])
            self.keep(s.results)
        if isinstance(following, ir.Op) and not self.b.ended:
            self.b.loc = following.loc
            self.arrive(following, self.fetch(following.args))
        elif isinstance(following, ir.Loop) and not self.b.ended:
            self.set_params(following, following.args)

    def enter(self, head: ir.Statement) -> Sequence[ir.Value]:
        b = self.b
        if isinstance(head, ir.Op):
            spill(b, self.place, RUNNING, masked=True)
            return self.depart(head)
        if isinstance(head, ir.Block):
            block = self.blocks[head] = ir.Block([ir.Value(value.type) for value in head.results])
            with b.inside(block):
                self.copy_list(head.body)
            return block.results
        assert isinstance(head, ir.Loop)
        with b.inside(ir.Loop((), head.loc)):
            self.copy_list(head.body)
            if not b.ended:
                self.set_params(head, head.nexts)
        return ()

    def set_params(self, loop: ir.Loop, values: Sequence[ir.Value]) -> None:
        for param, value in zip(loop.params, self.fetch(values), strict=True):
            spill(self.b, self.pieces.slots[param], value, masked=True)

    def keep(self, values: Sequence[ir.Value]) -> None:
        for value in values:
            if slot := self.pieces.slots.get(value):
                spill(self.b, slot, self.values[value], masked=True)

    def fetch(self, values: Sequence[ir.Value]) -> list[ir.Value]:
        for value in values:
            if value in self.values or value not in self.pieces.inner:
                continue
            if value.op and value in self.pieces.costs:
                self.fetch(value.op.args)
                self.op(value.op)
            else:
                self.bind([value], [fill(self.b, self.pieces.slots[value], value.type)])
        return self.mapped(values)
