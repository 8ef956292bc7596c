"""Device arrays while `numba.cuda` is replaced, and the CPU stands in for a GPU."""

import copy
import ctypes
import gc
import mmap
import pickle
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from page_protection import forbid_page

import lanewise as lw
from lanewise import cuda
from lanewise.cuda.device_arrays import pointers
from lanewise.cuda.device_arrays.constructors import DeviceNDArray, DeviceRecord
from lanewise.runtime.interop import stand_in

TABLE = np.arange(24.0).reshape(4, 6)
POINT = np.dtype([("tag", "u1"), ("at", "f8", 2)], align=True)


@pytest.fixture(autouse=True)
def replacing(monkeypatch):
    monkeypatch.setattr(stand_in, "is_replacing", lambda: True)
    monkeypatch.setattr(stand_in, "_has_gpu_driver", lambda: False)


@pytest.fixture
def gpu_driver(replacing, monkeypatch):
    monkeypatch.setattr(stand_in, "_has_gpu_driver", lambda: True)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


class Wrapper:
    def __init__(self, array, **changes):
        self.array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__ | changes


def bytes_at(address, count=8):
    return {"shape": (count,), "typestr": "|u1", "data": (address, False), "version": 3}


@cuda.jit("void(float64[:, :])")
def add_one(table):
    if cuda.grid(1) < table.shape[0]:
        for j in range(table.shape[1]):
            table[cuda.grid(1), j] += 1


add = cuda.vectorize(["f8(f8, f8)"])(lambda a, b: a + b)


def test_what_counts_as_a_cuda_array(device):
    mapped = cuda.mapped_array(4)
    with cuda.mapped(np.zeros(3)) as view:
        arrays = [cuda.to_device(TABLE)[1], lw.zeros(2), mapped[1:], cuda.managed_array(2), view]
    hosts = [TABLE, cuda.pinned_array(2), mapped.copy(), mapped > 0, mapped[[0]], None]
    assert all(map(cuda.is_cuda_array, arrays)) and not any(map(cuda.is_cuda_array, hosts))


def test_nothing_changes_without_the_replacement(monkeypatch):
    monkeypatch.setattr(stand_in, "is_replacing", lambda: False)
    table = cuda.to_device(TABLE)
    assert not cuda.is_cuda_array(table) and not cuda.is_cuda_array(cuda.mapped_array(2))
    assert np.shares_memory(np.asarray(table), np.asarray(table.T))


@pytest.mark.parametrize("key", [np.s_[:], np.s_[1:, ::2], np.s_[::-1, 4:0:-3], np.s_[2:2]])
def test_a_view_goes_out_and_comes_back(key):
    table, expected = cuda.to_device(TABLE), TABLE.copy()
    wrapper = Wrapper(table[key])
    add_one[1, 4](wrapper)
    add_one[1, 4](cuda.as_cuda_array(wrapper))
    add_one[1, 4](cuda.to_device(wrapper))
    add_one[1, 4](cuda.from_cuda_array_interface(wrapper.__cuda_array_interface__))
    expected[key] += 4
    assert_array_equal(table.copy_to_host(), expected)


def test_the_interface_is_version_3():
    table = cuda.device_array((3, 5), "f4", stream=cuda.stream())
    assert table.__cuda_array_interface__ == {
        "version": 3,
        "shape": (3, 5),
        "strides": None,
        "typestr": "<f4",
        "descr": [("", "<f4")],
        "data": (table.device_ctypes_pointer.value, False),
        "stream": None,
    }
    assert cuda.device_array(0).__cuda_array_interface__["data"][0] == 0
    assert cuda.as_cuda_array(Wrapper(cuda.device_array(2, POINT))).dtype == POINT


def test_ufuncs_take_wrappers_and_mapped_arrays():
    row, out, mapped = cuda.to_device(TABLE[0]), cuda.device_array(6), cuda.mapped_array(6)
    mapped[:] = 10
    assert_array_equal(add(Wrapper(row), 1).copy_to_host(), TABLE[0] + 1)
    assert_array_equal(add(mapped, 1).copy_to_host(), 11)
    assert_array_equal(add(TABLE[0], 2, out=Wrapper(out)).copy_to_host(), TABLE[0] + 2)
    assert_array_equal(out.copy_to_host(), TABLE[0] + 2)


