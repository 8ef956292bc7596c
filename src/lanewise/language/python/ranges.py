"""`range`. Its loops and its arithmetic are exact up to the ends of 64-bit integers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from lanewise import ir
from lanewise.language.context import Context
from lanewise.language.dtypes.numbers import ONE_NUMBER, widened
from lanewise.language.python.iteration import IteratorType, has_next
from lanewise.language.registry import as_constant, attribute, conversion, overload
from lanewise.language.types import Type
from lanewise.language.values import Value, number


@dataclass(frozen=True, repr=False)
class RangeType(Type):
    """Parts: start, stop and step, in 64 bits whatever the type of the items."""

    item: ir.Type

    @property
    def leaves(self) -> tuple[ir.Type, ...]:
        return (widened(self.item),) * 3

    def unify(self, other: Type) -> Type | None:
        return RangeType(ir.I64) if isinstance(other, RangeType) else None

    def __repr__(self) -> str:
        return "a range"


RANGE = (RangeType,)


@dataclass(frozen=True, repr=False)
class _RangeIterator(IteratorType):
    """A range, and whether its induction variable has yet to wrap round."""

    item: ir.Type
    may_wrap: bool  # Steps of one meet the stop first.

    @property
    def leaves(self) -> tuple[ir.Type, ...]:
        return (*RangeType(self.item).leaves, ir.BOOL)

    def unify(self, other: Type) -> Type | None:
        if not isinstance(other, _RangeIterator) or self.leaves != other.leaves:
            return None
        item = self.item if self.item is other.item else ir.I64
        return _RangeIterator(item, self.may_wrap or other.may_wrap)

    def has_next(self, ctx: Context, iterator: Value) -> ir.Value:
        b = ctx.b
        i, stop, step, unwrapped = iterator.parts
        before_stop = b.op("select", b.op("lt", 0, step), b.op("lt", i, stop), b.op("lt", stop, i))
        return b.op("and", before_stop, unwrapped)

    def take(self, ctx: Context, iterator: Value) -> tuple[Value, Value]:
        b = ctx.b
        i, stop, step, _ = iterator.parts
        room_above = b.op("le", i, b.op("sub", i.type.max, step))
        room_below = b.op("le", b.op("sub", i.type.min, step), i)
        unwrapped = b.op("select", b.op("lt", 0, step), room_above, room_below)
        return number(b.cast(i, self.item)), Value(
            self, (b.op("add", i, step), stop, step, unwrapped if self.may_wrap else ir.TRUE)
        )


conversion(_RangeIterator, _RangeIterator)(lambda ctx, value, wanted: Value(wanted, value.parts))


@dataclass(frozen=True, repr=False)
class _Downwards(IteratorType):
    """A range with a step of one, reversed. Parts: what lies above the next item, and the start."""

    item: ir.Type

    @property
    def leaves(self) -> tuple[ir.Type, ...]:
        return (self.item,) * 2

    def has_next(self, ctx: Context, iterator: Value) -> ir.Value:
        above, start = iterator.parts
        return ctx.b.op("lt", start, above)

    def take(self, ctx: Context, iterator: Value) -> tuple[Value, Value]:
        above, start = iterator.parts
        item = ctx.b.op("sub", above, 1)
        return number(item), Value(self, (item, start))


@dataclass(frozen=True, repr=False)
class _Backwards(IteratorType):
    """Any range, reversed. Parts: the next item, the range's step, and how many items are left."""

    item: ir.Type

    @property
    def leaves(self) -> tuple[ir.Type, ...]:
        return (self.item, self.item, ir.U64)

    def has_next(self, ctx: Context, iterator: Value) -> ir.Value:
        return ctx.b.op("lt", 0, iterator.parts[2])

    def take(self, ctx: Context, iterator: Value) -> tuple[Value, Value]:
        item, step, left = iterator.parts
        rest = (ctx.b.op("sub", item, step), step, ctx.b.op("sub", left, 1))
        return number(item), Value(self, rest)


def _is_huge(b: ir.Builder, bound: ir.Value) -> ir.Value:
    """Whether an int64 cannot hold it."""
    widening = ir.made_by(bound, "cast")
    source = widening.args[0].type if widening else bound.type
    if bound.type is not ir.U64 or (source is not ir.U64 and widened(source) is ir.U64):
        return ir.FALSE
    return b.op("lt", ir.I64.max, bound)


