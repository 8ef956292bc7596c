"""Atomics, barriers and warp operations."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from lanewise import cuda

pytestmark = pytest.mark.usefixtures("device")

FULL = 0xFFFFFFFF
MODELS = {
    "add": np.add,
    "sub": np.subtract,
    "and_": np.bitwise_and,
    "or_": np.bitwise_or,
    "xor": np.bitwise_xor,
    "min": np.minimum,
    "max": np.maximum,
}


@pytest.mark.parametrize(
    "name, dtype",
    [
        *((name, "i4") for name in MODELS),
        ("add", "f4"),
        ("sub", "f8"),
        ("max", "f4"),
        ("min", "u8"),
    ],
)
def test_atomics_on_one_cell_many_cells_and_shared_memory(name, dtype):
    update = getattr(cuda.atomic, name)

    @cuda.jit
    def kernel(values, one, many, by_block):
        cells = cuda.shared.array(3, values.dtype)
        i, t = cuda.grid(1), cuda.threadIdx.x
        if t < 3:
            cells[t] = 77
        cuda.syncthreads()
        if i % 7:
            update(cells, i % 3, values[i])
            update(many, i % 5, values[i])
        cuda.syncthreads()
        if t < 3:
            by_block[cuda.blockIdx.x, t] = cells[t]
        if i % 7:
            update(one, 0, values[i])

    values = np.random.default_rng(0).integers(64, 128, 400).astype(dtype)
    found = [np.full(shape, 77, dtype) for shape in (1, 5, (4, 3))]
    expected = [array.copy() for array in found]
    kernel[4, 100](values, *found)
    (i,) = np.nonzero(np.arange(400) % 7)
    for array, index in zip(expected, (i * 0, i % 5, (i // 100, i % 3)), strict=True):
        MODELS[name].at(array, index, values[i])
    for got, want in zip(found, expected, strict=True):
        assert_array_equal(got, want)


@pytest.mark.parametrize("cells", [1, 300, 5000])
@pytest.mark.parametrize("grid", [4, 80])
def test_scattered_atomics_lose_nothing(cells, grid):
    @cuda.jit
    def kernel(keys, counts):
        for i in range(cuda.grid(1), keys.size, cuda.gridsize(1)):
            cuda.atomic.add(counts, keys[i], 1)

    @cuda.jit
    def once_each(keys, counts):
        cuda.atomic.add(counts, keys[cuda.grid(1)], 1)

    keys, counts = np.random.default_rng(0).integers(0, cells, 80 * 256), np.zeros(cells, "f4")
    kernel[grid, 256](keys, counts[::-1])
    once_each[80, 256](keys, counts[::-1])
    assert_array_equal(counts[::-1], 2 * np.bincount(keys, minlength=cells))


def test_a_thread_sees_its_own_atomic():
    @cuda.jit
    def kernel(total, seen):
        cuda.atomic.add(total, 0, 1)
        seen[cuda.grid(1)] = cuda.atomic.add(total, 0, 0)

    seen = np.zeros(256, np.int32)
    kernel[4, 64](np.zeros(1, np.int32), seen)
    assert seen.min() >= 1 and seen.max() == 256


def test_tickets_are_unique_and_counters_wrap():
    @cuda.jit
    def kernel(counters, tickets):
        i = cuda.grid(1)
        if i % 3:
            tickets[cuda.atomic.add(counters, 0, 1)] = i
        cuda.atomic.inc(counters, 1, 6)
        cuda.atomic.dec(counters, 2, 6)

    counters, tickets = np.zeros(3, np.uint32), np.zeros(2000, np.int64)
    kernel[30, 100](counters, tickets)
    assert counters.tolist() == [2000, 3000 % 7, -3000 % 7]
    assert sorted(tickets) == [i for i in range(3000) if i % 3]


def test_a_spin_lock_between_threads_of_one_warp_ends():
    @cuda.jit
    def kernel(lock, total):
        while cuda.atomic.cas(lock, 0, 0, 1) != 0:
            pass
        cuda.threadfence()
        total[0] += cuda.grid(1)
        cuda.threadfence()
        cuda.atomic.exch(lock, 0, 0)

    total = np.zeros(1, np.int64)
    kernel[20, 48](np.zeros(1, np.int32), total)
    assert total[0] == sum(range(960))


@pytest.mark.usefixtures("every_bounds_mode")
def test_a_thread_can_wait_for_a_later_one():
    @cuda.jit
    def kernel(turn, order):
        t = cuda.threadIdx.x
        while cuda.atomic.add(turn, 0, 0) != 39 - t:
            pass
        order[39 - t] = t
        cuda.threadfence()
        cuda.atomic.add(turn, 0, 1)

    order = np.zeros(40, np.int64)
    kernel[1, 40](np.zeros(1, np.int32), order)
    assert order.tolist() == list(range(40))[::-1]


@pytest.mark.usefixtures("every_bounds_mode")
def test_voting_barriers_ignore_threads_that_have_returned():
    @cuda.jit
    def kernel(out):
        t = cuda.threadIdx.x
        if t >= 37:
            return
        out[t, 0] = cuda.syncthreads_count(t % 2)
        out[t, 1] = cuda.syncthreads_and(t < 37)
        out[t, 2] = cuda.syncthreads_or(t >= 37)

    out = np.zeros((37, 3), np.int32)
    kernel[1, 50](out)
    assert (out == [18, 1, 0]).all()


@pytest.mark.parametrize("block", [(64, 1), (32, 2), (16, 4)])
def test_shuffles_and_votes(block):
    @cuda.jit
    def kernel(values, out):
        t = cuda.threadIdx.y * cuda.blockDim.x + cuda.threadIdx.x
        v = values[t]
        out[0, t] = cuda.shfl_down_sync(FULL, v, 3)
        out[1, t] = cuda.shfl_up_sync(FULL, v, 5)
        out[2, t] = cuda.shfl_xor_sync(FULL, v, 9)
        out[3, t] = cuda.shfl_sync(FULL, v, 7)
        out[4, t] = cuda.shfl_sync(FULL, v, int(v))
        out[5, t] = (
            cuda.all_sync(FULL, t < 40)
            + 2 * cuda.any_sync(FULL, t == 40)
            + 4 * cuda.eq_sync(FULL, t < 32)
        )
        out[6, t] = cuda.popc(cuda.activemask() & cuda.lanemask_lt()) + cuda.laneid

    values, out = np.random.default_rng(0).permutation(64) + 0.5, np.zeros((7, 64))
    kernel[1, block](values, out)
    t = np.arange(64)
    lane, first = t % 32, t // 32 * 32
    sources = [
        np.where(lane < 29, t + 3, t),
        np.where(lane >= 5, t - 5, t),
        t ^ 9,
        first + 7,
        first + values.astype(int) % 32,
    ]
    assert_array_equal(out, [*values[sources], np.where(t < 32, 5, 6), 2 * lane])


def test_lanes_meet_at_shuffles_on_different_branches():
    @cuda.jit
    def kernel(out):
        t = cuda.threadIdx.x
        if t % 2:
            out[t] = cuda.shfl_xor_sync(FULL, t * 10, 1)
        else:
            out[t] = -cuda.shfl_xor_sync(FULL, t * 100, 1)

    out = np.zeros(32, np.int64)
    kernel[1, 32](out)
    assert out.tolist() == [(t - 1) * 100 if t % 2 else -(t + 1) * 10 for t in range(32)]


@pytest.mark.usefixtures("every_bounds_mode")
def test_local_arrays_swapped_across_barriers():
    @cuda.jit
    def kernel(out, turns):
        t = cuda.threadIdx.x
        front, back = cuda.local.array(2, np.int64), cuda.local.array(2, np.int64)
        front[0], front[1] = t, 1
        for _ in range(turns):
            back[0], back[1] = front[0] + front[1], front[0]
            front, back = back, front
            cuda.syncthreads()
        out[t] = front[t % 2]

    out = np.zeros(70, np.int64)
    kernel[1, 70](out, 5)
    assert out.tolist() == [5 * t + 3 if t % 2 else 8 * t + 5 for t in range(70)]


def test_one_variable_for_arrays_of_different_spaces():
    @cuda.jit
    def kernel(a, out):
        t = cuda.threadIdx.x
        tile, own = cuda.shared.array(20, np.int64), cuda.local.array(20, np.int64)
        tile[t], own[t] = 2 * t, 3 * t
        out[t] = (a if t % 3 == 0 else tile if t % 3 == 1 else own)[t]

    out = np.zeros(20, np.int64)
    kernel[1, 20](np.arange(20), out)
    assert out.tolist() == [t * (1 + t % 3) for t in range(20)]
