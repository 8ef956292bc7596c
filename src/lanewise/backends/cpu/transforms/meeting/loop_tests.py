"""Copies the test with which a loop starts to where its values are made, if threads differ on it.

A loop's parameters hide what is known of the first turn, and have to be spilled between turns.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from lanewise import ir
from lanewise.backends.cpu.planning.plan import Plan
from lanewise.ir.ops import BARRIERS, PURE
from lanewise.ir.walk import contains, ends, walk
from lanewise.passes import driver
from lanewise.passes.analysis.flow import alternatives
from lanewise.passes.analysis.ranges import annotate_ranges
from lanewise.passes.catalogue import Pass
from lanewise.passes.transforms.simplify import tidy

_MAX_COPIED = 16  # Operations before the test.


def move_loop_tests(kernel: ir.Function, plan: Plan) -> ir.Function:
    """A loop that waits gets a guard, which shows the threads that never enter it.

    A loop with a barrier, which all threads enter, is tested at its end instead. That spares a
    region for the test, and one for the starting values.
    """
    heads = {head.loop: head for head in _heads(kernel)}
    if not heads:
        return kernel
    varies = plan.across_block(kernel).varies
    guarded: set[ir.Loop] = set()
    postponed: dict[ir.Loop, list[ir.Value]] = {}
    for loop, head in heads.items():
        first_turn = head.copy(ir.Builder([]), loop.args)
        tests = [test for test in alternatives(head.exit.condition) if varies(test)]
        undecided = [test for test in tests if first_turn.value(test) is not ir.FALSE]
        if not contains(loop.body, BARRIERS):
            guarded |= {loop} if undecided else set()
        elif tests and not undecided:
            postponed[loop] = tests
    if not guarded and not postponed:
        return kernel
    driver.count(Pass.LOOP_TESTS)
    moved = tidy(_Mover(heads, guarded, postponed).run(kernel))
    annotate_ranges(moved, plan.assumptions)
    return moved


class _Head:
    """The arithmetic with which a loop starts, and the break that follows it."""

    def __init__(self, loop: ir.Loop, length: int, exit: ir.Break) -> None:
        self.loop, self.exit = loop, exit
        self.arithmetic, self.rest = loop.body[:length], loop.body[length + 1 :]

    def copy(
        self, b: ir.Builder, params: Sequence[ir.Value], outer: ir.Rewriter | None = None
    ) -> ir.Rewriter:
        """Emits the arithmetic for these values of the loop's parameters."""
        copier = ir.Rewriter(b)
        if outer:
            copier.values, copier.blocks = dict(outer.values), outer.blocks
        copier.bind(self.loop.params, params)
        copier.body(self.arithmetic)
        return copier


def _heads(kernel: ir.Function) -> Iterator[_Head]:
    for loop in walk(kernel.body):
        if not isinstance(loop, ir.Loop) or ends(loop.body):
            continue
        for length, s in enumerate(loop.body[: _MAX_COPIED + 1]):
            if isinstance(s, ir.Break) and contains(loop.body, BARRIERS | {"yield"}):
                yield _Head(loop, length, s)
            if not (isinstance(s, ir.Op) and s.name in PURE):
                break


class _Mover(ir.Rewriter):
    def __init__(
        self,
        heads: dict[ir.Loop, _Head],
        guarded: set[ir.Loop],
        postponed: dict[ir.Loop, list[ir.Value]],
    ) -> None:
        super().__init__()
        self.heads, self.guarded, self.postponed = heads, guarded, postponed

    def loop(self, loop: ir.Loop) -> None:
        if loop in self.postponed:
            self.test_at_end(self.heads[loop], self.postponed[loop])
            return
        if loop in self.guarded:
            head = self.heads[loop]
            head.copy(self.b, self.mapped(loop.args), self).body([head.exit])
        if not self.b.ended:
            super().loop(loop)

    def test_at_end(self, head: _Head, late: list[ir.Value]) -> None:
        """The break's other tests stay, since they may bound a counter."""
        b, loop = self.b, head.loop
        early = [test for test in alternatives(head.exit.condition) if test not in late]
        with b.inside(copy := ir.Loop(self.mapped(loop.args), b.loc)):
            self.bind(loop.params, copy.params)
            self.body(head.arithmetic)
            _leave_if_any(self, head.exit, early)
            if not b.ended:
                self.body(head.rest)
            if not b.ended:
                nexts = self.mapped(loop.nexts)
                _leave_if_any(head.copy(b, nexts, self), head.exit, late)
            if not b.ended:
                copy.nexts = tuple(nexts)


def _leave_if_any(copier: ir.Rewriter, jump: ir.Break, tests: Sequence[ir.Value]) -> None:
    b = copier.b
    b.loc = jump.loc or b.loc
    b.leave(copier.blocks[jump.target], copier.mapped(jump.args), b.any(copier.mapped(tests)))
