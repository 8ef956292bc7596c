"""Values as the compiler holds them: a type, and the IR values that are its parts."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.language import types as t
from lanewise.language.declared import EnumType
from lanewise.language.types import NumberType, StaticType, TupleType, Type, none


class NotConstant(CompileError):
    """A caller whose arguments are constants may mend this, by compiling for their values."""


class Mismatch(CompileError):
    """An operation is not defined for these types, so another overload may be tried."""


class NoAttribute(Mismatch):
    """The value has no such attribute, as opposed to one that a kernel cannot read."""


class Value:
    __slots__ = ("name", "parts", "type")

    def __init__(self, type: Type, parts: Iterable[ir.Value] = (), name: str = "") -> None:
        self.type = type
        self.parts = tuple(parts)
        self.name = name  # The variable that it was read from, for messages.

    @property
    def bare(self) -> Value:
        """The same data without the user's class."""
        return Value(self.type.bare, self.parts, self.name)

    @property
    def scalar(self) -> ir.Value:
        """The one part of a number."""
        if not isinstance(self.type.bare, NumberType):
            raise Mismatch(f"expected a number, but {self} is not one")
        return self.parts[0]

    @property
    def items(self) -> list[Value]:
        """The items of a tuple."""
        if not isinstance(self.type, TupleType):
            raise Mismatch(f"expected a tuple, but {self} is not one")
        return split(self.type.items, self.parts)

    @property
    def one_or_many(self) -> list[Value]:
        """The items of a tuple, or else the value itself, as NumPy takes a shape or axes."""
        return self.items if isinstance(self.type, TupleType) else [self]

    @property
    def inner(self) -> Value:
        """What an optional value holds, unchecked; or else the value itself."""
        return (
            Value(self.type.inner, self.parts[1:])
            if isinstance(self.type, t.OptionalType)
            else self
        )

    def known(self, what: str) -> Any:
        """The Python object that this is; `what` names its use if it is not a constant."""
        if isinstance(self.type, StaticType):
            return self.type.object
        if isinstance(self.type, TupleType):
            return tuple(item.known(what) for item in self.items)
        if isinstance(self.type, NumberType) and isinstance(self.scalar, ir.Const):
            return self.scalar.value
        if isinstance(self.type, EnumType) and isinstance(self.parts[0], ir.Const):
            return self.type.member(self.parts[0].value)
        if isinstance(self.type, t.InstanceType):
            return self.bare.known(what)
        if self.type == none:
            return None
        raise NotConstant(
            f"{what} must be known at compile time: a literal, a global or a captured value"
        )

    def __repr__(self) -> str:
        if self.name and not isinstance(self.type, StaticType):
            return f"`{self.name}` ({self.type})"
        return repr(self.type)


NONE = Value(none)


def number(scalar: ir.Value) -> Value:
    return Value(t.NUMBERS[scalar.type], (scalar,))


def integer(value: int) -> Value:
    return number(ir.const(ir.I64, value))


def static(thing: object) -> Value:
    return Value(StaticType(thing))


def make_tuple(
    items: Iterable[Value], fields: tuple[str, ...] = (), is_list: bool = False
) -> Value:
    items = list(items)
    parts = [part for item in items for part in item.parts]
    return Value(TupleType(tuple(item.type for item in items), fields, is_list), parts)


def zero(type: Type) -> Value:
    """What a variable holds on a path that never assigned it."""
    return Value(type, [ir.const(leaf, 0) for leaf in type.leaves])


def split(types: Sequence[Type], parts: Sequence[ir.Value]) -> list[Value]:
    """Deals `parts` out to values of `types`."""
    values, start = [], 0
    for type in types:
        stop = start + len(type.leaves)
        values.append(Value(type, parts[start:stop]))
        start = stop
    return values
