"""Threads, bounds checks, data size, argument count and kernel size: each as a ratio or a limit."""

import argparse
import json
import os
import re
import resource
import statistics
import subprocess
import sys
import time
import timeit
from pathlib import Path

import numpy as np


def in_child(function, *args, **environment):
    command = [sys.executable, __file__, "--child", function.__name__, *map(str, args)]
    settings = {f"LANEWISE_{name}": value for name, value in environment.items()}
    return json.loads(
        subprocess.check_output(command, env=os.environ | {"LANEWISE_DEVICE": "cpu"} | settings)
    )


def best(run, number=1, repeat=15):
    run()
    return min(timeit.repeat(run, number=number, repeat=repeat)) / number


def time_kernel(name):
    import workloads

    job = getattr(workloads, name)(True)
    return best(lambda: job.kernel[job.grid, job.block](*job.args))


def threads():
    one, two = (in_child(time_kernel, "nbody", NUM_THREADS=n) for n in "12")
    print(f"two threads against one (nbody): {one / two:.2f}x")


def bounds():
    import workloads

    from lanewise import cuda

    costs = {}
    for make in workloads.WORKLOADS:
        job = make(True)
        args = [cuda.to_device(a) if isinstance(a, np.ndarray) else a for a in job.args]
        launches = [
            cuda.jit(job.kernel, bounds=mode)[job.grid, job.block]
            for mode in ("raise", "unchecked")
        ]
        rounds = [[best(lambda: launch(*args), repeat=4) for launch in launches] for _ in range(4)]
        checked, unchecked = map(min, zip(*rounds, strict=True))
        costs[make.__name__] = checked / unchecked
    each = ", ".join(f"{name} {cost - 1:+.0%}" for name, cost in costs.items())
    print(f"bounds checks: {statistics.geometric_mean(costs.values()) - 1:+.1%} geomean ({each})")


def data():
    from lanewise import cuda

    @cuda.jit
    def scale(x):
        tile = cuda.shared.array(256, np.float32)
        t, i = cuda.threadIdx.x, cuda.grid(1)
        tile[t] = x[i]
        cuda.syncthreads()
        x[i] = tile[255 - t]

    x = np.ones(10 * 2**25, np.float32)
    small = best(lambda: scale[2**17, 256](x), repeat=3)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    large = best(lambda: scale[10 * 2**17, 256](x), repeat=3)
    grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    print(
        f"ten times the data (128 MiB to 1.25 GiB): {large / small:.1f}x the time, "
        f"{grown} KiB more memory"
    )


def arguments():
    import numba

    from lanewise import cuda

    names = [f"a{n}" for n in range(26)]
    head, total = f"def add({', '.join(names)}):\n", " + ".join(f"{name}[i]" for name in names[1:])
    scope = {"cuda": cuda, "prange": numba.prange}
    exec(f"{head}    i = cuda.grid(1)\n    a0[i] = {total}", scope)
    ours = cuda.jit(scope["add"])
    exec(f"{head}    for i in prange(64):\n        a0[i] = {total}", scope)
    arrays = [np.ones(64) for _ in names]
    times = [best(lambda: ours[1, 64](*arrays), 2000, 5)]
    times += [
        best(lambda: peer(*arrays), 2000, 5)
        for peer in (numba.njit(scope["add"], parallel=p) for p in (True, False))
    ]
    print(
        "26 arrays: lanewise {:.2f} us, Numba parallel {:.2f} us, serial {:.2f} us".format(
            *(t * 1e6 for t in times)
        )
    )


def large_source(lines):
    """Device functions of 50 lines with loads, branches, loops and maths, each called twice."""
    rng = np.random.default_rng(1)
    source = []
    for f in range(lines // 50):
        source += ["@cuda.jit(device=True)", f"def step{f}(a, i, x):", "    y = x"]
        for _ in range(5):
            p, q, r = rng.uniform(0.5, 2, 3).round(3)
            source += [
                f"    u = a[i, {rng.integers(8)}] * {p} + x",
                f"    if u > {q}:",
                f"        x = math.sqrt(u) + y * {r}",
                "    else:",
                f"        y = u * u - a[(i + {rng.integers(9)}) % a.shape[0], 0]",
                f"    for k in range(i % {rng.integers(2, 5)}):",
                f"        y += x * k / {p}",
                f"    x = min(x, y + {q}) - math.exp(-abs(y)) * {r}",
                f"    y = y * 0.5 if x < {p} else x",
            ]
        source += ["    x += y", "    return x * 0.125"]
    source += [
        "@cuda.jit(cache=False)",
        "def kernel(a, out):",
        "    i = cuda.grid(1)",
        "    x = 0.0",
    ]
    source += [f"    x = step{f}(a, i, step{f}(a, i, x))" for f in range(lines // 50)]
    return "\n".join(["import math", "from lanewise import cuda", *source, "    out[i] = x"])


def time_first_launch(lines):
    scope = {}
    exec(large_source(int(lines)), scope)
    start = time.process_time()
    scope["kernel"][2, 128](np.ones((256, 8)), np.zeros(256))
    seconds = time.process_time() - start
    # Unlike ru_maxrss, this peak is not inherited from the parent.
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    table, out = np.random.default_rng(0).random((2**15, 8)), np.zeros(2**15)
    later = best(lambda: scope["kernel"][2**8, 128](table, out), repeat=3)
    return seconds, int(peak) / 1024, later


def size():
    for lines in (625, 1250, 2500):
        seconds, mebibytes, later = in_child(time_first_launch, lines, TUNE="0")
        print(
            f"first launch of {lines} lines: {seconds:.2f} s, {mebibytes:.0f} MiB; "
            f"then 32,768 threads take {later * 1e3:.1f} ms"
        )


if __name__ == "__main__":
    parts = [threads, bounds, data, arguments, size]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(p.__name__ for p in parts)}")
    parser.add_argument("--child", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        print(json.dumps(globals()[options.child[0]](*options.child[1:])))
    else:
        for part in parts:
            if part.__name__ in options.parts or not options.parts:
                part()
