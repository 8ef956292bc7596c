"""Calls of what Numba's decorators made, and of named tuples. Numba is used only once imported."""

from __future__ import annotations

import operator
import sys
from collections.abc import Iterator
from functools import cache
from types import FunctionType
from typing import Any

from lanewise.errors import CompileError
from lanewise.language import types as t
from lanewise.language.context import Context, describe_arguments
from lanewise.language.functions import JitFunction
from lanewise.language.registry import overload
from lanewise.language.values import Value, make_tuple

_TARGETS = ("cuda", "gpu", "generic")  # The most particular goes first.
# Numba's own versions of Python and NumPy, which need its runtime.
_NUMBAS_LIBRARY = ("numba.np.", "numba.cpython.", "numba.typed.", "numba.misc.", "numba.parfors.")

_device_function = cache(JitFunction)


@overload(operator.call, on=(t.StaticType,))
def _call(ctx: Context, callee: Value, /, *args: Value, **kwargs: Value) -> Any:
    target = callee.known("")
    if isinstance(target, type) and issubclass(target, tuple) and hasattr(target, "_fields"):
        return _named_tuple(ctx, target, args, kwargs)
    if "numba.core.dispatcher" not in sys.modules:  # A `numba` may be our stand-in, which has none.
        return NotImplemented
    from numba.core.dispatcher import Dispatcher

    if isinstance(target, Dispatcher):
        return ctx.call(_device_function(target.py_func), *args, **kwargs)
    choosers = list(_choosers(target))
    for choose in choosers:
        if implementation := _ask(choose, args, kwargs):
            return ctx.call(_device_function(implementation), *args, **kwargs)
    if choosers:
        raise CompileError(f"no overload of {callee} takes ({describe_arguments(args, kwargs)})")
    return NotImplemented


def _named_tuple(
    ctx: Context, cls: Any, args: tuple[Value, ...], kwargs: dict[str, Value]
) -> Value:
    try:
        items = cls(*args, **kwargs)
    except TypeError as error:
        raise CompileError(str(error)) from None
    return make_tuple((i if isinstance(i, Value) else ctx.constant(i) for i in items), cls._fields)


def _choosers(function: object) -> Iterator[FunctionType]:
    """What `numba.extending.overload` or `register_jitable` has registered for `function`."""
    from numba.core.typing.templates import builtin_registry

    templates = [
        template
        for key, type in builtin_registry.globals
        if key is function
        for template in getattr(type, "templates", ())
        if hasattr(template, "_overload_func")
        if not template._overload_func.__module__.startswith(_NUMBAS_LIBRARY)
    ]
    for target in _TARGETS:
        for template in reversed(templates):
            if template.metadata.get("target", "generic") == target:
                yield template._overload_func


def _ask(choose: FunctionType, args: tuple[Value, ...], kwargs: dict[str, Value]) -> Any:
    """The implementation for these arguments, if any. Constants are shown only if types fail."""
    from numba.core.errors import NumbaError

    failure = None
    for literally in (False, True):
        shown = [_as_numba(arg, literally) for arg in args]
        named = {name: _as_numba(arg, literally) for name, arg in kwargs.items()}
        try:
            if found := _answer(choose, *shown, **named):
                return found[1] if isinstance(found, tuple) else found
        except NumbaError:
            continue  # An overload's way to decline.
        except Exception as error:
            failure = error
    if failure:
        raise CompileError(f"the overload `{choose.__name__}` raised {failure!r}")
    return None


@cache
def _answer(choose: FunctionType, /, *types: Any, **named: Any) -> Any:
    return choose(*types, **named)


def _as_numba(value: Value, literally: bool) -> Any:
    from numba import from_dtype, types

    type = value.type
    if isinstance(type, t.NumberType) and literally and hasattr(value.scalar, "value"):
        literal = types.maybe_literal(value.known(""))
        return literal or from_dtype(type.dtype)
    if isinstance(type, t.ElementType):
        return types.float16 if type.dtype == "f2" else from_dtype(type.dtype)
    if isinstance(type, t.ArrayType):
        element = _as_numba(Value(type.dtype), False)
        return types.Array(element, type.ndim, type.layout, type.readonly)
    if isinstance(type, t.TupleType):
        return types.Tuple.from_types([_as_numba(item, literally) for item in value.items])
    if isinstance(type, t.OptionalType):
        return types.Optional(_as_numba(Value(type.inner), False))
    if type == t.none:
        return types.none
    if isinstance(type, t.StaticType) and isinstance(type.object, str):
        return types.literal(type.object)
    return types.Opaque(repr(type))
