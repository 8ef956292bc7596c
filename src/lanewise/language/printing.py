"""`print`. Each call by each thread comes out in one piece."""

from __future__ import annotations

from collections.abc import Iterator

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.language import types as t
from lanewise.language.complexes import ComplexType
from lanewise.language.context import Context, is_static
from lanewise.language.registry import overload
from lanewise.language.threads import Dim3
from lanewise.language.values import Value, make_tuple


def _pieces(ctx: Context, value: Value) -> Iterator[str | ir.Value]:
    value = ctx.present(value)
    value = ctx.convert(value, value.type.promoted or value.type)
    if isinstance(value.type, t.NumberType):
        yield value.scalar
    elif isinstance(value.type, ComplexType):
        yield from ("complex(", value.parts[0], ", ", value.parts[1], ")")
    elif isinstance(value.type, t.TupleType):
        yield "("
        yield from _joined(ctx, value.items, ", ")
        yield ",)" if len(value.items) == 1 else ")"
    elif is_static(value, Dim3):
        yield from _pieces(ctx, make_tuple(ctx.attribute(value, axis) for axis in "xyz"))
    elif isinstance(value.type, (t.StaticType, t.NoneType)):
        yield str(value.known(""))
    else:
        raise CompileError(f"print takes numbers, tuples and constant text, and not {value}")


def _joined(ctx: Context, values: list[Value], separator: str) -> Iterator[str | ir.Value]:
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
            texts[-1] += piece
        else:
            numbers.append(piece)
            texts.append("")
    if any("\0" in text for text in texts):
        raise CompileError("print cannot write a NUL character")
    ctx.b.emit("print", numbers, (), tuple(texts))
