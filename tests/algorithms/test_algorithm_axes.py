"""Reductions and scans along axes, against NumPy."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lanewise as lw
from lanewise import algorithms as la

# Lines that are narrow and wide, short and long, and on both sides of a run.
SHAPES = [
    (1, 1),
    (70, 3),
    (3, 4200),
    (4200, 2),
    (65, 12),
    (130, 33),
    (75, 300),
    (2, 64),
    (5, 67, 9),
]
on_every_device = pytest.mark.usefixtures("device")


def sample(shape, dtype="i8", high=99):
    return np.random.default_rng(shape).integers(-high, high, shape).astype(dtype)


def same(got, wanted):
    assert isinstance(got, np.generic) == isinstance(wanted, np.generic)
    assert_array_equal(np.asarray(got), wanted, strict=True)


def last_odd(a, b):
    """It is associative, and does not commute."""
    return b if b & 1 else a if a & 1 else b


def running_last_odd(x, axis):
    return np.frompyfunc(last_odd, 2, 1).accumulate(x.astype(object), axis).astype(x.dtype)


@on_every_device
@pytest.mark.slow_on_drivers
def test_sums_and_scans_along_each_axis():
    for x in map(sample, SHAPES):
        for axis in range(x.ndim):
            same(la.reduce(x, axis=axis), x.sum(axis))
            same(la.inclusive_scan(x, axis=axis), x.cumsum(axis))
            same(la.exclusive_scan(x, init=7, axis=axis), x.cumsum(axis) - x + 7)


@on_every_device
@pytest.mark.slow_on_drivers
def test_operators_that_do_not_commute_keep_the_order():
    for x in map(sample, SHAPES):
        x[sample(x.shape, high=500) < 480] *= 2
        for axis in range(x.ndim):
            wanted = running_last_odd(x, axis)
            same(la.inclusive_scan(x, last_odd, axis=axis), wanted)
            same(la.reduce(x, last_odd, axis=axis), wanted.take(-1, axis))
    rows = x.transpose(1, 0, 2).reshape(67, -1)
    same(la.reduce(x, last_odd, axis=(2, 0)), running_last_odd(rows, 1)[:, -1])


@on_every_device
@pytest.mark.slow_on_drivers
def test_argmin_and_argmax_give_the_first_extreme_or_nan():
    for shape in SHAPES:
        x = sample(shape, "f4", high=20)
        x.flat[::997] = np.nan
        for axis in range(x.ndim):
            same(la.argmax(x, axis=axis), x.argmax(axis))
    same(la.argmin(x, axis=-1, keepdims=True), x.argmin(-1, keepdims=True))
    same(la.argmax(x, axis=(0, 2)), x.transpose(1, 0, 2).reshape(67, -1).argmax(1))
    same(la.argmax(x[1:], keepdims=True), x[1:].argmax(keepdims=True))


def test_every_choice_of_axes_however_it_is_written():
    x = sample((3, 4, 1, 5))
    subsets = (itertools.combinations(range(4), count) for count in range(5))
    for axis in [None, -1, np.int8(-3), (3, -4), *itertools.chain(*subsets)]:
        for keepdims in (False, True):
            same(la.reduce(x, axis=axis, keepdims=keepdims), x.sum(axis, keepdims=keepdims))
    same(la.reduce(x, axis=[0, np.int64(1)], init=5), x.sum((0, 1)) + 5)
    same(la.inclusive_scan(x[0, 0, 0], axis=-1), x[0, 0, 0].cumsum())
    same(la.count_if(x, lambda v: v > 0, axis=1), (x > 0).sum(1))
    same(la.transform_reduce(x, x, lambda a, b: a * b, axis=3), (x * x).sum(3))


def test_any_strides():
    base = sample((6, 40, 10))
    for x in (
        base.T,
        base[::-1, ::3],
        base.transpose(1, 0, 2),
        np.broadcast_to(base[0], base.shape),
    ):
        for axis in range(3):
            same(la.reduce(x, axis=axis), x.sum(axis))
            same(la.inclusive_scan(x, axis=axis), x.cumsum(axis))
            same(la.argmax(x, axis=axis), x.argmax(axis))
        for axes in itertools.combinations(range(3), 2):
            same(la.reduce(x, axis=axes, keepdims=True), x.sum(axes, keepdims=True))
            same(la.argmax(x, axis=axes), la.argmax(x.copy(), axis=axes).copy_to_host())
    out = np.zeros((10, 6), np.int64)
    assert la.reduce(base.T, axis=1, out=out) is out
    same(out, base.T.sum(1))


def test_empty_axes():
    x = np.zeros((3, 0), np.int64)
    for axis in (0, 1):
        same(la.reduce(x, axis=axis), x.sum(axis))
        same(la.reduce(x, max, 4, axis=axis), x.max(axis, initial=4))
        same(la.exclusive_scan(x, axis=axis), x)
    same(la.reduce(x, max, axis=0), x.max(0))
    same(la.argmax(x, axis=0), x.argmax(0))


def test_out_may_be_strided_or_part_of_the_input():
    for place in (np.array, lw.asarray):
        x = sample((70, 40))
        given = place(x.copy())
        assert la.inclusive_scan(given, axis=0, out=given) is given
        same(given, x.cumsum(0))
        given = place(x.copy())
        la.exclusive_scan(given, axis=1, out=given)
        same(given, x.cumsum(1) - x)
        given = place(x.copy())
        la.reduce(given, axis=1, out=given[:, 3])
        same(given[:, 3], x.sum(1))


def test_float_sums_along_an_axis_do_not_drift():
    x = np.full((100_001, 9), 0.1, np.float32)
    exact = float(x[0, 0]) * np.arange(1, len(x) + 1)
    np.testing.assert_allclose(la.reduce(x, axis=0), exact[-1], rtol=5e-7)
    np.testing.assert_allclose(la.inclusive_scan(x, axis=0)[:, 4], exact, rtol=2e-6)


def test_the_sanitizer_finds_nothing_along_axes():
    x = sample((70, 67))
    with lw.sanitize(same_value_stores=True, early_returns=True):
        for axis in (0, 1):
            same(la.reduce(x, axis=axis), x.sum(axis))
            same(la.inclusive_scan(x, axis=axis), x.cumsum(axis))


M = np.zeros((2, 3))


@pytest.mark.parametrize(
    ("error", "words", "call"),
    [
        (np.exceptions.AxisError, "axis -3 is out of bounds", lambda: la.reduce(M, axis=-3)),
        (np.exceptions.AxisError, "axis 2", lambda: la.inclusive_scan(M, axis=2)),
        (ValueError, "twice", lambda: la.reduce(M, axis=(1, -1))),
        (TypeError, "not a float", lambda: la.argmin(M, axis=1.0)),
        (TypeError, "not a bool", lambda: la.reduce(M, axis=True)),
        (TypeError, "one integer for a scan", lambda: la.inclusive_scan(M, axis=(0, 1))),
        (ValueError, "without `init`", lambda: la.reduce(M[:0], max, axis=0)),
        (ValueError, "no least", lambda: la.argmin(M[:0], axis=0)),
        (ValueError, r"result has \(3,\)", lambda: la.reduce(M, axis=0, out=np.zeros(2))),
    ],
)
def test_a_bad_axis_is_refused_by_name(error, words, call):
    with pytest.raises(error, match=words):
        call()
