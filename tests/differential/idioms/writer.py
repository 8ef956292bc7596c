"""What idioms write with.

Every kernel may use `x`, `y` and `z`, the thread's place in the grid; `g` and `t`, its rank in the
grid and in its block; `b`, the block's rank; and `n`, an argument from 1 to 89. Results go into
`v0`, which the thread stores at its end.

Plain text means the same to lanewise and to CPython, so it must not overflow or round a float32.
A `Text` has the types that such arithmetic needs, and may stand in an f-string.
"""

import enum
import math
import random
import re
import textwrap
from collections.abc import Callable
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from differential.expressions import COLUMNS, ROWS, SIZE, Expressions, Text, cast, sides
from differential.idioms.program import Buffer, Pair, Program, View

TYPES = ["i8", "i8", "i4", "i4", "f4", "f8"]
_MOST_THREADS = 260


class Needs(enum.IntEnum):
    NOTHING = 0
    TOGETHER = 1  # The block's threads come here together, unless they have returned.
    EVERYONE = 2  # And none has returned.
    ONCE = 3  # And every block comes here exactly once.


class Idiom(NamedTuple):
    write: Callable
    needs: Needs
    blocks: list | None  # The shapes that it is usually launched with.

    @property
    def name(self):
        return f"{self.write.__module__.rpartition('.')[2]}.{self.write.__name__}"


def idiom(needs=Needs.NOTHING, blocks=None):
    return lambda write: Idiom(write, needs, blocks)


def numpy_name(type):
    return f"np.{np.dtype(type).name}"


def _mentioned(names, lines):
    words = set(re.findall(r"(?<![.\w])\w+", sides("\n".join(lines))[0]))
    return [name for name in dict.fromkeys(names) if name in words]


class Function:
    """A device function, which takes what it uses of its caller's names before its own."""

    def __init__(self, name):
        self.name, self.captured = name, []

    def __call__(self, *args):
        return f"{self.name}({', '.join([*self.captured, *map(format, args)])})"


