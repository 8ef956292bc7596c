"""The order and arguments of driver calls. No kernel runs here: see `fake_driver.py`."""

import ctypes
import gc
import re

import numpy as np
import pytest
from click.testing import CliRunner
from fake_driver import FakeDriver, api

import lanewise as lw
from lanewise import cuda
from lanewise.backends.c_family.source import State
from lanewise.backends.cuda import device as cuda_device
from lanewise.cli import main
from lanewise.runtime import devices
from lanewise.runtime.storage import allocation


@pytest.fixture
def fake(monkeypatch):
    if "libcuda.so.1 is missing" not in str(devices.survey("cuda").get("cuda")):
        pytest.skip("a real driver is installed, and must not see the fake's handles")
    monkeypatch.setitem(devices._FINDERS, "cuda", cuda_device.find)
    monkeypatch.setattr(devices, "_surveys", {"cpu": devices.survey("cpu"), "opencl": {}})
    monkeypatch.delenv("LANEWISE_DEVICE")
    driver = FakeDriver(monkeypatch)
    with devices.ScopeChange(None, device=None, checker=False), monkeypatch.context() as inner:
        inner.setattr(allocation, "_defaults", {})
        yield driver
    gc.collect()
    assert driver.contexts == []


def axpy(a, x, y):
    i = cuda.grid(1)
    if i < y.size:
        y[i] += a * x[i]


def test_the_fake_lets_the_real_bindings_check_arguments(fake):
    context = lw.devices()[1]._context
    with pytest.raises(TypeError):
        context.call("cuMemFree")
    with pytest.raises(TypeError):
        context.call("cuMemAlloc", "many")


def test_the_first_usable_gpu_is_the_default(fake):
    fake.capabilities = [(5, 0), (9, 0)]
    assert str(lw.zeros(2).device) == "cuda:1"
    assert [int(device) for (device,) in fake.arguments("cuDevicePrimaryCtxRetain")] == [1]
    with pytest.raises(ValueError, match="cuda:0 is unavailable: Fake GPU is sm_50"):
        lw.use_device("cuda:0")
    with pytest.raises(ValueError, match="there is no device 'cuda:2'; there is cpu, cuda:1"):
        lw.use_device("cuda:2")
    assert "* cuda:1    Fake GPU\n" in CliRunner().invoke(main, ["devices"]).output


@pytest.mark.parametrize("reason", ["CUDA_ERROR_NO_DEVICE", "driver is for CUDA 12"])
def test_an_unusable_driver_leaves_the_cpu(fake, reason):
    fake.version = 12080
    fake.failing = {"cuInit": "NO_DEVICE"} if "NO_DEVICE" in reason else {}
    assert str(lw.zeros(2).device) == "cpu"
    with pytest.raises(ValueError, match=reason):
        lw.use_device(" CUDA ")


def test_a_launch_packs_its_arguments_as_the_ptx_declares_them(fake):
    x, y, seen = lw.zeros(1000, "f4"), lw.zeros(1000, "f4"), []
    types = [ctypes.c_float, ctypes.c_uint64, ctypes.c_uint64, ctypes.c_int32]
    fake.on_launch = lambda read: seen.append([read(n, type) for n, type in enumerate(types)])
    kernel, stream = cuda.jit(axpy), cuda.stream()
    for a in (2.5, -1):
        kernel[(4, 2), 256, stream, 16](np.float32(a), x[3:], y)
    assert seen == [[a, x._place[0] + 12, y._place[0], 1000] for a in (2.5, -1)]
    (executable,) = (
        e for variants in kernel._variants.executables.values() for e in variants.values()
    )
    assert re.findall(r"\.param \.\w(\d+) (?:.ptr .align 1 )?lanewise", executable._ptx()) == [
        "32",
        "64",
        "64",
        "32",
    ]
    assert fake.calls[-1][0] == "cuLaunchKernel"  # Nothing waits for it.
    assert fake.calls[-1][2:10] == (4, 2, 1, 256, 1, 1, 16, int(stream))
    assert fake.names().count("cuModuleLoadData") == 1


def test_host_arrays_go_in_and_come_back(fake):
    kernel, y = cuda.jit(axpy), np.zeros(2, "u1")
    kernel[1, 2](1, y, y)
    fake.calls.clear()
    fake.on_launch = lambda read: ctypes.memset(read(1, ctypes.c_uint64), 7, 2)
    kernel[1, 2](1, y, y)
    assert y.tolist() == [7, 7]
    steps = [name for name in fake.names() if "Synchronize" not in name]
    assert steps[:4] == ["cuMemAlloc", "cuMemcpyHtoDAsync", "cuLaunchKernel", "cuMemcpyDtoHAsync"]
    assert fake.names()[-3:] == ["cuStreamSynchronize", "cuCtxSynchronize", "cuMemFree"]
    kernel[0, 2](1, y, y)
    assert fake.names().count("cuLaunchKernel") == 1


