"""Check the profiler: the share that it gives to planted slow lines, and what it costs."""

import argparse
import math
import os
import statistics
import subprocess
import sys
import time
from importlib import import_module

import numpy as np

import lanewise as lw
from lanewise import cuda

LEAST_SHARE, MOST_COST = 0.8, 1.2
PLANTED = "the slow line"


@cuda.jit
def vector_maths(x, order, out):
    i = cuda.grid(1)
    a = x[i] * x[i]
    b = math.tan(math.exp(math.sin(math.log(a + 1.0))))  # the slow line
    out[i] = a + b


@cuda.jit
def library_call(x, order, out):
    i = cuda.grid(1)
    a = x[i] + 3
    b = math.lgamma(a)  # the slow line
    out[i] = a + b


@cuda.jit
def cache_misses(x, order, out):
    i = cuda.grid(1)
    a = x[i] * x[i]
    b = x[order[order[order[i]]]]  # the slow line
    out[i] = a + b


@cuda.jit(device=True)
def roots(a):
    for _ in range(40):
        a = math.sqrt(a)  # the slow line
    return a


@cuda.jit
def device_function(x, order, out):
    i = cuda.grid(1)
    a = x[i] * x[i]
    out[i] = a + roots(a)


@cuda.jit
def inside_a_loop(x, order, out):
    i = cuda.grid(1)
    a = total = x[i]
    for _ in range(order[0] % 2 + 10):
        a = a + total
        a = math.exp(math.sin(a))  # the slow line
        total = total + a
    out[i] = total


CXX = r"""
__global__ void cuda_cxx(const float *x, const int *order, float *out) {
    __shared__ float tile[256];
    int t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
    tile[t] = x[i];
    __syncthreads();
    float a = tile[255 - t];
    float b = tan(exp(sin(log(a + 1.0))));  // the slow line
    out[i] = a + b;
}"""


def planted_shares():
    n, random = 1 << 22, np.random.default_rng(0)
    args = random.random(n, np.float32), random.permutation(n).astype(np.int32), np.ones(n, "f4")
    kernels = [vector_maths, library_call, cache_misses, device_function, inside_a_loop]
    for kernel in [*kernels, lw.CudaModule(CXX).kernel("cuda_cxx")]:
        with lw.profile() as taken:
            kernel[0, 256](*args)  # Compiles it.
            until = time.perf_counter() + 0.4
            while time.perf_counter() < until:
                kernel[n // 256, 256](*args)
        (found,) = taken.kernels
        share = sum(line.share for line in found.lines if PLANTED in line.source)
        print(f"{found.name:16}{share:8.1%} of {found.samples} samples", flush=True)
        yield share


def cost(name, launch, turn_seconds=0.025):
    """The median ratio of neighbouring turns, so that a drift in the machine's speed cancels."""

    def pace():
        launch()
        count, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < turn_seconds:
            launch()
            count += 1
        return elapsed / count

    ratios = []
    for _ in range(9):
        plain = pace()
        with lw.profile():
            ratios.append(pace() / plain)
    print(f"{name:16}{(ratio := statistics.median(ratios)):8.2f}x", flush=True)
    return ratio


@cuda.jit
def increment(x):
    x[cuda.grid(1)] += 1


def launch_costs(makers):
    for make in makers:
        job = make(full=True)
        yield cost(make.__name__, lambda: job.kernel[job.grid, job.block](*job.args))
    x = np.zeros(32)

    def tiny_launches():
        for _ in range(1000):
            increment[1, 32](x)

    yield cost("a tiny launch", tiny_launches)


def command_cost(program):
    """A whole process with its report, against `lanewise run`. Both have a warm cache."""

    def seconds(command):
        start = time.perf_counter()
        arguments = [sys.executable, "-m", "lanewise", command, program]
        subprocess.run(arguments, stdout=subprocess.DEVNULL, check=True)
        return time.perf_counter() - start

    rounds = [(seconds("run"), seconds("profile")) for _ in range(4)]
    plain, profiled = map(min, zip(*rounds[1:]))
    print(f"{program}: {plain:.2f} s, and {profiled:.2f} s profiled: {profiled / plain:.2f}x")
    return profiled / plain


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="workloads to run (default: all)")
    parser.add_argument("--only", choices=["lines", "cost"])
    parser.add_argument("--program", help="time `lanewise profile` on this script instead")
    parser.add_argument("--workloads", default="workloads", help="the module that has them")
    options = parser.parse_args()
    MAKERS = {make.__name__: make for make in import_module(options.workloads).WORKLOADS}
    if unknown := set(options.names) - set(MAKERS):
        parser.error(f"there is no workload {unknown.pop()}; there are {', '.join(MAKERS)}")
    if options.program:
        sys.exit(int(command_cost(options.program) > MOST_COST))
    os.environ["LANEWISE_TUNE"] = "0"  # Both sides of a comparison must run the same plan.
    shares = [1] if options.only == "cost" else list(planted_shares())
    chosen = [MAKERS[name] for name in options.names or MAKERS]
    costs = [1] if options.only == "lines" else list(launch_costs(chosen))
    sys.exit(int(min(shares) < LEAST_SHARE or max(costs) > MOST_COST))
