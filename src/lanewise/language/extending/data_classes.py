"""Dataclasses in kernels: their fields, and new instances. `methods.py` has their methods."""

from __future__ import annotations

import dataclasses
import inspect
from typing import Any

from lanewise.errors import CompileError
from lanewise.language import classes
from lanewise.language.context import Context
from lanewise.language.declared import DataclassType, UnusableType
from lanewise.language.types import TupleType
from lanewise.language.values import Value, make_tuple


def _fields_of(value: Value) -> dict[str, Value]:
    assert isinstance(value.type, DataclassType)
    data = value.type.data
    return dict(zip(data.fields, Value(data, value.parts).items, strict=True))


def _instance(cls: type, fields: dict[str, Value]) -> Value:
    data = make_tuple(fields.values(), tuple(fields))
    assert isinstance(data.type, TupleType)
    return Value(DataclassType(data.type, cls), data.parts)


def field(value: Value, name: str) -> Value | None:
    assert isinstance(value.type, DataclassType)
    found = _fields_of(value).get(name)
    if found and isinstance(found.type, UnusableType):
        raise CompileError(f"cannot read the field `{name}` of {value}: {found.type.reason}")
    owner = value.name or value.type.cls.__name__
    return found and Value(found.type, found.parts, f"{owner}.{name}")


def _require_plain_construction(cls: Any) -> None:
    code = getattr(cls.__init__, "__code__", None)
    is_generated = code and code.co_qualname.startswith("__create_fn__")
    has_own_setter = classes.defines(cls, "__setattr__") and not cls.__dataclass_params__.frozen
    has_descriptors = any(
        hasattr(found := classes.lookup(cls, each.name), "__set__")
        and not inspect.ismemberdescriptor(found)
        for each in dataclasses.fields(cls)
    )
    if (
        not is_generated
        or has_own_setter
        or has_descriptors
        or classes.defines(cls, "__post_init__", "__new__")
    ):
        raise CompileError(
            f"making a {cls.__name__} runs code of its own, such as `__post_init__`, so a kernel "
            "cannot make one; make it on the host, and pass it"
        )


def make(ctx: Context, callee: Value, /, *args: Value, **kwargs: Value) -> Value:
    cls = callee.known("")
    _require_plain_construction(cls)
    try:
        given = inspect.signature(cls).bind(*args, **kwargs).arguments
    except TypeError as error:
        raise CompileError(f"cannot make a {cls.__name__}: {error}") from None
    fields = {}
    for each in dataclasses.fields(cls):
        if each.name in given:
            fields[each.name] = given[each.name]
        elif each.default_factory is not dataclasses.MISSING:
            fields[each.name] = ctx.constant(each.default_factory())
        elif each.default is not dataclasses.MISSING:
            fields[each.name] = ctx.constant(each.default)
    return _instance(cls, fields)


def replaced(value: Value, changes: dict[str, Value]) -> Value:
    """`dataclasses.replace`."""
    assert isinstance(value.type, DataclassType)
    cls, fields = value.type.cls, _fields_of(value)
    _require_plain_construction(cls)
    if unknown := changes.keys() - fields.keys():
        raise CompileError(f"{value} has no field `{min(unknown)}`")
    return _instance(cls, fields | changes)


def assign(value: Value, key: Value, new: Value) -> None:
    """Other names for the instance, and the host, would not see a new value."""
    name = key.known("the name of an attribute")
    held = _fields_of(value).get(name)
    is_array = any(leaf.is_pointer for leaf in new.type.leaves)
    if held and is_array and (held.type, held.parts) == (new.type, new.parts):
        return  # The end of `s.x += 1`, which has updated the array in place.
    raise CompileError(
        f"a kernel cannot assign to a field of {value}; store into an array that it holds, or "
        f"make a new one with `dataclasses.replace({value.name or 's'}, {name}=...)`"
    )
