"""Index-set splitting: finds the stretch of a row in which a region's tests are decided.

Most tests compare the thread's index, plus some offset, with a value that the whole row shares.
Each then holds on one side of a point. The gangs between the innermost points run a second copy
of the region, in which the outcomes are constants.
"""

from __future__ import annotations

from typing import NamedTuple

from lanewise import ir
from lanewise.ir.walk import defined_in, size, walk
from lanewise.passes.analysis.intervals import range_of

_MAX_COPIED_SIZE = 150  # In a longer region the tests cost little.
_MAX_TERMS = 8
_MAX_TERM = 2**58  # So that no sum of them overflows.
_MAX_MARGIN = 64  # A constant up to this is taken to lie before the interior.
_ZERO, _ONE = ir.const(ir.I64, 0), ir.const(ir.I64, 1)


class Sum(NamedTuple):
    """Of values that the whole row shares."""

    added: tuple[ir.Value, ...] = ()
    subtracted: tuple[ir.Value, ...] = ()


class Interior:
    """`known` gives what a value is there: a constant bool, or for a wrap its index.

    It lies past all `starts` and before all `stops`. A known value that is not `inner` to the
    region holds for a whole row or for none of it, and has yet to be tested.
    """

    def __init__(self, region: ir.Threads, axis: int) -> None:
        self.known: dict[ir.Value, ir.Value] = {}
        self._axis, self.inner = axis, defined_in(region.body)
        self.starts: list[Sum] = []
        self.stops: list[Sum] = []
        if size(region.body) > _MAX_COPIED_SIZE:
            return
        whole = region.body[-1]
        for s in walk(region.body):
            if isinstance(s, ir.Break):
                self._expect(s.condition, False if s.target is whole else None)
            elif isinstance(s, ir.Op) and s.name == "check":
                self._expect(s.args[0], True)
            elif isinstance(s, ir.Op) and s.name == "wrap" and self._bound(s.args[0], _ZERO, False):
                self.known[s.results[0]] = s.args[0]

    def _expect(self, condition: ir.Value, outcome: bool | None) -> None:
        """With no outcome, a test gets the one that it probably has in the middle of a row."""
        if isinstance(condition, ir.Const) or condition in self.known:
            return
        op = condition.op
        if condition not in self.inner:
            if outcome is not None:
                self.known[condition] = ir.const(ir.BOOL, outcome)
        elif op and op.name == "not":
            self._expect(op.args[0], None if outcome is None else not outcome)
        elif op and op.name in ("and", "or"):
            decides_both = outcome is (op.name == "and")
            for arg in op.args:
                self._expect(arg, outcome if decides_both else None)
        elif op and op.name == "in_bounds" and outcome is not False:
            index, extent = op.args
            if self._bound(index, extent, True) and self._bound(index, _ZERO, False):
                self.known[condition] = ir.TRUE
        elif op and op.name in ("lt", "le"):
            self._expect_order(op, outcome)

    def _expect_order(self, test: ir.Op, outcome: bool | None) -> None:
        index_is_left = test.args[0] in self.inner
        index, limit = test.args if index_is_left else test.args[::-1]
        if outcome is None:
            is_below = not (isinstance(limit, ir.Const) and limit.value <= _MAX_MARGIN)
        else:
            is_below = outcome == index_is_left
        # `index <= limit` and `limit < index` change at limit + 1.
        extra = (_ONE,) if (test.name == "le") == index_is_left else ()
        if self._bound(index, limit, is_below, *extra):
            self.known[test.results[0]] = ir.const(ir.BOOL, is_below == index_is_left)

    def _bound(self, index: ir.Value, limit: ir.Value, is_below: bool, *extra: ir.Value) -> bool:
        """Keeps the interior to where `index < limit + extra` is `is_below`, if that can be."""
        offset = self._offset(index, _MAX_TERMS)
        if offset is None or not self._is_term(limit):
            return False
        point = Sum((limit, *extra, *offset.subtracted), offset.added)
        (self.stops if is_below else self.starts).append(point)
        return True

    def _offset(self, index: ir.Value, depth: int) -> Sum | None:
        """What `index` adds to the thread's own."""
        op = self.known.get(index, index).op
        if op and op.name == "global_idx" and op.axis == self._axis:
            return Sum()
        if not op or op.name not in ("add", "sub") or not depth:
            return None
        moving, term = op.args[::-1] if op.name == "add" and self._is_term(op.args[0]) else op.args
        rest = self._offset(moving, depth - 1) if self._is_term(term) else None
        if rest is None:
            return None
        if op.name == "add":
            return rest._replace(added=(*rest.added, term))
        return rest._replace(subtracted=(*rest.subtracted, term))

    def _is_term(self, value: ir.Value) -> bool:
        is_shared = value.type is ir.I64 and value not in self.inner
        return is_shared and max(map(abs, range_of(value))) < _MAX_TERM
