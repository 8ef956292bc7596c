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

    return Intrinsic(rule, name)
