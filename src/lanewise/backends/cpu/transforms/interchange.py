"""Turns grid-stride and block-stride loops inside out, so that memory is walked in order.

Any order of threads is legal, so a barrier may be added to such a loop. Every thread then takes
its first iteration before any takes its second.
"""

from __future__ import annotations

from lanewise import ir
from lanewise.backends.cpu.planning.plan import Plan
from lanewise.ir.ops import ACCESSES, PURE, SYNC
from lanewise.ir.walk import contains, defined_in, exits, operations
from lanewise.passes import driver
from lanewise.passes.analysis.intervals import fits, range_of
from lanewise.passes.analysis.loops import InductionVariable, find_induction_variable
from lanewise.passes.analysis.uniformity import Uniformity, kernel_exit
from lanewise.passes.catalogue import Pass

_MIN_STEP = 64  # Below this a gang's accesses are close together already.
_MAX_CARRIED = 16


def interchange(kernel: ir.Function, plan: Plan) -> ir.Function:
    lanes = plan._replace(width=max(plan.width, 2))  # Scalar code gains from the order too.
    block, gang = plan.across_block(kernel), lanes.across_gang(kernel)
    return _Interchanger(kernel_exit(kernel), block, gang).run(kernel)


def takes_long_steps(loop: ir.Loop) -> bool:
    induction = find_induction_variable(loop)
    return induction is not None and range_of(induction.step)[0] >= _MIN_STEP


class _Interchanger(ir.Rewriter):
    def __init__(self, exit: ir.Block | None, block: Uniformity, gang: Uniformity) -> None:
        super().__init__()
        self.exit, self.across_block, self.across_gang = exit, block, gang

    def loop(self, loop: ir.Loop) -> None:
        induction = find_induction_variable(loop)
        if induction and self.is_stride_loop(loop, induction):
            driver.count(Pass.INTERCHANGE)
            self.interchange(loop, induction)
        else:
            super().loop(loop)

    def is_stride_loop(self, loop: ir.Loop, induction: InductionVariable) -> bool:
        block, gang = self.across_block, self.across_gang
        before_exit = loop.body[: loop.body.index(induction.exit)]
        others = set(loop.params) - {induction.param}
        accesses = (op for op in operations(loop.body) if op.name in ACCESSES)
        return (
            induction.is_plain
            and induction.param.type is ir.I64
            and takes_long_steps(loop)
            and range_of(induction.step)[1] < 2**42
            and fits((0, range_of(induction.stop)[1] * 2), ir.I64)
            and range_of(induction.start)[0] > -(2**42)
            and loop not in block.partial
            and not block.varies(induction.step)
            and bool(gang.stride(induction.param))
            and len(others) <= _MAX_CARRIED
            and all(isinstance(s, ir.Op) and s.name in PURE for s in before_exit)
            and all(jump is induction.exit or jump.target is self.exit for jump in exits(loop))
            and (defined_in([loop]) - others).isdisjoint(induction.exit.args)
            and not contains(loop.body, SYNC)
            and any(op.args[0].type is ir.GLOBAL and gang.varies(op.args[1]) for op in accesses)
        )

    def interchange(self, loop: ir.Loop, induction: InductionVariable) -> None:
        b = self.b
        others = [param for param in loop.params if param is not induction.param]
        nexts = dict(zip(loop.params, loop.nexts, strict=True))
        starts = dict(zip(loop.params, self.mapped(loop.args), strict=True))
        copy = ir.Loop([ir.const(ir.I64, 0), *(starts[param] for param in others)], b.loc)
        distance, *carried = copy.params
        self.bind(others, carried)
        with b.inside(copy):
            stop, step = self.value(induction.stop), self.value(induction.step)
            self.values[induction.param] = i = b.op("add", starts[induction.param], distance)
            iteration = ir.Block([ir.Value(param.type) for param in others])
            with b.inside(iteration):
                b.leave(iteration, self.mapped(others), b.op("le", stop, i))
                ir.Rewriter.body(self, [s for s in loop.body if s is not induction.exit])
                if not b.ended:
                    b.leave(iteration, [self.value(nexts[param]) for param in others])
            self.bind(others, iteration.results)
            goes_on = b.op("lt", b.op("add", i, step), stop)
            (busy,) = b.emit("barrier_count", (goes_on,), (ir.I32,), ir.Hint.ANY)
            # No thread is busy past `furthest`. Saying so shows that `distance` cannot overflow.
            further = b.op("add", distance, step)
            furthest = range_of(induction.stop)[1] - range_of(induction.start)[0]
            is_done = b.op("or", b.op("eq", busy, 0), b.op("le", furthest, further))
            b.leave(self.blocks[induction.exit.target], self.mapped(induction.exit.args), is_done)
            copy.nexts = (further, *self.mapped(others))
