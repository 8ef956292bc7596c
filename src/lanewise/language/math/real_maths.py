"""The `math` module, and NumPy's functions of the same meaning on scalars."""

from __future__ import annotations

import math
import sys
from functools import partial
from typing import Any

import numpy as np

from lanewise import ir
from lanewise.ir.ops import BINARY_MATH, UNARY_MATH
from lanewise.language import literals
from lanewise.language.context import Context
from lanewise.language.dtypes.numbers import ONE_NUMBER, TWO_NUMBERS, as_floats, float_power
from lanewise.language.registry import Intrinsic, overload
from lanewise.language.values import Value, make_tuple, number

_PYTHON_NAMES = {"tgamma": "gamma", "abs": "fabs"}


def _float_op(name: str, ctx: Context, *values: Value) -> Value:
    return number(ctx.b.op(name, *as_floats(ctx, *values)))


def _unary(name: str, ctx: Context, x: Value) -> Value:
    return _float_op(name, ctx, x)


def _binary(name: str, ctx: Context, x: Value, y: Value) -> Value:
    return _float_op(name, ctx, x, y)


for _name in (*UNARY_MATH, "sqrt", "floor", "ceil", "trunc", "abs"):
    overload(getattr(math, _PYTHON_NAMES.get(_name, _name)), on=ONE_NUMBER)(partial(_unary, _name))
for _name in {*BINARY_MATH, "copysign"} - {"pow"}:
    overload(getattr(math, _name), on=TWO_NUMBERS)(partial(_binary, _name))
overload(np.rint, on=ONE_NUMBER)(partial(_unary, "rint"))


@overload(math.pow, on=TWO_NUMBERS)
def _pow(ctx: Context, x: Value, y: Value) -> Value:
    power = float_power(ctx.b, *as_floats(ctx, x, y))
    exponent = y.scalar.type
    narrow = x.scalar.type is ir.F32 and exponent.is_integer and exponent.max <= ir.I32.max
    return number(ctx.b.cast(power, ir.F32) if narrow else power)


@overload(math.log, on=TWO_NUMBERS)
def _log_to_base(ctx: Context, x: Value, base: Value) -> Value:
    return number(ctx.b.op("div", *(ctx.b.op("log", v) for v in as_floats(ctx, x, base))))


def _scale(factor: float, ctx: Context, x: Value) -> Value:
    return number(ctx.b.op("mul", *as_floats(ctx, x), factor))


overload(math.degrees, on=ONE_NUMBER)(partial(_scale, 180 / math.pi))
overload(math.radians, on=ONE_NUMBER)(partial(_scale, math.pi / 180))


def _compare_with_infinity(name: str, ctx: Context, x: Value) -> Value:
    return number(ctx.b.op(name, ctx.b.op("abs", *as_floats(ctx, x)), math.inf))


overload(math.isinf, np.isinf, on=ONE_NUMBER)(partial(_compare_with_infinity, "eq"))
overload(math.isfinite, np.isfinite, on=ONE_NUMBER)(partial(_compare_with_infinity, "lt"))


@overload(math.isnan, np.isnan, on=ONE_NUMBER)
def _isnan(ctx: Context, x: Value) -> Value:
    return number(ctx.b.op("ne", x.scalar, x.scalar))


@overload(math.modf, on=ONE_NUMBER)
def _modf(ctx: Context, value: Value) -> Value:
    b = ctx.b
    (x,) = as_floats(ctx, value)
    whole = b.op("trunc", x)
    fraction = b.op("select", b.op("eq", whole, x), 0.0, b.op("sub", x, whole))
    return make_tuple([number(b.op("copysign", fraction, x)), number(whole)])


@overload(math.frexp, on=ONE_NUMBER)
def _frexp(ctx: Context, value: Value) -> Value:
    (x,) = as_floats(ctx, value)
    fraction, exponent = ctx.call(_split_double, number(ctx.b.cast(x, ir.F64))).items
    return make_tuple([number(ctx.b.cast(fraction.scalar, x.type)), exponent])


@overload(math.ldexp, on=TWO_NUMBERS)
def _ldexp(ctx: Context, value: Value, exponent: Value) -> Value:
    (x,) = as_floats(ctx, value)
    wide = number(ctx.b.cast(x, ir.F64)), number(ctx.b.cast(exponent.scalar, ir.I64))
    return number(ctx.b.cast(ctx.call(_scale_double, *wide).scalar, x.type))


def _split_double(x: Any) -> Any:
    if x == 0 or not math.isfinite(x):
        return x, np.int32(0)
    lift = 64 if abs(x) < 2.0**-1000 else 0
    bits = np.float64(x * _two_to(lift)).view(np.int64)
    exponent = (bits >> 52 & 0x7FF) - 1022
    return np.int64(bits - (exponent << 52)).view(np.float64), np.int32(exponent - lift)


def _scale_double(x: Any, count: Any) -> Any:
    fraction, exponent = _split_double(x)
    total = min(max(min(max(count, -4000), 4000) + exponent, -1100), 1100)
    half = total >> 1  # The first product is exact, so the result is rounded once.
    return fraction * _two_to(half) * _two_to(total - half)


def _two_to(exponent: Any) -> Any:
    return np.int64(exponent + 1023 << 52).view(np.float64)


@Intrinsic
def fma(ctx: Context, a: Value, b: Value, c: Value) -> Value:
    """`a * b + c` with one rounding."""
    return _float_op("fma", ctx, a, b, c)


if sys.version_info >= (3, 13):
    overload(math.fma)(lambda ctx, x, y, z: ctx.apply(fma, x, y, z))
    literals.ARITHMETIC.append(math.fma)


@Intrinsic
def cbrt(ctx: Context, x: Value) -> Value:
    """The cube root."""
    return _float_op("cbrt", ctx, x)


literals.ARITHMETIC += [fma, cbrt]


@overload(math.nextafter, on=TWO_NUMBERS)
def _next_after(ctx: Context, start: Value, target: Value) -> Value:
    return ctx.call(_next_float, *map(number, as_floats(ctx, start, target)))


def _next_float(x: Any, target: Any) -> Any:
    """A function of its own, so that it can have a gradient."""
    return _step_towards(x, target)


@Intrinsic
def _step_towards(ctx: Context, start: Value, target: Value) -> Value:
    b, x, y = ctx.b, start.scalar, target.scalar
    word = ir.SIGNED[x.type.bits]
    outwards = b.op("eq", b.op("lt", x, y), b.op("lt", 0, x))
    bits = b.op("add", b.op("bitcast", x, type=word), b.op("select", outwards, 1, -1, type=word))
    least = b.op("copysign", b.op("bitcast", ir.const(word, 1), type=x.type), y)
    moved = b.op("select", b.op("eq", x, 0), least, b.op("bitcast", bits, type=x.type))
    moved = b.op("select", b.op("or", b.op("eq", x, y), b.op("ne", y, y)), y, moved)
    return number(b.op("select", b.op("ne", x, x), x, moved))


@overload(np.signbit, on=ONE_NUMBER)
def _signbit(ctx: Context, value: Value) -> Value:
    (x,) = as_floats(ctx, value)
    return number(ctx.b.op("lt", ctx.b.op("bitcast", x, type=ir.SIGNED[x.type.bits]), 0))
