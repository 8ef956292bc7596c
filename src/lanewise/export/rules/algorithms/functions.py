"""The functions that an entry hands to kernels."""

from __future__ import annotations

from dataclasses import replace
from types import FunctionType

from lanewise.algorithms._operators import ClosureType, captures
from lanewise.frontend.python import closures
from lanewise.language import registry
from lanewise.language import types as t
from lanewise.language.context import OUTER, Context, is_static
from lanewise.language.values import Value, make_tuple, split, static


def portable(ctx: Context, value: Value, callers: tuple[object, ...] = ()) -> Value:
    """The value with its functions as the algorithms pass them: with all that they capture."""
    type = value.type
    if isinstance(type, t.TupleType):
        items = [portable(ctx, item, callers) for item in value.items]
        return Value(replace(type, items=tuple(i.type for i in items)), make_tuple(items).parts)
    if isinstance(type, closures.ClosureType):
        function = type.source.py_func
        outer = {OUTER + name for name in function.__code__.co_freevars}
        held = {
            name: _content(ctx, name, each)
            for name, each in zip(type.names, split(type.held, value.parts), strict=True)
            if name in outer or not name.startswith(OUTER)
        }
        return _closure(ctx, function, held, callers)
    if is_static(value, FunctionType):
        function = value.known("")
        if function not in registry.CALLS and function not in callers:
            return _closure(ctx, function, {}, (*callers, function))
    return value


def _content(ctx: Context, name: str, held: Value) -> Value:
    if isinstance(held.type, closures.CellReference):
        return ctx.boxes.read(held.type.box, f"`{name.removeprefix(OUTER)}`")
    return held


def _closure(
    ctx: Context, function: FunctionType, held: dict[str, Value], callers: tuple[object, ...]
) -> Value:
    """What the entry does not hold is fixed at the export, like any global."""
    fixed = {name: static(thing) for name, thing in captures(function)}
    captured = {name: portable(ctx, each, callers) for name, each in (fixed | held).items()}
    code, types = function.__code__, tuple(each.type for each in captured.values())
    type = ClosureType(code, code.co_filename, tuple(captured), types)
    return Value(type, make_tuple(captured.values()).parts)
