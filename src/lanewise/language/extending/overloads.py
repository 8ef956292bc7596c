"""Numba's high-level extension API: the choice among a user's overloads, and our own rules."""

from __future__ import annotations

import inspect
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from types import BuiltinFunctionType, FunctionType
from typing import Any

import numpy as np
from numba.core.errors import ForceLiteralArg, NumbaError

from lanewise.errors import CompileError
from lanewise.language import classes, numba_registry, registry
from lanewise.language import types as t
from lanewise.language.context import Context, MethodType, describe_arguments
from lanewise.language.dtypes.records import RecordType
from lanewise.language.extending.numba_callees import as_compiled
from lanewise.language.extending.numba_types import UnknownToNumba, shown
from lanewise.language.values import Mismatch, NotConstant, Value

Keywords = dict[str, Value]
Attempt = Callable[[], Value | None]

# For plain types, Numba asks its own definitions of these before a user's generic overload.
_BASIC_MODULES = ("_operator", "builtins", "cmath", "math")
_BUILT_IN_FOR_TUPLES = (
    *(getattr(operator, n) for n in "add iadd eq ne lt le gt ge getitem setitem contains".split()),
    *(len, bool, min, max, sum, iter, zip, enumerate, tuple, hash, print, isinstance, type),
)


def apply(ctx: Context, function: Value, /, *args: Value, **kwargs: Value) -> Any:
    """A call of a function or an operator that has overloads."""
    target = function.known("")
    templates = numba_registry.overloads_of(target)
    is_built_in = target in registry.CALLS
    if is_built_in:
        ours = partial(ctx.apply_without_overloads, target, *args, **kwargs)
    else:
        ours = partial(ctx.apply_without_overloads, operator.call, function, *args, **kwargs)
    types = [value.type for value in (*args, *kwargs.values())]
    is_users = any(map(_is_users, types))
    if ctx.is_library and not is_users and (is_built_in or _is_numpys(target)):
        return ours() or NotImplemented
    has_tuple = any(isinstance(type, t.TupleType) for type in types)
    is_basic = isinstance(target, np.ufunc) or getattr(target, "__module__", "") in _BASIC_MODULES
    go_first = is_users or not is_basic or (has_tuple and target not in _BUILT_IN_FOR_TUPLES)
    result = _first_that_fits(ctx, templates, ours, go_first, args, kwargs)
    if result is None and not is_built_in and not isinstance(target, BuiltinFunctionType):
        for value in (*args, *kwargs.values()):
            shown(value, False)  # If it cannot be, that is the reason.
        raise Mismatch(f"no overload of {function} takes ({describe_arguments(args, kwargs)})")
    return result or NotImplemented


def attribute(ctx: Context, value: Value, key: Value) -> Any:
    """`value.name`, where some overload has that name."""
    name, type = key.known(""), value.type.bare
    if name in getattr(type, "fields", ()) or (isinstance(type, RecordType) and name in type.names):
        return NotImplemented
    declared = _attributes_of(value, name)
    if not declared:
        return NotImplemented
    # Each of them has registered its function as an overload of itself.
    templates = tuple(
        template
        for each in declared
        if each.is_method == declared[0].is_method
        for template in numba_registry.overloads_of(each._overload_func)
    )
    if declared[0].is_method:
        return Value(MethodType(value.type, name, _Method(name, templates)), value.parts)
    ours = partial(ctx.attribute_without_overloads, value, name)
    return _first_that_fits(ctx, templates, ours, _is_users(value.type), (value,), {})


def _attributes_of(value: Value, name: str) -> list[Any]:
    """Those for the most particular target go first, then those for the most particular type."""
    try:
        views = shown(value, True), shown(value, False)
    except UnknownToNumba:
        return []
    keys = [key for view in views for key in (view, *type(view).__mro__)]
    return sorted(
        (each for each in numba_registry.attributes_named(name) if each.key in keys),
        key=lambda each: (numba_registry.rank_of(each), keys.index(each.key)),
    )


@dataclass(frozen=True)
class _Method:
    name: str
    templates: tuple[Any, ...]

    def __call__(self, ctx: Context, owner: Value, /, *args: Value, **kwargs: Value) -> Any:
        def ours() -> Value | None:
            try:
                method = ctx.attribute_without_overloads(owner, self.name)
            except Mismatch:
                return None
            return ctx.invoke(method, *args, **kwargs)

        go_first = _is_users(owner.type) or not ctx.is_library
        result = _first_that_fits(ctx, self.templates, ours, go_first, (owner, *args), kwargs)
        return result or NotImplemented


def _is_numpys(function: object) -> bool:
    return (getattr(function, "__module__", None) or "").partition(".")[0] == "numpy"


