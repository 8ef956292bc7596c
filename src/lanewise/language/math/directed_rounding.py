"""Rounding up, down and towards zero: the nearest result, moved one step if it is on the wrong
side of the exact one. A mode is "u", "d" or "z", as in CUDA's names."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanewise.language.math.real_maths import fma

_NEGLIGIBLE = -300  # A term this many binary places below the other matters only by its sign.


def _two_sum(a: Any, b: Any) -> Any:
    total = a + b
    share = total - a
    return total, (a - (total - share)) + (b - share)


def excess(a: Any, b: Any, c: Any, rounded: Any) -> Any:
    """A double with the sign of the exact `a * b + c - rounded`; 0 unless all three are finite."""
    a, b, c, rounded = np.float64(a), np.float64(b), np.float64(c), np.float64(rounded)
    if not (math.isfinite(a) & math.isfinite(b) & math.isfinite(c)):
        return 0.0
    if math.isinf(rounded):
        return -rounded
    # Scaled to about 1, nothing below overflows or underflows.
    (a, a_power), (b, b_power), (c, c_power) = math.frexp(a), math.frexp(b), math.frexp(c)
    power = a_power + b_power
    scale = power if c == 0 else c_power if a * b == 0 else max(power, c_power)
    a = math.ldexp(a, max(min(power - scale, 0), _NEGLIGIBLE))
    c = math.ldexp(c, max(c_power - scale, _NEGLIGIBLE))
    product = a * b
    # Shewchuk's expansion: terms that do not overlap, so that the greatest gives the sign.
    carry, first = _two_sum(c, fma(a, b, -product))
    third, second = _two_sum(carry, product)
    carry, first = _two_sum(-math.ldexp(rounded, -scale), first)
    carry, second = _two_sum(carry, second)
    fourth, third = _two_sum(carry, third)
    return fourth or third or second or first


def _directed(mode: Any, nearest: Any, shortfall: Any) -> Any:
    """`shortfall` has the sign of the exact result less the nearest."""
    if mode == "z":
        steps = (shortfall > 0 > nearest) or (shortfall < 0 < nearest)
    else:
        steps = shortfall > 0 if mode == "u" else shortfall < 0
    towards = type(nearest)(math.copysign(math.inf, shortfall))
    return np.nextafter(nearest, towards) if steps else nearest


def multiply_add(mode: Any, a: Any, b: Any, c: Any) -> Any:
    nearest = fma(a, b, c)
    shortfall = excess(a, b, c, nearest)
    if mode == "d" and nearest == 0 and shortfall == 0:
        return -fma(-a, b, -c)  # Terms that cancel give -0.0 in this mode.
    return _directed(mode, nearest, shortfall)


def add(mode: Any, a: Any, b: Any) -> Any:
    return multiply_add(mode, a, type(a)(1), b)


def subtract(mode: Any, a: Any, b: Any) -> Any:
    return add(mode, a, -b)


def multiply(mode: Any, a: Any, b: Any) -> Any:
    return _directed(mode, a * b, excess(a, b, 0, a * b))


def divide(mode: Any, a: Any, b: Any) -> Any:
    nearest = a / b
    if math.isinf(nearest) and math.isfinite(a) and b != 0:
        return _directed(mode, nearest, -np.float64(nearest))
    return _directed(mode, nearest, excess(-nearest, abs(b), a if b > 0 else -a, 0))


def reciprocal(mode: Any, x: Any) -> Any:
    return divide(mode, type(x)(1), x)


def square_root(mode: Any, x: Any) -> Any:
    nearest = math.sqrt(x)
    return _directed(mode, nearest, excess(-nearest, nearest, x, 0))


def reciprocal_root(mode: Any, x: Any) -> Any:
    """Of a float32, so that the result's square is exact as a double."""
    nearest = np.float32(1 / math.sqrt(np.float64(x)))
    square = np.float64(nearest) * nearest
    return _directed(mode, nearest, excess(-square, x, 1, 0))


def convert(mode: Any, kind: Any, x: Any) -> Any:
    """From an integer or a wider float."""
    nearest = kind(x)
    if isinstance(x, np.integer):  # Each half of it is exact as a double.
        return _directed(mode, nearest, np.float64(x >> 32) * 2.0**32 - nearest + (x & 0xFFFFFFFF))
    return _directed(mode, nearest, np.float64(x) - nearest)


def to_odd(a: Any, b: Any, c: Any) -> Any:
    """`a * b + c` as a double that can be rounded again to far fewer digits without harm."""
    nearest = fma(a, b, c)
    shortfall = excess(a, b, c, nearest)
    if shortfall == 0 or nearest.view(np.int64) & 1:
        return nearest
    return math.nextafter(nearest, math.copysign(math.inf, shortfall))
