"""Calls: what each kind of callee does, and how arguments reach a device function."""

from __future__ import annotations

import inspect
import operator
import warnings
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cache
from types import FunctionType
from typing import Any

from lanewise import ir
from lanewise.errors import CompileError, LossyCastWarning
from lanewise.frontend.python.closures import ClosureType, signature_with
from lanewise.frontend.python.lists import ListOwners, list_length
from lanewise.frontend.python.program import Instance, Key, Program
from lanewise.language import boxes, classes, numba_registry, registry, signatures
from lanewise.language.context import OUTER, Context, MethodType, describe_arguments
from lanewise.language.functions import JitFunction
from lanewise.language.operator_tables import IN_PLACE, OUT_OF_PLACE
from lanewise.language.python import iteration
from lanewise.language.python.exceptions import is_exception_class, make_exception
from lanewise.language.python.statics import known_element_type, names_a_dtype
from lanewise.language.signatures import Fit, Signature
from lanewise.language.types import Composite, StaticType, Type
from lanewise.language.values import NotConstant, Value, make_tuple, split

NO_DICTS = "a dict is not supported in kernels"
_STARRED = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


@dataclass(frozen=True, repr=False)
class _KeywordsType(Composite):
    """A dict that CPython builds for a call's keywords or a function's defaults."""

    names: tuple[str, ...]
    held: tuple[Type, ...]

    def __repr__(self) -> str:
        return "a dict"


def pack_keywords(keywords: dict[str, Value]) -> Value:
    types = tuple(value.type for value in keywords.values())
    return Value(_KeywordsType(tuple(keywords), types), make_tuple(keywords.values()).parts)


def unpack_keywords(keywords: Value) -> dict[str, Value]:
    if not isinstance(keywords.type, _KeywordsType):
        raise CompileError(NO_DICTS)
    return dict(zip(keywords.type.names, split(keywords.type.held, keywords.parts), strict=True))


def keep(ctx: Context, value: Value) -> Value:
    """The value in the form that may be used more than once."""
    if isinstance(value.type, _KeywordsType):
        raise CompileError(NO_DICTS)
    return iteration.share(ctx, value)


def in_place(ctx: Context, function: Any, left: Value, right: Value) -> Value:
    return ctx.try_apply(IN_PLACE[function], left, right) or ctx.apply(function, left, right)


@cache
def library_function(function: Callable[..., Any]) -> JitFunction:
    return JitFunction(function, options={"fma": False})


