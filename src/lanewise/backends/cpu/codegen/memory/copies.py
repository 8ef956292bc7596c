"""Makes atomic updates in the worker's own copy of an array, and emits what merges the copies."""

from __future__ import annotations

import struct
from collections.abc import Callable
from functools import partial

from lanewise import ir
from lanewise.backends.cpu import abi
from lanewise.backends.cpu.codegen.arithmetic import element_of
from lanewise.backends.cpu.codegen.memory import Memory, atomics
from lanewise.backends.cpu.codegen.values import Affine
from lanewise.backends.cpu.codegen.worker import ATTRIBUTES, WorkerState
from lanewise.backends.cpu.llvm.assembler import FALSE, Assembler, Module, Reg, constant
from lanewise.backends.cpu.planning.accesses import Pattern
from lanewise.backends.cpu.planning.copies import ArrayArgument, Reduction
from lanewise.backends.cpu.target import Target
from lanewise.passes import driver
from lanewise.passes.catalogue import Pass

_LINE = 64
_ITERATIONS_PER_UPDATE = 8  # So that the pool soon hears of locked updates.
_INTO, _FROM, _BYTES = Reg("ptr", 0, "%into"), Reg("ptr", 0, "%from"), Reg("i64", 0, "%bytes")


class Copies:
    """Stands in front of `Memory.atomic`, which serves a worker that has no copy."""

    def __init__(self, memory: Memory, worker: WorkerState, arrays: list[ArrayArgument]) -> None:
        self.memory, self.worker, self.gang, self.a = memory, worker, memory.gang, memory.a
        self.numbers: dict[ir.Value, int] = {
            array.pointer: n for n, array in enumerate(arrays) if array.reduction
        }

    def atomic(self, op: ir.Op) -> Reg | None:
        plan = self.memory.plans[op]
        is_one_cell = plan.privatisation and not plan.privatisation.has_table
        if op.args[0] not in self.numbers or is_one_cell:
            return self.memory.atomic(op)
        driver.count(Pass.WORKER_COPIES)
        a, gang, atomic = self.a, self.gang, atomics.Atomic(self.gang, op, plan)
        copy = abi.Worker.COPIES + self.numbers[op.args[0]] * abi.COPY_BYTES
        index, is_inside = self._locate(atomic, copy)

        def in_copy() -> None:
            self._update(atomic, self.worker.read(copy + abi.Copy.CELLS, "ptr"), index)

        def in_array() -> None:
            self.memory.atomic(op)
            lanes = a.resize(a.intrinsic("ctpop", gang.masks.current.bits), 64, False)
            updates = a.binary("add", self.worker.read(copy + abi.Copy.UPDATES), lanes)
            a.store(updates, self.worker.field(copy + abi.Copy.UPDATES))
            self.worker.poll(a.binary("mul", lanes, _ITERATIONS_PER_UPDATE))

        gang.values.choose(is_inside, in_copy, in_array, "likely")
        return None

    def _locate(self, atomic: atomics.Atomic, copy: int) -> tuple[Reg, Reg]:
        """The cells' numbers in the copy, and whether it has them all. No copy has no cells."""
        a, masks = self.a, self.gang.masks
        offset = atomic.values.first(atomic.offset) if atomic.is_uniform else atomic.offsets()

        def field(at: int) -> Reg:
            value = a.resize(self.worker.read(copy + at), offset.bits, False)
            return a.splat(value, offset.lanes) if offset.lanes else value

        # Rotating makes a huge number of an offset that is not aligned.
        distance = a.binary("sub", offset, field(abi.Copy.FIRST_OFFSET))
        index = a.intrinsic("fshr", distance, distance, atomic.size.bit_length() - 1)
        if not index.lanes:
            return index, a.compare("ult", index, field(abi.Copy.COUNT))
        outside = masks.to_bits(a.compare("uge", index, field(abi.Copy.COUNT)))
        return index, a.compare("eq", a.binary("and", outside, masks.current.bits), 0)

    def _update(self, atomic: atomics.Atomic, cells: Reg, index: Reg) -> None:
        a, gang, element = self.a, self.gang, atomic.element

        def signed(operand: Reg) -> Reg:
            is_sub = atomic.op.update.kind == "sub"
            return atomics.compute(a, "neg", atomic.type, operand) if is_sub else operand

        def update(index: Reg, operand: Reg, lanes: int = 0) -> None:
            cell = a.item(cells, element, index)
            a.store(atomic.merge(a.load(element, lanes, cell), operand), cell)

        if not index.lanes:
            update(index, signed(atomic.combine(atomic.active_operands())))
            return
        operand = signed(atomic.values.scalar_or_vector(atomic.op.args[2]))

        def side_by_side() -> None:
            vector = operand if operand.lanes else a.splat(operand, gang.width)
            update(a.extract(index, constant("i32", 0)), vector, gang.width)

        def scattered() -> None:
            gang.each_lane([index, operand], lambda lane, *pair: update(*pair), unroll=True)

        held, is_row = atomic.values.get(atomic.offset), FALSE
        if atomic.plan.pattern is Pattern.CONTIGUOUS and isinstance(held, Affine):
            stride = held.stride if isinstance(held.stride, Reg) else constant("i64", held.stride)
            is_row = a.all(held.valid, gang.masks.is_full(), a.compare("eq", stride, atomic.size))
        gang.values.choose(is_row, side_by_side, scattered)


