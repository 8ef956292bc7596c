import enum
from collections import namedtuple

import numpy as np
import pytest

import lanewise as lw
from lanewise import cuda


class Planet(enum.Enum):
    EARTH = (5.9, 6.3)
    MARS = (0.6, 3.3)


class Status(enum.IntEnum):
    FINE = 200
    LOST = 404


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_times_agree_with_numpy(device):
    def compute(month, moment, span, three):
        spans = moment - month, span * three, span * 0.5, span / three, -abs(span), span % WEEK
        return spans, month + span, (month < moment, span != span, span / WEEK)

    WEEK = np.timedelta64(1, "W")
    on_device = cuda.jit(compute, device=True)

    @cuda.jit
    def kernel(months, moment, spans, out_spans, out_dates, out_numbers):
        i = cuda.grid(1)
        out_spans[i], out_dates[i], out_numbers[i] = on_device(months[i], moment, spans[i], 3)

    rng = np.random.default_rng(0)
    months, spans = (
        rng.integers(-9000, 9000, 64).view("M8[M]"),
        rng.integers(-999, 999, 64).view("m8[h]"),
    )
    months[3], spans[5] = "NaT", "NaT"
    moment = np.datetime64("2001-02-03T04:05:06")
    outs = np.zeros((64, 6), "m8[s]"), np.zeros(64, "M8[m]"), np.zeros((64, 3))
    kernel[1, 64](months, moment, spans, *outs)
    for got, expected in zip(outs, compute(months, moment, spans, 3), strict=True):
        np.testing.assert_array_equal(got, np.array(expected).T)


def test_two_dates_cannot_be_added():
    @cuda.jit
    def kernel(dates):
        dates[0] = dates[0] + dates[1]

    with pytest.raises(lw.CompileError, match=r"`\+` is not defined for datetime64\[D\]"):
        kernel[1, 1](np.zeros(2, "M8[D]"))


def test_enums(device):
    @cuda.jit
    def kernel(out, home, status):
        i = cuda.grid(1)
        planet = Planet.MARS if i else Planet["EARTH"]
        out[i] = planet is home, planet != home, planet.value[1], status + i, status is Status.LOST

    out = np.zeros((2, 5))
    kernel[1, 2](out, Planet.MARS, Status.LOST)
    assert out.tolist() == [[0, 1, 6.3, 404, 1], [1, 0, 3.3, 405, 1]]
    kernel[1, 2](out, Planet.EARTH, Status.FINE)
    assert out.tolist() == [[1, 0, 6.3, 200, 0], [0, 1, 3.3, 201, 0]]


def test_vectors_and_named_tuples(device):
    Range = namedtuple("Range", "low high", defaults=[9])

    @cuda.jit
    def kernel(out):
        shared = cuda.shared.array(2, cuda.float32x4)
        i = cuda.grid(1)
        shared[i] = cuda.float4(0.5, cuda.short2(i, 2.9), Range(low=i).high)
        cuda.syncthreads()
        v = shared[1 - i]
        out[i] = v.x, v.y, v.z, v.w

    out = np.zeros((2, 4))
    kernel[1, 2](out)
    assert out.tolist() == [[0.5, 1, 2, 9], [0.5, 0, 2, 9]]
    with pytest.raises(lw.CompileError, match="int32x3 has 3 items, but 2 were given"):
        cuda.jit(lambda: cuda.int3(1, 2) and None)[1, 1]()
