"""The entry point that loops over blocks or rows, and over the gangs of each region."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from lanewise import ir, limits
from lanewise.backends.cpu import abi
from lanewise.backends.cpu.abi import Mode
from lanewise.backends.cpu.codegen.entries.launch import Launch, declared, round_up
from lanewise.backends.cpu.codegen.entries.rows import RowLoop
from lanewise.backends.cpu.codegen.function import FunctionEmitter, Program
from lanewise.backends.cpu.codegen.masks import Mask, Masks
from lanewise.backends.cpu.codegen.worker import ATTRIBUTES
from lanewise.backends.cpu.llvm.assembler import Reg, i64
from lanewise.backends.cpu.planning.fast_copies import FastCopy
from lanewise.backends.cpu.planning.functions import plan_function, plan_gang_kernel
from lanewise.backends.cpu.planning.memory.patterns import SCRATCH_PADDING
from lanewise.backends.cpu.planning.straight_steps import straight_steps
from lanewise.backends.cpu.transforms.narrow_gangs import as_function
from lanewise.ir.ops import COORDINATES
from lanewise.ir.walk import defined_in, operations, repeated, walk
from lanewise.passes import driver
from lanewise.passes.analysis.intervals import range_of
from lanewise.passes.catalogue import Pass

_MAX_STACK_BYTES = 32 * 1024
_KERNEL_OPERATIONS = COORDINATES | {"allocate", "dynamic_shared_size"}


class GangEntry:
    """`int entry(lw_worker *, int64_t first_item, int64_t end_item)`; not 0 after a failure."""

    frame_bytes = 0

    def __init__(self, program: Program, kernel: ir.Function) -> None:
        self.plan, self.is_rows = program.plan, program.plan.mode is Mode.ROWS
        self.planned = plan_gang_kernel(kernel, program.plan)
        emitter = self.emitter = FunctionEmitter(program, self.planned)
        emitter.region = self._region
        self.a, self.masks, self.values = emitter.gang.a, emitter.gang.masks, emitter.gang.values
        self.launch: Launch = Launch(
            emitter, lambda each: self.locals.address(each, self.gang_number)
        )
        self.locals = _LocalMemory(self.launch, kernel)
        self.steps = straight_steps(kernel, self.plan)
        for memory in self.steps.in_registers:
            if memory.space is ir.LOCAL:
                self.locals.keep_in_registers(memory)
            else:
                buffer = self.a.promotable_buffer(memory.size or 0, SCRATCH_PADDING)
                self.launch.in_registers[memory] = buffer
        self.totals: list[Reg] = []  # The grid's threads along each axis.
        self.tile_threads = self.gang_number = i64(0)

    def emit(self) -> None:
        a, worker = self.a, self.emitter.worker
        worker.iterations = a.variable(i64(abi.POLL_ITERATIONS))
        with self.emitter.memory.streaming():
            self._items()
        a.end("ret i32 0")
        a.start(worker.failed)
        a.end("ret i32 1")
        parameters = "ptr noalias %worker, i64 %first, i64 %end"
        a.finish(f"define internal i32 @entry({parameters}) {ATTRIBUTES}")

    def _items(self) -> None:
        """Each iteration runs a block, or as a tile as many gangs as are left in one row."""
        a, plan, launch = self.a, self.plan, self.launch
        self.totals = [a.binary("mul", launch.grid[n], launch.block[n]) for n in range(3)]
        order = plan.axes if self.is_rows else (0, 1, 2)
        counts = list(self.totals if self.is_rows else launch.grid)
        if self.is_rows:
            counts[plan.axis] = self._gangs_in(counts[plan.axis])
        item, end = Reg("i64", 0, "%first"), Reg("i64", 0, "%end")
        left = a.variable(a.binary("sub", end, item))
        position = {}
        for axis in order:
            position[axis] = a.variable(a.binary("urem", item, counts[axis]))
            item = a.binary("udiv", item, counts[axis])
        with self.emitter.memory.privatising(None):
            a.start(top := a.label())
            launch.block_idx = [a.get(position[axis]) for axis in range(3)]
            done = i64(1)
            if self.is_rows:
                in_row = a.binary("sub", counts[plan.axis], launch.block_idx[plan.axis])
                done = a.intrinsic("umin", a.get(left), in_row)
                done = a.intrinsic("umin", done, abi.TILE_THREADS // plan.width)
                self.tile_threads = a.binary("mul", done, plan.width)
                launch.start_tile(self.tile_threads)
            self.emitter.control.body(self.planned.function.body)
            self.emitter.worker.poll()
            carry = done
            for axis in order:
                moved = a.binary("add", launch.block_idx[axis], carry)
                wrapped = a.compare("eq", moved, counts[axis])
                a.set(position[axis], a.select(wrapped, 0, moved))
                carry = a.resize(wrapped, 64, False)
            a.set(left, rest := a.binary("sub", a.get(left), done))
            a.jump_if(a.compare("ne", rest, 0), top)

    def _gangs_in(self, threads: Reg) -> Reg:
        a, width = self.a, self.plan.width
        return a.binary("udiv", a.binary("add", threads, width - 1), width)

    def _region(self, region: ir.Threads) -> None:
        if fast := self.planned.fast_copies.get(region):
            self._row(region, fast)
            return
        if region in self.steps.threads:
            self._straight_step(region)
            return
        a, plan, launch, worker = self.a, self.plan, self.launch, self.emitter.worker
        extent = self.tile_threads if self.is_rows else launch.block[plan.axis]
        gangs_in_row = self._gangs_in(extent)
        outer_failed, worker.failed = worker.failed, a.label()
        launch.thread_idx = [i64(0)] * 3
        fixed = plan.assumptions.block
        most = fixed[plan.axis] if fixed and not self.is_rows else abi.TILE_THREADS
        width = region.width or plan.width
        with ExitStack() as loops:
            if region.width:
                run_gang: Callable[[], object] = partial(self._narrow_gang, region)
            else:
                loops.enter_context(self.emitter.memory.privatising(region))
                run_gang = partial(self._gang, region)
            loops.enter_context(self.values.scope())
            if region.limit:
                most = min(most, range_of(region.limit)[1])
                extent = a.intrinsic("smin", extent, self.values.first(region.limit))
                loops.enter_context(a.when(a.compare("sgt", extent, 0)))
            row = i64(0)
            for axis in () if self.is_rows else plan.axes[:0:-1]:
                count, step = launch.block[axis], 1
                if axis == plan.row_axis:
                    count, step = i64(region.row_limit) if region.row_limit else count, region.rows
                index = loops.enter_context(a.count(count, step))
                launch.thread_idx[axis] = index
                row = a.binary("add", a.binary("mul", row, launch.block[axis]), index)
            stop = i64(1) if most <= width else extent
            start = loops.enter_context(a.count(stop, width))
            if start != i64(0):  # LLVM then knows the low bits of each lane's index.
                start = a.binary("and", start, -width)
            launch.thread_idx[plan.axis] = start
            before = a.binary("mul", row, gangs_in_row)
            self.gang_number = a.binary("add", before, a.binary("udiv", start, plan.width))
            run_gang()
            a.jump(done := a.label())
            self._report_failed_thread()
            a.start(done)
        self.masks.current, worker.failed = self.masks.everyone, outer_failed
        launch.thread_idx = [i64(0)] * 3

    def _straight_step(self, region: ir.Threads) -> None:
        """Its gangs come one after another, without a loop. None of them can fail."""
        plan, launch = self.plan, self.launch
        run_gang = self._narrow_gang if region.width else self._gang
        for first in range(0, self.steps.threads[region], region.width or plan.width):
            launch.thread_idx = [i64(first), i64(0), i64(0)]
            self.gang_number = i64(first // plan.width)
            with self.values.scope():
                run_gang(region)
            if first:
                driver.count(Pass.STRAIGHT_STEPS)
        self.masks.current, launch.thread_idx = self.masks.everyone, [i64(0)] * 3

    def _report_failed_thread(self) -> None:
        """In a block that was laid out as one row, it finds the thread's real place."""
        a, launch, worker = self.a, self.launch, self.emitter.worker
        if not (shape := self.plan.assumptions.launched_block):
            launch.report_failed_thread()
            return
        a.start(worker.failed)
        rank = a.binary("add", launch.thread_idx[0], worker.read(abi.Worker.FAULT_LANE))
        a.store(i64(0), worker.field(abi.Worker.FAULT_LANE))
        for axis, extent in enumerate(shape):
            first = a.binary("mul", launch.block_idx[axis], extent)
            place = a.binary("add", first, a.binary("urem", rank, extent))
            a.store(place, worker.field(abi.Worker.FAULT_THREAD + 8 * axis))
            rank = a.binary("udiv", rank, extent)
        a.end("ret i32 1")

    def _narrow_gang(self, region: ir.Threads) -> None:
        """It has an emitter of its own, which borrows what the kernel's knows."""
        main, plan = self.emitter, self.plan._replace(width=region.width)
        function = as_function(region, self.plan)
        planned = plan_function(function, plan)
        emitter = FunctionEmitter(main.program._replace(plan=plan), planned, self.a)
        emitter.handlers |= {name: main.handlers[name] for name in _KERNEL_OPERATIONS}
        emitter.worker.failed = main.worker.failed
        emitter.worker.iterations = main.worker.iterations
        for value in planned.used - defined_in(function.body):
            emitter.gang.values.held[value] = self.values.get(value)
        emitter.gang.masks.current = self._existing_lanes(emitter.gang.masks)
        emitter.control.body(function.body)

    def _gang(self, region: ir.Threads) -> None:
        self.masks.current = self._existing_lanes(self.masks)
        self.emitter.control.body(region.body)

    def _row(self, region: ir.Threads, fast: FastCopy) -> None:
        def enter(start: Reg) -> None:
            self.launch.thread_idx[self.plan.axis] = start
            self.gang_number = self.a.binary("udiv", start, self.plan.width)

        self.launch.thread_idx = [i64(0)] * 3
        with self.emitter.memory.privatising(region):
            loop = RowLoop(self.emitter, self.launch, fast, enter)
            extent = self.tile_threads if self.is_rows else self.launch.block[self.plan.axis]
            loop.emit(region, extent, lambda: self._existing_lanes(self.masks))
        self.launch.thread_idx = [i64(0)] * 3

    def _existing_lanes(self, masks: Masks) -> Mask:
        a, launch, axis, width = self.a, self.launch, self.plan.axis, masks.width
        fixed = self.plan.assumptions.block
        if width == 1 or (fixed and fixed[axis] % width == 0):
            return masks.everyone
        if self.is_rows:
            left = a.binary("sub", self.totals[axis], launch.global_idx(axis))
        else:
            left = a.binary("sub", launch.block[axis], launch.thread_idx[axis])
        return masks.first_lanes(left)


