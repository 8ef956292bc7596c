"""Cheaper forms of arithmetic are chosen, and give the same numbers."""

import math

import numpy as np
import pytest

from lanewise import cuda, ir
from lanewise.backends.cpu import abi
from lanewise.backends.cpu.codegen.module import emit_module
from lanewise.ir.walk import operations
from lanewise.passes.catalogue import Pass
from passes.harness import lowered, names, optimisation, regions, written

WORDS = np.zeros(8, np.uint32)


def lower(text, a=WORDS):
    lines = "\n    ".join(["def kernel(a, n):", "i = cuda.grid(1)", *text.split("\n")])
    return lowered(written(lines, math=math), a, 5, width=8)


@pytest.mark.parametrize(
    "text",
    [
        "a[i] = a[i] % n",
        "a[i] = a[i] // (n + 1)",
        "if i < n:\n    a[i] = divmod(a[i] * 2654435761, a.size)[1]",
        "for k in range(n):\n    a[k] = (a[i] - k) % np.int32(n * n)",
    ],
)
@optimisation(Pass.RECIPROCALS)
def test_lanes_multiply_by_the_reciprocal_of_a_uniform_divisor(text):
    assert "fdiv" not in emit_module(*lower(text), 0, False, abi.DESCRIPTOR).text


@pytest.mark.parametrize(
    "text",
    [
        "a[i] = i * (1 / n) if a[i] else 0",
        "if a[i]:\n    a[i] = i * math.sqrt(n)\na[0] = 1",
        "for k in range(i):\n    if a[k]:\n        a[k] = math.log(n) + i",
    ],
)
@optimisation(Pass.HOIST_UNIFORM)
def test_what_is_the_same_for_all_threads_is_computed_outside_their_loop(text):
    inside = {op.name for region in regions(lower(text)[0]) for op in operations(region.body)}
    assert inside.isdisjoint({"div", "sqrt"})


@pytest.mark.parametrize("dtype", ["i4", "u4", "i8", "u8"])
def test_quotients_and_remainders_are_exact(device, dtype):
    @cuda.jit
    def divide(numbers, divisors, divisor, out):
        i = cuda.grid(1)
        out[0, i], out[1, i] = divmod(numbers[i], divisor)
        out[2, i], out[3, i] = divmod(numbers[i], divisors[i])

    rng, limits = np.random.default_rng(5), np.iinfo(dtype)
    edges = [0, 1, 2, 3, -1, -7, limits.min, limits.max, limits.max - 1, limits.max // 2 + 1]
    scattered = rng.integers(-(2**63), 2**63, 2 * 64) >> np.repeat(np.arange(64), 2)
    numbers = np.array([n % 2**64 for n in [*edges, *scattered.tolist()]], "u8").astype(dtype)
    for divisor in numbers[:: 1 if str(device) == "cpu" else 9]:
        with np.errstate(all="ignore"):
            multiples = numbers // divisor * divisor
            given = np.concatenate([numbers, multiples, multiples - 1])
            divisors = np.roll(given, int(divisor) % 7 + 1)
            expected = [*np.divmod(given, divisor), *np.divmod(given, divisors)]
        out = np.zeros((4, given.size), dtype)
        divide[3, numbers.size](given, divisors, divisor, out)
        np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize(
    "text",
    [
        "a[i] = 0.5 * a[i] + a[0] if a[i] > 0.1 else 1 / a[i]",
        "a[i] = np.uint8(n) / 255.0 if a[i] == 0 else max(a[i], 0)",
        "peak = -1.0\nfor k in range(n):\n    peak = max(peak, abs(a[k]))\na[i] = math.sqrt(peak)",
    ],
)
@optimisation(Pass.DEMOTION)
def test_python_numbers_leave_float32_work_in_float32_where_that_is_exact(text):
    ops = operations(lower(text, np.zeros(8, np.float32))[0].body)
    assert ir.F64 not in {result.type for op in ops for result in op.results}


def test_a_square_is_fused_as_a_product_is():
    assert "fma" in names(lower("a[i] += a[0] ** 2", np.zeros(8))[0])


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_small_constant_powers_agree_with_the_library(device, dtype):
    exponents = tuple(np.array([-4, -1.5, -1, -0.5, 0.5, 1.5, 3, 3.5], dtype))
    lines = [f"out[{n}, i] = x[i] ** exponents[{n}]" for n in range(len(exponents))]
    source = "\n    ".join(["def kernel(x, out):", "i = cuda.grid(1)", *lines])
    kernel = written(source, exponents=exponents)
    x = np.array([0, -0.0, np.inf, -np.inf, np.nan, -2, *np.geomspace(1e-6, 1e6, 58)], dtype)
    out = np.zeros((len(exponents), x.size), dtype)
    cuda.jit(kernel)[1, x.size](x, out)
    with np.errstate(all="ignore"):
        expected = np.power(*np.array(np.meshgrid(x, exponents), np.longdouble)).astype(dtype)
    np.testing.assert_allclose(out, expected, rtol=4 * np.finfo(dtype).eps)
    assert (np.signbit(out) == np.signbit(expected))[~np.isnan(expected)].all()
    assert "pow" not in names(lowered(kernel, x, out)[0])


def test_a_uniform_counter_is_divided_in_a_loop(device):
    @cuda.jit
    def kernel(table, rows, columns, out):
        i = cuda.grid(1)
        for k in range(rows * columns):
            out[i] += table[k % columns] * (k // columns)

    kernel[1, 32](np.arange(5), np.int32(3), np.int32(5), out := np.zeros(32, np.int64))
    assert (out == 30).all()


@pytest.mark.parametrize(
    "size", ["x if x >= 0 else -x", "-x if x < 0 else x", "x if x > 0 else -x"]
)
def test_a_magnitude_keeps_its_range(size):
    function, _ = lower(f"x = i - n\na[i] = np.uint64({size}) // np.uint64(a.size)")
    (division,) = (op for op in operations(function.body) if op.name == "floordiv")
    assert division.args[0].range[1] <= 2**32
