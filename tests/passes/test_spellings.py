"""Other spellings of a stride loop, a guard or a tree get good code, and the right results."""

import re
import textwrap

import numpy as np
import pytest

import lanewise as lw
from lanewise import cuda, ir
from lanewise.backends.cpu.abi import DESCRIPTOR, TILE_THREADS, Descriptor, Mode
from lanewise.backends.cpu.codegen.module import emit_module
from lanewise.backends.cpu.device import CpuDevice, Overrides
from lanewise.backends.cpu.planning.functions import plan_gang_kernel
from lanewise.backends.cpu.planning.straight_steps import straight_steps
from lanewise.ir.walk import contains, operations
from lanewise.passes.catalogue import Pass
from passes.harness import loops, lowered, optimisation, regions, written

FLOATS = np.zeros(8, np.float32)


def kernel_of(body):
    head = "t, i, step = cuda.threadIdx.x, cuda.grid(1), cuda.gridsize(1)\n"
    text = textwrap.indent(head + textwrap.dedent(body).strip("\n"), "    ")
    return written(f"def kernel(x, n, out):\n{text}")


def lowered_from(body, n=1, block=(64,)):
    return lowered(kernel_of(body), FLOATS, n, FLOATS, block=block)


def result_of(body, x, n, size, **overrides):
    out = np.zeros(size, x.dtype)
    with lw.use_device(CpuDevice(Overrides(**overrides))):
        cuda.jit(kernel_of(body))[2, 64](x, n, out)
    return out


def summing(loop):
    return f"total = np.float32(0)\n{loop}\nout[i] = total"


COUNTED = [
    "c = np.int32(i)\nwhile c < n: total += x[c]; c = np.int32(c + 128)",
    "c = np.uint32(i)\nwhile c < np.uint32(n & 1023): total += x[c]; c = np.uint32(c + 128)",
    "for k in range(n):\n  if k * 128 + i >= n: break\n  total += x[k * 128 + i]",
    "for item in x[i:n:128]: total += item",
    "for k in range((n - i + step - 1) // step): total += x[i + k * step]",
    "for c in range(n - 1 - i, -1, -step): total += x[n - 1 - c]",
]


@pytest.mark.parametrize("loop", COUNTED)
@optimisation(Pass.INTERCHANGE)
def test_a_thread_needs_no_flag_to_leave_a_counted_loop(loop):
    function, _ = lowered_from(summing(loop))
    assert any(map(regions, loops(function)))
    stored = (op.args[2].type for op in operations(function.body) if op.name == "store")
    assert ir.U8 not in stored


@pytest.mark.parametrize("ending", [summing(COUNTED[0]), COUNTED[0].replace("total", "out[c]")])
def test_a_stride_loop_is_handed_out_in_whole_tiles(ending):
    function, plan = lowered_from(ending)
    lines = emit_module(function, plan, 0, False, DESCRIPTOR).text.splitlines()
    descriptor = next(line for line in lines if line.startswith(f"@{DESCRIPTOR.name} ="))
    fields = Descriptor(*re.findall(r"i64 ([^,}]+)", descriptor.partition("@entry")[2]))
    assert int(fields.least_chunk) == TILE_THREADS // plan.width


@pytest.mark.parametrize("loop", COUNTED)
def test_a_counted_loop_visits_each_item_once(loop):
    x = np.arange(1, 641, dtype=np.float32)
    kernel = cuda.jit(kernel_of(summing(loop)))
    for n in (0, 1, 127, 128, 129, 600, 640):
        with lw.use_device(CpuDevice()):
            kernel[2, 64](x, n, out := np.zeros(128, np.float32))
        expected = np.where(np.arange(640) < n, x, 0).reshape(-1, 128).sum(0)
        np.testing.assert_array_equal(out, expected)


def test_an_index_of_32_bits_still_wraps_round():
    body = summing(
        "c = np.int32(t)\n"
        "while c < n:\n"
        "  if c < 0: return\n"
        "  total += x[min(c, 7)]\n"
        "  c = np.int32(c + 2**29)"
    )
    x = np.ones(8, np.float32)
    assert (result_of(body, x, 2**30, 128) == 2).all()
    assert not result_of(body, x, 2**31 - 1, 128).any()


