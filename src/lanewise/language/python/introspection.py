"""Questions about a value's class. Its type answers them at compile time."""

from __future__ import annotations

import collections.abc
import typing
from collections.abc import Iterator
from types import BuiltinMethodType, FunctionType, NoneType, UnionType
from typing import Any

import numpy as np

from lanewise.errors import CompileError
from lanewise.language import types as t
from lanewise.language.context import Context, MethodType, is_static
from lanewise.language.python.exceptions import ExceptionType
from lanewise.language.python.iteration import IteratorType
from lanewise.language.python.ranges import RangeType
from lanewise.language.python.statics import (
    FunctionValueType,
    boolean,
    known_element_type,
    names_a_dtype,
)
from lanewise.language.python.tuples import SliceType
from lanewise.language.values import NoAttribute, Value, number, static

_CLASSES: dict[type[t.Type], type] = {
    t.ArrayType: np.ndarray,
    t.NoneType: NoneType,
    RangeType: range,
    SliceType: slice,
    FunctionValueType: FunctionType,
    MethodType: BuiltinMethodType,
    IteratorType: collections.abc.Iterator,
}
# NumPy's scalars have these, but code asks for them to tell an array from a number, as in Numba.
_OF_ARRAYS = frozenset("shape ndim size strides dtype T flat itemsize nbytes __getitem__".split())


def _python_class(value: Value) -> type:
    kind = value.type
    if kind.cls:
        return kind.cls
    if kind.host_class:
        return typing.cast(type, kind.host_class)
    if isinstance(kind, t.StaticType):
        return type(kind.object)
    if isinstance(kind, t.TupleType):
        return list if kind.is_list else tuple
    if isinstance(kind, t.ElementType):
        return kind.dtype.type
    if isinstance(kind, ExceptionType):
        return kind.error
    for family, cls in _CLASSES.items():
        if isinstance(kind, family):
            return cls
    raise CompileError(f"the class of {value} is not known in kernels")


def _alternatives(classes: Any) -> Iterator[Any]:
    if isinstance(classes, UnionType) or typing.get_origin(classes) is typing.Union:
        classes = typing.get_args(classes)
    if isinstance(classes, tuple):
        for each in classes:
            yield from _alternatives(each)
    else:
        yield classes


def _belongs(value: Value, cls: Any) -> bool:
    kind = value.type
    if isinstance(kind, t.ElementType) and any(cls is c for c in (bool, int, float, complex)):
        return bool(kind.dtype == cls)  # As in Numba, a float32 is not a `float`.
    if isinstance(cls, type):
        return issubclass(_python_class(value), cls)
    if not names_a_dtype(cls):
        raise CompileError(f"`isinstance` needs a class or a tuple of classes, not {cls!r}")
    return known_element_type(static(cls)) == kind


def is_instance(ctx: Context, value: Value, classes: Value, /) -> Any:
    if isinstance(value.type, t.OptionalType):
        inner = ctx.apply(isinstance, value.inner, classes)
        return ctx.select(value.parts[0], inner, ctx.apply(isinstance, Value(t.none), classes))
    return boolean(any(_belongs(value, cls) for cls in _alternatives(classes.known("the class"))))


def is_subclass(ctx: Context, cls: Value, classes: Value, /) -> Value:
    def as_class(thing: Any) -> Any:
        return thing.dtype.type if isinstance(thing, t.ElementType) else thing

    others = tuple(map(as_class, _alternatives(classes.known("the class"))))
    if not all(isinstance(each, type) for each in (as_class(cls.known("")), *others)):
        raise CompileError("`issubclass` needs classes")
    return boolean(issubclass(as_class(cls.known("")), others))


def either_class(ctx: Context, left: Value, right: Value, /) -> Any:
    if not is_static(left, (type, UnionType)):
        return NotImplemented
    try:
        return static(left.known("") | right.known("a class"))
    except TypeError as error:
        raise CompileError(str(error)) from None


def class_of(ctx: Context, value: Value, /) -> Any:
    if isinstance(value.type, (t.OptionalType, IteratorType)):
        return NotImplemented
    return static(value.type if isinstance(value.type, t.ElementType) else _python_class(value))


def _attribute_name(name: Value) -> str:
    text = name.known("the name of an attribute")
    if not isinstance(text, str):
        raise CompileError(f"the name of an attribute must be a str, not {name}")
    return text


def _has(ctx: Context, value: Value, name: str) -> bool:
    if isinstance(value.type, t.StaticType):
        return hasattr(value.type.object, name) or _has_in_kernels(ctx, value, name)
    cls = _python_class(value)
    if issubclass(cls, (np.number, np.bool_)) and not value.type.cls and name in _OF_ARRAYS:
        return False
    return hasattr(cls, name) or _has_in_kernels(ctx, value, name)


def _has_in_kernels(ctx: Context, value: Value, name: str) -> bool:
    try:
        with ctx.b.into([]):  # What reading it would emit is thrown away.
            ctx.attribute(value, name)
    except NoAttribute:
        return False
    return True


def has_attribute(ctx: Context, value: Value, name: Value, /) -> Value:
    text = _attribute_name(name)
    if isinstance(value.type, t.OptionalType):
        inner = _has(ctx, value.inner, text)
        return ctx.select(value.parts[0], boolean(inner), boolean(hasattr(None, text)))
    return boolean(_has(ctx, value, text))


def get_attribute(
    ctx: Context, value: Value, name: Value, default: Value | None = None, /
) -> Value:
    text = _attribute_name(name)
    if default and isinstance(value.type, t.OptionalType):
        raise CompileError(f"`getattr` with a default cannot take {value}; test it for None first")
    return default if default and not _has(ctx, value, text) else ctx.attribute(value, text)


def is_callable(ctx: Context, value: Value, /) -> Value:
    if isinstance(value.type, t.OptionalType):
        return number(ctx.b.op("and", value.parts[0], is_callable(ctx, value.inner).scalar))
    return boolean(issubclass(_python_class(value), collections.abc.Callable))  # type: ignore[arg-type]
