"""NumPy's ufuncs: on numbers, and on arrays if an output is given. NumPy picks the types."""

from __future__ import annotations

import cmath
import math
import operator
from types import FunctionType
from typing import Any

import numpy as np

from lanewise.errors import CompileError
from lanewise.language import types as t
from lanewise.language.context import Context
from lanewise.language.dtypes.bits import popc, selp
from lanewise.language.dtypes.complexes import ComplexType
from lanewise.language.dtypes.halves import HalfType
from lanewise.language.ndarray.arrays import View
from lanewise.language.ndarray.assignment import broadcast
from lanewise.language.ndarray.overlap import require_same_or_apart, require_unchanged
from lanewise.language.ndarray.routines.operands import as_array, require_shape
from lanewise.language.ndarray.traversal import fold_into
from lanewise.language.operator_tables import UFUNCS
from lanewise.language.types import ArrayType, NumberType, TupleType
from lanewise.language.values import Value, make_tuple, static


def _precedes(z: Any, w: Any) -> Any:
    """NumPy orders complex numbers by the real part first."""
    return (z.real < w.real and z.imag == z.imag and w.imag == w.imag) or (
        z.real == w.real and z.imag < w.imag
    )


def _gcd(a: Any, b: Any) -> Any:
    x, y = np.uint64(abs(a + type(a)(0))), np.uint64(abs(b + type(b)(0)))
    while y:
        x, y = y, x % y
    return x


def _log_of_sum(x: Any, y: Any, unit: Any) -> Any:
    gap = 0.0 if x == y else abs(x - y)
    return max(x, y) + math.log1p(math.exp(-gap * unit)) / unit


def _remainder_like_c(a: Any, b: Any) -> Any:
    if isinstance(a, np.floating):
        return math.fmod(a, b)
    rest = a % b
    return rest - b if rest != 0 and (a < 0) != (b < 0) else rest


def _spacing(x: Any) -> Any:
    away = type(x)(-math.inf if x < 0 else math.inf)
    return math.nextafter(x, away) - x


def _whole(rounding: Any, x: Any) -> Any:
    return rounding(x) if isinstance(x, np.floating) else x


