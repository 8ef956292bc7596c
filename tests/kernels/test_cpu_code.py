"""What is particular to the CPU: its plans, other instruction sets, the cache and the commands."""

import os
import re
import subprocess
import sys
import threading

import numpy as np
import pytest
from click.testing import CliRunner

import lanewise as lw
from differential.generator import generate
from lanewise import cuda, ir
from lanewise.backends import cache
from lanewise.backends.cpu.device import CpuDevice, Overrides
from lanewise.backends.cpu.llvm import toolchain
from lanewise.backends.cpu.target import Target
from lanewise.cli import main
from lanewise.language.functions import Options
from lanewise.passes.assumptions import Assumptions
from lanewise.runtime.launch.arguments import describe

NEON = Target("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon")
AVX512 = Target(
    "x86_64-unknown-linux-gnu",
    "skylake-avx512",
    "+avx2,+fma,+avx512f,+avx512bw,+avx512dq,+avx512vl",
)


@pytest.fixture(autouse=True)
def on_the_cpu():
    with lw.use_device("cpu"):
        yield


def assembly(kernel, args, block, target):
    translated = kernel._translate(tuple(describe(arg).type for arg in args), Options())
    source = CpuDevice(Overrides(target))._emit(translated, Assumptions(block, True, True))
    return toolchain.to_assembly(source, target)


@pytest.mark.parametrize(
    "target, register", [(NEON, r"v\d+\.4s"), (AVX512, "%zmm")], ids=["NEON", "AVX-512"]
)
def test_code_for_other_processors_compiles_to_vectors(target, register):
    programs = map(generate, range(12))
    texts = [assembly(p.kernel(), p.arguments(), (*p.block, 1), target) for p in programs]
    assert sum(bool(re.search(register, text.split("entry:")[1])) for text in texts) >= 3


def test_polling_keeps_the_avx512_registers():
    program = generate(0)
    poll = assembly(program.kernel(), program.arguments(), (*program.block, 1), AVX512).split(
        "entry:"
    )[0]
    assert "%zmm31" in poll and "%k7" in poll and "vzeroupper" not in poll


def test_code_that_calls_an_unknown_symbol_is_not_loaded():
    text = "declare void @system(ptr)\ndefine void @f() { call void @system(ptr null)\nret void }"
    with pytest.raises(RuntimeError):
        toolchain.LoadedCode(toolchain.to_object(toolchain.Source(text), CpuDevice()._target), "f")


def test_the_verifier_finds_a_value_out_of_scope():
    function = ir.Function("f", [ir.Value(ir.BOOL)])
    b = ir.Builder(function.body)
    with b.only_if(function.params[0]):
        inner = b.coordinate("thread_idx", 0)
    ir.verify(function)
    b.op("neg", inner)
    with pytest.raises(ir.InvalidIR, match="out of scope"):
        ir.verify(function)


def test_lanes_follow_the_contiguous_axis():
    @cuda.jit
    def copy(a, b):
        i, j = cuda.grid(2)
        b[i, j] = a[i, j]

    a = np.zeros((64, 64), "f4")
    for array, axis in [(a, "y"), (a.T, "x"), (a[1:, 1:], "y")]:
        explained = copy.explain(array, array, block=(16, 16))
        assert f"along {axis}" in explained.summary and not explained.findings


def test_explain_names_each_trouble_on_its_line():
    @cuda.jit
    def kernel(a, where, out):
        i = cuda.grid(1)
        x = a[where[i]]
        y = a[i] * 0.5
        while y > 1:
            y = np.sqrt(y) * np.sqrt(y + 1) / 3
        cuda.syncthreads()
        out[i] = x + np.float32(y)

    explained = kernel.explain(np.zeros(9, "f4"), np.zeros(9, "i4"), np.zeros(9, "f4"))
    first = kernel.py_func.__code__.co_firstlineno
    found = {(finding.line - first, finding.kind) for finding in explained.findings}
    assert found >= {(3, "gather"), (3, "spill"), (4, "float64"), (5, "divergence")}
    assert "y = a[i] * 0.5" in str(explained) and "float32(0.5)" in str(explained)


@cuda.jit(device=True)
def triangle(n):
    return n + triangle(n - 1) if n else 0


