"""Takes it that no index which comes from data is negative, huge or out of bounds.

Until a gang has changed something, it can start again in the region's general copy. So such an
index needs no second path: only a test, which may be made early and serve its neighbours too.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from lanewise import ir
from lanewise.backends.cpu.planning.fast_copies.copier import FoldingCopier
from lanewise.backends.cpu.planning.memory.arrangements import Arrangements
from lanewise.ir.ops import OPS, PURE, Effect
from lanewise.ir.walk import operations, walk
from lanewise.passes.analysis.affine import LaneForms
from lanewise.passes.analysis.flow import reachable

# A check with this fault has only conditions for operands. If one fails, the gang starts again.
RETRY = ir.Fault(IndexError, "", None)
SMALL_RANGE = (-(1 << 28), 1 << 28)  # Of an integer made from a float, with room for arithmetic.
_MAX_DISTANCE = 64  # Between indices that share a test.

_Test = tuple[ir.Value, ir.Value]  # An index without its constant term, and an extent.


def before_side_effects(body: Sequence[ir.Statement], ignores_local: bool) -> Iterator[ir.Op]:
    def is_lasting(op: ir.Op) -> bool:
        is_private = ignores_local and op.name == "store" and op.args[0].type is ir.LOCAL
        return OPS[op.name].effect >= Effect.WRITE and op.name != "expect_turns" and not is_private

    for s in walk(body):
        if isinstance(s, ir.Loop) and any(map(is_lasting, operations(s.body))):
            return
        if isinstance(s, ir.Op):
            if is_lasting(s):
                return
            yield s


def guessed_checks(
    body: Sequence[ir.Statement], lane_forms: Callable[[], LaneForms], width: int, is_only: bool
) -> set[ir.Op]:
    """The bounds checks of irregular indices, and the casts from floats that lead to them."""
    early = list(before_side_effects(body, is_only))
    tests = {op: test for op in early if (test := _bounds_test(op)) and _has_data(test[0])}
    if not tests:
        return set()
    forms = lane_forms()
    is_arranged = Arrangements(body, forms, width).is_irregular
    indices = {
        op: index
        for op, (index, extent) in tests.items()
        if not (forms.of(index) or is_arranged(index) or forms.certain.varies(extent))
    }
    sources = reachable(indices.values(), _integer_operands)
    casts = (op for op in early if op.name == "cast" and op.args[0].type.is_float)
    truncated = {op for op in casts if op.results[0] in sources and op.results[0].type.signed}
    return {*indices, *(op for op in truncated if op.results[0].type.bits >= 32)}


def _bounds_test(check: ir.Op) -> _Test | None:
    """The index before it is wrapped, and the extent."""
    test = ir.made_by(check.args[0], "in_bounds") if check.name == "check" else None
    if test is None:
        return None
    index, extent = test.args
    wrap = ir.made_by(index, "wrap")
    return wrap.args[0] if wrap and wrap.args[1] is extent else index, extent


def _integer_operands(value: ir.Value) -> Sequence[ir.Value]:
    is_computed = value.op and value.op.name in PURE and value.type.is_integer
    return value.op.args if value.op and is_computed else ()


def _has_data(index: ir.Value) -> bool:
    """A quick test, which spares the analyses where an index is plainly the thread's own."""
    ops = (value.op for value in reachable([index], _integer_operands) if _is_inner(value))
    return any(op is None or op.name not in ("add", "sub", "global_idx") for op in ops)


def _is_inner(value: ir.Value) -> bool:
    return not isinstance(value, (ir.Const, ir.Parameter))


def _split(index: ir.Value) -> tuple[ir.Value, int]:
    total = ir.made_by(index, "add")
    if total and isinstance(total.args[1], ir.Const) and abs(total.args[1].value) <= _MAX_DISTANCE:
        return total.args[0], total.args[1].value
    return index, 0


def is_small_cast(op: ir.Op) -> bool:
    """Whether a retry check has shown that the operand of this cast is a small number."""
    return op.name == "cast" and isinstance(op.attr, _Small)


class _Small(ir.Mark):
    pass


class Speculator(FoldingCopier):
    def __init__(self, guessed: set[ir.Op]) -> None:
        super().__init__()
        self.guessed = guessed
        # For the first check of each index in a straight stretch: its neighbours' constant terms.
        self._terms: dict[ir.Op, list[int]] = {}

    def body(self, statements: Sequence[ir.Statement]) -> None:
        stretch: dict[_Test, list[int]] = {}
        for s in statements:
            if not isinstance(s, ir.Op):
                stretch = {}
            elif s in self.guessed and (test := _bounds_test(s)):
                base, term = _split(test[0])
                if (base, test[1]) not in stretch:
                    stretch[base, test[1]] = self._terms[s] = []
                stretch[base, test[1]].append(term)
        before = dict(self.values)
        super().body(statements)
        self.values |= before  # An index is known to need no wrap only after its check.

    def op(self, op: ir.Op) -> None:
        if op not in self.guessed:
            super().op(op)
        elif test := _bounds_test(op):
            self._test(op, *test)
        else:
            self._truncate(op)

    def _retry_unless(self, condition: ir.Value) -> None:
        self.b.emit("check", [condition], (), RETRY)

    def _test(self, check: ir.Op, index: ir.Value, extent: ir.Value) -> None:
        b = self.b
        if terms := self._terms.get(check):
            least, spread = (
                b.op("add", self.value(_split(index)[0]), min(terms)),
                max(terms) - min(terms),
            )
            room = self.value(extent)
            room = b.op("max", b.op("sub", room, spread), 0) if spread else room
            self._retry_unless(b.op("in_bounds", least, room))
        test = check.args[0].op
        assert test
        self.values[test.args[0]] = self.value(index)

    def _truncate(self, cast: ir.Op) -> None:
        b, number = self.b, self.value(cast.args[0])
        self._retry_unless(b.op("lt", b.op("abs", number), SMALL_RANGE[1]))
        (whole,) = b.emit("cast", [number], [ir.I32], _Small())
        widened = self.values[cast.results[0]] = b.cast(whole, cast.results[0].type)
        whole.range = widened.range = SMALL_RANGE


def gather_retries(body: list[ir.Statement]) -> None:
    """Puts each retry check off while only arithmetic follows, and joins those that meet."""
    merged: list[ir.Statement] = []
    waiting: list[ir.Value] = []
    for s in body:
        if isinstance(s, ir.Op) and s.attr is RETRY:
            waiting += s.args
            continue
        if waiting and not (isinstance(s, ir.Op) and s.name in PURE):
            merged.append(ir.Op("check", waiting, (), RETRY))
            waiting = []
        if not isinstance(s, (ir.Op, ir.Break)):
            gather_retries(s.body)
        merged.append(s)
    body[:] = [*merged, *([ir.Op("check", waiting, (), RETRY)] if waiting else [])]
