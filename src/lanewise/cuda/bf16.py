"""bfloat16 arithmetic and conversions by name. It needs the package `ml_dtypes`."""

from __future__ import annotations

import math
import operator
from typing import Any

import ml_dtypes
import numpy as np

from lanewise.language import types as t
from lanewise.language.context import Context
from lanewise.language.math import directed_rounding
from lanewise.language.math.half_functions import FORMULAS, of_halves
from lanewise.language.math.libdevice_meanings import rounding
from lanewise.language.registry import Intrinsic
from lanewise.language.values import Value, static

bfloat16 = t.element_type(ml_dtypes.bfloat16)
_FUNCTIONS: dict[str, Intrinsic] = {}
_INTEGERS = {
    "short": t.int16, "ushort": t.uint16, "int": t.int32, "uint": t.uint32,
    "ll": t.int64, "ull": t.uint64,
}  # fmt: skip
_WHOLE = {"n": np.rint, "z": math.trunc, "d": math.floor, "u": math.ceil}


def _saturated(x: Any) -> Any:
    return min(x, type(x)(1)) if x > 0 else type(x)(0)


def _rectified(x: Any) -> Any:
    return type(x)(0) if x <= 0 else x


def _define_arithmetic() -> None:
    to_odd = directed_rounding.to_odd
    formulas: dict[str, tuple[Any, ...]] = {
        **FORMULAS,
        **{f"{name}_rn": FORMULAS[name] for name in ("hadd", "hsub", "hmul")},
        "hadd_sat": (2, lambda a, b: _saturated(a + b)),
        "hsub_sat": (2, lambda a, b: _saturated(a - b)),
        "hmul_sat": (2, lambda a, b: _saturated(a * b)),
        "hfma": (3, to_odd, t.float64),
        "hfma_sat": (3, lambda a, b, c: _saturated(to_odd(a, b, c)), t.float64),
        "hfma_relu": (3, lambda a, b, c: _rectified(to_odd(a, b, c)), t.float64),
        "hmax_nan": (2, np.maximum),
        "hmin_nan": (2, np.minimum),
        "hisnan": (1, math.isnan),
        # These hold if either side is NaN.
        "hequ": (2, lambda a, b: not (a < b) | (a > b)),
        "hneu": (2, operator.ne),
        "hgeu": (2, lambda a, b: not a < b),
        "hgtu": (2, lambda a, b: not a <= b),
        "hleu": (2, lambda a, b: not a > b),
        "hltu": (2, lambda a, b: not a >= b),
        "hisinf": (1, lambda x: np.int32((x == math.inf) - (x == -math.inf))),
    }
    for name, formula in formulas.items():
        _FUNCTIONS[name] = of_halves(f"bf16.{name}", bfloat16, *formula)


def _conversion(names: str, source: t.Type, result: t.Type, function: Any, *leading: Any) -> None:
    def rule(ctx: Context, a: Value) -> Value:
        given = ctx.call_in_library(function, *map(static, leading), ctx.convert(a, source))
        return ctx.convert(given, result)

    for name in names.split():
        if "_as_" in name:
            doc = f"The bits of the `{source}` `a`, read as `{result}`."
        else:
            mode = name.partition("_r")[2] or "n"
            doc = f"Converts `a` from `{source}` to `{result}`, {rounding(mode)}."
        _FUNCTIONS[name] = Intrinsic(rule, f"bf16.{name}", doc)


def _same(x: Any) -> Any:
    return x


def _define_conversions() -> None:
    """Each has CUDA's name, and one with NumPy's names of types."""
    _conversion("bfloat162float bfloat16_to_float32", bfloat16, t.float32, _same)
    _conversion("float2bfloat16 float32_to_bfloat16", t.float32, bfloat16, _same)
    _conversion("double2bfloat16 float64_to_bfloat16", t.float64, bfloat16, _same)
    for mode, whole in _WHOLE.items():
        converter = (_same,) if mode == "n" else (directed_rounding.convert, mode, bfloat16)
        for word, kind in (_INTEGERS | {"float": t.float32}).items():
            names = f"{word}2bfloat16_r{mode} {kind}_to_bfloat16_r{mode}"
            _conversion(names, kind, bfloat16, *converter)
        bytes_too = {"char": t.int8, "uchar": t.uint8} if mode == "z" else {}
        for word, kind in (_INTEGERS | bytes_too).items():
            names = f"bfloat162{word}_r{mode} bfloat16_to_{kind}_r{mode}"
            _conversion(names, bfloat16, kind, whole)
    for word, kind in (("short", t.int16), ("ushort", t.uint16)):
        _conversion(f"bfloat16_as_{word} bfloat16_as_{kind}", bfloat16, kind, _viewed_as, kind)
        _conversion(f"{word}_as_bfloat16 {kind}_as_bfloat16", kind, bfloat16, _viewed_as, bfloat16)


def _viewed_as(kind: Any, x: Any) -> Any:
    return x.view(kind)


_define_arithmetic()
_define_conversions()
globals().update(_FUNCTIONS)
__all__ = ["bfloat16", *sorted(_FUNCTIONS)]
