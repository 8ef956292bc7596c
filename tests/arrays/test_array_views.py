import copy
import pickle

import ml_dtypes
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from numpy.testing import assert_array_equal
from remote_device import REMOTE

import lanewise as lw
from lanewise import cuda

PARTICLE = np.dtype([("tag", "u1"), ("mass", "f4"), ("at", "f8", 2)])
DTYPES = [*"?bBhHiIlLefdgFDG", ml_dtypes.bfloat16]
seeded = settings(
    max_examples=80,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)


def counting(shape, dtype=np.int32, order="C"):
    return np.array(np.arange(np.prod(shape, dtype=int)).reshape(shape), dtype, order=order)


def assert_same(array, want):
    got = array.copy_to_host()
    assert (got.shape, got.dtype) == (want.shape, want.dtype) == (array.shape, array.dtype)
    assert got.tobytes() == want.tobytes()


@st.composite
def shapes_and_keys(draw):
    shape = draw(hnp.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=5))
    key = draw(hnp.basic_indices(shape, allow_newaxis=True))
    return shape, key, draw(st.sampled_from("CF"))


@seeded
@given(case=shapes_and_keys())
def test_indexing_agrees_with_numpy(anywhere, case):
    shape, key, order = case
    host = counting(shape, order=order)
    got, want = cuda.to_device(host)[key], host[key]
    if not isinstance(want, np.ndarray):
        assert type(got) is type(want) and got == want
        return
    assert_same(got, want)
    assert_same(got.T.copy(), want.T)
    assert_same(got.ravel(order), want.ravel(order))
    assert got.is_c_contiguous() == want.flags.c_contiguous


@seeded
@given(case=shapes_and_keys(), kind=st.sampled_from(["scalar", "host", "device", "row"]))
def test_assignment_agrees_with_numpy(anywhere, case, kind):
    shape, key, order = case
    host = counting(shape, order=order)
    array = cuda.to_device(host)
    part = np.shape(host[key])
    value = (
        -7 if kind == "scalar" else np.asarray(-1 - counting(part[-1:] if kind == "row" else part))
    )
    host[key] = value
    array[key] = cuda.to_device(value) if kind == "device" else value
    assert_same(array, host)


@pytest.mark.parametrize("to, origin", [(np.s_[1:], np.s_[:-1]), (np.s_[:], np.s_[::-1])])
def test_assignment_from_an_overlapping_view(anywhere, to, origin):
    host = counting(999)
    array = cuda.to_device(host)
    array[to], host[to] = array[origin], host[origin]
    assert_same(array, host)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_number_type(anywhere, dtype):
    array = lw.zeros((2, 3), dtype)
    assert_array_equal(array.copy_to_host(), np.zeros((2, 3), dtype), strict=True)
    array.fill(3)
    array[1, ::2] = 0
    want = np.array([[3, 3, 3], [0, 3, 0]]).astype(dtype)
    assert_array_equal(array.copy_to_host(), want, strict=True)


def test_rank_zero_stays_rank_zero(anywhere):
    cell = lw.asarray(np.array(2.5))
    made = [lw.empty(()), lw.zeros([]), cuda.device_array_like(cell), cuda.pinned_array(())]
    same = [
        *(cell.copy(), cell[...], cell.T, cell.view(), cell.squeeze(), cell.ravel().reshape(())),
        *(lw.asarray(2.5), cuda.to_device(2.5), cell.to_device("cpu"), cell.to_device(REMOTE)),
        *(cell.copy_to_host(), np.asarray(cell), copy.deepcopy(cell), lw.asarray(cell, "f4")),
    ]
    for each in made + same:
        assert (each.shape, each.ndim, each.size, each.strides) == ((), 0, 1, ())
    assert [float(each) for each in same] == [2.5] * len(same)
    assert cell and cell.item() == 2.5
    with pytest.raises(TypeError):
        list(cell)


def test_reshape_shares_when_it_can_and_copies_when_it_cannot(anywhere):
    array = cuda.to_device(counting((4, 6)))
    array.reshape(2, -1)[1, 0] = -1
    assert array[2, 0] == -1
    assert_same(array.T.reshape([3, 8]), array.copy_to_host().T.reshape(3, 8))
    with pytest.raises(ValueError, match="cannot reshape"):
        array.T.reshape(5, 5)


def test_view_transpose_and_split(anywhere):
    host = counting((2, 3, 4), np.int16)
    array = cuda.to_device(host)
    assert_same(array.view("f8"), host.view("f8"))
    assert_same(np.transpose(array, (1, 2, 0)), host.transpose(1, 2, 0))
    assert [part.tolist() for part in array[0, 0].split(3)] == [[0, 1, 2], [3]]


def test_sparse_view_comes_back(anywhere):
    host = counting((40, 3000))
    assert_same(cuda.to_device(host)[::-1, 7], host[::-1, 7])


def test_records_are_views(anywhere):
    array = lw.zeros(3, PARTICLE)
    array[1]["mass"] = 2.5
    array[2]["at"][1] = 4
    array["tag"] = [7, 8, 9]
    want = np.array([(7, 0, (0, 0)), (8, 2.5, (0, 0)), (9, 0, (0, 4))], PARTICLE)
    assert_same(array, want)
    assert array[1]["mass"] == array[1][1] == 2.5
    record = np.zeros(1, PARTICLE)[0]
    array[2].copy_to_host(record)
    assert record == want[2]


