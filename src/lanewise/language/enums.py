"""Members of enums. One of an `IntEnum` is also an int64; any other is its position."""

from __future__ import annotations

import enum
import operator
from dataclasses import dataclass
from functools import cache
from typing import Any

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.language import types as t
from lanewise.language.context import Context
from lanewise.language.registry import as_constant, attribute, overload
from lanewise.language.statics import boolean
from lanewise.language.tuples import pick
from lanewise.language.values import Value, number


class IntEnumType(t.NumberType):
    def __init__(self, cls: type[enum.Enum]) -> None:
        super().__init__("int64", ir.I64)
        self.cls = cls

    def __repr__(self) -> str:
        return self.cls.__name__


@dataclass(frozen=True, repr=False)
class EnumType(t.Type):
    cls: type[enum.Enum]

    @property
    def leaves(self) -> tuple[ir.Type, ...]:
        return (ir.I64,)

    def __repr__(self) -> str:
        return self.cls.__name__


_int_enum_type = cache(IntEnumType)
_MEMBER = (EnumType, IntEnumType)


def encode(member: enum.Enum) -> tuple[t.Type, int]:
    """A member's type, and its one part."""
    cls = type(member)
    if isinstance(member, int):
        if not ir.I64.min <= member <= ir.I64.max:
            raise TypeError(f"{member!r} does not fit in an int64")
        return _int_enum_type(cls), int(member)
    members = list(cls.__members__.values())
    if member not in members:
        raise TypeError(f"{member!r} has no name of its own; use an IntFlag to combine flags")
    return EnumType(cls), members.index(member)


@as_constant.register(enum.Enum)
@as_constant.register(enum.IntEnum)
@as_constant.register(enum.IntFlag)
def _constant(member: enum.Enum, ctx: Context) -> Value:
    try:
        type, part = encode(member)
    except TypeError as error:
        raise CompileError(str(error)) from None
    return Value(type, [ir.const(ir.I64, part)])


@attribute(EnumType, "value")
def _value(ctx: Context, member: Value) -> Value:
    assert isinstance(member.type, EnumType)
    members, (position,) = list(member.type.cls.__members__.values()), member.parts
    if isinstance(position, ir.Const):
        return ctx.constant(members[position.value].value)
    return pick(ctx, [ctx.constant(each.value) for each in members], position)


attribute(IntEnumType, "value")(lambda ctx, member: number(member.scalar))


@overload(operator.is_, on=(_MEMBER, _MEMBER))
@overload(operator.eq, on=(EnumType, EnumType))
def _same(ctx: Context, left: Value, right: Value) -> Value:
    if left.type != right.type:
        return boolean(False)
    return number(ctx.b.op("eq", *left.parts, *right.parts))


@overload(operator.ne, on=(EnumType, EnumType))
def _different(ctx: Context, left: Value, right: Value) -> Any:
    return ctx.apply(operator.not_, _same(ctx, left, right))
