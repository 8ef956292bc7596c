"""Exponentials, and the hyperbolic and error functions that rest on them."""

from __future__ import annotations

import math

from lanewise import ir
from lanewise.backends.cpu.maths.terms import Term, copysign, fma, or_libm, polynomial, select


def _clamp(x: Term, unit: float) -> Term:
    """To just past where 2 ** (x / unit) becomes 0 or infinite."""
    f = x.format
    lowest = 1 - f.bias if f.is_fast else -f.bias - f.fraction_bits - 1
    return x.at_least(lowest * unit).at_most((f.bias + 1.25) * unit)


def _nearest(x: Term, factor: float, offset: int) -> tuple[Term, Term]:
    """The integer k nearest to x * factor, and a word whose low bits are k + offset."""
    rounder = x.format.rounder + offset
    shifted = x + rounder if factor == 1 else fma(x, factor, rounder)
    return shifted - rounder, shifted.bits()


def _power_of_two(biased: Term) -> Term:
    return (biased << biased.format.fraction_bits).as_float()


def _scale_offset(x: Term) -> int:
    return x.format.bias - 1 if x.format.is_fast else 2 * x.format.bias


def _scale(x: Term, word: Term) -> Term:
    """x * 2**k, where `word` holds k + `_scale_offset`. Two factors reach the subnormals."""
    if x.format.is_fast:
        return (x + x) * _power_of_two(word)
    half = word >> 1
    return x * _power_of_two(half) * _power_of_two(word - half)


def _less_multiple_of_ln2(x: Term, k: Term) -> Term:
    high, low = x.format.table["ln2"]
    return fma(k, -low, fma(k, -high, x))


def exp(x: Term) -> Term:
    x = _clamp(x, math.log(2))
    k, word = _nearest(x, 1 / math.log(2), _scale_offset(x))
    r = _less_multiple_of_ln2(x, k)
    return _scale(fma(fma(r.polynomial("exp"), r, 1), r, 1), word)


def exp2(x: Term) -> Term:
    x = _clamp(x, 1)
    k, word = _nearest(x, 1, _scale_offset(x))
    r = x - k
    return _scale(fma(r.polynomial("exp2"), r, 1), word)


def exp2_in_range(x: Term, terms: tuple[float, ...]) -> Term:
    """2**x, where that is a normal number."""
    k, word = _nearest(x, 1, x.format.bias)
    r = x - k
    return fma(polynomial(r, terms), r, 1) * _power_of_two(word)


def exp_of_sum(head: Term, tail: Term, factor: Term | float = 1) -> Term:
    """factor * exp(head + tail) for a tiny tail. The exponential is exact where it can be."""
    x = _clamp(head, math.log(2))
    high, low = x.format.table["ln2"]
    k, word = _nearest(x, 1 / math.log(2), _scale_offset(x))
    r = fma(k, -high, x)
    r_tail = fma(k, -low, select(x.equals(head), tail, 0))
    leading = 1 + r
    curve = r * r * r.polynomial("exp")
    rest = fma(r_tail, leading + curve, (1 - leading) + r) + curve
    return _scale((leading + rest) * factor, word)


def _expm1_in_range(x: Term) -> Term:
    k, word = _nearest(x, 1 / math.log(2), x.format.bias - 1)
    r = _less_multiple_of_ln2(x, k)
    small = fma(r * r, r.polynomial("expm1"), r)
    half = _power_of_two(word)  # Of 2**k, which itself may overflow.
    return select(k.equals(0), small, 2 * fma(half, small, half - 0.5))


def expm1(x: Term) -> Term:
    clamped = x.at_least(-40).at_most((x.format.bias + 1.25) * math.log(2))
    return copysign(_expm1_in_range(clamped), x)


def tanh(x: Term) -> Term:
    grown = _expm1_in_range(2 * abs(x).at_most(20))
    return copysign(grown / (grown + 2), x)


def _exp_is_finite(x: Term) -> Term:
    return abs(x) < x.format.bias * math.log(2)


def sinh(x: Term) -> Term:
    grown = _expm1_in_range(abs(x))
    result = copysign(0.5 * (grown + grown / (grown + 1)), x)
    return or_libm(_exp_is_finite(x), result, "sinh", x)


def cosh(x: Term) -> Term:
    grown = exp(abs(x))
    return or_libm(_exp_is_finite(x), fma(0.5, grown, 0.5 / grown), "cosh", x)


def erf(x: Term) -> Term:
    """Below 1 an odd polynomial; above, one less a power of two whose exponent is a polynomial."""
    size = abs(x).at_most(4 if x.format.type is ir.F32 else 6)
    near = fma((size * size).polynomial("erf_near"), size, size)
    far = 1 - exp2_in_range((size - 1).polynomial("erf_far"), x.format.table["exp2"])
    return copysign(select(size < 1, near, far), x)


def erfc(x: Term) -> Term:
    """erfc(x) * exp(x*x) * (1 + 2x) stays near 1, and is a polynomial in x / (x + 2)."""
    size = abs(x).at_most(10.1 if x.format.type is ir.F32 else 27.3)
    t = size / (size + 2)
    factor = fma((t - 0.5).polynomial("erfc"), t, 1) / fma(2, size, 1)
    square = size * size
    result = exp_of_sum(-square, fma(-size, size, square), factor)
    return select(x < 0, 2 - result, result)
