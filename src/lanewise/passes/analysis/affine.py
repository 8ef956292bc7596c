"""The affine form of each value in the lane, for a gang of threads that lie side by side.

A value is uniform, affine for certain, usually affine, or varying. `Uniformity` proves the first
two. The third covers what makes indices irregular only at an edge: a wrap, a clamp, `i % n`. Such
a form has a guard, which a back end tests at run time on the gang's first and last lanes. No guard
passes through a block's results, a loop's parameters or memory.
"""

from __future__ import annotations

from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

from lanewise import ir
from lanewise.ir.ops import COMPARISONS, PURE
from lanewise.ir.walk import operations
from lanewise.passes.analysis.uniformity import (
    MAX_STRIDE,
    Stride,
    Uniformity,
    combined_stride,
    is_thread_specific,
)

USUAL_ITEM_SIZE = 4
_MAX_SHORT_STRIDE = 1 << 16  # In 32 bits, a larger factor is that of a hash.
_USUAL_FACTOR = 1 << 16  # Any other factor that is not a constant is taken to be large.


class Guard(Enum):
    """Why a form usually holds. It also needs the forms of the operands to hold."""

    OPERANDS = auto()  # It needs nothing more.
    SAME_ORDER = auto()  # A comparison has one outcome at both ends of the gang.
    ONE_SIDE = auto()  # All lanes take the same side of a select.
    UNCLAMPED = auto()  # A `min` or a `max` gives the operand that moves.
    NOT_NEGATIVE = auto()  # A `wrap` or an `abs` has nothing to do.
    FITS = auto()  # A cast to 32 bits loses nothing.
    ONE_PERIOD = auto()  # Consecutive numbers have one quotient.
    NO_OVERFLOW = auto()  # Arithmetic in 32 bits does not wrap round between two lanes.
    LOW_BITS = auto()  # An `and` keeps all the bits in which the lanes differ.
    HIGH_BITS = auto()  # An `and` or a `shr` keeps none of them.
    OTHER_BITS = auto()  # An `or` or an `xor` leaves them alone.
    INSIDE = auto()  # A varying index is in bounds, as the test for its wrap has found.


class Form(NamedTuple):
    """Lane n holds the value of lane 0 plus n times `stride`. A bool's stride is 0."""

    stride: int
    guard: Guard | None = None  # A certain form has none.
    is_fixed: bool = True  # Otherwise the stride is computed at run time, and this is a guess.

    @property
    def moves(self) -> bool:
        return self.stride != 0 or not self.is_fixed


UNIFORM = Form(0)


