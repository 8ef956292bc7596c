"""Unrolls innermost loops whose few iterations are known at compile time."""

from __future__ import annotations

from lanewise import ir
from lanewise.ir.fold import fold
from lanewise.ir.ops import PURE
from lanewise.ir.walk import size, walk
from lanewise.passes import driver
from lanewise.passes.analysis.loops import is_innermost
from lanewise.passes.catalogue import Pass

_MAX_ITERATIONS = 32
_MAX_UNROLLED_SIZE = 640


def unroll(function: ir.Function) -> ir.Function:
    """Gives the function itself if there is nothing to unroll."""
    loops = {s for s in walk(function.body) if isinstance(s, ir.Loop) and _is_worth_unrolling(s)}

    class Unroller(ir.Rewriter):
        def loop(self, loop: ir.Loop) -> None:
            if loop not in loops:
                super().loop(loop)
                return
            driver.count(Pass.UNROLL)
            values = self.mapped(loop.args)
            while not self.b.ended:
                self.bind(loop.params, values)
                self.body(loop.body)
                values = self.mapped(loop.nexts)

    return Unroller().run(function) if loops else function


def _is_worth_unrolling(loop: ir.Loop) -> bool:
    limit = min(_MAX_ITERATIONS, _MAX_UNROLLED_SIZE // max(size(loop.body), 1))
    return is_innermost(loop) and _count_iterations(loop, limit) is not None


def _count_iterations(loop: ir.Loop, limit: int) -> int | None:
    """How many whole iterations come before one that is sure to break; None if over `limit`."""
    known = {p: a for p, a in zip(loop.params, loop.args, strict=True) if isinstance(a, ir.Const)}
    for iteration in range(limit + 1 if known else 0):
        for s in loop.body:
            if isinstance(s, ir.Break) and known.get(s.condition) is ir.TRUE:
                return iteration
            if isinstance(s, ir.Op) and s.args and s.name in PURE:
                found = [arg if isinstance(arg, ir.Const) else known.get(arg) for arg in s.args]
                if s.name == "or" and ir.TRUE in found:
                    known[s.results[0]] = ir.TRUE
                elif all(found) and (
                    value := fold(s.name, list(filter(None, found)), s.results[0].type)
                ):
                    known[s.results[0]] = value
        nexts = (n if isinstance(n, ir.Const) else known.get(n) for n in loop.nexts)
        known = {param: value for param, value in zip(loop.params, nexts, strict=True) if value}
    return None
