"""`cuda.declare_device`: Python kernels that call CUDA C++."""

import io
import pickle
from pathlib import Path

import numpy as np
import pytest

import lanewise as lw
from lanewise import cuda

LIBRARY = cuda.CUSource(Path(__file__).with_name("library.cu").read_text(), "library.cu")
scaled = cuda.declare_device("scaled", "float32(float32, int32)", link=LIBRARY)
total = cuda.declare_device("total", "int32(CPointer(int32), int32)", link=[LIBRARY])
clear = cuda.declare_device("clear", "void(CPointer(int32))", link={LIBRARY})


@cuda.jit(device=True)
def tripled(x):
    return scaled(x, 3)


@cuda.jit
def scale(x, by):
    i = cuda.grid(1)
    x[i] = scaled(tripled(x[i]), by)


@cuda.jit
def sums(out, rows, count):
    i = cuda.threadIdx.x
    shared, own = cuda.shared.array(2, np.int32), cuda.local.array(2, np.int32)
    shared[i], own[0], own[1] = 10, 100, 1000
    cuda.syncthreads()
    clear(own)
    out[i] = total(rows[i], count) + total(shared, 2) + total(own, 2)


def test_kernels_and_device_functions_call_them(device):
    x = np.arange(40, dtype=np.float32)
    scale[1, 40](x, 2)
    assert x.tolist() == list(range(0, 240, 6))


def test_a_status_other_than_zero_is_an_error(device):
    with pytest.raises(RuntimeError, match="`scaled` failed with the status 1"):
        scale[1, 1](np.ones(1, np.float32), -1)


def test_arrays_of_any_space_are_pointers_with_bounds(device):
    out, rows = np.zeros(2, np.int32), np.arange(6, dtype=np.int32).reshape(2, 3)
    sums[1, 2](out, rows, 3)
    assert out.tolist() == [1023, 1032]
    with pytest.raises(IndexError, match=r"(?s)library\.cu.*line 3"):
        sums[1, 2](out, rows, 4)


def test_tuples_complex_numbers_and_arrays_travel_as_in_numba(device):
    signature = "Tuple((boolean, complex64))(complex64, Tuple((int32, int64)))"
    parts = cuda.declare_device("parts", signature)
    last = cuda.declare_device("last", "int32(int32[:])")

    @cuda.jit(link=[LIBRARY])
    def kernel(out, items):
        out[0], out[1] = parts(1 + 2j, (3, 4))
        out[2] = last(items[::2])

    out = np.zeros(3, np.complex64)
    kernel[1, 1](out, np.arange(6, dtype=np.int32))
    assert out.tolist() == [1, -2 + 1j, 4]


def test_sources_link_with_each_other_and_keep_their_variables(device, tmp_path):
    path, late = tmp_path / "twice.CU", io.StringIO()
    path.write_text('extern "C" { __device__ int ticket(), one();\n'
                    "__device__ int second() { return ticket(), ticket() * one(); } }")  # fmt: skip
    link = [path, LIBRARY, cuda.CUSource(late)]
    second = cuda.declare_device("second", "int32()", link, abi="c")
    ticket = cuda.declare_device("ticket", "int32()", LIBRARY, abi="c")
    late.write('extern "C" __device__ int one() { return 1; }')

    @cuda.jit
    def kernel(out):
        out[0], out[1] = second(), ticket()

    out = np.zeros(2, np.int32)
    for expected in [6, 7], [9, 10]:
        kernel[1, 1](out)
        assert out.tolist() == expected


def test_a_pickle_has_the_sources():
    x = np.ones(1, np.float32)
    pickle.loads(pickle.dumps(scale))[1, 1](x, 2)
    assert x[0] == 6


@pytest.mark.parametrize(
    ("name", "signature", "link", "message"),
    [
        ("scaled", "float32(float32, int32)", None, "nothing defines `scaled`"),
        ("absent", "float32(float32, int32)", LIBRARY, "`absent` is defined in <library.cu"),
        ("scaled", "float32(float64, int32)", LIBRARY, r"defined as `int scaled\(float\*, float,"),
        ("scaled", "float32(int32, int32)", LIBRARY, "defined as"),
        ("scaled", "int32(float32, int32)", LIBRARY, "defined as"),
        ("scaled", "float32(float32)", LIBRARY, "is given 2 arguments"),
        ("total", "int32(CPointer(int32), int32)", LIBRARY, "takes a contiguous array"),
    ],
)
def test_a_wrong_declaration_is_refused(name, signature, link, message):
    declared = cuda.declare_device(name, signature, link)
    with pytest.raises(lw.CompileError, match=rf"(?s){message}.*declared\(1, 2\)"):
        cuda.jit("void()")(lambda: declared(1, 2) and None)


def test_only_cuda_cxx_is_linked():
    with pytest.raises(NotImplementedError, match=r"not compiled code such as a\.ptx"):
        cuda.jit(link=["a.ptx"])
    with pytest.raises(FileNotFoundError):
        cuda.jit(link=["absent.cu"])
    with pytest.raises(TypeError, match="Return type"):
        cuda.declare_device("f", "(int32,)")
