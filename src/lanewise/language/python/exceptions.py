"""Exceptions as values, and `raise`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.ir.reporting import ReportedText
from lanewise.language.context import Context, is_static
from lanewise.language.python.printing import FormattedType, fields_of
from lanewise.language.types import NumberType, TupleType, Type
from lanewise.language.values import Value


@dataclass(frozen=True, repr=False)
class ExceptionType(Type):
    """Numbers known only at run time are parts; in `args`, a `Reported` stands for each."""

    error: type[BaseException]
    args: tuple[Any, ...]
    reported: tuple[ir.Type, ...]

    @property
    def leaves(self) -> tuple[ir.Type, ...]:
        return self.reported

    def __repr__(self) -> str:
        return self.error.__name__


def is_exception_class(thing: object) -> bool:
    return isinstance(thing, type) and issubclass(thing, BaseException)


def make_exception(error: type[BaseException], args: tuple[Value, ...]) -> Value:
    parts: list[ir.Value] = []
    described: list[Any] = []
    for arg in args:
        if isinstance(arg.type, NumberType) and not isinstance(arg.scalar, ir.Const):
            described.append(ir.Reported(len(parts)))
            parts.append(arg.scalar)
        elif isinstance(arg.type, FormattedType):
            described.append(ReportedText(tuple(_message(arg, "", parts))))
        else:
            described.append(arg.known("an exception's argument, unless it is a number,"))
    return Value(ExceptionType(error, tuple(described), tuple(part.type for part in parts)), parts)


def _message(value: Value, format: str, parts: list[ir.Value]) -> Iterator[str | tuple[int, str]]:
    """The pieces of an f-string. Its numbers are added to `parts`."""
    if isinstance(value.type, NumberType):
        parts.append(value.scalar)
        yield len(parts) - 1, format
    elif isinstance(value.type, FormattedType):
        for field in fields_of(value):
            yield from _message(*field, parts)
    elif isinstance(value.type, TupleType):
        yield "("
        for position, item in enumerate(value.items):
            yield ", " if position else ""
            yield from _message(item, "", parts)
        yield ",)" if len(value.items) == 1 else ")"
    else:
        yield str(value.known("what an exception's message shows, unless it is a real number,"))


def throw(ctx: Context, value: Value) -> None:
    if is_static(value, BaseException):
        instance = value.known("")
        value = Value(ExceptionType(type(instance), instance.args, ()))
    elif is_static(value, type) and is_exception_class(value.known("")):
        value = make_exception(value.known(""), ())
    if not isinstance(value.type, ExceptionType):
        raise CompileError(f"only an exception can be raised, and {value} is not one")
    fault = ir.Fault(value.type.error, "", ctx.user_location, args=value.type.args)
    ctx.raise_unless(ir.FALSE, fault, value.parts)
