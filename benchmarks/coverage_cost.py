"""Time the benchmark kernels at full size with and without coverage.py, measuring branches.

A covered kernel starts with all its probes, and soon runs without those that it has passed.
"""

import argparse
import statistics
import sys
import time

import coverage
import workloads

MAKERS = {make.__name__: make for make in workloads.WORKLOADS}
TARGET = 2


def time_launches(job, launches):
    """The first launch compiles, and is not counted."""
    times = []
    for _ in range(1 + launches):
        start = time.perf_counter()
        job.kernel[job.grid, job.block](*job.args)
        times.append(time.perf_counter() - start)
    return times[1:]


def measure(job, launches):
    plain = min(time_launches(job, launches))
    job.args[-1][...] = 0
    measurement = coverage.Coverage(None, branch=True, include=[workloads.__file__])
    with measurement.collect():
        covered = time_launches(job, launches)
    if not job.is_right(job.args[-1]):
        sys.exit("a covered launch gave a wrong result")
    if not measurement.get_data().lines(workloads.__file__):
        sys.exit("no line of the kernel was covered")
    return plain, min(covered), covered[0]


def report(names, launches):
    print(f"{'':16}{'plain ms':>10}{'covered ms':>12}{'slower':>9}{'with all probes':>17}")
    ratios = []
    for name in names:
        plain, covered, at_first = measure(MAKERS[name](full=True), launches)
        ratios.append(covered / plain)
        print(f"{name:16}{plain * 1e3:10.2f}{covered * 1e3:12.2f}{ratios[-1]:8.2f}x", end="")
        print(f"{at_first / plain:16.1f}x", flush=True)
    print(f"geomean {statistics.geometric_mean(ratios):.2f}x, worst {max(ratios):.2f}x")
    return int(max(ratios) > TARGET)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="workloads to run (default: all)")
    parser.add_argument("--launches", type=int, default=20, help="of which the best counts")
    options = parser.parse_args()
    if unknown := set(options.names) - set(MAKERS):
        parser.error(f"there is no workload {unknown.pop()}; there are {', '.join(MAKERS)}")
    sys.exit(report(options.names or list(MAKERS), options.launches))
