"""Takes constants apart."""

from __future__ import annotations

from collections.abc import Callable

from lanewise.errors import CompileError
from lanewise.frontend.cxx.translation.llvm.nodes import Value


def leaves(constant: Value) -> list[Value]:
    """One scalar constant for each leaf of its type."""
    types = [type for _, type in constant.type.leaves]
    if constant.opcode == "aggregate":
        return [leaf for item in constant.operands for leaf in leaves(item)]
    if constant.opcode == "zero":
        return [Value("zero", type) for type in types]
    if constant.opcode == "bytes":
        return [Value("number", types[0], literal=byte) for byte in constant.literal]
    if constant.opcode == "number":
        words = enumerate(types)
        return [Value("number", type, literal=constant.literal >> 64 * n) for n, type in words]
    return [constant]


def in_memory(constant: Value, address_of: Callable[[str], int]) -> bytes:
    size = constant.type.size
    if constant.opcode == "zero":
        return bytes(size)
    if constant.opcode == "bytes":
        return bytes(constant.literal)
    if constant.opcode != "aggregate":
        return (_number(constant, address_of) % (1 << 8 * size)).to_bytes(size, "little")
    data = bytearray(size)
    for position, item in enumerate(constant.operands):
        offset, type = constant.type.member(position)
        data[offset : offset + type.size] = in_memory(item, address_of)
    return bytes(data)


def _number(constant: Value, address_of: Callable[[str], int]) -> int:
    if constant.opcode in ("number", "zero"):
        return int(constant.literal or 0)
    if constant.opcode == "symbol":
        return address_of(constant.literal)
    first, *others = [_number(operand, address_of) for operand in constant.operands]
    if constant.opcode == "getelementptr" and not others:
        return first + int(constant.literal[0])
    if constant.opcode in ("add", "sub"):
        return first + others[0] if constant.opcode == "add" else first - others[0]
    if others:
        raise CompileError(f"an initial value cannot be computed with `{constant.opcode}`")
    return first  # A cast.


def symbols(constant: Value) -> list[str]:
    """Those whose addresses it holds."""
    if constant.opcode == "symbol":
        return [constant.literal]
    return [symbol for operand in constant.operands for symbol in symbols(operand)]
