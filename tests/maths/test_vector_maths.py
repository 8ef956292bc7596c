import ctypes
import ctypes.util
import math
import re
from pathlib import Path

import numpy as np
import pytest
from maths_cases import BINARY, arguments, run, ulp_errors

import lanewise as lw
from lanewise import cuda
from lanewise.backends.cpu.device import CpuDevice, Overrides
from lanewise.backends.cpu.maths import FORMULAS
from lanewise.backends.cpu.target import host

MANUAL = (Path(__file__).parents[2] / "docs" / "maths.md").read_text()
# The bounds are read from the manual, so that it cannot promise what is not tested.
BOUNDS = {
    name: (float(bound), float(fast_bound))
    for names, bound, fast_bound in re.findall(r"^\| (`.*`) \| ([\d.]+) \| ([\d.]+)", MANUAL, re.M)
    for name in re.findall(r"\w+", names)
}
LIBM = ctypes.CDLL(ctypes.util.find_library("m"))
each_function = pytest.mark.parametrize("name", FORMULAS)
each_precision = pytest.mark.parametrize("dtype", [np.float32, np.float64])


@pytest.fixture(autouse=True)
def on_the_cpu():
    with lw.use_device("cpu"):
        yield


def special_arguments(name, dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, 0.5, 1, 2, 3, 1e4, 2.0**70, info.max, np.inf]
    values = np.array([*sizes, *np.negative(sizes), np.nan], dtype)
    return [grid.ravel() for grid in np.meshgrid(values, values)] if name in BINARY else [values]


def from_libm(name, *args):
    dtype = args[0].dtype
    function = LIBM[name + "f" * (dtype == np.float32)]
    function.restype = np.ctypeslib.as_ctypes_type(dtype)
    function.argtypes = [function.restype] * len(args)
    return np.array([function(*row) for row in zip(*args, strict=True)], dtype)


def same_bits(results):
    """NaN's sign and payload are not promised."""
    return np.where(np.isnan(results), np.nan, results).tobytes()


def assert_like_libm(name, args, ulps, fastmath=False):
    got, wanted = run(name, *args, fastmath=fastmath), from_libm(name, *args)
    is_special = ~np.isfinite(wanted) | (wanted == 0)
    assert same_bits(got[is_special]) == same_bits(wanted[is_special])
    np.testing.assert_array_max_ulp(got[~is_special], wanted[~is_special], ulps)


@each_function
@each_precision
def test_error_is_within_the_stated_bound(name, dtype):
    args = arguments(name, dtype, 100 if name.startswith("erf") else 250)
    errors = ulp_errors(name, args, run(name, *args))
    assert errors.max() <= BOUNDS[name][0], [column[errors.argmax()] for column in args]


@each_function
@each_precision
def test_special_values_are_those_of_c(name, dtype):
    assert_like_libm(name, special_arguments(name, dtype), math.ceil(BOUNDS[name][0]) + 1)


@each_function
def test_fastmath_keeps_its_looser_bound_and_the_special_values(name):
    args = arguments(name, np.float32, 100)
    wanted = np.abs(from_libm(name, *args))
    kept = ~(wanted < 2.0**-124) & (np.abs(args[0]) >= 2.0**-126)
    args, bound = [column[kept] for column in args], BOUNDS[name][1]
    if name == "pow":
        bound = bound * (1 + np.abs(np.log2(np.fmin(wanted[kept], 2.0**127))))
    assert np.all(ulp_errors(name, args, run(name, *args, fastmath=True)) <= bound)

    args = special_arguments(name, np.float32)
    kept = np.any([~np.isfinite(column) | (column == 0) for column in args], axis=0)
    assert_like_libm(name, [column[kept] for column in args], 4, fastmath=True)


