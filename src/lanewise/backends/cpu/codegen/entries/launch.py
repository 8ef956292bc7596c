"""What both kinds of entry point share: arguments, coordinates and shared memory."""

from __future__ import annotations

from collections.abc import Callable

from lanewise import ir
from lanewise.backends.cpu.abi import Mode, Worker
from lanewise.backends.cpu.codegen import across_lanes
from lanewise.backends.cpu.codegen.arithmetic import element_of
from lanewise.backends.cpu.codegen.function import FunctionEmitter
from lanewise.backends.cpu.codegen.memory.copies import Copies
from lanewise.backends.cpu.llvm.assembler import Reg, constant, i64
from lanewise.backends.cpu.planning.copies import array_arguments, find_runs
from lanewise.backends.cpu.transforms.meeting.groups import control_cells
from lanewise.ir.walk import contains, operations
from lanewise.passes import driver
from lanewise.passes.catalogue import Pass


def round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


def declared(kernel: ir.Function, space: ir.Type) -> list[ir.Allocation]:
    found = (op.memory for op in operations(kernel.body) if op.name == "allocate")
    return list(dict.fromkeys(memory for memory in found if memory.space is space))


class Launch:
    """Teaches an emitter the operations that only a kernel has.

    The entry point keeps `block_idx` and `thread_idx` up to date, and `local` gives the running
    gang's copy of local memory. In rows, `block_idx` counts gangs along the lane axis and threads
    along the others.
    """

    def __init__(self, emitter: FunctionEmitter, local: Callable[[ir.Allocation], Reg]) -> None:
        worker, plan = emitter.worker, emitter.program.plan
        self.a, self.worker, self.plan, self.local = emitter.gang.a, worker, plan, local
        self.scratch = worker.read(Worker.SCRATCH, "ptr")
        self.grid = [worker.read(Worker.GRID + 8 * axis) for axis in range(3)]
        fixed = plan.assumptions.block
        self.block = [
            i64(fixed[n]) if fixed else worker.read(Worker.BLOCK + 8 * n) for n in range(3)
        ]
        self.block_idx = self.thread_idx = [i64(0)] * 3
        words = worker.read(Worker.ARGS, "ptr")
        for n, param in enumerate(emitter.function.params):
            argument = self._argument(self.a.address(words, 8 * n), param.type)
            emitter.gang.values.define(param, argument)
        self.in_registers: dict[ir.Allocation, Reg] = {}  # Shared cells that need no scratch.
        self.scratch_bytes = 0  # Dynamic shared memory follows all that is reserved.
        shared = declared(emitter.function, ir.SHARED)
        self._offsets = {each: self.reserve(each.size) for each in shared if each.size is not None}
        if (cells := control_cells(emitter.function)) and driver.allows(Pass.CONTROL_CELLS):
            driver.count(Pass.CONTROL_CELLS)
            for cell in cells:
                zero = constant("i32" if cell.size == 4 else "i64", 0)
                self.in_registers[cell] = self.a.variable(zero).address
        self.arrays = array_arguments(emitter.function) if plan.has_gangs else []
        emitted = ir.Function(emitter.function.name, emitter.function.params)
        fast_regions = [copy.region for copy in emitter.planned.fast_copies.values()]
        emitted.body = [*fast_regions, *emitter.function.body]
        runs = find_runs(emitted, plan, self.arrays)
        emitter.handlers |= {
            "atomic": Copies(emitter.memory, worker, self.arrays, runs).atomic,
            "allocate": self._allocate,
            "dynamic_shared_size": lambda op: worker.read(Worker.DYNAMIC_SHARED),
            "grid_dim": lambda op: self.grid[op.axis],
            "block_dim": lambda op: self.block[op.axis],
            "block_idx": lambda op: self.block_idx[op.axis],
            "thread_idx": lambda op: self.thread_idx[op.axis],
            "global_idx": lambda op: self.global_idx(op.axis),
        }
        self._waiting: across_lanes.WaitingThreads | None = None
        if contains(emitter.function.body, {"next_thread"}):
            has_list = contains(emitter.function.body, {"list_thread"})
            waiting = self._waiting = across_lanes.WaitingThreads(emitter.gang, has_list)
            emitter.handlers |= {
                "next_thread": waiting.take_listed if has_list else waiting.take,
                "list_thread": lambda op: waiting.add_to_list(self.thread_idx[plan.axis]),
            }

    def start_tile(self, threads: Reg) -> None:
        """In rows, before its regions run. The last gang of a row may be too wide for it."""
        if self._waiting:
            a, axis = self.a, self.plan.axis
            first, total = self.global_idx(axis), a.binary("mul", self.grid[axis], self.block[axis])
            self._waiting.start(first, a.intrinsic("smin", threads, a.binary("sub", total, first)))

    def _argument(self, address: Reg, type: ir.Type) -> Reg:
        a = self.a
        if type.is_float:
            return a.cast("fptrunc", a.load("double", 0, address), element_of(type))
        if type.is_pointer:
            return a.load("ptr", 0, address)
        return a.resize(a.load("i64", 0, address), type.bits, False)

    def reserve(self, size: int) -> int:
        """The offset of new room in scratch memory."""
        offset = self.scratch_bytes
        self.scratch_bytes += round_up(size, 64)
        return offset

    def _allocate(self, op: ir.Op) -> Reg:
        memory = op.memory
        if memory.space is ir.CONSTANT:
            return self.a.module.constant(memory.data, key=memory)
        if memory in self.in_registers:
            return self.in_registers[memory]
        if memory.space is ir.SHARED:
            return self.a.address(self.scratch, self._offsets.get(memory, self.scratch_bytes))
        return self.local(memory)

    def global_idx(self, axis: int) -> Reg:
        a, is_rows = self.a, self.plan.mode is Mode.ROWS
        if is_rows and axis != self.plan.axis:
            return self.block_idx[axis]
        extent = self.plan.width if is_rows else self.block[axis]
        return a.binary("add", a.binary("mul", self.block_idx[axis], extent), self.thread_idx[axis])

    def report_failed_thread(self) -> None:
        self.a.start(self.worker.failed)
        if self._waiting and self._waiting.has_dealt:
            place = self._waiting.place_in_tile(self.worker.read(Worker.FAULT_LANE))
            self.a.store(place, self.worker.field(Worker.FAULT_LANE))
        for axis in range(3):
            self.a.store(self.global_idx(axis), self.worker.field(Worker.FAULT_THREAD + 8 * axis))
        self.a.end("ret i32 1")
