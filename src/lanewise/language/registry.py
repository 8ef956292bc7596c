"""Where operations are defined. A rule does its own typing and emits its own IR.

A rule takes a `Context` and `Value`s. It returns a `Value`, None for Python's None, or
`NotImplemented` to let the next rule try.

Rules are tried by `Priority`, and then the one with the more specific pattern first. Where two
patterns overlap and neither lies within the other, a test demands that a priority be stated.
"""

from __future__ import annotations

import enum
import inspect
from collections.abc import Callable, Sequence
from functools import partial, singledispatch
from importlib import import_module
from operator import itemgetter
from typing import Any

from lanewise.language.types import Type
from lanewise.language.values import NONE, Value, static

Rule = Callable[..., Any]
Pattern = tuple[type[Type] | tuple[type[Type], ...], ...]  # Classes of the first arguments' types.
Table = list[tuple[tuple[int, ...], Pattern, Rule]]  # Sorted by the ranks, which come first.

CALLS: dict[object, Table] = {}
ATTRIBUTES: dict[tuple[type[Type], str | None], Rule] = {}
CONVERSIONS: Table = []


class Priority(enum.IntEnum):
    OVERRIDE = 0  # For a layer above the language, which changes what a call means.
    HIGH = 1
    NORMAL = 2
    LOW = 3


def _rank(priority: Priority, pattern: Pattern) -> tuple[int, ...]:
    """A pattern that lies within another has deeper classes, or fewer to choose from."""
    depth = count = 0
    for each in pattern:
        depths = [len(cls.__mro__) for cls in (each if isinstance(each, tuple) else (each,))]
        depth, count = depth + min(depths), count + len(depths)
    return priority, -depth, count


def overload(
    *targets: object, on: Pattern = (), priority: Priority = Priority.NORMAL
) -> Callable[[Rule], Rule]:
    """Defines calls of Python objects, `operator.add` or `math.sqrt` say."""

    def register(rule: Rule) -> Rule:
        entry = _rank(priority, on), on, rule
        for target in targets:  # A new list, since a rule in the old one may be what loads this.
            CALLS[target] = sorted([*CALLS.get(target, ()), entry], key=itemgetter(0))
        return rule

    return register


def attribute(owner: type[Type], name: str | None) -> Callable[[Rule], Rule]:
    """Defines `value.name`. With no name, the rule is given any other name as a string."""

    def register(rule: Rule) -> Rule:
        assert (owner, name) not in ATTRIBUTES, "which rule won would depend on the imports"
        ATTRIBUTES[owner, name] = rule
        return rule

    return register


def conversion(
    source: type[Type], target: type[Type], priority: Priority = Priority.NORMAL
) -> Callable[[Rule], Rule]:
    """Defines a conversion; the rule is given the value and the type that is wanted."""

    def register(rule: Rule) -> Rule:
        CONVERSIONS.append((_rank(priority, (source, target)), (source, target), rule))
        CONVERSIONS.sort(key=itemgetter(0))
        return rule

    return register


def run(ctx: object, rule: Rule, /, *args: Any, **kwargs: Value) -> Value | None:
    """None if the rule does not take these arguments."""
    try:
        result: Value | None = rule(ctx, *args, **kwargs)
    except TypeError as error:
        if error.__traceback__ and error.__traceback__.tb_next:
            raise
        return None  # The call itself failed: the number or names of arguments are wrong.
    return None if result is NotImplemented else result or NONE


def deferred(place: str, *leading: object) -> Rule:
    """A rule that is imported when it is first tried, from a module that must not import the
    caller's. `place` is its dotted name within this package."""
    module, _, function = place.rpartition(".")

    def rule(ctx: object, /, *args: Any, **kwargs: Value) -> Any:
        found = getattr(import_module(f"{__package__}.{module}"), function)
        return run(ctx, partial(found, *leading), *args, **kwargs) or NotImplemented

    return rule


@singledispatch
def as_constant(thing: object, ctx: object) -> Value:
    """A literal, a global or a captured object as a value. Register other classes here."""
    return static(thing)


class Intrinsic:
    """A function that exists only in kernels. More rules may `overload` it.

    The rule gives its name, its docstring and its parameters, unless those are stated.
    """

    def __init__(
        self, rule: Rule, name: str = "", doc: str | None = None, parameters: Sequence[str] = ()
    ) -> None:
        self.__name__ = name or rule.__name__.rstrip("_")
        self.__doc__ = doc or rule.__doc__
        self._rule, self._parameters = rule, parameters
        overload(self)(rule)

    @property
    def __signature__(self) -> inspect.Signature:
        """The parameters as a kernel passes them. To a rule, NONE is what None is to a kernel."""
        if self._parameters:
            kind = inspect.Parameter.POSITIONAL_ONLY
            return inspect.Signature([inspect.Parameter(name, kind) for name in self._parameters])
        _context, *parameters = inspect.signature(self._rule).parameters.values()
        return inspect.Signature(
            [
                p.replace(annotation=p.empty, default=None if p.default is NONE else p.default)
                for p in parameters
            ]
        )

    def _usage(self) -> str | None:
        """Such as `atomic.add(ary, idx, val)`, unless the rule takes any arguments."""
        signature = self.__signature__
        if any(p.kind is p.VAR_POSITIONAL for p in signature.parameters.values()):
            return None
        return f"{self.__name__}{signature}"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise RuntimeError(f"`{self.__name__}` can be called only inside a kernel")

    def __repr__(self) -> str:
        return f"<kernel function {self._usage() or self.__name__}>"


class Variable:
    """A name whose value exists only in kernels, such as `threadIdx.x`."""

    def __init__(self, rule: Callable[[Any], Value], doc: str | None = None) -> None:
        self._rule = rule
        self.__doc__ = doc

    def __repr__(self) -> str:
        return "<a value that exists only inside a kernel>"


@as_constant.register(Variable)
def _read_variable(variable: Variable, ctx: object) -> Value:
    return variable._rule(ctx)
