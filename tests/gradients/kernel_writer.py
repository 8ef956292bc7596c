"""Writes random float64 kernels that have no races, and whose values stay of the order of one.

Each array parameter has a role. `x` and `y` are only read, anywhere. Thread `i` owns item `i` of
`out`, `twin`, `rows` and `waves`. `totals` is only updated atomically. The shared `tile` changes
only between two barriers. Every variable is set at the top, so any statement may be left out.
"""

import re
from dataclasses import dataclass, replace
from typing import NamedTuple

from gradients.programs import Statement, indented

# They take any arguments, and those of a size up to 2 give a result of about that size.
OF_ONE = [
    "math.sin({a})", "math.cos(2 * {a})", "math.tanh({a})", "math.atan({a})", "math.erf({a})",
    "math.erfc({a})", "math.asinh({a})", "math.exp(-{a} ** 2)", "math.exp2(-abs({a}))",
    "math.expm1(-{a} ** 2)", "math.log(1.5 + math.sin({a}))", "math.log1p({a} ** 2)",
    "math.log2(1 + abs({a}))", "math.log10(0.5 + {a} ** 2)", "math.sqrt(0.3 + {a} ** 2)",
    "math.cbrt(0.2 + {a} ** 2)", "math.tan(math.sin({a}))", "math.asin(0.9 * math.cos({a}))",
    "math.acos(0.8 * math.sin({a})) / 2", "math.atanh(0.8 * math.sin({a}))",
    "math.acosh(1.2 + {a} ** 2)", "math.sinh(math.sin({a}))", "math.cosh(math.cos({a}))",
    "math.gamma(1.6 + math.sin({a}))", "math.lgamma(-1.5 + 0.2 * math.sin({a}))",
    "math.modf(1.3 * {a} + 0.03)[0]", "math.frexp(0.3 + {a} ** 2)[0]", "math.ldexp({a}, -1)",
    "math.fabs({a})", "math.radians(40 * {a})", "(-{a})", "({a} ** 3 / 4)", "({a} % 0.83)",
    "(1 + {a} ** 2) ** -1.5", "(0.5 + abs({a})) ** 0.37", "0.3 * math.floor(2.1 * {a} + 0.03)",
    "np.clip({a}, -0.4, 0.6)", "(1 / (1 + math.exp(-{a})))", "np.sinc({a} + 0.01)",
    # The other branch would be NaN or infinite.
    "(math.sqrt({v}) if {v} > 0.11 else {a})", "(math.log({v}) / 2 if {v} > 0.21 else {a})",
    "cuda.selp({v} > 0.11, math.sqrt({v}), {a})",
    "(math.acos({v}) / 2 if abs({v}) < 0.89 else 0.0)",
]  # fmt: skip
OF_TWO = [
    *["(0.6 * {a} + 0.5 * {b})", "({a} - {b}) / 2", "0.5 * {a} * {b}"] * 4,
    "{a} / (1 + {b} ** 2)", "min({a}, {b})", "max({a}, {b})", "np.maximum({a}, {b})",
    "math.hypot({a}, 0.1 + {b} ** 2) / 2", "math.atan2({a}, 0.3 + abs({b}))",
    "math.pow(1.2 + math.sin({a}), math.cos({b})) / 3", "math.copysign({a}, {b} + 0.013)",
    "math.fmod(3 * {a} + 0.01, 1.4 + math.sin({b}) / 2)", "np.logaddexp({a}, {b}) / 2",
    "math.remainder(3 * {a} + 0.01, 1.5 + math.cos({b}))", "cuda.fma({a}, 0.4, {b} / 2)",
    "(({a} + 0.01) % (0.7 + {b} ** 2))", "({a} if {test} else {b})", "({a}, {b})[{k} % 2]",
]  # fmt: skip
COMPLEX = [
    "complex({a}, {b})", "0.5 * z * complex({a}, {b})", "z / complex(1.2 + {a} ** 2, {b})",
    "cmath.exp(1j * {a}) * z.conjugate()", "cmath.sqrt(complex(1 + abs({a}), z.imag))",
    "cmath.log(complex(1 + abs(z.real), {a}))", "cmath.rect({a}, z.real)", "z ** 2 / 4 + {a} / 2",
    "cmath.tanh(complex({a}, math.sin(z.imag) / 2))", "cmath.sin(z / 2)",
    "complex(1.1 + abs({a}), z.real / 2) ** (0.3 + 0.2j)",
]  # fmt: skip
VECTORS = [
    "vec3({a}, {b}, p.x)", "lw.normalize(p + vec3(0.1, {a}, 3))",
    "lw.cross(p, vec3({a}, 0.3, {b})) / 2",
    "0.5 * p + 0.3 * {a}", "p * p / 3 - {b} / 2", "lw.outer(p, vec3({a}, 1, 0)) @ p / 8",
    "lw.inverse(4 * mat33.identity() + lw.outer(p, p) + np.diag(np.sin(p))) @ vec3({a}, {b}, 2)",
    "np.maximum(p, {a})",
]  # fmt: skip
PARAMETERS = "x y out twin rows waves totals keys steps scale".split()
FLOATS = ("u", "v", "w")
_WHOLE_WARP = "0xFFFFFFFF"
_BARRIER = "cuda.syncthreads()"


