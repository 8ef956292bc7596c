"""The pattern of frbb: a block reduces, then one of its threads adds the result under a lock."""

import numpy as np
import pytest

import lanewise as lw
from lanewise import cuda
from lanewise.backends.cpu.abi import Mode


@pytest.fixture(autouse=True)
def cpu():
    with lw.use_device("cpu"):
        yield


def mode_of(kernel):
    ((executable,),) = (variants.values() for variants in kernel._variants.executables.values())
    return executable.descriptor.mode


@pytest.mark.parametrize("block", [(64, 1), (32, 2)])
def test_a_lock_that_few_threads_take_keeps_the_lanes(block):
    @cuda.jit
    def total(x, out, mutex):
        tile = cuda.shared.array((2, 64), np.int64)
        tx, ty = cuda.threadIdx.x, cuda.threadIdx.y
        tile[ty, tx] = x[cuda.blockIdx.x, ty * cuda.blockDim.x + tx]
        cuda.syncthreads()
        if tx == 0:
            while cuda.atomic.compare_and_swap(mutex, 0, 1) != 0:
                pass
            cuda.threadfence()
            for i in range(cuda.blockDim.x):
                out[0] += tile[ty, i]
            cuda.threadfence()
            cuda.atomic.exch(mutex, 0, 0)

    x, out = np.arange(4000 * 64).reshape(4000, 64), np.zeros(1, int)
    total[4000, block](x, out, np.zeros(1, "i4"))
    assert out[0] == x.sum() and mode_of(total) == Mode.BLOCKS


def test_the_one_thread_may_wait_for_its_own_block():
    @cuda.jit
    def set_before(flag):
        if cuda.threadIdx.x == 255:
            flag[0] = 1
        if cuda.threadIdx.x == 0:
            while flag[0] == 0:
                pass
            flag[1] = 1

    @cuda.jit
    def set_after(flag):
        if cuda.threadIdx.x == 0:
            while flag[0] == 0:
                pass
            flag[1] = 1
        if cuda.threadIdx.x == 255:
            flag[0] = 1

    for kernel in (set_before, set_after):
        flag = np.zeros(2, "i4")
        kernel[1, 256](flag)
        assert flag.tolist() == [1, 1] and mode_of(kernel) == Mode.BLOCKS
