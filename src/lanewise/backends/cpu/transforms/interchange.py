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
from lanewise.backends.cpu.transforms.spans import MODEST, Spans
from lanewise.backends.cpu.transforms.spills import fill, new_slot, spill
from lanewise.ir.ops import ACCESSES, PURE, SYNC
from lanewise.ir.walk import contains, defined_in, exits, operations, walk
from lanewise.passes import driver
from lanewise.passes.analysis.affine import LaneForms
from lanewise.passes.analysis.flow import reachable
from lanewise.passes.analysis.intervals import range_of
from lanewise.passes.analysis.ranges import annotate_ranges
from lanewise.passes.analysis.steps import LONG_STEP, Steps
from lanewise.passes.analysis.uniformity import Uniformity, kernel_exit, near_retries
from lanewise.passes.catalogue import Pass

_MAX_CARRIED = 16
_MAX_TERMS = 3
_UNREACHED = 2**61 - 1  # `ranges.py` takes it that no index gets this far in small steps.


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
            visits, count = _Visits(self, steps, target), _count_of(steps, exit, block)
            if count and count.exit.target is target and (least := self.least(count, steps)):
                visits.build_counted(count, least)
            else:
                visits.build_with_flags()

        def least(self, count: _Count, steps: Steps) -> ir.Value | None:
            """Of the index that the loop's first test compares, among the block's threads."""

            def shared(value: ir.Value) -> ir.Value | None:
                if block.varies(value):
                    return None
                copy = steps.before_loop(value, self)
                copy.range = copy.range or value.range
                return copy

            spans = Spans(self.b, plan, shared)
            lows = [span.low for term in count.terms if (span := spans.of(term))]
            if len(lows) < len(count.terms) or len(lows) > _MAX_TERMS:
                return None
            total = reduce(partial(self.b.op, "add"), lows)
            return self.b.op("max", total, max(count.floor, -_UNREACHED))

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


class _Visits:
    """Builds the loop over visits. An induction variable is its start plus a common distance."""

    def __init__(self, copier: ir.Rewriter, steps: Steps, target: ir.Block) -> None:
        self.copier, self.b = copier, copier.b
        self.loop, self.steps, self.target = steps.loop, steps, target
        self.starts = dict(zip(self.loop.params, self.loop.args, strict=True))
        self.carried = {p: new_slot(ir.LOCAL, p) for p in self.loop.params if p not in steps.of}
        self.over = ir.Block()

    @contextmanager
    def each_visit(self) -> Iterator[dict[ir.Value, ir.Value]]:
        """Gives the distance of each induction variable."""
        b, copier, inductions = self.b, self.copier, self.steps.of
        steps = [b.cast(self.steps.before_loop(inductions[p], copier), p.type) for p in inductions]
        for param, slot in self.carried.items():
            spill(b, slot, copier.value(self.starts[param]))
        visits = ir.Loop([ir.const(param.type, 0) for param in inductions], self.loop.loc)
        with b.inside(self.over), b.inside(visits):
            yield dict(zip(inductions, visits.params, strict=True))
            pairs = zip(visits.params, steps, strict=True)
            visits.nexts = tuple(b.op("add", distance, step) for distance, step in pairs)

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

    def build_counted(self, count: _Count, least: ir.Value) -> None:
        """A thread that is done fails the test at each visit, until the least index does too."""
        b, copier, loop = self.b, self.copier, self.loop
        stop = b.cast(self.steps.before_loop(count.stop, copier), ir.I64)
        with self.each_visit() as distances:
            distance = distances.pop(count.param)
            b.leave(self.over, (), b.op(count.name, stop, b.op("add", least, distance)))
            with b.inside(visit := ir.Block()):
                self.recall(distances)
                distance = b.op("and", distance, (1 << count.furthest.bit_length()) - 1)
                copier.values[count.param] = b.op("add", copier.value(count.terms[0]), distance)
                position = loop.body.index(count.exit)
                copier.body(loop.body[:position])
                b.leave(visit, (), copier.value(count.exit.condition))
                copier.body(loop.body[position + 1 :])
                if not b.ended:
                    self.remember(copier.mapped(loop.nexts))
                    b.leave(visit)
            b.emit("barrier", attr=ir.Hint.ADDED)
        results = [
            fill(b, self.carried[arg], arg.type) if arg in self.carried else copier.value(arg)
            for arg in count.exit.args
        ]
        b.leave(copier.blocks[self.target], results)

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
                copier.body(_opening_tests(loop))
            if not b.ended:
                self.remember(copier.mapped(loop.params))
                b.leave(paused)
        copier.blocks[self.target] = outer


def _opening_tests(loop: ir.Loop) -> list[ir.Statement]:
    """The breaks that come before an iteration does anything, with the arithmetic among them."""
    length = 0
    for position, s in enumerate(loop.body):
        if isinstance(s, ir.Break):
            length = position + 1
        elif not isinstance(s, ir.Op) or s.name not in PURE:
            break
    return loop.body[:length]


class _Count(NamedTuple):
    """The loop ends once `stop` is `name` than the distance of `param` plus the `terms`."""

    exit: ir.Break
    name: str
    stop: ir.Value
    param: ir.Value
    terms: list[ir.Value]  # The first is where `param` starts.
    floor: int  # Of their sum.
    furthest: int  # No thread passes the test at a greater distance.


def _count_of(steps: Steps, exit: ir.Block | None, block: Uniformity) -> _Count | None:
    loop, opening = steps.loop, _opening_tests(steps.loop)
    jump = next((s for s in opening if isinstance(s, ir.Break)), None)
    test = ir.made_by(jump.condition, "le", "lt") if jump else None
    if not jump or not test or any(j is not jump and j.target is not exit for j in exits(loop)):
        return None
    (stop, index), terms, mask = test.args, list[ir.Value](), 0
    while total := ir.made_by(index, "add"):
        index, term = total.args if steps.is_invariant(total.args[1]) else total.args[::-1]
        terms.append(term)
    if (masked := ir.made_by(index, "and")) and isinstance(masked.args[1], ir.Const):
        index, mask = masked.args[0], masked.args[1].value  # As `distances.py` leaves it.
    if index not in steps.of or index.type is not ir.I64 or block.varies(stop):
        return None
    terms.insert(0, loop.args[loop.params.index(index)])
    floor = sum(range_of(term)[0] for term in terms)
    furthest = max(range_of(stop)[1] - floor, 0)
    if floor >= 0 and range_of(index)[1] <= _UNREACHED + 1:
        furthest = min(furthest, _UNREACHED)
    least_step, most_step = range_of(steps.of[index])
    if not (0 < least_step <= most_step <= MODEST and furthest <= _UNREACHED):
        return None
    keeps_all = range_of(terms[0]) == (0, 0) and furthest <= mask and (mask + 1).bit_count() == 1
    if masked and not keeps_all:
        return None
    inner = defined_in([loop]) - {param for param in loop.params if param not in steps.of}
    if all(map(steps.is_invariant, (stop, *terms))) and inner.isdisjoint(jump.args):
        return _Count(jump, test.name, stop, index, terms, floor, furthest)
    return None