def test_read_only_memory_stays_so():
    table = cuda.to_device(TABLE)
    frozen = cuda.as_cuda_array(Wrapper(table, data=(table.device_ctypes_pointer.value, True)))
    assert frozen.__cuda_array_interface__["data"][1]
    with pytest.raises(lw.CompileError, match="read-only"):
        add_one[1, 4](frozen)
    with pytest.raises(ValueError, match="read-only"):
        pointers.device_memset(frozen, 0, 8)


def test_a_view_keeps_its_owner_alive():
    wrapper = Wrapper(cuda.to_device(TABLE))
    owner, view = weakref.ref(wrapper), cuda.as_cuda_array(wrapper)[1:]
    del wrapper
    gc.collect()
    assert owner() is not None
    assert_array_equal(view.copy_to_host(), TABLE[1:])
    del view
    assert owner() is None


def test_an_address_that_leads_nowhere_is_refused():
    with mmap.mmap(-1, 2 * mmap.PAGESIZE) as pages:
        start = np.frombuffer(pages, "u1").ctypes.data
        forbid_page(start + mmap.PAGESIZE)
        for described in (bytes_at(start, mmap.PAGESIZE + 1), bytes_at(8), bytes_at(2**63)):
            with pytest.raises(BufferError, match="not in this process's memory"):
                cuda.from_cuda_array_interface(described)


@pytest.mark.parametrize(
    ("module", "function"), [("torch", "as_tensor"), ("torch", "tensor"), ("jax.numpy", "asarray")]
)
def test_cuda_libraries_are_not_shown_the_interface(module, function):
    convert, host = getattr(pytest.importorskip(module), function), np.arange(3, dtype="f4")
    with cuda.mapped(host) as mapped:
        for array in (cuda.to_device(host), lw.asarray(host), mapped):
            assert convert(array).tolist() == [0, 1, 2]
            assert hasattr(array, "__cuda_array_interface__") and not hasattr(array, "no_such")


def test_beside_a_gpu_no_host_pointer_is_offered(gpu_driver, monkeypatch):
    table, mapped = cuda.to_device(TABLE), cuda.mapped_array(2)
    for array in (table, mapped):
        with pytest.raises(AttributeError, match="machine with a GPU"):
            array.__cuda_array_interface__
        assert cuda.is_cuda_array(array) and cuda.as_cuda_array(array).shape == array.shape
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    assert table.__cuda_array_interface__["shape"] == (4, 6)


def test_beside_a_gpu_only_our_own_memory_is_taken_for_the_hosts(gpu_driver):
    table = cuda.to_device(TABLE)
    address = table.device_ctypes_pointer.value
    assert str(cuda.from_cuda_array_interface(bytes_at(address + 8)).device) == "cpu"
    assert not stand_in.holds(address, 0, table.nbytes + 1)
    assert not stand_in.holds(TABLE.ctypes.data, 0, 8)


def test_to_device_shares_mapped_and_managed_arrays(device):
    for mapped in (cuda.mapped_array((2, 3)), cuda.managed_array((2, 3))):
        mapped[:] = 4
        add_one[1, 4](cuda.to_device(mapped))
        add_one[1, 4](cuda.as_cuda_array(mapped[1:]))
        add_one[1, 4](cuda.to_device(apart := mapped.copy()))
        assert mapped.tolist() == apart.tolist() == [[5] * 3, [6] * 3]
        assert [part.shape for part in mapped.split(1)] == [(1, 3)] * 2


