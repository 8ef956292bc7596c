"""One library, called through the real TVM FFI and compared with the same entries in Python."""

import math

import numpy as np
import pytest
import tvm_ffi
from shift_example import shift_twice

import lanewise as lw
from lanewise import cuda, sycl

TABLE = np.array([10.0, 20.0, 30.0])


class TooCold(ValueError):
    pass


@cuda.jit
def add(by, x):
    i = cuda.grid(1)
    if i < x.size:
        x[i] += by


@cuda.jit
def copy(source, target):
    i = cuda.grid(1)
    if i < target.size:
        target[i] = source[i]


@cuda.jit
def number_cells(a, base):
    i, j = cuda.grid(2)
    if i < a.shape[0] and j < a.shape[1]:
        a[i, j] = base + 100 * i + j


@cuda.jit
def block_sums(x, sums):
    partial = cuda.shared.array(0, np.float32)
    t, i = cuda.threadIdx.x, cuda.grid(1)
    partial[t] = x[i] if i < x.size else 0
    step = cuda.blockDim.x // 2
    while step:
        cuda.syncthreads()
        if t < step:
            partial[t] += partial[t + step]
        step //= 2
    if t == 0:
        sums[cuda.blockIdx.x] = partial[0]


@cuda.jit("void(int8, int64[:])")
def store_small(value, out):
    out[0] = value


@cuda.jit
def halve(x, still_large, limit=1.0):
    i = cuda.grid(1)
    if i < x.size:
        x[i] /= 2
        if x[i] > limit:
            still_large[0] = 1


@cuda.jit
def insist(x):
    i = cuda.grid(1)
    if x[i] < 0:
        raise TooCold("at", i, x[i])


