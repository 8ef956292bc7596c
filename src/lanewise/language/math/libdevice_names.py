"""The table of libdevice's names, for both front ends. Arguments are converted to C's types.

A function that has output pointers in C returns a tuple instead.
"""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from lanewise.language import types as t
from lanewise.language.context import Context
from lanewise.language.dtypes import bits
from lanewise.language.dtypes.halves import float16
from lanewise.language.math import bessel, real_maths
from lanewise.language.math import directed_rounding as directed
from lanewise.language.math import libdevice as extra
from lanewise.language.math.libdevice_meanings import meaning
from lanewise.language.registry import Intrinsic
from lanewise.language.values import Value, make_tuple, number, static

# A signature is the result's letters, a colon and the arguments'. R is a real of either width.
_TYPES: dict[str, t.Type] = {
    "f": t.float32, "d": t.float64, "s": t.int16,
    "i": t.int32, "u": t.uint32, "l": t.int64, "w": t.uint64,
}  # fmt: skip
_NAMES = {letter: str(type) for letter, type in _TYPES.items()}
_SIGNED = {"u": "i", "w": "l"}  # Numba declares every integer result as signed.
_WHOLE = {"n": np.rint, "d": math.floor, "u": math.ceil, "z": math.trunc}  # By rounding mode.
FUNCTIONS: dict[str, Intrinsic] = {}


def _register(name: str, signature: str, rule: Any) -> None:
    results, parameters = signature.split(":")
    taken = ", ".join(_NAMES[letter] for letter in parameters)
    given = ", ".join(_NAMES[_SIGNED.get(letter, letter)] for letter in results)
    doc = f"{meaning(name)} Types: `{taken} -> {given}`."
    FUNCTIONS[name] = Intrinsic(rule, f"libdevice.{name}", doc, "xyz"[: len(parameters)])


def _define(name: str, signature: str, function: Any, *leading: object) -> None:
    results, parameters = signature.split(":")

    def rule(ctx: Context, *args: Value) -> Any:
        if len(args) != len(parameters):
            return NotImplemented
        passed = map(ctx.convert, args, map(_TYPES.__getitem__, parameters))
        given = ctx.call_in_library(function, *map(static, leading), *passed)
        items = [
            ctx.convert(ctx.convert(item, _TYPES[letter]), _TYPES[_SIGNED.get(letter, letter)])
            for item, letter in zip(given.items if results[1:] else [given], results, strict=True)
        ]
        return make_tuple(items) if results[1:] else items[0]

    _register(name, signature, rule)


def _both(name: str, signature: str, function: Any) -> None:
    _define(name, signature.replace("R", "d"), function)
    _define(f"{name}f", signature.replace("R", "f"), function)


def _define_fast(name: str, count: int, exact: Intrinsic) -> None:
    """CUDA has approximate instructions for these. Elsewhere they are the exact functions."""

    def rule(ctx: Context, *args: Value) -> Any:
        if len(args) != count:
            return NotImplemented
        if not ctx.options.for_cuda:
            return ctx.apply(exact, *args)
        operands = (ctx.convert(arg, t.float32).scalar for arg in args)
        return number(ctx.b.op(f"cuda_fast_{name}", *operands))

    _register(f"fast_{name}f", "f:" + "f" * count, rule)


