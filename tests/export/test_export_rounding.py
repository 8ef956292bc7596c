"""In an entry, `math.ceil` and its kin give integers, as they do when it runs as Python."""

import math

import numpy as np
import pytest

import lanewise as lw
from lanewise import cuda

tvm_ffi = pytest.importorskip("tvm_ffi")


@cuda.jit
def round_down(x):
    i = cuda.grid(1)
    if i < x.size:
        x[i] = math.floor(x[i])


@lw.entry("int64(float64[:], float64)")
def round_all(x, scale):
    blocks = 1
    if x.size > 32:
        blocks = math.ceil(x.size / 32)
    round_down[blocks, 32](x)
    return math.trunc(scale) << 1


def test_a_grid_sized_by_math_ceil(tmp_path):
    library = str(tmp_path / "librounding.so")
    lw.export(library, [round_all])
    exported = tvm_ffi.load_module(library).round_all
    x = np.append(np.arange(69) / 2, np.inf)
    expected = np.floor(x)
    assert exported(x, -3.5) == -6
    np.testing.assert_array_equal(x, expected)
    with pytest.raises(ValueError, match="NaN"):
        exported(x, math.nan)
