"""Faults that users have hit elsewhere. Each docstring names what goes wrong there."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lanewise as lw
from lanewise import cuda

pytestmark = pytest.mark.usefixtures("device")


def device_zeros(shape, dtype):
    return cuda.to_device(np.zeros(shape, dtype))


@cuda.jit
def double_1d(src, out):
    i = cuda.grid(1)
    if i < src.shape[0]:
        out[i] = src[i] * 2


@cuda.jit
def double_2d(src, out):
    r, c = cuda.grid(2)
    if r < src.shape[0] and c < src.shape[1]:
        out[r, c] = src[r, c] * 2


# Shapes and layouts


def test_zero_dim_array_keeps_its_shape():
    """An array of shape () turns into one of shape (1,)."""

    @cuda.jit
    def store(cell, value):
        cell[()] = value

    cell = cuda.device_array((), dtype=np.float64)
    assert cell.shape == ()
    assert cuda.device_array_like(np.array(3)).shape == ()
    store[1, 1](cell, -6.25)
    host = cell.copy_to_host()
    assert host.shape == ()
    assert host[()] == -6.25


def test_array_with_a_zero_extent_is_a_valid_argument():
    """A zero in the shape makes allocation or the launch fail."""

    @cuda.jit
    def describe(table, out):
        out[0] = table.shape[0]
        out[1] = table.shape[1]
        out[2] = table.size
        for r in range(table.shape[0]):
            out[3] += 1
            for c in range(table.shape[1]):
                out[4] += table[r, c]

    table = cuda.to_device(np.empty((3, 0), np.int32))
    out = device_zeros(5, np.int64)
    describe[1, 1](table, out)
    assert out.copy_to_host().tolist() == [3, 0, 0, 3, 0]
    assert table.copy_to_host().shape == (3, 0)


@pytest.mark.parametrize("cut", [np.s_[::-1], np.s_[30:3:-4], np.s_[2:9:-1]], ids=str)
def test_slice_with_negative_step(cut):
    """Slicing a device array backwards gives a wrong length and a wrong start."""
    host = np.arange(37, dtype=np.int32) ** 2
    view = cuda.to_device(host)[cut]
    assert view.shape == host[cut].shape
    out = device_zeros(view.shape, np.int32)
    double_1d[3, 16](view, out)
    assert_array_equal(out.copy_to_host(), host[cut] * 2)


def test_broadcast_rows_survive_the_transfer():
    """An array with a zero stride arrives with its elements shuffled."""
    host = np.broadcast_to(np.array([5.0, -1.0, 8.0, 2.5, 0.5]), (3, 5))
    src = cuda.to_device(host)
    assert_array_equal(src.copy_to_host(), host)
    out = device_zeros((3, 5), np.float64)
    double_2d[(1, 2), (4, 4)](src, out)
    assert_array_equal(out.copy_to_host(), host * 2)


def test_fortran_ordered_host_array_is_updated():
    """Writes to a column-major argument land in a temporary copy and are lost."""
    src = np.arange(35, dtype=np.float32).reshape(5, 7)
    out = np.zeros((5, 7), np.float32, order="F")
    double_2d[(2, 2), (4, 4)](src, out)
    assert_array_equal(out, src * 2)


def test_read_only_array_can_be_read():
    """A read-only input is refused although nothing writes to it."""
    host = np.frombuffer(bytes(range(21)), dtype=np.uint8)
    out = device_zeros(21, np.int32)
    double_1d[1, 32](cuda.to_device(host), out)
    assert out.copy_to_host().tolist() == list(range(0, 42, 2))


def test_read_only_array_is_never_written():
    """Compiled code writes straight through the read-only flag."""
    frozen = np.arange(9.0)
    frozen.flags.writeable = False
    with pytest.raises((TypeError, lw.CompileError)):
        double_1d[1, 16](np.ones(9), frozen)
    assert_array_equal(frozen, np.arange(9.0))


def test_field_of_a_packed_record_is_right_or_refused():
    """Vector code assumes that a stride is a multiple of the item size and reads garbage."""
    records = np.zeros(43, dtype=[("tag", "u1"), ("mass", "f4")])
    records["tag"] = 0xEE
    records["mass"] = np.arange(43) - 20.5
    out = device_zeros(43, np.float32)
    try:
        double_1d[2, 32](lw.asarray(records["mass"]), out)
    except TypeError:
        return
    assert_array_equal(out.copy_to_host(), records["mass"] * 2)


def test_byte_swapped_floats_are_right_or_refused():
    """Floats of the other byte order are read as native ones, without a word."""
    values = np.linspace(-3, 3, 25, dtype=np.float32)
    swapped = values.astype(values.dtype.newbyteorder())
    out = device_zeros(25, np.float32)
    try:
        double_1d[1, 32](cuda.to_device(swapped), out)
    except TypeError:
        return
    assert_array_equal(out.copy_to_host(), values * 2)


def test_one_array_passed_twice():
    """The optimiser assumes that arguments never alias and reuses a stale load."""

    @cuda.jit
    def bump(a, b, out):
        i = cuda.grid(1)
        before = b[i]
        a[i] = before + 10
        out[i] = b[i] - before

    x, y, out = (device_zeros(48, np.int64) for _ in range(3))
    bump[3, 16](x, y, out)
    assert out.copy_to_host().tolist() == [0] * 48
    bump[3, 16](y, y, out)
    assert out.copy_to_host().tolist() == [10] * 48


# Arithmetic


def test_integer_division_rounds_down():
    """// and % round toward zero when one operand is negative."""

    @cuda.jit
    def split(a, b, quot, rem):
        i = cuda.grid(1)
        quot[i] = a[i] // b[i]
        rem[i] = a[i] % b[i]

    pairs = [(a, b) for a in (-23, -12, -1, 0, 11, -(2**31)) for b in (-4, -1, 3, 8)]
    a, b = (cuda.to_device(np.array(column, np.int32)) for column in zip(*pairs))
    quot, rem = device_zeros(24, np.int64), device_zeros(24, np.int64)
    split[2, 12](a, b, quot, rem)
    assert quot.copy_to_host().tolist() == [a // b for a, b in pairs]
    assert rem.copy_to_host().tolist() == [a % b for a, b in pairs]


def test_integer_division_by_zero_gives_zero(run_script):
    """A zero divisor in compiled CPU code kills the process with a hardware trap."""
    printed = run_script("""
        @cuda.jit
        def divide(a, b, out):
            i = cuda.grid(1)
            out[i] = a[i] // b[i]

        out = np.full(5, 99, np.int64)
        divide[1, 5](np.array([9, 9, -9, 0, 14]), np.array([2, 0, 0, 0, -7]), out)
        print(*out)
    """)
    assert printed == ["4", "0", "0", "0", "-2"]


def test_right_shift_follows_the_sign_of_its_operand():
    """An unsigned value with its top bit set is shifted as if it were negative."""

    @cuda.jit
    def shift(src, count, out):
        i = cuda.grid(1)
        out[i] = src[i] >> count[i]

    counts = [1, 5, 15, 0]
    for dtype, values in [
        (np.uint16, [0x8000, 0xFEDC, 0xFFFF, 0x9001]),
        (np.uint64, [2**63, 2**64 - 1, 2**63 + 2**20, 7]),
        (np.int16, [-2, -3000, -1, -77]),
    ]:
        out = np.zeros(4, dtype)
        shift[1, 4](np.array(values, dtype), np.array(counts, dtype), out)
        assert out.tolist() == [v >> c for v, c in zip(values, counts)]


def test_thread_index_beyond_32_bits(run_script):
    """The global thread index is computed in 32 bits and goes negative in a large grid."""
    printed = run_script("""
        @cuda.jit
        def last_block(out):
            if cuda.blockIdx.x == cuda.gridDim.x - 1 and cuda.threadIdx.x == 5:
                out[0] = cuda.grid(1)
                out[1] = cuda.gridsize(1)

        out = np.zeros(2, np.int64)
        last_block[2**21 + 1, 1024](out)
        print(*out)
    """)
    assert printed == [str(2**31 + 5), str(2**31 + 1024)]


@pytest.mark.parametrize(
    "left, right", [("u2", "u2"), ("i4", "u4"), ("i1", "u1"), ("u4", "i8"), ("u8", "u8")]
)
def test_comparison_respects_signedness(left, right):
    """Integers are compared by bit pattern, so large unsigned or negative values misorder."""

    @cuda.jit
    def less(a, b, out):
        r, c = cuda.grid(2)
        out[r, c] = a[r] < b[c]

    def edges(dtype):
        info = np.iinfo(dtype)
        return [info.min, info.min // 2 + 1, 6, info.max // 2 + 1, info.max]

    out = np.zeros((5, 5), np.bool_)
    less[(1, 1), (5, 5)](np.array(edges(left), left), np.array(edges(right), right), out)
    assert out.tolist() == [[a < b for b in edges(right)] for a in edges(left)]


def test_running_max_and_min_skip_nan():
    """max(number, nan) and min(number, nan) give NaN and poison a running extreme."""

    @cuda.jit
    def extremes(table, low, high):
        r = cuda.grid(1)
        lo = table[r, 0]
        hi = table[r, 0]
        for c in range(1, table.shape[1]):
            lo = min(lo, table[r, c])
            hi = max(hi, table[r, c])
        low[r] = lo
        high[r] = hi

    table = np.random.default_rng(1).normal(size=(10, 6)).astype(np.float32)
    table[np.arange(10), 1 + np.arange(10) % 5] = np.nan
    low, high = np.zeros(10, np.float32), np.zeros(10, np.float32)
    extremes[1, 10](table, low, high)
    assert_array_equal(low, np.nanmin(table, axis=1))
    assert_array_equal(high, np.nanmax(table, axis=1))


def test_atomic_max_with_nan_and_negative_values():
    """A float atomic max mishandles NaN; it must keep the cell when either side is NaN."""

    @cuda.jit
    def highest(values, cells):
        i = cuda.grid(1)
        cuda.atomic.max(cells, 0, values[i])
        cuda.atomic.max(cells, 1, values[i])

    values = -np.random.default_rng(2).uniform(1, 50, 60)
    values[::7] = np.nan
    cells = np.array([-np.inf, np.nan])
    highest[3, 20](values, cells)
    assert_array_equal(cells, [np.nanmax(values), np.nan])


def test_casts_between_floats_and_unsigned_integers():
    """Conversions use the signed instruction, so the upper half of the range is wrong."""

    @cuda.jit
    def convert(src, out):
        i = cuda.grid(1)
        out[i] = src[i]

    for source, target, values in [
        (np.float64, np.uint32, [0.9, 2.0**31 + 0.5, 4.1e9]),
        (np.float64, np.uint64, [7.99, 2.0**63, 1.5 * 2.0**63]),
        (np.uint8, np.float32, [127, 128, 251]),
        (np.uint64, np.float64, [3, 2**63, 2**64 - 2048]),
    ]:
        out = np.zeros(3, target)
        convert[1, 3](np.array(values, source), out)
        assert out.tolist() == [int(v) for v in values]


def test_float_given_to_an_integer_device_function_is_not_cut_silently():
    """A float is truncated to fit an integer signature with neither an error nor a warning."""
    out = np.array([4.75])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")

        @cuda.jit("int64(int64)", device=True)
        def times_ten(x):
            return x * 10

        @cuda.jit
        def apply(out):
            out[0] = times_ten(out[0])

        try:
            apply[1, 1](out)
        except lw.CompileError:
            return
    assert out[0] == 40
    assert any("int64" in str(w.message) for w in caught)


def test_device_function_picks_the_lossless_signature():
    """The first signature that can be forced to fit is used, and the fraction is lost."""

    @cuda.jit(["int32(int32)", "float64(float64)"], device=True)
    def triple(x):
        return x * 3

    @cuda.jit
    def apply(whole, real, out):
        i = cuda.grid(1)
        out[i] = triple(whole[i]) + triple(real[i])

    whole, real = np.arange(6, dtype=np.int32), np.arange(6) * 0.25 - 0.625
    out = np.zeros(6)
    apply[1, 6](whole, real, out)
    assert_array_equal(out, whole * 3 + real * 3)


# Barriers, warps and shared memory


@pytest.mark.usefixtures("every_bounds_mode")
def test_barrier_after_surplus_threads_have_returned():
    """After an early return the remaining threads hang at the barrier or slip through it."""

    @cuda.jit
    def mirror_blocks(src, out):
        tile = cuda.shared.array(32, np.int64)
        t = cuda.threadIdx.x
        base = cuda.blockIdx.x * 32
        live = min(32, src.size - base)
        if t >= live:
            return
        tile[t] = src[base + t]
        cuda.syncthreads()
        out[base + t] = tile[live - 1 - t]

    src = np.arange(75, dtype=np.int64) * 3 + 1
    out = np.zeros_like(src)
    mirror_blocks[3, 32](src, out)
    assert_array_equal(out, np.concatenate([src[s : s + 32][::-1] for s in (0, 32, 64)]))


@pytest.mark.usefixtures("every_bounds_mode")
def test_barrier_in_the_one_iteration_that_all_threads_share():
    """A barrier inside a loop whose length differs between threads is miscompiled."""

    @cuda.jit
    def gather(src, out):
        tile = cuda.shared.array(24, np.int64)
        t = cuda.threadIdx.x
        total = 0
        for k in range(1 + t % 4):
            if k == 0:
                tile[t] = src[t]
                cuda.syncthreads()
            total += tile[(t + k + 1) % 24]
        out[t] = total

    src = np.random.default_rng(3).integers(1, 1000, 24)
    out = np.zeros_like(src)
    gather[1, 24](src, out)
    want = [sum(src[(t + k + 1) % 24] for k in range(1 + t % 4)) for t in range(24)]
    assert_array_equal(out, want)


@pytest.mark.usefixtures("every_bounds_mode")
def test_barriers_around_conditionals_in_a_loop_with_break():
    """Conditionals between two barriers of a loop that ends in a break give wrong values."""

    @cuda.jit
    def erode(row, rounds):
        t = cuda.threadIdx.x
        done = 0
        while True:
            best = row[t]
            if t > 0 and row[t - 1] < best:
                best = row[t - 1]
            if t < row.size - 1 and row[t + 1] < best:
                best = row[t + 1]
            cuda.syncthreads()
            row[t] = best + 1
            done += 1
            if done == rounds:
                break
            cuda.syncthreads()

    row = np.random.default_rng(4).integers(0, 500, 41)
    want = [row[max(t - 3, 0) : t + 4].min() + 3 for t in range(41)]
    erode[1, 41](row, 3)
    assert_array_equal(row, want)


def test_ballot_in_a_partial_warp():
    """A ballot returns wrong bits, all the more when the last warp of a block is short."""

    @cuda.jit
    def vote(flags, out):
        i = cuda.grid(1)
        members = 0xFFFFFFFF if cuda.threadIdx.x < 32 else 0x7FF
        out[i] = cuda.ballot_sync(members, flags[i] != 0)

    flags = (np.arange(86) % 3 != 1).astype(np.int32)
    out = np.zeros(86, np.uint32)
    vote[2, 43](flags, out)
    for start, stop in [(0, 32), (32, 43), (43, 75), (75, 86)]:
        bits = sum(int(f) << lane for lane, f in enumerate(flags[start:stop]))
        assert out[start:stop].tolist() == [bits] * (stop - start)


def test_slices_of_dynamic_shared_memory_are_disjoint():
    """Every slice of the dynamic shared array starts at offset zero."""

    @cuda.jit
    def two_halves(out):
        pool = cuda.shared.array(0, np.int32)
        t = cuda.threadIdx.x
        n = cuda.blockDim.x
        front = pool[:n]
        back = pool[n:]
        front[t] = t
        back[t] = 1000 * t
        cuda.syncthreads()
        out[t] = front[n - 1 - t] + back[(t + 1) % n]

    for n in (6, 35):
        out = np.zeros(n, np.int32)
        two_halves[1, n, 0, 8 * n](out)
        assert out.tolist() == [n - 1 - t + 1000 * ((t + 1) % n) for t in range(n)]


def test_a_loops_last_store_is_not_dead_when_the_cell_is_overwritten_after_it(device):
    @cuda.jit
    def powers(x, scratch, out):
        i = cuda.grid(1)
        scratch[i] = 1
        for k in range(out.shape[1]):
            out[i, k] = scratch[i]
            scratch[i] *= x[i]
        scratch[i] = 0

    x, out = np.arange(8.0), np.zeros((8, 4))
    powers[1, 8](x, np.empty(8), out)
    assert np.array_equal(out, x[:, None] ** np.arange(4))
