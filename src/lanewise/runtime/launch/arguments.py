"""A launch's arguments as types and words. `native/arguments.c` is the fast path's twin."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import replace
from functools import singledispatch, wraps
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from lanewise import _native
from lanewise.backends.device import Device
from lanewise.language import classes, literals
from lanewise.language import types as t
from lanewise.language.declared import DataclassType, UnusableType, is_encoded
from lanewise.language.dtypes import enums
from lanewise.language.dtypes.records import RecordType
from lanewise.language.functions import JitFunction
from lanewise.runtime.interop import composites
from lanewise.runtime.storage.view import DeviceView, is_foreign, refuse_masked

# For each foreign type that has been on a GPU, the quick way to look at it, if there is one.
GLANCES: dict[type, Callable[[Any], Any] | None] = {}
# The dataclasses that are being described, of which one may refer back to another.
_OWNERS: ContextVar[tuple[int, ...]] = ContextVar("lanewise_owners", default=())


class Argument(NamedTuple):
    type: t.Type
    words: Sequence[Any] = ()  # A Python number for each parameter that the type declares.
    source: Any = None  # The object itself, which must outlive the launch.
    items: Sequence[Argument] = ()  # Of a tuple. A record has its array, and a dataclass a tuple.
    device: Device | None = None  # Of a device array.
    # Host memory that the first word points at. A launch elsewhere copies it in and back.
    host: np.ndarray[Any, Any] | None = None
    # The stream of the library that produced a device array, as in `consumer.Consumed`.
    producer_stream: int | None = None
    needs_python: bool = False  # The fast paths would make other words of the user's object.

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
        return _users_object(arg)
    from lanewise.runtime.interop.consumer import admit, consume
    from lanewise.runtime.interop.glances import glance_for

    try:
        array, stream = consume(arg)
    except BufferError as error:
        raise UnusableArray(error) from None
    if array._host is None:
        if type(arg) not in GLANCES:
            GLANCES[type(arg)] = glance_for(arg, array.device)
        return device_array(array)._replace(producer_stream=stream)
    admit(type(arg))
    return _host_array(array._layout)


def _users_object(arg: object) -> Argument:
    if classes.is_users_dataclass(type(arg)):
        return _dataclass(arg)
    if isinstance(getattr(arg, "py_func", None), FunctionType):  # Numba's own, as from `njit`.
        return Argument(t.StaticType(arg))
    hint = "; mark it with `cuda.jit(device=True)`" if isinstance(arg, FunctionType) else ""
    raise TypeError(f"a kernel cannot take a {type(arg).__name__}{hint}")


def _dataclass(arg: object) -> Argument:
    if id(arg) in _OWNERS.get():
        raise TypeError("it leads back to a dataclass that holds it")
    composites.admit(type(arg), is_dataclass=True)
    attributes = composites.attributes_of(arg)
    token = _OWNERS.set((*_OWNERS.get(), id(arg)))
    try:
        items = [_field(value) for value in attributes.values()]
    finally:
        _OWNERS.reset(token)
    fields = t.TupleType(tuple(item.type for item in items), tuple(attributes))
    data = joined(items)._replace(type=fields)
    return Argument(DataclassType(fields, type(arg)), data.words, arg, items=[data])


def _field(value: object) -> Argument:
    """A dataclass may also hold what only the host uses, such as a name."""
    try:
        return describe(value)
    except (TypeError, OverflowError) as error:
        return Argument(UnusableType(str(error)), needs_python=type(value) not in composites.INERT)


def _or_subclass(describe_plain: Callable[[Any], Argument]) -> Callable[[Any], Argument]:
    """An instance of a user's class keeps that class, and so its methods."""

    @wraps(describe_plain)
    def describe_any(arg: Any) -> Argument:
        cls = type(arg)
        if isinstance(arg, tuple):
            composites.admit(cls)
        if not classes.needs_class(arg):
            return describe_plain(arg)
        if is_encoded(cls):
            return _member(arg)
        data = describe_plain(classes.stripped(arg))
        own = t.with_class(data.type, cls, classes.own_attributes(arg))
        if isinstance(own, t.InstanceType):
            return Argument(own, data.words, arg, items=[data])
        return data._replace(type=own)

    return describe_any


