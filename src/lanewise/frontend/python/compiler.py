"""Compiles functions and those that they call, each once for its argument types."""

from __future__ import annotations

import copy
import inspect
import warnings
from collections.abc import Callable, Sequence
from functools import cache
from itertools import zip_longest
from types import CodeType
from typing import Any, NamedTuple

from lanewise import ir, limits
from lanewise.errors import CompileError, LossyCastWarning
from lanewise.frontend.python.closures import ClosureType, InnerFunction, outermost, signature_with
from lanewise.frontend.python.control import ControlFlow, is_same, unified
from lanewise.frontend.python.flow import flow_graph
from lanewise.frontend.python.lists import ListOwners
from lanewise.frontend.python.stacks import run_at_depth
from lanewise.ir.walk import contains, functions
from lanewise.language import boxes, signatures
from lanewise.language.context import OUTER
from lanewise.language.functions import JitFunction, Options
from lanewise.language.signatures import Fit, Signature
from lanewise.language.types import Type, none, unify
from lanewise.language.values import NotConstant, Value, make_tuple, split, zero

_MAX_RECURSIVE_ATTEMPTS = 8
_MAX_LIBRARY_DEPTH = 256  # Our own functions nest once for each axis of an array, say.
_STARRED = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


class _Instance:
    """One function, compiled or being compiled for one set of argument types."""

    def __init__(self, name: str, types: Sequence[Type], result: Type | None) -> None:
        self.function = ir.Function(
            name, [ir.Value(leaf) for type in types for leaf in type.leaves]
        )
        self.result = result
        self.effects: dict[str, Type] = {}  # The boxes that it changes or makes, as more results.
        self.finished = False
        self.is_recursive = False


class _Key(NamedTuple):
    source: JitFunction
    names: tuple[str, ...]  # Of the parameters, and then of the boxes that they reach.
    types: tuple[Type, ...]
    result: Type | None
    options: Options
    call_site: ir.Location | None  # Library code that can fail reports its caller's line.
    constants: tuple[ir.Value | None, ...] = ()  # For each part, if it is compiled for its value.


@cache
def library_function(function: Callable[..., Any]) -> JitFunction:
    return JitFunction(function, options={"fma": False})


class Program:
    """The functions of one compilation."""

    def __init__(self) -> None:
        self.instances: dict[_Key, _Instance] = {}
        self.bindings: dict[JitFunction, dict[object, Any]] = {}
        self.compiled: list[tuple[JitFunction, Signature]] = []
        self.inner_functions: dict[object, InnerFunction] = {}
        self._failures: dict[_Key, CompileError] = {}
        self._depths = {False: 0, True: 0}  # Of the user's functions, and of the library's.
        self._guesses = 0  # How often a recursive call has relied on an unfinished function.

    def commit(self) -> None:
        """After success only, so that a user can mend a global and try again."""
        for source, bindings in self.bindings.items():
            source._bindings = bindings | source._bindings
        for source, signature in self.compiled:
            source._record(signature)

    def instance(self, key: _Key, is_library: bool) -> _Instance:
        anywhere = key._replace(call_site=None)
        found = self.instances.get(anywhere) or self.instances.get(key)
        if found:
            found.is_recursive |= not found.finished
            self._guesses += not found.finished
            return found
        if key in self._failures:
            raise _copied(self._failures[key])
        # The kernel is the first of the user's functions.
        if self._depths[is_library] > (_MAX_LIBRARY_DEPTH if is_library else limits.MAX_CALL_DEPTH):
            raise CompileError(
                f"device functions are nested more than {limits.MAX_CALL_DEPTH} deep"
            )
        instance = _Instance(key.source.__name__, key.types, key.result)
        self.instances[key] = instance
        self._depths[is_library] += 1
        guesses = self._guesses
        try:
            depth = sum(self._depths.values())
            run_at_depth(depth, lambda: self._compile(key, instance, is_library))
        except Exception as error:
            self._forget_from(key)
            # Each path tries its own calls, so a failure deep in a chain would cost exponentially.
            if isinstance(error, CompileError) and guesses == self._guesses:
                self._failures[key] = _copied(error)
            raise
        finally:
            self._depths[is_library] -= 1
        instance.finished = True
        if is_library and not any(
            contains(f.body, {"check"}) for f in functions(instance.function)
        ):
            self.instances[anywhere] = instance
        return instance

    def _forget_from(self, key: _Key) -> None:
        while self.instances.popitem()[0] != key:
            pass

    def _compile(self, key: _Key, instance: _Instance, is_library: bool) -> None:
        function, code = instance.function, key.source.py_func.__code__
        entry = flow_graph(code, not key.options.raises)
        pairs = zip_longest(key.constants, function.params)
        values = split(key.types, [constant or param for constant, param in pairs])
        arguments = dict(zip(key.names, values, strict=True))
        for _ in range(_MAX_RECURSIVE_ATTEMPTS):
            function.body = []
            compiler = FunctionCompiler(
                self, key.source, key.options, function.body, key.call_site, is_library
            )
            result, lasting = compiler.translate(entry, arguments, key.result)
            found = result.type if result else instance.result
            if found is None and not compiler.errors:
                found = none  # It never returns.
            assumed = instance.result if instance.is_recursive else None
            wider = found and unify(assumed or found, found)
            effects = dict(instance.effects)
            for box, value in lasting.items():
                if box in effects or not is_same(arguments.get(box), value):
                    effects[box] = unified(box, [effects.get(box, value.type), value.type])
            is_news = (wider, effects) != (instance.result, instance.effects)
            instance.effects = effects
            if instance.is_recursive and wider and is_news:
                # The recursive calls assumed another type, and so did what they called.
                instance.result = wider
                self._forget_from(key)
                self.instances[key] = instance
                continue
            if compiler.errors:
                raise compiler.errors[0]
            if wider is None:
                break
            instance.result = wider
            outputs = [(result, wider), *((lasting.get(box), t) for box, t in effects.items())]
            converted = [compiler.convert(v, type) if v else zero(type) for v, type in outputs]
            function.results = make_tuple(converted).parts
            function.may_fuse = key.options.fma
            return
        raise CompileError(
            f"the type of `{code.co_name}`'s result changes with each recursive call",
            entry.instructions[0].loc,
        )


