"""The range of an integer operation's result, given the ranges of its operands."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise import ir
from lanewise.ir import Range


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
