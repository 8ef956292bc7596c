"""Seeded random programs of one to four launches, on views of a few float64 buffers."""

import random

import numpy as np

from gradients import index_writer
from gradients.kernel_writer import KernelWriter
from gradients.programs import Launch, Program, buffers_for

_LINES = [
    *(f"{buffer}{cut}" for buffer in "ab" for cut in ("[:n]", "[:n]", "[n:]", "[3 : n + 3]")),
    *(f"{buffer}{cut}" for buffer in "abc" for cut in ("[::2]", "[1::2]", "[::-2]")),
    *("c[:n]", "m[:, 1]", "columns[2]"),
]
_READ_LINES = [*_LINES, "np.broadcast_to(a[5:6], n)"]
_VIEWS = {
    "out": _LINES,
    "twin": _LINES,
    "rows": ["m", "m", "columns.T", "m[::-1, ::-1]"],
    "waves": ["c.view(complex)", "c.view(complex)[::-1]", "b.view(complex)"],
    "totals": ["small", "small[::-1]", "m[2:6]", "a[:12].reshape(4, 3)"],
    "x": _READ_LINES,
    "y": _READ_LINES,
}
_OPTIONAL = "y twin rows waves totals keys steps scale cells return".split()


def _viewed(expression, n, buffers):
    return eval(expression, {"np": np, "n": n, **buffers})


def _arguments(chance, n, parameters):
    """Views that may interleave and overlap, as long as no written item has two roles."""
    buffers, chosen, written = buffers_for(n, 0), {}, []
    for name in (name for name in _VIEWS if name in parameters):
        if name == "twin" and chance.random() < 0.6:
            chosen[name] = chosen["out"]
            continue
        views = {each: _viewed(each, n, buffers) for each in _VIEWS[name]}
        free = [e for e in _VIEWS[name] if not any(np.shares_memory(views[e], w) for w in written)]
        if not free:
            return _arguments(chance, n, parameters)
        chosen[name] = chance.choice(free)
        if name not in ("x", "y"):
            written.append(views[chosen[name]])
    return chosen | {"keys": "keys", "steps": str(chance.randint(0, 4)), "scale": "0.7"}


def _kernel(chance, name, block, may_cooperate):
    """A kernel, after the device functions that it may call."""
    frame = chance.choice(["guarded", "guarded", "strided", *["together"] * 5 * may_cooperate])
    features = {"out", *chance.sample(_OPTIONAL, chance.randint(1, 3))}
    if frame == "together":
        ways = ["tile", "tile", "collectives", "shuffles" if block % 32 == 0 else "tile"]
        features |= set(chance.sample(ways, chance.randint(1, 2)))
        if features & {"collectives", "shuffles"}:  # These need all the threads.
            features.discard("return")
    helpers = []
    if chance.random() < 0.3:
        features |= {"helpers", "cells"}
        helpers.append(
            KernelWriter(chance, block, "", {"cells", "return"}).function(f"{name}_step")
        )
    names = [helper.name for helper in helpers]
    return *helpers, KernelWriter(chance, block, frame, features, names).function(name)


def generate(seed):
    """An even seed varies what kernels compute, and an odd one how they index."""
    chance = random.Random(seed)
    return index_writer.write_program(chance, seed) if seed % 2 else _write_program(chance, seed)


def _write_program(chance, seed):
    block, grid = chance.choice([8, 16, 32, 32, 64]), chance.randint(2, 3)
    is_whole = chance.random() < 0.6
    n = grid * block - (0 if is_whole else chance.randint(1, 3))
    functions, launches = [], []
    for number in range(chance.choice([1, 1, 1, 1, 1, 2])):
        functions += _kernel(chance, f"kernel{number}", block, is_whole)
        kernel = functions[-1]
        arguments = _arguments(chance, n, kernel.parameters)
        launches.append(Launch(kernel.name, 1 if kernel.frame == "strided" else grid, arguments))
    # Further launches seldom need new code, so they are cheap.
    for _ in range(chance.randint(0, 4 - len(launches))):
        earlier = chance.choice(launches)
        launches.append(earlier.with_buffers_swapped() if chance.random() < 0.7 else earlier)
    buffers = buffers_for(n, 0)

    def buffer_of(expression):
        view = _viewed(expression, n, buffers)
        return next(name for name, buffer in buffers.items() if np.may_share_memory(view, buffer))

    def some_buffers(needed):
        """Often all, but a part of them leaves some of the work without a gradient."""
        share = chance.choice([1, 1, 0.4])
        return tuple(name for name in buffers if name == needed or chance.random() < share)

    inputs = some_buffers(buffer_of(launches[0].arguments["x"]))
    outputs = some_buffers(buffer_of(launches[-1].arguments["out"]))
    return Program(seed, n, tuple(functions), tuple(launches), inputs, outputs)