def test_explain_says_why_code_is_scalar():
    @cuda.jit
    def kernel(a):
        cells = cuda.local.array(4, np.float32)
        cells[a[0] % 4] = triangle(a[1])
        a[cuda.grid(1)] = cells.view(np.int8)[a[2]]

    explained = kernel.explain(np.zeros(9, "i8"))
    reasons = [finding.message for finding in explained.findings if finding.kind == "one lane"]
    assert explained.lane_width == 1
    assert {reason.split()[0] for reason in reasons} == {"recursion", "a"}


def test_explain_command(tmp_path):
    script = tmp_path / "my script.py"
    script.write_text(
        "import numpy as np\nfrom lanewise import cuda\n@cuda.jit\ndef halve(a):\n"
        "    a[cuda.grid(1)] *= 0.5\nhalve[1, 64](np.ones(64, 'f4'))\n"
    )
    output = subprocess.check_output(
        [sys.executable, "-m", "lanewise", "explain", script], text=True
    )
    assert "halve: " in output and "my script.py:5" in output


def test_demo():
    done = CliRunner().invoke(main, ["demo"])
    assert done.exit_code == 0 and "pixels match NumPy" in done.output
    assert "@@@@" in done.output and "times as fast" in done.output
    assert "Data race on `tile[" in done.output and "data[t] = tile[63 - t]" in done.output
    assert done.output.isascii() and max(map(len, done.output.splitlines())) <= 100


def launch_fresh_kernel(**options):
    out = np.zeros(4)

    @cuda.jit(**options)
    def kernel(out):
        out[cuda.grid(1)] = 6

    kernel[1, 4](out)
    assert (out == 6).all()


def test_the_cache_hits_and_treats_damage_as_a_miss(tmp_path, monkeypatch):
    monkeypatch.setenv("LANEWISE_CACHE_DIR", str(tmp_path / "cache é"))
    builds, build = [], toolchain.to_object
    monkeypatch.setattr(toolchain, "to_object", lambda *args: builds.append(1) or build(*args))
    launch_fresh_kernel(cache=False)
    assert not list(cache.entries())
    launch_fresh_kernel()
    launch_fresh_kernel()
    (entry,) = cache.entries()
    assert len(builds) == 2
    entry.write_bytes(entry.read_bytes()[:-9])
    launch_fresh_kernel()
    assert len(builds) == 3
    if os.name == "posix":
        assert entry.stat().st_mode & 0o077 == 0
        entry.chmod(0o666)
        launch_fresh_kernel()
        assert len(builds) == 4
    assert "1 kernels" in CliRunner().invoke(main, ["cache"]).output
    CliRunner().invoke(main, ["cache", "clear"])
    assert not list(cache.entries())


def test_the_cache_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setenv("LANEWISE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "MAX_BYTES", 256 * 1500)
    for n in range(900):
        cache.get_or_build(str(n), lambda: bytes(1000))
    assert 0 < sum(os.path.getsize(path) for path in cache.entries()) <= cache.MAX_BYTES
    assert cache.get_or_build("large", lambda: bytes(9000)) == cache.get_or_build("large", None)


def test_a_launch_releases_the_gil():
    @cuda.jit
    def wait(flags):
        cuda.atomic.exch(flags, 0, 1)
        while cuda.atomic.add(flags, 1, 0) == 0:
            pass

    flags = np.zeros(2, np.int32)
    launching = threading.Thread(target=wait[1, 1], args=(flags,), daemon=True)
    launching.start()
    while not flags[0]:
        assert launching.is_alive()
    flags[1] = 1
    launching.join(60)
    assert not launching.is_alive()


def test_threads_that_wait_for_each_other_are_reported():
    @cuda.jit
    def kernel():
        if cuda.threadIdx.x:
            cuda.syncwarp()
        else:
            cuda.syncthreads()

    with pytest.raises(lw.LaunchError, match="deadlock"):
        kernel[1, 32]()


@pytest.mark.parametrize("start", [0, 1])
def test_arrays_too_large_for_the_cache_are_right(start):
    @cuda.jit
    def negate(a, out):
        i = cuda.grid(1)
        if i < out.size:
            out[i] = -a[i]

    out = np.zeros(13 * 2**20 + 5, np.int32)[start:]
    a = np.arange(out.size, dtype=np.int32)
    negate[out.size // 256 + 1, 256](a, out)
    np.testing.assert_array_equal(out, -a)
