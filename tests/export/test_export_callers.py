"""One portable library, called from C and C++ with no Python in the process."""

import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tvm_ffi.libinfo
from shift_example import FOLDER as EXAMPLE
from shift_example import shift_twice

import lanewise as lw
from lanewise import cuda
from lanewise.backends.cpu.target import host

HERE = Path(__file__).parent
STRICT = ["-Wall", "-Wextra", "-Werror"]
LINKS = ["-L.", "-lcallers", "-Wl,-rpath,$ORIGIN", "-pthread"]
LONG_TEXT = '100%s "sure" ??/ \\ ' + "é" * 2000


@cuda.jit
def flip(source, target):
    tile, t = cuda.shared.array(1024, np.float64), cuda.threadIdx.x
    tile[t] = source[t]
    cuda.syncthreads()
    target[t] = tile[1023 - t]


@lw.entry("float64(int64, float64[::1])")
def flip_often(turns, x):
    for _ in range(turns):
        flipped = lw.empty(x.size)
        flip[1, 1024](x, flipped)
        x = flipped
    return x[0]


@lw.entry("void(bool[()])")
def complain(wanted):
    if wanted[()]:
        raise RuntimeError(LONG_TEXT)


@lw.entry("uint64(uint64, int8, bool, float32)")
def awkward(new, errno, result, größe):
    """Ends a comment */ #error no /* starts one ??/
    and joins lines *\\
    / \u202e"""
    return new if errno == -1 and result and größe == 0.5 else np.uint64(0)


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=200, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("callers")
    lw.export(folder / "libcallers.so", [shift_twice, flip_often, complain, awkward])
    source = HERE / "classic_caller.c"
    run("cc", *STRICT, "-g", "-I.", source, "-pthread", "-ldl", "-o", "classic", cwd=folder)
    return folder


def test_the_classic_loader(folder):
    chosen = run(folder / "classic", folder / "libcallers.so", "and leak a context").strip()
    best = {16: "x86-64-v4", 8: "x86-64-v3", 4: "x86-64"}[host().register_lanes]
    assert chosen == (best if platform.machine() == "x86_64" else "generic")


@pytest.mark.skipif(not shutil.which("valgrind"), reason="valgrind is not installed")
def test_the_classic_loader_is_clean_under_valgrind(folder):
    checks = ["--error-exitcode=9", "--leak-check=full", "--fair-sched=yes"]
    assert run("valgrind", "-q", *checks, folder / "classic", folder / "libcallers.so")


def test_cpp_with_the_real_headers(folder):
    includes = [f"-I{tvm_ffi.libinfo.find_include_path()}", "-I."]
    includes.append(f"-I{tvm_ffi.libinfo.find_dlpack_include_path()}")
    run("c++", *STRICT, *includes, HERE / "typed_caller.cpp", *LINKS, "-o", "typed", cwd=folder)
    assert run(folder / "typed").splitlines()[:4] == [
        "0 3 4",
        "0 5",
        f"0 {2**64 - 1}",
        "-1 ValueError: negative shift",
    ]


@pytest.mark.parametrize("language", ["-xc -std=c99", "-xc++ -std=c++11"])
@pytest.mark.parametrize("has_tvm", [False, True])
def test_the_header_fits_the_packed_function_type(folder, language, has_tvm):
    tvm = "#define TVM_RUNTIME_C_RUNTIME_API_H_\ntypedef union { double v_float64; } TVMValue;\n"
    source = tvm * has_tvm + (
        '#include "libcallers.h"\n#include "libcallers.h"\n'
        "typedef int (*TVMBackendPackedCFunc)(TVMValue *, int *, int, TVMValue *, int *, void *);\n"
        "TVMBackendPackedCFunc all[] = {shift_twice, flip_often, complain, awkward};\n"
    )
    flags = [*language.split(), *STRICT, "-pedantic", "-fsyntax-only", "-I."]
    assert run("cc", *flags, "-", input=source, cwd=folder) == ""


def test_it_needs_only_libc_and_shows_only_its_interface(folder):
    dynamic = run("readelf", "--dynamic", folder / "libcallers.so")
    needed = set(re.findall(r"NEEDED.*\[(\w+)", dynamic))
    assert {"libc"} <= needed <= {"libc", "libm", "libdl", "libpthread"}  # Before glibc 2.34.
    symbols = run("nm", "--dynamic", "--defined-only", folder / "libcallers.so").split()[2::3]
    entries = "shift_twice flip_often complain awkward".split()
    own = "abi_version cpu last_error context_create context_destroy".split()
    assert set(symbols) == {
        *(form.format(name) for name in entries for form in ("{}", "{}_call", "__tvm_ffi_{}")),
        *(f"callers_{name}" for name in own),
        "__TVMAPISetLastError",
    }


def test_the_header_declares_what_was_promised(folder):
    flags = ["-std=c11", *STRICT, "-fsyntax-only", "-I."]
    assert run("cc", *flags, HERE / "promised_interface.c", cwd=folder) == ""


def test_the_example(tmp_path):
    library = tmp_path / "libshift.so"
    run(sys.executable, "-m", "lanewise", "export", EXAMPLE / "shift.py", "-o", library)
    links = ["-L.", "-lshift", "-Wl,-rpath,$ORIGIN"]
    run("cc", *STRICT, "-I.", EXAMPLE / "main.c", *links, "-o", "main", cwd=tmp_path)
    lines = run(tmp_path / "main").splitlines()
    assert lines[:2] == ["3 values: 1.5 2.5 3.5", "ValueError: negative shift"]


@pytest.mark.skipif(not shutil.which("qemu-x86_64"), reason="qemu-user is not installed")
@pytest.mark.skipif(platform.machine() != "x86_64", reason="the library is not for x86-64")
@pytest.mark.parametrize("model", ["qemu64", "SandyBridge"])
def test_an_older_processor_gets_code_that_it_can_run(folder, model):
    source = (
        '#include <stdio.h>\n#include "libcallers.h"\n'
        "int main(void) { double v[300] = {0}; int64_t n = 300;"
        "DLTensor x = {v, {1, 0}, 1, {2, 64, 1}, &n, NULL, 0}; shift_twice_call(0, 2, &x, 0);"
        'printf("%s %g", callers_cpu(), v[299]); }'
    )
    run("cc", "-I.", "-xc", "-", *LINKS, "-o", "older", input=source, cwd=folder)
    assert run("qemu-x86_64", "-cpu", model, folder / "older") == "x86-64 4"
