"""The cost of exchanging arrays, and what a pool saves."""

import argparse
import resource
import time
import timeit
from pathlib import Path

import numpy as np
import torch

import lanewise as lw
from lanewise import cuda

EXCHANGES = 1_000_000
TEMPORARY_BYTES = 64 * 2**20


@cuda.jit
def add(a, b, out):
    i = cuda.grid(1)
    if i < out.size:
        out[i] = a[i] + b[i]


def best(action, number):
    action()
    return min(timeit.repeat(action, number=number, repeat=7)) / number


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def tiny_launch():
    def cost(a, b, out):
        return best(lambda: add[1, 32](a, b, out), 20_000)

    numpy = cost(*(np.zeros(32, np.float32) for _ in range(3)))
    tensors = cost(*(torch.zeros(32) for _ in range(3)))
    print(
        f"tiny launch: NumPy {numpy * 1e6:.2f} us, PyTorch {tensors * 1e6:.2f} us, "
        f"ratio {tensors / numpy:.2f} (target: at most 2)"
    )


def temporaries():
    count = TEMPORARY_BYTES // 4
    numpy = best(lambda: np.empty(count, np.float32).fill(1), 5)
    with lw.memory.using(lw.memory.PoolResource()):
        pooled = best(lambda: lw.empty(count, np.float32).fill(1), 5)
    print(f"make and fill 64 MB: np.empty {numpy * 1e3:.1f} ms, pool {pooled * 1e3:.1f} ms")


def exchanges():
    def run(count):
        for _ in range(count // 4):
            np.from_dlpack(lw.from_dlpack(np.empty(16)))
            torch.from_dlpack(lw.from_dlpack(torch.empty(16)))

    run(20_000)
    before, start = resident_bytes(), time.perf_counter()
    run(EXCHANGES)
    growth, each = resident_bytes() - before, (time.perf_counter() - start) / EXCHANGES
    print(
        f"{EXCHANGES} exchanges: {each * 1e6:.1f} us each, resident memory {growth / 1024:+.0f} kB"
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (tiny_launch, temporaries, exchanges)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts, help="all by default")
    chosen = parser.parse_args().part
    with lw.use_device("cpu"):
        for name in [chosen] if chosen else parts:
            parts[name]()
