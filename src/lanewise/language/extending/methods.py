"""Attributes and construction for users' classes, whose methods become device functions."""

from __future__ import annotations

import enum
import functools
import inspect
from dataclasses import dataclass
from types import BuiltinFunctionType, DynamicClassAttribute, FunctionType
from typing import Any

from lanewise.errors import CompileError
from lanewise.language import classes, numba_registry
from lanewise.language import types as t
from lanewise.language.classes import AMBIGUOUS, MISSING, Mixed
from lanewise.language.context import OUTER, Context, MethodType, bound, is_static
from lanewise.language.declared import DataclassType, is_encoded
from lanewise.language.dtypes import enums
from lanewise.language.extending import data_classes
from lanewise.language.extending.inherited import call_special, keeping_class, refuse_array_hooks
from lanewise.language.functions import JitFunction, as_device_function
from lanewise.language.registry import attribute
from lanewise.language.types import Composite
from lanewise.language.values import Value, make_tuple, static

_VIEWS = ("fill", "item", "ravel", "reshape", "transpose", "view")  # These use no ufunc.


def constant(ctx: Context, given: Value) -> Value:
    thing = given.known("")
    cls = type(thing)
    if is_encoded(cls):
        return enums.constant(ctx, thing)
    _, data = ctx.pinned((id(thing), None), lambda: (thing, classes.stripped(thing)))
    value = ctx.constant(data)
    return Value(t.with_class(value.type, cls, classes.own_attributes(thing)), value.parts)


def call(ctx: Context, value: Value, name: str, /, *args: Value, **kwargs: Value) -> Value:
    """Calls a method that the user's class defines."""
    definition = classes.lookup(value.type.cls, name)
    return ctx.invoke(_bind(ctx, definition, value, name), *args, **kwargs)


def get(ctx: Context, value: Value, key: Value) -> Any:
    """`value.name`, in Python's order."""
    cls, name = value.type.cls, key.known("")
    if cls is None:
        return _get_from_class(value, name) or NotImplemented
    if classes.defines(cls, "__getattribute__"):
        raise CompileError(f"{value} has its own `__getattribute__`, which kernels do not support")
    definition = classes.lookup(cls, name)
    is_slot = inspect.ismemberdescriptor(definition)
    if is_slot or not hasattr(type(definition), "__set__"):  # A property goes before the instance.
        if isinstance(value.type, DataclassType) and (found := data_classes.field(value, name)):
            return found
        if name in getattr(value.type, "own_attributes", ()):
            raise CompileError(f"a kernel cannot read `{name}`, which is set on {value} itself")
        if enums.class_of(value) and (found := enums.attribute(ctx, value, name)):
            return found
    if definition is not MISSING:
        return _bind(ctx, definition, value, name)
    if found := _standard(ctx, value, name):
        return found
    is_absent = all(classes.find(each, name)[0] is None for each in classes.choices(cls))
    if is_absent and classes.defines(cls, "__getattr__"):
        return call(ctx, value, "__getattr__", ctx.constant(name))
    return NotImplemented


def _get_from_class(owner: Value, name: str) -> Value | None:
    """`cls.name`, if that is a function of the user's."""
    cls = owner.known("")
    definition = classes.lookup(cls, name)
    if isinstance(definition, classmethod):
        return bound(owner, name, _Method(definition.__func__))
    function = definition.__func__ if isinstance(definition, staticmethod) else definition
    if isinstance(function, FunctionType):
        return bound(owner, name, _Method(function, takes_owner=False))
    if name in ("_make", "__new__") and definition is MISSING:
        return bound(owner, name, _make if name == "_make" else _New(None))
    return None


def class_value(value: Value) -> Value:
    cls = value.type.cls
    if cls is None or issubclass(cls, Mixed):
        raise CompileError(f"the class of {value} differs between the paths that lead here")
    return static(cls)