class _LocalMemory:
    """An array that one pass over the threads alone uses needs just one gang's copy."""

    def __init__(self, launch: Launch, kernel: ir.Function) -> None:
        self.launch, self.a, self.plan = launch, launch.a, launch.plan
        body = kernel.body
        regions = [s for s in walk(body) if isinstance(s, ir.Threads)]
        in_loops = repeated(body)
        passes: Counter[ir.Allocation] = Counter()
        for region in regions:
            used = {op.memory for op in operations(region.body) if op.name == "allocate"}
            passes.update(dict.fromkeys(used, 2 if region in in_loops else region.rows))
        escapes = any(op.name == "store" and op.args[2].type.is_pointer for op in operations(body))
        self.on_stack: dict[ir.Allocation, Reg] = {}
        self.per_gang: set[ir.Allocation] = set()
        self.offsets: dict[ir.Allocation, int] = {}  # In scratch memory.
        self.in_registers: dict[ir.Allocation, Reg] = {}
        stack_bytes = 0
        for memory in declared(kernel, ir.LOCAL):
            size = round_up(self.gang_bytes(memory), 64)
            if passes[memory] > 1 or escapes:
                self.per_gang.add(memory)
            elif stack_bytes + size <= _MAX_STACK_BYTES:
                stack_bytes += size
                self.on_stack[memory] = self.a.buffer(size)
                continue
            gangs = self.most_gangs() if memory in self.per_gang else 1
            self.offsets[memory] = launch.reserve(gangs * self.gang_bytes(memory))

    def keep_in_registers(self, memory: ir.Allocation) -> None:
        if memory in self.per_gang:
            size = self.most_gangs() * self.gang_bytes(memory)
            self.in_registers[memory] = self.a.promotable_buffer(size, margin=0)

    def gang_bytes(self, memory: ir.Allocation) -> int:
        return (memory.size or 0) * self.plan.width

    def most_gangs(self) -> int:
        plan, block = self.plan, self.plan.assumptions.block
        if plan.mode is Mode.ROWS:
            return abi.TILE_THREADS // plan.width
        if block is None:
            return limits.MAX_THREADS_PER_BLOCK
        length, rows, layers = (block[axis] for axis in plan.axes)
        return -(-length // plan.width) * rows * layers

    def address(self, memory: ir.Allocation, gang: Reg) -> Reg:
        if memory in self.on_stack:
            return self.on_stack[memory]
        in_scratch = partial(self.a.address, self.launch.scratch, self.offsets[memory])
        start = self.in_registers.get(memory) or in_scratch()
        if memory not in self.per_gang:
            return start
        return self.a.address(start, self.a.binary("mul", gang, self.gang_bytes(memory)))
