"""Loops of uneven length: lanes are refilled, or walk a tree in packets, and nobody can tell."""

import math

import numpy as np
import pytest

import lanewise as lw
from lanewise import cuda
from lanewise.backends.cpu import lowering
from lanewise.backends.cpu.device import CpuDevice
from lanewise.backends.cpu.overrides import Overrides, Schedule
from lanewise.backends.cpu.planning.accesses import Pattern, plan_accesses
from lanewise.backends.cpu.planning.rivals import plans_to_time
from lanewise.cuda.random import create_xoroshiro128p_states, xoroshiro128p_uniform_float32
from lanewise.language.functions import Options
from lanewise.passes.catalogue import Pass
from lanewise.runtime.launch.arguments import describe
from passes.harness import AVX2, assumed, lowered, names, optimisation, translated, written

SEEDS = np.random.default_rng(0).integers(1, 2**31, 1000).astype(np.uint32)
REFILLED = CpuDevice(Overrides(width=8, schedule=Schedule.REFILL))


@pytest.mark.parametrize(
    "source, takes_threads",
    [
        (
            """
            def kernel(seeds, states, out):
                i = cuda.grid(1)
                if i >= out.size:
                    return
                s, x = seeds[i], 0
                while abs(x) < 9:
                    s = np.uint32(s * 1664525 + 1013904223)
                    if s >> 31:
                        x += 1
                    else:
                        x -= 1
                out[i] = x
            """,
            True,
        ),
        (
            """
            def kernel(seeds, states, out):
                for i in range(cuda.grid(1), out.size, cuda.gridsize(1)):
                    for step in range(1000):
                        if math.log(uniform(states, i)) < -3:
                            break
                    out[i] = step
            """,
            True,
        ),
        (
            """
            def kernel(seeds, states, out):
                i = cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x
                for _ in range(out.size):
                    price = 1.0
                    while 0.5 < price < 2:
                        price *= uniform(states, i) + 0.5
                    out[i] += price
            """,
            False,
        ),
    ],
)
@optimisation(Pass.REFILL)
def test_a_loop_that_ends_at_random_is_refilled(source, takes_threads):
    kernel = written(source, math=math, uniform=xoroshiro128p_uniform_float32)
    states = create_xoroshiro128p_states(1, seed=1).copy_to_host()
    found = names(lowered(kernel, SEEDS, states, np.zeros(4))[0])
    assert "active_mask" in found and ("next_thread" in found) == takes_threads


def escape(seeds, out):
    i = cuda.grid(1)
    if i < seeds.size:
        left, steps = seeds[i] % 97, 0
        while left > 1:
            left = left // 2 if left % 2 == 0 else 3 * left + 1
            steps += 1
        out[i] = steps


def test_other_uneven_loops_are_refilled_only_on_trial():
    assert lowered(escape, SEEDS, SEEDS)[1].schedule is Schedule.IN_STEP
    plans = plans_to_time(translated(escape, SEEDS, SEEDS), assumed((64,)), AVX2, threads=2)
    assert Schedule.REFILL in [overrides.schedule for overrides in plans.values()]


def test_an_error_names_the_thread_that_a_lane_has_taken_up():
    with lw.use_device(REFILLED), pytest.raises(IndexError) as error:
        cuda.jit(escape)[10, 100](SEEDS, np.zeros(999))
    with lw.use_device(CpuDevice(Overrides(width=1))), pytest.raises(IndexError) as expected:
        cuda.jit(escape)[10, 100](SEEDS, np.zeros(999))
    assert str(error.value) == str(expected.value) and "(99, 0, 0)" in str(error.value)


def test_lanes_that_rely_on_lock_step_are_not_refilled():
    def kernel(seeds, out):
        tile, t = cuda.shared.array(64, np.int64), cuda.threadIdx.x
        tile[t] = t
        for _ in range(out.size):
            for _ in range(seeds[t] % 5):
                out[t] += 1
            tile[t] += tile[t ^ 1]
        out[t] += tile[t]

    plan = lowered(kernel, SEEDS, SEEDS, width=32, schedule=Schedule.REFILL)[1]
    assert plan.schedule is Schedule.IN_STEP


POPPED_FIRST = """
    def kernel(children, keys, out):
        x, y = cuda.grid(2)
        stack = cuda.local.array(32, np.int32)
        stack[0], top, found = 0, 1, 0
        while top > 0:
            top -= 1
            node = stack[top]
            if keys[node] > x + y:
                continue
            found += 1
            for side in range(2):
                if children[node, side] >= 0:
                    stack[top] = children[node, side]
                    top += 1
        out[y, x] = found
"""
POPPED_LAST = """
    def kernel(children, keys, out):
        x, y = cuda.grid(2)
        stack = cuda.local.array(32, np.int64)
        node, size, found = 0, 0, 0
        while True:
            is_hit = keys[node] <= x + y
            found += is_hit
            if is_hit and children[node, 0] >= 0:
                stack[size] = children[node, 1]
                size += 1
                node = children[node, 0]
            elif size == 0:
                break
            else:
                size -= 1
                node = stack[size]
        out[y, x] = found
"""
DESCENDING = """
    def kernel(children, keys, out):
        x, y = cuda.grid(2)
        stack = cuda.local.array(32, np.int32)
        stack[0], top, found = 0, 1, 0
        while top:
            top -= 1
            node = stack[top]
            while node >= 0 and keys[node] <= x + y:
                found += 1
                stack[top] = children[node, 1]
                top += 1
                node = children[node, 0]
        out[y, x] = found
"""
CHILDREN = np.where(np.arange(63)[:, None] < 31, 2 * np.arange(63)[:, None] + [1, 2], -1)
KEYS = np.random.default_rng(1).integers(0, 9, 63) + np.arange(63) // 2


