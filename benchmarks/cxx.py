"""Time the ten benchmark kernels in CUDA C++ beside their Python forms, on the same arrays."""

import argparse
import statistics
import sys
import time
from pathlib import Path

import numpy as np
from workloads import WORKLOADS

import lanewise as lw
from lanewise import cuda

TAKE_A_LENGTH = ("black_scholes", "spmv")  # Their Python forms read it from the array.


def compare(module: lw.CudaModule, name: str, job, seconds: float) -> list[float]:
    """The median time of each form. They take turns, so that both meet the same machine."""
    args = [cuda.to_device(a) if isinstance(a, np.ndarray) else a for a in job.args]
    out, length = args[-1], [np.int32(job.args[-1].size)] * (name in TAKE_A_LENGTH)
    python, cxx = job.kernel[job.grid, job.block], module.kernel(name)[job.grid, job.block]
    forms = [lambda: python(*args), lambda: cxx(*args, *length)]
    for launch in forms:
        out.copy_to_device(np.zeros_like(job.args[-1]))
        launch()
        if not job.is_right(out.copy_to_host()):
            sys.exit(f"{name} gave a wrong result")
    times: list[list[float]] = [[], []]
    while len(times[0]) < 9 or sum(times[0]) < seconds:
        for launch, own in zip(forms, times, strict=True):
            start = time.perf_counter()
            launch()
            cuda.synchronize()
            own.append(time.perf_counter() - start)
    return [statistics.median(own) for own in times]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="workloads to run (default: all)")
    parser.add_argument("--seconds", type=float, default=0.3, help="for each form of a kernel")
    parser.add_argument("--geomean", type=float, default=1.15, help="exit 1 above this mean ratio")
    options = parser.parse_args()
    module = lw.CudaModule(Path(__file__).with_name("workloads.cu"))
    workloads = {make.__name__: make for make in WORKLOADS}
    print(f"{'ms':16}{'Python':>10}{'C++':>10}{'ratio':>10}")
    ratios = []
    for name in options.names or workloads:
        python, cxx = compare(module, name, workloads[name](full=True), options.seconds)
        ratios.append(cxx / python)
        print(f"{name:16}{python * 1e3:10.2f}{cxx * 1e3:10.2f}{ratios[-1]:9.2f}x", flush=True)
    mean = statistics.geometric_mean(ratios)
    print(f"C++ over Python: geomean {mean:.2f}x")
    return int(mean > options.geomean)


if __name__ == "__main__":
    sys.exit(main())
