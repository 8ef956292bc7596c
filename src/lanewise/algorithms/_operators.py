"""Python functions as kernel arguments.

A function's type is its code and the types of what it captures. Captured numbers and arrays
travel as arguments, so a fresh lambda, or one with a new threshold, finds its kernel compiled.
"""

from __future__ import annotations

import dis
import operator
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from lanewise.algorithms._tuples import ItemDtype, dtype_of, type_of
from lanewise.errors import CompileError
from lanewise.frontend.python.roots import compile_function
from lanewise.language import registry
from lanewise.language.context import OUTER, Context
from lanewise.language.functions import JitFunction, Options
from lanewise.language.launch_time import leaving_to_the_launch
from lanewise.language.types import Composite, StaticType, Type
from lanewise.language.values import Value, split
from lanewise.runtime.launch.arguments import Argument, describe

Function = Callable[..., Any]


@dataclass(frozen=True, repr=False)
class ClosureType(Composite):
    """Its parts are those of the captured values. It can be called, or indexed like an array."""

    code: CodeType
    file: str  # Code objects compare equal without it.
    names: tuple[str, ...]  # Of outer variables, and of parameters with defaults.
    captured: tuple[Type, ...]
    state: Hashable = ()  # Of the objects that are compiled in. Only the outermost has it.

    def __repr__(self) -> str:
        return f"`{self.code.co_name}`"


@registry.overload(operator.call, operator.getitem, on=(ClosureType,))
def _call(ctx: Context, closure: Value, *args: Value, **kwargs: Value) -> Value:
    type = closure.type
    assert isinstance(type, ClosureType)
    positional = type.code.co_varnames[: min(len(args), type.code.co_argcount)]
    captured = {
        name: ctx.constant(value.type.object) if isinstance(value.type, StaticType) else value
        for name, value in zip(type.names, split(type.captured, closure.parts), strict=True)
        if name not in positional
    }
    cells = tuple(CellType() for _ in type.code.co_freevars)
    # As our own function it gets no warning of stale constants, which `state` rules out.
    bare = FunctionType(type.code, {"__name__": __name__}, closure=cells)
    return ctx.call(JitFunction(bare), *args, **(captured | kwargs))


class Described:
    """Something that a kernel takes once it is wrapped so."""

    def __init__(self, thing: object) -> None:
        self.argument = _describe(thing, ())
        if isinstance(type := self.argument.type, ClosureType):
            self.argument = self.argument._replace(type=_with_state(type))


describe.register(Described)(lambda described: described.argument)


def _describe(thing: object, callers: tuple[object, ...]) -> Argument:
    if isinstance(thing, FunctionType) and thing not in registry.CALLS and thing not in callers:
        return _describe_function(thing, (*callers, thing))
    if not isinstance(thing, (ModuleType, np.dtype, type)):
        with suppress(TypeError, OverflowError):
            return describe(thing)
    return Argument(StaticType(thing))


def _describe_function(function: FunctionType, callers: tuple[object, ...]) -> Argument:
    code = function.__code__
    captured = {name: _describe(thing, callers) for name, thing in captures(function)}
    types = tuple(argument.type for argument in captured.values())
    return Argument(
        ClosureType(code, code.co_filename, tuple(captured), types),
        [word for argument in captured.values() for word in argument.words],
        items=list(captured.values()),
    )


@cache
def _names(code: CodeType, *opnames: str) -> frozenset[str]:
    """Those of its inner functions too."""
    inner = (_names(each, *opnames) for each in code.co_consts if isinstance(each, CodeType))
    own = frozenset(step.argval for step in dis.get_instructions(code) if step.opname in opnames)
    return own.union(*inner)


def captures(function: FunctionType) -> Iterator[tuple[str, object]]:
    code, scope = function.__code__, function.__globals__
    for name in sorted(scope.keys() & _names(code, "LOAD_GLOBAL")):
        yield OUTER + name, scope[name]
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The compiler reports a variable that is not yet assigned.
            yield OUTER + name, cell.cell_contents
    if defaults := function.__defaults__:
        yield from zip(code.co_varnames[code.co_argcount - len(defaults) :], defaults, strict=False)
    yield from (function.__kwdefaults__ or {}).items()


def _closures(outermost: ClosureType) -> Iterator[ClosureType]:
    yield outermost
    for type in outermost.captured:
        if isinstance(type, ClosureType):
            yield from _closures(type)


def _with_state(outermost: ClosureType) -> ClosureType:
    """An object that one function captures may be handed to any other, and read there."""
    closures = list(_closures(outermost))
    attributes = frozenset().union(*(_names(c.code, "LOAD_ATTR", "LOAD_METHOD") for c in closures))
    statics = (t for closure in closures for t in closure.captured if isinstance(t, StaticType))
    return replace(outermost, state=tuple(_state(t.object, attributes, ()) for t in statics))


def _state(thing: Any, attributes: frozenset[str], owners: tuple[int, ...]) -> Hashable:
    """Differs whenever compiling against `thing` could, as with `settings.threshold`."""
    if isinstance(thing, (np.ndarray, np.generic)):
        return thing.dtype, thing.shape, hash(thing.tobytes())
    if isinstance(thing, (int, float, complex, str, bytes, np.dtype)):
        return type(thing).__name__, repr(thing)
    if id(thing) in owners:
        return None
    owners = (*owners, id(thing))
    found = sorted(name for name in attributes if _has_attribute(thing, name))
    members = tuple(_state(getattr(thing, name), attributes, owners) for name in found)
    if isinstance(thing, (dict, list, tuple)):
        items = thing.items() if isinstance(thing, dict) else thing
        return members, tuple(_state(item, attributes, owners) for item in items)
    return StaticType(thing), members


def _has_attribute(thing: object, name: str) -> bool:
    """Asking a module could import something, or warn."""
    return name in vars(thing) if isinstance(thing, ModuleType) else hasattr(thing, name)


def checked(function: Any, role: str) -> Function:
    if not callable(function):
        raise TypeError(f"{role} must be a function, not a {type(function).__name__}")
    return function  # type: ignore[no-any-return]


def result_dtype(function: Function, *dtypes: ItemDtype) -> ItemDtype:
    """The dtype of what `function` gives for items of these dtypes."""
    name = getattr(function, "__name__", function)
    try:
        result = _result_type(Described(function).argument.type, *map(type_of, dtypes))
    except CompileError as error:
        if any(loc.file != __file__ for loc in error._chain):
            raise
        given = " and ".join(map(str, dtypes))  # The call itself failed, at no line of the user's.
        raise TypeError(f"`{name}` cannot be applied to {given}: {error._reason}") from None
    if (dtype := dtype_of(result)) is None:
        raise TypeError(
            f"`{name}` must always return one array item or a tuple of them, "
            f"but it returns {result}"
        )
    return dtype


@cache
def _result_type(*types: Type) -> Type:
    def call(function: Function, *args: Any) -> Any:
        return function(*args)

    return leaving_to_the_launch(lambda: compile_function(call, types, Options()))[1]
