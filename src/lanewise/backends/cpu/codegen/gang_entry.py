"""The entry point that loops over blocks or rows, and over the gangs of each region."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack

from lanewise import ir, limits
from lanewise.backends.cpu import abi
from lanewise.backends.cpu.abi import Mode
from lanewise.backends.cpu.codegen.effects import ATTRIBUTES
from lanewise.backends.cpu.codegen.entry import Entry, round_up
from lanewise.backends.cpu.codegen.index_sets import Interior
from lanewise.backends.cpu.codegen.lanes import Mask
from lanewise.backends.cpu.codegen.memory import Prefetch
from lanewise.backends.cpu.codegen.privatisation import Combiner, ManyCells, OneCell, can_wait
from lanewise.backends.cpu.llvm.assembler import Reg, i64
from lanewise.backends.cpu.planning import streaming
from lanewise.ir.walk import contains, defined_in, operations, repeated, walk
from lanewise.passes.analysis.intervals import range_of

_MAX_STACK_BYTES = 32 * 1024
_MAX_TABLES = 4


class GangEntry(Entry):
    """`int entry(lw_worker *, int64_t first_item, int64_t end_item)`; not 0 after a failure.

    For rows, `block_idx` and `block` stay out of use, and `position` is the tile's first thread.
    """

    def emit(self) -> None:
        a, plan = self.a, self.plan
        self.is_rows = plan.mode is Mode.ROWS
        self.place_shared_memory()
        self.place_local_memory()
        self.turns = a.variable(i64(abi.POLL_TURNS))
        for store in streaming.streamed_stores(self.function, plan):
            self.streamed[store] = self.has_bytes(store, streaming.MIN_STREAMED_BYTES)
        for load, distance in streaming.prefetched_loads(self.function, plan).items():
            is_large = self.has_bytes(load, streaming.MIN_PREFETCHED_BYTES)
            self.prefetched[load] = Prefetch(is_large, distance)
        self.totals = [a.binary("mul", *pair) for pair in zip(self.grid, self.block, strict=True)]
        order = plan.axes if self.is_rows else (0, 1, 2)
        counts = list(self.totals if self.is_rows else self.grid)
        if self.is_rows:
            counts[plan.axis] = a.binary(
                "udiv", a.binary("add", counts[plan.axis], plan.width - 1), plan.width
            )
        item, end = Reg("i64", 0, "%first"), Reg("i64", 0, "%end")
        left = a.variable(a.binary("sub", end, item))
        counters = {}
        for axis in order:
            counters[axis] = a.variable(a.binary("urem", item, counts[axis]))
            item = a.binary("udiv", item, counts[axis])

        # Atomics can be put off until all the items are done if no thread outlives its region,
        # and no block may be waiting for them. Every wait in a gang has a fence or a barrier.
        regions = [s for s in walk(self.function.body) if isinstance(s, ir.Threads)]
        is_only = len(regions) == 1 and regions[0] not in repeated(self.function.body)
        inner = defined_in(self.function.body)
        can_outlast = is_only and not contains(self.function.body, {"fence", "waited"})
        combiners = self.combine_atomics(regions[0], inner, tables=True) if can_outlast else []

        a.start(top := a.label())
        self.block_idx = [a.get(counters[axis]) for axis in range(3)]
        done = i64(1)
        if self.is_rows:
            in_row = a.binary("sub", counts[plan.axis], self.block_idx[plan.axis])
            done = a.intrinsic(
                "umin", a.intrinsic("umin", a.get(left), in_row), abi.TILE_THREADS // plan.width
            )
            self.tile_threads = a.binary("mul", done, plan.width)
        self.body(self.function.body)
        self.poll()
        carry = done
        for axis in order:
            moved = a.binary("add", self.block_idx[axis], carry)
            wrapped = a.compare("eq", moved, counts[axis])
            a.set(counters[axis], a.select(wrapped, 0, moved))
            carry = a.resize(wrapped, 64, False)
        a.set(left, rest := a.binary("sub", a.get(left), done))
        a.jump_if(a.compare("ne", rest, 0), top)
        for combiner in combiners:
            combiner.apply()
        if self.streamed:
            a.call("llvm.x86.sse.sfence", "void", 0)
        a.end("ret i32 0")
        a.start(self.failed)
        a.end("ret i32 1")
        a.finish(
            f"define internal i32 @entry(ptr noalias %worker, i64 %first, i64 %end) {ATTRIBUTES}"
        )

    def has_bytes(self, access: ir.Op, least: int) -> Reg:
        extent, stride = map(self.lanes.first, streaming.first_axis(access.args[0]))
        return self.a.compare("sge", self.a.binary("mul", extent, stride), least)

    def combine_atomics(
        self, region: ir.Threads, inner: set[ir.Value], tables: bool
    ) -> list[Combiner]:
        """Starts on the atomics whose pointers are known here. `inner` values are not."""
        started = []
        for op in can_wait(region, self.live):
            pointer, offset = op.args[:2]
            count = sum(isinstance(c, ManyCells) for c in self.combiners.values())
            has_table = tables and pointer.type is ir.GLOBAL and count < _MAX_TABLES
            if (
                op not in self.combiners
                and pointer not in inner
                and (offset not in inner or has_table)
            ):
                kind = ManyCells if offset in inner else OneCell
                self.combiners[op] = kind(self.lanes, op, self.plan.assumptions.small_sizes)
                started.append(self.combiners[op])
        return started

    def place_local_memory(self) -> None:
        """An array that one pass over the threads alone uses needs just one gang's copy."""
        body, width = self.function.body, self.plan.width
        regions = [s for s in walk(body) if isinstance(s, ir.Threads)]
        in_loops = repeated(body)
        passes: Counter[ir.Allocation] = Counter()
        for region in regions:
            used = {op.memory for op in operations(region.body) if op.name == "allocate"}
            passes.update(dict.fromkeys(used, 2 if region in in_loops else region.rows))
        escapes = any(op.name == "store" and op.args[2].type.is_pointer for op in operations(body))
        self.on_stack: dict[ir.Allocation, Reg] = {}
        self.per_gang: set[ir.Allocation] = set()
        stack_bytes = 0
        for memory in self.declared(ir.LOCAL):
            size = round_up((memory.size or 0) * width, 64)
            if passes[memory] > 1 or escapes:
                self.per_gang.add(memory)
            elif stack_bytes + size <= _MAX_STACK_BYTES:
                stack_bytes += size
                self.on_stack[memory] = self.a.buffer(size)
                continue
            self.offsets[memory] = self.scratch_bytes
            gangs = self.most_gangs() if memory in self.per_gang else 1
            self.scratch_bytes += round_up(gangs * self.gang_bytes(memory), 64)

    def gang_bytes(self, memory: ir.Allocation) -> int:
        return (memory.size or 0) * self.plan.width

    def most_gangs(self) -> int:
        plan, block = self.plan, self.plan.assumptions.block
        if self.is_rows:
            return abi.TILE_THREADS // plan.width
        if block is None:
            return limits.MAX_THREADS_PER_BLOCK
        length, rows, layers = (block[axis] for axis in plan.axes)
        return -(-length // plan.width) * rows * layers

    def local(self, memory: ir.Allocation) -> Reg:
        if memory in self.on_stack:
            return self.on_stack[memory]
        start = self.a.address(self.scratch, self.offsets[memory])
        if memory not in self.per_gang:
            return start
        return self.a.address(start, self.a.binary("mul", self.gang, self.gang_bytes(memory)))

    def global_idx(self, axis: int) -> Reg:
        if not self.is_rows:
            return super().global_idx(axis)
        if axis != self.plan.axis:
            return self.block_idx[axis]
        a = self.a
        return a.binary(
            "add", a.binary("mul", self.block_idx[axis], self.plan.width), self.thread_idx[axis]
        )

    def threads(self, threads: ir.Threads) -> None:
        a, lanes, axis, width = self.a, self.lanes, self.plan.axis, self.plan.width
        extent = self.tile_threads if self.is_rows else self.block[axis]
        gangs_in_row = a.binary("udiv", a.binary("add", extent, width - 1), width)
        outer_failed, self.failed = self.failed, a.label()
        self.thread_idx = [i64(0)] * 3
        fixed = self.plan.assumptions.block
        combiners = self.combine_atomics(threads, defined_in(threads.body), tables=self.is_rows)
        most = fixed[axis] if fixed and not self.is_rows else abi.TILE_THREADS
        run_gang = self.prepare_gangs(threads)
        with ExitStack() as loops:
            loops.enter_context(lanes.scope())
            if threads.limit:
                most = min(most, range_of(threads.limit)[1])
                extent = a.intrinsic("smin", extent, lanes.first(threads.limit))
                loops.enter_context(a.when(a.compare("sgt", extent, 0)))
            row = i64(0)
            for other in () if self.is_rows else self.plan.axes[:0:-1]:
                step = threads.rows if other == self.plan.row_axis else 1
                self.thread_idx[other] = loops.enter_context(a.count(self.block[other], step))
                row = a.binary(
                    "add", a.binary("mul", row, self.block[other]), self.thread_idx[other]
                )
            start = self.thread_idx[axis] = loops.enter_context(
                a.count(i64(1) if most <= width else extent, width)
            )
            self.gang = a.binary(
                "add", a.binary("mul", row, gangs_in_row), a.binary("udiv", start, width)
            )
            run_gang()
            done = a.label()
            a.jump(done)
            a.start(self.failed)
            self.note_failed_thread()
            a.start(done)
        lanes.mask, self.failed, self.thread_idx = lanes.everyone, outer_failed, [i64(0)] * 3
        for combiner in combiners:
            combiner.apply()

    def prepare_gangs(self, threads: ir.Threads) -> Callable[[], object]:
        """Emits what comes before a region's loop, and gives what emits its body."""
        a, lanes, axis = self.a, self.lanes, self.plan.axis

        def any_gang() -> None:
            lanes.mask = self.existing_lanes()
            self.body(threads.body)

        if not self.is_rows or not (interior := Interior(threads, axis)).known:
            return any_gang
        first, count = interior.first_threads(lanes, self.totals[axis])
        return lambda: lanes.choose(
            a.compare("ult", a.binary("sub", self.global_idx(axis), first), count),
            lambda: self.body_knowing(threads.body, interior.known),
            any_gang,
            "likely",
        )

    def existing_lanes(self) -> Mask:
        a, axis, width = self.a, self.plan.axis, self.plan.width
        fixed = self.plan.assumptions.block
        if width == 1 or (fixed and fixed[axis] % width == 0):
            return self.lanes.everyone
        if self.is_rows:
            left = a.binary("sub", self.totals[axis], self.global_idx(axis))
        else:
            left = a.binary("sub", self.block[axis], self.thread_idx[axis])
        return self.lanes.first_lanes(left)
