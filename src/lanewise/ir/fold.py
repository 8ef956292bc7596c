"""Evaluates operations on constants, exactly as a device would."""

from __future__ import annotations

import math
import operator
import struct
from collections.abc import Callable, Sequence
from typing import Any

from lanewise.ir.nodes import Const, Value, const
from lanewise.ir.types import BOOL, CONSTANT, F32, F64, UNSIGNED, Type

_ANY_TYPE: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "abs": abs,
    "eq": operator.eq,
    "ne": operator.ne,
    "lt": operator.lt,
    "le": operator.le,
}
_INTEGER: dict[str, Callable[..., Any]] = {
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "min": min,
    "max": max,
    "floordiv": lambda a, b: a // b if b else 0,
    "mod": lambda a, b: a % b if b else 0,
    "wrap": lambda index, extent: index + extent if index < 0 else index,
    "in_bounds": lambda index, extent: 0 <= index < extent,
}
_MAX_FUSED = 1e150  # Such numbers have a finite product.
_ROUNDINGS: dict[str, Callable[[float], int]] = {
    "floor": math.floor,
    "ceil": math.ceil,
    "trunc": math.trunc,
    "rint": round,
}


def fold(name: str, args: Sequence[Const], result: Type) -> Const | None:
    """The operation's value, or None if it is left to the device."""
    source = args[0].type
    values = [arg.value for arg in args]
    if source.is_pointer or result.is_pointer:
        return None
    if name == "cast":
        return _cast(values[0], source, result)
    if name == "bitcast":
        return _bitcast(values[0], source, result)
    # One operation in doubles, rounded again to float32, is correctly rounded.
    if name in _ANY_TYPE:
        return const(result, _ANY_TYPE[name](*values))
    if source.is_float:
        value = _fused(values, result) if name == "fma" else _float(name, values)
        return None if value is None else const(result, value)
    if name == "not":
        return const(result, not values[0] if result is BOOL else ~values[0])
    if name in ("shl", "shr"):
        count = values[1] if 0 <= values[1] < source.bits else source.bits
        return const(result, values[0] << count if name == "shl" else values[0] >> count)
    return const(result, _INTEGER[name](*values)) if name in _INTEGER else None


def fold_load(pointer: Value, offset: Value, type: Type) -> Const | None:
    """An item of a constant array."""
    declaration = pointer.op
    if pointer.type is not CONSTANT or not declaration or declaration.name != "allocate":
        return None
    data = declaration.memory.data
    if not isinstance(offset, Const) or not 0 <= offset.value <= len(data) - type.size:
        return None
    bits = int.from_bytes(data[offset.value : offset.value + type.size], "little")
    return _bitcast(bits, UNSIGNED[type.bits], type) if type.is_float or type.is_integer else None


def _float(name: str, values: list[float]) -> float | None:
    first = values[0]
    if name == "div" and values[1]:
        return first / values[1]
    if name == "copysign" and not any(map(math.isnan, values)):
        return math.copysign(first, values[1])
    if name == "sqrt" and first >= 0:
        return math.sqrt(first)
    if name == "log2" and math.frexp(first)[0] == 0.5:  # Of a power of two, so it is exact.
        return math.frexp(first)[1] - 1
    if name in _ROUNDINGS and math.isfinite(first):
        return math.copysign(_ROUNDINGS[name](first), first)
    return None


def _fused(values: list[float], type: Type) -> float | None:
    if not all(abs(value) < _MAX_FUSED for value in values):
        return None
    (x, x_unit), (y, y_unit), (z, z_unit) = (value.as_integer_ratio() for value in values)
    numerator, denominator = x * y * z_unit + z * x_unit * y_unit, x_unit * y_unit * z_unit
    if not numerator:
        return values[0] * values[1] + values[2]  # With the right sign.
    nearest = numerator / denominator
    found, found_unit = nearest.as_integer_ratio()
    missing = numerator * found_unit - found * denominator
    is_even = not struct.pack("<d", nearest)[0] & 1
    if type is F32 and missing and is_even:  # An odd double is rounded again without harm.
        return math.nextafter(nearest, math.inf if missing > 0 else -math.inf)
    return nearest


def _cast(value: Any, source: Type, result: Type) -> Const | None:
    if source.is_float and result.is_integer:
        return const(result, 0 if math.isnan(value) else max(result.min, min(result.max, value)))
    if source.is_integer and result is F32 and abs(value) > 2**53:
        return None  # By way of a double it would be rounded twice.
    return const(result, float(value) if result.is_float else value)


def _bitcast(value: Any, source: Type, result: Type) -> Const | None:
    if source.is_float:
        raw = struct.pack("<d" if source is F64 else "<f", value)
        return const(result, int.from_bytes(raw, "little"))
    if not result.is_float:
        return const(result, value)
    raw = (value % (1 << source.bits)).to_bytes(source.size, "little")
    (number,) = struct.unpack("<d" if result is F64 else "<f", raw)
    return None if math.isnan(number) else const(result, number)  # Python may alter a NaN's bits.
