"""Lets the threads that branch apart between two barriers rejoin before they go elsewhere.

The simplifier leads a branch straight to where its threads end up, which may be out of a block that
holds a barrier. The block's control would then seem to diverge, though all threads go the same way.
"""

from __future__ import annotations

from collections.abc import Sequence

from lanewise import ir
from lanewise.ir.ops import BARRIERS
from lanewise.ir.walk import contains, ends, exits
from lanewise.passes.analysis.uniformity import Uniformity, kernel_exit


def gather_exits(kernel: ir.Function, uniformity: Uniformity) -> ir.Function:
    return _Gatherer(kernel, uniformity).run(kernel)


class _Gatherer(ir.Rewriter):
    def __init__(self, kernel: ir.Function, uniformity: Uniformity) -> None:
        super().__init__()
        self.exit, self.divergent = kernel_exit(kernel), uniformity.divergent_breaks

    def body(self, statements: Sequence[ir.Statement]) -> None:
        holders = [at for at, s in enumerate(statements) if contains([s], BARRIERS)]
        if not holders:
            super().body(statements)
            return
        tail = holders[-1] + 1 if ends(statements) else len(statements)
        for s in statements[:tail]:
            if isinstance(s, ir.Block) and not contains(s.body, BARRIERS):
                self.gather([s])
            else:
                super().body([s])
        if statements[tail:]:
            self.gather(statements[tail:])

    def gather(self, statements: Sequence[ir.Statement]) -> None:
        """They have no barrier, and are either one block or the end of their list."""
        jumps = [jump for s in statements for jump in exits(s) if jump.target is not self.exit]
        if self.divergent.isdisjoint(jumps):
            super().body(statements)
            return
        b, falls_through = self.b, not ends(statements)
        ways: list[ir.Statement] = [*dict.fromkeys(jump.target for jump in jumps)]
        ways += statements if falls_through else ()
        owners = [value for way in ways for value in way.results]
        gathered = ir.Block([ir.Value(ir.I32), *(ir.Value(value.type) for value in owners)])

        def leave_by(way: ir.Statement, args: Sequence[ir.Value], condition: ir.Value) -> None:
            given = dict(zip(way.results, args, strict=True))
            row = [given.get(owner) or ir.const(owner.type, 0) for owner in owners]
            b.leave(gathered, [ir.const(ir.I32, ways.index(way)), *row], condition)

        class Copier(ir.Rewriter):
            def leave(self, jump: ir.Break) -> None:
                if jump in jumps:
                    leave_by(jump.target, self.mapped(jump.args), self.value(jump.condition))
                else:
                    super().leave(jump)

        copier = Copier(b)
        copier.values, copier.blocks = self.values, self.blocks
        with b.inside(gathered):
            copier.body(statements)
            if not b.ended:
                leave_by(ways[-1], self.mapped(ways[-1].results), ir.TRUE)
        b.emit("barrier", attr=ir.Hint.ADDED)  # It keeps the simplifier from undoing this.
        chosen, *row = gathered.results
        arrived = dict(zip(owners, row, strict=True))
        for number, way in enumerate(ways):
            assert isinstance(way, ir.Block)
            args = [arrived[owner] for owner in way.results]
            if way is not ways[-1]:
                b.leave(self.blocks[way], args, b.op("eq", chosen, number))
            elif falls_through:
                self.bind(way.results, args)
            else:
                b.leave(self.blocks[way], args)
