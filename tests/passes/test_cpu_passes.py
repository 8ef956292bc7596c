import numpy as np
import pytest

from lanewise import ir
from lanewise.ir.walk import contains, operations
from lanewise.passes.catalogue import Pass
from passes.harness import loops, lowered, names, optimisation, regions, written

FLOATS, INTEGERS = np.zeros(8, np.float32), np.zeros(8, np.int32)


def guarded_step(guard, block=(256,)):
    """The kernel's parameter `half`, and the region that has the guard."""
    kernel = written(f"""
        def kernel(half, out):
            s, t = cuda.shared.array(1024, np.float32), cuda.threadIdx.x
            s[t] = t
            cuda.syncthreads()
            if {guard}:
                s[t] += out[0]
            cuda.syncthreads()
            out[t] = s[t]
    """)
    function, _ = lowered(kernel, 1, FLOATS, block=block)
    first, guarded, *_, last = regions(function)
    assert first.limit is last.limit is None
    return function.params[0], guarded


@pytest.mark.parametrize("block", [(256,), None])
@pytest.mark.parametrize(
    "guard",
    [
        "t < half",
        "half > t",
        "t <= half - 1",
        "t + 1 <= half",
        "not t >= half",
        "t == half - 1",
        "t % 2 == 0 and t < half",
    ],
)
@optimisation(Pass.IDLE_GANGS)
def test_threads_past_a_guard_are_not_run(guard, block):
    half, region = guarded_step(guard, block)
    assert region.limit is half


@pytest.mark.parametrize(
    "guard, end",
    [("t == 0", 1), ("not t", 1), ("t <= 31", 32), ("t // 32 == 0", 32), ("t == 3 or t == 40", 41)],
)
@optimisation(Pass.IDLE_GANGS)
def test_a_constant_guard_gives_a_constant_limit(guard, end):
    assert guarded_step(guard)[1].limit is ir.const(ir.I64, end)


@pytest.mark.parametrize("guard", ["cuda.threadIdx.y < 2", "cuda.threadIdx.y * 32 + t < 40"])
@optimisation(Pass.IDLE_GANGS)
def test_rows_past_a_guard_are_not_run(guard):
    assert guarded_step(guard, (32, 8))[1].row_limit == 2


@pytest.mark.parametrize(
    "guard, width", [("t == 0", 1), ("not t", 1), ("t <= 2", 4), ("t < (half & 7)", 8)]
)
@optimisation(Pass.NARROW_GANGS)
def test_few_threads_get_a_narrow_gang(guard, width):
    assert guarded_step(guard)[1].width == width


@pytest.mark.parametrize(
    "guard", ["t >= half", "t != half", "t < half or t > 200", "t < (t ^ half)", "t % 64 == 63"]
)
def test_a_guard_that_admits_the_last_thread_gives_no_limit(guard):
    assert guarded_step(guard)[1].limit is None


@pytest.mark.parametrize(
    "load",
    [
        "if c < n: s[t] = a[c]",
        "if c > n - 1: return\n    s[t] = a[c - 1]",
        "s[t] = a[c - 1] if 0 <= c - 1 < n else 0",
        "s[t] = a[min(max(c - 1, 0), n - 1)]",
        "for k in range(t, 66, 32): s[k] = a[max(cuda.blockIdx.x * 64 + k - 1, 0)]",
        "if np.int32(2 * c) != n - 1: s[t] = a[c]",
    ],
)
@optimisation(Pass.INTERIORS)
def test_a_block_inside_the_array_loads_its_tile_without_tests(load):
    head = "s, t, c = cuda.shared.array(66, np.float32), cuda.threadIdx.x, cuda.grid(1)"
    tail = "cuda.syncthreads()\n    s[t + 1] += 1"
    kernel = written(f"def kernel(a, n):\n    {head}\n    {load}\n    {tail}")
    function, _ = lowered(kernel, FLOATS, 1)
    first = regions(function)[0]
    assert any(op.args[0].type is ir.GLOBAL for op in operations(first.body) if op.name == "load")
    assert not contains(first.body, {"check"})


