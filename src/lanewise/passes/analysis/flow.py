"""How values flow from statement to statement."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from lanewise import ir
from lanewise.ir.ops import SYNC
from lanewise.ir.walk import contains, operands, walk

_Node = TypeVar("_Node")


def reachable(starts: Iterable[_Node], onward: Callable[[_Node], Iterable[_Node]]) -> set[_Node]:
    """The starts, and all that any number of steps lead to."""
    found: set[_Node] = set()
    pending = list(starts)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += onward(node)
    return found


def copies(s: ir.Statement) -> Iterable[tuple[ir.Value, ir.Value]]:
    """Each result of a block or parameter of a loop that the statement sets, and its source."""
    if isinstance(s, ir.Break):
        return zip(s.target.results, s.args, strict=True)
    return zip(s.params * 2, s.args + s.nexts, strict=True) if isinstance(s, ir.Loop) else ()


def alternatives(condition: ir.Value) -> list[ir.Value]:
    """The tests of which a condition is the `or`, each once."""
    found: dict[ir.Value, None] = {}
    pending = [condition]
    while pending:
        if (test := pending.pop()) not in found:
            found[test] = None
            if either := ir.made_by(test, "or"):
                pending += reversed(either.args)
    return [test for test in found if not ir.made_by(test, "or")]


def from_then_on(kernel: ir.Function, statement: ir.Statement) -> list[ir.Op]:
    """The operations that a thread may run after the statement, and perhaps some more."""
    statements = walk(kernel.body)
    around = (s for s in statements if isinstance(s, ir.Loop) and statement in walk(s.body))
    loop = next(around, None)
    start = statements.index(loop or walk([statement])[-1]) + 1
    return [s for s in statements[start:] if isinstance(s, ir.Op)]


def meets_after(kernel: ir.Function, block: ir.Block) -> bool:
    """Whether a thread that leaves the block may yet meet others, as the source has it."""
    later = from_then_on(kernel, block)
    return any(op.name in SYNC and op.attr is not ir.Hint.ADDED for op in later)


class LastUses:
    """Where a thread is done with each value."""

    def __init__(self, kernel: ir.Function) -> None:
        self._position = 0
        self._last_use: dict[ir.Value, int] = {}
        self._end: dict[ir.Statement, int] = {}
        self._loop_around: dict[ir.Value | ir.Statement, ir.Loop | None] = {}
        self._visit(kernel.body, None)

    def _visit(self, body: Sequence[ir.Statement], loop: ir.Loop | None) -> None:
        for s in body:
            self._use(s.args if isinstance(s, ir.Loop) else operands(s))
            if isinstance(s, ir.Loop):
                self._loop_around |= dict.fromkeys(s.params, s)
                self._visit(s.body, s)
                self._use(s.nexts)
            elif isinstance(s, (ir.Block, ir.Threads)):
                self._visit(s.body, loop)
            self._loop_around |= dict.fromkeys((s, *s.results), loop)
            self._end[s] = self._position

    def _use(self, values: Sequence[ir.Value]) -> None:
        self._position += 1
        self._last_use |= dict.fromkeys(values, self._position)

    def dies_in(self, value: ir.Value, statement: ir.Statement) -> bool:
        """Nothing uses it after the statement, not even a later iteration of a loop."""
        is_same_loop = self._loop_around.get(value, 0) is self._loop_around[statement]
        return is_same_loop and self._last_use[value] <= self._end[statement]


def held_across_stops(kernel: ir.Function) -> set[ir.Value]:
    """The values that a thread may need after it has stopped for others, and were made before."""
    held: set[ir.Value] = set()
    stops_before: dict[ir.Value, int] = {}
    stops = 0

    def use(values: Sequence[ir.Value]) -> None:
        held.update(value for value in values if stops_before.get(value, stops) < stops)

    def visit(statements: Sequence[ir.Statement]) -> None:
        nonlocal stops
        for s in statements:
            if isinstance(s, ir.Loop):
                use(s.args)
                stops += contains(s.body, SYNC)  # An earlier iteration has stopped.
                stops_before.update(dict.fromkeys(s.params, stops))
                visit(s.body)
                use(s.nexts)
            elif isinstance(s, (ir.Block, ir.Threads)):
                visit(s.body)
            else:
                use(operands(s))
                stops += isinstance(s, ir.Op) and s.name in SYNC
            stops_before.update(dict.fromkeys(s.results, stops))

    visit(kernel.body)
    return held
