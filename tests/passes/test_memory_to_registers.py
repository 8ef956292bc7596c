"""What need not go through memory does not: tables, local arrays, and cells that loops update."""

import numpy as np
import pytest

from lanewise import cuda, ir
from lanewise.backends.cpu import lowering
from lanewise.backends.cpu.overrides import Overrides, Schedule
from lanewise.cuda import random
from lanewise.ir.walk import operations
from lanewise.passes.catalogue import Pass
from lanewise.passes.pipeline import optimise
from passes.harness import AVX2, assumed, loops, names, optimisation, translated, written

FLOATS, ROWS, STEPS = np.zeros(8), np.zeros((8, 3)), np.int32([1, 0, -1, 2] * 10)
STATES = np.zeros(8, random.xoroshiro128p_dtype)
SEPARATE = assumed((64,))._replace(separate_arrays=True)


def kernel_of(text, out=FLOATS):
    lines = "\n    ".join(["def kernel(a, out, n):", "i = cuda.grid(1)", *text.split("\n")])
    draw = random.xoroshiro128p_uniform_float64
    return translated(written(lines, STEPS=STEPS, draw=draw), FLOATS, out, 5)


def lowered(text, out=FLOATS):
    return lowering.lower(
        kernel_of(text, out), SEPARATE, AVX2, Overrides(width=8, schedule=Schedule.IN_STEP)
    )[0]


def accesses(body, space=ir.GLOBAL):
    ops = operations(body)
    return [op.name for op in ops if op.name in ("load", "store") and op.args[0].type is space]


@pytest.mark.parametrize(
    "text",
    [
        "out[i] = a[i + STEPS[2]]",
        "steps = cuda.const.array_like(STEPS)\nfor k in range(40):\n    out[i] += steps[k]",
        "for step in STEPS[:9]:\n    out[i] += a[(i + step) % n]",
        "k = 3\nwhile k >= 0:\n    out[i] *= STEPS[k] + STEPS[-1 - k]\n    k -= 1",
    ],
)
@optimisation(Pass.CONSTANT_TABLES)
def test_a_constant_table_is_read_at_compile_time(text):
    assert not accesses(optimise(kernel_of(text), SEPARATE).body, ir.CONSTANT)


@pytest.mark.parametrize(
    "text",
    [
        "own[0, 0] = own[1, 1] = 0\nfor k in range(n):\n    own[0, 0] += a[k] * own[1, 1]",
        "for j in range(6):\n    for k in range(j + 1):\n        own[j, k] = own[k, j] = a[j] * k",
        "own[:] = a[i]\nif a[0] > 0:\n    own[i % 6, 0] = 1",
        "row = own[0]\nrow[0] = 1\nwhile row[0] < n:\n    row[1] = a[i]\n    row[0] += row[1]",
    ],
)
@optimisation(Pass.LOCAL_ARRAYS)
def test_a_small_local_array_lives_in_registers(text):
    text = f"own = cuda.local.array((6, 6), np.float64)\n{text}\nout[i] = own[0, 0]"
    assert not accesses(optimise(kernel_of(text), SEPARATE).body, ir.LOCAL)


@pytest.mark.parametrize(
    "text",
    [
        "for k in range(n):\n    out[i + k] = a[i]",
        "k = i\nwhile k < n:\n    out[k] = 0\n    out[k + 1] = a[0] * a[1]\n    k += 2",
        "for k in range(n):\n    cuda.atomic.add(out, k, a[i])",
    ],
)
@optimisation(Pass.SEPARATE_ARRAYS)
def test_a_store_to_one_array_lets_a_load_from_another_leave_the_loop(text):
    found = loops(lowered(text))
    assert found and not any("load" in accesses(loop.body) for loop in found)


@pytest.mark.parametrize(
    "text, out",
    [
        ("for k in range(n):\n    out[i] += a[k]", FLOATS),
        ("for k in range(n):\n    if a[k] > out[i]:\n        out[i] = a[k]", FLOATS),
        ("for k in range(n):\n    out[i, 0] += a[k]\n    out[i, 2] -= out[i, 1]", ROWS),
        ("for j in range(n):\n    for k in range(j):\n        out[i] *= a[k]", FLOATS),
        ("while draw(out, i) < 0.9:\n    if draw(out, i) < a[0]:\n        return", STATES),
    ],
)
@optimisation(Pass.ACCUMULATORS)
def test_a_cell_that_a_loop_updates_is_stored_after_it(text, out):
    found = loops(lowered(text, out))
    assert found and not any("store" in accesses(loop.body) for loop in found)


@pytest.mark.parametrize(
    "text",
    [
        "for k in range(n):\n    out[i] += out[k]",
        "for k in range(n):\n    out[i] += a[k]\n    cuda.threadfence()",
        "for k in range(n):\n    if a[k] == i:\n        out[0] = 1\n    n += out[0] > 0\na[i] = n",
    ],
)
def test_a_store_that_may_be_seen_stays_in_its_loop(text):
    assert any("store" in accesses(loop.body) for loop in loops(lowered(text)))


@pytest.mark.parametrize(
    "text, out, loads, stores",
    [
        ("a[i] = draw(out, i) + draw(out, i) + draw(out, i)", STATES, 2, 3),
        ("for k in range(3):\n    out[i, 0] += 1\n    out[i, 1] += 2", ROWS, 2, 3),
        ("out[i] += 1\nout[i + 1] = 0\nout[i] += 1", FLOATS, 2, 3),  # Another lane's store counts.
    ],
)
def test_a_cell_is_forwarded_past_a_store_to_another_field(text, out, loads, stores):
    found = names(optimise(kernel_of(text, out), SEPARATE))
    assert (found.count("load"), found.count("store")) == (loads, stores)


def test_arrays_that_begin_to_overlap_get_another_variant(device):
    @cuda.jit
    def add_first(source, out):
        for k in range(len(out)):
            out[k] += source[0]

    cells = cuda.to_device(np.ones(12))
    expected = np.ones(12)
    apart, inside, behind = np.s_[:4, 4:8], np.s_[5:9, 4:8], np.s_[7:11, 4:8]
    for source, out in [apart, apart, inside, apart, behind, inside, np.s_[6::-1, 6:10]] * 2:
        add_first[1, 1](cells[source], cells[out])
        add_first.py_func(expected[source], expected[out])
        np.testing.assert_array_equal(cells.copy_to_host(), expected)


@pytest.mark.parametrize("index", ["i * n + k", "k + start % 9", "i * i - 2 * k"])
@optimisation(Pass.LOOP_CHECKS)
def test_each_lane_checks_its_own_row_before_the_loop(index):
    text = f"start = int(a[i])\ns = 0\nfor k in range(n):\n    s += a[{index}]"
    found = loops(lowered(f"{text}\nout[i] = s + start"))
    assert any("check" not in [op.name for op in operations(loop.body)] for loop in found)


@pytest.mark.parametrize(
    "text",
    [
        "for k in range(n):\n    if k != i:\n        out[i, 0] += a[i] * k\n        out[i, 1] -= 1",
        "k = s = 0\nwhile k * k < n:\n    k += 1\n    if k & i:\n        s += a[i]\nout[i, 0] = s",
    ],
)
@optimisation(Pass.LOOP_CHECKS)
def test_an_invariant_load_under_a_test_is_made_before_the_loop(text):
    assert any(not accesses(loop.body) for loop in loops(lowered(text, ROWS)))
