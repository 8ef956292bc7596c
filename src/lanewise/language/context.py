"""What a rule may ask of the compiler."""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.language import classes, literals, numba_registry, registry
from lanewise.language.boxes import Boxes
from lanewise.language.functions import JitFunction, Options
from lanewise.language.operator_tables import SPOKEN
from lanewise.language.registry import Rule
from lanewise.language.signatures import Fit, fit, passed_as
from lanewise.language.types import Composite, OptionalType, StaticType, Type, unify_all
from lanewise.language.values import Mismatch, NoAttribute, Value, static

OUTER = "."  # Starts the name of a variable that stands in for a global; no identifier can.


class Extensions:
    """What users define goes before our rules: first their overloads for Numba, then their
    classes' methods. `extending/hooks.py` supplies these."""

    apply_overload: Rule
    overloaded_attribute: Rule
    apply_method: Rule
    attribute_of_class: Rule
    convert_instance: Rule
    constant_instance: Rule


EXTENSIONS = Extensions()


@dataclass(frozen=True, repr=False)
class MethodType(Composite):
    """A method that is bound to a value, whose parts it has."""

    owner: Type
    name: str
    rule: Rule

    def __repr__(self) -> str:
        return f"the method `{self.name}` of {self.owner}"


def bound(owner: Value, name: str, rule: Rule) -> Value:
    return Value(MethodType(owner.type, name, rule), owner.parts, owner.name)


def method(owner: type[Type], name: str) -> Callable[[Rule], Rule]:
    """Defines `value.name(...)`."""

    def register(rule: Rule) -> Rule:
        registry.attribute(owner, name)(lambda ctx, value: bound(value, name, rule))
        return rule

    return register


def _near(type: Type, name: str) -> str:
    """A hint for a misspelt member of a module, such as `cuda.threadidx`."""
    if not (isinstance(type, StaticType) and isinstance(type.object, ModuleType)):
        return ""
    from difflib import get_close_matches

    matches = get_close_matches(name, dir(type.object), n=1, cutoff=0.8)
    return f"; did you mean `{matches[0]}`?" if matches else ""


