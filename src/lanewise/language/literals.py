"""`literals="float32"`: a Python number takes the type of the float that it meets, as in NumPy 2.

Such a number has a literal type, and so has whatever is computed from only such numbers and
integers. Until it meets a float, it is computed in 64 bits, as Python would.
"""

from __future__ import annotations

import cmath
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
    float32,
    float64,
    int64,
    none,
    unify,
    unify_all,
)
from lanewise.language.values import Value

# Their arguments have like roles, so an integer among floats stands for a float. So do ufuncs'.
ARITHMETIC: list[object] = [
    *(getattr(operator, n) for n in "add sub mul truediv floordiv mod eq ne lt le gt ge".split()),
    *(min, max, divmod, complex, math.pow, math.log, math.atan2, math.hypot, math.fmod),
    *(math.copysign, math.remainder, math.isclose, cmath.rect, np.clip),
]
CHOICES: list[object] = [np.where]  # The same, after their first argument.
_POWERS = (operator.pow, pow)  # An integer exponent stays one, for repeated multiplication.
_PYTHON_MODULES = ("_operator", "builtins", "math", "cmath")  # Their floats are Python's.


class Literal(ElementType):
    """The type of a Python number. It is a `plain` one until it meets a float."""

    adapts = True
    plain: ElementType

    def meeting(self, real: Type) -> Type:
        """What it becomes beside a float of this type."""
        return real

    def unify(self, other: Type) -> Type | None:
        if other == none or isinstance(other, OptionalType):
            return None  # They keep it a literal.
        if isinstance(other, ElementType) and (real := _float_in(other)):
            return unify(self.meeting(real), other)
        common = unify(self.plain, other.plain if isinstance(other, Literal) else other)
        return common if common is None or common == int64 else LITERALS.get(common, common)

    def __reduce__(self) -> tuple[Any, ...]:
        return _literal_type, (self.plain,)


class _RealLiteral(Literal, NumberType):
    def __init__(self, plain: NumberType) -> None:
        super().__init__(plain.name, plain.scalar)
        self.plain = plain


float_literal, integer_literal = _RealLiteral(float64), _RealLiteral(int64)
# By their plain types. `dtypes/complexes.py` adds one.
LITERALS: dict[Type, Literal] = {float64: float_literal, int64: integer_literal}


def _literal_type(plain: Type) -> Literal:
    return LITERALS[plain]


def as_literal(value: Value) -> Value:
    """Marks a number that came from Python."""
    return Value(LITERALS.get(value.type, value.type), value.parts)


def at_a_join(types: Sequence[Type]) -> Sequence[Type]:
    """A variable's types on the paths that meet, such that an integer does not widen a float."""
    if not any(isinstance(type, ElementType) and _float_in(type) for type in types):
        return types
    return [integer_literal if _is_integer(type) else type for type in types]


def apply(
    target: Any,
    args: Sequence[Value],
    convert: Callable[[Value, Type], Value],
    call: Callable[..., Value | None],
) -> Value | None:
    """Gives the literals among `args` their type, and passes them all to `call`."""
    if target is operator.call or any(arg.type.cls for arg in args):
        return call(*args)  # The user's own code decides what they meet.
    is_ufunc = isinstance(target, np.ufunc)
    is_choice, is_power = _is_among(target, CHOICES), _is_among(target, _POWERS)
    mixes = is_choice or _is_among(target, ARITHMETIC) or (is_ufunc and target is not np.ldexp)
    first = int(is_choice)
    operands = args[: target.nin] if is_ufunc else () if target is print else args[first:]
    met = _float_met([arg.type for arg in operands], mixes)

    def settle(position: int, arg: Value) -> Value:
        type = arg.type
        stands_for_a_float = position == 0 if is_power else mixes and position >= first
        if met and isinstance(type, Literal) and (stands_for_a_float or not _is_integer(type)):
            return convert(arg, type.meeting(met))
        if met and stands_for_a_float and _is_integer(type):
            return convert(arg, met.promoted or met)  # A half could not hold it.
        return Value(type.plain, arg.parts, arg.name) if isinstance(type, Literal) else arg

    result = call(*(settle(position, arg) for position, arg in enumerate(args)))
    is_python = mixes or getattr(target, "__module__", None) in _PYTHON_MODULES
    if not (result and args and is_python):
        return result
    are_literals = [isinstance(arg.type, Literal) for arg in args]
    has_no_float = all(isinstance(a.type, Literal) or _is_integer(a.type) for a in args)
    if all(are_literals) or (has_no_float and not _is_integer(result.type)):
        return as_literal(result)
    return result


def _float_met(types: Sequence[Type], mixes: bool) -> Type | None:
    """The float type that literals take among operands of these types, if there is one."""
    if reals := [real for type in types if (real := _float_in(type))]:
        return unify_all(reals)
    # Pixels and samples fit in a float32, and are computed in one.
    integers = [type.leaves[0] for type in types if _is_integer(type)]
    are_short = integers and all(each.is_integer and each.bits <= 16 for each in integers)
    return float32 if mixes and are_short and float_literal in types else None


def _is_among(target: object, functions: Sequence[object]) -> bool:
    return any(target is each for each in functions)


def _is_integer(type: Type) -> bool:
    """A bool counts too."""
    return isinstance(type, NumberType) and not type.scalar.is_float


def _float_in(type: Type) -> Type | None:
    """The float that a number, a complex number or an array is made of."""
    element = type.dtype if isinstance(type, ArrayType) else type
    if isinstance(element, Literal) or not isinstance(element, ElementType):
        return None
    if element.promoted == float32:  # A half.
        return element
    return element_type(np.finfo(element.dtype).dtype) if element.dtype.kind in "fc" else None
