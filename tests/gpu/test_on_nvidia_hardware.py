"""Exchange with CuPy, PyTorch and JAX, memory resources and TMA. `make gpu-check` runs these."""

import numpy as np
import pytest

import lanewise as lw
from lanewise import cuda

SIZE = 2**22


@pytest.fixture(autouse=True)
def gpu(request):
    if "cuda" not in request.config.getoption("devices"):
        pytest.skip("needs an NVIDIA GPU, and --devices cuda")
    with lw.use_device("cuda:0") as device:
        yield device


@pytest.fixture
def hardware(gpu):
    if gpu.name.startswith("Stand-in"):
        pytest.skip("other libraries cannot run on the stand-in driver")


@cuda.jit
def add_one(source, out):
    for i in range(cuda.grid(1), out.size, cuda.gridsize(1)):
        out[i] = source[i] + 1


def test_cupy_on_a_stream_of_its_own(hardware):
    import cupy

    with cupy.cuda.Stream(non_blocking=True):
        data = cupy.zeros(SIZE, "f4")
        for _ in range(50):
            data += 1
            add_one[4, 256](data, data)
        assert float(data.min()) == float(data.max()) == 100
        assert lw.from_dlpack(data).__cuda_array_interface__["data"][0] == data.data.ptr


def test_torch_on_a_stream_of_its_own(hardware):
    import torch

    ours = cuda.stream()
    with torch.cuda.stream(torch.cuda.Stream()):
        data = torch.zeros(2 * SIZE, device="cuda")
        for _ in range(50):
            data += 1
            add_one[4, 256, ours](data[::2], data[::2])
        assert data.view(-1, 2).amin(0).tolist() == data.view(-1, 2).amax(0).tolist() == [100, 50]
        version = data._version
        for _ in range(50):  # On its own stream, and mostly by the fast path.
            data += 1
            add_one[4, 256](data, data)
        assert data._version >= version + 100 and data[:2].tolist() == [200, 150]


@cuda.jit
def cube(x, out):
    for i in range(cuda.grid(1), out.size, cuda.gridsize(1)):
        out[i] = x[i] ** 3


@pytest.mark.parametrize("has_own_stream", [False, True])
def test_a_torch_op_keeps_to_the_current_stream(hardware, gpu, monkeypatch, has_own_stream):
    import torch

    @lw.torch_op
    def doubled_cubes(x):
        cube[4, 256](x, out := torch.empty_like(x))
        cube[4, 256](2 * out, out)
        return out

    monkeypatch.setattr(type(gpu), "synchronize", lambda self: pytest.fail("it waits for the GPU"))
    with torch.cuda.stream(torch.cuda.Stream() if has_own_stream else None):
        x = torch.rand(SIZE, device="cuda", requires_grad=True)
        doubled_cubes(x).sum().backward()
        torch.testing.assert_close(x.grad, 72 * x.detach() ** 8, rtol=1e-4, atol=1e-6)


def test_our_arrays_go_to_each_library_without_a_copy(hardware):
    import cupy
    import jax
    import torch

    array = lw.zeros(SIZE, "f4")
    address = array.__cuda_array_interface__["data"][0]
    add_one[1, 32](array, array)
    for view in (cupy.asarray(array), cupy.from_dlpack(array)):
        assert (view.data.ptr, float(view.min())) == (address, 1)
    tensor = torch.from_dlpack(array)
    assert (tensor.data_ptr(), tensor.min().item()) == (address, 1)
    assert float(jax.numpy.from_dlpack(array).min()) == 1


def test_a_jax_array_is_read_and_never_written(hardware):
    import jax

    source, out = jax.numpy.arange(1000.0) * 2, lw.zeros(1000, "f4")
    add_one[4, 256](source, out)
    assert out.copy_to_host().tolist() == list(range(1, 2000, 2))
    with pytest.raises(lw.CompileError, match="read-only"):
        add_one[4, 256](out, source)


@pytest.mark.parametrize("kind", ["CudaResource", "CudaAsyncResource", "ManagedResource"])
def test_each_kind_of_device_memory(kind):
    with lw.memory.using(getattr(lw.memory, kind)()):
        array = cuda.to_device(np.arange(100))
    add_one[1, 32](array, array)
    assert array.copy_to_host().tolist() == list(range(1, 101))


def test_pinned_memory_and_running_out():
    with pytest.raises(MemoryError):
        lw.empty(2**48, "u1")
    pinned = cuda.pinned_array(100)
    pinned[:] = 2
    add_one[1, 32](pinned, pinned)
    assert pinned.tolist() == [3] * 100


def test_tensor_maps():
    if cuda.get_current_device().compute_capability < (9, 0):
        pytest.skip("TMA needs compute capability 9")
    tensor = lw.zeros((64, 64), "f4")
    plans = [(tensor, (8, 16)), (tensor, (16, 16)), (tensor[8:], (8, 16)), (tensor[0], (16,))]
    maps = [lw.tma_descriptor(*plan).encode() for plan in plans]
    assert len(set(maps)) == len(maps) and {len(each) for each in maps} == {128}
    assert tensor.__cuda_array_interface__["data"][0].to_bytes(8, "little") in maps[0]
