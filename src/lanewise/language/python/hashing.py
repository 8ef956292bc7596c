"""`hash`, with the results of a 64-bit CPython. A number hashes to its value modulo a prime."""

from __future__ import annotations

import math
import sys
from typing import Any

import numpy as np

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.language import types as t
from lanewise.language.context import Context, is_static
from lanewise.language.dtypes.complexes import ComplexType
from lanewise.language.values import Value, make_tuple, number

_BITS = 61
_MODULUS = np.uint64(2**_BITS - 1)
_INFINITY, _IMAGINARY = sys.hash_info.inf, sys.hash_info.imag
# The primes of xxHash, by which a tuple mixes its items' hashes.
_PRIME_1, _PRIME_2, _PRIME_5 = map(
    np.uint64, (11400714785074694791, 14029467366897019727, 2870177450012600261)
)


def hash_of(ctx: Context, value: Value, /) -> Any:
    kind = value.type
    if isinstance(kind, t.NumberType):
        x = value.scalar
        if x.type.is_float:
            return ctx.call(_of_float, number(ctx.b.cast(x, ir.F64)))
        return ctx.call(_of_integer, value if x.type is ir.U64 else number(ctx.b.cast(x, ir.I64)))
    if isinstance(kind, ComplexType):
        return ctx.call(_of_complex, value)
    if isinstance(kind, t.TupleType) and not kind.is_list:
        return ctx.call(_of_hashes, make_tuple(ctx.apply(hash, item) for item in value.items))
    if is_static(value, (str, bytes)) or kind == t.none:
        raise CompileError(f"the `hash` of {value} differs between processes, so kernels lack it")
    return NotImplemented


def _never_minus_one(result: Any) -> Any:
    return -2 if result == -1 else result


def _of_integer(n: Any) -> Any:
    size = np.int64(np.uint64(abs(n)) % _MODULUS)
    return _never_minus_one(-size if n < 0 else size)


def _of_float(x: Any) -> Any:
    if math.isnan(x):
        return 0  # Python hashes a NaN's address.
    if math.isinf(x):
        return _INFINITY if x > 0 else -_INFINITY
    fraction, exponent = math.frexp(abs(x))
    digits = np.uint64(fraction * 2.0**53)
    turn = (exponent - 53) % _BITS  # Doubling modulo this prime rotates the bits.
    size = np.int64((digits << turn) & _MODULUS | digits >> (_BITS - turn))
    return _never_minus_one(-size if x < 0 else size)


def _of_complex(z: Any) -> Any:
    return _never_minus_one(hash(z.real) + _IMAGINARY * hash(z.imag))


def _of_hashes(hashes: Any) -> Any:
    state = _PRIME_5
    for each in hashes:
        state += np.uint64(each) * _PRIME_2
        state = (state << 31 | state >> 33) * _PRIME_1
    result = np.int64(state) + (len(hashes) ^ np.int64(_PRIME_5) ^ 3527539)
    return 1546275796 if result == -1 else result
