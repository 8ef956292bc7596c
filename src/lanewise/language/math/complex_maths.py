"""The `cmath` module, mostly in double precision whatever the argument's.

The formulas are Kahan's ("Branch Cuts for Complex Elementary Functions", 1987), and infinities
and NaN follow C99's Annex G. Where Python raises an error, these give NaN or infinity.
"""

from __future__ import annotations

import math
from math import atan2, copysign, hypot, inf, isfinite, isinf, isnan, nan
from typing import Any

from lanewise.language import types as t
from lanewise.language.context import Context
from lanewise.language.dtypes.complexes import ANY_NUMBER, as_complex, complex128
from lanewise.language.values import Value

_LN2, _LN10 = math.log(2), math.log(10)
_HUGE, _TINY = 2.0**500, 2.0**-500  # Their squares are still normal numbers.
_MAX_EXPONENT = 709.0  # Beyond it, exp() is about to overflow.
_IN_ANY_PRECISION = ("exp", "phase", "polar", "rect")  # These lose no digits on the way.


def call(name: str, ctx: Context, *args: Value) -> Any:
    counts = {"log": (1, 2), "rect": (2,)}.get(name, (1,))
    if len(args) not in counts or not all(isinstance(arg.type, ANY_NUMBER) for arg in args):
        return NotImplemented
    narrow = as_complex(ctx, *args)[0].type
    real = t.NUMBERS[narrow.leaves[0]]
    working = narrow if name in _IN_ANY_PRECISION else complex128
    given = [ctx.convert(arg, real if name == "rect" else working) for arg in args]
    result = ctx.call(_log_to_base if len(args) == 2 and name == "log" else _ALL[name], *given)
    return ctx.convert(result, narrow) if result.type is complex128 else result


def _turned(z: Any) -> Any:
    """z times i."""
    return complex(-z.imag, z.real)


def _turned_back(z: Any) -> Any:
    return complex(z.imag, -z.real)


def _is_huge(z: Any) -> Any:
    return (abs(z.real) > _HUGE) | (abs(z.imag) > _HUGE)


def _rescaling(z: Any) -> Any:
    """An even n, and 2**-n, which keeps |z| clear of overflow and of subnormal numbers."""
    if _is_huge(z):
        return 2, 0.25
    if abs(z.real) < _TINY and abs(z.imag) < _TINY:
        return -54, 2.0**54
    return 0, 1.0


def _sqrt(z: Any) -> Any:
    square = z.real * z.real + z.imag * z.imag
    if not (square > _TINY) & (square < _HUGE):
        return _sqrt_at_edges(z)
    larger = math.sqrt((abs(z.real) + math.sqrt(square)) / 2)
    smaller = z.imag / (2 * larger)
    is_left = z.real < 0
    return complex(
        abs(smaller) if is_left else larger, copysign(larger, z.imag) if is_left else smaller
    )


def _sqrt_at_edges(z: Any) -> Any:
    x, y = abs(z.real), abs(z.imag)
    if isinf(y):
        return complex(inf, z.imag)
    if z == 0:
        return complex(0.0, z.imag)
    _, scale = _rescaling(z)
    larger = math.sqrt((x * scale + hypot(x * scale, y * scale)) / 2) / math.sqrt(scale)
    smaller = y / (2 * larger)
    sign = 1.0 if isnan(y) else z.imag
    if z.real < 0:
        return complex(smaller, copysign(larger, sign))
    return complex(larger, copysign(smaller, sign))


def _log_of_length(z: Any) -> Any:
    x, y = abs(z.real), abs(z.imag)
    halvings, scale = _rescaling(z)
    length = hypot(x * scale, y * scale)
    if 0.71 <= length <= 1.73:
        large, small = max(x, y), min(x, y)
        return math.log1p((large - 1) * (large + 1) + small * small) / 2
    return math.log(length) + halvings * _LN2


def _phase(z: Any) -> Any:
    return atan2(z.imag, z.real)


def _log(z: Any) -> Any:
    return complex(_log_of_length(z), _phase(z))


def _log_to_base(z: Any, base: Any) -> Any:
    return _log(z) / _log(base)


def _log10(z: Any) -> Any:
    return complex(_log_of_length(z) / _LN10, _phase(z) / _LN10)


def _rect(length: Any, angle: Any) -> Any:
    z = complex(length * math.cos(angle), length * math.sin(angle))
    if isfinite(length) & isfinite(angle):
        return z
    if angle == 0:
        return type(z)(length, 0.0 if isnan(length) else angle * copysign(1.0, length))
    if not isfinite(angle):
        return type(z)(0j if length == 0 else complex(inf if isinf(length) else nan, nan))
    return z


def _exp(z: Any) -> Any:
    length, cosine, sine = math.exp(z.real), math.cos(z.imag), math.sin(z.imag)
    if (length < inf) & isfinite(z.imag):
        return complex(length * cosine, length * sine)
    x, y = z.real, z.imag
    if not isfinite(y):
        return type(z)(0j if x == -inf else complex(inf if x == inf else nan, nan))
    root = math.exp(x / type(x)(2))  # The result may be finite where its length is not.
    return complex(root * cosine * root, y if y == 0 else root * sine * root)


