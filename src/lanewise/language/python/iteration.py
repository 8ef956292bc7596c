"""What `for` can go through. An iterator is a value, and taking an item gives the next iterator.

That is right while the iterator has one user. Before a second can see it, it moves into a box.
"""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.language.boxes import Reference
from lanewise.language.context import Context
from lanewise.language.python.tuples import pick
from lanewise.language.registry import overload
from lanewise.language.types import (
    ArrayType,
    Composite,
    OptionalType,
    TupleType,
    Type,
    none,
    unify_all,
)
from lanewise.language.values import Value, integer, make_tuple, number, split

_MAX_UNROLLED = 32  # A longer tuple gets a real loop, if its items have a common type.
_MAX_FIXED_ITEMS = 4096


class IteratorType(Type, ABC):
    @property
    def sources(self) -> Sequence[Type]:
        """The iterators that this one takes its items from."""
        return ()

    @property
    def is_private(self) -> bool:
        """Whether nothing else can tell that an item was taken."""
        return all(isinstance(s, IteratorType) and s.is_private for s in self.sources)

    @abstractmethod
    def has_next(self, ctx: Context, iterator: Value) -> ir.Value: ...

    @abstractmethod
    def take(self, ctx: Context, iterator: Value) -> tuple[Value, Value]:
        """The next item, and the iterator over the rest."""

    def __repr__(self) -> str:
        return "an iterator"


def has_next(ctx: Context, iterator: Value) -> ir.Value:
    assert isinstance(iterator.type, IteratorType)
    return iterator.type.has_next(ctx, iterator)


def take(ctx: Context, iterator: Value) -> tuple[Value, Value]:
    assert isinstance(iterator.type, IteratorType)
    return iterator.type.take(ctx, iterator)


overload(iter, on=(IteratorType,))(lambda ctx, iterator: iterator)


class _Shared(Reference, IteratorType):
    """An iterator that lies in a box."""

    is_private = False

    def content(self, ctx: Context) -> Value:
        return ctx.boxes.read(self.box, "the iterator")

    def has_next(self, ctx: Context, iterator: Value) -> ir.Value:
        return has_next(ctx, self.content(ctx))

    def take(self, ctx: Context, iterator: Value) -> tuple[Value, Value]:
        item, rest = take(ctx, self.content(ctx))
        ctx.boxes.variables[self.box] = rest
        return item, iterator


def share(ctx: Context, value: Value) -> Value:
    """The value with its iterators in boxes, so that its copies use them up together."""
    type = value.type
    if not _needs_box(type):
        return value
    if isinstance(type, TupleType):
        items = [share(ctx, item) for item in split(type.items, value.parts)]
        return Value(replace(type, items=tuple(i.type for i in items)), make_tuple(items).parts)
    if isinstance(type, OptionalType):
        inner = share(ctx, value.inner)
        return Value(OptionalType(inner.type), (value.parts[0], *inner.parts))
    box = ctx.boxes.new()
    ctx.boxes.variables[box] = value
    return Value(_Shared(box))


def _needs_box(type: Type) -> bool:
    if isinstance(type, TupleType):
        return any(map(_needs_box, type.items))
    if isinstance(type, OptionalType):
        return _needs_box(type.inner)
    return isinstance(type, IteratorType) and not isinstance(type, (_Shared, Stepped))


@dataclass(frozen=True, repr=False)
class Stepped(IteratorType, Composite):
    """An iterator that must run code to learn whether it has an item. Its state is all in boxes.

    `step` takes the operands, of which the last is the source. It gives `(item,)` or None.
    """

    step: Callable[..., Any]
    operands: tuple[Type, ...]
    is_private = False

    @property
    def sources(self) -> Sequence[Type]:
        source = self.operands[-1]
        return source.items if isinstance(source, TupleType) else (source,)

    def has_next(self, ctx: Context, iterator: Value) -> ir.Value:
        raise AssertionError("a stepped iterator is fetched first")

    def take(self, ctx: Context, iterator: Value) -> tuple[Value, Value]:
        raise AssertionError("a stepped iterator is fetched first")


def stepped(ctx: Context, step: Callable[..., Any], *operands: Value) -> Value:
    shared = [share(ctx, operand) for operand in operands]
    return Value(Stepped(step, tuple(value.type for value in shared)), make_tuple(shared).parts)


