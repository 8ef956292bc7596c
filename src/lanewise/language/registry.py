"""Where operations are defined. A rule does its own typing and emits its own IR.

A rule takes a `Context` and `Value`s. It returns a `Value`, None for Python's None, or
`NotImplemented` to let the next rule try.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial, singledispatch
from importlib import import_module
from typing import TYPE_CHECKING, Any

from lanewise.language.types import Type
from lanewise.language.values import Value, static

if TYPE_CHECKING:
    from lanewise.language.context import Context

Rule = Callable[..., Any]
Pattern = tuple[type[Type] | tuple[type[Type], ...], ...]  # Classes of the first arguments' types.

CALLS: dict[object, list[tuple[Pattern, Rule]]] = {}
ATTRIBUTES: dict[tuple[type[Type], str | None], Rule] = {}
CONVERSIONS: list[tuple[type[Type], type[Type], Rule]] = []


def overload(*targets: object, on: Pattern = ()) -> Callable[[Rule], Rule]:
    """Defines calls of Python objects, `operator.add` or `math.sqrt` say. Later rules go first."""

    def register(rule: Rule) -> Rule:
        for target in targets:
            CALLS.setdefault(target, []).insert(0, (on, rule))
        return rule

    return register


def deferred(module: str, function: str, *leading: object) -> Rule:
    """A rule that is imported from a module of this package when it is first tried."""

    def rule(ctx: Context, /, *args: Value, **kwargs: Value) -> Any:
        found = getattr(import_module(f"{__package__}.{module}"), function)
        return ctx.run_rule(partial(found, *leading), *args, **kwargs) or NotImplemented

    return rule


def attribute(owner: type[Type], name: str | None) -> Callable[[Rule], Rule]:
    """Defines `value.name`. With no name, the rule is given any other name as a string."""

    def register(rule: Rule) -> Rule:
        ATTRIBUTES[owner, name] = rule
        return rule

    return register


def conversion(source: type[Type], target: type[Type]) -> Callable[[Rule], Rule]:
    """Defines a conversion; the rule is given the value and the type that is wanted."""

    def register(rule: Rule) -> Rule:
        CONVERSIONS.insert(0, (source, target, rule))
        return rule

    return register


@singledispatch
def as_constant(thing: object, ctx: Context) -> Value:
    """A literal, a global or a captured object as a value. Register other classes here."""
    return static(thing)


class Intrinsic:
    """A function that exists only in kernels. More rules may `overload` it."""

    def __init__(self, rule: Rule, name: str = "") -> None:
        self.__name__ = name or rule.__name__.rstrip("_")
        self.__doc__ = rule.__doc__
        self._rule = rule
        overload(self)(rule)

    def _usage(self) -> str | None:
        """Such as `atomic.add(ary, idx, val)`, unless the rule takes any arguments."""
        _context, *parameters = inspect.signature(self._rule).parameters.values()
        if any(p.kind is p.VAR_POSITIONAL for p in parameters):
            return None
        shown = (str(p.replace(annotation=p.empty)) for p in parameters)
        return f"{self.__name__}({', '.join(shown)})"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise RuntimeError(f"`{self.__name__}` can be called only inside a kernel")

    def __repr__(self) -> str:
        return f"<kernel function {self.__name__}>"


class Variable:
    """A name whose value exists only in kernels, such as `threadIdx.x`."""

    def __init__(self, rule: Callable[[Context], Value]) -> None:
        self._rule = rule

    def __repr__(self) -> str:
        return "<a value that exists only inside a kernel>"


@as_constant.register(Variable)
def _read_variable(variable: Variable, ctx: Context) -> Value:
    return variable._rule(ctx)
