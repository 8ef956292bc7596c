import ml_dtypes
import numpy as np
import pytest

import lanewise as lw
from lanewise import cuda

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
HALVES = [np.float16, ml_dtypes.bfloat16]


@cuda.jit
def count(totals):
    own = cuda.shared.array(5, totals.dtype)
    t = cuda.threadIdx.x
    if t < 5:
        own[t] = 0
    cuda.syncthreads()
    cuda.atomic.add(own, t % 5, t % 2)
    cuda.syncthreads()
    if t < 5:
        cuda.atomic.add(totals[1:], t, own[t])


@pytest.mark.parametrize("half", HALVES)
def test_neighbours_are_updated_at_once(device, half):
    totals = np.zeros(7, half)  # Every partial sum is exact, in any order.
    count[20, 64](totals)
    t = np.arange(64)
    assert totals.tolist() == [0, *(20 * np.bincount(t % 5, t % 2)), 0]


def test_the_sanitizer_tells_neighbours_apart():
    @cuda.jit
    def kernel(a, stored):
        if cuda.grid(1):
            cuda.atomic.add(a, 0, 1)
        else:
            a[stored] = 9

    a = np.zeros(3, np.float16)
    with lw.sanitize():
        kernel[2, 4](a, 1)
    assert a.tolist() == [7, 9, 0]
    with pytest.raises(lw.SanitizerError), lw.sanitize():
        kernel[2, 4](a, 0)


@pytest.mark.parametrize("half", HALVES)
def test_each_kind_on_every_value(device, half):
    @cuda.jit
    def kernel(cells, operands, old):
        i = cuda.grid(1)
        if i < operands.size:
            old[i] = cuda.atomic.add(cells, (0, i), operands[i])
            cuda.atomic.sub(cells, (1, i), operands[i])
            cuda.atomic.max(cells, (2, i), operands[i])
            cuda.atomic.nanmin(cells, (3, i), operands[i])
            cuda.atomic.exch(cells, (4, i), operands[i])

    bits = np.arange(1, 2**16, dtype=np.uint16)
    near = bits + np.random.default_rng(0).integers(0, 2**12, bits.size, np.uint16)
    x, y = bits.view(half), near.view(half)
    cells, old = np.tile(x, (5, 1)), np.zeros_like(x)
    kernel[256, 256](cells, y, old)
    expected = [x + y, x - y, np.where(y > x, y, x), np.where((y < x) | (x != x), y, x), y]
    np.testing.assert_array_equal(cells.astype("f4"), np.array(expected).astype("f4"))
    np.testing.assert_array_equal(old.view(np.uint16), bits)
