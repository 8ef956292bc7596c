"""Each choice of the CPU's planner and emitter shows in the plan or in LLVM's text."""

import math

import numpy as np
import pytest

from lanewise import ir
from lanewise.backends.cpu import abi
from lanewise.backends.cpu.codegen.module import emit_module
from lanewise.backends.cpu.planning.accesses import Pattern
from lanewise.backends.cpu.planning.functions import plan_gang_kernel
from lanewise.ir.walk import contains, operations
from lanewise.passes.analysis.affine import Guard
from lanewise.passes.catalogue import Pass
from passes.harness import lowered, optimisation, written

FLOATS, INTEGERS = np.zeros(8, np.float32), np.zeros(8, np.int32)


def compiled(*lines, a=FLOATS, out=FLOATS):
    """The plan and the source of a kernel that has these lines."""
    start = ["def kernel(a, out, n):", "i = cuda.grid(1)"]
    kernel = written("\n    ".join([*start, *lines]), math=math)
    function, plan = lowered(kernel, a, out, 5, width=16)
    source = emit_module(function, plan, 0, False, abi.DESCRIPTOR)
    return plan_gang_kernel(function, plan), source


def only(name, planned):
    """In the kernel itself, and not in a fast copy."""
    (op,) = (op for op in operations(planned.function.body) if op.name == name)
    return planned.accesses[op]


@pytest.mark.parametrize(
    "index, guard",
    [
        ("i - n", Guard.NOT_NEGATIVE),
        ("min(i + 1, a.size - 1)", Guard.UNCLAMPED),
        ("max(0, i - 1)", Guard.UNCLAMPED),
        ("i - 1 if i > 0 else 0", Guard.ONE_SIDE),
        ("(i + 1) % a.size", Guard.ONE_PERIOD),
        ("(i + n) & 255", Guard.ONE_PERIOD),
        ("np.int32(i + n)", Guard.FITS),
    ],
)
@optimisation(Pass.USUALLY_AFFINE)
def test_an_index_that_is_irregular_only_at_an_edge_loads_a_vector(index, guard):
    planned, source = compiled(f"out[i] = a[{index}]")
    assert only("load", planned).pattern is Pattern.CONTIGUOUS and not source.has_gathers
    assert guard in {form.guard for form in planned.forms.guessed.values()}


@pytest.mark.parametrize(
    "element, a, pattern, step",
    [
        ("a[n]", FLOATS, Pattern.UNIFORM, 0),
        ("a[i // n]", FLOATS, Pattern.UNIFORM, 0),
        ("a[i]", FLOATS[::2], Pattern.CONTIGUOUS, 0),
        ("a[n - i]", FLOATS, Pattern.STRIDED, -1),
        ("a[3 * i]", FLOATS, Pattern.STRIDED, 3),
        ("a[i, 1]", FLOATS.reshape(2, 4), Pattern.STRIDED, 0),
        ("a[i * i]", FLOATS, Pattern.GATHER, 0),
    ],
)
def test_each_load_has_a_plan(element, a, pattern, step):
    load = only("load", compiled(f"out[i] = {element}", a=a)[0])
    assert (load.pattern, load.shuffled_step, load.type) == (pattern, step, ir.F32)


def test_a_guess_does_not_pass_through_a_loop():
    lines = "j = i % n", "while out[0] > 0:", "    out[0] -= a[j]", "    j += int(out[0])"
    planned, source = compiled(*lines)
    ops = operations(planned.function.body)
    patterns = {planned.accesses[op].pattern for op in ops if op in planned.accesses}
    assert patterns == {Pattern.UNIFORM, Pattern.GATHER} and source.has_gathers


@pytest.mark.parametrize(
    "lines, has_table",
    [
        (["cuda.atomic.add(out, 0, a[i])"], False),
        (["if a[i] > 0:", "    cuda.atomic.max(out, 2, a[i])"], False),
        (["cuda.atomic.add(out, i * i % 7, 1)"], True),
        (["for j in range(n):", "    cuda.atomic.sub(out, (i ^ j) & 7, 1)"], True),
    ],
)
@optimisation(Pass.PRIVATISATION)
def test_an_atomic_whose_result_is_unused_is_put_off(lines, has_table):
    assert only("atomic", compiled(*lines)[0]).privatisation == (None, has_table)


@pytest.mark.parametrize(
    "lines",
    [["a[i] = cuda.atomic.add(out, 0, 1)"], ["cuda.atomic.add(out, 0, 1)", "a[i] = out[0]"]],
)
def test_an_atomic_that_could_be_observed_is_not_put_off(lines):
    assert only("atomic", compiled(*lines)[0]).privatisation is None


