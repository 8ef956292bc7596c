"""Time the benchmark kernels at full size with and without the sanitizer, and Oclgrind on one.

Oclgrind is Debian's `oclgrind`. It runs the kernel's OpenCL form, with its race detector on.
"""

import argparse
import statistics
import subprocess
import sys
import time
import tracemalloc

from compare import opencl_runner
from workloads import WORKLOADS

import lanewise as lw
from lanewise.sanitizer import screen

MAKERS = {make.__name__: make for make in WORKLOADS}


def seconds(launch):
    start = time.perf_counter()
    launch()
    return time.perf_counter() - start


def measure(job):
    """Seconds of a plain launch and of a checked one, and shadow bytes an element written."""
    out = job.args[-1]

    def launch():
        job.kernel[job.grid, job.block](*job.args)

    plain = min(seconds(launch) for _ in range(8))
    with lw.sanitize():
        launch()  # Compiles it.
        out[...] = 0
        tracemalloc.start()
        first = seconds(launch)
        shadow = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        checked = min(first, seconds(launch))
    if not job.is_right(out):
        sys.exit("a checked launch gave a wrong result")
    return plain, checked, shadow / out.size


def time_in_oclgrind(job):
    runner = opencl_runner(job, "Oclgrind")
    elapsed = seconds(runner.launch)
    if not job.is_right(runner.read_output()):
        sys.exit("Oclgrind gave a wrong result")
    print(elapsed)


def report(names, peer_kernel):
    print(f"{'':16}{'plain ms':>10}{'checked ms':>12}{'slower':>9}{'shadow B/element':>18}")
    results = {}
    for name in names:
        plain, checked, shadow = results[name] = measure(MAKERS[name](full=True))
        print(f"{name:16}{plain * 1e3:10.2f}{checked * 1e3:12.1f}", end="")
        print(f"{checked / plain:8.1f}x{shadow:18.1f}", flush=True)
    mean = statistics.geometric_mean(checked / plain for plain, checked, _ in results.values())
    print(f"geomean {mean:.1f}x")
    if peer_kernel:
        command = ["oclgrind", "--data-races", sys.executable, __file__, "--worker", peer_kernel]
        peer = float(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        _, checked, _ = results.get(peer_kernel) or measure(MAKERS[peer_kernel](full=True))
        print(f"Oclgrind on {peer_kernel}: {peer:.1f} s, {peer / checked:.0f}x the checked launch")
    worst = max(checked / plain for plain, checked, _ in results.values())
    return int(mean > 10 or worst > 100 or any(shadow > 32 for *_, shadow in results.values()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="workloads to run (default: all)")
    parser.add_argument("--oclgrind", choices=MAKERS, help="the workload to time it on")
    parser.add_argument("--exact", action="store_true", help="leave out the screen")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.names) - set(MAKERS):
        parser.error(f"there is no workload {unknown.pop()}; there are {', '.join(MAKERS)}")
    if options.exact:
        screen.FEWEST_THREADS = sys.maxsize
    if options.worker:
        time_in_oclgrind(MAKERS[options.worker](full=True))
    else:
        sys.exit(report(options.names or list(MAKERS), options.oclgrind))
