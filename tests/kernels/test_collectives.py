import operator
from itertools import accumulate

import numpy as np
import pytest

import lanewise as lw
from lanewise import cuda, sycl

GROUPS = {"block": lw.block, "warp": lw.warp}
SHAPES = [(1,), (70,), (8, 4, 3)]


@cuda.jit(device=True)
def place():
    x, y, z = cuda.threadIdx.x, cuda.threadIdx.y, cuda.threadIdx.z
    return cuda.blockIdx.x, (z * cuda.blockDim.y + y) * cuda.blockDim.x + x


def by_group(name, function, data):
    """Applies `function` to the list of each group's items."""
    size = 32 if name == "warp" else data.shape[1]
    rows = data.tolist()
    return [
        [x for n in range(0, len(row), size) for x in function(row[n : n + size])] for row in rows
    ]


def compose(f, g):
    """Of two maps `a * x + b`. It is associative, but does not commute."""
    return f[0] * g[0] % 1009, (f[1] * g[0] + g[1]) % 1009


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("name", GROUPS)
def test_an_operation_that_does_not_commute_keeps_the_order(device, name, shape):
    group, op = GROUPS[name], cuda.jit(compose, device=True)

    @cuda.jit
    def kernel(maps, out):
        b, t = place()
        own = maps[b, t, 0], maps[b, t, 1]
        out[0, b, t, 0], out[0, b, t, 1] = group.reduce(own, op)
        out[1, b, t, 0], out[1, b, t, 1] = group.inclusive_scan(own, op)
        out[2, b, t, 0], out[2, b, t, 1] = group.exclusive_scan(own, op, (2, 3))

    maps = np.random.default_rng(1).integers(1, 1009, (2, np.prod(shape), 2))
    kernel[2, shape](maps, out := np.zeros((3, *maps.shape), "i8"))
    expected = [
        lambda items: [list(accumulate(items, compose))[-1]] * len(items),
        lambda items: accumulate(items, compose),
        lambda items: accumulate(items[:-1], compose, initial=(2, 3)),
    ]
    np.testing.assert_array_equal(out, [by_group(name, each, maps) for each in expected])


@pytest.mark.parametrize("name, threads", [("block", 45), ("block", 256), ("warp", 45)])
def test_sums_extremes_broadcasts_and_sorts(device, name, threads):
    group = GROUPS[name]

    @cuda.jit
    def kernel(x, out):
        b, t = place()
        own = x[b, t]
        out[0, b, t] = group.reduce(own)
        out[1, b, t] = group.reduce(own, max)
        out[2, b, t] = group.reduce(own > 3, op=lambda p, q: p + q)
        out[3, b, t] = group.exclusive_scan(own)
        out[4, b, t] = group.broadcast(own, 11)
        out[5, b, t] = group.sort(own)
        out[6, b, t] = group.sort(own, lambda p, q: abs(p) > abs(q))

    x = np.random.default_rng(2).integers(-9, 10, (3, threads)).astype("f4")
    kernel[3, threads](x, out := np.zeros((7, *x.shape), "f4"))
    expected = [
        lambda items: [sum(items)] * len(items),
        lambda items: [max(items)] * len(items),
        lambda items: [sum(item > 3 for item in items)] * len(items),
        lambda items: accumulate(items[:-1], initial=0),
        lambda items: [items[11]] * len(items),
        sorted,
        lambda items: sorted(items, key=abs, reverse=True),
    ]
    np.testing.assert_array_equal(out, [by_group(name, each, x) for each in expected])


def test_collectives_in_a_loop_and_in_one_warp(device):
    @cuda.jit
    def kernel(x, out):
        t, carried = cuda.threadIdx.x, 0
        for row in range(x.shape[0]):
            carried += lw.block.reduce(x[row, t] + carried % 7)
        if t // 32 == 1:
            carried += lw.warp.inclusive_scan(t)
        out[t] = carried

    x, carried = np.arange(4 * 96, dtype="i4").reshape(4, 96) * 2**22, 0
    kernel[1, 96](x, out := np.zeros(96, "i8"))
    for row in x.tolist():  # The sums do not fit in the items' type.
        carried += sum(row) + 96 * (carried % 7)
    assert (out - carried).tolist() == [0] * 32 + list(accumulate(range(32, 64))) + [0] * 32


