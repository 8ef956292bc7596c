"""Indices that are not affine, but whose lanes lie at known distances from each other.

A gang starts at a multiple of its width, so the low bits of `t` are the lane's number. That fixes
the distances in `t ^ 1`, `t // 2` or `2 * t - (t & 3)`, and such an access is a shuffle.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from lanewise import ir
from lanewise.ir.walk import operations
from lanewise.passes.analysis.affine import UNIFORM, LaneForms
from lanewise.passes.analysis.flow import reachable
from lanewise.passes.analysis.intervals import range_of

_MAX_ALIGNMENT = 1 << 30
_MAX_SPREAD = 1 << 16
_MAX_DEPTH = 12  # How far an affine value is followed back, to find its alignment.
_BITWISE = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
_TESTS = {"eq": operator.eq, "ne": operator.ne, "lt": operator.lt, "le": operator.le}


class Arrangement(NamedTuple):
    """Lane n holds `lanes[n]` more than a multiple of `alignment`, modulo the type's size.

    That multiple is the same in all values with one `base`, and is 0 if there is none.
    """

    base: ir.Value | None
    alignment: int
    lanes: tuple[int, ...]

    @property
    def reach(self) -> ir.Range:
        """The least and the greatest distance from lane 0."""
        return min(self.lanes) - self.lanes[0], max(self.lanes) - self.lanes[0]


class Arrangements:
    """They hold while no index is wrapped and nothing overflows, which the emitter tests."""

    def __init__(self, body: Sequence[ir.Statement], forms: LaneForms, width: int) -> None:
        self._forms, self._width = forms, width
        self._affine: dict[ir.Value, Arrangement | None] = {}
        self._irregular: dict[ir.Value, Arrangement] = {}
        for op in operations(body) if width > 1 else ():
            if len(op.results) != 1 or not self._may_arrange(op):
                continue
            found = self._derived(op, _MAX_DEPTH)
            if found and max(found.lanes) - min(found.lanes) <= _MAX_SPREAD:
                self._irregular[op.results[0]] = found

    def _may_arrange(self, op: ir.Op) -> bool:
        is_bitwise = op.name in _BITWISE or op.name == "shr"
        if not is_bitwise and self._irregular.keys().isdisjoint(op.args):
            return False
        return self._forms.of(op.results[0]) is None

    def is_irregular(self, value: ir.Value) -> bool:
        return value in self._irregular

    def sources(self, values: Iterable[ir.Value]) -> set[ir.Value]:
        """The irregular ones among these values and all that they are made of."""

        def operands(value: ir.Value) -> list[ir.Value]:
            return list(filter(self.is_irregular, value.op.args if value.op else ()))

        return reachable(filter(self.is_irregular, values), operands)

    def of(self, value: ir.Value, depth: int = _MAX_DEPTH) -> Arrangement | None:
        if isinstance(value, ir.Const):
            return Arrangement(None, _MAX_ALIGNMENT, (value.value,) * self._width)
        form = self._forms.of(value)
        if form is None or not form.is_fixed:
            return self._irregular.get(value)
        if value not in self._affine:
            lanes = tuple(form.stride * lane for lane in range(self._width))
            alignment = self._width if value in self._forms.certain._aligned else 1
            derived = self._derived(value.op, depth - 1) if value.op and depth else None
            self._affine[value] = derived or Arrangement(value, alignment, lanes)
        return self._affine[value]

    def outcomes(self, test: ir.Op) -> list[bool] | None:
        """Those of a comparison in each lane, if the arrangements decide it."""
        if test.name not in _TESTS or not any(map(self.is_irregular, test.args)):
            return None
        if not all(v.type is ir.I64 and max(map(abs, range_of(v))) < 2**61 for v in test.args):
            return None
        left, right = map(self.of, test.args)
        if not left or not right or left.base is not right.base:
            return None
        is_near = abs(left.lanes[0] - right.lanes[0]) < 2**61
        return list(map(_TESTS[test.name], left.lanes, right.lanes)) if is_near else None

    def _is_guarded(self, wrap: ir.Op) -> bool:
        """An index that is the same in all lanes is really wrapped, and no test says so."""
        index, extent = map(self._forms.of, wrap.args)
        return extent == UNIFORM and (index is None or index.moves)

    def _derived(self, op: ir.Op, depth: int) -> Arrangement | None:
        if op.name not in _RULES:
            return None
        (result,) = op.results
        if not all(v.type.is_integer and v.type.bits >= 32 for v in (result, *op.args)):
            return None
        if op.name == "wrap" and not self._is_guarded(op):
            return None
        operands = [found for arg in op.args if (found := self.of(arg, depth))]
        found = _RULES[op.name](op, *operands) if len(operands) == len(op.args) else None
        if found and found.base is None:
            return Arrangement(None, _MAX_ALIGNMENT, tuple(map(result.type.wrap, found.lanes)))
        return found


def _sum(op: ir.Op, x: Arrangement, y: Arrangement) -> Arrangement:
    is_sum = op.name == "add"
    lanes = tuple(map(operator.add if is_sum else operator.sub, x.lanes, y.lanes))
    base: ir.Value | None = op.results[0]
    if y.base is None or (is_sum and x.base is None):
        base = x.base or y.base
    elif not is_sum and x.base is y.base:
        base = None
    return Arrangement(base, min(x.alignment, y.alignment), lanes)


def _scaled(op: ir.Op, x: Arrangement, factor: int) -> Arrangement:
    alignment = min(x.alignment * max(factor & -factor, 1), _MAX_ALIGNMENT)
    return Arrangement(x.base and op.results[0], alignment, tuple(n * factor for n in x.lanes))


def _product(op: ir.Op, x: Arrangement, y: Arrangement) -> Arrangement | None:
    if isinstance(op.args[1], ir.Const):
        return _scaled(op, x, op.args[1].value)
    if any(x.lanes) or any(y.lanes):
        return None
    return Arrangement(op.results[0], min(x.alignment * y.alignment, _MAX_ALIGNMENT), x.lanes)


def _shift(op: ir.Op, x: Arrangement, _: Arrangement) -> Arrangement | None:
    count = op.args[1].value if isinstance(op.args[1], ir.Const) else -1
    if not 0 <= count < 30:
        return None
    if op.name == "shl":
        return _scaled(op, x, 1 << count)
    if x.alignment < 1 << count:
        return None
    lanes = tuple(n >> count for n in x.lanes)
    return Arrangement(x.base and op.results[0], x.alignment >> count, lanes)


def _bitwise(op: ir.Op, x: Arrangement, y: Arrangement) -> Arrangement | None:
    combine, (result,) = _BITWISE[op.name], op.results
    x, y = (y, x) if x.base is None else (x, y)
    unit, lanes = x.alignment, tuple(map(combine, x.lanes, y.lanes))
    if x.base is None:
        return x._replace(lanes=lanes)
    if y.base is None and all(0 <= n < unit for n in y.lanes):
        return Arrangement(None if op.name == "and" else x.base, unit, lanes)
    if y.base is None and op.name == "and" and all(-unit <= n < 0 for n in y.lanes):
        return x._replace(lanes=lanes)
    # Otherwise the high bits of each operand must be the same in all lanes.
    unit = min(unit, y.alignment)
    if any(len({n // unit for n in each.lanes}) > 1 for each in (x, y)):
        return None
    return Arrangement(result, unit, tuple(n % unit for n in lanes))


def _unchanged(op: ir.Op, x: Arrangement, *_: Arrangement) -> Arrangement:
    return x._replace(base=x.base and op.results[0])


_RULES: dict[str, Callable[..., Arrangement | None]] = {
    **dict.fromkeys(("add", "sub"), _sum),
    **dict.fromkeys(("shl", "shr"), _shift),
    **dict.fromkeys(("cast", "wrap"), _unchanged),
    **dict.fromkeys(_BITWISE, _bitwise),
    "mul": _product,
    "neg": lambda op, x: _scaled(op, x, -1),
}
