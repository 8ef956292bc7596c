import numpy as np
import pytest

from lanewise import cuda
from lanewise.ir.walk import functions
from lanewise.passes.catalogue import Pass
from passes.harness import loops, names, optimisation, optimised, written

FLOATS, INTEGERS = np.zeros(8), np.zeros(8, np.int64)


def body(text, *args, **options):
    """The optimised kernel that runs the text, on the array `a` and the integer `n`."""
    lines = "".join(f"    {line}\n" for line in ["t = cuda.threadIdx.x", *text.split("\n")])
    return optimised(written(f"def kernel(a, n):\n{lines}"), *args or (FLOATS, 1), **options)


@pytest.mark.parametrize("value", ["x * y + z", "z + x * y", "z - x * y", "x * y - z"])
@optimisation(Pass.FUSE)
def test_a_product_is_fused_into_its_sum(value):
    found = names(body(f"x, y, z = a[0], a[1], a[2]\na[t] = {value}"))
    assert found.count("fma") == 1


@pytest.mark.parametrize(
    "text",
    ["a[t] = a[n] * a[n]", "x = a[n + 1]\na[t] = x + a[1 + n]", "a[t] = a[n]\na[0] = a[t]"],
)
@optimisation(Pass.SIMPLIFY)
def test_a_cell_is_loaded_once(text):
    assert names(body(text)).count("load") == 1


@pytest.mark.parametrize("text", ["x = 1 if t < n else 2", "x = 2\nif t < n:\n    x = 1"])
@optimisation(Pass.SIMPLIFY)
def test_a_cheap_branch_becomes_a_select(text):
    assert "select" in names(body(f"{text}\na[0] = x"))


@pytest.mark.parametrize(
    "text",
    ["x = t ^ n", "x = a[t] + (t ^ n)", "x = 0\nfor k in range(n):\n    x ^= k\n    a[k] = 1"],
)
@optimisation(Pass.DEAD_CODE)
def test_an_unused_value_is_not_computed(text):
    assert {"xor", "load"}.isdisjoint(names(body(f"{text}\na[0] = 1")))


@pytest.mark.parametrize(
    "text",
    [
        "if t < len(a):\n    a[t] = 1",
        "if t >= a.size:\n    return\na[t] = 1",
        "if t + 1 <= a.shape[0]:\n    a[t] = 1",
        "for k in range(len(a)):\n    a[k] = 1",
        "k = t\nwhile k < len(a):\n    a[k] = 1\n    k += 64",
    ],
)
@optimisation(Pass.RANGES)
def test_a_guarded_index_is_neither_wrapped_nor_checked(text):
    assert {"wrap", "check"}.isdisjoint(names(body(text)))


@pytest.mark.parametrize("value", ["cuda.blockDim.x", "cuda.gridsize(1)", "t % cuda.blockDim.y"])
@optimisation(Pass.SPECIALISE)
def test_the_shape_of_the_block_is_a_constant(value, monkeypatch):
    """The ranges would find that too, but only after the search for waits."""
    monkeypatch.setattr("lanewise.passes.pipeline.fold_ranges", lambda function, _: function)
    assert "block_dim" not in names(body(f"a[t] = {value}"))


@pytest.mark.parametrize(
    "text",
    [
        "for k in range(3):\n    a[k] = t",
        "for k in range(8, 2, -2):\n    a[k] = t",
        "k = 4\nwhile k:\n    a[k] = t\n    k >>= 1",
        "k = 0\nwhile True:\n    a[k] = t\n    k += 1\n    if k == 3:\n        break",
    ],
)
@optimisation(Pass.UNROLL)
def test_a_loop_of_three_iterations_is_unrolled(text):
    function = body(text)
    assert not loops(function) and names(function).count("store") == 3


@pytest.mark.parametrize("calls", ["a[0] = mix(mix(n))", "a[0] = mix(n)\n    a[1] = mix(a[2])"])
@optimisation(Pass.KEEP_CALLS)
def test_a_function_that_would_be_copied_too_much_stays_a_call(calls, monkeypatch):
    monkeypatch.setattr("lanewise.passes.transforms.inline._MAX_GROWTH", 10)

    @cuda.jit(device=True)
    def mix(x):
        for _ in range(x):
            x = (x ^ x >> 3) * 5 + (x ^ x >> 5) * 7 + (x ^ x >> 7) * 9 + (x ^ x >> 9) * 11
            x = (x ^ x >> 4) * 5 + (x ^ x >> 6) * 7 + (x ^ x >> 8) * 9 + (x ^ x >> 2) * 11
            x = (x ^ x >> 1) * 5 + (x ^ x >> 2) * 7 + (x ^ x >> 3) * 9 + (x ^ x >> 4) * 11
        return x

    function = optimised(written(f"def kernel(a, n):\n    {calls}", mix=mix), INTEGERS, 1)
    assert names(function).count("call") == 2 and len(functions(function)) == 2


@pytest.mark.parametrize(
    "calls",
    [
        "fill(a, t & 7, 3)\n    fill(a, 1, 3)",
        "if t < 8:\n        fill(a, t, 3)\n        fill(a, 7 - t, 3)",
    ],
)
@optimisation(Pass.ARGUMENTS)
def test_a_function_that_stays_a_call_knows_its_arguments(calls, monkeypatch):
    monkeypatch.setattr("lanewise.passes.transforms.inline._MAX_GROWTH", -1)

    @cuda.jit(device=True)
    def fill(a, start, count):
        for k in range(count):
            a[start + k] = k

    source = f"def kernel(a):\n    t = cuda.threadIdx.x\n    {calls}"
    function = functions(optimised(written(source, fill=fill), FLOATS))[0]
    assert not loops(function) and "wrap" not in names(function)
