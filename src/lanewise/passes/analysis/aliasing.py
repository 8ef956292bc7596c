"""Which accesses may touch the same memory, and which operations may change what a load gives.

Declared arrays never overlap. An argument is known not to if its parameter is a `SeparateArray`.
Two cells of one array are apart only if they are so for any two threads, as the fields of a record
are. `a[t]` and `a[t + 1]` are not, since a lane may rely on what its neighbour has just stored.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from lanewise import ir
from lanewise.ir.ops import OPS, Effect
from lanewise.passes.analysis.provenance import accessed_type

_MAX_DEPTH = 6  # To which an offset's arithmetic is followed.
_SPACES = (ir.GLOBAL, ir.SHARED, ir.LOCAL)
_WRITERS = frozenset(name for name, info in OPS.items() if info.effect >= Effect.WRITE)


class SeparateArray(ir.Parameter):
    """An argument that overlaps no other, unless the kernel writes neither."""

    __slots__ = ("is_written",)

    def __init__(self, type: ir.Type, is_written: bool) -> None:
        super().__init__(type, ir.Role.POINTER)
        self.is_written = is_written


def array_of(pointer: ir.Value) -> SeparateArray | ir.Allocation | None:
    """None if it may be any array of its space."""
    if isinstance(pointer, SeparateArray):
        return pointer
    declaration = ir.made_by(pointer, "allocate")
    return declaration.memory if declaration and declaration.memory.size is not None else None


def may_overlap(first: ir.Value, second: ir.Value) -> bool:
    """Whether a store through one of two pointers may change what is read through the other."""
    if first.type is not second.type:
        return ir.GENERIC in (first.type, second.type)
    arrays = array_of(first), array_of(second)
    return None in arrays or arrays[0] is arrays[1]


class Cell(NamedTuple):
    pointer: ir.Value
    offset: ir.Value
    type: ir.Type

    @staticmethod
    def of(access: ir.Op) -> Cell:
        return Cell(access.args[0], access.args[1], accessed_type(access))

    def is_apart_from(self, other: Cell) -> bool:
        if self.pointer is not other.pointer:
            return not may_overlap(self.pointer, other.pointer)
        difference: dict[ir.Value | None, int] = {}
        _add_terms(difference, other.offset, 1, _MAX_DEPTH)
        # Other threads have other values of the terms. A row's stride is taken to clear the row.
        factors = [n for term, n in difference.items() if term and not _steps_over_rows(term)]
        period = 0 if self.pointer.type is ir.LOCAL else math.gcd(*factors)
        _add_terms(difference, self.offset, -1, _MAX_DEPTH)
        distance = ir.I64.wrap(difference.pop(None, 0))
        if any(difference.values()):
            return False
        if period:
            return self.type.size <= distance % period <= period - other.type.size
        return distance >= self.type.size or -distance >= other.type.size


def _add_terms(terms: dict[ir.Value | None, int], value: ir.Value, factor: int, depth: int) -> None:
    """Adds a multiple of the value to a linear form, whose constant is under None."""
    op = value.op if depth else None
    if isinstance(value, ir.Const):
        terms[None] = terms.get(None, 0) + factor * value.value
    elif op and op.name == "add":
        for arg in op.args:
            _add_terms(terms, arg, factor, depth - 1)
    elif op and op.name == "mul" and isinstance(op.args[1], ir.Const):
        _add_terms(terms, op.args[0], ir.I64.wrap(factor * op.args[1].value), depth - 1)
    else:
        terms[value] = terms.get(value, 0) + factor


def _steps_over_rows(term: ir.Value) -> bool:
    product = ir.made_by(term, "mul")
    return product is not None and ir.Role.STRIDE in map(ir.role_of, product.args)


class Writes:
    """Counts the operations that may have changed each array."""

    def __init__(self, ops: Iterable[ir.Op] = ()) -> None:
        self._anywhere = 0
        self._atomics = 0  # After one, other threads' stores may show.
        self._to: Counter[object] = Counter()  # Stores, by their array or else by their space.
        self._in_space: Counter[ir.Type] = Counter()
        for op in ops:
            self.note(op)

    def note(self, op: ir.Op) -> None:
        if op.name not in _WRITERS:
            return
        if op.name == "store" and op.args[0].type in _SPACES:
            pointer = op.args[0]
            self._to[array_of(pointer) or pointer.type] += 1
            self._in_space[pointer.type] += 1
            self._in_space[ir.GENERIC] += 1
        elif op.name == "atomic":
            self._atomics += 1
        else:
            self.note_anything()

    def note_anything(self) -> None:
        self._anywhere += 1

    def count(self, pointer: ir.Value) -> int:
        array = array_of(pointer)
        if pointer.type is ir.CONSTANT:
            return 0
        if isinstance(array, SeparateArray) and not array.is_written:
            return self._anywhere
        stores = self._to[array] + self._to[pointer.type] if array else self._in_space[pointer.type]
        return self._anywhere + self._atomics + stores
