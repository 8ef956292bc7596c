"""float16 arithmetic by name. Arguments are converted to float16, and a result is rounded once."""

from __future__ import annotations

from lanewise.language.dtypes.halves import float16
from lanewise.language.math.half_functions import FORMULAS, of_halves
from lanewise.language.registry import Intrinsic


def _define(name: str) -> Intrinsic:
    return of_halves(f"fp16.{name}", float16, *FORMULAS[name])


hadd = _define("hadd")
hsub = _define("hsub")
hmul = _define("hmul")
hdiv = _define("hdiv")
hfma = _define("hfma")
hneg = _define("hneg")
habs = _define("habs")
hmax = _define("hmax")
hmin = _define("hmin")
heq = _define("heq")
hne = _define("hne")
hge = _define("hge")
hgt = _define("hgt")
hle = _define("hle")
hlt = _define("hlt")
hsin = _define("hsin")
hcos = _define("hcos")
htanh = _define("htanh")
hlog = _define("hlog")
hlog2 = _define("hlog2")
hlog10 = _define("hlog10")
hexp = _define("hexp")
hexp2 = _define("hexp2")
hexp10 = _define("hexp10")
hsqrt = _define("hsqrt")
hrsqrt = _define("hrsqrt")
hrcp = _define("hrcp")
hfloor = _define("hfloor")
hceil = _define("hceil")
htrunc = _define("htrunc")
hrint = _define("hrint")
htanh_approx = _define("htanh_approx")

__all__ = list(FORMULAS)
