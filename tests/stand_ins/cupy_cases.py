"""CuPy's arrays and functions. Run with `pytest --lanewise`, since a stand-in cannot be undone."""

import copy
import ctypes
import importlib
import pickle
import warnings

import cupy as cp
import cupyx
import cupyx.scipy.sparse.linalg as sparse_linalg
import numpy as np
import pytest
import scipy.ndimage
import scipy.signal
import scipy.sparse
import scipy.special
from cupyx.scipy import fft, ndimage, signal, sparse, special
from numba import cuda

from lanewise.stand_ins.cupy.modules import MODULES

HOST = np.random.default_rng(0).random((4, 4))


def same(array, expected):
    assert type(array) is cp.ndarray
    np.testing.assert_allclose(array.get(), expected, rtol=1e-6, atol=1e-9, strict=True)


@pytest.fixture
def x():
    return cp.asarray(HOST)


def test_every_module_loads_and_its_functions_pickle():
    for name in MODULES:
        importlib.import_module(name)
    for function in (cp.sum, cp.exp, cp.linalg.norm, cp.random.rand, special.erf, fft.fft):
        assert pickle.loads(pickle.dumps(function)) is function


@pytest.mark.parametrize(
    "text",
    [
        "x @ x.T - 2 / x**2",
        "x.sum()",
        "xp.mean(x, axis=(0,), keepdims=True)",
        "x.argmax(1)",
        "x[1, 2]",
        "x[[0, 2], 1:]",
        "x[x > 0.5]",
        "xp.where(x > 0.5, x, 0)",
        "xp.concatenate([x, x.T], axis=1)",
        "xp.einsum('ij,jk', x, x)",
        "xp.linalg.solve(x, x[0])",
        "xp.fft.irfft2(xp.fft.rfft2(x))",
        "xp.array([x[0, 0], x[1, 1]])",
        "xp.r_[x[0], 1.0]",
        "xp.broadcast_arrays(x, x[0])[1]",
        "xp.lib.stride_tricks.sliding_window_view(x[0], 2)",
        "xp.vectorize(lambda v: v if v > 0.5 else 0.0)(x)",
        "np.sqrt(np.cumsum(x))",
    ],
)
def test_results_are_numpys(x, text):
    same(eval(text, {"x": x, "xp": cp, "np": np}), eval(text, {"x": HOST, "xp": np, "np": np}))


@pytest.mark.parametrize(
    "text, error",
    [
        ("np.asarray(x)", TypeError),
        ("np.array([x, x])", TypeError),
        ("x + host", TypeError),
        ("host * x", TypeError),
        ("cp.exp(host)", TypeError),
        ("cp.exp([1.0])", TypeError),
        ("cp.add(x, x, out=host.copy())", TypeError),
        ("cp.concatenate([x, host])", TypeError),
        ("cp.linalg.inv(host)", TypeError),
        ("cp.fft.fft(host)", TypeError),
        ("ndimage.gaussian_filter(host, 1)", TypeError),
        ("scipy.ndimage.gaussian_filter(x, 1)", TypeError),
        ("sparse.csr_matrix(x) @ host", TypeError),
        ("host[cp.arange(2)]", TypeError),
        ("x.__setitem__(0, host[0])", ValueError),
        ("cp.copyto(x, host)", ValueError),
        ("cp.array_equal(x, host)", TypeError),
        ("x.sum(where=x > 0)", TypeError),
        ("cp.array(['text'])", ValueError),
        ("cp.from_dlpack(host)", TypeError),
        ("range(cp.array(2))", TypeError),
        ("cp.cuda.Device(1).use()", cp.cuda.runtime.CUDARuntimeError),
        ("cp.empty(1 << 60, 'u1')", cp.cuda.memory.OutOfMemoryError),
    ],
)
def test_what_fails_on_a_gpu_fails(x, text, error):
    with pytest.raises(error):
        eval(text, globals() | {"x": x, "host": HOST})


def test_a_missing_name_says_so():
    with pytest.raises(AttributeError, match=r"lanewise .* lacks cupy\.insert"):
        cp.insert
    with pytest.raises(ImportError, match=r"lanewise .* lacks cupy\.cuda\.nccl"):
        importlib.import_module("cupy.cuda.nccl")


