"""The entry point of the general path: one thread, which stops and resumes."""

from __future__ import annotations

from lanewise import ir
from lanewise.backends.cpu import abi
from lanewise.backends.cpu.abi import Thread
from lanewise.backends.cpu.codegen.arithmetic import element_of
from lanewise.backends.cpu.codegen.effects import ATTRIBUTES
from lanewise.backends.cpu.codegen.entry import Entry, round_up
from lanewise.backends.cpu.llvm.assembler import Reg, i64
from lanewise.ir.ops import SYNC
from lanewise.ir.walk import operations


class ThreadEntry(Entry):
    """`int entry(lw_worker *, lw_thread *)`. It runs the thread until it waits or returns."""

    def emit(self) -> None:
        a = self.a
        a.reuses_values = False  # A thread may resume in the middle of a loop.
        self.place_shared_memory()
        for memory in self.declared(ir.LOCAL):
            self.offsets[memory] = self.frame_bytes
            self.frame_bytes += round_up(memory.size or 0, 8)
        self.frame = a.load("ptr", 0, self.own(Thread.FRAME))
        self.thread_idx = [
            a.load("i64", 0, self.own(Thread.THREAD_IDX + 8 * axis)) for axis in range(3)
        ]
        self.block_idx = [
            a.load("i64", 0, self.own(Thread.BLOCK_IDX + 8 * axis)) for axis in range(3)
        ]
        waits = [op for op in operations(self.function.body) if op.name in SYNC]
        self.resumes = {op: (n + 1, a.label()) for n, op in enumerate(waits)}
        cases = " ".join(f"i64 {n}, label %{label}" for n, label in self.resumes.values())
        resume, start = a.load("i64", 0, self.own(Thread.RESUME)), a.label()
        a.end(f"switch {resume}, label %{start} [{cases}]")
        a.start(start)
        self.body(self.function.body)
        a.store(i64(0), self.own(Thread.WAIT))
        a.end("ret i32 0")
        a.start(self.failed)
        self.note_failed_thread()
        a.finish(f"define internal i32 @entry(ptr %worker, ptr %thread) {ATTRIBUTES}")

    def own(self, offset: int) -> Reg:
        return self.a.address(Reg("ptr", 0, "%thread"), offset)

    def local(self, memory: ir.Allocation) -> Reg:
        return self.a.address(self.frame, self.offsets[memory])

    def effect(self, op: ir.Op) -> None:
        if op.name not in SYNC:
            super().effect(op)
            return
        a, (number, label) = self.a, self.resumes[op]
        fields = (
            [Thread.VALUE]
            if op.name == "barrier_count"
            else [Thread.MEMBERS, Thread.VALUE, Thread.SOURCE]
        )
        a.store(i64(0), self.own(Thread.VALUE))
        for field, arg in zip(fields, op.args, strict=False):
            bits = a.cast("bitcast", self.lanes.first(arg), f"i{arg.type.bits}")
            a.store(a.resize(bits, 64, False), self.own(field))
        a.store(i64(abi.WAITS[op.name]), self.own(Thread.WAIT))
        a.store(i64(number), self.own(Thread.RESUME))
        a.end("ret i32 0")
        a.start(label)
        for result in op.results:
            bits = a.resize(a.load("i64", 0, self.own(Thread.VALUE)), result.type.bits, False)
            self.define(result, a.cast("bitcast", bits, element_of(result.type)))
