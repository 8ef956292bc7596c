"""`literals="float32"`: a literal takes the type of what it meets, as in NumPy 2."""

import math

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