_OPERATORS = {ufunc: function for function, ufunc in UFUNCS.items()}
_FOR_ALL: dict[str, Any] = {
    "float_power": operator.pow,
    "square": lambda x: x * x,
    "reciprocal": lambda x: type(x)(1) / x,
    "conjugate": lambda x: x.conjugate(),
    "logical_and": lambda a, b: bool(a) & bool(b),
    "logical_or": lambda a, b: bool(a) | bool(b),
    "logical_xor": lambda a, b: bool(a) ^ bool(b),
    "logical_not": operator.not_,
    "maximum": lambda a, b: selp(np.greater_equal(a, b) | np.isnan(a), a, b),
    "minimum": lambda a, b: selp(np.less_equal(a, b) | np.isnan(a), a, b),
    "fmax": lambda a, b: selp(np.greater_equal(a, b) | np.isnan(b), a, b),
    "fmin": lambda a, b: selp(np.less_equal(a, b) | np.isnan(b), a, b),
}
_FOR_REALS: dict[str, Any] = {
    "divmod": divmod,
    "fmod": _remainder_like_c,
    "gcd": _gcd,
    "lcm": lambda a, b: abs(a // type(a)(_gcd(a, b)) * b),
    "sign": lambda x: selp(x != x, x, type(x)((x > 0) - (x < 0))),
    "heaviside": lambda x, at_zero: selp(x == 0, at_zero, selp(x != x, x, type(x)(x > 0))),
    "logaddexp": lambda x, y: _log_of_sum(x, y, 1.0),
    "logaddexp2": lambda x, y: _log_of_sum(x, y, math.log(2.0)),
    "floor": lambda x: _whole(math.floor, x),
    "ceil": lambda x: _whole(math.ceil, x),
    "trunc": lambda x: _whole(math.trunc, x),
    "rint": np.rint,
    "spacing": _spacing,
    "bitwise_count": lambda x: popc(abs(x)),
    "signbit": np.signbit,
    "deg2rad": math.radians,
    "rad2deg": math.degrees,
}
_FOR_COMPLEX: dict[str, Any] = {
    "less": _precedes,
    "less_equal": lambda z, w: _precedes(z, w) or z == w,
    "greater": lambda z, w: _precedes(w, z),
    "greater_equal": lambda z, w: _precedes(w, z) or z == w,
    "log2": lambda z: complex(cmath.log(z).real / math.log(2), cmath.phase(z) / math.log(2)),
    "log1p": lambda z: cmath.log(1 + z),
    "exp2": lambda z: cmath.exp(z * math.log(2)),
    "expm1": lambda z: 2 * cmath.exp(z / 2) * cmath.sinh(z / 2) if abs(z) < 1 else cmath.exp(z) - 1,
    "rint": lambda z: complex(np.rint(z.real), np.rint(z.imag)),
    "sign": lambda z: z / abs(z) if z else z,
}


def _next_half(x: Any, towards: Any) -> Any:
    if x != x or towards != towards or x == towards:
        return x + towards if x != towards else x
    if x == 0:
        return np.uint16(1 if towards > 0 else 0x8001).view(type(x))
    return np.uint16(x.view(np.int16) + (1 if (x < towards) == (x > 0) else -1)).view(type(x))


# These depend on a half's own precision, so they cannot go by way of float32.
_OF_LAST_PLACES: dict[np.ufunc, Any] = {
    np.nextafter: _next_half,
    np.spacing: lambda x: _next_half(x, type(x)(math.inf)) - x + (x - x),
}


def _implementation(ufunc: np.ufunc, is_complex: bool) -> Any:
    name = ufunc.__name__
    table, module = (_FOR_COMPLEX, cmath) if is_complex else (_FOR_REALS, math)
    found = _FOR_ALL.get(name) or table.get(name) or _OPERATORS.get(ufunc)
    found = found or getattr(module, name.replace("arc", "a"), None)
    if found is None:
        raise CompileError(f"np.{name} is not supported in kernels{' for complex' * is_complex}")
    return found


def _on_numbers(ufunc: np.ufunc, ctx: Context, *args: Value) -> Any:
    numbers = [a.type for a in args if isinstance(a.type, (NumberType, HalfType, ComplexType))]
    dtypes = [type.dtype for type in numbers]
    if ufunc is not np.ldexp and any(dtype in (np.float32, np.complex64) for dtype in dtypes):
        # As in Numba, an integer does not widen these: np.maximum(x, 0) has the type of x.
        dtypes = [np.dtype(np.int8) if dtype.kind in "iu" else dtype for dtype in dtypes]
    try:
        chosen = ufunc.resolve_dtypes((*dtypes, *[None] * ufunc.nout))
    except TypeError:
        return NotImplemented
    if not any(isinstance(type, HalfType) for type in numbers):  # As in Numba: np.sin(int8).
        chosen = tuple(np.dtype("f4") if dtype == "f2" else dtype for dtype in chosen)
    types = list(map(t.element_type, chosen))
    operands = [
        ctx.convert(arg, type.promoted or type) for arg, type in zip(args, types, strict=False)
    ]
    if isinstance(types[0], HalfType) and ufunc in _OF_LAST_PLACES:
        halves = (ctx.convert(arg, types[0]) for arg in args)
        return ctx.call(_OF_LAST_PLACES[ufunc], *halves)
    function = _implementation(ufunc, isinstance(types[0], ComplexType))
    run = ctx.call if isinstance(function, FunctionType) else ctx.apply
    results = types[ufunc.nin :]
    return ctx.convert(
        run(function, *operands), TupleType(tuple(results)) if results[1:] else results[0]
    )


def call(ufunc: np.ufunc, ctx: Context, *args: Value, out: Value | None = None) -> Any:
    inputs, outputs = [ctx.present(arg) for arg in args[: ufunc.nin]], list(args[ufunc.nin :])
    if out and out.type != t.none:
        outputs += out.one_or_many
    if len(inputs) != ufunc.nin or len(outputs) not in (0, ufunc.nout):
        return NotImplemented
    if not outputs:
        if any(isinstance(value.type, ArrayType) for value in inputs):
            raise CompileError(
                f"np.{ufunc.__name__} of an array needs an output array as its last argument, "
                "because a kernel cannot allocate"
            )
        return _on_numbers(ufunc, ctx, *inputs)
    return over_arrays(ctx, ufunc, inputs, outputs)


def over_arrays(ctx: Context, function: Any, inputs: list[Value], outputs: list[Value]) -> Value:
    """Stores what a function of numbers gives for each element of the broadcast inputs."""
    inputs = [as_array(ctx, v) if isinstance(v.type, TupleType) else v for v in inputs]
    first = View(outputs[0])
    for output in outputs:
        View(output).require_writable()
    for output in outputs[1:]:
        require_shape(ctx, output, first.shape, "the outputs differ in shape")
        require_unchanged(ctx, output, outputs[0], "the outputs overlap")
    for position, value in enumerate(inputs):
        if isinstance(value.type, ArrayType):
            source = broadcast(ctx, value, first.shape)
            inputs[position] = source.value("A")
            for output in outputs:
                require_same_or_apart(ctx, View(output), source)
    ctx.call(fold_into, static(_store), static(function), make_tuple(outputs), make_tuple(inputs))
    return make_tuple(outputs) if outputs[1:] else outputs[0]


def in_place(ufunc: np.ufunc, ctx: Context, array: Value, operand: Value) -> Any:
    element = View(array).type.dtype
    given = View(operand).type.dtype if isinstance(operand.type, ArrayType) else operand.type
    kinds = "".join(type.dtype.kind for type in (element, given) if isinstance(type, NumberType))
    if kinds[:1] in ("b", "i", "u") and (kinds[1:] == "f" or ufunc is np.divide):
        raise CompileError(f"np.{ufunc.__name__} gives floats here, which {array} cannot hold")
    return call(ufunc, ctx, array, operand, array)


def _store(function: Any, outputs: Any, index: Any, *operands: Any) -> Any:
    if len(outputs) == 1:
        outputs[0][index] = function(*operands)
    else:
        outputs[0][index], outputs[1][index] = function(*operands)
    return function
