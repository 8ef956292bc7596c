"""How values flow from statement to statement."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from lanewise import ir
from lanewise.ir.ops import SYNC
from lanewise.ir.walk import contains, operands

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
