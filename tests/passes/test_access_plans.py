"""How the CPU reaches memory that is neither uniform nor contiguous shows in the plan."""

import math

import numpy as np
import pytest

from lanewise import ir
from lanewise.backends.cpu import abi
from lanewise.backends.cpu.codegen.module import emit_module
from lanewise.backends.cpu.planning.functions import plan_gang_kernel
from lanewise.backends.cpu.planning.memory.patterns import Pattern
from lanewise.ir.ops import ACCESSES
from lanewise.ir.walk import contains, operations
from lanewise.passes.catalogue import Pass
from passes.harness import lowered, optimisation, regions, written

FLOATS, INTEGERS = np.zeros(8, np.float32), np.zeros(8, np.int32)
BYTES, PLANE = np.zeros(8, np.uint8), np.zeros((8, 8), np.float32)
BODIES = np.zeros(8, [("x", "f4"), ("y", "f4"), ("z", "f4")])


def planned(*lines, a=FLOATS, out=FLOATS, **names):
    start = ["def kernel(a, out, at, n):", "i = cuda.grid(1)"]
    kernel = written("\n    ".join([*start, *lines]), math=math, **names)
    function, plan = lowered(kernel, a, out, INTEGERS, 5, width=16)
    emit_module(function, plan, 0, False, abi.DESCRIPTOR)
    return plan_gang_kernel(function, plan)


def plans_of(array, plan, body=None):
    pointers = [param for param in plan.function.params if param.type.is_pointer]
    pointer, ops = pointers[["a", "out"].index(array)], operations(body or plan.function.body)
    moves = (op for op in ops if op.name in ACCESSES and op.args[0] is pointer)
    return [plan.accesses[op] for op in moves]


def fast_body(plan):
    assert plan.fast_copies
    return next(iter(plan.fast_copies.values())).region.body


@pytest.mark.parametrize(
    "line, a, step",
    [
        ("out[i] = a[3 * i] + a[3 * i + 1] + a[3 * i + 2]", FLOATS, 3),
        ("p = np.int32(4 * i); out[i] = a[p + 3] + a[p]", BYTES, 4),
        ("out[i] = a[i].real + a[i].imag", np.zeros(8, np.complex64), 2),
        ("out[i] = a[i].x + a[i].z", BODIES, 3),
        ("j = at[i]; out[i] = a[j] + a[j + 1]", FLOATS, 0),
        ("j = at[i]; out[i] = a[j, 0] + a[j, 2] + a[j, 1]", PLANE, 0),
        ("a[2 * i + 1] = n; a[2 * i] = i", FLOATS, 2),
        ("a[at[i]].x = 1; j = at[i]; a[j].y = 2; a[j].z = 3", BODIES, 0),
    ],
)
@optimisation(Pass.GROUPING)
def test_neighbouring_elements_move_together(line, a, step):
    last = plans_of("a", planned(line, a=a))[-1]
    assert last.group and last.group.step == step and len(last.group.members) > 1


def test_a_load_does_not_pass_a_store_that_may_change_it():
    plan = planned("x = a[2 * i]", "a[at[i]] = 0", "out[i] = x + a[2 * i + 1]")
    assert all(len(each.group.members) == 1 for each in plans_of("a", plan) if each.group)


@pytest.mark.parametrize(
    "line",
    [
        "out[i] = a[i ^ 1]",
        "out[i] = a[i // 2]",
        "out[i] = a[(i + 1) >> 1]",
        "out[i] = a[i // 4 * 8 + i % 4]",
        "a[2 * i - (i & 1)] = n",
        "a[np.int32(i) ^ np.int32(4)] = n",
    ],
)
@optimisation(Pass.PERMUTES)
def test_lanes_at_known_distances_are_shuffled(line):
    (access,) = plans_of("a", planned(line))
    assert access.permutation and not access.is_sparse


@pytest.mark.parametrize(
    "index",
    ["i ^ j", "2 * i - (i & (j - 1))", "i // j * 2 * j + i % j", "i + (i & ~(j - 1))"],
)
@optimisation(Pass.SHORT_PERIODS)
def test_a_butterfly_has_a_copy_for_each_short_distance(index):
    lines = "j = 1", "while j < n:", f"    out[i] += a[{index}]", "    cuda.syncthreads()"
    plan = planned(*lines, "    j *= 2")
    loads = plans_of("a", plan)
    assert len(loads) == 5 and not any(load.is_sparse for load in loads)