def test_copies_and_fills(fake):
    array = cuda.to_device(np.arange(6, dtype="i4"))
    array[:2] = 0x01020304
    array[2:4] = array[4:]
    assert array.copy_to_host().tolist() == [0x01020304] * 2 + [4, 5] * 2
    assert cuda.current_context().get_memory_info() == (2**30, 2**31)


def test_the_cubin_is_cached_for_its_architecture(fake, monkeypatch, tmp_path):
    monkeypatch.setenv("LANEWISE_CACHE_DIR", str(tmp_path))
    fake.capabilities = [(9, 0), (9, 0), (8, 6)]
    for device in lw.devices()[1:]:
        cuda.jit(axpy)[1, 32](1.0, lw.zeros(2, device=device), lw.zeros(2, device=device))
    first, second, third = fake.arguments("cuModuleLoadData")
    assert first == second != third
    assert len(list(tmp_path.rglob("*.lwc"))) == 2


def test_an_error_record_becomes_an_exception(fake):
    @cuda.jit(bounds="raise")
    def kernel(out):
        out[cuda.grid(1)] = 1

    def fail(read):
        state = (ctypes.c_int64 * State.SIZE).from_address(read(2, ctypes.c_uint64))
        assert not any(state)
        state[State.FAILED], state[State.THREAD] = 1, 37
        state[State.VALUES : State.VALUES + 2] = 37, 5

    fake.on_launch = fail
    for _ in range(2):
        with pytest.raises(
            IndexError, match=r"index 37 .* \(5,\), in thread \(5, 0, 0\) of block \(1,"
        ):
            kernel[2, 32](lw.zeros(5))


def test_much_shared_memory_is_asked_for_first(fake):
    @cuda.jit
    def kernel(out):
        tile = cuda.shared.array(8000, np.float64)
        tile[cuda.threadIdx.x] = 1
        out[0] = tile[3]

    kernel[1, 32, 0, 100](lw.zeros(1))
    kernel[1, 32](lw.zeros(1))
    assert [args[2] for args in fake.arguments("cuFuncSetAttribute")] == [64100]
    assert [args[7] for args in fake.arguments("cuLaunchKernel")] == [64100, 64000]
    with pytest.raises(lw.LaunchError, match="104000 bytes of shared memory; the limit on cuda:0"):
        kernel[1, 32, 0, 40000](lw.zeros(1))


def test_a_grid_barrier_needs_all_blocks_alive(fake):
    @cuda.jit
    def kernel(out):
        cuda.cg.this_grid().sync()
        out[0] = 1

    kernel[8, 1024](lw.zeros(1))
    with pytest.raises(lw.LaunchError, match="needs 9 blocks alive at once"):
        kernel[9, 1024](lw.zeros(1))
    assert [name for name in fake.names() if "Launch" in name] == ["cuLaunchCooperativeKernel"]


def test_recursion_gets_a_stack(fake):
    @cuda.jit("int64(int64)", device=True)
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    @cuda.jit
    def kernel(out):
        out[0] = fibonacci(out[0])

    kernel[1, 1](lw.zeros(1, "i8"))
    assert fake.stack > 8 * 1024
    fake.stack, fake.cuCtxSetLimit = 4096, lambda limit, value: None  # As when it is clamped.
    with pytest.raises(lw.LaunchError, match=r"bytes of stack for each thread; .* is 4096"):
        kernel[1, 1](lw.zeros(1, "i4"))


def test_a_stream_outlives_its_memory_in_a_garbage_cycle(fake):
    fake.failing["cuLaunchKernel"] = "LAUNCH_FAILED"
    with lw.memory.using(lw.memory.CudaAsyncResource()):
        try:
            cuda.jit(axpy)[1, 2, cuda.stream()](1.0, np.zeros(2), np.zeros(2))
        except RuntimeError as error:
            cycle = [error]  # Its traceback holds the stream and the copies of the arrays.
    cycle.append(cycle)
    del cycle
    gc.collect()
    gc.collect()
    ends = [name for name in fake.names() if name in ("cuMemFreeAsync", "cuStreamDestroy")]
    assert ends == ["cuMemFreeAsync", "cuMemFreeAsync", "cuStreamDestroy"]


def test_streams_and_events(fake):
    first, second, start, end = cuda.stream(), cuda.stream(), cuda.event(), cuda.event()
    start.record(first)
    end.record(first)
    end.wait(second)
    (_, _), (event, stream) = fake.arguments("cuEventRecord")
    assert stream == int(first)
    assert fake.arguments("cuStreamWaitEvent") == [[int(second), event, 0]]
    assert start.elapsed_time(end) == 1 and end.query()
    fake.failing["cuEventQuery"] = "NOT_READY"
    assert not end.query()
    borrowed, handle = cuda.external_stream(0x77), int(first)
    borrowed.synchronize()
    del borrowed, first, start
    assert fake.arguments("cuStreamDestroy") == [[handle]]
    assert fake.names().count("cuEventDestroy") == 1


