import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lanewise as lw
from lanewise import cuda
from lanewise.cuda.device_arrays.pointers import device_memset

SIGNATURES = ["int32(int32, int32)", "float32(float32, float32)", "float64(float64, float64)"]
weigh = cuda.vectorize(SIGNATURES)(lambda a, b: a + 2 * b)
add = cuda.vectorize(lambda a, b: a + b)
total = cuda.reduce(lambda a, b: a + b)


@cuda.guvectorize(["void(f8[:, :], f8[:], f8, f8[:], f8[:])"], " (m, n), (n), () -> (m), ()")
def product(matrix, vector, scale, out, largest):
    for i in range(matrix.shape[0]):
        out[i] = 0
        for j in range(vector.size):
            out[i] += scale * matrix[i, j] * vector[j]
    largest[0] = max(out)


@cuda.guvectorize(["void(f8[::1], f8[::1])"], "(n)->(n)")
def mirror(row, out):
    for i in range(row.size):
        out[i] = row[row.size - 1 - i]


@cuda.guvectorize(["void(f8[:],)"], "(n)->")
def clear_first(row):
    row[0] = 0


def numbers(*shape, dtype="f8"):
    return np.random.default_rng(sum(shape)).integers(-99, 99, shape).astype(dtype)


@pytest.mark.parametrize(
    ("left", "right"),
    [((1000,), (1000,)), ((5, 1), (300,)), ((2, 3, 1, 5), (3, 4, 1)), ((), (7, 2)), ((0, 3), (3,))],
)
def test_shapes_broadcast_as_in_numpy(device, left, right):
    a, b = numbers(*left), numbers(*right)
    assert_array_equal(weigh(a, b), a + 2 * b, strict=True)
    on_device = weigh(cuda.to_device(a), b)
    assert on_device.device is device
    assert_array_equal(on_device.copy_to_host(), a + 2 * b, strict=True)


def test_strided_operands_and_very_many_rows(device):
    a = numbers(70_000, 260, dtype="i1")[:, ::2]
    assert_array_equal(add(a, a[::-1, :1]), a.astype(int) + a[::-1, :1])


@pytest.mark.parametrize(
    ("left", "right", "dtype"),
    [("i4", 3, "i4"), ("i2", 3, "i4"), ("f4", 1.5, "f4"), ("i4", 1.5, "f8"), ("i8", 1, "f8")],
)
def test_arrays_choose_the_signature_and_scalars_keep_their_fraction(device, left, right, dtype):
    a = numbers(9, dtype=left)
    assert_array_equal(weigh(a, right), (a + 2 * right).astype(dtype), strict=True)


def test_scalars_and_sequences(device):
    assert type(weigh(1.0, 2.0)) is np.float64
    assert weigh([1.0, 2.0], (3.0, 4.0)).tolist() == [7, 10]


def test_out_may_be_an_input_or_overlap_one(device):
    a = numbers(5000)
    expected = a.copy()
    assert weigh(a, a, out=a) is a
    expected *= 3
    weigh(a[:-1], 1.0, a[1:])
    expected[1:] = expected[:-1] + 2
    assert_array_equal(a, expected)


def test_out_may_overlap_an_input_on_the_device(device):
    host = numbers(5000)
    a = cuda.to_device(host)
    weigh(a[::-1], 1.0, out=a)
    assert_array_equal(a.copy_to_host(), host[::-1] + 2)
    mirror(a, out=a)
    assert_array_equal(a.copy_to_host(), host + 2)


def test_a_contiguous_signature_takes_strided_inputs(device):
    a = numbers(3, 4)
    assert_array_equal(mirror(a.T), a.T[:, ::-1])
    assert_array_equal(mirror(a.astype("i4").T), a.T[:, ::-1])
    assert_array_equal(mirror(cuda.to_device(a).T).copy_to_host(), a.T[:, ::-1])


def test_a_widening_reduction_stays_on_the_current_device(device):
    with lw.memory.using(lw.memory.StatisticsResource(lw.memory.current())) as counts:
        assert add.reduce(np.ones(1000, "i1")) == 1000
    assert counts.total_bytes >= 8000


