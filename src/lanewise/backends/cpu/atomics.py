"""Atomic updates for a gang. A block runs on one core, so shared memory needs no lock."""

from __future__ import annotations

from typing import NamedTuple

from lanewise import ir
from lanewise.backends.cpu import arithmetic
from lanewise.backends.cpu.assembler import FALSE, TRUE, Reg, Slot, constant
from lanewise.backends.cpu.memory import Access
from lanewise.ir.ops import OPS, WARP_OPS, Effect
from lanewise.ir.walk import defined_in, operations, walk
from lanewise.passes.intervals import whole

_INSTRUCTIONS = {"add": "add", "sub": "sub", "and": "and", "or": "or", "xor": "xor", "exch": "xchg"}
_COMBINABLE = frozenset("add sub and or xor min max nanmin nanmax".split())


class Pending(NamedTuple):
    """What a region's threads have yet to apply to one cell, lane by lane."""

    operands: Slot
    is_needed: Slot


def deferrable(region: ir.Threads, live: set[ir.Value]) -> list[ir.Op]:
    """The updates of one cell that can be applied once, after all threads are through.

    No thread may be able to tell, so only like updates of that memory may follow them.
    """
    inner = defined_in(region.body)
    repeated = {
        op for s in walk(region.body) if isinstance(s, ir.Loop) for op in operations(s.body)
    }
    ops = [
        op
        for op in operations(region.body)
        if OPS[op.name].effect not in (Effect.PURE, Effect.CHECK) and op.name not in WARP_OPS
    ]

    def commutes(atomic: ir.Op, other: ir.Op) -> bool:
        if other.name not in ("load", "store", "atomic"):
            return False
        spaces = {atomic.args[0].type, other.args[0].type}
        is_alike = (
            other.name == "atomic" and other.attr == atomic.attr and other.results[0] not in live
        )
        return (len(spaces) == 2 and ir.GENERIC not in spaces) or (
            is_alike and other.results[0].type is atomic.results[0].type
        )

    return [
        op
        for n, op in enumerate(ops)
        if op.name == "atomic"
        and op.attr in _COMBINABLE
        and inner.isdisjoint(op.args[:2])
        and all(
            commutes(op, other)
            for other in (*ops[n:], *(o for o in ops if op in repeated and o in repeated))
        )
    ]


