"""The range of an integer operation's result, given the ranges of its operands."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple

from lanewise import ir
from lanewise.ir import Range

_MAX_REAL, _MAX_REAL_DEPTH = 2.0**40, 16
_ON_REALS: dict[str, Callable[..., float]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": operator.neg,
    "fma": lambda x, y, z: x * y + z,
    "cast": float,
    "floor": math.floor,
    "ceil": math.ceil,
    "rint": round,
    "sqrt": math.sqrt,
}


def whole(type: ir.Type) -> Range:
    return type.min, type.max


def range_of(value: ir.Value) -> Range:
    """What `annotate_ranges` found."""
    return value.range or whole(value.type)


def fits(bounds: Range, type: ir.Type) -> bool:
    return type.min <= bounds[0] and bounds[1] <= type.max


def union(first: Range, second: Range) -> Range:
    return min(first[0], second[0]), max(first[1], second[1])


def exact_range(name: str, operands: Sequence[Range], type: ir.Type) -> Range | None:
    """The result's range if integers did not wrap; None if nothing is known."""
    low, high = operands[0]
    if len(operands) == 1:
        if name == "cast":
            return low, high
        if name == "neg":
            return -high, -low
        if name == "abs":
            return max(0, low, -high), max(-low, high)
        if name == "not":
            return type.wrap(-1 - high), type.wrap(-1 - low)
        return (0, type.bits) if name in ("popcount", "clz") else None
    other_low, other_high = operands[1]
    if name == "add":
        return low + other_low, high + other_high
    if name == "sub":
        return low - other_high, high - other_low
    if name == "min":
        return min(low, other_low), min(high, other_high)
    if name == "max":
        return max(low, other_low), max(high, other_high)
    if name == "wrap":
        return min(0, low + other_low), max(high, other_high - 1)
    if name in ("and", "or", "xor"):
        return _bitwise(name, operands[0], operands[1], type)
    if name == "mod":
        if other_low < 0:
            return other_low + 1, max(other_high - 1, 0)
        return 0, max(min(other_high - 1, high if low >= 0 else other_high), 0)
    if name == "floordiv" and other_low <= 0:
        most = max(-low, high)
        return (min(low, 0), max(high, 0)) if other_low == 0 else (-most, most)
    if name in ("shl", "shr") and (other_low < 0 or other_high >= type.bits):
        return (min(low, 0), max(high, 0)) if name == "shr" else None
    pairs = [(x, y) for x in operands[0] for y in operands[1]]
    if name == "mul":
        corners = [x * y for x, y in pairs]
    elif name == "floordiv":
        corners = [x // y for x, y in pairs]
    elif name in ("shl", "shr"):
        corners = [x << y if name == "shl" else x >> y for x, y in pairs]
    else:
        return None
    return min(corners), max(corners)


def _bitwise(name: str, first: Range, second: Range, type: ir.Type) -> Range:
    if type is ir.BOOL and name != "xor":
        combine = min if name == "and" else max
        return combine(first[0], second[0]), combine(first[1], second[1])
    natural = [high for low, high in (first, second) if low >= 0]
    if name == "and" and natural:
        return 0, min(natural)
    span = 1 << max((n if n >= 0 else -1 - n).bit_length() for n in (*first, *second))
    return 0 if len(natural) == 2 else -span, span - 1


def truncated_range(cast: ir.Op, integers: Callable[[ir.Value], Range] = range_of) -> Range | None:
    """That of an integer made from a float, if the float is sure to be a number that fits."""
    low, high, may_be_nan = _Reals(integers).of(cast.args[0], _MAX_REAL_DEPTH)
    if may_be_nan or not -_MAX_REAL < low <= high < _MAX_REAL:
        return None
    bounds = math.trunc(low), math.trunc(high)
    return bounds if fits(bounds, cast.results[0].type) else None


class _Real(NamedTuple):
    low: float = -math.inf
    high: float = math.inf
    may_be_nan: bool = True


class _Reals:
    """Bounds on floats that come from small integers, constants and clamps."""

    def __init__(self, integers: Callable[[ir.Value], Range]) -> None:
        self._integers = integers
        self._known: dict[ir.Value, _Real] = {}

    def of(self, value: ir.Value, depth: int) -> _Real:
        if isinstance(value, ir.Const):
            return _rounded([value.value]) if math.isfinite(value.value) else _Real()
        if not value.type.is_float:
            return _Real(*self._integers(value), False)
        if value not in self._known:
            op = ir.made_by(value, "min", "max", "select", *_ON_REALS) if depth else None
            operands = [self.of(v, depth - 1) for v in op.args[op.name == "select" :]] if op else []
            self._known[value] = _real_result(op.name, operands) if op else _Real()
        return self._known[value]


def _real_result(name: str, operands: list[_Real]) -> _Real:
    lows, highs, nans = zip(*operands, strict=True)
    if name == "select":
        return _Real(min(lows), max(highs), any(nans))
    if name in ("min", "max"):  # They skip NaN, so only an operand that is a number bounds them.
        numbers = [each for each in operands if not each.may_be_nan]
        if name == "min":
            return _Real(min(lows), min((x.high for x in numbers), default=math.inf), not numbers)
        return _Real(max((x.low for x in numbers), default=-math.inf), max(highs), not numbers)
    if any(nans) or max(map(abs, lows + highs)) > _MAX_REAL:
        return _Real()
    if name == "sqrt" and lows[0] < 0:
        return _Real()
    if name == "div" and lows[1] < 1 / _MAX_REAL:
        return _Real()
    corners = product(*zip(lows, highs, strict=True))  # It is monotonic in each operand.
    return _rounded([_ON_REALS[name](*corner) for corner in corners])


def _rounded(numbers: list[float]) -> _Real:
    """The margin covers the rounding of a float32, which a device may use for a float64 too."""
    margin = 2.0**-20 * max(map(abs, numbers)) + 2.0**-100
    low = min(numbers) - margin
    return _Real(max(low, 0) if min(numbers) >= 0 else low, max(numbers) + margin, False)