class LaneForms:
    def __init__(
        self, function: ir.Function, certain: Uniformity, width: int, may_guess: bool = True
    ) -> None:
        self.certain = certain
        self.guessed: dict[ir.Value, Form] = {}
        self._function, self._width = function, width
        for op in operations(function.body) if may_guess and width > 1 else ():
            is_open = op.name in PURE and certain.stride(op.results[0]) is None
            if is_open and (form := self._guess(op)):
                self.guessed[op.results[0]] = form

    def of(self, value: ir.Value) -> Form | None:
        """None for a varying value."""
        stride = self.certain.stride(value)
        return self.guessed.get(value) if stride is None else Form(stride)

    @cached_property
    def usual(self) -> Uniformity:
        """Where the lanes diverge while all guards hold."""
        return _WhileGuardsHold(self._function, self) if self.guessed else self.certain

    def _guess(self, op: ir.Op) -> Form | None:
        forms = [form for arg in op.args if (form := self.of(arg))]
        result, source = op.results[0].type, op.args[-1].type
        if len(forms) < len(op.args):
            wrap = ir.made_by(op.args[0], "wrap") if op.name == "in_bounds" else None
            is_tested = wrap and wrap.args[1] is op.args[1] and not self.of(op.args[0])
            return Form(0, Guard.INSIDE) if is_tested else None
        if result is ir.BOOL and source is ir.BOOL:
            return Form(0, Guard.OPERANDS) if op.name in ("not", "and", "or", "select") else None
        if not source.is_integer:
            return None
        if result is ir.BOOL:
            is_ordered = op.name in COMPARISONS and all(form.is_fixed for form in forms)
            return Form(0, Guard.SAME_ORDER) if is_ordered else None
        form = self._integer(op, forms) if result.is_integer and result.bits >= 32 else None
        return None if form and form.is_fixed and abs(form.stride) >= MAX_STRIDE else form

    def _integer(self, op: ir.Op, forms: list[Form]) -> Form | None:
        name, is_fixed = op.name, all(form.is_fixed for form in forms)
        moving = [form for form in forms if form.moves]
        first = moving[0] if moving else UNIFORM
        if name == "select":
            return forms[1 + usual_side(*forms[1:])]._replace(guard=Guard.ONE_SIDE)
        if not moving or (name == "cast" and op.results[0].type.bits == 64):
            return first._replace(guard=Guard.OPERANDS)
        if name in ("cast", "min", "max"):
            guard = Guard.FITS if name == "cast" else Guard.UNCLAMPED
            return Form(first.stride, guard) if is_fixed else None
        stride = combined_stride(op, [form.stride for form in forms])
        if op.args[0].type.bits < 64 and (stride is not None or name == "mul"):
            is_near = is_fixed and stride is not None and abs(stride) <= _MAX_SHORT_STRIDE
            return Form(stride or 0, Guard.NO_OVERFLOW) if is_near else None
        if stride is not None and (is_fixed or name != "shl"):
            return Form(stride, Guard.OPERANDS, is_fixed)
        if name == "mul" and len(moving) == 1:
            is_by_item = ir.Role.LAST_STRIDE in map(ir.role_of, op.args)
            factor = USUAL_ITEM_SIZE if is_by_item else _USUAL_FACTOR
            return Form(first.stride * factor, Guard.OPERANDS, is_fixed=False)
        if len(moving) > 1 or not is_fixed:
            return None
        if name in ("and", "or", "xor"):
            return self._bitwise(op, first.stride, op.args[forms[0].moves])
        if not forms[0].moves:
            return None
        if name == "wrap" or (name == "abs" and op.args[0].type.signed):
            return Form(first.stride, Guard.NOT_NEGATIVE)
        if first.stride != 1 or name not in ("floordiv", "mod", "shr"):
            return None
        if self._has_long_period(op):
            return Form(int(name == "mod"), Guard.ONE_PERIOD)
        is_late_shift = name == "shr" and not isinstance(op.args[1], ir.Const)
        return Form(0, Guard.HIGH_BITS) if is_late_shift else None

    def _bitwise(self, op: ir.Op, stride: int, mask: ir.Value) -> Form | None:
        """The bet is on a mask that treats all the bits of the lane's number alike."""
        if stride <= 0 or stride.bit_count() > 1:
            return None
        lane_bits = stride * (self._width - 1)
        taken = mask.value & lane_bits if isinstance(mask, ir.Const) else None
        if op.name != "and":
            return None if taken else Form(stride, Guard.OTHER_BITS)
        if stride == 1 and self._has_long_period(op):
            return Form(1, Guard.ONE_PERIOD)
        if taken == 0 or ir.made_by(mask, "not", "neg"):
            return Form(0, Guard.HIGH_BITS)
        is_low_mask = _is_low_mask(mask) if taken is None else taken == lane_bits
        return Form(1, Guard.LOW_BITS) if stride == 1 and is_low_mask else None

    def _has_long_period(self, op: ir.Op) -> bool:
        divisor = op.args[1]
        if op.name in ("floordiv", "mod"):
            return not isinstance(divisor, ir.Const) or divisor.value >= 2 * self._width
        return self._width <= binary_period(op) <= 1 << op.results[0].type.bits - 2


def usual_side(yes: Form, no: Form) -> int:
    """0 or 1. The bet is on the side of a select that moves, and then on one that moves forward."""
    return int(no.moves and (not yes.moves or yes.stride < 0 < no.stride))


def _is_low_mask(mask: ir.Value) -> bool:
    """Whether it is likely to be one less than a power of two, and not a single bit."""
    while cast := ir.made_by(mask, "cast"):
        mask = cast.args[0]
    return isinstance(mask, ir.Parameter) or bool(ir.made_by(mask, "add", "sub"))


def binary_period(op: ir.Op) -> int:
    """The power of two that a `shr` or an `and` divides by, or 0."""
    constant = op.args[1]
    if op.name not in ("shr", "and") or not isinstance(constant, ir.Const) or constant.value <= 0:
        return 0
    period: int = 1 << min(constant.value, 62) if op.name == "shr" else constant.value + 1
    return period if period.bit_count() == 1 else 0


class _WhileGuardsHold(Uniformity):
    def __init__(self, function: ir.Function, forms: LaneForms) -> None:
        self._forms = forms
        varying = filter(forms.certain.varies, function.params)
        super().__init__(function.body, lambda op: 0, dict.fromkeys(varying))

    def _transfer(self, op: ir.Op) -> Stride:
        if form := self._forms.of(op.results[0]) if op.results else UNIFORM:
            return None if form.moves else 0
        return None if is_thread_specific(op) else super()._transfer(op)
