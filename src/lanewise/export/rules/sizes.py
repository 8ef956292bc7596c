"""Sizes and their limits, in IR."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.language import types as t
from lanewise.language.context import Context
from lanewise.language.values import Value


def as_size(ctx: Context, value: Value, what: str) -> ir.Value:
    value = ctx.present(value)
    if not isinstance(value.type, t.NumberType) or value.scalar.type.is_float:
        hint = "; use // or int()" if isinstance(value.type, t.NumberType) else ""
        raise CompileError(f"{what} must be an integer, not {value}{hint}")
    x = value.scalar
    return ctx.b.cast(ctx.b.op("min", x, ir.I64.max) if x.type is ir.U64 else x, ir.I64)


def as_sizes(ctx: Context, shape: Value, what: str) -> list[ir.Value]:
    items = shape.items if isinstance(shape.type, t.TupleType) else [shape]
    return [as_size(ctx, item, f"each size of {what}") for item in items]


def between(b: ir.Builder, value: ir.Value, least: int, most: int) -> ir.Value:
    return b.op("and", b.op("le", least, value), b.op("le", value, most))


def rough_product(b: ir.Builder, factors: Sequence[ir.Value]) -> ir.Value:
    """In floats, which cannot overflow."""
    return reduce(partial(b.op, "mul"), [b.cast(factor, ir.F64) for factor in factors])


def ceiling_ratio(b: ir.Builder, count: ir.Value, each: ir.Value | int) -> ir.Value:
    """For a count of 0 or more."""
    return b.op("add", b.op("floordiv", b.op("sub", count, 1), each), 1)
