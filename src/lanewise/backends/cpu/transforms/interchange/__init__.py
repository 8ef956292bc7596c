"""Turns grid-stride and block-stride loops inside out, so that memory is walked in order.

Any order of threads is legal, so a barrier may be added to such a loop. The threads then take turns
to visit it, for one iteration each.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from typing import NamedTuple

from lanewise import ir
from lanewise.backends.cpu.planning.plan import Plan
from lanewise.backends.cpu.transforms.distances import bounded
from lanewise.backends.cpu.transforms.interchange.counts import (
    Count,
    Ending,
    counted_ending,
    opening_tests,
)
from lanewise.backends.cpu.transforms.spans import Spans
from lanewise.backends.cpu.transforms.spills import fill, new_slot, spill
from lanewise.ir.ops import ACCESSES, PURE, SYNC
from lanewise.ir.walk import contains, exits, operations, size, walk
from lanewise.passes import driver
from lanewise.passes.analysis.affine import LaneForms
from lanewise.passes.analysis.flow import reachable
from lanewise.passes.analysis.intervals import range_of
from lanewise.passes.analysis.ranges import annotate_ranges
from lanewise.passes.analysis.steps import LONG_STEP, Steps
from lanewise.passes.analysis.uniformity import Uniformity, kernel_exit, near_retries
from lanewise.passes.catalogue import Pass

_MAX_CARRIED = 16
_MAX_COPIED_SIZE = 150  # Of a loop that is kept as it was too, in case its index wraps round.


def interchange(kernel: ir.Function, plan: Plan) -> ir.Function:
    if not (candidates := _candidates(kernel)):
        return kernel
    exit = kernel_exit(kernel)  # Threads that have returned are no obstacle.
    blocks = (s for s in walk(kernel.body) if isinstance(s, ir.Block) and s is not exit)
    if guarded := {each for each in blocks if each.body[-1] in candidates and _only_guards(each)}:
        unguarded = _GuardSinker(guarded).run(kernel)
        annotate_ranges(unguarded, plan.assumptions)
        if (inside_out := _interchange(unguarded, _candidates(unguarded), plan)) is not unguarded:
            return inside_out
    return _interchange(kernel, candidates, plan)


def _candidates(kernel: ir.Function) -> dict[ir.Loop, Steps]:
    loops = [s for s in walk(kernel.body) if isinstance(s, ir.Loop) and not contains([s], SYNC)]
    return {loop: steps for loop in loops if (steps := Steps(loop)).long_advances()}


def _only_guards(block: ir.Block) -> bool:
    """Whether all before its loop are tests that skip the loop, and arithmetic."""
    tests = [s for s in block.body[:-1] if not (isinstance(s, ir.Op) and s.name in PURE)]
    return bool(tests) and all(isinstance(s, ir.Break) and s.target is block for s in tests)


class _GuardSinker(ir.Rewriter):
    """Repeats such tests in each iteration, so that all threads come to the loop."""

    def __init__(self, guarded: set[ir.Block]) -> None:
        super().__init__()
        self.guards = {
            block.body[-1]: [s for s in block.body if isinstance(s, ir.Break)] for block in guarded
        }
        self.sunk = {jump for jumps in self.guards.values() for jump in jumps}

    def leave(self, jump: ir.Break) -> None:
        if jump not in self.sunk:
            super().leave(jump)

    def loop(self, loop: ir.Loop) -> None:
        tests = [ir.Break(s.target, s.condition, s.args, s.loc) for s in self.guards.get(loop, ())]
        longer = ir.Loop(loop.args, loop.loc)
        longer.params, longer.body, longer.nexts = loop.params, [*tests, *loop.body], loop.nexts
        super().loop(longer)


def _interchange(kernel: ir.Function, candidates: dict[ir.Loop, Steps], plan: Plan) -> ir.Function:
    lanes = plan._replace(width=max(plan.width, 2))  # Scalar code gains from the order too.
    forms, block = lanes.lane_forms(kernel), plan.across_block(kernel)
    exit, waiting = kernel_exit(kernel), near_retries(kernel)
    chosen: dict[ir.Loop, tuple[Steps, ir.Block]] = {}
    for loop, steps in reversed(candidates.items()):
        target = _only_target(loop, exit)
        is_free = loop not in waiting and chosen.keys().isdisjoint(walk(loop.body))
        is_wanted = is_free and _strides(steps, forms)
        if target and is_wanted and _can_pause(steps, target, block, forms):
            chosen[loop] = steps, target

    class Interchanger(ir.Rewriter):
        def loop(self, loop: ir.Loop) -> None:
            if loop not in chosen:
                super().loop(loop)
                return
            driver.count(Pass.INTERCHANGE)
            steps, target = chosen[loop]
            visits, ending = _Visits(self, steps, target, block), counted_ending(steps, exit)
            if ending and ending.jump.target is target and visits.can_count(ending):
                visits.build_counted(ending, plan)
            else:
                visits.build_with_flags()

    return Interchanger().run(kernel) if chosen else kernel


def takes_long_steps(loop: ir.Loop) -> bool:
    return bool(Steps(loop).long_advances())


def _only_target(loop: ir.Loop, exit: ir.Block | None) -> ir.Block | None:
    """Where the threads go after the loop, unless they return."""
    targets = {jump.target for jump in exits(loop)}
    others = targets - {exit} or targets
    return others.pop() if len(others) == 1 else None


def _strides(steps: Steps, forms: LaneForms) -> bool:
    """Whether each iteration takes an index far past where the neighbouring threads are."""
    accesses = (op for op in operations(steps.loop.body) if op.name in ACCESSES)
    offsets = [op.args[1] for op in accesses if op.args[0].type is ir.GLOBAL]
    indices = reachable(offsets, lambda value: value.op.args if value.op else ())
    for index, advance in steps.long_advances().items():
        form = forms.of(index) if index in indices else None
        if form and form.is_fixed and 0 < abs(form.stride) * LONG_STEP <= advance:
            return True
    return False


def _can_pause(steps: Steps, target: ir.Block, block: Uniformity, forms: LaneForms) -> bool:
    """What a thread keeps in memory between visits must not be an index or a shared decision."""
    loop = steps.loop
    carried = [param for param in loop.params if param not in steps.of]
    return (
        loop not in block.partial
        and not any(map(block.varies, steps.of.values()))
        and len(carried) <= _MAX_CARRIED
        and all(param.type.is_float or not forms.of(param) for param in carried)
        and all(map(block.varies, target.results))
    )


class _Bounds(NamedTuple):
    """Of a count, for a whole block. No thread starts behind `first`, or goes on past `stop`."""

    first: ir.Value
    stop: ir.Value
    factor: ir.Value


class _Visits:
    """Builds the loop over visits. An induction variable is its start plus a common distance."""

    def __init__(
        self, copier: ir.Rewriter, steps: Steps, target: ir.Block, block: Uniformity
    ) -> None:
        self.copier, self.b, self.varies = copier, copier.b, block.varies
        self.loop, self.steps, self.target = steps.loop, steps, target
        self.starts = dict(zip(self.loop.params, self.loop.args, strict=True))
        self.carried = {p: new_slot(ir.LOCAL, p) for p in self.loop.params if p not in steps.of}
        self.over = ir.Block()

    @contextmanager
    def each_visit(self, wraps: ir.Value = ir.FALSE) -> Iterator[dict[ir.Value, ir.Value]]:
        """Gives the distance of each induction variable. If an index `wraps`, there are none."""
        b, copier, inductions = self.b, self.copier, self.steps.of
        steps = [b.cast(self.steps.before_loop(inductions[p], copier), p.type) for p in inductions]
        for param, slot in self.carried.items():
            spill(b, slot, copier.value(self.starts[param]))
        visits = ir.Loop([ir.const(param.type, 0) for param in inductions], self.loop.loc)
        with b.inside(self.over):
            if wraps is not ir.FALSE:
                with b.only_if(wraps):
                    self.run_whole()
                    b.leave(self.over)
            with b.inside(visits):
                yield dict(zip(inductions, visits.params, strict=True))
                pairs = zip(visits.params, steps, strict=True)
                visits.nexts = tuple(b.op("add", distance, step) for distance, step in pairs)

    def run_whole(self) -> None:
        """The loop as it was, but that it leaves its results in their slots."""
        b, left = self.b, ir.Block([ir.Value(value.type) for value in self.target.results])
        copier = ir.Rewriter(b)
        copier.values = dict(self.copier.values)
        copier.blocks = self.copier.blocks | {self.target: left}
        with b.inside(left):
            copier.loop(self.loop)
        jump = next(jump for jump in exits(self.loop) if jump.target is self.target)
        for arg, result in zip(jump.args, left.results, strict=True):
            if arg in self.carried:
                spill(b, self.carried[arg], result, masked=True)

    def recall(self, distances: dict[ir.Value, ir.Value]) -> None:
        b, copier = self.b, self.copier
        for param, distance in distances.items():
            start = self.starts[param]
            distance = bounded(b, distance, param, start, self.steps.of[param])
            copier.values[param] = b.op("add", copier.value(start), distance)
        for param, slot in self.carried.items():
            copier.values[param] = fill(b, slot, param.type)

    def remember(self, values: Sequence[ir.Value]) -> None:
        """It is given a value for each of the loop's parameters."""
        for param, value in zip(self.loop.params, values, strict=True):
            if param in self.carried:
                spill(self.b, self.carried[param], value, masked=True)

    def shared(self, value: ir.Value) -> ir.Value | None:
        """The block's own copy of an invariant value, if all threads have the same."""
        if self.varies(value):
            return None
        copy = self.steps.before_loop(value, self.copier)
        copy.range = copy.range or value.range
        return copy

    def can_count(self, ending: Ending) -> bool:
        if any(self.varies(count.factor) for count in ending.counts):
            return False
        doubtful = [count for count in ending.counts if self.may_wrap(count)]
        is_small = size(self.loop.body) <= _MAX_COPIED_SIZE
        return not doubtful or (is_small and not any(self.varies(c.stop) for c in doubtful))

    def may_wrap(self, count: Count) -> bool:
        """Whether an index of 32 bits may pass its test, and then outgrow them in one step."""
        step = range_of(self.steps.of[count.param])[1] * range_of(count.factor)[1]
        return count.narrow is not None and range_of(count.stop)[1] + step > count.narrow.type.max

    def wraps(self, count: Count) -> ir.Value:
        """The same question, for this launch."""
        if not count.narrow or not self.may_wrap(count):
            return ir.FALSE
        b, needed = self.b, (count.stop, self.steps.of[count.param], count.factor)
        stop, step, factor = (
            b.cast(self.steps.before_loop(v, self.copier), ir.I64) for v in needed
        )
        return b.op("lt", b.op("sub", count.narrow.type.max, b.op("mul", step, factor)), stop)

    def build_counted(self, ending: Ending, plan: Plan) -> None:
        """A thread that is done fails the test at each visit, until all do."""
        b, copier, (jump, counts) = self.b, self.copier, ending
        spans = Spans(b, plan, self.shared)
        bounds = [self.bounds(count, spans) for count in counts]
        # Other bounds may lie far past the last thread's end, so the threads say when that is.
        pairs = zip(counts, bounds, strict=True)
        is_tight = all(bound and c.ascends and not self.varies(c.stop) for c, bound in pairs)
        some_go_on = None if is_tight else new_slot(ir.SHARED, ir.TRUE)
        wraps = reduce(partial(b.op, "or"), map(self.wraps, counts))
        with self.each_visit(wraps) as distances:
            for count, bound in zip(counts, bounds, strict=True):
                b.leave(self.over, (), self.are_all_done(count, bound, distances[count.param]))
            if some_go_on:
                spill(b, some_go_on, ir.FALSE)
            with b.inside(visit := ir.Block()):
                self.recall_counted(counts, distances)
                position = self.loop.body.index(jump)
                copier.body(self.loop.body[:position])
                for count, bound in zip(counts, bounds, strict=True):
                    if not bound or self.varies(count.test.results[0]):
                        b.leave(visit, (), self.is_done(count))
                if some_go_on:
                    spill(b, some_go_on, ir.TRUE)
                copier.body(self.loop.body[position + 1 :])
                if not b.ended:
                    self.remember(copier.mapped(self.loop.nexts))
                    b.leave(visit)
            b.emit("barrier", attr=ir.Hint.ADDED)
            if some_go_on:
                b.leave(self.over, (), b.op("not", fill(b, some_go_on, ir.BOOL)))
        results = [
            fill(b, self.carried[arg], arg.type) if arg in self.carried else copier.value(arg)
            for arg in jump.args
        ]
        b.leave(copier.blocks[self.target], results)

    def bounds(self, count: Count, spans: Spans) -> _Bounds | None:
        stop = self.shared(count.stop)
        if not stop and (span := spans.of(count.stop)):
            stop = span.high if count.ascends else span.low
        first, factor = count.hindmost(self.b, spans.of), self.shared(count.factor)
        return _Bounds(first, stop, factor) if first and stop and factor else None

    def are_all_done(self, count: Count, bounds: _Bounds | None, distance: ir.Value) -> ir.Value:
        """It holds at the latest when the distance is past the count's furthest."""
        b = self.b
        if bounds:
            index = b.op("add", bounds.first, b.op("mul", distance, bounds.factor))
            done = count.is_done(b, bounds.stop, index)
            if not self.varies(count.stop):
                return done
        way = distance if count.ascends else b.op("neg", distance)
        is_far = b.op("lt", count.furthest, way)
        return b.op("or", done, is_far) if bounds else is_far

    def recall_counted(self, counts: list[Count], distances: dict[ir.Value, ir.Value]) -> None:
        """A mask that changes nothing shows how far a distance can get."""
        b, copier = self.b, self.copier
        rising = {c.param: c for c in sorted(counts, key=lambda c: -c.furthest) if c.ascends}
        counted = {count.param for count in counts}
        self.recall({param: way for param, way in distances.items() if param not in counted})
        for count in counts:
            distance = distances[count.param]
            if nearest := rising.get(count.param):
                distance = b.op("and", distance, (1 << nearest.furthest.bit_length()) - 1)
            copier.values[count.param] = b.op("add", copier.value(count.start), distance)

    def is_done(self, count: Count) -> ir.Value:
        """For one thread. Past this test, an index of 32 bits equals the whole one."""
        copier, index = self.copier, self.copier.value(count.whole)
        compared = count.test.args[count.ascends]
        if compared.type is ir.I64:
            copier.values[compared] = index
        return count.is_done(self.b, copier.value(count.stop), index)

    def build_with_flags(self) -> None:
        """Each thread notes that it has left. The others need not look until one has."""
        b, copier = self.b, self.copier
        has_left = ir.Allocation(ir.LOCAL, 4, is_spill=True)
        some_have_left, some_go_on = new_slot(ir.SHARED, ir.TRUE), new_slot(ir.SHARED, ir.TRUE)
        slots = [new_slot(ir.LOCAL, value) for value in self.target.results]
        paused, left = ir.Block(), ir.Block([ir.Value(v.type) for v in self.target.results])
        spill(b, has_left, ir.const(ir.U8, 0))
        spill(b, some_have_left, ir.FALSE)
        with self.each_visit() as distances:
            spill(b, some_go_on, ir.FALSE)
            must_look = fill(b, some_have_left, ir.BOOL)
            with b.inside(visit := ir.Block()):
                with b.only_if(must_look):
                    b.leave(visit, (), b.cast(fill(b, has_left, ir.U8), ir.BOOL))
                self.recall(distances)
                with b.inside(paused):
                    self.iterate(left, paused)
                    for slot, value in zip(slots, left.results, strict=True):
                        spill(b, slot, value, masked=True)
                    spill(b, has_left, ir.const(ir.U8, 1), masked=True)
                    spill(b, some_have_left, ir.TRUE)
                    b.leave(visit)
                spill(b, some_go_on, ir.TRUE)
                b.leave(visit)
            b.emit("barrier", attr=ir.Hint.ADDED)
            b.leave(self.over, (), b.op("not", fill(b, some_go_on, ir.BOOL)))
        pairs = zip(slots, self.target.results, strict=True)
        b.leave(copier.blocks[self.target], [fill(b, slot, value.type) for slot, value in pairs])

    def iterate(self, left: ir.Block, paused: ir.Block) -> None:
        """It pauses after the next test, so that no thread comes back only to leave."""
        b, copier, loop = self.b, self.copier, self.loop
        outer, copier.blocks[self.target] = copier.blocks[self.target], left
        with b.inside(left):
            copier.body(loop.body)
            if not b.ended:
                copier.bind(loop.params, copier.mapped(loop.nexts))
                copier.body(opening_tests(loop))
            if not b.ended:
                self.remember(copier.mapped(loop.params))
                b.leave(paused)
        copier.blocks[self.target] = outer