@dataclass(frozen=True, repr=False)
class _Fetched(IteratorType, Composite):
    """A stepped iterator, and what its step gave."""

    answer: Type
    rest: Type

    def has_next(self, ctx: Context, iterator: Value) -> ir.Value:
        if isinstance(self.answer, OptionalType):
            return iterator.parts[0]
        return ir.const(ir.BOOL, self.answer != none)

    def take(self, ctx: Context, iterator: Value) -> tuple[Value, Value]:
        answer, rest = split((self.answer, self.rest), iterator.parts)
        return answer.inner.items[0], rest


def fetch(ctx: Context, iterator: Value) -> Value:
    """The form of any iterator that `has_next` and `take` need, for one item."""
    if not isinstance(iterator.type, Stepped):
        return iterator
    answer = ctx.call(iterator.type.step, *split(iterator.type.operands, iterator.parts))
    return Value(_Fetched(answer.type, iterator.type), answer.parts + iterator.parts)


@dataclass(frozen=True, repr=False)
class _SequenceIterator(IteratorType):
    """A position, and a tuple or an array."""

    sequence: Type

    @property
    def leaves(self) -> tuple[ir.Type, ...]:
        return (ir.I64, *self.sequence.leaves)

    def has_next(self, ctx: Context, iterator: Value) -> ir.Value:
        if isinstance(self.sequence, TupleType) and not self.sequence.items:
            return ir.FALSE
        position, *parts = iterator.parts
        if isinstance(self.sequence, TupleType):
            return ctx.b.op("lt", position, len(self.sequence.items))
        return ctx.b.op("lt", position, ctx.apply(len, Value(self.sequence, parts)).scalar)

    def take(self, ctx: Context, iterator: Value) -> tuple[Value, Value]:
        position, *parts = iterator.parts
        sequence = Value(self.sequence, parts)
        if not isinstance(self.sequence, TupleType):
            item = ctx.apply(operator.getitem, sequence, number(position))
        elif isinstance(position, ir.Const):
            item = sequence.items[position.value]
        else:
            item = pick(ctx, sequence.items, position)
        return item, Value(self, (ctx.b.op("add", position, 1), *parts))


@dataclass(frozen=True, repr=False)
class _Unrolled(IteratorType):
    """The rest of a tuple. Its type changes with each item, so a loop over it is unrolled."""

    items: tuple[Type, ...]
    whole: Type  # If it is a list, this tells that the list must not grow.

    @property
    def leaves(self) -> tuple[ir.Type, ...]:
        return TupleType(self.items).leaves

    def has_next(self, ctx: Context, iterator: Value) -> ir.Value:
        return ir.const(ir.BOOL, bool(self.items))

    def take(self, ctx: Context, iterator: Value) -> tuple[Value, Value]:
        item, rest = split((self.items[0], _Unrolled(self.items[1:], self.whole)), iterator.parts)
        return item, rest

    def __repr__(self) -> str:
        return f"an iterator over {self.items}"


def unrolled(items: Value) -> Value:
    """An iterator over a tuple, whose items keep their own types and their constants."""
    return Value(_Unrolled(tuple(item.type for item in items.items), items.type), items.parts)


def is_unrolled(ctx: Context, type: Type) -> bool:
    if isinstance(type, _Shared):
        return is_unrolled(ctx, type.content(ctx).type)
    sources = type.sources if isinstance(type, IteratorType) else ()
    return isinstance(type, _Unrolled) or any(is_unrolled(ctx, source) for source in sources)


@overload(iter, on=((ArrayType, TupleType),))
def _iterate_sequence(ctx: Context, value: Value) -> Value:
    types = value.type.items if isinstance(value.type, TupleType) else ()
    if len(set(types)) > 1 and (len(types) <= _MAX_UNROLLED or not unify_all(types)):
        return unrolled(value)
    return Value(_SequenceIterator(value.type), (integer(0).scalar, *value.parts))


@overload(reversed, on=((ArrayType, TupleType),))
def _reverse_sequence(ctx: Context, value: Value) -> Value:
    return ctx.apply(iter, ctx.apply(operator.getitem, value, ctx.constant(slice(None, None, -1))))


@dataclass(frozen=True, repr=False)
class _Zip(IteratorType, Composite):
    inner: tuple[Type, ...]

    @property
    def sources(self) -> Sequence[Type]:
        return self.inner

    def has_next(self, ctx: Context, iterator: Value) -> ir.Value:
        answers = [has_next(ctx, inner) for inner in split(self.inner, iterator.parts)]
        return ctx.b.all(answers)

    def take(self, ctx: Context, iterator: Value) -> tuple[Value, Value]:
        taken = [take(ctx, inner) for inner in split(self.inner, iterator.parts)]
        items, rests = zip(*taken, strict=True)
        return make_tuple(items), Value(_Zip(tuple(r.type for r in rests)), make_tuple(rests).parts)


