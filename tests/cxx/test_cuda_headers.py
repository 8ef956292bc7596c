"""What our headers write in C++: halves, complex numbers, groups, atomics and intrinsics."""

import itertools
import math
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lanewise as lw

NUMBERS = lw.CudaModule(Path(__file__).with_name("numbers.cu"))
GROUPS = lw.CudaModule(Path(__file__).with_name("groups.cu"))
HALVES = {"half": np.float16, "bfloat16": ml_dtypes.bfloat16}


def nearest(exact, dtype):
    """Rounded once, which a cast through float32 is not."""
    info = ml_dtypes.finfo(dtype)
    step = np.ldexp(1.0, np.maximum(np.frexp(exact)[1], info.minexp + 1) - info.nmant - 1)
    return (np.rint(exact / step) * step).astype(dtype).astype(np.float64)


@pytest.fixture(autouse=True)
def quiet_arithmetic():
    with np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize("name", HALVES)
def test_arithmetic_of_halves_is_rounded_once(device, name):
    dtype = HALVES[name]
    given = np.random.default_rng(0).normal(0, 30, (3, 256)).astype(dtype)
    given[:, :3] = [[np.nan, np.inf, 3], [1, 2, 683 if name == "half" else 87], [0, 0, -(2.0**-24)]]
    out, (a, b, c) = np.zeros((9, 256), dtype), given.astype(np.float64)
    NUMBERS.kernel(f"arithmetic_{name}")[1, 256](out, *given)
    exact = [a + b, a / b, -a, np.fmax(a, b), abs(a) ** 0.5, b * c, a < b, ~(a < b), a * b + c]
    assert_array_equal(out.astype(np.float64), nearest(np.array(exact), dtype))


@pytest.mark.parametrize("name", HALVES)
def test_conversions_of_halves_round_each_way(device, name):
    dtype, random = HALVES[name], np.random.default_rng(1)
    x = (random.normal(size=256) * 10 ** random.uniform(-9, 6, 256)).astype(np.float32)
    whole = random.integers(-(2**31), 2**31, 256, np.int32) >> np.arange(256, dtype="i4") % 32
    whole[0], x[0], out = 2**30 + 2**22 + 1, 2, np.zeros((6, 256), dtype)
    NUMBERS.kernel(f"rounding_{name}")[1, 256](out, x, whole)
    every = np.arange(2**16, dtype=np.uint16).view(dtype).astype(np.float64)
    every = np.unique(every[every == every])
    down, up = every[every.searchsorted(x, "right") - 1], every[every.searchsorted(x)]
    rounded = nearest(x.astype(np.float64), dtype)
    short = np.floor(rounded).clip(-32768, 32767)
    expected = [rounded, down, up, np.where(x < 0, up, down), whole * 1.0, short]
    assert_array_equal(out.astype(np.float64), nearest(np.array(expected), dtype))


@pytest.mark.parametrize("name", HALVES)
def test_pairs_of_halves_are_shuffled_and_added_atomically(device, name):
    out = np.zeros(2, HALVES[name])
    NUMBERS.kernel(f"sum_{name}")[2, 32](out)
    assert out.tolist() == [64, 96]


@pytest.mark.slow_on_drivers
def test_complex_numbers_agree_with_numpy(device):
    parts = [-3, -0.5, -0.0, 0.0, 0.75, 2]
    z = np.array([complex(*pair) for pair in itertools.product(parts, parts) if any(pair)])
    out, w = np.zeros((22, len(z)), np.complex64), 1.5 - 0.25j
    NUMBERS.kernel("complexes")[1, len(z)](out, z.astype(np.complex64), w)
    names = "exp log sqrt sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh".split()
    expected = [z * w + 2, z / w, 2 / z, z / w.conjugate(), abs(z), np.angle(z), z**w]
    assert_allclose(out, expected + [getattr(np, name)(z) for name in names], 3e-6, 1e-7)


def test_real_functions_agree_with_numpy(device):
    x, out = np.array([-30.5, -2.25, -0.0, 0.3, 7, 24.5], np.float32), np.zeros((14, 6), np.float32)
    NUMBERS.kernel("reals")[1, 6](out, x)
    x = x.astype(np.float64)
    expected = [*np.modf(x)[::-1], *np.frexp(x), np.sin(x), np.cos(x), (x * x + 13) ** 0.5]
    expected += [np.fmax(x, 1), abs(x), x * x, np.signbit(x), abs(x) <= 1, x * math.pi, np.i0(x)]
    assert_allclose(out, expected, 1e-6)


def test_packed_integers_agree_with_numpy(device):
    a, b = np.random.default_rng(2).integers(0, 2**32, (2, 64), np.uint32)
    a[0], out = 0x80808080, np.zeros((10, 64), np.uint32)
    NUMBERS.kernel("integers")[1, 64](out, a, b)
    (x, y), (u, v) = ([w.view(code).astype(int) for w in (a, b)] for code in ("i1", "u1"))
    average = np.sign(x + y) * ((abs(x + y) + 1) // 2)
    by_byte = [
        (x + y).clip(-128, 127),
        (u - v).clip(0),
        255 * (x < y),
        average,
        abs(x).clip(0, 127),
    ]
    assert_array_equal(out[:5].view("u1"), np.array(by_byte) % 256)
    assert_array_equal(out[5].view("u2"), np.maximum(a.view("u2"), b.view("u2")))
    assert_array_equal(out[6], abs(u - v).reshape(-1, 4).sum(1))
    assert_array_equal(out[7].view("i4"), (x * y).reshape(-1, 4).sum(1) + 1)
    assert_array_equal(out[8:], [b << 8 | a >> 24, (a & 0xFFFFFF) * (b & 0xFFFFFF)])


def run_groups(name, rows, block, grid=1):
    out = np.zeros((rows, np.prod(block) * grid), np.int32)
    GROUPS.kernel(name)[grid, block](out)
    return out


def test_tiles_of_a_block_with_two_axes(device):
    i = np.arange(64)
    tiles, first = i.reshape(8, 8), i // 8 * 8
    votes = ((tiles % 3 == 0) << np.arange(8)).sum(1).repeat(8)
    expected = [i % 8, i // 8 % 4, first + 2, votes, first + 7, (tiles.cumsum(1) - tiles).ravel()]
    assert_array_equal(run_groups("tiles", 6, (16, 4)), expected)


def test_the_lanes_that_are_together_form_a_group(device):
    i = np.arange(0, 32, 3)
    expected = np.broadcast_arrays(i // 3, 0b01010101010, i.sum(), 6 - i % 2)
    assert_array_equal(run_groups("coalesced", 4, 32)[:, ::3], expected)


def test_a_function_takes_any_group(device):
    out = run_groups("any_group", 2, 64)
    assert out[:, ::16].tolist() == [[2016, 0, 0, 0], [120, 376, 632, 888]]


@pytest.mark.slow_on_drivers
def test_a_tile_of_several_warps_meets_without_the_others(device):
    assert_array_equal(
        run_groups("wide_tiles", 1, 128)[0], np.repeat([-1, sum(range(64, 128))], 64)
    )


def test_the_grid_meets(device):
    assert_array_equal(run_groups("whole_grid", 2, 32, grid=2)[1], np.arange(64)[::-1])


def test_the_atomics_of_libcudacxx(device):
    counts, total = np.zeros(2, np.int32), np.zeros(1, np.float32)
    GROUPS.kernel("atomics")[3, 20](counts, total)
    assert (counts.tolist(), total[0]) == ([60, 19], -30)
