"""Writes programs with little arithmetic, and all sorts of indices into arrays that overlap.

They test what the tape concludes about who touches which item. Statements are drawn blindly, and
one is kept if the launches still have no race, so many programs come close to having one.
"""

from typing import NamedTuple

from gradients.programs import Launch, Program, Statement, buffers_for, indented
from gradients.races import Race, Threads

_FROM_FLAT = "r, c = i // W, i % W"
_TO_FLAT = "i = r * W + c"
# Each gives a thread cells (r, c) of an H by W grid, with their flat index i. It has the heads of
# its blocks, the line within them, and the kind of launch that it needs.
_FRAMES = [
    (["i = cuda.grid(1)\nif i < H * W:"], _FROM_FLAT, "items"),
    (["i = cuda.grid(1)\nif i < H * W:"], "c, r = divmod(i, H)", "items"),
    (
        ["i = cuda.threadIdx.x * cuda.gridDim.x + cuda.blockIdx.x\nif i < H * W:"],
        _FROM_FLAT,
        "items",
    ),
    (["r, c = cuda.grid(2)\nif r < H and c < W:"], _TO_FLAT, "cells"),
    (["c, r = cuda.grid(2)\nif r < H and c < W:"], _TO_FLAT, "cells"),
    (["i = cuda.grid(1)\nif i < H * W:"], _FROM_FLAT, "twice"),
    (["for i in range(cuda.grid(1), H * W, cuda.gridsize(1)):"], _FROM_FLAT, "few"),
    (["g = cuda.grid(1)\nfor i in range(3 * g, min(3 * g + 3, H * W)):"], _FROM_FLAT, "items"),
    (["r = cuda.grid(1)\nif r < H:", "for c in range(W):"], _TO_FLAT, "few"),
    (["c = cuda.grid(1)\nif c < W:", "for r in range(H - 1, -1, -1):"], _TO_FLAT, "few"),
    (
        [
            "for r in range(cuda.blockIdx.x, H, cuda.gridDim.x):",
            "for c in range(cuda.threadIdx.x, W, cuda.blockDim.x):",
        ],
        _TO_FLAT,
        "few",
    ),
    (["i = cuda.grid(1)\nif i < H * W:", "for t in range(3):"], _FROM_FLAT, "items"),
    *(
        (
            [f"{own} = cuda.threadIdx.x\nfor {turns}:", f"cuda.syncthreads()\n{guard}:"],
            line,
            "block",
        )
        for own, turns, guard, line in [
            ("r", "d in range(H + W - 1)", "c = d - r\nif r < H and 0 <= c < W", _TO_FLAT),
            ("c", "d in range(H + W, -1, -1)", "r = d - c\nif c < W and 0 <= r < H", _TO_FLAT),
            ("c", "r in range(H)", "if c < W", _TO_FLAT),
            ("i", "t in range(3)", "if i < H * W", _FROM_FLAT),
        ]
    ),
]
# Here each statement is a loop over a row, and most of them rework one array.
_ROW_FRAME = ["r = cuda.grid(1)\nif r < H:"], "c, i = r % W, r", "items"
_FLAT = [
    *["i", "r * W + c", "t * H * W + i", "(t + 1) * H * W + i"] * 3,
    "i + 1", "i - 1", "i + W", "i - W", "i + t", "2 * i", "2 * i + 1", "3 * i + t", "i // 2",
    "i ^ 1", "(i + 1) % (H * W)", "H * W - 1 - i", "-1 - i", "c * H + r", "r * (W + 1) + c",
    "r * (W - 1) + c", "r", "c", "r + c", "t", "0", "max(i - 1, 0)", "keys[i]",
    "cuda.threadIdx.x", "cuda.blockIdx.x",
]  # fmt: skip
_FLAT_IN_LOOPS = ["k", "i + k", "i - k", "3 * i + k", "r * W + k", "k * W + c", "k * H * W + i"]
_ROWS = [
    *["r"] * 6,
    "r - 1",
    "r + 1",
    "(r + 1) % H",
    "max(r - 1, 0)",
    "H - 1 - r",
    "r // 2",
    "0",
    "t",
]
_COLUMNS = [*["c"] * 6, "c - 1", "c + 1", "(c + t) % W", "min(c + 1, W - 1)", "c // 2", "-1", "r"]
_TIMES = ["t", "t", "t + 1", "t + 1", "t % 2", "(t + 1) % 2", "0"]
_GUARDS = [
    *[""] * 6, "0 < r < H - 1 and 0 < c < W - 1", "0 < r < H - 1 and 0 < c < W - 1", "c + 1 < W",
    "r + 1 < H", "r > 0", "c == 0", "i == 0", "i % 2 == 0", "(r + c + t) % 2 == 0",
    "r + c == t + 2", "c <= r", "v > 0.13",
]  # fmt: skip
_LOOPS = [*[""] * 8, "range(3)", "range(W)", "range(c)", "range(-1, 2)", "range(H - 1, r, -1)"]
_VALUES = ["{a}", "{a} * {b}", "0.5 * {a} - v * {b}", "{a} / (1 + {b} ** 2)", "v * {a}", "0.25"]
_UPDATES = [
    *["{array}[{index}] = {value}"] * 4,
    "{array}[{index}] += 0.3 * ({value})",
    "{array}[{index}] *= {value}",
    "cuda.atomic.add({array}, ({index}), 0.1 * ({value}))",
    "v = 0.5 * v + 0.5 * ({value})",
]
_LINES = ["{0}", "{0}", "{0}[1:]", "{0}[::-1]", "{0}[1::2]", "{0}[{N} :]"]
_PLANES = [
    "{0}[: {N}].reshape({H}, {W})",
    "{0}[{N} : 2 * {N}].reshape({H}, {W})",
    "{0}[: {N}].reshape({W}, {H}).T",
    "{0}[: {H} * ({W} + 2)].reshape({H}, -1)[:, 1:-1]",
]
_HISTORIES = [
    "{0}[: 4 * {N}].reshape(4, {H}, {W})",
    "{0}[: 4 * {N}].reshape({H}, {W}, 4).transpose(2, 0, 1)",
]
_VIEWS = {"x": _LINES, "y": _LINES, "p": _PLANES, "q": _PLANES, "history": _HISTORIES}
_ATTEMPTS = 30