def _mentions(name, text):
    return re.search(rf"\b{name}\b(?<!\.{name})", text) is not None


class Function(NamedTuple):
    """A kernel, or with no `frame` a device function."""

    name: str
    body: tuple[Statement, ...]
    block: int
    frame: str = ""  # "guarded", "strided" or "together".
    options: str = ""

    @property
    def parameters(self):
        text = "\n".join(indented(self.body))
        return [name for name in PARAMETERS if name in ("x", "out") or _mentions(name, text)]

    def __str__(self):
        text = "\n".join(indented(self.body))
        if not self.frame:
            head = f"@cuda.jit(device=True)\ndef {self.name}(u, v, i, x, cells):"
            return f"{head}\n    w, n = 0.4, len(x)\n{text}\n    return u, v + w / 2\n"
        starts = {
            "t": "t = cuda.threadIdx.x",
            "z": "z = complex(u, 0.3)",
            "p": "p = vec3(u, 0.2, v)",
            "cells": "cells = cuda.local.array(4, np.float64)\ncells[:] = u, 0.5, v, -0.2",
            "tile": f"tile = cuda.shared.array({self.block}, np.float64)\n"
            f"tile[cuda.threadIdx.x] = v\n{_BARRIER}",
        }
        body = (
            Statement("u, v, w = x[i], x[n - 1 - i], 0.4"),
            *(Statement(start) for name, start in starts.items() if _mentions(name, text)),
            *self.body,
        )
        if self.frame == "strided":
            body = (Statement("for i in range(cuda.grid(1), n, cuda.gridsize(1)):", body),)
        else:
            guard = [Statement("if i >= n:\n    return")] * (self.frame == "guarded")
            body = (Statement("i = cuda.grid(1)"), *guard, *body)
        head = f"@cuda.jit({self.options})\ndef {self.name}({', '.join(self.parameters)}):"
        return "\n".join([head, "    n = len(x)", *indented(body), ""])


@dataclass(frozen=True)
class _Place:
    """Where a statement stands."""

    depth: int = 0
    counters: tuple[str, ...] = ()
    is_together: bool = False  # All the block's threads that are still running come here.
    may_break: bool = False


