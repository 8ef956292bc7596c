import gc

import numpy as np
import pytest
from another_library import axpy
from click.testing import CliRunner
from cuda.bindings import driver as api

import lanewise as lw
from lanewise import cuda
from lanewise.cli import main
from lanewise.runtime import devices

DEFAULT_DEVICE = """
    import warnings
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        print(lw.zeros(1).device, lw.zeros(1).device, *(each.message for each in seen))
"""


@pytest.fixture
def no_choice(monkeypatch):
    monkeypatch.delenv("LANEWISE_DEVICE")
    with devices.ScopeChange(None, device=None):
        yield


def test_the_first_usable_gpu_is_the_default(run_script):
    printed = run_script(DEFAULT_DEVICE, LANEWISE_DEVICE="", STAND_IN_GPUS="30,90")
    assert printed == ["cuda:1", "cuda:1"]
    assert "  cuda:1    Stand-in GPU sm_80\n" in CliRunner().invoke(main, ["devices"]).output


@pytest.mark.parametrize(
    "setting, warning",
    [
        ({"STAND_IN_CUDA": "11.8"}, "the NVIDIA driver is for CUDA 11"),
        ({"STAND_IN_GPUS": "30"}, "is sm_30"),
        ({"STAND_IN_GPUS": "0"}, None),
    ],
)
def test_only_a_gpu_that_is_there_but_unusable_is_warned_of(run_script, setting, warning):
    printed = " ".join(run_script(DEFAULT_DEVICE, LANEWISE_DEVICE="", **setting))
    assert printed.startswith("cpu cpu")
    assert printed.count(warning) == 1 if warning else printed == "cpu cpu"


def test_a_driver_that_cannot_start_is_listed_with_its_reason(fail, monkeypatch, no_choice):
    monkeypatch.setattr(devices, "_surveys", {"cpu": devices.survey("cpu"), "opencl": {}})
    fail("cuInit", "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH")
    with pytest.warns(RuntimeWarning, match="kernels run on the CPU.*SYSTEM_DRIVER_MISMATCH"):
        assert str(lw.zeros(1).device) == "cpu"
    with pytest.raises(ValueError, match=r"cuda:0 is unavailable.*SYSTEM_DRIVER_MISMATCH"):
        lw.use_device(" CUDA ")


def test_compiling_does_not_start_the_driver(run_script):
    script = """
        from cuda.bindings import driver as api
        from lanewise.backends.cuda import nvrtc
        nvrtc.build("__global__ void k() {}", ["--gpu-architecture=sm_90"], "CUBIN")
        print(api.cuDeviceGetCount()[0].name)
    """
    assert run_script(script) == ["CUDA_ERROR_NOT_INITIALIZED"]


def test_the_current_context_chooses_the_device(no_choice):
    first, second = lw.devices()[1:3]
    api.cuCtxPushCurrent(second._context.handle)
    try:
        assert lw.zeros(1).device is second
        with lw.use_device(first):
            assert lw.zeros(1).device is first
        assert int(api.cuCtxGetCurrent()[1]) == int(second._context.handle)
    finally:
        api.cuCtxPopCurrent()
    _, private = api.cuCtxCreate(None, 0, 1)
    with pytest.warns(RuntimeWarning, match="not the primary one of cuda:1"):
        device = lw.zeros(1).device
    api.cuCtxDestroy(private)
    assert (device, lw.zeros(1).device) == (second, first)


def test_the_cubin_is_cached_for_its_architecture(calls, monkeypatch, tmp_path):
    monkeypatch.setenv("LANEWISE_CACHE_DIR", str(tmp_path))
    for name in ("cuda:0", "cuda:0", "cuda:1"):
        x = lw.asarray([1, 2], device=name)
        cuda.jit(axpy.py_func)[1, 32](2, x, x)
        assert x.tolist() == [3, 6]
    first, second, third = calls.arguments("cuModuleLoadData")
    assert first == second != third
    assert len(list(tmp_path.rglob("*.lwc"))) == 2


def test_much_shared_memory_is_asked_for_first():
    @cuda.jit
    def kernel(out):
        tile = cuda.shared.array(8000, np.float64)
        tile[7999 - cuda.threadIdx.x] = cuda.threadIdx.x
        cuda.syncthreads()
        out[0] = tile[7990]

    out = lw.zeros(1, device="cuda:1")
    kernel[1, 32, 0, 100](out)
    assert out.tolist() == [9]
    with pytest.raises(lw.LaunchError, match="104000 bytes of shared memory; the limit on cuda:1"):
        kernel[1, 32, 0, 40000](out)


def test_a_grid_barrier_may_have_as_many_blocks_as_the_driver_holds():
    @cuda.jit("void(int32[::1])")
    def kernel(out):
        cuda.atomic.add(out, 0, 1)
        cuda.cg.this_grid().sync()
        out[1] = out[0]

    (overload,) = kernel.overloads.values()
    assert overload.max_cooperative_grid_blocks(512) == 4 * 4
    assert overload.max_cooperative_grid_blocks(512, 100_000) == 4 * 2
    out = lw.zeros(2, "i4")
    kernel[16, 512](out)
    assert out.tolist() == [16 * 512] * 2
    with pytest.raises(lw.LaunchError, match="needs 17 blocks alive at once"):
        kernel[17, 512](out)


