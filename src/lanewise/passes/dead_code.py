"""Removes operations, block results and loop parameters that nothing with an effect needs."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise import ir
from lanewise.ir.ops import OPS, Effect
from lanewise.ir.walk import walk


def live_values(function: ir.Function) -> set[ir.Value]:
    sources: dict[ir.Value, list[ir.Value]] = {}
    pending = list(function.results)
    for s in walk(function.body):
        if isinstance(s, ir.Op):
            if OPS[s.name].effect > Effect.READ:
                pending += s.args
        elif isinstance(s, ir.Break):
            pending.append(s.condition)
            for result, arg in zip(s.target.results, s.args, strict=True):
                sources.setdefault(result, []).append(arg)
        elif isinstance(s, ir.Loop):
            sources.update(zip(s.params, map(list, zip(s.args, s.nexts, strict=True)), strict=True))
        elif isinstance(s, ir.Threads) and s.limit:
            pending.append(s.limit)
    live = set()
    while pending:
        if (value := pending.pop()) not in live:
            live.add(value)
            pending += value.op.args if value.op else sources.get(value, ())
    return live


def remove_dead_code(function: ir.Function) -> ir.Function:
    return _Sweeper(live_values(function)).run(function)


class _Sweeper(ir.Rewriter):
    keeps_ranges = True

    def __init__(self, live: set[ir.Value]) -> None:
        super().__init__()
        self.live = live

    def kept(self, values: Sequence[ir.Value], owners: Sequence[ir.Value]) -> list[ir.Value]:
        return [value for value, owner in zip(values, owners, strict=True) if owner in self.live]

    def op(self, op: ir.Op) -> None:
        if OPS[op.name].effect > Effect.READ or op.results[0] in self.live:
            super().op(op)

    def block(self, block: ir.Block) -> None:
        results = self.kept(block.results, block.results)
        copy = self.blocks[block] = ir.Block([ir.Value(value.type) for value in results])
        with self.b.inside(copy):
            self.body(block.body)
        self.bind(results, copy.results)

    def leave(self, jump: ir.Break) -> None:
        args = self.mapped(self.kept(jump.args, jump.target.results))
        self.b.leave(self.blocks[jump.target], args, self.value(jump.condition))

    def loop(self, loop: ir.Loop) -> None:
        slim = ir.Loop(self.kept(loop.args, loop.params), loop.loc)
        slim.params = tuple(self.kept(loop.params, loop.params))
        slim.nexts = tuple(self.kept(loop.nexts, loop.params))
        slim.body = loop.body
        super().loop(slim)
