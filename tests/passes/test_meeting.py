"""Kernels whose threads wait, or may part at a barrier, keep their lanes and their results."""

import os
import textwrap
from unittest import mock

import numpy as np
import pytest

import lanewise as lw
from lanewise import cuda, ir
from lanewise.backends.cpu import abi
from lanewise.backends.cpu.abi import Mode
from lanewise.backends.cpu.codegen.module import emit_module
from lanewise.backends.cpu.device import CpuDevice, Overrides
from lanewise.ir.walk import operations
from lanewise.passes.catalogue import Pass
from passes.harness import loops, lowered, names, optimisation, regions, written

INTEGERS = np.zeros(8, np.int32)


def kernel_of(body):
    head = "s, t, i = cuda.shared.array(64, np.int64), cuda.threadIdx.x, cuda.grid(1)\n"
    text = textwrap.indent(head + textwrap.dedent(body).strip("\n"), "    ")
    return written(f"def kernel(x, n, state, out):\n{text}")


def mode_of(body, block=(64,)):
    return lowered(kernel_of(body), INTEGERS, 1, INTEGERS, INTEGERS, block=block)[1].mode


def result_of(body, n=150, **overrides):
    x = np.random.default_rng(0).integers(0, 4, 192)
    state, out = np.zeros(8, np.int32), np.zeros(192, np.int64)
    with lw.use_device(CpuDevice(Overrides(**overrides))):
        cuda.jit(kernel_of(body))[3, 64](x, n, state, out)
    return out


def lock_under(guard, block=(64,), after="pass"):
    kernel = written(f"""
        def kernel(lock, total):
            t, ty = cuda.threadIdx.x, cuda.threadIdx.y
            if {guard}:
                while cuda.atomic.cas(lock, 0, 0, 1) != 0:
                    pass
                total[0] += 1
                cuda.atomic.exch(lock, 0, 0)
            {after}
    """)
    return lowered(kernel, INTEGERS, INTEGERS, block=block)


def has_retries(function):
    return any(regions(loop) for loop in loops(function))


@pytest.mark.parametrize(
    "guard, block",
    [
        *((guard, (64,)) for guard in ("t == 0", "not t", "t < 1", "1 > np.int32(t)", "t > 62")),
        *((guard, (16, 4)) for guard in ("t == 0 and ty == 0", "t + ty == 0", "not (t or ty)")),
        ("t % 64 == 5", (64,)),
        *((guard, (64,)) for guard in ("t == total.size % 64", "cuda.grid(1) == total.size")),
        ("t + 16 * ty == cuda.blockIdx.x", (16, 4)),
    ],
)
@optimisation(Pass.LONE_WAITERS)
def test_a_lock_that_one_thread_takes_is_waited_for_in_place(guard, block):
    function, plan = lock_under(guard, block)
    assert plan.mode is Mode.BLOCKS and not has_retries(function)


@pytest.mark.parametrize(
    "guard, block, after",
    [
        ("True", (64,), "pass"),
        ("t < 2", (64,), "pass"),
        ("t % 32 == 0", None, "pass"),
        ("t == 0", (16, 4), "pass"),
        ("t == total[t]", (64,), "pass"),
        ("t // 2 == total.size", (64,), "pass"),
        ("t * total.size == 0", (64,), "pass"),
        ("t == total.size", (16, 4), "pass"),
        ("t < 1", (64,), "lock[0] = 0"),  # The waiter may need this of the others.
    ],
)
@optimisation(Pass.RETRIES)
def test_a_wait_that_the_block_itself_may_end_is_retried(guard, block, after):
    function, plan = lock_under(guard, block, after)
    assert plan.mode is Mode.BLOCKS and has_retries(function)
    assert [region.width for region in regions(function)][-1] == 1


TRY_LOCK = "if cuda.atomic.exch(state, 0, 1) == 0:\n        out[0] += 1\n        state[0], k = 0, 1"
LOCK = "while cuda.atomic.cas(state, 0, 0, 1): pass\nout[0] += 1\ncuda.atomic.exch(state, 0, 0)"


def function_of(body):
    return lowered(kernel_of(body), INTEGERS, 1, INTEGERS, INTEGERS)[0]


