"""Offsets as polynomials, to tell which accesses lie a constant distance apart."""

from __future__ import annotations

import math
from collections import Counter
from typing import NamedTuple

from lanewise import ir
from lanewise.passes.analysis.uniformity import Uniformity

_MAX_TERMS, _MAX_DEGREE = 8, 4

Product = tuple[ir.Value, ...]  # In the order of their serials.


class Polynomial(NamedTuple):
    terms: frozenset[tuple[Product, int]] = frozenset()  # Each with its coefficient.
    constant: int = 0


class Polynomials:
    """A hopeful one takes it that no index is wrapped, clamped or cut short by a cast."""

    def __init__(self, uniformity: Uniformity, is_hopeful: bool) -> None:
        self._varies, self._is_hopeful = uniformity.varies, is_hopeful
        self._known: dict[ir.Value, Polynomial] = {}

    def of(self, value: ir.Value) -> Polynomial:
        if isinstance(value, ir.Const):
            return Polynomial(constant=value.value)
        if value not in self._known:
            found = self._expanded(value.op) if value.op else None
            is_short = found and len(found.terms) <= _MAX_TERMS
            if not found or not is_short or any(len(p) > _MAX_DEGREE for p, _ in found.terms):
                found = Polynomial(frozenset({((value,), 1)}))
            self._known[value] = found
        return self._known[value]

    def spacing(self, value: ir.Value) -> int:
        """The values of any two lanes differ by a multiple of this."""
        terms = self.of(value).terms
        return math.gcd(*(factor for product, factor in terms if any(map(self._varies, product))))

    def _expanded(self, op: ir.Op) -> Polynomial | None:
        name, args, type = op.name, op.args, op.results[0].type
        if not args or not type.is_integer or not all(arg.type.is_integer for arg in args):
            return None
        if type.bits < (32 if self._is_hopeful else 64):
            return None
        if name in ("add", "sub"):
            sign = Polynomial(constant=1 if name == "add" else -1)
            return _collected(_terms(self.of(args[0])) + _products(self.of(args[1]), sign))
        if name == "neg":
            return _collected(_products(self.of(args[0]), Polynomial(constant=-1)))
        if name == "mul":
            return _collected(_products(self.of(args[0]), self.of(args[1])))
        if name == "shl" and isinstance(args[1], ir.Const) and 0 <= args[1].value < 32:
            return _collected(_products(self.of(args[0]), Polynomial(constant=1 << args[1].value)))
        usual = self._usual_operand(op) if self._is_hopeful else None
        return self.of(usual) if usual else None

    def _usual_operand(self, op: ir.Op) -> ir.Value | None:
        if op.name in ("wrap", "cast"):
            return op.args[0]
        varying = [arg for arg in op.args if self._varies(arg)]
        is_periodic = op.name == "mod" and varying == [op.args[0]]
        return (
            varying[0] if is_periodic or (op.name in ("min", "max") and len(varying) == 1) else None
        )


def _terms(polynomial: Polynomial) -> list[tuple[Product, int]]:
    return [*polynomial.terms, ((), polynomial.constant)]


def _products(left: Polynomial, right: Polynomial) -> list[tuple[Product, int]]:
    return [
        (tuple(sorted(p + q, key=lambda value: value.serial)), x * y)
        for p, x in _terms(left)
        for q, y in _terms(right)
    ]


def _collected(terms: list[tuple[Product, int]]) -> Polynomial:
    sums = Counter[Product]()
    for product, factor in terms:
        sums[product] += factor
    constant = sums.pop((), 0)
    return Polynomial(frozenset(term for term in sums.items() if term[1]), constant)
