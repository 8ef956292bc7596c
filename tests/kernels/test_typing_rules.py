"""Types and values of every operator, for every pair of types, against `numba.njit`."""

import itertools
import math
import operator

import numba
import numpy as np
import pytest
from numba.core.registry import cpu_target

import lanewise as lw
from lanewise import cuda
from lanewise.frontend.python.roots import compile_function
from lanewise.language.functions import Options
from lanewise.language.signatures import as_type

TYPES = "b1 i1 i2 i4 i8 u1 u2 u4 u8 f4 f8".split()
BINARY = "add sub mul truediv floordiv mod pow lshift rshift and_ or_ xor lt eq".split()

# Where lanewise differs from Numba on purpose: (expression, operands, result).
DIFFERENCES = [
    ("max(a, b)", (np.float32(1), np.float32("nan")), np.float32(1)),
    ("min(a, b)", (np.float64("nan"), np.float64(2)), np.float64(2)),
    ("math.floor(a)", (np.float32(-2.5),), np.float32(-3)),
    ("math.ceil(a)", (np.float64(2.5),), np.float64(3)),
    ("math.trunc(a)", (np.float64(-2.5),), np.float64(-2)),
    ("math.pow(a, b)", (np.float32(2), np.int32(3)), np.float32(8)),
    ("a // b", (np.int64(-(2**63)), np.int64(-1)), np.int64(-(2**63))),
    ("a % b", (np.int64(5), np.int64(0)), np.int64(0)),
    ("a << b", (np.int64(1), np.int64(64)), np.int64(0)),
    ("a >> b", (np.int64(-8), np.int64(200)), np.int64(-1)),
    ("np.int32(a)", (np.float64(1e20),), np.int32(2**31 - 1)),
    ("np.uint8(a)", (np.float32(-3),), np.uint8(0)),
    ("int(a)", (np.float64("nan"),), np.int64(0)),
    ("a < b", (np.int64(2**63 - 1), np.uint64(2**63)), np.True_),  # njit compares as float64.
    ("a ** b", (np.True_, np.int32(2)), np.int64(1)),  # njit gives float32.
    ("a ** b", (np.int64(0), np.int64(-1)), np.int64(0)),  # As `1 // 0` is; njit raises.
    ("np.int32(a)", (np.float16(2.75),), np.int32(2)),  # As in NumPy; numba.cuda rounds to 3.
    ("int(a)", (np.float16(-2.75),), np.int64(-2)),
]


def function_of(expression, count):
    return eval(
        f"lambda {', '.join('ab'[:count])}: {expression}",
        {"math": math, "np": np, "operator": operator},
    )


def result_type(function, types):
    return compile_function(
        cuda.jit(function, device=True), [as_type(t) for t in types], Options()
    )[1]


def evaluate(function, dtype, *columns):
    inner = cuda.jit(function, device=True, fma=False)

    @cuda.jit
    def apply(out, columns):
        i = cuda.grid(1)
        out[i] = inner(columns[0][i]) if len(columns) == 1 else inner(columns[0][i], columns[1][i])

    out = np.zeros(len(columns[0]), dtype)
    apply[1, out.size](out, columns)
    return out


def numba_type(function, types):
    context = cpu_target.typing_context
    context.refresh()
    args = tuple(numba.from_dtype(np.dtype(t)) for t in types)
    try:
        signature = context.resolve_function_type(context.resolve_value_type(function), args, {})
    except numba.TypingError:
        return None
    return signature and as_type(signature.return_type)


@pytest.mark.parametrize("name", BINARY)
def test_binary_operators_have_numbas_types(name):
    ours = function_of(f"operator.{name}(a, b)", 2)
    for types in itertools.product(TYPES, TYPES):
        if (name, *types) == ("pow", "b1", "i4"):
            continue
        if expected := numba_type(getattr(operator, name), types):
            assert result_type(ours, types) == expected, types
        else:
            with pytest.raises(lw.CompileError):
                result_type(ours, types)


@pytest.mark.parametrize(
    "function", [operator.neg, operator.pos, operator.invert, abs, int, float, round, math.sqrt]
)
def test_unary_operators_have_numbas_types(function):
    for type in TYPES:
        if expected := numba_type(function, [type]):
            assert result_type(lambda a: function(a), [type]) == expected, type


@pytest.mark.parametrize(
    "expression, types",
    [
        ("a // b + a % b", "f4 f4"),
        ("a // b", "f8 i4"),
        ("a % b", "f8 f8"),
        ("a ** b", "i2 u1"),
        ("a ** b", "f4 i1"),
        ("a ** -3 + b ** 5", "f4 f4"),
        ("~a - b", "u1 i1"),
        ("-a * b", "u2 u4"),
        ("divmod(a, b)[1] + a / b", "i4 i2"),
        ("round(a) + abs(b)", "f4 i1"),
        ("a if a > 3 else b", "i4 f4"),
        ("(a or b) + (a and b)", "u1 i2"),
        ("math.copysign(a, b) + math.ldexp(a, 3)", "f8 f8"),
        ("np.maximum(a, 0) + np.multiply(a, b * 1000)", "f4 i8"),
        ("np.maximum(a, 0.0) + np.add(b, 1)", "f4 u1"),
    ],
)
def test_values_match_numba(device, expression, types):
    rng = np.random.default_rng(0)
    columns = [
        (rng.uniform(1, 9, 40) * rng.choice([1, 1 if t[0] == "u" else -1], 40)).astype(t)
        for t in types.split()
    ]
    function = function_of(expression, 2)
    oracle = numba.njit(function)
    expected = [oracle(*pair) for pair in zip(*columns, strict=True)]
    type = as_type(oracle.nopython_signatures[0].return_type)
    assert result_type(function, types.split()) == type
    np.testing.assert_array_equal(
        evaluate(function, type.dtype, *columns), np.array(expected, type.dtype)
    )


@pytest.mark.parametrize(
    "expression, operands, expected", DIFFERENCES, ids=lambda v: v if isinstance(v, str) else ""
)
def test_deliberate_differences(device, expression, operands, expected):
    function = function_of(expression, len(operands))
    assert result_type(function, [value.dtype for value in operands]).dtype == expected.dtype
    found = evaluate(function, expected.dtype, *(np.full(20, value) for value in operands))
    assert found.tolist() == [expected] * 20


def test_isinstance_answers_as_in_numba(device):
    function = function_of("isinstance(a, int) + 2 * isinstance(a, (float, bool))", 1)
    oracle = numba.njit(function)
    for type in ("b1", "i4", "i8", "f4", "f8"):
        column = np.ones(1, type)
        assert evaluate(function, "i8", column)[0] == oracle(column[0]), type


@pytest.mark.parametrize("name", "byte char uchar intc long_ size_t ssize_t double".split())
def test_names_of_types_mean_what_numbas_do(name):
    assert as_type(name) == as_type(getattr(numba.types, name))


def test_float_with_an_underscore_is_single_precision():
    assert as_type("float_") is lw.float32  # Numba has the name only beside NumPy 1.
