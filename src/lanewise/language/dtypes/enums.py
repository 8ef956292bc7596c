"""Members of enums. A flag or an integer is held as its value, and any other as its position."""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.language import classes
from lanewise.language import types as t
from lanewise.language.context import Context, is_static
from lanewise.language.declared import EnumType, is_encoded, member_type
from lanewise.language.registry import overload
from lanewise.language.values import NotConstant, Value, number

_BITWISE = {operator.and_: "and", operator.or_: "or", operator.xor: "xor"}


def encode(member: Any) -> tuple[t.Type, int]:
    """A member's type, and its one part."""
    cls = type(member)
    if isinstance(member, (int, enum.Flag)):
        part = classes.stripped(member if isinstance(member, int) else member._value_)
        if not ir.I64.min <= part <= ir.I64.max:
            raise TypeError(f"{member!r} does not fit in an int64")
        return member_type(cls), part
    for position, each in enumerate(_members(cls)):
        if each is member:
            return member_type(cls), position
    raise TypeError(f"{member!r} has no name of its own")


def constant(ctx: Context, member: object) -> Value:
    try:
        type, part = encode(member)
    except TypeError as error:
        raise CompileError(str(error)) from None
    return Value(type, [ir.const(ir.I64, part)])


def class_of(value: Value) -> Any:
    """The enum that a value is a member of, if any."""
    cls = value.type.cls
    return cls if cls and issubclass(cls, enum.Enum) else None


def _members(cls: Any) -> list[Any]:
    return list(cls.__members__.values())


def same(ctx: Context, left: Value, right: Value) -> ir.Value:
    if left.type.cls is not right.type.cls:
        return ir.FALSE
    left, right = ctx.unified([left, right], "the members")
    return ctx.b.all(map(partial(ctx.b.op, "eq"), left.parts, right.parts))


def _by_member(ctx: Context, value: Value, read: Callable[[Any], Any], what: str) -> Value:
    """What `read` gives on the host for whichever member `value` is."""
    cls = class_of(value)
    if issubclass(cls, enum.Flag):  # Its combinations are too many to list.
        return ctx.constant(read(cls(number(value.parts[0]).known(f"a flag whose {what} is used"))))
    tests = ((same(ctx, value, ctx.constant(each)), each) for each in _members(cls))
    cases = [(holds, ctx.constant(read(each))) for holds, each in tests if holds is not ir.FALSE]
    if not cases or not t.unify_all([result.type for _, result in cases]):
        raise NotConstant(f"the {what} of {value} must be a number, or known at compile time")
    result = cases[0][1]
    for holds, other in cases[1:]:
        result = ctx.select(holds, other, result)
    return result


def attribute(ctx: Context, value: Value, name: str) -> Value | None:
    """What members have besides the attributes of their class."""
    cls = class_of(value)
    stored = f"_{name}_" if name in ("name", "value") else name
    members = _members(cls)
    if stored == "_value_" and _holds_its_value(cls):
        return Value(t.int64 if is_encoded(cls) else value.type.bare, value.parts)
    if members and all(stored in vars(each) for each in members):
        return _by_member(ctx, value, lambda member: vars(member)[stored], f"`{name}`")
    if any(stored in vars(each) for each in members):
        raise CompileError(f"only some members of {cls.__name__} have their own `{name}`")
    return ctx.constant(cls.__members__[name]) if name in cls.__members__ else None


def _holds_its_value(cls: Any) -> bool:
    if issubclass(cls, enum.Flag):
        return True
    is_data = issubclass(cls, int) or not is_encoded(cls)
    return is_data and all(classes.stripped(each) == each._value_ for each in _members(cls))


