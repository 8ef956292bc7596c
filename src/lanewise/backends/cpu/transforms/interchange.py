"""Turns grid-stride and block-stride loops inside out, so that memory is walked in order.

Any order of threads is legal, so a barrier may be added to such a loop. The threads then take turns
to visit it. A visit is one iteration, or a few if there are sums to keep in registers meanwhile.
"""

from __future__ import annotations

from collections.abc import Sequence

from lanewise import ir
from lanewise.backends.cpu.planning.plan import Plan
from lanewise.backends.cpu.transforms.distances import bounded
from lanewise.backends.cpu.transforms.spills import fill, new_slot, spill
from lanewise.ir.ops import ACCESSES, PURE, SYNC
from lanewise.ir.walk import contains, exits, operations, walk
from lanewise.passes import driver
from lanewise.passes.analysis.affine import LaneForms
from lanewise.passes.analysis.flow import reachable
from lanewise.passes.analysis.steps import LONG_STEP, Steps
from lanewise.passes.analysis.uniformity import Uniformity, kernel_exit, near_retries
from lanewise.passes.catalogue import Pass

_MAX_CARRIED = 16
_ITERATIONS_IN_VISIT = 4


def interchange(kernel: ir.Function, plan: Plan) -> ir.Function:
    loops = [s for s in walk(kernel.body) if isinstance(s, ir.Loop) and not contains([s], SYNC)]
    candidates = {loop: steps for loop in loops if (steps := Steps(loop)).long_advances()}
    if not candidates:
        return kernel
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
            _Visits(self, *chosen[loop]).build()

    return Interchanger().run(kernel) if chosen else kernel


def takes_long_steps(loop: ir.Loop) -> bool:
    return not Steps(loop).long_advances().keys().isdisjoint(loop.params)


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
        self.starts = dict(zip(self.loop.params, copier.mapped(self.loop.args), strict=True))
        self.carried = {p: new_slot(ir.LOCAL, p) for p in self.loop.params if p not in steps.of}
        self.results = [new_slot(ir.LOCAL, value) for value in target.results]
        self.iterations = _ITERATIONS_IN_VISIT if self.carried else 1
        self.has_left = ir.Allocation(ir.LOCAL, 4, is_spill=True)
        self.some_have_left = new_slot(ir.SHARED, ir.TRUE)
        self.some_go_on = new_slot(ir.SHARED, ir.TRUE)

    def build(self) -> None:
        b, inductions = self.b, self.steps.of
        steps = [
            b.cast(self.steps.before_loop(step, self.copier), param.type)
            for param, step in inductions.items()
        ]
        for param, slot in self.carried.items():
            if not isinstance(self.starts[param], ir.Const):
                spill(b, slot, self.starts[param])
        spill(b, self.some_have_left, ir.FALSE)
        over = ir.Block()
        visits = ir.Loop([ir.TRUE, ir.FALSE, *(ir.const(p.type, 0) for p in inductions)], b.loc)
        is_first, some_have_left, *distances = visits.params
        with b.inside(over), b.inside(visits):
            firsts = {p: self.moved(p, far) for p, far in zip(inductions, distances, strict=True)}
            spill(b, self.some_go_on, ir.FALSE)
            with b.inside(visit := ir.Block()):
                with b.only_if(is_first):
                    spill(b, self.has_left, ir.const(ir.U8, 0))
                with b.only_if(some_have_left):
                    b.leave(visit, (), b.cast(fill(b, self.has_left, ir.U8), ir.BOOL))
                firsts |= self.recall(is_first)
                self.visit([firsts[param] for param in self.loop.params], visit)
            b.emit("barrier", attr=ir.Hint.ADDED)
            b.leave(over, (), b.op("not", fill(b, self.some_go_on, ir.BOOL)))
            strides = [b.op("mul", step, self.iterations) for step in steps]
            further = [b.op("add", *pair) for pair in zip(distances, strides, strict=True)]
            visits.nexts = (ir.FALSE, fill(b, self.some_have_left, ir.BOOL), *further)
        pairs = zip(self.results, self.target.results, strict=True)
        b.leave(self.copier.blocks[self.target], [fill(b, slot, v.type) for slot, v in pairs])

    def moved(self, param: ir.Value, distance: ir.Value) -> ir.Value:
        start = self.loop.args[self.loop.params.index(param)]
        distance = bounded(self.b, distance, param, start, self.steps.of[param])
        return self.b.op("add", self.starts[param], distance)

    def recall(self, is_first: ir.Value) -> dict[ir.Value, ir.Value]:
        b, values = self.b, {}
        fresh = [param for param in self.carried if isinstance(self.starts[param], ir.Const)]
        if fresh:
            with b.inside(either := ir.Block([ir.Value(param.type) for param in fresh])):
                b.leave(either, [self.starts[param] for param in fresh], is_first)
                b.leave(either, [fill(b, self.carried[param], param.type) for param in fresh])
            values = dict(zip(fresh, either.results, strict=True))
        kept = (param for param in self.carried if param not in values)
        return values | {param: fill(b, self.carried[param], param.type) for param in kept}

    def visit(self, firsts: Sequence[ir.Value], visit: ir.Block) -> None:
        b, blocks = self.b, self.copier.blocks
        paused = ir.Block([ir.Value(param.type) for param in self.carried])
        left = ir.Block([ir.Value(value.type) for value in self.target.results])
        with b.inside(paused):
            outer, blocks[self.target] = blocks[self.target], left
            with b.inside(left):
                self.iterate(firsts, paused)
            blocks[self.target] = outer
            for slot, value in zip(self.results, left.results, strict=True):
                spill(b, slot, value, masked=True)
            spill(b, self.has_left, ir.const(ir.U8, 1), masked=True)
            spill(b, self.some_have_left, ir.TRUE)
            b.leave(visit)
        for slot, value in zip(self.carried.values(), paused.results, strict=True):
            spill(b, slot, value)
        spill(b, self.some_go_on, ir.TRUE)
        b.leave(visit)

    def iterate(self, firsts: Sequence[ir.Value], paused: ir.Block) -> None:
        """It pauses after the loop's test, so that no thread comes back only to leave."""
        b, copier, loop = self.b, self.copier, self.loop
        test = _opening_test(loop)
        if self.iterations == 1:
            copier.bind(loop.params, firsts)
            copier.body(loop.body)
            if not b.ended:
                copier.bind(loop.params, copier.mapped(loop.nexts))
                copier.body(test)
            if not b.ended:
                b.leave(paused, copier.mapped(list(self.carried)))
            return
        b.emit("expect_turns", (ir.const(ir.I64, self.iterations),))
        with b.inside(copy := ir.Loop([*firsts, ir.const(ir.I64, 0)], loop.loc)):
            *params, count = copy.params
            copier.bind(loop.params, params)
            copier.body(test)
            if not b.ended:
                is_due = b.op("le", self.iterations, count)
                b.leave(paused, copier.mapped(list(self.carried)), is_due)
                copier.body(loop.body[len(test) :])
            if not b.ended:
                copy.nexts = (*copier.mapped(loop.nexts), b.op("add", count, 1))


def _opening_test(loop: ir.Loop) -> list[ir.Statement]:
    """The breaks that come before an iteration does anything, with the arithmetic among them."""
    length = 0
    for position, s in enumerate(loop.body):
        if isinstance(s, ir.Break):
            length = position + 1
        elif not isinstance(s, ir.Op) or s.name not in PURE:
            break
    return loop.body[:length]
