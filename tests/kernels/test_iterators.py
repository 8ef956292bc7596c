"""Iterators, ranges and lists, against CPython. These run on every supported version of Python."""

import functools
import itertools
import operator

import numpy as np
import pytest
from like_python import assert_like_python, refusal

from lanewise import cuda

pytestmark = [pytest.mark.usefixtures("device"), pytest.mark.slow_on_drivers]
EVENS = range(0, 10, 2)


def an_iterator_is_used_up_once(i, a):
    pairs = enumerate(zip(a[0], a[1]), i)
    alias, total = pairs, 0
    for k, (x, y) in pairs:
        total += k * x + y
        if k % 3 == 0:
            break
    rest = 0
    for _ in range(2):
        for k, _pair in alias:
            rest += k
    backwards = reversed(a[2])
    numbers = iter(range(i))
    first, skipping = next(numbers, -1), 0
    for n in numbers:
        skipping += n * next(numbers, 100)
    return total, rest, first, skipping, next(backwards), sum(backwards), sum(backwards)


def zip_takes_in_turn(i, a):
    numbers, total = iter(range(i)), 0
    for p, q in zip(numbers, numbers):
        total = total * 3 + p * q
    longer, other = iter(range(20)), iter(range(20))
    for _ in zip(longer, range(i)):
        pass
    for _ in zip(range(i), other):
        pass
    chunks = 0
    for p, q, r in zip(*[iter(range(i))] * 3):
        chunks += p * q + r
    return total, next(longer), next(other), chunks


def iterators_cross_calls_and_branches(i, a):
    def skip(iterator, count):
        for _ in range(count):
            next(iterator)

    def odd_ones(n):
        return filter(lambda v: v % 2, range(n))

    items = iter(a[0]) if i % 2 else iter(a[1])
    skip(items, i % 3)
    current = previous = iter(range(9))
    previous = iter(range(50, 60))
    for k in range(i % 4):
        previous, current = current, iter(range(k, 30))
        next(previous)
    return next(items), sum(odd_ones(i)), next(previous), next(current)


def maps_and_filters(i, a):
    calls = 0

    def noted(v):
        nonlocal calls
        calls += 1
        return v + i

    total = 0
    for k, v in enumerate(map(noted, filter(lambda v: v > 2 * i, a[0]))):
        total += k * v
    for _ in zip(map(noted, a[1]), range(2)):
        pass
    p, q = map(abs, (-i, 2.5))
    r, s, t, u = map(operator.mul, a[0], a[1])
    return (
        total,
        calls,
        p + q,
        r + s + t + u,
        sum(filter(None, range(-i, 3))),
        7 in map(noted, EVENS),
    )


def reductions(i, a):
    return (
        sum(range(i), 0.5), max(range(1, i + 2, 4)), min(range(i), default=-1),
        max(a[0], key=lambda v: v % (i + 2)), min(3, -i, 4, key=abs), any(range(i)), all(range(i)),
        any(a[0]), all(map(lambda v: v > i, a[1])), max((i, 1), (5, 2))[1],  # noqa: C417
        min(enumerate(a[i % 3]), key=operator.itemgetter(1))[0], max(zip(a[0], a[1]))[1],
        functools.reduce(lambda x, y: 2 * x + y, a[0]), functools.reduce(max, range(i), 3),
    )  # fmt: skip


def mixed_tuples(i, a):
    total = 0
    for side in ("left", "right", "neither"):
        if side == "neither":
            continue
        total += a[0, 0] if side == "left" else len(side)
    for k, thing in enumerate((a, a[0], (1, 2), "text")):
        for _ in range(i % 3):
            size = len(thing)
            total += k * size
        if k == i:
            total -= len(thing)
            break
    else:
        total += 1000
    for _ in range(2):
        for _k, thing in zip(range(i), (a, "abc", a[0])):
            if len(thing) == i - 6:
                return len(thing), 0, False, 0, 0.0, 0.0
    integers = 0
    for item in (2**60 + 1, 0.5, None):
        integers += item % 4 if isinstance(item, int) else 0
    for name in ("one", "three"):
        if len(name) > i:
            break
    things = iter((1, a, 2.5))
    return total, integers, name == "one", next(things), next(things)[1, 1], sum(things)


def ranges(i, a):
    span = range(i, -4, -3)
    first, *others = range(3)
    return (
        i in range(2, 11, 4), 2 in span, 2.0 in span, 2.5 not in span, len(span), bool(range(i)),
        span[1], span[-1], span.index(i - 3), span.count(0), span == range(i, -5, -3),
        sum(EVENS[1 : i : 2]), span[::-1].start, first + others[1], len((*EVENS, *reversed(EVENS))),
    )  # fmt: skip


def walks_over_arrays(i, a):
    total = weighted = paired = count = 0
    for row, column in np.ndindex(a[: i % 4].shape):
        total = total * 2 % 1009 + a[row, column]
    for (row, column), value in np.ndenumerate(a.T[::-1]):
        weighted = weighted * 2 % 1009 + row * value + column
    for x, y in np.nditer((a, a[0])):
        paired = paired * 2 % 1009 + x.item() * y[()]
    for x in np.nditer(a.T):
        paired = paired * 2 % 1009 + x - (x > i) * int(-x)
    paired += sum(a.T.flat) + max(a[:, ::2].flat)
    for index in np.ndindex():
        count += 1 + len(index)
    for index in np.ndindex(2, i, 3):
        count += index[1]
    return total, weighted, paired, count


