"""A generated program: its functions, its launches, and the float64 buffers that they work on."""

import cmath
import math
import re
from typing import NamedTuple

import numpy as np

import lanewise as lw
from lanewise import cuda

_SCOPE = {"cmath": cmath, "math": math, "np": np, "lw": lw}
_CLASSES = "vec3, mat33 = lw.vector(3, float), lw.matrix(3, 3, float)\n"


class Statement(NamedTuple):
    """Lines that stand or go together, and the block that the last one may open."""

    text: str
    body: tuple["Statement", ...] | None = None

    def lines(self):
        yield from self.text.splitlines()
        if self.body is not None:
            yield from indented(self.body)


def indented(body):
    return [f"    {line}" for statement in body for line in statement.lines()] or ["    pass"]


class Launch(NamedTuple):
    kernel: str
    grid: int | tuple[int, int]
    arguments: dict[str, str]  # An expression for each parameter that the kernel may have.

    def with_buffers_swapped(self):
        """The other half of a ping-pong between `a` and `b`."""

        def swapped(text):
            return re.sub(r"\b[ab]\b", lambda match: "b" if match[0] == "a" else "a", text)

        return self._replace(
            arguments={name: swapped(text) for name, text in self.arguments.items()}
        )


class Program(NamedTuple):
    seed: int
    n: int
    functions: tuple  # Each has a `name`, a `body`, a `block` and `parameters`.
    launches: tuple[Launch, ...]
    inputs: tuple[str, ...]  # The buffers whose gradients are asked for.
    outputs: tuple[str, ...]

    def __str__(self):
        kernels = {function.name: function for function in self.functions}
        lines = [f"def run(n, keys, {', '.join(_shapes(self.n))}):"]
        for name, grid, arguments in self.launches:
            given = ", ".join(arguments[parameter] for parameter in kernels[name].parameters)
            lines.append(f"    {name}[{grid}, {kernels[name].block}]({given})")
        title = f"# Seed {self.seed}, n = {self.n}: {self.outputs} by {self.inputs}."
        return "\n".join([title, _CLASSES, *map(str, self.functions), *lines, ""])

    def compiled(self, vocabulary=cuda):
        """A function that makes the launches on the buffers that it is given."""
        scope = _SCOPE | {"cuda": vocabulary}
        exec(compile(str(self), f"<program {self.seed}>", "exec"), scope)
        keys = np.random.default_rng(self.seed).integers(self.n, size=self.n)
        return lambda buffers: scope["run"](self.n, keys, **buffers)


def _shapes(n):
    return {"a": 2 * n, "b": 2 * n, "c": 2 * n, "m": (n, 3), "columns": (3, n), "small": (4, 3)}


def buffers_for(n, seed):
    numbers = np.random.default_rng([seed, 1])
    return {name: numbers.uniform(-1, 1, shape) for name, shape in _shapes(n).items()}
