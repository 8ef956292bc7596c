"""Each algorithm against NumPy, at sizes on both sides of every run, tile and chunk."""

import itertools
import math

import ml_dtypes
import numpy as np
import pytest

from lanewise import algorithms as la

pytestmark = [pytest.mark.usefixtures("device"), pytest.mark.slow_on_drivers]
SIZES = [0, 1, 2, 63, 64, 65, 4097, 8192, 70001]
AWKWARD = [np.nan, -np.nan, 0.0, -0.0, np.inf, -np.inf, 1e-40]
PRIME = 65521


def sample(dtype, size, seed=0):
    """Values from the whole range, a third of them repeats, and the floats that trip sorts."""
    rng, dtype = np.random.default_rng([size, seed]), np.dtype(dtype)
    if dtype.kind == "c":
        return rng.choice([0.0, -0.0, 1, -1, np.nan], 2 * size).view(complex).astype(dtype)
    if dtype.kind == "M":
        return rng.choice(np.array([3, -9, 0, 2**40, "NaT"], dtype), size)
    if dtype.kind == "b":
        return rng.random(size) < 0.5
    x = rng.integers(0, 256, size * dtype.itemsize, np.uint8).view(dtype)
    repeats = rng.random(size) < 0.3
    x[repeats] = rng.choice(AWKWARD if dtype.kind == "f" else x[:5], repeats.sum()) if size else 0
    return x


def same(got, wanted):
    """Bit for bit, so the sign of a zero counts."""
    got = np.asarray(got)
    np.testing.assert_array_equal(got, wanted, strict=True)
    assert got.tobytes() == np.asarray(wanted).tobytes()


def compose(f, g):
    """x -> a * x + b, packed as a << 16 | b. It is associative, and does not commute."""
    a, b = g >> 16, g & 0xFFFF
    return (a * (f >> 16) % PRIME) << 16 | (a * (f & 0xFFFF) + b) % PRIME


def affine_maps(size):
    a, b = np.random.default_rng(size).integers(1, PRIME, (2, size))
    return a << 16 | b


def running(maps):
    return np.array(list(itertools.accumulate(maps.tolist(), compose)), np.int64)


def test_transform():
    for size in SIZES:
        x, y = sample("i2", size), sample("i2", size, 1)
        same(la.transform(x, lambda v: v * 3), x.astype(np.int64) * 3)
        same(la.transform(x, y, max), np.maximum(x, y))
        same(la.transform(x > 0, x, y, lambda c, a, b: a if c else b), np.where(x > 0, x, y))


@pytest.mark.parametrize("dtype", ["?", "u2"])
def test_small_integers_accumulate_as_in_numpy(dtype):
    for size in SIZES:
        x = sample(dtype, size)
        total = la.reduce(x)
        assert type(total) is type(x.sum()) and total == x.sum()
        same(la.inclusive_scan(x), x.cumsum())
    same(la.reduce(x, np.add), np.add.reduce(x))
    same(la.inclusive_scan(x[:9], np.multiply), np.multiply.accumulate(x[:9]))


def test_exclusive_scan_and_init():
    for size in SIZES:
        x = sample("i1", size)
        same(la.exclusive_scan(x), x.cumsum() - x)
        same(la.exclusive_scan(x, init=7), x.cumsum() - x + 7)
        same(la.reduce(x, init=7), x.sum() + 7)
    same(la.reduce(x, init=0.5), x.sum() + 0.5)
    same(la.reduce(np.array([2**60], "u8"), init=np.int64(1)), np.uint64(2**60 + 1))


def test_operators_that_do_not_commute():
    for size in SIZES[1:]:
        maps = affine_maps(size + 1)
        wanted = running(maps)
        same(la.reduce(maps, compose), wanted[-1])
        same(la.reduce(maps[1:], compose, maps[0]), wanted[-1])
        same(la.inclusive_scan(maps, compose), wanted)
        same(la.exclusive_scan(maps[1:], compose, maps[0]), wanted[:-1])


