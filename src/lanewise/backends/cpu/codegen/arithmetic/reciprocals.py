"""Decides which divisors get a reciprocal, and keeps those that have been made."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from lanewise import ir
from lanewise.backends.cpu.codegen.arithmetic.division import Reciprocal, reciprocal_of
from lanewise.backends.cpu.llvm.assembler import Assembler, Reg
from lanewise.ir.walk import contains
from lanewise.passes import driver
from lanewise.passes.analysis.intervals import fits, range_of
from lanewise.passes.catalogue import Pass

DIVISIONS = ("floordiv", "mod")


class Reciprocals:
    """A uniform divisor has one if it is defined outside a loop that divides by it."""

    def __init__(self, a: Assembler, function: ir.Function) -> None:
        self.a = a
        self._wanted: set[ir.Value] = set()
        # Some statements are emitted twice, so the register tells which definition is in force.
        self._made: dict[tuple[ir.Value, object], Reciprocal] = {}
        if contains(function.body, DIVISIONS) and driver.allows(Pass.RECIPROCALS):
            self._search(function.body, 0, {})

    def _search(
        self, body: Sequence[ir.Statement], depth: int, depths: dict[ir.Value, int]
    ) -> None:
        for s in body:
            depths.update(dict.fromkeys(s.results, depth))
            if isinstance(s, ir.Op):
                if (
                    s.name in DIVISIONS
                    and depths.get(divisor := _before_casts(s.args[1]), 0) < depth
                ):
                    self._wanted.add(divisor)
            elif not isinstance(s, ir.Break):
                depths.update(dict.fromkeys(s.params if isinstance(s, ir.Loop) else (), depth + 1))
                self._search(s.body, depth + (not isinstance(s, ir.Block)), depths)

    def note_definition(self, value: ir.Value, scalar: Reg) -> None:
        if value in self._wanted:
            self._made[value, scalar] = reciprocal_of(self.a, scalar, value.type)

    def of(self, op: ir.Op, held: Mapping[ir.Value, object]) -> Reciprocal | None:
        """That of the operation's divisor."""
        if op.name not in DIVISIONS:
            return None
        divisor = _before_casts(op.args[1])
        if found := self._made.get((divisor, held.get(divisor))):
            driver.count(Pass.RECIPROCALS)
        return found


def _before_casts(value: ir.Value) -> ir.Value:
    """The same number, where it was first defined."""
    while (cast := ir.made_by(value, "cast")) and cast.args[0].type.is_integer:
        if not fits(range_of(cast.args[0]), value.type):
            break
        value = cast.args[0]
    return value
