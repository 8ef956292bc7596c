import math

import ml_dtypes
import numpy as np
import pytest

from lanewise import cuda

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
HALVES = [np.float16, ml_dtypes.bfloat16]


@cuda.jit
def copy(target, source):
    i = cuda.grid(1)
    if i < source.size:
        target[i] = source[i]


def converted(source, dtype):
    target = np.zeros(source.size, dtype)
    copy[-(-source.size // 256), 256](target, source)
    return target


def assert_same(got, expected):
    got, expected = got.astype("f8"), expected.astype("f8")
    np.testing.assert_array_equal(got, expected)
    assert (np.signbit(got) == np.signbit(expected))[~np.isnan(expected)].all()


def every(half):
    return np.arange(2**16, dtype="u2").view(half)


@pytest.mark.parametrize("half", HALVES)
def test_every_value_widens_exactly(device, half):
    assert_same(converted(every(half), "f4"), every(half).astype("f4"))


@pytest.mark.parametrize("half", HALVES)
@pytest.mark.parametrize("wide", ["f4", "f8"])
def test_narrowing_rounds_once_with_ties_to_even(device, half, wide):
    count = int(np.array(np.inf, half).view("u2"))
    below, above = every(half)[:count], every(half)[1 : count + 1]
    steps = np.diff(below.astype("f8"))
    middles = (below.astype("f8") + np.append(steps, steps[-1]) / 2).astype(wide)
    even = np.where(np.arange(count) % 2, above, below)
    source = np.concatenate([np.nextafter(middles, 0), middles, np.nextafter(middles, np.inf)])
    expected = np.concatenate([below, even, above])
    assert_same(converted(np.append(source, -source), half), np.append(expected, -expected))
    edges = np.array([np.inf, np.nan, np.finfo(wide).max, np.finfo(wide).smallest_subnormal], wide)
    assert_same(converted(edges, half), np.array([np.inf, np.nan, np.inf, 0]))


@pytest.mark.parametrize("half", HALVES)
def test_arithmetic_stays_in_the_half(device, half):
    @cuda.jit
    def kernel(out, x, y):
        i = cuda.grid(1)
        a = x[i]
        out[i] = a + y, a - y, a * a + y, a / y, -a, abs(a), math.sqrt(a), a < y, a * np.float32(3)

    x, y = every(half)[::64].copy(), half(0.3)
    out = np.zeros((x.size, 9))
    kernel[4, 256](out, x, y)
    expected = [x + y, x - y, x * x + y, x / y, -x, abs(x), np.sqrt(x), x < y, x.astype("f4") * 3]
    assert_same(out, np.array([column.astype("f8") for column in expected]).T)


def test_functions_by_name(device):
    @cuda.jit
    def kernel(out, a):
        out[0] = cuda.fp16.hfma(a, a, -1)
        out[1] = cuda.fp16.hadd(cuda.fp16.hmul(a, a), -1)
        out[2] = cuda.fp16.hexp10(3)
        out[3] = cuda.fp16.hrcp(3)
        out[4] = cuda.fp16.hmax(a, math.nan)
        out[5] = cuda.fp16.hne(a, math.nan)

    out, a = np.zeros(6), 1 + 2.0**-6 + 2.0**-10
    kernel[1, 1](out, np.float16(a))
    half = np.float16
    assert out.tolist() == [half(a * a - 1), half(a * a) - 1, 1000, half(1 / 3), a, 0]
    assert out[0] != out[1]
