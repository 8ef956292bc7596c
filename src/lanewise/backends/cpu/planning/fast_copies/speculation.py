"""Takes it that no index which comes from data is negative, huge or out of bounds.

Until a gang has changed something, it can start again in the region's general copy. So such an
index needs no second path: only a test, which may be made early and serve its neighbours too.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from lanewise import ir
from lanewise.backends.cpu.planning.fast_copies.copier import FoldingCopier
from lanewise.backends.cpu.planning.memory.addresses import Polynomials
from lanewise.backends.cpu.planning.memory.arrangements import Arrangements
from lanewise.ir.ops import OPS, PURE, Effect
from lanewise.ir.walk import operations, walk
from lanewise.passes.analysis.affine import LaneForms
from lanewise.passes.analysis.flow import reachable
from lanewise.passes.analysis.intervals import exact_range, fits, range_of

# A check with this fault has only conditions for operands. If one fails, the gang starts again.
RETRY = ir.Fault(IndexError, "", None)
SMALL_RANGE = (-(1 << 28), 1 << 28)  # Of an integer made from a float, with room for arithmetic.
_RING = ("add", "sub", "mul")
_MAX_TERM = 1 << 29  # Of a flat index.
_MAX_DISTANCE = 128  # Between indices that share a test.

_Test = tuple[ir.Value, ir.Value]  # An index and an extent.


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
    """The bounds checks of irregular indices, with the casts and sums that lead to them."""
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
    terms = reachable(indices.values(), _terms)  # What a hash is made of may well be large.
    arithmetic = (op for op in early if op.name in _RING and op.results[0] in terms)
    wide = (op for op in arithmetic if _may_overflow(op) and not forms.of(op.results[0]))
    return {*indices, *wide, *(op for op in truncated if op.results[0].type.bits >= 32)}


def _terms(value: ir.Value) -> Sequence[ir.Value]:
    op = ir.made_by(value, *_RING)
    return op.args if op else ()


def _may_overflow(op: ir.Op) -> bool:
    """Whether it might need more than 32 bits. A small step is left to the test of its bounds."""
    is_step = op.name == "add" and isinstance(op.args[1], ir.Const) and op.args[1].value >= 0
    return op.results[0].type is ir.I64 and not _is_short(op.results[0]) and not is_step


def _is_short(value: ir.Value) -> bool:
    return fits(range_of(value), ir.I32)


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


def is_small_cast(op: ir.Op) -> bool:
    """Whether a retry check has shown that the operand of this cast is a small number."""
    return op.name == "cast" and isinstance(op.attr, _Small)


class _Small(ir.Mark):
    pass


class Speculator(FoldingCopier):
    def __init__(self, guessed: set[ir.Op], forms: LaneForms) -> None:
        super().__init__()
        self.guessed, self._varies = guessed, forms.certain.varies
        self._polynomials = Polynomials(forms.certain, is_hopeful=False)
        # For the first check of each index in a straight stretch: its neighbours' constant terms.
        self._terms: dict[ir.Op, list[int]] = {}

    def body(self, statements: Sequence[ir.Statement]) -> None:
        stretch: dict[object, list[int]] = {}
        for s in statements:
            if not isinstance(s, ir.Op):
                stretch = {}
            elif s in self.guessed and (test := _bounds_test(s)):
                base, term = self._polynomials.of(test[0])
                key = base, test[1], (term + _MAX_DISTANCE // 2) // _MAX_DISTANCE
                if key not in stretch:
                    stretch[key] = self._terms[s] = []
                stretch[key].append(term)
        before = dict(self.values)
        super().body(statements)
        self.values |= before  # An index is known to need no wrap only after its check.

    def op(self, op: ir.Op) -> None:
        if op.name in ("lt", "le", "eq", "ne") and op.args[0].type is ir.I64:
            self._compare(op)
        elif op not in self.guessed:
            super().op(op)
        elif test := _bounds_test(op):
            self._test(op, *test)
        elif op.name == "cast":
            self._truncate(op)
        else:
            self._keep_narrow(op)

    def _compare(self, test: ir.Op) -> None:
        """A uniform limit is clamped, so that small numbers meet it in lanes of 32 bits."""
        b, args = self.b, self.mapped(test.args)
        for side in (0, 1):
            is_small = self._varies(test.args[1 - side]) and args[1 - side].range == SMALL_RANGE
            if is_small and not self._varies(test.args[side]) and not _is_short(args[side]):
                raised = b.op("max", args[side], -_MAX_TERM)
                args[side] = b.op("min", raised, _MAX_TERM)
        self.values[test.results[0]] = b.op(test.name, *args)

    def _retry_unless(self, condition: ir.Value) -> None:
        self.b.emit("check", [condition], (), RETRY)

    def _test(self, check: ir.Op, index: ir.Value, extent: ir.Value) -> None:
        b = self.b
        if terms := self._terms.get(check):
            least = b.op("add", self.value(index), min(terms) - terms[0])
            room, spread = self.value(extent), max(terms) - min(terms)
            room = b.op("max", b.op("sub", room, spread), 0) if spread else room
            self._retry_unless(b.op("in_bounds", least, room))
        test = check.args[0].op
        assert test
        self.values[test.args[0]] = self.value(index)

    def _keep_narrow(self, op: ir.Op) -> None:
        """Bounds the operands of a sum or a product, so that its lanes need only 32 bits."""
        b, (x, y) = self.b, self.mapped(op.args)
        x, y = (x, y) if self._varies(op.args[0]) else (y, x)
        bounds: ir.Range | None = None
        if op.name != "mul":
            bounds = exact_range(op.name, [self._small(v) for v in self.mapped(op.args)], ir.I64)
        elif not all(map(self._varies, op.args)) and _is_short(x) and _is_short(y):
            self._bound(x, b.op("floordiv", _MAX_TERM, b.op("max", b.op("abs", y), 1)))
            bounds = (-_MAX_TERM, _MAX_TERM)
        count = len(b.body)
        super().op(op)
        copy = self.value(op.results[0])
        if bounds and len(b.body) > count and copy.op is b.body[-1]:
            low, high = range_of(copy)
            copy.range = max(low, bounds[0]), min(high, bounds[1])

    def _small(self, term: ir.Value) -> ir.Range:
        if _is_short(term) and max(map(abs, range_of(term))) > 2 * _MAX_TERM:
            self._bound(term, ir.const(ir.I64, _MAX_TERM))
            return -_MAX_TERM, _MAX_TERM
        return range_of(term)

    def _bound(self, number: ir.Value, limit: ir.Value) -> None:
        self._retry_unless(self.b.op("le", number, limit))
        if range_of(number)[0] < 0:
            self._retry_unless(self.b.op("le", self.b.op("neg", limit), number))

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