def look_up(ctx: Context, cls: Any, value: Value) -> Value:
    """`cls(value)`."""
    if value.type.cls is cls:
        return value
    if all(isinstance(part, ir.Const) for part in value.parts):
        try:
            return ctx.constant(cls(value.known("the value of a member")))
        except (TypeError, ValueError) as error:
            raise CompileError(str(error)) from None
    if classes.defines(cls, "_missing_"):
        raise NotConstant(f"{cls.__name__} has its own `_missing_`, so the value must be constant")
    b, message = ctx.b, f"the value is not a valid {cls.__name__}"
    if issubclass(cls, enum.Flag):
        bits = _bits(ctx, value)
        if bits is None:
            raise CompileError(f"a flag is made of an integer, and {value} is not one")
        allowed = ir.I64.max if cls._boundary_ is enum.KEEP else _all_bits(cls)
        ctx.require(b.op("eq", b.op("and", bits, ~allowed), 0), ValueError, message)
        return Value(member_type(cls), [bits])
    found: ir.Value = ir.FALSE
    result = ctx.constant(_members(cls)[0])
    for each in _members(cls):
        matches = ctx.truth(ctx.apply(operator.eq, value, ctx.constant(each._value_)))
        found, result = b.op("or", found, matches), ctx.select(matches, ctx.constant(each), result)
    ctx.require(found, ValueError, message)
    return result


def _all_bits(cls: Any) -> int:
    return reduce(operator.or_, (each._value_ for each in _members(cls)), 0)


def _bits(ctx: Context, value: Value) -> ir.Value | None:
    type = value.type.bare
    if isinstance(type, t.NumberType) and not type.scalar.is_float:
        return ctx.b.cast(value.parts[0], ir.I64)
    return None


def flag_operation(ctx: Context, target: object, *args: Value) -> Value | None:
    """The operations of flags that keep their class, and `in`."""
    flag = next((a for a in args if issubclass(a.type.cls or object, enum.Flag)), None)
    if flag is None:
        return None
    b, cls = ctx.b, class_of(flag)
    takes_integers = issubclass(cls, int) and target is not operator.contains
    bits = []
    for arg in args:
        part = arg.parts[0] if arg.type.cls is cls else takes_integers and _bits(ctx, arg)
        if not part:
            return None
        bits.append(part)
    if len(bits) == 2 and target is operator.contains:
        return number(b.op("eq", b.op("and", *bits), bits[1]))
    if len(bits) == 2 and target in _BITWISE:
        return Value(flag.type, [b.op(_BITWISE[target], *bits)])
    if len(bits) == 1 and target is operator.invert:
        # As in Numba, `word & ~flag` keeps the bits of `word` that an IntFlag has no name for.
        mask = -1 if issubclass(cls, int) else (~cls(0))._value_
        return Value(flag.type, [b.op("and", b.op("not", bits[0]), mask)])
    return None


@overload(bool, on=(EnumType,))
def _truth(ctx: Context, member: Value) -> Value:
    if issubclass(class_of(member), enum.Flag):
        return number(ctx.b.op("ne", member.parts[0], 0))
    return _by_member(ctx, member, bool, "truth")


def _equal(ctx: Context, left: Value, right: Value) -> Any:
    if not isinstance(left.type, EnumType):
        left, right = right, left
    if issubclass(class_of(left), str) and left.type != right.type:
        if is_static(right, str):
            return _by_member(ctx, left, partial(str.__eq__, right.known("")), "text")
        if issubclass(class_of(right) or object, str):
            return _by_member(ctx, left, partial(str.__eq__, right.known("a member")), "text")
    return number(same(ctx, left, right)) if isinstance(right.type, EnumType) else NotImplemented


def _different(ctx: Context, left: Value, right: Value) -> Any:
    equal = _equal(ctx, left, right)
    return equal if equal is NotImplemented else number(ctx.b.op("not", equal.scalar))


for _pattern in ((EnumType,), (t.StaticType, EnumType)):
    overload(operator.eq, on=_pattern)(_equal)
    overload(operator.ne, on=_pattern)(_different)


@overload(iter, on=(t.StaticType,))
def _iterate(ctx: Context, cls: Value) -> Any:
    if not is_static(cls, enum.EnumType):
        return NotImplemented
    return ctx.apply(iter, ctx.constant(tuple(cls.known(""))))
