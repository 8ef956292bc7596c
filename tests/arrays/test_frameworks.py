"""Real NumPy, PyTorch and JAX, in both directions."""

import ml_dtypes
import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import lanewise as lw
from lanewise import cuda

NUMPY_TYPES = (
    "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 "
    "complex64 complex128"
).split()
TYPES = [*NUMPY_TYPES, "bfloat16", "float8_e4m3fn"]
LAYOUTS = {
    "C": lambda a: a,
    "F": lambda a: a.T,
    "strided": lambda a: a[1:, ::2],
    "one row": lambda a: a[2:3],
    "empty": lambda a: a[:0],
    "rank 0": lambda a: a[1, 2, ...],
}


@pytest.fixture
def jax():
    return pytest.importorskip("jax")


def table(dtype="float32"):
    return np.arange(12).reshape(3, 4).astype(getattr(ml_dtypes, dtype, dtype))


@cuda.jit
def double(source, out):
    c, r = cuda.grid(2)
    if r < source.shape[0] and c < source.shape[1]:
        out[r, c] = source[r, c] * 2


@pytest.mark.parametrize("dtype", NUMPY_TYPES)
def test_numpy_round_trip(dtype):
    for cut in (*LAYOUTS.values(), np.flip, lambda a: np.broadcast_to(a, (2, 3, 4))):
        host = cut(table(dtype))
        back = np.from_dlpack(lw.from_dlpack(host))
        assert_array_equal(back, host, strict=True)
        assert not host.size or (back.ctypes.data, back.strides) == (host.ctypes.data, host.strides)


@pytest.mark.parametrize("dtype", TYPES)
def test_torch_round_trip(dtype):
    whole = torch.arange(12).reshape(3, 4).to(getattr(torch, dtype))
    for cut in LAYOUTS.values():
        tensor, want = cut(whole), cut(table(dtype))
        array = lw.from_dlpack(tensor)
        assert (array.shape, array.dtype) == (want.shape, want.dtype)
        assert array.copy_to_host().tobytes() == want.tobytes()
        back = torch.from_dlpack(array)
        assert (back.shape, back.dtype) == (tensor.shape, tensor.dtype)
        assert not want.size or (back.data_ptr(), back.stride()) == (
            tensor.data_ptr(),
            tensor.stride(),
        )


@pytest.mark.parametrize("dtype", TYPES)
def test_jax_round_trip(jax, dtype):
    with jax.enable_x64(True):
        for name in ("C", "F", "empty", "rank 0"):
            want = LAYOUTS[name](table(dtype))
            theirs = jax.device_put(want)
            array = lw.from_dlpack(theirs)
            assert not array.flags["WRITEABLE"]
            assert not want.size or np.asarray(array).ctypes.data == theirs.unsafe_buffer_pointer()
            back = np.asarray(jax.numpy.from_dlpack(array.copy()))
            assert (back.shape, back.dtype) == (want.shape, want.dtype)
            assert back.tobytes() == want.tobytes()


@pytest.mark.parametrize("name", ["C", "F", "strided", "one row", "empty"])
def test_torch_tensors_are_arguments(device, name):
    cut = LAYOUTS[name]
    for step in range(3):  # The later launches take the native path.
        source, out = torch.from_numpy(table() + step), torch.zeros(3, 4)
        double[1, (4, 4)](cut(source), cut(out))
        want = np.zeros((3, 4), "f4")
        cut(want)[...] = cut(table() + step) * 2
        assert_array_equal(out, want)


def test_native_path_tells_dtypes_and_layouts_apart(monkeypatch):
    kernel = cuda.jit(double.py_func)
    square = torch.arange(16).reshape(4, 4)
    sources = [square.float(), square.int(), square.float().T, square.float()[0].expand(4, 4)]
    with lw.use_device("cpu"):
        for _ in range(2):
            for source in sources:
                out = torch.zeros(4, 4)
                kernel[1, (4, 4)](source, out)
                assert_array_equal(out, source * 2)
            monkeypatch.setattr(kernel, "_launch", None)


def test_tensors_whose_memory_is_not_their_value_are_refused():
    real, imaginary = torch.ones(4, 4), torch.full((4, 4), 1j)
    out = torch.zeros(4, 4, dtype=torch.complex64)
    for source in (real, imaginary, imaginary.imag, torch.nn.Parameter(real, False)) * 2:
        double[1, (4, 4)](source, out)
    for remedy, source in [
        ("detach", torch.ones(4, 4, requires_grad=True)),
        ("detach", torch.nn.Parameter(real)),
        ("resolve_conj", imaginary.conj()),
        ("resolve_neg", imaginary.conj().imag),
        ("resolve_neg", torch._neg_view(real)),
        ("to_dense", real.to_sparse()),
        ("no data", real.to("meta")),
    ]:
        with pytest.raises(BufferError, match=f"argument `source`.*{remedy}"):
            double[1, (4, 4)](source, out)
        with pytest.raises(BufferError, match=remedy):
            lw.asarray(source)


def test_jax_array_can_be_read_but_never_written(jax, device):
    theirs, out = jax.device_put(table()), np.zeros((3, 4), "f4")
    double[1, (4, 4)](theirs, out)
    assert_array_equal(out, table() * 2)
    with pytest.raises((TypeError, lw.CompileError), match="read-only"):
        double[1, (4, 4)](out, theirs)
    assert_array_equal(theirs, table())


def test_foreign_arrays_are_copied_like_numpy_ones(device):
    tensor = torch.arange(4, dtype=torch.bfloat16)
    array = cuda.to_device(tensor)
    array[:2] = tensor[2:]
    assert array.device is device and array.tolist() == [2, 3, 2, 3]
    assert tensor.tolist() == [0, 1, 2, 3]
