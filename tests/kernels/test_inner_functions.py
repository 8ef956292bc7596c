"""Inner functions and lambdas, against CPython. These run on every supported version of Python."""

import numpy as np
import pytest
from like_python import assert_like_python, refusal

from lanewise import cuda

pytestmark = pytest.mark.usefixtures("device")
OFFSET = 100


def both(function):
    """Callable from Python and from kernels."""
    compiled = cuda.jit(function, device=True)
    return type("Both", (type(compiled),), {"__call__": staticmethod(function)})(function)


@both
def twice(f, x):
    return f(f(x))


@both
def counter(start):
    def bump(step=1):
        nonlocal start
        start += step
        return start

    return bump


def captures_are_read_at_the_call(i, a):
    def at(j):
        return a[row, min(max(j, 0), 3)] * scale + OFFSET

    row, scale = 0, 1
    first = at(i - 1)
    row = i % 3
    total = 0
    for k in range(i):
        scale = k / 2
        total += at(k)
    late = (lambda: scale, lambda s=scale: s)
    scale = -7
    return first, total, late[0](), late[1](), (lambda: i)()


def nonlocal_variables(i, a):
    total = count = 0

    def add(x):
        nonlocal total, count, last
        if x > 30:
            return False
        total += x
        count += 1
        last = x
        return True

    def add_row(r):
        def one(c):
            return add(a[r, c])

        c = 0
        while c < 4 and one(c):
            c += 1

    last = -1
    for r in range(i % 4):
        add_row(r)
    before = total + add(i) + total
    return total, count, last, before


def parameters(i, a):
    def mix(x: float, /, y: "int" = i, *rest: np.ndarray[int | None], z: list[int] = i + 1, w=2):
        return x + 10 * y + 100 * z + 1000 * w + len(rest)

    i += 50
    return mix(1), mix(1, 2, 3, 4), mix(1, w=5, y=3), mix(*(1, 2), z=0), mix(1, **{"z": 4})  # noqa: PIE804


def passed_and_returned(i, a):
    calls = 0

    def step(x):
        nonlocal calls
        calls += 1
        return x * 2 + i

    first, second = counter(i), counter(10)
    alias = first
    for _ in range(i % 3):
        alias(5)
        fresh = counter(calls)
        fresh()
        calls = fresh()
    return twice(step, 1), calls, first(), second(), second(), twice(lambda v: v + a[0, 0], i)


def recursion(i, a):
    visits = 0

    def fibonacci(n):
        nonlocal visits
        if n < 2:
            return n
        visits += 1
        return fibonacci(n - 1) + fibonacci(n - 2)

    return fibonacci(i), visits


def a_captured_variable_may_change_its_type(i, a):
    def size():
        return len(thing)

    if i % 2:
        thing = a
        n = size()
    else:
        thing = (1, 2)
        n = size()
    thing = a[0]
    width = 1

    def picked():
        return (a, 2.5)[width:][0]

    return n, size(), picked()


@pytest.mark.parametrize(
    "function",
    [
        captures_are_read_at_the_call, nonlocal_variables, parameters, passed_and_returned,
        pytest.param(recursion, marks=pytest.mark.cpu_only("OpenCL has no recursion")),
        a_captured_variable_may_change_its_type,
    ],
)  # fmt: skip
def test_same_as_cpython(function):
    assert_like_python(function)


def test_barriers_and_the_hosts_variables_in_an_inner_function():
    size = 16

    @cuda.jit
    def kernel(values):
        tile = cuda.shared.array(size, np.int64)
        t = cuda.threadIdx.x
        mine = values[t]

        def exchange(distance):
            nonlocal mine
            tile[t] = mine
            cuda.syncthreads()
            mine += tile[(t + distance) % size]
            cuda.syncthreads()

        for level in range(4):
            exchange(1 << level)
        values[t] = mine

    values = np.arange(size)
    kernel[1, size](values)
    assert values.tolist() == [120] * size


@pytest.mark.parametrize(
    "body, reason",
    [
        ("f = lambda: y\na[0] = f()\ny = 1", "`y` is used before it is assigned"),
        ("y = a if x else x\nif x: y = x\nf = lambda: y", "on one path"),
        ("f = lambda: y\nif x: y = a\nelse: y = x\nf()", "`y` is float64[::1] on one path"),
        ("f = (lambda: 1) if x else (lambda: 2)\nf()", "the lambda of line 2"),
        ("def f(p): pass\nf()", "cannot call `f`"),
        ("def f(): yield 1\nf()", "a generator"),
        ("a[0] = sum(v for v in a)", "a generator expression"),
        ("b = {'key': x}", "a dict"),
    ],
)
def test_refusals(body, reason):
    assert reason in refusal(body)