def test_the_host_and_the_device_share_nothing():
    host = HOST.copy()
    array = cp.asarray(host)
    host[:] = 0
    array.get()[:] = 0
    cp.asnumpy(array)[:] = 0
    copy.copy(array).fill(0)
    cp.tril(HOST)[:] = 0
    same(pickle.loads(pickle.dumps(array)), HOST)
    assert not isinstance(array, np.ndarray)
    assert cp.get_array_module(array) is cp and cp.get_array_module(host) is np


def test_views_write_through(x):
    item = x[1, 2]
    item += 1
    x.T[0].fill(5)
    cp.diagonal(x)[3] = 6
    x[3, 3] = x[3, 3:] + 1
    assert (float(x[1, 2]), float(x[2, 0]), float(x[3, 3])) == (HOST[1, 2] + 1, 5, 7)
    assert item.base is x and item.data.ptr == x.data.ptr + 6 * 8


def test_where_cupy_differs_from_numpy(x):
    same(cp.arange(3)[cp.array([4, -5])], np.array([1, 1]))
    same(cp.array([1e20, -1e20, -1.0]).astype(cp.uint32), np.array([2**32 - 1, 0, 0], np.uint32))
    same(x[cp.array(1.5) : 3.0, 0], HOST[1:3, 0])
    same(cp.array([1, 2]) ** -1, np.array([1, 0]))
    same(cp.ones((5000, 2), cp.float16).sum(0), np.full(2, 5000, np.float16))
    assert (x.T + 1).flags.c_contiguous and x[:, [1, 2]].flags.c_contiguous
    with warnings.catch_warnings(action="error"):
        assert cp.isinf(x / 0).all()
    assert cp.isnan(cp.linalg.cholesky(-cp.eye(2))).any()
    with cupyx.errstate(linalg="raise"), pytest.raises(np.linalg.LinAlgError):
        cp.linalg.cholesky(-cp.eye(2))


def test_scatter_adds_repeats():
    counts = cp.zeros(3)
    cp.add.at(counts, cp.array([0, 0, 2]), 1)
    cupyx.scatter_add(counts, [1, 1], cp.ones(2))
    same(counts, np.array([2.0, 2, 1]))


def test_random_numbers_repeat_and_have_their_dtype():
    draws = []
    for _ in range(2):
        cp.random.seed(3)
        draws.append(cp.random.normal(5, 0.1, 1000, dtype=cp.float32))
    same(draws[0], draws[1].get())
    assert draws[0].dtype == np.float32 and abs(draws[0].mean() - 5) < 0.02
    assert cp.random.default_rng(1).integers(3, size=(2, 2)).max() < 3


def test_numbas_kernels_use_the_arrays_in_place(x):
    @cuda.jit
    def roots(array):
        array[cuda.threadIdx.x] = cp.sqrt(array[cuda.threadIdx.x])

    roots[1, 4](x[:, 1])
    same(x[:, 1], np.sqrt(HOST[:, 1]))
    theirs = cuda.as_cuda_array(x)
    assert cp.asarray(theirs).data.ptr == cp.from_dlpack(x.toDlpack()).data.ptr == x.data.ptr


def test_dask_keeps_chunks_on_the_device(x):
    import dask.array

    chunked = dask.array.from_array(x, chunks=2, asarray=False)
    same(((chunked @ chunked.T).mean(axis=0) + 1).compute(), (HOST @ HOST.T).mean(axis=0) + 1)


def test_scipys_functions(x):
    same(special.erf(x), scipy.special.erf(HOST))
    same(ndimage.gaussian_filter(x, 1), scipy.ndimage.gaussian_filter(HOST, 1))
    with fft.get_fft_plan(x + 0j, axes=-1):
        same(fft.fft(x + 0j), np.fft.fft(HOST))
        with pytest.raises(ValueError, match="does not match the plan"):
            fft.fft(x[:2] + 0j)
    assert [fft.next_fast_len(n) for n in (1, 11, 121, 1021)] == [1, 12, 125, 1024]


def test_a_filter_carries_its_state_from_piece_to_piece():
    b, a = signal.butter(3, 0.3)
    sos = signal.butter(4, 0.3, output="sos")
    samples = cp.asarray(HOST.reshape(2, 8))
    first, state = signal.lfilter(b, a, samples[:, :2], zi=cp.zeros((2, 6)))
    second, _ = signal.lfilter(b, a, samples[:, 2:], zi=state)
    same(cp.hstack([first, second]), scipy.signal.lfilter(b.get(), a.get(), samples.get()))
    same(signal.lfilter(b, a, cp.ones(5), zi=signal.lfilter_zi(b, a))[0], np.ones(5))
    same(signal.sosfilt(sos, cp.ones(5), zi=signal.sosfilt_zi(sos))[0], np.ones(5))


