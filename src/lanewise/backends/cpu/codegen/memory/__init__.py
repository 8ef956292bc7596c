"""Carries out the plan of each access to memory."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from lanewise import ir
from lanewise.backends.cpu.codegen.memory.accesses import Access
from lanewise.backends.cpu.codegen.memory.atomics import Atomic
from lanewise.backends.cpu.codegen.memory.grouped_loads import GroupedLoads
from lanewise.backends.cpu.codegen.memory.grouped_stores import PendingStores
from lanewise.backends.cpu.codegen.memory.permutes import PermutedStores, load_permuted
from lanewise.backends.cpu.codegen.memory.privatisation import ManyCells, OneCell
from lanewise.backends.cpu.codegen.memory.readable import Readable
from lanewise.backends.cpu.codegen.memory.tables import look_up
from lanewise.backends.cpu.codegen.worker import WorkerState
from lanewise.backends.cpu.llvm.assembler import FALSE, Reg
from lanewise.backends.cpu.planning import streaming
from lanewise.backends.cpu.planning.functions import FunctionPlan
from lanewise.backends.cpu.planning.memory.patterns import Group, Pattern
from lanewise.passes import driver
from lanewise.passes.catalogue import Pass


class Memory:
    def __init__(self, worker: WorkerState, planned: FunctionPlan) -> None:
        gang = worker.gang
        self.gang, self.a, self.plans, self.used = gang, gang.a, planned.accesses, planned.used
        # Whether an access's array is large enough for that.
        self._is_streamed: dict[ir.Op, Reg] = {}
        self._is_prefetched: dict[ir.Op, Reg] = {}
        self._private: dict[ir.Op, OneCell | ManyCells] = {}
        self._readable, self._pending = Readable(gang), PendingStores(worker)
        self._loaded: dict[Group, GroupedLoads] = {}

    def load(self, op: ir.Op) -> Reg:
        access = Access(self.gang, op, self.plans[op])
        if permutation := access.plan.permutation:
            driver.count(Pass.PERMUTES)
            return load_permuted(access, permutation, self._readable)
        if table := access.plan.table:
            driver.count(Pass.SMALL_TABLES)
            return look_up(access, table, self._readable)
        if (group := access.plan.group) is None:
            return access.load(self._is_prefetched.get(op, FALSE), self._readable)
        if op is group.members[0].op:
            driver.count(Pass.GROUPING)
            is_large = self._is_prefetched.get(op, FALSE)
            self._loaded[group] = GroupedLoads(access, group, self._readable, is_large)
        return self._loaded[group].take(access)

    def store(self, op: ir.Op) -> None:
        access = Access(self.gang, op, self.plans[op])
        if group := access.plan.group:
            driver.count(Pass.GROUPING)
            self._pending.store(access, group)
        elif permutation := access.plan.permutation:
            driver.count(Pass.PERMUTES)
            PermutedStores({access: 0}, permutation).emit(access.is_regular())
        else:
            access.store(self._is_streamed.get(op, FALSE), self._is_prefetched.get(op, FALSE))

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
        has_masked_load = self.gang.target.has_masked_load
        for op, plan in self.plans.items():
            is_masked = plan.pattern is Pattern.CONTIGUOUS and has_masked_load(plan.type.size)
            if op.name == "load" and plan.pattern is not Pattern.UNIFORM and not is_masked:
                self._readable.measure(op.args[0])
        stores = [op for op, plan in self.plans.items() if plan.is_streamed]
        for op in stores:
            self._is_streamed[op] = self._has_bytes(op, streaming.MIN_STREAMED_BYTES)
        for op, least in streaming.least_prefetched_bytes(self.plans).items():
            stays_in_cache = self.a.invert(self._is_streamed.get(op, FALSE))
            self._is_prefetched[op] = self.a.all(self._has_bytes(op, least), stays_in_cache)
        yield
        if stores:
            self.a.call("llvm.x86.sse.sfence", "void", 0)

    def _has_bytes(self, access: ir.Op, least: int) -> Reg:
        extent, stride = map(self.gang.values.first, streaming.first_axis(access.args[0]))
        return self.a.compare("sge", self.a.binary("mul", extent, stride), least)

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
