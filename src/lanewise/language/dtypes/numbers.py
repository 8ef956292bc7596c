"""Operators and casts of bools, integers and floats, by Numba's typing rules."""

from __future__ import annotations

import math
import operator
from functools import partial
from typing import Any

import numpy as np

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.language import literals
from lanewise.language.context import Context, method
from lanewise.language.registry import as_constant, attribute, conversion, overload
from lanewise.language.types import NumberType, element_type, none
from lanewise.language.values import Value, make_tuple, number, zero

ONE_NUMBER, TWO_NUMBERS = (NumberType,), (NumberType, NumberType)
_FITS_FLOAT32 = {ir.BOOL, ir.I8, ir.I16, ir.U8, ir.F32}
_MAX_UNROLLED_POWER = 1 << 16
_MULTIPLIED_POWERS = (0.5, 1, 1.5, 2, 2.5, 3, 3.5, 4)  # Of floats, and their negatives.


def _literal(ctx: Context, x: ir.Value) -> Value:
    return literals.as_literal(number(x)) if ctx.has_weak_literals else number(x)


@as_constant.register(int)
def _integer_constant(value: int, ctx: Context) -> Value:
    for type in (ir.BOOL,) if isinstance(value, bool) else (ir.I64, ir.U64):
        if type.min <= value <= type.max:
            return _literal(ctx, ir.const(type, value))
    raise CompileError(f"the integer {value} does not fit in 64 bits")


@as_constant.register(float)
def _float_constant(value: float, ctx: Context) -> Value:
    return _literal(ctx, ir.const(ir.F64, float(value)))


@as_constant.register(np.generic)
def _numpy_constant(value: np.generic, ctx: Context) -> Value:
    try:
        type = element_type(value.dtype)
    except TypeError as error:
        raise CompileError(str(error)) from None
    return Value(type, map(ir.const, type.leaves, type.numbers(value)))


@conversion(NumberType, NumberType)
def _cast(ctx: Context, value: Value, wanted: NumberType) -> Value:
    return number(ctx.b.cast(value.scalar, wanted.scalar))


def widened(type: ir.Type) -> ir.Type:
    if type.is_float:
        return type
    return ir.U64 if type.is_integer and not type.signed else ir.I64


def arithmetic_type(*types: ir.Type) -> ir.Type:
    """The type in which a binary operation is done."""
    if any(type.is_float for type in types):
        return ir.F32 if _FITS_FLOAT32.issuperset(types) else ir.F64
    return ir.U64 if all(widened(type) is ir.U64 for type in types) else ir.I64


def float_type(*types: ir.Type) -> ir.Type:
    return ir.F32 if arithmetic_type(*types) is ir.F32 else ir.F64


def as_floats(ctx: Context, *values: Value) -> list[ir.Value]:
    type = float_type(*(value.scalar.type for value in values))
    return [ctx.b.cast(value.scalar, type) for value in values]


def _operands(ctx: Context, left: Value, right: Value) -> tuple[ir.Value, ir.Value]:
    type = arithmetic_type(left.scalar.type, right.scalar.type)
    return ctx.b.cast(left.scalar, type), ctx.b.cast(right.scalar, type)


def _arithmetic(name: str, ctx: Context, left: Value, right: Value) -> Value:
    return number(ctx.b.op(name, *_operands(ctx, left, right)))


def _bitwise(name: str, ctx: Context, left: Value, right: Value) -> Any:
    if left.scalar.type is right.scalar.type is ir.BOOL:
        return number(ctx.b.op(name, left.scalar, right.scalar))
    if left.scalar.type.is_float or right.scalar.type.is_float:
        return NotImplemented
    return _arithmetic(name, ctx, left, right)


def _shift(name: str, ctx: Context, left: Value, right: Value) -> Any:
    type = widened(left.scalar.type)
    if type.is_float or right.scalar.type.is_float:
        return NotImplemented
    return number(ctx.b.op(name, ctx.b.cast(left.scalar, type), ctx.b.cast(right.scalar, type)))


def _compare(name: str, swap: bool, ctx: Context, left: Value, right: Value) -> Value:
    b = ctx.b
    x, y = (right, left) if swap else (left, right)
    result = b.op(name, *_operands(ctx, x, y))
    types = (x.scalar.type, y.scalar.type)
    if ir.U64 in types and arithmetic_type(*types) is ir.I64:
        # The unsigned side was read as signed. If that changed it, it is the greater one.
        unsigned = x if types[0] is ir.U64 else y
        huge = b.op("lt", b.cast(unsigned.scalar, ir.I64), 0)
        answer = name == "ne" or (name != "eq" and unsigned is y)
        result = b.op("select", huge, ir.const(ir.BOOL, answer), result)
    return number(result)


