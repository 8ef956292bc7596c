"""Makes atomic updates in the worker's own copy of an array, and emits what merges the copies."""

from __future__ import annotations

import struct
from collections.abc import Callable
from functools import cached_property, partial

from lanewise import ir
from lanewise.backends.cpu import abi
from lanewise.backends.cpu.codegen.arithmetic.lanes import element_of, in_all_lanes
from lanewise.backends.cpu.codegen.memory import Memory, atomics
from lanewise.backends.cpu.codegen.memory.privatisation import ManyCells, OneCell, update_lanes
from lanewise.backends.cpu.codegen.values import Affine
from lanewise.backends.cpu.codegen.worker import ATTRIBUTES, WorkerState
from lanewise.backends.cpu.llvm.assembler import (
    FALSE,
    TRUE,
    Assembler,
    Module,
    Reg,
    constant,
    constants,
)
from lanewise.backends.cpu.planning.accesses import Pattern
from lanewise.backends.cpu.planning.copies import (
    MAX_RUN_BYTES,
    ArrayArgument,
    Reduction,
    Run,
    padded_length,
)
from lanewise.backends.cpu.target import Target
from lanewise.passes import driver
from lanewise.passes.catalogue import Pass

_LINE = 64
_UNROLLED_LANES = 4
_ITERATIONS_PER_UPDATE = 8  # So that the pool soon hears of locked updates.
_INTO, _FROM, _BYTES = Reg("ptr", 0, "%into"), Reg("ptr", 0, "%from"), Reg("i64", 0, "%bytes")


