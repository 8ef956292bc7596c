"""Time exported kernels beside the JIT, and a call through TVM FFI beside an empty C function."""

import argparse
import runpy
import statistics
import subprocess
import tempfile
import time
import timeit
from pathlib import Path

import more_workloads
import numpy as np
import tvm_ffi
import workloads

import lanewise as lw

WORKLOADS = {make.__name__: make for make in workloads.WORKLOADS + more_workloads.WORKLOADS}
EXAMPLE = Path(__file__).parents[1] / "examples" / "export" / "shift.py"
shift_kernel = runpy.run_path(EXAMPLE)["shift_kernel"]


@lw.entry("int64(float64, float64[:])")
def tiny(by, x):
    shift_kernel[1, 32](by, x)
    return x.size


@lw.entry("int64(float64, float64[:])")
def no_launch(by, x):
    return x.size


def entry_for(job):
    """Its arrays may have any strides, so the library must find its fast variant by itself."""
    names = ", ".join(f"p{n}" for n in range(len(job.args)))
    run = eval(f"lambda {names}: kernel[grid, block]({names})", dict(vars(job)))
    types = [
        f"{a.dtype}[{', '.join(':' * a.ndim)}]" if a.ndim else str(a.dtype)
        for a in map(np.asarray, job.args)
    ]
    return lw.entry(f"void({', '.join(types)})", name="run")(run)


def alternating(calls, rounds, number):
    """Seconds a call, for each round of each."""
    times = [[] for _ in calls]
    for _ in range(rounds):
        for call, own in zip(calls, times, strict=True):
            own.append(timeit.timeit(call, number=number) / number)
    return times


def compare_kernel(name, path, cpu, seconds):
    job = WORKLOADS[name](True)
    if not path.exists():
        lw.export(path, entry_for(job), cpu=cpu)
    run, launch = tvm_ffi.load_module(str(path)).run, job.kernel[job.grid, job.block]
    calls = [lambda: launch(*job.args), lambda: run(*job.args)]
    for call in calls:
        job.args[-1][...] = 0
        start = time.perf_counter()
        call()
        once = time.perf_counter() - start
        if not job.is_right(job.args[-1]):
            raise SystemExit(f"{name} gave a wrong result")
    jit, exported = map(statistics.median, alternating(calls, 3 + int(seconds / 4 / once), 2))
    print(f"{name:16}{jit * 1e3:10.3f}{exported * 1e3:13.3f}{exported / jit:8.2f}", flush=True)


def compare_calls(folder, cpu):
    if not (folder / "libtiny.so").exists():
        lw.export(folder / "libtiny.so", [tiny, no_launch], cpu=cpu)
    source = "int __tvm_ffi_empty(void *handle, void *args, int count, void *result) { return 0; }"
    command = ["cc", "-O2", "-shared", "-fPIC", "-xc", "-", "-o", folder / "libempty.so"]
    subprocess.run(command, input=source, text=True, check=True)
    empty = tvm_ffi.load_module(str(folder / "libempty.so")).empty
    ours = tvm_ffi.load_module(str(folder / "libtiny.so"))
    print(f"\n{'argument':16}{'empty C ns':>12}{'no launch':>18}{'one launch':>18}")
    for label, x in ("NumPy", np.zeros(32)), ("tvm_ffi.Tensor", tvm_ffi.from_dlpack(np.zeros(32))):
        calls = [lambda f=f, x=x: f(1.0, x) for f in (empty, ours.no_launch, ours.tiny)]
        base, *others = map(min, alternating(calls, 15, 10_000))
        ratios = "".join(f"{t * 1e9:10.0f} ({t / base:.2f}x)" for t in others)
        print(f"{label:16}{base * 1e9:12.0f}{ratios}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"from: calls {' '.join(WORKLOADS)}")
    parser.add_argument("--cpu", default="portable")
    parser.add_argument("--seconds", type=float, default=1, help="of timing for each kernel")
    parser.add_argument("--keep", type=Path, help="a folder whose libraries are kept and reused")
    options = parser.parse_args()
    names = options.names or [*WORKLOADS, "calls"]
    with tempfile.TemporaryDirectory() as scratch, lw.use_device("cpu") as device:
        folder = options.keep or Path(scratch)
        print(f"{device.name}\n{'kernel':16}{'JIT ms':>10}{'exported ms':>13}{'ratio':>8}")
        for name in names:
            if name == "calls":
                compare_calls(folder, options.cpu)
            else:
                compare_kernel(name, folder / f"lib{name}.so", options.cpu, options.seconds)


if __name__ == "__main__":
    main()
