"""What tuples, lists, ranges and slices offer besides their items."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.language.context import Context
from lanewise.language.python.iteration import fixed_items
from lanewise.language.python.ranges import RangeType, item_count
from lanewise.language.python.tuples import as_index, clamped_slice, slice_bounds
from lanewise.language.types import NumberType, TupleType
from lanewise.language.values import NONE, Value, make_tuple, number

_MAX_REPEATED = 4096


def as_tuple(ctx: Context, items: Value | None = None, /) -> Value:
    return make_tuple(fixed_items(ctx, items) if items else [])


def as_list(ctx: Context, items: Value | None = None, /) -> Value:
    return make_tuple(as_tuple(ctx, items).items, is_list=True)


def repeated(ctx: Context, left: Value, right: Value, /) -> Any:
    items, times = (left, right) if isinstance(left.type, TupleType) else (right, left)
    assert isinstance(items.type, TupleType)
    if times.scalar.type.is_float:
        return NotImplemented
    count = max(times.known("how often a tuple or list is repeated"), 0) if items.items else 0
    if count * len(items.items) > _MAX_REPEATED:
        raise CompileError(f"`*` can make at most {_MAX_REPEATED} items; use cuda.local.array")
    return make_tuple(items.items * count, is_list=items.type.is_list)


def refuse_change(name: str, ctx: Context, /, *args: Value, **kwargs: Value) -> None:
    raise CompileError(
        f"a list cannot be changed in a kernel, as `{name}` would; use cuda.local.array"
    )


def in_range(ctx: Context, span: Value, wanted: Value, /) -> Any:
    if not isinstance(wanted.type, NumberType):
        return NotImplemented
    return ctx.call(_holds_float if wanted.scalar.type.is_float else _holds, span, wanted)


def _holds(span: Any, n: Any) -> Any:
    inside = span.start <= n < span.stop if span.step > 0 else span.stop < n <= span.start
    return inside and _distance(span, n) % np.uint64(abs(span.step)) == 0


def _holds_float(span: Any, x: Any) -> Any:
    if x != np.floor(x) or not -(2.0**63) <= x < 2.0**64:
        return False
    return _holds(span, np.int64(x)) if x < 0 else _holds(span, np.uint64(x))


def _distance(span: Any, n: Any) -> Any:
    start, here = np.uint64(span.start), np.uint64(n)
    return here - start if span.step > 0 else start - here


def range_count(ctx: Context, span: Value, wanted: Value, /) -> Value:
    return ctx.apply(int, ctx.apply(operator.contains, span, wanted))


def range_index(ctx: Context, span: Value, wanted: Value, /) -> Value:
    is_held = ctx.truth(ctx.apply(operator.contains, span, wanted))
    ctx.require(is_held, ValueError, "the number is not in the range")
    return ctx.call(_position, span, number(ctx.b.cast(wanted.scalar, span.parts[0].type)))


def _position(span: Any, n: Any) -> Any:
    return np.int64(_distance(span, n) // np.uint64(abs(span.step)))


def range_item(ctx: Context, span: Value, index: Value, /) -> Value:
    assert isinstance(span.type, RangeType)
    b, (start, _, step) = ctx.b, span.parts
    count, given = item_count(b, span, ir.U64), as_index(ctx, index)
    position = b.cast(index.scalar, ir.U64)
    position = b.op("select", b.op("lt", given, 0), b.op("add", position, count), position)
    # Counted from the end, a position before the start wraps round to the count or more.
    ctx.require(b.op("lt", position, count), IndexError, "range index out of range: {0}", given)
    item = b.op("add", start, b.op("mul", b.cast(position, step.type), step))
    return number(b.cast(item, span.type.item))


def cut_range(ctx: Context, span: Value, cut: Value, /) -> Value:
    return ctx.call(_cut_range, span, cut)


def _cut_range(span: Any, cut: Any) -> Any:
    first, last, pace = cut.indices(len(span))
    start, step = np.int64(span.start), np.int64(span.step)
    if abs(float(span.start)) + abs(float(span.step)) * max(first, last, abs(pace)) >= 2.0**63:
        raise OverflowError("a slice of this range may not fit in an int64")
    return range(start + first * step, start + last * step, step * pace)


def compare_ranges(compare: Any, ctx: Context, left: Value, right: Value, /) -> Value:
    counts = (number(item_count(ctx.b, span, ir.U64)) for span in (left, right))
    return ctx.apply(compare, ctx.call(_have_same_items, left, right, *counts), ctx.constant(True))


def _have_same_items(left: Any, right: Any, count: Any, other_count: Any) -> Any:
    return (
        count == other_count
        and (count == 0 or left.start == right.start)
        and (count <= 1 or left.step == right.step)
    )


def _bounds(cut: Value) -> list[Value]:
    return [number(bound) if bound else NONE for bound in slice_bounds(cut)]


def compare_slices(compare: Any, ctx: Context, left: Value, right: Value, /) -> Value:
    return ctx.apply(compare, make_tuple(_bounds(left)), make_tuple(_bounds(right)))


def slice_bound(name: str, ctx: Context, cut: Value) -> Value:
    return _bounds(cut)[("start", "stop", "step").index(name)]


def slice_indices(ctx: Context, cut: Value, length: Value, /) -> Value:
    extent = as_index(ctx, length)
    ctx.require(ctx.b.op("le", 0, extent), ValueError, "a length of {0} is negative", extent)
    return make_tuple(map(number, clamped_slice(ctx, extent, *slice_bounds(cut))[:3]))
