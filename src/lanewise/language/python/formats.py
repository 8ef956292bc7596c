"""Python's format specifications, for values that are known only at run time.

C's `printf` does what it can do as Python does. Other integers and texts are laid out byte by byte.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from functools import partial, reduce
from typing import NamedTuple

from lanewise import ir
from lanewise.errors import CompileError

_MAX_FIELD = 256  # Of a width or a precision.
_SPECIFICATION = r"(?s)(?:(.)?([<>=^]))?([-+ ]?)(#?)(0?)(\d*)([,_]?)(?:\.(\d+))?([bdeEfFgGosxX%]?)"
_BASES = {"": 10, "d": 10, "b": 2, "o": 8, "x": 16, "X": 16}


class Byte(NamedTuple):
    """One byte of text, known only at run time. A zero writes nothing."""

    code: ir.Value


class Converted(NamedTuple):
    """A number with C's conversion for it."""

    number: ir.Value
    code: str


Piece = str | ir.Value | Byte | Converted


class _Format(NamedTuple):
    text: str
    fill: str
    align: str
    sign: str
    alternate: str
    width: int
    grouping: str
    precision: str | None
    letter: str

    def refusal(self, what: str) -> CompileError:
        return CompileError(f"in a kernel, the format {self.text!r} is not supported for {what}")

    @property
    def field(self) -> str | None:
        """The flags and the width for C, if that can pad like this."""
        flag = {" >": "", " <": "-", "0=": "0"}.get(self.fill + self.align) if self.width else ""
        if self.grouping or flag is None:
            return None
        return f"%{flag}{self.sign}{self.alternate}{self.width or ''}"


def _parse(text: str, sample: object) -> _Format:
    """`sample` is of the class that is formatted, so that Python itself can judge the text."""
    match = re.fullmatch(_SPECIFICATION, text)
    if not match:
        raise CompileError(f"the format {text!r} is not supported in kernels")
    fill, align, sign, alternate, zero, width, grouping, precision, letter = match.groups()
    if max(int(width or 0), int(precision or 0)) > _MAX_FIELD:
        raise CompileError(f"a format's width and precision can be at most {_MAX_FIELD}")
    try:
        format(sample, text)
    except ValueError as error:
        raise CompileError(f"ValueError: {error}") from None
    fill = fill or zero or " "
    align = align or ("<" if isinstance(sample, str) else "=" if zero else ">")
    sign = sign.strip("-")
    return _Format(text, fill, align, sign, alternate, int(width or 0), grouping, precision, letter)


def utf8(b: ir.Builder, code: ir.Value) -> Iterator[Byte]:
    extra = reduce(
        partial(b.op, "add"), (b.cast(b.op("le", n, code), ir.U32) for n in (0x80, 0x800, 0x10000))
    )
    marks = b.op("select", b.op("eq", extra, 0), 0, b.op("shr", 0xF80, extra))
    yield Byte(b.cast(b.op("or", marks, b.op("shr", code, b.op("mul", extra, 6))), ir.U8))
    for place in (2, 1, 0):
        byte = b.op("or", b.op("and", b.op("shr", code, 6 * place), 0x3F), 0x80)
        yield Byte(b.cast(b.op("select", b.op("lt", place, extra), byte, 0), ir.U8))


def of_number(b: ir.Builder, number: ir.Value, specification: str) -> list[Piece]:
    format = _parse(specification, 0.0 if number.type.is_float else 0)
    if number.type.is_float:
        return _of_float(b, number, format)
    if format.letter not in _BASES:
        return _of_float(b, b.cast(number, ir.F64), format)
    wide = b.cast(number, ir.I64 if number.type.signed else ir.U64)
    if format.field and not format.alternate:
        if _BASES[format.letter] == 10 and number.type.signed:
            return [Converted(wide, f"{format.field}lld")]
        if format.letter != "b" and not number.type.signed and not format.sign:
            return [Converted(wide, f"{format.field}ll{format.letter.strip('d') or 'u'}")]
    return _of_integer(b, wide, number.type.bits, format)


