"""What the analyses spare an adjoint and the tape, on several spellings of each pattern."""

import math

import numpy as np
import pytest
from passes.harness import written

import lanewise as lw
from gradients.differences import check_gradients
from lanewise import cuda
from lanewise.gradients import tallies
from lanewise.gradients.adjoint.workspace import Copy
from lanewise.gradients.analysis.ownership import Ownership
from lanewise.ir.walk import contains, operations, repeated
from lanewise.passes import driver
from lanewise.passes.catalogue import Pass

RNG = np.random.default_rng(3)


def recorded(source, shape, *args):
    with lw.Tape() as tape:
        cuda.jit(written(source, math=math))[shape](*args)
    return tape._steps[0]


@pytest.mark.parametrize(
    "lines, expected",
    [
        ("if i < n and j < n: a[i * n + j] = 1", "ONCE"),
        ("if i < n and j < 25: a[i * n + j] = 1", "SHARED"),
        ("if i < n and j < n: a[2 * (j * n + i)] = a[2 * (j * n + i) + 1] = 1", "ONCE"),
        ("if i == 3: a[0] += 1", "SHARED"),
        ("if i == 3 and j < 9: a[j] += 1", "OWN"),
        ("if i < 9: a[j] = 1", "SHARED"),
        ("k = i * 32 + j; b[k // n, k % n] = 1", "ONCE"),
        ("k = i * 32 + j; b[k // n, k % 7] = 1", "SHARED"),
        ("for k in range(i * 32 + j, a.size, 1024): a[k] = 1", "ONCE"),
        ("for k in range(i * 32 + j, a.size, 1000): a[k] = 1", "SHARED"),
        ("for k in range(n): a[i * 32 + j + k // 10 * 1024] = k", "OWN"),
        ("b[cuda.blockIdx.y * 2 + cuda.blockIdx.x, i * j % n] = 1", "BLOCK"),
        ("a[(i * 8 + j // 4) * 5 + cuda.threadIdx.x % 4] = 1", "ONCE"),
        ("a[(i * 8 + j // 4) * 5 + cuda.threadIdx.x % 2] = 1", "BLOCK"),
        ("k = i * 32 + j; a[k // 35 * 100 + k // 7 % 5 * 10 + k % 7] = 1", "ONCE"),
        ("k = i * 32 + j; a[k // 35 * 100 + k // 7 % 4 * 10 + k % 7] = 1", "SHARED"),
        ("k = i * 32 + j; k = k >> 3 << 4 | k & 7; a[k] = a[k | 8] = 1", "ONCE"),
        ("k = i * 32 + j; k = k >> 3 << 4 | k & 7; a[k] = a[k | 4] = 1", "SHARED"),
        ("if i < n and j < n: b[i, (j + 1) % n] = b[i + n, (j + 3) % n] = 1", "ONCE"),
        ("if i < n and j < n: b[i, (j + 1) % n] = b[i, (j + 3) % n] = 1", "SHARED"),
        ("if i < n and j <= n: b[i, (j + 1) % n] = 1", "SHARED"),
        ("k = j - 1\n  if j < n: b[i, k] = 1\n  if 0 < j <= n: b[i, k] = 2", "SHARED"),
    ],
)
def test_a_cell_needs_no_atomics_only_if_its_address_tells_its_thread(lines, expected):
    source = f"def kernel(a, b, n):\n  j, i = cuda.grid(2)\n  {lines}"
    step = recorded(source, ((2, 2), (16, 16)), np.zeros(3000), np.zeros((60, 20)), 20)
    assert [window.ownership for window in step.pattern.flows.windows] == [Ownership[expected]]


