"""Turns the cells of a small local array into values (scalar replacement).

The array's pointer must be used only to load and to store. An access whose index is not a constant
selects among the cells that it can reach, so only a few such accesses are allowed.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from lanewise import ir
from lanewise.ir.variables import VariableRewriter
from lanewise.ir.walk import operands, operations, walk
from lanewise.passes import driver
from lanewise.passes.analysis.provenance import accessed_type
from lanewise.passes.analysis.ranges import Ranges
from lanewise.passes.assumptions import Assumptions
from lanewise.passes.catalogue import Pass
from lanewise.passes.transforms.dead_code import remove_dead_code

MAX_CELLS = 128
_MAX_SELECTS = 3  # For each access that they spare, on average.
_MAX_SELDOM_SET = 4  # Cells that a loop sets only under a test. It would move them all each time.
_ITERATIONS = 8  # A guess for any loop.
_MAX_DEPTH = 12  # To which an offset's arithmetic is followed.


class _Cell(NamedTuple):
    memory: ir.Allocation
    offset: int
    type: ir.Type


def promote_local_arrays(function: ir.Function, assumptions: Assumptions) -> ir.Function:
    """Gives the function itself if no array qualifies."""
    ranges = cache(lambda: Ranges(function, assumptions))
    reached: dict[ir.Op, list[_Cell]] = {}
    for memory, weights in _private_arrays(function).items():
        cells = {op: _cells_reached(op, memory, ranges) for op in weights}
        selects = sum(weight * (len(cells[op]) - 1) for op, weight in weights.items())
        if selects > _MAX_SELECTS * sum(weights.values()) or not _are_separate(cells):
            continue
        if len(_seldom_set(function.body, cells)) <= _MAX_SELDOM_SET:
            driver.count(Pass.LOCAL_ARRAYS)
            reached |= cells
    return remove_dead_code(_Promoter(reached).run(function)) if reached else function


def _local_memory(value: ir.Value) -> ir.Allocation | None:
    return value.op.memory if value.type is ir.LOCAL and value.op and not value.op.args else None


def _private_arrays(function: ir.Function) -> dict[ir.Allocation, dict[ir.Op, int]]:
    """The accesses to each, with a guess at how often they run."""
    ops = operations(function.body)
    if not any(op.name == "allocate" and op.memory.space is ir.LOCAL for op in ops):
        return {}
    arrays: dict[ir.Allocation, dict[ir.Op, int]] = {}
    escaped = set(map(_local_memory, function.results))
    for s, weight in _weighted(function.body, 1):
        used = operands(s)
        if isinstance(s, ir.Op) and s.name in ("load", "store"):
            if memory := _local_memory(used[0]):
                arrays.setdefault(memory, {})[s] = weight
            used = used[1:]
        escaped.update(map(_local_memory, used))
    return {memory: each for memory, each in arrays.items() if memory not in escaped}


def _weighted(body: Sequence[ir.Statement], weight: int) -> Iterator[tuple[ir.Statement, int]]:
    for s in body:
        yield s, weight
        if isinstance(s, (ir.Block, ir.Loop)):
            yield from _weighted(s.body, weight * _ITERATIONS if isinstance(s, ir.Loop) else weight)


def _cells_reached(op: ir.Op, memory: ir.Allocation, ranges: Callable[[], Ranges]) -> list[_Cell]:
    """It gives up on a list once that is too long."""
    offset, type = op.args[1], accessed_type(op)
    low, high = (
        offset.range if isinstance(offset, ir.Const) and offset.range else ranges().of(offset)
    )
    low, high = max(low, 0), min(high, (memory.size or 0) - type.size)
    step, rest = _congruence(offset, _MAX_DEPTH)
    places = range(low + (rest - low) % (step or 1), high + 1, step or 1)
    return [_Cell(memory, place, type) for place in places[: MAX_CELLS + 1]]


def _congruence(value: ir.Value, depth: int) -> tuple[int, int]:
    """A step, and what is left of the value after some multiple of that."""
    if isinstance(value, ir.Const):
        return 0, value.value
    op = ir.made_by(value, "add", "sub", "mul")
    if op is None or not depth:
        return 1, 0
    (m, x), (n, y) = (_congruence(arg, depth - 1) for arg in op.args)
    if op.name == "mul":
        return math.gcd(m * n, m * y, n * x), x * y
    return math.gcd(m, n), x + y if op.name == "add" else x - y


def _seldom_set(
    body: Sequence[ir.Statement], reached: dict[ir.Op, list[_Cell]], in_loop: bool = False
) -> set[_Cell]:
    found: set[_Cell] = set()
    for s in body:
        if isinstance(s, ir.Block):
            found |= _seldom_set(s.body, reached, in_loop)
        elif isinstance(s, ir.Loop):
            blocks = [each for each in s.body if not isinstance(each, ir.Op)]
            always = _seldom_set([op for op in s.body if isinstance(op, ir.Op)], reached, True)
            found |= _seldom_set(blocks, reached, True) - always
        elif in_loop and isinstance(s, ir.Op) and s.name == "store":
            found.update(reached.get(s, ()))
    return found


def _are_separate(reached: dict[ir.Op, list[_Cell]]) -> bool:
    cells = sorted({c for each in reached.values() for c in each}, key=lambda cell: cell.offset)
    apart = (cell.offset + cell.type.size <= after.offset for cell, after in pairwise(cells))
    return len(cells) <= MAX_CELLS and all(apart) and not any(c.type.is_pointer for c in cells)


class _Promoter(VariableRewriter[_Cell]):
    def __init__(self, reached: dict[ir.Op, list[_Cell]]) -> None:
        super().__init__()
        self.reached = reached
        every = (cell for cells in reached.values() for cell in cells)
        self.contents = {cell: ir.const(cell.type, 0) for cell in every}

    def set_in(self, body: Sequence[ir.Statement]) -> list[_Cell]:
        stores = (s for s in walk(body) if isinstance(s, ir.Op) and s.name == "store")
        return list(dict.fromkeys(cell for op in stores for cell in self.reached.get(op, ())))

    def op(self, op: ir.Op) -> None:
        if op not in self.reached:
            super().op(op)
            return
        b, cells, offset = self.b, self.reached[op], self.value(op.args[1])
        if op.name == "load":
            found = self.contents[cells[0]] if cells else ir.const(op.results[0].type, 0)
            for cell in cells[1:]:
                found = b.op("select", self.equals(offset, cell.offset), self.contents[cell], found)
            self.bind(op.results, [found])
            return
        for cell in cells:
            is_chosen = self.equals(offset, cell.offset) if len(cells) > 1 else ir.TRUE
            self.contents[cell] = b.op(
                "select", is_chosen, self.value(op.args[2]), self.contents[cell]
            )

    def equals(self, value: ir.Value, number: int) -> ir.Value:
        """It tests the index and not the offset, so that the accesses to a row share one test."""
        while (op := ir.made_by(value, "add", "mul")) and isinstance(op.args[1], ir.Const):
            value, constant = op.args[0], op.args[1].value
            if op.name == "mul" and number % constant:
                return ir.FALSE
            number = number - constant if op.name == "add" else number // constant
        return self.b.op("eq", value, number)
