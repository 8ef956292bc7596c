"""Build with `lanewise export shift.py -o libshift.so`. main.c calls the result."""

import lanewise as lw
from lanewise import cuda


@cuda.jit
def shift_kernel(by, x):
    i = cuda.grid(1)
    if i < x.size:
        x[i] += by


@lw.entry("int64(float64, float64[:])")
def shift_twice(by, x):
    """Adds `by` to each element of `x` twice, and returns their number."""
    if by < 0:
        raise ValueError("negative shift")
    for _ in range(2):
        shift_kernel[(x.size + 99) // 100, 100](by, x)
    return x.size
