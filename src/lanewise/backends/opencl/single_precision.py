"""Computes a kernel's float64 values in float32, where that provably gives the same results.

Each value is replaced by its nearest float32. For an *exact* value that loses nothing. One
arithmetic operation on exact values rounds the same in one step as by way of a float64, but its
result is not exact: it can be stored or passed along, and takes part in no more arithmetic.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from itertools import product

import numpy as np

from lanewise import ir
from lanewise.ir.ops import COMPARISONS
from lanewise.ir.walk import operands, operations, walk
from lanewise.passes.analysis.flow import copies, reachable
from lanewise.passes.analysis.intervals import range_of

_PICKING = ("select", "neg", "abs", "min", "max", "copysign")  # They commute with rounding.
_WHOLE = ("floor", "ceil", "trunc", "rint")


def obstacle(kernel: ir.Function, divides_exactly: bool) -> ir.Op | None:
    """The first operation that needs real float64s. Integers must carry their ranges."""
    rounding = ("add", "sub", "mul", *(("div", "sqrt") if divides_exactly else ()))
    inexact = _inexact(kernel)
    for op in operations(kernel.body):
        if all(v.type is not ir.F64 for v in (*op.args, *op.results)):
            continue
        rounded = [arg for arg in op.args if arg in inexact]
        if op.name == "cast" and op.args[0].type is not ir.F64:
            is_same = _has_at_most(53, op.args[0])
        elif op.name in _PICKING or (op.name == "cast" and op.results[0].type is ir.F32):
            is_same = True
        elif op.name in COMPARISONS:
            is_same = all(isinstance(arg, ir.Const) for arg in rounded)
        elif op.name == "fma":
            is_same = not rounded and any(map(_is_power_of_two, op.args[:2]))
        else:
            is_same = not rounded and op.name in (*rounding, *_WHOLE, "cast", "print")
        if not is_same:
            return op
    return None


def _inexact(kernel: ir.Function) -> set[ir.Value]:
    statements = walk(kernel.body)
    used = {value for s in statements for value in operands(s) if value.type is ir.F64}
    pending = [v for v in used if v in kernel.params or (isinstance(v, ir.Const) and _moves(v))]
    followers: dict[ir.Value, list[ir.Value]] = {}
    for s in statements:
        is_picking = isinstance(s, ir.Op) and s.name in _PICKING
        for target, source in product(s.results, operands(s)) if is_picking else copies(s):
            followers.setdefault(source, []).append(target)
        if isinstance(s, ir.Op) and s.name not in (*_PICKING, *_WHOLE):
            widens = s.name == "cast" and _has_at_most(24, s.args[0])
            pending += [] if widens else [value for value in s.results if value.type is ir.F64]
    return reachable(pending, lambda value: followers.get(value, ()))


def _moves(constant: ir.Const) -> bool:
    """Whether rounding to float32 changes it."""
    return bool(abs(ir.const(ir.F32, constant.value).value - constant.value) > 0)


def _has_at_most(digits: int, value: ir.Value) -> bool:
    return not value.type.is_integer or all(abs(end) <= 2**digits for end in range_of(value))


def _is_power_of_two(value: ir.Value) -> bool:
    return isinstance(value, ir.Const) and abs(math.frexp(value.value)[0]) == 0.5


def in_float32(kernel: ir.Function) -> ir.Function:
    """For a kernel without an obstacle."""
    params = [_narrowed(param) for param in kernel.params]
    rewriter = _Narrower()
    rewriter.bind(kernel.params, params)
    copy = rewriter.run(kernel)
    copy.params = tuple(params)
    return copy


def _narrowed(value: ir.Value) -> ir.Value:
    return ir.Value(ir.F32, value.name) if value.type is ir.F64 else value


class _Narrower(ir.Rewriter):
    def value(self, value: ir.Value) -> ir.Value:
        if isinstance(value, ir.Const) and value.type is ir.F64:
            return ir.const(ir.F32, value.value)
        return super().value(value)

    def mapped(self, values: Iterable[ir.Value]) -> list[ir.Value]:
        return [self.value(value) for value in values]

    def block(self, block: ir.Block) -> None:
        results = [ir.Value(_narrowed(value).type, value.name) for value in block.results]
        copy = self.blocks[block] = ir.Block(results)
        with self.b.inside(copy):
            self.body(block.body)
        self.bind(block.results, results)

    def op(self, op: ir.Op) -> None:
        args, types = self.mapped(op.args), [_narrowed(value).type for value in op.results]
        moved = [v for v in op.args if isinstance(v, ir.Const) and v.type is ir.F64 and _moves(v)]
        results: Sequence[ir.Value]
        if op.name in COMPARISONS and moved:
            results = [self._compare(op, moved[0])]
        elif op.name == "cast" and args[0].type is types[0]:
            results = args
        else:
            results = self.b.emit(op.name, args, types, op.attr)
        self.bind(op.results, results)

    def _compare(self, op: ir.Op, constant: ir.Const) -> ir.Value:
        """No float32 equals the constant, so `x < c` means `x <=` the last one below it."""
        if op.name in ("eq", "ne"):
            return ir.const(ir.BOOL, op.name == "ne")
        is_upper = constant is op.args[1]
        bound = ir.const(ir.F32, constant.value).value
        if (bound > constant.value) == is_upper:
            away = np.float32(-math.inf if is_upper else math.inf)
            bound = float(np.nextafter(np.float32(bound), away))
        x = self.value(op.args[not is_upper])
        return self.b.op("le", x, bound) if is_upper else self.b.op("le", bound, x)
