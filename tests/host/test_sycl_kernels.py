import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lanewise as lw
from lanewise import cuda, sycl
from lanewise.sycl import AtomicRef, LocalAccessor, MemoryOrder, MemoryScope, NdRange, Range


@sycl.kernel
def label(item, out):
    i = item.get_id(0)
    out[i] = 100 + i


def test_strided_output_leaves_the_gaps_alone(device):
    whole = cuda.to_device(np.full(58, -1, np.int64))
    sycl.call_kernel(label, Range(19), whole[1::3])
    want = np.full(58, -1, np.int64)
    want[1::3] = 100 + np.arange(19)
    assert_array_equal(whole.copy_to_host(), want)


@sycl.kernel
def describe_item(item, out):
    row = out[item.get_linear_id()]
    for axis in range(item.dimensions):
        row[axis] += 1000 * item.get_range(axis) + item.get_id(axis)
    row[-1] += item.get_linear_range()


@pytest.mark.parametrize("shape", [(300,), (3, 130), (70, 3), (2, 5, 9), (4, 0), (70_000, 1, 1)])
def test_each_item_of_a_range_runs_once_in_row_major_order(device, shape):
    space = Range(*shape)
    out = np.zeros((space.size(), len(shape) + 1), int)
    sycl.call_kernel(describe_item, space, out)
    ids = np.indices(shape).reshape(len(shape), space.size()).T
    assert_array_equal(out[:, :-1], 1000 * np.array(shape) + ids)
    assert_array_equal(out[:, -1], space.size())


def test_nd_items_and_groups(device):
    @sycl.kernel
    def describe(item, out):
        group = item.get_group()
        row = out[item.get_global_id(0), item.get_global_id(1)]
        row[0], row[1] = item.get_global_linear_id(), item.get_local_linear_id()
        row[2], row[3] = group.get_group_linear_id(), group.leader
        row[4] = item.get_local_id(0) + 10 * group.get_group_id(1)
        row[5] = item.get_global_range(0) + 10 * group.get_local_range(1)
        row[6] = group.get_group_linear_range() + 100 * item.get_local_linear_range()

    out = np.zeros((4, 15, 7), int)
    sycl.call_kernel(describe, NdRange([4, np.int32(15)], Range(2, 3)), out)
    i, j = np.indices((4, 15))
    local = i % 2 * 3 + j % 3
    columns = i * 15 + j, local, i // 2 * 5 + j // 3, local == 0, i % 2 + j // 3 * 10, 34, 610
    assert_array_equal(out, np.stack(np.broadcast_arrays(*columns), -1))


@pytest.mark.parametrize("size", [8, 64])
def test_a_group_reduces_in_local_memory(device, size):
    @sycl.kernel
    def sum_groups(item, x, tile, total):
        i, step = item.get_local_id(0), tile.size // 2
        tile[i] = x[item.get_global_id(0)]
        while step:
            sycl.group_barrier(item.get_group())
            if i < step:
                tile[i] += tile[i + step]
            step //= 2
        if i == 0:
            AtomicRef(total, 0).fetch_add(tile[0])

    x, total = np.arange(640, dtype="f4"), np.zeros(1, "f4")
    sycl.call_kernel(sum_groups, NdRange((640,), (size,)), x, LocalAccessor(size, "f4"), total)
    assert total[0] == x.sum()


@pytest.mark.parametrize("dtype", ["i4", "u8", "f4", "f8"])
def test_atomic_references(device, dtype):
    @sycl.kernel
    def update(item, x):
        i = item.get_id(0)
        AtomicRef(x, 0, MemoryOrder.ACQ_REL, MemoryScope.SYSTEM).fetch_sub(1)
        AtomicRef(x, index=1, address_space=sycl.AddressSpace.GLOBAL).fetch_max(i)
        AtomicRef(x, 2).fetch_min(i + 7)
        counter, expected = AtomicRef(x, 3), sycl.PrivateArray(1, x.dtype, fill_zeros=True)
        while not counter.compare_exchange(expected, expected[0] + 2):
            pass
        sycl.atomic_fence(MemoryOrder.SEQ_CST, MemoryScope.DEVICE)
        if i == 0:
            AtomicRef(x, 5).store(AtomicRef(x, 4).exchange(9) + AtomicRef(x, 6).load())

    x = np.array([500, 0, 50, 0, 3, 0, 30], dtype)
    sycl.call_kernel(update, Range(300), x)
    assert x.tolist() == [200, 299, 7, 600, 9, 33, 30]


