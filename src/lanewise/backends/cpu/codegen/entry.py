"""What both kinds of entry point share: arguments, coordinates and shared memory."""

from __future__ import annotations

from abc import abstractmethod

from lanewise import ir
from lanewise.backends.cpu.abi import Worker
from lanewise.backends.cpu.codegen.arithmetic import element_of
from lanewise.backends.cpu.codegen.effects import FunctionEmitter, Program
from lanewise.backends.cpu.llvm.assembler import Reg, i64
from lanewise.ir.walk import operations


def round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


class Entry(FunctionEmitter):
    def __init__(self, program: Program, kernel: ir.Function) -> None:
        super().__init__(program, kernel)
        a = self.a
        self.scratch_bytes = self.frame_bytes = 0
        self.offsets: dict[ir.Allocation, int] = {}
        self.scratch = a.load("ptr", 0, self.field(Worker.SCRATCH))
        self.grid = [a.load("i64", 0, self.field(Worker.GRID + 8 * axis)) for axis in range(3)]
        fixed = self.plan.assumptions.block
        self.block = [
            i64(fixed[n]) if fixed else a.load("i64", 0, self.field(Worker.BLOCK + 8 * n))
            for n in range(3)
        ]
        self.block_idx = self.thread_idx = [i64(0)] * 3
        words = a.load("ptr", 0, self.field(Worker.ARGS))
        for n, param in enumerate(kernel.params):
            self.define(param, self.from_word(a.address(words, 8 * n), param.type))

    def from_word(self, address: Reg, type: ir.Type) -> Reg:
        a = self.a
        if type.is_float:
            return a.cast("fptrunc", a.load("double", 0, address), element_of(type))
        return (
            a.load("ptr", 0, address)
            if type.is_pointer
            else a.resize(a.load("i64", 0, address), type.bits, False)
        )

    def declared(self, space: ir.Type) -> list[ir.Allocation]:
        found = (op.memory for op in operations(self.function.body) if op.name == "allocate")
        return list(dict.fromkeys(memory for memory in found if memory.space is space))

    def place_shared_memory(self) -> None:
        """Dynamic shared memory follows everything else."""
        for memory in self.declared(ir.SHARED):
            if memory.size is not None:
                self.offsets[memory] = self.scratch_bytes
                self.scratch_bytes += round_up(memory.size, 64)

    def _allocate(self, op: ir.Op) -> Reg:
        memory = op.memory
        if memory.space is ir.CONSTANT:
            return self.program.constant(memory)
        if memory.space is ir.SHARED:
            return self.a.address(self.scratch, self.offsets.get(memory, self.scratch_bytes))
        return self.local(memory)

    @abstractmethod
    def local(self, memory: ir.Allocation) -> Reg:
        """Where the running gang or thread has its copy."""

    def global_idx(self, axis: int) -> Reg:
        a = self.a
        return a.binary(
            "add", a.binary("mul", self.block_idx[axis], self.block[axis]), self.thread_idx[axis]
        )

    def note_failed_thread(self) -> None:
        for axis in range(3):
            self.a.store(self.global_idx(axis), self.field(Worker.FAULT_THREAD + 8 * axis))
        self.a.end("ret i32 1")

    def _dynamic_shared_size(self, op: ir.Op) -> Reg:
        return self.a.load("i64", 0, self.field(Worker.DYNAMIC_SHARED))

    def _grid_dim(self, op: ir.Op) -> Reg:
        return self.grid[op.axis]

    def _block_dim(self, op: ir.Op) -> Reg:
        return self.block[op.axis]

    def _block_idx(self, op: ir.Op) -> Reg:
        return self.block_idx[op.axis]

    def _thread_idx(self, op: ir.Op) -> Reg:
        return self.thread_idx[op.axis]

    def _global_idx(self, op: ir.Op) -> Reg:
        return self.global_idx(op.axis)
