"""Does in float32 the float64 work that gives the same result there.

A Python number makes `x > 0` or `out[i] = 0.5 * x` work in float64, in half as many lanes. A value
is *exact* if it is sure to equal a float32. One arithmetic operation on exact values rounds the
same in one step as by way of a float64, so it is demoted if its result is only ever rounded.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from lanewise import ir
from lanewise.ir.walk import operands, walk
from lanewise.passes import driver
from lanewise.passes.analysis.flow import copies, reachable
from lanewise.passes.catalogue import Pass
from lanewise.passes.transforms.simplify import tidy

_PICKING = frozenset({"select", "neg", "abs", "copysign"})  # They commute with rounding.
_KEEPING_EXACT = _PICKING | {"min", "max", "floor", "ceil", "trunc", "rint"}
_ROUNDING_ONCE = frozenset({"add", "sub", "mul", "div", "sqrt"})
_ORDINARY = 2.0**-100, 2.0**100  # Constants between these have normal float32s on both sides.


def demote(kernel: ir.Function) -> ir.Function:
    return ir.rewrite_all(kernel, _demote)


def _demote(function: ir.Function) -> ir.Function:
    statements = walk(function.body)
    ops = [s for s in statements if isinstance(s, ir.Op)]
    if not any(_is_cast(op, ir.F32, ir.F64) or _is_cast(op, ir.F64, ir.F32) for op in ops):
        return function
    inexact = _inexact(function, statements)
    read_whole = _read_whole(function, statements)
    merged = {copy for s in statements for copy, _ in copies(s) if copy.type is ir.F64}
    demoted = merged - (inexact & read_whole)
    for op in ops:
        if op.results and _may_be_demoted(op, inexact, read_whole):
            demoted.add(op.results[0])
    if not demoted:
        return function
    driver.count(Pass.DEMOTION)
    return tidy(_Demoter(demoted).run(function))


def _is_cast(op: ir.Op, source: ir.Type, result: ir.Type) -> bool:
    return op.name == "cast" and op.args[0].type is source and op.results[0].type is result


def _widens_exactly(op: ir.Op) -> bool:
    return op.name == "cast" and (op.args[0].type is ir.F32 or op.args[0].type.bits <= 16)


def _doubles(values: Sequence[ir.Value]) -> list[ir.Value]:
    return [value for value in values if value.type is ir.F64]


def _flows(s: ir.Statement, names: frozenset[str]) -> Iterator[tuple[ir.Value, ir.Value]]:
    """Each float64 that the statement copies or makes by one of `names`, with each source."""
    if isinstance(s, ir.Op) and s.name in names:
        return ((s.results[0], arg) for arg in _doubles(s.args))
    return (pair for pair in copies(s) if pair[0].type is ir.F64)


def _inexact(function: ir.Function, statements: Sequence[ir.Statement]) -> set[ir.Value]:
    found = _doubles(function.params)
    followers: dict[ir.Value, list[ir.Value]] = {}
    for s in statements:
        constants = (v for v in _doubles(operands(s)) if isinstance(v, ir.Const))
        found += (c for c in constants if abs(ir.const(ir.F32, c.value).value - c.value) > 0)
        if isinstance(s, ir.Op) and s.name not in _KEEPING_EXACT and not _widens_exactly(s):
            found += _doubles(s.results)
        for follower, source in _flows(s, _KEEPING_EXACT):
            followers.setdefault(source, []).append(follower)
    return reachable(found, lambda value: followers.get(value, ()))


def _read_whole(function: ir.Function, statements: Sequence[ir.Statement]) -> set[ir.Value]:
    """The float64s that are not only rounded."""
    found = _doubles(function.results)
    sources: dict[ir.Value, list[ir.Value]] = {}
    for s in statements:
        if isinstance(s, ir.Op) and s.name not in _PICKING and not _is_cast(s, ir.F64, ir.F32):
            found += _doubles(s.args)
        for follower, source in _flows(s, _PICKING):
            sources.setdefault(follower, []).append(source)
    return reachable(found, lambda value: sources.get(value, ()))


def _may_be_demoted(op: ir.Op, inexact: set[ir.Value], read_whole: set[ir.Value]) -> bool:
    if not op.args or op.args[-1].type is not ir.F64:
        return False
    rounded = inexact.intersection(op.args)
    if op.name in ("lt", "le"):
        return len(rounded) < 2 and all(map(_is_ordinary_constant, rounded))
    is_only_rounded = op.results[0] not in read_whole
    if rounded:
        return op.name in _PICKING and is_only_rounded
    if op.name == "fma":  # Its product is exact if a factor is a power of two.
        factors = [arg.value for arg in op.args[:2] if isinstance(arg, ir.Const)]
        return is_only_rounded and any(abs(math.frexp(factor)[0]) == 0.5 for factor in factors)
    if op.name in _ROUNDING_ONCE:
        return is_only_rounded
    return op.name in _KEEPING_EXACT or op.name in ("eq", "ne")


def _is_ordinary_constant(value: ir.Value) -> bool:
    return isinstance(value, ir.Const) and _ORDINARY[0] < abs(value.value) < _ORDINARY[1]


class _Demoter(ir.Rewriter):
    """A demoted value is widened again, which folds away wherever it is rounded."""

    def __init__(self, demoted: set[ir.Value]) -> None:
        super().__init__()
        self.demoted = demoted

    def rounded(self, value: ir.Value) -> ir.Value:
        if value.type is not ir.F64:
            return value
        is_widened = value.op and _widens_exactly(value.op)
        return self.b.cast(value.op.args[0] if value.op and is_widened else value, ir.F32)

    def passed(self, values: Sequence[ir.Value], to: Sequence[ir.Value]) -> list[ir.Value]:
        pairs = zip(self.mapped(values), to, strict=True)
        return [self.rounded(value) if copy in self.demoted else value for value, copy in pairs]

    def bind(self, old: Sequence[ir.Value], new: Sequence[ir.Value]) -> None:
        pairs = zip(old, new, strict=True)
        super().bind(old, [self.b.cast(after, before.type) for before, after in pairs])

    def op(self, op: ir.Op) -> None:
        if not op.results or op.results[0] not in self.demoted:
            super().op(op)
            return
        args = list(map(self.rounded, self.mapped(op.args)))
        if op.name in ("lt", "le"):
            # No float32 lies between a constant and its neighbours, so the test takes one of those.
            for side, arg in enumerate(op.args):
                if isinstance(arg, ir.Const):
                    args[side] = _neighbour(arg.value, upwards=(op.name == "lt") == bool(side))
        self.bind(op.results, [self.b.op(op.name, *args)])

    def block(self, block: ir.Block) -> None:
        types = [ir.F32 if value in self.demoted else value.type for value in block.results]
        copy = self.blocks[block] = ir.Block(list(map(ir.Value, types)))
        with self.b.inside(copy):
            self.body(block.body)
        self.bind(block.results, copy.results)

    def leave(self, jump: ir.Break) -> None:
        args = self.passed(jump.args, jump.target.results)
        self.b.leave(self.blocks[jump.target], args, self.value(jump.condition))

    def loop(self, loop: ir.Loop) -> None:
        copy = ir.Loop(self.passed(loop.args, loop.params), self.b.loc)
        with self.b.inside(copy):
            self.bind(loop.params, copy.params)
            self.body(loop.body)
            if not self.b.ended:
                copy.nexts = tuple(self.passed(loop.nexts, loop.params))


def _neighbour(number: float, upwards: bool) -> ir.Const:
    """The number itself if it is a float32, and else the next one in that direction."""
    nearest = ir.const(ir.F32, number)
    if not (nearest.value < number if upwards else nearest.value > number):
        return nearest
    end = np.float32(math.inf if upwards else -math.inf)
    return ir.const(ir.F32, float(np.nextafter(np.float32(nearest.value), end)))