def test_wavelets_have_unit_energy_and_find_their_scale():
    for wavelet in (signal.ricker, signal.morlet2):
        assert abs(cp.linalg.norm(wavelet(201, 8)) - 1) < 1e-6
    assert abs(signal.morlet(2001).sum()) < 1e-5
    response = signal.cwt(signal.morlet2(201, 8), signal.morlet2, [4, 8, 16])
    assert abs(response).argmax() == 201 + 100


def test_sparse_matrices_and_operators(x):
    matrix = sparse.csr_matrix(x @ x.T + cp.eye(4))
    dense = HOST @ HOST.T + np.eye(4)
    matrix.data *= 2
    same((matrix @ matrix.T).toarray(), 4 * dense @ dense)
    assert sparse.issparse(matrix) and not scipy.sparse.issparse(matrix)
    assert scipy.sparse.issparse(matrix.get()) and not sparse.issparse(matrix.get())

    class Halved(sparse_linalg.LinearOperator):
        def _matvec(self, vector):
            return matrix @ vector / 2

    solution, _ = sparse_linalg.cg(Halved(float, (4, 4)), x[0], rtol=1e-12)
    same(solution, np.linalg.solve(dense, HOST[0]))
    same(sparse_linalg.splu(matrix.tocsc()).solve(2 * x[0]), np.linalg.solve(dense, HOST[0]))


def test_cublas_and_cufft_take_addresses_and_plans(x):
    product, scales = cp.full((4, 3), cp.nan, order="F"), np.array([2.0, 0.0])
    left, right = cp.asfortranarray(x), cp.asfortranarray(x[:3])
    alpha, beta = scales.ctypes.data, scales[1:].ctypes.data
    inputs = left.data.ptr, 4, right.data.ptr, 3
    cp.cuda.cublas.dgemm(1, 0, 1, 4, 3, 4, alpha, *inputs, beta, product.data.ptr, 4)
    same(product, 2 * HOST @ HOST[:3].T)
    cufft, signals = cp.cuda.cufft, (x + 0j).ravel()
    cufft.Plan1d(8, cufft.CUFFT_Z2Z, 2).fft(signals, signals, cufft.CUFFT_INVERSE)
    same(signals, 8 * np.fft.ifft(HOST.reshape(2, 8)).ravel())


def test_streams_events_and_raw_memory():
    start, end = cp.cuda.Event(), cp.cuda.Event()
    with cp.cuda.Device(0), cp.cuda.Stream(non_blocking=True) as stream:
        assert cp.cuda.get_current_stream() == stream
        start.record()
        array = cp.ndarray(HOST.shape, float, cp.cuda.alloc(HOST.nbytes))
        array.data.copy_from_host(HOST.ctypes.data_as(ctypes.c_void_p), HOST.nbytes)
        end.record()
    assert cp.cuda.get_current_stream() == cp.cuda.Stream.null
    assert cp.cuda.get_elapsed_time(start, end) > 0
    same(array, HOST)
    with pytest.raises(cp.cuda.runtime.CUDARuntimeError):
        array.data.memset(0, 1 << 20)


def test_the_pool_counts_arrays_and_has_a_limit():
    pool = cp.get_default_memory_pool()
    before = pool.used_bytes()
    array = cp.zeros(1 << 20, cp.uint8)
    assert pool.used_bytes() - before > 1 << 19
    pool.set_limit(1 << 20)
    try:
        with pytest.raises(cp.cuda.memory.OutOfMemoryError):
            cp.zeros(1 << 21, cp.uint8)
    finally:
        pool.set_limit(0)


def test_a_solver_takes_any_object_with_matvec():
    from cupyx.scipy.sparse.linalg import eigsh

    class Scaling:
        shape, dtype = (9, 9), np.dtype(float)

        def matvec(self, x):
            return cp.arange(9.0) * x

    assert eigsh(Scaling(), k=2)[0].get() == pytest.approx([7, 8])


def test_least_squares_in_single_precision_ignores_its_noise():
    matrix = cp.diag(cp.array([1, 1e-8], "f4"))
    assert cp.linalg.lstsq(matrix, cp.ones(2, "f4"))[0].tolist() == [1, 0]