@pytest.mark.parametrize("source", [POPPED_FIRST, POPPED_LAST, DESCENDING])
@optimisation(Pass.PACKETS)
def test_pixels_walk_a_tree_without_gathering_its_nodes(source):
    function, plan = lowered(written(source), CHILDREN, KEYS, CHILDREN, block=(16, 16))
    accesses = plan_accesses(function, plan, plan.lane_forms(function))
    loads = [access for op, access in accesses.items() if op.args[0] in function.params]
    assert plan.width > 1 and Pattern.GATHER not in [access.pattern for access in loads]


@pytest.mark.parametrize("source", [POPPED_FIRST, POPPED_LAST, DESCENDING])
def test_a_tree_walk_finds_what_recursion_finds(device, source):
    def count(node, limit):
        is_hit = node >= 0 and KEYS[node] <= limit
        return is_hit and 1 + sum(count(child, limit) for child in CHILDREN[node])

    out = np.zeros((8, 32), np.int32)
    cuda.jit(written(source))[(2, 1), (16, 8)](CHILDREN, KEYS, out)
    np.testing.assert_array_equal(out, [[count(0, x + y) for x in range(32)] for y in range(8)])


def classify(rows, feature, threshold, children, out):
    i, node = cuda.grid(1), 0
    while children[node, 0] >= 0:
        node = children[node, 0] if rows[i, feature[node]] < threshold[node] else children[node, 1]
    out[i] = node


def multiply_sparse(rows, starts, values, columns, out):
    i, total = cuda.grid(1), 0.0
    for at in range(starts[i], starts[i + 1]):
        total += values[at] * rows[0, columns[at, 0]]
    out[i] = total


@pytest.mark.parametrize("kernel, has_lanes", [(classify, True), (multiply_sparse, False)])
@pytest.mark.parametrize("bounds", ["raise", "skip", "unchecked"])
def test_bounds_checks_do_not_sway_the_plan(kernel, has_lanes, bounds):
    args = np.zeros((4, 40)), KEYS, np.zeros(4), CHILDREN, np.zeros(4)
    types = tuple(describe(arg).type for arg in args)
    translation = cuda.jit(kernel)._translate(types, Options(bounds=bounds))
    plan = lowering.lower(translation, assumed((64,)), AVX2, Overrides())[1]
    assert (plan.width > 1) == has_lanes


@pytest.mark.parametrize("ending, is_free", [("pass", True), ("table[i] = -1", False)])
def test_probing_a_table_is_no_wait_unless_cells_are_freed(ending, is_free):
    source = f"""
        def kernel(keys, table):
            i = cuda.grid(1)
            slot = keys[i] % table.size
            while cuda.atomic.cas(table, slot, -1, keys[i]) not in (-1, keys[i]):
                slot = (slot + 1) % table.size
            {ending}
    """
    kernel, keys = written(source), SEEDS.astype(np.int64) % 700 * 11
    plans = plans_to_time(translated(kernel, keys, keys), assumed((100,)), AVX2, threads=2)
    assert any(overrides.is_serial for overrides in plans.values()) == is_free
    if is_free:
        cuda.jit(kernel)[10, 100](keys, table := np.full(800, -1))
        np.testing.assert_array_equal(np.sort(table[table >= 0]), np.unique(keys))


@pytest.mark.parametrize(
    "number, width", [("uniform(states, i)", 16), ("np.float32(seeds[i] ^ k)", 32)]
)
def test_a_generator_with_long_words_gets_fewer_lanes(number, width):
    source = f"""
        def kernel(seeds, states, out):
            i = cuda.grid(1)
            for k in range(out.size):
                x, y = {number}, {number}
                out[i] += x * x + y * y < np.float32(1)
    """
    kernel = written(source, uniform=xoroshiro128p_uniform_float32)
    states = create_xoroshiro128p_states(1, seed=1).copy_to_host()
    assert lowered(kernel, SEEDS, states, SEEDS)[1].width == width


@pytest.mark.parametrize(
    "guard",
    [
        "if not seeds[i] & 15:",
        "if seeds[i] & 15:\n        out[i] = -1\n        return\n    if i < seeds.size:",
        "for i in range(i, seeds.size, cuda.gridsize(1)):\n      if seeds[i] % 16 == 0:",
    ],
)
@optimisation(Pass.COMPACTION)
def test_the_few_threads_that_enter_a_loop_fill_their_gangs(guard):
    loop = "total = i\n        for k in range(out.size):\n            total += total >> 3 ^ k"
    source = f"def kernel(seeds, out):\n    i = cuda.grid(1)\n    {guard}\n        {loop}"
    kernel = written(f"{source}\n        out[i] = total")
    assert "list_thread" in names(lowered(kernel, SEEDS, SEEDS)[0])


def test_an_error_names_its_thread_before_and_after_compaction():
    @cuda.jit
    def kernel(flags, out):
        i = cuda.grid(1)
        if flags[i]:
            for k in range(out.size):
                out[i] += k

    compacted = CpuDevice(Overrides(width=8, schedule=Schedule.COMPACT))
    for flags, out in (np.zeros(99, bool), np.zeros(9)), (np.arange(100) % 9 == 0, np.zeros(99)):
        with lw.use_device(compacted), pytest.raises(IndexError, match=r"\(99, 0, 0\)"):
            kernel[1, 100](flags, out)