@pytest.mark.parametrize(
    "body",
    [
        f"k = t\nwhile k == 0:\n    {TRY_LOCK}",
        f"k = t - n\nwhile not k:\n    {TRY_LOCK}",
        "for k in range(t, 1):\n" + textwrap.indent(LOCK, "    "),
    ],
)
@optimisation(Pass.LOOP_TESTS)
def test_a_loop_that_one_thread_enters_waits_in_place(body):
    assert not has_retries(function_of(body))


def test_a_test_in_a_loop_may_pick_another_thread_in_each_turn():
    body = "for k in range(n):\n    if t == k:\n" + textwrap.indent(LOCK, "        ")
    assert has_retries(function_of(body))
    assert result_of(body, n=5)[0] == 3 * 5


def test_returns_before_a_wait_need_no_region_of_their_own():
    body = f"if t % 8 or cuda.atomic.add(state, 1, 1) >= 20:\n    return\n{LOCK}"
    assert [region.width for region in regions(function_of(body))] == [0, 1]
    assert result_of(body)[0] == 20


def test_each_thread_keeps_what_it_read_under_a_lock():
    tickets = result_of("""
        while cuda.atomic.cas(state, 0, 0, 1) != 0:
            pass
        cuda.threadfence()
        ticket = state[1]
        state[1] = ticket + 1
        cuda.threadfence()
        cuda.atomic.exch(state, 0, 0)
        cuda.syncthreads()
        out[i] = ticket
    """)
    assert sorted(tickets) == list(range(192))


@pytest.mark.parametrize(
    "raising",
    [
        "if n == 0:\n    return\nif t == 63:\n    s[0] = 1",
        "for k in range(t, 4000, 64):\n    if x[k % 100] >= 0 and k == 3999:\n        s[0] = 1",
        "if n > 0:\n    if t == 63:\n        s[0] = 1\n    cuda.syncthreads()",
    ],
)
def test_a_wait_is_not_parted_from_the_store_that_ends_it(raising):
    wait = "s[t] = 0\ncuda.syncthreads()\nwhile t == 0 and cuda.atomic.add(s, 0, 0) == 0:\n    pass"
    assert (result_of(f"{wait}\n{raising}\nout[i] = 1") == 1).all()


def test_a_thread_that_waited_keeps_its_local_array():
    found = result_of("""
        own = cuda.local.array(5, np.int16)
        for k in range(5):
            own[(k + t) % 5] = t + k
        while cuda.atomic.add(state, cuda.blockIdx.x, 0) != 63 - t:
            own[n % 5] += 0
        out[i] = own[(x[i] * 0 + t + 2) % 5]
        cuda.atomic.add(state, cuda.blockIdx.x, 1)
    """)
    assert (found == np.arange(192) % 64 + 2).all()


@pytest.mark.parametrize(
    "body, mode",
    [
        ("if i < n:\n    x[i] = cuda.shfl_down_sync(-1, i, 3)\nout[i] = x[i]", Mode.BLOCKS),
        ("for k in range(x[i]):\n    out[i] += cuda.ballot_sync(-1, k > 0)\nx[i] = 0", Mode.BLOCKS),
        (
            "if x[i]:\n    out[i] = cuda.ballot_sync(cuda.activemask(), t % 3)\ncuda.syncthreads()",
            Mode.BLOCKS,
        ),
        (
            "if x[i]:\n    out[i] = cuda.shfl_sync(-1, i, 5)\n"
            "else:\n    out[i] = -cuda.shfl_sync(-1, t, 9)",
            Mode.THREADS,
        ),
    ],
)
def test_part_of_a_warp_meets_in_lanes_unless_the_rest_may_join_it(body, mode):
    expected = result_of(body, general=True)
    assert mode_of(body) is mode and expected.any() and (result_of(body) == expected).all()


@pytest.mark.parametrize("block", [(16, 16), (8, 4, 2), (5, 9)])
@optimisation(Pass.WARP_GANGS)
def test_a_warp_may_straddle_the_rows_of_its_block(block):
    assert mode_of("out[i] = cuda.shfl_xor_sync(-1, t + cuda.threadIdx.y, 1)", block) is Mode.BLOCKS


