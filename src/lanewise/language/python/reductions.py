"""`min`, `max` and `sum` of several values or a tuple or a vector."""

from __future__ import annotations

import operator
from functools import partial, reduce
from typing import Any

import numpy as np

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.language.context import Context
from lanewise.language.dtypes.numbers import TWO_NUMBERS
from lanewise.language.ndarray.arrays import View
from lanewise.language.ndarray.traversal import fold
from lanewise.language.registry import Priority, overload
from lanewise.language.types import ArrayType, TupleType
from lanewise.language.values import Value, integer, number, static


def _extreme_of_many(function: Any, ctx: Context, first: Value, *others: Value) -> Any:
    if len(others) > 1:
        return reduce(partial(ctx.apply, function), others, first)
    if others:
        return NotImplemented
    if isinstance(first.type, ArrayType) and first.type.ndim == 1:
        skips_nan = first.type.dtype.dtype.kind not in "mM"  # As `min` of two does.
        return ctx.apply(getattr(np, "nan" * skips_nan + function.__name__), first)
    if not isinstance(first.type, TupleType):
        return NotImplemented
    if not first.items:
        raise CompileError(f"`{function.__name__}` of an empty tuple")
    return reduce(partial(ctx.apply, function), first.items)


def _extreme_of_two(name: str, ctx: Context, first: Value, second: Value) -> Value:
    x, y = (value.scalar for value in ctx.unified([first, second], "the arguments"))
    return number(ctx.b.op({"min": "and", "max": "or"}[name] if x.type is ir.BOOL else name, x, y))


for _builtin in (min, max):
    overload(_builtin, priority=Priority.HIGH)(partial(_extreme_of_many, _builtin))
    overload(_builtin, on=TWO_NUMBERS)(partial(_extreme_of_two, _builtin.__name__))


@overload(sum, on=((TupleType, ArrayType),))
def _sum(ctx: Context, items: Value, start: Value | None = None) -> Any:
    start = start or integer(0)
    if isinstance(items.type, TupleType):
        return reduce(partial(ctx.apply, operator.add), items.items, start)
    if View(items).type.ndim != 1:
        return NotImplemented
    return ctx.call(fold, static(operator.add), start, items)
