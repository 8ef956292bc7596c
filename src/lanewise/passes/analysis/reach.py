"""Which threads of a block reach a point, however the guards on the way are spelled."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Sequence
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from lanewise import ir
from lanewise.ir.ops import PURE
from lanewise.ir.walk import defined_in, walk
from lanewise.passes.analysis.intervals import fits, range_of
from lanewise.passes.analysis.thread_values import Row, ThreadValues


class Limit(NamedTuple):
    """`value + offset`, which fits in an int64."""

    value: ir.Value
    offset: int = 0

    @property
    def range(self) -> ir.Range:
        low, high = range_of(self.value)
        return low + self.offset, high + self.offset


def is_work(statement: ir.Statement) -> bool:
    """Whether it is more than arithmetic, branching, and fetching a thread's own spilled value."""
    if not isinstance(statement, ir.Op):
        return isinstance(statement, ir.Loop)
    slot = ir.made_by(statement.args[0], "allocate") if statement.name == "load" else None
    is_fill = slot is not None and slot.memory.is_spill and slot.memory.space is ir.LOCAL
    return statement.name not in PURE and not is_fill


class Reach:
    def __init__(self, kernel: ir.Function, values: ThreadValues) -> None:
        self._kernel, self._values = kernel, values
        self._sure: dict[tuple[ir.Value, bool], Row] = {}

    @cached_property
    def threads(self) -> dict[ir.Statement, Row]:
        """For each statement, whether each thread may get there."""
        found: dict[ir.Statement, Row] = {}
        arriving: dict[ir.Statement, Row] = {}

        def follow(body: Sequence[ir.Statement], active: Row) -> None:
            for s in body:
                found[s] = active
                if isinstance(s, ir.Break):
                    leaving = active & ~self._surely(s.condition, False)
                    arriving[s.target] = arriving.get(s.target, leaving) | leaving
                    active = active & ~self._surely(s.condition, True)
                elif not isinstance(s, ir.Op):
                    follow(s.body, active)
                    active = arriving.get(s, active)

        follow(self._kernel.body, self._values.exists)
        return found

    def any_of(self, statements: Iterable[ir.Statement]) -> Row:
        """Whether each thread may get to one of the statements."""
        nobody = np.zeros_like(self._values.exists)
        return reduce(np.logical_or, (self.threads[s] for s in statements), nobody)

    def always(self, statement: ir.Statement, condition: ir.Value, truth: bool, among: Row) -> bool:
        """Whether the condition has that truth for those of the threads that reach a statement."""
        return bool((self._surely(condition, truth) | ~(self.threads[statement] & among)).all())

    def passes(self, check: ir.Op) -> bool:
        return self.always(check, check.args[0], True, self._values.exists)

    def limit(self, body: Sequence[ir.Statement], axis: int) -> Limit | None:
        """A place along the axis, from which on no thread does anything in the body.

        It may be known only at run time, but then before the body starts.
        """
        first = next(s for s in walk(body) if isinstance(s, ir.Break) or is_work(s))
        if is_work(first):
            return None
        inner, end = defined_in(body), self.fixed_limit(body, axis)
        # A fixed limit that spares half the block beats one of run time, which may spare no thread.
        is_tight = end and self._values.block and 2 * end <= self._values.block[axis]
        for test in () if is_tight else _reasons_to_idle(body):
            limit = self._compared(test, axis, inner)
            if limit and fits(limit.range, ir.I64) and not 0 < end <= limit.range[0]:
                return limit
        return Limit(ir.const(ir.I64, end)) if end else None

    def fixed_limit(self, body: Sequence[ir.Statement], axis: int) -> int:
        """Such a place that is known beforehand, or 0."""
        if not (block := self._values.block) or block[axis] == 1:
            return 0
        busy = self.any_of(filter(is_work, walk(body)))
        end = 1 + int(self._values.place(axis)[busy].max(initial=0))
        return end if end < block[axis] else 0

    def _compared(self, test: ir.Value, axis: int, varying: Container[ir.Value]) -> Limit | None:
        op = ir.made_by(test, "le", "lt", "ne")
        if op is None:
            return None
        for bound, index in (op.args, op.args[::-1]) if op.name == "ne" else (op.args,):
            offset = None if bound in varying else self._values.offset_from_place(index, axis)
            if offset is not None:
                return Limit(bound, (op.name != "le") - offset)
        return None

    def _surely(self, condition: ir.Value, truth: bool) -> Row:
        """The threads in which the condition is known to have that truth."""
        if (condition, truth) not in self._sure:
            self._sure[condition, truth] = np.asarray(self._evaluate(condition, truth))
        return self._sure[condition, truth]

    def _evaluate(self, condition: ir.Value, truth: bool) -> object:
        if (row := self._values.row(condition)) is not None:
            return np.equal(row != 0, truth)
        if logic := ir.made_by(condition, "and", "or"):
            join = np.logical_or if truth == (logic.name == "or") else np.logical_and
            return join(*(self._surely(arg, truth) for arg in logic.args))
        negated = ir.made_by(condition, "not")
        return self._surely(negated.args[0], not truth) if negated else [False]


def _reasons_to_idle(body: Sequence[ir.Statement]) -> Iterator[ir.Value]:
    """Conditions, under each of which a thread does nothing at all in the body."""
    first, *rest = [s for s in body if not (isinstance(s, ir.Op) and s.name in PURE)]
    is_all = not rest or (isinstance(rest[0], ir.Break) and rest[0].condition is ir.TRUE)
    if isinstance(first, ir.Block) and is_all:
        yield from _reasons_to_idle(first.body)
    tests = [first.condition] if isinstance(first, ir.Break) else []
    for test in tests:
        if either := ir.made_by(test, "or"):
            tests += [arg for arg in either.args if arg not in tests]
        else:
            yield test