def _copied(error: CompileError) -> CompileError:
    """Callers add to an error's chain."""
    twin = copy.copy(error)
    twin._chain, twin.__cause__ = list(error._chain), error.__cause__
    return twin


class FunctionCompiler(ControlFlow):
    def __init__(
        self,
        program: Program,
        source: JitFunction,
        options: Options,
        body: list[ir.Statement],
        call_site: ir.Location | None = None,
        is_library: bool = True,
    ) -> None:
        self.program = program
        self.source = source
        self.options = options
        self.b = ir.Builder(body)
        self.call_site = call_site
        self.is_library = is_library
        self.variables = {}
        self.lists = ListOwners()
        self.tables = {}

    @property
    def user_location(self) -> ir.Location | None:
        return self.call_site if self.is_library else self.place

    def pinned(self, key: object, read: Callable[[], Any]) -> Any:
        source = outermost(self.source)
        bindings = self.program.bindings.get(source)
        if bindings is None:
            bindings = self.program.bindings[source] = dict(source._bindings)
        if key not in bindings:
            bindings[key] = read()
        return bindings[key]

    def call(
        self, function: JitFunction | Callable[..., Any], /, *args: Value, **kwargs: Value
    ) -> Value:
        source = function if isinstance(function, JitFunction) else library_function(function)
        outer = {name: kwargs.pop(name) for name in list(kwargs) if name.startswith(OUTER)}
        bound = self._bind(source, args, kwargs) | outer
        values = list(bound.values())
        declared = None
        if source._declared:
            declared = self._choose(source, values)
            values = [
                self.convert(v, signatures.passed_as(v.type, t))
                for v, t in zip(values, declared.args, strict=True)
            ]
        result = self.call_exactly(
            source,
            list(bound),
            values,
            declared.return_type if declared else None,
            source is not function,
        )
        if source is function:
            types = declared.args if declared else tuple(value.type for value in values)
            returned = (declared and declared.return_type) or result.type
            self.program.compiled.append((source, Signature(returned, types)))
        return result

    def inner_function(self, code: CodeType) -> InnerFunction:
        made, key = (
            self.program.inner_functions,
            (id(code), self.source, self.options, self.is_library),
        )
        if key not in made:
            made[key] = InnerFunction(code, self.source, self.options, self.is_library)
        return made[key]

    def call_closure(
        self, closure: Value, args: Sequence[Value], kwargs: dict[str, Value]
    ) -> Value:
        type = closure.type
        assert isinstance(type, ClosureType)
        held = dict(zip(type.names, split(type.held, closure.parts), strict=True))
        outer = {name: held.pop(name) for name in type.names if name.startswith(OUTER)}
        bound = self._bind(type.source, args, kwargs, held) | outer
        return self.call_exactly(
            type.source, list(bound), list(bound.values()), None, type.source.is_library
        )

    def call_exactly(
        self,
        source: JitFunction,
        names: Sequence[str],
        values: Sequence[Value],
        result: Type | None,
        is_library: bool,
    ) -> Value:
        options = self.options._replace(**source._options)
        arguments = {name: self.keep(value) for name, value in zip(names, values, strict=True)}
        our_boxes: dict[str, str] = {}
        if self.box_count:
            arguments, our_boxes = boxes.for_a_call(arguments, self.variables)
        types = tuple(value.type for value in arguments.values())
        call_site = self.user_location if is_library else None
        key = _Key(source, tuple(arguments), types, result, options, call_site)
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
            (room,) = self.b.emit("stack_has_room", (), (ir.BOOL,))
            self.check(
                room, ir.Fault(RecursionError, "the recursion is too deep", self.user_location)
            )
        return self._emit_call(instance, parts, our_boxes)

    def _emit_call(
        self, instance: _Instance, parts: Sequence[ir.Value], our_boxes: dict[str, str]
    ) -> Value:
        """`our_boxes` has our name for each box that the callee is lent."""

        def ours(box: str) -> str:
            if box not in our_boxes:
                our_boxes[box] = self.new_box()
            return our_boxes[box]

        types = boxes.renamed((instance.result, *instance.effects.values()), ours)
        leaves = [leaf for type in types for leaf in type.leaves]
        result, *contents = split(types, self.b.emit("call", parts, leaves, instance.function))
        self.variables.update(zip(map(ours, instance.effects), contents, strict=True))
        return result

    def _bind(
        self,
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
                values[name] = given if isinstance(given, Value) else self.constant(given)
        return values

    def _choose(self, source: JitFunction, values: Sequence[Value]) -> Signature:
        try:
            chosen = signatures.choose(
                source.__name__, source._declared, [value.type for value in values]
            )
        except TypeError as error:
            raise CompileError(str(error)) from None
        loc = self.user_location
        for value, wanted in zip(values, chosen.args, strict=True):
            if loc and signatures.fit(value.type, wanted) is Fit.DROPS_FRACTION:
                message = f"`{source.__name__}` takes {wanted}, so {value} loses its fraction"
                warnings.warn_explicit(message, LossyCastWarning, loc.file, loc.line)
        return chosen
