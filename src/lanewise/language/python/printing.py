"""`print` and f-strings. Each call by each thread comes out in one piece."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.language import types as t
from lanewise.language.context import Context, is_static
from lanewise.language.dtypes.complexes import ComplexType
from lanewise.language.dtypes.strings import StringType
from lanewise.language.python import formats
from lanewise.language.python.formats import Byte, Converted, Piece
from lanewise.language.python.statics import at_compile_time
from lanewise.language.registry import overload
from lanewise.language.simt.threads import Dim3
from lanewise.language.values import Value, make_tuple, split, static


@dataclass(frozen=True, repr=False)
class FormattedType(t.Composite):
    """An f-string that is known only at run time. It can be printed, or be an error's message."""

    held: tuple[t.Type, ...]
    specifications: tuple[str, ...]

    def __repr__(self) -> str:
        return "an f-string"


def fields_of(text: Value) -> list[tuple[Value, str]]:
    """Each value of an f-string, with its format."""
    if not isinstance(text.type, FormattedType):
        return [(text, "")]
    return list(zip(split(text.type.held, text.parts), text.type.specifications, strict=True))


def convert_field(ctx: Context, value: Value, conversion: Callable[[object], str]) -> Value:
    """`!s`, `!r` or `!a`."""
    if is_static(value, (str, bytes)):
        return static(conversion(value.known("")))
    field = format_field(ctx, value, static(""))
    is_quoted = conversion is not str and _is_unicode(value)
    return join_fields([static("'"), field, static("'")]) if is_quoted else field


def format_field(ctx: Context, value: Value, specification: Value) -> Value:
    if not is_static(specification, str):
        raise CompileError("a format in an f-string must be known at compile time")
    text, value = specification.known(""), _plain(ctx, value)
    if isinstance(value.type, FormattedType) and not text:
        return value
    is_constant = isinstance(value.type, t.NumberType) and isinstance(value.scalar, ir.Const)
    # A float without a format is written as `print` does, whether it is a constant or not.
    if is_static(value, str) or (is_constant and (text or not value.scalar.type.is_float)):
        return at_compile_time(format, ctx, value, specification)
    with ctx.b.into([]):  # What cannot be written is refused here, where it stands.
        list(_formatted(ctx, value, text))
    return Value(FormattedType((value.type,), (text,)), value.parts)


def join_fields(texts: list[Value]) -> Value:
    if all(is_static(text, str) for text in texts):
        return static("".join(text.known("") for text in texts))
    values, specifications = zip(
        *(field for text in texts for field in fields_of(text)), strict=True
    )
    type = FormattedType(tuple(value.type for value in values), specifications)
    return Value(type, make_tuple(values).parts)


def _plain(ctx: Context, value: Value) -> Value:
    value = ctx.present(value)
    return ctx.convert(value, value.type.promoted or value.type)


def _is_unicode(value: Value) -> bool:
    return isinstance(value.type, StringType) and value.type.character is not ir.U8


def _formatted(ctx: Context, value: Value, specification: str) -> Iterator[Piece]:
    if not specification:
        yield from _pieces(ctx, value)
    elif isinstance(value.type, t.NumberType):
        yield from formats.of_number(ctx.b, value.scalar, specification)
    elif isinstance(value.type, ComplexType):
        yield from formats.of_complex(ctx.b, value.parts, specification)
    elif _is_unicode(value):
        yield from formats.of_text(ctx.b, value.parts, specification)
    else:
        raise CompileError(f"a format such as {specification!r} cannot be applied to {value}")


def _pieces(ctx: Context, value: Value) -> Iterator[Piece]:
    value = _plain(ctx, value)
    if isinstance(value.type, t.NumberType):
        yield value.scalar
    elif isinstance(value.type, FormattedType):
        for field in fields_of(value):
            yield from _formatted(ctx, *field)
    elif isinstance(value.type, ComplexType):
        yield from ("complex(", value.parts[0], ", ", value.parts[1], ")")
    elif _is_unicode(value):
        yield from (byte for code in value.parts for byte in formats.utf8(ctx.b, code))
    elif isinstance(value.type, StringType):
        yield "b'"
        yield from map(Byte, value.parts)
        yield "'"
    elif isinstance(value.type, t.TupleType):
        yield "("
        yield from _joined(ctx, value.items, ", ")
        yield ",)" if len(value.items) == 1 else ")"
    elif is_static(value, Dim3):
        yield from _pieces(ctx, make_tuple(ctx.attribute(value, axis) for axis in "xyz"))
    elif isinstance(value.type, (t.StaticType, t.NoneType)):
        yield str(value.known(""))
    else:
        raise CompileError(f"print takes numbers, tuples and text, and not {value}")


def _joined(ctx: Context, values: list[Value], separator: str) -> Iterator[Piece]:
    for position, value in enumerate(values):
        yield separator if position else ""
        yield from _pieces(ctx, value)


def _text(option: Value | None, name: str, default: str) -> str:
    text = option and option.known(f"`{name}`")
    if not isinstance(text, str | None):
        raise CompileError(f"`{name}` must be a string or None, not {text!r}")
    return default if text is None else text


@overload(print)
def _print(
    ctx: Context,
    *values: Value,
    sep: Value | None = None,
    end: Value | None = None,
    flush: Value | None = None,
) -> None:
    texts: list[str] = [""]
    numbers: list[Converted] = []
    for piece in (*_joined(ctx, list(values), _text(sep, "sep", " ")), _text(end, "end", "\n")):
        if isinstance(piece, str):
            if "\0" in piece:
                raise CompileError("print cannot write a NUL character")
            texts[-1] += piece
            continue
        if isinstance(piece, Byte):
            texts[-1] += "\0"  # That marks a byte in the IR.
            piece = piece.code
        numbers.append(piece if isinstance(piece, Converted) else Converted(piece, ""))
        texts.append("")
    format = ir.Format(tuple(texts), tuple(each.code for each in numbers))
    ctx.b.emit("print", [each.number for each in numbers], (), format)
