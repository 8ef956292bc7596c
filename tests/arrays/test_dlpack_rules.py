"""DLPack's rules, with hand-built capsules and with NumPy."""

import ctypes
import sys
import threading
import weakref
from pathlib import Path

import numpy as np
import pytest
from handmade import Deleter, Exchanged, Handmade, capsule_name, look_inside, rename_capsule
from numpy.testing import assert_array_equal
from remote_device import REMOTE

import lanewise as lw
from lanewise import cuda

BEFORE_1_2, FROM_1_2 = [None, (1, 0), (1, 1)], [(1, 2), (1, 3), (1, 99)]


@pytest.fixture(autouse=True)
def on_the_cpu():
    with lw.use_device("cpu"):
        yield


@cuda.jit
def double(source, out):
    i = cuda.grid(1)
    if i < source.shape[0]:
        out[i] = source[i] * 2


@pytest.mark.parametrize("version", BEFORE_1_2)
def test_null_strides_mean_row_major_before_1_2(version):
    array = lw.from_dlpack(Handmade((2, 3, 4), version=version))
    assert array.strides == (48, 16, 4)
    assert_array_equal(array, np.arange(24).reshape(2, 3, 4))


@pytest.mark.parametrize("version", FROM_1_2)
def test_null_strides_are_refused_from_1_2(version):
    with pytest.raises(BufferError, match=r"NULL strides.*1\.2"):
        lw.from_dlpack(Handmade((2, 3), version=version))
    assert lw.from_dlpack(Handmade((2, 2), (1, 4), version)).tolist() == [[0, 4], [1, 5]]


@pytest.mark.parametrize("version", BEFORE_1_2 + FROM_1_2)
def test_rank_zero_needs_neither_shape_nor_strides(version):
    cell = lw.from_dlpack(Handmade(None, version=version, byte_offset=20))
    assert (cell.shape, cell.size, cell.strides, cell.item()) == ((), 1, (), 5)
    assert np.from_dlpack(cell).shape == ()


@pytest.mark.parametrize(
    "words, tensor",
    [
        ("version 2.0", {"shape": (2,), "version": (2, 0), "ndim": 10**9}),
        ("rank", {"shape": (2,), "ndim": -1}),
        ("rank", {"shape": (1,) * 65}),
        ("NULL shape", {"shape": None, "ndim": 2}),
        ("negative extent", {"shape": (2, -3)}),
        ("overflows", {"shape": (2**40, 2**40)}),
        ("overflows", {"shape": (2**40, 2**40), "strides": (0, 0)}),
        ("overflows", {"shape": (1,), "strides": (2**62,)}),
        ("overflows", {"shape": (1,), "byte_offset": 2**64 - 4}),
        ("NULL data", {"shape": (2,), "data": None}),
        ("unknown DLPack dtype", {"shape": (2,), "dtype": (99, 32, 1)}),
        ("unknown DLPack dtype", {"shape": (2,), "dtype": (0, 24, 1)}),
        ("4 lanes", {"shape": (2,), "dtype": (2, 32, 4)}),
        ("device type 8", {"shape": (2,), "device": (8, 0)}),
    ],
)
def test_malformed_tensor_is_refused_and_deleted_once(words, tensor):
    producer = Handmade(**tensor)
    with pytest.raises(BufferError, match=words):
        lw.from_dlpack(producer.__dlpack__())
    assert producer.deletions == 1


@pytest.mark.parametrize("version", [None, (1, 0)])
def test_capsule_is_used_once_and_deleted_after_the_last_view(version):
    producer = Handmade((8,), version=version)
    capsule = producer.__dlpack__()
    view = np.asarray(lw.from_dlpack(capsule)[2:])
    assert capsule_name(capsule) == b"used_" + producer.name
    with pytest.raises(BufferError, match="used already"):
        lw.from_dlpack(capsule)
    assert producer.deletions == 0
    del view, capsule
    assert producer.deletions == 1