class Context(ABC):
    """Rules raise `CompileError` with a reason alone; the front end adds the place."""

    b: ir.Builder
    boxes: Boxes
    options: Options
    is_library: bool  # Our own code: it has no lines of its own, and may call plain functions.

    @property
    def has_weak_literals(self) -> bool:
        """Our own library keeps the precision that it was written for."""
        return self.options.literals == "float32" and not self.is_library

    @property
    @abstractmethod
    def user_location(self) -> ir.Location | None:
        """The line of the user's that is being compiled, even from within our library."""

    @abstractmethod
    def call(
        self, function: JitFunction | Callable[..., Any], /, *args: Value, **kwargs: Value
    ) -> Value:
        """Calls a device function. A plain Python function counts as part of our library.

        A keyword of the form `OUTER + name` stands in for a global or a captured variable.
        """

    def call_in_library(self, function: Callable[..., Any], *args: Value) -> Value:
        """Calls any object as our library would: nothing is fused, and no divisor is checked."""
        return self.call(_forward, static(function), *args)

    @abstractmethod
    def pinned(self, key: object, read: Callable[[], Any]) -> Any:
        """What `read` gave the first time that the current function was compiled."""

    @abstractmethod
    def invoke(self, callee: Value, /, *args: Value, **kwargs: Value) -> Value:
        """Calls whatever `callee` is."""

    def constant(self, thing: object) -> Value:
        if classes.needs_class(thing):
            instance: Value = EXTENSIONS.constant_instance(self, static(thing))
            return instance
        return registry.as_constant(thing, self)

    def apply(self, target: object, /, *args: Value, **kwargs: Value) -> Value:
        """Calls a Python object by its rules."""
        result = self.try_apply(target, *args, **kwargs)
        if result is None:
            name = getattr(target, "__name__", "")
            spoken = SPOKEN.get(name, f"`{name}`")
            reason = f"{spoken} is not defined for {describe_arguments(args, kwargs)}"
            if isinstance(target, registry.Intrinsic) and (usage := target._usage()):
                reason += f"; it is called as {usage}"
            raise Mismatch(reason)
        return result

    def try_apply(self, target: object, /, *args: Value, **kwargs: Value) -> Value | None:
        if self.has_weak_literals:
            call = partial(self._dispatch, target, **kwargs)
            return literals.apply(target, args, self.convert, call)
        return self._dispatch(target, *args, **kwargs)

    def _dispatch(self, target: object, /, *args: Value, **kwargs: Value) -> Value | None:
        if target is operator.call and args and is_static(args[0], object):
            if numba_registry.overloads_of(args[0].known("")):
                return self.run_rule(EXTENSIONS.apply_overload, *args, **kwargs)
        elif numba_registry.overloads_of(target):
            return self.run_rule(EXTENSIONS.apply_overload, static(target), *args, **kwargs)
        return self.apply_without_overloads(target, *args, **kwargs)

    def apply_without_overloads(
        self, target: object, /, *args: Value, **kwargs: Value
    ) -> Value | None:
        if any(value.type.cls for value in (*args, *kwargs.values())):
            return self.run_rule(EXTENSIONS.apply_method, static(target), *args, **kwargs)
        return self.apply_rules(target, *args, **kwargs)

    def apply_rules(self, target: object, /, *args: Value, **kwargs: Value) -> Value | None:
        """Our own rules alone, whatever users have defined."""
        rules = registry.CALLS.get(target, ()) if isinstance(target, Hashable) else ()
        for _, pattern, rule in rules:
            if len(args) >= len(pattern) and all(map(isinstance, (a.type for a in args), pattern)):
                result = self.run_rule(rule, *args, **kwargs)
                if result is not None:
                    return result
        if any(isinstance(arg.type, OptionalType) for arg in args):
            return self.try_apply(target, *map(self.present, args), **kwargs)
        if any(arg.type.promoted for arg in args):
            wider = (self.convert(arg, arg.type.promoted or arg.type) for arg in args)
            return self.try_apply(target, *wider, **kwargs)
        return None

    run_rule = registry.run

    def attribute(self, value: Value, name: str) -> Value:
        value = self.present(value)
        is_overloaded = numba_registry.attributes_named(name)
        result = is_overloaded and self.run_rule(
            EXTENSIONS.overloaded_attribute, value, static(name)
        )
        return result or self.attribute_without_overloads(value, name)

    def attribute_without_overloads(self, value: Value, name: str) -> Value:
        type, result = value.type, None
        is_class = isinstance(type, StaticType) and classes.has_methods_in_kernels(type.object)
        if type.cls or is_class:
            result = self.run_rule(EXTENSIONS.attribute_of_class, value, static(name))
        if result is None and not type.cls:
            result = self.attribute_by_rules(value, name)
        if result is None:
            raise NoAttribute(f"{value} has no attribute `{name}` in kernels{_near(type, name)}")
        return result

    def attribute_by_rules(self, value: Value, name: str) -> Value | None:
        for owner in type(value.type).__mro__:
            if rule := registry.ATTRIBUTES.get((owner, name)):
                result = self.run_rule(rule, value)
            elif rule := registry.ATTRIBUTES.get((owner, None)):
                result = self.run_rule(rule, value, name)
            else:
                continue
            if result is not None:
                return result
        return None

    def convert(self, value: Value, wanted: Type) -> Value:
        if value.type == wanted:
            return value
        loses_class = value.type.cls and not wanted.cls and not isinstance(wanted, OptionalType)
        if loses_class and (result := self.run_rule(EXTENSIONS.convert_instance, value, wanted)):
            return result
        for _, (source, target), rule in registry.CONVERSIONS:
            if isinstance(value.type, source) and isinstance(wanted, target):
                result = self.run_rule(rule, value, wanted)
                if result is not None:
                    return result
        raise Mismatch(f"cannot convert {value} to {wanted}")

    def as_declared(self, value: Value, wanted: Type) -> Value:
        """The value, converted as for a parameter of this type."""
        if fit(value.type, wanted) is Fit.NONE:
            raise Mismatch(f"{value} does not suit {wanted}, which is declared for it")
        return self.convert(value, passed_as(value.type, wanted))

    def unified(self, values: Sequence[Value], what: str) -> list[Value]:
        """The values, converted to one type."""
        common = unify_all([value.type for value in values])
        if common is None:
            raise CompileError(f"{what} must have a common type: {', '.join(map(repr, values))}")
        return [self.convert(value, common) for value in values]

    def select(self, condition: ir.Value, yes: Value, no: Value) -> Value:
        yes, no = self.unified([yes, no], "the two choices")
        pairs = zip(yes.parts, no.parts, strict=True)
        return Value(yes.type, [self.b.op("select", condition, *pair) for pair in pairs])

    def truth(self, value: Value) -> ir.Value:
        return self.apply(bool, value).scalar

    def present(self, value: Value) -> Value:
        """An optional value, checked not to be None."""
        if not isinstance(value.type, OptionalType):
            return value
        subject = f"`{value.name}`" if value.name else "a value"
        self.require(
            value.parts[0], TypeError, f"{subject} is None where {value.type.inner} is needed"
        )
        return Value(value.type.inner, value.parts[1:], value.name)

    def require(
        self, holds: ir.Value, error: type[Exception], message: str, *values: ir.Value
    ) -> None:
        """Raises as the kernel's own `raise` would; `message` is a template over `values`."""
        self.raise_unless(holds, ir.Fault(error, message, self.user_location), values)

    def raise_unless(
        self, holds: ir.Value, fault: ir.Fault, values: Sequence[ir.Value] = ()
    ) -> None:
        if self.options.raises:
            self.check(holds, fault, values)
        elif holds is not ir.TRUE:
            with self.b.only_if(self.b.op("not", holds)):
                self.b.emit("exit")

    def check(self, holds: ir.Value, fault: ir.Fault, values: Sequence[ir.Value] = ()) -> None:
        """Ends the launch unless the condition holds, whatever the options."""
        if len(values) > ir.MAX_FAULT_VALUES:
            raise CompileError(f"an exception can carry at most {ir.MAX_FAULT_VALUES} numbers")
        if holds is not ir.TRUE:
            fault.types = tuple(value.type for value in values)
            self.b.emit("check", (holds, *values), (), fault)

    def guarded(
        self, condition: ir.Value, build: Callable[[], Sequence[ir.Value] | None]
    ) -> Sequence[ir.Value]:
        """What `build` computes where the condition holds, and zeros elsewhere."""
        if condition is ir.TRUE:
            return build() or ()
        if condition is ir.FALSE:
            with self.b.into([]):  # It is built only to learn the types.
                return [ir.const(part.type, 0) for part in build() or ()]
        block = ir.Block()
        with self.b.inside(block):
            skip = ir.Break(block, self.b.op("not", condition), (), self.b.loc)
            self.b.body.append(skip)
            parts = build() or ()
            self.b.leave(block, parts)
        skip.args = tuple(ir.const(part.type, 0) for part in parts)
        block.results = tuple(ir.Value(part.type) for part in parts)
        return block.results


def replace_component(value: Any, index: Any, new: Any) -> Any:
    """Rules define it: the vector that `v[index] = new` leaves in the variable `v`."""


def _forward(function: Any, *args: Any) -> Any:
    return function(*args)


def describe_arguments(args: Sequence[Value], kwargs: dict[str, Value]) -> str:
    named = [f"{name}={value.type}" for name, value in kwargs.items()]
    return ", ".join([*map(repr, args), *named]) or "no arguments"


def is_static(value: Value, kind: type | tuple[type, ...]) -> bool:
    return isinstance(value.type, StaticType) and isinstance(value.type.object, kind)
