"""CuPy's kernels. Run with `pytest --lanewise`, since a stand-in cannot be undone."""

import pickle

import cupy as cp
import numpy as np
import pytest
from cupyx import jit
from numba import cuda

HOST = np.random.default_rng(0).random((6, 40)).astype(np.float32)
SOURCE = r"""
#include <cupy/complex.cuh>
#include <cupy/carray.cuh>
__constant__ float weights[2];
extern "C" __global__ void scale(float *x, float by, int step) { x[threadIdx.x * step] *= by; }
extern "C" __global__ void weigh(float *x) { x[threadIdx.x] *= weights[threadIdx.x % 2]; }
extern "C" __global__ void corner(const CArray<float, 2> x, float *out) {
    ptrdiff_t last[] = {x.shape()[0] - 1, 0};
    out[0] = x[last], out[1] = x[x.size() - 2];
}
template <class T> __global__ void square(T *x, T plus) { x[0] = x[0] * x[0] + plus; }
__global__ void mangled() {}
"""
MODULE = cp.RawModule(code=SOURCE, name_expressions=["square<complex<float>>"])
DIFFERENCE = cp.ElementwiseKernel("T x, T y, float32 by", "T z", "z = (x - y) * by + i")
NORM = cp.ReductionKernel("T x", "T y", "x * x", "a + b", "y = sqrt(a)", "0", "norm")


def same(array, expected):
    np.testing.assert_allclose(array.get(), expected, rtol=1e-5, atol=1e-6, strict=True)


@pytest.fixture
def x():
    return cp.asarray(HOST)


def test_a_raw_kernel_gets_the_address_of_a_view(x):
    scale, expected = pickle.loads(pickle.dumps(MODULE.get_function("scale"))), HOST.copy()
    for pointer in (x[:, 1], x[0, 1:2], x.data + 4, x.data.ptr + 4):
        scale((1,), (6,), (pointer, np.float32(2), 40))
    expected[:, 1] *= 16
    same(x, expected)


def test_a_raw_kernel_reads_a_number_as_its_bytes(x):
    with pytest.warns(RuntimeWarning, match="`by`.*float64 2.0.*numpy.float32") as caught:
        MODULE.get_function("scale")((1,), (1,), (x, 2.0, 1))
    assert x[0, 0] == 0 and caught[0].filename == __file__


@pytest.mark.parametrize(
    "launch, error",
    [
        (lambda k, x: k((1,), (1,), (HOST, np.float32(2), 1)), TypeError),
        (lambda k, x: k(1, 1, (x, np.float32(2), 1)), TypeError),
        (lambda k, x: k((1,), (1,), (x,)), TypeError),
        (lambda k, x: k((1,), (2048,), (x, np.float32(2), 0)), cp.cuda.driver.CUDADriverError),
        (lambda k, x: k((0,), (1,), (x, np.float32(2), 1)), cp.cuda.driver.CUDADriverError),
        (lambda k, x: k((1,), (1,), (12345, np.float32(2), 1)), cp.cuda.driver.CUDADriverError),
        (lambda k, x: k((1,), (6,), (x, np.float32(2), 80)), IndexError),
        (lambda k, x: MODULE.get_function("mangled"), cp.cuda.driver.CUDADriverError),
        (lambda k, x: MODULE.get_function("square<int>"), cp.cuda.driver.CUDADriverError),
    ],
)
def test_bad_raw_launches(x, launch, error):
    with pytest.raises(error):
        launch(MODULE.get_function("scale"), x)


def test_a_raw_kernel_compiles_at_its_first_launch():
    broken = cp.RawKernel("not C++", "kernel")
    with pytest.raises(cp.cuda.compiler.CompileException, match="not C"):
        broken((1,), (1,), ())


def test_templates_constants_and_whole_arrays(x):
    z = cp.array([1 + 2j], cp.complex64)
    MODULE.get_function("square<complex<float>>")((1,), (1,), (z, np.complex64(1j)))
    same(z, np.array([-3 + 5j], np.complex64))
    out = cp.zeros(2, cp.float32)
    MODULE.get_function("corner")((1,), (1,), (x.T, out))
    same(out, HOST[[0, -2], -1])
    cp.ndarray(2, cp.float32, MODULE.get_global("weights"))[...] = cp.array([2, 3])
    MODULE.get_function("weigh")((1,), (2,), (x,))
    same(x[0, :2], HOST[0, :2] * np.float32([2, 3]))


