"""`print`. Each call by each thread comes out in one piece."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial, reduce
from typing import NamedTuple

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.language import types as t
from lanewise.language.context import Context, is_static
from lanewise.language.dtypes.complexes import ComplexType
from lanewise.language.dtypes.strings import StringType
from lanewise.language.registry import overload
from lanewise.language.simt.threads import Dim3
from lanewise.language.values import Value, make_tuple


class _Byte(NamedTuple):
    """One byte of text, known only at run time. A zero writes nothing."""

    code: ir.Value


Piece = str | ir.Value | _Byte


def _utf8(b: ir.Builder, code: ir.Value) -> Iterator[_Byte]:
    extra = reduce(
        partial(b.op, "add"), (b.cast(b.op("le", n, code), ir.U32) for n in (0x80, 0x800, 0x10000))
    )
    marks = b.op("select", b.op("eq", extra, 0), 0, b.op("shr", 0xF80, extra))
    yield _Byte(b.cast(b.op("or", marks, b.op("shr", code, b.op("mul", extra, 6))), ir.U8))
    for place in (2, 1, 0):
        byte = b.op("or", b.op("and", b.op("shr", code, 6 * place), 0x3F), 0x80)
        yield _Byte(b.cast(b.op("select", b.op("lt", place, extra), byte, 0), ir.U8))


def _pieces(ctx: Context, value: Value) -> Iterator[Piece]:
    value = ctx.present(value)
    value = ctx.convert(value, value.type.promoted or value.type)
    if isinstance(value.type, t.NumberType):
        yield value.scalar
    elif isinstance(value.type, ComplexType):
        yield from ("complex(", value.parts[0], ", ", value.parts[1], ")")
    elif isinstance(value.type, StringType) and value.type.character is ir.U8:
        yield "b'"
        yield from map(_Byte, value.parts)
        yield "'"
    elif isinstance(value.type, StringType):
        yield from (byte for code in value.parts for byte in _utf8(ctx.b, code))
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
    numbers: list[ir.Value] = []
    for piece in (*_joined(ctx, list(values), _text(sep, "sep", " ")), _text(end, "end", "\n")):
        if isinstance(piece, str):
            if "\0" in piece:
                raise CompileError("print cannot write a NUL character")
            texts[-1] += piece
            continue
        texts[-1] += "\0" if isinstance(piece, _Byte) else ""  # That marks a byte in the IR.
        numbers.append(piece.code if isinstance(piece, _Byte) else piece)
        texts.append("")
    ctx.b.emit("print", numbers, (), ir.Format(tuple(texts)))
