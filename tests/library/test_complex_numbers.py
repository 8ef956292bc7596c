import cmath
import itertools
import math

import numpy as np
import pytest

import lanewise as lw
from lanewise import cuda

FUNCTIONS = "sqrt exp log log10 sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh".split()


def random_complex(count, dtype, seed=0):
    return np.random.default_rng(seed).normal(size=2 * count).view("c16").astype(dtype)


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_arithmetic(device, dtype):
    def results(z, w, x):
        return (
            z + w, z - x, z * w, z / w, x / z, -z, z**2, z**-3, z**w, z.conjugate(),
            complex(z.imag, x), abs(z) + 0j, (z == z) + 2j * (z != w),
        )  # fmt: skip

    on_device = cuda.jit(results, device=True)

    @cuda.jit
    def kernel(out, z, w, x):
        i = cuda.grid(1)
        out[i] = on_device(z[i], w, x[i])

    z, w = random_complex(40, dtype), np.dtype(dtype).type(0.5 - 2j)
    out = np.zeros((40, 13), dtype)
    kernel[1, 40](out, z, w, z.real[::-1])
    expected = [
        results(complex(a), complex(w), float(x)) for a, x in zip(z, z.real[::-1], strict=True)
    ]
    np.testing.assert_allclose(out, expected, rtol=40 * np.finfo(dtype).eps)


def test_types_follow_the_wider_operand(device):
    @cuda.jit
    def kernel(out, z):
        out[0] = isinstance(z * np.float32(2), np.complex64)
        out[1] = isinstance(z * 2.0, np.complex128)
        out[2] = isinstance(cmath.exp(z), np.complex64)
        out[3] = isinstance(abs(z), np.float32)

    out = np.zeros(4, bool)
    kernel[1, 1](out, np.complex64(1))
    assert out.all()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_cmath_agrees_with_python(device, name):
    function = getattr(cmath, name)

    @cuda.jit
    def kernel(out, z):
        i = cuda.grid(1)
        if i < z.size:
            out[i] = function(z[i])

    sizes = [0.0, 1e-310, 1e-200, 1e-9, 0.3, 1.0, 2.5, 30.0, 710.0, 1e200, 1.7e308, math.inf]
    parts = [*sizes, *(-size for size in sizes), math.nan]
    cases = {}
    for z in [
        *itertools.starmap(complex, itertools.product(parts, parts)),
        *random_complex(99, "D"),
    ]:
        if cmath.isnan(z) and 0 in (z.real, z.imag):
            continue  # Python's versions disagree.
        try:
            cases[len(cases)] = z, function(z)
        except (ValueError, OverflowError):
            continue
    z, expected = map(np.array, zip(*cases.values(), strict=True))
    out = np.zeros_like(z)
    kernel[-(-z.size // 64), 64](out, z)
    finite = np.isfinite(z)
    for part in (np.real, np.imag):
        np.testing.assert_allclose(part(out), part(expected), rtol=1e-14, atol=1e-305)
        assert (np.signbit(part(out)) == np.signbit(part(expected)))[finite].all()


def test_real_and_imag_of_an_array_are_views(device):
    @cuda.jit
    def kernel(z):
        cuda.atomic.add(z.imag, (1, 0), 1)
        z.real[0, 1] = 7

    z = np.zeros((2, 2), "c8")
    kernel[2, 8](z)
    assert z.tolist() == [[0, 7], [16j, 0]]


def test_complex_does_not_become_real():
    @cuda.jit
    def kernel(out):
        out[0] = 1j

    with pytest.raises(lw.CompileError, match=r"take its `\.real`"):
        kernel[1, 1](np.zeros(1))
    with pytest.raises(TypeError, match="no signature"):
        cuda.jit("void(float64)")(lambda x: None)[1, 1](1j)
