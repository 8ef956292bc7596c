"""Gives new work to the lanes that have left a loop of uneven length.

Once enough lanes have left it, the others suspend the loop. All then go round the loop outside it:
those that left start its next iteration, and the suspended ones skip to where they were. If there
is no such loop, one is made, in which each lane takes the tile's next thread.
"""

from __future__ import annotations

from collections.abc import Sequence

from lanewise import ir
from lanewise.backends.cpu.abi import Mode
from lanewise.backends.cpu.divergence.loops import outermost_uneven
from lanewise.backends.cpu.planning.plan import Plan
from lanewise.backends.cpu.transforms.interchange import takes_long_steps
from lanewise.ir.ops import COSTLY, PURE, SYNC
from lanewise.ir.walk import contains, defined_in, operands, operations, repeated, size, walk
from lanewise.passes import driver
from lanewise.passes.analysis.intervals import range_of
from lanewise.passes.catalogue import Pass

_EIGHTHS_BUSY = 6  # A loop is suspended when no more than this share of the lanes is still in it.


def refill_lanes(kernel: ir.Function, plan: Plan) -> ir.Function:
    """It takes a kernel that has been split into regions."""
    flow = plan.lane_forms(kernel).usual
    regions = [s for s in walk(kernel.body) if isinstance(s, ir.Threads)]
    has_one_pass = len(regions) == 1 and regions[0] not in repeated(kernel.body)
    refiller = _Refiller(plan.axis)
    for region in filter(_is_free, regions):
        largest_first = sorted(outermost_uneven(region.body, flow), key=lambda p: -size([p[0]]))
        for loop, parent in largest_first:
            if parent:
                refiller.suspended.setdefault(parent, loop)
        if largest_first and has_one_pass and plan.mode is Mode.ROWS:
            loop, parent = largest_first[0]
            # A stride loop may well have one iteration, and then has no more work to give.
            if parent is None or (takes_long_steps(parent) and not _is_nested(parent, region)):
                refiller.keeps_threads_in = parent or loop
    return refiller.run(kernel) if refiller.suspended or refiller.keeps_threads_in else kernel


def _is_free(region: ir.Threads) -> bool:
    """Whether its lanes need not keep in step."""
    return not contains(region.body, SYNC | {"waited"})


def _is_nested(loop: ir.Loop, region: ir.Threads) -> bool:
    return loop in repeated(region.body)


class _Refiller(ir.Rewriter):
    keeps_ranges = True

    def __init__(self, axis: int) -> None:
        super().__init__()
        self.axis = axis
        self.suspended: dict[ir.Loop, ir.Loop] = {}  # By the loop around it.
        self.keeps_threads_in: ir.Loop | None = None  # While other lanes take new threads.
        self.thread: ir.Value | None = None
        self.copies: dict[ir.Loop, ir.Loop] = {}

    def op(self, op: ir.Op) -> None:
        if self.thread and op.name == "global_idx" and op.axis == self.axis:
            self.values[op.results[0]] = self.thread
        elif op.name != "expect_turns":  # It needs a count that all lanes share.
            super().op(op)

    def loop(self, loop: ir.Loop) -> None:
        super().loop(loop)
        copy = self.b.body[-1]
        assert isinstance(copy, ir.Loop)
        if inner := self.copies.get(self.suspended.get(loop, loop)):
            self.b.body[-1] = copy = _Suspender(copy, inner).build()
        self.copies[loop] = copy

    def threads(self, threads: ir.Threads) -> None:
        if not self.keeps_threads_in:
            super().threads(threads)
            return
        b, done, over_threads = self.b, ir.Block(), ir.Loop([])
        with b.into(over_threads.body):
            (self.thread,) = b.emit("next_thread", (), [ir.I64])
            ops = operations(threads.body)
            ranges = [range_of(op.results[0]) for op in ops if op.name == "global_idx"]
            self.thread.range = -1, max((high for _, high in ranges), default=ir.I64.max)
            b.leave(done, (), b.op("lt", self.thread, 0))
            self.body(threads.body)
        self.thread = None
        done.body.append(_Suspender(over_threads, self.copies[self.keeps_threads_in]).build())
        with b.inside(ir.Threads(limit=ir.const(ir.I64, 1))):  # The first gang does it all.
            b.body.append(done)


