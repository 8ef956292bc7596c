import numpy as np
import pytest

import lanewise as lw
from lanewise import cuda, sycl

pytestmark = pytest.mark.usefixtures("device")


def compile_error(body, tmp_path):
    path = tmp_path / "my kernels é.py"
    path.write_text(f"def k(a, x):\n    {body}\n", encoding="utf-8")
    scope = {"cuda": cuda, "np": np, "plain": lambda: 1, "rows": [0, 1], "prices": {4: 1}}
    scope |= {"masked": np.ma.array([1, 2], mask=[0, 1])}
    scope |= {"count": count, "table": np.zeros(2)}
    exec(compile(path.read_text(encoding="utf-8"), str(path), "exec"), scope)
    with pytest.raises(lw.CompileError) as caught:
        cuda.jit(scope["k"])[1, 1](np.zeros(4), 1.5)
    assert caught.type is lw.CompileError
    assert f'File "{path}", line ' in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize(
    "body, reason",
    [
        ("a[x] = 1", "an index must be an integer"),
        ("a[0, 0] = 1", "too many indices for `a` (float64[::1]), which has 1 axis"),
        ("a[cuda.threadidx.x] = 1", "did you mean `threadIdx`?"),
        ("a[0] = x << 1", "`<<` is not defined for `x` (float64), int64"),
        ("a[0] = a.colour", "no attribute `colour`"),
        ("a[0] = plain()", "@cuda.jit(device=True)"),
        ("a[0] = missing", "`missing` is not defined"),
        ("return x", "cannot return a value"),
        ("b = {1: x}", "a dict"),
        ("b = [v for v in a]", "comprehension"),
        ("b = f'{x}' + 'a'", "an f-string"),
        ("yield x", "a generator"),
        ("try:\n        a[0] = 1\n    except Exception:\n        pass", "`try`"),
        ("b = a if x else x\n    a[0] = b", "on one path"),
        ("b = cuda.local.array(cuda.threadIdx.x, np.int32)", "must be known at compile time"),
        ("b = cuda.shared.array(10**6, np.int32)", "the limit is 232448"),
        ("b = (1, 2)\n    b[0] = 3", "cannot be changed"),
        ("p, q = (1, 2, 3)", "cannot unpack 3 values"),
        ("a.reshape(2, 2)[[0, 1]] = 1", "a list as an index"),
        ("a.reshape(2, 2)[rows] = 1", "a list as an index"),
        ("a[0] = round(x, 2.0)", "digits must be an integer"),
        ("a[0] = masked[1]", "mask"),
        ("a[0] = prices[a.size]", "the key of a dict must be known"),
        ("cuda.syncthreads", "`syncthreads` is not called"),
        ("if x:\n        cuda.threadfence", "`threadfence` is not called"),
        ("g = cuda.cg.this_grid(); g.sync", "is not called"),
        ("b = np.zeros(3)", "use cuda.local.array"),
        ("a[0] = np.random.rand()", "lanewise.cuda.random"),
        ("cuda.synchronize()", "it is for the host"),
        ("count[1, 1](a)", "a kernel cannot launch another"),
        ("cuda.atomic.add(a[0], 1)", "called as atomic.add(ary, idx, val)"),
        ("b = cuda.local.array(4)", "called as local.array(shape, dtype, alignment=None)"),
        ("table[0] = x", "read-only constant; pass it as an argument"),
        ("cuda.grid(4)", "1, 2 or 3"),
        ("cuda.atomic.xor(a, 0, 1)", "needs an array of integers"),
    ],
)
def test_compile_errors_name_their_cause(body, reason, tmp_path):
    assert reason in compile_error(body, tmp_path)


def test_the_caret_counts_characters(tmp_path):
    source, caret = compile_error("é = 1; a[0] = é + a.colour", tmp_path).splitlines()[-2:]
    assert source[caret.index("^") : len(caret)] == "a.colour"


def test_a_launch_that_forgot_its_shared_memory_is_told():
    @cuda.jit(bounds="raise")
    def kernel():
        cuda.shared.array(0, np.float32)[0] = 1

    with pytest.raises(IndexError, match="gets its size from the launch"):
        kernel[1, 1]()


def test_the_chain_leaves_out_our_own_wrapper():
    with pytest.raises(lw.CompileError, match="colour") as caught:
        sycl.call_kernel(lambda item: item.colour, sycl.Range(1))
    assert "called from" not in str(caught.value)


