"""Index-set splitting: copies a region for the stretch of a row in which its tests are decided.

Most tests compare the thread's index, plus some offset, with a value that the whole row shares.
Each then holds on one side of a point, and so does a clamp or a mirror leave its index alone.
A division by a shared value has one quotient for a period, so a row may have many stretches.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lanewise import ir
from lanewise.backends.cpu.abi import Mode
from lanewise.backends.cpu.planning.fast_copies.copier import FoldingCopier
from lanewise.backends.cpu.planning.fast_copies.linear import MAX_TERM, OWN_INDEX, Linear, Stretch
from lanewise.backends.cpu.planning.plan import Plan
from lanewise.ir.ops import ACCESSES, PURE
from lanewise.ir.walk import walk
from lanewise.passes.analysis.affine import binary_period
from lanewise.passes.analysis.flow import copies, reachable
from lanewise.passes.analysis.intervals import range_of
from lanewise.passes.analysis.loops import InductionVariable, find_induction_variable

_MAX_MARGIN = 64  # A constant up to this is taken to lie before the interior.
_MIN_CUT_PERIOD = 8  # Shorter pieces of a row are not worth a gang each.
_MAX_DEPTH = 12
_ZERO = Linear(0, OWN_INDEX.low, OWN_INDEX.low)


class Interior(NamedTuple):
    """The `prologue` finds the stretch that holds the thread at `position`, or lies next to it."""

    position: ir.Value | None  # None if a row has only one stretch.
    prologue: list[ir.Statement]
    start: ir.Value
    stop: ir.Value
    exists: ir.Value
    cuts: tuple[ir.Value, ...]  # The threads at which a gang had better begin.

    @property
    def results(self) -> tuple[ir.Value, ...]:
        return self.start, self.stop, self.exists, *self.cuts


class InteriorCopier(FoldingCopier):
    """Unless it `decides`, it only moves to the prologue what the whole row shares."""

    def __init__(self, body: Sequence[ir.Statement], plan: Plan, decides: bool) -> None:
        super().__init__()
        self.decided = False
        self.has_edges = False  # Outside the stretch, some index is not contiguous.
        self.needs_alignment = False
        self._plan, self._decides, self._whole = plan, decides, body[-1]
        self._indices, self._last_blocks = _indices(body), _last_blocks(body)
        self._stretch, self._position = Stretch(), ir.Value(ir.I64)
        self._place = "global_idx" if plan.mode is Mode.ROWS else "thread_idx"  # In its row.
        self._own = self.b.coordinate(self._place, plan.axis)
        self._own.range = self._position.range = plan.assumptions.coordinate_range(
            self._place, plan.axis
        )
        self._periods: list[tuple[ir.Value, ir.Value]] = []  # The length of each, and its end.
        self._linear: dict[ir.Value, Linear] = {}
        self._loops: dict[ir.Break, InductionVariable] = {}

    def interior(self, cuts_gangs: bool) -> Interior:
        stretch, b = self._stretch, self._stretch.b
        cuts = (
            [stretch.start, stretch.stop, *(end for _, end in self._periods)] if cuts_gangs else []
        )
        is_worth_it = b.all(b.op("le", _MIN_CUT_PERIOD, length) for length, _ in self._periods)
        cuts = [b.op("select", is_worth_it, cut, 0) for cut in dict.fromkeys(cuts)]
        position, exists = self._position if self._periods else None, b.all(stretch.conditions)
        return Interior(position, b.body, stretch.start, stretch.stop, exists, tuple(cuts))

    def _is_shared(self, value: ir.Value) -> bool:
        """It asks of an original value."""
        copy = self.value(value)
        is_outer = isinstance(copy, ir.Const) or copy.serial < self._position.serial
        return is_outer or copy in self._stretch.b.values

    def _form(self, value: ir.Value) -> Linear | None:
        if value in self._linear or not value.type.is_integer:
            return self._linear.get(value)
        return self._stretch.shared(self.value(value)) if self._is_shared(value) else None

    def _exact(self, value: ir.Value) -> Linear:
        form = self._form(value)
        assert form
        return self._stretch.exact(form, value.type)

    def _scales(self, values: Sequence[ir.Value]) -> list[int] | None:
        """None unless all can be compared: a form that does not move must need no bounds."""
        forms = [(value, self._form(value)) for value in values]
        scales = [
            form.scale
            for value, form in forms
            if form and (form.scale or value.type is ir.I64 or self._is_small(value))
        ]
        return scales if len(scales) == len(values) else None

    def _is_small(self, value: ir.Value) -> bool:
        return (
            self._is_shared(value) and value not in self._linear and range_of(value)[1] <= MAX_TERM
        )

    # Statements

    def loop(self, loop: ir.Loop) -> None:
        if (induction := find_induction_variable(loop)) and induction.is_plain:
            self._loops[induction.exit] = induction
        super().loop(loop)

    def leave(self, jump: ir.Break) -> None:
        if induction := self._loops.get(jump):
            super().leave(jump)
            self._count(induction)
            return
        when = self._decide(jump.condition, False if jump.target is self._whole else None)
        if jump.target in self._last_blocks and self._counts_down(jump.condition):
            when = self._decide(jump.condition, False)
        self.b.leave(self.blocks.get(jump.target, jump.target), self.mapped(jump.args), when)

    def _counts_down(self, condition: ir.Value) -> bool:
        """Whether it holds past some thread, because an index that falls has got below a limit."""
        test = ir.made_by(condition, "lt", "le")
        scales = self._scales(test.args) if test else None
        return scales is not None and scales[0] < 0 == scales[1]

    def _count(self, induction: InductionVariable) -> None:
        """Past the loop's test, its index lies between its start and its stop."""
        ends, (least_step, most_step) = (induction.start, induction.stop), range_of(induction.step)
        scales = self._scales(ends) if induction.param.type is ir.I64 else None
        if scales and scales[0] == scales[1] and 0 < least_step <= most_step <= MAX_TERM:
            start, stop = map(self._exact, ends)
            last = self._stretch.b.op("sub", stop.high, 1)
            self._linear[induction.param] = Linear(start.scale, start.low, last)

    def op(self, op: ir.Op) -> None:
        if op.name == "check":
            if self._decide(op.args[0], True) is not ir.TRUE:
                super().op(op)
        elif op.name == self._place and op.axis == self._plan.axis and self._decides:
            self.values[op.results[0]], self._linear[op.results[0]] = self._own, OWN_INDEX
        elif op.attr is not None or not op.args or op.name not in PURE:
            super().op(op)
        elif all(map(self._is_shared, op.args)) and not op.results[0].type.is_float:
            (result,) = op.results
            self._share(result, self._stretch.b.pure(op.name, self.mapped(op.args), result.type))
        else:
            super().op(op)
            is_index = op.results[0] in self._indices and op.results[0].type.bits >= 32
            if is_index and not self._linear.keys().isdisjoint(op.args):
                self._follow(op)

    def _share(self, original: ir.Value, copy: ir.Value) -> None:
        """The original's range may depend on the tests before it, so a clamp passes it on."""
        b = self._stretch.b
        if original.type.is_integer and not isinstance(copy, ir.Const):
            (low, high), (least, most) = range_of(original), range_of(copy)
            copy = b.op("max", copy, low) if least < low else copy
            copy = b.op("min", copy, high) if high < most else copy
        self.values[original] = copy

    # Indices

    def _follow(self, op: ir.Op) -> None:
        """Finds the form of an index, and a simpler value for it."""
        name, args, (result,) = op.name, op.args, op.results
        forms, stretch, found = list(map(self._form, args)), self._stretch, None
        x, y = forms[0], forms[-1]
        if name == "select":
            found = self._select(op)
        elif not x or not y:
            return
        elif name in ("add", "sub", "neg"):
            if isinstance(step := self.value(args[-1]), ir.Const) and step.type is ir.U32:
                y = stretch.shared(ir.const(ir.I32, step.value))  # Such as -1.
            term = y if name == "add" else stretch.multiple(y, -1)
            found = term if name == "neg" else term and stretch.sum(x, term)
        elif name in ("mul", "shl") and isinstance(constant := self.value(args[1]), ir.Const):
            factor = constant.value if name == "mul" else 1 << min(abs(constant.value), 63)
            found = stretch.multiple(x, factor) if name == "mul" or constant.value >= 0 else None
        elif name == "cast" and result.type.bits <= args[0].type.bits:
            found = x
        elif scales := self._scales(args):
            found = self._simplify(op, scales)
        if found:
            self._linear[result] = found

    def _simplify(self, op: ir.Op, scales: list[int]) -> Linear | None:
        name, args, (result,) = op.name, op.args, op.results
        if list(map(bool, scales)).count(True) != 1:
            return None
        index, other = (args[0], args[-1]) if scales[0] else args[::-1]
        if name == "cast":
            return self._widen(result, self._exact(index))
        if name in ("min", "max"):
            order = (index, other) if name == "min" else (other, index)
            self._stretch.order(self._exact(order[0]), self._exact(order[1]), 0)
        elif name in ("wrap", "abs") and scales[0]:
            self._stretch.order(_ZERO, self._exact(index), 0)
        elif scales[0] == 1 and (period := self._period(op)):
            return self._divide(op, period)
        else:
            self.needs_alignment |= name in ("and", "or", "xor", "shr")
            return None
        self.values[result], self.decided = self.value(index), True
        self.has_edges |= name != "wrap"
        return self._linear[index]

    def _widen(self, result: ir.Value, form: Linear) -> Linear:
        """An index that was computed in 32 bits is now affine for certain."""
        if form.low is form.high:
            wide = self.b.op("add", self.b.op("mul", self._own, form.scale), form.low)
            copy = self.values[result] = self.b.cast(wide, result.type)
            if copy is not self._own:
                copy.range = result.range
        return form

    def _period(self, op: ir.Op) -> ir.Value | None:
        """What the operation divides by, if that may be long enough to hold a gang."""
        if op.name not in ("floordiv", "mod", "and", "shr") or not self._is_shared(op.args[1]):
            return None
        period = self._stretch.b.cast(self.value(op.args[1]), ir.I64)
        if op.name in ("and", "shr"):
            is_own = self._linear[op.args[0]] == OWN_INDEX  # Then aligned gangs do as well.
            period = ir.const(ir.I64, 0 if is_own else binary_period(op))
        return period if 2 * self._plan.width <= range_of(period)[1] else None

    def _divide(self, op: ir.Op, period: ir.Value) -> Linear | None:
        stretch, b, (result,) = self._stretch, self._stretch.b, op.results
        index, length = self._exact(op.args[0]), stretch.modest(stretch.shared(period))
        stretch.conditions[b.op("lt", 0, period)] = None
        least = b.op("add", self._position, index.low)
        quotient = b.op("floordiv", least, period)
        base = b.op("mul", quotient, period)
        start = stretch.shared(base)
        stretch.order(start, index, 0)
        stretch.order(index, stretch.sum(start, length), 1)
        self._periods.append((period, b.op("sub", b.op("add", base, period), index.low)))
        self.decided = self.has_edges = True
        if op.name in ("floordiv", "shr"):
            self._share(result, b.cast(quotient, result.type))
            return None
        rest = self.b.op("sub", self.value(op.args[0]), b.cast(base, result.type))
        if rest.op is self.b.body[-1]:
            rest.range = result.range
        self.values[result] = rest
        return Linear(1, b.op("sub", index.low, base), b.op("sub", index.high, base))

    def _select(self, op: ir.Op) -> Linear | None:
        test, *sides = op.args
        scales = [form.scale if (form := self._linear.get(side)) else 0 for side in sides]
        if max(scales) <= 0:
            return None
        outcome = self._decide(test, None if scales[0] == scales[1] else scales[0] > scales[1])
        if not isinstance(outcome, ir.Const):
            return None
        chosen = sides[0] if outcome is ir.TRUE else sides[1]
        self.values[op.results[0]], self.has_edges = self.value(chosen), True
        return self._linear.get(chosen)

    # Tests

    def _decide(self, test: ir.Value, outcome: bool | None, depth: int = _MAX_DEPTH) -> ir.Value:
        """What is left of a condition. Without an `outcome`, a test gets its likely one."""
        op, copy = test.op, self.value(test)
        if isinstance(copy, ir.Const) or not depth or not self._decides:
            return copy
        if self._is_shared(test):
            if outcome is None:
                return copy
            self._stretch.conditions[copy if outcome else self._stretch.b.op("not", copy)] = None
        elif op and op.name in ("not", "and", "or"):
            if op.name == "not":
                wanted = None if outcome is None else not outcome
            else:
                wanted = outcome if outcome is (op.name == "and") else None
            args = [self._decide(arg, wanted, depth - 1) for arg in op.args]
            return self.b.op(op.name, *args)
        elif not op or (outcome := self._compare(op, outcome)) is None:
            return copy
        self.decided = True
        decided = self.values[test] = ir.const(ir.BOOL, outcome)
        return decided

    def _compare(self, test: ir.Op, outcome: bool | None) -> bool | None:
        """Keeps the stretch to where the test has one outcome, and gives that."""
        is_order = test.name in ("lt", "le", "eq", "ne", "in_bounds")
        scales = self._scales(test.args) if is_order else None
        if not scales or scales[0] == scales[1]:
            return None
        order, (left, right) = self._stretch.order, test.args
        if test.name == "in_bounds":
            if outcome is False or scales[1]:
                return None
            order(_ZERO, self._exact(left), 0)
            order(self._exact(left), self._exact(right), 1)
            return True
        is_equality = test.name in ("eq", "ne")
        if outcome is None or is_equality:
            is_wanted = not is_equality or outcome in (None, test.name == "ne")
            if min(scales) != 0 or not is_wanted:
                return None
            limit = self.value(right if scales[0] else left)
            is_past_limit = isinstance(limit, ir.Const) and limit.value <= _MAX_MARGIN
            if is_equality and not (is_past_limit or ir.made_by(limit, "add")):
                return None  # It is neither the first nor, like `n - 1`, the last.
            ascends = is_past_limit != bool(scales[0])
        else:
            ascends = outcome
        lesser, greater = map(self._exact, (left, right) if ascends else (right, left))
        order(lesser, greater, int(is_equality or ascends == (test.name == "lt")))
        return test.name == "ne" if is_equality else ascends


def _last_blocks(body: Sequence[ir.Statement]) -> list[ir.Block]:
    """A thread that leaves one of these has nothing more to do."""
    for s in reversed(body):
        if isinstance(s, ir.Block):
            return [s, *_last_blocks(s.body)]
        if not (isinstance(s, ir.Break) and s.condition is ir.TRUE):
            break
    return []


def _indices(body: Sequence[ir.Statement]) -> set[ir.Value]:
    """The integers that offsets and tests are computed from."""
    statements = walk(body)
    sources: dict[ir.Value, list[ir.Value]] = {}
    for loop in (s for s in statements if isinstance(s, ir.Loop)):
        for param, source in copies(loop):
            sources.setdefault(param, []).append(source)

    def operands(value: ir.Value) -> Sequence[ir.Value]:
        is_computed = value.op and value.op.name in PURE and not value.type.is_float
        return value.op.args if value.op and is_computed else sources.get(value, ())

    ops = [s for s in statements if isinstance(s, ir.Op)]
    roots = [s.condition for s in statements if isinstance(s, ir.Break)]
    roots += [op.args[op.name != "check"] for op in ops if op.name in {"check", *ACCESSES}]
    return {value for value in reachable(roots, operands) if value.type.is_integer}
