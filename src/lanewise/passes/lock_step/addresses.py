"""The offsets that a block's threads compute, worked out for all of them at once.

What depends only on a thread's place is a row of numbers, however it is spelled. Anything else is
an unknown, so an offset is a polynomial over unknowns with such rows for coefficients.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lanewise import ir
from lanewise.ir.walk import walk
from lanewise.limits import WARP_SIZE
from lanewise.passes.analysis.intervals import fits, range_of
from lanewise.passes.analysis.loops import step_of
from lanewise.passes.analysis.uniformity import Uniformity

Row = np.ndarray[Any, Any]  # An item for each thread, or one for all.
Monomial = tuple[ir.Value, ...]
Polynomial = dict[Monomial, Row]

_MAX_TERMS = 12
_ONE = np.ones(1, np.int64)
_ON_ROWS: dict[str, Callable[..., Any]] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "neg": np.negative, "abs": np.abs,
    "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor,
    "shl": np.left_shift, "shr": np.right_shift, "min": np.minimum, "max": np.maximum,
    "eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "select": np.where,
    "floordiv": np.floor_divide, "mod": np.mod, "cast": np.positive,
    "wrap": lambda index, extent: np.where(index < 0, index + extent, index),
    "in_bounds": lambda index, extent: (index >= 0) & (index < extent),
}  # fmt: skip


class Access(NamedTuple):
    op: ir.Op
    size: int
    offset: Polynomial
    ranges: Mapping[ir.Value, ir.Range]  # Of the offset's unknowns.
    active: Row  # The threads that may get here.


class Addresses:
    """`block` is None if its shape is not known; a thread's place is then an unknown too."""

    def __init__(
        self, kernel: ir.Function, block: Sequence[int] | None, uniformity: Uniformity
    ) -> None:
        self.block, self.uniformity = block, uniformity
        threads = math.prod(block or [WARP_SIZE])
        self.rank = np.arange(threads + -threads % WARP_SIZE)
        self.exists = self.rank < threads
        self.loop_of = {p: s for s in walk(kernel.body) if type(s) is ir.Loop for p in s.params}
        self.turns = {loop: ir.Value(ir.I64) for loop in self.loop_of.values()}
        for turn in self.turns.values():
            turn.range = 0, ir.I64.max
        self._block_starts = [ir.Value(ir.I64) for _ in range(3)]
        self._known: dict[ir.Value, Polynomial] = {}

    def polynomial(self, value: ir.Value) -> Polynomial:
        if value not in self._known:
            with np.errstate(all="ignore"):
                found = self._expand(value)
            is_usable = found is not None and len(found) <= _MAX_TERMS
            self._known[value] = found if found and is_usable else {(value,): _ONE}
        return self._known[value]

    def row(self, value: ir.Value) -> Row | None:
        """None if it has an unknown."""
        polynomial = self.polynomial(value)
        return polynomial[()] if list(polynomial) == [()] else None

    def surely(self, condition: ir.Value, truth: bool) -> Row:
        """The threads in which the condition is known to have that truth."""
        if (row := self.row(condition)) is not None:
            return np.asarray(np.equal(row != 0, truth))
        if logic := ir.made_by(condition, "and", "or"):
            join = np.logical_or if truth == (logic.name == "or") else np.logical_and
            return np.asarray(join(*(self.surely(arg, truth) for arg in logic.args)))
        negated = ir.made_by(condition, "not")
        return self.surely(negated.args[0], not truth) if negated else np.zeros(1, bool)

    def _expand(self, value: ir.Value) -> Polynomial | None:
        if not value.type.is_integer and value.type is not ir.BOOL:
            return None
        if isinstance(value, ir.Const):
            return {(): _ONE * value.value} if value.value <= ir.I64.max else None
        if loop := self.loop_of.get(value):
            return self._counter(loop, value)
        op = value.op
        if op is None:
            return None
        if op.name in ("thread_idx", "global_idx") and self.block:
            extent = self.block[op.axis]
            place: Polynomial = {(): self.rank // math.prod(self.block[: op.axis]) % extent}
            if op.name == "global_idx":
                place[self._block_starts[op.axis],] = _ONE * extent
            return place
        if op.name in _ON_ROWS or op.name == "not":
            rows = [row for arg in op.args if (row := self.row(arg)) is not None]
            if len(rows) == len(op.args):
                return self._evaluate(op, rows)
        return self._arithmetic(op, value)

    def _evaluate(self, op: ir.Op, rows: list[Row]) -> Polynomial | None:
        type = op.results[0].type
        if op.name == "not":
            return {(): 1 - rows[0] if type is ir.BOOL else ~rows[0]}
        row = np.asarray(_ON_ROWS[op.name](*rows), np.int64)
        return {(): row} if fits((int(row.min()), int(row.max())), type) else None

    def _arithmetic(self, op: ir.Op, value: ir.Value) -> Polynomial | None:
        if op.name == "cast":
            source = op.args[0]
            keeps_value = source.type.is_integer and fits(range_of(source), value.type)
            return self.polynomial(source) if keeps_value else None
        if op.name not in ("add", "sub", "mul", "shl") or value.type is not ir.I64:
            return None
        left, right = map(self.polynomial, op.args)
        if op.name == "shl":
            return _product(left, {(): _ONE << right[()]}) if list(right) == [()] else None
        if op.name == "mul":
            return _product(left, right)
        return _sum(left, right if op.name == "add" else _product(right, {(): -_ONE}))

    def _counter(self, loop: ir.Loop, param: ir.Value) -> Polynomial | None:
        """A counter that differs among threads is its start, plus its step for each turn."""
        step = step_of(loop, param)
        if not self.uniformity.varies(param) or not isinstance(step, ir.Const):
            return None
        start = self.polynomial(loop.args[loop.params.index(param)])
        return _sum(start, {(self.turns[loop],): _ONE * step.value})

    def may_collide(
        self, first: Access, second: Access, steady: Callable[[ir.Value], bool], apart: int = 0
    ) -> bool:
        """Whether two threads may touch the same byte, if their warps are that far `apart`.

        A `steady` unknown has one value for both threads and both accesses.
        """
        low = high = step = 0
        for monomial in {*first.offset, *second.offset} - {()}:
            factors = [access.offset.get(monomial, 0 * _ONE) for access in (first, second)]
            if any(factor.size > 1 for factor in factors) or len(monomial) > 1:
                return bool(self._pairs(first, second, apart).any())
            terms = [(int(factors[0][0]), first), (-int(factors[1][0]), second)]
            if steady(monomial[0]):
                terms = [(terms[0][0] + terms[1][0], first if terms[0][0] else second)]
            for factor, access in terms:
                if factor:
                    ends = [factor * end for end in access.ranges[monomial[0]]]
                    low, high, step = low + min(ends), high + max(ends), math.gcd(step, factor)
        gap = self._gaps(first, second, (), apart)
        # The unknowns must add a multiple of `step` that leaves the two overlapping.
        least = np.maximum(1 - first.size - gap, max(low, -(2**62)))
        most = np.minimum(second.size - 1 - gap, min(high, 2**62))
        step = step if 0 < step < 2**62 else 1
        return bool((self._pairs(first, second, apart) & (most // step * step >= least)).any())

    def surely_collide(
        self, first: Access, second: Access, steady: Callable[[ir.Value], bool]
    ) -> bool:
        """Whether two threads of a warp have one offset, whatever the unknowns are."""
        monomials = {*first.offset, *second.offset}
        if not all(steady(unknown) for monomial in monomials for unknown in monomial):
            return False
        same = self._pairs(first, second, 0)
        for monomial in monomials:
            same = same & (self._gaps(first, second, monomial, 0) == 0)
        return bool(same.any())

    def _by_warp(self, first: Row, second: Row, apart: int) -> tuple[Row, Row]:
        """Laid out to broadcast over (warp, the first's lane, the second's lane)."""
        a, b = (np.broadcast_to(r, self.rank.shape).reshape(-1, WARP_SIZE) for r in (first, second))
        return a[: len(a) - apart, :, None], b[apart:, None, :]

    def _gaps(self, first: Access, second: Access, monomial: Monomial, apart: int) -> Row:
        a, b = (access.offset.get(monomial, 0 * _ONE) for access in (first, second))
        return np.asarray(np.subtract(*self._by_warp(a, b, apart)))

    def _pairs(self, first: Access, second: Access, apart: int) -> Row:
        both: Row = np.logical_and(*self._by_warp(first.active, second.active, apart))
        return both if apart else both & ~np.eye(WARP_SIZE, dtype=bool)


def _sum(left: Polynomial, right: Polynomial) -> Polynomial:
    total = {key: left.get(key, 0) + right.get(key, 0) for key in left | right}
    return {key: np.asarray(row) for key, row in total.items() if not key or np.any(row)}


def _product(left: Polynomial, right: Polynomial) -> Polynomial:
    total: Polynomial = {(): 0 * _ONE}
    for a, a_row in left.items():
        for b, b_row in right.items():
            monomial = tuple(sorted(a + b, key=lambda unknown: unknown.serial))
            total = _sum(total, {monomial: a_row * b_row})
    return total