def test_nans_sort_last_and_extremes_skip_them(device):
    @cuda.jit
    def kernel(x, out):
        t = cuda.threadIdx.x
        out[0, t], out[1, t] = lw.block.sort(x[t]), lw.block.reduce(x[t], min)

    x = np.float32([np.nan, 3, -1, np.nan, 2])
    kernel[1, 5](x, out := np.zeros((2, 5), "f4"))
    np.testing.assert_array_equal(out, [np.sort(x), [-1] * 5])


@pytest.mark.parametrize(
    "op",
    [
        None,
        operator.add,
        min,
        cuda.jit(lambda a, b: b ^ a, device=True),
        cuda.jit(lambda a, b: max(a, b), device=True),
    ],
)
def test_the_cpu_reduces_by_vectors_however_the_operation_is_spelt(op, monkeypatch, capfd):
    def kernel(out):
        out[0] = lw.block.reduce(cuda.grid(1), op)

    monkeypatch.setenv("LANEWISE_DUMP", "optimised")
    cuda.jit(kernel)[1, 64](np.zeros(1, "i8"))
    printed = capfd.readouterr().err
    assert "atomic" in printed and "scratch" not in printed


@pytest.mark.parametrize("collective", [lw.block.reduce, lw.block.sort, lw.warp.inclusive_scan])
def test_a_thread_that_has_returned_is_an_error(device, collective):
    @cuda.jit
    def kernel(out):
        if cuda.grid(1) >= out.size:
            return
        out[cuda.grid(1)] = collective(1)

    if collective is lw.warp.inclusive_scan and str(device).startswith("opencl"):
        pytest.skip("OpenCL cannot count a warp's lanes")
    with pytest.raises(RuntimeError, match=r"needs all (64|32) threads of .* only (60|28) have"):
        kernel[1, 64](np.zeros(60, "i8"))


@pytest.mark.parametrize(
    "body, error, message",
    [
        (lambda a: lw.block.reduce(a), lw.CompileError, "a number or a tuple of numbers"),
        (lambda a: lw.block.reduce(1, lambda p, q: (p, q)), lw.CompileError, "give what it takes"),
        (lambda a: lw.warp.exclusive_scan(1, max), lw.CompileError, "needs the `init`"),
        (lambda a: lw.block.broadcast(1, 4), IndexError, "no thread of rank 4 in a block of 4"),
    ],
)
def test_misuse_is_named_with_its_line(body, error, message):
    function = cuda.jit(body, device=True)

    @cuda.jit
    def kernel(a):
        a[0] = function(a)

    with pytest.raises(error, match=f"(?s){message}.*test_collectives.py"):
        kernel[1, 4](np.zeros(4))


def test_the_sanitizer_finds_nothing_in_them():
    @cuda.jit
    def kernel(out):
        t = cuda.grid(1)
        out[t] = lw.block.reduce(t) + lw.block.sort(-t) + lw.warp.exclusive_scan(1)

    with lw.sanitize():
        kernel[1, 40](out := np.zeros(40, "i8"))
    assert out.tolist() == [780 + t - 39 + t % 32 for t in range(40)]


def test_sycl_has_them_as_group_algorithms(device):
    @sycl.kernel
    def kernel(item, out):
        group, i = item.get_group(), item.get_local_linear_id()
        out[0, i] = sycl.reduce_over_group(group, i, 100, operator.add)
        out[1, i] = sycl.inclusive_scan_over_group(group, i, max, 2)
        out[2, i] = sycl.exclusive_scan_over_group(group, i + 1, 1, operator.mul)
        out[3, i] = sycl.group_broadcast(group, 10 * i, 4)
        votes = sycl.any_of_group(group, i > 4), sycl.all_of_group(group, i > 4)
        out[4, i] = 4 * votes[0] + 2 * votes[1] + sycl.none_of_group(group, i > 5)

    sycl.call_kernel(kernel, sycl.NdRange((2, 3), (2, 3)), out := np.zeros((5, 6), "i8"))
    assert out.tolist() == [[115] * 6, [2, 2, 2, 3, 4, 5], [1, 1, 2, 6, 24, 120], [40] * 6, [5] * 6]