@overload(zip)
def _zip(ctx: Context, *iterables: Value, strict: Value | None = None) -> Value:
    if strict and strict.known("`strict`"):
        raise CompileError("`zip` with `strict=True` is not supported in kernels")
    iterators = [ctx.apply(iter, value) for value in iterables or [make_tuple([])]]
    *leading, last = types = tuple(iterator.type for iterator in iterators)
    # Python takes an item from each in turn, and those are lost if a later one has none.
    if isinstance(last, Stepped) or not _Zip(tuple(leading)).is_private:
        return stepped(ctx, _next_of_each, make_tuple(iterators))
    return Value(_Zip(types), make_tuple(iterators).parts)


def _next_of_each(iterators: Any) -> Any:
    for item in iterators[0]:
        if len(iterators) == 1:
            return ((item,),)
        others = _next_of_each(iterators[1:])
        return None if others is None else ((item, *others[0]),)
    return None


@dataclass(frozen=True, repr=False)
class _Counter(IteratorType):
    """Never ends; it wraps round as other arithmetic does."""

    item: ir.Type

    @property
    def leaves(self) -> tuple[ir.Type, ...]:
        return (self.item,)

    def has_next(self, ctx: Context, iterator: Value) -> ir.Value:
        return ir.TRUE

    def take(self, ctx: Context, iterator: Value) -> tuple[Value, Value]:
        (count,) = iterator.parts
        return number(count), Value(self, [ctx.b.op("add", count, 1)])


@overload(enumerate)
def _enumerate(ctx: Context, iterable: Value, start: Value | None = None) -> Value:
    first = ctx.present(start or integer(0)).scalar
    first = first if first.type is ir.U64 else ctx.b.cast(first, ir.I64)
    if isinstance(first, ir.Const) and first.value < 2**62:  # A bound helps range analysis.
        return ctx.apply(zip, ctx.apply(range, number(first), integer(ir.I64.max)), iterable)
    return ctx.apply(zip, Value(_Counter(first.type), [first]), iterable)


def fixed_items(ctx: Context, iterable: Value) -> list[Value]:
    """The items for `*iterable`. How many there are must be known at compile time."""
    iterable = ctx.present(iterable)
    if isinstance(iterable.type, TupleType):
        return iterable.items
    items: list[Value] = []
    iterator = fetch(ctx, ctx.apply(iter, iterable))
    while (more := has_next(ctx, iterator)) is ir.TRUE and len(items) < _MAX_FIXED_ITEMS:
        item, rest = take(ctx, iterator)
        items.append(share(ctx, item))
        iterator = fetch(ctx, rest)
    if more is not ir.FALSE:
        raise CompileError(
            f"expected a tuple, or up to {_MAX_FIXED_ITEMS} items whose number is known at "
            f"compile time, but {iterable} is neither"
        )
    return items


def unpack(ctx: Context, value: Value, count: int) -> list[Value]:
    """The targets' values in `a, b = value`."""
    value = ctx.present(value)
    if isinstance(value.type, ArrayType):
        length = ctx.apply(len, value).scalar
        message = f"cannot unpack {{0}} values into {count} variables"
        ctx.require(ctx.b.op("eq", length, count), ValueError, message, length)
        return [ctx.apply(operator.getitem, value, integer(i)) for i in range(count)]
    if isinstance(value.type, TupleType):
        if len(value.items) != count:
            raise CompileError(f"cannot unpack {len(value.items)} values into {count} variables")
        return value.items
    iterator = ctx.try_apply(iter, value)
    if iterator is None:
        raise CompileError(f"cannot unpack {value} into {count} variables")
    items: list[Value] = []
    while True:
        iterator = fetch(ctx, iterator)
        more, is_full = has_next(ctx, iterator), len(items) == count
        fits = ctx.b.op("not", more) if is_full else more
        message = f"cannot unpack {'more' if is_full else len(items)} values into {count} variables"
        if fits is ir.FALSE:
            raise CompileError(message)
        ctx.require(fits, ValueError, message)
        if is_full:
            return items
        item, iterator = take(ctx, iterator)
        items.append(item)