def test_device_functions_serve_both_vocabularies_and_keep_to_their_signatures(device):
    @sycl.device_func([lw.int32(lw.int32), lw.float32(lw.float32)])
    def bump(x):
        return x + 1

    twice = cuda.jit(lambda x: 2 * bump(x), device=True)

    @sycl.kernel
    def apply(item, x):
        x[item.get_id(0)] = twice(x[item.get_id(0)])

    assert len(bump.overloads) == 2
    x = np.array([1.5, 2**-30])
    sycl.call_kernel(apply, Range(2), x)
    assert x.tolist() == [5, 2] and len(bump.overloads) == 2


def test_a_kernel_keeps_to_its_signatures(device):
    @sycl.kernel((sycl.ItemType(ndim=1), lw.int64[::1], lw.int8))
    def fill(item, out, value):
        out[item.get_id(0)] = value

    out = np.zeros(3, int)
    assert len(fill.overloads) == 1
    sycl.call_kernel(fill, Range(3), out, 7)
    assert_array_equal(out, 7)
    with pytest.raises(OverflowError, match="argument `value` of `fill`"):
        sycl.call_kernel(fill, Range(3), out, 700)
    with pytest.raises(TypeError, match="no signature of `fill`"):
        sycl.call_kernel(fill, Range(3), np.zeros(3), 7)
    with pytest.raises(TypeError, match="starts with NdItemType"):
        sycl.call_kernel(fill, NdRange(3, 1), out, 7)


def test_async_launches_follow_their_events(device):
    def double(item, x):
        x[item.get_id(0)] *= 2

    x = cuda.device_array(5, int)
    _, first = sycl.call_kernel_async(label, Range(5), [], x)
    host, second = sycl.call_kernel_async(sycl.kernel(double), Range(5), [first], x)
    host.wait()
    second.wait()
    sycl.call_kernel(double, Range(1), x)
    assert x.copy_to_host().tolist() == [400, 202, 204, 206, 208]


def test_a_kernel_without_an_item_warns(device):
    @sycl.kernel
    def count(x):
        AtomicRef(x, 0).fetch_add(1)

    x = np.zeros(1, int)
    with pytest.warns(DeprecationWarning, match="Item") as caught:
        sycl.call_kernel(count, Range(3, 3), x)
    assert x[0] == 9 and caught[0].filename == __file__


def launch(function, space=Range(1)):  # noqa: B008
    sycl.call_kernel(sycl.kernel(function), space, np.zeros(4, "f4"))


@pytest.mark.parametrize(
    ("call", "error", "why"),
    [
        (lambda: Range(2.0), TypeError, "integer"),
        (lambda: Range(-1), lw.LaunchError, "negative"),
        (lambda: NdRange((4, 4), (2,)), lw.LaunchError, "numbers of axes"),
        (lambda: NdRange((10,), (3,)), lw.LaunchError, "must divide"),
        (lambda: label(), NotImplementedError, "call_kernel"),
        (lambda: label[1, 1], NotImplementedError, "call_kernel"),
        (lambda: sycl.call_kernel(label, 4, np.zeros(4)), TypeError, "Range or an NdRange"),
        (lambda: sycl.call_kernel(label, Range(4)), TypeError, "missing .*'out'"),
        (lambda: sycl.call_kernel(label, Range(4), [0]), TypeError, "argument `out`"),
        (lambda: sycl.call_kernel(label, Range(4), LocalAccessor(4, "f4")), TypeError, "NdRange"),
        (lambda: sycl.call_kernel_async(label, Range(4), np.zeros(4)), TypeError, "events"),
        (lambda: launch(lambda i, x: None, NdRange(2048, 2048)), lw.LaunchError, "1024"),
        (lambda: launch(lambda i, x: i.get_id(0)), lw.CompileError, "returns int64"),
        (lambda: launch(lambda i, x: i.get_id(1)), lw.CompileError, "no axis 1"),
        (lambda: launch(lambda i, x: sycl.group_barrier(i)), lw.CompileError, "get_group"),
        (lambda: launch(lambda i, x: AtomicRef(x, 0).fetch_or(1)), lw.CompileError, "integers"),
        (lambda: launch(lambda i, x: AtomicRef(x, 0, 0, 0, 3)), lw.CompileError, "GLOBAL"),
    ],
)
def test_mistakes_say_why(call, error, why):
    with pytest.raises(error, match=why):
        call()


def test_an_index_error_names_the_users_line():
    with lw.use_device("cpu"), pytest.raises(IndexError, match=r"out\[i\] = 100"):
        sycl.call_kernel(label, Range(5), np.zeros(4))
