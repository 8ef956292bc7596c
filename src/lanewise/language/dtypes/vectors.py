"""CUDA's short vectors, such as `float32x4`: one to four numbers named x, y, z and w."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.language import types as t
from lanewise.language.context import Context
from lanewise.language.registry import attribute, overload
from lanewise.language.values import Value, number

_FIELDS = ("x", "y", "z", "w")
_C_NAMES = {
    "int8": "char", "int16": "short", "int32": "int", "int64": "long longlong",
    "uint8": "uchar", "uint16": "ushort", "uint32": "uint", "uint64": "ulong ulonglong",
    "float32": "float", "float64": "double",
}  # fmt: skip


class VectorType(t.ElementType):
    """To make a vector, call its type with numbers and shorter vectors that fill its length."""

    def __init__(self, item: t.ElementType, length: int) -> None:
        self.item, self.length = item, length
        self.dtype = np.dtype([(field, item.dtype) for field in _FIELDS[:length]])
        self.__name__ = f"{item}x{length}"
        self.aliases = [f"{name}{length}" for name in _C_NAMES[str(item)].split()]
        self.__doc__ = f"A short vector of `{item}` with the fields {', '.join(_FIELDS[:length])}."

    @property
    def leaves(self) -> tuple[ir.Type, ...]:
        return self.item.leaves * self.length

    def __repr__(self) -> str:
        return self.__name__

    def __reduce__(self) -> tuple[Any, ...]:
        return _named, (self.__name__,)


def _named(name: str) -> VectorType:
    return BY_NAME[name]


def _construct(vector: VectorType, ctx: Context, *args: Value) -> Value:
    items: list[Value] = []
    for arg in args:
        items += map(number, arg.parts) if isinstance(arg.type, VectorType) else [arg]
    if len(items) != vector.length:
        raise CompileError(f"{vector} has {vector.length} items, but {len(items)} were given")
    return Value(vector, [ctx.convert(item, vector.item).scalar for item in items])


@attribute(VectorType, None)
def _item(ctx: Context, vector: Value, name: str) -> Any:
    fields = _FIELDS[: len(vector.parts)]
    return number(vector.parts[fields.index(name)]) if name in fields else NotImplemented


BY_NAME: dict[str, VectorType] = {}
for _name, _aliases in _C_NAMES.items():
    for _length in range(1, 5):
        _vector = VectorType(t.element_type(_name), _length)
        overload(_vector)(partial(_construct, _vector))
        for _prefix in (f"{_name}x", *_aliases.split()):
            BY_NAME[f"{_prefix}{_length}"] = _vector
