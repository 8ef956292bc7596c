"""datetime64 and timedelta64: a count of units, with the least int64 as NaT. NumPy picks units."""

from __future__ import annotations

import math
import operator
from functools import partial
from typing import Any

import numpy as np

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.language import types as t
from lanewise.language.context import Context
from lanewise.language.operator_tables import COMPARISONS, UFUNCS
from lanewise.language.registry import conversion, overload
from lanewise.language.types import NumberType, Type
from lanewise.language.values import Value, number, static

_NAT = ir.I64.min
_CALENDAR_UNITS = ("Y", "M")
_EPOCH = 719468  # Days from 1 March of the year 0 to 1 January 1970.


class TimeType(t.DtypeType):
    leaves = (ir.I64,)

    @property
    def unit(self) -> str:
        return np.datetime_data(self.dtype)[0]

    @property
    def span(self) -> np.dtype[Any]:
        """The timedelta64 of the same unit."""
        return np.dtype(self.dtype.str.replace("M8", "m8"))

    def unify(self, other: Type) -> Type | None:
        if not isinstance(other, TimeType) or other.dtype.kind != self.dtype.kind:
            return None
        try:
            return TimeType(np.promote_types(self.dtype, other.dtype))
        except (TypeError, OverflowError):
            return None


t.ELEMENT_FAMILIES.update(M=TimeType, m=TimeType)
TIME = (TimeType,)


def _unless_nat(ctx: Context, result: ir.Value, instead: float, *operands: Value) -> ir.Value:
    for operand in operands:
        if isinstance(operand.type, TimeType):
            is_nat = ctx.b.op("eq", operand.parts[0], _NAT)
            result = ctx.b.op("select", is_nat, instead, result)
    return result


def _days_before(months: Any) -> Any:
    """From 1970 to the start of a month. Years start in March here, so leap days come last."""
    year, month = divmod(months + 1970 * 12 - 2, 12)
    days_into_year = (153 * month + 2) // 5  # From March on, each five months have 153 days.
    return year * 365 + year // 4 - year // 100 + year // 400 + days_into_year - _EPOCH


def _rescaled(ctx: Context, count: ir.Value, source: np.dtype[Any], target: np.dtype[Any]) -> Any:
    common = np.promote_types(source, target)
    up, down = (int(np.ones((), unit).astype(common).view(np.int64)) for unit in (source, target))
    return ctx.b.op("floordiv", ctx.b.op("mul", count, up), down)


@conversion(TimeType, TimeType)
def _convert(ctx: Context, value: Value, wanted: TimeType) -> Any:
    source, (count,) = value.type, value.parts
    assert isinstance(source, TimeType)
    if source.unit == "generic" and source.dtype.kind == wanted.dtype.kind:
        return Value(wanted, value.parts)
    from_calendar, to_calendar = source.unit in _CALENDAR_UNITS, wanted.unit in _CALENDAR_UNITS
    if not source.unify(wanted) or wanted.unit == "generic" or (to_calendar and not from_calendar):
        return NotImplemented
    span = source.span
    if from_calendar and not to_calendar:
        months = _rescaled(ctx, count, span, np.dtype("m8[M]"))
        count, span = ctx.call(_days_before, number(months)).scalar, np.dtype("m8[D]")
    return Value(wanted, [_unless_nat(ctx, _rescaled(ctx, count, span, wanted.span), _NAT, value)])


@conversion(NumberType, TimeType)
def _from_integer(ctx: Context, value: Value, wanted: TimeType) -> Any:
    if value.scalar.type.is_float:
        return NotImplemented
    return Value(wanted, ctx.convert(value, t.int64).parts)


@conversion(TimeType, NumberType)
def _to_number(ctx: Context, value: Value, wanted: NumberType) -> Value:
    return ctx.convert(number(value.parts[0]), wanted)


def _apply(function: Any, ufunc: np.ufunc, ctx: Context, *args: Value) -> Any:
    if len(args) != ufunc.nin:
        return NotImplemented
    dtypes = [arg.type.dtype for arg in args if isinstance(arg.type, (TimeType, NumberType))]
    try:
        *wanted, result = map(t.element_type, ufunc.resolve_dtypes((*dtypes, None)))
    except TypeError:
        return NotImplemented
    except OverflowError as error:
        raise CompileError(str(error)) from None
    operands = list(map(ctx.convert, args, wanted))
    x = ctx.apply(function, *(number(operand.parts[0]) for operand in operands)).scalar
    if not isinstance(result, TimeType):
        instead = math.nan if x.type.is_float else function is operator.ne
        return number(_unless_nat(ctx, x, instead, *operands))
    b, last = ctx.b, operands[-1].parts[0]
    if function in (operator.truediv, operator.floordiv):  # NumPy cuts both towards zero.
        x = ctx.call(_truncated_quotient, number(operands[0].parts[0]), number(last)).scalar
    if x.type.is_float:
        x = b.op("select", b.op("lt", b.op("abs", x), 2.0**63), b.cast(x, ir.I64), _NAT)
    if function in (operator.truediv, operator.floordiv, operator.mod):
        x = b.op("select", b.op("eq", last, 0), _NAT, x)
    return Value(result, [_unless_nat(ctx, x, _NAT, *operands)])


def _truncated_quotient(count: Any, divisor: Any) -> Any:
    if isinstance(divisor, np.floating):
        return count / divisor
    size = abs(count) // abs(divisor)
    return -size if (count < 0) != (divisor < 0) else size


_ARITHMETIC = [
    getattr(operator, name) for name in "add sub mul truediv floordiv mod neg pos".split()
]
_UFUNCS = {function: UFUNCS[function] for function in (*_ARITHMETIC, *COMPARISONS, abs)}
for _function, _ufunc in (_UFUNCS | {min: np.minimum, max: np.maximum}).items():
    _binary = ((TimeType, (TimeType, NumberType)), (NumberType, TimeType))
    for _pattern in _binary if _ufunc.nin == 2 else (TIME,):
        overload(_function, _ufunc, on=_pattern)(partial(_apply, _function, _ufunc))

overload(np.isnat, np.isnan, on=TIME)(lambda ctx, x: number(ctx.b.op("eq", x.parts[0], _NAT)))
overload(np.isfinite, on=TIME)(lambda ctx, x: number(ctx.b.op("ne", x.parts[0], _NAT)))
overload(np.isinf, on=TIME)(lambda ctx, x: number(ir.FALSE))


@overload(np.sign, on=TIME)
def _sign(ctx: Context, x: Value) -> Value:
    sign = ctx.b.op("max", ctx.b.op("min", x.parts[0], 1), -1)
    return Value(x.type, [_unless_nat(ctx, sign, _NAT, x)])


def _skipping_nat(extreme: Any, a: Any, b: Any) -> Any:
    return b if np.isnat(a) else a if np.isnat(b) else extreme(a, b)


def _of_two(function: Any, leading: tuple[Any, ...], ctx: Context, a: Value, b: Value) -> Value:
    return ctx.call(function, *map(static, leading), a, b)


overload(np.fmin, on=TIME * 2)(partial(_of_two, _skipping_nat, (min,)))
overload(np.fmax, on=TIME * 2)(partial(_of_two, _skipping_nat, (max,)))
overload(divmod, np.divmod, on=TIME * 2)(partial(_of_two, lambda a, b: (a // b, a % b), ()))
