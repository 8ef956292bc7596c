"""The functions of `math` that are not one operation. Integers have 64 bits."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from lanewise.errors import CompileError
from lanewise.language import types as t
from lanewise.language.context import Context
from lanewise.language.dtypes.numbers import arithmetic_type, widened
from lanewise.language.dtypes.whole_numbers import as_whole
from lanewise.language.ndarray.routines.operands import is_given, refuse, routine
from lanewise.language.ndarray.traversal import fold
from lanewise.language.registry import Rule
from lanewise.language.values import Value, integer

_GREATEST = 2**63 - 1


def _integers(ctx: Context, name: str, values: Sequence[Value]) -> list[Value]:
    whole = [as_whole(ctx, ctx.present(value)) for value in values]
    if wrong := [value for value in whole if value.scalar.type.is_float]:
        raise CompileError(f"math.{name} takes integers, and {wrong[0]} is not one")
    return [ctx.convert(value, t.NUMBERS[widened(value.scalar.type)]) for value in whole]


def _over_magnitudes(ufunc: np.ufunc, start: int, ctx: Context, *integers: Value) -> Value:
    values = _integers(ctx, ufunc.__name__, integers)
    sizes = [ctx.convert(ctx.apply(abs, value), t.uint64) for value in values]
    result = reduce(partial(ctx.apply, ufunc), sizes or [integer(start)])
    return ctx.convert(
        result, t.NUMBERS[arithmetic_type(*(v.scalar.type for v in values or [result]))]
    )


gcd, lcm = partial(_over_magnitudes, np.gcd, 0), partial(_over_magnitudes, np.lcm, 1)


def _of_integers(function: Callable[..., Any]) -> Rule:
    def rule(ctx: Context, *args: Value) -> Value:
        return ctx.call(function, *_integers(ctx, function.__name__, list(filter(is_given, args))))

    return rule


@_of_integers
def isqrt(n: Any) -> Any:
    if n < 0:
        raise ValueError("isqrt() needs a number from 0 up")
    root = np.uint64(min(math.sqrt(np.float64(n)), 2.0**32 - 1))  # At most one too large.
    return np.int64(root) - (root * root > np.uint64(n))


def _checked_product(a: Any, b: Any) -> Any:
    if a > _GREATEST // b:
        raise OverflowError("the result does not fit in 64 bits")
    return a * b


def _as_count(n: Any) -> Any:
    if n < 0:
        raise ValueError("a count cannot be negative")
    if n > _GREATEST:
        raise OverflowError("the count does not fit in an int64")
    return np.int64(n)


@_of_integers
def perm(n: Any, k: Any = None) -> Any:
    n = _as_count(n)
    k = n if k is None else _as_count(k)
    if k > n:
        return 0
    result = 1
    for factor in range(n, n - k, -1):
        result = _checked_product(result, factor)
    return result


@_of_integers
def factorial(n: Any) -> Any:
    return math.perm(n)


@_of_integers
def comb(n: Any, k: Any) -> Any:
    n, k = _as_count(n), _as_count(k)
    if k > n:
        return 0
    result = 1
    for i in range(1, min(k, n - k) + 1):
        common = math.gcd(result, i)  # Dividing first keeps every step within the result.
        result = _checked_product(result // common, (n - i + 1) // (i // common))
    return result


def hypot(ctx: Context, *coordinates: Value) -> Any:
    if len(coordinates) == 2:
        return NotImplemented
    first, *others = coordinates or [integer(0)]
    return reduce(partial(ctx.apply, math.hypot), others, ctx.apply(math.fabs, first))


def _extend(distance: Any, a: Any, b: Any) -> Any:
    return math.hypot(distance, np.float64(a) - np.float64(b))


@routine("p", "q")
def dist(p: Any, q: Any) -> Any:
    if p.ndim != 1 or q.ndim != 1:
        refuse("math.dist takes two tuples or vectors")
    if len(p) != len(q):
        raise ValueError("the points differ in their number of coordinates")
    return fold(_extend, np.float64(0), p, q)


@routine()
def isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    if rel_tol < 0 or abs_tol < 0:
        raise ValueError("a tolerance cannot be negative")
    a, b = a * np.float64(1), b * np.float64(1)
    is_near = abs(a - b) <= max(rel_tol * max(abs(a), abs(b)), abs_tol)
    return (a == b) | (is_near & np.isfinite(a) & np.isfinite(b))


@routine()
def ulp(x: Any) -> Any:
    size = math.fabs(x)
    step = np.spacing(size)
    if math.isinf(step):
        return size - np.nextafter(size, type(size)(0))
    return step if math.isfinite(size) else size
