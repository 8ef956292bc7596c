"""Emits the guards of values that are usually affine, and tests on indices without vectors.

`passes/analysis/affine.py` says which values those are. A guard looks only at the gang's first
and last lanes, and yields a flag that is true if the lanes between them must follow suit.
"""

from __future__ import annotations

from functools import partial

from lanewise import ir
from lanewise.backends.cpu.codegen.gang import Gang
from lanewise.backends.cpu.codegen.values import Affine, Coherent
from lanewise.backends.cpu.llvm.assembler import FALSE, TRUE, Assembler, Reg, constants, i64
from lanewise.ir.ops import COMPARISONS, COSTLY
from lanewise.passes.analysis.affine import UNIFORM, Form, Guard, binary_period, usual_side
from lanewise.passes.analysis.intervals import fits, range_of
from lanewise.passes.analysis.uniformity import MAX_STRIDE

_MAX_LOGIC_DEPTH = 8
_FRACTION_BITS = 16  # Enough to divide twice a gang's width exactly.
_ZERO = ir.const(ir.I64, 0)


def guarded(gang: Gang, op: ir.Op, form: Form) -> Affine | Coherent:
    guards, values = _Guards(gang, op), gang.values
    if op.results[0].type is ir.BOOL:
        return guards.comparison() if form.guard is Guard.SAME_ORDER else guards.logic()
    if form.guard is Guard.ONE_SIDE:
        return guards.select()
    stride = form.stride if form.is_fixed else guards.run_time_stride()
    holds = guards.holds(form)
    valid = values.a.all(*(guards.affine(arg).valid for arg in op.args), holds)
    first = values.compute_first(op)
    if op.name in COSTLY:
        guards.divide_if_invalid(valid, first, form.guard is Guard.ONE_PERIOD)
    return Affine(first, stride, valid)


def does_not_overflow(a: Assembler, value: ir.Value, first: Reg, reach: ir.Range) -> Reg:
    """Whether its type holds all the numbers that lie within `reach` of its first lane."""
    type, (low, high), spread = value.type, range_of(value), reach[1] - reach[0]
    if fits((low - spread, high + spread), type):
        return TRUE
    from_least = a.binary("sub", first, type.min - reach[0])
    return a.compare("ule", from_least, type.max - type.min - spread)


def active_bits(gang: Gang, condition: ir.Value) -> Reg:
    """The active lanes in which a condition holds, without vectors if it only tests indices."""
    if not _tests_indices(gang, condition):
        return gang.where(condition).bits
    return gang.a.binary("and", _bits(gang, condition), gang.masks.current.bits)


def _tests_indices(gang: Gang, condition: ir.Value, depth: int = _MAX_LOGIC_DEPTH) -> bool:
    if gang.values.is_uniform(condition):
        return True
    if logic := ir.made_by(condition, "and", "or", "not"):
        return depth > 0 and all(_tests_indices(gang, arg, depth - 1) for arg in logic.args)
    test = ir.made_by(condition, *COMPARISONS)
    if not test or not all(v.type is ir.I64 and _is_modest(v) for v in test.args):
        return False
    moving = [gang.values.get(arg) for arg in test.args if not gang.values.is_uniform(arg)]
    is_consecutive = (
        len(moving) == 1 and isinstance(moving[0], Affine) and moving[0][1:] == (1, TRUE)
    )
    return is_consecutive and (test.name != "in_bounds" or gang.values.is_uniform(test.args[1]))


def _is_modest(value: ir.Value) -> bool:
    """Whether the difference of two such values cannot overflow."""
    return max(map(abs, range_of(value))) < 2**62 - MAX_STRIDE


def _bits(gang: Gang, condition: ir.Value) -> Reg:
    a, op = gang.a, condition.op
    if gang.values.is_uniform(condition):
        return a.resize(gang.values.first(condition), 32, True)
    assert op
    if op.name == "not":
        return a.invert(_bits(gang, op.args[0]))
    if op.name in ("and", "or"):
        return a.binary(op.name, *(_bits(gang, arg) for arg in op.args))

    def below(first: Reg, limit: Reg) -> Reg:
        count = a.intrinsic("smax", a.binary("sub", limit, first), 0)
        return gang.masks.first_lanes(count).bits

    left, right = map(gang.values.first, op.args)
    if op.name == "in_bounds":
        return a.binary("and", below(left, right), a.invert(below(left, i64(0))))
    if op.name in ("eq", "ne"):
        first, value = (left, right) if gang.values.is_uniform(op.args[1]) else (right, left)
        equal = a.binary("xor", below(first, value), below(first, a.binary("add", value, 1)))
        return equal if op.name == "eq" else a.invert(equal)
    if gang.values.is_uniform(op.args[1]):
        return below(left, a.binary("add", right, int(op.name == "le")))
    return a.invert(below(right, a.binary("add", left, int(op.name == "lt"))))


