"""Python's operators and built-in functions on values of users' classes: which method runs."""

from __future__ import annotations

import dataclasses
import operator
from typing import Any

import numpy as np

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.language import classes
from lanewise.language import types as t
from lanewise.language.classes import defines
from lanewise.language.context import Context, is_static
from lanewise.language.declared import DataclassType, EnumType
from lanewise.language.dtypes import enums
from lanewise.language.dtypes.bits import selp
from lanewise.language.extending import data_classes, inherited, methods
from lanewise.language.extending.inherited import (
    BINARY,
    CONVERTERS,
    IN_PLACE,
    METHODS,
    MIRRORED,
    python_class,
)
from lanewise.language.python.statics import boolean
from lanewise.language.values import NONE, Value, number, static

_NEGATIONS = {operator.not_: bool, operator.is_not: operator.is_}
_HANDS_ON = (selp, getattr, hasattr, callable)  # Their rules do not look into their arguments.
_MATHS_OF_INTEGERS = "comb factorial gcd isqrt lcm log log2 log10 perm".split()
_CALLS_METHOD = {"amax": "max", "amin": "min", "around": "round"}  # Else NumPy's has its own name.


def apply(ctx: Context, function: Value, /, *args: Value, **kwargs: Value) -> Any:
    """A call that has an instance of a user's class among its arguments."""
    return _apply(ctx, function.known(""), args, kwargs) or NotImplemented


def _apply(
    ctx: Context, target: Any, args: tuple[Value, ...], kwargs: dict[str, Value]
) -> Value | None:
    first = args[0] if args else static(None)
    target = bool if target is operator.truth else target
    if target in _NEGATIONS:
        return number(ctx.b.op("not", ctx.apply(_NEGATIONS[target], *args).scalar))
    if isinstance(first.type, DataclassType):
        if target is dataclasses.replace and len(args) == 1:
            return data_classes.replaced(first, kwargs)
        if target is setattr and len(args) == 3:
            data_classes.assign(*args)
            return NONE
    if target in (min, max) and len(args) > 1:
        return _extreme(ctx, target, args, kwargs)
    if len(args) == 2 and not kwargs:
        if target is operator.is_ and all(map(enums.class_of, args)):
            return number(enums.same(ctx, *args))
        if target is isinstance and first.type.cls:
            return _is_instance(ctx, *args)
        if isinstance(first.type, t.OptionalType) and target in (*BINARY, *IN_PLACE):
            return ctx.try_apply(target, ctx.present(first), args[1])
        if target in IN_PLACE:
            return _in_place(ctx, target, *args)
        if target in BINARY and (result := _binary(ctx, BINARY[target], *args)):
            return result
    if target is pow and len(args) == 3 and defines(first.type.cls, "__pow__"):
        return methods.call(ctx, first, "__pow__", *args[1:])
    if target is super and len(args) == 2:
        return methods.make_super(ctx, *args)
    if target is type and len(args) == 1 and not (ctx.is_library and inherited.is_number(first)):
        return methods.class_value(first)
    if target is complex and len(args) == 2:
        args = tuple(_converted(ctx, complex, arg) for arg in args)
    elif name := _method_for(target, first):
        return _checked(ctx, target, methods.call(ctx, first, name, *args[1:], **kwargs))
    return _standard(ctx, target, args, kwargs)


def _method_for(function: Any, value: Value) -> str | None:
    """A later method counts only if the class inherits none of those before it."""
    cls = value.type.cls
    if function is operator.index and issubclass(cls or object, int):
        return None  # Python never asks an int.
    for name in METHODS.get(function, ()) if cls else ():
        if defines(cls, name):
            return name
        owners = [classes.find(each, name)[0] for each in classes.choices(cls)]
        if all(owner not in (None, object) for owner in owners):
            break
    return None


def _checked(ctx: Context, function: Any, result: Value) -> Value:
    if function in (bool, operator.contains):
        return number(ctx.truth(result))
    if function in (float, complex):
        return ctx.apply(function, result.bare)
    if function is hash:  # Python keeps -1 for errors.
        code = ctx.b.cast(result.scalar, ir.I64)
        return number(ctx.b.op("select", ctx.b.op("eq", code, -1), -2, code, type=ir.I64))
    return result


