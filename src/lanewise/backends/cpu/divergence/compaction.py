"""Gathers into full gangs the few threads that a test on the data lets through to much work.

The region first runs up to that test. Threads that pass it have had no effect yet, so they are only
listed. Then gangs take threads from the list, and run the whole region for them.
"""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from typing import NamedTuple

from lanewise import ir
from lanewise.backends.cpu.abi import Mode
from lanewise.backends.cpu.planning.plan import Plan
from lanewise.backends.cpu.transforms.interchange import takes_long_steps
from lanewise.ir.ops import COSTLY, LIBRARY_MATH, OPS, SYNC, Effect
from lanewise.ir.walk import contains, defined_in, has_loop, operations, repeated, walk
from lanewise.passes import driver
from lanewise.passes.analysis.intervals import range_of
from lanewise.passes.analysis.uniformity import Uniformity
from lanewise.passes.catalogue import Pass
from lanewise.passes.transforms.dead_code import remove_dead_code

_MUCH_WORK = 120  # In simple operations, if there is no loop.
_WORK = {**dict.fromkeys(COSTLY, 8), **dict.fromkeys(LIBRARY_MATH, 30), "call": _MUCH_WORK}


class Gate(NamedTuple):
    """A statement that data lets only some threads get past, and the work that follows it."""

    test: ir.Statement
    work: Sequence[ir.Statement]


def find_gate(
    body: Sequence[ir.Statement], flow: Uniformity, enters_stride_loops: bool = False
) -> Gate | None:
    """Of the outermost ones that a thread passes before it has any effect, the last.

    A stride loop will have been interchanged by the time that the kernel is compacted.
    """
    own = nested = None
    for position, s in enumerate(body):
        is_stride_loop = enters_stride_loops and isinstance(s, ir.Loop) and takes_long_steps(s)
        if isinstance(s, (ir.Block, ir.Loop)) and (is_stride_loop or isinstance(s, ir.Block)):
            nested = nested or find_gate(s.body, flow, enters_stride_loops)
        if has_loop([s]) or _may_have_acted(s):
            break
        divides = (
            flow.varies(s.condition) if isinstance(s, ir.Break) else s in flow.with_divergent_exit
        )
        if divides and _is_much(rest := body[position + 1 :]):
            own = Gate(s, rest)
    return own or nested


def _is_much(work: Sequence[ir.Statement]) -> bool:
    return has_loop(work) or sum(_WORK.get(op.name, 1) for op in operations(work)) >= _MUCH_WORK


def _has_effect(op: ir.Op) -> bool:
    is_private = op.name == "store" and op.args[0].type is ir.LOCAL
    return OPS[op.name].effect >= Effect.WRITE and not is_private and op.name != "expect_turns"


def _may_have_acted(statement: ir.Statement) -> bool:
    """Whether a thread that comes out at its end may have had an effect. It holds no loop."""
    arriving: set[ir.Block] = set()

    def follow(statements: Sequence[ir.Statement], has_acted: bool) -> bool:
        for s in statements:
            if isinstance(s, ir.Op):
                has_acted |= _has_effect(s)
            elif isinstance(s, ir.Break):
                arriving.update([s.target] if has_acted else ())
            elif isinstance(s, ir.Block):
                follow(s.body, has_acted)
                has_acted = s in arriving
        return has_acted

    return follow([statement], False)


def compact(kernel: ir.Function, plan: Plan) -> ir.Function:
    """It takes a kernel that has been split into regions."""
    regions = [s for s in walk(kernel.body) if isinstance(s, ir.Threads)]
    if plan.mode is not Mode.ROWS or len(regions) != 1 or regions[0].limit:
        return kernel
    (region,) = regions
    ops = list(operations(region.body))
    has_own_memory = any(op.name == "allocate" and op.memory.space is ir.LOCAL for op in ops)
    # What a lane keeps from one pass of the region to the next would go to another thread.
    if contains(region.body, SYNC | {"waited"}) or (
        has_own_memory and region in repeated(kernel.body)
    ):
        return kernel
    if (gate := find_gate(region.body, plan.lane_forms(kernel).usual)) is None:
        return kernel
    driver.count(Pass.COMPACTION)
    return remove_dead_code(_Compactor(gate.test, plan.axis).run(kernel))


class _Compactor(ir.Rewriter):
    keeps_ranges = True

    def __init__(self, gate: ir.Statement, axis: int) -> None:
        super().__init__()
        self.gate, self.axis = gate, axis
        self.inner: set[ir.Value] = set()
        self.arrays: dict[ir.Allocation, ir.Allocation] = {}
        self.listed: ir.Block | None = None  # Where threads go once they are on the list.
        self.thread: ir.Value | None = None  # As it is taken from there.

    def op(self, op: ir.Op) -> None:
        if self.thread and op.name == "global_idx" and op.axis == self.axis:
            self.values[op.results[0]] = self.thread
        elif self.listed and op.name == "allocate" and op.memory.space is ir.LOCAL:
            # An array that two regions share would be kept for each of the tile's threads.
            own = self.arrays.setdefault(op.memory, copy(op.memory))
            self.bind(op.results, self.b.emit("allocate", (), [ir.LOCAL], own))
        elif op.name != "expect_turns" or op.args[0] not in self.inner:  # Lanes must share it.
            super().op(op)

    def control(self, statement: ir.Block | ir.Break | ir.Loop | ir.Threads) -> None:
        super().control(statement)
        if statement is self.gate and self.listed and not self.b.ended:
            self.b.emit("list_thread")
            self.b.leave(self.listed)

    def threads(self, threads: ir.Threads) -> None:
        b, self.listed, done = self.b, ir.Block(), ir.Block()
        self.inner = defined_in(threads.body)
        with b.inside(ir.Threads()), b.inside(self.listed):
            self.body(threads.body)
            if not b.ended:
                b.leave(self.listed)
        self.listed = None
        indices = [op.results[0] for op in operations(threads.body) if op.name == "global_idx"]
        # The first gang does it all.
        with b.inside(ir.Threads(limit=ir.const(ir.I64, 1))), b.inside(done), b.inside(ir.Loop([])):
            (taken,) = b.emit("next_thread", (), [ir.I64])
            taken.range = -1, max((range_of(index)[1] for index in indices), default=ir.I64.max)
            b.leave(done, (), b.op("lt", taken, 0))
            (self.thread,) = b.emit("max", (taken, ir.const(ir.I64, 0)), [ir.I64])
            self.thread.range = 0, taken.range[1]
            self.body(threads.body)
        self.thread = None
