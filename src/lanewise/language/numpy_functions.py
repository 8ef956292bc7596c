"""NumPy's functions of numbers. The ufuncs themselves are loaded when a kernel first calls one."""

from __future__ import annotations

import operator
from functools import partial
from typing import Any

import numpy as np

from lanewise.errors import CompileError
from lanewise.language import registry
from lanewise.language.arrays import ARRAY
from lanewise.language.context import Context
from lanewise.language.numbers import ONE_NUMBER
from lanewise.language.registry import deferred, overload
from lanewise.language.types import Type
from lanewise.language.values import Value

for _ufunc in {thing for thing in vars(np).values() if isinstance(thing, np.ufunc)}:
    if not _ufunc.signature:  # Last, so that a rule for particular types goes first.
        registry.CALLS.setdefault(_ufunc, []).append(((), deferred("ufuncs", "call", _ufunc)))


def _refuse_expression(ufunc: np.ufunc, ctx: Context, left: Value, right: Value) -> None:
    raise CompileError(
        "a kernel cannot allocate the result of arithmetic on whole arrays; "
        f"write a loop, or np.{ufunc.__name__}(a, b, out)"
    )


for _operator, _ufunc in {
    operator.iadd: np.add,
    operator.isub: np.subtract,
    operator.imul: np.multiply,
    operator.itruediv: np.divide,
    operator.ifloordiv: np.floor_divide,
    operator.imod: np.remainder,
    operator.ipow: np.power,
    operator.iand: np.bitwise_and,
    operator.ior: np.bitwise_or,
    operator.ixor: np.bitwise_xor,
    operator.ilshift: np.left_shift,
    operator.irshift: np.right_shift,
}.items():
    overload(_operator, on=ARRAY)(deferred("ufuncs", "in_place", _ufunc))
    _plain = getattr(operator, f"__{_operator.__name__[1:]}__")
    for _pattern in (ARRAY, (Type, *ARRAY)):
        overload(_plain, on=_pattern)(partial(_refuse_expression, _ufunc))


@overload(np.round, np.around, on=ONE_NUMBER)
def _round(ctx: Context, a: Value, decimals: Value | None = None) -> Value:
    is_float = a.scalar.type.is_float
    if decimals is None:
        return ctx.apply(np.rint, a) if is_float else a
    rounded = ctx.convert(ctx.apply(round, a, decimals), a.type)
    # That went by way of a float64, which would change a large integer.
    return rounded if is_float else ctx.select(ctx.b.op("lt", decimals.scalar, 0), rounded, a)


@overload(np.clip, on=ONE_NUMBER)
def _clip(ctx: Context, a: Value, a_min: Value, a_max: Value) -> Any:
    for limit, bound in ((np.maximum, a_min), (np.minimum, a_max)):
        a = ctx.apply(limit, a, bound) if bound.parts else a
    return a
