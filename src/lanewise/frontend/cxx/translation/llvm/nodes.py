"""LLVM's types, values and functions, with NVPTX's sizes and alignments."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any


class Type:
    """`kind` is int, ptr, struct, array, vector, void, or LLVM's name of a float."""

    def __init__(self, kind: str, size: int, align: int, bits: int = 0) -> None:
        self.kind, self.size, self.align, self.bits = kind, size, align, bits
        self.members: Sequence[Type] = ()  # Of a struct. An array or a vector has one.
        self.offsets: Sequence[int] = ()
        self.count = 0  # Of an array's or a vector's items.

    @property
    def stored_size(self) -> int:
        """The bytes that a load of a scalar reads, which leaves out the padding."""
        return (self.bits + 7) // 8

    def member(self, position: int) -> tuple[int, Type]:
        """Its offset and its type."""
        if self.kind == "struct":
            return self.offsets[position], self.members[position]
        return position * self.members[0].size, self.members[0]

    @cached_property
    def leaves(self) -> list[tuple[int, Type]]:
        """The scalars that a value consists of, with their offsets. An i128 is two words."""
        if self.kind == "int" and self.bits > 64:
            return [(n // 8, integer(min(64, self.bits - n))) for n in range(0, self.bits, 64)]
        if self.bits:
            return [(0, self)]
        members = map(self.member, range(self.count or len(self.offsets)))
        return [(at + inner, leaf) for at, member in members for inner, leaf in member.leaves]

    def leaf_range(self, path: Sequence[int]) -> slice:
        """Which of the leaves belong to the member that these indices name."""
        start, type = 0, self
        for position in path:
            start += sum(len(type.member(earlier)[1].leaves) for earlier in range(position))
            type = type.member(position)[1]
        return slice(start, start + len(type.leaves))

    def __str__(self) -> str:
        if self.kind == "struct":
            return "{" + ", ".join(map(str, self.members)) + "}"
        if self.members:
            return f"[{self.count} x {self.members[0]}]"
        return f"i{self.bits}" if self.kind == "int" else self.kind


def _power_of_two_from(number: int) -> int:
    return 1 << max(number - 1, 0).bit_length()


def rounded_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


@cache
def integer(bits: int) -> Type:
    size = _power_of_two_from((bits + 7) // 8)
    return Type("int", size, size, bits)


def sequence(kind: str, count: int, item: Type) -> Type:
    size = count * item.size
    if kind == "vector":
        size = _power_of_two_from(size)
    type = Type(kind, size, size if kind == "vector" else item.align)
    type.members, type.count = [item], count
    return type


def struct(members: Sequence[Type], is_packed: bool) -> Type:
    offsets, end, align = [], 0, 1
    for member in members:
        step = 1 if is_packed else member.align
        offsets.append(rounded_up(end, step))
        end, align = offsets[-1] + member.size, max(align, step)
    type = Type("struct", rounded_up(end, align), align)
    type.members, type.offsets = members, offsets
    return type


VOID, POINTER = Type("void", 0, 1), Type("ptr", 8, 8, 64)
FLOATS = {
    name: Type(name, size, size, 8 * size)
    for name, size in (("half", 2), ("bfloat", 2), ("float", 4), ("double", 8), ("fp128", 16))
}


class Value:
    """A constant, a parameter, or an instruction, which is its own result.

    Besides LLVM's opcodes there are: `number`, `zero` (also what is undefined), `bytes`, `symbol`
    and `parameter`, whose data is in `literal`, and `aggregate`, whose items are its operands.
    """

    __slots__ = (
        "align",
        "flags",
        "labels",
        "line",
        "literal",
        "name",
        "opcode",
        "operands",
        "type",
    )

    def __init__(
        self, opcode: str, type: Type, operands: Sequence[Value] = (), literal: Any = None
    ) -> None:
        self.opcode, self.type, self.operands, self.literal = opcode, type, operands, literal
        self.name = ""  # A constant has none.
        self.flags: set[str] = set()
        self.labels: Sequence[str] = ()  # A branch's targets, or where a phi's operands come from.
        self.align = 1
        self.line = ""  # The number of its debug location.

    @property
    def callee(self) -> str:
        """The symbol that a call names, unless it goes through a pointer."""
        is_direct = self.opcode == "call" and self.operands[0].opcode == "symbol"
        return str(self.operands[0].literal) if is_direct else ""

    def __repr__(self) -> str:
        return self.name or f"{self.opcode} {self.literal}"


class BasicBlock:
    def __init__(self, label: str) -> None:
        self.label = label
        self.instructions: list[Value] = []


class Function:
    def __init__(self, symbol: str, result: Type) -> None:
        self.symbol, self.result = symbol, result
        self.params: list[Value] = []  # The `literal` of one that is passed by value is its type.
        self.blocks: list[BasicBlock] = []
        self.declarations: dict[Value, str] = {}  # The debug record of each variable in memory.

    @property
    def instructions(self) -> list[Value]:
        return [instruction for block in self.blocks for instruction in block.instructions]


class Variable:
    """A global one. `space` is NVPTX's number for its address space."""

    SHARED = 3

    def __init__(self, symbol: str, type: Type, space: int, is_constant: bool) -> None:
        self.symbol, self.type, self.space = symbol, type, space
        self.is_constant = is_constant  # Not even the host can change it.
        self.initial: Value | None = None
        self.is_undefined = False  # It is `extern`, and no other source has it.
        self.record = ""  # The number of its debug record.