def _hyperbolic(x: Any, for_cosh: Any, for_sinh: Any) -> Any:
    """Multiples of cosh(x) and sinh(x), which may be finite when those are not."""
    if abs(x) > _MAX_EXPONENT:
        root = math.exp(abs(x) / 2)
        return for_cosh * root * (root / 2), for_sinh * root * copysign(root / 2, x)
    return for_cosh * math.cosh(x), for_sinh * math.sinh(x)


def _cosh(z: Any) -> Any:
    x, y = z.real, z.imag
    if not isfinite(y):
        return complex(inf if isinf(x) else nan, 0.0 if x == 0 else nan)
    real, imag = _hyperbolic(x, math.cos(y), math.sin(y))
    if y == 0:
        imag = 0.0 if isnan(x) else y * copysign(1.0, x)
    return complex(real, imag)


def _sinh(z: Any) -> Any:
    x, y = z.real, z.imag
    if not isfinite(y):
        return complex(abs(x) if x == 0 or isinf(x) else nan, nan)
    imag, real = _hyperbolic(x, math.sin(y), math.cos(y))
    return complex(real, y if y == 0 else imag)


def _tanh(z: Any) -> Any:
    x, y = z.real, z.imag
    if not isfinite(y):
        return complex(copysign(1.0, x), 0.0) if isinf(x) else complex(nan, nan)
    tangent = math.tan(y)
    secant_squared = 1 + tangent * tangent
    if abs(x) > 22:  # tanh(x) has reached 1.
        return complex(copysign(1.0, x), 4 * tangent / secant_squared * math.exp(-2 * abs(x)))
    s = math.sinh(x)
    divisor = 1 + secant_squared * s * s
    return complex(secant_squared * math.cosh(x) * s / divisor, y if y == 0 else tangent / divisor)


def _acos(z: Any) -> Any:
    x, y = z.real, z.imag
    if _is_huge(z):
        return complex(atan2(abs(y), x), copysign(_log_of_length(z) + _LN2, 1 if isnan(y) else -y))
    if x == 0 and isnan(y):
        return complex(math.pi / 2, nan)
    p, q = _sqrt(complex(1 - x, -y)), _sqrt(complex(1 + x, y))
    return complex(2 * atan2(p.real, q.real), math.asinh(q.real * p.imag - q.imag * p.real))


def _acosh(z: Any) -> Any:
    if _is_huge(z):
        return complex(_log_of_length(z) + _LN2, _phase(z))
    p, q = _sqrt(complex(z.real - 1, z.imag)), _sqrt(complex(z.real + 1, z.imag))
    return complex(math.asinh(p.real * q.real + p.imag * q.imag), 2 * atan2(p.imag, q.real))


def _asinh(z: Any) -> Any:
    x, y = z.real, z.imag
    if _is_huge(z):
        return complex(copysign(_log_of_length(z) + _LN2, 1 if isnan(x) else x), atan2(y, abs(x)))
    if isnan(x) and y == 0:
        return z
    p, q = _sqrt(complex(1 + y, -x)), _sqrt(complex(1 - y, x))
    return complex(
        math.asinh(p.real * q.imag - q.real * p.imag), atan2(y, p.real * q.real - p.imag * q.imag)
    )


def _atanh(z: Any) -> Any:
    x, y = abs(z.real), z.imag
    if _is_huge(z):
        length = hypot(x / 2, y / 2)
        real = 0.0 if isinf(length) else x / 4 / length / length
        imag = nan if isnan(y) or isnan(length) else copysign(math.pi / 2, y)
    else:
        if x == 1 and abs(y) < _TINY:
            real = (_LN2 - math.log(abs(y))) / 2
        else:
            real = 0.0 if x == 0 else math.log1p(4 * x / ((1 - x) * (1 - x) + y * y)) / 4
        imag = atan2(2 * y, (1 - x) * (1 + x) - y * y) / 2
    return complex(real if isnan(x) else copysign(real, z.real), imag)


_ALL: dict[str, Any] = {
    **{f.__name__[1:]: f for f in (_acos, _acosh, _asinh, _atanh, _cosh, _sinh, _tanh)},
    **{f.__name__[1:]: f for f in (_exp, _log, _log10, _phase, _rect, _sqrt)},
    "asin": lambda z: _turned_back(_asinh(_turned(z))),
    "atan": lambda z: _turned_back(_atanh(_turned(z))),
    "cos": lambda z: _cosh(_turned(z)),
    "isfinite": lambda z: isfinite(z.real) & isfinite(z.imag),
    "isinf": lambda z: isinf(z.real) | isinf(z.imag),
    "isnan": lambda z: isnan(z.real) | isnan(z.imag),
    "polar": lambda z: (abs(z), _phase(z)),
    "sin": lambda z: _turned_back(_sinh(_turned(z))),
    "tan": lambda z: _turned_back(_tanh(_turned(z))),
}