for _rule, _names in (
    (_arithmetic, {operator.add: "add", operator.sub: "sub", operator.mul: "mul"}),
    (_bitwise, {operator.and_: "and", operator.or_: "or", operator.xor: "xor"}),
    (_shift, {operator.lshift: "shl", operator.rshift: "shr"}),
):
    for _operator, _name in _names.items():
        overload(_operator, on=TWO_NUMBERS)(partial(_rule, _name))
for _name in ("eq", "ne", "lt", "le"):
    overload(getattr(operator, _name), on=TWO_NUMBERS)(partial(_compare, _name, False))
overload(operator.gt, on=TWO_NUMBERS)(partial(_compare, "lt", True))
overload(operator.ge, on=TWO_NUMBERS)(partial(_compare, "le", True))


def _check_divisor(ctx: Context, divisor: ir.Value) -> None:
    if ctx.options.debug and not ctx.is_library:  # rsqrt(0) is infinity, say.
        ctx.require(ctx.b.op("ne", divisor, 0), ZeroDivisionError, "division by zero")


@overload(operator.truediv, on=TWO_NUMBERS)
def _divide(ctx: Context, left: Value, right: Value) -> Value:
    x, y = as_floats(ctx, left, right)
    if not (ctx.options.fastmath and x.type is ir.F32):  # Numba's fast division has no check.
        _check_divisor(ctx, y)
    return number(ctx.b.op("div", x, y))


@overload(divmod, on=TWO_NUMBERS)
def _divmod(ctx: Context, left: Value, right: Value) -> Value:
    b = ctx.b
    x, y = _operands(ctx, left, right)
    _check_divisor(ctx, y)
    if not x.type.is_float:
        return make_tuple(number(b.op(name, x, y)) for name in ("floordiv", "mod"))
    # fmod is exact, so the division below is of a whole multiple, up to rounding.
    rest = b.op("fmod", x, y)
    overshot = b.op("and", b.op("ne", rest, 0), b.op("xor", b.op("lt", rest, 0), b.op("lt", y, 0)))
    quotient = b.op("div", b.op("sub", x, rest), y)
    quotient = b.op("select", overshot, b.op("sub", quotient, 1), quotient)
    whole = b.op("floor", quotient)
    whole = b.op(
        "select", b.op("lt", 0.5, b.op("sub", quotient, whole)), b.op("add", whole, 1), whole
    )
    plain = b.op("div", x, y)
    whole = b.op("select", b.op("eq", y, 0), plain, b.op("copysign", whole, plain))
    rest = b.op("copysign", b.op("select", overshot, b.op("add", rest, y), rest), y)
    return make_tuple([number(whole), number(rest)])


overload(operator.floordiv, on=TWO_NUMBERS)(lambda ctx, x, y: _divmod(ctx, x, y).items[0])
overload(operator.mod, on=TWO_NUMBERS)(lambda ctx, x, y: _divmod(ctx, x, y).items[1])


@overload(operator.pow, on=TWO_NUMBERS)
def _power(ctx: Context, base: Value, exponent: Value) -> Value:
    b = ctx.b
    if exponent.scalar.type.is_float:
        return number(float_power(b, *as_floats(ctx, base, exponent)))
    is_float = base.scalar.type.is_float
    x = base.scalar if is_float else _operands(ctx, base, exponent)[0]
    n = b.cast(exponent.scalar, widened(exponent.scalar.type))
    lowest = -_MAX_UNROLLED_POWER if is_float else 0
    if isinstance(n, ir.Const) and lowest <= n.value <= _MAX_UNROLLED_POWER:
        result = _multiplied(b, x, abs(n.value))
        return number(b.op("div", 1, result) if n.value < 0 else result)
    function = _float_to_integer_power if is_float else _integer_power
    return ctx.call(function, number(x), number(n), number(ir.const(x.type, 1)))


def _multiplied(b: ir.Builder, x: ir.Value, count: int) -> ir.Value:
    result: ir.Value = ir.const(x.type, 1)
    for position in range(count.bit_length()):
        x = b.op("mul", x, x) if position else x
        result = b.op("mul", result, x) if count >> position & 1 else result
    return result


