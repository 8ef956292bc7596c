"""Puts off atomic updates whose results nobody reads, and applies many of them as one.

A locked update of a cell that another core also wants takes as long as fifty plain ones. So a
region keeps a running operand for a fixed cell, and a small table of them for scattered cells.
"""

from __future__ import annotations

from abc import ABC, abstractmethod

from lanewise import ir
from lanewise.backends.cpu.codegen.atomics import Atomic, can_combine
from lanewise.backends.cpu.codegen.lanes import Lanes
from lanewise.backends.cpu.llvm.assembler import FALSE, TRUE, Reg, constant, i64
from lanewise.ir.ops import ACCESSES, OPS, WARP_OPS, Effect
from lanewise.ir.walk import operations, repeated

_TABLE_CELLS = 2048
_VACANT = -1  # No element lies at this offset.


def can_wait(region: ir.Threads, live: set[ir.Value]) -> list[ir.Op]:
    """The atomics that no thread could tell were put off: only like ones may follow them."""
    in_loops = repeated(region.body)
    silent = (Effect.PURE, Effect.CHECK)
    ops = [
        op
        for op in operations(region.body)
        if OPS[op.name].effect not in silent and op.name not in WARP_OPS | {"expect_turns"}
    ]

    def commutes(atomic: ir.Op, other: ir.Op) -> bool:
        if other.name not in ACCESSES:
            return False
        spaces = {atomic.args[0].type, other.args[0].type}
        if len(spaces) == 2 and ir.GENERIC not in spaces:
            return True
        is_alike = other.name == "atomic" and other.attr == atomic.attr
        return (
            is_alike
            and other.results[0] not in live
            and other.results[0].type is atomic.results[0].type
        )

    def followers(position: int) -> list[ir.Op]:
        again = [op for op in ops if op in in_loops] if ops[position] in in_loops else []
        return ops[position:] + again

    atomics = [(n, op) for n, op in enumerate(ops) if op.name == "atomic" and can_combine(op)]
    return [op for n, op in atomics if all(commutes(op, other) for other in followers(n))]


class Combiner(ABC):
    """Made before the threads run. `add` stands for the atomic, and `apply` comes after them."""

    def __init__(self, lanes: Lanes, op: ir.Op, small_sizes: bool) -> None:
        self.lanes, self.a = lanes, lanes.a
        self.atomic = Atomic(lanes, op, small_sizes)

    @abstractmethod
    def add(self) -> None: ...

    @abstractmethod
    def apply(self) -> None: ...


class OneCell(Combiner):
    def __init__(self, lanes: Lanes, op: ir.Op, small_sizes: bool) -> None:
        super().__init__(lanes, op, small_sizes)
        neutral = constant(
            self.atomic.element, self.atomic.neutral(), lanes.width if lanes.width > 1 else 0
        )
        self.operands, self.is_needed = self.a.variable(neutral), self.a.variable(FALSE)

    def add(self) -> None:
        a, atomic = self.a, self.atomic
        more = (
            atomic.active_operands() if self.operands.lanes else self.lanes.first(atomic.op.args[2])
        )
        a.set(self.operands, atomic.merge(a.get(self.operands), more))
        a.set(self.is_needed, TRUE)

    def apply(self) -> None:
        a, atomic = self.a, self.atomic
        with a.when(a.get(self.is_needed)):
            atomic.update(atomic.uniform_address(), atomic.combine(a.get(self.operands)))


class ManyCells(Combiner):
    """A direct-mapped table of offsets and operands, with a list of the places in use."""

    def __init__(self, lanes: Lanes, op: ir.Op, small_sizes: bool) -> None:
        super().__init__(lanes, op, small_sizes)
        a = self.a
        self.offsets, self.operands, self.used = (
            a.buffer(size * _TABLE_CELLS) for size in (8, self.atomic.size, 2)
        )
        self.count = a.variable(i64(0))
        a.call(
            "llvm.memset.p0.i64",
            "void",
            0,
            self.offsets,
            constant("i8", _VACANT),
            i64(8 * _TABLE_CELLS),
            FALSE,
        )

    def add(self) -> None:
        lanes, atomic = self.lanes, self.atomic
        offset, operand = atomic.op.args[1:]
        if lanes.width == 1:
            self._add_one(lanes.first(offset), lanes.first(operand))
        elif lanes.is_uniform(offset):
            self._add_one(lanes.first(offset), atomic.combine(atomic.active_operands()))
        else:
            each = [atomic.offsets(), lanes.scalar_or_vector(operand)]
            lanes.each_lane(each, lambda lane, *pair: self._add_one(*pair))

    def _add_one(self, offset: Reg, operand: Reg) -> None:
        a, atomic = self.a, self.atomic
        offset = a.resize(offset, 64, True)
        place = a.binary("and", a.binary("udiv", offset, atomic.size), _TABLE_CELLS - 1)
        tag, cell = a.item(self.offsets, "i64", place), a.item(self.operands, atomic.element, place)
        holder = a.load("i64", 0, tag)

        def list_place() -> None:
            a.store(a.resize(place, 16, False), a.item(self.used, "i16", a.get(self.count)))
            a.set(self.count, a.binary("add", a.get(self.count), 1))

        def take_over() -> Reg:
            a.choose(
                a.compare("eq", holder, _VACANT), list_place, lambda: self._apply_one(holder, cell)
            )
            a.store(offset, tag)
            return operand

        total = a.either(
            a.compare("eq", holder, offset),
            lambda: atomic.merge(a.load(atomic.element, 0, cell), operand),
            take_over,
        )
        a.store(total, cell)

    def _apply_one(self, offset: Reg, cell: Reg) -> None:
        a, atomic = self.a, self.atomic
        atomic.update(
            a.address(self.lanes.first(atomic.pointer), offset), a.load(atomic.element, 0, cell)
        )

    def apply(self) -> None:
        a = self.a
        with a.when(a.compare("ne", a.get(self.count), 0)), a.count(a.get(self.count)) as n:
            place = a.resize(a.load("i16", 0, a.item(self.used, "i16", n)), 64, False)
            offset = a.load("i64", 0, a.item(self.offsets, "i64", place))
            self._apply_one(offset, a.item(self.operands, self.atomic.element, place))
