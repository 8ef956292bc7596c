"""Carries out the plan of each access to memory."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from lanewise import ir
from lanewise.backends.cpu.codegen.gang import Gang
from lanewise.backends.cpu.codegen.memory.accesses import Access
from lanewise.backends.cpu.codegen.memory.atomics import Atomic
from lanewise.backends.cpu.codegen.memory.privatisation import ManyCells, OneCell
from lanewise.backends.cpu.llvm.assembler import FALSE, Reg
from lanewise.backends.cpu.planning import streaming
from lanewise.backends.cpu.planning.functions import FunctionPlan
from lanewise.passes import driver
from lanewise.passes.catalogue import Pass


class Memory:
    def __init__(self, gang: Gang, planned: FunctionPlan) -> None:
        self.gang, self.a, self.plans, self.used = gang, gang.a, planned.accesses, planned.used
        self._is_large: dict[ir.Op, Reg] = {}  # Whether an array is worth streaming or prefetching.
        self._private: dict[ir.Op, OneCell | ManyCells] = {}

    def load(self, op: ir.Op) -> Reg:
        return Access(self.gang, op, self.plans[op]).load(self._is_large.get(op, FALSE))

    def store(self, op: ir.Op) -> None:
        Access(self.gang, op, self.plans[op]).store(self._is_large.get(op, FALSE))

    def atomic(self, op: ir.Op) -> Reg | None:
        if op in self._private:
            self._private[op].add()
            return None
        return Atomic(self.gang, op, self.plans[op]).run(op.results[0] in self.used)

    def fence(self, op: ir.Op) -> None:
        scope = ' syncscope("singlethread")' if op.attr is ir.Scope.BLOCK else ""
        self.a.line(f"fence{scope} seq_cst")

    @contextmanager
    def streaming(self) -> Iterator[None]:
        """Stands around all of a worker's items."""
        stores = [op for op, plan in self.plans.items() if plan.is_streamed]
        loads = [op for op, plan in self.plans.items() if plan.prefetch_distance]
        for op in stores + loads:
            least = streaming.MIN_STREAMED_BYTES if op in stores else streaming.MIN_PREFETCHED_BYTES
            extent, stride = map(self.gang.values.first, streaming.first_axis(op.args[0]))
            self._is_large[op] = self.a.compare("sge", self.a.binary("mul", extent, stride), least)
        yield
        if stores:
            self.a.call("llvm.x86.sse.sfence", "void", 0)

    @contextmanager
    def privatising(self, region: ir.Threads | None) -> Iterator[None]:
        """Stands around a region, or around all of a worker's items."""
        started = {
            op: (ManyCells if how.has_table else OneCell)(Atomic(self.gang, op, plan))
            for op, plan in self.plans.items()
            if (how := plan.privatisation) and how.region is region
        }
        self._private |= started
        yield
        for private in started.values():
            driver.count(Pass.PRIVATISATION)
            private.apply()