def test_asarray_shares_only_what_it_can(anywhere):
    host = counting(5)
    assert np.shares_memory(np.asarray(lw.asarray(host, device="cpu")), host)
    assert lw.asarray(host[1:], device="cpu").device_ctypes_pointer.value == host.ctypes.data + 4
    assert lw.asarray(host).device is anywhere
    assert cuda.to_device(lw.asarray(host, device="cpu")).device is anywhere
    assert lw.asarray(lw.asarray(host), device="cpu").tolist() == host.tolist()
    assert_same(lw.asarray(lw.asarray(host), " Float64 "), host.astype("f8"))
    assert_same(cuda.to_device(host.astype(">i4")), host)
    with pytest.raises(TypeError, match="byte order"):
        lw.asarray(host.astype(">i4"), device="cpu")


def test_dlpack_reaches_the_host_from_every_device(anywhere):
    host = counting((3, 4))
    view = lw.from_dlpack(cuda.to_device(host)[::-1, 1:])
    assert view.device is anywhere
    assert_array_equal(np.from_dlpack(view, device="cpu"), host[::-1, 1:], strict=True)


def test_bad_requests_name_their_cause(anywhere):
    array = lw.zeros((2, 3))
    for error, words, action in [
        (ValueError, "negative", lambda: lw.empty((2, -1))),
        (TypeError, "integers", lambda: lw.empty(2.5)),
        (ValueError, "order", lambda: lw.empty(2, order="Z")),
        (TypeError, "Python objects", lambda: lw.empty(2, object)),
        (TypeError, "mask", lambda: cuda.to_device(np.ma.masked_all(2))),
        (IndexError, "only integers", lambda: array[[0, 1]]),
        (IndexError, "only integers", lambda: array[np.ones(2, bool)]),
        (IndexError, "out of bounds", lambda: array[2]),
        (ValueError, "broadcast", lambda: array.setitem(0, [1, 2])),
        (ValueError, "shape", lambda: array.copy_to_device(np.zeros((3, 2)))),
        (TypeError, "dtypes", lambda: array.copy_to_host(np.zeros((2, 3), "f4"))),
        (OverflowError, "300", lambda: lw.zeros(2, "u1").setitem(0, 300)),
    ]:
        with pytest.raises(error, match=words):
            action()
    assert_same(array, np.zeros((2, 3)))


def test_comparing_items_is_refused_and_not_answered_wrongly(anywhere):
    array = lw.zeros(3)
    with pytest.raises(TypeError, match="asarray"):
        np.all(array == 0)
    with pytest.raises(TypeError, match="asarray"):
        np.any(array != [0, 0, 0])
    assert (array == np.zeros(3)).all()
    assert [None, lw.zeros(3), array].index(array) == 2 and array in {array}


def test_repr_shows_items_dtype_and_device(anywhere):
    assert repr(lw.asarray([1, 2], "i2")) == f"lw.Array([1, 2], dtype=int16, device={anywhere})"
    assert "shape=(0, 3)" in repr(lw.empty((0, 3)))


def test_pickle_keeps_items_and_device(device):
    host = counting((3, 4), order="F")
    back = pickle.loads(pickle.dumps(lw.asarray(host, device=device)[::-1]))
    assert_same(back, host[::-1])
    assert back.device is device and back.is_f_contiguous()


def test_a_copy_of_a_record_is_a_record(device):
    particles = lw.zeros(2, PARTICLE)
    particles[1]["mass"] = 3
    for clone in (copy.copy(particles[1]), pickle.loads(pickle.dumps(particles[1]))):
        assert type(clone["mass"]) is np.float32 and clone["mass"] == 3
        clone["mass"] = 4
    assert particles[1]["mass"] == 3


def test_only_a_copy_takes_the_order_k(anywhere):
    """NumPy's `ravel("K")` follows memory, and "C" or "F" in its place would give other items."""
    array = lw.asarray(counting((2, 3, 4))).transpose(1, 0, 2)
    assert_same(array.copy("k"), counting((2, 3, 4)).transpose(1, 0, 2))
    with pytest.raises(ValueError, match="order"):
        array.ravel("K")


def test_names_from_ml_dtypes_need_no_import(run_script):
    assert run_script('print(lw.empty(1, "float8_e5m2").dtype)') == ["float8_e5m2"]


def test_pickle_of_another_format_is_refused():
    load, (version, *state) = lw.zeros(2).__reduce__()
    with pytest.raises(pickle.UnpicklingError, match=f"format {version + 1}"):
        load(version + 1, *state)


@cuda.jit
def bump(a, b, out):
    i = cuda.grid(1)
    if i < out.size:
        before = b[i]
        a[i] = before + 10
        out[i] = b[i] - before


def test_host_arguments_that_alias_still_do(anywhere):
    whole, out = counting(40), np.zeros(20, np.int32)
    bump[1, 32](whole[::-2], whole[1::2][::-1], out)
    assert out.tolist() == [10] * 20
    assert whole.tolist() == [n + 10 * (n % 2) for n in range(40)]
    bump[1, 32](whole[::2], whole[1::2], out)
    assert out.tolist() == [0] * 20
    bump[1, 32](whole[:0], whole[:0], out[:0])


def test_mapped_and_managed_arrays_serve_both_sides(anywhere):
    for array in (cuda.mapped_array(4, "i4"), cuda.managed_array(4, "i4")):
        array[:] = range(4)
        bump[1, 4](array, array, cuda.pinned_array_like(array))
        assert (array + 1).tolist() == [11, 12, 13, 14]
        assert array.copy_to_host().tolist() == [10, 11, 12, 13]


def test_cpu_array_does_not_teach_host_arrays_to_stay_on_the_cpu():
    hosts = [counting(4) for _ in range(3)]
    with lw.use_device(REMOTE):
        bump[1, 4](*(lw.asarray(host, device="cpu") for host in hosts))
        before = next(REMOTE.handles)
        bump[1, 4](*hosts)
    assert next(REMOTE.handles) - before == 4 * 256
