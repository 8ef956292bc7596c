"""Results are right with the least work run, and the host waits only where it must."""

import gc
import random
import weakref
from contextlib import nullcontext

import numpy as np
import pytest
import tvm_ffi
from another_library import (
    BothWaysArray,
    DlpackArray,
    FailingDlpackArray,
    ImmutableArray,
    InterfaceArray,
    Library,
    axpy,
)

import lanewise as lw
from lanewise import cuda
from lanewise.runtime.launch import binding


@pytest.fixture
def library(gpu):
    return Library(gpu)


@pytest.fixture
def general_launches(monkeypatch):
    """Has an item for each launch that no fast path takes."""
    seen, bind = [], binding.bind
    monkeypatch.setattr(binding, "bind", lambda *args: (seen.append(None), bind(*args))[1])
    return seen


def test_allocating_copying_and_freeing_leave_a_stream_running(library):
    stream, total = cuda.stream(), lw.zeros(4, "i4")
    source, result = cuda.pinned_array(4, "i4"), cuda.pinned_array(4, "i4")
    source[:], result[:] = 3, -1
    for host in (source, np.full(4, 4, "i4")):
        axpy[1, 4, stream](1, cuda.to_device(host, stream=stream), total)
    host[:] = 0  # Pageable memory is the caller's again at once.
    total.copy_to_host(result, stream)
    del total, source
    assert library.is_busy(stream) and result.tolist() == [-1] * 4
    stream.synchronize()
    assert result.tolist() == [7] * 4


def test_a_copy_with_no_stream_has_ended_with_the_host_s_memory():
    pinned = cuda.pinned_array(2**18, "i8")  # Past the size that is set aside.
    pinned[:] = 3
    array = cuda.to_device(pinned)
    pinned[:] = 0
    assert array.copy_to_host(pinned).min() == 3


@pytest.mark.parametrize("kind", ["own", "external", "per thread"])
def test_a_free_follows_the_work_of_any_stream(gpu, library, kind):
    stream = {
        "own": cuda.stream,
        "external": lambda: cuda.external_stream(library.stream),
        "per thread": cuda.per_thread_default_stream,
    }[kind]()
    x, y = lw.asarray([1, 2]), lw.asarray([0, 0])
    cuda.synchronize()
    before = gpu._memory_info()[0]
    axpy[1, 2, stream](1, x, y)
    del x
    library.call("cuStreamSynchronize", gpu._order.private_stream("freeing"))
    assert gpu._memory_info()[0] == before + 16
    assert y.copy_to_host(stream=stream).tolist() == [1, 2]


def test_memory_that_another_library_has_seen_outlives_its_work(gpu, library):
    theirs, ours = library.full(0), cuda.to_device(np.full(4, 6, "i4"))
    interface = ours.__cuda_array_interface__
    library.call("cuStreamSynchronize", interface["stream"])
    library.call("cuMemcpyDtoDAsync", theirs.address, interface["data"][0], 16, library.stream)
    del ours
    library.call("cuStreamSynchronize", gpu._order.private_stream("freeing"))
    assert theirs.get() == [6] * 4


def test_freed_memory_comes_back_when_there_is_no_other(gpu):
    size = gpu._memory_info()[0] * 2 // 3
    assert [lw.empty(size, "u1").nbytes for _ in range(3)] == [size] * 3


def test_a_consumer_waits_for_our_stream(library):
    stream, theirs = cuda.stream(), library.full(0)
    ours = cuda.to_device(np.full(4, 2, "i4"), stream=stream)
    assert ours.__cuda_array_interface__["stream"] == int(stream)
    ours.__dlpack__(stream=library.stream)
    library.call("cuMemcpyDtoDAsync", theirs.address, ours._handle, 16, library.stream)
    assert theirs.get() == [2] * 4


@pytest.mark.parametrize("kind", [InterfaceArray, BothWaysArray, FailingDlpackArray])
def test_foreign_arrays_take_the_fast_path_on_their_own_stream(
    library, calls, general_launches, kind
):
    for turn in range(5):
        x, y = library.full(turn, kind), library.full(10, kind)
        axpy[1, 4](2, x, y)
        assert library.is_busy() and y.get() == [10 + 2 * turn] * 4
    assert {args[8] for args in calls.arguments("cuLaunchKernel")} == {library.stream}
    assert len(general_launches) <= 2


def test_tensors_with_the_exchange_api_do_too(library, calls, general_launches):
    theirs = library.full(1)
    tensor = tvm_ffi.from_dlpack(cuda.as_cuda_array(theirs))
    wrapped = tvm_ffi.core.DLTensorTestWrapper(tensor)
    with tvm_ffi.use_raw_stream(tensor.device, library.stream):
        for turn in range(5):
            theirs.fill(turn)
            axpy[1, 4](1, wrapped, wrapped)
            assert theirs.get() == [2 * turn] * 4
    assert {args[8] for args in calls.arguments("cuLaunchKernel")} == {library.stream}
    assert len(general_launches) <= 2


