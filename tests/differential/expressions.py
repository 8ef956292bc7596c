"""Random typed expressions, each written twice: for lanewise and for the oracle."""

import re
from typing import NamedTuple

import numpy as np

INTEGERS = ["i8", "i8", "i8", "i4", "i4", "i2", "i1", "u1", "u2", "u4", "u8"]
FLOATS = ["f4", "f4", "f8"]
SIZE = 97  # Of the one-dimensional inputs.
ROWS, COLUMNS = 11, 70
_EDGES = [
    31,
    32,
    33,
    63,
    64,
    255,
    256,
    -128,
    65535,
    2**31 - 1,
    2**31,
    -(2**31),
    2**32 - 1,
    2**40 + 1,
    2**63 - 1,
]


class Text(NamedTuple):
    type: str
    kernel: str
    oracle: str

    def __format__(self, spec):
        """In an f-string it keeps both spellings, for `sides` to part again."""
        return f"«{self.kernel}¦{self.oracle}»"


def sides(text):
    return tuple(re.sub("«(.*?)¦(.*?)»", side, text) for side in (r"\1", r"\2"))


def same(type, text):
    return Text(type, text, text)


def cast(type, value):
    name = "bool" if type == "b1" else f"np.{np.dtype(type).name}"
    return Text(type, f"{name}({value.kernel})", f"cast('{type}', {value.oracle})")


def arithmetic_type(*types):
    if any(type[0] == "f" for type in types):
        return "f4" if set(types) <= {"f4", "b1", "i1", "i2", "u1"} else "f8"
    return "u8" if all(type[0] == "u" for type in types) else "i8"


def binary(symbol, left, right):
    type = arithmetic_type(left.type, right.type)
    kernel = f"({left.kernel} {symbol} {right.kernel})"
    if symbol in ("min", "max"):
        type = np.promote_types(left.type, right.type).str[1:]
        kernel = f"{symbol}({left.kernel}, {right.kernel})"
    elif symbol in ("<<", ">>"):
        type = arithmetic_type(left.type)
    elif symbol == "/" and type != "f4":
        type = "f8"
    return Text(type, kernel, f"binary('{symbol}', '{type}', {left.oracle}, {right.oracle})")


def joined(type, template, *parts):
    return Text(type, *(template.format(*(part[side] for part in parts)) for side in (1, 2)))


