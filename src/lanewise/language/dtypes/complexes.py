"""Complex numbers, as pairs of floats. Their `cmath` functions are in `math/complex_maths.py`."""

from __future__ import annotations

import math
import operator
from functools import partial
from typing import Any

import numpy as np

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.language import literals
from lanewise.language import types as t
from lanewise.language.context import Context, method
from lanewise.language.dtypes.numbers import float_type, repeated_squaring
from lanewise.language.ndarray.arrays import View, member
from lanewise.language.registry import as_constant, attribute, conversion, overload
from lanewise.language.types import ArrayType, NumberType, Type
from lanewise.language.values import Value, number

_MAX_MULTIPLIED_POWER = 100  # As in CPython.


class ComplexType(t.DtypeType):
    def __init__(self, name: str, underlying_float: NumberType) -> None:
        super().__init__(name)
        self.underlying_float = underlying_float

    @property
    def leaves(self) -> tuple[ir.Type, ...]:
        return self.underlying_float.leaves * 2

    def unify(self, other: Type) -> Type | None:
        other = other.promoted or other
        if isinstance(other, (NumberType, ComplexType)):
            return t.ELEMENTS[np.promote_types(self.dtype, other.dtype)]
        return None


complex64, complex128 = ComplexType("complex64", t.float32), ComplexType("complex128", t.float64)
t.ELEMENTS.update({complex64.dtype: complex64, complex128.dtype: complex128})
COMPLEX, ANY_NUMBER = (ComplexType,), (NumberType, ComplexType)


class _ComplexLiteral(literals.Literal, ComplexType):
    plain = complex128

    def meeting(self, real: Type) -> Type:
        return complex128 if real == t.float64 else complex64


literals.LITERALS[complex128] = _ComplexLiteral("complex128", t.float64)


def _like(z: Value, result: Value) -> Value:
    """What is taken from a literal is one too."""
    return literals.as_literal(result) if isinstance(z.type, literals.Literal) else result


def _pair(real: ir.Value, imag: ir.Value) -> Value:
    return Value(complex64 if real.type is ir.F32 else complex128, (real, imag))


def as_complex(ctx: Context, *values: Value) -> list[Value]:
    """The values, in the type in which a complex operation on them is done."""
    is_single = float_type(*(value.parts[0].type for value in values)) is ir.F32
    return [ctx.convert(value, complex64 if is_single else complex128) for value in values]


@as_constant.register(complex)
def _constant(value: complex, ctx: Context) -> Value:
    z = _pair(ir.const(ir.F64, value.real), ir.const(ir.F64, value.imag))
    return literals.as_literal(z) if ctx.has_weak_literals else z


@conversion(NumberType, ComplexType)
@conversion(ComplexType, ComplexType)
def _to_complex(ctx: Context, value: Value, wanted: ComplexType) -> Value:
    parts = [*value.parts, ir.FALSE][:2]
    return Value(wanted, map(ctx.b.cast, parts, wanted.leaves))


@conversion(ComplexType, NumberType)
def _to_real(ctx: Context, value: Value, wanted: NumberType) -> Value:
    if wanted is t.boolean:
        return ctx.apply(bool, value)
    raise CompileError(f"cannot convert {value} to {wanted}; take its `.real` or its abs()")


@overload(complex, on=(ANY_NUMBER,))
def _construct(ctx: Context, real: Value, imag: Value | None = None) -> Any:
    if imag is None:
        is_single = real.parts[0].type is ir.F32
        return ctx.convert(real, complex64 if is_single else complex128)
    if not isinstance(real.type, NumberType) or not isinstance(imag.type, NumberType):
        return NotImplemented
    type = ir.F32 if real.scalar.type is imag.scalar.type is ir.F32 else ir.F64
    return _pair(ctx.b.cast(real.scalar, type), ctx.b.cast(imag.scalar, type))


def _cast(wanted: ComplexType, ctx: Context, real: Value, imag: Value | None = None) -> Value:
    return ctx.convert(ctx.apply(complex, real, imag) if imag else real, wanted)


for _type in (complex64, complex128):
    overload(_type, _type.dtype.type)(partial(_cast, _type))


@overload(bool, on=COMPLEX)
def _truth(ctx: Context, z: Value) -> Value:
    return number(ctx.b.op("or", *(ctx.b.cast(part, ir.BOOL) for part in z.parts)))


@overload(np.conj, on=COMPLEX)
@method(ComplexType, "conjugate")
def _conjugate(ctx: Context, z: Value) -> Value:
    return _like(z, _pair(z.parts[0], ctx.b.op("neg", z.parts[1])))


