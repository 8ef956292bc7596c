"""Runs a generated program in CPython, one generator a thread, with the design's arithmetic."""

import itertools
import math
from fractions import Fraction

import numpy as np


def limits(type):
    bits = 8 * int(type[1])
    low = -(1 << bits - 1) if type[0] == "i" else 0
    return low, low + (1 << bits) - 1


def cast(type, value):
    if type == "b1":
        return bool(value)
    if type == "f4":
        return float(
            np.float32(value) if isinstance(value, float) else _integer_array(value).astype("f4")
        )
    if type == "f8":
        return float(value)
    low, high = limits(type)
    if isinstance(value, float):
        return 0 if math.isnan(value) else int(max(low, min(high, value)))
    return (value - low) % (high - low + 1) + low


def _integer_array(value):
    return np.array(value, "i8" if value < 0 else "u8")


def binary(symbol, type, left, right):
    """Both operands are converted to `type` first."""
    x, y = cast(type, left), cast(type, right)
    if symbol in ("<<", ">>"):
        y = y if 0 <= y < 64 else 64
    elif symbol in ("//", "%") and y == 0:
        return 0
    elif symbol == "/":
        return cast(type, float(np.float64(x) / y))
    elif symbol in ("min", "max"):
        return y if x != x or (y < x if symbol == "min" else y > x) else x
    return cast(type, _OPERATORS[symbol](x, y))


_OPERATORS = {s: eval(f"lambda x, y: x {s} y") for s in "+ - * // % & | ^ << >>".split()}


def fused(type, x, y, z):
    """`x * y + z` of finite numbers, rounded once."""
    return cast(type, float(Fraction(x) * Fraction(y) + Fraction(z)) or x * y + z)


def read(array, *index):
    """A stray read gives 0, as under bounds="skip"."""
    inside = all(-extent <= i < extent for i, extent in zip(index, array.shape, strict=True))
    return array[index].item() if inside else array.dtype.type(0).item()


def run(source, grid, block, args, shared_cells):
    scope = {"cast": cast, "binary": binary, "read": read, "np": np, "math": math}
    exec(source, scope)
    places = [(x, y) for y in range(block[1]) for x in range(block[0])]
    with np.errstate(all="ignore"):
        for bx, by in itertools.product(*map(range, grid)):
            shared = np.zeros(shared_cells, np.int64)
            _run_block([scope["kernel"](*args, tx, ty, bx, by, shared) for tx, ty in places])


def _run_block(threads):
    """A thread yields its vote at a barrier, and (value, source lane) at a shuffle."""
    answers = dict.fromkeys(range(len(threads)))
    while answers:
        waiting = {}
        for rank, answer in answers.items():
            try:
                waiting[rank] = threads[rank].send(answer)
            except StopIteration:
                pass
        if any(isinstance(request, tuple) for request in waiting.values()):
            answers = {
                rank: waiting.get(rank // 32 * 32 + lane, (0,))[0]
                for rank, (_, lane) in waiting.items()
            }
        else:
            answers = dict.fromkeys(waiting, sum(map(bool, waiting.values())))
