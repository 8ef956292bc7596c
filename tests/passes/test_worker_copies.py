"""Workers make scattered atomic updates in copies of the array, and nobody can tell."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lanewise as lw
from lanewise import cuda
from lanewise.backends.cpu.device import CpuDevice, Overrides
from lanewise.backends.cpu.lowering import lower
from lanewise.backends.cpu.planning.copies import array_arguments, find_runs
from lanewise.backends.cpu.planning.privatisation import privatised
from lanewise.ir.walk import used_in
from lanewise.passes.catalogue import Pass
from passes.harness import AVX2, assumed, lowered, optimisation, translated, written

CELLS, UPDATES = 8192, 1 << 18
INDICES = np.random.default_rng(0).integers(0, CELLS, UPDATES)


@pytest.fixture(autouse=True)
def on_the_cpu():
    with lw.use_device("cpu"):
        yield


@pytest.mark.parametrize(
    "lines, shape",
    [
        ("i = cuda.grid(1)\n    cuda.atomic.add(out, i % 8192, 1)", CELLS),
        ("for k in range(64): cuda.atomic.sub(out, (k, cuda.grid(1) % 128), -1)", (64, 128)),
    ],
)
@optimisation(Pass.WORKER_COPIES)
def test_updates_are_summed_before_they_meet_the_array(lines, shape):
    out = np.full(shape, 2**24, np.float32)  # Adding 1 to this does nothing.
    kernel = written(f"def kernel(out):\n    {lines}")
    cuda.jit(kernel, cache=False)[UPDATES // 256, 256](out)
    assert out.min() > 2**24


@pytest.mark.parametrize(
    "line, copied",
    [
        ("cuda.atomic.sub(a, i * i, 2)", 1),
        ("cuda.atomic.max(b, i * i, a.size)", 2),
        ("cuda.atomic.max(b, 0, i)", 1),
        ("cuda.atomic.max(a, i, 2)", 0),
        ("b[i] = a[i]", 0),
        ("b[i] = cuda.atomic.add(a, i, 1)", 0),
        ("cuda.threadfence()", 0),
    ],
)
def test_only_arrays_that_no_thread_looks_at_are_copied(line, copied):
    source = f"def kernel(a, b):\n  i = cuda.grid(1)\n  cuda.atomic.add(a, i % 5, 1)\n  {line}"
    function, _ = lowered(written(source), INDICES, INDICES)
    assert sum(bool(array.reduction) for array in array_arguments(function)) == copied


@pytest.mark.parametrize(
    "places, lengths",
    [
        (["(j, i)", "(j, i + 1)", "(j + 1, i)", "(j + 1, i + 1)"], [2, 2]),
        (["(j, (i + 1) % n)", "(i, 0)", "(j, i % n)"], [2]),
        (["(i, 3)", "(i, 1)", "(i, 2)", "(i, 0)", "(i, 4)"], [4]),
        (["(i, 2)", "(i, 0)", "(i, 1)"], [3]),
        (["(j, i)", "(j, i + 2)", "(j, i)"], []),
    ],
)
def test_updates_of_neighbouring_cells_are_made_as_one(places, lengths):
    lines = ["i, j = keys[cuda.grid(1)], keys[cuda.grid(1) + 1]"]
    lines += [f"cuda.atomic.sub(mesh, {place}, 2)" for place in places]
    kernel = written("\n  ".join(["def kernel(keys, n, mesh):", *lines]))
    keys, mesh = INDICES[: 1 << 16] % 40, np.full((43, 43), -0.0)
    function, plan = lowered(kernel, keys, 40, mesh)
    runs = find_runs(function, plan, array_arguments(function))
    assert [len(run.atomics) for run in runs] == lengths

    text = CpuDevice(Overrides(AVX2))._llvm_ir(translated(kernel, keys, 40, mesh), assumed((64,)))
    single_updates = text.partition("@entry(")[2].count("fadd double")
    assert (single_updates == 0) == (sum(lengths) == len(places))

    cuda.jit(kernel)[255, 255](keys, 40, mesh)
    expected, indices = np.full_like(mesh, -0.0), {"i": keys[:65025], "j": keys[1:65026], "n": 40}
    for place in places:
        np.subtract.at(expected, eval(place, indices), 2)
    assert mesh.tobytes() == expected.tobytes()


@pytest.mark.parametrize("count, dtype", [(2, "f4"), (3, "f4"), (4, "f8"), (3, "i8")])
def test_neighbouring_cells_that_all_lanes_update_get_their_own_totals(count, dtype):
    lines = [f"if i % 7: cuda.atomic.add(out, (k, {n}), i % {n + 2})" for n in range(count)]
    body = "; ".join([lines[0], *(line.partition(": ")[2] for line in lines[1:])])
    source = f"def kernel(out):\n  i = cuda.grid(1)\n  for k in range(len(out)):\n    {body}"
    out, threads = np.zeros((50, 4), dtype), np.flatnonzero(np.arange(20_000) % 7)
    cuda.jit(written(source))[200, 100](out)
    assert (out == [(threads % (n + 2)).sum() * (n < count) for n in range(4)]).all()


@cuda.jit
def reduce_by_key(keys, values, sums, least, most, bits):
    for i in range(cuda.grid(1), keys.size, cuda.gridsize(1)):
        cuda.atomic.add(sums, keys[i], values[i])
        cuda.atomic.min(least, keys[i], values[i])
        cuda.atomic.nanmax(most, keys[i], values[i])
        cuda.atomic.xor(bits, keys[i], i)


def test_signed_zeros_nans_and_the_gaps_of_views_survive():
    values = np.random.default_rng(1).integers(-9, 9, UPDATES).astype(np.float32)
    values[INDICES == 0], values[INDICES == 1] = -0.0, np.nan
    words = np.full((CELLS, 4), 0x7F800001, np.uint32)  # Arithmetic would change this NaN.
    sums, least, most = words.view(np.float32)[::-1, 1], *np.zeros((2, CELLS))
    sums[:], least[2], most[2] = -0.0, np.nan, np.nan
    arrays = [sums, least, most, np.zeros(CELLS, np.int64)]
    expected = [array.copy() for array in arrays]
    reduce_by_key[64, 256](INDICES, values, *arrays)
    operations = np.add, np.fmin, np.fmax, np.bitwise_xor
    for operation, array, operands in zip(
        operations, expected, [values, values, values, np.arange(UPDATES)], strict=True
    ):
        operation.at(array, INDICES, operands)
    expected[1][2] = np.nan
    for found, wanted in zip(arrays, expected, strict=True):
        np.testing.assert_array_equal(found, wanted)
    assert np.signbit(sums[0]) and (words[:, [0, 2, 3]] == 0x7F800001).all()


@cuda.jit
def count_and_look(counts, view, seen):
    i = cuda.grid(1)
    for _ in range(8):
        cuda.atomic.add(counts, i, 1)
    seen[i] = view[i]


def test_a_thread_sees_its_updates_through_another_argument():
    counts, seen = np.zeros((2, 1 << 16), np.int32)
    count_and_look[256, 256](counts, counts[:], seen)
    assert (seen == 8).all()


@cuda.jit
def count(keys, counts):
    cuda.atomic.add(counts, keys[cuda.grid(1)], 1)


def test_launches_that_run_at_once_lose_no_update():
    counts = np.zeros(CELLS, np.int32)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: count[UPDATES // 256, 256](INDICES, counts), range(40)))
    np.testing.assert_array_equal(counts, 40 * np.bincount(INDICES))


def test_a_launch_that_fails_half_way_leaves_nothing_for_the_next():
    keys, counts = INDICES.copy(), np.zeros(CELLS, np.int32)
    keys[UPDATES // 3] = CELLS
    with pytest.raises(IndexError):
        count[UPDATES // 256, 256](keys, counts)
    assert counts.any() and (counts <= np.bincount(INDICES)).all()
    counts[:] = 0
    count[UPDATES // 256, 256](INDICES, counts)
    np.testing.assert_array_equal(counts, np.bincount(INDICES))


def test_the_mask_outlives_the_call_that_updates_a_table():
    def kernel(counts, out):
        total = first = cuda.grid(1)
        for i in range(first, counts.size, 128):
            total = total * 3 + counts[i]
            cuda.atomic.add(counts, i, 1)
        out[first] = total

    counts, out = np.arange(174, dtype=np.int32), np.zeros(128, np.int64)
    cuda.jit(kernel)[2, 64](counts, out)
    assert out.tolist() == [13 * i + 128 if i < 46 else 4 * i for i in range(128)]
    assert counts.tolist() == list(range(1, 175))


@cuda.jit
def add_ones(keys, sums):
    cuda.atomic.add(sums, keys[cuda.grid(1)], 1)


@pytest.mark.parametrize("cells, is_copied", [(CELLS, True), (1 << 22, False)])
def test_a_copy_is_made_only_if_the_updates_repay_it(cells, is_copied):
    """The keys are too many for a table, so without a copy most ones meet a cell singly."""
    keys = np.arange(1 << 19) % CELLS
    sums = np.full(cells, 2**24, np.float32)
    add_ones[keys.size // 256, 256](keys, sums)
    assert (sums[:CELLS].mean(dtype=float) > 2**24 + 8) == is_copied


@pytest.mark.parametrize(
    "line, is_put_off",
    [
        ("b[i] += k", True),
        ("cuda.atomic.max(b, 0, k)", True),
        ("b[i] += total[0]", False),
        ("b[i] = cuda.atomic.inc(b, 0, 9)", False),
    ],
)
@pytest.mark.parametrize("are_separate", [False, True])
def test_a_total_is_put_off_past_accesses_to_separate_arrays(line, is_put_off, are_separate):
    kernel = written(f"""
        def kernel(total, b):
            i = cuda.grid(1)
            for k in range(b.size):
                cuda.atomic.add(total, 0, k)
                {line}
    """)
    counts = np.zeros(4, np.uint32)
    assumptions = assumed((64,))._replace(separate_arrays=are_separate)
    function, plan = lower(translated(kernel, counts, counts), assumptions, AVX2, Overrides())
    kinds = {op.update.kind for op in privatised(function, plan, used_in(function.body))}
    assert ("add" in kinds) == (is_put_off and are_separate)
