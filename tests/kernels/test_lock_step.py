"""Old warp-synchronous code gets its lock-step result, however the threads are laid on lanes."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lanewise as lw
from lanewise import cuda
from lanewise.backends.cpu.device import CpuDevice, Overrides
from lanewise.passes.assumptions import Assumptions
from lanewise.passes.lock_step.conflicts import find_meeting_points
from lanewise.passes.pipeline import optimise

FORCED = {
    "scalar": Overrides(width=1),
    "8 lanes": Overrides(width=8),
    "general": Overrides(general=True),
}


@pytest.fixture(params=["planned", *FORCED])
def way(request, device):
    if request.param == "planned":
        yield
    elif str(device) != "cpu":
        pytest.skip("only the CPU has other ways")
    else:
        with lw.use_device(CpuDevice(FORCED[request.param])):
            yield


@cuda.jit(device=True)
def rank():
    return cuda.threadIdx.y * cuda.blockDim.x + cuda.threadIdx.x


@cuda.jit(device=True)
def last_warp(s, t):
    s[t] += s[t + 32]
    s[t] += s[t + 16]
    s[t] += s[t + 8]
    s[t] += s[t + 4]
    s[t] += s[t + 2]
    s[t] += s[t + 1]


@pytest.mark.parametrize("block", [(128, 1), (8, 16)])
def test_the_unrolled_last_warp_of_a_reduction(way, block):
    @cuda.jit
    def sums(table, out):
        s, t = cuda.shared.array(128, np.float64), rank()
        s[t] = table[cuda.blockIdx.x, t]
        cuda.syncthreads()
        if t < 64:
            s[t] += s[t + 64]
        cuda.syncthreads()
        if t < 32:
            last_warp(s, t)
        cuda.syncthreads()
        out[cuda.blockIdx.x, t] = s[0]

    table, out = np.arange(384.0).reshape(3, 128) ** 2, np.zeros((3, 128))
    sums[3, block](table, out)
    assert_array_equal(out, table.sum(axis=1, keepdims=True) + 0 * out)


def test_each_warp_sums_rows_of_its_own_in_loops_of_unknown_length(way):
    @cuda.jit
    def row_sums(table, lengths, half, out):
        s, t = cuda.shared.array(96, np.int64), cuda.threadIdx.x
        lane = t % 32
        for row in range(t // 32, table.shape[0], 3):
            if lengths[row] == 0:
                continue
            s[t] = 0
            for column in range(lane, lengths[row], 32):
                s[t] += table[row, column]
            step = half
            while step > 0:
                if lane < step:
                    s[t] += s[t + step]
                step //= 2
            if lane == 31:
                out[row] = s[t - 31]
        cuda.syncthreads()
        if t == 0:
            out[-1] = out[:-1].sum()

    table, lengths = np.arange(800).reshape(8, 100), np.array([100, 3, 0, 64, 33, 99, 1, 50])
    out, want = np.zeros(9, np.int64), [row[:n].sum() for row, n in zip(table, lengths)]
    row_sums[1, 96](table, lengths, 16, out)
    assert out.tolist() == [*want, sum(want)]


def test_scan_reversal_broadcast_and_overwrite_in_one_warp(way):
    @cuda.jit
    def steps(x, out):
        s, t = cuda.shared.array(0, np.int64), cuda.threadIdx.x
        s[t] = x[t]
        for distance in (1, 2, 4, 8, 16):
            if t >= distance:
                s[t] += s[t - distance]
        out[0, t] = s[t]
        s[t] = s[31 - t]
        out[1, t] = s[t]
        if t == 31:
            s[0] = -5
        out[2, t] = s[0]
        s[t] = 0
        if t < 4:
            s[x[t]] = 1
        cuda.syncthreads()
        out[3, t] = s[t]

    x, out = np.arange(32)[::-1].copy(), np.zeros((4, 32), np.int64)
    steps[1, 32, 0, 256](x, out)
    assert_array_equal(out, [x.cumsum(), x.cumsum()[::-1], [-5] * 32, np.arange(32) >= 28])


def test_the_same_steps_in_global_memory(way):
    @cuda.jit
    def sums(table):
        if cuda.threadIdx.x < 32:
            last_warp(table[cuda.blockIdx.x], cuda.threadIdx.x)

    table = np.arange(320).reshape(5, 64) ** 2
    want = table.sum(axis=1)
    sums[5, 64](table)
    assert_array_equal(table[:, 0], want)


def test_steps_before_a_lock(way):
    @cuda.jit
    def total(x, lock, out):
        s, t = cuda.shared.array(64, np.int64), cuda.threadIdx.x
        s[t] = x[cuda.grid(1)]
        cuda.syncthreads()
        if t < 32:
            last_warp(s, t)
            if t < 2:
                while cuda.atomic.cas(lock, 0, 0, 1):
                    pass
                cuda.threadfence()
                out[0] += s[0]
                cuda.threadfence()
                cuda.atomic.exch(lock, 0, 0)

    x, out = np.arange(256), np.zeros(1, np.int64)
    total[4, 64](x, np.zeros(1, np.int32), out)
    assert out[0] == 2 * x.sum()


def test_the_sanitizer_still_reports_the_race():
    @cuda.jit
    def total(out):
        s, t = cuda.shared.array(64, np.int64), cuda.threadIdx.x
        s[t] = t
        cuda.syncthreads()
        if t < 32:
            last_warp(s, t)
        out[t] = s[t]

    with pytest.raises(lw.SanitizerError, match="syncwarp"), lw.sanitize():
        total[1, 64](np.zeros(64, np.int64))


def tree(x):
    s, t = cuda.shared.array(256, np.int64), rank()
    s[t] = x[t]
    for half in (128, 64, 32, 16, 8, 4, 2, 1):
        cuda.syncthreads()
        if t <= half - 1:
            s[t] += s[half + t]
    if t == 0:
        x[0] = s[0]


def tile_with_a_halo(x):
    s, tx, ty = cuda.shared.array((18, 18), np.int64), cuda.threadIdx.x, cuda.threadIdx.y
    for n in range(rank(), 18 * 18, 256):
        s[n // 18, n % 18] = x[n]
    cuda.syncthreads()
    s[ty + 1, tx + 1] += 1
    if tx == 0:
        s[ty + 1, 0] = 0
    cuda.syncthreads()
    x[rank()] = s[ty, tx] + s[ty + 2, tx + 2]


def private_rows_and_columns(x):
    rows, columns = cuda.shared.array((256, 8), np.int64), cuda.shared.array((8, 256), np.int64)
    t = rank()
    for value in x:
        rows[t, value] += 1
        columns[rows[t, 0], t] += rows[t, value & 7]
    x[t] = columns[3, t]


def block_stride_update(x):
    s = cuda.shared.array(4096, np.int64)
    for n in range(rank(), x.size, 256):
        s[n] = x[n]
        s[n] *= s[n + 2048]
    cuda.syncthreads()
    x[0] = s[5]


@pytest.mark.parametrize(
    "function", [tree, tile_with_a_halo, private_rows_and_columns, block_stride_update]
)
def test_code_without_races_gets_no_more_barriers(function):
    from lanewise.language.functions import Options

    kernel = cuda.jit(function)._translate((lw.int64[::1],), Options())
    assumptions = Assumptions((16, 16, 1), small_sizes=True)
    assert not find_meeting_points(optimise(kernel, assumptions), assumptions)
