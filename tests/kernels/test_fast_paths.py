"""Kernels of the shapes that the CPU back end treats specially, at the edges of each treatment."""

import numpy as np
import pytest
from passes.harness import written

import lanewise as lw
from lanewise import cuda

pytestmark = [pytest.mark.usefixtures("device"), pytest.mark.slow_on_drivers]


def tiled_product(rows, columns, depth, start):
    @cuda.jit
    def kernel(a, b, turns, out):
        left = cuda.shared.array((rows, depth), a.dtype)
        right = cuda.shared.array((depth, columns), a.dtype)
        x, y = cuda.grid(2)
        tx, ty = cuda.threadIdx.x, cuda.threadIdx.y
        total = start
        for first in range(0, a.shape[1], depth):
            for k in range(tx, depth, columns):
                left[ty, k] = a[y, first + k]
            for k in range(ty, depth, rows):
                right[k, tx] = b[first + k, x]
            cuda.syncthreads()
            for k in range(min(turns, depth)):
                total += left[ty, k] * right[k, tx]
            cuda.syncthreads()
        out[y, x] = total

    return kernel


@pytest.mark.parametrize(
    "rows, columns, start",
    [(16, 16, np.float32(0)), (6, 16, np.float32(0)), (7, 8, np.float32(0)), (8, 20, 0.0)],
)
def test_rows_that_share_a_tile(rows, columns, start):
    rng = np.random.default_rng(0)
    a, b = (
        rng.integers(-9, 9, shape).astype("f4") for shape in [(2 * rows, 24), (24, 3 * columns)]
    )
    out = np.zeros((2 * rows, 3 * columns), "f4")
    tiled_product(rows, columns, 8, start)[(3, 2), (columns, rows)](a, b, 8, out)
    np.testing.assert_array_equal(out, a @ b)


@pytest.mark.cpu_only("it is about the CPU's passes")
def test_rows_that_share_a_tile_run_together(monkeypatch, capfd):
    monkeypatch.setenv("LANEWISE_DUMP", "optimised")
    a = np.ones((16, 16), "f4")
    tiled_product(16, 16, 16, np.float32(0))[(1, 1), (16, 16)](a, a, 16, a.copy())
    assert "rows at once" in capfd.readouterr().err


def test_a_stray_index_in_a_later_row_names_its_thread():
    @cuda.jit
    def kernel(shift, out):
        tile = cuda.shared.array((8, 16), lw.float32)
        tx, ty = cuda.threadIdx.x, cuda.threadIdx.y
        tile[ty, tx] = 1
        cuda.syncthreads()
        for k in range(8):
            out[ty, tx] += tile[ty + shift, k] * tile[k, tx]

    with pytest.raises(IndexError, match=r"thread \(\d+, 7, 0\)"):
        kernel[1, (16, 8)](1, np.zeros((8, 16), "f4"))


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "f8"])
def test_every_nth_element(dtype):
    @cuda.jit
    def kernel(a, out):
        i = cuda.grid(1)
        if i < out.shape[1]:
            for step in range(2, 6):
                out[step - 2, i] = a[step * i + 1]

    a, out = np.arange(1000).astype(dtype), np.zeros((4, 150), dtype)
    kernel[2, 128](a, out)
    np.testing.assert_array_equal(out, [a[1::step][:150] for step in range(2, 6)])


@pytest.mark.parametrize("dtype", ["i4", "u4", "i8", "u8"])
def test_division_of_small_and_large_numbers(dtype):
    @cuda.jit
    def kernel(x, y, quotients, rests):
        i = cuda.grid(1)
        quotients[i], rests[i] = x[i] // y[i], x[i] % y[i]

    edges = [1, 3, 2**31 - 2, 2**31 - 1, 2**31, 2**32 - 1, 2**32, 2**53 + 1, 2**63 - 1, 2**64 - 1]
    limits = np.iinfo(dtype)
    values = [n for edge in edges for n in (edge, -edge - 1) if limits.min <= n <= limits.max]
    # Whole gangs of one pair, so that each pair decides its own path.
    x, y = (np.repeat(grid, 32) for grid in np.meshgrid(*[np.array(values, dtype)] * 2))
    quotients, rests = np.zeros_like(x), np.zeros_like(x)
    kernel[x.size // 32, 32](x, y, quotients, rests)
    np.testing.assert_array_equal([quotients, rests], np.divmod(x, y))


def test_a_transpose_with_ragged_edges():
    @cuda.jit
    def kernel(a, out):
        x, y = cuda.grid(2)
        if y < out.shape[0] and x < out.shape[1]:
            out[y, x] = a[x, y]

    a, out = np.arange(37.0 * 50).reshape(37, 50), np.zeros((50, 37))
    kernel[(3, 4), (16, 16)](a, out)
    np.testing.assert_array_equal(out, a.T)


def test_a_counter_that_starts_near_the_largest_integer_wraps():
    @cuda.jit
    def kernel(starts, out):
        i = cuda.grid(1)
        count = starts[i]
        while count > 0:
            count += 1
        out[i] = count

    out = np.zeros(8, np.int64)
    kernel[1, 8](2**63 - 1 - np.arange(8), out)
    assert (out == -(2**63)).all()


def test_guards_and_checks_change_at_the_right_thread():
    def work(i, a, low, high, ahead, behind, out):
        if low < i <= high:
            out[i] = a[i + ahead] + a[i - behind]
            if i >= 3 and not high - 32 < i:
                out[i] += 1000

    body = cuda.jit(work, device=True)

    @cuda.jit
    def kernel(a, low, high, ahead, behind, out):
        body(cuda.grid(1), a, low, high, ahead, behind, out)

    rng, raised = np.random.default_rng(0), 0
    for _ in range(300):
        # Near multiples of 32, so that each edge falls on both sides of a gang's.
        size, low, high, ahead, behind = (
            32 * rng.integers([4, -1, 2, -1, -1], [8, 2, 7, 2, 2]) + rng.integers(-2, 3, 5)
        ).tolist()
        args = np.arange(size), low, high, ahead, behind
        out, expected = np.zeros((2, 256), np.int64)
        try:
            for i in range(200):
                work(i, *args, expected)
        except IndexError:
            raised += 1
            with pytest.raises(IndexError):
                kernel[2, 100](*args, out)
        else:
            kernel[2, 100](*args, out)
            np.testing.assert_array_equal(out, expected)
    assert 30 < raised < 270


@pytest.mark.parametrize(
    "first",
    [
        "for k in range(n): total += weights[i] if x[k] > i else 0; turns += 1",
        "while x[turns] < n: total += weights[i * i % 64] if x[turns] > i else 0; turns += 2",
        "for k in range(n): total += x[k + weights[i] - 4]; turns = k",
    ],
)
@pytest.mark.parametrize("span", ["turns", "turns, n + 3"])
def test_a_loop_may_be_bounded_by_one_whose_lanes_take_different_copies(first, span):
    function = written(f"""
        def kernel(i, x, weights, n):
            total = turns = 0
            {first}
            for k in range({span}):
                total += x[k]
            return total
    """)
    body = cuda.jit(function, device=True)

    @cuda.jit
    def kernel(x, weights, n, out):
        out[cuda.grid(1)] = body(cuda.grid(1), x, weights, n)

    args, out = (np.arange(80), np.arange(64) * 5 % 9, 25), np.zeros(64, np.int64)
    kernel[2, 32](*args, out)
    assert out.tolist() == [function(i, *args) for i in range(64)]
