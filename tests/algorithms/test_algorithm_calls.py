"""What the algorithms take, where their results go, and what they refuse."""

import math
import operator
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lanewise as lw
from lanewise import algorithms as la
from lanewise import cuda

LIMIT = 0


@pytest.mark.slow_on_drivers
def test_any_layout_is_read_in_c_order_and_left_alone(device):
    base = np.random.default_rng(0).integers(-99, 99, (30, 40))
    before = base.copy()
    for key in (np.s_[::-1, 3], np.s_[::2, ::-3], np.s_[4, 5, ...]):
        for x in (base[key], lw.asarray(base)[key]):
            result = la.transform(x, lambda v: -v)
            assert isinstance(result, lw.Array) and result.device is device
            assert_array_equal(np.asarray(result), -base[key], strict=True)
            assert_array_equal(la.inclusive_scan(x), base[key].cumsum())
            assert_array_equal(la.sort(x), np.sort(base[key], axis=None))
            assert_array_equal(x, before[key])


def test_device_arrays_decide_the_device(device):
    x = lw.asarray(np.arange(5))
    with lw.use_device("cpu"):
        assert la.gather(x, [1, 2]).device is device


@pytest.mark.parametrize("place", [np.array, lw.asarray])
@pytest.mark.slow_on_drivers
def test_out_may_be_strided_narrower_or_the_input(device, place):
    x = np.random.default_rng(0).integers(-99, 99, 1000)
    for call, wanted in [
        (lambda x, out: la.transform(x, lambda v: -v, out=out), -x),
        (la.inclusive_scan, x.cumsum()),
        (la.exclusive_scan, x.cumsum() - x),
        (la.sort, np.sort(x)),
        (lambda x, out: la.scatter(x, np.arange(999, -1, -1), out=out), x[::-1]),
    ]:
        first, second = place(x.copy()), place(x.copy())
        for given, out in [(first, first), (second, second[::-1]), (x, place(x.astype("i4")))]:
            assert call(given, out=out) is out
            assert_array_equal(out, wanted)

    out = place(x.copy())
    kept = la.copy_if(out, lambda v: v > 0, out=out)
    assert_array_equal(kept, x[x > 0])
    assert_array_equal(out, [*x[x > 0], *x[kept.size :]])

    keys, values = place(x.copy()), place(np.arange(1000))
    la.sort_by_key(keys, values, out=(keys, values))
    assert_array_equal(values, np.argsort(x, kind="stable"))
    la.transform(np.arange(1000), lambda i: keys[999 - i], out=keys)
    assert_array_equal(keys, np.sort(x)[::-1])


def test_new_lambdas_and_new_captured_values_compile_nothing(device, monkeypatch):
    x, table = np.arange(100), np.zeros(100, np.int64)

    def count(step):
        monkeypatch.setitem(globals(), "LIMIT", step)
        table[:step] = 1
        return [
            la.count_if(x, lambda v: v < step),
            la.count_if(x, lambda v: v < LIMIT),
            la.count_if(x, lambda v, limit=step: v < limit),
            la.count_if(x, lambda v: table[v]),
        ]

    assert count(3) == [3] * 4
    monkeypatch.setattr("lanewise.frontend.python.roots.compile_kernel", None)
    monkeypatch.setattr(type(device), "_compile", None)
    assert count(40) == [40] * 4


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_changed_attributes_items_and_helpers_are_seen():
    settings, table, x = SimpleNamespace(inner=SimpleNamespace()), {}, np.arange(100)

    def below(v, given):
        return v < given.inner.limit

    def chosen():
        return settings

    for limit in (3, 40):
        settings.inner.limit = table["limit"] = limit
        assert la.count_if(x, lambda v: below(v, settings)) == limit
        assert la.count_if(x, lambda v: v < chosen().inner.limit) == limit
        assert la.count_if(x, lambda v: v < table["limit"]) == limit


def test_device_functions_and_library_functions_are_operators():
    x = np.array([4.0, 9.0])
    assert_array_equal(la.transform(x, cuda.jit(lambda v: v + 1, device=True)), [5, 10])
    assert_array_equal(la.transform(x, math.sqrt), [2, 3])
    assert la.reduce(x, np.multiply) == 36
    assert la.reduce(np.full(3, 200, "u1"), dtype="u1") == 600 % 256


def test_errors_in_an_operator_name_its_line():
    table = np.zeros(3)
    with pytest.raises(lw.CompileError, match=r"(?s)test_algorithm_calls.py.*v\.colour"):
        la.count_if([1], lambda v: v.colour)
    with lw.use_device("cpu"), pytest.raises(IndexError, match=r"test_algorithm_calls\.py"):
        la.transform([3], lambda v: table[v])


X = np.arange(4)