def test_float_sums_do_not_drift():
    x = np.full(3_000_001, 0.1, np.float32)
    exact = float(x[0]) * np.arange(1, x.size + 1)
    total = la.reduce(x)
    assert type(total) is np.float32 and abs(total - exact[-1]) <= 3e-7 * exact[-1]
    np.testing.assert_allclose(la.inclusive_scan(x), exact, rtol=2e-6)
    np.testing.assert_allclose(la.segmented_reduce(x, [5, x.size]), exact[-6], rtol=5e-7)
    halves = np.ones(5000, np.float16)
    same(la.reduce(halves), np.float16(5000))
    same(la.inclusive_scan(halves), np.arange(1, 5001).astype(np.float16))


def test_transform_reduce_and_count_if():
    for size in SIZES:
        x, y = sample("i2", size), sample("i2", size, 1)
        same(la.transform_reduce(x, y, lambda a, b: a * b), x.astype(np.int64) @ y)
        same(la.count_if(x, lambda v: v % 3 == 0), np.sum(x % 3 == 0))
    same(la.transform_reduce(x, lambda v: v // 7, op=min), np.int64(x.min() // 7))


@pytest.mark.parametrize("dtype", ["f4", "u8"])
def test_argmin_and_argmax_give_the_first(dtype):
    for size in SIZES[1:]:
        x = sample(dtype, size)
        for items in (x, np.where(x == x, x, 1), np.where(x == 0, x, 0)):
            assert (la.argmin(items), la.argmax(items)) == (items.argmin(), items.argmax())


def test_argmax_finds_the_first_at_the_edges_of_tiles_and_in_the_tail():
    size = 600_001
    for place in (0, 31, 2047, 2048, 131_071, 131_072, 598_015, 598_016, size - 1):
        x = np.zeros(size, "f4")
        x[place::33] = 1
        assert la.argmax(x) == place


def test_copy_if_and_partition():
    for size, limit in itertools.product(SIZES, [-np.inf, 0.0, 2.0**120, np.inf]):
        x = sample("f4", size)
        picked = x > np.float32(limit)
        same(la.copy_if(x, lambda v: v > limit), x[picked])
        arranged, count = la.partition(x, lambda v: v > limit)
        same(arranged, np.concatenate([x[picked], x[~picked]]))
        assert count == picked.sum()


def test_unique_drops_equal_neighbours():
    for size in SIZES:
        x = sample("f4", size)
        np.testing.assert_array_equal(la.unique(np.sort(x)), np.unique(x), strict=True)
    same(la.unique([1, 3, 2, 4, 5], lambda a, b: a % 2 == b % 2), [1, 2, 5])


def test_segments_of_very_uneven_lengths():
    rng = np.random.default_rng(0)
    lengths = rng.permutation([*rng.integers(1, 300, 60), 64, 128, 4096, 20000, 70000])
    offsets = np.cumsum([3, *lengths])
    maps = affine_maps(offsets[-1] + 2)
    wanted = np.array([running(maps[a:b])[-1] for a, b in itertools.pairwise(offsets)])
    same(la.segmented_reduce(maps, offsets, compose), wanted)

    labels = np.arange(lengths.size) % 3
    keys, totals = la.reduce_by_key(labels.repeat(lengths), maps[3:-2], compose)
    same(keys, labels)
    same(totals, wanted)


def test_empty_segments_and_no_segments():
    x = np.arange(6)
    same(la.segmented_reduce(x, [0, 0, 4, 4, 6]), [0, 6, 0, 9])
    same(la.segmented_reduce(x, [0, 0, 4, 6], max, 4), [4, 4, 5])
    same(la.segmented_reduce(x, [2]), x[:0])
    for result in la.reduce_by_key(x[:0], x[:0]):
        same(result, x[:0])


@pytest.mark.parametrize("dtype", ["?", "i1", "u8", "f2", "f4", "f8", "c8", "M8[s]"])
def test_sort_is_stable_and_in_numpys_order(dtype):
    for size in SIZES:
        x = sample(dtype, size)
        same(la.sort(x), x[np.argsort(x, kind="stable")])


@pytest.mark.parametrize("dtype", ["f4", "f8", "u4"])
def test_a_sort_that_several_threads_share_is_stable_both_ways(dtype, monkeypatch):
    monkeypatch.setattr("lanewise.environment.num_threads", lambda: 3)
    x = sample(dtype, 200_001)
    same(la.sort(x), x[np.argsort(x, kind="stable")])
    same(la.sort(x, descending=True), x[::-1][np.argsort(x[::-1], kind="stable")][::-1])


@pytest.mark.parametrize("less", [None, lambda a, b: a < b])
def test_argsort_and_sort_by_key(less):
    for size in SIZES:
        keys, values = sample("i4", size), sample("f4", size)
        order = np.argsort(keys, kind="stable")
        same(la.argsort(keys, less=less), order)
        new_keys, new_values = la.sort_by_key(keys, values, less=less)
        same(new_keys, keys[order])
        same(new_values, values[order])
        same(la.argsort(keys, less=less, descending=True), np.argsort(~keys, kind="stable"))
    for keys in (np.full(99, -5, "i4"), np.arange(99, 0, -1, "i4") << 16):  # Passes are skipped.
        same(la.argsort(keys, less=less), np.argsort(keys, kind="stable"))


def test_records_move_whole():
    records = np.zeros(500, [("age", "i1"), ("weight", "f8")])
    records["age"], records["weight"] = sample("i1", 500), np.arange(500)
    wanted = records[np.argsort(records["age"], kind="stable")]
    same(la.sort(records, less=lambda a, b: a.age < b.age), wanted)
    same(la.copy_if(records, lambda r: r.age > 0), records[records["age"] > 0])
    assert la.reduce(records, lambda a, b: b if b.age < a.age else a) == wanted[0]


def test_merge_and_search():
    for size, other in zip(SIZES, [0, 70, 0, 1, 64, 9000, 5, 8192, 333], strict=True):
        x, y = np.sort(sample("f4", size)), sample("f4", other, 1)
        same(la.merge(x, np.sort(y)), np.sort(np.concatenate([x, np.sort(y)]), kind="stable"))
        same(la.lower_bound(x, y), np.searchsorted(x, y, "left"))
        same(la.upper_bound(x, y), np.searchsorted(x, y, "right"))
    place = la.upper_bound([1, 2, 2, 3], 2.5)
    assert type(place) is np.int64 and place == 3


def test_gather_and_scatter():
    for size in SIZES:
        x, order = sample("f4", size), np.random.default_rng(size).permutation(size)
        order[::2] -= size
        same(la.gather(x, order), x[order])
        same(la.scatter(x[order], order), x)
    same(la.gather(x, [[0, 1], [1, 1]]), x[[[0, 1], [1, 1]]])
    same(la.scatter([7, 8], [3, 0], out=np.ones(5, int)), [8, 1, 1, 7, 1])


@pytest.mark.parametrize("dtype", ["f4", "i2"])
def test_histogram(dtype):
    for size in SIZES:
        x = (np.random.default_rng(size).integers(-300, 300, size) / 10).astype(dtype)
        for args in [(), (200, (-10, 10)), ([-20.0, -1, -1, 0.5, 7],)]:
            for got, wanted in zip(la.histogram(x, *args), np.histogram(x, *args), strict=True):
                same(got, wanted)
    if dtype == "f4":
        same(la.histogram(np.array([math.nan, 0, 1, math.inf], dtype), 2, (0, 1))[0], [1, 1])


def test_a_histogram_of_bfloat16():
    counts, edges = la.histogram(np.array([1, 2, 2.5, 3], ml_dtypes.bfloat16), 2)
    same(counts, [1, 3])
    same(edges, np.array([1, 2, 3], "f4"))
