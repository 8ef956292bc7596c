"""Families of kernels for spellings.py. Those of one family do the same work.

A spelling takes the place of `...` in its family's frame, which is the body of
`kernel(x, n, state, out)`. `state` is int32 zeros, for locks and counters.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

BLOCK = 256
PRELUDE = """
import math
from lanewise import cuda, float32, int32, uint32

@cuda.jit(device=True)
def is_inside(i, n):
    return 0 <= i and i < n

@cuda.jit(device=True)
def is_leader():
    return cuda.threadIdx.x + cuda.threadIdx.y + cuda.threadIdx.z == 0

@cuda.jit(device=True)
def block_sum(s, t):
    half = cuda.blockDim.x // 2
    while half > 0:
        if t < half:
            s[t] += s[t + half]
        cuda.syncthreads()
        half //= 2

@cuda.jit(device=True)
def warp_sum(value):
    offset = 16
    while offset > 0:
        value += cuda.shfl_down_sync(0xFFFFFFFF, value, offset)
        offset //= 2
    return value

@cuda.jit(device=True)
def add_under_lock(lock, out, value):
    while cuda.atomic.compare_and_swap(lock, 0, 1) != 0:
        pass
    cuda.threadfence()
    out[0] += value
    cuda.threadfence()
    cuda.atomic.exch(lock, 0, 0)
