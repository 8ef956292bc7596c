"""Exported entries that call the algorithms."""

import ctypes
import math

import numpy as np
import pytest
import tvm_ffi
from numpy.testing import assert_array_equal

import lanewise as lw
from lanewise import algorithms as la
from lanewise.export import variants
from lanewise.export.host_code import compile_entry

WEIGHTS = np.array([1.0, 10.0, 100.0])
RNG = np.random.default_rng(0)


def weighted(v):
    return v * WEIGHTS[int(v) % 3]


@pytest.fixture
def one_variant(monkeypatch):
    """Only the variant that serves any launch, so that the export takes a quarter of the time."""
    choices = variants._choices
    monkeypatch.setattr(variants, "_choices", lambda site: choices(site)[-1:])
    monkeypatch.setattr(variants, "_gains_by_separation", lambda kernel: False)


def exported(tmp_path, entry):
    library = str(tmp_path / "libcase.so")
    lw.export(library, [entry], cpu="native")
    return getattr(tvm_ffi.load_module(library), entry.name)


def test_entry_calls_algorithms(tmp_path):
    @lw.entry("float64(float64[:], float64[:])")
    def running_total(x, out):
        la.inclusive_scan(x, out=out)
        return la.reduce(x)

    call = exported(tmp_path, running_total)
    for size in (0, 1, 5000, 300_000):
        x, out = RNG.normal(size=size), np.zeros(size)
        assert call(x, out) == la.reduce(x)  # The same tree, so the same bits.
        assert_array_equal(out, la.inclusive_scan(x))
    x = np.arange(9000.0)
    for view in (np.s_[:], np.s_[::-1]):  # `out` overlaps the input.
        shared = x.copy()
        call(shared, shared[view])
        assert_array_equal(shared[view], x.cumsum())
    with pytest.raises(ValueError, match=r"(?s)axis 0 has 3 items where 9000.*inclusive_scan\(x"):
        call(x, np.zeros(3))


def test_a_pipeline_with_captured_values(tmp_path, one_variant):
    @lw.entry("int64(float64[::1], float64, float64[::1])")
    def largest(x, limit, out):
        kept = la.copy_if(x, lambda v: v > limit)
        la.transform(la.sort(kept, descending=True), weighted, out=out[: kept.size])
        return kept.size

    call = exported(tmp_path, largest)
    x, out = RNG.normal(size=70_000) * 9, np.zeros(70_000)
    for limit in (2.5, 1e9):
        kept = np.sort(x[x > limit])[::-1]
        assert call(x, limit, out) == kept.size
        assert_array_equal(out[: kept.size], kept * WEIGHTS[kept.astype(int) % 3])


def test_tuples_and_axes(tmp_path, one_variant):
    @lw.entry("void(float32[:, :], float32[::1])")
    def spans(table, out):
        low, high = la.transform_reduce(
            table,
            lambda v: (v, v),
            op=lambda a, b: (min(a[0], b[0]), max(a[1], b[1])),
            init=(math.inf, -math.inf),
            axis=-2,
        )
        for column in range(out.size):
            out[column] = high[column] - low[column]

    call = exported(tmp_path, spans)
    base = RNG.normal(size=(200, 70)).astype("f4")
    for table in (base, base.T, base[::3, :2]):
        out = np.zeros(table.shape[1], "f4")
        call(table, out)
        assert_array_equal(out, np.ptp(table, axis=0))


def test_scratch_memory_is_freed_after_an_error_in_an_operator(tmp_path):
    @lw.entry("float64(int64)")
    def look_up(size):
        places = lw.zeros(size, np.int64)
        places[-1] = size
        return la.transform(places, lambda place: WEIGHTS[place])[-1]

    lw.export(tmp_path / "libheld.so", [look_up], cpu="native")
    library, held, sizes = ctypes.CDLL(str(tmp_path / "libheld.so")), {}, []
    pointer, size_t = ctypes.c_void_p, ctypes.c_size_t

    @ctypes.CFUNCTYPE(pointer, pointer, size_t, size_t)
    def allocate(state, size, alignment):
        block = np.empty(size + alignment, np.uint8)
        address = block.ctypes.data + -block.ctypes.data % alignment
        held[address] = block
        sizes.append(size)
        return address

    @ctypes.CFUNCTYPE(None, pointer, pointer, size_t)
    def deallocate(state, address, size):
        del held[address]

    allocator = (pointer * 3)(ctypes.cast(allocate, pointer), ctypes.cast(deallocate, pointer))
    library.held_context_create.restype, library.held_last_error.restype = pointer, ctypes.c_char_p
    context, result = pointer(library.held_context_create(1, allocator)), ctypes.c_double()
    assert library.look_up_call(context, ctypes.c_int64(1000), ctypes.byref(result)) == -1
    assert b"IndexError" in library.held_last_error()
    assert sum(size >= 8000 for size in sizes) == 2 and not held
    assert library.look_up_call(context, ctypes.c_int64(2), ctypes.byref(result)) == 0
    assert result.value == 100 and not held
    library.held_context_destroy(context)


def test_the_other_algorithms_compile_into_an_entry():
    """Their kernels are those that Python launches, and take too long to compile again here."""

    @entry_that
    def everything(x, n, table, k):
        la.exclusive_scan(table, axis=1, out=table)
        la.argmin(table, axis=0, out=n)
        la.count_if(table, lambda v: v > k, axis=(0, 1), keepdims=True)
        keys, _ = la.sort_by_key(la.zip(weight=x, count=n), la.argsort(x, less=lambda a, b: a > b))
        la.reduce_by_key(n, la.unique(keys).weight)
        la.scatter(la.gather(la.segmented_reduce(x, n, max, 0), n), n, out=table)
        la.upper_bound(la.merge(la.partition(x, bool)[0], n), la.lower_bound(x, 2.0))

    sites = []
    compile_entry(everything, sites)
    launched = {site.launch.kernel.__name__ for site in sites}
    assert {"_scan_wide", "_fold_narrow", "_merge_pairs", "_fold_segments", "_scatter"} <= launched


def entry_that(body):
    return lw.entry("void(float64[::1], int64[::1], float64[:, ::1], int64)")(body)


def bad_init(x, n, table, k):
    la.reduce(x, init=(0, 0))


def unknown_axis(x, n, table, k):
    la.reduce(table, axis=k)


def stray_axis(x, n, table, k):
    la.inclusive_scan(table, axis=2)


def bins(x, n, table, k):
    la.histogram(x, k)


def narrow_out(x, n, table, k):
    la.sort(x, out=n)


def misspelt(x, n, table, k):
    la.sort(x, reverse=True)


def no_array(x, n, table, k):
    la.reduce(k)


def bad_operator(x, n, table, k):
    la.count_if(x, k)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (bad_init, "make the items tuples too"),
        (unknown_axis, "`axis` must be known at compile time"),
        (stray_axis, "axis 2 is out of bounds"),
        (bins, "`histogram` cannot be called in an entry"),
        (narrow_out, "`out` holds int64"),
        (misspelt, "cannot call `sort`.*reverse"),
        (no_array, "takes arrays"),
        (bad_operator, "`predicate` must be a function"),
    ],
)
def test_a_refusal_names_the_entrys_line(body, words):
    with pytest.raises(lw.CompileError, match=words) as caught:
        compile_entry(entry_that(body), [])
    assert f"line {body.__code__.co_firstlineno + 1}" in str(caught.value)