class Expressions:
    def __init__(self, rng, variables, indices, may_stray):
        self.rng = rng
        self.variables = variables  # By name, their types.
        self.indices = indices  # Names of small int64 values: thread numbers and loop counters.
        self.may_stray = may_stray
        self.short_counters = set()  # Those that stay between -16 and 16.

    def literal(self, low=-4, high=9):
        return same("i8", f"({self.rng.randint(low, high)})")

    def variable(self, kinds):
        names = [name for name, type in self.variables.items() if type[0] in kinds]
        name = self.rng.choice(names) if names else None
        return name and same(self.variables[name], name)

    def index(self, depth=2):
        """A small integer of the kind that addresses memory, often linear in the thread."""
        rng = self.rng
        if depth == 0 or rng.random() < 0.3:
            return same("i8", rng.choice(self.indices))
        inner, form = self.index(depth - 1), rng.randrange(9)
        if form < 3:
            return binary(rng.choice("+-+*"), inner, self.literal(-2, 4))
        if form == 3:
            return binary(rng.choice("+-"), self.index(depth - 1), inner)
        if form == 4:
            return binary(
                rng.choice(["min", "max"]), inner, rng.choice([self.literal(0, 60), self.index(0)])
            )
        if form == 5:
            return binary(
                rng.choice(["//", "%"]),
                inner,
                same("i8", rng.choice(["n", "3", "8", "32", "64", "70"])),
            )
        if form == 6:
            return cast("i8", cast(rng.choice(["i4", "u4", "i2"]), inner)) if depth > 1 else inner
        if form == 7:
            return joined(
                "i8", "({} if {} else {})", inner, self.test_of_indices(), self.index(depth - 1)
            )
        return binary(
            rng.choice(["&", ">>", "^"]), inner, same("i8", rng.choice(["1", "5", "31", "63"]))
        )

    def inside(self, extent):
        rng = self.rng
        index = self.index() if rng.random() < 0.7 else cast("i8", self.number(1))
        if rng.random() < 0.1:
            index = binary(rng.choice("+-*"), cast("i8", self.real(1)), self.literal())
        if self.may_stray and rng.random() < 0.5:
            return index
        counters = [name for name in self.indices if name in self.short_counters]
        if counters and extent > 40 and rng.random() < 0.6:
            scaled = binary("*", same("i8", rng.choice(counters)), self.literal(-1, 2))
            return binary("+", scaled, same("i8", rng.choice(["0", "1", "n % 7", "-3"]).join("()")))
        if rng.random() < 0.5:
            return binary("%", index, same("i8", str(extent)))
        low = same("i8", f"({rng.choice([0, -extent])})")
        return binary("min", binary("max", index, low), same("i8", str(extent - 1)))

    def load(self, name, type, *extents):
        index = [self.inside(extent) for extent in extents]
        kernel, oracle = (", ".join(part[side] for part in index) for side in (1, 2))
        return Text(type, f"{name}[{kernel}]", f"read({name}, {oracle})")

    def integer(self, depth):
        rng = self.rng
        form = rng.randrange(12) if depth else rng.randrange(5)
        if form < 2:
            return self.variable("iu") or self.index(0)
        if form < 4:
            return self.index(min(depth, 1))
        if form == 4:
            # With the cast, CPython cannot fold it into something wider than 64 bits.
            return cast(
                "i8", self.literal() if rng.random() < 0.7 else same("i8", str(rng.choice(_EDGES)))
            )
        if form == 5:
            return self.load(*rng.choice([("ints", "i4"), ("octets", "u1")]), SIZE)
        if form == 6:
            return cast(rng.choice(INTEGERS), self.number(depth - 1))
        inner = self.integer(depth - 1)
        if form == 7:
            symbol = rng.choice(["-", "~", "abs"])
            own = Text(
                inner.type,
                f"({symbol}({inner.kernel}))",
                f"cast('{inner.type}', {symbol}({inner.oracle}))",
            )
            return own if symbol == "abs" else own._replace(type=arithmetic_type(inner.type))
        other = self.integer(depth - 1)
        symbol = rng.choice("+ + - * * // % & | ^ << >> min max".split())
        return binary(symbol, inner, cast(inner.type, other) if symbol in ("min", "max") else other)

    def real(self, depth):
        rng = self.rng
        form = rng.randrange(9) if depth else rng.randrange(3)
        if form < 2 and (variable := self.variable("f")):
            return variable
        if form < 3:
            return cast(
                rng.choice(FLOATS), same("f8", rng.choice(["0.5", "-1.25", "3.1", "1e10", "0.0"]))
            )
        if form == 3:
            return self.load("reals", "f4", SIZE)
        if form == 4:
            return self.load("table", "f8", ROWS, COLUMNS)
        if form == 5:
            return cast(rng.choice(FLOATS), self.number(depth - 1))
        return binary(
            rng.choice("+ - * / min max".split()), self.real(depth - 1), self.number(depth - 1)
        )

    def number(self, depth):
        return self.integer(depth) if self.rng.random() < 0.65 else self.real(depth)

    def test_of_indices(self):
        right = self.rng.choice([self.literal(0, 70), self.index(0), same("i8", "32")])
        return joined(
            "b1",
            f"({{}} {self.rng.choice('< < <= > >= == !='.split())} {{}})",
            self.index(1),
            right,
        )

    def condition(self, depth=1):
        rng = self.rng
        form = rng.randrange(8) if depth else rng.randrange(5)
        if form < 2:
            return self.test_of_indices()
        if form == 2:
            return self.variable("b") or cast(
                "b1", binary("&", self.integer(1), self.literal(1, 3))
            )
        if form < 5:
            left, right = self.number(1), self.number(1)
            if (type := arithmetic_type(left.type, right.type))[0] == "f":
                left, right = (
                    side._replace(oracle=cast(type, side).oracle) for side in (left, right)
                )
            return joined("b1", f"({{}} {rng.choice('< <= > >= == !='.split())} {{}})", left, right)
        if form == 5:
            return joined("b1", "({} < {} <= {})", self.literal(), self.index(1), self.index(1))
        template = rng.choice(["({} and {})", "({} or {})", "(not {} and {})"])
        return joined("b1", template, self.condition(depth - 1), self.condition(depth - 1))

    def of_type(self, type):
        if type == "b1":
            return self.condition()
        value = self.real(2) if type[0] == "f" else self.integer(2)
        return value if value.type == type else cast(type, value)