class KernelWriter:
    """Writes one function. `features` names the arrays and the kinds of values that it may use."""

    def __init__(self, random, block, frame, features, helpers=()):
        self.random, self.block, self.frame = random, block, frame
        self.features, self.helpers = features, helpers
        self.atomic = random.choice(["add", "add", "add", "sub", "max", "min"])
        self.budget = random.randint(2, 4) if frame else random.randint(1, 2)

    def function(self, name):
        place, body = _Place(is_together=self.frame == "together"), []
        while self.budget > 0:
            body.append(self.statement(place))
        if not self.frame:
            return Function(name, tuple(body), self.block)
        endings = {
            "": f"out[i] {self.pick('=', '=', '+=', '*=')} (u + v * w + w) / 3",
            "waves": "waves[i] = z",
            "rows": "rows[i] = p",
            "cells": "out[i] += (cells[0] + cells[1] * cells[2] - cells[3]) / 4",
            "totals": f"cuda.atomic.{self.atomic}(totals, (i % 4, 0), 0.1 * v)",
        }
        body += [Statement(text) for needs, text in endings.items() if self.has(needs)]
        options = self.pick("", "", 'bounds="unchecked"', 'bounds="skip"', "fma=False")
        return Function(name, tuple(body), self.block, self.frame, options)

    def has(self, feature):
        return not feature or feature in self.features

    def pick(self, *choices):
        return self.random.choice(choices)

    def offered(self, table):
        """One of the choices whose feature this function has."""
        return self.random.choice([each for key in table if self.has(key) for each in table[key]])

    def fill(self, template, place, depth=1):
        """Each field of a template is drawn once, and only if it is there."""
        draws = {
            "a": lambda: self.number(place, depth),
            "b": lambda: self.number(place, depth - 1),
            "v": lambda: self.pick(*FLOATS),
            "k": lambda: self.whole(place),
            "j": lambda: self.index(place),
            "test": lambda: self.test(place),
            "B": lambda: self.block,
        }
        names = dict.fromkeys(re.findall(r"{(\w+)}", template))
        return template.format(**{name: draws[name]() for name in names})

    def whole(self, place):
        """An integer that is not negative."""
        table = {
            "": ["i", "(i // 3)", "int(abs({v}) * 3.1 + 0.05)", *place.counters * 3],
            "keys": ["keys[i]"] * 2,
        }
        return self.fill(self.offered(table), place)

    def index(self, place):
        shifts = ["(i + 1) % n", "i - 1", "max(i - 2, 0)", "min(i + 1, n - 1)", "n - 1 - i"]
        in_loops = [each for k in place.counters for each in (f"{k} % n", f"(i + {k}) % n")]
        return self.fill(self.pick("i", "i", "3", "{k} % n", *shifts, *in_loops * 2), place)

    def leaf(self, place):
        table = {
            "": [*FLOATS * 2, "x[{j}]", "x[{j}]", "0.37"],
            "y": ["y[{j}]", "y[i]"],
            "out": ["out[i]"],
            "twin": ["twin[i]"] * 2,
            "scale": ["scale"],
            "cells": ["cells[{k} % 4]", "cells[1]"],
            "tile": ["tile[(t + 1) % {B}]", "tile[{k} % {B}]", "tile[0]", "tile[t]"],
            "rows": ["rows[i, {k} % 3]", "p[{k} % 3]", "lw.norm(p + 0.01) / 2", "p.y"],
            "waves": ["z.real", "z.imag", "abs(z + 0.01)", "waves[i].imag"],
        }
        return self.fill(self.offered(table), place)

    def number(self, place, depth):
        if depth <= 0 or self.random.random() < 0.25:
            return self.leaf(place)
        return f"({self.fill(self.random.choice(self.pick(OF_ONE, OF_TWO)), place, depth - 1)})"

    def test(self, place):
        # The odd offsets keep equal values, as of a clamp, from the edge.
        template = self.pick(
            "{b} > 0.13",
            "{v} < {b} - 0.017",
            "{k} % 3 == 1",
            "{v} > -0.31 and {b} < 0.43",
            "i % 2 or {b} > 0.23",
        )
        return self.fill(template, place, 0)

    def statement(self, place):
        self.budget -= 1
        kinds = [self.simple] * 4
        if place.depth < 3 and self.budget > -2:
            kinds += [self.branch, self.loop, self.loop]
        if place.is_together:
            kinds += [self.exchange] * 4
        if place.may_break or self.has("return"):
            kinds.append(self.jump)
        return self.random.choice(kinds)(place)

    def block_of(self, place, **changes):
        inside = replace(place, depth=place.depth + 1, **changes)
        count = self.random.randint(1, 2 if self.budget > 0 else 1)
        return tuple(self.statement(inside) for _ in range(count))

    def simple(self, place):
        update = f"cuda.atomic.{self.atomic}(totals, "
        table = {
            "": [
                "{v} = {a}",
                "{v} = 0.6 * {v} + 0.4 * {a}",
                "{v} += 0.1 * {a}",
                "u, v, w = v, {a}, u",
            ],
            "out": ["out[i] = {a}", "out[i] *= math.cos({b})", "out[i] += 0.2 * {a}"],
            "twin": ["twin[i] = {a}", "twin[i], out[i] = out[i], twin[i]"],
            "cells": [
                "cells[{k} % 4] = {a}",
                "cells[{k} % 4] *= math.sin({b})",
                "cells[1:] = cells[:-1]",
            ],
            "totals": [
                update + "({k} % 4, 1), 0.05 * {a})",
                update + "{k} % 4, 0.05 * vec3(u, v, w))",
            ],
            "rows": [
                "p = " + self.random.choice(VECTORS),
                self.pick("p[{k} % 3] = {a}", "p = (p + rows[i]) / 2"),
                self.pick("rows[i] += 0.1 * p", "rows[i, {k} % 3] = {a}"),
            ],
            "waves": [
                "z = " + self.random.choice(COMPLEX),
                self.pick("z = (z + waves[i]) / 2", "waves[i] *= cmath.exp(1j * {b})"),
            ],
            "helpers": [f"u, w = {name}({{b}}, {{v}}, i, x, cells)" for name in self.helpers] * 3,
        }
        return Statement(self.fill(self.offered(table), place, self.pick(1, 1, 2)))

    def jump(self, place):
        ways = ["break", "continue"] * place.may_break
        if self.has("return"):
            ways.append("out[i] = {v}\n    return" if self.frame else "return v, w")
        return Statement(self.fill("if {test}:\n    " + self.pick(*ways), place))

    def branch(self, place):
        if place.is_together and self.random.random() < 0.5:
            test = self.pick("x[cuda.blockIdx.x] > -0.3", "cuda.syncthreads_or({v} > 0.83)")
            return Statement(self.fill(f"if {test}:", place), self.block_of(place))
        head = self.fill("if {test}:", place)
        if self.random.random() < 0.5:
            first = indented(self.block_of(place, is_together=False))
            head = "\n".join([head, *first, "else:"])
        return Statement(head, self.block_of(place, is_together=False))

    def loop(self, place):
        k = f"k{place.depth}"
        alike = {
            "": [
                "range(3)",
                "range(4, 0, -2)",
                "range(n % 3 + 2)",
                "range(int(abs(x[1]) * 4) + 1)",
            ],
            "steps": ["range(steps)", "range(1, steps + 2)"] * 2,
        }
        counters = (*place.counters, k)
        if place.is_together and self.random.random() < 0.7:
            head = f"for {k} in {self.offered(alike)}:"
            return Statement(head, self.block_of(place, counters=counters, may_break=False))
        # A long loop outgrows the room that the tape first gives it.
        most = self.pick(3, 5, 5, 5 if place.counters else 40)
        head = self.pick(
            f"for {k} in {self.offered(alike)}:",
            f"for {k} in range({{k}} % {most}):",
            f"{k} = 0\nwhile {k} < {most} and ({{test}}):\n    {k} += 1",
            f"{k}, left{k} = 0, {most} * abs(math.sin({{b}}))\n"
            f"while left{k} > 0.013:\n    {k} += 1\n    left{k} -= 1 + math.sin({{v}}) / 3",
        )
        body = self.block_of(place, counters=counters, is_together=False, may_break=True)
        return Statement(self.fill(head, place), body)

    def exchange(self, place):
        def between(update):
            return f"held = {{a}}\n{_BARRIER}\n{update}\n{_BARRIER}"

        tree = (
            f"half = {{B}} // 2\nwhile half:\n    if t < half:\n"
            f"        tile[t] = (tile[t] + tile[t + half]) * 0.6\n    {_BARRIER}\n    half //= 2"
        )
        table = {
            "tile": [
                between("tile[t] = held"),
                between("tile[{B} - 1 - t] *= math.cos(held)"),
                between("cuda.atomic.add(tile, i * i % {B}, 0.1 * held)"),
                between("if t % 3 == 0:\n    tile[t // 3] = held"),
                between("tile[t] = held") + "\n" + tree,
            ],
            # Threads of one block may also meet in global memory.
            "": [between("out[i] = held") + f"\n{{v}} = out[i - t + (t + 3) % {{B}}]\n{_BARRIER}"],
            "collectives": [
                "{v} = lw.block.reduce({a}) / {B}",
                self.pick("{v} = lw.block.reduce({a}, max)", "{v} = lw.block.broadcast({a}, 2)"),
                f"{{v}} = lw.block.{self.pick('in', 'ex')}clusive_scan({{a}}) / (t + 1)",
                self.pick(
                    "{v} = lw.block.inclusive_scan(1 + math.sin({b}) / {B}, lambda a, b: a * b)",
                    "{v} = lw.block.sort({a})",
                ),
            ],
            "shuffles": [
                f"{{v}} = cuda.shfl_{self.pick('up', 'down', 'xor')}_sync({_WHOLE_WARP}, {{a}}, 5)",
                f"{{v}} = cuda.shfl_sync({_WHOLE_WARP}, {{a}}, {{k}} % 32)",
                f"{{v}} = lw.warp.{self.pick('reduce', 'inclusive_scan')}({{a}}) / 16",
            ],
        }
        return Statement(self.fill(self.offered(table), place, self.pick(0, 1)))
