"""Moves what does not change out of loops: arithmetic, checks, and loads that nothing overwrites.

A check or a load may only run if the loop would have reached it. So the first iteration, up to its
first side effect, is copied in front of the loop, and its results are reused.
"""

from __future__ import annotations

from collections.abc import Sequence

from lanewise import ir
from lanewise.ir.ops import COSTLY, OPS, PURE, SYNC, Effect
from lanewise.ir.walk import contains, defined_in, operations
from lanewise.passes import driver
from lanewise.passes.catalogue import Pass


def hoist(function: ir.Function) -> ir.Function:
    hoister = _Hoister()
    copy = hoister.run(function)
    if hoister.moved:
        driver.count(Pass.HOIST)
    return copy


class _Hoister(ir.Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.moved: set[ir.Op] = set()

    def op(self, op: ir.Op) -> None:
        if op not in self.moved:
            super().op(op)

    def loop(self, loop: ir.Loop) -> None:
        # Across a barrier, keeping a value costs more than computing it again.
        if not contains(loop.body, SYNC - {"shuffle", "ballot"}):
            changing = {value for value in defined_in([loop]) if value.op not in self.moved}
            self.hoist_arithmetic(loop, changing)
            self.hoist_first_iteration(loop, changing)
            if self.b.ended:
                return
            self.hoist_arithmetic(loop, changing)
        super().loop(loop)

    def hoist_arithmetic(self, loop: ir.Loop, changing: set[ir.Value]) -> None:
        for op in operations(loop.body):
            is_cheap = op.name in PURE and op.name not in COSTLY
            if is_cheap and op not in self.moved and changing.isdisjoint(op.args):
                super().op(op)
                self.moved.add(op)
                changing.difference_update(op.results)

    def hoist_first_iteration(self, loop: ir.Loop, changing: set[ir.Value]) -> None:
        written = _written_spaces(loop.body)
        start: list[ir.Statement] = []
        fixed: list[ir.Op] = []
        needed = 0
        for s in loop.body:
            if not isinstance(s, (ir.Op, ir.Break)) or s is loop.body[-1]:
                break
            if isinstance(s, ir.Op) and OPS[s.name].effect >= Effect.WRITE:
                break
            start.append(s)
            if isinstance(s, ir.Op) and s not in self.moved and _is_fixed(s, changing, written):
                fixed.append(s)
                changing.difference_update(s.results)
                needed = len(start)
        self.bind(loop.params, self.mapped(loop.args))
        self.body(start[:needed])
        self.moved.update(fixed)


def _is_fixed(op: ir.Op, changing: set[ir.Value], written: set[ir.Type]) -> bool:
    if op.name == "check":
        return op.args[0] not in changing
    if op.name == "load" and op.args[0].type in written:
        return False
    return changing.isdisjoint(op.args)


def _written_spaces(body: Sequence[ir.Statement]) -> set[ir.Type]:
    spaces = set()
    for op in operations(body):
        if op.name == "store" and op.args[0].type is not ir.GENERIC:
            spaces |= {op.args[0].type, ir.GENERIC}
        elif OPS[op.name].effect is Effect.WRITE:
            return {ir.GLOBAL, ir.SHARED, ir.LOCAL, ir.GENERIC}
    return spaces