@pytest.mark.parametrize(
    ("error", "words", "call"),
    [
        (ValueError, "without `init`", lambda: la.reduce(X[:0], max)),
        (TypeError, "needs `init`", lambda: la.exclusive_scan(X, max)),
        (TypeError, "must be a function", lambda: la.reduce(X, 0)),
        (TypeError, "must be a function", lambda: la.copy_if(X, X > 1)),
        (TypeError, "after the arrays must be a function", lambda: la.transform(abs, X)),
        (TypeError, "`sum` cannot be applied to int64 and int64", lambda: la.reduce(X, sum)),
        (TypeError, "too many positional", lambda: la.reduce(X, lambda v: v)),
        (TypeError, "`init` must be a number", lambda: la.reduce(X, init="f4")),
        (OverflowError, "-1", lambda: la.reduce(X.astype("u1"), init=np.int64(-1))),
        (TypeError, "give `equal`", lambda: la.unique(np.zeros(2, "i4,i4"))),
        (TypeError, "use one field$", lambda: la.argmin(np.zeros(2, "i4,i4"))),
        (ValueError, "`range` must be a pair", lambda: la.histogram(X, 2, 5)),
        (TypeError, "as `op=`", lambda: la.transform_reduce(X, abs, max)),
        (TypeError, "one array item", lambda: la.transform(X, lambda v: (v, None))),
        (ValueError, "one shape", lambda: la.transform(X, X[1:], max)),
        (ValueError, "empty array", lambda: la.argmin(X[:0])),
        (TypeError, "mask", lambda: la.reduce(np.ma.array(X))),
        (ValueError, "`values` has 3", lambda: la.sort_by_key(X, X[1:])),
        (TypeError, "pair", lambda: la.sort_by_key(X, X, out=X)),
        (TypeError, "give `less`", lambda: la.sort(np.zeros(2, "i4,i4"))),
        (ValueError, r"shape \(3,\)", lambda: la.sort(X, out=np.empty(3))),
        (ValueError, "read-only", lambda: la.sort(X, out=np.broadcast_to(0, 4))),
        (TypeError, "cannot take", lambda: la.sort(X / 2, out=X)),
        (ValueError, "3 or more", lambda: la.copy_if(X, bool, out=np.empty(2))),
        (IndexError, "index -5, at position 1", lambda: la.gather(X, [0, -5])),
        (IndexError, "index 4", lambda: la.scatter([9, 9], [0, 4], out=X)),
        (TypeError, "integers", lambda: la.gather(X, [0.0])),
        (ValueError, "never decrease", lambda: la.segmented_reduce(X, [0, 3, 2])),
        (ValueError, "from 0 to 4", lambda: la.segmented_reduce(X, [0, 5])),
        (ValueError, "empty segment", lambda: la.segmented_reduce(X, [0, 0], max)),
        (ValueError, "1 or more", lambda: la.histogram(X, 0)),
        (ValueError, "finite", lambda: la.histogram([1, np.nan])),
        (ValueError, "ascend", lambda: la.histogram(X, [2, 1])),
    ],
)
def test_bad_input_is_refused_by_name(error, words, call):
    with pytest.raises(error, match=words):
        call()
    assert X.tolist() == [0, 1, 2, 3]


def test_a_sum_has_the_same_bits_for_any_thread_count(run_script):
    script = """
        x = np.random.default_rng(0).normal(size=3_000_000).astype("f4")
        print(lw.algorithms.reduce(x).tobytes().hex(), lw.algorithms.inclusive_scan(x)[-1])
    """
    assert run_script(script, LANEWISE_NUM_THREADS="1") == run_script(
        script, LANEWISE_NUM_THREADS="3"
    )


def test_positions_past_two_to_the_31():
    x = np.zeros(2**31 + 5000, np.uint8)  # Pages that are never written take no memory.
    x[[7, -4000, -1]] = 1, 200, 3
    with lw.use_device("cpu"):
        assert la.reduce(x) == 204
        assert la.copy_if(x, lambda v: v > 0).tolist() == [1, 200, 3]
        assert la.gather(x, [x.size - 4000, -1]).tolist() == [200, 3]


def test_the_sanitizer_finds_nothing():
    x = np.random.default_rng(0).integers(0, 200, 40_000)
    order = np.argsort(x, kind="stable")
    with lw.sanitize(same_value_stores=True, early_returns=True):
        keys, places = la.sort_by_key(x, np.arange(x.size))
        assert_array_equal(la.scatter(la.gather(x, places), places), x)
        assert_array_equal(
            la.argsort(x[:999], less=operator.gt), np.argsort(-x[:999], kind="stable")
        )
        assert_array_equal(la.reduce_by_key(keys, keys)[1], np.bincount(x, x))
        assert_array_equal(la.partition(x, lambda v: v > 9)[0][:99], x[x > 9][:99])
        assert_array_equal(la.histogram(x)[0], np.histogram(x)[0])
        assert la.upper_bound(keys, 9) == np.sum(x <= 9)
    assert_array_equal(places, order)


def test_the_manual_lists_every_function():
    manual = (Path(__file__).parents[2] / "docs" / "algorithms.md").read_text()
    assert [name for name in [*la.__all__, "zip"] if f"`{name}(" not in manual] == []