@pytest.mark.parametrize(
    "lines, is_exact",
    [
        (
            "if 0 < i < 69 and 0 < j < 89: out[i, j] = u[i - 1, j] * u[i, j + 1]"
            " + u[i + 1, j - 1]\n"
            "  elif i < 70 and j < 90: out[i, j] = u[i, j]",
            True,
        ),
        (
            "if i < 1 or i > 68 or j >= 90: return\n"
            "  f, k = u.ravel(), i * 90 + j; out[i][j] = f[k - 90] * f[k + 90]",
            True,
        ),
        ("if i < 70 and j < 29: out[i, j] = u[i, 3 * j + 1] * u[i, 3 * j + 3] * u[i, 3 * j]", True),
        (
            "if i < 70 and j < 90: out[i, j] = u[(i + 1) % 70, j] * u[i, j - 1]"
            " / u[max(i - 2, 0), j]",
            False,
        ),
        (
            "f, k = u.ravel(), i * 90 + j\n"
            "  if i < 68 and j < 90: out[i, j] = f[k + 181 - j // 89] * f[k]",
            False,
        ),
    ],
)
def test_a_stencils_gradient_is_gathered(device, lines, is_exact):
    kernel = cuda.jit(written(f"def kernel(u, out):\n  j, i = cuda.grid(2)\n  {lines}"))
    grid = (2 if "29" in lines else 6, 9), (16, 16)

    def program(u):
        kernel[grid](u, out := np.zeros_like(u))
        return out

    check_gradients(program, u := RNG.uniform(1, 2, (70, 90)))
    with lw.Tape() as tape:
        tape.gradient(program(u), [u], u)
    (prepared,) = tape._steps[0].pattern.plans.values()
    assert len(prepared.adjoint.functions) == 2
    assert contains(prepared.adjoint.functions[1].body, {"atomic"}) != is_exact


def run_on_rows(lines):
    """Checks a kernel that writes `a`. Gives its tape, and what its adjoint reads of `a`."""
    head = "def kernel(x, a):\n  t = cuda.threadIdx.x; H, W = x.shape\n  "
    kernel = cuda.jit(written(head + lines, math=math))

    def program(x, a):
        kernel[1, 32](x, a)
        return a

    check_gradients(program, *(starts := RNG.uniform(0.2, 0.9, (2, 12, 40))))
    with lw.Tape() as tape:
        tape.gradient(program(*(arrays := [start.copy() for start in starts])), arrays, 1)
    (prepared,) = tape._steps[0].pattern.plans.values()
    windows = tape._steps[0].written
    return tape, {copy for copy, n in prepared.adjoint.memories if n in windows} - {Copy.SHADOW}


WAVEFRONT = (
    "for d in range(H + W):\n    cuda.syncthreads(); j = d - t\n"
    "    if 0 < t < H - 1 and 0 < j < W - 1: "
)


@pytest.mark.parametrize(
    "lines, expected",
    [
        (WAVEFRONT + "a[t, j] = x[t, j] * a[t - 1, j] * math.cos(a[t, j - 1])", {Copy.AFTER}),
        (WAVEFRONT + "a[t, j] *= x[t, j] * a[t + 1, j + 1]", {Copy.BEFORE}),
        (WAVEFRONT + "a[t, j] = a[t + 1, j] * a[t - 1, j] + x[t, j]", {Copy.BEFORE, Copy.AFTER}),
        ("for i in range(1, H): a[i, t] = math.sin(a[i - 1, t]) * x[i, t]", {Copy.AFTER}),
        ("i = H - 2\n  while i >= 0: a[i, t] = a[i + 1, t] * x[i, t]; i -= 1", {Copy.AFTER}),
        ("for k in range(t, a.size, 32): a.ravel()[k] *= x.ravel()[k]", {Copy.BEFORE}),
        ("for i in range(H): a[i // 2, t] *= x[i, t]", {Copy.SCRATCH}),
        (
            "for _ in range(H):\n    for i in range(1, H): a[i, t] = a[i - 1, t] * x[i, t]",
            {Copy.SCRATCH},
        ),
    ],
)
def test_a_kernel_is_not_run_again_if_its_loads_see_the_start_or_the_end(device, lines, expected):
    assert run_on_rows(lines)[1] == expected


ROW = "\n    for j in range(W): "


@pytest.mark.parametrize(
    "lines, is_recomputed",
    [
        (f"{ROW}a[t, j] = math.exp(x[t, j]); total += a[t, j]{ROW}a[t, j] /= total", True),
        (
            f"{ROW}a[t][j] = x[t, j] - 1{ROW}total += a[t, j] ** 2{ROW}a[t, j] *= total",
            True,
        ),
        (f"{ROW}a[t, j] = x[t, j] ** 2{ROW}a[t, j] *= x[t, j]{ROW}a[t, j] **= 2", True),
        (f"{ROW}a[t, j] = x[t, j] ** 2{ROW}a[t, j] *= a[t, j - 1]", False),
        (f"{ROW}total *= x[t, j] + 0.5; a[t, j] = total{ROW}a[t, j] *= total", False),
        (f"{ROW}a[t, j // 2] = x[t, j]{ROW}a[t, j // 2] *= x[t, j]", False),
        (f"{ROW}a[t, j] = x[t, j]\n    if t % 2: return{ROW}a[t, j] *= x[t, j]", False),
    ],
)
def test_an_output_that_is_reworked_in_place_need_not_be_saved(lines, is_recomputed):
    tape, copies = run_on_rows(f"if t < H:\n    total = 1.0{lines}")
    assert (not copies and not tape.nbytes) == is_recomputed


