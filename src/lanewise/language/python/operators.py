"""`pow` with a modulus, the rest of the `operator` module, and Numba's hints to its compiler."""

from __future__ import annotations

import operator
from functools import reduce
from typing import Any

import numpy as np

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.language.context import Context
from lanewise.language.dtypes.numbers import arithmetic_type
from lanewise.language.python.iteration import unrolled
from lanewise.language.python.statics import at_compile_time
from lanewise.language.types import NumberType, TupleType, none
from lanewise.language.values import NONE, Value, make_tuple, number

_HOMES_OF_HINTS = ("numba.", "lanewise.compat")


def as_integer(ctx: Context, value: Value, /) -> Any:
    return NotImplemented if value.scalar.type.is_float else ctx.apply(int, value)


def power(ctx: Context, base: Value, exp: Value, mod: Value = NONE) -> Value:
    if mod.type == none:
        return ctx.apply(operator.pow, base, exp)
    given = [ctx.present(value) for value in (base, exp, mod)]
    if not all(isinstance(v.type, NumberType) and not v.scalar.type.is_float for v in given):
        raise CompileError("with three arguments, `pow` takes only integers")
    wide = [number(ctx.b.cast(v.scalar, arithmetic_type(v.scalar.type))) for v in given]
    result = ctx.call(_modular_power, *wide)
    is_huge = given[2].scalar.type is ir.U64  # The result lies between 0 and the modulus.
    return result if is_huge else number(ctx.b.cast(result.scalar, ir.I64))


def _modular_power(base: Any, exponent: Any, modulus: Any) -> Any:
    if modulus == 0:
        raise ValueError("the modulus of pow() cannot be 0")
    size = np.uint64(abs(modulus))
    factor = np.uint64(abs(base)) % size
    if base < 0:
        factor = (size - factor) % size
    if exponent < 0:
        factor = _inverse(factor, size)
    result, count = np.uint64(1) % size, np.uint64(abs(exponent))
    while count != 0:
        if count & 1:
            result = _product(result, factor, size)
        factor = _product(factor, factor, size)
        count >>= 1
    return result - size if modulus < 0 and result != 0 else result


def _sum(a: Any, b: Any, modulus: Any) -> Any:
    return a - (modulus - b) if a >= modulus - b else a + b


def _product(a: Any, b: Any, modulus: Any) -> Any:
    if (a | b) >> 32 == 0:
        return a * b % modulus
    result = np.uint64(0)  # The product would overflow, so it is built by doubling.
    while b != 0:
        if b & 1:
            result = _sum(result, a, modulus)
        a = _sum(a, a, modulus)
        b >>= 1
    return result


def _inverse(n: Any, modulus: Any) -> Any:
    """By Euclid's algorithm. The coefficients alternate in sign, so only their sizes are kept."""
    rest, next_rest = modulus, n
    size, next_size = np.uint64(0), np.uint64(1)
    is_negative = True
    while next_rest != 0:
        quotient = rest // next_rest
        rest, next_rest = next_rest, rest - quotient * next_rest
        size, next_size = next_size, size + quotient * next_size
        is_negative = not is_negative
    if rest != 1:
        raise ValueError("the base of pow() has no inverse for this modulus")
    return (modulus - size if is_negative else size) % modulus


def getter(kind: Any, ctx: Context, /, *keys: Value) -> Value:
    return at_compile_time(kind, ctx, *keys)


def call_special(ctx: Context, callee: Value, /, *args: Value, **kwargs: Value) -> Any:
    target = callee.known("")
    if isinstance(target, (operator.itemgetter, operator.attrgetter)):
        return _get(ctx, target, *args) if len(args) == 1 and not kwargs else NotImplemented
    if not str(getattr(target, "__module__", "")).startswith(_HOMES_OF_HINTS):
        return NotImplemented
    name = getattr(target, "__name__", None)
    if name == "prange":  # Outside a parallel function, it is `range`.
        return ctx.apply(range, *args, **kwargs)
    if name == "pndindex":
        return ctx.apply(np.ndindex, *args, **kwargs)
    if name not in ("literally", "literal_unroll"):
        return NotImplemented
    if len(args) + len(kwargs) != 1:
        raise CompileError(f"`{name}` takes one argument")
    (value,) = (*args, *kwargs.values())
    if name == "literally":
        value.known("the argument of `literally`")
    elif isinstance(value.type, TupleType):
        return unrolled(value)
    return value


def _get(ctx: Context, getter: Any, owner: Value) -> Value:
    _, keys = getter.__reduce__()
    if isinstance(getter, operator.itemgetter):
        found = [ctx.apply(operator.getitem, owner, ctx.constant(key)) for key in keys]
    else:
        found = [reduce(ctx.attribute, key.split("."), owner) for key in keys]
    return found[0] if len(found) == 1 else make_tuple(found)
