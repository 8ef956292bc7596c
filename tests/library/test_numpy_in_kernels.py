import numpy as np
import pytest

import lanewise as lw
from lanewise import cuda

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
COMMON = (
    "add subtract multiply divide negative absolute square sign maximum minimum fmax fmin less "
    "greater_equal not_equal logical_and logical_xor logical_not isnan isfinite conjugate sqrt "
)
REAL = "floor_divide remainder fmod floor rint signbit copysign arctan2 heaviside deg2rad "
CASES = {
    "i1": ([-128, -7, 0, 1, 12], COMMON + REAL + "bitwise_and invert gcd lcm"),
    "u8": ([0, 1, 12, 2**63 + 5], COMMON + REAL + "bitwise_xor gcd right_shift"),
    "f4": (
        [-np.inf, -2.5, -0.0, 0.75, 3, np.nan],
        COMMON + REAL + "nextafter logaddexp logaddexp2 power reciprocal arcsinh exp2 cbrt",
    ),
    "c16": ([-2 + 1j, -2 - 1j, 0.5j, 1e-9, 3 + 4j], COMMON + "log2 exp2 expm1 rint arctan"),
}


@pytest.mark.parametrize("dtype", CASES)
def test_ufuncs_on_numbers(device, dtype):
    values, names = CASES[dtype]
    ufuncs = [getattr(np, name) for name in names.split()]
    lines = [
        f"    out[{n}, i] = np.{ufunc.__name__}({', '.join(['x[i]', 'y[i]'][: ufunc.nin])})"
        for n, ufunc in enumerate(ufuncs)
    ]
    scope = {"np": np, "cuda": cuda}
    exec("\n".join(["def kernel(out, x, y):", "    i = cuda.grid(1)", *lines]), scope)
    x, y = (grid.ravel() for grid in np.meshgrid(*[np.array(values, dtype)] * 2))
    out = np.zeros((len(ufuncs), x.size), "c16" if dtype == "c16" else "f8")
    cuda.jit(scope["kernel"])[1, x.size](out, x, y)
    for got, ufunc in zip(out, ufuncs, strict=True):
        expected = ufunc(*(x, y)[: ufunc.nin])
        tolerance = {"e": 1e-3, "f": 1e-6}.get(expected.dtype.char, 1e-14)
        np.testing.assert_allclose(
            got, expected.astype(got.dtype), tolerance, err_msg=ufunc.__name__
        )


def test_ufuncs_with_an_output_broadcast(device):
    def compute(a, row, out, whole, rest):
        np.hypot(a, row, out)
        np.subtract(out, 1, out=out)
        np.divmod(out, 2, whole, rest)
        a[1] += row
        a *= 2

    rng = np.random.default_rng(0)
    got = [np.asfortranarray(rng.random((3, 4))), rng.random(4), *np.zeros((3, 3, 4))]
    expected = [array.copy() for array in got]
    cuda.jit(compute)[1, 1](*got)
    compute(*expected)
    for pair in zip(got, expected, strict=True):
        np.testing.assert_allclose(*pair, atol=1e-14)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda a: np.sin(a), lw.CompileError, "needs an output array"),
        (lambda a: 2 * a, lw.CompileError, r"np.multiply\(a, b, out\)"),
        (lambda a: np.sin(a[:2], a[2:5]), ValueError, "length 2 to one of length 3"),
        (lambda a: np.sin(a[:-1], a[1:]), ValueError, "overlaps"),
        (lambda a: a.reshape(4, -1), ValueError, r"6 elements into \(4, -1\)"),
        (lambda a: a.reshape(2, 3).T.ravel(), lw.CompileError, "C-contiguous"),
        (lambda a: a[:3].view(np.complex128), ValueError, "24 bytes"),
    ],
)
def test_misuse_is_named(device, call, error, message):
    on_device = cuda.jit(call, device=True)

    @cuda.jit(bounds="raise")
    def kernel(a):
        on_device(a)

    with pytest.raises(error, match=message):
        kernel[1, 1](np.zeros(6))


def test_views_and_reductions(device):
    def compute(a, out):
        cube = a.reshape(2, -1, 3).transpose(2, 0, 1)
        out[0] = cube[2, 1, 3]
        out[1] = a[::2].reshape((3, 4))[2, 1]
        out[2] = a.view(np.uint16)[7]
        out[3] = a.reshape(4, 6).ravel()[-2]
        out[4] = cube.mean()
        out[5] = np.std(cube)
        out[6] = cube.argmin()
        out[7] = np.argmax(a)
        out[8] = a[:5].prod()
        out[9] = a.any() + 2 * np.all(a[:0])
        out[10] = np.clip(a[0], 0.3, 0.4) + np.round(a[1], 2) + a[3:4].item()

    a = np.random.default_rng(0).random(24)
    got, expected = np.zeros((2, 11))
    cuda.jit(compute)[1, 1](a, got)
    compute(a, expected)
    np.testing.assert_allclose(got, expected, rtol=1e-14)


def test_debug_checks_only_the_users_divisions(device):
    @cuda.jit(debug=True)
    def kernel(out, zeros, z):
        out[:] = zeros.mean(), cuda.libdevice.rsqrt(zeros[0]), abs(1 / z)

    out = np.ones(3)
    kernel[1, 1](out, np.zeros(2), 2j)
    assert out.tolist() == [0, np.inf, 0.5]
    with pytest.raises(ZeroDivisionError):
        kernel[1, 1](out, np.zeros(2), 0j)


def test_rounding_to_decimals_leaves_an_integer_whole(device):
    @cuda.jit
    def kernel(a):
        a[0], a[1] = np.round(a[0], 2), np.round(a[1], -2)

    a = np.array([2**60 + 1, 1251])
    kernel[1, 1](a)
    assert a.tolist() == [2**60 + 1, 1300]


def test_views_that_interleave_do_not_overlap(device):
    def compute(image, z):
        image[:, :, 0] += image[:, :, 2]
        image[:, :2] -= image[:, :1:-1]
        image[0, :, 1] = image[0, ::-1, 0]
        np.multiply(z.real, 2, z.imag)

    got = np.arange(24.0).reshape(2, 4, 3), np.arange(3) + 1j
    expected = [array.copy() for array in got]
    cuda.jit(compute)[1, 1](*got)
    compute(*expected)
    for pair in zip(got, expected, strict=True):
        np.testing.assert_array_equal(*pair)


def test_an_update_in_place_is_right_or_refused_whatever_the_overlap(device):
    @cuda.jit
    def add(a, r, c, s, t, down, across):
        target = a[r::down, c::across][:2, :2]
        target += a[s::down, t::across][:2, :2]

    rng, refused = np.random.default_rng(0), 0
    for r, c, s, t, down, across in rng.integers([0] * 4 + [1, 1], 3, (60, 6)):
        got = rng.random((6, 6))
        expected = got.copy()
        add.py_func(expected, r, c, s, t, down, across)
        try:
            add[1, 1](got, r, c, s, t, down, across)
        except ValueError:
            refused += 1
        else:
            np.testing.assert_array_equal(got, expected)
    assert 0 < refused < 30