@pytest.mark.parametrize(
    ("call", "error", "why"),
    [
        (lambda: weigh(np.ones(2), np.ones(3)), ValueError, "broadcast"),
        (lambda: weigh(np.ones(2)), TypeError, "takes 2 arguments"),
        (lambda: weigh(np.ones(2, complex), 1), TypeError, "no signature"),
        (lambda: weigh(np.ones(2, "i4"), 2**40), OverflowError, "int32|C long"),
        (lambda: weigh(np.ones(2), 1, out=np.ones(1)), ValueError, "needs"),
        (lambda: weigh(np.ones(2), 1, out=np.ones(2, int)), TypeError, "holds int64"),
        (lambda: weigh(np.ones(2), 1, out=[0, 0]), TypeError, "must be an array"),
        (lambda: weigh(1, 1, out=np.broadcast_to(0.0, 2)), ValueError, "read-only"),
        (lambda: mirror(np.ones(2), out=np.ones(2, "f4")), TypeError, "holds float32"),
        (lambda: mirror(np.ones(2), out=np.ones(4)[::2]), TypeError, r"strides \(16,\)"),
        (lambda: clear_first(np.ones(2, "f4")), TypeError, "works in place"),
        (lambda: weigh(np.ma.ones(2), 1), TypeError, "mask"),
        (lambda: product(np.ones((2, 3)), np.ones(4), 1), ValueError, "axis n has size 4"),
        (lambda: product(np.ones(3), np.ones(3), 1), ValueError, "needs the axes"),
        (lambda: cuda.guvectorize(["(f8[:],)"], "n->")(lambda x: None), ValueError, "layout"),
        (lambda: cuda.guvectorize(["(f8, f8)"], "()->()")(lambda x, y: None), TypeError, "suit"),
        (lambda: cuda.vectorize(["f8(f8)"])(lambda x: x.nothing), lw.CompileError, "nothing"),
        (lambda: total(np.ones((2, 2))), TypeError, "one axis"),
        (lambda: total(np.ones(2), size=3), ValueError, "from 0 to 2"),
        (lambda: add.reduce(np.ones(0)), TypeError, "empty"),
    ],
)
def test_bad_calls_say_why(call, error, why):
    with pytest.raises(error, match=why):
        call()


def test_a_gufunc_loops_over_the_leading_axes(device):
    matrices, vectors, scales = numbers(4, 1, 3, 5), numbers(6, 5, dtype="f4"), numbers(6)
    expected = np.einsum("abmn,bn,b->abm", matrices, vectors, scales)
    out, largest = product(matrices, vectors, scales)
    assert_array_equal(out, expected, strict=True)
    assert_array_equal(largest, expected.max(-1), strict=True)
    out, largest = product(matrices[0, 0], vectors[0], scales[0])
    assert_array_equal(out, expected[0, 0], strict=True)
    assert largest == expected[0, 0].max() and np.isscalar(largest)


@pytest.mark.parametrize("size", [0, 1, 16, 17, 257, 100_003])
def test_reduce(device, size):
    a = numbers(size, dtype="i4")
    result = total(a, init=5)
    assert result == a.sum() + 5 and result.dtype == a.dtype
    res = cuda.to_device(np.full(1, -1, "i4"))
    assert total(cuda.to_device(a), size // 2, res, stream=cuda.stream()) is None
    cuda.synchronize()
    assert res[0] == a[: size // 2].sum()


def test_reductions_are_accurate_and_widen_to_the_signature(device):
    assert_allclose(total(np.full(2_000_000, 0.1, "f4")), 200_000, rtol=1e-6)
    assert add.reduce(np.full(1000, 100, "i1")) == 100_000


def test_values_are_narrowed_when_nothing_else_fits_and_no_integer_changes(device):
    amplify = cuda.vectorize(["int16(int16, int16)"])(lambda sample, gain: sample * gain)
    samples = np.array([5, -40], "i2")
    assert_array_equal(amplify(samples, np.float32(2)), samples * 2, strict=True)
    for gain in (2.5, np.nan, 1e9):
        with pytest.raises(TypeError, match="without loss"):
            amplify(samples, gain)
    with pytest.raises(TypeError, match="without loss"):
        amplify(samples.astype("i8"), 2)

    @cuda.guvectorize(["void(f4[:], i4[:], f4[:])"], "(n),(m)->()")
    def pick(row, positions, out):
        out[0] = row[positions[0]]

    table = np.arange(6.0).reshape(2, 3) / 10
    assert_array_equal(pick(table, [1]), table[:, 1].astype("f4"), strict=True)
    for args in [(table, [2**32 + 1]), (table, [1.5]), (cuda.to_device(table), [1])]:
        with pytest.raises(TypeError, match="without loss"):
            pick(*args)


def test_blocks_fit_a_small_device(run_script):
    if not any(str(device).startswith("opencl") for device in lw.devices()):
        pytest.skip("there is no OpenCL device")
    script = """
        add = cuda.vectorize(lambda a, b: a + b)
        table = cuda.to_device(np.arange(600, dtype="i4").reshape(100, 6))
        print(add(table, table[0]).copy_to_host().sum(), add(table, 1).copy_to_host().sum())
        print(cuda.reduce(lambda a, b: a + b)(table[:, ::2].ravel()))
    """
    words = run_script(script, LANEWISE_DEVICE="opencl", POCL_MAX_WORK_GROUP_SIZE="12")
    assert words == ["181200", "180300", "89700"]


@pytest.mark.parametrize(
    "write",
    [
        lambda tensor: weigh(np.ones(4), 1.0, out=tensor),
        lambda tensor: mirror(np.ones(4), out=tensor),
        lambda tensor: total(np.ones(4), res=tensor),
        lambda tensor: lw.from_dlpack(tensor)[1:].fill(0),
        lambda tensor: lw.from_dlpack(tensor).copy_to_device(np.zeros(4)),
        lambda tensor: device_memset(tensor, 0, 8),
    ],
)
def test_autograd_sees_a_write_to_a_saved_tensor(device, write):
    torch = pytest.importorskip("torch")
    saved, weights = torch.ones(4).double(), torch.ones(4, requires_grad=True)
    loss = (weights * saved).sum()
    weigh(saved, 1.0)
    loss.backward(retain_graph=True)
    write(saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
