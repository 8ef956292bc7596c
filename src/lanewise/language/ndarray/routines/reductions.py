"""Reductions of arrays, tuples and numbers."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise.errors import CompileError
from lanewise.language import types as t
from lanewise.language.context import Context
from lanewise.language.dtypes.numbers import widened
from lanewise.language.ndarray.arrays import View
from lanewise.language.ndarray.overlap import require_same_or_apart
from lanewise.language.ndarray.routines.operands import (
    as_array,
    checked_axis,
    first_element,
    is_given,
    known_axes,
    prepare_output,
    refuse,
    require_shape,
    routine,
)
from lanewise.language.ndarray.traversal import fold
from lanewise.language.python.statics import known_element_type
from lanewise.language.registry import Intrinsic, Rule
from lanewise.language.types import NumberType, Type
from lanewise.language.values import NONE, Value, make_tuple, number, static, zero

_NOT_REAL = ("c", "m", "M")  # Kinds of dtype for which `min` and `max` do not skip NaN or NaT.


def reduction(positional: str) -> Callable[[Callable[..., Any]], Rule]:
    """Makes a rule of a device function of a whole array, and gives it `axis` and `out`.

    `positional` names NumPy's parameters after the array, in order.
    """

    def decorate(function: Callable[..., Any]) -> Rule:
        def rule(ctx: Context, a: Value, *args: Value, **kwargs: Value) -> Any:
            named = dict(zip(positional.split(), args, strict=False))
            if len(named | kwargs) != len(args) + len(kwargs):
                return NotImplemented
            named |= kwargs
            axis, out = named.pop("axis", NONE), named.pop("out", NONE)
            try:
                bound = inspect.signature(function).bind(as_array(ctx, a), **named)
            except TypeError:
                return NotImplemented
            bound.apply_defaults()
            array, *rest = (v if isinstance(v, Value) else ctx.constant(v) for v in bound.args)
            return _reduce(ctx, function, array, axis, out, rest)

        return rule

    return decorate


def _reduce(
    ctx: Context, function: Any, array: Value, axis: Value, out: Value, rest: list[Value]
) -> Value:
    ndim = View(array).type.ndim
    axes = sorted(known_axes(ctx, axis, ndim)) if is_given(axis) else list(range(ndim))
    kept = [n for n in range(ndim) if n not in axes]
    if not is_given(out):
        if kept:
            raise CompileError(
                f"along an axis of {array}, `{function.__name__.rstrip('_')}` gives an array, "
                "which a kernel cannot allocate; pass `out=`, or reduce one row at a time"
            )
        return ctx.call(function, array, *rest)
    array = ctx.apply(np.transpose, array, ctx.constant((*kept, *axes)))
    ctx.apply(prepare_output, out, make_tuple(map(number, View(array).shape[: len(kept)])), array)
    ctx.call(_reduce_into, out, static(function), array, *rest)
    return out


def _reduce_into(out: Any, function: Any, array: Any, *rest: Any) -> None:
    for position in range(out.size):
        index = np.unravel_index(position, out.shape)
        out[index] = function(array[index + (...,)], *rest)  # noqa: RUF005


def _sum_type(array: Value, dtype: Value) -> Type:
    element = View(array).type.dtype
    if is_given(dtype):
        return known_element_type(dtype)
    if isinstance(element, NumberType):
        return t.NUMBERS[widened(element.scalar)]
    return element.promoted or element


@Intrinsic
def _zero(ctx: Context, array: Value, dtype: Value) -> Value:
    """The start of a sum. Integers are added in 64 bits, and halves in float32."""
    return zero(_sum_type(array, dtype))


@Intrinsic
def real_zero(ctx: Context, array: Value, dtype: Value = NONE) -> Value:
    """The start of a sum that will be divided. Integers are added in float64."""
    type = _sum_type(array, dtype)
    return zero(t.float64 if type in (t.int64, t.uint64) and not is_given(dtype) else type)


def _add(total: Any, item: Any) -> Any:
    return type(total)(total + type(total)(item))


def _multiply(product: Any, item: Any) -> Any:
    return type(product)(product * type(product)(item))


@reduction("axis dtype out")
def sum_(a: Any, dtype: Any = None, initial: Any = None) -> Any:
    start = _zero(a, dtype)
    return fold(_add, start if initial is None else type(start)(initial), a)


@reduction("axis dtype out")
def prod(a: Any, dtype: Any = None, initial: Any = 1) -> Any:
    return fold(_multiply, type(_zero(a, dtype))(initial), a)


def _add_unless_nan(total: Any, item: Any) -> Any:
    return _add(total, item) if item == item else total


def _multiply_unless_nan(product: Any, item: Any) -> Any:
    return _multiply(product, item) if item == item else product


@reduction("axis dtype out")
def nansum(a: Any, dtype: Any = None) -> Any:
    return fold(_add_unless_nan, _zero(a, dtype), a)


@reduction("axis dtype out")
def nanprod(a: Any, dtype: Any = None) -> Any:
    return fold(_multiply_unless_nan, type(_zero(a, dtype))(1), a)


def is_less(a: Any, b: Any) -> Any:
    return np.less(a, b) if isinstance(a, np.complexfloating) else a < b


def _is_greater(a: Any, b: Any) -> Any:
    return is_less(b, a)


def _start(a: Any, initial: Any = None) -> Any:
    if initial is not None:
        return a.dtype.type(initial)
    if a.size == 0:
        raise ValueError("an empty array has no minimum or maximum")
    return first_element(a)


@reduction("axis out")
def min_(a: Any, initial: Any = None) -> Any:
    return fold(lambda best, x: x if is_less(x, best) or x != x else best, _start(a, initial), a)


@reduction("axis out")
def max_(a: Any, initial: Any = None) -> Any:
    return fold(lambda best, x: x if is_less(best, x) or x != x else best, _start(a, initial), a)


amin, amax = min_, max_


@reduction("axis out")
def nanmin(a: Any) -> Any:
    return fold(np.fmin if a.dtype.kind in _NOT_REAL else min, _start(a), a)


@reduction("axis out")
def nanmax(a: Any) -> Any:
    return fold(np.fmax if a.dtype.kind in _NOT_REAL else max, _start(a), a)


@reduction("axis out")
def ptp(a: Any) -> Any:
    return np.subtract(a.max(), a.min())


def _note_extreme(state: Any, item: Any) -> Any:
    """The first NaN wins, as in NumPy."""
    beats, best, position, count = state
    if best == best and (item != item or beats(item, best)):
        best, position = item, count
    return beats, best, position, count + 1


@reduction("axis out")
def argmin(a: Any) -> Any:
    return fold(_note_extreme, (is_less, _start(a), 0, 0), a)[2]


@reduction("axis out")
def argmax(a: Any) -> Any:
    return fold(_note_extreme, (_is_greater, _start(a), 0, 0), a)[2]


def _note_extreme_number(state: Any, item: Any) -> Any:
    beats, best, position, count = state
    if item == item and (best != best or beats(item, best)):
        best, position = item, count
    return beats, best, position, count + 1


def _position_among_numbers(beats: Any, a: Any) -> Any:
    _, best, position, _ = fold(_note_extreme_number, (beats, _start(a), 0, 0), a)
    if best != best:
        raise ValueError("the array holds only NaN")
    return position


@reduction("axis out")
def nanargmin(a: Any) -> Any:
    return _position_among_numbers(is_less, a)


@reduction("axis out")
def nanargmax(a: Any) -> Any:
    return _position_among_numbers(_is_greater, a)


@reduction("axis out")
def any_(a: Any) -> Any:
    return fold(lambda found, item: found | bool(item), False, a)


@reduction("axis out")
def all_(a: Any) -> Any:
    return fold(lambda so_far, item: so_far & bool(item), True, a)


@reduction("axis")
def count_nonzero(a: Any) -> Any:
    return fold(lambda count, item: count + bool(item), 0, a)


def count_numbers(a: Any) -> Any:
    """How many elements are not NaN."""
    return fold(lambda count, item: count + (item == item), 0, a)


@reduction("axis dtype out")
def mean(a: Any, dtype: Any = None) -> Any:
    total = fold(_add, real_zero(a, dtype), a)
    return type(total)(total / a.size)


@reduction("axis dtype out")
def nanmean(a: Any, dtype: Any = None) -> Any:
    total = fold(_add_unless_nan, real_zero(a, dtype), a)
    return type(total)(total / count_numbers(a))


def _add_weighted(state: Any, item: Any, weight: Any) -> Any:
    total, weights = state
    return _add(total, type(total)(item) * weight), _add(weights, weight)


@routine("a", "weights")
def average(a: Any, axis: Any = None, weights: Any = None) -> Any:
    if weights is None:
        return a.mean(axis)
    if weights.ndim != a.ndim or (axis is not None and a.ndim != 1):
        refuse("np.average needs weights of the array's shape, and no `axis`, in kernels")
    if weights.shape != a.shape:
        raise ValueError("the weights differ from the array in shape")
    start = real_zero(a) + real_zero(weights)
    total, weight = fold(_add_weighted, (start, start), a, weights)
    if weight == 0:
        raise ZeroDivisionError("the weights add up to zero")
    return total / weight


def _add_squared_deviation(total: Any, item: Any, centre: Any, skips_nan: Any) -> Any:
    return total if skips_nan and item != item else total + abs(item - centre) ** 2


@reduction("axis dtype out ddof")
def var(a: Any, dtype: Any = None, ddof: Any = 0) -> Any:
    squares = fold(_add_squared_deviation, np.float64(0), a, a.mean(None, dtype), False)
    return squares / max(a.size - ddof, 0)


@reduction("axis dtype out ddof")
def nanvar(a: Any, dtype: Any = None, ddof: Any = 0) -> Any:
    squares = fold(_add_squared_deviation, np.float64(0), a, np.nanmean(a, None, dtype), True)
    freedom = count_numbers(a) - ddof
    return squares / freedom if freedom > 0 else math.nan


@reduction("axis dtype out ddof")
def std(a: Any, dtype: Any = None, ddof: Any = 0) -> Any:
    return math.sqrt(np.var(a, None, dtype, ddof=ddof))


@reduction("axis dtype out ddof")
def nanstd(a: Any, dtype: Any = None, ddof: Any = 0) -> Any:
    return math.sqrt(np.nanvar(a, None, dtype, ddof=ddof))


@routine("array", "wanted")
def contains(array: Any, wanted: Any) -> Any:
    return fold(lambda found, x, y: found | (x == y), False, *np.broadcast_arrays(array, wanted))


@routine("a", "b")
def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    a, b = np.broadcast_arrays(a, b)
    return fold(lambda so_far, *args: so_far & np.isclose(*args), True, a, b, rtol, atol, equal_nan)


def _all_equal(so_far: Any, a: Any, b: Any, equal_nan: Any) -> Any:
    return so_far & ((a == b) | (equal_nan & (a != a) & (b != b)))


@routine("a1", "a2")
def array_equal(a1: Any, a2: Any, equal_nan: Any = False) -> Any:
    if a1.ndim != a2.ndim or a1.shape != a2.shape:
        return False
    return fold(_all_equal, True, a1, a2, bool(equal_nan))


@Intrinsic
def _prepare_scan(ctx: Context, out: Value, a: Value, axis: Value) -> None:
    if not is_given(out):
        raise CompileError("a running sum or product needs `out=`: a kernel cannot allocate")
    if View(a).type.ndim != 1:
        raise CompileError(f"a running sum or product needs a vector, not {a}")
    if is_given(axis):
        checked_axis(ctx, axis, 1)
    View(out).require_writable()
    require_shape(ctx, out, View(a).shape, "the output has the wrong shape")
    require_same_or_apart(ctx, View(out), View(a))


def _scan(combine: Any, start: Any, a: Any, axis: Any, dtype: Any, out: Any) -> Any:
    _prepare_scan(out, a, axis)
    total = type(_zero(a, dtype) + _zero(out, dtype) if dtype is None else _zero(a, dtype))(start)
    for i in range(len(a)):
        out[i] = total = combine(total, a[i])
    return out


@routine("a", "out")
def cumsum(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    return _scan(_add, 0, a, axis, dtype, out)


@routine("a", "out")
def cumprod(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    return _scan(_multiply, 1, a, axis, dtype, out)