@pytest.mark.parametrize(
    "block, body",
    [
        (
            (64,),
            """
            for b in range(cuda.blockIdx.x, n, cuda.gridDim.x):
                out[b * 64 + t] = x[b * 64 + t] + t""",
        ),
        (
            (16, 16),
            """
            for r in range(cuda.grid(2)[1], n, cuda.gridsize(2)[1]):
                for c in range(i, n, step): out[r * n + c] = x[r * n + c]""",
        ),
    ],
)
@optimisation(Pass.PREFETCHING)
def test_a_loop_that_leaps_prefetches_for_its_later_turns(block, body):
    function, plan = lowered_from(body, block=block)
    accesses = plan_gang_kernel(function, plan).accesses
    assert {op.name for op, access in accesses.items() if access.prefetch_steps} == {
        "load",
        "store",
    }
    assert "llvm.prefetch" in emit_module(function, plan, 0, False, DESCRIPTOR).text


@pytest.mark.parametrize("index", ["cuda.blockIdx.x * {} + t", "t + {} * cuda.blockIdx.x"])
@pytest.mark.parametrize("size, mode", [(64, Mode.ROWS), (96, Mode.BLOCKS)])
def test_an_index_with_the_size_of_the_block_as_a_constant_is_the_global_one(index, size, mode):
    body = f"out[{index.format(size)}] = i + 1"
    assert lowered_from(body)[1].mode is mode
    expected = np.zeros(160)
    expected[:64], expected[size : size + 64] = np.arange(1, 129).reshape(2, 64)
    np.testing.assert_array_equal(result_of(body, FLOATS, 0, 160), expected)


@pytest.mark.parametrize(
    "head",
    [
        "for b in range(cuda.blockIdx.x, (n + 63) // 64, cuda.gridDim.x):",
        "for b in range(cuda.blockIdx.x, 7, 2):",
        "for b in (cuda.blockIdx.x, cuda.blockIdx.x + 2, 4 + cuda.blockIdx.x):",
    ],
)
@optimisation(Pass.SPECIALISE)
def test_a_loop_over_tiles_needs_no_blocks(head):
    body = f"{head}\n  if b * 64 + t < n: out[b * 64 + t] += 1"
    assert lowered_from(body)[1].mode is Mode.ROWS
    np.testing.assert_array_equal(result_of(body, FLOATS, 321, 400), np.arange(400) < 321)


@pytest.mark.parametrize(
    "loop",
    [
        "for k in range((n - i + step - 1) // step): out[i + k * step] = 1",
        "for k in range((n - 1 - i) // 128 + 1): out[i + k * 128] = 1",
        "mine = out[i:n:step]\nfor k in range(len(mine)): mine[k] = 1",
        "for c in range(n - 1 - i, -1, -step): out[c] = 1",
        "c = n - 1 - i\nwhile c >= 0: out[c] = 1; c -= step",
    ],
)
@optimisation(Pass.INDEX_SETS)
def test_a_row_decides_whether_its_threads_have_turns_left(loop):
    function, plan = lowered_from(loop)
    (turn,) = regions(loops(function)[0])
    fast = plan_gang_kernel(function, plan).fast_copies.get(turn)
    assert fast and not contains(fast.region.body, {"lt", "le"})
    for n in (0, 127, 128, 300):
        np.testing.assert_array_equal(result_of(loop, FLOATS, n, 320), np.arange(320) < n)


@pytest.mark.parametrize("guard", ["i < 64", "i <= 127", "not i >= 128", "63 < i"])
@optimisation(Pass.SPECIALISE)
def test_a_test_that_falls_between_blocks_is_made_once_for_each(guard):
    function, _ = lowered_from(f"cuda.syncthreads()\nif {guard}: out[t] = 1")
    assert not contains(function.body, {"global_idx"})


GUARDS = ["i < n / 2", "i <= n / 2", "n / 2 < i", "n / 2 <= i", "np.float32(t) < np.float32(n)"]


@pytest.mark.parametrize("guard", [*GUARDS, "float(i) < n"])
@optimisation(Pass.RANGES)
def test_an_index_is_compared_as_an_integer(guard):
    function, _ = lowered_from(f"if {guard}: out[i] = 1")
    tests = [op for op in operations(function.body) if op.name in ("lt", "le")]
    assert tests and not any(op.args[0].type.is_float for op in tests)


@pytest.mark.parametrize("guard", GUARDS)
def test_a_float_guard_keeps_its_outcomes(guard):
    kernel, i = cuda.jit(kernel_of(f"if {guard}: out[i] = 1")), np.arange(128)
    for n in (np.nan, np.inf, -np.inf, -0.5, 0.0, 13.0, 14.0, 1e30):
        with lw.use_device(CpuDevice()):
            kernel[2, 64](FLOATS, n, out := np.zeros(128))
        np.testing.assert_array_equal(out, eval(guard, {"np": np, "i": i, "t": i % 64, "n": n}))