"""


class Job(NamedTuple):
    x: np.ndarray
    n: Any
    grid: Any
    block: Any
    expected: np.ndarray


class Family(NamedTuple):
    job: Callable[[np.ndarray, str], Job]  # For an input, and the name of a spelling.
    frame: str
    spellings: dict[str, str]


def ragged_map(x, spelling):
    n = x.size - 100
    return Job(x[:n], n, x.size // BLOCK, BLOCK, 2 * x[:n] + 1)


WORK = "out[i] = x[i] * float32(2) + float32(1)"
GUARDS = Family(ragged_map, "i = cuda.grid(1)\n...", {
    "if": f"if i < n:\n    {WORK}",
    "size": f"if i < x.size:\n    {WORK}",
    "reversed": f"if n - 1 >= i:\n    {WORK}",
    "both_ends": f"if 0 <= i < n:\n    {WORK}",
    "return": f"if i >= n:\n    return\n{WORK}",
    "not": f"if not i < len(out):\n    return\n{WORK}",
    "difference": f"if n - i > 0:\n    {WORK}",
    "flag": f"inside = i < n\nif inside:\n    {WORK}",
    "min": f"i = min(i, n - 1)\n{WORK}",
    "ternary": f"i = i if i < n else n - 1\n{WORK}",
    "int32": f"i = int32(i)\nif i < int32(n):\n    {WORK}",
    "by_hand": f"i = cuda.blockDim.x * cuda.blockIdx.x + cuda.threadIdx.x\nif i < n:\n    {WORK}",
    "constant_block": f"i = cuda.blockIdx.x * 256 + cuda.threadIdx.x\nif i < n:\n    {WORK}",
    "left_in_block": f"if cuda.threadIdx.x < min(256, n - cuda.blockIdx.x * 256):\n    {WORK}",
    "function": f"if is_inside(i, n):\n    {WORK}",
    "while_break": f"while i < n:\n    {WORK}\n    break",
    "unsigned": f"if uint32(i) < uint32(n):\n    {WORK}",
    "else": f"if i > n - 1:\n    pass\nelse:\n    {WORK}",
    "unchanged": f"if min(i, n - 1) == i:\n    {WORK}",
    "min_guard": f"if i < min(n, x.size, out.size):\n    {WORK}",
    "padded": "v = x[i] if i < n else float32(0)\nif i < n:\n    out[i] = v + v + float32(1)",
    "clamped_load": "v = x[min(i, n - 1)]\nif i < n:\n    out[i] = v + v + float32(1)",
    "remainder": f"i %= n\n{WORK}",
    "float": f"if float(i) < n:\n    {WORK}",
    "one_turn": f"for i in range(i, min(i + 1, n)):\n    {WORK}",
})  # fmt: skip


def strided_map(x, spelling):
    job = ragged_map(x, spelling)
    return job._replace(grid=(8, 8) if spelling == "2d_grid" else 64)


STRIDE_LOOPS = Family(strided_map, "i, step = cuda.grid(1), cuda.gridsize(1)\n...", {
    "range": f"for i in range(i, n, step):\n    {WORK}",
    "while": f"while i < n:\n    {WORK}\n    i += step",
    "step_inside": f"while i < x.size:\n    {WORK}\n    i += cuda.blockDim.x * cuda.gridDim.x",
    "less_equal": f"while i <= n - 1:\n    {WORK}\n    i += step",
    "break": f"while True:\n    if i >= n:\n        break\n    {WORK}\n    i += step",
    "test_at_end": f"while True:\n    {WORK}\n    i += step\n    if i >= n:\n        break",
    "int32": f"i = int32(i)\nwhile i < n:\n    {WORK}\n    i = int32(i + step)",
    "base": f"""
        for base in range(0, n, step):
            i = base + cuda.grid(1)
            if i < n:
                {WORK}""",
    "turns": f"""
        for turn in range((n + step - 1) // step):
            i = turn * step + cuda.grid(1)
            if i < n:
                {WORK}""",
    "blocks": f"""
        for block in range(cuda.blockIdx.x, (n + 255) // 256, cuda.gridDim.x):
            i = block * 256 + cuda.threadIdx.x
            if i < n:
                {WORK}""",
    "guarded": f"if i < n:\n    for i in range(i, n, step):\n        {WORK}\nstate[0] = 1",
    "return": f"while True:\n    if i >= n:\n        return\n    {WORK}\n    i += step",
    "backwards": f"for i in range(n - 1 - i, -1, -step):\n    {WORK}",
    "unsigned": f"i = uint32(i)\nwhile i < n:\n    {WORK}\n    i = uint32(i + step)",
    "own_turns": f"""
        for turn in range((n - i + step - 1) // step):
            i = cuda.grid(1) + turn * step
            {WORK}""",
    "slices": """
        mine, results = x[i::step], out[i::step]
        for k in range(len(mine)):
            results[k] = mine[k] * float32(2) + float32(1)""",
    "block_share": f"""
        share = (n + cuda.gridDim.x - 1) // cuda.gridDim.x
        first = cuda.blockIdx.x * share
        for i in range(first + cuda.threadIdx.x, min(first + share, n), cuda.blockDim.x):
            {WORK}""",
    "2d_grid": f"""
        block = cuda.blockIdx.y * cuda.gridDim.x + cuda.blockIdx.x
        for i in range(block * 256 + cuda.threadIdx.x, n, step * cuda.gridDim.y):
            {WORK}""",
})  # fmt: skip


def image_map(x, spelling):
    image = x[: (x.size // 1000) * 1000].reshape(-1, 1000)
    rows, block = len(image), (16, 16)
    grid = {"transposed": (-(-rows // 16), 63), "strides": (8, 8)}.get(
        spelling, (63, -(-rows // 16))
    )
    if spelling in ("flat", "divmod", "row_a_block"):
        grid, block = rows if spelling == "row_a_block" else -(-image.size // BLOCK), BLOCK
    if spelling in ("flat_strides", "flat_in_block"):
        grid, block = 64 if spelling == "flat_strides" else -(-rows // 8), BLOCK
    return Job(image, rows, grid, block, 2 * image + 1)


PIXEL = "out[r, c] = x[r, c] * float32(2) + float32(1)"
INDICES = Family(image_map, "rows, cols = x.shape\n...", {
    "grid2": f"c, r = cuda.grid(2)\nif r < rows and c < cols:\n    {PIXEL}",
    "transposed": f"r, c = cuda.grid(2)\nif r < rows and c < cols:\n    {PIXEL}",
    "by_hand": f"""
        r = cuda.blockIdx.y * 16 + cuda.threadIdx.y
        c = cuda.blockIdx.x * 16 + cuda.threadIdx.x
        if r >= rows or c >= cols:
            return
        {PIXEL}""",
    "views": """
        c, r = cuda.grid(2)
        if r < rows and c < cols:
            out[r][c] = x[r][c] * float32(2) + float32(1)""",
    "flat": f"i = cuda.grid(1)\nif i < x.size:\n    r, c = i // cols, i % cols\n    {PIXEL}",
    "divmod": f"r, c = divmod(cuda.grid(1), cols)\nif r < rows:\n    {PIXEL}",
    "row_a_block": f"""
        r = cuda.blockIdx.x
        for c in range(cuda.threadIdx.x, cols, cuda.blockDim.x):
            {PIXEL}""",
    "flat_in_block": f"""
        for i in range(cuda.threadIdx.x, 8 * cols, cuda.blockDim.x):
            r, c = cuda.blockIdx.x * 8 + i // cols, i % cols
            if r < rows:
                {PIXEL}""",
    "flat_strides": f"""
        for i in range(cuda.grid(1), x.size, cuda.gridsize(1)):
            r, c = i // cols, i % cols
            {PIXEL}""",
    "strides": f"""
        (first_c, first_r), (step_c, step_r) = cuda.grid(2), cuda.gridsize(2)
        for r in range(first_r, rows, step_r):
            for c in range(first_c, cols, step_c):
                {PIXEL}""",
})  # fmt: skip


def block_sums(x, spelling):
    return Job(x, x.size, x.size // BLOCK, BLOCK, x.reshape(-1, BLOCK).sum(1))


TILE = """\
s, t, i = cuda.shared.array(256, float32), cuda.threadIdx.x, cuda.grid(1)
s[t] = x[i]
cuda.syncthreads()
...
"""
STEP = "    if t < half:\n        s[t] += s[t + half]\n    cuda.syncthreads()"
REDUCTIONS = Family(block_sums, TILE + "if t == 0:\n    out[cuda.blockIdx.x] = s[0]", {
    "while": f"half = cuda.blockDim.x // 2\nwhile half > 0:\n{STEP}\n    half //= 2",
    "shift": f"half = cuda.blockDim.x >> 1\nwhile half:\n{STEP}\n    half >>= 1",
    "halve_first": f"half = cuda.blockDim.x\nwhile half > 1:\n    half = int(half / 2)\n{STEP}",
    "for": f"for level in range(8):\n    half = 128 >> level\n{STEP}",
    "for_down": f"for level in range(7, -1, -1):\n    half = 2**level\n{STEP}",
    "tuple": f"for half in (128, 64, 32, 16, 8, 4, 2, 1):\n{STEP}",
    "function": "block_sum(s, t)",
    "checked": """
        half = 128
        while half > 0:
            if t < half and i + half < n:
                s[t] += s[t + half]
            cuda.syncthreads()
            half //= 2""",
    "logarithm": f"""
for level in range(int(math.log2(cuda.blockDim.x))):
    half = cuda.blockDim.x >> (level + 1)
{STEP}""",
    "run_time": f"half = min(n, 256) // 2\nwhile half >= 1:\n{STEP}\n    half = half // 2",
    "any_size": """
        left = cuda.blockDim.x
        while left > 1:
            half = (left + 1) // 2
            if t + half < left:
                s[t] = s[t] + s[t + half]
            cuda.syncthreads()
            left = half""",
    "own_sum": """
        value, half = s[t], 128
        while half > 0:
            if t < half:
                s[t] = value = value + s[t + half]
            cuda.syncthreads()
            half >>= 1""",
    "returns": """
        for half in (128, 64, 32, 16, 8, 4, 2, 1):
            if t >= half:
                return
            s[t] += s[t + half]
            cuda.syncthreads()""",
    "barrier_first": """
        half = int32(cuda.blockDim.x // 2)
        while half != 0:
            cuda.syncthreads()
            if half > t:
                s[t] += s[t + half]
            half = int32(half // 2)""",
    "interleaved": """
        step = 1
        while step < cuda.blockDim.x:
            if t % (2 * step) == 0:
                s[t] += s[t + step]
            cuda.syncthreads()
            step *= 2""",
    "strided": """
        step = 1
        while step < cuda.blockDim.x:
            k = 2 * step * t
            if k < cuda.blockDim.x:
                s[k] += s[k + step]
            cuda.syncthreads()
            step <<= 1""",
    "last_warp": """
        half = 128
        while half > 32:
            if t < half:
                s[t] += s[t + half]
            cuda.syncthreads()
            half //= 2
        if t < 32:
            for half in (32, 16, 8, 4, 2, 1):
                s[t] += s[t + half]""",
    "syncwarp": """
        for half in (128, 64):
            if t < half:
                s[t] += s[t + half]
            cuda.syncthreads()
        if t < 32:
            for half in (32, 16, 8, 4, 2, 1):
                value = s[t] + s[t + half]
                cuda.syncwarp()
                s[t] = value
                cuda.syncwarp()""",
    "last_shuffles": """
        for half in (128, 64, 32):
            if t < half:
                s[t] += s[t + half]
            cuda.syncthreads()
        if t < 32:
            value = warp_sum(s[t])
            if t == 0:
                s[0] = value""",
    "shuffles": """
        sums = cuda.shared.array(8, float32)
        value = warp_sum(s[t])
        if t % 32 == 0:
            sums[t // 32] = value
        cuda.syncthreads()
        if t // 32 == 0:
            value = warp_sum(sums[t] if t < 8 else float32(0))
            if t == 0:
                s[0] = value""",
})  # fmt: skip


def total(x, spelling):
    blocks = x.size // 4096
    block = (16, 16) if "2d" in spelling else BLOCK
    return Job(x, x.size, blocks, block, x.sum(dtype=float).reshape(1))


SUMMED = """\
s, tx, ty = cuda.shared.array(256, float32), cuda.threadIdx.x, cuda.threadIdx.y
t, value = ty * cuda.blockDim.x + tx, float32(0)
for k in range(16):
    value += x[cuda.blockIdx.x * 4096 + k * 256 + t]
s[t] = value
cuda.syncthreads()
for half in (128, 64, 32, 16, 8, 4, 2, 1):
    if t < half:
        s[t] += s[t + half]
    cuda.syncthreads()
..."""
LOCKED = "add_under_lock(state, out, s[0])"
ONE_THREAD = Family(total, SUMMED, {
    "equal": f"if t == 0:\n    {LOCKED}",
    "less": f"if t < 1:\n    {LOCKED}",
    "not": f"if not t:\n    {LOCKED}",
    "last": f"if t == cuda.blockDim.x - 1:\n    {LOCKED}",
    "return": f"if t > 0:\n    return\n{LOCKED}",
    "global": f"if cuda.grid(1) % cuda.blockDim.x == 0:\n    {LOCKED}",
    "block_start": f"if cuda.grid(1) == cuda.blockIdx.x * cuda.blockDim.x:\n    {LOCKED}",
    "argument": f"if t == n % 256:\n    {LOCKED}",
    "elected": f"""
        first = cuda.shared.array(1, int32)
        first[0] = 255
        cuda.syncthreads()
        if t == first[0]:
            {LOCKED}""",
    "more_work": f"if t == 0:\n    {LOCKED}\nif t == 1:\n    state[1] = 1",
    "variable": f"leads = t <= 0\nif leads:\n    {LOCKED}",
    "function": f"if is_leader():\n    {LOCKED}",
    "lane": f"if cuda.laneid == 0 and t // 32 == 0:\n    {LOCKED}",
    "one_turn": f"for _ in range(t, 1):\n    {LOCKED}",
    "ticket": f"if t % 32 == 0 and cuda.atomic.add(s, 1, 1e9) < 1e9:\n    {LOCKED}",
    "try_again": """
        done = t != 0
        while not done:
            if cuda.atomic.exch(state, 0, 1) == 0:
                out[0] += s[0]
                cuda.threadfence()
                state[0], done = 0, True""",
    "2d": f"if tx == 0 and ty == 0:\n    {LOCKED}",
    "2d_sum": f"if tx + ty == 0:\n    {LOCKED}",
})  # fmt: skip


def mirrored(x, spelling):
    return Job(x, BLOCK, x.size // BLOCK, BLOCK, x + x.reshape(-1, BLOCK)[:, ::-1].ravel())


def under(head: str, tail: str = "") -> str:
    return (
        f"{head}\n    s[t] = x[i]\n    cuda.syncthreads()\n    out[i] = s[t] + s[255 - t]\n{tail}"
    )


BARRIERS = Family(
    mirrored, "s, t, i = cuda.shared.array(256, float32), cuda.threadIdx.x, cuda.grid(1)\n...", {
    "plain": under("if True:"),
    "argument": under("if n > 0:"),
    "guard": under("if i < x.size:"),
    "thread_guard": under("if t < n:"),
    "return": under("if i >= x.size:\n    return\nelse:"),
    "guard_then_tail": under("if i < x.size:", "if i == 0:\n    state[0] = 1"),
    "guard_then_barrier": under("if t < n:", "cuda.syncthreads()"),
    "else": under("if i < x.size:", "else:\n    cuda.syncthreads()\n    state[0] = 1"),
    "shared_flag": under(
        "flag = cuda.shared.array(1, int32)\nif t == 0:\n    flag[0] = x[i] > 0\n"
        "cuda.syncthreads()\nif flag[0]:"
    ),
    "vote": under("if cuda.syncthreads_or(x[i] > 0):"),
    "loaded": under("if x[i] > 0:"),
    "loaded_count": under("for turn in range(1 + state[i // 256 % 64]):", "    cuda.syncthreads()"),
    "by_block": under("if cuda.blockIdx.x * cuda.blockDim.x < x.size:"),
    "derived": under("if (i - t) // 256 < x.size:"),
    "loaded_once": under("if x[i // cuda.blockDim.x] > 0:"),
    "while": under("done = False\nwhile not done:", "    done = out[i] > 0"),
    "stride_loop": under("for i in range(i, x.size, cuda.gridsize(1)):", "    cuda.syncthreads()"),
    "divergent_tail": under(
        "if n > 0:", "    if t == n:\n        state[0] = 1\nif i == 0:\n    state[1] = 1"
    ),
})  # fmt: skip


def row_sums(x, spelling):
    rows = x[: x.size // 2000 * 2000].reshape(-1, 2000)
    return Job(rows, 2000, len(rows), BLOCK, rows.sum(1))


ROW = """\
s, t, r = cuda.shared.array(256, float32), cuda.threadIdx.x, cuda.blockIdx.x
value = float32(0)
...
s[t] = value
cuda.syncthreads()
block_sum(s, t)
if t == 0:
    out[r] = s[0]"""
ROW_SUMS = Family(row_sums, ROW, {
    "range": "for c in range(t, n, cuda.blockDim.x):\n    value += x[r, c]",
    "while": "c = t\nwhile c < x.shape[1]:\n    value = value + x[r][c]\n    c += 256",
    "int32": "c = int32(t)\nwhile c < n:\n    value += x[r, c]\n    c = int32(c + 256)",
    "tiles": "for c in range(0, n, 256):\n    if c + t < n:\n        value += x[r, c + t]",
    "padded": """
        for k in range((n + 255) // 256):
            c = k * cuda.blockDim.x + t
            value += x[r, c] if c < n else float32(0)""",
    "break": """
        for k in range(n):
            if k * 256 + t >= n:
                break
            value += x[r, k * 256 + t]""",
    "in_shared": "s[t] = 0\nfor c in range(t, n, 256):\n    s[t] += x[r, c]\nvalue = s[t]",
    "slice": "for item in x[r, t::256]:\n    value += item",
})  # fmt: skip


def tile_sums(x, spelling):
    return block_sums(x, spelling)._replace(block=(16, 16) if "2d" in spelling else BLOCK)


KEEP = "if t % 32 == 0:\n    sums[t // 32] = value"
WARP_SUMS = Family(tile_sums, """\
t = cuda.threadIdx.y * cuda.blockDim.x + cuda.threadIdx.x
sums, i = cuda.shared.array(8, float32), cuda.blockIdx.x * 256 + t
...
cuda.syncthreads()
if t < 32:
    value = warp_sum(sums[t] if t < 8 else float32(0))
    if t == 0:
        out[cuda.blockIdx.x] = value""", {
    "plain": f"value = warp_sum(x[i])\n{KEEP}",
    "2d": "value = warp_sum(x[i])\nif cuda.laneid == 0:\n    sums[t >> 5] = value",
    "padded": f"value = warp_sum(x[i] if i < n else float32(0))\n{KEEP}",
    "return": f"if i >= n:\n    return\nvalue = warp_sum(x[i])\n{KEEP}",
})  # fmt: skip


def two_phases(x, spelling):
    sums = x.reshape(-1, 4096).sum(1, dtype=float)
    return Job(x, sums.size, sums.size, BLOCK, np.append(sums, sums.sum()))


LAST_SUM = """
    value = float32(0)
    for k in range(t, n, 256):
        value += out[k]
    s[t] = value
    cuda.syncthreads()
    block_sum(s, t)
    if t == 0:
        out[n] = s[0]"""
PUBLISHED = SUMMED.replace("...", "if t == 0:\n    out[cuda.blockIdx.x] = s[0]\n...")
FINISHES = Family(two_phases, PUBLISHED, {
    "last_block": f"""is_last = cuda.shared.array(1, int32)
if t == 0:
    cuda.threadfence()
    is_last[0] = cuda.atomic.add(state, 0, 1) == n - 1
cuda.syncthreads()
if is_last[0]:{LAST_SUM}""",
    "last_block_vote": f"""is_last = False
if t == 0:
    cuda.threadfence()
    is_last = cuda.atomic.add(state, 0, 1) == n - 1
if cuda.syncthreads_or(is_last):{LAST_SUM}""",
    "last_block_waits": f"""if t == 0:
    cuda.threadfence()
    cuda.atomic.add(state, 0, 1)
if cuda.blockIdx.x == n - 1:
    while cuda.atomic.add(state, 0, 0) < n:
        pass
    cuda.threadfence(){LAST_SUM}""",
    "grid_barrier": f"cuda.cg.this_grid().sync()\nif cuda.blockIdx.x == 0:{LAST_SUM}",
    "grid_barrier_guard": f"cuda.cg.this_grid().sync()\nif cuda.grid(1) < 256:{LAST_SUM}",
})  # fmt: skip

FAMILIES = {
    "guards": GUARDS,
    "stride_loops": STRIDE_LOOPS,
    "indices": INDICES,
    "reductions": REDUCTIONS,
    "row_sums": ROW_SUMS,
    "warp_sums": WARP_SUMS,
    "one_thread": ONE_THREAD,
    "barriers": BARRIERS,
    "finishes": FINISHES,
}
