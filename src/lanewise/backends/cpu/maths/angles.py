"""Trigonometric functions and their inverses, with `hypot` and `fmod`."""

from __future__ import annotations

import math

from lanewise import ir
from lanewise.backends.cpu.maths.terms import Term, apply, copysign, fma, or_libm, select


def _quarter_turns(x: Term) -> tuple[Term, Term, Term]:
    """A word whose low bits count the quarter turns in x, and the sine and cosine of the rest."""
    shifted = fma(x, 2 / math.pi, x.format.rounder)
    turns, r = shifted - x.format.rounder, x
    for part in x.format.table["half_pi"]:
        r = fma(turns, -part, r)
    square = r * r
    sine = fma(r * square, square.polynomial("sin"), r)
    return shifted.bits(), sine, fma(square, square.polynomial("cos"), 1)


def _is_reducible(x: Term) -> Term:
    """Whether three parts of pi are enough."""
    return abs(x) < (2.0**17 if x.format.type is ir.F32 else 2.0**40)


def _is_odd(turns: Term) -> Term:
    return (turns << turns.format.word.bits - 1).as_float().has_sign_bit()


def _with_sign_of_turns(turns: Term, size: Term) -> Term:
    sign = (turns >> 1) << turns.format.word.bits - 1
    return (size.bits() ^ sign).as_float()


def sin(x: Term) -> Term:
    turns, sine, cosine = _quarter_turns(x)
    result = _with_sign_of_turns(turns, select(_is_odd(turns), cosine, sine))
    return or_libm(_is_reducible(x), select(x.equals(0), x, result), "sin", x)


def cos(x: Term) -> Term:
    turns, sine, cosine = _quarter_turns(x)
    result = _with_sign_of_turns(turns + 1, select(_is_odd(turns), sine, cosine))
    return or_libm(_is_reducible(x), result, "cos", x)


def tan(x: Term) -> Term:
    turns, sine, cosine = _quarter_turns(x)
    is_odd = _is_odd(turns)
    result = select(is_odd, -cosine, sine) / select(is_odd, sine, cosine)
    return or_libm(_is_reducible(x), select(x.equals(0), x, result), "tan", x)


def atan2(y: Term, x: Term) -> Term:
    """A multiple of pi/4, plus the arctangent of a ratio no greater than 1/2."""
    is_steep = abs(y) > abs(x)
    short, long = select(is_steep, abs(x), abs(y)), select(is_steep, abs(y), abs(x))
    is_diagonal = (fma(2, short, -long) > 0) | short.equals(math.inf)
    shrink = select(long > 1, 0.5, 1)  # So that their sum is finite.
    above = select(is_diagonal, (short - long) * shrink, short)
    below = select(is_diagonal, fma(short, shrink, long * shrink), long)
    ratio = select(short.equals(long), 0, above / below)
    square = ratio * ratio
    angle = fma(ratio * square, square.polynomial("atan"), ratio)

    is_behind = x.has_sign_bit()
    turns = select(is_diagonal, 0.5, select(is_steep, 1, 0))
    turns = select(is_behind, 2 - turns, turns)
    angle = select(is_steep ^ is_behind, -angle, angle)
    high, low, _ = x.format.table["half_pi"]
    return copysign(fma(turns, high, fma(turns, low, angle)), y)


def atan(x: Term) -> Term:
    return atan2(x, x.constant(1))


def asin(x: Term) -> Term:
    return atan2(x, apply("sqrt", fma(-x, x, 1)))


def acos(x: Term) -> Term:
    return atan2(apply("sqrt", fma(-x, x, 1)), x)


def hypot(x: Term, y: Term) -> Term:
    total = fma(x, x, y * y)
    kept_its_digits = total >= x.format.smallest_normal * x.format.rounder
    is_ordinary = (kept_its_digits & (total < math.inf)) | (x.equals(0) & y.equals(0))
    return or_libm(is_ordinary, apply("sqrt", total), "hypot", x, y)


def fmod(x: Term, y: Term) -> Term:
    """Exact: the rounded quotient is at most one too large, and either remainder is a float."""
    size, step = abs(x), abs(y)
    quotient = size / step
    rest = fma(-apply("trunc", quotient), step, size)
    result = copysign(select(rest < 0, rest + step, rest), x)
    is_ordinary = (quotient < x.format.rounder) & (step < math.inf)
    return or_libm(is_ordinary, result, "fmod", x, y)
