import math

import numpy as np
from scipy import special

from lanewise import cuda
from lanewise.cuda import libdevice


def test_every_function_compiles_with_numbas_types():
    from numba.cuda.libdevicefuncs import create_signature, functions

    from lanewise.frontend.python.roots import compile_function
    from lanewise.language.functions import Options
    from lanewise.language.signatures import as_signature

    for c_name, declared in functions.items():
        name, signature = c_name.removeprefix("__nv_"), as_signature(create_signature(*declared))
        caller = (lambda function: lambda *args: function(*args))(getattr(libdevice, name))
        _, result = compile_function(caller, signature.args, Options())
        assert result == signature.return_type, name


def test_special_functions(device):
    @cuda.jit
    def kernel(out, p, x):
        i = cuda.grid(1)
        out[0, i] = libdevice.erfinv(-p[i])
        out[1, i] = libdevice.erfcinv(2 * p[i])
        out[2, i] = libdevice.normcdfinv(p[i])
        out[3, i] = libdevice.erfcx(x[i])
        out[4, i] = libdevice.normcdf(x[i] / 8)
        out[5, i], out[6, i] = libdevice.sincospi(x[i])
        out[7, i] = libdevice.round(x[i])
        out[8, i] = libdevice.logb(x[i])
        out[9, i], out[10, i] = libdevice.remquo(x[i], 0.73)

    p = np.concatenate([np.linspace(0, 1, 41), np.logspace(-300, -1, 20), [1 - 1e-15, 1.5, np.nan]])
    x = np.linspace(-12.125, 35.125, 64) + np.arange(64) % 2 / 8
    out = np.zeros((11, 64))
    kernel[1, 64](out, p, x)
    rests = [math.remainder(v, 0.73) for v in x]
    expected = [
        special.erfinv(-p), special.erfcinv(2 * p), special.ndtri(p), special.erfcx(x),
        special.ndtr(x / 8), special.sindg(180 * x), special.cosdg(180 * x),
        np.trunc(x + np.copysign(0.5, x)), np.floor(np.log2(abs(x))),
        rests, np.fmod(np.rint((x - rests) / 0.73), 8),
    ]  # fmt: skip
    np.testing.assert_allclose(out, expected, rtol=2e-14)


def test_integer_functions(device):
    @cuda.jit
    def kernel(out, x, y):
        i = cuda.grid(1)
        a, b = x[i], y[i]
        out[i] = (
            libdevice.mul64hi(a, b), libdevice.umul64hi(a, b), libdevice.mulhi(a, b),
            libdevice.umulhi(a, b), libdevice.mul24(a, b), libdevice.rhadd(a, b),
            libdevice.usad(a, b, 1), libdevice.popcll(a), libdevice.byte_perm(a, b, 0x7410),
            libdevice.double_as_longlong(libdevice.hiloint2double(a & 0xFFFFFF, b)),
        )  # fmt: skip

    def signed(value, bits):
        return (value + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)

    x, y = np.random.default_rng(0).integers(-(2**63), 2**63, (2, 32))
    out = np.zeros((32, 10), np.int64)
    kernel[1, 32](out, x, y)
    for got, a, b in zip(out.tolist(), x.tolist(), y.tolist(), strict=True):
        i, j, u, v = signed(a, 32), signed(b, 32), a % 2**32, b % 2**32
        assert got == [
            a * b >> 64, signed((a % 2**64) * (b % 2**64) >> 64, 64), i * j >> 32,
            signed(u * v >> 32, 32), signed(signed(a, 24) * signed(b, 24), 32), i + j + 1 >> 1,
            signed(abs(u - v) + 1, 32), (a % 2**64).bit_count(),
            signed(u & 0xFFFF | (v & 0xFF) << 16 | v & 0xFF000000, 32), (a & 0xFFFFFF) << 32 | v,
        ]  # fmt: skip


def test_bessel_functions(device):
    @cuda.jit
    def kernel(j, y, orders, x):
        row, i = cuda.grid(2)
        j[row, i], y[row, i] = libdevice.jn(orders[row], -x[i]), libdevice.yn(orders[row], x[i])

    orders = np.array([0, 1, 2, 7, 40, 300])
    x = np.concatenate([np.logspace(-12, 4, 31), np.linspace(0, 50, 32), [np.nan]])
    j, y = np.zeros((2, 6, 64))
    kernel[1, (6, 64)](j, y, orders, x)
    np.testing.assert_allclose(j, special.jv(orders[:, None], -x), rtol=1e-12, atol=1e-13)
    expected = special.yv(orders[:, None], x)  # It overflows a little early.
    np.testing.assert_allclose(y.clip(-1e290), expected.clip(-1e290), rtol=1e-12, atol=1e-13)
