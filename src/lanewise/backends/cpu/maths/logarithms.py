"""Logarithms, and what rests on them: powers, inverse hyperbolic functions and `lgamma`."""

from __future__ import annotations

import math

from lanewise import ir
from lanewise.backends.cpu.maths.exponentials import exp2, exp2_in_range, exp_of_sum
from lanewise.backends.cpu.maths.terms import (
    FLOAT64,
    Term,
    apply,
    copysign,
    fma,
    or_libm,
    polynomial,
    select,
)

_STIRLING_START = 8  # As in tools/fit_maths.py.


def _split_normal(x: Term, lift: Term | float = 0) -> tuple[Term, Term]:
    """k - lift and m, where x is 2**k * m and m lies between sqrt(1/2) and sqrt(2)."""
    f = x.format
    start = x.constant(math.sqrt(0.5)).bits()
    moved = x.bits() + (x.constant(1).bits() - start)
    biased = ((moved >> f.fraction_bits) | x.constant(f.rounder).bits()).as_float()
    m = ((moved & (1 << f.fraction_bits) - 1) + start).as_float()
    return biased - (lift + (f.rounder + f.bias)), m


def _split(x: Term) -> tuple[Term, Term]:
    if x.format.is_fast:
        return _split_normal(x)
    is_subnormal = x < x.format.smallest_normal
    return _split_normal(x * select(is_subnormal, 2.0**64, 1), select(is_subnormal, 64, 0))


def _curve(f: Term) -> Term:
    """log(1 + f) - f. In float64 a division costs less than the terms that it saves."""
    if f.format.type is ir.F32:
        return f * f * f.polynomial("log")
    s = f / (2 + f)
    square = s * s
    return s * fma(square, square.polynomial("log"), -f)


def _with_special_values(x: Term, logarithm: Term) -> Term:
    is_positive = x >= x.format.smallest_normal if x.format.is_fast else x > 0
    otherwise = select(x >= 0, -math.inf, math.nan)
    return select(is_positive, select(x < math.inf, logarithm, x), otherwise)


def _natural(k: Term, f: Term, curve: Term) -> Term:
    high, low = k.format.table["ln2"]
    return fma(k, high, f + fma(k, low, curve))


def log(x: Term) -> Term:
    k, m = _split(x)
    return _with_special_values(x, _natural(k, m - 1, _curve(m - 1)))


def log1p(x: Term) -> Term:
    whole = 1 + x
    k, m = _split_normal(whole)
    lost = (x - (whole - 1)) / whole
    is_zero, result = x.equals(0), _natural(k, m - 1, _curve(m - 1) + lost)
    return select(is_zero, x, _with_special_values(whole, result))


def _in_base(m: Term, log_e: str) -> Term:
    high, low = m.format.table[log_e]
    f = m - 1
    return fma(f, high, fma(f, low, _curve(f) * high))


def log2(x: Term) -> Term:
    k, m = _split(x)
    return _with_special_values(x, k + _in_base(m, "log2_e"))


def log10(x: Term) -> Term:
    k, m = _split(x)
    high, low = x.format.table["log10_2"]
    return _with_special_values(x, fma(k, high, fma(k, low, _in_base(m, "log10_e"))))