def test_null_deleter_and_null_data_of_size_zero():
    producer = Handmade((3, 0), data=None)
    producer.managed.deleter = Deleter()
    assert lw.from_dlpack(producer).copy_to_host().shape == (3, 0)


def test_unversioned_producer_with_a_byte_offset():
    class Old(Handmade):
        def __dlpack__(self, stream=None):
            return super().__dlpack__()

    out = np.zeros(5, np.float32)
    double[1, 32](Old((5,), version=None, byte_offset=12), out)
    assert out.tolist() == [6, 8, 10, 12, 14]


@pytest.mark.parametrize("kind", [Handmade, Exchanged])
def test_read_only_flag_stops_a_kernel_that_has_written_before(kind):
    source = np.ones(4, np.float32)
    for _ in range(2):
        double[1, 4](source, kind((4,), (1,)))
    frozen = kind((4,), (1,), flags=1)
    with pytest.raises((TypeError, lw.CompileError), match="read-only"):
        double[1, 4](source, frozen)
    assert frozen.memory[:4].tolist() == [0, 1, 2, 3]


def test_exchange_api_serves_the_native_path_and_each_tensor_is_deleted(monkeypatch):
    kernel = cuda.jit(double.py_func)
    source, out = Exchanged((4,), (-2,), byte_offset=40), np.zeros(4, np.float32)
    kernel[1, 4](source, out)
    with pytest.raises(BufferError, match="negative extent"):
        kernel[1, 4](Exchanged((-4,), (-2,)), out)
    monkeypatch.setattr(kernel, "_launch", None)
    source.memory += 1
    kernel[1, 4](source, out)
    assert out.tolist() == [22, 18, 14, 10]
    assert source.deletions == source.takes > 0 and not source.streams


def test_imported_memory_lives_exactly_as_long_as_the_import():
    host = np.arange(30.0)
    alive, imported = weakref.ref(host), lw.from_dlpack(host)
    del host
    out = np.zeros(30)
    double[1, 32](imported, out)
    assert alive() is not None and out.tolist() == list(range(0, 60, 2))
    del imported
    assert alive() is None


def test_exported_memory_outlives_its_array():
    with lw.memory.using(lw.memory.StatisticsResource(lw.memory.PoolResource())) as counts:
        array = lw.zeros(40, np.int64)
        double[2, 32](np.arange(40), array)
        view, unused = np.from_dlpack(array), array.__dlpack__()
        del array
        lw.zeros(40, np.int64)
    assert_array_equal(view, np.arange(40) * 2)
    del view
    assert counts.current_count == 1
    del unused
    assert counts.current_count == 0


def test_read_only_flag_survives_a_round_trip():
    host = np.arange(6, dtype=np.int16)
    host.flags.writeable = False
    array = lw.from_dlpack(host)
    back = np.from_dlpack(array)
    assert np.shares_memory(back, host) and not back.flags.writeable
    with pytest.raises(BufferError, match="read-only"):
        array.__dlpack__()
    with pytest.raises(ValueError, match="read-only"):
        array.fill(0)
    assert np.from_dlpack(array, copy=True).flags.writeable


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3), (2, 3)], ids=str)
@pytest.mark.parametrize("max_version", [None, (0, 8), (1, 0), (2, 0)], ids=str)
def test_what_we_export_has_strides_and_the_right_version(shape, max_version):
    capsule = lw.zeros(shape, "f4").__dlpack__(max_version=max_version)
    managed = look_inside(capsule)
    is_versioned = max_version is not None and max_version[0] > 0
    assert capsule_name(capsule) == (b"dltensor_versioned" if is_versioned else b"dltensor")
    assert not is_versioned or managed.version[0] == 1
    tensor = managed.tensor
    assert tensor.strides and tuple(tensor.shape[: tensor.ndim]) == shape
    assert (tensor.data is None) == (0 in shape)


