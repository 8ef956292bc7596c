"""Unrolls innermost loops whose few turns are known at compile time."""

from __future__ import annotations

from lanewise import ir
from lanewise.ir.fold import fold
from lanewise.ir.ops import PURE
from lanewise.ir.walk import size
from lanewise.passes.analysis.loops import is_innermost

_MAX_TURNS = 32
_MAX_UNROLLED_SIZE = 640


def unroll(function: ir.Function) -> ir.Function | None:
    """None if there is nothing to unroll."""
    unroller = _Unroller()
    copy = unroller.run(function)
    return copy if unroller.changed else None


def count_turns(loop: ir.Loop, limit: int) -> int | None:
    """How many whole turns come before one that is sure to break; None if over `limit`."""
    known = {p: a for p, a in zip(loop.params, loop.args, strict=True) if isinstance(a, ir.Const)}
    for turn in range(limit + 1 if known else 0):
        for s in loop.body:
            if isinstance(s, ir.Break) and known.get(s.condition) is ir.TRUE:
                return turn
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


class _Unroller(ir.Rewriter):
    changed = False

    def loop(self, loop: ir.Loop) -> None:
        limit = min(_MAX_TURNS, _MAX_UNROLLED_SIZE // max(size(loop.body), 1))
        if not is_innermost(loop) or count_turns(loop, limit) is None:
            super().loop(loop)
            return
        self.changed = True
        values = self.mapped(loop.args)
        while not self.b.ended:
            self.bind(loop.params, values)
            self.body(loop.body)
            values = self.mapped(loop.nexts)
