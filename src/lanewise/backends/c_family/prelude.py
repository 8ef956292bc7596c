"""Spells types and literals, and collects the helper functions that a program turns out to need."""

from __future__ import annotations

import math
import struct
import textwrap

import numpy as np

from lanewise import ir
from lanewise.backends.c_family.dialects import Dialect


def unsigned(type: ir.Type) -> ir.Type:
    """The type in which C computes with `type`'s bits and wraps."""
    return ir.U64 if type.bits == 64 else ir.U32


def string_literal(text: str) -> str:
    """Octal escapes keep any text inside the quotes; `?` could start a trigraph."""
    raw = text.encode(errors="backslashreplace")
    plain = (chr(n) if 32 <= n < 127 and chr(n) not in '"\\?' else f"\\{n:03o}" for n in raw)
    return f'"{"".join(plain)}"'


class Prelude:
    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self._definitions: dict[str, str] = {}

    def text(self, has_float64: bool) -> str:
        names = {8: "char", 16: "short", 32: "int", 64: self.dialect.long}
        types = {ir.SIGNED[bits]: f"signed {name}" for bits, name in names.items()}
        types |= {ir.UNSIGNED[bits]: f"unsigned {name}" for bits, name in names.items()}
        types |= {ir.F32: "float", ir.F64: "double"} if has_float64 else {ir.F32: "float"}
        typedefs = "".join(f"typedef {name} {type};\n" for type, name in types.items())
        return "\n".join([self.dialect.header + typedefs, *self._definitions.values()])

    def type(self, type: ir.Type) -> str:
        return f"{self.dialect.spaces[type]}u8*" if type.is_pointer else type.name

    def in_memory(self, type: ir.Type) -> str:
        """Views let one buffer hold several types, so C must not assume that they are apart."""
        name = f"{type}_cell"
        self._definitions.setdefault(name, f"typedef {type} __attribute__((may_alias)) {name};\n")
        return name

    def literal(self, type: ir.Type, value: float) -> str:
        if type is ir.BOOL:
            return "true" if value else "false"
        if type.is_pointer:
            return f"({self.type(type)})0"
        if type.is_float and not math.isfinite(value):
            raw = struct.pack(">f" if type is ir.F32 else ">d", value)
            return self.from_bits(type, f"0x{raw.hex()}{self._suffix(unsigned(type))}")
        if type.is_float:
            text = f"{np.float32(value):.9}f" if type is ir.F32 else repr(float(value))
        else:
            number, suffix = type.wrap(int(value)), self._suffix(type)
            # The most negative number has no literal.
            text = f"{number + 1}{suffix} - 1" if 0 > number == type.min else f"{number}{suffix}"
        return f"({text})" if text.startswith("-") else text

    def _suffix(self, type: ir.Type) -> str:
        """Of an integer's literal."""
        long = self.dialect.long_suffix
        return {ir.U32: "u", ir.I64: long, ir.U64: f"u{long}"}.get(type, "")

    def cast(self, operand: str, source: ir.Type, type: ir.Type) -> str:
        """An expression that needs no parentheses, from another such."""
        extends_sign = source.signed and type.is_integer and source.bits < type.bits == 64
        if extends_sign and not self.dialect.trusts_sign_extension:
            return f"({type})((u64)((u32){operand} ^ 0x80000000u) - 0x80000000u)"
        return f"({self.type(type)}){operand}"

    def bits(self, type: ir.Type, value: str) -> str:
        """The value as `unsigned(type)`."""
        if type.is_float:
            return self.dialect.operations[f"bits {type}"].format(value)
        return value if type is unsigned(type) else f"({unsigned(type)}){value}"

    def from_bits(self, type: ir.Type, bits: str) -> str:
        if type.is_float:
            return self.dialect.operations[f"from_bits {type}"].format(bits)
        return bits if type is unsigned(type) else f"({type}){bits}"

    def define(self, name: str, text: str) -> None:
        self._definitions.setdefault(name, text)

    def helper(self, result: object, name: str, parameters: str, body: str) -> str:
        """Defines a function, unless it is there already, and gives its name."""
        name = f"lw_{name}"
        if name not in self._definitions:
            lines = textwrap.indent(textwrap.dedent(body).strip(), "  ")
            head = f"{self.dialect.helper} {result} {name}({parameters})"
            self._definitions[name] = f"{head} {{\n{lines}\n}}\n"
        return name