class Writer:
    def __init__(self, seed, rng: random.Random, idioms, block):
        self.idioms = tuple(each.name for each in idioms)
        self.seed, self.rng, self.data = seed, rng, np.random.default_rng(seed)
        self.block = (*block, 1, 1)[:3]
        self.threads = math.prod(block)
        grid = [1, 1, 1]
        for axis in rng.sample(range(len(block)), len(block)):
            room = _MOST_THREADS // (self.threads * math.prod(grid))
            grid[axis] = rng.randint(1, max(1, min(room, 5 if len(block) == 1 else 2)))
        self.grid, self.rank = tuple(grid), len(block)
        self.blocks = math.prod(grid)
        self.extents = tuple(map(math.prod, zip(grid, self.block, strict=True)))
        self.total = self.blocks * self.threads
        self.bounds = rng.choice(["raise", "raise", "skip", "unchecked"])
        self.may_stray = self.bounds == "skip" or (self.bounds == "raise" and rng.random() < 0.25)
        indices = ["x", "g", "g", "n", *"yz"[: self.rank - 1], *rng.choice(["", "", "tb"])]
        self.e = Expressions(rng, {}, indices, self.bounds == "skip")
        self.lines, self.functions, self.depth, self.count = [], [], 0, 0
        self.names, self.thresholds = {"Pair": Pair}, {}
        self.parameters, self.buffers = {"n": rng.randint(1, 89)}, []
        self.may_return = self.has_result = False
        self.guests, self.dynamic_bytes = [], 0
        self._add_inputs()

    def _add_inputs(self):
        data, reals = self.data, self.data.normal(0, 20, 2 * SIZE).astype("f4")
        reals[data.integers(0, SIZE, 3)] = np.nan, np.inf, -0.0
        table = data.normal(0, 5, (ROWS, COLUMNS))
        layouts = [(table, "a"), (table.T, "a.T"), (table, "a[::-1]")]
        for name, (start, spelling) in {
            "ints": (data.integers(-50, 200, SIZE).astype("i4"), "a"),
            "octets": (data.integers(0, 256, SIZE).astype("u1"), "a"),
            "reals": (reals, self.pick(f"a[:{SIZE}]", f"a[:{SIZE}]", "a[::2]", "a[::-2]")),
            "table": self.pick(*layouts),
        }.items():
            self.parameters[name] = View(len(self.buffers), spelling)
            self.buffers.append(Buffer(start))

    def pick(self, *choices):
        return self.rng.choice(choices)

    def chance(self, probability):
        return self.rng.random() < probability

    def name(self, stem):
        self.count += 1
        return f"{stem}{self.count}"

    def argument(self, stem, value):
        self.parameters[name := self.name(stem)] = value
        return name

    def number(self, value):
        """A constant, or an argument that holds it."""
        return self.argument("given", value) if self.chance(0.5) else f"({value})"

    def array(self, stem, shape, type="i8", *, fill=None, summary=None, spelling="a"):
        """A new argument, by default full of whole numbers below 100."""
        start = self.data.integers(0, 100, shape) if fill is None else np.broadcast_to(fill, shape)
        self.buffers.append(Buffer(start.astype(type), summary, self.pick(0, 0, 1, 5)))
        return self.argument(stem, View(len(self.buffers) - 1, spelling))

    def alias(self, name, spelling):
        """Another argument in the same memory."""
        return self.argument("alias", self.parameters[name]._replace(spelling=spelling))

    def allocate(self, space, shape, type):
        """A local or a shared array, with nothing in it yet."""
        if space == "shared" and isinstance(shape, int) and self.chance(0.2):
            size = np.dtype(type).itemsize
            first = self.dynamic_bytes // size
            self.dynamic_bytes += 8 * shape
            whole = f"cuda.shared.array(0, {numpy_name(type)})"
            return self.let(space, f"{whole}[{first}:{first + shape}]")
        if shape == self.threads and self.chance(0.3):
            shape = " * ".join(f"cuda.blockDim.{axis}" for axis in "xyz"[: self.rank])
        elif self.chance(0.15):
            shape = f"{self.array('model', shape, 'u1')}.shape"
        return self.let(space, f"cuda.{space}.array({shape}, {numpy_name(type)})")

    def overshoot(self):
        """By how much to pass the end of an array."""
        return self.pick(0, 1, 1, 3) if self.may_stray else 0

    def code(self, text):
        lines = textwrap.dedent(text).strip("\n").splitlines()
        self.lines += ["    " * self.depth + line for line in lines if line.strip()]

    @contextmanager
    def under(self, head, *indices):
        """Opens an `if` or a loop, whose counters expressions may then use."""
        self.code(head)
        self.depth += 1
        self.e.indices.extend(indices)
        yield
        del self.e.indices[len(self.e.indices) - len(indices) :]
        self.depth -= 1

    @contextmanager
    def function(self, parameters="", indices=(), options=""):
        function = Function(self.name("function"))
        known = [*"xyzgtb", *self.e.indices, *self.e.variables]
        outer = self.lines, self.depth, self.may_return
        self.lines, self.depth, self.may_return = [], 0, False
        with self.under("", *indices):
            yield function
        own = re.findall(r"\w+", parameters)
        outside = [name for name in [*self.parameters, *known] if name not in own]
        function.captured = _mentioned(outside, self.lines)
        everything = ", ".join(filter(None, [*function.captured, parameters]))
        head = [f"@cuda.jit(device=True{options})", f"def {function.name}({everything}):"]
        self.functions += head + self.lines
        self.lines, self.depth, self.may_return = outer

    def let(self, stem, value):
        self.code(f"{(name := self.name(stem))} = {value}")
        return name

    def small(self):
        """An int64 from 0 to 255 that differs among threads."""
        value = self.e.index(1) if self.chance(0.6) else cast("i8", self.e.integer(1))
        return f"(({value} + g) & 255)"

    def below(self, extent):
        return f"({self.e.index(1)} % {extent})"

    def condition(self):
        if self.chance(0.5):
            return f"{self.e.condition(0)}"
        return f"({self.e.index(1)} + g) % {self.pick(2, 3, 7)} {self.pick('==', '!=')} 0"

    def absorb(self, value):
        """Makes the thread's result depend on a whole number."""
        self.has_result, wrap = True, Text("i8", "", "np.int64")
        self.code(f"v0 = {wrap}(v0 * 3 + np.int64({value}))")

    def make_room(self):
        """Writes here another idiom that needs nothing, if one is waiting for a place."""
        if self.guests:
            before, self.may_return = self.may_return, False
            self.guests.pop().write(self)
            self.may_return = before

    def maybe_return(self, probability=0.3):
        if self.may_return and self.chance(probability):
            with self.under(f"if {self.condition()}:"):
                self.code("return")

    def _coordinates(self):
        """Each in one of its usual spellings, and after those that it needs."""
        axes, (width, height, _) = "xyz"[: self.rank], self.extents
        place = {a: f"cuda.blockIdx.{a} * cuda.blockDim.{a} + cuda.threadIdx.{a}" for a in "xyz"}
        if self.chance(0.7):
            place |= {a: f"cuda.grid({self.rank})[{n}]" for n, a in enumerate(axes)}
            place |= {"x": "cuda.grid(1)"} if self.rank == 1 else {}

        def rank_of(index, extent):
            text = f"cuda.{index}.{axes[-1]}"
            for a in axes[-2::-1]:
                text = f"({text}) * cuda.{extent}.{a} + cuda.{index}.{a}"
            return text

        by_rows = ["x", f"y * {width} + x", f"(z * {height} + y) * {width} + x"][self.rank - 1]
        by_columns = f"x * {height} + y" if self.rank == 2 else by_rows
        return place | {
            "t": rank_of("threadIdx", "blockDim"),
            "b": rank_of("blockIdx", "gridDim"),
            "g": self.pick(by_rows, by_rows, by_rows, by_columns, f"b * {self.threads} + t"),
        }

    def program(self):
        body = self.lines
        for name, value in reversed(self._coordinates().items()):
            body = [f"{name} = {value}", *body] if _mentioned([name], body) else body
        parameters = {name: self.parameters[name] for name in _mentioned(self.parameters, body)}
        lines = [f"def kernel({', '.join(parameters)}):", *(f"    {line}" for line in body)]
        return Program(
            self.seed, self.idioms, *sides("\n".join([*self.functions, *lines, ""])), self.names,
            self.grid, self.block, self.dynamic_bytes, self.bounds, self.buffers, parameters,
            self.thresholds,
        )  # fmt: skip
