"""Tuples as items, accumulators and results."""

import math
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lanewise as lw
from lanewise import algorithms as la

RNG = np.random.default_rng(0)
X = RNG.normal(size=5000)
N = RNG.integers(0, 5, 5000, np.int8)
on_every_device = pytest.mark.usefixtures("device")


class Moments(NamedTuple):
    count: int
    mean: float
    squares: float


def pooled(a, b):
    count, gap = a.count + b.count, b.mean - a.mean
    squares = a.squares + b.squares + gap * gap * a.count * b.count / count
    return count, a.mean + gap * b.count / count, squares


def same(got, wanted):
    assert isinstance(got, tuple)
    for array, expected in zip(got, wanted, strict=True):
        assert_array_equal(np.asarray(array), expected, strict=True)


@on_every_device
def test_reduction_with_a_tuple_accumulator():
    low, high = la.transform_reduce(
        X,
        lambda v: (v, v),
        op=lambda a, b: (min(a[0], b[0]), max(a[1], b[1])),
        init=(math.inf, -math.inf),
    )
    assert (low, high) == (X.min(), X.max())


@on_every_device
@pytest.mark.slow_on_drivers
def test_names_come_from_the_items_or_from_init():
    total = la.transform_reduce(X, lambda v: (1, v, 0), op=pooled, init=Moments(0, 0, 0))
    assert type(total) is Moments and type(total.count) is np.int64
    assert_allclose(total, (X.size, X.mean(), X.var() * X.size))
    table = X.reshape(50, 100)
    columns = la.transform_reduce(table, lambda v: Moments(1, v, 0), op=pooled, axis=0)
    assert isinstance(columns, Moments) and isinstance(columns.mean, lw.Array)
    assert_allclose(columns.squares, table.var(0) * 50)


@on_every_device
@pytest.mark.slow_on_drivers
def test_a_scan_of_pairs_solves_a_recurrence():
    signs, steps = np.where(N > 1, 1, -1), N.astype(np.int64)
    wanted = signs.cumprod() * (steps * signs.cumprod()).cumsum()  # y = sign * y + step
    scanned = la.inclusive_scan(
        la.zip(signs, steps), lambda f, g: (f[0] * g[0], g[0] * f[1] + g[1])
    )
    same(scanned, (signs.cumprod(), wanted))


def test_sums_go_by_member_and_each_keeps_its_own_dtype():
    halves = np.ones(5000, np.float16)
    items = la.zip(N, la.zip(half=halves, flag=N > 2))
    total, inner = la.reduce(items)
    same((total, inner.half, inner.flag), (N.sum(), np.float16(5000), np.sum(N > 2)))
    assert la.reduce(la.zip(N[:0], X[:0])) == (0, 0)
    assert la.reduce(la.zip(N.repeat(3), N.repeat(3) > 2)) == (3 * N.sum(), 3 * np.sum(N > 2))
    sums = N.cumsum() - N
    same(la.exclusive_scan(la.zip(N, N), init=[1, 0.5]), (sums + 1, sums + 0.5))
    same(
        la.reduce(la.zip(N, X), np.maximum, dtype=("i2", "f4")), (np.int16(4), np.float32(X.max()))
    )
    assert la.reduce(la.zip(N, X), max) == (4, X[N == 4].max())


def test_a_member_widens_for_what_reaches_it_later():
    ones = np.ones(3, np.int64)
    total = la.reduce(
        la.zip(ones, ones), lambda a, b: (a[0] + b[0], max(a[1], b[1], a[0])), (1.5, 0)
    )
    assert total == (4.5, 2.0) and type(total[1]) is np.float64


def test_a_transform_gives_tuples_that_the_next_call_takes():
    pairs = la.transform(N.reshape(50, 100), lambda n: (n > 2, np.float32(n)))
    same(pairs, (N.reshape(50, 100) > 2, N.reshape(50, 100).astype("f4")))
    assert la.count_if(pairs, lambda pair: pair[0]) == np.sum(N > 2)
    first, second = out = X.copy(), -X
    assert la.transform(first, second, lambda a, b: (b, a), out=out) is out
    same(out, (-X, X))
    assert la.reduce((X[:2], X[:2])) == pytest.approx(2 * X[:2].sum())  # As in NumPy: one array.


@on_every_device
@pytest.mark.slow_on_drivers
def test_tuples_move_whole():
    items = la.zip(kind=N, weight=X)
    kept = la.copy_if(items, lambda item: item.kind == 1, out=(np.empty_like(N), np.empty_like(X)))
    same((kept.kind, kept.weight), (N[N == 1], X[N == 1]))
    order = np.argsort(N, kind="stable")
    same(la.sort_by_key(N, items)[1], (N[order], X[order]))


def test_tuples_compare_member_by_member():
    y = np.where(X > 1, np.nan, X.round() + 0.0)
    order = np.lexsort((y, N))
    ordered = la.sort(la.zip(N, y))
    same(ordered, (N[order], y[order]))
    keys, totals = la.reduce_by_key(ordered, la.zip(np.ones_like(N), N[order]))
    _, starts, counts = np.unique(
        N[order] * 100.0 + np.nan_to_num(y[order], nan=9), True, False, True
    )
    same(keys, (N[order][starts], y[order][starts]))
    same(totals, (counts, counts * N[order][starts]))
    assert_array_equal(la.lower_bound(ordered, keys), starts)
    assert la.argmax(la.zip(N, X)) == np.lexsort((X, N))[-1]
    same(la.scatter(la.gather(la.zip(N, X), order), order), (N, X))
    same(la.merge(la.zip([1, 2], [5, 0]), la.zip([1], [5.5])), ([1, 1, 2], [5, 5.5, 0]))


PAIRS = la.zip(N, X)


@pytest.mark.parametrize(
    ("error", "words", "call"),
    [
        (ValueError, "one shape", lambda: la.reduce(la.zip(N, X[1:]))),
        (TypeError, "all with names", lambda: la.zip(N, x=X)),
        (TypeError, "one array or more", lambda: la.zip()),
        (
            TypeError,
            r"like the items, which are \(int8, float64\)",
            lambda: la.reduce(PAIRS, init=0),
        ),
        (TypeError, "make the items tuples too", lambda: la.reduce(X, max, (0, 0))),
        (TypeError, "must return what it takes", lambda: la.reduce(PAIRS, lambda a, b: a[0])),
        (TypeError, "must return what it takes", lambda: la.reduce(X, lambda a, b: (a, b))),
        (TypeError, "`dtype` must be one", lambda: la.reduce(PAIRS, dtype=("f4",))),
        (TypeError, "tuple of 2 arrays", lambda: la.inclusive_scan(PAIRS, out=X)),
        (TypeError, "cannot be compared", lambda: la.lower_bound(PAIRS, X)),
        (TypeError, "real numbers", lambda: la.histogram(PAIRS)),
        (TypeError, "must hold integers", lambda: la.gather(X, PAIRS)),
    ],
)
def test_tuples_that_do_not_match_are_refused_by_name(error, words, call):
    with pytest.raises(error, match=words):
        call()
