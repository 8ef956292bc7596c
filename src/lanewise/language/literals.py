"""`literals="float32"`: a literal takes the type of the float that it meets, as in NumPy 2."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from lanewise import ir
from lanewise.language.types import (
    ArrayType,
    ElementType,
    NumberType,
    Type,
    element_type,
    float64,
    int64,
)
from lanewise.language.values import Value

if TYPE_CHECKING:
    from lanewise.language.context import Context

_ARITHMETIC = (
    *(getattr(operator, n) for n in "add sub mul truediv floordiv mod eq ne lt le gt ge".split()),
    *(min, max, divmod, math.pow, math.atan2, math.hypot, math.fmod, math.copysign, math.remainder),
)
_PYTHON_MODULES = ("_operator", "builtins", "math")  # Their floats are Python's, as literals are.


class FloatLiteralType(NumberType):
    """A Python float. It is a float64 until it meets a narrower float."""

    adapts = True

    def unify(self, other: Type) -> Type | None:
        return (
            other if _float_in(other) and isinstance(other, ElementType) else float64.unify(other)
        )


float_literal = FloatLiteralType("float64", ir.F64)


def are_weak(ctx: Context) -> bool:
    """Our own library keeps the precision that it was written for."""
    return getattr(ctx.options, "literals", "") == "float32" and not ctx.is_library


def apply(
    ctx: Context, target: Any, args: Sequence[Value], call: Callable[..., Value | None]
) -> Value | None:
    """Gives the literals among `args` their type, and passes them all to `call`."""
    met = [] if target is print else [dtype for arg in args if (dtype := _float_in(arg.type))]
    wanted = element_type(np.result_type(*met)) if met else float64
    mixes = target in _ARITHMETIC or (isinstance(target, np.ufunc) and target is not np.ldexp)

    def settle(arg: Value) -> Value:
        if arg.type is float_literal or (met and mixes and _is_integer_literal(arg)):
            return ctx.convert(arg, wanted)
        return arg

    result = call(*map(settle, args))
    stays_literal = getattr(target, "__module__", None) in _PYTHON_MODULES and all(
        arg.type is float_literal or _is_integer_literal(arg) for arg in args
    )
    if stays_literal and result is not None and result.type is float64:
        return Value(float_literal, result.parts)
    return result


def _is_integer_literal(value: Value) -> bool:
    return value.type is int64 and isinstance(value.scalar, ir.Const)


def _float_in(type: Type) -> np.dtype[Any] | None:
    """The float that a number, a complex number or an array is made of."""
    element = type.dtype if isinstance(type, ArrayType) else type
    if element is float_literal or not isinstance(element, ElementType):
        return None
    return np.finfo(element.dtype).dtype if element.dtype.kind in "fc" else None
