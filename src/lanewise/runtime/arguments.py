"""A launch's arguments as types and words. `native/arguments.c` is the fast path's twin."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np

from lanewise import _native
from lanewise.backends.device import Device
from lanewise.language import enums
from lanewise.language import types as t
from lanewise.language.records import RecordType
from lanewise.runtime.array import Array, Record, is_foreign
from lanewise.runtime.creation import refuse_masked


class Argument(NamedTuple):
    type: t.Type
    words: Sequence[Any] = ()  # A Python number for each parameter that the type declares.
    source: Any = None  # The object itself, which must outlive the launch.
    items: Sequence[Argument] = ()  # Of a tuple; a record has one, its array of shape ().
    device: Device | None = None  # Of a device array.
    # Host memory that the first word points at. A launch elsewhere copies it in and back.
    host: np.ndarray[Any, Any] | None = None
    # The stream of the library that lent a device array, as in `borrowing.Loan`.
    lender_stream: int | None = None

    def leaves(self) -> list[Argument]:
        return leaves_of(self.items) if self.items else [self]


def leaves_of(arguments: Sequence[Argument]) -> list[Argument]:
    """The arguments, with tuples taken apart."""
    return [leaf for argument in arguments for leaf in argument.leaves()]


class UnusableArray(BufferError, TypeError):
    """A bad argument is a TypeError, and a failed exchange a BufferError."""


@singledispatch
def describe(arg: object) -> Argument:
    """Register other classes of arguments here."""
    if not is_foreign(arg):
        raise TypeError(f"a kernel cannot take a {type(arg).__name__}")
    from lanewise.runtime.borrowing import admit, borrow

    try:
        array, stream = borrow(arg)
    except BufferError as error:
        raise UnusableArray(error) from None
    if array._host is None:
        return _device_array(array)._replace(lender_stream=stream)
    admit(type(arg))
    return _host_array(array._layout)


@describe.register(type(None))
def _none(arg: None) -> Argument:
    return Argument(t.none)


@describe.register(int)
def _integer(arg: int) -> Argument:
    for type in (t.boolean,) if isinstance(arg, bool) else (t.int64, t.uint64):
        if type.scalar.min <= arg <= type.scalar.max:
            return Argument(type, [int(arg)], arg)
    raise OverflowError(f"{arg} does not fit in 64 bits")


@describe.register(float)
def _float(arg: float) -> Argument:
    return Argument(t.float64, [float(arg)], arg)


@describe.register(np.generic)
def _numpy_scalar(arg: np.generic) -> Argument:
    type = t.element_type(arg.dtype)
    return Argument(type, type.numbers(arg), arg)


@describe.register(complex)
def _complex(arg: complex) -> Argument:
    return _numpy_scalar(np.complex128(arg))


@describe.register(np.void)
def _record(arg: np.void) -> Argument:
    return as_record(describe(np.asarray(arg)))  # A view, so the kernel's writes reach `arg`.


def as_record(array: Argument) -> Argument:
    """The one record in an array of shape ()."""
    assert isinstance(array.type, t.ArrayType)
    type = RecordType(array.type.dtype.dtype, array.type.readonly)
    return Argument(type, array.words, array.source, items=[array])


@describe.register(enum.Enum)
@describe.register(enum.IntEnum)
@describe.register(enum.IntFlag)
def _member(arg: enum.Enum) -> Argument:
    type, word = enums.encode(arg)
    return Argument(type, [word], arg)


@describe.register(tuple)
def _tuple(arg: tuple[Any, ...]) -> Argument:
    return joined([describe(item) for item in arg], getattr(arg, "_fields", ()))


def joined(items: Sequence[Argument], fields: tuple[str, ...]) -> Argument:
    type = t.TupleType(tuple(item.type for item in items), fields)
    return Argument(type, [word for item in items for word in item.words], items=items)


@describe.register(list)
def _list(arg: list[Any]) -> Argument:
    raise TypeError("a kernel cannot take a list; pass a NumPy array, or a tuple if it is short")


@describe.register(np.ndarray)
def _numpy_array(arg: np.ndarray[Any, Any]) -> Argument:
    if type(arg) is not np.ndarray:
        refuse_masked(arg)
        _native.admit(type(arg))
    return _host_array(arg)


def _host_array(arg: np.ndarray[Any, Any]) -> Argument:
    flags = arg.flags
    layout: t.Layout = "C" if flags.c_contiguous else "F" if flags.f_contiguous else "A"
    type = t.ArrayType(t.element_type(arg.dtype), arg.ndim, layout, not flags.writeable)
    return Argument(type, [_native.address_of(arg), *arg.shape, *arg.strides], arg, host=arg)


@describe.register(Array)
def _device_array(arg: Array) -> Argument:
    type, (_, *sizes), *_ = _host_array(arg._layout)
    return Argument(type, [arg.device._pointer(*arg._place), *sizes], arg, device=arg.device)


@describe.register(Record)
def _device_record(arg: Record) -> Argument:
    return as_record(_device_array(arg))