def _is_users(type: t.Type) -> bool:
    """Whether a user defined the type, or a part of it."""
    if isinstance(type, t.TupleType):
        return bool(type.cls) or any(map(_is_users, type.items))
    if isinstance(type, t.OptionalType):
        return _is_users(type.inner)
    if isinstance(type, t.InstanceType) and not hasattr(type.cls, "__members__"):
        return isinstance(type.base, t.TupleType) or _is_users(type.base)
    return bool(type.cls) or isinstance(type, RecordType)


def _first_that_fits(
    ctx: Context,
    templates: Sequence[Any],
    ours: Attempt,
    go_first: bool,
    args: tuple[Value, ...],
    kwargs: Keywords,
) -> Value | None:
    """Our rules stand where Numba's own do: after overloads for the GPU, before generic ones."""
    attempts: list[Attempt] = [partial(_try, ctx, each, args, kwargs) for each in templates]
    particular = sum(go_first or numba_registry.is_for_gpu(each) for each in templates)
    attempts.insert(particular, ours)
    failures: list[CompileError] = []
    body = ctx.b.body
    for attempt in attempts:
        start = len(body)
        try:
            if result := attempt():
                return result
        except NotConstant:
            raise
        except CompileError as error:
            # Numba passes over code that does not type. What only we lack must not be passed over.
            if attempt is not ours and not isinstance(error, Mismatch):
                raise
            failures.insert(len(failures) if attempt is ours else 0, error)
            ctx.b.body = body
            del body[start:]
    if failures:
        raise failures[0]
    return None


def _try(ctx: Context, template: Any, args: tuple[Value, ...], kwargs: Keywords) -> Value | None:
    options = template._jit_options
    if numba_registry.is_jitable(template):
        return ctx.call(as_compiled(template.key, (), options), *args, **kwargs)
    if _might_fit_on_some_path(template, args, kwargs):
        name, given = template._overload_func.__name__, describe_arguments(args, kwargs)
        raise CompileError(f"whether `{name}` takes ({given}) depends on the path that leads here")
    failure = None
    for function, signatures in _implementations(template, args, kwargs):
        try:
            return ctx.call(as_compiled(function, signatures, options), *args, **kwargs)
        except Mismatch as error:
            failure = failure or error
    if failure:
        raise failure
    return None


def _might_fit_on_some_path(template: Any, args: tuple[Value, ...], kwargs: Keywords) -> bool:
    """Numba has no type for a variable that holds tuples of different classes."""
    options = [
        [
            Value(replace(arg.type, cls=None if cls is object else cls), arg.parts)
            for cls in classes.choices(arg.type.cls)
        ]
        if isinstance(arg.type, t.TupleType)
        else [arg]
        for arg in args
    ]
    cases = list(itertools.product(*options))
    return len(cases) > 1 and any(any(_implementations(template, c, kwargs)) for c in cases)


def _implementations(
    template: Any, args: tuple[Value, ...], kwargs: Keywords
) -> Iterator[tuple[FunctionType, tuple[Any, ...]]]:
    """What an overload offers when it is shown types alone, and when it is shown constants."""
    choose = template._overload_func
    try:
        inspect.signature(choose).bind(*args, **kwargs)
        views = dict.fromkeys(
            (
                tuple(shown(arg, literally) for arg in args),
                tuple((name, shown(arg, literally)) for name, arg in kwargs.items()),
            )
            for literally in (template.prefer_literal, not template.prefer_literal)
        )
    except (TypeError, UnknownToNumba):
        return
    failure: CompileError | None = None
    for position, (types, named) in enumerate(views, 1):
        try:
            found = _answer(choose, types, named)
        except ForceLiteralArg:
            failure = NotConstant(f"the overload `{choose.__name__}` needs a constant argument")
            continue
        except NumbaError:
            continue  # An overload's way to decline.
        except Exception as error:
            failure = CompileError(f"the overload `{choose.__name__}` raised {error!r}")
            continue
        if found is None:
            continue
        *signatures, function = found if isinstance(found, tuple) else (found,)
        if not isinstance(function, FunctionType):
            raise CompileError(f"the overload `{choose.__name__}` gave {found!r}, not a function")
        # `lambda n: literally(n)` only asks to be shown the constant.
        asks_again = "literally" in (*function.__code__.co_names, *function.__code__.co_freevars)
        if not (asks_again and position < len(views) and not template.prefer_literal):
            yield function, tuple(each.replace(return_type=None) for each in signatures)
    if failure:
        raise failure


@cache
def _answer(choose: Any, types: tuple[Any, ...], named: tuple[tuple[str, Any], ...]) -> Any:
    return choose(*types, **dict(named))