attribute(ComplexType, "real")(lambda ctx, z: _like(z, number(z.parts[0])))
attribute(ComplexType, "imag")(lambda ctx, z: _like(z, number(z.parts[1])))
overload(np.real)(lambda ctx, z: ctx.attribute(z, "real"))
overload(np.imag)(lambda ctx, z: ctx.attribute(z, "imag"))
overload(operator.pos, on=COMPLEX)(lambda ctx, z: z)
overload(operator.neg, on=COMPLEX)(lambda ctx, z: _pair(*(ctx.b.op("neg", p) for p in z.parts)))
overload(abs, on=COMPLEX)(lambda ctx, z: number(ctx.b.op("hypot", *z.parts)))


def _component(position: int, ctx: Context, array: Value) -> Any:
    element = View(array).type.dtype
    if isinstance(element, ComplexType):
        part = element.underlying_float
        return member(ctx, array, part, position * part.dtype.itemsize)
    return array if isinstance(element, NumberType) and not position else NotImplemented


attribute(ArrayType, "real")(partial(_component, 0))
attribute(ArrayType, "imag")(partial(_component, 1))


def _each_part(name: str, ctx: Context, z: Value, w: Value) -> list[ir.Value]:
    z, w = as_complex(ctx, z, w)
    return [ctx.b.op(name, *pair) for pair in zip(z.parts, w.parts, strict=True)]


def _multiply(ctx: Context, z: Value, w: Value) -> Value:
    (a, b), (c, d) = (value.parts for value in as_complex(ctx, z, w))
    op = ctx.b.op
    return _pair(
        op("sub", op("mul", a, c), op("mul", b, d)), op("add", op("mul", a, d), op("mul", b, c))
    )


def _divide(ctx: Context, z: Value, w: Value) -> Value:
    """Smith's method, which does not overflow on the way. A divisor of 0 acts as in NumPy."""
    (a, b), (c, d) = (value.parts for value in as_complex(ctx, z, w))
    op, nonzero = ctx.b.op, ctx.truth(w)
    if ctx.options.debug and not ctx.is_library:
        ctx.require(nonzero, ZeroDivisionError, "complex division by zero")
    swap = op("lt", op("abs", c), op("abs", d))
    large, small = op("select", swap, d, c), op("select", swap, c, d)
    ratio = op("select", nonzero, op("div", small, large), 0.0)
    scale = op("select", nonzero, op("add", large, op("mul", small, ratio)), 0.0)
    a_ratio, b_ratio = op("mul", a, ratio), op("mul", b, ratio)
    real = op("select", swap, op("add", a_ratio, b), op("add", a, b_ratio))
    imag = op("select", swap, op("sub", b_ratio, a), op("sub", b, a_ratio))
    return _pair(op("div", real, scale), op("div", imag, scale))


def _power(ctx: Context, base: Value, exponent: Value) -> Value:
    count = exponent.parts[0]
    z, w = as_complex(ctx, base, exponent)
    if isinstance(exponent.type, NumberType) and isinstance(count, ir.Const) and count.value == 2:
        return _multiply(ctx, z, z)
    wide = (ctx.convert(value, complex128) for value in (z, w))
    return ctx.convert(ctx.call(_complex_power, *wide), z.type)


def _complex_power(z: Any, w: Any) -> Any:
    if w.imag == 0 and w.real == math.floor(w.real) and abs(w.real) <= _MAX_MULTIPLIED_POWER:
        result = repeated_squaring(z, int(abs(w.real)), 1 + 0j)
        return 1 / result if w.real < 0 else result
    if z == 0:
        return 0j if w.real > 0 else complex(math.nan, math.nan)
    radius, angle = abs(z), math.atan2(z.imag, z.real)
    length, phase = radius**w.real, angle * w.real
    if w.imag != 0:
        length *= math.exp(-angle * w.imag)
        phase += w.imag * math.log(radius)
    return complex(length * math.cos(phase), length * math.sin(phase))


for _operator, _rule in {
    operator.add: lambda ctx, z, w: _pair(*_each_part("add", ctx, z, w)),
    operator.sub: lambda ctx, z, w: _pair(*_each_part("sub", ctx, z, w)),
    operator.eq: lambda ctx, z, w: number(ctx.b.op("and", *_each_part("eq", ctx, z, w))),
    operator.ne: lambda ctx, z, w: number(ctx.b.op("or", *_each_part("ne", ctx, z, w))),
    operator.mul: _multiply,
    operator.truediv: _divide,
    operator.pow: _power,
    pow: _power,
}.items():
    overload(_operator, on=(ComplexType, ANY_NUMBER))(_rule)
    overload(_operator, on=(NumberType, ComplexType))(_rule)