@pytest.mark.parametrize(
    "views", ["x, 2 * x", "x[::-1], x[0]", "x.T, x.T[:, :1]", "x[0, 0], x[1, 1]"]
)
def test_an_elementwise_kernel_broadcasts_any_layout(views):
    for host in (HOST, HOST[::-1].copy()):  # The second launch repeats the first one's plan.
        left, right = eval(views, {"x": host})
        expected = (left - right) * 3
        expected += np.arange(expected.size, dtype=np.float32).reshape(expected.shape)
        same(DIFFERENCE(*eval(views, {"x": cp.asarray(host)}), 3), expected)


def test_elementwise_outputs_and_bad_arguments(x):
    out = cp.zeros_like(x)
    assert DIFFERENCE(x, x, 1, out) is out and out[-1, -1] == x.size - 1
    assert DIFFERENCE(x[:0], x[:0], 1).shape == (0, 40)
    for args, error in [
        ((x, HOST, 1), TypeError),
        ((x, x.astype(float), 1), TypeError),
        ((x, x), TypeError),
        ((x, x[:2], 1), ValueError),
        ((x, x, 1, out[0]), ValueError),
    ]:
        with pytest.raises(error):
            DIFFERENCE(*args)


def test_raw_operands_indices_halves_and_complex_numbers(x):
    operation = """
        if (_ind.get()[0] == 1) continue;
        ptrdiff_t at[] = {_ind.get()[1], _ind.get()[0]};
        z = conj(turn) * float(h) + table[at];
        atomicAdd(&count[0], 1);  // Of those that were written.
    """
    inputs, outputs = "raw T table, float16 h, C turn", "C z, raw int64 count"
    kernel = cp.ElementwiseKernel(inputs, outputs, operation, reduce_dims=False)
    z, count = cp.zeros(x.shape, cp.complex64), cp.zeros(1, cp.int64)
    kernel(x.T[::-1], 0.5, 2j, z, count)
    expected = HOST[:, ::-1] - 1j
    expected[1] = 0
    same(z, expected)
    assert count == 5 * 40


@pytest.mark.parametrize("axis, keepdims", [(None, False), (0, True), (-1, False)])
def test_a_reduction_kernel(x, axis, keepdims):
    expected = np.sqrt((HOST**2).sum(axis, keepdims=keepdims))
    same(NORM(x, axis=axis, keepdims=keepdims), expected)


def test_a_reduction_of_structs(x):
    best = "struct Best { T value; int at; };"
    pick = "a.value > b.value ? a : b"
    finish = "y = a.at + _in_ind.size()"
    kernel = cp.ReductionKernel(
        "T x", "int32 y", "(Best{x, int(_J)})", pick, finish, "Best{}", "k", "Best", preamble=best
    )
    assert kernel(x) == HOST.argmax() + HOST.size


def test_fused_functions_nest(x):
    inner = cp.fuse(lambda a: a * a)

    @cp.fuse(kernel_name="outer")
    def outer(a, b):
        return cp.sum(inner(a) + b)

    same(outer(x, 1), (HOST * HOST + 1).sum())


def test_a_python_kernel(x):
    @jit.rawkernel(device=True)
    def halved(value):
        return value / 2

    @jit.rawkernel()
    def total(values, out):
        block, shared = jit.cg.this_thread_block(), jit.shared_memory(np.float32, None)
        shared[block.thread_rank()] = halved(values[jit.grid(1)])
        block.sync()
        value = shared[31 - jit.laneid()]
        jit.atomic_add(out, 0, jit.shfl_down_sync(0xFFFFFFFF, value, 1, width=2))

    out = cp.zeros(1, cp.float32)
    total((1,), (32,), (x[0], out), shared_mem=128)
    same(out[0], HOST[0, :32:2].sum())


def test_a_kernel_of_numbas_is_launched_through_its_ptx(x):
    def double(row, by):
        row[cuda.grid(1)] *= by

    (overload,) = cuda.jit(double).specialize(x[0], 2.0).overloads.values()
    module = cp.cuda.function.Module()
    module.load(overload._codelibrary.get_asm_str().encode())
    module.get_function(overload.entry_name)((1,), (40,), [0, 0, 40, 4, x[0], 40, 4, 2.0])
    same(x[0], 2 * HOST[0])
    with pytest.raises(cp.cuda.driver.CUDADriverError, match="lacks"):
        module.load(b".version 8.0")
