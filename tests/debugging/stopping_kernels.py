"""Kernels that stop. The tests name their lines by the comments at their ends."""

import numpy as np

from lanewise import cuda

SCALE = 10


@cuda.jit(device=True)
def scaled(value, by):
    product = value * by  # multiplies
    return product  # returns


@cuda.jit
def reverse(data, out):
    tile = cuda.shared.array(8, np.float32)
    own = cuda.local.array(2, np.int32)
    t, i = cuda.threadIdx.x, cuda.grid(1)
    own[0], own[1] = t, i
    tile[t] = data[i]
    if i >= 19:
        breakpoint()  # stops
    cuda.syncthreads()  # waits
    value = scaled(tile[7 - t], SCALE)  # calls
    for turn in range(2):  # loops
        value += turn  # adds
    out[i] = value  # stores


@cuda.jit(device=True)
def factorial(n):
    if n == 1:
        breakpoint()
        return 1  # ends
    return n * factorial(n - 1)  # recurses


@cuda.jit("void(int64[:])")
def factorials(out):
    out[cuda.grid(1)] = factorial(3)  # starts
