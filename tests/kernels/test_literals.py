"""`literals="float32"`: a literal takes the type of what it meets, as in NumPy 2."""

import cmath
import math
import pickle
from collections import namedtuple

import numpy as np
import pytest

from lanewise import cuda

TENTH, COUNT = 0.1, 7


def singles(x, out):
    out[0], out[1], out[2], out[3] = x * 0.1, 1 - x, x + 1 / COUNT, x * (2 * math.pi)
    out[4], out[5], out[6] = x == TENTH, max(x, 0.7) + 3, (x if x > 1 else 0.3) + 0.1
    total = 0.0
    for _ in range(COUNT * 10):
        total += x
    out[7], out[8], out[9] = total, x * (0.7 if x < 1 else 0.9), x * -math.sqrt(2)
    squares = 0
    for _ in range(COUNT * 10):
        squares += x * x
    out[10], out[11] = (x if x < 1 else 0) + 0.2 + squares, x * (TENTH, 0.3)[int(x)]


def doubles(x, wide, whole, half, out):
    out[0], out[1], out[2], out[3] = wide * 0.1, whole * 0.1, x * np.float64(0.1), 0.1
    out[4], out[5], out[6] = x * 0.1, x * whole, half * 0.1


def test_float32_arithmetic_stays_in_float32(device):
    found, wanted = np.zeros((2, 12), "f4")
    cuda.jit(singles, literals="float32", fma=False)[1, 1](np.float32(0.1), found)
    singles(np.float32(0.1), wanted)
    wanted[6] = np.float32(0.3) + np.float32(0.1)  # A variable has one type, whatever the branch.
    wanted[5] = np.float32(0.7) + 3
    assert found.tolist() == wanted.tolist()


def test_what_meets_no_narrower_float_keeps_every_bit(device):
    found, wanted = np.zeros((2, 7))
    args = np.float32(0.3), np.float64(0.3), np.int64(3), np.float16(0.3)
    cuda.jit(doubles, literals=np.float32)[1, 1](*args, found)
    doubles(*args, wanted)
    assert found.tolist() == wanted.tolist()


def test_a_device_function_follows_its_caller_unless_it_chooses():
    def scale(x, factor):
        return x * factor * 0.1

    follows, chooses = (cuda.jit(scale, device=True, literals=way) for way in (None, "float64"))

    def kernel(x, out):
        out[0], out[1] = follows(x, 0.7), chooses(x, 0.7)

    x, out = np.float32(0.3), np.zeros(2)
    cuda.jit(kernel, literals=" Float32")[1, 1](x, out)
    assert out.tolist() == [scale(x, 0.7), scale(float(x), 0.7)]
    cuda.jit(kernel)[1, 1](x, out)
    assert out.tolist() == [scale(float(x), 0.7)] * 2
    with pytest.raises(ValueError, match="literals must be one of float32, float64"):
        cuda.jit(kernel, literals="half")


Pair = namedtuple("Pair", "first second")


@cuda.jit(device=True)
def halved(value, factor=0.5):
    return value * factor


def of_integers(x, i, pixel, step, pair, out):
    count = 0
    for _ in range(i):
        count += 1
    position = (i + 0.5) / count
    out[0] = isinstance(x * i + x / i - i / 3 + position * step, np.float32)
    out[1] = isinstance(max(x, i) + (x if x > 1 else i) + 2**x + math.pow(x, i), np.float32)
    out[2] = isinstance(x * math.sqrt(i) * float(i) * np.sqrt(2.0) * (i > 1) * 0.3, np.float32)
    out[3] = isinstance(pixel * 0.3 + 0.1, np.float32)
    out[4] = isinstance(x * pair.first + pair.second[0] + Pair(0.1, 2).first, np.float32)
    out[5] = isinstance(halved(x) + halved(i, step) + cuda.fma(x, i, 1), np.float32)
    out[6] = isinstance(x * 2j + cmath.exp(-1j * i) + complex(x, 0) + pair.second[1], np.complex64)
    out[7] = isinstance(x + (1 + 2j).real + abs(3j) + cuda.selp(i, 0.1, 2), np.float32)
    total = 0j
    for k in range(i):
        total += x * (k * 0.1 if k else k)
    out[8] = isinstance(total, np.complex64)
    out[9] = isinstance(sum((x, x)) + sum(out) + math.log(x, 2), np.float32)


def test_integers_and_pythons_arguments_do_not_widen_a_float32(device):
    out = np.zeros(10, "f4")
    args = np.float32(0.3), 3, np.uint8(7), 0.1, Pair(0.2, (0.3, 1j)), out
    cuda.jit(of_integers, literals="float32")[1, 1](*args)
    assert out.all(), out


def test_pythons_numbers_keep_64_bits_until_they_meet_a_float(device):
    def kernel(x, n, step, out):
        out[0], out[1], out[2] = int(n / 3), step * n, x * (n - (n - 0.5))
        out[3], out[4] = np.float64(x) * step, x * np.float64(step)

    found, wanted = np.zeros((2, 5))
    cuda.jit(kernel, literals="float32")[1, 1](np.float32(0.3), 2**40 + 2, 0.1, found)
    kernel(np.float32(0.3), 2**40 + 2, 0.1, wanted)
    assert found.tolist() == wanted.tolist()


def scaled(x, factor, out):
    out[0] = x * factor


def test_only_pythons_float_adapts_as_an_argument(device):
    kernel, x = cuda.jit(scaled, literals="float32"), np.float32(0.3)
    out = cuda.to_device(np.zeros(1))
    special = pickle.loads(pickle.dumps(kernel.specialize(x, 0.1, out)))
    declared = cuda.jit("void(f4, f8, f8[:])", literals="float32")(scaled)
    for factor in (0.1, np.float64(0.1), 0.1, np.float64(0.1)):  # Again, on the fast paths.
        kernel[1, 1](x, factor, out)
        assert out[0] == x * factor
    special[1, 1](x, 0.1, out)
    assert out[0] == x * 0.1
    declared[1, 1](x, 0.1, out)
    assert out[0] == float(x) * 0.1


def test_a_half_keeps_literals_but_not_large_integers(device):
    def kernel(half, n, out):
        out[0], out[1] = half * 0.1 + 1, half / n

    out = np.zeros(2)
    cuda.jit(kernel, literals="float32")[1, 1](np.float16(3), 100_000, out)
    assert out.tolist() == [np.float16(3) * 0.1 + 1, np.float32(3) / 100_000]