def test_an_error_in_a_callee_shows_the_chain():
    @cuda.jit(device=True)
    def inner(x):
        return x[0]

    @cuda.jit
    def outer(a):
        a[0] = inner(a[1])

    with pytest.raises(lw.CompileError) as caught:
        outer[1, 1](np.zeros(2))
    text = str(caught.value)
    assert text.index("return x[0]") < text.index("called from") < text.index("inner(a[1])")
    assert not any("frontend/control" in str(entry.path) for entry in caught.traceback)


@pytest.mark.parametrize("shift, index, thread, block", [(1, 70, 5, 2), (-71, -71, 0, 0)])
def test_a_stray_index_is_reported_and_touches_nothing(shift, index, thread, block):
    @cuda.jit(bounds="raise")
    def kernel(table, shift):
        i = cuda.grid(1)
        if i < 70:
            table[1, i + shift] = 1

    whole = np.zeros((3, 70))
    with pytest.raises(IndexError) as caught:
        kernel[3, 32](whole[:2], shift)
    for part in (
        f"index {index} ", "axis 1 of `table`", "shape (2, 70)", f"thread ({thread}, 0, 0)",
        f"block ({block}, 0, 0)", "table[1, i + shift] = 1", 'bounds="skip"', __file__,
    ):  # fmt: skip
        assert part in str(caught.value)
    assert not whole[0].any() and not whole[2].any()
    kernel[3, 32](whole[:2], 0)
    assert whole[1].all()


@pytest.mark.parametrize("start, stop", [(0, 51), (-51, 3), (40, 60)])
def test_a_loop_that_strays_at_either_end_is_caught(start, stop):
    @cuda.jit(bounds="raise")
    def kernel(a, start, stop, out):
        total = 0.0
        for k in range(start, stop):
            total += a[k]
        out[cuda.grid(1)] = total

    a, out = np.arange(50.0), np.zeros(8)
    with pytest.raises(IndexError):
        kernel[1, 8](a, start, stop, out)
    kernel[1, 8](a, -3, 50, out)
    assert (out == a.sum() + a[-3:].sum()).all()


def test_skipped_accesses_read_zero_and_write_nothing():
    @cuda.jit(bounds=" Skip ")
    def kernel(a, out):
        i = cuda.grid(1)
        out[i] = a[i][0] + a[i, 1] + 1

    whole = np.full(12, -1.0)
    kernel[1, 12](np.ones((3, 2)), whole[:5])
    assert whole.tolist() == [3, 3, 3, 1, 1] + [-1] * 7


def test_raise_and_assert_reach_the_host():
    class Refused(Exception):
        pass

    @cuda.jit(debug=True)
    def kernel(a, mode):
        i = cuda.grid(1)
        if mode == 0 and i == 5:
            raise Refused("too {large}", i)
        assert mode != 1, "mode one"
        a[i] = 1 // (mode - 2)

    a = np.zeros(8, np.int64)
    with pytest.raises(Refused) as caught:
        kernel[1, 8](a, 0)
    assert caught.value.args == ("too {large}", 5)
    assert "thread (5, 0, 0)" in caught.value.__notes__[0]
    with pytest.raises(AssertionError, match="mode one"):
        kernel[1, 8](a, 1)
    with pytest.raises(ZeroDivisionError):
        kernel[1, 8](a, 2)


@cuda.jit
def count(a):
    cuda.atomic.add(a, 0, 1)


@pytest.mark.parametrize(
    "shape, reason",
    [
        ((1, 1025), "from 1 to 1024"),
        ((1, (32, 33)), "the limit is 1024"),
        ((1, (1, 1, 65)), "from 1 to 64"),
        ((1, 0), "from 1 to"),
        (((1, 65536), 1), "from 0 to 65535"),
        ((-1, 1), "from 0 to"),
        ((2.0, 1), "must be an integer"),
        (((1, 1, 1, 1), 1), "1, 2 or 3 dimensions"),
        ((1, 1, 0, 10**6), "232448"),
        (1, r"kernel\[grid, block\]"),
    ],
)
def test_a_bad_launch_shape_names_the_limit(shape, reason):
    with pytest.raises(lw.LaunchError, match=reason):
        count[shape](np.zeros(1, np.int32))


@pytest.mark.parametrize(
    "shape, threads", [((0, 4), 0), (([2, np.int16(3)], np.array([4, 1])), 24)]
)
def test_shapes_as_people_write_them(shape, threads):
    a = np.zeros(1, np.int32)
    count[shape](a)
    assert a[0] == threads


@pytest.mark.parametrize(
    "args, reason",
    [((), "missing"), (([1],), "argument `a`.*list"), ((np.array(["x"], object),), "dtype")],
)
def test_bad_arguments(args, reason):
    with pytest.raises(TypeError, match=reason):
        count[1, 1](*args)
