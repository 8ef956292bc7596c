"""The IR's types: machine scalars, and a pointer type for each address space."""

from __future__ import annotations


class Type:
    """Types are singletons, compared by identity."""

    __slots__ = ("bits", "is_float", "is_integer", "is_pointer", "max", "min", "name", "signed")

    def __init__(self, name: str, kind: str, bits: int) -> None:
        self.name = name
        self.bits = bits
        self.is_float = kind == "f"
        self.is_integer = kind in "iu"
        self.is_pointer = kind == "p"
        self.signed = kind == "i"
        self.min = -(1 << bits - 1) if self.signed else 0
        self.max = self.min + (1 << bits) - 1

    @property
    def size(self) -> int:
        """Bytes in memory."""
        return (self.bits + 7) // 8

    def wrap(self, number: int) -> int:
        """The value of this integer type that has the low bits of `number`."""
        return (number - self.min) % (1 << self.bits) + self.min

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        """By the name of its constant below, so that it stays a singleton."""
        return self.name.upper()


BOOL = Type("bool", "b", 1)
I8, I16, I32, I64 = (Type(f"i{bits}", "i", bits) for bits in (8, 16, 32, 64))
U8, U16, U32, U64 = (Type(f"u{bits}", "u", bits) for bits in (8, 16, 32, 64))
F32, F64 = (Type(f"f{bits}", "f", bits) for bits in (32, 64))

GLOBAL = Type("global", "p", 64)
SHARED = Type("shared", "p", 64)
LOCAL = Type("local", "p", 64)
CONSTANT = Type("constant", "p", 64)
GENERIC = Type("generic", "p", 64)  # Any of the above, known only at run time.

SIGNED = {8: I8, 16: I16, 32: I32, 64: I64}
UNSIGNED = {8: U8, 16: U16, 32: U32, 64: U64}
