"""What `for` can go through. An iterator is a value, and taking an item gives the next iterator."""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.language.context import Context
from lanewise.language.numbers import ONE_NUMBER, widened
from lanewise.language.registry import attribute, conversion, overload
from lanewise.language.tuples import pick
from lanewise.language.types import ArrayType, TupleType, Type
from lanewise.language.values import Value, integer, make_tuple, number, split


class IteratorType(Type, ABC):
    @abstractmethod
    def has_next(self, ctx: Context, iterator: Value) -> ir.Value: ...

    @abstractmethod
    def take(self, ctx: Context, iterator: Value) -> tuple[Value, Value]:
        """The next item, and the iterator over the rest."""


def has_next(ctx: Context, iterator: Value) -> ir.Value:
    assert isinstance(iterator.type, IteratorType)
    return iterator.type.has_next(ctx, iterator)


def take(ctx: Context, iterator: Value) -> tuple[Value, Value]:
    assert isinstance(iterator.type, IteratorType)
    return iterator.type.take(ctx, iterator)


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


@dataclass(frozen=True)
class _RangeIterator(IteratorType):
    """A range, and whether its counter has yet to wrap round."""

    item: ir.Type
    may_wrap: bool  # Steps of one meet the stop first.

    @property
    def leaves(self) -> tuple[ir.Type, ...]:
        return (*RangeType(self.item).leaves, ir.BOOL)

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


@overload(range, on=ONE_NUMBER)
def _range(ctx: Context, *bounds: Value) -> Any:
    if len(bounds) > 3:
        return NotImplemented
    # Floats are cut to integers, as in Numba, where math.ceil gives a float.
    given = [ctx.present(bound).scalar for bound in bounds]
    if all(widened(bound.type) is ir.U64 for bound in given):
        item = ir.U64
    elif all(bound.type.max <= ir.I32.max and not bound.type.is_float for bound in given):
        item = ir.I32
    else:
        item = ir.I64
    type = RangeType(item)
    parts = [ctx.b.cast(bound, type.leaves[0]) for bound in given]
    zero, one = (ir.const(type.leaves[0], n) for n in (0, 1))
    parts = [zero, *parts, one] if len(parts) == 1 else [*parts, one][:3]
    ctx.require(ctx.b.op("ne", parts[2], 0), ValueError, "the step of a range cannot be zero")
    return Value(type, parts)


@conversion(RangeType, RangeType)
def _convert_range(ctx: Context, value: Value, wanted: RangeType) -> Value:
    return Value(wanted, [ctx.b.cast(part, wanted.leaves[0]) for part in value.parts])


@attribute(RangeType, None)
def _range_bound(ctx: Context, value: Value, name: str) -> Any:
    names = ("start", "stop", "step")
    return number(value.parts[names.index(name)]) if name in names else NotImplemented


@overload(len, on=(RangeType,))
def _range_length(ctx: Context, value: Value) -> Value:
    b = ctx.b
    start, stop, step = value.parts
    up = b.op("lt", 0, step)
    low, high = b.op("select", up, start, stop), b.op("select", up, stop, start)
    gap = b.op("sub", b.cast(b.op("sub", high, low), ir.U64), 1)
    count = b.op(
        "add", b.op("floordiv", gap, b.cast(b.op("select", up, step, b.op("neg", step)), ir.U64)), 1
    )
    return number(b.op("select", b.op("lt", low, high), b.cast(count, ir.I64), 0))


@overload(reversed, on=(RangeType,))
def _reverse_range(ctx: Context, value: Value) -> Value:
    b = ctx.b
    start, _, step = (b.cast(part, ir.I64) for part in value.parts)
    before = b.op("sub", start, step)
    last = b.op("add", before, b.op("mul", _range_length(ctx, value).scalar, step))
    return Value(RangeType(ir.I64), (last, before, b.op("neg", step)))


@overload(reversed, on=((ArrayType, TupleType),))
def _reverse_sequence(ctx: Context, value: Value) -> Value:
    return ctx.apply(operator.getitem, value, ctx.constant(slice(None, None, -1)))


overload(iter, on=(IteratorType,))(lambda ctx, iterator: iterator)


@overload(iter, on=(RangeType,))
def _iterate_range(ctx: Context, value: Value) -> Value:
    assert isinstance(value.type, RangeType)
    step = value.parts[2]
    may_wrap = not isinstance(step, ir.Const) or abs(step.value) != 1
    return Value(_RangeIterator(value.type.item, may_wrap), (*value.parts, ir.TRUE))


@dataclass(frozen=True)
class _SequenceIterator(IteratorType):
    """A position, and a tuple or an array."""

    sequence: Type

    @property
    def leaves(self) -> tuple[ir.Type, ...]:
        return (ir.I64, *self.sequence.leaves)

    def has_next(self, ctx: Context, iterator: Value) -> ir.Value:
        if self.sequence == TupleType(()):
            return ir.FALSE
        position, *parts = iterator.parts
        return ctx.b.op("lt", position, ctx.apply(len, Value(self.sequence, parts)).scalar)

    def take(self, ctx: Context, iterator: Value) -> tuple[Value, Value]:
        position, *parts = iterator.parts
        sequence = Value(self.sequence, parts)
        if isinstance(self.sequence, TupleType):
            item = pick(ctx, sequence.items, position)
        else:
            item = ctx.apply(operator.getitem, sequence, number(position))
        return item, Value(self, (ctx.b.op("add", position, 1), *parts))


@overload(iter, on=((ArrayType, TupleType),))
def _iterate_sequence(ctx: Context, value: Value) -> Value:
    return Value(_SequenceIterator(value.type), (integer(0).scalar, *value.parts))


@dataclass(frozen=True)
class _Zip(IteratorType):
    inner: tuple[Type, ...]

    @property
    def leaves(self) -> tuple[ir.Type, ...]:
        return TupleType(self.inner).leaves

    def has_next(self, ctx: Context, iterator: Value) -> ir.Value:
        answers = [has_next(ctx, inner) for inner in split(self.inner, iterator.parts)]
        return reduce(partial(ctx.b.op, "and"), answers)

    def take(self, ctx: Context, iterator: Value) -> tuple[Value, Value]:
        items, rests = zip(
            *(take(ctx, inner) for inner in split(self.inner, iterator.parts)), strict=True
        )
        return make_tuple(items), Value(self, make_tuple(rests).parts)


@overload(zip)
def _zip(ctx: Context, first: Value, *others: Value) -> Value:
    iterators = [ctx.apply(iter, value) for value in (first, *others)]
    return Value(_Zip(tuple(i.type for i in iterators)), make_tuple(iterators).parts)


@overload(enumerate)
def _enumerate(ctx: Context, iterable: Value, start: Value | None = None) -> Value:
    counter = ctx.apply(range, start or integer(0), integer(ir.I64.max))
    return ctx.apply(zip, counter, iterable)


def unpack(ctx: Context, value: Value, count: int) -> list[Value]:
    """The targets' values in `a, b = value`."""
    value = ctx.present(value)
    if isinstance(value.type, ArrayType):
        length = ctx.apply(len, value).scalar
        message = f"cannot unpack {{0}} values into {count} variables"
        ctx.require(ctx.b.op("eq", length, count), ValueError, message, length)
        return [ctx.apply(operator.getitem, value, integer(i)) for i in range(count)]
    if not isinstance(value.type, TupleType):
        raise CompileError(f"cannot unpack {value} into {count} variables")
    if len(value.items) != count:
        raise CompileError(f"cannot unpack {len(value.items)} values into {count} variables")
    return value.items
