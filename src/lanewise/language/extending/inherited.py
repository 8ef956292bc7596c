"""What a user's class inherits from Python's or NumPy's, and the names of special methods."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from lanewise.errors import CompileError
from lanewise.language import classes
from lanewise.language import types as t
from lanewise.language.context import Context
from lanewise.language.dtypes import enums
from lanewise.language.values import Value, static

_ARITHMETIC = "add sub mul truediv floordiv mod pow matmul lshift rshift and or xor".split()
BINARY: dict[Any, str] = {getattr(operator, f"__{name}__"): name for name in _ARITHMETIC}
IN_PLACE = {getattr(operator, f"i{name}"): plain for plain, name in BINARY.items()}
BINARY |= {pow: "pow", divmod: "divmod"}
MIRRORED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq", "ne": "ne"}
BINARY |= {getattr(operator, name): name for name in MIRRORED}

# The methods that a function tries on its first argument, in order.
METHODS: dict[Any, tuple[str, ...]] = {
    function: (f"__{function.__name__}__",)
    for function in (
        *(operator.neg, operator.pos, operator.invert, operator.abs, operator.index),
        *(operator.getitem, operator.setitem, operator.delitem, operator.contains, operator.call),
        *(abs, len, hash, round, iter, next, reversed, setattr, repr, format),
        *(math.floor, math.ceil, math.trunc),
    )
} | {
    bool: ("__bool__", "__len__"),
    int: ("__int__", "__index__"),
    float: ("__float__", "__index__"),
    complex: ("__complex__", "__float__", "__index__"),
    str: ("__str__", "__repr__"),
    operator.inv: ("__invert__",),
}
_FUNCTIONS = {names[0]: function for function, names in reversed(METHODS.items())}
_FUNCTIONS |= {f"__{name}__": function for function, name in BINARY.items()}
_FUNCTIONS |= {f"__{function.__name__}__": function for function in IN_PLACE}
_REFLECTED = {f"__r{name}__": f for f, name in BINARY.items() if name not in MIRRORED}
CONVERTERS: dict[str, type] = {"b": bool, "i": int, "u": int, "f": float, "c": complex}
_PYTHON_NUMBERS = (int, float, complex)  # Each takes those before it as operands.
_ARRAY_HOOKS = ("__array_ufunc__", "__array_function__")


def is_number(value: Value) -> bool:
    return isinstance(value.type.bare, t.ElementType)


def python_class(value: Value) -> type:
    type = value.type.bare
    if value.type.cls:
        return value.type.cls
    if isinstance(type, t.ElementType):
        return CONVERTERS.get(type.dtype.kind, object)
    return tuple if isinstance(type, t.TupleType) else object


def answers(name: str, left: Value, right: Value) -> bool:
    """Whether Python's own method of `left` takes `right`, so that `right` is never asked."""
    mine, other = python_class(left), python_class(right)
    if issubclass(mine, tuple):
        return name in MIRRORED and issubclass(other, tuple)
    if issubclass(other, np.generic):
        return False
    for rank, kind in enumerate(_PYTHON_NUMBERS, 1):
        if issubclass(mine, kind):
            return name != "matmul" and issubclass(other, _PYTHON_NUMBERS[:rank])
    return False


def keeping_class(source: Value, result: Value) -> Value:
    """A view of an array has the array's class."""
    is_view = isinstance(source.type.bare, t.ArrayType) and isinstance(result.type, t.ArrayType)
    if is_view and isinstance(source.type, t.InstanceType):
        type = t.InstanceType(result.type, source.type.cls, source.type.own_attributes)
        return Value(type, result.parts, result.name)
    return result


def refuse_array_hooks(value: Value, *others: str) -> None:
    for name in (*_ARRAY_HOOKS, *others):
        if classes.defines(value.type.cls, name):
            raise CompileError(
                f"NumPy would call `{name}` of {value} here, and a kernel cannot; "
                "pass a plain array or number"
            )


def call_special(ctx: Context, special: str, owner: Value, /, *args: Value) -> Any:
    """`int.__add__(self, other)`, or the same through `super()`."""
    operands = (*args, owner) if special in _REFLECTED else (owner, *args)
    target = _REFLECTED.get(special) or _FUNCTIONS.get(special)
    if target is None or isinstance(owner.type, t.StaticType):
        return NotImplemented
    if result := enums.flag_operation(ctx, target, *operands):
        return result
    is_binary = target in BINARY and len(args) == 1
    if is_binary and is_number(owner) and is_number(args[0]):
        is_numpy = issubclass(python_class(owner), (np.generic, classes.Mixed))
        if not is_numpy and not answers(BINARY[target], owner, args[0]):
            return static(NotImplemented)
    keeps_last = target in (operator.setitem, operator.contains)
    plain = [each.bare for each in operands[: len(operands) - keeps_last]]
    result = ctx.apply_rules(target, *plain, *operands[len(plain) :])
    if result is None:
        return static(NotImplemented) if is_binary else NotImplemented
    return keeping_class(owner, result)
