"""Atomic updates for a gang. A block runs on one core, so shared memory needs no lock."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from lanewise import ir
from lanewise.backends.cpu.codegen import across_lanes, arithmetic
from lanewise.backends.cpu.codegen.memory.accesses import Access
from lanewise.backends.cpu.llvm.assembler import Assembler, Reg, constant, constants
from lanewise.backends.cpu.planning.accesses import Pattern
from lanewise.backends.cpu.planning.copies import Reduction
from lanewise.backends.cpu.planning.privatisation import can_combine, combining_operation
from lanewise.backends.cpu.target import Target
from lanewise.ir.walk import operations
from lanewise.language.dtypes import halves
from lanewise.passes import driver
from lanewise.passes.analysis.intervals import range_of, whole
from lanewise.passes.catalogue import Pass

_INSTRUCTIONS = {"add": "add", "sub": "sub", "and": "and", "or": "or", "xor": "xor", "exch": "xchg"}
_LOCK = Reg("ptr", 0, "@misaligned.lock")


def compute(a: Assembler, name: str, type: ir.Type, *args: Reg) -> Reg:
    return arithmetic.compute(a, name, args, type, type, [whole(type)] * len(args))


def neutral(kind: ir.AtomicKind, type: ir.Type) -> float:
    """The operand that changes nothing."""
    name = combining_operation(kind)
    if type.is_float:
        return -0.0 if name == "add" else float("nan")
    return {"and": -1, "min": type.max, "max": type.min}.get(name, 0)


def merged(a: Assembler, kind: ir.AtomicKind, type: ir.Type, *operands: Reg) -> Reg:
    """One operand with the effect of two."""
    return compute(a, combining_operation(kind), type, *operands)


def updated(a: Assembler, kind: ir.AtomicKind, type: ir.Type, old: Reg, operand: Reg) -> Reg:
    """What an atomic that can be combined leaves in its cell."""
    if type.is_float and kind in ("min", "max"):
        return a.select(a.compare("olt" if kind == "min" else "ogt", operand, old), operand, old)
    return compute(a, kind.removeprefix("nan"), type, old, operand)


def prefetch(a: Assembler, address: Reg) -> None:
    """A locked update waits for its cache line alone. Asked for early, lines come together."""
    for_writing = (constant("i32", n) for n in (1, 3, 1))
    a.call("llvm.prefetch.p0", "void", 0, address, *for_writing)


def reduce_locked(
    a: Assembler, target: Target, reduction: Reduction, address: Reg, operand: Reg
) -> None:
    kind, type = reduction

    def update(cell: Reg) -> Reg:
        if kind in _INSTRUCTIONS and type.is_integer:
            return _by_instruction(a, kind, cell, operand)
        return _by_swapping(a, type, cell, lambda old: updated(a, kind, type, old, operand))

    _at_any_address(a, target, type, address, update)


def _at_any_address(
    a: Assembler, target: Target, type: ir.Type, address: Reg, update: Callable[[Reg], Reg]
) -> Reg:
    """ARM's atomic instructions crash on a misaligned cell, such as a field of a packed record.

    So there such a cell is updated in an aligned copy, under a lock that the kernel has for this.
    """
    if target.is_x86 or type.size == 1:
        return update(address)
    a.module.declarations[_LOCK.text] = f"{_LOCK.text} = internal global i32 0"
    word = f"i{type.bits}"

    def in_a_copy() -> Reg:
        a.start(retry := a.label())
        was_held = _by_instruction(a, "exch", _LOCK, constant("i32", 1))
        a.jump_if(a.compare("ne", was_held, 0), retry)
        copy = a.variable(a.load(word, 0, address))
        old = update(copy.address)
        a.store(a.get(copy), address)
        _by_instruction(a, "exch", _LOCK, constant("i32", 0))
        return old

    low_bits = a.binary("and", a.cast("ptrtoint", address, "i64"), type.size - 1)
    return a.either(a.compare("eq", low_bits, 0), lambda: update(address), in_a_copy, "likely")


def _by_instruction(a: Assembler, kind: ir.AtomicKind, address: Reg, operand: Reg) -> Reg:
    order = f"seq_cst, align {operand.bits // 8}"
    return a.value(
        operand.element, 0, f"atomicrmw {_INSTRUCTIONS[kind]} {address}, {operand} {order}"
    )


def _by_swapping(a: Assembler, type: ir.Type, address: Reg, change: Callable[[Reg], Reg]) -> Reg:
    """It takes no lock where nothing would change, as most minima and failed claims do not."""
    word, order = f"i{type.bits}", f"seq_cst, align {type.size}"
    seen = a.variable(a.value(word, 0, f"load atomic {word}, {address} {order}"))
    a.start(retry := a.label())
    before = a.get(seen)
    old = a.cast("bitcast", before, arithmetic.element_of(type))
    after = a.cast("bitcast", change(old), word)
    with a.when(a.compare("ne", after, before)):
        text = f"cmpxchg {address}, {before}, {after} seq_cst {order}"
        pair = a.value(f"{{ {word}, i1 }}", 0, text)
        a.set(seen, a.value(word, 0, f"extractvalue {pair}, 0"))
        a.jump_if(a.invert(a.value("i1", 0, f"extractvalue {pair}, 1")), retry, "unlikely")
    return old


class Atomic(Access):
    def run(self, result_is_used: bool) -> Reg | None:
        data = [self.values.scalar_or_vector(value) for value in self.op.args[2:]]
        if self.gang.width == 1:
            return self.update(self.uniform_address(), *data)
        if self.is_uniform and can_combine(self.op) and not result_is_used:
            self.update(self.uniform_address(), self.combine(self.active_operands()))
            return None
        is_counter = self.op.update in (ir.Update("add"), ir.Update("sub")) and self.type.is_integer
        if self.is_uniform and is_counter:
            return self._take_tickets()
        if self.is_uniform and result_is_used:
            return self._take_turns(data)

        def step(address: Reg, *operands: Reg) -> Reg | None:
            old = self.update(address, *operands)
            return old if result_is_used else None

        if self._needs_no_lock and self._is_a_row() and driver.allows(Pass.SHARED_ROWS):
            driver.count(Pass.SHARED_ROWS)
            slowly, is_row = partial(self.each_lane, data, self.update), self.affine().valid
            if not self.is_scratch:  # The lanes that are off may lie outside the array.
                is_row = self.a.all(is_row, self.masks.is_full())
            return self.values.choose(is_row, self._update_row, slowly, "likely")
        if not self._needs_no_lock and self.plan.is_sparse:
            self.each_lane([], partial(prefetch, self.a))
        return self.each_lane(data, step, unroll=self._needs_no_lock)

    @property
    def _needs_no_lock(self) -> bool:
        return self.pointer.type is ir.SHARED or self.plan.is_on_one_core

    def _is_a_row(self) -> bool:
        """Whether the lanes' cells usually lie side by side, so that no two lanes share one."""
        if self.plan.pattern is not Pattern.CONTIGUOUS:
            return False
        is_plain = can_combine(self.op) or self.op.update.kind == "exch"
        return is_plain and isinstance(self.affine().stride, int)

    def _update_row(self) -> Reg:
        a, masks = self.a, self.masks
        start = a.address(self.values.first(self.pointer), self.affine().first)
        old = a.load(self.element, self.gang.width, start)
        new = self._new_value(old, self.values.vector(self.op.args[2]))
        partly = partial(self.store_masked, new, start, masks.to_flags(masks.current))
        a.choose(masks.is_full(), partial(a.store, new, start), partly)
        return old

    @property
    def reduction(self) -> Reduction:
        """Of one that can be combined."""
        kind = self.op.update.kind
        return Reduction("add" if kind == "sub" else kind, self.type)

    def addends(self, idle_are_neutral: bool) -> Reg:
        """The operands for its `reduction`."""
        values, given = self.values, self.op.args[2]
        operands = values.vector(given) if values.width > 1 else values.first(given)
        if self.op.update.kind == "sub":
            operands = compute(self.a, "neg", self.type, operands)
        if idle_are_neutral and operands.lanes:
            return self.masks.blend(operands, self.neutral(), self.masks.is_full_by_rule())
        return operands

    def neutral(self) -> float:
        return neutral(self.op.update.kind, self.type)

    def merge(self, *pair: Reg) -> Reg:
        return merged(self.a, self.op.update.kind, self.type, *pair)

    def active_operands(self) -> Reg:
        if self.gang.width == 1:
            return self.values.first(self.op.args[2])
        data = self.values.vector(self.op.args[2])
        return self.masks.blend(data, self.neutral(), self.masks.is_full_by_rule())

    def combine(self, data: Reg) -> Reg:
        """One operand with the effect of all the lanes' operands."""
        return self.a.extract(self.folded(data, 1), constant("i32", 0)) if data.lanes else data

    def folded(self, data: Reg, lanes: int) -> Reg:
        while data.lanes > lanes:
            half = data.lanes // 2
            data = self.merge(*(self.a.shuffle(data, range(n, n + half)) for n in (0, half)))
        return data

    def _take_tickets(self) -> Reg:
        """Updates once for the whole gang, and gives each lane what it would have seen."""
        a, amounts = self.a, self.active_operands()
        sums, width = across_lanes.running_sums(a, amounts), amounts.lanes
        start = self.update(self.uniform_address(), a.extract(sums, constant("i32", width - 1)))
        return a.binary(self.op.update.kind, a.splat(start, width), a.binary("sub", sums, amounts))

    def _take_turns(self, data: list[Reg]) -> Reg:
        """For one cell. Results stay in registers, as a vector load of scalar stores stalls."""
        a, width, address = self.a, self.gang.width, self.uniform_address()
        results = a.variable(constant(self.element, 0, width))

        def step(lane: Reg, *operands: Reg) -> None:
            old = self.update(address, *operands)
            number = a.splat(a.resize(lane, 32, False), width)
            is_own = a.compare("eq", constants("i32", range(width)), number)
            a.set(results, a.select(is_own, a.splat(old, width), a.get(results)))

        self.gang.each_lane(data, step)
        return a.get(results)

    def update(self, address: Reg, *operands: Reg) -> Reg:
        a, (kind, half, _) = self.a, self.op.update
        if self._needs_no_lock:
            old = a.load(self.element, 0, address)
            a.store(self._new_value(old, *operands), address)
            return old

        def locked(cell: Reg) -> Reg:
            if kind == "exch" or (kind in _INSTRUCTIONS and self.type.is_integer and not half):
                return _by_instruction(a, kind, cell, operands[0])
            return _by_swapping(a, self.type, cell, lambda old: self._new_value(old, *operands))

        return _at_any_address(a, self.gang.target, self.type, address, locked)

    def _new_half(self, old: Reg, value: Reg) -> Reg:
        """The language's own formulas, so that an atomic rounds as plain arithmetic does."""
        b, bits = ir.Builder([]), (ir.Value(ir.U16), ir.Value(ir.U16))
        kind, format, _ = self.op.update
        assert format
        result = halves.updated(b, kind, format, *bits)
        held = dict(zip(bits, (old, value), strict=True))
        for op in operations(b.body):
            args = [held.get(arg) or self.values.first(arg) for arg in op.args]
            types = op.args[-1].type, op.results[0].type
            ranges = [range_of(arg) for arg in op.args]
            held[op.results[0]] = arithmetic.compute(self.a, op.name, args, *types, ranges)
        return held[result]

    def _new_value(self, old: Reg, value: Reg, replacement: Reg | None = None) -> Reg:
        a, kind, type = self.a, self.op.update.kind, self.type
        if kind == "exch":
            return value
        if self.op.update.half:
            return self._new_half(old, value)
        if replacement:
            return a.select(a.compare("eq", old, value), replacement, old)
        if kind == "inc":
            return a.select(a.compare("uge", old, value), 0, a.binary("add", old, 1))
        if kind == "dec":
            restart = a.binary("or", a.compare("eq", old, 0), a.compare("ugt", old, value))
            return a.select(restart, value, a.binary("sub", old, 1))
        return updated(a, kind, type, old, value)
