"""`math.ceil` and its kin give floats, as in numba-cuda. These may stand where Python's would."""

from __future__ import annotations

import math

from lanewise import ir
from lanewise.ir.walk import breaks_by_target
from lanewise.language.context import Context
from lanewise.language.types import NumberType, TupleType
from lanewise.language.values import Value, make_tuple, number

_ROUNDINGS = ("floor", "ceil", "trunc")
_KEEP_WHOLE = "add sub mul neg abs min max select cast fmod copysign".split()


def _is_whole(value: ir.Value, body: list[ir.Statement]) -> bool:
    """Whether a float is made only of integers and rounded numbers, on every path."""
    pending, seen, unread = [value], set(), [body]
    arrivals: dict[ir.Value, list[ir.Value]] = {}
    while pending:
        value = pending.pop()
        if value in seen or not value.type.is_float or ir.made_by(value, *_ROUNDINGS):
            continue
        seen.add(value)
        if isinstance(value, ir.Const):
            if not value.value.is_integer():
                return False
        elif op := ir.made_by(value, *_KEEP_WHOLE):
            pending += op.args[:1] if op.name == "copysign" else op.args
        elif (call := ir.made_by(value, "call")) and call.callee.results:
            unread.append(call.callee.body)
            pending.append(call.callee.results[call.results.index(value)])
        else:
            while unread:
                arrivals |= _arrivals(unread.pop())
            if value not in arrivals:
                return False
            pending += arrivals[value]
    return True


def _arrivals(body: list[ir.Statement]) -> dict[ir.Value, list[ir.Value]]:
    """What each result of a block may be."""
    return {
        result: [jump.args[position] for jump in jumps]
        for block, jumps in breaks_by_target(body).items()
        for position, result in enumerate(block.results)
        if all(position < len(jump.args) for jump in jumps)
    }


def is_float(value: Value) -> bool:
    return isinstance(value.type, NumberType) and value.scalar.type.is_float


def as_whole(ctx: Context, value: Value) -> Value:
    """Makes an int64 of a float that is surely whole, in a tuple too, and leaves all else."""
    if isinstance(value.type, TupleType):
        items = [as_whole(ctx, item) for item in value.items]
        is_same = tuple(item.type for item in items) == value.type.items
        return value if is_same else make_tuple(items, is_list=value.type.is_list)
    if is_float(value) and _is_whole(value.scalar, ctx.b.root):
        # NaN becomes the least integer, which is in no bounds, and not 0.
        return number(ctx.b.cast(ctx.b.op("max", value.scalar, -math.inf), ir.I64))
    return value