def _define_reals() -> None:
    for name in (
        "acos acosh asin asinh atan atanh cbrt ceil cos cosh erf erfc exp exp2 expm1 fabs floor "
        "lgamma log log10 log1p log2 sin sinh sqrt tan tanh trunc"
    ).split():
        _both(name, "R:R", getattr(math, name))
    for name in "atan2 copysign fmod hypot nextafter pow remainder".split():
        _both(name, "R:RR", getattr(math, name))
    for name, signature, function in (
        ("tgamma", "R:R", math.gamma),
        ("rint", "R:R", np.rint),
        ("nearbyint", "R:R", np.rint),
        ("llrint", "l:R", np.rint),
        ("round", "R:R", extra.round_away),
        ("llround", "l:R", extra.round_away),
        ("exp10", "R:R", lambda x: 10.0**x),
        ("rsqrt", "R:R", lambda x: type(x)(1) / math.sqrt(x)),
        ("rcbrt", "R:R", lambda x: type(x)(1) / math.cbrt(x)),
        ("sinpi", "R:R", extra.sinpi),
        ("cospi", "R:R", extra.cospi),
        ("sincos", "RR:R", lambda x: (math.sin(x), math.cos(x))),
        ("sincospi", "RR:R", lambda x: (extra.sinpi(x), extra.cospi(x))),
        ("normcdf", "R:R", lambda x: math.erfc(x * -(0.5**0.5)) / 2),
        ("normcdfinv", "R:R", lambda p: extra.erfcinv(2.0 * p) * -(2**0.5)),
        ("erfinv", "R:R", extra.erfinv),
        ("erfcinv", "R:R", extra.erfcinv),
        ("erfcx", "R:R", extra.erfcx),
        ("j0", "R:R", lambda x: bessel.first_kind(0, x)),
        ("j1", "R:R", lambda x: bessel.first_kind(1, x)),
        ("jn", "R:iR", bessel.first_kind),
        ("y0", "R:R", lambda x: bessel.second_kind(0, x)),
        ("y1", "R:R", lambda x: bessel.second_kind(1, x)),
        ("yn", "R:iR", bessel.second_kind),
        ("fdim", "R:RR", lambda x, y: 0.0 if x <= y else x - y),
        ("fmax", "R:RR", max),
        ("fmin", "R:RR", min),
        ("fma", "R:RRR", real_maths.fma),
        ("powi", "R:Ri", operator.pow),
        ("ldexp", "R:Ri", math.ldexp),
        ("scalbn", "R:Ri", math.ldexp),
        ("frexp", "Ri:R", math.frexp),
        ("modf", "RR:R", math.modf),
        ("logb", "R:R", extra.logb),
        ("ilogb", "i:R", lambda x: extra.logb(x) if x == x else -math.inf),
        ("remquo", "Ri:RR", extra.remquo),
    ):
        _both(name, signature, function)
    _define("fast_fdividef", "f:ff", operator.truediv)
    _define_fast("fdivide", 2, FUNCTIONS["fast_fdividef"])
    _define_fast("pow", 2, FUNCTIONS["powf"])
    for name in "cos exp10 exp log10 log2 log sin tan".split():
        _define_fast(name, 1, FUNCTIONS[f"{name}f"])
    fast_sin, fast_cos = FUNCTIONS["fast_sinf"], FUNCTIONS["fast_cosf"]
    _define("fast_sincosf", "ff:f", lambda x: (fast_sin(x), fast_cos(x)))
    for name, test in (("isinf", math.isinf), ("isnan", math.isnan), ("signbit", np.signbit)):
        _define(f"{name}d", "i:d", test)
        _define(f"{name}f", "i:f", test)
    _define("isfinited", "i:d", math.isfinite)
    _define("finitef", "i:f", math.isfinite)
    _define("saturatef", "f:f", lambda x: min(max(x, 0.0), 1.0))


def _define_roundings() -> None:
    for name, count, function in (
        ("add", 2, operator.add),
        ("sub", 2, operator.sub),
        ("mul", 2, operator.mul),
        ("div", 2, operator.truediv),
        ("rcp", 1, lambda x: type(x)(1) / x),
        ("sqrt", 1, math.sqrt),
    ):
        for real in "fd":
            _define(f"{real}{name}_rn", f"{real}:{real * count}", function)
    FUNCTIONS.update(fma_rn=FUNCTIONS["fma"], fmaf_rn=FUNCTIONS["fmaf"])
    _define("frsqrt_rn", "f:f", lambda x: 1 / math.sqrt(np.float64(x)))
    integers = {"int": "i", "uint": "u", "ll": "l", "ull": "w"}
    for real in ("float", "double"):
        for integer, letter in integers.items():
            _define(f"{integer}2{real}_rn", f"{real[0]}:{letter}", operator.pos)
            for mode, whole in _WHOLE.items():
                _define(f"{real}2{integer}_r{mode}", f"{letter}:{real[0]}", whole)
    _define("double2float_rn", "f:d", operator.pos)
    for mode in "duz":
        _define_directed(mode, integers)


