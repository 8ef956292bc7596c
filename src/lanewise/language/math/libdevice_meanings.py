"""What each function of libdevice computes, for `help` and the reference."""

from __future__ import annotations

import re

_ROUNDINGS = {"n": "to nearest", "d": "down", "u": "up", "z": "towards zero"}
# A name that ends in `f`, the float32 form, means what the name without it means.
_BY_NAMES = {
    "abs llabs fabs": "The absolute value of `x`",
    "acos": "The inverse cosine of `x`",
    "acosh": "The inverse hyperbolic cosine of `x`",
    "asin": "The inverse sine of `x`",
    "asinh": "The inverse hyperbolic sine of `x`",
    "atan": "The inverse tangent of `x`",
    "atan2": "The inverse tangent of `x / y`, in the quadrant that their signs give",
    "atanh": "The inverse hyperbolic tangent of `x`",
    "brev brevll": "The bits of `x` in reverse order",
    "byte_perm": "Four of the eight bytes of `x` and `y`, each picked by a hex digit of `z`",
    "cbrt": "The cube root of `x`",
    "ceil": "The least whole number that is not below `x`",
    "clz clzll": "The number of leading zero bits of `x`",
    "copysign": "The magnitude of `x` with the sign of `y`",
    "cos": "The cosine of `x`",
    "cosh": "The hyperbolic cosine of `x`",
    "cospi": "The cosine of `pi * x`",
    "dadd fadd": "`x + y`",
    "ddiv fdiv fdivide": "`x / y`",
    "dmul fmul": "`x * y`",
    "double2hiint": "The upper 32 bits of `x`",
    "double2loint": "The lower 32 bits of `x`",
    "double_as_longlong float_as_int": "The bits of `x`, read as an integer",
    "drcp frcp": "`1 / x`",
    "dsub fsub": "`x - y`",
    "erf": "The error function of `x`",
    "erfc": "`1 - erf(x)`",
    "erfcinv": "The inverse of `erfc` at `x`",
    "erfcx": "`exp(x * x) * erfc(x)`",
    "erfinv": "The inverse of `erf` at `x`",
    "exp": "`e ** x`",
    "exp10": "`10 ** x`",
    "exp2": "`2 ** x`",
    "expm1": "`exp(x) - 1`, accurate near 0",
    "fdim": "`x - y`, or 0 if that is negative",
    "ffs ffsll": "The position of the lowest set bit of `x`, counted from 1, or 0 if there is none",
    "finite isfinited": "1 if `x` is finite, else 0",
    "float2half": "The bits of `x` as a float16",
    "floor": "The greatest whole number that is not above `x`",
    "fma": "`x * y + z` with one rounding",
    "fmax": "The greater of `x` and `y`, ignoring a NaN",
    "fmin": "The lesser of `x` and `y`, ignoring a NaN",
    "fmod": "The remainder of `x / y`, with the sign of `x`",
    "frexp": "The fraction and the exponent of `x`, as from `math.frexp`",
    "hadd uhadd": "`(x + y) >> 1`, without overflow",
    "half2float": "The float16 whose bits are `x`",
    "hiloint2double": "The float64 whose upper 32 bits are `x` and whose lower ones are `y`",
    "hypot": "`sqrt(x * x + y * y)`, without overflow on the way",
    "ilogb logb": "The binary exponent of `x`",
    "int_as_float longlong_as_double": "The bits of `x`, read as a float",
    "isinfd isinff": "1 if `x` is infinite, else 0",
    "isnand isnanf": "1 if `x` is NaN, else 0",
    "j0": "The Bessel function of the first kind and order 0, at `x`",
    "j1": "The Bessel function of the first kind and order 1, at `x`",
    "jn": "The Bessel function of the first kind and order `x`, at `y`",
    "ldexp scalbn": "`x * 2 ** y`",
    "lgamma": "The natural logarithm of the absolute value of the gamma function at `x`",
    "llrint nearbyint rint": "The whole number nearest to `x`, with ties to even",
    "llround round": "The whole number nearest to `x`, with ties away from zero",
    "log": "The natural logarithm of `x`",
    "log10": "The logarithm of `x` to base 10",
    "log1p": "`log(1 + x)`, accurate near 0",
    "log2": "The logarithm of `x` to base 2",
    "max llmax ullmax umax": "The greater of `x` and `y`",
    "min llmin ullmin umin": "The lesser of `x` and `y`",
    "modf": "The fractional part and the whole part of `x`",
    "mul24 umul24": "The lower 32 bits of the product of the lower 24 bits of `x` and of `y`",
    "mul64hi umul64hi": "The upper 64 bits of `x * y`",
    "mulhi umulhi": "The upper 32 bits of `x * y`",
    "nextafter": "The next float after `x` in the direction of `y`",
    "normcdf": "The standard normal distribution function at `x`",
    "normcdfinv": "The inverse of `normcdf` at `x`",
    "popc popcll": "The number of set bits of `x`",
    "pow powi": "`x ** y`",
    "rcbrt": "`1 / cbrt(x)`",
    "remainder": "`x - n * y`, where `n` is the whole number nearest to `x / y`",
    "remquo": "`remainder(x, y)`, and the lowest bits of the quotient with its sign",
    "rhadd urhadd": "`(x + y + 1) >> 1`, without overflow",
    "rsqrt frsqrt": "`1 / sqrt(x)`",
    "sad usad": "`abs(x - y) + z`",
    "saturate": "`x` clamped to the range from 0 to 1",
    "signbitd signbitf": "1 if the sign bit of `x` is set, else 0",
    "sin": "The sine of `x`",
    "sincos": "The sine and the cosine of `x`",
    "sincospi": "The sine and the cosine of `pi * x`",
    "sinh": "The hyperbolic sine of `x`",
    "sinpi": "The sine of `pi * x`",
    "sqrt dsqrt fsqrt": "The square root of `x`",
    "tan": "The tangent of `x`",
    "tanh": "The hyperbolic tangent of `x`",
    "tgamma": "The gamma function at `x`",
    "trunc": "`x` without its fraction",
    "y0": "The Bessel function of the second kind and order 0, at `x`",
    "y1": "The Bessel function of the second kind and order 1, at `x`",
    "yn": "The Bessel function of the second kind and order `x`, at `y`",
}
_MEANINGS = {name: meaning for names, meaning in _BY_NAMES.items() for name in names.split()}


def rounding(mode: str) -> str:
    """The words for the letter after `_r` in a name such as `fadd_rd`."""
    return f"rounded {_ROUNDINGS[mode]}"


def meaning(name: str) -> str:
    stem, *mode = re.split(r"_r(?=[nduz]$)", name.removeprefix("fast_"))
    words = _MEANINGS.get(stem) or _MEANINGS.get(stem.removesuffix("f"))
    if words is None:
        assert "2" in stem, f"libdevice.{name} needs a meaning"
        words = "`x` converted"
    if name.startswith("fast_"):
        return f"{words}: approximate on CUDA, and accurate elsewhere."
    return f"{words}, {rounding(*mode)}." if mode else f"{words}."