class Calls:
    """Those that one function makes."""

    def __init__(self, ctx: Context, program: Program) -> None:
        self.ctx, self.program = ctx, program
        self.lists = ListOwners()

    def invoke(self, callee: Value, args: tuple[Value, ...], kwargs: dict[str, Value]) -> Value:
        ctx = self.ctx
        callee = ctx.present(callee)
        if isinstance(callee.type, MethodType):
            owner = Value(callee.type.owner, callee.parts, callee.name)
            result = ctx.run_rule(callee.type.rule, owner, *args, **kwargs)
            if result is None:
                given = describe_arguments(args, kwargs)
                raise CompileError(f"{callee.type} is not defined for {given}")
            return result
        if isinstance(callee.type, ClosureType):
            return self.call_closure(callee, args, kwargs)
        if not isinstance(callee.type, StaticType):
            if result := ctx.try_apply(operator.call, callee, *args, **kwargs):
                return result
            raise CompileError(f"{callee} cannot be called")
        target = callee.type.object
        if target is operator.call and args:
            return self.invoke(args[0], args[1:], kwargs)
        if isinstance(target, Hashable):
            if target in OUT_OF_PLACE and len(args) == 2 and not kwargs:
                if list_length(args[0].type) is not None:
                    raise CompileError(f"{callee} cannot change a list in a kernel")
                return in_place(ctx, OUT_OF_PLACE[target], *args)
            if target in registry.CALLS:
                result = ctx.apply(target, *args, **kwargs)
                return self.lists.note_new(result) if target is list else result
        if isinstance(target, JitFunction) or (
            ctx.is_library
            and isinstance(target, FunctionType)
            and not numba_registry.overloads_of(target)
        ):
            return self.call(target, args, kwargs)
        if is_exception_class(target) and not kwargs:
            return make_exception(target, args)
        is_cast = names_a_dtype(target) and not classes.definitions(target)
        if is_cast and len(args) == 1 and not kwargs:
            return ctx.convert(args[0], known_element_type(callee))
        # A rule for calls of whole classes of objects is an overload of `operator.call`.
        result = ctx.try_apply(operator.call, callee, *args, **kwargs)
        if result is None:
            from lanewise.frontend.python.refusals import why_uncallable

            raise CompileError(why_uncallable(callee))
        return result

    def call(
        self,
        function: JitFunction | Callable[..., Any],
        args: Sequence[Value],
        kwargs: dict[str, Value],
    ) -> Value:
        source = function if isinstance(function, JitFunction) else library_function(function)
        outer = {name: kwargs.pop(name) for name in list(kwargs) if name.startswith(OUTER)}
        bound = bind(self.ctx, source, args, kwargs) | outer
        declared = None
        if source._declared:
            declared = choose(self.ctx, source.__name__, source._declared, list(bound.values()))
            for (name, value), type in zip(bound.items(), declared.args, strict=True):
                bound[name] = self.ctx.convert(value, signatures.passed_as(value.type, type))
        wanted = declared.return_type if declared else None
        result = self.call_exactly(source, bound, wanted, source is not function)
        if source is function:
            types = declared.args if declared else tuple(value.type for value in bound.values())
            self.program.compiled.append((source, Signature(wanted or result.type, types)))
        return result

    def call_closure(
        self, closure: Value, args: Sequence[Value], kwargs: dict[str, Value]
    ) -> Value:
        type = closure.type
        assert isinstance(type, ClosureType)
        held = dict(zip(type.names, split(type.held, closure.parts), strict=True))
        outer = {name: held.pop(name) for name in type.names if name.startswith(OUTER)}
        bound = bind(self.ctx, type.source, args, kwargs, held) | outer
        return self.call_exactly(type.source, bound, None, type.source.is_library)

    def call_exactly(
        self, source: JitFunction, bound: dict[str, Value], result: Type | None, is_library: bool
    ) -> Value:
        options = self.ctx.options._replace(**source._options)
        arguments = {name: keep(self.ctx, value) for name, value in bound.items()}
        our_boxes: dict[str, str] = {}
        if self.ctx.boxes.count:
            arguments, our_boxes = boxes.for_a_call(arguments, self.ctx.boxes.variables)
        types = tuple(value.type for value in arguments.values())
        call_site = self.ctx.user_location if is_library else None
        key = Key(source, tuple(arguments), types, result, options, call_site)
        parts = [part for value in arguments.values() for part in value.parts]
        try:
            instance = self.program.instance(key, is_library)
        except NotConstant:  # A parameter is the shape of a shared array, say.
            constants = tuple(part if isinstance(part, ir.Const) else None for part in parts)
            if not any(constants):
                raise
            instance = self.program.instance(key._replace(constants=constants), is_library)
        if instance.result is None:
            raise CompileError(f"`{source.__name__}` always calls itself, so it has no result type")
        if not instance.finished:
            (room,) = self.ctx.b.emit("stack_has_room", (), (ir.BOOL,))
            fault = ir.Fault(RecursionError, "the recursion is too deep", self.ctx.user_location)
            self.ctx.check(room, fault)
        return self._emit_call(instance, parts, our_boxes)

    def _emit_call(
        self, instance: Instance, parts: Sequence[ir.Value], our_boxes: dict[str, str]
    ) -> Value:
        """`our_boxes` has our name for each box that the callee can reach."""

        def ours(box: str) -> str:
            if box not in our_boxes:
                our_boxes[box] = self.ctx.boxes.new()
            return our_boxes[box]

        types = boxes.renamed((instance.result, *instance.effects.values()), ours)
        leaves = [leaf for type in types for leaf in type.leaves]
        result, *contents = split(types, self.ctx.b.emit("call", parts, leaves, instance.function))
        self.ctx.boxes.variables.update(zip(map(ours, instance.effects), contents, strict=True))
        return result


def bind(
    ctx: Context,
    source: JitFunction,
    args: Sequence[Value],
    kwargs: dict[str, Value],
    defaults: dict[str, Value] | None = None,
) -> dict[str, Value]:
    code = source.py_func.__code__
    if (
        not kwargs
        and len(args) == code.co_argcount
        and not code.co_kwonlyargcount
        and not code.co_flags & _STARRED
    ):
        return dict(zip(code.co_varnames, args, strict=False))
    if code.co_flags & inspect.CO_VARKEYWORDS:
        raise CompileError(
            f"`{source.__name__}` has a `**` parameter, which kernels do not support"
        )
    try:
        bound = signature_with(source.py_func, dict(defaults or {})).bind(*args, **kwargs)
    except TypeError as error:
        raise CompileError(f"cannot call `{source.__name__}`: {error}") from None
    values = {}
    for name, parameter in bound.signature.parameters.items():
        if parameter.kind is parameter.VAR_POSITIONAL:
            values[name] = make_tuple(bound.arguments.get(name, ()))
        else:
            given = bound.arguments.get(name, parameter.default)
            values[name] = given if isinstance(given, Value) else ctx.constant(given)
    return values


def choose(
    ctx: Context, name: str, declared: Sequence[Signature], values: Sequence[Value]
) -> Signature:
    try:
        chosen = signatures.choose(name, declared, [value.type for value in values])
    except TypeError as error:
        raise CompileError(str(error)) from None
    loc = ctx.user_location
    for value, wanted in zip(values, chosen.args, strict=True):
        if loc and signatures.fit(value.type, wanted) is Fit.DROPS_FRACTION:
            message = f"`{name}` takes {wanted}, so {value} loses its fraction"
            warnings.warn_explicit(message, LossyCastWarning, loc.file, loc.line)
    return chosen
