"""Chooses the costly results that an adjoint keeps on its stack, and does not compute twice.

It goes by a first draft of the adjoint, so a result is kept only if it is computed early anyway.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Container, Sequence
from enum import Enum, auto
from typing import NamedTuple

from lanewise import ir
from lanewise.ir.ops import LIBRARY_MATH
from lanewise.ir.walk import has_loop

_COSTLY = LIBRARY_MATH | {"sqrt"}
_MAX_BYTES = 2048  # For a thread. More would leave the cache before it is read.


def costly_results(statement: ir.Op | ir.Block) -> list[ir.Value]:
    """Those of library functions and of loops."""
    if isinstance(statement, ir.Op):
        return list(statement.results) if statement.name in _COSTLY else []
    floats = [result for result in statement.results if result.type.is_float]
    return floats if floats and has_loop(statement.body) else []


class Occasion(Enum):
    """On which an adjoint computes a value."""

    SWEEP = auto()
    RUN_AHEAD = auto()  # Of the innermost loop around it.
    AFTER_RUN_AHEAD = auto()
    OTHER_REPLAY = auto()


class Kept(NamedTuple):
    from_sweep: frozenset[ir.Value] = frozenset()
    from_run_ahead: frozenset[ir.Value] = frozenset()


NOTHING = Kept()


class Draft:
    def __init__(self) -> None:
        self._copies: defaultdict[ir.Value, list[tuple[Occasion, ir.Value]]] = defaultdict(list)
        self._capacities: dict[ir.Value, Sequence[int]] = {}

    def note(
        self, value: ir.Value, occasion: Occasion, copy: ir.Value, capacities: Sequence[int]
    ) -> None:
        """The capacities are those of the loops around it, from outside in."""
        self._copies[value].append((occasion, copy))
        self._capacities[value] = capacities

    def worth_keeping(self, needed: Container[object], room: int) -> Kept:
        from_sweep, from_run_ahead, room = set(), set(), min(room, _MAX_BYTES)
        for value, copies in self._copies.items():
            occasions = {occasion for occasion, copy in copies if copy in needed}
            capacities, size = self._capacities[value], value.type.size
            in_all_loops, in_innermost = (
                size * math.prod(n) for n in (capacities, capacities[-1:])
            )
            if Occasion.SWEEP in occasions and len(occasions) > 1 and in_all_loops <= room:
                from_sweep.add(value)
                room -= in_all_loops
            elif {
                Occasion.RUN_AHEAD,
                Occasion.AFTER_RUN_AHEAD,
            } <= occasions and in_innermost <= room:
                from_run_ahead.add(value)
                room -= in_innermost
        return Kept(frozenset(from_sweep), frozenset(from_run_ahead))
