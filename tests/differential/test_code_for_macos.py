"""Linux on ARM can run the code that macOS would get: Mach-O for Apple's M1, linked by MCJIT.

Only `print` is left out, since macOS passes its arguments another way.
"""

import math
import platform
import sys

import llvmlite.binding as llvm
import numpy as np
import pytest

import lanewise as lw
from differential.compare import check
from differential.generator import generate
from lanewise import cuda, system
from lanewise.backends.cpu.device import CpuDevice, Overrides
from lanewise.backends.cpu.llvm import toolchain
from lanewise.backends.cpu.target import Target

pytestmark = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "aarch64"), reason="`make test-arm` runs it"
)
M1 = Target("arm64-apple-darwin", "apple-m1")


@pytest.fixture
def as_on_macos(monkeypatch):
    add_symbol = llvm.add_symbol
    # LLVM takes Mach-O's underscore off a name only where it was itself built for macOS.
    monkeypatch.setattr(llvm, "add_symbol", lambda name, address: add_symbol(f"_{name}", address))
    monkeypatch.setattr(system, "USES_JITLINK", False)
    monkeypatch.setattr(toolchain, "host", lambda: M1)
    return CpuDevice(Overrides(M1))


@pytest.mark.parametrize("seed", range(6))
def test_generated_programs_agree_with_the_oracle(as_on_macos, seed):
    check(generate(seed), [as_on_macos])


def test_calls_tables_barriers_and_atomics(as_on_macos):
    table = np.linspace(1, 9, 64)

    @cuda.jit
    def kernel(out, total):
        tile, t = cuda.shared.array(64, np.float64), cuda.threadIdx.x
        tile[t] = math.lgamma(table[t]) + math.sin(1e9 * t)
        cuda.syncthreads()
        out[cuda.grid(1)] = tile[63 - t]
        cuda.atomic.add(total, t % 2, t)

    out, total = np.zeros((500, 64)), np.zeros(2, np.int64)
    with lw.use_device(as_on_macos):
        kernel[500, 64](out.ravel(), total)
    expected = [math.lgamma(table[t]) + math.sin(1e9 * t) for t in reversed(range(64))]
    np.testing.assert_allclose(out, np.tile(expected, (500, 1)), atol=1e-14)
    assert total.tolist() == [500 * 992, 500 * 1024]


def test_the_profiler_finds_the_slow_loop(as_on_macos):
    @cuda.jit
    def kernel(x):
        value = x[cuda.grid(1)]
        for _ in range(3000):
            value = math.sqrt(value * value + 1) / (value + 3) + math.sqrt(value + 2)
        x[cuda.grid(1)] = value

    with lw.use_device(as_on_macos), lw.profile() as taken:
        for _ in range(4):
            kernel[8, 64](np.ones(512))
    (found,) = taken.kernels
    # QEMU takes a signal only between basic blocks, so the loop's two lines count as one.
    in_the_loop = [line for line in found.lines if "range" in line.source or "sqrt" in line.source]
    assert found.samples > 20 and sum(line.share for line in in_the_loop) > 0.8
