"""NumPy's strings of fixed width, as array elements and fields. Each character is a part.

A constant text has no parts. It becomes such a string where paths meet with different texts.
"""

from __future__ import annotations

import operator
from functools import partial, reduce
from typing import Any

import numpy as np

from lanewise import ir
from lanewise.language import types as t
from lanewise.language.context import Context, is_static
from lanewise.language.registry import as_constant, conversion, overload
from lanewise.language.types import StaticType, Type
from lanewise.language.values import Value, integer, number

_MAX_CHARACTERS = 256
SEARCHES = ("count", "find", "rfind", "index", "rindex", "startswith", "endswith")  # Methods.


class StringType(t.DtypeType):
    def __init__(self, dtype: np.dtype[Any]) -> None:
        super().__init__(dtype)
        self.character = ir.U32 if dtype.kind == "U" else ir.U8
        self.width = dtype.itemsize // self.character.size
        if not 0 < self.width <= _MAX_CHARACTERS:
            raise TypeError(f"strings may have 1 to {_MAX_CHARACTERS} characters, unlike {dtype}")

    @property
    def leaves(self) -> tuple[ir.Type, ...]:
        return (self.character,) * self.width

    def unify(self, other: Type) -> Type | None:
        if isinstance(other, StringType) and other.character is self.character:
            return self if self.width > other.width else other
        return None


class _TextType(StaticType):
    def unify(self, other: Type) -> Type | None:
        mine, theirs = _as_string(self), _as_string(other)
        return t.unify(mine, theirs) if mine and theirs else None


def _as_string(type: Type) -> StringType | None:
    """The narrowest type of string that loses nothing."""
    if not isinstance(type, _TextType):
        return type if isinstance(type, StringType) else None
    held = np.array(type.object)
    fits = held.item() == type.object and len(type.object) <= _MAX_CHARACTERS
    return StringType(held.dtype) if fits else None


@as_constant.register(str)
@as_constant.register(bytes)
def _text_constant(text: str | bytes, ctx: Context) -> Value:
    if type(text) in (str, bytes):
        return Value(_TextType(text))
    rules = as_constant.registry  # It may be one of NumPy's scalars, or a member of an enum.
    other = next(cls for cls in type(text).__mro__ if cls in rules and cls not in (str, bytes))
    return rules[other](text, ctx)


t.ELEMENT_FAMILIES.update(U=StringType, S=StringType)


def characters(value: Value, like: StringType) -> list[ir.Value] | None:
    """None unless the value is text of the same kind, bytes or Unicode."""
    if is_static(value, str if like.character is ir.U32 else bytes):
        codes = (ord(c) if isinstance(c, str) else c for c in value.known(""))
        return [ir.const(like.character, code) for code in codes]
    is_alike = isinstance(value.type, StringType) and value.type.character is like.character
    return list(value.parts) if is_alike else None


def fitted(codes: list[ir.Value], like: StringType, width: int) -> list[ir.Value]:
    return (codes + [ir.const(like.character, 0)] * width)[:width]


@conversion(StaticType, StringType)
@conversion(StringType, StringType)
def _convert(ctx: Context, value: Value, wanted: StringType) -> Any:
    codes = characters(value, wanted)
    if codes is None:
        return NotImplemented
    return Value(wanted, fitted(codes, wanted, wanted.width))


def _compare(name: str, join: str, ctx: Context, left: Value, right: Value) -> Any:
    like = next(value.type for value in (left, right) if isinstance(value.type, StringType))
    first, second = characters(left, like), characters(right, like)
    if first is None or second is None:
        return NotImplemented
    width = max(len(first), len(second))
    answers = map(partial(ctx.b.op, name), fitted(first, like, width), fitted(second, like, width))
    return number(reduce(partial(ctx.b.op, join), answers))


for _pattern in ((StringType,), (StaticType, StringType)):
    overload(operator.eq, on=_pattern)(partial(_compare, "eq", "and"))
    overload(operator.ne, on=_pattern)(partial(_compare, "ne", "or"))


@overload(len, on=(StringType,))
def _length(ctx: Context, text: Value) -> Value:
    length = integer(0).scalar
    for count, character in enumerate(text.parts, 1):
        length = ctx.b.op("select", ctx.b.op("ne", character, 0), count, length)
    return number(length)


overload(bool, on=(StringType,))(lambda ctx, text: ctx.apply(bool, _length(ctx, text)))
