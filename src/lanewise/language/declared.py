"""The types that signatures may name besides numbers, arrays and tuples."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np

from lanewise import ir
from lanewise.language import classes
from lanewise.language import types as t


class IntEnumType(t.NumberType):
    """An int64 that remembers its enum."""

    cls: type[enum.Enum]
    bare = t.int64

    def __init__(self, cls: type[enum.Enum]) -> None:
        super().__init__("int64", ir.I64)
        self.cls = cls

    def __repr__(self) -> str:
        return self.cls.__name__

    def __reduce__(self) -> tuple[Any, ...]:
        return _int_enum_type, (self.cls,)


@cache
def _int_enum_type(cls: type[enum.Enum]) -> IntEnumType:
    return IntEnumType(cls)


@dataclass(frozen=True, repr=False)
class EnumType(t.Type):
    """Its part is a flag's value, or any other member's position."""

    cls: type[enum.Enum]
    leaves = (ir.I64,)

    def member(self, part: Any) -> enum.Enum:
        is_flag = issubclass(self.cls, enum.Flag)
        return self.cls(part) if is_flag else list(self.cls.__members__.values())[part]

    def __repr__(self) -> str:
        return self.cls.__name__


def is_encoded(cls: type) -> bool:
    """Whether it is an enum with one part. Members that are floats or tuples are held as those."""
    return issubclass(cls, enum.Enum) and not issubclass(cls, (float, complex, tuple, np.generic))


def member_type(cls: type[enum.Enum]) -> t.Type:
    """For an enum that `is_encoded`."""
    if not issubclass(cls, int):
        return EnumType(cls)
    overrides = any(classes.is_special(n) or hasattr(int, n) for n in classes.definitions(cls))
    return t.InstanceType(t.int64, cls) if overrides else _int_enum_type(cls)


@dataclass(frozen=True, repr=False)
class PointerType(t.Type):
    """Numba's `CPointer`. Parts: pointer, and offset in bytes."""

    dtype: t.ElementType
    space: ir.Type = ir.GLOBAL

    @property
    def leaves(self) -> tuple[ir.Type, ...]:
        return self.space, ir.I64

    @property
    def as_array(self) -> t.ArrayType:
        return t.ArrayType(self.dtype, 1, "C", space=self.space)

    def receive(self, declare: t.Declare) -> list[ir.Value]:
        """It travels as a very long array, so that nothing takes its offsets to be small."""
        return self.as_array.receive(declare)[:2]

    def __repr__(self) -> str:
        return f"CPointer({self.dtype})"


@dataclass(frozen=True, repr=False)
class CallableType(t.Type):
    """Numba's `FunctionType`. A value also knows its function, whose parts it has."""

    result: t.Type | None
    args: tuple[t.Type, ...]
    function: t.Type | None = None

    @property
    def leaves(self) -> tuple[ir.Type, ...]:
        return self.function.leaves if self.function else ()

    def __repr__(self) -> str:
        return f"FunctionType({self.result or ''}({', '.join(map(repr, self.args))}))"


@dataclass(frozen=True, repr=False)
class AnyType(t.Type):
    """A parameter that takes its argument as it is."""

    name: str

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True, repr=False)
class DataclassType(t.Composite):
    """An instance of a user's dataclass. It has its fields' parts, but none of a tuple's rules."""

    data: t.TupleType
    cls: type = field()

    def unify(self, other: t.Type) -> t.Type | None:
        if not isinstance(other, DataclassType):
            return None
        is_alike = (self.cls, self.data.fields) == (other.cls, other.data.fields)
        data = t.unify(self.data, other.data) if is_alike else None
        return DataclassType(data, self.cls) if isinstance(data, t.TupleType) else None

    def __repr__(self) -> str:
        fields = zip(self.data.fields, self.data.items, strict=True)
        return f"{self.cls.__name__}({', '.join(f'{name}: {type}' for name, type in fields)})"


@dataclass(frozen=True, repr=False)
class UnusableType(t.Type):
    """A dataclass's field that cannot be passed to a kernel. Only reading it is an error."""

    reason: str

    def __repr__(self) -> str:
        return "not passed"