@pytest.mark.parametrize(
    "lines",
    [
        ["if i < n:", "    out[i] = a[i]"],
        ["if i >= n:", "    return", "out[i] = a[i]"],
        ["if 0 < i <= n - 2:", "    out[i] = a[i - 1] + a[i + 1]"],
    ],
)
@optimisation(Pass.INDEX_SETS)
def test_the_middle_of_a_row_has_a_copy_with_its_tests_decided(lines):
    planned, source = compiled(*lines)
    assert planned.fast_copies
    (fast,) = planned.fast_copies.values()
    assert not contains(fast.region.body, {"check", "in_bounds", "lt", "le", "wrap"})
    assert source.text.count("!nontemporal") == 2


@pytest.mark.parametrize("index", ["int(a[i])", "np.int64(a[i]) + 1", "math.floor(a[i]) % 7"])
@optimisation(Pass.SMALL_INTEGERS)
def test_an_index_made_from_a_float_is_tested_in_32_bits(index):
    # After a store, the gang cannot speculate.
    text = compiled("a[n] = 1", f"out[{index}] = 1")[1].text
    assert "icmp ult <16 x i32>" in text and "freeze <16 x i32>" in text


@pytest.mark.parametrize(
    "lines",
    [
        ["x = 0", "for j in range(n):", "    x = x * 31 + a[i]", "out[i] = x"],
        ["out[i] = a[i] * n * n + i"],
        ["out[i] = (np.int64(a[i]) << 3) - (a[i] ^ i)"],
    ],
)
@optimisation(Pass.NARROWING)
def test_arithmetic_whose_high_bits_are_unread_has_32_bit_lanes(lines):
    text = compiled(*lines, a=INTEGERS, out=INTEGERS)[1].text
    assert not any(f"{name} <16 x i64>" in text for name in ("mul", "add", "sub", "shl"))


ONE_PASS = [
    ["out[i] = a[i]"],
    ["if i + n < out.size:", "    out[i + n] = 2 * a[i + 1]"],
    ["if i >= n:", "    return", "x = a[i]", "out[i] = x * x"],
]


@pytest.mark.parametrize("lines", ONE_PASS)
@optimisation(Pass.STREAMING)
def test_an_output_that_is_written_once_may_bypass_the_cache(lines):
    planned, source = compiled(*lines)
    assert only("store", planned).is_streamed
    assert "!nontemporal" in source.text and "sfence" in source.text


@pytest.mark.parametrize("lines", ONE_PASS)
@optimisation(Pass.PREFETCHING)
def test_an_input_that_is_read_once_may_be_prefetched(lines):
    planned, source = compiled(*lines)
    assert only("load", planned).prefetch_distance and "llvm.prefetch" in source.text


def test_an_array_that_is_used_twice_is_left_to_the_cache():
    text = compiled("out[i] += a[i] * a[i + 1]")[1].text
    assert "!nontemporal" not in text and "llvm.prefetch" not in text


@pytest.mark.parametrize(
    "value", ["cuda.shfl_xor_sync(-1, a[i], 1)", "cuda.ballot_sync(0xFFFFFFFF, a[i] > 0)"]
)
@optimisation(Pass.WARP_GANGS)
def test_a_warp_runs_as_one_gang(value):
    kernel = written(f"def kernel(a): i = cuda.grid(1); a[i] = {value}")
    plan = lowered(kernel, FLOATS)[1]
    assert (plan.mode, plan.width) == (abi.Mode.BLOCKS, 32)


def test_a_module_is_emitted_with_its_symbol():
    function, plan = lowered(written("def kernel(a): a[0] = 1"), FLOATS)
    text = emit_module(function, plan, 0, False, abi.Symbol("mine", is_hidden=True)).text
    assert "@mine = hidden constant" in text and abi.DESCRIPTOR.name not in text


@pytest.mark.parametrize(
    "update", ["add(s, t, i)", "sub(s, t + 3, 1)", "exch(s, t + n, n)", "max(s, t - 1, i)"]
)
@optimisation(Pass.SHARED_ROWS)
def test_atomics_on_neighbouring_shared_cells_are_one_vector(update):
    start = "s, t = cuda.shared.array(99, a.dtype), cuda.threadIdx.x"
    text = compiled(start, f"cuda.atomic.{update}")[1].text
    assert "load <16 x float>" in text