def test_an_immutable_array_is_kept_alive_and_not_waited_for(library, general_launches):
    total = lw.zeros(4, "i4")
    for _ in range(4):
        x = library.full(2, ImmutableArray)
        axpy[1, 4](1, x, total)
    alive = weakref.ref(x)
    del x
    gc.collect()
    assert alive() and len(general_launches) <= 2
    assert total.tolist() == [8] * 4
    cuda.synchronize()
    assert not alive()


def test_a_glance_misses_no_change_of_a_foreign_array(library):
    x, y = library.full(1), library.full(0)
    for _ in range(3):
        axpy[1, 4](1, x, y)
    other = type("Changing", (), {"__cuda_array_interface__": property(lambda _: interface)})()
    for changes, error in [
        ({}, None), ({}, None), ({}, None),
        ({"shape": [2], "strides": [8]}, None),
        ({"shape": (2,), "strides": (8,)}, None),
        ({"data": (y.address, True)}, "read-only"),
        ({"mask": x}, "mask"),
        ({"stream": 0}, "stream 0"),
    ]:  # fmt: skip
        interface = InterfaceArray.interface(y, **changes)
        if error:
            with pytest.raises((BufferError, lw.CompileError), match=error):
                axpy[1, 4](1, x, other)
        else:
            axpy[1, 4](1, x, other)
    assert y.get() == [8, 6, 8, 6]


def test_a_foreign_array_runs_on_its_own_gpu(gpu):
    libraries = Library(gpu), Library(lw.devices()[2])
    for turn in range(6):
        x = libraries[turn % 2].full(turn)
        axpy[1, 4](1, x, x)
        assert x.get() == [2 * turn] * 4


@pytest.mark.parametrize("seed", range(20))
def test_any_mix_of_owners_and_streams_keeps_the_program_s_order(gpu, seed):
    """Only a stream that the program names must be waited for by the program."""
    choose = random.Random(seed)
    first, second = Library(gpu), Library(gpu)
    arrays = [first.full(1), first.full(1, DlpackArray), second.full(1, BothWaysArray)]
    arrays += [second.full(1), *(cuda.to_device(np.ones(4, "i4")) for _ in range(2))]
    model, streams = [1] * len(arrays), [0, 0, 0, cuda.stream()]
    for _ in range(40):
        i, j = choose.sample(range(len(arrays)), 2)
        is_ours = isinstance(arrays[j], lw.Array)
        match choose.choice(["launch", "launch", "launch", "fill", "read", "renew"]):
            case "launch":
                axpy[1, 4, choose.choice(streams)](1, arrays[i], arrays[j])
                model[j] += model[i]
            case "renew" if is_ours:
                arrays[j] = arrays[j].copy()
            case "fill":
                model[j] = choose.randrange(9)
                arrays[j].fill(model[j])
            case _:
                assert (arrays[j].tolist() if is_ours else arrays[j].get()) == [model[j]] * 4


@cuda.jit
def swing(angles, speeds):
    i = cuda.grid(1)
    speeds[i] -= angles[i] ** 2
    angles[i] += speeds[i]


@pytest.mark.parametrize("resource", [None, "CudaAsyncResource"])
def test_a_tape_on_a_borrowed_stream_waits_for_no_other(gpu, library, calls, resource):
    def gradient(angles, seed):
        speeds = lw.zeros(4, "f4")
        with lw.Tape() as tape:
            for _ in range(3):
                swing[1, 4](angles, speeds)
        return tape.gradient(angles, [angles], seed)[0].copy_to_host()

    expected = gradient(lw.asarray(np.full(4, 0.5, "f4")), np.ones(4, "f4"))
    bits, bystander = int(np.float32(0.5).view("i4")), Library(gpu)
    theirs = library.full(bits)
    bystander.full(0)
    del calls[:]
    memory = lw.memory.using(getattr(lw.memory, resource)()) if resource else nullcontext()
    with memory, gpu._on_stream(library.stream):
        angles = cuda.from_cuda_array_interface(theirs.interface(typestr="<f4"), theirs)
        assert gradient(angles, np.ones(4, "f4")).tolist() == expected.tolist()
    assert {args[8] for args in calls.arguments("cuLaunchKernel")} == {library.stream}
    assert "cuCtxSynchronize" not in calls.names() and bystander.is_busy()


def test_stream_ordered_memory_outlives_its_use_on_a_borrowed_stream(gpu, library):
    with lw.memory.using(lw.memory.CudaAsyncResource()):
        ours, theirs = lw.asarray(np.full(4, 3, "i4")), library.full(1)
        axpy[1, 4](2, ours, theirs)
        del ours
    library.call("cuStreamSynchronize", 0)
    assert theirs.get() == [7] * 4
