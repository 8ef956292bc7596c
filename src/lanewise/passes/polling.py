"""Makes a loop that waits for another thread yield to it on every turn."""

from __future__ import annotations

from lanewise import ir
from lanewise.ir.ops import BARRIERS, PURE
from lanewise.ir.walk import contains, defined_in, exits, operations
from lanewise.passes.loops import find_counter
from lanewise.passes.uniformity import Uniformity


def yield_while_polling(function: ir.Function) -> ir.Function:
    class Inserter(ir.Rewriter):
        def loop(self, loop: ir.Loop) -> None:
            if polls(loop):
                original, loop = loop, ir.Loop(loop.args, loop.loc)
                loop.params, loop.nexts = original.params, original.nexts
                loop.body = [*original.body, ir.Op("yield", (), (), loc=loop.loc)]
            super().loop(loop)

    return Inserter().run(function)


def polls(loop: ir.Loop) -> bool:
    """Whether an atomic, or a cell that the loop only watches, decides when it ends."""
    if find_counter(loop) or any(isinstance(s, ir.Op) and s.name in BARRIERS for s in loop.body):
        return False
    leaving = exits(loop)
    changing = defined_in([loop])
    stored = {op.args[:2] for op in operations(loop.body) if op.name == "store"}
    watched: set[ir.Value] = set()
    for op in operations(loop.body):
        reads_others = (
            op.name == "load" and op.args[:2] not in stored and op.args[0].type is not ir.LOCAL
        )
        if (op.name in PURE or reads_others) and changing.isdisjoint(op.args):
            changing.difference_update(op.results)
            if reads_others or not watched.isdisjoint(op.args):
                watched.update(op.results)
    if any(jump.condition in watched for jump in leaving):
        return True
    if not contains(loop.body, {"atomic", "fence"}):
        return False

    def source(op: ir.Op) -> int | None:
        return None if op.name == "atomic" or not watched.isdisjoint(op.results) else 0

    return not Uniformity([loop], source).parking.isdisjoint(leaving)