@pytest.mark.parametrize(
    "lines",
    [
        "v = 1.0\n  for i in range(H): v *= math.tan(x[i, t] / (1 + v))\n  a[0, t] = v",
        "v = 1.0\n  while v < 9: v += math.tan(x[0, t] + v / 20) if t % 2 else v\n  a[0, t] = v",
        "s = cuda.shared.array(32, np.float64); s[t] = math.tan(x[0, t]); cuda.syncthreads()\n"
        "  a[0, t] = s[t] * s[31 - t]",
    ],
)
def test_a_costly_result_that_is_needed_early_is_kept_for_the_way_back(lines):
    (prepared,) = run_on_rows(lines)[0]._steps[0].pattern.plans.values()
    names = [op.name for op in operations(prepared.adjoint.functions[0].body)]
    assert names.count("tan") == 1


@pytest.mark.parametrize(
    "lines",
    [
        "v = 0.0\n  for i in range(H): v += x[i, 39] * x[0, t]\n  a[0, t] = v",
        "i = v = 0\n  while i < H: v = v * x[0][t] + x[i, 39]; i += 1\n  a[0, t] = v",
    ],
)
def test_the_gradient_of_a_load_that_a_loop_repeats_is_added_once(lines):
    (prepared,) = run_on_rows(lines)[0]._steps[0].pattern.plans.values()
    body = prepared.adjoint.functions[0].body
    assert [op in repeated(body) for op in operations(body) if op.name == "atomic"] == [True, False]


@pytest.mark.parametrize(
    "call",
    [
        "shfl_down_sync(-1, v, 3)",
        "shfl_up_sync(-1, v, H)",
        "shfl_xor_sync(-1, v, 5)",
        "shfl_down_sync(-1, v, W)",
    ],
)
def test_lanes_that_shift_or_swap_hand_their_gradients_back_by_shuffles(call):
    lines = f"v = x[0, t] ** 2\n  a[0, t] = cuda.{call} * x[1, t]"
    (prepared,) = run_on_rows(lines)[0]._steps[0].pattern.plans.values()
    assert not contains(prepared.adjoint.functions[0].body, {"atomic"})


def test_a_row_that_only_one_block_reads_takes_its_gradient_in_whole_vectors():
    lines = "cuda.syncthreads()\n  for i in range(H): a[i, t] = x[i, t + 1] * x[i, t]"
    with driver.counting() as counts:
        run_on_rows(f"{lines}\n  if t < 7: a[0, t + 32] = x[0, t] ** 2")
    assert counts[Pass.SHARED_ROWS]


@cuda.jit
def drift(places, field):
    i = cuda.grid(1)
    cell = int(abs(places[i]) * 997) % (field.size - 1)
    places[i] += 0.01 * field[cell] * field[cell + 1]


@cuda.jit
def squared(x, out):
    if (i := cuda.grid(1)) < x.size:
        out[i] = x[i] ** 2


@pytest.mark.parametrize("start, rounds", [(0, 1), (3, 2)])
def test_launches_that_add_to_one_gradient_share_their_workers_copies(monkeypatch, start, rounds):
    def gradients():
        places, roots, field = np.linspace(0, 1, 4096), np.linspace(1, 2, 999), np.empty(999)
        with lw.Tape() as tape:
            for _ in range(rounds):
                squared.forall(999)(roots, field)
                for _ in range(10):
                    drift[32, 128](places, field[start:])
        return tape.gradient(places, [places, roots], 1)

    totals, add_rows = [], tallies.sweeps.add_rows
    monkeypatch.setattr(
        tallies.sweeps, "add_rows", lambda *args: (totals.append(args[1].sum()), add_rows(*args))
    )
    found = gradients()
    assert len(totals) == rounds and all(totals)
    monkeypatch.setattr(tallies, "_LEAST_LAUNCHES", math.inf)
    for one, other in zip(found, gradients(), strict=True):
        np.testing.assert_allclose(one, other, 1e-12)
    assert len(totals) == rounds
