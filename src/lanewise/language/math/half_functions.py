"""The named functions that CUDA has for both float16 and bfloat16."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from lanewise.language import types as t
from lanewise.language.context import Context
from lanewise.language.registry import Intrinsic
from lanewise.language.values import Value

_OF_OPERATOR = "add sub mul eq ge gt le lt".split()
_OF_MATH = "sin cos tanh log log2 log10 exp exp2 sqrt floor ceil trunc".split()
# How many arguments each takes, how it is computed, and in which type if that is not float32.
FORMULAS: dict[str, tuple[Any, ...]] = {
    **{f"h{name}": (2, getattr(operator, name)) for name in _OF_OPERATOR},
    **{f"h{name}": (1, getattr(math, name)) for name in _OF_MATH},
    "hdiv": (2, operator.truediv),
    "hfma": (3, lambda a, b, c: a * b + c, t.float64),  # For float16, the product is exact.
    "hneg": (1, operator.neg),
    "habs": (1, abs),
    "hmax": (2, max),
    "hmin": (2, min),
    "hne": (2, lambda a, b: (a < b) | (a > b)),  # False for NaN, as in CUDA.
    "hexp10": (1, lambda x: 10.0**x),
    "hrsqrt": (1, lambda x: 1 / math.sqrt(x)),
    "hrcp": (1, lambda x: 1 / x),
    "hrint": (1, np.rint),
    "htanh_approx": (1, math.tanh),
}

_MEANINGS = {
    "hadd": "`a + b`", "hsub": "`a - b`", "hmul": "`a * b`", "hdiv": "`a / b`",
    "hfma": "`a * b + c` with one rounding", "hneg": "`-a`", "habs": "`abs(a)`",
    "hmax": "The greater of `a` and `b`", "hmin": "The lesser of `a` and `b`",
    "heq": "`a == b`", "hne": "`a < b or a > b`", "hge": "`a >= b`", "hgt": "`a > b`",
    "hle": "`a <= b`", "hlt": "`a < b`", "hexp10": "`10 ** a`", "hrsqrt": "`1 / sqrt(a)`",
    "hrcp": "`1 / a`", "hrint": "The whole number nearest to `a`, with ties to even",
    "hisnan": "Whether `a` is NaN", "hisinf": "The sign of `a` if it is infinite, else 0",
    **{f"h{name}": f"`math.{name}(a)`" for name in _OF_MATH},
}  # fmt: skip
_VARIANTS = {
    "": "",
    "approx": "",  # It is as exact as the function without that suffix.
    "rn": ", rounded to nearest",
    "sat": ", clamped to the range from 0 to 1",
    "relu": ", or 0 if that is negative",
    "nan": ", or NaN if either is NaN",
}


def _meaning(name: str) -> str:
    stem, _, variant = name.partition(".")[2].partition("_")
    if stem not in _MEANINGS:  # An unordered comparison, such as `hltu`.
        return f"{_MEANINGS[stem.removesuffix('u')]}, or true if either is NaN"
    return _MEANINGS[stem] + _VARIANTS[variant]


def of_halves(
    name: str, half: t.Type, count: int, function: Any, precision: t.Type = t.float32
) -> Intrinsic:
    """Arguments are converted to the half, and a float result is rounded to it."""

    def rule(ctx: Context, *args: Value) -> Any:
        if len(args) != count:
            return NotImplemented
        wide = [ctx.convert(ctx.convert(arg, half), precision) for arg in args]
        result = ctx.call_in_library(function, *wide)
        return ctx.convert(result, half) if result.scalar.type.is_float else result

    return Intrinsic(rule, name, f"{_meaning(name)}. Arguments become `{half}`.", "abc"[:count])
