"""The ways in to rules that load on first use: users' classes, Numba's functions and pointers."""

from __future__ import annotations

import operator
import sys
from dataclasses import replace
from functools import partial, reduce
from typing import Any

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.language import classes
from lanewise.language import types as t
from lanewise.language.context import Context
from lanewise.language.declared import CallableType, PointerType
from lanewise.language.ndarray.arrays import View
from lanewise.language.registry import attribute, conversion, deferred, overload
from lanewise.language.values import Value, static

_call_class = deferred("extending.methods", "call_static")
_call_numbas = deferred("extending.jitted", "call")


@overload(operator.call, on=(t.StaticType,))
def _call(ctx: Context, callee: Value, /, *args: Value, **kwargs: Value) -> Any:
    target = callee.known("")
    is_slot = isinstance(target, classes.SLOTS) and args and args[0].type.cls
    if is_slot or classes.can_be_made(target):
        return _call_class(ctx, callee, *args, **kwargs)
    if "numba.core.dispatcher" in sys.modules:  # A `numba` may be our stand-in, which has none.
        return _call_numbas(ctx, callee, *args, **kwargs)
    return NotImplemented


overload(super, on=(t.StaticType,))(deferred("extending.methods", "make_super"))

overload(operator.getitem, on=(PointerType,))(deferred("extending.pointers", "get_item"))
overload(operator.setitem, on=(PointerType,))(deferred("extending.pointers", "set_item"))
overload(operator.add, on=(PointerType,))(deferred("extending.pointers", "move", False))
overload(operator.sub, on=(PointerType,))(deferred("extending.pointers", "move", True))
overload(operator.call, on=(CallableType,))(deferred("extending.pointers", "call"))


@conversion(t.Type, CallableType)
def _give_signature(ctx: Context, function: Value, wanted: CallableType) -> Any:
    given = function.type.function if isinstance(function.type, CallableType) else function.type
    return Value(wanted, function.parts) if given == wanted.function else NotImplemented


@conversion(t.Type, t.InstanceType)
def _give_class(ctx: Context, value: Value, wanted: t.InstanceType) -> Any:
    if isinstance(value.type, t.OptionalType):
        return NotImplemented
    return Value(wanted, ctx.convert(value.bare, wanted.base).parts)


@conversion(t.DtypeObject, t.StaticType)
def _as_class(ctx: Context, dtype: Value, wanted: t.StaticType) -> Any:
    return Value(wanted) if dtype.type.unify(wanted) else NotImplemented


@attribute(t.DtypeObject, "type")
def _scalar_class(ctx: Context, dtype: Value) -> Value:
    return static(dtype.known(""))


@conversion(t.ArrayType, t.ArrayType)
def _to_other_layout(ctx: Context, array: Value, wanted: t.ArrayType) -> Any:
    given = array.type
    assert isinstance(given, t.ArrayType)
    is_turned = {given.layout, wanted.layout} == {"C", "F"}
    if not is_turned or given != replace(wanted, layout=given.layout):
        return NotImplemented
    b, view = ctx.b, View(array)
    size = ctx.attribute(array, "size").scalar
    has_one_axis = reduce(partial(b.op, "or"), (b.op("eq", size, n) for n in view.shape))
    message = f"{view.label} is {given}, which suits {wanted} only if it has one long axis"
    if has_one_axis is ir.FALSE:
        raise CompileError(message)
    ctx.check(has_one_axis, ir.Fault(TypeError, message, ctx.user_location))
    return view.value(wanted.layout)