def _item_type(b: ir.Builder, bounds: list[ir.Value]) -> ir.Type:
    signed = [bound for bound in bounds if widened(bound.type) is not ir.U64]
    if not signed:
        return ir.U64
    if all(isinstance(bound, ir.Const) and bound.value >= 0 for bound in signed) and any(
        isinstance(bound, ir.Const) and _is_huge(b, bound) is ir.TRUE for bound in bounds
    ):
        return ir.U64
    fits = all(bound.type.max <= ir.I32.max and not bound.type.is_float for bound in bounds)
    return ir.I32 if fits else ir.I64


@overload(range, on=ONE_NUMBER)
def _range(ctx: Context, *bounds: Value) -> Any:
    if len(bounds) > 3:
        return NotImplemented
    b = ctx.b
    # Floats are cut to integers, as in Numba, where math.ceil gives a float.
    given = [ctx.present(bound).scalar for bound in bounds]
    type = RangeType(_item_type(b, given))
    zero, one = (ir.const(type.leaves[0], n) for n in (0, 1))
    given = [zero, *given, one] if len(given) == 1 else [*given, one][:3]
    parts = [b.cast(bound, type.leaves[0]) for bound in given]
    ctx.require(b.op("ne", parts[2], 0), ValueError, "the step of a range cannot be zero")
    if type.item is ir.I64 and any(bound.type is ir.U64 for bound in given):
        # If both ends wrap round, as in `range(n, n + 4)`, the items wrap as sums would.
        start, stop, step = (_is_huge(b, bound) for bound in given)
        torn = b.op("select", start, b.op("le", 0, parts[1]), stop)
        message = "a range of signed and unsigned integers must fit in an int64"
        ctx.require(b.op("not", b.op("or", torn, step)), OverflowError, message)
    return Value(type, parts)


@as_constant.register(range)
def _range_constant(span: range, ctx: Context) -> Value:
    return ctx.apply(range, *map(ctx.constant, (span.start, span.stop, span.step)))


@conversion(RangeType, RangeType)
def _convert_range(ctx: Context, value: Value, wanted: RangeType) -> Value:
    return Value(wanted, [ctx.b.cast(part, wanted.leaves[0]) for part in value.parts])


@attribute(RangeType, None)
def _range_bound(ctx: Context, value: Value, name: str) -> Any:
    names = ("start", "stop", "step")
    return number(value.parts[names.index(name)]) if name in names else NotImplemented


def item_count(b: ir.Builder, value: Value, type: ir.Type) -> ir.Value:
    """Only a uint64 holds every count."""
    start, stop, step = value.parts
    up = b.op("lt", 0, step)
    low, high = b.op("select", up, start, stop), b.op("select", up, stop, start)
    gap = b.op("sub", b.cast(b.op("sub", high, low), ir.U64), 1)
    pace = b.cast(b.op("select", up, step, b.op("neg", step)), ir.U64)
    count = b.op("add", b.op("floordiv", gap, pace), 1)
    return b.op("select", b.op("lt", low, high), b.cast(count, type), 0)


@overload(len, on=RANGE)
def _range_length(ctx: Context, value: Value) -> Value:
    count = item_count(ctx.b, value, ir.I64)
    if value.type != RangeType(ir.I32):
        message = "the length of this range does not fit in an int64"
        ctx.require(ctx.b.op("le", 0, count), OverflowError, message)
    return number(count)


overload(bool, on=RANGE)(lambda ctx, value: number(has_next(ctx, _iterate_range(ctx, value))))


@overload(reversed, on=RANGE)
def _reverse_range(ctx: Context, value: Value) -> Value:
    b = ctx.b
    is_small = all(_is_huge(b, part) is ir.FALSE for part in value.parts)
    item = ir.I64 if is_small else ir.U64
    start, stop, step = (b.cast(part, item) for part in value.parts)
    before = b.op("sub", start, step)
    last = b.op("add", before, b.op("mul", item_count(b, value, item), step))
    # A plain range is the best loop, where its stop and its step cannot wrap round.
    is_tame = all(isinstance(part, ir.Const) and abs(part.value) < 2**62 for part in (start, step))
    if value.type == RangeType(ir.I32) or (is_small and is_tame):
        return _iterate_range(ctx, Value(RangeType(ir.I64), (last, before, b.op("neg", step))))
    if step is ir.const(item, 1):
        return Value(_Downwards(item), (stop, start))
    return Value(_Backwards(item), (last, step, item_count(b, value, ir.U64)))


def _iterate_range(ctx: Context, value: Value) -> Value:
    assert isinstance(value.type, RangeType)
    step = value.parts[2]
    may_wrap = not isinstance(step, ir.Const) or abs(step.value) != 1
    return Value(_RangeIterator(value.type.item, may_wrap), (*value.parts, ir.TRUE))


overload(iter, on=RANGE)(_iterate_range)
