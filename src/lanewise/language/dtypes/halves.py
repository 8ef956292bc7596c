"""float16 and bfloat16. A value is its 16 bits; arithmetic is done in float32 and rounded once.

float32 has more than twice their digits, so `+`, `-`, `*`, `/` and `sqrt` are correctly rounded.
"""

from __future__ import annotations

import math
import operator
from functools import partial
from typing import Any

import numpy as np

from lanewise import ir
from lanewise.language import types as t
from lanewise.language.context import Context, method
from lanewise.language.registry import attribute, conversion, overload
from lanewise.language.types import NumberType, Type
from lanewise.language.values import Value, number, zero

_SIGN = 0x8000
_FORMATS = {ir.F32: (23, 127), ir.F64: (52, 1023)}  # Bits of fraction, and the exponent's bias.
_FIT_IN_A_HALF = (t.boolean, t.int8, t.uint8)
_INSTRUCTIONS = {f: f"cuda_half_{f.__name__}" for f in (operator.add, operator.sub, operator.mul)}


class HalfType(t.DtypeType):
    leaves = (ir.U16,)
    promoted = t.float32

    def __init__(self, dtype: Any, fraction_bits: int) -> None:
        super().__init__(dtype)
        self.fraction_bits = fraction_bits
        self.bias = (1 << 14 - fraction_bits) - 1
        self.infinity = 2 * self.bias + 1 << fraction_bits

    def unify(self, other: Type) -> Type | None:
        if other in _FIT_IN_A_HALF:
            return self
        return t.unify(t.float32, other) if isinstance(other, (NumberType, HalfType)) else None


float16 = t.ELEMENTS[np.dtype(np.float16)] = HalfType(np.float16, 10)
HALF = (HalfType,)


def bfloat16(dtype: np.dtype[Any]) -> HalfType:
    """The dtype is that of `ml_dtypes`, which only the user imports."""
    return HalfType(dtype, 7)


BFLOAT16_BITS = bfloat16(np.dtype(np.uint16))  # For what needs only its format.


def widen(b: ir.Builder, half: HalfType, bits: ir.Value) -> ir.Value:
    fraction_bits, bias = _FORMATS[ir.F32]
    bits = b.cast(bits, ir.U32)
    if half.bias == bias:
        return b.op("bitcast", b.op("shl", bits, 16), type=ir.F32)
    size = b.cast(b.op("and", bits, _SIGN - 1), ir.I32)
    rebias = bias - half.bias << fraction_bits
    lift = b.op("select", b.op("lt", size, half.infinity), rebias, 2 * rebias, type=ir.I32)
    normal = b.op("add", b.op("shl", size, fraction_bits - half.fraction_bits), lift)
    subnormal = b.op("mul", b.cast(size, ir.F32), 2.0 ** (1 - half.bias - half.fraction_bits))
    is_subnormal = b.op("lt", size, 1 << half.fraction_bits)
    wide = b.op("select", is_subnormal, b.op("bitcast", subnormal, type=ir.I32), normal)
    sign = b.cast(b.op("shl", b.op("and", bits, _SIGN), 16), ir.I32)
    return b.op("bitcast", b.op("or", wide, sign), type=ir.F32)


def narrow(b: ir.Builder, half: HalfType, x: ir.Value) -> ir.Value:
    """Rounds to nearest, with ties to even."""
    fraction_bits, bias = _FORMATS[x.type]
    dropped = fraction_bits - half.fraction_bits
    bits_of = partial(b.op, "bitcast", type=ir.SIGNED[x.type.bits])
    size = b.op("abs", x)
    bits = bits_of(size)
    odd = b.op("and", b.op("shr", bits, dropped), 1)
    nudge = (1 << dropped - 1) - 1 - (bias - half.bias << fraction_bits)
    result = b.op(
        "min", b.op("shr", b.op("add", b.op("add", bits, nudge), odd), dropped), half.infinity
    )
    if half.bias != bias:
        # Adding a number whose last place is the half's smallest step makes the hardware round.
        step = ir.const(x.type, 2.0 ** (1 - half.bias + dropped))
        subnormal = b.op("sub", bits_of(b.op("add", size, step)), bits_of(step))
        result = b.op("select", b.op("lt", size, 2.0 ** (1 - half.bias)), subnormal, result)
    result = b.op("select", b.op("ne", x, x), half.infinity | 1 << half.fraction_bits - 1, result)
    sign = b.op("and", b.op("shr", bits_of(x), x.type.bits - 16), _SIGN)
    return b.cast(b.op("or", result, sign), ir.U16)


