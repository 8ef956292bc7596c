"""Shapes of control flow around barriers that OpenCL drivers have miscompiled."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from lanewise import cuda

pytestmark = pytest.mark.usefixtures("every_bounds_mode")


@pytest.mark.parametrize("block", [(1, 40, 1), (1, 1, 1), (2, 4, 5)])
def test_a_skipped_barrier_in_a_block_of_any_shape(block):
    @cuda.jit
    def add_reversed(out, waits_again):
        x, y, z = cuda.threadIdx.x, cuda.threadIdx.y, cuda.threadIdx.z
        t = (z * cuda.blockDim.y + y) * cuda.blockDim.x + x
        tile = cuda.shared.array(40, np.int64)
        tile[t] = t + 1
        cuda.syncthreads()
        if waits_again:
            cuda.syncthreads()
        out[cuda.blockIdx.y, z, y, x] += tile[out[0].size - 1 - t]

    out = np.zeros((2, *block[::-1]), np.int64)
    add_reversed[(1, 2), block](out, 0)
    assert_array_equal(out.reshape(2, -1), [np.arange(out[0].size, 0, -1)] * 2)


def test_threads_leave_a_loop_in_different_turns_after_a_barrier():
    @cuda.jit
    def last_turn(out, values, table, start, stop):
        x, y = cuda.grid(2)
        g = y * 96 + x
        last = 0
        cuda.syncthreads()
        for turn in range(4):
            for k in range(start, stop):
                last = values[k]
            if stop > 0:
                out[3, g] = turn
                if x % 3 == 1:
                    break
        out[2, g] += last
        out[3, g] += g + table[g].sum()

    out, g = np.zeros((4, 768), np.int64), np.arange(768)
    last_turn[(3, 2), (32, 4)](out, np.arange(600), np.zeros((768, 8), np.int64), 3, 35)
    assert_array_equal(out[2:], [g * 0 + 34, g + np.where(g % 3 == 1, 0, 3)])


def test_a_tree_sum_whose_spare_threads_return():
    @cuda.jit
    def kernel(values, sums):
        tile = cuda.shared.array(64, np.int64)
        t, i = cuda.threadIdx.x, cuda.grid(1)
        tile[t] = 0
        if i >= values.size:
            return
        tile[t] = values[i]
        step = cuda.blockDim.x // 2
        while step:
            cuda.syncthreads()
            if t >= step:
                return
            tile[t] += tile[t + step]
            step //= 2
        sums[cuda.blockIdx.x] = tile[0]

    values, sums = np.arange(150), np.zeros(3, np.int64)
    kernel[3, 64](values, sums)
    assert_array_equal(sums, np.add.reduceat(values, [0, 64, 128]))


def test_a_state_that_differs_only_by_the_branches_taken_outlives_barriers():
    @cuda.jit
    def kernel(out, turns):
        t = cuda.threadIdx.x
        state = 1
        for turn in range(turns):
            if state == 1:
                out[t, 0] += 1
                state = 2 if out[t, 0] > t % 5 else 1
            elif state == 2:
                out[t, 1] = turn
                state = 0
            cuda.syncthreads()
        out[t, 2] = state

    out, t = np.zeros((40, 3), np.int32), np.arange(40) % 5
    kernel[1, 40](out, 5)
    assert_array_equal(out.T, [t + 1, np.where(t < 4, t + 1, 0), np.where(t < 4, 0, 2)])


def test_a_tiled_product_with_static_and_dynamic_tiles():
    @cuda.jit
    def kernel(a, b, c):
        left, right = cuda.shared.array((4, 4), np.float32), cuda.shared.array(0, np.float32)
        x, y = cuda.grid(2)
        tx, ty = cuda.threadIdx.x, cuda.threadIdx.y
        total = np.float32(0)
        for start in range(0, a.shape[1], 4):
            left[ty, tx], right[4 * ty + tx] = a[y, start + tx], b[start + ty, x]
            cuda.syncthreads()
            for k in range(4):
                total += left[ty, k] * right[4 * k + tx]
            cuda.syncthreads()
        c[y, x] = total

    a, b = np.random.default_rng(0).integers(0, 9, (2, 12, 12)).astype("f4")
    c = np.zeros_like(a)
    kernel[(3, 3), (4, 4), 0, 64](a, b, c)
    assert_array_equal(c, a @ b)
