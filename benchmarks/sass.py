"""Counts the sm_90 instructions of our kernels, beside the same kernels by hand in CUDA C++.

It needs no GPU. For a kernel with a hot loop it counts that loop, and divides by the number of a
marker instruction in it, so that unrolling counts for what it saves.
"""

import argparse
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import nvidia
from on_gpu import as_cuda
from workloads import WORKLOADS

from lanewise import cuda
from lanewise.backends.cuda import nvrtc
from lanewise.backends.cuda.offline import kernel_code
from lanewise.cuda import libdevice
from lanewise.passes.assumptions import Assumptions
from lanewise.runtime.launch.arguments import describe
from lanewise.runtime.ptx import cuda_options

ARCHITECTURE = 90
# What marks a turn of each hot loop, and how many of them a turn has.
MARKERS = {
    "grid_stride": ("STG", 1),
    "mandelbrot": ("FSETP", 1),
    "nbody": ("MUFU.RSQ", 1),
    "tiled_matmul": ("BAR", 2),
    "histogram": ("ATOMS", 1),
    "spmv": ("FFMA", 1),
}
# Either compiler may unroll this loop whole, so the kernel counts with all its turns.
TURNS = {"tree_reduce": 8}


@cuda.jit
def half_add(x, y, n, out):
    i = cuda.grid(1)
    if i < n:
        out[i] = x[i] + y[i]


@cuda.jit
def fast_intrinsics(x, y, n, out):
    i = cuda.grid(1)
    if i < n:
        wave = libdevice.fast_sinf(x[i]) * libdevice.fast_expf(y[i])
        out[i] = libdevice.fast_fdividef(wave, libdevice.fast_logf(x[i]))


@cuda.jit
def match_any(x, y, n, out):
    i = cuda.grid(1)
    out[i] = cuda.match_any_sync(0xFFFFFFFF, x[i])


HALF_ADD = 'if (i < n) asm("add.f16 %0, %1, %2;" : "=h"(out[i]) : "h"(x[i]), "h"(y[i]));'
FAST = "if (i < n) out[i] = __fdividef(__sinf(x[i]) * __expf(y[i]), __logf(x[i]));"
INTRINSICS = [
    (half_add, "f2", "short", HALF_ADD),
    (fast_intrinsics, "f4", "float", FAST),
    (match_any, "i4", "int", "out[i] = __match_any_sync(0xffffffff, x[i]);"),
]
BY_HAND = """extern "C" __global__ void k(const {0} *x, const {0} *y, int n, {0} *out) {{
    int i = blockIdx.x * blockDim.x + threadIdx.x; {1} }}"""


def cases():
    """Each name, kernel, block, arguments and source by hand."""
    for make in WORKLOADS:
        job = make(False)
        yield make.__name__, job.kernel, job.block, job.args, as_cuda(job.opencl)
    for kernel, dtype, type, body in INTRINSICS:
        x = np.zeros(64, dtype)
        yield kernel.__name__, kernel, (64,), (x, x, np.int32(64), x), BY_HAND.format(type, body)


def our_cubin(kernel, block, args):
    """That of a launch whose sizes fit in 31 bits."""
    types = tuple(describe(arg).type for arg in args)
    translated = kernel._variants.translation(types, cuda_options()).kernel
    assumptions = Assumptions((*block, 1, 1)[:3], small_sizes=True, small_integers=True)
    return kernel_code(translated, assumptions, ARCHITECTURE, "CUBIN")


def disassembled(cubin):
    """Its labels and instructions, up to the endless branch that ends the kernel's own code."""
    tool = next(path for root in nvidia.__path__ for path in Path(root).glob("*/bin/nvdisasm"))
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        Path(file.name).write_bytes(cubin)
        text = subprocess.check_output([tool, "--print-code", file.name], text=True)
    own = re.split(r"^\s*\.weak|^\s*\.type\s+\$", text.split("_CUDA_ENTRY")[1], flags=re.M)[0]
    found = re.findall(r"^(\.L_\w+):|\*/\s+(.*?)\s*;", own, re.MULTILINE)
    lines = [label or instruction for label, instruction in found if instruction != "NOP"]
    return lines[:-2] if lines[-1] == f"BRA `({lines[-2]})" else lines


def instructions(lines):
    return [line for line in lines if not line.startswith(".L_")]


def count(name, lines):
    loops = [
        instructions(lines[lines.index(target[1]) : end + 1])
        for end, line in enumerate(lines)
        if (target := re.search(r"BRA.*`\((.*)\)", line)) and target[1] in lines[:end]
    ]
    if name not in MARKERS:
        return len(instructions(lines)) + (TURNS.get(name, 1) - 1) * sum(map(len, loops))
    marker, per_turn = MARKERS[name]
    turns = [(sum(marker in line for line in loop) / per_turn, len(loop)) for loop in loops]
    return min(size / turn for turn, size in turns if turn)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="kernels whose instructions to print")
    parser.add_argument("--worst", type=float, default=1.2, help="exit 1 above this ratio")
    options, ratios = parser.parse_args(), []
    print(f"{'':18}{'lanewise':>10}{'by hand':>10}")
    for name, kernel, block, args, source in cases():
        if options.names and name not in options.names:
            continue
        by_hand = nvrtc.build(source, [f"--gpu-architecture=sm_{ARCHITECTURE}"], "CUBIN")
        both = [disassembled(cubin) for cubin in (our_cubin(kernel, block, args), by_hand)]
        ours, theirs = (count(name, lines) for lines in both)
        ratios.append(ours / theirs)
        print(f"{name:18}{ours:10.1f}{theirs:10.1f}{ratios[-1]:10.2f}x")
        for lines in both if options.names else ():
            print(*lines, "", sep="\n")
    print(f"geomean {statistics.geometric_mean(ratios):.2f}x, worst {max(ratios):.2f}x")
    return int(max(ratios) > options.worst)


if __name__ == "__main__":
    sys.exit(main())