class _Suspender(ir.Rewriter):
    """Makes a copy of `outer` that also carries what a lane needs to resume `inner`."""

    keeps_ranges = True

    def __init__(self, outer: ir.Loop, inner: ir.Loop) -> None:
        super().__init__()
        self.outer, self.inner = outer, inner
        self.around = {s for s in walk(outer.body) if inner in walk([s])}
        self.before = self._statements_before(outer.body)
        self.repeated = self._cheap_to_repeat()
        skipped = [s for s in self.before if s not in self.repeated]
        later = set(walk(outer.body)).difference(walk(self.before), [inner])
        needed = {value for s in later for value in operands(s)}.union(outer.nexts, inner.nexts)
        self.kept = [value for s in skipped for value in s.results if value in needed]

        state = [*outer.params, ir.FALSE, *self.kept, *inner.params]
        zeros = [ir.const(value.type, 0) for value in state[len(outer.params) :]]
        self.copy = ir.Loop([*outer.args, *zeros], outer.loc)
        self.turn = ir.Block([ir.Value(value.type) for value in state])
        for value, *carriers in zip(state, self.copy.params, self.turn.results, strict=True):
            for carrier in carriers if value.type.is_integer else ():
                low, high = range_of(value)
                carrier.range = min(low, 0), max(high, 0)
        self.carried = dict(zip(state, self.copy.params, strict=True))
        self.resumes = self.carried[ir.FALSE]
        self.few = self.resumes

    def _statements_before(self, body: Sequence[ir.Statement]) -> list[ir.Statement]:
        """Those that a lane passes on its way to the inner loop."""
        position, way = next((n, s) for n, s in enumerate(body) if s in self.around)
        deeper = self._statements_before(way.body) if isinstance(way, ir.Block) else []
        return [*body[:position], *deeper]

    def _cheap_to_repeat(self) -> set[ir.Statement]:
        """Computing these again saves carrying them, and what is uniform stays so."""
        unknown, found = defined_in(self.outer.body), set[ir.Statement]()
        for s in self.before:
            is_cheap = isinstance(s, ir.Op) and s.name in PURE and s.name not in COSTLY
            if is_cheap and unknown.isdisjoint(operands(s)):
                found.add(s)
                unknown.difference_update(s.results)
        return found

    def build(self) -> ir.Loop:
        driver.count(Pass.REFILL)
        b, count = self.b, len(self.outer.params)
        self.bind(self.outer.params, self.copy.params[:count])
        with b.into(self.copy.body):
            self.few = b.op("shr", b.op("mul", self._count_lanes(), _EIGHTHS_BUSY), 3)
            with b.inside(self.turn):
                self._towards_inner(self.outer.body)
                if not b.ended:
                    b.leave(self.turn, [*self.mapped(self.outer.nexts), *self.copy.args[count:]])
        self.copy.nexts = self.turn.results
        return self.copy

    def _count_lanes(self) -> ir.Value:
        return self.b.op("popcount", *self.b.emit("active_mask", (), [ir.U32]))

    def _towards_inner(self, body: Sequence[ir.Statement]) -> None:
        position = next(n for n, s in enumerate(body) if s in self.around)
        self.body([s for s in body[:position] if s in self.repeated])
        self._unless_resuming([s for s in body[:position] if s not in self.repeated])
        self.body(body[position:])

    def _unless_resuming(self, statements: list[ir.Statement]) -> None:
        if not statements:
            return
        b, defined = self.b, [value for s in statements for value in s.results]
        later = self.before[self.before.index(statements[-1]) + 1 :]
        needed = {value for s in walk(later) for value in operands(s)}
        passed = [v for v in defined if v in self.carried or v in needed or v in self.inner.args]
        skipping = ir.Block([ir.Value(value.type) for value in passed])
        with b.inside(skipping):
            saved = [self.carried.get(value) or ir.const(value.type, 0) for value in passed]
            b.leave(skipping, saved, self.resumes)
            self.body(statements)
            b.leave(skipping, self.mapped(passed))
        self.bind(passed, skipping.results)

    def block(self, block: ir.Block) -> None:
        if block not in self.around:
            super().block(block)
            return
        copy = self.blocks[block] = ir.Block([ir.Value(v.type, v.name) for v in block.results])
        with self.b.inside(copy):
            self._towards_inner(block.body)
        self.bind(block.results, copy.results)

    def loop(self, loop: ir.Loop) -> None:
        if loop is not self.inner:
            super().loop(loop)
            return
        b, firsts = self.b, list[ir.Value]()
        for param, first in zip(loop.params, self.mapped(loop.args), strict=True):
            firsts += b.emit("select", (self.resumes, self.carried[param], first), [param.type])
            firsts[-1].range = self.carried[param].range
        copy = ir.Loop(firsts, loop.loc)
        with b.inside(copy):
            self.bind(loop.params, copy.params)
            self.body(loop.body)
            if not b.ended:
                copy.nexts = tuple(self.mapped(loop.nexts))
                state = self.mapped([*self.outer.params, ir.TRUE, *self.kept, *loop.nexts])
                b.leave(self.turn, state, b.op("le", self._count_lanes(), self.few))
