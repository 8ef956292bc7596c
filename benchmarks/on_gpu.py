"""Time the benchmark kernels on a GPU beside numba-cuda, and CUDA C++ alone and through CuPy.

Each engine has a process of its own, and every result is checked before its time counts.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np

import lanewise as lw
from lanewise import cuda as ours

BATCH = 10
COLUMNS = {"kernel": "us on the device", "launch": "us to launch", "compile": "ms to compile"}
# The hand-written OpenCL C of each workload becomes CUDA C++ by these.
TO_CUDA = {
    r"\bkernel void\b": 'extern "C" __global__ void',
    r"^float\b": "__device__ float",
    r"\bglobal ": "",
    r"\blocal ": "__shared__ ",
    r"\buchar\b": "unsigned char",
    r"\buint\b": "unsigned",
    r"\bbarrier\(\w+\)": "__syncthreads()",
    r"\batomic_add\b": "atomicAdd",
    **{
        rf"\bget_{name}\({number}\)": f"int({spelling.format(axis)})"
        for number, axis in enumerate("xyz")
        for name, spelling in {
            "global_id": "blockIdx.{0} * blockDim.{0} + threadIdx.{0}",
            "global_size": "gridDim.{0} * blockDim.{0}",
            "local_id": "threadIdx.{0}",
            "local_size": "blockDim.{0}",
            "group_id": "blockIdx.{0}",
        }.items()
    },
}


def as_cuda(source):
    for pattern, replacement in TO_CUDA.items():
        source = re.sub(pattern, replacement, source)
    return source


@ours.jit
def keep_busy(out, turns):
    for _ in range(turns):
        out[0] = (out[0] * 3 + 1) % 1000003


def by_hand(job):
    from lanewise.backends.cuda import nvrtc
    from lanewise.backends.cuda.functions import LoadedFunction

    gpu = lw.current_device()
    cubin = nvrtc.build(as_cuda(job.opencl), [f"-arch=sm_{gpu._architecture}"], "CUBIN")
    function = LoadedFunction(gpu, gpu._context, cubin, "k", is_cooperative=False)
    args = [ours.to_device(a) if isinstance(a, np.ndarray) else a for a in job.args]
    words = [a.device_ctypes_pointer if isinstance(a, lw.Array) else a.tobytes() for a in args]
    launcher = keep_busy[job.grid, job.block]  # Only for its shape.
    return lambda: function.launch_with(launcher, list(map(bytes, words))), lambda: args[
        -1
    ].copy_to_host()


def prepared(engine, job):
    """Functions that launch the job and read its output."""
    if engine == "cupy":
        import cupy

        args = tuple(cupy.asarray(a) if isinstance(a, np.ndarray) else a for a in job.args)
        kernel = cupy.RawKernel(as_cuda(job.opencl), "k")
        return lambda: kernel(job.grid, job.block, args), args[-1].get
    if engine == "c++":
        return by_hand(job)
    from workload import cuda

    args = [cuda.to_device(a) if isinstance(a, np.ndarray) else a for a in job.args]
    return lambda: job.kernel[job.grid, job.block](*args), args[-1].copy_to_host


def measure(engine, job):
    """All engines use the default stream. A batch queues up behind a slow kernel, so that the
    time between its events has none of the host's in it."""
    launch, read = prepared(engine, job)
    started = time.perf_counter()
    launch()
    first = time.perf_counter() - started
    if not job.is_right(read()):
        return None
    kernels, launches, scratch = [], [], lw.zeros(1, "i8")
    for _ in range(5):
        start, end = ours.event(), ours.event()
        keep_busy[1, 1](scratch, 300_000)
        start.record()
        started = time.perf_counter()
        for _ in range(BATCH):
            launch()
        launches.append((time.perf_counter() - started) / BATCH)
        end.record()
        kernels.append(start.elapsed_time(end) / BATCH)
    return {"kernel": min(kernels) * 1e3, "launch": min(launches) * 1e6, "compile": first * 1e3}


def work(engine, full):
    from workloads import WORKLOADS

    keep_busy[1, 1](lw.zeros(1, "i8"), 1)
    for make in WORKLOADS:
        print("RESULT", json.dumps({make.__name__: measure(engine, make(full))}), flush=True)


def run_engine(engine, options):
    with tempfile.TemporaryDirectory() as empty:
        env = os.environ | {
            "BENCH_ENGINE": "numba-cuda" if engine == "numba-cuda" else "lanewise",
            "LANEWISE_DEVICE": options.device,
            "NUMBA_CUDA_LOW_OCCUPANCY_WARNINGS": "0",
            **dict.fromkeys(("LANEWISE_CACHE_DIR", "CUPY_CACHE_DIR", "CUDA_CACHE_PATH"), empty),
        }
        command = [sys.executable, __file__, "--worker", engine, *["--small"] * options.small]
        lines = subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True).stdout
    found = [json.loads(line[7:]) for line in lines.splitlines() if line.startswith("RESULT ")]
    return {name: times for result in found for name, times in result.items()}


def report(options):
    from workloads import WORKLOADS

    names, engines = [make.__name__ for make in WORKLOADS], options.engines.split(",")
    results = {engine: run_engine(engine, options) for engine in engines}
    complete = [engine for engine in engines if all(map(results[engine].get, names))]
    if options.small:
        print("These times are meaningless: the sizes are tiny, and only the results are checked.")
    for column, title in COLUMNS.items():
        print(f"\n{title:18}" + "".join(f"{engine:>12}" for engine in engines))
        for name in names:
            cells = (results[engine].get(name) for engine in engines)
            row = "".join(f"{c[column]:12.1f}" if c else f"{'FAILED':>12}" for c in cells)
            print(f"{name:18}{row}")
        for peer in complete[1:] if complete[:1] == ["lanewise"] else ():
            ratios = (results[peer][n][column] / results["lanewise"][n][column] for n in names)
            print(f"{peer} / lanewise: geomean {statistics.geometric_mean(ratios):.2f}x")
    return int(complete != engines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engines", default="lanewise,numba-cuda,c++,cupy")
    parser.add_argument("--device", default="cuda:0", help="lanewise's; the peers use cuda:0")
    parser.add_argument("--small", action="store_true", help="tiny sizes, to check this script")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    parsed = parser.parse_args()
    sys.exit(work(parsed.worker, not parsed.small) if parsed.worker else report(parsed))