def define_arrays(
    module: Module, target: Target, kernel: ir.Function, arrays: list[ArrayArgument]
) -> str:
    """Defines the kernel's table of `lw_array`, and gives its address as an i64."""
    if not arrays:
        return "0"
    names: dict[Reduction, str] = {}
    rows = []
    for pointer, item_size, reduction in arrays:
        how = "i64 0, ptr null, ptr null"
        if reduction and reduction not in names:
            names[reduction] = f"{reduction.kind}.{reduction.type}"
            _define_merging(module, target, reduction, names[reduction])
        if reduction:
            name = names[reduction]
            how = f"i64 {_neutral_word(reduction)}, ptr @fold.{name}, ptr @apply.{name}"
        place = f"i64 {kernel.params.index(pointer)}, i64 {len(pointer.extents)}"
        rows.append(f"{{ {place}, i64 {item_size}, {how} }}")
    row_type = "{ i64, i64, i64, i64, ptr, ptr }"
    listed = ", ".join(f"{row_type} {row}" for row in rows)
    module.definitions.append(f"@arrays = private constant [{len(rows)} x {row_type}] [{listed}]")
    return "ptrtoint (ptr @arrays to i64)"


def _neutral_word(reduction: Reduction) -> int:
    type, value = reduction.type, atomics.neutral(*reduction)
    if type.is_float:
        cell = struct.pack("<f" if type is ir.F32 else "<d", value)
    else:
        cell = (int(value) % 2**type.bits).to_bytes(type.size, "little")
    return int.from_bytes(cell * (8 // type.size), "little", signed=True)


def _define_merging(module: Module, target: Target, reduction: Reduction, name: str) -> None:
    kind, type = reduction
    element = element_of(type)

    def define(role: str, step: int, emit: Callable[[Assembler, Reg, Reg], None]) -> None:
        a = Assembler(module)
        with a.count(_BYTES, step) as at:
            operands = a.load(element, step // type.size, a.address(_FROM, at))
            emit(a, a.address(_INTO, at), operands)
        a.end("ret void")
        a.finish(f"define internal void @{role}.{name}({_INTO}, {_FROM}, {_BYTES}) {ATTRIBUTES}")

    def fold(a: Assembler, address: Reg, operands: Reg) -> None:
        before = a.load(element, operands.lanes, address)
        a.store(atomics.merged(a, kind, type, before, operands), address)

    define("fold", _LINE, fold)
    define("apply", 16 if target.has("cx16") else 8, partial(_apply, reduction))


def _apply(reduction: Reduction, a: Assembler, address: Reg, operands: Reg) -> None:
    """Swaps several cells at once. One with a neutral operand may be a gap, and keeps its bits."""
    (kind, type), lanes = reduction, operands.lanes
    bits, word = f"i{type.bits}", f"i{type.bits * lanes}"
    neutral = constant(bits, _neutral_word(reduction), lanes)
    is_updated = a.compare("ne", a.cast("bitcast", operands, bits), neutral)
    with a.when(a.compare("ne", a.cast("bitcast", is_updated, f"i{lanes}", 0), 0)):
        a.start(retry := a.label())
        before = a.load(bits, lanes, address, volatile=True)  # If it is torn, the swap fails.
        new = atomics.updated(a, kind, type, a.cast("bitcast", before, operands.element), operands)
        after = a.select(is_updated, a.cast("bitcast", new, bits), before)
        pair = ", ".join(str(a.cast("bitcast", each, word, 0)) for each in (before, after))
        order = f"seq_cst seq_cst, align {type.size * lanes}"
        swap = a.value(f"{{ {word}, i1 }}", 0, f"cmpxchg {address}, {pair} {order}")
        a.jump_if(a.invert(a.value("i1", 0, f"extractvalue {swap}, 1")), retry, "unlikely")