def lists_with_one_name(i, a):
    found, other = [i], [2]
    found += [a[0, 0]]
    found += (5, 6)
    other *= 3
    pair = kept = (1, 2)
    pair += (3,)
    return sum(found), len(other), len(kept), len(pair), len(list(pair) + other.copy())


@pytest.mark.parametrize(
    "function",
    [
        an_iterator_is_used_up_once, zip_takes_in_turn, iterators_cross_calls_and_branches,
        maps_and_filters, reductions, mixed_tuples, ranges, walks_over_arrays, lists_with_one_name,
    ],
)  # fmt: skip
def test_same_as_cpython(function):
    assert_like_python(function)


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_ranges_at_the_ends_of_the_integers(dtype):
    def summary(items):
        count, first, last = 0, dtype(0), dtype(0)
        for item in items:
            first, last, count = first if count else dtype(item), dtype(item), count + 1
        return dtype(count), first, last

    summarise = cuda.jit(summary, device=True)

    @cuda.jit
    def kernel(bounds, out):
        i = cuda.grid(1)
        start, stop, step = bounds[i]
        span = range(start, stop, step)
        out[i, 0] = summarise(span)
        out[i, 1] = summarise(reversed(span))
        out[i, 2] = dtype(len(span)), dtype(start in span), dtype(span[-1] if span else dtype(0))
        if step == 1:
            out[i, 3] = summarise(reversed(range(start, stop)))

    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    ends = [low, low + 1, low + 5, 0, 2**63 - 3, high - 4, high - 1, high]
    steps = [1, 2, 3, 2**62, high] + ([-1, -2, low, -(2**62)] if low else [2**63])
    spans = [r for r in itertools.starmap(range, itertools.product(ends, ends, steps)) if not r[9:]]
    expected = np.zeros((len(spans), 4, 3), dtype)
    for row, r in zip(expected, spans):
        row[:3] = summary(r), summary(reversed(r)), (len(r), r.start in r, dtype(r[-1] if r else 0))
        row[3] = row[1] * (r.step == 1)
    out = np.zeros_like(expected)
    kernel[len(spans), 1](np.array([(r.start, r.stop, r.step) for r in spans], dtype), out)
    np.testing.assert_array_equal(out, expected)


def test_errors_at_run_time():
    @cuda.jit
    def kernel(out, case, huge):
        if case == 0:
            out[0] = next(iter(range(case)))
        elif case == 1:
            out[0] = max(range(case, 0))
        elif case == 2:
            out[0], out[1] = range(case + 1)
        elif case == 3:
            out[0] = (1, 2).index(case)
        elif case == 4:
            out[0] = range(case)[-5]
        elif case == 5:
            out[0] = len(range(-case, 2**63 - 1))
        else:
            out[0] = sum(range(0, huge, 2**62))

    errors = [StopIteration, *[ValueError] * 3, IndexError, OverflowError, OverflowError]
    for case, error in enumerate(errors):
        with pytest.raises(error):
            kernel[1, 1](np.zeros(2), case, np.uint64(2**63 + 1))


def test_numbas_hints():
    numba = pytest.importorskip("numba")

    @numba.njit
    def field(row, position):
        return row[numba.literally(position)]

    @cuda.jit
    def kernel(columns, out):
        for column in numba.literal_unroll(columns):
            for j in numba.prange(out.size):
                out[j] += column[j]
        for k in numba.literal_unroll((0, 1)):
            out[k] += columns[k][2] + field(columns, 1)[0]

    out = np.zeros(3)
    kernel[1, 1]((np.array([1, 2, 3], np.int8), np.array([0.5, 0.25, 0.125])), out)
    assert out.tolist() == [5, 2.875, 3.125]


@pytest.mark.parametrize(
    "body",
    [
        "b = [x]\nc = b\nb += [x]",
        "b = c = [x]\nb *= 2",
        "b = [x]\nc = (1, b)\nb += [x]",
        "b = [x]\nc = b if x else [x]\nb += (x,)",
        "b = [x]\nf = lambda: b\nb += [x]",
        "b = rows\nb += [x]",
        "def grow(b): b += [x]\ngrow((x,))\ngrow([x])",
        "b = [x] + [x]\nc = b[:]\nd = c\nc += [x]",
        "_, *b = 1, 2\nc = b\nb += [x]",
        "b = [x]\nfor _ in b:\n    b += [x]\n    break",
        "b = [x, 1]\nfor _ in b:\n    b += [x]",
        "operator.iadd([x], [x])",
        "[x].append(1)",
        "rows.sort()",
    ],
)
def test_a_change_to_a_list_that_could_be_seen_is_refused(body):
    message = refusal(body, rows=[1, 2], operator=operator)
    assert "list cannot be changed" in message or "cannot change a list" in message
