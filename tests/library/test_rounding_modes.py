"""Directed rounding in libdevice, and `cuda.bf16`, against exact fractions."""

import itertools
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from numpy_oracle import defined

from lanewise import cuda

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
BFLOAT16 = ml_dtypes.bfloat16


def rounded(exact, kind, mode):
    """The neighbour of a fraction among the floats of a kind."""
    info = ml_dtypes.finfo(kind)
    size, greatest = abs(exact), Fraction(float(info.max))
    power = size.numerator.bit_length() - size.denominator.bit_length()
    power -= size < Fraction(2) ** power
    step = Fraction(2) ** (max(power, int(info.minexp)) - int(info.nmant))
    outwards = mode == ("u" if exact > 0 else "d")
    steps = round(size / step) if mode == "n" else -(-size // step) if outwards else size // step
    size = steps * step
    if size > greatest:
        size = np.inf if outwards or mode == "n" else greatest
    return -float(size) if exact < 0 else float(size)


def computed(expressions, *columns):
    lines = [f"out[{n}, i] = {expression}" for n, expression in enumerate(expressions)]
    source = "\n".join(["i = cuda.grid(1)", "a, b, c = x[i], y[i], z[i]", *lines])
    out = np.zeros((len(expressions), len(columns[0])))
    cuda.jit(defined(source, ["out", "x", "y", "z"]))[out.shape[1], 1](out, *columns)
    return out


def exactly(*columns):
    return [[Fraction(number.item()) for number in row] for row in zip(*columns, strict=True)]


@pytest.mark.parametrize(("kind", "mode"), [("f4", "z"), ("f8", "u"), ("f8", "d")])
def test_directed_arithmetic(device, kind, mode):
    info = np.finfo(kind)
    values = [1, -1, 1 / 3, -0.1, 1 + info.eps, info.max, -info.tiny, 3 * info.smallest_subnormal]
    columns = np.array(list(itertools.product(values, repeat=3)), kind).T.copy()
    letter, fma = ("f", "fmaf") if kind == "f4" else ("d", "fma")
    calls = [f"{letter}{name}_r{mode}(a, b)" for name in ("sub", "mul", "div")]
    calls += [f"{fma}_r{mode}(a, b, c)", f"{letter}sqrt_r{mode}(abs(a))"]
    *got, roots = computed([f"cuda.libdevice.{call}" for call in calls], *columns)
    exact = [(a - b, a * b, a / b, a * b + c) for a, b, c in exactly(*columns)]
    expected = [[rounded(result, kind, mode) for result in row] for row in exact]
    np.testing.assert_array_equal(np.transpose(got), expected)
    cancelled = columns[0] == columns[1]
    assert (np.signbit(got[0][cancelled]) == (mode == "d")).all()
    beyond = np.nextafter(roots.astype(kind), 0 if mode == "u" else np.inf, dtype=kind)
    for square, root, other in exactly(abs(columns[0]), roots, beyond):
        assert other**2 < square <= root**2 if mode == "u" else root**2 <= square < other**2


def test_directed_reciprocal_root(device):
    x = np.array([4, 2, 3, 0.1, 1e-44], "f4")
    low, high = computed([f"cuda.libdevice.frsqrt_r{mode}(a)" for mode in "du"], x, x, x)
    assert all(below**2 <= 1 / a <= above**2 for a, below, above in exactly(x, low, high))
    assert (high - low).tolist() == [0, *np.spacing(low[1:].astype("f4"))]


def test_directed_conversions(device):
    x = np.array([0, 2**63 - 1, -(2**63), 2**53 + 1, -(2**24) - 1, 257, (257 << 52) + 1, -7])
    y = np.array([0.1, -0.1, 1e300, -1e300, 1e-300, -1e-300, 3.4e38, 1.5])
    calls = {
        "libdevice.ll2float_r{}(a)": (0, "f4"),
        "libdevice.ll2double_r{}(a)": (0, "f8"),
        "bf16.int64_to_bfloat16_r{}(a)": (0, BFLOAT16),
        "libdevice.double2float_r{}(b)": (1, "f4"),
        "bf16.ull2bfloat16_r{}(c)": (2, BFLOAT16),
    }
    cases = list(itertools.product(calls, "nduz"))
    got = computed([f"cuda.{call.format(mode)}" for call, mode in cases], x, y, x.view("u8"))
    for row, (call, mode) in zip(got, cases, strict=True):
        column, kind = calls[call]
        expected = [rounded(exact[column], kind, mode) for exact in exactly(x, y, x.view("u8"))]
        assert row.tolist() == expected, (call, mode)


def test_bfloat16_functions(device):
    tie = [1.0625, 1.0625, 2.0**-100]  # The product is halfway, and the rest decides.
    columns = np.array([tie, [np.nan, 1, 0], [-2.5, 0.25, 0], [-np.inf, 1, 1]], BFLOAT16).T.copy()
    nan, inf = np.nan, np.inf
    expected = {
        "hfma(a, b, c)": [1.1328125, nan, -0.625, -inf],
        "hfma_relu(a, b, c)": [1.1328125, nan, 0, 0],
        "hadd_sat(a, b)": [1, 0, 0, 0],
        "hmax(a, b)": [1.0625, 1, 0.25, 1],
        "hmax_nan(a, b)": [1.0625, nan, 0.25, 1],
        "hge(a, b)": [1, 0, 0, 0],
        "hgeu(a, b)": [1, 1, 0, 0],
        "hequ(a, b)": [1, 1, 0, 0],
        "hisinf(a)": [0, 0, 0, -1],
        "bfloat16_to_int16_rn(a)": [1, 0, -2, -32768],
        "bfloat162int_rd(b)": [1, 1, 0, 1],
        "bfloat16_as_uint16(b)": [0x3F88, 0x3F80, 0x3E80, 0x3F80],
        "bfloat16(257.0)": [256] * 4,
    }
    got = computed([f"cuda.bf16.{call}" for call in expected], *columns)
    np.testing.assert_array_equal(got, list(expected.values()))
