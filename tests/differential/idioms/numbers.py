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


@idiom()
def with_double_literals(w):
    """Float32 data meets float64 constants, and lies on them and just beside them."""
    literals = [w.pick(0.0, -0.0, 0.5, 3.0, 255.0, 0.1, -0.3, 1e-42, 1e39) for _ in range(2)]
    near = np.float32(np.clip(w.data.choice(literals, (2, w.total)), -3e38, 3e38))
    beside = np.nextafter(near, np.float32(w.data.choice([-np.inf, np.inf], near.shape)))
    start = np.choose(
        w.data.integers(0, 3, near.shape), [near, beside, w.data.normal(0, 9, near.shape)]
    )
    singles = w.array("singles", near.shape, "f4", fill=start)
    terms = [same("f4", f"{singles}[{row}, g]") for row in range(2)] + [
        same("u1", "octets[g % 97]")
    ]
    constants = [same("f8", f"({literal})") for literal in literals]

    def mixed():
        pair = [w.pick(*terms), w.pick(*constants, cast("f8", terms[1]))][:: w.pick(1, -1)]
        return w.pick(cast("f8", terms[0]), binary(w.pick(*"+ - * / min max".split()), *pair))

    terms.append(same("f8", value := w.let("value", w.pick(mixed(), constants[0]))))
    with w.under(w.pick(f"if {w.condition()}:", f"for k in range({w.pick('n % 3', 'g % 3')}):")):
        w.absorb(f"{w.pick(*terms)} {w.pick('<', '<=', '>', '>=', '==')} {w.pick(*constants)}")
        w.code(f"{value} = {w.pick('', '', '-', 'abs')}({mixed()})")
    w.code(f"{singles}[0, g] = {value}")


@idiom()
def wide_arithmetic(w):
    """What a processor has no instruction for: high products, and conversions of 64-bit lanes."""
    type = w.pick("i8", "u8")
    numbers = w.data.integers(-(2**63), 2**63, w.total) >> w.data.integers(
        0, w.pick(1, 64), w.total
    )
    numbers[::3] = (numbers[::3] >> 38 << 38) + w.pick(0, 1, -1)  # Near ties of float32.
    x = same(type, f"{w.array('numbers', w.total, type, fill=numbers)}[g]")
    x = w.pick(x, x, binary(">>", x, same("i8", w.pick("11", "13", "32"))))
    factor = w.pick(cast("u4", same("i8", w.number(_near_edge(w)))), cast("u4", same("i8", "v0")))
    high = binary(">>", binary("*", cast("u4", x), factor), same("i8", w.pick("32", "35", "31")))
    whole = cast(w.pick("u4", "i8", "u8"), cast("f8", x))
    result = w.pick(cast("f4", x), cast("f8", x), high, whole, binary("%", x, whole))
    w.code(f"{w.array('results', w.total, result.type)}[g] = {result}")
