"""Shared and local arrays whose shapes come from the launch."""

import inspect
import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lanewise as lw
from lanewise import cuda, sycl


def compilations(kernel):
    return sum(map(len, kernel._variants.executables.values()))


def place_of(function, text):
    lines, first = inspect.getsourcelines(getattr(function, "py_func", function))
    (number,) = (n for n, line in enumerate(lines, first) if text in line)
    return f"line {number},"


def fibonacci(n, unrelated, out):
    terms = cuda.local.array(n, np.int64)
    terms[0] = terms[1] = 1
    for j in range(2, n):
        terms[j] = terms[j - 1] + terms[j - 2]
    out[0], out[1] = terms[-1], terms.size + unrelated


def mirror(values):
    tile = cuda.shared.array(cuda.blockDim.x, np.int64)
    t, i = cuda.threadIdx.x, cuda.grid(1)
    tile[t] = values[i]
    cuda.syncthreads()
    values[i] = tile[tile.size - 1 - t]


def test_only_the_values_that_matter_make_variants(device, monkeypatch):
    kernel, out = cuda.jit(fibonacci), lw.zeros(2, np.int64)
    for turn in range(3):
        for n, want in [(6, 8), (12, 144)]:
            kernel[1, 1](n, turn, out)
            assert out.tolist() == [want, n + turn]
        monkeypatch.setattr(kernel._variants, "executable", None)  # Leaves the fast paths.
    assert compilations(kernel) == 2


def test_shared_array_sized_by_the_block(device, monkeypatch):
    monkeypatch.setattr("lanewise.runtime.launch.translation.MAX_EXACT_SHAPES", 2)
    kernel = cuda.jit(mirror)
    for block in (3, 6, 3, 4, 5, 7):
        values = np.arange(2 * block)
        kernel[2, block](values)
        assert_array_equal(values, np.arange(2 * block).reshape(2, block)[:, ::-1].ravel())
    assert compilations(kernel) == 3


@cuda.jit(device=True)
def power_of_two_from(n):
    size = 1
    while size < n:
        size *= 2
    return size


@cuda.jit(device=True)
def numbered(shape):
    array = cuda.local.array(shape, np.int32)
    for n in range(array.size):
        array.flat[n] = n
    return array