def of_complex(b: ir.Builder, parts: Sequence[ir.Value], specification: str) -> list[Piece]:
    format = _parse(specification, 0j)
    if format.width or not format.letter:
        raise format.refusal("a complex number")
    real, imaginary = parts
    return [*_of_float(b, real, format), *_of_float(b, imaginary, format._replace(sign="+")), "j"]


def of_text(b: ir.Builder, codes: Sequence[ir.Value], specification: str) -> list[Piece]:
    format = _parse(specification, "")
    codes = codes[: int(format.precision)] if format.precision else codes
    text = [byte for code in codes for byte in utf8(b, code)]
    return _padded(b, [], text, _count(b, codes), format)


def _of_float(b: ir.Builder, number: ir.Value, format: _Format) -> list[Piece]:
    is_percentage = format.letter == "%"
    if is_percentage:
        number = b.op("mul", b.cast(number, ir.F64), 100.0)
        format = format._replace(letter="f", width=max(format.width - 1, 0))
    if not format.field or (is_percentage and format.width and format.align == "<"):
        raise format.refusal("a float")
    number = b.op("select", b.op("eq", number, number), number, math.nan)  # C would write `-nan`.
    digits = f".{format.precision}" if format.precision else ""
    letter = format.letter or ("g" if digits else "f")
    return [Converted(number, f"{format.field}{digits}{letter}"), "%" * is_percentage]


def _of_integer(b: ir.Builder, number: ir.Value, bits: int, format: _Format) -> list[Piece]:
    if format.grouping and format.width and format.fill + format.align == "0=":
        raise format.refusal("an integer")
    base = _BASES[format.letter]
    is_negative = b.op("lt", number, 0)
    magnitude = b.cast(b.op("select", is_negative, b.op("neg", number), number), ir.U64)
    sign = b.op("select", is_negative, _byte("-"), _byte(format.sign or "\0"))
    prefix = f"0{format.letter}" if format.alternate and base != 10 else ""
    head = [sign, *map(_byte, prefix)]
    digits = []
    for place in reversed([place for place in range(bits) if base**place < 2**bits]):
        leading = b.op("floordiv", magnitude, base**place)
        digit = b.cast(b.op("mod", leading, base), ir.U8)
        first_letter = ord("A" if format.letter == "X" else "a")
        offset = b.op("select", b.op("lt", digit, 10), _byte("0"), first_letter - 10)
        is_shown = b.op("ne", leading, 0) if place else ir.TRUE
        digits.append(b.op("select", is_shown, b.op("add", digit, offset), 0))
        if format.grouping and place and place % (3 if base == 10 else 4) == 0:
            digits.append(b.op("select", is_shown, _byte(format.grouping), 0))
    length = _count(b, [*head, *digits])
    return _padded(b, [*map(Byte, head)], [*map(Byte, digits)], length, format)


def _byte(character: str) -> ir.Value:
    return ir.const(ir.U8, ord(character))


def _count(b: ir.Builder, codes: Sequence[ir.Value]) -> ir.Value:
    """Of those that write something."""
    ones = (b.cast(b.op("ne", code, 0), ir.I32) for code in codes)
    zero: ir.Value = ir.const(ir.I32, 0)
    return reduce(partial(b.op, "add"), ones, zero)


def _padded(
    b: ir.Builder, head: list[Byte], text: list[Byte], length: ir.Value, format: _Format
) -> list[Piece]:
    """`head` is a number's sign and prefix, and `length` counts the characters of both."""

    def filler(count: ir.Value) -> list[Byte]:
        return [
            Byte(b.op("select", b.op("lt", n, count), ir.const(ir.U8, byte), 0))
            for n in range(format.width)
            for byte in format.fill.encode()
        ]

    missing = b.op("sub", format.width, length)
    if format.align == "^":
        before = b.op("shr", missing, 1)
        return [*filler(before), *head, *text, *filler(b.op("sub", missing, before))]
    if format.align == "=":
        return [*head, *filler(missing), *text]
    if format.align == "<":
        return [*head, *text, *filler(missing)]
    return [*filler(missing), *head, *text]