def narrowed(bits: ir.Value) -> tuple[HalfType, ir.Value] | None:
    """The format and the float of which `narrow` has made these bits, if it has."""
    cast = ir.made_by(bits, "cast") if bits.type is ir.U16 else None
    signed = cast and ir.made_by(cast.args[0], "or")
    choice = signed and ir.made_by(signed.args[0], "select")
    is_nan = choice and ir.made_by(choice.args[0], "ne")
    if not choice or not is_nan or not isinstance(nan := choice.args[1], ir.Const):
        return None
    for half in (float16, BFLOAT16_BITS):
        if (
            is_nan.args[0].type.is_float
            and nan.value == half.infinity | 1 << half.fraction_bits - 1
        ):
            return half, is_nan.args[0]
    return None


def updated(b: ir.Builder, kind: str, format: str, old: ir.Value, operand: ir.Value) -> ir.Value:
    """The bits that an atomic of this kind leaves in a half whose dtype is named `format`."""
    half = float16 if format == "float16" else BFLOAT16_BITS
    x, y = widen(b, half, old), widen(b, half, operand)
    if kind in ("add", "sub"):
        return narrow(b, half, b.op(kind, x, y))
    replaces = b.op("lt", y, x) if kind.endswith("min") else b.op("lt", x, y)
    if kind.startswith("nan"):
        replaces = b.op("or", replaces, b.op("ne", x, x))
    return b.op("select", replaces, operand, old)


def _has_instructions(ctx: Context, *operands: ir.Value) -> bool:
    """Constants take the portable way, which folds."""
    return ctx.options.for_cuda and not all(isinstance(each, ir.Const) for each in operands)


@conversion(HalfType, t.ElementType)
def _from_half(ctx: Context, value: Value, wanted: Type) -> Value:
    assert isinstance(value.type, HalfType)
    (bits,) = value.parts
    if value.type is float16 and _has_instructions(ctx, bits):
        return ctx.convert(number(ctx.b.op("cuda_from_half", bits, type=ir.F32)), wanted)
    return ctx.convert(number(widen(ctx.b, value.type, bits)), wanted)


def _fit_in_a_double(b: ir.Builder, x: ir.Value) -> ir.Value:
    """One bit stands for those that a double would round off, so that a half is rounded once."""
    sticky = b.op("and", b.op("or", x, b.op("add", b.op("and", x, 0x7FF), 0x7FF)), ~0x7FF)
    return b.op("select", b.op("lt", b.op("abs", b.cast(x, ir.F32)), 2.0**52), x, sticky)


@conversion(NumberType, HalfType)
def _to_half(ctx: Context, value: Value, wanted: HalfType) -> Value:
    x = value.scalar
    is_exact = x.type is ir.F32 or x.type.bits <= 16 or (wanted is float16 and x.type.is_integer)
    if x.type.is_integer and x.type.bits == 64 and not is_exact:
        x = _fit_in_a_double(ctx.b, x)
    x = ctx.b.cast(x, ir.F32 if is_exact else ir.F64)
    if _has_instructions(ctx, x) and (wanted is float16 or is_exact):
        name = "cuda_to_half" if wanted is float16 else "cuda_to_bfloat"
        return Value(wanted, [ctx.b.op(name, x, type=ir.U16)])
    return Value(wanted, [narrow(ctx.b, wanted, x)])


def in_single_precision(function: Any, ctx: Context, *args: Value) -> Any:
    """Applies `function` and rounds the result, if a half can hold all the arguments."""
    common = t.unify_all([arg.type for arg in args])
    if not isinstance(common, HalfType):
        return NotImplemented
    if common is float16 and function in _INSTRUCTIONS:
        bits = [ctx.convert(arg, common).parts[0] for arg in args]
        if _has_instructions(ctx, *bits):
            return Value(common, [ctx.b.op(_INSTRUCTIONS[function], *bits)])
    result = ctx.try_apply(function, *(ctx.convert(arg, t.float32) for arg in args))
    return ctx.convert(result, common) if result else NotImplemented


for _function in (operator.add, operator.sub, operator.mul, operator.truediv, min, max):
    for _pattern in (HALF, (NumberType, HalfType)):
        overload(_function, on=_pattern)(partial(in_single_precision, _function))
for _name in "sin cos tanh log log2 log10 exp exp2 sqrt floor ceil trunc fabs".split():
    overload(getattr(math, _name), on=HALF)(partial(in_single_precision, getattr(math, _name)))


def _with_sign(name: str, operand: int, ctx: Context, x: Value) -> Value:
    return Value(x.type, [ctx.b.op(name, x.parts[0], operand)])


overload(operator.neg, on=HALF)(partial(_with_sign, "xor", _SIGN))
overload(abs, on=HALF)(partial(_with_sign, "and", _SIGN - 1))
overload(operator.pos, float, on=HALF)(lambda ctx, x: x)
attribute(HalfType, "real")(lambda ctx, x: x)
attribute(HalfType, "imag")(lambda ctx, x: zero(x.type))
method(HalfType, "conjugate")(lambda ctx, x: x)
