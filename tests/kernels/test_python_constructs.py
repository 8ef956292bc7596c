"""The front end, against CPython itself. These run on every supported version of Python."""

import collections
import inspect
import math
import sys

import numpy as np
import pytest

import lanewise as lw
from lanewise import cuda
from lanewise.ir.walk import functions, operations

pytestmark = pytest.mark.usefixtures("device")

Point = collections.namedtuple("Point", "x y")
ORIGIN = Point(3, 4.5)
STEPS = (1, 2, 4)
SETTINGS = {"scale": 3}
TABLE = np.arange(12.0).reshape(3, 4) ** 2


def loops_with_else(i, a):
    total = 0
    for k in range(i, -3, -2):
        if k == 4:
            break
        if k % 3 == 0:
            continue
        total += k
    else:
        total += 100
    while total > 7 or total < -2:
        total = total // 2
        if total == 13:
            break
    else:
        total -= 1
    return total


def return_from_nested_loops(i, a):
    for row in range(a.shape[0]):
        for col in range(len(a[row])):
            if a[row, col] > 2 * i:
                return row * 10 + col
    return -1


def endless_loop(i, a):
    while True:
        i += 3
        if i % 7 == 0:
            return i


def chains_and_short_circuits(i, a):
    return (
        (2 < i <= 9 != i)
        + 2 * ((i > 20 and a[0, 0]) or i % 5)
        + (not i)
        + (i in STEPS)
        + (i not in {3, 5})
    )


def integer_becomes_float(i, a):
    x = y = 0
    for k in range(i % 5):
        y = x
        x = x + a[1, k] / 8
    return x + y


def assigned_only_in_a_later_turn(i, a):
    total = 0.0
    for k in range(1 + i % 4):
        if k > 0:
            total += previous  # noqa: F821
        previous = a[2, k]
    return total


def tuples(i, a):
    first, *middle, last = (i, i + 1, i + 2, 0.5)
    p, (q, r) = last, (first, middle[-1])
    p, q = q, p
    both = (p, q) + STEPS[1:]  # noqa: RUF005
    rows, cols = a.shape
    return (
        both[i % 4] + r + rows * cols + max(STEPS) + min(i, 4, 9) + ((i, 1) < (5, 2)) + sum(middle)
    )


def named_and_global_values(i, a):
    return (
        ORIGIN.x * i
        + ORIGIN[1]
        + SETTINGS["scale"]
        + TABLE[i % 3, -1]
        + math.pi
        + np.finfo(np.float32).eps * 0
    )


def slices(i, a):
    window = a[i % 3 : i % 3 + 2, 1:-1]
    backwards = a[-1][i - 20 :: -2]
    total = window[1, -1] + window.size + a.T[2, 1] + a[..., 0][1] + a[None, 1:][0, 0, 2]
    for position, value in enumerate(backwards):
        total += position * value
    return total + len(a[0, i - 9 : 30 - i : 1 + i % 3]) + a[1:3].max() + a[0].sum()


def iterators(i, a):
    total = 0
    for k, (x, step) in enumerate(zip(a[0], STEPS), 2):
        total += k * x * step
    for k in reversed(range(1, i, 3)):
        total = total / 2 + k
    for k in range(2**63 - 6, 2**63 - 1, 2 + i):
        total += 1
    return total + len(range(i, 3, -2))


def optional_values(i, a):
    best = None
    for k in range(i % 4):
        if best is None or a[0, k] > best:
            best = a[0, k]
    return -1.0 if best is None else best


