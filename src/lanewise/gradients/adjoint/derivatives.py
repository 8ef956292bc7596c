"""The partial derivatives of the IR's operations on floats.

A rule takes the result `z` and the operands, and gives a derivative for each operand.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from lanewise import ir
from lanewise.backends.cpu.maths.terms import (
    FLOAT32,
    FLOAT64,
    Term,
    apply,
    copysign,
    polynomial,
    select,
)

Partial = Term | float
_LN2, _LN10 = math.log(2), math.log(10)
_BELL = 2 / math.sqrt(math.pi)
_DIGAMMA_SHIFT = 10
# Of the asymptotic series in 1 / x**2: each is a Bernoulli number B(2k) over 2k.
_DIGAMMA_SERIES = 0, 1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760, 1 / 12


def _sqrt(x: Term) -> Term:
    return apply("sqrt", x)


def _sign(x: Term) -> Term:
    return select(x.equals(0), 0.0, copysign(x.constant(1), x))


def _digamma(x: Term) -> Term:
    is_mirrored = x < 0
    y = select(is_mirrored, 1 - x, x)
    far = y + _DIGAMMA_SHIFT
    result = apply("log", far) - 0.5 / far - polynomial(1 / (far * far), _DIGAMMA_SERIES)
    for step in range(_DIGAMMA_SHIFT):
        result -= 1 / (y + step)
    cotangent = math.pi / apply("tan", math.pi * (x - apply("rint", x)))
    return select(is_mirrored, result - cotangent, result)


def _quotient(z: Term, x: Term, y: Term) -> Sequence[Partial]:
    return 1 / y, -z * (1 / y)


def _power(z: Term, x: Term, y: Term) -> Sequence[Partial]:
    by_base = select(y.equals(0), 0.0, y * apply("pow", x, y - 1))
    return by_base, select(x.equals(0), 0.0, z * apply("log", x))


def _angle(z: Term, y: Term, x: Term) -> Sequence[Partial]:
    length = apply("hypot", x, y)
    inverse = select(length.equals(0), 0.0, 1 / length)
    return x * inverse * inverse, -y * inverse * inverse


def _length(z: Term, x: Term, y: Term) -> Sequence[Partial]:
    inverse = select(z.equals(0), 0.0, 1 / z)
    return x * inverse, y * inverse


def _remainder(z: Term, x: Term, y: Term) -> Sequence[Partial]:
    return 1, apply("rint", (z - x) / y)


def _sech_squared(x: Term) -> Term:
    """`1 - tanh(x)**2` would lose all its digits for a large x."""
    small = apply("exp", -2 * abs(x))
    return 4 * small / ((1 + small) * (1 + small))


_OF_ONE: dict[str, Callable[[Term, Term], Partial]] = {
    "neg": lambda z, x: -1,
    "abs": lambda z, x: _sign(x),
    "sqrt": lambda z, x: 0.5 / z,
    "cbrt": lambda z, x: 1 / (3 * z * z),
    "exp": lambda z, x: z,
    "exp2": lambda z, x: z * _LN2,
    "exp10": lambda z, x: z * _LN10,
    "expm1": lambda z, x: apply("exp", x),
    "log": lambda z, x: 1 / x,
    "log2": lambda z, x: (1 / _LN2) / x,
    "log10": lambda z, x: (1 / _LN10) / x,
    "log1p": lambda z, x: 1 / (1 + x),
    "sin": lambda z, x: apply("cos", x),
    "cos": lambda z, x: -apply("sin", x),
    "tan": lambda z, x: 1 + z * z,
    "asin": lambda z, x: 1 / _sqrt((1 - x) * (1 + x)),
    "acos": lambda z, x: -1 / _sqrt((1 - x) * (1 + x)),
    "atan": lambda z, x: 1 / (1 + x * x),
    "sinh": lambda z, x: apply("cosh", x),
    "cosh": lambda z, x: apply("sinh", x),
    "tanh": lambda z, x: _sech_squared(x),
    "asinh": lambda z, x: 1 / apply("hypot", x, 1),
    "acosh": lambda z, x: 1 / (_sqrt(x - 1) * _sqrt(x + 1)),
    "atanh": lambda z, x: 1 / ((1 - x) * (1 + x)),
    "erf": lambda z, x: _BELL * apply("exp", -x * x),
    "erfc": lambda z, x: -_BELL * apply("exp", -x * x),
    "lgamma": lambda z, x: _digamma(x),
    "tgamma": lambda z, x: z * _digamma(x),
}
_OF_SEVERAL: dict[str, Callable[..., Sequence[Partial]]] = {
    "add": lambda z, x, y: (1, 1),
    "sub": lambda z, x, y: (1, -1),
    "mul": lambda z, x, y: (y, x),
    "fma": lambda z, x, y, addend: (y, x, 1),
    "copysign": lambda z, x, y: (copysign(x.constant(1), x) * copysign(x.constant(1), y), 0),
    **dict.fromkeys(("div", "fdivide"), _quotient),
    **dict.fromkeys(("mod", "fmod", "remainder"), _remainder),
    "pow": _power,
    "atan2": _angle,
    "hypot": _length,
}
# Their slopes are infinite at points where their values are not.
STEEP = frozenset({"sqrt", "cbrt", "pow", "asin", "acos", "acosh"})


def partials(
    b: ir.Builder, name: str, result: ir.Value, args: Sequence[ir.Value]
) -> list[ir.Value] | None:
    """None if the operation has no rule."""
    name, format = name.removeprefix("cuda_fast_"), FLOAT32 if result.type is ir.F32 else FLOAT64
    terms = [Term(b, format, value) for value in (result, *args)]
    if name not in _OF_ONE and name not in _OF_SEVERAL:
        return None
    found = [_OF_ONE[name](*terms)] if name in _OF_ONE else _OF_SEVERAL[name](*terms)
    return [each.value if isinstance(each, Term) else ir.const(result.type, each) for each in found]
