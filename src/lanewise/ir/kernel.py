"""A whole kernel, and its parameters."""

from __future__ import annotations

from enum import Enum, auto
from typing import NamedTuple

from lanewise.ir.attributes import Fault
from lanewise.ir.nodes import Function, Value
from lanewise.ir.types import Type
from lanewise.ir.walk import all_operations


class Role(Enum):
    SCALAR = auto()
    POINTER = auto()
    EXTENT = auto()
    STRIDE = auto()
    LAST_STRIDE = auto()  # Usually the size of an item.


class Parameter(Value):
    """One word of a launch. An array's pointer knows the words of its extents and strides."""

    __slots__ = ("extents", "role", "strides")

    def __init__(self, type: Type, role: Role) -> None:
        super().__init__(type)
        self.role = role
        self.extents: list[Parameter] = []
        self.strides: list[Parameter] = []


class Parameters(list[Parameter]):
    def declare(self, type: Type, role: Role) -> Parameter:
        """An extent or a stride belongs to the last pointer."""
        param = Parameter(type, role)
        if role not in (Role.SCALAR, Role.POINTER):
            array = next(p for p in reversed(self) if p.role is Role.POINTER)
            (array.extents if role is Role.EXTENT else array.strides).append(param)
        self.append(param)
        return param


def role_of(value: Value) -> Role:
    return value.role if isinstance(value, Parameter) else Role.SCALAR


class Kernel(NamedTuple):
    """What a front end hands to a back end."""

    function: Function
    faults: tuple[Fault, ...]
    fastmath: bool

    def declared_bytes(self, space: Type) -> int:
        memories = {op.memory for op in all_operations(self.function) if op.name == "allocate"}
        return sum(memory.size or 0 for memory in memories if memory.space is space)