@pytest.mark.parametrize("bounds", ["raise", "skip"])
def test_shapes_come_through_arithmetic_branches_loops_and_calls(device, bounds):
    @cuda.jit(bounds=bounds)
    def measure(table, pair, out):
        i = cuda.grid(1)
        if i >= out.shape[0]:
            return
        rows, columns = table.shape
        for _ in range(i, 4, cuda.gridsize(1)):
            first, second = numbered(table.shape), numbered((2, len(table) + 1))
            out[i, 0], out[i, 1] = first[rows - 1, columns - 1], second[1, 0]
        out[i, 2] = cuda.local.array(power_of_two_from(table.size), np.int8).size
        out[i, 3] = cuda.shared.array((cuda.gridDim.x, pair[1] // 2), np.int8).size
        out[i, 4] = cuda.local.array(min(pair[0].size, 4) if rows > 2 else 9, np.int8).size
        out[i, 5] = cuda.local.array(2 ** int(np.ceil(math.log2(columns))), np.int8).size
        out[i, 6] = cuda.local.array(
            table[i if bounds == "raise" else 0].size + table[1:].shape[0], np.int8
        ).size
        out[i, 7] = cuda.local.array(
            numbered(3).size + cuda.shared.array(0, np.int8).size, "i1"
        ).size

    for shape, blocks, want in [
        ((3, 5), 2, [14, 4, 16, 6, 4, 8, 7, 11]),
        ((2, 2), 3, [3, 3, 4, 9, 9, 2, 3, 11]),
    ]:
        out = np.zeros((2, 8), np.int64)
        measure[blocks, 2, 0, 8](np.zeros(shape), (np.zeros(6), np.uint8(7)), out)
        assert out.tolist() == [want, want]


def test_fast_path_tells_grids_and_shapes_apart(monkeypatch):
    @cuda.jit
    def sizes(table, out):
        out[0] = cuda.local.array((cuda.gridDim.y, table.shape[1]), np.int8).size

    out = np.zeros(1, np.int64)
    for rows in (1, 7):
        for blocks, columns in [(2, 3), (2, 4), (5, 4)]:
            sizes[(rows, blocks), 1](np.zeros((rows + 1, columns)), out)
            assert out[0] == blocks * columns
        monkeypatch.setattr(sizes, "_launch", None)


def test_any_number_of_shapes_needs_few_compilations(device, monkeypatch):
    monkeypatch.setattr("lanewise.runtime.launch.translation.MAX_EXACT_SHAPES", 2)

    @cuda.jit
    def transpose(table, out):
        tile = cuda.shared.array(table.shape, np.int32)
        own = cuda.local.array(table.shape[1], np.int32)
        for r in range(cuda.threadIdx.x, table.shape[0], 2):
            own[:] = table[r]
            tile[r] = own
        cuda.syncthreads()
        for c in range(cuda.threadIdx.x, tile.shape[1], 2):
            out[c] = tile[:, c]

    for n in [*range(2, 60), 2, 30]:
        table = np.arange(n * (n % 5 + 2), dtype=np.int32).reshape(n, -1)
        out = np.zeros(table.shape[::-1], np.int32)
        transpose[1, 2](table, out)
        assert_array_equal(out, table.T)
    assert compilations(transpose) <= 5


def test_a_roomy_variant_stays_within_the_limit(monkeypatch):
    monkeypatch.setattr("lanewise.runtime.launch.translation.MAX_EXACT_SHAPES", 0)

    @cuda.jit
    def ends(n, out):
        first, second = cuda.shared.array(n, np.int8), cuda.shared.array(n + 1, np.int8)
        first[:], second[:] = 1, 2
        out[0] = first.sum() + second.sum()

    out = np.zeros(1, np.int64)
    for n, dynamic in [(70_000, 0), (100_000, 0), (70_000, 90_000), (116_223, 0)]:
        ends[1, 1, 0, dynamic](n, out)
        assert out[0] == 3 * n + 2
    with pytest.raises(lw.LaunchError, match="232449 bytes of shared memory; the limit is 232448"):
        ends[1, 1](116_224, out)


def test_bad_sizes_are_errors_where_they_are_reached(device):
    @cuda.jit
    def declare(kind, n, out):
        if kind == 0:
            out[0] = cuda.local.array((2, n), np.int32).size
        elif kind == 1:
            out[0] = cuda.shared.array(n, np.int32).size

    out = np.ones(1, np.int64)
    for kind, n, reason in [
        (0, -3, r"\(2, -3\) of this local array has a negative extent"),
        (1, -1, r"\(-1,\) of this shared array has a negative extent"),
        (1, 0, "only a constant 0 means the launch's dynamic"),
        (0, 2**62, "the limit is 524288"),
        (1, 2**62, "the limit is 232448"),
    ]:
        with pytest.raises(lw.LaunchError, match=reason) as caught:
            declare[1, 1, 0, 64](kind, n, out)
            cuda.synchronize()
        assert place_of(declare, ["local", "shared"][kind]) in str(caught.value)
    declare[1, 1](2, -3, out)
    declare[1, 1](0, 0, out)
    assert out[0] == 0


def test_shapes_that_the_host_cannot_know_are_refused():
    def by_thread(x):
        x[0] = cuda.local.array(cuda.threadIdx.x + 1, np.int8).size

    def by_block(x):
        x[0] = cuda.shared.array(4 if cuda.blockIdx.x else x.size, np.int8).size

    def by_memory(x):
        x[0] = cuda.local.array(x[0], np.int8).size

    def by_turn(x):
        for n in range(x.size):
            x[0] = cuda.local.array(n, np.int8).size

    def by_float(x):
        x[0] = cuda.local.array(x.size / 2, np.int8).size

    @cuda.jit(device=True)
    def recursive(n):
        return cuda.local.array(n, np.int8).size + recursive(n - 1) if n else 0

    for function, reason in [
        (by_thread, "may differ between threads"),
        (by_block, "may differ between threads"),
        (by_memory, "contents of memory"),
        (by_turn, "one turn of a loop"),
        (by_float, "made of integers"),
        (recursive, "recursive function"),
    ]:
        kernel = cuda.jit(
            (lambda x: x.fill(recursive(x.size))) if function is recursive else function
        )
        with pytest.raises(lw.CompileError, match=reason) as caught:
            kernel[1, 1](np.ones(4, np.int64))
        assert place_of(function, ".array(") in str(caught.value)


def test_private_array_sized_by_an_argument(device):
    @sycl.kernel
    def reverse_rows(item, table):
        row = table[item.get_id(0)]
        copy = sycl.PrivateArray(row.shape, np.float32, fill_zeros=True)
        for n in range(row.size):
            copy[n] += row[-1 - n]
        row[:] = copy

    for width in (3, 5):
        table = np.arange(2 * width, dtype=np.float32).reshape(2, width)
        want = table[:, ::-1].copy()
        sycl.call_kernel(reverse_rows, sycl.Range(2), table)
        assert_array_equal(table, want)


def test_signatures_pickles_explain_and_the_disk_cache(monkeypatch):
    kernel, out = cuda.jit("void(int32, int64, int64[::1])")(fibonacci), np.zeros(2, np.int64)
    for n, want in [(6, 8), (7, 13)] * 2:
        kernel[1, 1](n, 0, out)
        assert out[0] == want
    assert "fibonacci" in str(kernel.explain(6, 0, out))
    monkeypatch.setattr("lanewise.backends.cpu.llvm.toolchain.to_object", None)
    pickle.loads(pickle.dumps(kernel))[1, 1](6, 0, out)
    assert out[0] == 8


def test_sanitizer_knows_the_shape():
    @cuda.jit
    def racy(out):
        tile = cuda.shared.array((2, cuda.blockDim.x), np.int64)
        t = cuda.threadIdx.x
        tile[1, t] = t
        out[t] = tile[1, -1]

    with lw.sanitize():
        cuda.jit(mirror)[1, 4](np.arange(4))
        with pytest.raises(lw.SanitizerError, match=r"tile\[1, 4\]"):
            racy[1, 5](np.arange(5))


def test_code_that_is_made_ahead_knows_at_most_the_block(tmp_path):
    by_block, by_argument = cuda.jit(mirror), cuda.jit(fibonacci)

    @lw.entry("void(int64[::1])")
    def mirrored(values):
        by_block[values.size // 3, 3](values)

    @lw.entry("void(int64[::1])")
    def counted(out):
        by_argument[1, 1](out.size, 0, out)

    with pytest.raises(lw.CompileError, match="comes from the launch") as caught:
        lw.export(tmp_path / "librefused.so", counted, cpu="native")
    assert place_of(fibonacci, "local.array") in str(caught.value)
    with pytest.raises(lw.CompileError, match="outside a launch from Python, the shape"):
        cuda.compile_ptx(mirror, "void(int64[::1])")
    lw.export(tmp_path / "libmirror.so", mirrored, cpu="native")
    values = np.arange(6)
    pytest.importorskip("tvm_ffi").load_module(str(tmp_path / "libmirror.so")).mirrored(values)
    assert values.tolist() == [2, 1, 0, 5, 4, 3]


def test_the_shared_memory_that_launches_took_is_reported():
    kernel = cuda.jit("void(int64[::1])")(mirror)
    kernel[1, 6](np.arange(6))
    assert kernel.get_shared_mem_per_block() == 48
