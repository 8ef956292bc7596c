"""Makes a loop's index its start plus a distance, which all the lanes share.

An index in 32 bits, or one that starts at a clamp or a remainder, is only usually affine in the
lane. The guard for that cannot pass through a loop's parameter, but the loop can use its start's.
"""

from __future__ import annotations

from lanewise import ir
from lanewise.backends.cpu.planning.plan import Plan
from lanewise.ir.walk import walk
from lanewise.passes import driver
from lanewise.passes.analysis.intervals import range_of
from lanewise.passes.analysis.ranges import annotate_ranges
from lanewise.passes.analysis.steps import Steps, is_long
from lanewise.passes.catalogue import Pass
from lanewise.passes.transforms.simplify import tidy


def add_negated_steps(kernel: ir.Function, plan: Plan) -> ir.Function:
    """Spells a long step `i -= step` as a sum, which the analyses know. The copy has its ranges."""
    falling = {
        difference
        for loop in walk(kernel.body)
        if isinstance(loop, ir.Loop)
        for param, following in zip(loop.params, loop.nexts, strict=True)
        if (difference := ir.made_by(following, "sub")) and difference.args[0] is param
        if param.type is ir.I64 and is_long(difference.args[1])
        if Steps(loop).is_invariant(difference.args[1])
    }

    class Adder(ir.Rewriter):
        def op(self, op: ir.Op) -> None:
            if op not in falling:
                super().op(op)
                return
            driver.count(Pass.DISTANCES)
            index, step = self.mapped(op.args)
            self.bind(op.results, [self.b.op("add", index, self.b.op("neg", step))])

    if not falling:
        return kernel
    adding = Adder().run(kernel)
    annotate_ranges(adding, plan.assumptions)
    return adding


def share_distances(kernel: ir.Function, plan: Plan) -> ir.Function:
    """It comes before the planner, and takes the lanes to lie along x. The copy has its ranges."""
    loops = [s for s in walk(kernel.body) if isinstance(s, ir.Loop)]
    suspects = [Steps(loop) for loop in loops if any(map(_may_be_index, loop.args))]
    if not any(steps.of for steps in suspects):
        return kernel
    forms = plan._replace(width=plan.target.register_lanes).lane_forms(kernel)

    def gains(loop: ir.Loop, param: ir.Value, step: ir.Value) -> bool:
        start = forms.of(loop.args[loop.params.index(param)])
        is_lost = start and start.moves and not forms.of(param)
        return bool(is_lost) and not forms.certain.varies(step)

    for steps in suspects:
        steps.of = {p: step for p, step in steps.of.items() if gains(steps.loop, p, step)}
    chosen = {steps.loop: steps for steps in suspects if steps.of}
    if not chosen:
        return kernel
    shared = tidy(_Sharer(chosen).run(kernel))
    annotate_ranges(shared, plan.assumptions)
    return shared


def _may_be_index(start: ir.Value) -> bool:
    return start.type.is_integer and not isinstance(start, ir.Const)


class _Sharer(ir.Rewriter):
    def __init__(self, chosen: dict[ir.Loop, Steps]) -> None:
        super().__init__()
        self.chosen = chosen

    def loop(self, loop: ir.Loop) -> None:
        if not (steps := self.chosen.get(loop)):
            super().loop(loop)
            return
        driver.count(Pass.DISTANCES)
        b, zero = self.b, ir.const(ir.I64, 0)
        amounts = {p: b.cast(steps.before_loop(step, self), ir.I64) for p, step in steps.of.items()}
        pairs = list(zip(loop.params, loop.args, strict=True))
        starts = {p: b.cast(self.value(start), ir.I64) for p, start in pairs if p in amounts}
        copy = ir.Loop([zero if p in amounts else self.value(start) for p, start in pairs], b.loc)
        carried = dict(zip(loop.params, copy.params, strict=True))
        with b.inside(copy):
            self.bind(loop.params, copy.params)
            for param, start in pairs:
                if param in amounts:
                    distance = bounded(b, carried[param], param, start, steps.of[param])
                    self.values[param] = b.cast(b.op("add", starts[param], distance), param.type)
            self.body(loop.body)
            if not b.ended:
                copy.nexts = tuple(
                    b.op("add", carried[p], amounts[p]) if p in amounts else self.value(following)
                    for p, following in zip(loop.params, loop.nexts, strict=True)
                )


def bounded(
    b: ir.Builder, distance: ir.Value, param: ir.Value, start: ir.Value, step: ir.Value
) -> ir.Value:
    """The distance under a mask that changes nothing, but shows that it cannot overflow."""
    furthest = range_of(param)[1] - range_of(start)[0]
    never_wraps = range_of(param)[1] + range_of(step)[1] <= param.type.max
    if never_wraps and range_of(step)[0] >= 0 and 0 <= furthest <= distance.type.max // 2:
        return b.op("and", distance, (1 << furthest.bit_length()) - 1)
    return distance