@pytest.mark.parametrize(
    "step",
    [
        "if t % (2 * d) == 0: s[t] += s[t + d]",
        "if t & (2 * d - 1) == 0 and t + d < 256: s[t] = max(s[t], s[t + d])",
        "if (k := 2 * d * t) < 256: s[k] += s[k + d]",
        "if t < 128 // d: s[d * (2 * t + 2) - 1] += s[d * (2 * t + 1) - 1]",
    ],
)
@optimisation(Pass.TREES)
def test_the_sparse_steps_of_a_tree_become_dense(step):
    kernel = written(f"""
        def kernel(a):
            s, t = cuda.shared.array(256, np.float32), cuda.threadIdx.x
            s[t] = a[t]
            for d in (1, 2, 4, 8):
                cuda.syncthreads()
                {step}
            cuda.syncthreads()
            a[t] = s[0] + s[255]
    """)
    function, plan = lowered(kernel, FLOATS, block=(256,), width=8)
    stride, steps = plan.across_gang(function).stride, regions(function)[1:4]
    assert [region.limit for region in steps] == [ir.const(ir.I64, n) for n in (128, 64, 32)]
    accesses = [op for op in operations(steps) if op.name in ("load", "store")]
    assert {stride(op.args[1]) for op in accesses} == {4, 8}


@pytest.mark.parametrize(
    "step",
    [
        "if t < half: s[t] = own = own + s[t + half]",
        "if t >= half: return\n                s[t] += s[t + half]",
        "if cuda.grid(1) % 256 < half: s[t] += s[t + half]",
    ],
)
@optimisation(Pass.IDLE_GANGS)
def test_a_tree_runs_only_its_working_threads(step):
    kernel = written(f"""
        def kernel(a):
            s, t = cuda.shared.array(256, np.float32), cuda.threadIdx.x
            s[t] = own = a[t]
            for half in (128, 64, 32):
                cuda.syncthreads()
                {step}
            cuda.syncthreads()
            a[t] = own
    """)
    steps = regions(lowered(kernel, FLOATS, block=(256,))[0])[1:4]
    assert [region.limit for region in steps] == [ir.const(ir.I64, n) for n in (128, 64, 32)]


@pytest.mark.parametrize(
    "load",
    [
        "s[k // 18, k % 18] = a[k // 18 + n, k % 18]",
        "r, c = divmod(k, 18); s[r, c] = a[max(r - n, 0), min(c + n, 99)]",
        "c = k % 18; r = k // 18; s[r, c] = a[r, c + n] if c + n < a.shape[1] else 0",
    ],
)
@optimisation(Pass.CUT_GANGS)
def test_a_tile_that_is_filled_by_a_flat_index_needs_no_gathers(load):
    kernel = written(f"""
        def kernel(a, n):
            s, t = cuda.shared.array((18, 18), np.float32), cuda.threadIdx.y * 16 + cuda.threadIdx.x
            for k in range(t, 324, 256):
                {load}
            cuda.syncthreads()
            a[0, t] = s[1, 2]
    """)
    function, plan = lowered(kernel, np.zeros((2, 2), "f4"), 1, block=(16, 16), width=16)
    forms, accesses = plan.lane_forms(function), operations(function.body)
    assert all(forms.of(op.args[1]) for op in accesses if op.name in ("load", "store"))


@pytest.mark.parametrize(
    "step, is_moved",
    [
        ("v = s[t ^ 2] - v if t & 2 else v + s[t ^ 2]", True),
        ("if v > 0: v += s[t | 1] * s[0]", True),
        ("if t & 1: v += s[t - 1]", False),  # Thread 0 would read outside the array.
    ],
)
def test_a_branch_that_only_reads_a_tile_becomes_a_select(step, is_moved):
    kernel = written(f"""
        def kernel(a):
            s, t = cuda.shared.array(64, np.float32), cuda.threadIdx.x
            s[t] = v = a[t]
            cuda.syncthreads()
            {step}
            a[t] = v
    """)
    assert ("select" in names(lowered(kernel, FLOATS)[0])) == is_moved


@pytest.mark.parametrize(
    "before, guard, after",
    [("pass", "t < half", "half //= 2"), ("half >>= 1", "not half <= t", "pass")],
)
@optimisation(Pass.TREES)
def test_a_tree_of_a_run_time_size_ends_in_narrow_gangs(before, guard, after):
    kernel = written(f"""
        def kernel(a, half):
            s, t = cuda.shared.array(256, np.float32), cuda.threadIdx.x
            s[t] = a[t]
            while half > 0:
                cuda.syncthreads()
                {before}
                if {guard}: s[t] += s[t + half]
                {after}
            cuda.syncthreads()
            a[t] = s[t]
    """)
    function, _ = lowered(kernel, FLOATS, 1, block=(256,))
    (loop,) = loops(function)
    assert [region.width for region in regions(loop) if region.width] == [1, 2, 4, 8, 16]


def test_the_complement_of_an_unsigned_number_is_not_taken_for_negative():
    # ~0 ends in 615 as a uint64, and -1 % 1000 is 999. So threads from 16 on have work.
    assert guarded_step("~np.uint64(t) % np.uint64(1000) < np.uint64(600)")[1].limit is None


