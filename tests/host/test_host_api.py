import asyncio
import re
import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lanewise as lw
from lanewise import cuda
from lanewise.cuda.device_arrays.constructors import DeviceNDArray
from lanewise.cuda.device_arrays.transfers import wrap_arg

STEP = 1


def increment(x):
    i = cuda.grid(1)
    if i < x.size:
        x[i] += STEP


def test_streams_and_events_order_work(device):
    kernel = cuda.jit(increment)
    first, second, start, done = cuda.stream(), cuda.stream(), cuda.event(), cuda.event()
    x = cuda.to_device(np.zeros(1000), first)
    start.record(first)
    kernel[4, 256, first](x)
    done.record(first)
    done.wait(second)
    with second.auto_synchronize():
        kernel[4, 256, second](x)
        host = x.copy_to_host(stream=second)
    assert_array_equal(host, 2)
    assert done.query()
    assert cuda.event_elapsed_time(start, done) >= 0


def test_callbacks_run_in_order_and_futures_give_the_stream(device):
    stream, calls = cuda.stream(), []
    for n in range(5):
        stream.add_callback(lambda *args: calls.append(args), n)
    stream.synchronize()
    assert calls == [(stream, 0, n) for n in range(5)]

    async def wait():
        return await stream.async_done()

    assert asyncio.run(wait()) is stream


def test_misused_events_and_streams_say_why(device):
    recorded, untimed = cuda.event(), cuda.event(timing=False)
    recorded.record()
    untimed.record()
    with pytest.raises(ValueError, match="must be recorded"):
        recorded.elapsed_time(cuda.event())
    with pytest.raises(ValueError, match="timing=False"):
        recorded.elapsed_time(untimed)
    with pytest.raises(TypeError, match="expected a stream"):
        recorded.record("main")
    with pytest.raises(lw.LaunchError, match="shared memory comes fourth"):
        cuda.jit(increment)[1, 1, 512]


def test_the_current_device_answers_as_a_gpu(device):
    gpu = cuda.get_current_device()
    assert gpu in cuda.gpus and gpu is cuda.current_context().device is cuda.select_device(gpu.id)
    assert gpu.WARP_SIZE == 32 and gpu.compute_capability >= (7, 0)
    assert min(gpu.MULTIPROCESSOR_COUNT, gpu.ASYNC_ENGINE_COUNT) >= 1
    assert gpu.name.decode() == device.name
    free, total = cuda.current_context().get_memory_info()
    assert 0 < free <= total
    with pytest.raises(AttributeError, match="NO_SUCH"):
        gpu.NO_SUCH
    with pytest.raises(IndexError, match="there is no GPU 99"):
        cuda.select_device(99)


def test_close_keeps_arrays_and_a_gpu_can_be_entered_from_any_thread(device):
    x, gpu, seen = cuda.to_device(np.arange(3)), cuda.get_current_device(), []
    cuda.close()
    assert cuda.gpus.current is None

    def enter():
        with gpu, gpu:
            seen.append((cuda.gpus.current, lw.current_device()))

    thread = threading.Thread(target=enter)
    thread.start()
    thread.join()
    enter()
    assert seen == [(gpu, device)] * 2
    assert cuda.gpus.current is None
    assert cuda.get_current_device() is cuda.gpus.current
    assert x.copy_to_host().tolist() == [0, 1, 2]


@pytest.mark.parametrize(("tasks", "block"), [(0, 0), (1, 0), (np.int32(257), 0), (100, 7)])
def test_forall_covers_the_tasks(device, tasks, block):
    x = np.zeros(tasks)
    cuda.jit(increment).forall(tasks, block)(x)
    assert_array_equal(x, 1)


@pytest.mark.parametrize(
    ("args", "why"), [((-1,), "negative"), ((2.0,), "integer"), ((9, -1), "block")]
)
def test_forall_refuses_nonsense(args, why):
    with pytest.raises(lw.LaunchError, match=why):
        cuda.jit(increment).forall(*args)


def test_specialize_fixes_the_types(device):
    kernel, x = cuda.jit(increment), np.zeros(3, "f4")
    special = kernel.specialize(x)
    assert special is kernel.specialize(np.ones(9, "f4"))
    assert special.specialized and not kernel.specialized
    special[1, 3](x)
    assert_array_equal(x, 1)
    with pytest.raises(TypeError, match="no signature"):
        special[1, 3](np.zeros(3))