class IndexedKernel(NamedTuple):
    name: str
    body: tuple[Statement, ...]
    block: tuple[int, int]
    frame: tuple
    parameters: tuple[str, ...]
    options: str

    def __str__(self):
        heads, coordinates, _ = self.frame
        body = (Statement(f"{coordinates}\nv = w = 0.3"), *self.body)
        for head in reversed(heads):
            body = (Statement(head, body),)
        title = f"@cuda.jit({self.options})\ndef {self.name}({', '.join(self.parameters)}):"
        return "\n".join([title, *indented(body), ""])


def _statement(chance, arrays, update, formula, loop, guard):
    def index(array):
        if _VIEWS[array] is _LINES:
            return chance.choice(_FLAT + _FLAT_IN_LOOPS * 4 * bool(loop))
        row = chance.choice(_ROWS + ["k", "r + k"] * 3 * bool(loop))
        column = chance.choice(_COLUMNS + ["k", "c + k"] * 3 * bool(loop))
        return f"{chance.choice(_TIMES)}, " * (array == "history") + f"{row}, {column}"

    target, first, second = chance.choices(arrays, k=3)
    value = formula.format(a=f"{first}[{index(first)}]", b=f"{second}[{index(second)}]")
    statement = Statement(update.format(array=target, index=index(target), value=value))
    if loop:
        statement = Statement(f"for k in {loop}:", (statement,))
    return Statement(f"if {guard}:", (statement,)) if guard else statement


def _reworking(chance, arrays, is_first):
    def cell(array):
        return f"{array}[r, {chance.choice(['k'] * 40 + ['W - 1 - k', 'k // 2', 'k - 1'])}]"

    target, source = arrays
    values = cell(source), cell(source if is_first and chance.random() < 0.9 else target)
    value = chance.choice(_VALUES[1:]).format(a=values[1], b=values[0])
    updates = _UPDATES[:1] if is_first else _UPDATES
    update = chance.choice(updates).replace("{array}[{index}]", cell(target))
    lines = update.format(array=target, index="r, k", value=value)
    statement = Statement(chance.choice([lines, lines, f"{lines}\nw += 0.1 * {cell(target)}"]))
    if chance.random() < 0.04:
        statement = Statement("if k != c:", (statement,))
    loop = chance.choice(["range(W)"] * 30 + ["range(1, W)", "range(0, W, 2)"])
    return Statement(f"v, w = v + w, 0.1\nfor k in {loop}:", (statement,))


