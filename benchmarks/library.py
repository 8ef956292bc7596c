"""Times kernels that use complex numbers, float16 and random numbers, against NumPy."""

import timeit

import numpy as np

from lanewise import cuda
from lanewise.cuda import random

N = 1 << 20
SHAPE = N // 256, 256


@cuda.jit
def multiply_add(out, x, y):
    i = cuda.grid(1)
    out[i] = x[i] * y[i] + x[i]


@cuda.jit
def exponential(out, x):
    i = cuda.grid(1)
    out[i] = np.exp(x[i])


@cuda.jit
def uniform(out, states):
    i = cuda.grid(1)
    for row in range(len(out)):
        out[row, i] = random.xoroshiro128p_uniform_float32(states, i)


def report(name, *runs):
    ours, numpy = (1e3 * min(timeit.repeat(run, number=1, repeat=5)) for run in runs)
    print(f"{name:28} {ours:8.2f} ms   NumPy {numpy:8.2f} ms")


def main():
    rng = np.random.default_rng(0)
    z = rng.normal(size=2 * N).view(complex)
    for x in (z.astype("c8"), z, z.real.astype("f2")):
        out = np.empty_like(x)
        report(
            f"{x.dtype} x * y + x",
            lambda x=x, out=out: multiply_add[SHAPE](out, x, x),
            lambda x=x, out=out: np.add(np.multiply(x, x, out), x, out),
        )
    out = np.empty_like(z)
    report("complex128 exp", lambda: exponential[SHAPE](out, z), lambda: np.exp(z, out))
    draws, states = np.empty((64, N // 64), "f4"), random.create_xoroshiro128p_states(N // 64, 1)
    report(
        "uniform float32",
        lambda: uniform[N // 64 // 256, 256](draws, states),
        lambda: rng.random(dtype="f4", out=draws),
    )


if __name__ == "__main__":
    main()