@each_precision
def test_results_that_people_expect_to_be_exact(dtype):
    info = np.finfo(dtype)
    twos = np.arange(info.minexp - info.nmant, info.maxexp)
    tens = np.arange(11 if dtype == np.float32 else 23)
    bases, powers = (grid.ravel() for grid in np.meshgrid(np.arange(-20, 21), np.arange(6)))
    roots = np.arange(1, 40)
    for name, args, wanted in [
        ("exp2", [twos], np.ldexp(1.0, twos)),
        ("log2", [np.ldexp(1.0, twos)], twos),
        ("pow", [np.full(twos.size, 2), twos], np.ldexp(1.0, twos)),
        ("log10", [[float(10**n) for n in tens.tolist()]], tens),
        ("pow", [np.full(tens.size, 10), tens], [float(10**n) for n in tens.tolist()]),
        ("pow", [bases, powers], bases**powers),
        ("pow", [roots**4, np.full(roots.size, 0.25)], roots),
        ("cbrt", [-(roots**3)], -roots),
        ("lgamma", [[1, 2]], [0, 0]),
        ("hypot", [3 * roots, 4 * roots], 5 * roots),
        ("atan", [[1, np.inf]], [np.pi / 4, np.pi / 2]),
        ("acos", [[-1, 0, 1]], [np.pi, np.pi / 2, 0]),
        ("asin", [[-1, 1]], [-np.pi / 2, np.pi / 2]),
        ("sin", [[np.pi / 2]], [1]),
        ("cos", [[0, np.pi]], [1, -1]),
        *((name, [[0]], [1]) for name in ("exp", "cosh", "erfc")),
        *((name, [[-np.inf, 30]], [-1, 1]) for name in ("tanh", "erf")),
    ]:
        got = run(name, *(np.array(column, dtype) for column in args))
        np.testing.assert_array_equal(got, np.array(wanted, dtype), name)


@each_precision
def test_results_depend_on_neither_width_nor_neighbours(dtype):
    @cuda.jit
    def kernel(out, x, y):
        i = cuda.grid(1)
        if i < x.size:
            a, b = x[i], y[i]
            out[0, i], out[1, i], out[2, i] = math.exp(a), math.log(a), math.sin(a)
            out[3, i], out[4, i], out[5, i] = math.erf(a), a**b, math.atan2(a, b)
            out[6, i] = a % b

    x, y = arguments("pow", dtype, 200)
    order = np.random.default_rng(1).permutation(x.size)
    wanted, got = np.empty((2, 7, x.size), dtype)
    kernel[8, 128](wanted, x, y)
    for overrides in (Overrides(width=1), Overrides(host().without("avx"), width=4)):
        with lw.use_device(CpuDevice(overrides)):
            kernel[8, 128](got, x[order], y[order])
        assert same_bits(got) == same_bits(wanted[:, order])


def test_formulas_reach_device_functions_that_stay_calls():
    @cuda.jit(device=True)
    def iterate(x, depth):
        return x if depth == 0 else iterate(math.cos(x), depth - 1)

    @cuda.jit
    def kernel(x):
        x[cuda.grid(1)] = iterate(x[cuda.grid(1)], 2)

    x = np.linspace(-9, 9, 512)
    wanted = run("cos", run("cos", x))
    kernel[4, 128](x)
    np.testing.assert_array_equal(x, wanted)


@each_precision
def test_a_constant_argument_gives_the_same_bits(dtype):
    cases = [(name, dtype(x)) for name in ("sin", "exp", "log", "tanh") for x in (0.3, -7, 1e20)]
    lines = (f"out[{n}] = math.{name}(cases[{n}])" for n, (name, _) in enumerate(cases))
    scope = {"math": math, "cases": tuple(x for _, x in cases)}
    exec("\n    ".join(["def kernel(out):", *lines]), scope)
    cuda.jit(scope["kernel"])[1, 1](out := np.zeros(len(cases), dtype))
    assert same_bits(out) == same_bits(np.ravel([run(name, np.array([x])) for name, x in cases]))