def test_such_a_block_names_the_thread_that_fails():
    def kernel(out):
        x, y = cuda.grid(2)
        out[(x == 21 and y == 13) * 7] = cuda.shfl_sync(-1, x, 0)

    messages = []
    for overrides in (Overrides(), Overrides(general=True)):
        with lw.use_device(CpuDevice(overrides)), pytest.raises(IndexError) as failure:
            cuda.jit(kernel)[(2, 2), (16, 8)](np.zeros(1))
        messages.append(str(failure.value))
    assert messages[0] == messages[1] and "(5, 5, 0)" in messages[0]


def test_explain_names_a_wait_that_is_retried():
    kernel = cuda.jit(kernel_of("while cuda.atomic.add(state, 0, 0) < t:\n    pass"))
    findings = kernel.explain(INTEGERS, 1, INTEGERS, INTEGERS, block=64).findings
    assert [finding.line for finding in findings if finding.kind == "wait"] == [3]


def test_a_collective_takes_in_all_the_groups_of_a_block_that_has_forked():
    parting = "if x[i] > 1:\n    cuda.syncthreads()\nelse:\n    s[t] = 1\n    cuda.syncthreads()\n"
    body = parting + "out[i] = lw.block.reduce(i)"
    assert mode_of(body) is Mode.BLOCKS
    assert (result_of(body) == np.arange(192).reshape(3, 64).sum(1).repeat(64)).all()


@pytest.mark.parametrize("before, is_known", [("pass", True), ("if i >= n: return", False)])
def test_a_head_count_is_known_unless_a_thread_may_be_missing(before, is_known):
    body = f"{before}\nout[i] = cuda.syncthreads_count(True)"
    function, _ = lowered(kernel_of(body), INTEGERS, 1, INTEGERS, INTEGERS)
    assert ("atomic" not in names(function)) == is_known
    assert result_of(body)[149] == (64 if is_known else 22)


FILL = "s[t] = 0\ncuda.syncthreads()\n"
PARTINGS = {
    "guard": """
        if i < n:
            s[t] = x[i]
            cuda.syncthreads()
            out[i] = s[63 - t]
        else:
            s[t] = 7
        out[i] += 1""",
    "both sides": """
        if x[i] > 1:
            s[t] = i
            votes = cuda.syncthreads_count(t % 3 == 0)
        else:
            s[t] = -i
            votes = cuda.syncthreads_count(t % 5 == 0)
        out[i] = s[63 - t] * 100 + votes""",
    "uneven loop": """
        total = 0
        for k in range(x[i] + n % 2):
            s[t] += k + i
            cuda.syncthreads()
            total += s[t ^ 1] * (k + 1)
            cuda.syncthreads()
            if total > 900:
                return
        out[i] = total""",
    "out of step": """
        scale = x[cuda.blockIdx.x]
        if t < n - 130:
            scale += 5
            cuda.syncthreads()
            s[t] = 3
        cuda.syncthreads()
        out[i] = s[t % 20] * 10 + scale""",
    "no parting": """
        if n > 0:
            s[t] = i
            cuda.syncthreads()
            for k in range(x[i]):
                out[i] += s[k]
        out[i] += 1""",
}


@pytest.mark.parametrize("body", PARTINGS.values(), ids=PARTINGS)
@optimisation(Pass.FORKS)
def test_a_barrier_under_a_thread_s_own_test_keeps_the_lanes(body):
    assert mode_of(body) is Mode.BLOCKS and mode_of(body, None) is Mode.BLOCKS


@pytest.mark.parametrize("name", ["guard", "both sides", "uneven loop", "no parting"])
def test_threads_that_part_meet_as_on_the_general_path(name):
    body = FILL + textwrap.dedent(PARTINGS[name])
    expected = result_of(body, general=True)
    assert expected.any() and (result_of(body) == expected).all()


def settling(start, test, update):
    turn = "s[t] = out[i] + x[i]\n    cuda.syncthreads()\n    out[i] += 1 + s[t] % 2"
    return f"k, flag = 0, {start}\nwhile {test}:\n    {turn}\n    k, flag = k + 1, {update}"


SETTLINGS = [
    settling("False", "not flag", "out[i] > 4"),
    settling("1e9", "flag > 0", "5.0 - out[i]"),
    settling("True", "k < n and flag", "out[i] <= 4"),
]