@describe.register(JitFunction)
def _function(arg: JitFunction) -> Argument:
    composites.admit(type(arg))
    return Argument(t.StaticType(arg))


@describe.register(type(None))
def _none(arg: None) -> Argument:
    return Argument(t.none)


@describe.register(int)
@_or_subclass
def _integer(arg: int) -> Argument:
    for type in (t.boolean,) if isinstance(arg, bool) else (t.int64, t.uint64):
        if type.scalar.min <= arg <= type.scalar.max:
            return Argument(type, [int(arg)], arg)
    raise OverflowError(f"{arg} does not fit in 64 bits")


@describe.register(float)
@_or_subclass
def _float(arg: float) -> Argument:
    return Argument(t.float64, [float(arg)], arg)


@describe.register(np.generic)
@_or_subclass
def _numpy_scalar(arg: np.generic) -> Argument:
    type = t.element_type(arg.dtype)
    return Argument(type, type.numbers(arg), arg)


@describe.register(complex)
@_or_subclass
def _complex(arg: complex) -> Argument:
    return _numpy_scalar(np.complex128(arg))._replace(source=arg)


@describe.register(np.void)
@_or_subclass
def _record(arg: np.void) -> Argument:
    return as_record(describe(np.asarray(arg)))  # A view, so the kernel's writes reach `arg`.


def as_record(array: Argument) -> Argument:
    """The one record in an array of shape ()."""
    assert isinstance(array.type, t.ArrayType)
    type = RecordType(array.type.dtype.dtype, array.type.readonly)
    return Argument(type, array.words, array.source, items=[array])


@describe.register(enum.Enum)
def _member(arg: enum.Enum) -> Argument:
    type, word = enums.encode(arg)
    data = [_integer(word)] if isinstance(type, t.InstanceType) else []
    return Argument(type, [word], arg, items=data)


@describe.register(tuple)
@_or_subclass
def _tuple(arg: tuple[Any, ...]) -> Argument:
    if small := getattr(arg, "_kernel_type", None):  # A vector or a matrix.
        return Argument(small, joined([describe(item) for item in arg]).words, arg)
    return joined([describe(item) for item in arg])


def joined(items: Sequence[Argument]) -> Argument:
    type = t.TupleType(tuple(item.type for item in items))
    return Argument(type, [word for item in items for word in item.words], items=items)


def with_literals(argument: Argument) -> Argument:
    """For `literals="float32"`: Python's floats, at any depth, take the type of what they meet."""
    given = argument.type
    if type(argument.source) in (float, complex):
        return argument._replace(type=literals.LITERALS[given])
    items = [with_literals(item) for item in argument.items]
    if isinstance(given, t.TupleType):
        types = tuple(item.type for item in items)
        return argument._replace(type=replace(given, items=types), items=items)
    if isinstance(given, t.InstanceType) and isinstance(given.base, t.TupleType):
        return argument._replace(type=replace(given, base=items[0].type), items=items)
    if isinstance(given, DataclassType) and isinstance(data := items[0].type, t.TupleType):
        return argument._replace(type=replace(given, data=data), items=items)
    return argument


@describe.register(list)
def _list(arg: list[Any]) -> Argument:
    raise TypeError("a kernel cannot take a list; pass a NumPy array, or a tuple if it is short")


@describe.register(np.ndarray)
@_or_subclass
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


@describe.register(DeviceView)
def device_array(arg: DeviceView) -> Argument:
    type, (_, *sizes), *_ = _host_array(arg._layout)
    return Argument(type, [arg.device._pointer(*arg._place), *sizes], arg, device=arg.device)
