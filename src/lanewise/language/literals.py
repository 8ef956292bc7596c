"""`literals="float32"`: a literal takes the type of the float that it meets, as in NumPy 2."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lanewise.language.types import (
    ArrayType,
    ElementType,
    NumberType,
    OptionalType,
    Type,
    element_type,
    float64,
    int64,
    none,
    unify,
)
from lanewise.language.values import Value

_ARITHMETIC = (
    *(getattr(operator, n) for n in "add sub mul truediv floordiv mod eq ne lt le gt ge".split()),
    *(min, max, divmod, math.pow, math.atan2, math.hypot, math.fmod, math.copysign, math.remainder),
    *(np.where, np.clip),
)
_PYTHON_MODULES = ("_operator", "builtins", "math")  # Their floats are Python's, as literals are.


class LiteralType(NumberType):
    """A Python number. It is a `plain` one until it meets a float."""

    adapts = True

    def __init__(self, plain: NumberType) -> None:
        super().__init__(plain.name, plain.scalar)
        self.plain = plain

    def unify(self, other: Type) -> Type | None:
        if isinstance(other, LiteralType):
            return float_literal
        if isinstance(other, ElementType) and _float_in(other):
            return other
        if other == none or isinstance(other, OptionalType):
            return None  # They keep it a literal.
        return unify(self.plain, other)


float_literal, integer_literal = LiteralType(float64), LiteralType(int64)
_LITERALS: dict[Type, Type] = {float64: float_literal, int64: integer_literal}


def as_literal(value: Value) -> Value:
    """Marks a number that came from Python."""
    return Value(_LITERALS.get(value.type, value.type), value.parts)


def apply(
    target: Any,
    args: Sequence[Value],
    convert: Callable[[Value, Type], Value],
    call: Callable[..., Value | None],
) -> Value | None:
    """Gives the literals among `args` their type, and passes them all to `call`."""
    met = [] if target is print else [dtype for arg in args if (dtype := _float_in(arg.type))]
    wanted = element_type(np.result_type(*met)) if met else float64
    mixes = any(target is each for each in _ARITHMETIC)
    mixes = mixes or (isinstance(target, np.ufunc) and target is not np.ldexp)

    def settle(arg: Value) -> Value:
        if not isinstance(arg.type, LiteralType):
            return arg
        if met and (mixes or arg.type is float_literal):
            return convert(arg, wanted)
        return Value(arg.type.plain, arg.parts, arg.name)

    result = call(*map(settle, args))
    is_python = getattr(target, "__module__", None) in _PYTHON_MODULES
    if result and args and is_python and all(isinstance(arg.type, LiteralType) for arg in args):
        return as_literal(result)
    return result


def _float_in(type: Type) -> np.dtype[Any] | None:
    """The float that a number, a complex number or an array is made of."""
    element = type.dtype if isinstance(type, ArrayType) else type
    if isinstance(element, LiteralType) or not isinstance(element, ElementType):
        return None
    return np.finfo(element.dtype).dtype if element.dtype.kind in "fc" else None
