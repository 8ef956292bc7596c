"""Keeps indices linear, and tests on them coherent, through operations that usually do so.

Each rule looks only at the gang's first and last lanes, and yields a flag that is true if the
lanes between them must follow suit.
"""

from __future__ import annotations

from lanewise import ir
from lanewise.backends.cpu.codegen.lanes import Affine, Coherent, Lanes, Short
from lanewise.backends.cpu.llvm.assembler import FALSE, TRUE, Reg, i64
from lanewise.ir.ops import COMPARISONS
from lanewise.passes.analysis.intervals import fits, range_of

_MAX_STRIDE = 1 << 32
_MAX_LOGIC_DEPTH = 8
# A stride, and when it holds.
Guess = tuple[int | Reg, Reg] | None


def guess(lanes: Lanes, op: ir.Op) -> Affine | Coherent | None:
    """What a pure operation on values that are not all uniform is likely to be."""
    result = op.results[0].type
    held = [lanes.get(arg) for arg in op.args]
    if any(isinstance(h, Short) or (isinstance(h, Reg) and h.lanes) for h in held):
        return None
    rules = _Rules(lanes, op)
    if result is ir.BOOL:
        return rules.logic() if op.args[-1].type is ir.BOOL else rules.comparison()
    if not result.is_integer or result.bits < 32 or not op.args[-1].type.is_integer:
        return None
    if op.name == "select":
        return rules.select()
    found = rules.arithmetic()
    if found is None or (isinstance(found[0], int) and abs(found[0]) >= _MAX_STRIDE):
        return None
    valid = lanes.a.all(*(rules.linear(arg).valid for arg in op.args), found[1])
    return Affine(lanes.compute_first(op), found[0], valid)


def active_bits(lanes: Lanes, condition: ir.Value) -> Reg:
    """The active lanes in which a condition holds, without vectors if it only tests indices."""
    if not _tests_indices(lanes, condition):
        return lanes.where(condition).bits
    return lanes.a.binary("and", _bits(lanes, condition), lanes.mask.bits)


def _tests_indices(lanes: Lanes, condition: ir.Value, depth: int = _MAX_LOGIC_DEPTH) -> bool:
    if lanes.is_uniform(condition):
        return True
    if logic := ir.made_by(condition, "and", "or", "not"):
        return depth > 0 and all(_tests_indices(lanes, arg, depth - 1) for arg in logic.args)
    test = ir.made_by(condition, *COMPARISONS)
    if not test or not all(v.type is ir.I64 and _is_modest(v) for v in test.args):
        return False
    moving = [lanes.get(arg) for arg in test.args if not lanes.is_uniform(arg)]
    is_consecutive = (
        len(moving) == 1 and isinstance(moving[0], Affine) and moving[0][1:] == (1, TRUE)
    )
    return is_consecutive and (test.name != "in_bounds" or lanes.is_uniform(test.args[1]))


def _is_modest(value: ir.Value) -> bool:
    """Whether the difference of two such values cannot overflow."""
    return max(map(abs, range_of(value))) < 2**62 - _MAX_STRIDE


def _bits(lanes: Lanes, condition: ir.Value) -> Reg:
    a, op = lanes.a, condition.op
    if lanes.is_uniform(condition):
        return a.resize(lanes.first(condition), 32, True)
    assert op
    if op.name == "not":
        return a.invert(_bits(lanes, op.args[0]))
    if op.name in ("and", "or"):
        return a.binary(op.name, *(_bits(lanes, arg) for arg in op.args))

    def below(first: Reg, limit: Reg) -> Reg:
        count = a.intrinsic("smax", a.binary("sub", limit, first), 0)
        return lanes.first_lanes(count).bits

    left, right = map(lanes.first, op.args)
    if op.name == "in_bounds":
        return a.binary("and", below(left, right), a.invert(below(left, i64(0))))
    if op.name in ("eq", "ne"):
        first, value = (left, right) if lanes.is_uniform(op.args[1]) else (right, left)
        equal = a.binary("xor", below(first, value), below(first, a.binary("add", value, 1)))
        return equal if op.name == "eq" else a.invert(equal)
    if lanes.is_uniform(op.args[1]):
        return below(left, a.binary("add", right, int(op.name == "le")))
    return a.invert(below(right, a.binary("add", left, int(op.name == "lt"))))


