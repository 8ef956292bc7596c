"""NumPy's strings of fixed width, as array elements and fields. Each character is a part."""

from __future__ import annotations

import operator
from functools import partial, reduce
from typing import Any

import numpy as np

from lanewise import ir
from lanewise.language import types as t
from lanewise.language.context import Context, is_static
from lanewise.language.registry import conversion, overload
from lanewise.language.types import StaticType, Type
from lanewise.language.values import Value, integer, number

_MAX_CHARACTERS = 256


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


t.ELEMENT_FAMILIES.update(U=StringType, S=StringType)


def _characters(value: Value, like: StringType) -> list[ir.Value] | None:
    """None unless the value is text of the same kind, bytes or Unicode."""
    if is_static(value, str if like.character is ir.U32 else bytes):
        codes = (ord(c) if isinstance(c, str) else c for c in value.known(""))
        return [ir.const(like.character, code) for code in codes]
    is_alike = isinstance(value.type, StringType) and value.type.character is like.character
    return list(value.parts) if is_alike else None


def _fitted(characters: list[ir.Value], like: StringType, width: int) -> list[ir.Value]:
    return (characters + [ir.const(like.character, 0)] * width)[:width]


@conversion(StaticType, StringType)
@conversion(StringType, StringType)
def _convert(ctx: Context, value: Value, wanted: StringType) -> Any:
    characters = _characters(value, wanted)
    if characters is None:
        return NotImplemented
    return Value(wanted, _fitted(characters, wanted, wanted.width))


def _compare(name: str, join: str, ctx: Context, left: Value, right: Value) -> Any:
    like = next(value.type for value in (left, right) if isinstance(value.type, StringType))
    first, second = _characters(left, like), _characters(right, like)
    if first is None or second is None:
        return NotImplemented
    width = max(len(first), len(second))
    answers = map(
        partial(ctx.b.op, name), _fitted(first, like, width), _fitted(second, like, width)
    )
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
