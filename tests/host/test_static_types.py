"""A typical kernel passes a type checker. `mypy` checks this file, and reports unused ignores."""

import math
from typing import assert_type

import numpy as np
from numpy.typing import NDArray

import lanewise as lw
from lanewise import cuda

Floats = NDArray[np.float32]


@cuda.jit(device=True)
def softened(x: float, by: float = 1.0) -> float:
    return x / math.sqrt(x * x + by)


@cuda.jit("float32(float32)", device=True, inline=True)
def doubled(x: float) -> float:
    return 2 * x


@cuda.jit
def unmarked(x: float) -> float:
    return x


@cuda.jit(fastmath=True)
def total(x: Floats, out: Floats) -> None:
    tile = cuda.shared.array(64, lw.float32)
    mine = cuda.local.array((2,), dtype=np.float32)
    t = cuda.threadIdx.x
    row, column = cuda.grid(2)
    mine[0] = 0
    for i in range(cuda.blockIdx.x * cuda.blockDim.x + t, x.size, cuda.gridsize(1)):
        mine[0] += softened(x[i], by=3.0) + doubled(row) + lw.float32(column)
    tile[t] = unmarked(mine[0])
    cuda.syncthreads()
    value = cuda.shfl_down_sync(0xFFFFFFFF, tile[t], 1)
    if cuda.laneid == 0 and t < 2 * cuda.warpsize:
        cuda.atomic.add(out, 0, value)


def test_the_typed_kernel_runs() -> None:
    x, out = cuda.to_device(np.ones(64, np.float32)), lw.zeros(1, np.float32)
    total[(1, 1), 64, cuda.stream()](x, out)
    assert out.copy_to_host()[0] == 2.5 + 66.5  # Threads 0 and 32 add their neighbours' values.


def what_only_a_checker_reads() -> None:
    assert_type(cuda.threadIdx.x + cuda.laneid, int)
    assert_type(softened(1.0) + doubled(1.0) + unmarked(1.0), float)
    assert_type(total.specialized, bool)
    softened("text")  # type: ignore[arg-type]
    print(cuda.threadIdx.w)  # type: ignore[attr-defined]
    total.lunch()  # type: ignore[attr-defined]