@pytest.mark.parametrize(
    "kind, calls",
    [
        (lw.memory.CudaResource, ["cuMemAlloc", "cuCtxSynchronize", "cuMemFree"]),
        (lw.memory.ManagedResource, ["cuMemAllocManaged", "cuCtxSynchronize", "cuMemFree"]),
        (lw.memory.PinnedResource, ["cuMemHostAlloc", "cuMemFreeHost"]),
        (lw.memory.CudaAsyncResource, ["cuMemAllocAsync", "cuMemFreeAsync"]),
    ],
)
def test_resources_raise_memory_errors_and_free_quietly(fake, kind, calls):
    resource, stream = kind(), cuda.stream()
    fake.calls.clear()
    resource.deallocate(resource.allocate(0, stream), 0, stream)
    assert fake.names() == calls and not fake.memory
    pointer = resource.allocate(8)
    fake.failing = {calls[0]: "OUT_OF_MEMORY", calls[-1]: "ILLEGAL_ADDRESS"}
    with pytest.raises(MemoryError):
        resource.allocate(8)
    resource.deallocate(pointer, 8)
    fake.failing = {"cuCtxPushCurrent": "DEINITIALIZED"}  # As after the driver has shut down.
    resource.deallocate(pointer, 8)
    assert pointer in fake.memory


def test_a_driver_error_names_the_call_and_the_way_on(fake):
    fake.failing["cuCtxSynchronize"] = "ILLEGAL_ADDRESS"
    with pytest.raises(RuntimeError, match=r"cuCtxSynchronize failed with .*LANEWISE_BOUNDS=raise"):
        cuda.synchronize()


def test_cuda_resources_need_a_gpu():
    with pytest.raises(ValueError, match="CudaResource needs a CUDA device, and cpu is not one"):
        lw.memory.CudaResource("cpu")


def test_a_stream_of_another_device_is_refused(fake):
    fake.capabilities *= 2
    with lw.use_device("cuda:1"):
        stream = cuda.stream()
    with pytest.raises(lw.LaunchError, match="on cuda:0, but its stream is on cuda:1"):
        cuda.jit(axpy)[1, 2, stream](1.0, lw.zeros(2), lw.zeros(2))
    with pytest.raises(lw.LaunchError, match="on cuda:0, but its stream is on cuda:1"):
        cuda.jit(axpy)[1, 2, stream](1.0, np.zeros(2), lw.zeros(2))
    with pytest.raises(ValueError, match="stream is on cuda:1, but the memory is on cuda:0"):
        lw.memory.CudaAsyncResource().allocate(8, stream)
    assert {"cuMemcpyHtoDAsync", "cuMemAllocAsync"}.isdisjoint(fake.names())


def test_a_consumer_waits_for_our_stream(fake):
    stream = cuda.stream()
    array = cuda.device_array(4, stream=stream)
    assert array.__cuda_array_interface__["stream"] == int(stream)
    fake.calls.clear()
    array.__dlpack__(stream=0x99)
    events = {int(event): on for event, on in fake.arguments("cuEventRecord")}
    waits = {
        (waiting, events[int(event)]) for waiting, event, _ in fake.arguments("cuStreamWaitEvent")
    }
    assert (0x99, int(stream)) in waits


def test_a_tensor_map_is_encoded_by_the_driver(fake):
    fake.capabilities = [(9, 0), (8, 0)]
    tensor = lw.empty((64, 32), "f4")
    assert lw.tma_descriptor(tensor, (8, 16), swizzle="64B").encode() == bytes(range(128))
    float32 = api.CUtensorMapDataType.CU_TENSOR_MAP_DATA_TYPE_FLOAT32
    swizzle = api.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_64B
    assert fake.arguments("cuTensorMapEncodeTiled") == [
        [float32, 2, tensor._place[0], [32, 64], [128], [16, 8], [1, 1], 0, swizzle, 0, 0]
    ]
    fake.failing["cuTensorMapEncodeTiled"] = "INVALID_VALUE"
    with pytest.raises(RuntimeError, match="EncodeTiled failed with CUDA_ERROR_INVALID_VALUE"):
        lw.tma_descriptor(tensor, (8, 16)).encode()
    with pytest.raises(RuntimeError, match=r"needs compute capability \(9, 0\), and cuda:1"):
        lw.tma_descriptor(lw.empty(64, "f4", device="cuda:1"), (8,)).encode()


def test_a_foreign_array_runs_on_its_own_gpu_and_in_its_stream_order(fake):
    fake.capabilities *= 2
    fake.cuPointerGetAttribute = lambda attribute, address: 1

    class Foreign:
        def __init__(self):
            self.__cuda_array_interface__ = {
                "shape": (2,),
                "typestr": "<f8",
                "data": (0x7000, False),
                "version": 3,
                "stream": 0x55,
            }

    cuda.jit(axpy)[1, 2](1.0, lw.zeros(2, device="cuda:1"), Foreign())
    steps = [(name, args) for name, *args in fake.calls if re.search("Record|Wait|Launch", name)]
    streams = [args[{"cuEventRecord": 1, "cuLaunchKernel": 8}.get(name, 0)] for name, args in steps]
    assert streams == [0x55, 1, 0, 1, 0x55]  # 0 and 1 are both the default stream.
