"""The integers that a block's threads compute, worked out for all of them at once.

What depends only on a thread's place is a row of numbers, however it is spelled. Anything else is
an unknown, so a value is a polynomial over unknowns with such rows for coefficients.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lanewise import ir
from lanewise.ir.walk import walk
from lanewise.limits import WARP_SIZE
from lanewise.passes.analysis.intervals import fits, range_of
from lanewise.passes.analysis.loops import step_of

Row = np.ndarray[Any, Any]  # An item for each thread, or one for all.
Monomial = tuple[ir.Value, ...]
Polynomial = dict[Monomial, Row]

_MAX_TERMS = 12
ONE = np.ones(1, np.int64)
_ON_ROWS: dict[str, Callable[..., Any]] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "neg": np.negative, "abs": np.abs,
    "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "not": np.invert,
    "shl": np.left_shift, "shr": np.right_shift, "min": np.minimum, "max": np.maximum,
    "eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "select": np.where,
    "floordiv": np.floor_divide, "mod": np.mod, "cast": np.positive,
    "wrap": lambda index, extent: np.where(index < 0, index + extent, index),
    "in_bounds": lambda index, extent: (index >= 0) & (index < extent),
}  # fmt: skip


class ThreadValues:
    """`block` is None if its shape is not known; a thread's place is then an unknown too.

    Rows are padded to whole warps. An induction variable is expanded only if it `varies`.
    """

    def __init__(
        self,
        kernel: ir.Function,
        block: Sequence[int] | None,
        varies: Callable[[ir.Value], bool] = lambda value: False,
    ) -> None:
        self.block, self._varies = block, varies
        threads = math.prod(block or [WARP_SIZE])
        self.rank = np.arange(threads + -threads % WARP_SIZE)
        self.exists = self.rank < threads
        self._loop_of = {p: s for s in walk(kernel.body) if type(s) is ir.Loop for p in s.params}
        self.iterations = {loop: ir.Value(ir.I64) for loop in self._loop_of.values()}
        for iteration in self.iterations.values():
            iteration.range = 0, ir.I64.max
        self._block_starts = [ir.Value(ir.I64) for _ in range(3)]
        self._known: dict[ir.Value, Polynomial] = {}

    def polynomial(self, value: ir.Value) -> Polynomial:
        if value not in self._known:
            with np.errstate(all="ignore"):
                found = self._expand(value)
            is_usable = found is not None and len(found) <= _MAX_TERMS
            self._known[value] = found if found and is_usable else {(value,): ONE}
        return self._known[value]

    def row(self, value: ir.Value) -> Row | None:
        """None if it has an unknown."""
        polynomial = self.polynomial(value)
        return polynomial[()] if list(polynomial) == [()] else None

    def place(self, axis: int) -> Row:
        assert self.block
        return self.rank // math.prod(self.block[:axis]) % self.block[axis]

    def offset_from_place(self, value: ir.Value, axis: int) -> int | None:
        """The constant by which the value exceeds `thread_idx` along the axis, if there is one."""
        terms = {(): 0 * ONE} | self.polynomial(value)
        rest = terms.pop(())
        if self.block:
            offsets = rest - self.place(axis)
            return int(offsets[0]) if not terms and (offsets == offsets[0]).all() else None
        if len(terms) != 1:
            return None
        monomial, factor = terms.popitem()
        index = ir.made_by(monomial[0], "thread_idx") if len(monomial) == 1 else None
        return int(rest[0]) if index and index.axis == axis and factor == 1 else None

    def _expand(self, value: ir.Value) -> Polynomial | None:
        if not value.type.is_integer and value.type is not ir.BOOL:
            return None
        if isinstance(value, ir.Const):
            return {(): ONE * value.value} if value.value <= ir.I64.max else None
        if loop := self._loop_of.get(value):
            return self._induction_variable(loop, value)
        op = value.op
        if op is None:
            return None
        if op.name in ("thread_idx", "global_idx") and self.block:
            place: Polynomial = {(): self.place(op.axis)}
            if op.name == "global_idx":
                place[self._block_starts[op.axis],] = ONE * self.block[op.axis]
            return place
        if op.name in _ON_ROWS:
            rows = [row for arg in op.args if (row := self.row(arg)) is not None]
            if len(rows) == len(op.args):
                return self._evaluate(op, rows)
        return self._arithmetic(op, value)

    def _evaluate(self, op: ir.Op, rows: list[Row]) -> Polynomial | None:
        type = op.results[0].type
        if op.name == "not" and type is ir.BOOL:
            return {(): 1 - rows[0]}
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
            return _product(left, {(): ONE << right[()]}) if list(right) == [()] else None
        if op.name == "mul":
            return _product(left, right)
        return _sum(left, right if op.name == "add" else _product(right, {(): -ONE}))

    def _induction_variable(self, loop: ir.Loop, param: ir.Value) -> Polynomial | None:
        """One that differs among threads is its start, plus its step for each iteration."""
        step = step_of(loop, param)
        if not self._varies(param) or not isinstance(step, ir.Const):
            return None
        start = self.polynomial(loop.args[loop.params.index(param)])
        return _sum(start, {(self.iterations[loop],): ONE * step.value})


def _sum(left: Polynomial, right: Polynomial) -> Polynomial:
    total = {key: left.get(key, 0) + right.get(key, 0) for key in left | right}
    return {key: np.asarray(row) for key, row in total.items() if not key or np.any(row)}


def _product(left: Polynomial, right: Polynomial) -> Polynomial:
    total: Polynomial = {(): 0 * ONE}
    for a, a_row in left.items():
        for b, b_row in right.items():
            monomial = tuple(sorted(a + b, key=lambda unknown: unknown.serial))
            total = _sum(total, {monomial: a_row * b_row})
    return total