@pytest.mark.parametrize(
    "loop",
    [
        "for i in range(cuda.grid(1), len(a), cuda.gridsize(1)): a[i] += 1",
        "for i in range(cuda.threadIdx.x, a.size, cuda.blockDim.x): a[i] += 1",
        "step = cuda.gridDim.x * cuda.blockDim.x\n    while i < len(a): a[i] += 1; i += step",
        "while i <= a.size - 1: a[i] += 1; i += cuda.gridDim.x * cuda.blockDim.x",
        "for base in range(0, len(a), cuda.gridsize(1)): a[min(base + i, len(a) - 1)] += 1",
        "for turn in range(len(a) // 4096): a[turn * cuda.gridsize(1) + i] += 1",
        "i = np.int32(i)\n    while i < len(a): a[i] += 1; i = np.int32(i + cuda.gridsize(1))",
        "if i < 99:\n        for i in range(i, len(a), cuda.gridsize(1)): a[i] += 1\n    a[0] = 1",
        "while a[i] > 0: a[i] += 1; i += cuda.gridsize(1)",
    ],
)
@optimisation(Pass.INTERCHANGE)
def test_a_stride_loop_goes_round_the_loop_over_threads(loop):
    kernel = written(f"def kernel(a):\n    i = cuda.grid(1)\n    {loop}")
    function, _ = lowered(kernel, FLOATS)
    assert any(regions(loop) for loop in loops(function))


@pytest.mark.parametrize(
    "start, following",
    [
        ("np.int32(cuda.grid(1))", "np.int32(i + 32)"),
        ("np.uint32(cuda.threadIdx.x)", "np.uint32(i + np.uint32(n))"),
        ("min(cuda.grid(1), n)", "i + 7"),
    ],
)
@optimisation(Pass.DISTANCES)
def test_an_index_that_starts_nearly_affine_stays_so(start, following):
    kernel = written(f"def kernel(a, n):\n i = {start}\n while i < n: a[i] = 1; i = {following}")
    function, plan = lowered(kernel, FLOATS, 1, width=8)
    forms = plan.lane_forms(function)
    stores = [op for op in operations(function.body) if op.name == "store"]
    assert all(forms.of(op.args[1]) for op in stores if op.args[0].type is ir.GLOBAL)


@pytest.mark.parametrize(
    "loop",
    [
        "for k in range(n): total += a[0] * k",
        "while total < n: total += a[n - 1]",
        "for k in range(n): total = total * a[cuda.grid(1)] + a[n]",
    ],
)
@optimisation(Pass.HOIST)
def test_an_invariant_load_leaves_its_loop(loop):
    kernel = written(f"def kernel(a, n, out):\n    total = 0.0\n    {loop}\n    out[0] = total")
    function, _ = lowered(kernel, FLOATS, 1, FLOATS)
    assert loops(function) and not any(contains(loop.body, {"load"}) for loop in loops(function))


@pytest.mark.parametrize(
    "loop",
    [
        "for k in range(n): total += a[k]",
        "for k in range(1, n): total += a[n - k] * a[2 * k + 1]",
        "while k < n: total += a[k + 3]; k += 2",
    ],
)
@optimisation(Pass.LOOP_CHECKS)
def test_a_counted_loop_has_a_copy_without_checks(loop):
    kernel = written(f"def kernel(a, n, out):\n    total = k = 0\n    {loop}\n    out[0] = total")
    function, _ = lowered(kernel, INTEGERS, 1, INTEGERS)
    assert [contains(loop.body, {"check"}) for loop in loops(function)] == [False, True]


@pytest.mark.parametrize(
    "loop",
    [
        "for k in range(16): total += left[ty, k] * right[k, tx]",
        "for k in range(min(n, 16)): total += right[k, tx] * left[ty, k]",
        "while k < 16: total = max(total, left[ty, k] + right[k, tx]); k += 2",
    ],
)
@optimisation(Pass.UNROLL_AND_JAM)
def test_rows_that_load_the_same_tile_run_together(loop):
    kernel = written(f"""
        def kernel(n, out):
            left = cuda.shared.array((16, 16), np.float32)
            right = cuda.shared.array((16, 16), np.float32)
            tx, ty, total, k = cuda.threadIdx.x, cuda.threadIdx.y, np.float32(0), 0
            left[ty, tx] = right[ty, tx] = tx
            cuda.syncthreads()
            {loop}
            cuda.syncthreads()
            out[ty * 16 + tx] = total
    """)
    function, _ = lowered(kernel, 1, FLOATS, block=(16, 16))
    jammed = [region for region in regions(function) if region.rows > 1]
    assert len(jammed) == 1
    assert [op.name for op in operations(jammed[0].body)].count("store") == jammed[0].rows