class _Rules:
    def __init__(self, lanes: Lanes, op: ir.Op) -> None:
        self.lanes, self.a, self.op = lanes, lanes.a, op

    def linear(self, value: ir.Value) -> Affine:
        held = self.lanes.get(value)
        return held if isinstance(held, Affine) else Affine(self.lanes.first(value), 0)

    def coherent(self, value: ir.Value) -> Coherent:
        held = self.lanes.get(value)
        assert isinstance(held, (Reg, Coherent))
        return held if isinstance(held, Coherent) else Coherent(held, self.a.invert(held))

    def ends(self, value: ir.Value) -> tuple[Reg, Reg, Reg]:
        """The first and last lanes, and whether the rest lie between them."""
        first, stride, valid = self.linear(value)
        assert isinstance(stride, int)
        if stride == 0:
            return first, first, valid
        reach = stride * (self.lanes.width - 1)
        last = self.a.binary("add", first, reach)
        low, high = range_of(value)
        if value.type.bits < 64 or fits((low - abs(reach), high + abs(reach)), value.type):
            return first, last, valid
        order = ("s" if value.type.signed else "u") + ("le" if stride > 0 else "ge")
        return first, last, self.a.all(valid, self.a.compare(order, first, last))

    def has_fixed_strides(self) -> bool:
        return all(
            arg.type.is_integer and isinstance(self.linear(arg).stride, int) for arg in self.op.args
        )

    def at_both_ends(self, predicate: str, left: ir.Value, right: ir.Value) -> Reg:
        (x_first, x_last, x_valid), (y_first, y_last, y_valid) = self.ends(left), self.ends(right)
        a, sign = self.a, "s" if left.type.signed else "u"
        drift = self.linear(left).stride - self.linear(right).stride  # type: ignore[operator]
        # An order that holds at the end where the two are closest holds everywhere.
        tight = (x_last, y_last) if (drift > 0) == predicate.startswith("l") else (x_first, y_first)
        return a.all(x_valid, y_valid, a.compare(sign + predicate, *tight))

    def logic(self) -> Coherent | None:
        a, name = self.a, self.op.name
        if name not in ("not", "and", "or", "select"):
            return None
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

    def comparison(self) -> Coherent | None:
        a, name = self.a, self.op.name
        if name not in COMPARISONS or not self.has_fixed_strides():
            return None
        x, y = self.op.args
        if name in ("lt", "le"):
            return Coherent(
                self.at_both_ends(name, x, y),
                self.at_both_ends("ge" if name == "lt" else "gt", x, y),
            )
        if name == "in_bounds":
            natural = (
                self.at_both_ends("ge", x, ir.const(ir.I64, 0)) if range_of(x)[0] < 0 else TRUE
            )
            return Coherent(a.all(natural, self.at_both_ends("lt", x, y)), FALSE)
        apart = a.any(self.at_both_ends("lt", x, y), self.at_both_ends("gt", x, y))
        p, q = self.linear(x), self.linear(y)
        equal = (
            a.all(p.valid, q.valid, a.compare("eq", p.first, q.first))
            if p.stride == q.stride
            else FALSE
        )
        return Coherent(equal, apart) if name == "eq" else Coherent(apart, equal)

    def select(self) -> Affine | None:
        a = self.a
        condition, (yes, no) = self.coherent(self.op.args[0]), map(self.linear, self.op.args[1:])
        if yes.stride != no.stride:  # Bet on the side that moves.
            side, chosen = (
                (yes, condition.all_true) if yes.stride != 0 else (no, condition.all_false)
            )
            return side._replace(valid=a.all(side.valid, chosen))
        valid = a.any(a.all(condition.all_true, yes.valid), a.all(condition.all_false, no.valid))
        return Affine(a.select(condition.all_true, yes.first, no.first), yes.stride, valid)

    def arithmetic(self) -> Guess:
        name, args = self.op.name, self.op.args
        strides = [self.linear(arg).stride for arg in args]
        if all(stride == 0 for stride in strides):
            return 0, TRUE
        if name == "cast":
            return self.cast(strides[0])
        if name in ("min", "max") and self.has_fixed_strides():
            moving, other = args if strides[0] else args[::-1]
            is_chosen = self.at_both_ends("le" if name == "min" else "ge", moving, other)
            return strides[0] or strides[1], is_chosen
        if args[0].type.bits < 64:
            return None
        if name in ("add", "sub"):
            return self.combine(name, *strides), TRUE
        if name == "neg":
            return self.combine("sub", 0, *strides), TRUE
        if name == "mul" and 0 in strides:
            factor, stride = (args[0], strides[1]) if strides[0] == 0 else (args[1], strides[0])
            amount = factor.value if isinstance(factor, ir.Const) else self.linear(factor).first
            return self.combine("mul", stride, amount), TRUE
        if len(args) != 2 or strides[1] != 0 or not self.has_fixed_strides():
            return None
        if name == "wrap":
            return strides[0], self.at_both_ends("ge", args[0], ir.const(ir.I64, 0))
        constant = args[1].value if isinstance(args[1], ir.Const) else None
        if name == "shl" and constant is not None and 0 <= constant < 32:
            return self.combine("mul", strides[0], 1 << constant), TRUE
        return self.division(name, constant) if strides[0] == 1 else None

    def combine(self, name: str, x: int | Reg, y: int | Reg) -> int | Reg:
        if isinstance(x, int) and isinstance(y, int):
            return {"add": x + y, "sub": x - y, "mul": x * y}[name]
        if y == 0 and name != "mul":
            return x
        return self.a.binary(name, x if isinstance(x, Reg) else i64(x), y)

    def cast(self, stride: int | Reg) -> Guess:
        a, (source,), result = self.a, self.op.args, self.op.results[0].type
        if result.bits == 64:
            return stride, TRUE
        if not isinstance(stride, int):
            return None
        first, last, ordered = self.ends(source)
        low, high = (a.resize(end, 64, source.type.signed) for end in (first, last))
        floor = result.min if source.type.signed else 0
        inside = (
            a.compare("ule", a.binary("sub", end, floor), result.max - floor) for end in (low, high)
        )
        return stride, a.all(ordered, *inside)

    def division(self, name: str, constant: int | None) -> Guess:
        """Consecutive numbers usually have one quotient, if the divisor is large."""
        a, width = self.a, self.lanes.width
        first, _, ordered = self.ends(self.op.args[0])
        if name in ("shr", "and") and constant is not None and constant > 0:
            period = 1 << min(constant, 62) if name == "shr" else constant + 1
            if period & (period - 1) or not width <= period <= 1 << 62:
                return None
            fits_one_period = a.compare("ule", a.binary("and", first, period - 1), period - width)
        elif name in ("floordiv", "mod") and (constant is None or constant >= 2 * width):
            divisor = self.linear(self.op.args[1]).first
            rest = a.binary("urem", first, a.intrinsic("umax", divisor, 1))
            natural = a.compare("sge", a.binary("or", first, divisor), 0)
            fits_one_period = a.all(
                natural, a.compare("ule", a.binary("add", rest, width), divisor)
            )
        else:
            return None
        return int(name in ("and", "mod")), a.all(ordered, fits_one_period)
