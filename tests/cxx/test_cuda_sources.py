"""Sources as people bring them: files, options, host code and mistakes, and the disk cache."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

import lanewise as lw
from lanewise.frontend.cxx import clang
from lanewise.frontend.cxx.host_code import without_host_code
from lanewise.frontend.cxx.options import parse

STORE = '#include "value.cuh"\n__global__ void store(int *out) { *out = VALUE + OFFSET; }\n'
PROGRAM = r"""
#include <cublas_v2.h>
#include <stdio.h>
#define KERNEL __global__ void
cublasHandle_t handle;
struct Timer {
    cudaEvent_t start;
    Timer() : start{} { cudaEventCreate(&start); }
    __host__ __device__ static int twice(int x) { return 2 * x; }
};
constexpr int width() { return 3; }
KERNEL store(int *out) { *out = Timer::twice(width()) + std::floor(M_PI) + (uint8_t)INT_MAX; }
__device__ int lane() { int n; asm volatile("mov.u32 %0, %laneid;" : "=r"(n)); return n; }
int main() {
    int *out;
    cudaMalloc(&out, 4);
    store<<<1, 1>>>(out);
    printf("} %d\n", cublasCreate(&handle) == '}');
}
"""


def stored(source, options=(), **keywords):
    out = np.zeros(1, np.int32)
    lw.CudaModule(source, options, **keywords).kernel("store")[1, 1](out)
    return out[0]


def test_the_cache_spares_clang_until_an_included_file_changes(tmp_path, monkeypatch):
    folder, others = tmp_path / 'café; "$(x)"', tmp_path / "other headers"
    folder.mkdir(), others.mkdir()
    (folder / "store.cu").write_text(STORE, "utf-8-sig", newline="\r\n")
    (others / "value.cuh").write_text("#define VALUE 1")
    given = folder / "store.cu", ["-I", others, '-DOFFSET=(int)sizeof("a b")']
    assert stored(*given) == 5
    with monkeypatch.context() as patch:
        patch.delattr(subprocess, "run")
        assert stored(*given) == 5
        with pytest.raises(AttributeError):
            stored(*given, cache=False)
    (others / "value.cuh").write_text("#define VALUE 2")
    assert stored(*given) == 6
    (folder / "value.cuh").write_text("#define VALUE 3")  # It hides the other.
    assert stored(*given) == 7


def test_a_whole_program_gives_its_kernels():
    assert stored(PROGRAM) == 6 + 3 + 255


def test_a_source_has_what_nvrtc_has_and_may_define_the_rest():
    source = """
    typedef long long int64_t;
    __global__ void store(int *out) { for (int64_t n : {3, 5}) *out += std::move(n); }
    """
    assert stored(source) == 8


@pytest.mark.parametrize(
    ("code", "is_emptied"),
    [
        ("void f() { BODY }", True),
        ('extern "C" { namespace a::b { struct S : T { int f() const { BODY } }; } }', True),
        ("template <class T = int> struct S<T> f(T x = {}) { BODY }", True),
        ("S::S() : a{1}, b(2) { BODY }", True),
        ("bool operator==(S a, S b) { BODY }", True),
        ('const char *s = R"x(")x"; int n = 1\'0; void f() { BODY }', True),
        ("__attribute__((device)) int x; void f() { BODY }", True),
        ("__attribute__((host)) __attribute__((device)) void f() { BODY }", False),
        ("void __attribute__((global)) f() { BODY }", False),
        ("struct __attribute__((aligned(8))) S { __attribute__((device)) S() { BODY } };", False),
        ("constexpr int f() { BODY }", False),
        ("int table[f(1)] = { BODY };", False),
        ("F f = [](int) { BODY };", False),
        ("enum class E { BODY };", False),
        ('# 1 "library.h" 3\nvoid f() { BODY }', False),
    ],
)
def test_only_host_functions_lose_their_bodies(code, is_emptied):
    assert ("BODY" not in without_host_code(f'# 1 "a.cu"\n{code}\n')) == is_emptied


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("\n__global__ void store(int *out) {\n  *out = 1\n}", r"expected ';'.*line 3.*\*out = 1"),
        (
            PROGRAM.replace("M_PI", "PIE"),
            r"^[^\n]*undeclared identifier 'PIE'[^\n]*\n  File.*line 12",
        ),
        ("#include <absent.h>", "'absent.h' file not found.*line 1"),
        (
            "__global__ void child() {}\n__global__ void store(int *) { child<<<1, 1>>>(); }",
            "launch.* from a kernel.*line 2",
        ),
    ],
    ids=["syntax", "beside host code", "missing header", "launch"],
)
def test_a_mistake_has_clangs_message_and_line(source, message):
    with pytest.raises(lw.CompileError, match=f"(?s){message}"):
        stored(source)


@pytest.mark.parametrize(
    ("source", "options", "error", "message"),
    [
        (b"code", (), TypeError, "a str of CUDA C.. or a Path, not bytes"),
        ("kernels/add.cu", (), ValueError, r"pass Path\('kernels/add.cu'\)"),
        (Path("absent.cu"), (), FileNotFoundError, "absent.cu"),
        ("", ["-Xclang", "-load"], ValueError, "'-Xclang' is not a compiler option"),
        ("", ["-o/tmp/x"], ValueError, "is not a compiler option"),
        ("", ["-I"], ValueError, "needs a value"),
        ("", ["-std=c++99"], ValueError, "-std must be one of"),
        ("", [3], TypeError, "must be a string"),
    ],
)
def test_bad_sources_and_options_are_refused_at_once(source, options, error, message):
    with pytest.raises(error, match=message):
        lw.CudaModule(source, options)


def test_options_may_be_spelled_as_for_nvrtc_or_nvcc():
    short = parse(["-DA=1", "-UB", "-I/a b", "-std=c++14", "-arch=sm_70", "-use_fast_math"])
    long = ["--define-macro", "A=1", " -U B ", '--include-path="/a b"', "--std", "C++14", "-O3"]
    assert parse([*long, "--gpu-architecture=compute_70", "--use_fast_math", "-lineinfo"]) == short
    assert (short.architecture, short.standard, short.fastmath) == (70, "c++14", True)


def test_without_clang_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setattr(clang, "_toolchain", clang._toolchain.__wrapped__)
    monkeypatch.setattr(clang.importlib.util, "find_spec", lambda name: None)
    with pytest.raises(lw.CompileError, match=r"pip install 'lanewise\[cxx\]'"):
        stored("")