def _bind(ctx: Context, definition: Any, value: Value, name: str) -> Value:
    """Python's descriptor protocol."""
    if definition is AMBIGUOUS:
        raise CompileError(f"`{name}` depends on the path by which {value} got here")
    if isinstance(definition, (property, DynamicClassAttribute)):
        return _run(ctx, definition.fget, value)
    if isinstance(definition, functools.cached_property):
        return _run(ctx, definition.func, value)
    if isinstance(definition, staticmethod):
        return bound(value, name, _Method(definition.__func__, takes_owner=False))
    if isinstance(definition, classmethod):
        owner = value if is_static(value, type) else class_value(value)
        return bound(owner, name, _Method(definition.__func__))
    if isinstance(definition, (FunctionType, JitFunction)) or hasattr(definition, "py_func"):
        return bound(value, name, _Method(definition))
    if isinstance(definition, classes.SLOTS):
        return bound(value, name, _Standard(definition.__name__))
    if hasattr(type(definition), "__get__"):
        kind = type(definition).__name__
        raise CompileError(f"`{name}` of {value} is a {kind}, which kernels do not support")
    if definition is None and classes.is_special(name):
        raise CompileError(f"the class of {value} forbids `{name}`")
    _, pinned = ctx.pinned((id(value.type.cls), name), lambda: (value.type.cls, definition))
    return ctx.constant(pinned)


def _run(ctx: Context, function: Any, /, *args: Value, **kwargs: Value) -> Value:
    if not isinstance(function, FunctionType) or numba_registry.overloads_of(function):
        return ctx.invoke(static(function), *args, **kwargs)
    code = function.__code__
    if args and "super" in code.co_names and "__class__" in code.co_freevars:
        cell = (function.__closure__ or ())[code.co_freevars.index("__class__")]
        kwargs[OUTER + "super"] = bound(args[0], "super", _Super(cell.cell_contents))
    return ctx.call(as_device_function(function), *args, **kwargs)


@dataclass(frozen=True)
class _Method:
    function: Any
    takes_owner: bool = True

    def __call__(self, ctx: Context, owner: Value, /, *args: Value, **kwargs: Value) -> Value:
        is_text_or_dict = is_static(owner, (str, bytes, dict))
        if is_text_or_dict and self.takes_owner:  # These exist only on the host.
            what = f"an argument of a method of {owner}"
            known = {name: value.known(what) for name, value in kwargs.items()}
            given = [value.known(what) for value in (owner, *args)]
            try:
                return ctx.constant(self.function(*given, **known))
            except Exception as error:
                raise CompileError(f"the method of {owner} raised {error!r}") from None
        return _run(ctx, self.function, *[owner][: self.takes_owner], *args, **kwargs)


def _standard(ctx: Context, value: Value, name: str) -> Value | None:
    """An attribute of Python's or NumPy's own class."""
    type = value.type
    if name == "__class__":
        return class_value(value)
    if classes.is_special(name) and classes.find(type.cls or object, name)[0]:
        return bound(value, name, _Standard(name))
    if isinstance(type, t.TupleType) and type.fields:
        if name == "_replace" and not classes.defines(type.cls, "_make"):
            return bound(value, name, _replace)
        if name == "_fields":
            return ctx.constant(type.fields)
    found = ctx.attribute_by_rules(value.bare, name)
    if found is None or not isinstance(type.bare, t.ArrayType):
        return found
    if not isinstance(found.type, MethodType):
        return keeping_class(value, found)
    if name not in _VIEWS:
        refuse_array_hooks(value)
    return bound(value, name, _Standard(name))


@dataclass(frozen=True)
class _Standard:
    """A method of the class that the user's derives from."""

    name: str

    def __call__(self, ctx: Context, owner: Value, /, *args: Value, **kwargs: Value) -> Any:
        if self.name == "__init__":
            return None
        if classes.is_special(self.name):
            return NotImplemented if kwargs else call_special(ctx, self.name, owner, *args)
        method = ctx.attribute_by_rules(owner.bare, self.name)
        if method is None:
            return NotImplemented
        return keeping_class(owner, ctx.invoke(method, *args, **kwargs))


def _replace(ctx: Context, value: Value, /, **changes: Value) -> Value:
    type = value.type
    assert isinstance(type, t.TupleType) and type.cls
    if unknown := changes.keys() - set(type.fields):
        raise CompileError(f"{value} has no field `{min(unknown)}`")
    return _as_instance(make_tuple(map(changes.get, type.fields, value.items)), type.cls)


def _make(ctx: Context, owner: Value, items: Value) -> Value:
    cls, given = owner.known(""), ctx.apply(tuple, items)
    if len(given.items) != len(cls._fields):
        raise CompileError(f"{owner} has {len(cls._fields)} fields, unlike {items}")
    return _as_instance(given, cls)