def _binary(ctx: Context, name: str, left: Value, right: Value) -> Value | None:
    """None if it falls to the classes that the user's derive from."""
    is_comparison = name in MIRRORED
    forward = f"__{name}__"
    reflected = f"__{MIRRORED[name]}__" if is_comparison else f"__r{name}__"
    mine, other = python_class(left), python_class(right)
    attempts = [(left, forward, right), (right, reflected, left)]
    is_overridden = classes.lookup(other, reflected) is not classes.lookup(mine, reflected)
    if mine is other and not is_comparison:
        del attempts[1]
    elif mine not in (other, object) and issubclass(other, mine):
        attempts = attempts[::-1] if is_comparison or is_overridden else attempts
    if issubclass(other, classes.Mixed) and defines(other, reflected):
        attempts.sort(key=lambda attempt: not defines(attempt[0].type.cls, attempt[1]))
    has_declined = False
    for owner, method, operand in attempts:
        cls = owner.type.cls
        inverts = method == "__ne__" and classes.find(cls or object, method)[0] is object
        method = "__eq__" if inverts else method
        if defines(cls, method):
            result = methods.call(ctx, owner, method, operand)
            if not is_static(result, type(NotImplemented)):
                return ctx.apply(operator.not_, result) if inverts else result
            has_declined = True
        elif inherited.answers(name, owner, operand):
            return None
    if not has_declined:
        return None
    if name in ("eq", "ne") and (enums.class_of(left) or mine is not other):
        same = enums.same(ctx, left, right)  # Python's last resort is identity.
        return number(same if name == "eq" else ctx.b.op("not", same))
    raise CompileError(f"`{forward}` is not implemented for {left} and {right}")


def _in_place(ctx: Context, target: Any, left: Value, right: Value) -> Value | None:
    name = f"__{target.__name__}__"
    if defines(left.type.cls, name):
        result = methods.call(ctx, left, name, right)
        if not is_static(result, type(NotImplemented)):
            return result
    elif isinstance(left.type.bare, t.ArrayType) or getattr(left.type.bare, "is_list", False):
        for operand in (left, right):
            inherited.refuse_array_hooks(operand)
        return _standard(ctx, target, (left, right), {})
    return ctx.apply(IN_PLACE[target], left, right)


def _extreme(
    ctx: Context, target: Any, args: tuple[Value, ...], kwargs: dict[str, Value]
) -> Value | None:
    is_plain = all(isinstance(arg.type, t.NumberType) for arg in args)
    if kwargs or (is_plain and len({arg.type for arg in args}) > 1):
        return ctx.apply_rules(target, *args, **kwargs)
    best, beats = args[0], operator.lt if target is min else operator.gt
    for arg in args[1:]:
        best = ctx.select(ctx.truth(ctx.apply(beats, arg, best)), arg, best)
    return best


def _is_instance(ctx: Context, value: Value, wanted: Value) -> Value:
    if isinstance(wanted.type, t.TupleType):
        answers = (_is_instance(ctx, value, each).scalar for each in wanted.items)
        return boolean(ir.TRUE in answers)
    cls = wanted.known("the class")
    try:
        found = {issubclass(each, cls) for each in classes.choices(value.type.cls)}
    except TypeError:
        found = {False}  # One of our types or Numba's, which the rules know.
    if found == {True}:
        return boolean(True)
    data = value.bare
    as_data = None if data.type.cls else ctx.apply_rules(isinstance, data, wanted)
    if as_data and as_data.scalar is ir.TRUE:
        return as_data
    if True in found:
        methods.class_value(value)  # It refuses.
    return boolean(False)


def _converted(ctx: Context, function: Any, value: Value) -> Value:
    return ctx.apply(function, value) if _method_for(function, value) else value


def convert(ctx: Context, value: Value, wanted: t.Type) -> Any:
    """A conversion to a plain type, as when a value is stored in an array."""
    if isinstance(wanted, t.ElementType):
        function = CONVERTERS.get("f" if wanted.promoted else wanted.dtype.kind)
        if _method_for(function, value):
            return ctx.convert(ctx.apply(function, value).bare, wanted)
    if isinstance(value.type, t.InstanceType):
        return ctx.convert(_as_data(value), wanted)
    return NotImplemented


