"""The entry point of the general path: one thread, which stops and resumes."""

from __future__ import annotations

from lanewise import ir
from lanewise.backends.cpu import abi
from lanewise.backends.cpu.abi import Thread
from lanewise.backends.cpu.codegen.arithmetic import element_of
from lanewise.backends.cpu.codegen.entries.launch import Launch, declared, round_up
from lanewise.backends.cpu.codegen.function import FunctionEmitter, Program
from lanewise.backends.cpu.codegen.worker import ATTRIBUTES
from lanewise.backends.cpu.llvm.assembler import Reg, i64
from lanewise.backends.cpu.planning.functions import plan_function
from lanewise.ir.ops import SYNC
from lanewise.ir.walk import operations


class ThreadEntry:
    """`int entry(lw_worker *, lw_thread *)`. It runs the thread until it waits or returns."""

    def __init__(self, program: Program, kernel: ir.Function) -> None:
        self.planned = plan_function(kernel, program.plan)
        self.emitter = FunctionEmitter(program, self.planned)
        self.emitter.handlers |= dict.fromkeys(SYNC, self._wait)
        self.a = self.emitter.gang.a
        self.launch = Launch(
            self.emitter, lambda each: self.a.address(self.frame, self.offsets[each])
        )
        self.a.reuses_values = False  # A thread may resume in the middle of a loop.
        self.frame = self._read(Thread.FRAME, "ptr")
        self.frame_bytes = 0
        self.offsets: dict[ir.Allocation, int] = {}  # In the frame.
        for memory in declared(kernel, ir.LOCAL):
            self.offsets[memory] = self.frame_bytes
            self.frame_bytes += round_up(memory.size or 0, 8)
        waits = [op for op in operations(kernel.body) if op.name in SYNC]
        self.resumes = {op: (n + 1, self.a.label()) for n, op in enumerate(waits)}

    def emit(self) -> None:
        a, launch = self.a, self.launch
        launch.thread_idx = [self._read(Thread.THREAD_IDX + 8 * axis) for axis in range(3)]
        launch.block_idx = [self._read(Thread.BLOCK_IDX + 8 * axis) for axis in range(3)]
        cases = " ".join(f"i64 {n}, label %{label}" for n, label in self.resumes.values())
        resume, start = self._read(Thread.RESUME), a.label()
        a.end(f"switch {resume}, label %{start} [{cases}]")
        a.start(start)
        self.emitter.control.body(self.planned.function.body)
        a.store(i64(0), self._field(Thread.WAIT))
        a.end("ret i32 0")
        launch.report_failed_thread()
        a.finish(f"define internal i32 @entry(ptr %worker, ptr %thread) {ATTRIBUTES}")

    def _field(self, offset: int) -> Reg:
        return self.a.address(Reg("ptr", 0, "%thread"), offset)

    def _read(self, offset: int, element: str = "i64") -> Reg:
        return self.a.load(element, 0, self._field(offset))

    def _wait(self, op: ir.Op) -> Reg | None:
        a, (number, label) = self.a, self.resumes[op]
        in_warp = Thread.MEMBERS, Thread.VALUE, Thread.SOURCE
        fields = (Thread.VALUE,) if op.name == "barrier_count" else in_warp
        a.store(i64(0), self._field(Thread.VALUE))
        for field, arg in zip(fields, op.args, strict=False):
            bits = a.cast("bitcast", self.emitter.gang.values.first(arg), f"i{arg.type.bits}")
            a.store(a.resize(bits, 64, False), self._field(field))
        a.store(i64(abi.WAITS[op.name]), self._field(Thread.WAIT))
        a.store(i64(number), self._field(Thread.RESUME))
        a.end("ret i32 0")
        a.start(label)
        if not op.results:
            return None
        type = op.results[0].type
        bits = a.resize(self._read(Thread.VALUE), type.bits, False)
        return a.cast("bitcast", bits, element_of(type))