def test_copy_and_device_options():
    array = lw.asarray(np.arange(4.0))
    assert np.shares_memory(np.from_dlpack(array, copy=False), array)
    assert not np.shares_memory(np.from_dlpack(array, copy=True), array)
    assert not np.shares_memory(lw.from_dlpack(np.asarray(array), copy=True), array)
    capsule = array.__dlpack__(max_version=(1, 0), copy=True)
    assert look_inside(capsule).flags == 2
    far = lw.from_dlpack(array, device=REMOTE)
    assert np.from_dlpack(far[::-1], device="cpu").tolist() == [3, 2, 1, 0]
    for action in (
        lambda: np.from_dlpack(far, device="cpu", copy=False),
        lambda: lw.from_dlpack(array, device=REMOTE, copy=False),
        lambda: array.__dlpack__(dl_device=(2, 0)),
        lambda: lw.zeros(2, "M8[s]").__dlpack__(),
    ):
        with pytest.raises(BufferError):
            action()
    with pytest.raises(ValueError, match="stream"):
        array.__dlpack__(stream=1)
    with pytest.raises(TypeError, match="__dlpack__"):
        lw.from_dlpack([1, 2])


def test_strides_that_dlpack_cannot_express_need_a_copy():
    field = lw.asarray(np.array([(1, 2.5), (3, 4.5)], "u1,f4")["f1"])
    assert np.from_dlpack(field).tolist() == [2.5, 4.5]
    with pytest.raises(BufferError, match="multiples of its item size"):
        np.from_dlpack(field, copy=False)


def run_in_a_new_thread(function, argument):
    """Gives the thread's identity once it has ended."""
    thread = ctypes.c_ulong()
    if sys.platform == "win32":
        import _winapi

        create = ctypes.windll.kernel32.CreateThread
        handle = create(None, None, function, argument, 0, ctypes.byref(thread))
        _winapi.WaitForSingleObject(handle, _winapi.INFINITE)
    else:
        libc = ctypes.CDLL(None)
        assert not libc.pthread_create(ctypes.byref(thread), None, function, argument)
        libc.pthread_join(thread, None)
    return thread.value


def test_deleter_runs_on_a_thread_that_python_does_not_know():
    freed_on = []

    class Watching(lw.memory.HostResource):
        def deallocate(self, *args):
            freed_on.append(threading.get_ident())

    with lw.memory.using(Watching()):
        capsule = lw.zeros(8).__dlpack__(max_version=(1, 0))
    managed = look_inside(capsule)
    rename_capsule(capsule, b"used_dltensor_versioned")
    thread = run_in_a_new_thread(managed.deleter, ctypes.byref(managed))
    del capsule
    assert freed_on == [thread]


@pytest.mark.skipif(sys.platform != "linux", reason="uses __cxa_atexit")
def test_exit_with_shared_arrays_alive_and_deleters_after_the_interpreter(run_script):
    printed = run_script(
        """
        import atexit, ctypes, os, sys
        sys.path.append(os.environ["HELPERS"])
        from handmade import look_inside, rename_capsule

        atexit.register(lambda: print(np.from_dlpack(lw.zeros(2)).sum()))
        imported = lw.from_dlpack(np.zeros(64))
        cycle = [imported, np.from_dlpack(lw.zeros(64)), imported.__dlpack__(max_version=(1, 0))]
        cycle.append(cycle)
        for version in (None, (1, 0)):
            capsule = lw.zeros(8).__dlpack__(max_version=version)
            managed = look_inside(capsule)
            rename_capsule(capsule, b"used_dltensor_versioned" if version else b"used_dltensor")
            del capsule
            ctypes.CDLL(None).__cxa_atexit(managed.deleter, ctypes.byref(managed), None)
        """,
        HELPERS=str(Path(__file__).parent),
    )
    assert printed == ["0.0"]
