"""The order of streams in exchanges of CUDA memory, on a fake device that logs it."""

import numpy as np
import pytest
from handmade import EXCHANGE_STREAM, Exchanged, Handmade, look_inside
from remote_device import RemoteDevice

import lanewise as lw
from lanewise import cuda
from lanewise.backends.device import UNKNOWN_STREAM
from lanewise.backends.queues import Queue
from lanewise.runtime.interop import consumer

OUR_STREAM = 0x5000


class FakeCuda(RemoteDevice):
    """Its pointers are host addresses."""

    _dlpack_device = (2, 0)

    def __init__(self):
        super().__init__()
        self.log = []

    def __str__(self):
        return "fake-cuda:0"

    def _new_resource(self):
        resource = lw.memory.HostResource()
        resource.device = self
        return resource

    def _queue(self, handle):
        return type("BackgroundQueue", (Queue,), {})()

    def _pointer(self, handle, offset):
        return handle + offset

    def _stream_handle(self, stream):
        return 1 if stream is None else OUR_STREAM

    def _order_streams(self, first, then):
        self.log.append((first, then))

    def _launch_for_producers(self, executable, launcher, words, producers, has_own_arrays):
        self.log.append(producers)  # `tests/cuda_driver/` tests what CUDA does with them.
        executable.launch(launcher, words)

    def synchronize(self):
        self.log.append("synchronize")


@pytest.fixture
def gpu(monkeypatch):
    device = FakeCuda()
    monkeypatch.setattr(consumer, "as_device", lambda name: device)
    with lw.use_device(device):
        yield device


class Described:
    def __init__(self, host, **changes):
        self.host = host
        self.__cuda_array_interface__ = host.__array_interface__ | changes


@cuda.jit
def negate(array):
    array[cuda.grid(1)] *= -1


def test_interface_that_we_offer(gpu):
    array = lw.empty((4, 6), "f4")
    whole, part = array.__cuda_array_interface__, array[1:, ::2].__cuda_array_interface__
    assert (whole["version"], whole["typestr"], whole["stream"]) == (3, "<f4", 1)
    assert (whole["strides"], part["strides"], part["shape"]) == (None, (24, 8), (3, 3))
    assert part["data"] == (whole["data"][0] + 24, False)
    assert array[2:2].__cuda_array_interface__["data"][0] == 0
    assert array.bind(cuda.stream()).__cuda_array_interface__["stream"] == OUR_STREAM
    assert gpu.log == [(1, OUR_STREAM)]
    assert cuda.is_cuda_array(array) and not cuda.is_cuda_array(lw.empty(2, device="cpu"))


def test_interface_that_we_take(gpu):
    host = np.arange(6.0)
    negate[1, 3](Described(host[::2], stream=77))
    assert host.tolist() == [0, 1, -2, 3, -4, 5]
    assert gpu.log == [(77, 1), {77}]
    records = np.zeros(2, np.dtype("u1,f8", align=True))
    records.flags.writeable = False
    array = cuda.as_cuda_array(Described(records))
    assert (array.dtype, array.device, array.flags["WRITEABLE"]) == (records.dtype, gpu, False)
    assert array.__cuda_array_interface__["data"] == (records.ctypes.data, True)


@pytest.mark.parametrize(
    "words, changes",
    [
        ("stream 0", {"stream": 0}),
        ("mask", {"mask": object()}),
        ("version 4", {"version": 4}),
        ("strides", {"strides": (8, 8)}),
        ("no data", {"data": (0, False)}),
    ],
)
def test_bad_interface(gpu, words, changes):
    with pytest.raises(BufferError, match=words):
        lw.asarray(Described(np.zeros(3), **changes))


def test_consumer_of_a_capsule_waits_for_us(gpu):
    array = lw.empty(4, "f4")
    for stream, waits in [(None, []), (1, []), (-1, []), (2, [(1, 2)]), (99, [(1, 99)])]:
        gpu.log.clear()
        capsule = array[1:].__dlpack__(stream=stream)
        assert gpu.log == waits
    tensor = look_inside(capsule).tensor
    assert tensor.data == array.__cuda_array_interface__["data"][0] + 4
    assert tuple(tensor.device) == array.__dlpack_device__() == (2, 0)
    with pytest.raises(ValueError, match="0 is no DLPack stream"):
        array.__dlpack__(stream=0)


def test_launch_takes_its_turn_on_the_producers_stream(gpu):
    producer = Exchanged((4,), (1,), device=(2, 0))
    negate[1, 4, cuda.stream()](producer)
    assert producer.memory[:5].tolist() == [0, -1, -2, -3, 4]
    assert producer.streams == [1]
    assert gpu.log == [{EXCHANGE_STREAM}]


def test_launch_is_told_that_the_producers_stream_is_unknown(gpu):
    negate[1, 4](Handmade((4,), device=(2, 0)))
    assert gpu.log == [{UNKNOWN_STREAM}]
