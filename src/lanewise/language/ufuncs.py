"""NumPy's ufuncs: on numbers, and on arrays if an output is given. NumPy picks the types."""

from __future__ import annotations

import cmath
import math
import operator
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from lanewise.errors import CompileError
from lanewise.language import types as t
from lanewise.language.arrays import View
from lanewise.language.assignment import broadcast, require_same_or_apart
from lanewise.language.bits import selp
from lanewise.language.complexes import ComplexType
from lanewise.language.context import Context
from lanewise.language.halves import HalfType
from lanewise.language.registry import Intrinsic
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


def _whole(rounding: Any, x: Any) -> Any:
    return rounding(x) if isinstance(x, np.floating) else x


_FOR_ALL: dict[str, Any] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "positive": operator.pos,
    "absolute": abs,
    "power": operator.pow,
    "float_power": operator.pow,
    "square": lambda x: x * x,
    "reciprocal": lambda x: type(x)(1) / x,
    "conjugate": lambda x: x.conjugate(),
    "equal": operator.eq,
    "not_equal": operator.ne,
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
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "divmod": divmod,
    "fmod": _remainder_like_c,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
    "left_shift": operator.lshift,
    "right_shift": operator.rshift,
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


def _implementation(ufunc: np.ufunc, is_complex: bool) -> Any:
    name = ufunc.__name__
    table, module = (_FOR_COMPLEX, cmath) if is_complex else (_FOR_REALS, math)
    found = _FOR_ALL.get(name) or table.get(name) or getattr(module, name.replace("arc", "a"), None)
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
    function = _implementation(ufunc, isinstance(types[0], ComplexType))
    run = ctx.call if isinstance(function, FunctionType) else ctx.apply
    results = types[ufunc.nin :]
    return ctx.convert(
        run(function, *operands), TupleType(tuple(results)) if results[1:] else results[0]
    )


def call(ufunc: np.ufunc, ctx: Context, *args: Value, out: Value | None = None) -> Any:
    inputs, outputs = [ctx.present(arg) for arg in args[: ufunc.nin]], list(args[ufunc.nin :])
    if out and out.type != t.none:
        outputs += out.items if isinstance(out.type, TupleType) else [out]
    if len(inputs) != ufunc.nin or len(outputs) not in (0, ufunc.nout):
        return NotImplemented
    if not outputs:
        if any(isinstance(value.type, ArrayType) for value in inputs):
            raise CompileError(
                f"np.{ufunc.__name__} of an array needs an output array as its last argument, "
                "because a kernel cannot allocate"
            )
        return _on_numbers(ufunc, ctx, *inputs)
    first = View(outputs[0])
    for output in outputs:
        View(output).require_writable()
        if View(output).type.ndim != first.type.ndim:
            raise CompileError(f"the outputs of np.{ufunc.__name__} must have one shape")
        for mine, theirs in zip(View(output).shape, first.shape, strict=True):
            ctx.require(ctx.b.op("eq", mine, theirs), ValueError, "the outputs differ in shape")
    for position, value in enumerate(inputs):
        if isinstance(value.type, ArrayType):
            source = broadcast(ctx, value, first)
            inputs[position] = source.value("A")
            for output in outputs:
                require_same_or_apart(ctx, View(output), source)
    ctx.call(_each_element, static(ufunc), make_tuple(inputs), make_tuple(outputs))
    return outputs[0] if ufunc.nout == 1 else make_tuple(outputs)


def in_place(ufunc: np.ufunc, ctx: Context, array: Value, operand: Value) -> Any:
    element = View(array).type.dtype
    given = View(operand).type.dtype if isinstance(operand.type, ArrayType) else operand.type
    kinds = "".join(type.dtype.kind for type in (element, given) if isinstance(type, NumberType))
    if kinds[:1] in ("b", "i", "u") and (kinds[1:] == "f" or ufunc is np.divide):
        raise CompileError(f"np.{ufunc.__name__} gives floats here, which {array} cannot hold")
    return call(ufunc, ctx, array, operand, array)


@Intrinsic
def _at(ctx: Context, values: Value, index: Value) -> Value:
    """Indexes the arrays in a tuple, and leaves its numbers."""
    pick = partial(ctx.apply, operator.getitem)
    return make_tuple(pick(v, index) if isinstance(v.type, ArrayType) else v for v in values.items)


def _each_element(ufunc: Any, inputs: Any, outputs: Any) -> None:
    if outputs[0].ndim:
        for i in range(len(outputs[0])):
            if outputs[0].ndim == 1:
                _store(ufunc, inputs, outputs, i)
            else:
                _each_element(ufunc, _at(inputs, i), _at(outputs, i))
    else:
        _store(ufunc, inputs, outputs, ())


def _store(ufunc: Any, inputs: Any, outputs: Any, index: Any) -> None:
    if len(outputs) == 1:
        outputs[0][index] = ufunc(*_at(inputs, index))
    else:
        outputs[0][index], outputs[1][index] = ufunc(*_at(inputs, index))
