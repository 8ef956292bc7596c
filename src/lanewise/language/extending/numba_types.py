"""Our types as Numba's, for overloads to look at."""

from __future__ import annotations

from functools import cache
from types import FunctionType
from typing import Any

import numba
from numba.core.errors import NumbaError

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.language import classes
from lanewise.language import types as t
from lanewise.language.declared import CallableType, PointerType
from lanewise.language.dtypes.vectors import VectorType
from lanewise.language.functions import JitFunction
from lanewise.language.python.ranges import RangeType
from lanewise.language.python.tuples import SliceType
from lanewise.language.values import Value

types: Any = numba.types  # Its stubs leave out most of the classes.
_RANGES = {
    ir.I32: types.range_state32_type,
    ir.I64: types.range_state64_type,
    ir.U64: types.unsigned_range_state64_type,
}


class UnknownToNumba(CompileError):
    def __init__(self, what: object) -> None:
        super().__init__(f"an overload cannot be shown {what}: Numba has no type for it")


def shown(value: Value, literally: bool) -> Any:
    """With `literally`, constant integers, bools and strings are shown with their values."""
    type = value.type
    if literally and type in (t.int64, t.boolean) and isinstance(value.scalar, ir.Const):
        return types.literal(value.known(""))
    if literally and isinstance(type, t.StaticType) and isinstance(type.object, str):
        return types.literal(str.__str__(type.object))
    if literally and isinstance(type, t.TupleType) and not type.is_list:
        return _tuple(type, [shown(item, True) for item in value.items])
    return _type(type)


def _type(type: t.Type) -> Any:
    if type.cls and issubclass(type.cls, classes.Mixed) and isinstance(type.bare, t.TupleType):
        raise UnknownToNumba(type)
    if type.cls and (members := getattr(type.cls, "__members__", None)):
        return _object(next(iter(members.values())))
    match type:
        case t.InstanceType(base=t.TupleType() as base) if issubclass(type.cls, tuple):
            return _type(t.TupleType(base.items, cls=type.cls))
        case t.InstanceType():
            return _type(type.base)
        case t.ElementType() if not isinstance(type, VectorType) and type.dtype.name != "bfloat16":
            return types.float16 if type.dtype == "f2" else _asked(numba.from_dtype, type.dtype)
        case t.ArrayType():
            return types.Array(_type(type.dtype), type.ndim, type.layout, type.readonly)
        case t.TupleType(is_list=False):
            return _tuple(type, list(map(_type, type.items)))
        case t.TupleType() if type.items and (common := t.unify_all(type.items)):
            return types.List(_type(common))
        case t.TupleType() if type.items:
            return types.LiteralList(list(map(_type, type.items)))
        case t.OptionalType():
            return types.Optional(_type(type.inner))
        case t.NoneType():
            return types.none
        case SliceType():
            return types.slice3_type if type.given[2] else types.slice2_type
        case RangeType():
            return _RANGES[type.item]
        case PointerType():
            return types.CPointer(_type(type.dtype))
        case CallableType(result=t.Type() as result):
            return types.FunctionType(_type(result)(*map(_type, type.args)))
        case t.DtypeObject(object=t.ElementType() as element):
            return types.DType(_type(element))
        case t.StaticType():
            return _object(type.object)
    raise UnknownToNumba(type)


def _tuple(type: t.TupleType, items: list[Any]) -> Any:
    if type.cls and issubclass(type.cls, classes.Mixed):
        return _type(type)
    return types.BaseTuple.from_types(items, type.cls)


def _object(thing: Any) -> Any:
    if isinstance(thing, t.Type):
        return numba.typeof(_type(thing))
    if isinstance(thing, JitFunction):
        return numba.typeof(_dispatcher(thing.py_func))
    if callable(thing) and not isinstance(thing, types.Type):
        return _asked(_typeof_callable, thing)
    return _asked(numba.typeof, thing)


def _typeof_callable(thing: Any) -> Any:
    try:
        return numba.typeof(thing)
    except ValueError:  # Only a typing context knows `math.sin`, and what is overloaded.
        from numba.core.registry import cpu_target

        cpu_target.typing_context.refresh()
        return cpu_target.typing_context.resolve_value_type(thing)


@cache
def _dispatcher(function: FunctionType) -> Any:
    """It is never compiled. Its type refers to it weakly, so it is kept here."""
    return numba.njit(function)


def _asked(question: Any, thing: object) -> Any:
    try:
        return question(thing)
    except (ValueError, NumbaError):
        raise UnknownToNumba(t.StaticType(thing)) from None