class Copies:
    """Stands in front of `Memory.atomic`, which serves a worker that has no copy."""

    def __init__(
        self, memory: Memory, worker: WorkerState, arrays: list[ArrayArgument], runs: list[Run]
    ) -> None:
        self.memory, self.worker, self.gang, self.a = memory, worker, memory.gang, memory.a
        self.numbers: dict[ir.Value, int] = {
            array.pointer: n for n, array in enumerate(arrays) if array.reduction
        }
        self.runs = {op: run for run in runs for op in run.atomics}

    def atomic(self, op: ir.Op) -> Reg | None:
        if op.args[0] not in self.numbers or self._is_one_cell(op):
            return self.memory.atomic(op)
        driver.count(Pass.WORKER_COPIES)
        run = self.runs.get(op)
        if run is None or any(map(self._is_one_cell, run.atomics)):
            run = Run([op], op)
        if op is run.last:
            plans = self.memory.plans
            self._update([atomics.Atomic(self.gang, each, plans[each]) for each in run.atomics])
        return None

    def _is_one_cell(self, op: ir.Op) -> bool:
        return isinstance(self.memory._private.get(op), OneCell)

    def _update(self, run: list[atomics.Atomic]) -> None:
        a, gang, worker, first = self.a, self.gang, self.worker, run[0]
        copy = abi.Worker.COPIES + self.numbers[first.pointer] * abi.COPY_BYTES
        places, is_inside = self._locate(run, copy)

        def in_copy() -> None:
            cells = worker.read(copy + abi.Copy.CELLS, "ptr")
            if places.lanes:
                self._scatter(run, cells, places)
                return
            _merge_into(first, a.address(cells, places), _totals(first, _addends(run)))

        def slowly() -> None:
            for each in run:
                private = self.memory._private.get(each.op)
                table = private.table if isinstance(private, ManyCells) else None
                update_lanes(each, table, worker.field(copy))
            worker.poll(constant("i64", len(run) * gang.width * _ITERATIONS_PER_UPDATE))

        gang.values.choose(is_inside, in_copy, slowly, "likely")

    def _locate(self, run: list[atomics.Atomic], copy: int) -> tuple[Reg, Reg]:
        """Where each lane's run starts in the copy, and whether the worker has them all.

        A copy is padded, so that it has room for the rest of a run, and for the lanes that are off.
        """
        a, gang, masks, size = self.a, self.gang, self.gang.masks, run[0].size
        is_uniform = all(each.is_uniform for each in run)
        offsets = [gang.values.first(each.offset) if is_uniform else each.offsets() for each in run]
        start, limit = (
            a.resize(self.worker.read(copy + field), offsets[0].bits, False)
            for field in (abi.Copy.FIRST_OFFSET, abi.Copy.BYTES)
        )
        places = a.binary("sub", offsets[0], start if is_uniform else a.splat(start, gang.width))
        # It is not 0 for a cell that is out of line. An array whose rows are so has no copy.
        flaws = a.binary(
            "and", places, 0 if _is_aligned(run[0].offset, size, run[0].pointer) else size - 1
        )
        for n, offset in enumerate(offsets[1:], start=1):
            expected = a.binary("add", offsets[0], n * size)
            flaws = a.binary("or", flaws, a.binary("xor", offset, expected))
        # A flaw makes a place that no copy has.
        tested = a.binary("or", places, a.cast("sext", a.compare("ne", flaws, 0), places.element))
        if not is_uniform:
            # Each lane that is off gets cells of its own, so that none waits for another's store.
            spare = constants(
                places.element, [n * size * padded_length(len(run)) for n in range(gang.width)]
            )
            tested = masks.blend(tested, 0, masks.is_full_by_rule())
            places = masks.blend(places, spare, masks.is_full_by_rule())
        return places, _are_all_below(a, tested, limit, gang.target)

    def _scatter(self, run: list[atomics.Atomic], cells: Reg, places: Reg) -> None:
        a, gang, first, count = self.a, self.gang, run[0], padded_length(len(run))
        masks, values, width = gang.masks, gang.values, gang.width
        vectors = _addends(run)
        while len(vectors) > 1:
            pairs = zip(vectors[::2], vectors[1::2], strict=True)
            vectors = [a.shuffle(low, range(2 * low.lanes), high) for low, high in pairs]
        lane_after_lane = [n * width + lane for lane in range(width) for n in range(count)]
        operands = a.shuffle(vectors[0], lane_after_lane) if count > 1 else vectors[0]

        def update(lane: Reg) -> None:
            place = a.load(places.element, 0, a.item(gang.buffer("offsets"), places.element, lane))
            own = a.address(self._operands, a.binary("mul", lane, count * first.size))
            operand = a.load(first.element, count if count > 1 else 0, own)
            _merge_into(first, a.address(cells, place), operand)

        def all_lanes() -> None:
            step = min(width, _UNROLLED_LANES)
            with a.count(constant("i64", width), step) as start:
                for lane in range(step):
                    update(a.binary("add", start, lane))

        def active_lanes() -> None:
            with a.each_bit(masks.current.bits) as lane:
                update(lane)

        def scattered() -> None:
            # Volatile, or LLVM would take each lane out of its register, which is slower.
            a.line(f"store volatile {places}, {gang.buffer('offsets')}")
            a.line(f"store volatile {operands}, {self._operands}, align 64")
            # A neutral update costs less than a loop whose length the processor has to guess.
            is_busy = a.compare("ugt", a.intrinsic("ctpop", masks.current.bits), width // 3)
            a.choose(TRUE if masks.is_full() == TRUE else is_busy, all_lanes, active_lanes)

        def side_by_side() -> None:
            _merge_into(first, a.address(cells, a.extract(places, constant("i32", 0))), operands)

        held, is_row = values.get(first.offset), FALSE
        if (first.plan.pattern is Pattern.CONTIGUOUS or count > 1) and isinstance(held, Affine):
            stride = held.stride if isinstance(held.stride, Reg) else constant("i64", held.stride)
            is_row = a.all(held.valid, masks.is_full(), a.compare("eq", stride, count * first.size))
        values.choose(is_row, side_by_side, scattered)

    @cached_property
    def _operands(self) -> Reg:
        return self.a.buffer(MAX_RUN_BYTES * self.gang.width)


def _addends(run: list[atomics.Atomic]) -> list[Reg]:
    found = [each.addends(idle_are_neutral=True) for each in run]
    neutral = constant(found[0].element, run[0].neutral(), found[0].lanes)
    return found + [neutral] * (padded_length(len(run)) - len(run))


def _totals(atomic: atomics.Atomic, vectors: list[Reg]) -> Reg:
    """Each vector's lanes combined, side by side. A step serves two vectors at once."""
    a, count = atomic.a, len(vectors)
    if count == 1 or vectors[0].lanes < count:
        totals = list(map(atomic.combine, vectors))
        return a.assemble(totals) if count > 1 else totals[0]
    lanes = min(vectors[0].lanes, max(4 * atomic.gang.target.register_lanes // atomic.size, count))
    vectors = [atomic.folded(vector, lanes) for vector in vectors]
    # In each group of lanes, the first vector's even lanes and then the second's.
    evens = [
        group + vector + lane
        for group in range(0, lanes, count)
        for vector in (0, lanes)
        for lane in range(0, count, 2)
    ]
    while len(vectors) > 1:
        vectors = [
            atomic.merge(*(a.shuffle(low, [n + odd for n in evens], high) for odd in (0, 1)))
            for low, high in zip(vectors[::2], vectors[1::2], strict=True)
        ]
    return atomic.folded(vectors[0], count)


def _is_aligned(offset: ir.Value, size: int, pointer: ir.Value) -> bool:
    """Whether it is a multiple of the size, given that the strides of rows are."""
    if isinstance(offset, ir.Const):
        return not offset.value % size
    if op := ir.made_by(offset, "add", "mul"):
        parts = [
            _is_aligned(arg, size, pointer) for arg in op.args if op.name == "add" or not arg.op
        ]
        return all(parts) if op.name == "add" else any(parts)
    return isinstance(pointer, ir.Parameter) and offset in pointer.strides[:-1]


def _merge_into(atomic: atomics.Atomic, address: Reg, operand: Reg) -> None:
    a = atomic.a
    a.store(atomic.merge(a.load(operand.element, operand.lanes, address), operand), address)


def _are_all_below(a: Assembler, lanes: Reg, limit: Reg, target: Target) -> Reg:
    """The registers are first folded into one, which is cheaper than comparing each."""
    while lanes.lanes > target.register_lanes:
        half = lanes.lanes // 2
        lanes = a.intrinsic("umax", *(a.shuffle(lanes, range(n, n + half)) for n in (0, half)))
    if not lanes.lanes:
        return a.compare("ult", lanes, limit)
    return in_all_lanes(a, a.compare("ult", lanes, a.splat(limit, lanes.lanes)))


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