def _as_data(value: Value) -> Value:
    """For what goes through a value's items, as a loop would."""
    is_array = isinstance(value.type.bare, t.ArrayType)
    for name in ("__iter__", "__getitem__")[: 1 + is_array]:  # NumPy's loops index.
        if defines(value.type.cls, name):
            raise CompileError(
                f"{value} has its own `{name}`, which a kernel cannot use here; "
                "index it, or pass a plain value"
            )
    return value.bare


def _as_iterable(value: Value) -> Value:
    data = _as_data(value)
    has_rows = isinstance(data.type, t.ArrayType) and data.type.ndim > 1
    if has_rows and any(map(classes.is_special, classes.definitions(value.type.cls))):
        raise CompileError(f"the rows of {value} would lose their class; index it instead")
    return data


def _printed(ctx: Context, value: Value, is_item: bool = False) -> Value:
    if isinstance(value.type, DataclassType) and not defines(value.type.cls, "__str__"):
        raise CompileError(f"a kernel cannot print {value}; print its fields")
    if name := _method_for(repr if is_item else str, value):
        if is_item:
            raise CompileError(f"{value} has its own `{name}`; print it outside the tuple")
        return methods.call(ctx, value, name)
    if isinstance(value.type.bare, t.TupleType):
        for item in value.bare.items:
            _printed(ctx, item, is_item=True)
    return value.bare


def _standard(
    ctx: Context, target: Any, args: tuple[Value, ...], kwargs: dict[str, Value]
) -> Value | None:
    """What the class that the user's derives from does."""
    if result := enums.flag_operation(ctx, target, *args):
        return result
    if target is reversed and defines(args[0].type.cls, "__getitem__", "__len__"):
        raise CompileError(f"{args[0]} has its own indexing, so it needs a `__reversed__` too")
    if target is operator.getitem and is_static(args[0], dict):
        key = args[-1]
        if not isinstance(key.type, EnumType) and defines(key.type.cls, "__hash__", "__eq__"):
            raise CompileError(f"{key} has its own equality, so it cannot be a key in a kernel")
    plain = [_operand(ctx, target, position, arg) for position, arg in enumerate(args)]
    named = {name: _operand(ctx, target, 1, arg) for name, arg in kwargs.items()}
    result = ctx.apply_rules(target, *plain, **named)
    if result and args and target not in (np.asarray, np.ascontiguousarray):
        return inherited.keeping_class(args[0], result)
    return result


def _operand(ctx: Context, target: Any, position: int, value: Value) -> Value:
    """An argument as the rules for `target` should see it."""
    cls, data = value.type.cls, value.type.bare
    if cls is None or target is operator.call:
        return value
    module = getattr(target, "__module__", None) or type(target).__module__
    if target is print:
        return _printed(ctx, value)
    if module.partition(".")[0] == "numpy":
        name = getattr(target, "__name__", "")
        is_array = isinstance(data, t.ArrayType)
        inherited.refuse_array_hooks(
            value, _CALLS_METHOD.get(name, name), "__array_wrap__" if is_array else "__array__"
        )
        if isinstance(data, t.NumberType) and not issubclass(cls, np.generic):
            value = _converted(ctx, CONVERTERS[data.dtype.kind], value)
    if module == "math" and target.__name__ in _MATHS_OF_INTEGERS and issubclass(cls, int):
        return value.bare
    if module in ("math", "cmath") and not issubclass(cls, (float, complex)):
        value = _converted(ctx, float if module == "math" else complex, value)
    is_index = target in (operator.getitem, operator.setitem) and position == 1
    if target in (range, slice) or (is_index and not isinstance(data, t.TupleType)):
        value = _converted(ctx, operator.index, value)
    if target in (iter, reversed):
        return _as_iterable(value)
    if not isinstance(value.type, t.InstanceType) or target in _HANDS_ON:
        return value
    if target is operator.contains and position:
        return value if defines(cls, "__eq__", "__iter__") else value.bare
    if target in (operator.setitem, setattr) and position == 2:
        return value if isinstance(data, t.ElementType) else _as_data(value)
    is_operator = target in METHODS or target in BINARY or target in IN_PLACE
    if is_operator or target is operator.is_:
        return value.bare
    if isinstance(data, t.TupleType):
        return value if defines(cls, "__iter__") else value.bare  # Rules then iterate, or refuse.
    if isinstance(data, t.ArrayType) and not module.startswith(("numpy", "lanewise")):
        return _as_iterable(value)
    return value if target is sum and isinstance(data, t.ElementType) else value.bare
