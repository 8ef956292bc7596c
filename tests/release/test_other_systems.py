"""Code for Windows, macOS and ARM compiles here, and calls only what those systems have.

Zig's wheel lists each system's symbols. `make test-windows` and `make test-arm` run such code.
"""

import math
import re
import subprocess
import sys
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import ziglang
from click.testing import CliRunner

import lanewise as lw
from lanewise import cuda, system
from lanewise.backends.cpu.device import CpuDevice, Overrides
from lanewise.backends.cpu.llvm import toolchain
from lanewise.backends.cpu.llvm.symbols import undefined_symbols
from lanewise.backends.cpu.target import Target
from lanewise.cli import main
from lanewise.language.functions import Options
from lanewise.passes.assumptions import Assumptions
from lanewise.runtime.launch.arguments import describe

with mock.patch.object(sys, "path", [str(Path(__file__).parents[2] / "benchmarks"), *sys.path]):
    import more_workloads
    import workloads

PACKAGE = Path(lw.__file__).parent
LIBC = Path(ziglang.__file__).parent / "lib" / "libc"
TARGETS = {
    "macOS": Target("arm64-apple-darwin", "apple-m1"),
    "Windows": Target("x86_64-pc-windows-msvc-elf", "x86-64", "+sse2"),  # It calls the most.
    "ARM": Target("aarch64-unknown-linux-gnu", "generic"),
}
OURS = set(lw._native.replacements())


@cache
def exported_by(name):
    if name == "macOS":
        return set(re.findall(r"\b_(\w+)", (LIBC / "darwin" / "libSystem.tbd").read_text()))
    if name == "Windows":
        files = ("ucrtbase-common.def.in", "ucrtbase.def.in", "ntdllcrt.def.in")
        texts = [(LIBC / "mingw" / "lib-common" / file).read_text() for file in files]
        # After a semicolon stand those that mingw prefers its own version of.
        found = set(re.findall(r"^(?:; )?(?:F\w+\()?(\w+)", "\n".join(texts), re.MULTILINE))
        return found | {ours for ours, theirs in system.NAMES_ON_WINDOWS.items() if theirs in found}
    return set(re.findall(r"\w+", (LIBC / "glibc" / "abilists").read_text("latin-1"), re.ASCII))


def needs_of(kernel, args, block, target):
    translated = kernel._translate(tuple(describe(arg).type for arg in args), Options())
    assumptions = Assumptions((*block, 1, 1)[:3], True, True)
    source = CpuDevice(Overrides(target))._emit(translated, assumptions)
    return set(undefined_symbols(toolchain.to_object(source, target)))


@cuda.jit
def calls_out(x, halves, counts):
    i = cuda.grid(1)
    y = x[i]
    x[i] = math.hypot(np.float32(y), np.float32(i)) + math.lgamma(y) + math.floor(y) + np.rint(y)
    halves[i] = cuda.fma(y, y, y) + np.uint64(counts[i]) // np.uint64(i + 1)
    print(cuda.atomic.add(counts, 0, 1), y)


@pytest.mark.parametrize("name", TARGETS)
def test_a_kernel_that_calls_out_finds_its_functions(name):
    args = np.ones(4), np.ones(4, np.float16), np.ones(4, np.int64)
    needs = needs_of(calls_out, args, (4,), TARGETS[name])
    assert {"lgamma", "dprintf"} <= needs <= toolchain.ALLOWED_SYMBOLS
    assert needs - OURS <= exported_by(name)


def test_a_large_frame_touches_each_page_of_windows_stack():
    @cuda.jit
    def kernel(x):
        pages = cuda.local.array(256, np.int64)
        pages[x[0]] = x[1]
        x[2] = pages[x[3]]

    x = np.array([200, 7, 0, 200])
    assert needs_of(kernel, (x,), (32,), TARGETS["Windows"]) == {"__chkstk"}
    kernel[1, 1](x)
    assert x[2] == 7


@pytest.mark.parametrize(
    "name, lacks",
    [
        ("macOS", {"__chkstk", "roundeven", "roundevenf"}),  # ARM rounds with one instruction.
        ("Windows", {"bzero"}),
        ("ARM", {"__chkstk"}),
    ],
)
def test_each_system_has_the_functions_that_kernels_may_call(name, lacks):
    assert toolchain.ALLOWED_SYMBOLS - OURS - exported_by(name) <= lacks


def test_the_benchmark_kernels_compile_for_macos(request):
    makers = workloads.WORKLOADS + more_workloads.WORKLOADS
    needs = set()
    for make in makers[:: 4 if request.config.getoption("quick") else 1]:
        job = make(full=False)
        needs |= needs_of(job.kernel, job.args, job.block, TARGETS["macOS"])
    assert needs <= toolchain.ALLOWED_SYMBOLS and needs - OURS <= exported_by("macOS")


@pytest.mark.parametrize(
    "triple", ["aarch64-macos.11.0", "x86_64-windows-gnu", "aarch64-linux-gnu"]
)
def test_the_runtime_compiles_for(triple, tmp_path):
    compiler = [sys.executable, "-m", "ziglang", "cc", "-target", triple, "-std=gnu11", "-O1"]
    output = tmp_path / "system.o"
    subprocess.run(
        [*compiler, "-Wall", "-Werror", "-c", PACKAGE / "native" / "system.c", "-o", output],
        check=True,
    )
    if "macos" in triple:
        assert (
            {"pthread_create"} < set(undefined_symbols(output.read_bytes())) < exported_by("macOS")
        )


def test_only_two_files_ask_which_system_this_is():
    question = re.compile(
        r"sys\.platform|os\.name\b|platform\.system|register_at_fork|_WIN32|__APPLE__|pthread\.h"
    )
    files = [*PACKAGE.rglob("*.py"), *(PACKAGE / "native").rglob("*.[ch]")]
    asking = {file.name for file in files if question.search(file.read_text("utf-8"))}
    assert asking == {"system.py", "system.c", "system.h"}


def test_the_linker_of_windows_and_macos_runs_kernels_here(monkeypatch, capsys):
    monkeypatch.setattr(system, "USES_JITLINK", False)
    table = np.arange(64.0) ** 2

    @cuda.jit
    def kernel(out):
        i = cuda.grid(1)
        out[i] = math.lgamma(table[i] + 1)
        if i == 3:
            print(i)

    out = np.zeros(64)
    with lw.use_device("cpu"):
        kernel[2, 32](out)
    np.testing.assert_allclose(out, [math.lgamma(each + 1) for each in table])
    assert capsys.readouterr().out == "3\n"


@pytest.mark.parametrize("name", ["Windows", "macOS"])
def test_what_a_system_lacks_is_refused_by_name(name, monkeypatch, tmp_path):
    monkeypatch.setattr(system, "NAME", name)
    refusal = f"is not available on {name}; it needs Linux"
    with pytest.raises(NotImplementedError, match=f"export {refusal}"):
        lw.export(tmp_path / "lib.so", [])
    result = CliRunner().invoke(main, ["export", __file__])
    assert result.exit_code == 1 and f"Error: export {refusal}" in result.output
    result = CliRunner().invoke(main, ["devices"], env={"LANEWISE_PERF": "1"})
    assert result.exit_code == 1 and f"Error: LANEWISE_PERF {refusal}" in result.output