def shadowed_builtins_and_annotations(i, a):
    max: "anything" = i * 2  # noqa: F821, UP037
    größe = (half := max // 4) + half
    del half
    match i:
        case 1 | 2:
            return 7
        case _:
            return größe


@pytest.mark.parametrize(
    "function",
    [
        loops_with_else, return_from_nested_loops, endless_loop, chains_and_short_circuits,
        integer_becomes_float, assigned_only_in_a_later_turn, tuples, named_and_global_values,
        slices, iterators, optional_values, shadowed_builtins_and_annotations,
    ],
)  # fmt: skip
def test_same_as_cpython(function):
    inner = cuda.jit(function, device=True)

    @cuda.jit
    def apply(a, out):
        i = cuda.grid(1)
        out[i] = inner(i, a)

    a, out = np.random.default_rng(0).integers(1, 60, (5, 6)).astype(float), np.zeros(40)
    apply[1, 40](a, out)
    np.testing.assert_allclose(out, [function(i, a) for i in range(40)], rtol=1e-7)


def test_keywords_defaults_and_starred_calls():
    @cuda.jit(device=True)
    def combine(a, b=10, *rest, scale=1):
        return (a + b + len(rest)) * scale

    @cuda.jit
    def kernel(out, *pair):
        out[0] = combine(1)
        out[1] = combine(1, scale=3, b=2)
        out[2] = combine(*pair)
        out[3] = combine(0, *pair, 5)

    out = np.zeros(4, np.int64)
    kernel[1, 1](out, 20, 30)
    assert out.tolist() == [11, 9, 50, 22]


def test_kernel_without_source():
    scope = {"gpu": cuda}
    exec("def k(out):\n    out[gpu.grid(1)] = later", scope)
    kernel = cuda.jit(scope["k"])
    with pytest.raises(OSError):
        inspect.getsource(scope["k"])
    out = np.zeros(3)
    with pytest.raises(lw.CompileError, match="`later` is not defined"):
        kernel[1, 3](out)
    scope["later"] = 4
    kernel[1, 3](out)
    assert out.tolist() == [4] * 3


@pytest.mark.filterwarnings("ignore:.*has changed")
def test_globals_are_bound_at_the_first_compilation():
    scope = {"cuda": cuda, "value": 1}
    exec("def k(out):\n    out[cuda.grid(1)] = value", scope)
    kernel = cuda.jit(scope["k"])
    kernel[1, 2](np.zeros(2))
    scope["value"] = 2
    other = np.zeros(4, np.int32)
    kernel[1, 4](other)
    assert other.tolist() == [1] * 4


@pytest.mark.parametrize("flag", [False, True])
def test_dead_branches_are_not_typed(flag):
    step = cuda.jit(lambda x: x + 1, device=True) if flag else None

    @cuda.jit
    def kernel(out, extra):
        scratch = cuda.local.array(2, out.dtype) if flag else None
        if scratch is not None:
            scratch[0] = step(1)
            out[0] = scratch[0]
        if extra is not None:
            out[1] = extra.nothing

    out = np.zeros(2, np.int16)
    kernel[1, 1](out, None)
    assert out.tolist() == [2 * flag, 0]


def test_copied_loop_tests_and_tails_leave_one_barrier_each():
    @cuda.jit
    def kernel(a):
        while cuda.syncthreads_or(a[cuda.threadIdx.x] > 0) and a.size:
            a[cuda.threadIdx.x] -= 1
        if a[cuda.threadIdx.x] < -1:
            a[cuda.threadIdx.x] = 9
        else:
            a[cuda.threadIdx.x] = 7
        wait()

    wait = cuda.syncthreads
    a = np.array([0, 3, 2])
    kernel[1, 3](a)
    assert a.tolist() == [9, 7, 7]
    (translated,) = kernel._variants.translations.values()
    names = [op.name for f in functions(translated.kernel.function) for op in operations(f.body)]
    assert (names.count("barrier_count"), names.count("barrier")) == (1, 1)


@pytest.mark.parametrize("order", "CF")
def test_slice_assignment(order):
    def assign(a):
        a[0, :] = 5
        a[1, 1:] = a[1, :-1]
        a[2, :-2] = a[2, 2:]
        a[3, ::2] = (1, 2, 3)
        a[4:, :3] = a[3, 3:]
        a[:, 5][4:].fill(-1)
        a[1:, :-1] = a[:-1, 1:]

    found = np.arange(36).reshape(6, 6, order=order)
    expected = found.copy()
    assign(expected)
    cuda.jit(assign)[1, 1](found)
    np.testing.assert_array_equal(found, expected)


def test_asserts_are_skipped_and_raise_ends_its_thread_when_unchecked():
    @cuda.jit(bounds="unchecked")
    def kernel(out):
        i = cuda.grid(1)
        assert 0 < i < 2 and out.size == 1, "never checked"
        if i == 2:
            raise ValueError("ends the thread")
        out[i] = 1

    out = np.zeros(4)
    kernel[1, 4](out)
    assert out.tolist() == [1, 1, 0, 1]


@pytest.mark.slow_on_drivers
def test_large_functions_stay_calls_and_keep_their_thread():
    lines = [
        f"    x = (x * 3 + a[(x + {n}) % a.size] + cuda.threadIdx.x) % 1009" for n in range(40)
    ]
    source = "\n".join(["def mix(a, x):", *lines, "    return x"])
    scope = {"cuda": cuda}
    exec(source, scope)
    mix = cuda.jit(scope["mix"], device=True)
    calls = "".join(f"    if i % {n + 2}:\n        x = mix(a, x)\n" for n in range(9))
    exec(
        f"def k(a, out):\n    i = x = cuda.grid(1)\n{calls}    out[i] = x",
        inner := {"cuda": cuda, "mix": mix},
    )
    a, out, expected = np.arange(17) * 5, np.zeros(40, np.int64), np.zeros(40, np.int64)
    cuda.jit(inner["k"])[1, 40](a, out)
    for i in range(40):
        fake = type("cuda", (), {"grid": lambda n: i, "threadIdx": Point(i, 0)})
        scope["cuda"] = inner["cuda"] = fake
        inner["mix"] = scope["mix"]
        inner["k"](a, expected)
    np.testing.assert_array_equal(out, expected)


def test_a_skipped_assert_false_leaves_the_tests_before_it_alone():
    @cuda.jit(bounds="skip")
    def kernel(out):
        i = cuda.grid(1)
        assert (
            i > 100  # Python 3.11 places the failure at the last comparison.
            and 0 < i < 0
            and i < -1
        )
        if i == 0:
            out[i] = 1
        elif i == 1:
            out[i] = 2
        elif i < 4:
            for n in range(3):
                if n == i:
                    out[i] = 3
                    return
            assert False, "not found"  # noqa: B011
        else:
            assert False  # noqa: B011

    out = np.zeros(5)
    kernel[1, 5](out)
    assert out.tolist() == [1, 2, 3, 0, 0]


def test_a_keyword_may_have_any_name():
    names = "self callee function target rule ctx"
    Named = collections.namedtuple("Named", names)

    @cuda.jit(device=True)
    def total(self, callee, function, target, rule, ctx):
        return sum(Named(self=self, callee=callee, function=function, target=target, rule=5, ctx=6))

    @cuda.jit
    def kernel(out):
        out[0] = total(self=1, callee=2, function=3, target=4, rule=0, ctx=0)

    out = np.zeros(1)
    kernel[1, 1](out)
    assert out[0] == 21


def test_questions_about_types_and_starred_indices():
    def ask(out, a, x):
        out[0] = type(a[0, 0]) is np.float32
        out[1] = a.dtype.type is np.float32
        out[2] = a.dtype.type is np.float64
        out[3] = type(x) is float
        out[4] = type(x) is int
        out[5] = a.dtype.itemsize + (a.dtype.kind == "f")
        out[6] = sys.float_info.epsilon
        out[7] = round(x, None)
        out[8] = a[(*a.shape[:0], 1, 2)] + a[tuple([0, 1])]  # noqa: C409

    (found, expected), a = np.zeros((2, 9)), np.arange(6, dtype="f4").reshape(2, 3)
    cuda.jit(ask)[1, 1](found, a, 2.7)
    ask(expected, a, 2.7)
    np.testing.assert_array_equal(found, expected)


def test_each_call_of_a_large_function_returns_a_local_array_of_its_own():
    scope = {"cuda": cuda, "np": np}
    padding = "    s = s * s - x\n" * 100
    exec(
        "@cuda.jit(device=True)\ndef make(x):\n    t = cuda.local.array(2, np.float64)\n    s = x\n"
        f"{padding}    t[0], t[1] = x, s\n    return t\n"
        "def kernel(out):\n"
        + "".join(f"    a{n} = make(out[{n}])\n" for n in range(40))
        + "".join(f"    out[{n}] = a{n}[0]\n" for n in range(40)),
        scope,
    )
    out = np.arange(40.0)
    cuda.jit(scope["kernel"])[1, 1](out)
    np.testing.assert_array_equal(out, np.arange(40))


def test_a_recursive_function_cannot_return_its_local_array():
    @cuda.jit(device=True)
    def build(n):
        own = cuda.local.array(1, np.float64)
        own[0] = build(n - 1)[0] if n else 0
        return own

    @cuda.jit
    def kernel(out):
        out[0] = build(3)[0]

    with pytest.raises(lw.CompileError, match="cannot return its local array"):
        kernel[1, 1](np.zeros(1))