def _define_directed(mode: str, integers: dict[str, str]) -> None:
    for real in "fd":
        for name, count, function in (
            (f"{real}add", 2, directed.add),
            (f"{real}sub", 2, directed.subtract),
            (f"{real}mul", 2, directed.multiply),
            (f"{real}div", 2, directed.divide),
            (f"{real}rcp", 1, directed.reciprocal),
            (f"{real}sqrt", 1, directed.square_root),
            ("fmaf" if real == "f" else "fma", 3, directed.multiply_add),
        ):
            _define(f"{name}_r{mode}", f"{real}:{real * count}", function, mode)
    _define(f"frsqrt_r{mode}", "f:f", directed.reciprocal_root, mode)
    for real in ("float", "double"):
        for source, letter in (integers | {"double": "d"}).items():
            if source != real:
                name, signature = f"{source}2{real}_r{mode}", f"{real[0]}:{letter}"
                _define(name, signature, directed.convert, mode, _TYPES[real[0]])


def _define_integers() -> None:
    for name, signature, function in (
        ("abs", "i:i", abs),
        ("llabs", "l:l", abs),
        ("brev", "u:u", bits.brev),
        ("brevll", "w:w", bits.brev),
        ("byte_perm", "u:uuu", extra.byte_perm),
        ("mul24", "i:ii", lambda x, y: (x << 40 >> 40) * (y << 40 >> 40)),
        ("umul24", "u:uu", lambda x, y: (x & 0xFFFFFF) * (y & 0xFFFFFF)),
        ("mul64hi", "l:ll", extra.signed_high_product),
        ("umul64hi", "w:ww", extra.high_product),
        ("int_as_float", "f:i", lambda x: x.view(np.float32)),
        ("float_as_int", "i:f", lambda x: x.view(np.int32)),
        ("longlong_as_double", "d:l", lambda x: x.view(np.float64)),
        ("double_as_longlong", "l:d", lambda x: x.view(np.int64)),
        ("double2loint", "i:d", lambda x: x.view(np.int64)),
        ("double2hiint", "i:d", lambda x: x.view(np.int64) >> 32),
        ("hiloint2double", "d:iu", lambda high, low: (high << 32 | low).view(np.float64)),
        ("float2half_rn", "s:f", lambda x: float16(x).view(np.int16)),
        ("half2float", "f:s", lambda x: x.view(float16)),
    ):
        _define(name, signature, function)
    for count in (bits.clz, bits.ffs, bits.popc):
        _define(count.__name__, "i:i", count)
        _define(f"{count.__name__}ll", "i:l", count)
    for prefix, letter in (("", "i"), ("u", "u"), ("ll", "l"), ("ull", "w")):
        for extreme in (min, max):
            _define(prefix + extreme.__name__, f"{letter}:{letter * 2}", extreme)
    for prefix, n in (("", "i"), ("u", "u")):
        _define(f"{prefix}hadd", f"{n}:{n}{n}", lambda x, y: x + y >> 1)
        _define(f"{prefix}rhadd", f"{n}:{n}{n}", lambda x, y: x + y + 1 >> 1)
        _define(f"{prefix}mulhi", f"{n}:{n}{n}", lambda x, y: x * y >> 32)
        _define(f"{prefix}sad", f"{n}:{n}{n}u", lambda x, y, z: max(x, y) - min(x, y) + z)


_define_reals()
_define_roundings()
_define_integers()