def _as_instance(data: Value, cls: type) -> Value:
    is_plain = not issubclass(cls, (tuple, Mixed)) and not classes.definitions(cls)
    return data if is_plain or cls is tuple else Value(t.with_class(data.type, cls), data.parts)


@dataclass(frozen=True, repr=False)
class _SuperType(Composite):
    """What `super()` gives. It has the parts of the instance."""

    owner: t.Type
    after: type

    def __repr__(self) -> str:
        return "`super()`"


@dataclass(frozen=True)
class _Super:
    defining_class: type

    def __call__(
        self, ctx: Context, first: Value, cls: Value | None = None, owner: Value | None = None
    ) -> Value:
        return make_super(ctx, cls or static(self.defining_class), owner or first)


def make_super(ctx: Context, cls: Value, owner: Value) -> Value:
    after = cls.known("the class")
    given = owner.known("") if is_static(owner, type) else owner.type.cls
    if not isinstance(after, type) or not all(issubclass(c, after) for c in classes.choices(given)):
        raise CompileError(f"`super` needs an instance or a subclass of {cls}, unlike {owner}")
    return Value(_SuperType(owner.type, after), owner.parts)


@attribute(_SuperType, None)
def _inherited(ctx: Context, proxy: Value, name: str) -> Any:
    assert isinstance(proxy.type, _SuperType)
    owner, after = Value(proxy.type.owner, proxy.parts), proxy.type.after
    is_class = is_static(owner, type)
    definition = classes.lookup(owner.known("") if is_class else owner.type.cls, name, after)
    if definition is not MISSING:
        return _bind(ctx, definition, owner, name)
    if is_class:
        rule: Any = {"__new__": _New(after), "_make": _make}.get(name)
        return bound(owner, name, rule) if rule else NotImplemented
    found = enums.class_of(owner) and enums.attribute(ctx, owner, name)
    return found or _standard(ctx, owner, name) or NotImplemented


@dataclass(frozen=True)
class _New:
    """The `__new__` of a named tuple, or of a class of Python's or NumPy's."""

    after: type | None

    def __call__(
        self, ctx: Context, owner: Value, target: Value, /, *args: Value, **kwargs: Value
    ) -> Any:
        cls = target.known("the class")
        base, new = classes.find(owner.known(""), "__new__", self.after)
        if not (base and isinstance(cls, type) and issubclass(cls, base)):
            return NotImplemented
        if issubclass(cls, enum.Enum) or classes.defines(type(cls), "__call__"):
            return NotImplemented
        if isinstance(new, BuiltinFunctionType):
            return _as_instance(ctx.invoke(static(base), *args, **kwargs), cls)
        try:  # It only puts the fields in order, so it can do that with values.
            items = tuple.__iter__(new.__func__(cls, *args, **kwargs))
        except TypeError as error:
            raise CompileError(str(error)) from None
        data = make_tuple(item if isinstance(item, Value) else ctx.constant(item) for item in items)
        return _as_instance(data, cls)


def call_bound(ctx: Context, callee: Value, /, *args: Value, **kwargs: Value) -> Value:
    """Calls a method of a global or captured dataclass, whose fields are constants."""
    method = callee.known("")
    return _run(ctx, method.__func__, static(method.__self__), *args, **kwargs)


def call_static(ctx: Context, callee: Value, /, *args: Value, **kwargs: Value) -> Any:
    """Calls a user's class, or a method of Python's own such as `tuple.__len__`."""
    target = callee.known("")
    if isinstance(target, classes.SLOTS):
        return _Standard(target.__name__)(ctx, *args, **kwargs) if args else NotImplemented
    if classes.defines(type(target), "__call__"):
        raise CompileError(f"the metaclass of {callee} has its own `__call__`")
    if issubclass(target, enum.Enum):
        is_lookup = len(args) == 1 and not kwargs
        return enums.look_up(ctx, target, ctx.present(args[0])) if is_lookup else NotImplemented
    made = ctx.invoke(ctx.attribute(callee, "__new__"), callee, *args, **kwargs)
    if classes.defines(target, "__init__"):
        if made.type.cls is None:  # A number whose class adds nothing else.
            made = Value(t.with_class(made.type, target), made.parts)
        if issubclass(made.type.cls or object, target):
            call(ctx, made, "__init__", *args, **kwargs)
    return made
