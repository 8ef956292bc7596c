"""Walks a tree with all the lanes that are at one node, as ray tracers do with packets of rays.

In each iteration only the lanes with the deepest stack go on, and of those only the ones at one
node. The others wait, and are joined again when the walk comes back to them. So the node is
uniform: its data is loaded once, and nothing is gathered. Each thread still does its own work in
its own order.
"""

from __future__ import annotations

from lanewise import ir
from lanewise.backends.cpu.divergence.loops import indices, is_uneven, stack_pointers
from lanewise.backends.cpu.planning.plan import Plan
from lanewise.ir.ops import OPS, SYNC, Effect
from lanewise.ir.walk import contains, walk
from lanewise.passes import driver
from lanewise.passes.analysis.loops import step_of
from lanewise.passes.analysis.uniformity import Uniformity
from lanewise.passes.catalogue import Pass

_TREE_SPACES = ir.GLOBAL, ir.SHARED, ir.CONSTANT


def tree_walks(kernel: ir.Function, flow: Uniformity) -> list[ir.Loop]:
    loops = (s for s in walk(kernel.body) if isinstance(s, ir.Loop))
    return [
        loop
        for loop in loops
        if stack_pointers(loop, flow) and _nodes(loop, flow) and not contains(loop.body, SYNC)
    ]


def walk_in_packets(kernel: ir.Function, plan: Plan) -> ir.Function:
    flow = plan.across_gang(kernel)
    leaders: dict[ir.Loop, list[ir.Value]] = {}
    for loop in tree_walks(kernel, flow):
        driver.count(Pass.PACKETS)
        leaders[loop] = list(dict.fromkeys([*stack_pointers(loop, flow), *_nodes(loop, flow)]))
        # A loop inside it may go down the tree, and push the other children on its way.
        for inner in (s for s in walk(loop.body) if isinstance(s, ir.Loop)):
            if is_uneven(inner, flow) and (nodes := _nodes(inner, flow)):
                pushed_at = indices(inner, "store", ir.LOCAL)
                tops = [param for param in inner.params if param in pushed_at]
                leaders[inner] = list(dict.fromkeys([*tops, *nodes]))
    return _Packer(leaders).run(kernel) if leaders else kernel


def _nodes(loop: ir.Loop, flow: Uniformity) -> list[ir.Value]:
    """What says where in the tree it reads, and is known before an iteration has had any effect."""
    candidates = [param for param in loop.params if step_of(loop, param) is None]
    for s in walk(loop.body):
        if isinstance(s, ir.Loop) or (isinstance(s, ir.Op) and OPS[s.name].effect >= Effect.WRITE):
            break
        if isinstance(s, ir.Op) and s.name == "load" and s.args[0].type is ir.LOCAL:
            candidates += s.results
    read_at = indices(loop, "load", *_TREE_SPACES)
    return [value for value in candidates if value in read_at and flow.varies(value)]


class _Packer(ir.Rewriter):
    keeps_ranges = True

    def __init__(self, leaders: dict[ir.Loop, list[ir.Value]]) -> None:
        super().__init__()
        self.leaders = leaders
        self.waits: dict[ir.Value, tuple[ir.Block, tuple[ir.Value, ...]]] = {}

    def loop(self, loop: ir.Loop) -> None:
        if loop not in self.leaders:
            super().loop(loop)
            return
        copy = ir.Loop(self.mapped(loop.args), self.b.loc)
        turn = ir.Block([ir.Value(param.type) for param in loop.params])
        self.bind(loop.params, turn.results)  # For their ranges.
        self.bind(loop.params, copy.params)
        self.waits |= dict.fromkeys(self.leaders[loop], (turn, copy.params))
        with self.b.inside(copy), self.b.inside(turn):
            for value in self.leaders[loop]:
                if value in loop.params:
                    self.follow_leader(value)
            self.body(loop.body)
            if not self.b.ended:
                self.b.leave(turn, self.mapped(loop.nexts))
        copy.nexts = turn.results

    def op(self, op: ir.Op) -> None:
        # This needs a count that all lanes share, and waiting lanes fall behind the others.
        if op.name == "expect_turns" and self.waits:
            return
        super().op(op)
        if op.results and op.results[0] in self.waits:
            self.follow_leader(op.results[0])

    def follow_leader(self, value: ir.Value) -> None:
        """Lanes with less than the greatest value start the same iteration again, later."""
        own, (turn, unchanged) = self.value(value), self.waits[value]
        greatest = self.b.emit("gang_max", [own], [own.type])
        self.b.leave(turn, unchanged, self.b.op("ne", own, *greatest))
        self.bind([value], greatest)
