"""The functions of libdevice that Python lacks, as device functions in double precision."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanewise.language.math.real_maths import fma

_ROOT_PI = math.sqrt(math.pi)
_LOW_HALF = np.uint64(0xFFFFFFFF)


def round_away(x: Any) -> Any:
    whole = math.trunc(x)
    return whole + math.copysign(1.0, x) if abs(x - whole) >= 0.5 else whole


def _sine_of_turns(x: Any, quarters: Any) -> Any:
    """sin(pi * x + quarters * pi / 2), with an exact reduction."""
    x = math.fmod(np.float64(x), 2.0)
    nearest = np.rint(2 * x)
    angle, quarter = (x - nearest / 2) * math.pi, int(nearest) + quarters
    size = math.cos(angle) if quarter & 1 else math.sin(angle)
    return 0.0 - size if quarter & 2 else size


def sinpi(x: Any) -> Any:
    sine = _sine_of_turns(x, 0)
    return math.copysign(0.0, x) if sine == 0 else sine


def cospi(x: Any) -> Any:
    return _sine_of_turns(x, 1)


def logb(x: Any) -> Any:
    if x == 0:
        return -math.inf
    return math.frexp(x)[1] - 1.0 if math.isfinite(x) else abs(x)


def remquo(x: Any, y: Any) -> Any:
    """The remainder, and the quotient's sign and low three bits."""
    size, step = abs(np.float64(x)), abs(np.float64(y))
    reduced = math.fmod(size, 8 * step)
    quotient = int(np.rint(reduced / step - math.remainder(size, step) / step)) & 7
    return math.remainder(x, y), -quotient if (x < 0) != (y < 0) else quotient


def erfcx(x: Any) -> Any:
    x = np.float64(x)
    if x > 10:  # Laplace's continued fraction.
        divisor = x
        for n in range(14, 0, -1):
            divisor = x + n / 2 / divisor
        return 1 / _ROOT_PI / divisor
    square = x * x
    return math.inf if x < -27 else math.exp(square) * (1 + fma(x, x, -square)) * math.erfc(x)


def _central_inverse(y: Any) -> Any:
    """erfinv for |y| <= 1/2, by Newton's method."""
    x = y * (_ROOT_PI / 2)
    for _ in range(5):
        x -= (math.erf(x) - y) * (_ROOT_PI / 2) * math.exp(x * x)
    return x


def _tail_inverse(q: Any) -> Any:
    """erfcinv for q <= 1/2, by Newton's method on the logarithm, which is nearly a parabola."""
    if q == 0:
        return math.inf
    target = math.log(q)
    x = math.sqrt(-target)
    for _ in range(6):
        scaled = erfcx(x)
        x += (math.log(scaled) - fma(x, x, target)) * scaled * (_ROOT_PI / 2)
    return x


def erfinv(y: Any) -> Any:
    y = np.float64(y)
    return math.copysign(_central_inverse(y) if abs(y) <= 0.5 else _tail_inverse(1 - abs(y)), y)


def erfcinv(q: Any) -> Any:
    q = np.float64(q)
    if 0.5 <= q <= 1.5:
        return _central_inverse(1 - q)
    return math.copysign(_tail_inverse(q if q < 1 else 2 - q), 1 - q)


def high_product(x: Any, y: Any) -> Any:
    x_low, x_high, y_low, y_high = x & _LOW_HALF, x >> 32, y & _LOW_HALF, y >> 32
    first = x_high * y_low + (x_low * y_low >> 32)
    second = x_low * y_high + (first & _LOW_HALF)
    return x_high * y_high + (first >> 32) + (second >> 32)


def signed_high_product(x: Any, y: Any) -> Any:
    return np.int64(high_product(np.uint64(x), np.uint64(y))) - (x >> 63 & y) - (y >> 63 & x)


def byte_perm(x: Any, y: Any, selector: Any) -> Any:
    source, result = y << 32 | x, 0
    for n in range(4):
        result |= (source >> 8 * (selector >> 4 * n & 7) & 0xFF) << 8 * n
    return result