def float_power(b: ir.Builder, x: ir.Value, y: ir.Value) -> ir.Value:
    if not isinstance(y, ir.Const) or abs(y.value) not in _MULTIPLIED_POWERS:
        return b.op("pow", x, y)
    count, half = divmod(abs(y.value), 1)
    result = _multiplied(b, b.op("abs", x) if half else x, int(count))
    if half:
        root = b.op("select", b.op("eq", x, -math.inf), math.inf, b.op("abs", b.op("sqrt", x)))
        result = b.op("mul", result, root)
    return b.op("div", 1, result) if y.value < 0 else result


def repeated_squaring(base: Any, count: Any, result: Any) -> Any:
    while count != 0:
        if count & 1:
            result *= base
        count >>= 1
        base *= base
    return result


def _integer_power(base: Any, exponent: Any, one: Any) -> Any:
    if exponent < 0 and base != 1 and base != -1:
        return one - one
    return repeated_squaring(base, np.uint64(abs(exponent)), one)


def _float_to_integer_power(base: Any, exponent: Any, one: Any) -> Any:
    count = np.uint64(abs(exponent))
    if count > _MAX_UNROLLED_POWER:
        return type(base)(math.pow(np.float64(base), np.float64(exponent)))
    result = repeated_squaring(base, count, one)
    return one / result if exponent < 0 else result


@overload(operator.neg, on=ONE_NUMBER)
def _negate(ctx: Context, value: Value) -> Value:
    x = value.scalar
    x = ctx.b.cast(x, ir.I64) if x.type is ir.BOOL else x
    return number(ctx.b.cast(ctx.b.op("neg", x), widened(x.type)))


@overload(operator.pos, on=ONE_NUMBER)
def _plus(ctx: Context, value: Value) -> Value:
    return number(ctx.b.cast(value.scalar, widened(value.scalar.type)))


@overload(operator.invert, on=ONE_NUMBER)
def _invert(ctx: Context, value: Value) -> Any:
    x = value.scalar
    if x.type.is_float:
        return NotImplemented
    return number(ctx.b.cast(ctx.b.op("not", x), x.type if x.type is ir.BOOL else widened(x.type)))


@overload(abs, on=ONE_NUMBER)
def _abs(ctx: Context, value: Value) -> Value:
    x = ctx.b.cast(value.scalar, ir.I8) if value.scalar.type is ir.BOOL else value.scalar
    return number(ctx.b.op("abs", x)) if x.type.is_float or x.type.signed else value


def _extreme(name: str, ctx: Context, first: Value, second: Value) -> Value:
    x, y = (value.scalar for value in ctx.unified([first, second], "the arguments"))
    return number(ctx.b.op({"min": "and", "max": "or"}[name] if x.type is ir.BOOL else name, x, y))


overload(min, on=TWO_NUMBERS)(partial(_extreme, "min"))
overload(max, on=TWO_NUMBERS)(partial(_extreme, "max"))


@overload(bool, on=ONE_NUMBER)
def _truth(ctx: Context, value: Value) -> Value:
    return number(ctx.b.cast(value.scalar, ir.BOOL))


@overload(int, on=ONE_NUMBER)
def _int(ctx: Context, value: Value) -> Value:
    return value if value.scalar.type.is_integer else number(ctx.b.cast(value.scalar, ir.I64))


@overload(float, on=ONE_NUMBER)
def _float(ctx: Context, value: Value) -> Value:
    return value if value.scalar.type.is_float else number(ctx.b.cast(value.scalar, ir.F64))


@overload(round, on=ONE_NUMBER)
def _round(ctx: Context, value: Value, ndigits: Value | None = None) -> Value:
    x = value.scalar
    if ndigits is not None and ndigits.type != none:
        if ndigits.scalar.type.is_float:
            raise CompileError(f"a number of digits must be an integer, but {ndigits} is not one")
        rounded = ctx.call(_round_to_digits, number(ctx.b.cast(x, ir.F64)), ndigits)
        return ctx.convert(rounded, value.type) if x.type.is_float else rounded
    return number(ctx.b.cast(ctx.b.op("rint", x) if x.type.is_float else x, ir.I64))


def _round_to_digits(x: Any, digits: Any) -> Any:
    # In two factors, because one could overflow, and 1e22 is the last exact power of ten.
    first = 10.0 ** min(abs(digits), 22)
    second = 10.0 ** min(max(abs(digits) - 22, 0), 308)
    if digits < 0:
        return np.rint(x / first / second) * first * second
    scaled = x * second * first
    return np.rint(scaled) / first / second if abs(scaled) < 2.0**53 else x


attribute(NumberType, "real")(lambda ctx, value: value)
attribute(NumberType, "imag")(lambda ctx, value: zero(value.type))
method(NumberType, "conjugate")(lambda ctx, value: value)
