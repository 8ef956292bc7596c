"""The ways in to rules that load on first use: users' classes, Numba's functions and pointers."""

from __future__ import annotations

import dataclasses
import operator
import sys
from types import MethodType
from typing import Any

from lanewise.language import classes
from lanewise.language import types as t
from lanewise.language.context import EXTENSIONS, Context
from lanewise.language.declared import CallableType, DataclassType, PointerType
from lanewise.language.registry import conversion, deferred, overload
from lanewise.language.values import Value

EXTENSIONS.apply_overload = deferred("extending.overloads.apply")
EXTENSIONS.overloaded_attribute = deferred("extending.overloads.attribute")
EXTENSIONS.apply_method = deferred("extending.special_methods.apply")
EXTENSIONS.attribute_of_class = deferred("extending.methods.get")
EXTENSIONS.convert_instance = deferred("extending.special_methods.convert")
EXTENSIONS.constant_instance = deferred("extending.methods.constant")
_call_class = deferred("extending.methods.call_static")
_call_vector_class = deferred("linear.components.call_class")
_make_dataclass = deferred("extending.data_classes.make")
_call_bound = deferred("extending.methods.call_bound")
_call_numbas = deferred("extending.numba_callees.call")


def call(ctx: Context, callee: Value, /, *args: Value, **kwargs: Value) -> Any:
    target = callee.known("")
    owner = target.__self__ if isinstance(target, MethodType) else target
    if isinstance(owner, type) and hasattr(owner, "_kernel_type"):
        return _call_vector_class(ctx, callee, *args, **kwargs)
    if classes.is_users_dataclass(target):
        return _make_dataclass(ctx, callee, *args, **kwargs)
    if isinstance(target, MethodType) and classes.is_users_dataclass(type(owner)):
        return _call_bound(ctx, callee, *args, **kwargs)
    is_slot = isinstance(target, classes.SLOTS) and args and args[0].type.cls
    if is_slot or classes.can_be_made(target):
        return _call_class(ctx, callee, *args, **kwargs)
    if "numba.core.dispatcher" in sys.modules:  # A `numba` may be our stand-in, which has none.
        return _call_numbas(ctx, callee, *args, **kwargs)
    return NotImplemented


# `special_methods.py` does the work. This tells the front end that kernels may call it.
overload(dataclasses.replace)(lambda ctx, /, *args, **kwargs: NotImplemented)
overload(super, on=(t.StaticType,))(deferred("extending.methods.make_super"))

overload(operator.getitem, on=(PointerType,))(deferred("extending.pointers.get_item"))
overload(operator.setitem, on=(PointerType,))(deferred("extending.pointers.set_item"))
overload(operator.add, on=(PointerType,))(deferred("extending.pointers.move", False))
overload(operator.sub, on=(PointerType,))(deferred("extending.pointers.move", True))
overload(operator.call, on=(CallableType,))(deferred("extending.pointers.call"))


@conversion(t.Type, CallableType)
def _give_signature(ctx: Context, function: Value, wanted: CallableType) -> Any:
    given = function.type.function if isinstance(function.type, CallableType) else function.type
    return Value(wanted, function.parts) if given == wanted.function else NotImplemented


@conversion(DataclassType, DataclassType)
def _convert_fields(ctx: Context, value: Value, wanted: DataclassType) -> Any:
    assert isinstance(value.type, DataclassType)
    if value.type.unify(wanted) is None:
        return NotImplemented
    return Value(wanted, ctx.convert(Value(value.type.data, value.parts), wanted.data).parts)


@conversion(t.Type, t.InstanceType)
def _give_class(ctx: Context, value: Value, wanted: t.InstanceType) -> Any:
    if isinstance(value.type, t.OptionalType):
        return NotImplemented
    return Value(wanted, ctx.convert(value.bare, wanted.base).parts)
