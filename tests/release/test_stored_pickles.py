"""Pickles that an earlier release stored still load and work.

If this fails, keep the name or the state that the sample needs: never write a sample again.
"""

import pickle
import sys
from collections import namedtuple
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lanewise as lw
from lanewise import cuda, sycl

FOLDER = Path(__file__).with_name("pickles")
KERNELS = f"kernels-1-python{sys.version_info.major}.{sys.version_info.minor}.pickle"


def stored(name):
    return pickle.loads((FOLDER / name).read_bytes())


def test_arrays_of_format_1():
    arrays = stored("arrays-1.pickle")
    assert all(isinstance(each, lw.Array) and str(each.device) == "cpu" for each in arrays.values())
    assert_array_equal(arrays["matrix"], np.array([[0, 3], [1, 4], [2, 5]], "i2"), strict=True)
    assert arrays["matrix"].strides == (2, 6)
    assert arrays["scalar"].shape == () and arrays["scalar"].item() == 2.5
    assert arrays["points"].tolist() == [(1.5, 7), (2.5, 8)]
    assert arrays["point"]["tag"] == 8


def test_kernels_of_format_1():
    kernels = stored(KERNELS)
    x = np.zeros(3, "f4")  # One short, which the kernel's `bounds` forgives.
    kernels["launch"](x, (0, 100), 1000.5j)
    assert x.tolist() == [1136, 1123, 1111]
    with pytest.raises(TypeError, match="no signature"):
        kernels["launch"](np.zeros(3), (0, 100), 1j)

    states, drawn = cuda.random.create_xoroshiro128p_states(1, seed=1), np.zeros(1, "u8")
    expected = sum(states.tolist()[0]) % 2**64
    kernels["draw"][1, 1](states, drawn)
    assert drawn[0] == expected

    squares = np.ones(3, "i8")
    sycl.call_kernel(kernels["square"], sycl.Range(3), squares)
    assert squares.tolist() == [1, 2, 5]
    assert_array_equal(kernels["double"](np.ones(2, "i1")), np.full(2, 2, "f4"), strict=True)
    assert kernels["last"](np.eye(2)).tolist() == [0, 1]
    assert kernels["total"](np.arange(100)) == 4950


def test_kernels_of_another_python_are_refused():
    other = next(path for path in FOLDER.glob("kernels-1-*") if path.name != KERNELS)
    with pytest.raises(pickle.UnpicklingError, match="same Python"):
        stored(other.name)


def test_signatures_of_format_1():
    kernels = stored(KERNELS.replace("kernels", "signatures"))
    point = np.dtype([("x", "f4"), ("tags", "u1", 2), ("name", "S3")], align=True)
    points = np.array([(1, (0, 0), b""), (2.5, (0, 0), b"ab")], point)
    kernels["move"][1, 1](points, points[1], namedtuple("Span", "low high")(10, 30))
    assert (points[0]["x"], points[0]["tags"][1]) == (23.5, 2)

    out, enums = np.zeros(1), kernels["steer"].py_func.__globals__
    kernels["steer"][1, 1](out, enums["Turn"].RIGHT, enums["Level"].LOW)
    assert out[0] == 1
    with pytest.raises(TypeError, match="no signature"):
        kernels["steer"][1, 1](out, 1, 1)

    halves = np.float16(3), np.full(1, 2, ml_dtypes.bfloat16)
    times = np.datetime64("2000-01-01"), np.timedelta64(1, "h")
    rest = np.array(["abc"]), None, np.int16
    kernels["measure"][1, 1](out, *halves, np.complex64(20j), *times, *rest)
    assert out[0] == 6 + 20 + 1 + 3 + 2


def test_small_objects_of_format_1():
    things = stored("objects-1.pickle")
    scalars = [lw.boolean, lw.int8, lw.float16, lw.complex64, lw.none]
    assert things["types"] == [*scalars, lw.float32[:, ::1], cuda.float32x2]
    assert things["signature"] == lw.void(lw.int32, lw.float64[:])
    assert things["overload"].signature == lw.void(lw.float64[::1])
    assert [finding.kind for finding in things["explanation"].findings] == ["gather"]
    flat, tiled, tile, *constants = things["sycl"]
    assert (flat, tiled.local_range, type(tile)) == ((2, 3), (2, 3), sycl.LocalAccessor)
    assert constants == [
        sycl.ItemType(2),
        sycl.NdItemType(1),
        sycl.MemoryOrder.ACQ_REL,
        sycl.MemoryScope.DEVICE,
        sycl.AddressSpace.LOCAL,
    ]
    assert isinstance(things["hint"], cuda.In) and things["hint"].value.tolist() == [0, 1]
    assert lw.zeros(2, device=things["device"]).tolist() == [0, 0]
    assert 0 < things["memory"].free <= things["memory"].total
    assert isinstance(things["compile error"], lw.CompileError)
    assert 'File "<stdin>", line' in str(things["compile error"])
    assert isinstance(things["launch error"], lw.LaunchError)
    assert [finding.kind for finding in things["report"].findings] == ["race"]
