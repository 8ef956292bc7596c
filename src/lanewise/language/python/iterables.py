"""Python's functions over any iterable: `next`, `map`, `filter`, `sum`, `min` and the like."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.language.context import Context
from lanewise.language.dtypes.strings import StringType
from lanewise.language.ndarray.traversal import fold
from lanewise.language.python.iteration import IteratorType, Stepped, has_next, stepped, take
from lanewise.language.types import (
    ArrayType,
    Composite,
    OptionalType,
    StaticType,
    TupleType,
    Type,
    none,
)
from lanewise.language.values import NONE, Value, integer, make_tuple, split, static, zero


def next_item(ctx: Context, iterator: Value, default: Value | None = None, /) -> Value:
    return ctx.call(_next_or, iterator, default) if default else ctx.call(_next, iterator)


def _next(iterator: Any) -> Any:
    for item in iterator:
        return item
    raise StopIteration


def _next_or(iterator: Any, default: Any) -> Any:
    for item in iterator:
        return item
    return default


@dataclass(frozen=True, repr=False)
class _Map(IteratorType, Composite):
    """A function, and an iterator over its arguments."""

    function: Type
    arguments: Type
    is_private = False  # The function may do anything.

    @property
    def sources(self) -> Sequence[Type]:
        return (self.arguments,)

    def has_next(self, ctx: Context, iterator: Value) -> ir.Value:
        return has_next(ctx, split((self.function, self.arguments), iterator.parts)[1])

    def take(self, ctx: Context, iterator: Value) -> tuple[Value, Value]:
        function, arguments = split((self.function, self.arguments), iterator.parts)
        row, rest = take(ctx, arguments)
        item = ctx.invoke(function, *row.items)
        return item, Value(_Map(self.function, rest.type), function.parts + rest.parts)


def mapped(ctx: Context, function: Value, first: Value, /, *others: Value) -> Value:
    rows = ctx.apply(zip, first, *others)
    if isinstance(rows.type, Stepped):
        return stepped(ctx, _next_mapped, function, rows)
    return Value(_Map(function.type, rows.type), function.parts + rows.parts)


def _next_mapped(function: Any, rows: Any) -> Any:
    for row in rows:
        return (function(*row),)
    return None


def filtered(ctx: Context, accepts: Value, iterable: Value, /) -> Value:
    return stepped(ctx, _next_accepted, accepts, ctx.apply(iter, iterable))


def _next_accepted(accepts: Any, iterator: Any) -> Any:
    for item in iterator:
        if item if accepts is None else accepts(item):
            return (item,)
    return None


def total(ctx: Context, items: Value, /, start: Value | None = None) -> Any:
    is_weak = ctx.has_weak_literals and not start
    start, add = start or integer(0), static(operator.add)
    if isinstance(items.type, ArrayType):
        if is_weak and items.type.dtype.dtype.kind in "fc":
            start = zero(items.type.dtype)
        return ctx.call(fold, add, start, items) if items.type.ndim == 1 else NotImplemented
    if isinstance(items.type, OptionalType):
        return NotImplemented
    return _combined(ctx, operator.add, items, start)


def product(ctx: Context, iterable: Value, *, start: Value | None = None) -> Value:
    return _combined(ctx, operator.mul, iterable, start or integer(1))


def _combined(ctx: Context, combine: Any, items: Value, start: Value) -> Value:
    if isinstance(items.type, TupleType):
        return reduce(partial(ctx.apply, combine), items.items, start)
    return ctx.call(_fold, static(combine), items, start)


def reduced(ctx: Context, combine: Value, items: Value, /, initial: Value | None = None) -> Value:
    if initial:
        return ctx.call(_fold, combine, items, initial)
    return ctx.call(_fold_from_first, combine, ctx.apply(iter, items))


def _fold(combine: Any, items: Any, result: Any) -> Any:
    for item in items:
        result = combine(result, item)
    return result


def _fold_from_first(combine: Any, iterator: Any) -> Any:
    for first in iterator:
        return _fold(combine, iterator, first)
    raise TypeError("reduce() of an empty iterable needs an initial value")


def extreme(
    builtin: Any,
    ctx: Context,
    first: Value,
    /,
    *others: Value,
    key: Value = NONE,
    default: Value | None = None,
) -> Any:
    is_plain = key.type == none and not default
    if is_plain and len(others) > 1:
        return reduce(partial(ctx.apply, builtin), others, first)
    if is_plain and not others and isinstance(first.type, TupleType):
        if not first.items:
            raise CompileError(f"`{builtin.__name__}` of an empty tuple")
        return reduce(partial(ctx.apply, builtin), first.items)
    if is_plain and not others and isinstance(first.type, ArrayType) and first.type.ndim == 1:
        skips_nan = first.type.dtype.dtype.kind not in "mM"  # As `min` of two does.
        return ctx.apply(getattr(np, "nan" * skips_nan + builtin.__name__), first)
    is_comparable = isinstance(first.type, (TupleType, StaticType, StringType))
    if others and (default or (is_plain and not is_comparable)):
        return NotImplemented
    if not others and is_plain and isinstance(first.type, (ArrayType, OptionalType)):
        return NotImplemented
    items = make_tuple([first, *others]) if others else first
    if others and key.type == none:  # They are tuples or texts, which only compare.
        key = static(_itself)
    beats = static(operator.lt if builtin is min else operator.gt)
    defaults = make_tuple([default] if default else [])
    return ctx.call(_extreme, static(builtin), beats, ctx.apply(iter, items), key, defaults)


def _itself(item: Any) -> Any:
    return item


def _extreme(builtin: Any, beats: Any, iterator: Any, key: Any, defaults: Any) -> Any:
    for best in iterator:
        if key is None:
            return _fold(builtin, iterator, best)
        record = key(best)
        for item in iterator:
            score = key(item)
            if beats(score, record):
                best, record = item, score
        return best
    if defaults:
        return defaults[0]
    raise ValueError("an empty iterable has no minimum or maximum")


def any_item(ctx: Context, items: Value, /) -> Value:
    return ctx.call(_meets, items, ctx.constant(True))


def every_item(ctx: Context, items: Value, /) -> Value:
    return ctx.apply(operator.not_, ctx.call(_meets, items, ctx.constant(False)))


def _meets(items: Any, truth: Any) -> Any:
    for item in items:  # noqa: SIM110
        if bool(item) == truth:
            return True
    return False


def has_item(ctx: Context, items: Value, wanted: Value, /) -> Value:
    return ctx.call(_has_item, items, wanted)


def _has_item(items: Any, wanted: Any) -> Any:
    for item in items:  # noqa: SIM110
        if item == wanted:
            return True
    return False


def count(ctx: Context, items: Value, wanted: Value, /) -> Value:
    return ctx.call(_count, items, wanted)


def _count(items: Any, wanted: Any) -> Any:
    found = 0
    for item in items:
        if item == wanted:
            found += 1
    return found


def index(
    ctx: Context, items: Value, wanted: Value, start: Value = NONE, stop: Value = NONE, /
) -> Value:
    if start.type == stop.type == none:
        return ctx.call(_index, items, wanted, integer(0), integer(ir.I64.max))
    if not isinstance(items.type, TupleType):
        raise CompileError("`indexOf` takes an iterable and an item")
    indices = ctx.attribute(ctx.apply(slice, start, stop), "indices")
    return ctx.call(_index, items, wanted, *ctx.invoke(indices, ctx.apply(len, items)).items[:2])


def _index(items: Any, wanted: Any, start: Any, stop: Any) -> Any:
    for position, item in enumerate(items):
        if start <= position < stop and item == wanted:
            return position
    if start >= 0:  # Always; the return below gives a type to the result for an empty tuple.
        raise ValueError("the item is not in the sequence")
    return 0
