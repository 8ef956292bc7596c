"""Pickles that an earlier release stored still load and work.

If this fails, keep the name or the state that the sample needs: never write a sample again.
"""

import pickle
import sys
from pathlib import Path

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
