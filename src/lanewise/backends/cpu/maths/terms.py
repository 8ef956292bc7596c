"""Arithmetic that emits IR, so that a formula is written once for both precisions.

Unlike in a kernel, a Python number takes the type of the other operand, integers keep their
width, and nothing is fused but by `fma`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from lanewise import ir
from lanewise.backends.cpu.maths import coefficients

_LONGEST_CHAIN = 8  # Of dependent multiply-adds in a polynomial.


class Format(NamedTuple):
    """A floating-point type, and how exactly to compute in it."""

    type: ir.Type
    word: ir.Type
    fraction_bits: int
    bias: int
    table: dict[str, tuple[float, ...]]
    is_fast: bool = False

    @property
    def smallest_normal(self) -> float:
        return 2.0 ** (1 - self.bias)

    @property
    def rounder(self) -> float:
        """Adding this rounds a small number to an integer, which shows in the sum's low bits."""
        return 1.5 * 2.0**self.fraction_bits


FLOAT32 = Format(ir.F32, ir.U32, 23, 127, coefficients.FLOAT32)
FAST_FLOAT32 = FLOAT32._replace(table=coefficients.FAST_FLOAT32, is_fast=True)
FLOAT64 = Format(ir.F64, ir.U64, 52, 1023, coefficients.FLOAT64)


def _operator(name: str, swap: bool = False) -> Callable[[Term, Term | float], Term]:
    def method(self: Term, other: Term | float) -> Term:
        return apply(name, other, self) if swap else apply(name, self, other)

    return method


class Term:
    """A float of `format`, its bits, or a bool."""

    def __init__(self, b: ir.Builder, format: Format, value: ir.Value) -> None:
        self.b, self.format, self.value = b, format, value

    __add__, __radd__ = _operator("add"), _operator("add", swap=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swap=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swap=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swap=True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", swap=True)
    __le__, __ge__ = _operator("le"), _operator("le", swap=True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("shr")
    equals, differs = _operator("eq"), _operator("ne")

    def __neg__(self) -> Term:
        return apply("neg", self)

    def __abs__(self) -> Term:
        return apply("abs", self)

    def __bool__(self) -> bool:
        raise TypeError("a term has no value until the kernel runs: use `select`")

    def holding(self, value: ir.Value) -> Term:
        return Term(self.b, self.format, value)

    def constant(self, number: float) -> Term:
        return self.holding(ir.const(self.format.type, number))

    def to(self, format: Format) -> Term:
        return Term(self.b, format, self.b.cast(self.value, format.type))

    def bits(self) -> Term:
        return self.holding(self.b.op("bitcast", self.value, type=self.format.word))

    def as_float(self) -> Term:
        return self.holding(self.b.op("bitcast", self.value, type=self.format.type))

    def has_sign_bit(self) -> Term:
        signed = ir.I32 if self.format.type is ir.F32 else ir.I64
        return self.holding(self.b.cast(self.bits().value, signed)) < 0

    def at_most(self, limit: float) -> Term:
        """NaN stays NaN."""
        return select(self > limit, limit, self)

    def at_least(self, limit: float) -> Term:
        return select(self < limit, limit, self)

    def polynomial(self, name: str) -> Term:
        return polynomial(self, self.format.table[name])


def apply(name: str, *operands: Term | float) -> Term:
    term = next(operand for operand in operands if isinstance(operand, Term))
    values = (operand.value if isinstance(operand, Term) else operand for operand in operands)
    return term.holding(term.b.op(name, *values))


def fma(a: Term | float, b: Term | float, c: Term | float) -> Term:
    return apply("fma", a, b, c)


def copysign(magnitude: Term, sign: Term) -> Term:
    return apply("copysign", magnitude, sign)


def select(condition: Term, yes: Term | float, no: Term | float) -> Term:
    """Two Python numbers give a float."""
    if not isinstance(yes, Term) and not isinstance(no, Term):
        yes = condition.constant(yes)
    return apply("select", condition, yes, no)


def polynomial(x: Term, terms: Sequence[float]) -> Term:
    """Horner's rule, but a long polynomial's small terms run as two chains side by side."""
    if len(terms) > _LONGEST_CHAIN + 2:
        terms, small = terms[:3], terms[3:]
        square = x * x
        result = fma(_horner(square, small[1::2]), x, _horner(square, small[::2]))
        return _horner(x, [*terms, result])
    return _horner(x, terms)


def _horner(x: Term, terms: Sequence[Term | float]) -> Term:
    result = fma(terms[-1], x, terms[-2])
    for term in reversed(terms[:-2]):
        result = fma(result, x, term)
    return result


def or_libm(is_ordinary: Term, result: Term, name: str, *args: Term) -> Term:
    """`result`, except in the rare lanes that are not ordinary: they call the C library."""
    b, block = result.b, ir.Block([ir.Value(result.value.type)])
    with b.inside(block):
        b.leave(block, [result.value], when=is_ordinary.value)
        b.leave(block, [apply(name, *args).value])
    return result.holding(block.results[0])
