"""Functions of numbers that are not ufuncs. Some go over arrays if they are given an output."""

from __future__ import annotations

import cmath
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.language import types as t
from lanewise.language.context import Context
from lanewise.language.dtypes.bits import selp
from lanewise.language.dtypes.halves import HalfType
from lanewise.language.ndarray.routines.operands import is_given, routine
from lanewise.language.ndarray.ufuncs import over_arrays
from lanewise.language.registry import Intrinsic, Rule
from lanewise.language.types import ArrayType, ElementType, TupleType
from lanewise.language.values import NONE, Value, integer, number


def _into(ctx: Context, function: Any, inputs: list[Value], out: Value) -> Value:
    if not is_given(out):
        raise CompileError(
            f"np.{function.__name__} of an array needs `out=`, because a kernel cannot allocate"
        )
    return over_arrays(ctx, function, inputs, [out])


def _has_arrays(*values: Value) -> bool:
    return any(isinstance(value.type, (ArrayType, TupleType)) for value in values)


def round_(ctx: Context, a: Value, decimals: Value = NONE, out: Value = NONE) -> Value:
    if _has_arrays(a, out):
        return _into(ctx, np.round, [a, decimals], out)
    a = ctx.present(a)
    if isinstance(a.type, ElementType) and a.type.dtype.kind == "c":
        parts = (round_(ctx, number(part), decimals) for part in a.parts)
        return Value(a.type, [part.scalar for part in parts])
    if a.type.promoted:
        return ctx.convert(round_(ctx, ctx.convert(a, a.type.promoted), decimals), a.type)
    is_float = a.scalar.type.is_float
    if not is_given(decimals):
        return ctx.apply(np.rint, a) if is_float else a
    rounded = ctx.convert(ctx.apply(round, a, decimals), a.type)
    # That went by way of a float64, which would change a large integer.
    return rounded if is_float else ctx.select(ctx.b.op("lt", decimals.scalar, 0), rounded, a)


around = round_


def clip(
    ctx: Context,
    a: Value,
    a_min: Value = NONE,
    a_max: Value = NONE,
    out: Value = NONE,
    *,
    min: Value | None = None,
    max: Value | None = None,
) -> Value:
    bounds = [min or a_min, max or a_max]
    if _has_arrays(a, *bounds, out):
        return _into(ctx, np.clip, [a, *bounds], out)
    for limit, bound in zip((np.maximum, np.minimum), bounds, strict=True):
        a = ctx.apply(limit, a, bound) if is_given(bound) else a
    return a


def _with_output(function: Callable[[Any], Any]) -> Rule:
    def rule(ctx: Context, x: Value, out: Value = NONE) -> Value:
        return _into(ctx, function, [x], out) if _has_arrays(x, out) else ctx.call(function, x)

    return rule


@_with_output
def fix(x: Any) -> Any:
    return np.trunc(x)


@_with_output
def isposinf(x: Any) -> Any:
    return x == math.inf


@_with_output
def isneginf(x: Any) -> Any:
    return x == -math.inf


@routine()
def where(condition: Any, x: Any, y: Any) -> Any:
    return selp(condition, x, y)


@routine()
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    wide = b * np.float32(1)  # So that integers do not wrap round.
    gap = abs(a - wide)
    is_near = (gap <= type(gap)(atol) + type(gap)(rtol) * abs(wide)) & np.isfinite(wide)
    return is_near | (a == b) | (bool(equal_nan) & (a != a) & (b != b))


@routine()
def iscomplex(x: Any) -> Any:
    return x.imag != 0


@routine()
def isreal(x: Any) -> Any:
    return x.imag == 0


@routine()
def angle(z: Any, deg: Any = False) -> Any:
    radians = cmath.phase(z)
    return math.degrees(radians) if deg else radians


@routine()
def sinc(x: Any) -> Any:
    kind = np.float64 if isinstance(x, (np.integer, np.bool_)) else type(x / np.float32(1))
    turn = kind(math.pi) * x
    return kind(1) if x == 0 else np.sin(turn) / turn


@Intrinsic
def _greatest(ctx: Context, x: Value) -> Value:
    """The greatest finite number of a float's type."""
    if isinstance(x.type, HalfType):
        return Value(x.type, [ir.const(ir.U16, x.type.infinity - 1)])
    return ctx.constant(np.finfo(t.NUMBERS[x.scalar.type].dtype).max)


def _finite_real(x: Any, nan: Any, posinf: Any, neginf: Any) -> Any:
    if x == math.inf:
        return _greatest(x) if posinf is None else type(x)(posinf)
    if x == -math.inf:
        return -_greatest(x) if neginf is None else type(x)(neginf)
    return x if x == x else type(x)(nan)


def _finite(x: Any, *stand_ins: Any) -> Any:
    if isinstance(x, np.complexfloating):
        return complex(_finite_real(x.real, *stand_ins), _finite_real(x.imag, *stand_ins))
    return x if isinstance(x, (np.integer, np.bool_)) else _finite_real(x, *stand_ins)


def nan_to_num(
    ctx: Context,
    x: Value,
    copy: Value = NONE,
    nan: Value = NONE,
    posinf: Value = NONE,
    neginf: Value = NONE,
) -> Value:
    inputs = [x, nan if is_given(nan) else integer(0), posinf, neginf]
    if not _has_arrays(x):
        return ctx.call(_finite, *inputs)
    if not is_given(copy) or copy.known("`copy`"):
        raise CompileError("np.nan_to_num of an array needs copy=False: a kernel cannot allocate")
    return over_arrays(ctx, _finite, inputs, [x])
