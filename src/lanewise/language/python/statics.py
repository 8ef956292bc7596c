"""Objects that exist only at compile time, and None."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.language import types as t
from lanewise.language.context import Context, is_static
from lanewise.language.registry import Priority, as_constant, attribute, conversion, overload
from lanewise.language.signatures import as_dtype, is_numba_type
from lanewise.language.types import NoneType, OptionalType, StaticType, Type
from lanewise.language.values import NONE, Value, number, static, zero

STATIC = (StaticType,)


class FunctionValueType(Type):
    """The type of a function that a kernel makes."""


def boolean(answer: bool) -> Value:
    return number(ir.const(ir.BOOL, answer))


def names_a_dtype(thing: object) -> bool:
    is_numpy_class = isinstance(thing, type) and issubclass(thing, np.generic)
    return is_numpy_class or isinstance(thing, (t.ElementType, np.dtype)) or is_numba_type(thing)


def known_element_type(dtype: Value) -> t.ElementType:
    thing = dtype.known("a dtype")
    try:
        return thing if isinstance(thing, t.ElementType) else t.element_type(as_dtype(thing))
    except (TypeError, ValueError) as error:
        raise CompileError(str(error)) from None


@as_constant.register(type(None))
def _none(thing: None, ctx: Context) -> Value:
    return NONE


@attribute(StaticType, None)
def _static_attribute(ctx: Context, owner: Value, name: str) -> Any:
    thing = owner.known("")
    if name == "type" and isinstance(thing, t.ElementType):  # As in `array.dtype.type(0)`.
        return owner
    if isinstance(thing, t.ElementType) and not hasattr(thing, name):
        thing = thing.dtype  # For `itemsize`, `kind` and the like.
    if not hasattr(thing, name):
        return NotImplemented
    # The owner is pinned too, so that its id stays its own.
    _, found = ctx.pinned((id(thing), name), lambda: (thing, getattr(thing, name)))
    return ctx.constant(found)


def _as_on_the_host(value: Value, what: str) -> Any:
    """A list, a named tuple and a float32 keep their classes, which show in their text."""
    type = value.type
    if not isinstance(type, t.TupleType):
        return np.float32(value.known(what)) if type == t.float32 else value.known(what)
    items = [_as_on_the_host(item, what) for item in value.items]
    cls = type.cls if type.cls and issubclass(type.cls, tuple) else tuple
    return items if type.is_list else tuple.__new__(cls, items)


def at_compile_time(
    function: Callable[..., Any], ctx: Context, /, *args: Value, **kwargs: Value
) -> Value:
    def known(value: Value) -> Any:
        thing = _as_on_the_host(value, f"an argument of `{function.__name__}` here")
        return as_dtype(thing) if names_a_dtype(thing) else thing

    try:
        result = function(*map(known, args), **{name: known(v) for name, v in kwargs.items()})
    except (ValueError, TypeError, LookupError, OverflowError) as error:
        raise CompileError(f"{type(error).__name__}: {error}") from None
    return ctx.constant(result)


for _function in (np.dtype, np.finfo, np.iinfo, len, float, int):
    overload(_function, on=STATIC)(partial(at_compile_time, _function))


@overload(operator.setitem, on=STATIC)
def _refuse_device_array(ctx: Context, table: Value, *rest: Value) -> Any:
    thing = table.known("")
    if hasattr(thing, "__dlpack__") or hasattr(thing, "__cuda_array_interface__"):
        raise CompileError(
            "only a NumPy array can be a global or a captured value, and only to be read; "
            f"pass this {type(thing).__name__} as an argument"
        )
    return NotImplemented


@overload(operator.getitem, on=STATIC)
def _static_item(ctx: Context, table: Value, key: Value) -> Value:
    _refuse_device_array(ctx, table, key)
    thing = table.known("")
    key.known(f"the key of a {type(thing).__name__}")
    if isinstance(thing, dict):
        table = static(ctx.pinned(id(thing), lambda: (thing, dict(thing)))[1])
    return at_compile_time(operator.getitem, ctx, table, key)


@overload(bool, on=((StaticType, NoneType),))
def _static_truth(ctx: Context, value: Value) -> Value:
    return boolean(bool(value.known("")))


def _is_string(value: Value) -> bool:
    return isinstance(value.type, t.ElementType) and value.type.dtype.kind in "US"


def _static_comparison(compare: Callable[..., Any], ctx: Context, left: Value, right: Value) -> Any:
    if NONE.type in (left.type, right.type):
        return number(ctx.b.op("xor", _is(ctx, left, right).scalar, compare is operator.ne))
    if isinstance(left.type, StaticType) and isinstance(right.type, StaticType):
        return at_compile_time(compare, ctx, left, right)
    if isinstance(left.type, OptionalType) or isinstance(right.type, OptionalType):
        return _compare_optional(compare, ctx, left, right)
    for text, other in ((left, right), (right, left)):
        is_text = is_static(text, (str, bytes)) or _is_string(text)
        if is_text and isinstance(other.type, (t.NumberType, t.TupleType)):
            return boolean(compare is operator.ne)
    return NotImplemented


def _compare_optional(compare: Callable[..., Any], ctx: Context, *sides: Value) -> Value:
    """None differs from any value, so comparing it is no error."""
    b = ctx.b
    first, second = (b.op("not", _is(ctx, side, NONE).scalar) for side in sides)
    inner = [side.inner for side in sides]
    both = b.op("and", first, second)
    (answer,) = ctx.guarded(both, lambda: [ctx.truth(ctx.apply(compare, *inner))])
    otherwise = b.op("ne" if compare is operator.ne else "eq", first, second)
    return number(b.op("select", both, answer, otherwise))


for _compare in (operator.eq, operator.ne):
    overload(_compare)(partial(_static_comparison, _compare))


@overload(operator.is_)
def _is(ctx: Context, left: Value, right: Value) -> Any:
    if left.type == t.none:
        left, right = right, left
    if right.type == t.none:
        if isinstance(left.type, OptionalType):
            return number(ctx.b.op("not", left.parts[0]))
        return boolean(left.type == t.none)
    if isinstance(left.type, OptionalType) or isinstance(right.type, OptionalType):
        return _compare_optional(operator.is_, ctx, left, right)
    if isinstance(left.type, t.NumberType) and isinstance(right.type, t.NumberType):
        # As in Numba, numbers of one type are the same if they are equal.
        return ctx.apply(operator.eq, left, right) if left.type == right.type else boolean(False)
    sides = (left, right)
    if all(is_static(v, object) for v in sides) and any(is_static(v, t.ElementType) for v in sides):
        return ctx.apply(operator.eq, left, right)  # As in `type(x) is np.float32`.
    if any(map(_is_string, sides)):  # It may be a constant text, chosen at run time.
        return ctx.apply(operator.eq, left, right)
    if any(is_static(v, object) for v in sides):
        return boolean(left.type == right.type)
    return NotImplemented


@overload(operator.not_)
def _not(ctx: Context, value: Value) -> Value:
    return number(ctx.b.op("not", ctx.truth(value)))


@overload(bool, on=(OptionalType,))
def _optional_truth(ctx: Context, value: Value) -> Value:
    is_present, inner = value.parts[0], value.inner
    if isinstance(inner.type, t.ArrayType):  # Its truth can raise, so None's stand-in is not asked.
        return Value(t.boolean, ctx.guarded(is_present, lambda: [ctx.truth(inner)]))
    return number(ctx.b.op("and", is_present, ctx.truth(inner)))


@conversion(OptionalType, Type, Priority.LOW)
def _from_optional(ctx: Context, value: Value, wanted: Type) -> Value:
    return ctx.convert(ctx.present(value), wanted)


@conversion(Type, OptionalType)
def _to_optional(ctx: Context, value: Value, wanted: OptionalType) -> Value:
    if value.type == t.none:
        return zero(wanted)
    present = value.parts[0] if isinstance(value.type, OptionalType) else ir.TRUE
    return Value(wanted, (present, *ctx.convert(value.inner, wanted.inner).parts))


@conversion(t.DtypeObject, StaticType)
def _as_class(ctx: Context, dtype: Value, wanted: StaticType) -> Any:
    return Value(wanted) if dtype.type.unify(wanted) else NotImplemented


@attribute(t.DtypeObject, "type")
def _scalar_class(ctx: Context, dtype: Value) -> Value:
    return static(dtype.known(""))
