"""Removes operations, block results and loop parameters that nothing with an effect needs."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise import ir
from lanewise.ir.ops import OPS, Effect
from lanewise.ir.walk import walk
from lanewise.passes import driver
from lanewise.passes.catalogue import Pass

_EFFECTS = frozenset(name for name, info in OPS.items() if info.effect > Effect.READ)


def _live_values(function: ir.Function) -> set[ir.Value]:
    sources: dict[ir.Value, list[ir.Value]] = {}
    pending = list(function.results)
    for s in walk(function.body):
        if isinstance(s, ir.Op):
            if s.name in _EFFECTS:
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
    """It alone edits in place, since it runs so often. Give it what a pass has just made."""
    live = _live_values(function)

    def kept(values: Sequence[ir.Value], owners: Sequence[ir.Value]) -> tuple[ir.Value, ...]:
        return tuple([value for value, owner in zip(values, owners, strict=True) if owner in live])

    def sweep(body: list[ir.Statement]) -> None:
        before = len(body)
        body[:] = [
            s
            for s in body
            if not isinstance(s, ir.Op) or s.name in _EFFECTS or s.results[0] in live
        ]
        if len(body) < before:
            driver.count(Pass.DEAD_CODE)
        for s in body:
            if isinstance(s, ir.Break):
                s.args = kept(s.args, s.target.results)
            elif not isinstance(s, ir.Op):
                sweep(s.body)
                if isinstance(s, ir.Block):
                    s.results = kept(s.results, s.results)
                elif isinstance(s, ir.Loop):
                    s.args, s.nexts = kept(s.args, s.params), kept(s.nexts, s.params)
                    s.params = kept(s.params, s.params)

    sweep(function.body)
    return function
