"""float16 arithmetic by name. Arguments are converted to float16, and a result is rounded once."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from lanewise.language import types as t
from lanewise.language.context import Context
from lanewise.language.halves import float16
from lanewise.language.registry import Intrinsic
from lanewise.language.values import Value


def _define(name: str, count: int, function: Any, precision: t.Type = t.float32) -> Intrinsic:
    def rule(ctx: Context, *args: Value) -> Any:
        if len(args) != count:
            return NotImplemented
        wide = [ctx.convert(ctx.convert(arg, float16), precision) for arg in args]
        result = ctx.call_in_library(function, *wide)
        return result if result.type is t.boolean else ctx.convert(result, float16)

    return Intrinsic(rule, f"fp16.{name}")


hadd = _define("hadd", 2, operator.add)
hsub = _define("hsub", 2, operator.sub)
hmul = _define("hmul", 2, operator.mul)
hdiv = _define("hdiv", 2, operator.truediv)
hfma = _define("hfma", 3, lambda a, b, c: a * b + c, t.float64)  # The product is exact.
hneg = _define("hneg", 1, operator.neg)
habs = _define("habs", 1, abs)
hmax = _define("hmax", 2, max)
hmin = _define("hmin", 2, min)
heq = _define("heq", 2, operator.eq)
hne = _define("hne", 2, lambda a, b: (a < b) | (a > b))  # False for NaN, as in CUDA.
hge = _define("hge", 2, operator.ge)
hgt = _define("hgt", 2, operator.gt)
hle = _define("hle", 2, operator.le)
hlt = _define("hlt", 2, operator.lt)
hsin = _define("hsin", 1, math.sin)
hcos = _define("hcos", 1, math.cos)
htanh = _define("htanh", 1, math.tanh)
hlog = _define("hlog", 1, math.log)
hlog2 = _define("hlog2", 1, math.log2)
hlog10 = _define("hlog10", 1, math.log10)
hexp = _define("hexp", 1, math.exp)
hexp2 = _define("hexp2", 1, math.exp2)
hexp10 = _define("hexp10", 1, lambda x: 10.0**x)
hsqrt = _define("hsqrt", 1, math.sqrt)
hrsqrt = _define("hrsqrt", 1, lambda x: 1 / math.sqrt(x))
hrcp = _define("hrcp", 1, lambda x: 1 / x)
hfloor = _define("hfloor", 1, math.floor)
hceil = _define("hceil", 1, math.ceil)
htrunc = _define("htrunc", 1, math.trunc)
hrint = _define("hrint", 1, np.rint)

__all__ = [name for name, thing in list(globals().items()) if isinstance(thing, Intrinsic)]