def test_recompile_reads_globals_again(device, monkeypatch):
    kernel, x = cuda.jit(increment), np.zeros(1)
    kernel[1, 1](x)
    monkeypatch.setitem(globals(), "STEP", 100)
    with pytest.warns(RuntimeWarning, match="STEP"):
        kernel[1, 1](x)
    kernel.recompile()
    kernel[1, 1](x)
    assert x[0] == 102


def test_resource_queries_follow_the_signature():
    table = np.arange(6, dtype="i2")

    @cuda.jit
    def kernel(x, dtype):
        tile, own = cuda.shared.array(10, dtype), cuda.local.array(3, x.dtype)
        tile[0] = own[0] = table[x[0]]
        x[0] = tile[0] + own[0]

    x = np.ones(1, "i4")
    special = kernel.specialize(x, np.float64)
    assert special.get_shared_mem_per_block() == 80
    assert (special.get_local_mem_per_thread(), special.get_const_mem_size()) == (12, 12)
    kernel[1, 1](x, np.dtype("i2"))
    kernel[1, 1](x, lw.float32)
    assert x[0] == 4
    assert sorted(kernel.get_shared_mem_per_block().values()) == [20, 40]

    plain = cuda.jit(increment)
    assert plain.compile("void(float32[::1])").max_cooperative_grid_blocks((16, 16)) > 0
    assert plain.get_max_threads_per_block("(float32[::1],)") == 1024
    with pytest.raises(KeyError, match="nothing is compiled"):
        plain.get_shared_mem_per_block("(int8[::1],)")


@pytest.mark.parametrize(("hint", "after"), [(cuda.In, 0), (cuda.Out, 1), (cuda.InOut, 1)])
def test_hints_say_what_comes_back(device, hint, after):
    x = np.zeros(4)
    cuda.jit(increment)[1, 4](hint(x))
    assert_array_equal(x, after)


def test_an_extension_added_late_is_not_bypassed(device):
    class OnlyIn:
        def prepare_args(self, type, value, stream, retr):
            retr.append(lambda: finished.append(type))
            return type, wrap_arg(value, cuda.In)

    kernel, x, finished = cuda.jit(increment), np.zeros(1), []
    kernel[1, 1](x)
    kernel.extensions.append(OnlyIn())
    kernel[1, 1](x)
    kernel[1, 1](x=x)
    assert x[0] == 1 and finished == [lw.float64[::1]] * 2


def test_recompile_reaches_later_specialisations(device, monkeypatch):
    kernel, x = cuda.jit(increment), np.zeros(1)
    kernel.specialize(x)[1, 1](x)
    monkeypatch.setitem(globals(), "STEP", 10)
    kernel.recompile()
    kernel.specialize(x)[1, 1](x)
    assert x[0] == 11


def test_a_kernel_is_not_compiled_for_a_signature_with_a_result():
    with pytest.raises(TypeError, match="returns nothing"):
        cuda.jit(increment).compile("int32(float64[:])")


def test_what_is_unsupported_says_so_by_name():
    with pytest.raises(NotImplementedError, match=r"cuda\.PTXSource is not supported"):
        cuda.PTXSource("")
    assert not hasattr(cuda, "no_such_name")


def test_a_device_has_a_lasting_uuid_and_true_limits(device):
    gpu = cuda.select_device(None)
    assert gpu is cuda.get_current_device() is cuda.gpus[None]
    assert re.fullmatch(r"GPU-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", gpu.uuid)
    assert gpu.uuid == cuda.get_current_device().uuid
    cuda.jit(increment)[1, gpu.MAX_THREADS_PER_BLOCK](x := np.zeros(1))
    assert x[0] == 1


def test_a_context_is_pushed_and_allocates(device):
    context = cuda.current_context()
    with lw.use_device("cpu"):
        context.push()
        assert lw.current_device() is device
        context.pop()
        assert str(lw.current_device()) == "cpu"
    with pytest.raises(RuntimeError, match="has not pushed"):
        context.pop()
    with context.defer_cleanup():
        memory = context.memalloc(8)
    memory.memset(1)
    context.memory_manager.deallocations.clear()
    assert DeviceNDArray(2, 4, "i4", gpu_data=memory).tolist() == [0x01010101] * 2