def test_what_numba_copies_is_a_copy(device):
    table = cuda.to_device(TABLE)
    kinds = [
        table[:],
        table.reshape(-1).reshape(4, 6).squeeze().view("f8").bind(),
        copy.copy(table),
        pickle.loads(pickle.dumps(table)),
        add(table, 0),
        cuda.to_device(TABLE, to=cuda.device_array((4, 6))),
        cuda.to_device(TABLE, to=cuda.device_array_like(table)),
    ]
    snapshots = [[np.asarray(each), np.array(each), np.asanyarray(each, "f8")] for each in kinds]
    turned = [[each.T, each.transpose(), each.transpose(axes=(1, 0))] for each in kinds]
    for each in kinds:
        each[:] = -1
    assert all(np.array_equal(one, TABLE) for row in snapshots for one in row)
    for one in (one for row in turned for one in row):
        assert one.is_c_contiguous() and np.array_equal(one.copy_to_host(), TABLE.T)
    assert table.transpose((0, 1)) is table
    with pytest.raises(ValueError, match="without a copy"):
        np.asarray(table, copy=False)


def test_our_own_constructors_keep_their_views():
    table = lw.zeros((2, 3))
    np.asarray(table.T)[2, 1] = 7
    assert table[1, 2] == 7


def test_gpu_data_and_copies_of_bytes(device):
    words = cuda.to_device(np.arange(6, dtype="u2"))
    assert words.gpu_data == words.view("i2").gpu_data != words[1:].gpu_data
    pairs = DeviceNDArray((2,), (4,), "u4", gpu_data=words.gpu_data.view(4))
    assert pairs.copy_to_host().tolist() == [0x30002, 0x50004]
    backwards = DeviceNDArray(3, -2, "u2", gpu_data=words[::-1].gpu_data)
    assert backwards.copy_to_host().tolist() == [5, 4, 3]

    pointers.device_memset(words[4:], 0x1FF, 2)
    pointers.host_to_device(words, b"\x09\x00", 2)
    pointers.device_to_device(words[1:], words[4:], 4)
    pointers.device_to_host(host := np.zeros((2, 2), "u2"), words, 6)
    assert host.tolist() == [[9, 0xFFFF], [5, 0]]

    points = cuda.to_device(np.zeros(2, POINT))
    DeviceRecord(POINT, gpu_data=points[1].gpu_data)["tag"] = 3
    assert points.copy_to_host()["tag"].tolist() == [0, 3]
    assert pickle.loads(pickle.dumps(points[1]))["tag"] == 3


@pytest.mark.parametrize(
    ("call", "error", "why"),
    [
        (lambda d: DeviceNDArray(3, 8, "f8", gpu_data=d.gpu_data), ValueError, "0 to 24 of"),
        (lambda d: DeviceNDArray(2, -8, "f8", gpu_data=d.gpu_data), ValueError, "-8 to 8 of"),
        (lambda d: pointers.device_memset(d, 0, 17), ValueError, "among the 16"),
        (lambda d: pointers.device_memset(np.zeros(2), 0, 1), TypeError, "not device memory"),
        (lambda d: pointers.device_to_host(bytearray(4), d, 8), ValueError, "among the 4"),
        (lambda d: pointers.device_to_host(bytes(8), d, 8), ValueError, "read-only"),
        (lambda d: pointers.host_to_device(d, np.zeros(4)[::2], 8), ValueError, "contiguous"),
    ],
)
def test_bytes_out_of_reach_are_refused(call, error, why):
    with pytest.raises(error, match=why):
        call(cuda.device_array(2))


def test_a_pointer_of_the_programs_own_is_finalised_after_its_last_view():
    host, calls = np.arange(4, dtype="i4"), []
    address = ctypes.c_void_p(host.ctypes.data)
    pointer = pointers.MemoryPointer(None, address, 16, host, lambda: calls.append(1))
    array = DeviceNDArray(4, 4, "i4", gpu_data=pointer)
    del pointer
    array[1] = 9
    assert host[1] == 9 and not calls
    del array
    assert calls == [1]


def test_a_mask_passes_for_a_signed_integer_with_a_warning():
    @cuda.jit("void(int32[:], int32)")
    def keep(out, mask):
        out[0] = mask

    out = np.zeros(1, "i4")
    with pytest.warns(lw.LossyCastWarning, match="becomes -1"):
        keep[1, 1](out, 0xFFFFFFFF)
    assert out[0] == -1
    with pytest.raises(OverflowError):
        keep[1, 1](out, 2**32)