def _stencil(chance, is_first):
    def cell():
        near = ["{0}", "{0} - 1", "{0} + 1"] * 4 + [
            "max({0} - 1, 0)",
            "({0} + 1) % {1}",
            "{0} // 2",
        ]
        return f"q[{chance.choice(near).format('r', 'H')}, {chance.choice(near).format('c', 'W')}]"

    value = chance.choice(_VALUES[:-1]).format(a=cell(), b=cell())
    statement = Statement(f"v += {value}" if is_first else f"p[r, c] = v * ({value})")
    guard = chance.choice([*_GUARDS, *["0 < r < H - 1 and 0 < c < W - 1"] * 8])
    return Statement(f"if {guard}:", (statement,)) if guard else statement


def _is_valid(program):
    buffers = buffers_for(program.n, program.seed)
    try:
        program.compiled(Threads())(buffers)
    except (Race, IndexError, OverflowError):
        return False
    return all(abs(buffer).max() < 10 for buffer in buffers.values())


def write_program(chance, seed):
    height, width = chance.randint(3, 6), chance.randint(3, 7)
    count, frame = height * width, chance.choice([*_FRAMES, *[_ROW_FRAME] * 3])
    grid, block = {
        "items": chance.choice([((-(-count // 8), 1), (8, 1)), ((-(-count // 32), 1), (32, 1))]),
        "cells": chance.choice([((2, 2), (4, 4)), ((1, 4), (8, 2))]),
        "twice": ((-(-count // 8), 1), (8, 2)),
        "few": ((2, 1), (4, 1)),
        "block": ((1, 1), (64, 1)),
    }[frame[2]]
    arrays = chance.sample(list(_VIEWS), chance.choice([1, 2, 2, 3, 3]))
    owners = [chance.choice("aab") for _ in arrays]
    is_stencil = frame in _FRAMES[:5] and chance.random() < (0.7 if frame[2] == "cells" else 0.2)
    if frame is _ROW_FRAME or is_stencil:
        arrays, owners = ["p", "q"], chance.choice(["ab", "ab", "ba", "aa"])
    views = {
        name: chance.choice(_VIEWS[name]).format(owner, N=count, H=height, W=width)
        for name, owner in zip(arrays, owners, strict=True)
    }
    launches, swaps = [], chance.random() < 0.4
    for time in range(chance.randint(1, 3)):
        given = {"keys": "keys", "H": str(height), "W": str(width), "t": str(time)}
        launch = Launch("kernel", grid, views | given)
        launches.append(launch.with_buffers_swapped() if swaps and time % 2 else launch)
    options = chance.choice(["", 'bounds="unchecked"', 'bounds="skip"'])
    kernel = IndexedKernel("kernel", (), block, frame, (*arrays, "keys", "H", "W", "t"), options)
    some = [("a", "b"), ("a", "b"), (views[arrays[0]][0],)]
    inputs, outputs = chance.choice(some), chance.choice(some)
    program = Program(seed, 2 * count + 4, (kernel,), tuple(launches), inputs, outputs)
    for _ in range(chance.randint(2, 4)):
        # Only the indices are drawn again, or the harmless kinds of statement would prevail.
        form = [chance.choice(each) for each in (_UPDATES, _VALUES, _LOOPS, _GUARDS)]
        for _ in range(_ATTEMPTS):
            if frame is _ROW_FRAME:
                statement = _reworking(chance, arrays, not kernel.body)
            elif is_stencil:
                statement = _stencil(chance, not kernel.body)
            else:
                statement = _statement(chance, arrays, *form)
            longer = kernel._replace(body=(*kernel.body, statement))
            if _is_valid(program._replace(functions=(longer,))):
                kernel = longer
                break
    return program._replace(functions=(kernel,))