@lw.entry("void(int64[:, :], int64)")
def number(a, base):
    number_cells[((a.shape[0] + 3) // 4, (a.shape[1] + 7) // 8), (4, 8)](a, base)


@lw.entry("float32(float32[::1], int64)")
def total(x, threads):
    while x.size > 1:
        sums = lw.empty((x.size + threads - 1) // threads, np.float32)
        block_sums[sums.size, threads, 0, 4 * threads](x, sums)
        x = sums
    return x[0]


@lw.entry("int64(float64[::1])")
def count_halvings(x):
    still_large, rounds = lw.zeros(1, np.int32), 0
    launch = halve[x.size, 1 if x.size < 4 else 32]
    while True:
        still_large[0] = 0
        launch(x, still_large=still_large)
        rounds += 1
        if not still_large[0]:
            return rounds


@lw.entry("(float64[:, ::1],)")
def views(a):
    copy[1, 3](TABLE, a[0, 1:4])
    copy[1, 3](a[0, 3:0:-1], a[1:, -1])
    return shift_twice(0.5, a[3, :2])


@lw.entry("void(int64, int64[::1])")
def narrow(value, out):
    store_small[1, 1](value, out)


@lw.entry("void(float64[::1], float64[::1])")
def copy_all(source, target):
    copy[(target.size + 31) // 32, 32](source, target)


@lw.entry("void(float64[::1], int64)")
def check_warm(x, blocks):
    insist[blocks, 4](x)


@lw.entry("float64(int8, uint16, bool, float32, int64)")
def mix(a, b, flag, c, d):
    return (a + b if flag else a - b) * math.sqrt(c) + 7 // d


@lw.entry("bool(bool[:], complex64[::1, :], float16[()])", name="kinds")
def other_dtypes(flags, z, half):
    z[1, 0] = 2j * half[()]
    return flags[-1]


@lw.entry("uint64(uint64)")
def twice(n):
    return n + n


@lw.entry("int8(float64)")
def to_byte(x):
    return x


@lw.entry("int64(int64)")
def cube(n):
    return n * n * n


@lw.entry("int64(int64, int64)")
def scratch(rows, columns):
    a = np.zeros((rows, columns), np.int64, order="F")
    b = np.empty_like(a)
    number(b, 1)
    return a[-1, -1] + b[-1, -1] + a.strides[1]


@sycl.kernel
def number_items(item, a):
    a[item.get_id(0), item.get_id(1)] = item.get_linear_id()


@sycl.kernel
def flip_groups(item, tile, x):
    i, n = item.get_local_id(0), item.get_local_range(0)
    tile[i] = x[item.get_global_id(0)]
    sycl.group_barrier(item.get_group())
    x[item.get_global_id(0)] = tile[n - 1 - i]


@lw.entry("void(int64[:, ::1])")
def other_launches(a):
    sycl.call_kernel(number_items, sycl.Range(*a.shape), a)
    tile = sycl.LocalAccessor(4, np.int64)
    sycl.call_kernel(flip_groups, sycl.NdRange((a.shape[1],), sycl.Range(4)), tile, a[0])
    add.forall(a.shape[1])(1, a[1])
    cuda.synchronize()


@cuda.jit
def misbehave(out):
    tile = cuda.shared.array(20_000, np.float64)
    tile[cuda.threadIdx.x] = 1
    if cuda.threadIdx.x == 0:
        cuda.syncwarp(3)
    cuda.syncthreads()
    out[0] = tile[1]


@lw.entry("void(int64)")
def cannot_run(shared_bytes):
    misbehave[1, 2, 0, shared_bytes](np.zeros(1))


@lw.entry("int64(int64)")
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


ENTRIES = [thing for thing in list(globals().values()) if type(thing) is type(twice)]


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("ffi") / "libentries.so"
    lw.export(path, ENTRIES, cpu="native")
    return tvm_ffi.load_module(str(path))


@pytest.fixture(params=["library", "python"])
def call(request):
    """Calls an entry one way or the other, since both must give the same."""
    if request.param == "python":
        with lw.use_device("cpu"):
            yield lambda entry, *args: entry(*args)
    else:
        library = request.getfixturevalue("library")
        yield lambda entry, *args: library[entry.name](*args)


@pytest.mark.parametrize("view", [np.s_[:], np.s_[::3], np.s_[::-1], np.s_[:0], np.s_[5:6]])
def test_any_strides(call, view):
    x = np.arange(100_001.0)
    expected = x.copy()
    expected[view] += 3
    assert call(shift_twice, 1.5, x[view]) == x[view].size
    np.testing.assert_array_equal(x, expected)


def test_torch_tensors(call):
    import torch

    x = torch.arange(12, dtype=torch.float64).reshape(3, 4)
    assert call(shift_twice, 1, x[:, 2]) == 3
    assert x.tolist() == [[0, 1, 4, 3], [4, 5, 8, 7], [8, 9, 12, 11]]
    assert call(total, torch.ones(1000), 64) == 1000
    with pytest.raises(TypeError, match=r"`x` of `total` must be float32.*float16"):
        call(total, torch.ones(4, dtype=torch.float16), 64)


@pytest.mark.parametrize("base", [-7, 2**40])
@pytest.mark.parametrize("order", "CF")
def test_each_variant_gives_the_same(call, order, base):
    a = np.zeros((11, 37), np.int64, order)
    assert call(number, a, base) is None
    np.testing.assert_array_equal(a, base + 100 * np.arange(11)[:, None] + np.arange(37))


def test_an_array_that_spans_over_32_bits(library):
    sparse = np.zeros(2**29 + 1)[:: 2**26]  # Only the pages that are touched get memory.
    library.shift_twice(2.0, sparse)
    assert sparse.tolist() == [4.0] * 9


@pytest.mark.parametrize("threads", [2, 64, 1024])
def test_temporaries_shared_memory_and_a_block_chosen_at_run_time(call, threads):
    x = np.random.default_rng(0).integers(0, 9, 5000).astype(np.float32)
    assert call(total, x, threads) == x.sum()


@pytest.mark.parametrize("size", [2, 50])
def test_the_entry_reads_what_its_kernels_wrote(call, size):
    x = np.linspace(1, 1000, size)
    assert call(count_halvings, x) == 10
    assert x[-1] == 1000 / 1024


def test_views_constants_and_calls_between_entries(call):
    a = np.zeros((4, 5))
    assert call(views, a) == 2
    assert a.tolist() == [[0, 10, 20, 30, 0], [0, 0, 0, 0, 30], [0, 0, 0, 0, 20], [1, 1, 0, 0, 10]]


def test_a_kernels_signature_converts_and_checks(call):
    out = np.zeros(1, np.int64)
    call(narrow, -128, out)
    with pytest.raises((OverflowError, RuntimeError), match="128 does not fit in int8"):
        call(narrow, 128, out)
    assert out[0] == -128


def test_scalars(call):
    assert call(mix, np.int8(-3), np.int64(9), True, 4, 2) == 15.0
    assert call(mix, -3, 9, 0, np.float32(4), -2) == -28.0
    assert call(twice, 2**61) == 2**62
    assert call(fibonacci, 10) == 55


def test_a_result_converts_as_in_a_kernel(call):
    assert [call(to_byte, x) for x in (-2.9, 300.0, -math.inf, math.nan)] == [-2, 127, -128, 0]
    assert call(cube, 2**32 + 1) == 3 * 2**32 + 1


def test_other_dtypes(call):
    z = np.zeros((2, 3), np.complex64, order="F")
    assert call(other_dtypes, np.array([False, True]), z, np.array(1.5, np.float16)) is True
    assert z[1, 0] == 3j


def test_numpys_allocators(call):
    assert call(scratch, 3, 5) == 205 + 24


def test_sycl_and_forall(call):
    a = np.zeros((9, 300), np.int64)
    call(other_launches, a)
    expected = np.arange(a.size).reshape(a.shape)
    expected[0], expected[1] = expected[0] ^ 3, expected[1] + 1
    np.testing.assert_array_equal(a, expected)
    with pytest.raises(ValueError, match="must divide"):
        call(other_launches, np.zeros((2, 7), np.int64))


def test_raise_keeps_its_type_and_text(call):
    with pytest.raises(ValueError, match=r"^negative shift"):
        call(shift_twice, -1.0, np.zeros(3))
    with pytest.raises(ValueError, match=r"\('at', 6, -0.1\)"):
        call(check_warm, np.array([0, 0, 0, 0, 0, 0, -0.1, 0]), 2)


@pytest.mark.parametrize("value", [-1e-5, -100.0, -1e16, -123456.789, -math.inf, -5e-324])
def test_floats_in_messages_read_as_in_python(library, value):
    with pytest.raises(ValueError) as caught:
        library.check_warm(np.full(4, value), 1)
    assert str(caught.value).startswith(f"TooCold: ('at', 0, {value})\nraised in thread (0, 0, 0)")


def test_a_stray_index_says_where(library):
    source, target = np.ones(40), np.zeros(41)
    with pytest.raises(IndexError) as caught:
        library.copy_all(source, target)
    assert str(caught.value).startswith(
        "index 40 is out of bounds for axis 0 of `source` with shape (40,), "
        'in thread (8, 0, 0) of block (1, 0, 0) of `copy`\n  File "test_export_ffi.py", line'
    )
    library.copy_all(source, target[:40])
    assert target.sum() == 40


X, F32 = np.zeros(8), np.zeros(8, np.float32)
MISALIGNED = np.zeros(65, np.uint8)[1:].view(np.float64)


@pytest.mark.parametrize(
    ("name", "args", "error", "text"),
    [
        ("shift_twice", [1.0], TypeError, "`shift_twice` takes 2 arguments, not 1: shift_twice(by"),
        ("shift_twice", ["1", X], TypeError, "`by` of `shift_twice` must be float64, not a string"),
        ("shift_twice", [X, X], TypeError, "must be float64, not a tensor"),
        ("shift_twice", [1, None], TypeError, "`x` of `shift_twice` must be float64[:], not None"),
        ("shift_twice", [1, [1.0]], TypeError, "must be float64[:], not a list or tuple"),
        ("shift_twice", [1, F32], TypeError, "must be float64[:], but its dtype is float32"),
        ("shift_twice", [1, X.reshape(2, 4)], TypeError, "of rank 1, but its rank is 2"),
        ("shift_twice", [1, MISALIGNED], ValueError, "must be aligned to 8 bytes, but it starts"),
        ("total", [F32[::2], 2], ValueError, "contiguous, but it has shape (4,) and strides (2,)"),
        ("total", [F32, 2.0], TypeError, "`threads` of `total` must be int64, not a float"),
        ("total", [F32, 2**63], TypeError, "must be int64, not an integer outside int64"),
        ("total", [F32[:0], 2], IndexError, "index 0 is out of bounds for axis 0 of `x`"),
        ("total", [F32, 2048], ValueError, "block's size in x must be from 1 to 1024, not 2048"),
        ("check_warm", [X, -1], ValueError, "LaunchError: the grid's size in x must be from 0 to"),
        ("scratch", [-1, 2], ValueError, "an array cannot have the shape (-1, 2)"),
        ("scratch", [2**40, 2**40], MemoryError, "not enough memory for an array of shape (1099"),
        ("scratch", [2**28, 2**28], MemoryError, "not enough memory for an array of shape (2684"),
        ("cannot_run", [0], ValueError, "deadlock: each thread of a block of `misbehave`"),
        ("cannot_run", [10**5], ValueError, "with 260000 bytes of shared memory; the limit is"),
        ("fibonacci", [10**7], RuntimeError, "RecursionError: the recursion is too deep"),
        # TVM FFI has no class of its own for these.
        ("mix", [128, 0, 0, 0, 1], RuntimeError, "OverflowError: argument `a` of `mix` must fit"),
        ("mix", [0, -1, 0, 0, 1], RuntimeError, "must fit in uint16, and -1 does not"),
        ("mix", [0, 0, 2, 0, 1], RuntimeError, "must fit in bool, and 2 does not"),
        ("mix", [0, 0, 0, 0, 0], RuntimeError, "ZeroDivisionError: "),
        ("twice", [2**62], RuntimeError, "the result of `twice` is 9223372036854775808"),
    ],
)  # fmt: skip
def test_refusals(library, name, args, error, text):
    with pytest.raises(error) as caught:
        library[name](*args)
    assert text in str(caught.value)


def test_a_type_registered_with_tvm_is_kept(library, monkeypatch):
    monkeypatch.setitem(tvm_ffi.core.ERROR_NAME_TO_TYPE, "ZeroDivisionError", ZeroDivisionError)
    with pytest.raises(ZeroDivisionError):
        library.mix(0, 0, 0, 0, 0)


@pytest.mark.parametrize(
    ("args", "error", "text"),
    [
        ([F32], TypeError, "cannot call `total`: missing a required argument"),
        ([X, 2], TypeError, "argument `x` of `total` must be float32[::1], not float64[::1]"),
        ([F32[::2], 2], TypeError, "must be float32[::1], not float32[:]"),
        ([F32, 2.0], TypeError, "argument `threads` of `total` must be int64, not float"),
        ([F32, 2**63], OverflowError, "must fit in int64"),
    ],
)
def test_python_refuses_the_same(args, error, text):
    with pytest.raises(error) as caught:
        total(*args)
    assert text in str(caught.value)