@pytest.mark.parametrize("body", SETTLINGS)
@optimisation(Pass.LOOP_TESTS)
def test_a_loop_that_all_threads_enter_keeps_its_flag_out_of_memory(body):
    memories = {op.memory for op in operations(function_of(body).body) if op.name == "allocate"}
    assert sum(memory.space is ir.LOCAL for memory in memories) == 1  # Each thread's group.


@pytest.mark.parametrize("body, n", [(SETTLINGS[0], 0), (SETTLINGS[2], 0), (SETTLINGS[2], 4)])
def test_threads_leave_such_a_loop_as_on_the_general_path(body, n):
    assert (result_of(body, n) == result_of(body, n, general=True)).all()


@pytest.mark.parametrize(
    "guard", ["if i >= n:\n    return", "if x[i]:\n    return", "if t < n:\n    cuda.syncthreads()"]
)
@optimisation(Pass.WHOLE_BLOCKS)
def test_a_block_that_is_whole_asks_no_thread_for_its_group(guard):
    function = function_of(f"{guard}\ns[t] = t\ncuda.syncthreads()\nout[i] = s[63 - t]")

    def loaded(region):
        return {op.args[0].type for op in operations(region.body) if op.name == "load"}

    assert {ir.SHARED} in map(loaded, regions(function))


@pytest.mark.parametrize("name", ["guard", "uneven loop"])
@optimisation(Pass.CONTROL_CELLS)
def test_a_block_that_can_fork_has_its_control_in_variables(name):
    function, plan = lowered(kernel_of(PARTINGS[name]), INTEGERS, 1, INTEGERS, INTEGERS)
    text = emit_module(function, plan, 0, False, abi.DESCRIPTOR).text
    with mock.patch.dict(os.environ, LANEWISE_SKIP=str(Pass.CONTROL_CELLS)):
        in_memory = emit_module(function, plan, 0, False, abi.DESCRIPTOR).text
    assert text.count("alloca i32") >= in_memory.count("alloca i32") + 8


def test_threads_at_different_barriers_release_each_other():
    found = result_of(FILL + textwrap.dedent(PARTINGS["out of step"]).replace("s[t % 20]", "1"))
    scales = np.random.default_rng(0).integers(0, 4, 192)[:3].repeat(64)
    assert (found == 10 + scales + 5 * (np.arange(192) % 64 < 20)).all()


@pytest.mark.parametrize(
    "after",
    [
        "out[i] = cuda.shfl_sync(-1, t, 0)",
        "cuda.cg.this_grid().sync()",
        "while cuda.atomic.add(state, 0, 0) == 0: pass",
    ],
)
def test_groups_that_would_have_to_meet_elsewhere_take_the_general_path(after):
    parting = "if x[i]:\n    cuda.syncthreads()\nelse:\n    s[t] = 1\n    cuda.syncthreads()\n"
    assert mode_of(parting + after) in (Mode.THREADS, Mode.COOPERATIVE)


@pytest.mark.parametrize(
    "body",
    [
        "out[i] = i\ncuda.cg.this_grid().sync()\nx[i] = out[-1 - i]",
        "for k in range(n):\n    out[i] += x[i - 1]\n    cuda.cg.this_grid().sync()",
        "cuda.cg.this_grid().sync()\nif i < 64:\n    cuda.syncthreads()\nout[i] = 1",
    ],
)
@optimisation(Pass.GRID_BARRIERS)
def test_a_grid_barrier_keeps_the_lanes(body):
    function, plan = lowered(kernel_of(body), INTEGERS, 1, INTEGERS, INTEGERS)
    assert plan.mode is Mode.BLOCKS and "grid_sync" not in names(function)


def test_a_block_keeps_its_memory_and_its_returns_across_grid_barriers():
    found = result_of("""
        s[t], own = i, x[i] * 0 + i
        if i >= 100:
            return
        for k in range(n % 4):
            out[i] += 1
            cuda.cg.this_grid().sync()
            own += out[99 - i] + s[t]
            cuda.cg.this_grid().sync()
        out[i] = own
    """)
    assert (found == np.where(np.arange(192) < 100, 3 * np.arange(192) + 3, 0)).all()