def test_recursion_gets_a_stack(gpu, monkeypatch):
    @cuda.jit("int64(int64)", device=True)
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    @cuda.jit
    def kernel(out):
        out[0] = fibonacci(out[0])

    out, limit = lw.asarray([10]), api.CUlimit.CU_LIMIT_STACK_SIZE
    kernel[1, 1](out)
    assert out.tolist() == [55] and gpu._context.call("cuCtxGetLimit", limit) > 8 * 1024
    monkeypatch.setattr(api, "cuCtxGetLimit", lambda limit: (0, 4096))  # As when it is clamped.
    with pytest.raises(lw.LaunchError, match=r"bytes of stack for each thread; .* is 4096"):
        kernel[1, 1](lw.zeros(1, "i4"))


def test_streams_and_events(calls):
    first, second, start, end = cuda.stream(), cuda.stream(), cuda.event(), cuda.event()
    x = lw.asarray([1, 2])
    start.record(first)
    axpy[1, 2, first](1, x, x)
    end.record(first)
    end.wait(second)
    assert not end.query()
    assert x.copy_to_host(stream=second).tolist() == [2, 4]
    assert end.query() and start.elapsed_time(end) > 0
    borrowed, handle = cuda.external_stream(int(second)), int(first)
    del borrowed, first, x
    assert calls.arguments("cuStreamDestroy")[-1:] == [[handle]]


def test_a_stream_of_another_device_is_refused(calls):
    with lw.use_device("cuda:1"):
        stream = cuda.stream()
    for x in (lw.zeros(2), np.zeros(2)):
        with pytest.raises(lw.LaunchError, match="on cuda:0, but its stream is on cuda:1"):
            axpy[1, 2, stream](1.0, x, lw.zeros(2))
    with pytest.raises(ValueError, match="stream is on cuda:1, but the memory is on cuda:0"):
        lw.memory.CudaAsyncResource().allocate(8, stream)
    assert "cuMemcpyHtoDAsync" not in calls.names()


def test_a_stream_outlives_its_memory_in_a_garbage_cycle(calls, fail):
    fail("cuLaunchKernel", "CUDA_ERROR_LAUNCH_FAILED")
    with lw.memory.using(lw.memory.CudaAsyncResource()):
        stream = cuda.stream()
        try:
            axpy[1, 2, stream](1.0, np.zeros(2), np.zeros(2))
        except RuntimeError as error:
            cycle = [error]  # Its traceback holds the stream and the copies of the arrays.
    cycle.append(cycle)
    handle = int(stream)
    del cycle, stream
    gc.collect()
    lw.zeros(1)
    gc.collect()
    ends = [name for name, *args in calls if "Free" in name or "Destroy" in name if handle in args]
    assert ends == ["cuMemFreeAsync", "cuMemFreeAsync", "cuStreamDestroy"]


@pytest.mark.parametrize(
    "kind, allocating, freeing",
    [
        (lw.memory.CudaResource, "cuMemAlloc", "cuMemFree"),
        (lw.memory.ManagedResource, "cuMemAllocManaged", "cuMemFree"),
        (lw.memory.PinnedResource, "cuMemHostAlloc", "cuMemFreeHost"),
        (lw.memory.CudaAsyncResource, "cuMemAllocAsync", "cuMemFreeAsync"),
        (lw.memory.current, "cuMemAllocAsync", "cuMemFreeAsync"),
    ],
)
def test_resources_raise_memory_errors_and_free_quietly(
    calls, monkeypatch, kind, allocating, freeing
):
    resource, stream = kind(), cuda.stream()
    resource.deallocate(resource.allocate(0, stream), 0, stream)
    assert [name for name in calls.names() if name.startswith("cuMem")] == [allocating, freeing]
    with pytest.raises(MemoryError):
        resource.allocate(2**40)
    pointers = resource.allocate(8), resource.allocate(8)
    for pointer, name in zip(pointers, (freeing, "cuCtxPushCurrent")):
        with monkeypatch.context() as patch:
            patch.setattr(api, name, lambda *args: (api.CUresult.CUDA_ERROR_DEINITIALIZED,))
            resource.deallocate(pointer, 8)


def test_a_driver_error_names_the_call_and_the_way_on(run_script):
    script = """
        @cuda.jit
        def stray(out):
            out[4] = 1

        stray[1, 1](lw.zeros(4))
        try:
            cuda.synchronize()
        except RuntimeError as error:
            print(error)
    """
    printed = " ".join(run_script(script, LANEWISE_DEVICE="cuda"))
    assert "cuCtxSynchronize failed with CUDA_ERROR_ILLEGAL_ADDRESS" in printed
    assert "LANEWISE_BOUNDS=raise" in printed


def test_a_tensor_map_is_encoded_by_the_driver(monkeypatch):
    tensor = lw.empty((64, 32), "f4")
    plans = [{}, {"swizzle": "64B"}, {"oob_fill": "nan"}, {"element_strides": (2, 1)}]
    maps = {lw.tma_descriptor(tensor, (8, 16), **plan).encode() for plan in plans}
    assert len(maps) == len(plans) and set(map(len, maps)) == {128}
    with pytest.raises(RuntimeError, match=r"needs compute capability \(9, 0\), and cuda:1"):
        lw.tma_descriptor(lw.empty(64, "f4", device="cuda:1"), (8,)).encode()