TILE = "s = cuda.shared.array(64, np.float32)\ns[t] = x[i]\ncuda.syncthreads()\n"


@pytest.mark.parametrize(
    "step", ["s[t] += s[t + h]", "v = s[t] + s[t + h]; cuda.syncwarp(); s[t] = v; cuda.syncwarp()"]
)
def test_the_last_warp_takes_its_neighbours_cells_from_registers(step):
    body = f"{TILE}if t < 32:\n  for h in (32, 16, 8, 4, 2, 1): {step}\n  out[i] = s[0]"
    accesses = plan_gang_kernel(*lowered_from(body)).accesses
    assert sum(access.permutation is not None for access in accesses.values()) == 3
    x = np.arange(128, dtype=np.float32)
    np.testing.assert_array_equal(result_of(body, x, 0, 128)[::64], x.reshape(2, 64).sum(1))


HALVES = "for h in (128, 64, 32, 16, 8, 4, 2, 1):"
TREES = {
    "plain": f"{HALVES}\n  if t < h: s[t] += s[t + h]",
    "checked": f"{HALVES}\n  if t < h and i + h < n: s[t] += s[t + h]",
    "counted": f"m = n - i // 256 * 256\n{HALVES}\n  if t < h and t + h < m: s[t] += s[t + h]",
    "run time": "h = min(n, 256)\nwhile h > 1:\n  h //= 2\n  if t < h: s[t] += s[t + h]",
    "own sum": f"v = s[t]\n{HALVES}\n  if t < h: s[t] = v = v + s[t + h]",
    "interleaved": f"{HALVES}\n  d = 128 // h\n  if t % (2 * d) == 0: s[t] += s[t + d]",
    "strided": f"{HALVES}\n  d = 128 // h\n  if t < h: s[2 * d * t] += s[2 * d * t + d]",
}


def tree(name):
    head = TILE.replace("64", "256")
    return f"{head}{TREES[name]}\n  cuda.syncthreads()\nif t == 0: out[i // 256] = s[0]"


@pytest.mark.parametrize("name", TREES)
@optimisation(Pass.STRAIGHT_STEPS)
def test_the_steps_of_a_tree_run_without_loops(name):
    function, plan = lowered_from(tree(name), block=(256,))
    emit_module(function, plan, 0, False, DESCRIPTOR)
    steps = straight_steps(function, plan)
    assert {64, 32, 16, 8, 4, 2, 1} <= set(steps.threads.values()) and plan.width == 32
    assert bool(steps.in_registers) == (name in ("own sum", "interleaved", "strided"))


@pytest.mark.parametrize("name", TREES)
def test_a_tree_sums_whole_and_partial_blocks(name):
    kernel = cuda.jit(kernel_of(tree(name)))
    for n in (512, 511, 300, 64):
        x = np.where(np.arange(512) < n, np.arange(512, dtype=np.float32), 0)
        with lw.use_device(CpuDevice()):
            kernel[2, 256](x, n, out := np.zeros(2, np.float32))
        np.testing.assert_array_equal(out, x.reshape(2, 256).sum(1))


@pytest.mark.parametrize(
    "branch",
    [
        "if x[k * 128 + i]: cuda.syncthreads(); v += k\n  else: cuda.syncthreads(); v *= 2",
        "if x[k * 128 + i]: cuda.syncthreads(); v += k",
        "for j in range(x[k * 128 + i]): cuda.syncthreads(); v += j + k",
        "if x[k * 128 + i] == 2 and k > 3: return\n  if x[k * 128 + i]: cuda.syncthreads(); v += 1",
    ],
)
def test_groups_that_meet_again_keep_their_own_state(branch):
    body = (
        f"v = t\nfor k in range(n):\n  {branch}\n  v += cuda.syncthreads_count(v & 1)\nout[i] = v"
    )
    assert lowered(kernel_of(body), FLOATS.astype(int), 1, FLOATS)[1].mode is Mode.BLOCKS
    x = np.random.default_rng(0).integers(0, 3, 128 * 7)
    expected = result_of(body, x, 7, 128, general=True)
    np.testing.assert_array_equal(result_of(body, x, 7, 128), expected)


@pytest.mark.parametrize("count, mode", [(8, Mode.BLOCKS), (40, Mode.THREADS)])
def test_a_kernel_with_very_many_forks_takes_the_general_path(count, mode):
    body = "if x[t] > 0: cuda.syncthreads(); out[t] += 1\ncuda.syncthreads()\n" * count
    assert lowered_from(body)[1].mode is mode