@pytest.mark.parametrize("index", ["i // n", "i % n", "(i * 31 ^ n) % 7"])
def test_a_flat_index_and_a_hash_get_no_such_copies(index):
    assert len(regions(planned(f"out[i] = a[{index}]").function)) == 1


@pytest.mark.parametrize(
    "line, a",
    [
        ("out[i] = a[at[i] & 15]", FLOATS),
        ("out[i] = a[n, min(max(at[i], 0), 9)]", PLANE),
        ("out[i] = a[np.uint8(at[i])]", BYTES),
        ("a = TABLE; out[i] = a[at[i]]", FLOATS),
    ],
)
@optimisation(Pass.SMALL_TABLES)
def test_a_small_table_is_looked_up_in_registers(line, a):
    plan = planned(line, a=a, TABLE=np.arange(12.0))
    assert any(access.table for access in plan.accesses.values())


@pytest.mark.parametrize(
    "lines",
    [
        ["if a[i] > 0:", "    out[i] = a[i]", "else:", "    out[i] = 0"],
        ["if a[i] > 0:", "    out[i] = 1", "    return", "out[i] = at[i]"],
        ["if at[i] == 1:", "    out[i] = 1", "elif at[i] == 2:", "    out[i] = a[i]"],
    ],
)
@optimisation(Pass.COMMON_STORES)
def test_the_sides_of_a_branch_share_a_store(lines):
    assert len(plans_of("out", planned(*lines))) == 1


@pytest.mark.parametrize(
    "lines",
    [
        ["for k in range(n):", "    x += a[i, k]"],
        ["for k in range(n - 1, -1, -1):", "    x = max(x, a[i, k])"],
        ["k = 0", "while k < at[i]:", "    x += a[i, k]", "    k += 1"],
    ],
)
@optimisation(Pass.ROW_WALKS)
def test_a_lane_that_walks_a_row_loads_it_in_chunks(lines):
    loads = plans_of("a", planned("x = np.float32(0)", *lines, "out[i] = x", a=PLANE))
    assert all(load.group and load.group.span == 16 for load in loads)


@pytest.mark.parametrize(
    "lines",
    [
        ["out[i] = a[min(max(i - 1, 0), n - 1)]"],
        ["out[i] = a[(i - 1 + n) % n]"],
        ["out[i] = a[i - 1 if i > 0 else n - 1]"],
        ["j = abs(i - 2)", "out[i] = a[j if j < n else 2 * n - 2 - j]"],
        ["out[i] = a[i // n * (n + 2) + i % n]"],
        ["y = i // n", "out[i] = a[y * (n + 2) + (i - y * n)]"],
        ["x = 0.0", "for k in range(-n, n):", "    x += a[max(i + k, 0)]", "out[i] = x"],
    ],
)
@optimisation(Pass.CUT_GANGS)
def test_an_index_is_contiguous_for_certain_between_its_edges(lines):
    plan = planned(*lines)
    body = fast_body(plan)
    (load,) = plans_of("a", plan, body)
    assert load.pattern is Pattern.CONTIGUOUS and load.offsets.guard is None
    assert not contains(body, {"check", "mod", "floordiv"})
    assert all(copy.cuts_gangs for copy in plan.fast_copies.values())


@pytest.mark.parametrize(
    "lines",
    [
        ["out[i] = a[at[i]] + a[at[i] + 1]"],
        ["j = int(a[i])", "out[i] = a[j - 1] + a[j] + a[j + 1]"],
        ["j = np.int32(math.floor(a[i]))", "out[j] = a[j]"],
    ],
)
@optimisation(Pass.SPECULATION)
def test_an_index_from_data_is_tested_once_and_never_wrapped(lines):
    plan = planned(*lines)
    ops = list(operations(fast_body(plan)))
    assert "wrap" not in {op.name for op in ops}
    assert sum(op.name == "check" for op in ops) <= 2
    assert all(op.results[0].type is ir.I32 for op in ops if op.name == "cast" and op.attr)


def test_a_gang_that_has_stored_does_not_speculate():
    assert contains(fast_body(planned("out[i] += 1", "a[at[i]] = 0")), {"wrap"})


@pytest.mark.parametrize(
    "value", ["(a[i] + 2 * a[i + 1] + a[i + 2]) // 4", "abs(a[i] * 3 - a[i + 1]) + a[i + 2]"]
)
@optimisation(Pass.NARROWING)
def test_sums_of_bytes_take_lanes_of_16_bits(value):
    body = fast_body(planned(f"out[i] = {value}", a=np.zeros(8, np.int8)))
    assert any(op.name == "add" and op.results[0].type is ir.I16 for op in operations(body))
