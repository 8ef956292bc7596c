"""Makes a random race-free kernel from a seed, with the same program written for the oracle."""

import random
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

import numpy as np

from differential import oracle
from differential.expressions import (
    COLUMNS,
    FLOATS,
    INTEGERS,
    ROWS,
    SIZE,
    Expressions,
    Text,
    binary,
    cast,
    joined,
    same,
)
from lanewise import cuda

_PARAMS = "ints, octets, reals, table, n, out, out_real, line, counts"
_BLOCKS = [
    (1, 1),
    (5, 1),
    (16, 1),
    (32, 1),
    (33, 1),
    (64, 1),
    (70, 1),
    (8, 4),
    (4, 9),
    (2, 16),
    (32, 2),
]
_SLOTS = 4  # Outputs of each thread.
_LINE = 300


class Program(NamedTuple):
    seed: int
    source: str
    oracle_source: str
    grid: tuple[int, int]
    block: tuple[int, int]
    bounds: str
    is_transposed: bool
    uses_warps: bool
    has_divergent_barriers: bool

    def arguments(self):
        rng = np.random.default_rng(self.seed)
        threads = int(np.prod(self.grid + self.block))
        shape = (_SLOTS, threads) if self.is_transposed else (threads, _SLOTS)
        reals = rng.normal(0, 20, 2 * SIZE).astype("f4")
        reals[rng.integers(0, SIZE, 3)] = np.nan, np.inf, -0.0
        table = rng.normal(0, 5, (ROWS, 2 * COLUMNS))
        return [
            rng.integers(-50, 200, SIZE).astype("i4"),
            rng.integers(0, 256, SIZE).astype("u1"),
            [reals[:SIZE], reals[:SIZE], reals[::2], reals[:SIZE][::-1]][self.seed % 4],
            [table[:, :COLUMNS].copy(), np.asfortranarray(table[:, :COLUMNS]), table[:, COLUMNS:]][
                self.seed % 3
            ],
            int(rng.integers(1, 90)),
            np.zeros(shape, "i8"),
            np.zeros(shape, "f8"),
            np.zeros(_LINE, "i8"),
            np.zeros(8, "i8"),
        ]

    def kernel(self, **options):
        scope = {"cuda": cuda, "np": np}
        exec(compile(self.source, f"<program {self.seed}>", "exec"), scope)
        return cuda.jit(
            scope["kernel"], **{"bounds": self.bounds, "fma": False, "cache": False} | options
        )

    def expected(self):
        args = self.arguments()
        oracle.run(self.oracle_source, self.grid, self.block, args, self.block[0] * self.block[1])
        return args[-4:]

    def run(self, kernel):
        args = self.arguments()
        kernel[self.grid, self.block](*args)
        return args[-4:]

    def __str__(self):
        return self.source


def generate(seed):
    return _Writer(seed).program()


