"""Tuples and slices. A list in a kernel is a tuple too: it cannot change."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.language import classes
from lanewise.language.context import Context
from lanewise.language.dtypes.whole_numbers import as_whole, is_float
from lanewise.language.python.statics import boolean
from lanewise.language.registry import as_constant, attribute, conversion, overload
from lanewise.language.types import NumberType, TupleType, Type, none
from lanewise.language.values import NONE, Mismatch, NotConstant, Value, integer, make_tuple, number

TUPLE, TWO_TUPLES = (TupleType,), (TupleType, TupleType)


@dataclass(frozen=True, repr=False)
class SliceType(Type):
    """Has a part for each of start, stop and step that is given."""

    given: tuple[bool, ...]

    @property
    def leaves(self) -> tuple[ir.Type, ...]:
        return (ir.I64,) * sum(self.given)

    def __repr__(self) -> str:
        return "a slice"


def slice_bounds(value: Value) -> list[ir.Value | None]:
    assert isinstance(value.type, SliceType)
    parts = iter(value.parts)
    return [next(parts) if given else None for given in value.type.given]


def clamped_slice(
    ctx: Context, extent: ir.Value, *bounds: ir.Value | None
) -> tuple[ir.Value, ir.Value, ir.Value, ir.Value]:
    """What `slice.indices` gives, and whether the step is negative."""
    b, (start, stop, step) = ctx.b, bounds
    step = step or integer(1).scalar
    ctx.require(b.op("ne", step, 0), ValueError, "a slice's step cannot be zero")
    backwards = b.op("lt", step, 0)
    low = b.op("select", backwards, -1, 0, type=ir.I64)
    high = b.op("add", extent, low)

    def clamp(bound: ir.Value | None, forward: ir.Value, backward: ir.Value) -> ir.Value:
        if bound is None:
            return b.op("select", backwards, backward, forward)
        return b.op("min", b.op("max", b.op("wrap", bound, extent), low), high)

    return clamp(start, low, high), clamp(stop, high, low), step, backwards


def as_index(ctx: Context, value: Value) -> ir.Value:
    """An i64. An unsigned number too large for one stays too large to be in bounds."""
    value = ctx.present(value)
    if (cls := value.type.cls) and not issubclass(cls, int) and classes.defines(cls, "__index__"):
        value = ctx.apply(operator.index, value)
    value = value.bare
    if not isinstance(value.type, NumberType) or not value.scalar.type.is_integer:
        hint = "; convert it with int()" if is_float(value) else ""
        raise Mismatch(f"an index must be an integer, but {value} is not one{hint}")
    x = value.scalar
    return ctx.b.cast(ctx.b.op("min", x, ir.I64.max) if x.type is ir.U64 else x, ir.I64)


@overload(slice)
def _slice(ctx: Context, *bounds: Value) -> Any:
    if not 1 <= len(bounds) <= 3:
        return NotImplemented
    whole = [ctx.apply(int, bound) if is_float(bound) else bound for bound in bounds]  # As Numba.
    padded = [NONE, *whole, NONE] if len(whole) == 1 else [*whole, NONE][:3]
    given = tuple(bound.type != none for bound in padded)
    return Value(SliceType(given), [as_index(ctx, bound) for bound in padded if bound.type != none])


@as_constant.register(slice)
def _slice_constant(cut: slice, ctx: Context) -> Value:
    return ctx.apply(slice, *map(ctx.constant, (cut.start, cut.stop, cut.step)))


@as_constant.register(tuple)
@as_constant.register(list)
@as_constant.register(frozenset)
def _tuple_constant(items: Iterable[Any], ctx: Context) -> Value:
    _, frozen = ctx.pinned(id(items), lambda: (items, tuple(items)))
    fields = getattr(items, "__match_args__", ())  # As `sys.float_info` has.
    return make_tuple(map(ctx.constant, frozen), fields, isinstance(items, list))


@conversion(TupleType, TupleType)
def _convert(ctx: Context, value: Value, wanted: TupleType) -> Any:
    if len(value.items) != len(wanted.items):
        return NotImplemented
    items = make_tuple(map(ctx.convert, value.items, wanted.items))
    return Value(wanted, items.parts)


@attribute(TupleType, None)
def _field(ctx: Context, value: Value, name: str) -> Any:
    assert isinstance(value.type, TupleType)
    fields = value.type.fields
    return value.items[fields.index(name)] if name in fields else NotImplemented


overload(len, on=TUPLE)(lambda ctx, value: integer(len(value.items)))
overload(bool, on=TUPLE)(lambda ctx, value: boolean(bool(value.items)))


def _is_list(value: Value) -> bool:
    return isinstance(value.type, TupleType) and value.type.is_list


@overload(operator.add, on=TWO_TUPLES)
def _join(ctx: Context, left: Value, right: Value) -> Value:
    return make_tuple(left.items + right.items, is_list=_is_list(left))


@overload(operator.getitem, on=(TupleType, SliceType))
def _cut(ctx: Context, value: Value, cut: Value) -> Value:
    bounds: list[Any] = [
        bound and number(bound).known("a slice of a tuple") for bound in slice_bounds(cut)
    ]
    if bounds[2] == 0:
        raise CompileError("a slice's step cannot be zero")
    return make_tuple(value.items[slice(*bounds)], is_list=_is_list(value))


@overload(operator.getitem, on=(TupleType, NumberType))
def _item(ctx: Context, value: Value, index: Value) -> Value:
    b, items, index = ctx.b, value.items, as_whole(ctx, index)
    given = b.cast(index.scalar, ir.I64) if index.scalar.type is ir.BOOL else as_index(ctx, index)
    if isinstance(given, ir.Const) and -len(items) <= given.value < len(items):
        return items[int(given.value)]
    if isinstance(given, ir.Const) or not items:
        raise Mismatch(f"the index is out of range for a tuple of {len(items)} items")
    position = b.op("wrap", given, len(items))
    if ctx.options.reports_stray_indices:
        message = f"tuple index out of range: {{0}}, for {len(items)} items"
        fault = ir.Fault(IndexError, message, ctx.user_location)
        ctx.check(b.op("in_bounds", position, len(items)), fault, (given,))
    return pick(ctx, items, position)


def pick(ctx: Context, items: list[Value], position: ir.Value) -> Value:
    """The item at a position that is known only at run time; zero if there is none."""
    try:
        items = ctx.unified(items, "to be indexed at run time, a tuple's items")
    except CompileError as error:
        raise NotConstant(error._reason) from None
    result = Value(items[0].type, [ir.const(part.type, 0) for part in items[0].parts])
    for candidate, item in enumerate(items):
        result = ctx.select(ctx.b.op("eq", position, candidate), item, result)
    return result


@overload(operator.setitem, on=TUPLE)
def _set_item(ctx: Context, value: Value, index: Value, item: Value) -> None:
    raise CompileError("a tuple or list cannot be changed in a kernel; use cuda.local.array")


def _all(ctx: Context, answers: Iterable[Value]) -> Value:
    return number(ctx.b.all(map(ctx.truth, answers)))


def _any(ctx: Context, answers: Iterable[Value]) -> Value:
    return number(ctx.b.any(map(ctx.truth, answers)))


overload(all, on=TUPLE)(lambda ctx, value: _all(ctx, value.items))
overload(any, on=TUPLE)(lambda ctx, value: _any(ctx, value.items))


@overload(operator.contains, on=TUPLE)
def _contains(ctx: Context, value: Value, wanted: Value) -> Value:
    return _any(ctx, [ctx.apply(operator.eq, item, wanted) for item in value.items])


@overload(operator.eq, on=TWO_TUPLES)
def _equal(ctx: Context, left: Value, right: Value) -> Value:
    if len(left.items) != len(right.items) or _is_list(left) != _is_list(right):
        return boolean(False)
    return _all(ctx, map(partial(ctx.apply, operator.eq), left.items, right.items))


overload(operator.ne, on=TWO_TUPLES)(lambda ctx, a, b: ctx.apply(operator.not_, _equal(ctx, a, b)))


def _order(compare: Callable[[Any, Any], bool], ctx: Context, left: Value, right: Value) -> Value:
    result = boolean(compare(len(left.items), len(right.items)))
    for a, b in reversed(list(zip(left.items, right.items, strict=False))):
        result = ctx.select(
            ctx.truth(ctx.apply(operator.eq, a, b)), result, ctx.apply(compare, a, b)
        )
    return result


for _compare in (operator.lt, operator.le, operator.gt, operator.ge):
    overload(_compare, on=TWO_TUPLES)(partial(_order, _compare))