class _Guards:
    def __init__(self, gang: Gang, op: ir.Op) -> None:
        self.values, self.a, self.op, self.last_lane = gang.values, gang.a, op, gang.last_lane

    def affine(self, value: ir.Value) -> Affine:
        held = self.values.get(value)
        return held if isinstance(held, Affine) else Affine(self.values.first(value), 0)

    def coherent(self, value: ir.Value) -> Coherent:
        held = self.values.get(value)
        assert isinstance(held, (Reg, Coherent))
        return held if isinstance(held, Coherent) else Coherent(held, self.a.invert(held))

    def ends(self, value: ir.Value) -> tuple[Reg, Reg, Reg]:
        """The first and last lanes, and whether the rest lie between them."""
        first, stride, valid = self.affine(value)
        assert isinstance(stride, int)
        if stride == 0:
            return first, first, valid
        reach = stride * (self.values.width - 1)
        last = self.a.binary("add", first, self._times_last_lane(stride, first))
        low, high = range_of(value)
        if value.type.bits < 64 or fits((low - abs(reach), high + abs(reach)), value.type):
            return first, last, valid
        order = ("s" if value.type.signed else "u") + ("le" if stride > 0 else "ge")
        return first, last, self.a.all(valid, self.a.compare(order, first, last))

    def _times_last_lane(self, factor: int, like: Reg) -> Reg | int:
        a, last = self.a, self.last_lane
        if isinstance(last, int):
            return factor * last
        return a.binary("mul", a.resize(last, like.bits, False), factor)

    def at_both_ends(self, predicate: str, left: ir.Value, right: ir.Value) -> Reg:
        (x_first, x_last, x_valid), (y_first, y_last, y_valid) = self.ends(left), self.ends(right)
        a, sign = self.a, "s" if left.type.signed else "u"
        drift = self.affine(left).stride - self.affine(right).stride  # type: ignore[operator]
        # An order that holds at the end where the two are closest holds everywhere.
        tight = (x_last, y_last) if (drift > 0) == predicate.startswith("l") else (x_first, y_first)
        return a.all(x_valid, y_valid, a.compare(sign + predicate, *tight))

    def logic(self) -> Coherent:
        a, name = self.a, self.op.name
        x, *others = map(self.coherent, self.op.args)
        if name == "not":
            return Coherent(x.all_false, x.all_true)
        y = others[0]
        if name == "and":
            return Coherent(a.all(x.all_true, y.all_true), a.any(x.all_false, y.all_false))
        if name == "or":
            return Coherent(a.any(x.all_true, y.all_true), a.all(x.all_false, y.all_false))
        flags = (
            a.any(a.all(x.all_true, yes), a.all(x.all_false, no))
            for yes, no in zip(y, others[1], strict=True)
        )
        return Coherent(*flags)

    def comparison(self) -> Coherent:
        a, name = self.a, self.op.name
        x, y = self.op.args
        if name in ("lt", "le"):
            opposite = "ge" if name == "lt" else "gt"
            return Coherent(self.at_both_ends(name, x, y), self.at_both_ends(opposite, x, y))
        if name == "in_bounds":
            natural = self.at_both_ends("ge", x, _ZERO) if range_of(x)[0] < 0 else TRUE
            return Coherent(a.all(natural, self.at_both_ends("lt", x, y)), FALSE)
        apart = a.any(self.at_both_ends("lt", x, y), self.at_both_ends("gt", x, y))
        p, q, equal = self.affine(x), self.affine(y), FALSE
        if p.stride == q.stride:
            equal = a.all(p.valid, q.valid, a.compare("eq", p.first, q.first))
        return Coherent(equal, apart) if name == "eq" else Coherent(apart, equal)

    def select(self) -> Affine:
        a = self.a
        condition, (yes, no) = self.coherent(self.op.args[0]), map(self.affine, self.op.args[1:])
        if yes.stride != no.stride:
            usual = usual_side(*(self.values.forms.of(v) or UNIFORM for v in self.op.args[1:]))
            side, chosen = (yes, no)[usual], condition[usual]
            return side._replace(valid=a.all(side.valid, chosen))
        valid = a.any(a.all(condition.all_true, yes.valid), a.all(condition.all_false, no.valid))
        return Affine(a.select(condition.all_true, yes.first, no.first), yes.stride, valid)

    def run_time_stride(self) -> int | Reg:
        name, operands = self.op.name, [self.affine(arg) for arg in self.op.args]
        x, y = operands[0].stride, operands[-1].stride
        if name == "mul":
            x, y = (y, operands[0].first) if x == 0 else (x, operands[1].first)
        elif name == "neg":
            name, x = "sub", 0
        elif name == "cast" or y == 0:
            return x
        return self.a.binary(name, x if isinstance(x, Reg) else i64(x), y)

    def holds(self, form: Form) -> Reg:
        guard, args = form.guard, self.op.args
        if guard is Guard.NO_OVERFLOW:
            last, first = form.stride * (self.values.width - 1), self.values.compute_first(self.op)
            return does_not_overflow(
                self.a, self.op.results[0], first, (min(last, 0), max(last, 0))
            )
        if guard in (Guard.LOW_BITS, Guard.HIGH_BITS, Guard.OTHER_BITS):
            return self.treats_lanes_alike(guard)
        if guard is Guard.UNCLAMPED:
            moving, other = args if self.affine(args[0]).stride else args[::-1]
            return self.at_both_ends("le" if self.op.name == "min" else "ge", moving, other)
        if guard is Guard.NOT_NEGATIVE:
            return self.at_both_ends("ge", args[0], ir.const(args[0].type, 0))
        if guard is Guard.FITS:
            return self.fits()
        if guard is Guard.ONE_PERIOD:
            return self.in_one_period()
        assert guard is Guard.OPERANDS
        return TRUE

    def fits(self) -> Reg:
        a, (source,), result = self.a, self.op.args, self.op.results[0].type
        first, last, ordered = self.ends(source)
        low, high = (a.resize(end, 64, source.type.signed) for end in (first, last))
        floor = result.min if source.type.signed else 0
        inside = (
            a.compare("ule", a.binary("sub", end, floor), result.max - floor) for end in (low, high)
        )
        return a.all(ordered, *inside)

    def treats_lanes_alike(self, guard: Guard) -> Reg:
        a, args = self.a, self.op.args
        index, other = args if self.affine(args[0]).stride else args[::-1]
        (first, last, ordered), mask = self.ends(index), self.values.first(other)
        if guard is Guard.OTHER_BITS:
            stride = self.affine(index).stride
            assert isinstance(stride, int)
            lane_bits = stride * (self.values.width - 1)
            clash = a.binary("and", a.binary("or", first, mask), lane_bits)
            return a.all(ordered, a.compare("eq", clash, 0))
        changed = a.binary("xor", first, last)  # No lane differs from another in a higher bit.
        if guard is Guard.LOW_BITS:
            lowest = a.binary("and", a.invert(mask), a.binary("add", mask, 1))  # That is clear.
        elif self.op.name == "shr":
            lowest = a.binary("shl", 1, a.intrinsic("umin", mask, mask.bits - 1))
        else:
            lowest = a.binary("and", mask, a.binary("sub", 0, mask))
        return a.all(ordered, a.compare("ult", changed, lowest))

    def in_one_period(self) -> Reg:
        a = self.a
        first, last, ordered = self.ends(self.op.args[0])
        if period := binary_period(self.op):
            return a.all(ordered, a.compare("ult", a.binary("xor", first, last), period))
        divisor = self.values.first(self.op.args[1])
        rest = self.values.compute_first(ir.Op("mod", self.op.args, [self.op.args[0].type]))
        last_rest = a.binary("add", rest, self._times_last_lane(1, rest))
        is_positive = a.compare("sgt", divisor, 0)
        return a.all(ordered, is_positive, a.compare("ult", last_rest, divisor))

    def divide_if_invalid(self, valid: Reg, first: Reg, is_consecutive: bool) -> None:
        """It is done once here, since each user of the result would else do it for itself."""
        a, values, (result,) = self.a, self.values, self.op.results
        slot = values.otherwise[result] = a.slot(values.stored_element(result), values.width)
        with a.when(a.invert(valid)), values.scope():
            is_regular = FALSE
            if is_consecutive and not a.module.is_large:
                is_positive = a.compare("sgt", values.first(self.op.args[1]), 0)
                is_regular = a.all(self.ends(self.op.args[0])[2], is_positive)
            quickly = partial(self._divide_consecutive, first, slot.element)
            a.set(
                slot, values.choose(is_regular, quickly, partial(values.compute, self.op), "likely")
            )

    def _divide_consecutive(self, first: Reg, element: str) -> Reg:
        """Each lane counts the periods that end before it. A long one acts as if it were a gang."""
        a, values, width, args = self.a, self.values, self.values.width, self.op.args
        divisor, rest = (
            values.first(args[1]),
            values.compute_first(ir.Op("mod", args, [args[0].type])),
        )
        period, left = (
            a.resize(a.intrinsic("umin", length, width), 32, False)
            for length in (divisor, a.binary("sub", divisor, rest))
        )
        places = a.binary(
            "add", a.splat(a.binary("sub", period, left), width), constants("i32", range(width))
        )
        inverse = a.binary("add", a.binary("udiv", 1 << _FRACTION_BITS, period), 1)
        ended = a.binary("lshr", a.binary("mul", places, a.splat(inverse, width)), _FRACTION_BITS)
        bits = int(element[1:])

        def spread(scalar: Reg) -> Reg:
            return a.splat(a.resize(scalar, bits, False), width)

        added = a.resize(ended, bits, False)
        if self.op.name == "mod":
            added = a.binary(
                "sub", constants(element, range(width)), a.binary("mul", added, spread(divisor))
            )
        return a.binary("add", spread(first), added)