class _Writer:
    def __init__(self, seed):
        self.seed = seed
        rng = self.rng = random.Random(seed)
        self.block = rng.choice(_BLOCKS)
        self.grid = (rng.randint(1, 3), rng.choice([1, 1, 2]) if self.block[1] > 1 else 1)
        self.threads = self.block[0] * self.block[1]
        self.bounds = rng.choice(["raise", "raise", "raise", "skip", "unchecked"])
        self.has_barriers = rng.random() < 0.4
        self.is_transposed = rng.random() < 0.6
        self.uses_warps = self.has_divergent_barriers = self.has_stride_loop = False
        self.has_local = rng.random() < 0.25
        self.lines = []
        self.depth = self.counters = 0
        self.loops = []  # For each open loop, whether its threads must stay together.
        self.is_uniform = True  # All live threads of the block come here together.
        self.in_function = False
        self.function = None

    def write(self, kernel, oracle=None):
        self.lines.append(("    " * self.depth + kernel, "    " * self.depth + (oracle or kernel)))

    def fill(self, template, *parts):
        self.write(*joined("", template, *parts)[1:])

    @contextmanager
    def indented(self, is_uniform=False):
        before, self.is_uniform = self.is_uniform, self.is_uniform and is_uniform
        self.depth += 1
        yield
        self.depth -= 1
        self.is_uniform = before

    def declare(self, indices, count):
        self.e = Expressions(self.rng, {}, indices, self.bounds == "skip")
        for n in range(count):
            type = self.rng.choice([*INTEGERS, *FLOATS, "b1"]) if n else "i8"
            value = self.e.of_type(type) if self.rng.random() < 0.4 else cast(type, self.e.index(1))
            self.fill(f"v{n} = {{}}", value)
            self.e.variables[f"v{n}"] = type

    def program(self):
        rng, (bx, by), (gx, gy) = self.rng, self.block, self.grid
        if rng.random() < 0.25:
            self.write_function()
        self.write(f"def kernel({_PARAMS}):", f"def kernel({_PARAMS}, tx, ty, bx, by, shared):")
        self.depth = 1
        self.write("x, y = cuda.grid(2)", f"x, y = bx * {bx} + tx, by * {by} + ty")
        if rng.random() < 0.3:
            self.write("x = cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x", "pass")
        self.write(f"g = y * {gx * bx} + x" if rng.random() < 0.7 else f"g = x * {gy * by} + y")
        self.write(
            "t = cuda.threadIdx.y * cuda.blockDim.x + cuda.threadIdx.x", f"t = ty * {bx} + tx"
        )
        self.write("b = np.int64(cuda.blockIdx.x)", "b = bx; yield")
        self.uniforms = ["n", "b"]
        if self.has_barriers:
            self.write(f"shared = cuda.shared.array({self.threads}, np.int64)", "pass")
            self.write("shared[t] = g")
            self.write("cuda.syncthreads()", "yield")
        if self.has_local:
            self.write("own = cuda.local.array(3, np.int32)", "own = np.zeros(3, 'i4')")
            self.write("own[:] = 7")
        self.declare(
            ["x", "x", "y", "g", "n", *(["t", "b"] if rng.random() < 0.5 else [])],
            rng.randint(2, 3),
        )
        self.statements(rng.randint(2, 4))
        for slot, (name, type) in enumerate(self.e.variables.items()):
            self.output(slot, same(type, name))
        source, oracle_source = ("\n".join(side) + "\n" for side in zip(*self.lines, strict=True))
        return Program(
            self.seed, source, oracle_source, self.grid, self.block, self.bounds,
            self.is_transposed, self.uses_warps, self.has_divergent_barriers,
        )  # fmt: skip

    def write_function(self):
        type = self.rng.choice(["i8", "i4", "f4"])
        self.write("@cuda.jit(device=True)", "pass")
        self.write("def helper(ints, octets, reals, table, n, p, q):")
        self.in_function = type
        with self.indented():
            self.declare(["p", "q", "n"], 1)
            self.statements(2)
            self.fill("return {}", self.e.of_type(type))
        self.in_function, self.function = False, type

    def output(self, slot, value):
        cell = f"[{slot}, g]" if self.is_transposed else f"[g, {slot}]"
        if value.type[0] == "f":
            self.fill(f"out_real{cell} = {{}}", value)
        else:
            self.fill(f"out{cell} ^= {{}}", cast("i8", value))

    def statements(self, count):
        for _ in range(count):
            forms = [self.assign] * 3
            if self.depth < 4:
                forms += [self.branch] * 3 + [self.loop] * 2 * (len(self.loops) < 2)
            forms += [self.leave] * (1 + 2 * bool(self.loops))
            if not self.in_function:
                forms += [self.store, self.atomic] + [self.use_local] * 2 * self.has_local
                forms += [self.call] * 3 * bool(self.function)
                forms += [self.stride_loop] * (not self.has_stride_loop and not self.loops)
                if self.has_barriers and self.is_uniform:
                    forms += [self.meet] * 6 + [self.multiply_tiles] * 4 * (self.block[1] > 1)
            self.rng.choice(forms)()

    def target(self, value):
        name, type = self.rng.choice(list(self.e.variables.items()))
        self.fill(f"{name} = {{}}", cast(type, value))

    def assign(self):
        name, type = self.rng.choice(list(self.e.variables.items()))
        if type != "b1" and self.rng.random() < 0.4:
            step = self.rng.choice([self.e.literal(), self.e.number(1)])
            self.fill(f"{name} = {{}}", cast(type, binary("+", same(type, name), step)))
        else:
            self.fill(f"{name} = {{}}", self.e.of_type(type))

    def store(self):
        self.output(self.rng.randrange(_SLOTS), self.e.number(1))

    def atomic(self):
        cell = self.rng.choice([same("i8", "3"), binary("&", self.e.index(1), same("i8", "7"))])
        amount = cast("i8", self.e.integer(1))
        self.write(
            f"cuda.atomic.add(counts, {cell.kernel}, {amount.kernel})",
            f"counts[{cell.oracle}] += {amount.oracle}",
        )

    def use_local(self):
        cell = self.rng.choice(
            [self.e.literal(-3, 2), binary("%", self.e.index(1), same("i8", "3"))]
        )
        if self.rng.random() < 0.5:
            self.fill("own[{}] = {}", cell, self.e.of_type("i4"))
        else:
            self.target(Text("i4", f"own[{cell.kernel}]", f"read(own, {cell.oracle})"))

    def call(self):
        self.target(
            joined(
                self.function,
                "helper(ints, octets, reals, table, n, {}, {})",
                self.e.index(1),
                self.e.index(0),
            )
        )

    def uniform_condition(self):
        return same("b1", f"({self.rng.choice(self.uniforms)} + {self.rng.randint(0, 2)}) % 3 == 0")

    def branch(self):
        rng = self.rng
        is_uniform = not self.in_function and rng.random() < (0.5 if self.has_barriers else 0.1)
        for keyword in ["if", *rng.choice([[], [], ["else"], ["else"], ["elif", "else"]])]:
            condition = self.uniform_condition() if is_uniform else self.e.condition()
            self.fill("else:" if keyword == "else" else f"{keyword} {{}}:", condition)
            with self.indented(is_uniform):
                self.statements(rng.randint(1, 2))

    def leave(self):
        word = self.rng.choice(["break", "continue", "return"] if self.loops else ["return"])
        together = word != "return" and self.loops[-1]
        if together and not self.is_uniform:
            word, together = "return", False
        self.fill("if {}:", self.uniform_condition() if together else self.e.condition(0))
        with self.indented():
            if word == "return" and self.in_function:
                self.fill("return {}", self.e.of_type(self.in_function))
                return
            if word == "return":
                self.output(0, same("i8", "v0"))
            self.write(word)

    @contextmanager
    def loop_body(self, counter, together):
        self.loops.append(together)
        self.e.indices.append(counter)
        uniforms = self.uniforms if together else []
        uniforms.append(counter)
        with self.indented(together):
            yield
        for stack in (self.loops, self.e.indices, uniforms):
            stack.pop()

    def loop(self):
        rng, e = self.rng, self.e
        self.counters += 1
        k = f"k{self.counters}"
        together = self.is_uniform and self.has_barriers and rng.random() < 0.7
        count = rng.choice([same("i8", "n % 5"), e.literal(0, 3)])
        start = low = e.literal(-2, 2)
        if not together:
            count = rng.choice([count, binary("%", cast("i8", e.integer(1)), e.literal(2, 6))])
            start = rng.choice([start, e.index(1)])
        step = same("i8", rng.choice(["1", "1", "1", "3", "-1", "-2", "(n % 2 * 4 - 1)"]))
        is_while = rng.random() < 0.3
        if start is low:
            e.short_counters.add(k)
        if is_while:
            self.fill(f"{k} = {{}}", start)
            self.fill(f"end{k} = {k} + {{}}", count)
            self.fill(
                f"while {k} < end{k}" + (":" if together or rng.random() < 0.5 else " and {}:"),
                e.condition(0),
            )
        else:
            self.fill(f"for {k} in range({{0}}, {{0}} + {{1}} * {{2}}, {{2}}):", start, count, step)
        with self.loop_body(k, together):
            if is_while:
                self.write(f"{k} += 1")
            self.statements(rng.randint(1, 3))
        if rng.random() < 0.15:
            self.write("else:")
            with self.indented():
                self.assign()

    def stride_loop(self):
        self.has_stride_loop = True
        total = self.threads * self.grid[0] * self.grid[1]
        stop = self.rng.choice([f"{_LINE} - n", "line.size"])
        step = self.rng.choice([str(total), "cuda.gridsize(2)[0] * cuda.gridsize(2)[1]"])
        self.write(f"for i in range(g, {stop}, {step}):", f"for i in range(g, {stop}, {total}):")
        with self.loop_body("i", False):
            self.statements(1)
            self.fill("line[i] = {}", self.e.of_type("i8"))

    def multiply_tiles(self):
        """Every row of the block reads the same rows of a tile."""
        rng, columns, rows = self.rng, *self.block
        self.fill("shared[t] = {}", self.e.of_type("i8"))
        self.write("cuda.syncthreads()", "yield")
        self.write("column, row = cuda.threadIdx.x, cuda.threadIdx.y", "column, row = tx, ty")
        self.write(f"for j in range({rng.choice(['5', '8', 'n % 7'])}):")
        with self.indented():
            is_guarded = rng.random() < 0.3
            if is_guarded:
                self.write(f"if column != {rng.choice(['j', '1'])}:")
            with self.indented() if is_guarded else nullcontext():
                across, down = (
                    Text("i8", f"shared[{index}]", f"read(shared, {index})")
                    for index in (
                        f"row * {columns} + j % {columns}",
                        f"j % {rows} * {columns} + column",
                    )
                )
                self.fill("v0 = {}", binary("+", same("i8", "v0"), binary("*", across, down)))
        self.write("cuda.syncthreads()", "yield")

    def meet(self):
        rng, e = self.rng, self.e
        form = rng.randrange(10)
        if form < 6:
            self.fill("shared[t] = {}", e.of_type("i8"))
            self.write("cuda.syncthreads()", "yield")
            self.target(e.load("shared", "i8", self.threads))
            self.write("cuda.syncthreads()", "yield")
        elif form < 8:
            vote = e.condition(0)
            self.target(
                Text("i4", f"cuda.syncthreads_count({vote.kernel})", f"(yield {vote.oracle})")
            )
        elif form == 8:
            self.uses_warps = True
            value, lane = e.of_type("i4"), binary("&", e.index(1), same("i8", "31"))
            self.target(
                Text(
                    "i4",
                    f"cuda.shfl_sync(-1, {value.kernel}, {lane.kernel})",
                    f"(yield ({value.oracle}, {lane.oracle}))",
                )
            )
        else:
            self.has_divergent_barriers = True
            for head in ("if {}:", "else:"):
                self.fill(head, e.condition(0))
                with self.indented():
                    self.assign()
                    self.write("cuda.syncthreads()", "yield")
