"""Reads a thread's records as Python objects."""

from __future__ import annotations

import ctypes
from collections import namedtuple
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from lanewise import _native, ir
from lanewise.debugger.records import WORD, Header, Symbols
from lanewise.language import types as t
from lanewise.language.declared import DataclassType, EnumType
from lanewise.language.dtypes.records import RecordType
from lanewise.runtime.storage.layout import NDArray


class Call(NamedTuple):
    function: Any
    line: int
    variables: dict[str, Any]
    result: Any


class _Opaque(NamedTuple):
    """A value that Python has no object for, such as an iterator."""

    type: t.Type

    def __repr__(self) -> str:
        return f"<{self.type}>"


class _Loan(NamedTuple):
    memory: NDArray
    copy: NDArray
    as_lent: bytes


class Reader:
    """Shared and local memory ends with the launch, and a frame or a traceback may outlast that.
    So Python gets copies of such arrays, and `write_back` keeps what it has changed in them."""

    def __init__(self, symbols: Symbols, arguments: object) -> None:
        self._symbols, self._arguments = symbols, arguments
        self._loans: list[_Loan] = []

    def calls(self, record: int) -> list[Call]:
        """From the kernel to the function whose record lies at this address."""
        self._loans, calls = [], []
        while record:
            header = (ctypes.c_int64 * len(Header)).from_address(record)
            layout = self._symbols.layouts[header[Header.LAYOUT]]
            words = np.frombuffer(ctypes.string_at(record, WORD * layout.words), np.int64)
            slots = {name: self._slot(words[at:]) for name, at in layout.slots.items() if words[at]}
            variables = {name: value for name, value in slots.items() if name}
            calls.append(Call(layout.function, header[Header.LINE], variables, slots.get(None)))
            record = header[Header.CALLER]
        return calls[::-1]

    def write_back(self) -> None:
        for loan in self._loans:
            if loan.copy.tobytes() != loan.as_lent:
                loan.memory[...] = loan.copy
        self._loans = []

    def _slot(self, words: NDArray) -> Any:
        type = self._symbols.types[words[0] - 1]
        dtypes = [t.NUMBERS.get(leaf, t.int64).dtype for leaf in type.leaves]
        parts = (words[n : n + 1].view(dtype)[0] for n, dtype in enumerate(dtypes, 1))
        return self._value(type, parts)

    def _value(self, type: t.Type, remaining: Iterator[Any]) -> Any:
        parts = [next(remaining) for _ in type.leaves]
        if isinstance(type, t.NumberType):  # A float32 keeps its precision in expressions.
            return parts[0] if type.scalar is ir.F32 else parts[0].item()
        if isinstance(type, t.ArrayType):
            pointer, offset, *sizes = map(int, parts)
            shape, strides = sizes[: type.ndim], sizes[type.ndim :]
            if type.unit_axis is not None:
                strides[type.unit_axis] = type.dtype.dtype.itemsize
            return self._array(type, type.dtype.dtype, pointer + offset, shape, strides)
        if isinstance(type, RecordType) and parts[2]:
            return self._array(type, type.dtype, int(parts[0] + parts[1]), (), ())[()]
        if isinstance(type, t.ElementType) and not isinstance(type, RecordType):
            return np.frombuffer(b"".join(part.tobytes() for part in parts), type.dtype)[0]
        if isinstance(type, t.TupleType):
            return self._tuple(type, iter(parts))
        if isinstance(type, DataclassType):
            instance: Any = object.__new__(type.cls)
            members = self._tuple(t.TupleType(type.data.items), iter(parts))
            for name, member in zip(type.data.fields, members, strict=True):
                object.__setattr__(instance, name, member)
            return instance
        if type.host_class:
            return type.host_class(np.frombuffer(np.array(parts).tobytes(), type.host_class.dtype))
        if isinstance(type, t.OptionalType):
            return self._value(type.inner, iter(parts[1:])) if parts[0] else None
        if isinstance(type, t.InstanceType):
            return self._value(type.base, iter(parts))
        if isinstance(type, EnumType):
            return type.member(int(parts[0]))
        if isinstance(type, t.StaticType):
            return type.object
        return None if type == t.none else _Opaque(type)

    def _tuple(self, type: t.TupleType, parts: Iterator[Any]) -> Any:
        items = [self._value(item, parts) for item in type.items]
        if type.cls and issubclass(type.cls, tuple):
            return tuple.__new__(type.cls, items)
        if type.fields:
            return namedtuple("tuple", type.fields, rename=True)(*items)
        return items if type.is_list else tuple(items)

    def _array(
        self,
        type: t.ArrayType | RecordType,
        dtype: np.dtype[Any],
        address: int,
        shape: Sequence[int],
        strides: Sequence[int],
    ) -> NDArray:
        if not (address and all(shape)):
            return np.empty(shape if address else [0] * len(shape), dtype)
        reaches = [(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)]
        before = -sum(reach for reach in reaches if reach < 0)
        size = sum(map(abs, reaches)) + dtype.itemsize
        is_writable = not type.readonly and type.space is not ir.CONSTANT
        span = _native.bytes_at(address - before, size, is_writable, self._arguments)
        memory: NDArray = np.ndarray(shape, dtype, span, before, strides)
        if type.space is ir.GLOBAL:
            return memory
        copy = memory.copy()
        copy.flags.writeable = is_writable
        self._loans.append(_Loan(memory, copy, copy.tobytes()))
        return copy
