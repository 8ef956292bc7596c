"""Arithmetic at the edges of the short forms that the compiler keeps numbers in."""

import numpy as np

from differential.expressions import Text, binary, cast, same
from differential.idioms.writer import idiom

_EDGES = [2**15, 2**24, 2**28, 2**31, 2**32, 2**33, 2**62]


def _near_edge(w):
    return w.pick(1, 1, -1) * w.pick(*_EDGES) - w.rng.randint(0, 40)


def _chain(w, value, symbols):
    for _ in range(w.rng.randint(1, 3)):
        other = w.pick("3", "7", "(-5)", "n", "g", "31", w.number(_near_edge(w)))
        operands = [value, same("i8", other)]
        value = binary(w.pick(*symbols.split()), *operands[:: w.pick(1, 1, -1)])
    return value


@idiom()
def integer_from_a_float(w):
    """Most are small. A few are too large for 32 bits, or are not numbers."""
    start = w.data.normal(0, w.pick(30, 30, 1e8), w.total)
    for _ in range(w.pick(0, 1, 4)):
        start[w.rng.randrange(w.total)] = w.pick(_near_edge(w), _near_edge(w), np.nan, -np.inf)
    whole = w.let("whole", f"int({w.array('places', w.total, w.pick('f4', 'f8'), fill=start)}[g])")
    value = _chain(w, same("i8", whole), "+ - * // % & | ^ min max")
    cells = w.array("cells", 50, w.pick("i4", "f4"))
    w.absorb(
        w.pick(
            f"{value}",
            f"{value} < {w.pick('n', _near_edge(w))}",
            f"{cast('f8', value)}",
            f"{cells}[{value} % 50]",
            f"{cells}[min(max({value}, -50), 49 + {w.overshoot()})]",
            f"{cells}[{whole}] if {'True' if w.may_stray else f'-50 <= {whole} < 50'} else 1",
        )
    )


@idiom()
def across_32_bits(w):
    """Only the low bits of some values are read, and others only just fit in them."""
    start = binary("+", same("i8", w.pick("g", "x", "t")), same("i8", w.number(_near_edge(w))))
    value = w.let("value", cast("i8", cast(w.pick("i8", "i8", "i4", "u4"), start)))
    with w.under(f"for k in range({w.pick('1', 'n % 3', 'g % 3')}):"):
        w.code(f"{value} = {_chain(w, same('i8', value), '+ - * * & | ^ << >> // % min max')}")
    if w.chance(0.5):
        w.code(f"{w.array('low', w.total, w.pick('i4', 'u4', 'i2'))}[g] = {value}")
    else:
        w.absorb(
            w.pick(value, f"{value} >> 31", f"{value} > {_near_edge(w)}", f"np.int32({value})")
        )


@idiom()
def fused(w):
    """A product is fused with the sum that alone uses it."""
    type = w.pick("f4", "f8")
    terms = w.array("terms", (3, w.total), type, fill=w.data.normal(0, 9, (3, w.total)))
    kernel, oracle = w.pick(
        ("p * q + r", "fused({}, p, q, r)"),
        ("r + p * q", "fused({}, p, q, r)"),
        ("p * q - r", "fused({}, p, q, -r)"),
        ("r - p * q", "fused({}, -p, q, r)"),
        ("(p * q + r) * q + p", "fused({0}, fused({0}, p, q, r), q, p)"),
        ("max((m := p * q) + r, m)", "max(cast({0}, (m := cast({0}, p * q)) + r), m)"),
    )
    with w.function("p, q, r", options=", fma=True") as function:
        w.code(f"return {Text(type, kernel, oracle.format(repr(type)))}")
    first = w.pick(f"{terms}[0, g]", f"{terms}[1, g]")
    w.code(f"{terms}[0, g] = {function(first, f'{terms}[1, g]', f'{terms}[2, g]')}")


@idiom()
def any_expression(w):
    type = w.pick("i8", "i4", "u1", "u8", "f4", "f8")
    w.code(f"{w.array('values', w.total, type)}[g] = {w.e.of_type(type)}")


@idiom()
def divided(w):
    """The divisor is the same for all threads, and may be 0, negative or at the end of its type."""
    type, divisor_type = w.pick(
        ("i8", "i8"), ("i8", "i4"), ("u8", "u8"), ("u4", "u4"), ("i4", "i4")
    )
    numbers = w.data.integers(-(2**63), 2**63, w.total) >> w.pick(0, 0, 20, 32, 50)
    numbers[w.data.integers(0, w.total, 3)] = -1, _near_edge(w), w.pick(-(2**63), 2**63 - 1)
    given = w.pick(0, 1, -1, 3, 7, -7, 27183, 2**31 - 1, -(2**31), 2**63 - 1, _near_edge(w))
    divisor = same(divisor_type, f"{w.array('divisor', 1, divisor_type, fill=given)}[0]")
    if w.chance(0.7):
        divisor = cast(divisor_type, same("i8", w.argument("divisor", given)))
    if w.chance(0.4):
        divisor = binary("+", divisor, cast(divisor_type, same("i8", "n % 2")))
    number = same(type, f"{w.array('numbers', w.total, type, fill=numbers)}[g]")
    with w.under(w.pick("if True:", f"if {w.condition()}:", "for k in range(n % 3):")):
        for symbol in w.pick(["//"], ["%"], ["//", "%"]):
            dividend = w.pick(number, number, binary("-", same("i8", "g"), same("i8", "n")))
            w.absorb(cast("i8", binary(symbol, dividend, divisor)))
