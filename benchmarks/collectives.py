"""Row sums and scans by `lw.block`, beside Numba's plain loops. Run it with compare.py."""

import numpy as np
from workload import Workload, cuda, float32, prange, reordering_loops
from workloads import close_to, uniform

import lanewise as lw

BLOCK = 256


@reordering_loops
def sum_rows(x, out):
    for row in prange(x.shape[0]):
        total = float32(0)
        for col in range(x.shape[1]):
            total += x[row, col]
        out[row] = total


def _row_sums(kernel, rows, cols):
    x = uniform((rows, cols))
    args = (x, np.zeros(rows, np.float32))
    return Workload(args, (rows,), (BLOCK,), kernel, sum_rows, "", close_to(x.sum(1, "f8")))


def short_rows(full):
    """A thread for each item."""

    @cuda.jit
    def kernel(x, out):
        total = lw.block.reduce(x[cuda.blockIdx.x, cuda.threadIdx.x])
        if cuda.threadIdx.x == 0:
            out[cuda.blockIdx.x] = total

    return _row_sums(kernel, 2**15 if full else 4, BLOCK)


def long_rows(full):
    """Each thread first sums its share of the row."""

    @cuda.jit
    def kernel(x, out):
        row, own = cuda.blockIdx.x, float32(0)
        for col in range(cuda.threadIdx.x, x.shape[1], cuda.blockDim.x):
            own += x[row, col]
        total = lw.block.reduce(own)
        if cuda.threadIdx.x == 0:
            out[row] = total

    return _row_sums(kernel, 2**11 if full else 4, 4096)


def row_scans(full):
    x = uniform((2**14 if full else 4, BLOCK))

    @cuda.jit
    def kernel(x, out):
        row, t = cuda.blockIdx.x, cuda.threadIdx.x
        out[row, t] = lw.block.inclusive_scan(x[row, t])

    @reordering_loops
    def cpu_loops(x, out):
        for row in prange(x.shape[0]):
            total = float32(0)
            for col in range(x.shape[1]):
                total += x[row, col]
                out[row, col] = total

    args = (x, np.zeros_like(x))
    return Workload(args, x.shape[:1], (BLOCK,), kernel, cpu_loops, "", close_to(x.cumsum(1, "f8")))


WORKLOADS = [short_rows, long_rows, row_scans]