class Atomic(Access):
    @property
    def type(self) -> ir.Type:
        return self.op.results[0].type

    def start_pending(self) -> Pending:
        lanes = self.lanes.width if self.lanes.width > 1 else 0
        return Pending(
            self.a.variable(constant(self.element, self._neutral(), lanes)), self.a.variable(FALSE)
        )

    def accumulate(self, pending: Pending) -> None:
        a = self.a
        operands = (
            self._active_operands() if self.lanes.width > 1 else self.lanes.first(self.op.args[2])
        )
        a.set(pending.operands, self._merge(a.get(pending.operands), operands))
        a.set(pending.is_needed, TRUE)

    def apply(self, pending: Pending) -> None:
        with self.a.when(self.a.get(pending.is_needed)):
            self._update(self.uniform_address(), self._combine(self.a.get(pending.operands)))

    def run(self, result_is_used: bool) -> Reg | None:
        lanes, kind = self.lanes, self.op.attr
        values = [lanes.scalar_or_vector(value) for value in self.op.args[2:]]
        if lanes.width == 1:
            return self._update(self.uniform_address(), *values)
        if self.is_uniform and kind in _COMBINABLE and not result_is_used:
            self._update(self.uniform_address(), self._combine(self._active_operands()))
            return None
        if self.is_uniform and kind == "add" and self.type.is_integer:
            return self._take_tickets(values[0])

        def step(address: Reg, *operands: Reg) -> Reg | None:
            old = self._update(address, *operands)
            return old if result_is_used else None

        return self.each_lane(values, step, unroll=self.pointer.type is ir.SHARED)

    def _operation(self) -> str:
        """What makes one operand of two."""
        return "add" if self.op.attr == "sub" else str(self.op.attr).removeprefix("nan")

    def _neutral(self) -> float:
        name, type = self._operation(), self.type
        if type.is_float:
            return -0.0 if name == "add" else float("nan")
        return {"and": -1, "min": type.max, "max": type.min}.get(name, 0)

    def _merge(self, *pair: Reg) -> Reg:
        type = self.type
        return arithmetic.compute(self.a, self._operation(), pair, type, type, [whole(type)] * 2)

    def _active_operands(self) -> Reg:
        lanes, values = self.lanes, self.lanes.vector(self.op.args[2])
        return lanes.choose(
            lanes.is_full(lanes.mask),
            lambda: values,
            lambda: self.a.select(lanes.to_flags(lanes.mask), values, self._neutral()),
        )

    def _combine(self, values: Reg) -> Reg:
        """One operand with the effect of all the lanes' operands."""
        while values.lanes > 1:
            half = values.lanes // 2
            values = self._merge(*(self.a.shuffle(values, range(n, n + half)) for n in (0, half)))
        return self.a.extract(values, constant("i32", 0))

    def _take_tickets(self, amounts: Reg) -> Reg:
        """Adds once for the whole gang, and gives each lane what it would have seen."""
        a = self.a
        total = a.variable(constant(self.element, 0))

        def step(lane: Reg, amount: Reg) -> Reg:
            before = a.get(total)
            a.set(total, a.binary("add", before, amount))
            return before

        shares = self.lanes.each_lane([amounts], step)
        assert shares
        return a.binary(
            "add", shares, a.splat(self._update(self.uniform_address(), a.get(total)), shares.lanes)
        )

    def _update(self, address: Reg, *operands: Reg) -> Reg:
        a, kind, element = self.a, self.op.attr, self.element
        order = f"seq_cst, align {self.size}"
        if self.pointer.type is ir.SHARED:
            old = a.load(element, 0, address)
            a.store(self._new_value(old, *operands), address)
            return old
        if kind in _INSTRUCTIONS and (self.type.is_integer or kind == "exch"):
            return a.value(
                element, 0, f"atomicrmw {_INSTRUCTIONS[kind]} {address}, {operands[0]} {order}"
            )
        word = f"i{self.type.bits}"
        seen = a.variable(a.value(word, 0, f"load atomic {word}, {address} {order}"))
        retry = a.label()
        a.start(retry)
        before = a.get(seen)
        old = a.cast("bitcast", before, element)
        after = a.cast("bitcast", self._new_value(old, *operands), word)
        with a.when(a.compare("ne", after, before)):
            pair = a.value(
                f"{{ {word}, i1 }}", 0, f"cmpxchg {address}, {before}, {after} seq_cst {order}"
            )
            a.set(seen, a.value(word, 0, f"extractvalue {pair}, 0"))
            a.jump_if(a.invert(a.value("i1", 0, f"extractvalue {pair}, 1")), retry, "unlikely")
        return old

    def _new_value(self, old: Reg, value: Reg, replacement: Reg | None = None) -> Reg:
        a, kind, type = self.a, self.op.attr, self.type
        if kind == "exch":
            return value
        if replacement:
            return a.select(a.compare("eq", old, value), replacement, old)
        if kind == "inc":
            return a.select(a.compare("uge", old, value), 0, a.binary("add", old, 1))
        if kind == "dec":
            restart = a.binary("or", a.compare("eq", old, 0), a.compare("ugt", old, value))
            return a.select(restart, value, a.binary("sub", old, 1))
        if type.is_float and kind in ("min", "max"):
            return a.select(a.compare("olt" if kind == "min" else "ogt", value, old), value, old)
        return arithmetic.compute(
            a, kind.removeprefix("nan"), (old, value), type, type, [whole(type)] * 2
        )