def _square_is_finite(x: Term) -> Term:
    return abs(x) < 2.0 ** (x.format.bias // 2)


def asinh(x: Term) -> Term:
    size = abs(x)
    result = log1p(fma(size, size / (1 + apply("sqrt", fma(x, x, 1))), size))
    return or_libm(_square_is_finite(x), copysign(result, x), "asinh", x)


def acosh(x: Term) -> Term:
    result = log1p((x - 1) + apply("sqrt", fma(x, x, -1)))
    return or_libm(_square_is_finite(x), select(x < 1, math.nan, result), "acosh", x)


def atanh(x: Term) -> Term:
    size = abs(x)
    return copysign(0.5 * log1p((size + size) / (1 - size)), x)


def pow(x: Term, y: Term) -> Term:
    size = abs(x)
    if x.format.is_fast:
        k, m = _split_normal(size)
        result = exp2(y * (k + _in_base(m, "log2_e")))
    elif x.format.type is ir.F32:
        result = _power_by_way_of_float64(size, y)
    else:
        result = _power_in_two_parts(size, y)
    result = select(x.equals(0), 0, result)
    is_whole, half = apply("rint", y).equals(y), 0.5 * y
    result = select(is_whole & apply("rint", half).differs(half), copysign(result, x), result)
    result = select(is_whole | (x >= 0), result, math.nan)
    is_ordinary = (size >= x.format.smallest_normal) | (x.equals(0) & (y > 0))
    return or_libm(is_ordinary & (size < math.inf) & (abs(y) < math.inf), result, "pow", x, y)


def _power_by_way_of_float64(x: Term, y: Term) -> Term:
    table = x.format.table
    k, m = (part.to(FLOAT64) for part in _split_normal(x))
    s = (m - 1) / (m + 1)
    exponent = y.to(FLOAT64) * fma(s, polynomial(s * s, table["pow_log2"]), k)
    return exp2_in_range(exponent.at_least(-200).at_most(200), table["pow_exp2"]).to(x.format)


def _ordered_sum(large: Term, small: Term) -> tuple[Term, Term]:
    """The rounded sum, and what rounding lost."""
    total = large + small
    return total, (large - total) + small


def _product(a: Term, a_tail: Term, b: Term, b_tail: Term) -> tuple[Term, Term]:
    head = a * b
    return head, fma(a, b_tail, fma(a_tail, b, fma(a, b, -head)))


def _power_in_two_parts(x: Term, y: Term) -> Term:
    """exp(y * log(x)) magnifies the logarithm's error 700 times, so each step carries a tail.

    With s = (m - 1) / (m + 1), log(m) is 2s + s**3 * (2/3 + s**2 * P(s**2)).
    """
    k, m = _split_normal(x)
    f = m - 1
    divisor, divisor_tail = _ordered_sum(x.constant(2), f)
    inverse = 1 / divisor
    s = f * inverse
    s_tail = fma(-s, divisor_tail, fma(-s, divisor, f)) * inverse
    square, square_tail = _product(s, s_tail, s, s_tail)
    high, low = x.format.table["two_thirds"]
    p = square.polynomial("pow_log")
    series = fma(square, p, high)
    series_tail = fma(square, p, high - series) + fma(square_tail, p, low)
    curve, curve_tail = _product(*_product(square, square_tail, s, s_tail), series, series_tail)

    high, low = x.format.table["ln2"]
    whole = k * high
    head, first_loss = _ordered_sum(whole, s + s)
    head, second_loss = _ordered_sum(head, curve)
    tail = fma(k, low, fma(k, high, -whole)) + first_loss + second_loss + fma(2, s_tail, curve_tail)
    exponent = y * head
    return exp_of_sum(exponent, fma(y, tail, fma(y, head, -exponent)))


def cbrt(x: Term) -> Term:
    """One of Newton's steps, with an exact residual, mends a rough root."""
    is_small, lift = abs(x) < 1, 4 * 2.0**x.format.fraction_bits  # It keeps the residual normal.
    size = abs(x) * select(is_small, lift**3, 1)
    k, m = _split_normal(size)
    root = exp2_in_range((k + _in_base(m, "log2_e")) * (1 / 3), x.format.table["exp2"])
    square = root * root
    residual = fma(-fma(root, root, -square), root, fma(-square, root, size))
    root = (root + residual / (3 * square)) * select(is_small, 1 / lift, 1)
    return select((size > 0) & (size < math.inf), copysign(root, x), x)


def lgamma(x: Term) -> Term:
    """Stirling's series for a large x. A small one is led to 2 + t by gamma's recurrence."""
    whole = apply("rint", x + 0.25)
    t, is_large = x - whole, x >= _STIRLING_START
    factors = select(whole.equals(0), fma(x, x, x), select(whole.equals(1), x, 1))
    for n in range(2, _STIRLING_START):
        factors = select(whole > n, factors * (t + n), factors)
    k, m = _split_normal(select(is_large, x, factors))
    logarithm = _natural(k, m - 1, _curve(m - 1))
    small = fma(t, t.polynomial("lgamma"), select(whole < 2, -logarithm, logarithm))
    inverse = 1 / x
    tail = fma(inverse, (inverse * inverse).polynomial("stirling"), (math.log(math.tau) - 1) / 2)
    result = abs(select(is_large, fma(x - 0.5, logarithm - 1, tail), small))
    result = select((x > 1) & (x < 2), -result, result)  # Both zeros are positive.
    return or_libm((x >= x.format.smallest_normal) & (x < math.inf), result, "lgamma", x)
