"""`floordiv` and `mod`. No vector unit divides integers, and scalar units do it slowly.

A constant or uniform divisor becomes a multiplication by its reciprocal, which is made where the
divisor is defined. Other lanes divide as floats, in pieces that are small enough to be exact.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from lanewise import ir
from lanewise.backends.cpu.codegen.arithmetic.lanes import high_halves, in_a_loop, in_all_lanes
from lanewise.backends.cpu.llvm.assembler import FALSE, Assembler, Reg, constant, i64, mangled
from lanewise.ir import Range

_LOW_HALF = ir.U32.max
_MAX_COPIES = 2  # Of the long code for lanes of 64 bits. Further divisions call a shared function.
_FLOAT_BITS, _DOUBLE_BITS = 23, 52  # Numbers of so many bits have a quotient whose floor is right.
_TWO_TO_52 = 0x433 << 52  # As the bits of a double.


class Reciprocal(NamedTuple):
    """Of a divisor's magnitude, or of 1 if that is 0. Both are i64 scalars."""

    divisor: Reg
    scaled: Reg  # (2**64 - 1) // divisor


def reciprocal_of(a: Assembler, y: Reg, type: ir.Type) -> Reciprocal:
    wide = a.resize(y, 64, type.signed)
    divisor = a.intrinsic("umax", a.intrinsic("abs", wide, FALSE) if type.signed else wide, 1)
    scaled = a.variable(a.binary("udiv", ir.U64.max, divisor))
    # Volatile, or LLVM may divide again in 128 bits, by a call that nothing defines.
    return Reciprocal(divisor, a.load(*scaled, volatile=True))


def divide(
    a: Assembler,
    name: str,
    args: Sequence[Reg],
    ranges: Sequence[Range],
    reciprocal: Reciprocal | None,
) -> Reg:
    (x, y), is_short = args, all(-_LOW_HALF <= low <= high <= _LOW_HALF for low, high in ranges)
    if not x.lanes or x.bits < 64 or is_short:
        return _divide_magnitudes(a, name, args, ranges, reciprocal)
    a.module.long_divisions += 1
    if a.module.long_divisions <= _MAX_COPIES or ranges[1][0] == ranges[1][1]:
        return _divide_long(a, name, args, ranges, reciprocal)
    whole = ir.U64 if max(ranges[0][1], ranges[1][1]) > ir.I64.max else ir.I64
    loose = [(min(low, 0) and whole.min, whole.max) for low, _ in ranges]

    def build(callee: Assembler, x: Reg, y: Reg, *inverse: Reg) -> Reg:
        return _divide_long(callee, name, (x, y), loose, Reciprocal(*inverse) if inverse else None)

    return a.share((name, *loose), build, x, y, *(reciprocal or ()))


def _divide_long(
    a: Assembler,
    name: str,
    args: Sequence[Reg],
    ranges: Sequence[Range],
    reciprocal: Reciprocal | None,
) -> Reg:
    (x, y), ((x_low, x_high), (y_low, y_high)) = args, ranges
    in_general = partial(_divide_magnitudes, a, name, args, ranges, reciprocal)
    if reciprocal or y_low == y_high:
        return in_general()
    in_doubles = partial(_divide_doubles, a, name, x, y, y_low <= 0)
    if min(x_low, y_low) >= 0 and not max(x_high, y_high) >> _DOUBLE_BITS:
        return in_doubles()
    high_bits = a.binary("lshr", a.binary("or", x, y), _DOUBLE_BITS)
    either = a.call(f"llvm.vector.reduce.or.{mangled(x)}", "i64", 0, high_bits)
    return a.either(a.compare("eq", either, 0), in_doubles, in_general, "likely")


def _divide_doubles(a: Assembler, name: str, x: Reg, y: Reg, may_be_zero: bool) -> Reg:
    numerator, divisor = _as_double(a, x), _as_double(a, y)
    result = a.intrinsic("floor", a.binary("fdiv", numerator, divisor))
    if name == "mod":
        result = a.binary("fsub", numerator, a.binary("fmul", result, divisor))
    whole = _as_integer(a, result)
    return a.select(a.compare("eq", y, 0), 0, whole) if may_be_zero else whole


def _divide_magnitudes(
    a: Assembler,
    name: str,
    args: Sequence[Reg],
    ranges: Sequence[Range],
    reciprocal: Reciprocal | None,
) -> Reg:
    """It mends the result for a negative divisor afterwards."""
    (x, y), ((x_low, x_high), (y_low, y_high)) = args, ranges
    may_be_zero = y_low <= 0 <= y_high
    # All ones where x is negative, since floor(x / d) is ~(~x / d) there.
    flip = a.binary("ashr", x, x.bits - 1) if x_low < 0 else None
    magnitudes = _Magnitudes(a, max(x_high, ~x_low), max(y_high, -y_low, 1))
    bits = magnitudes.lane_bits if x.lanes else x.bits
    numerator = a.resize(a.binary("xor", x, flip) if flip else x, bits, False)
    if y_low == y_high != 0:
        divisor = _like(a, i64(abs(y_low)), numerator)
        quotient, rest = magnitudes.by_constant(numerator, divisor, abs(y_low))
    elif reciprocal:
        divisor = _like(a, reciprocal.divisor, numerator)
        quotient, rest = magnitudes.by_reciprocal(numerator, divisor, reciprocal.scaled)
    else:
        divisor = a.resize(a.intrinsic("abs", y, FALSE) if y_low < 0 else y, bits, False)
        divisor = a.intrinsic("umax", divisor, 1)
        quotient, rest = magnitudes.by_any(numerator, divisor)
    if flip:
        ones = a.resize(flip, bits, True)
        rest = a.binary("add", a.binary("xor", rest, ones), a.binary("and", divisor, ones))
    if name == "mod":
        if y_low >= 0:
            return a.resize(rest, x.bits, False)
        rest = rest if magnitudes.most_divisor <= 2**31 else a.resize(rest, x.bits, False)
        below_zero = a.resize(a.intrinsic("smin", y, 0), rest.bits, True)
        rest = a.select(a.compare("eq", rest, 0), rest, a.binary("add", rest, below_zero))
        return a.resize(rest, x.bits, True)
    quotient = a.resize(quotient, x.bits, False)
    quotient = a.binary("xor", quotient, flip) if flip else quotient
    if y_low < 0:
        is_exact = a.compare("eq", rest, 0)
        negated = a.select(is_exact, a.binary("sub", 0, quotient), a.invert(quotient))
        quotient = a.select(a.compare("slt", y, 0), negated, quotient)
    return a.select(a.compare("eq", y, 0), 0, quotient) if may_be_zero else quotient


def _like(a: Assembler, scalar: Reg, model: Reg) -> Reg:
    if scalar.text[0] == "%":
        scalar = a.resize(scalar, model.bits, False)
    else:
        scalar = constant(model.element, int(scalar.text))
    return a.splat(scalar, model.lanes) if model.lanes else scalar


class _Magnitudes:
    """Gives the quotient and the remainder of unsigned numbers. The divisor is not 0."""

    def __init__(self, a: Assembler, most: int, most_divisor: int) -> None:
        self.a, self.most, self.most_divisor = a, most, most_divisor
        self.largest = max(most, most_divisor)
        self.lane_bits = 32 if self.largest <= _LOW_HALF else 64

    def with_rest(self, x: Reg, y: Reg, quotient: Reg) -> tuple[Reg, Reg]:
        a = self.a
        if x.lanes and x.bits == 64 and self.most_divisor <= _LOW_HALF:
            y = a.binary("and", y, _LOW_HALF)  # LLVM then multiplies in fewer pieces.
        return quotient, a.binary("sub", x, a.binary("mul", quotient, y))

    def by_constant(self, x: Reg, y: Reg, number: int) -> tuple[Reg, Reg]:
        if x.lanes and x.bits == 64:  # LLVM would take the lanes apart.
            return self.by_reciprocal(x, y, i64(ir.U64.max // number))
        return self.with_rest(x, y, self.a.binary("udiv", x, y))

    def by_reciprocal(self, x: Reg, y: Reg, scaled: Reg) -> tuple[Reg, Reg]:
        """The product's high half is the quotient, or one less."""
        a = self.a
        if x.lanes:
            estimate = (_high_half_32 if x.bits == 32 else _high_half_64)(a, x, scaled)
        else:
            # With x + 1 in place of a small x, it is the quotient itself.
            is_exact = self.largest <= _LOW_HALF
            wide = a.binary("add", a.resize(x, 64, False), int(is_exact))
            product = a.binary("mul", a.resize(wide, 128, False), a.resize(scaled, 128, False))
            estimate = a.resize(a.binary("lshr", product, 64), x.bits, False)
            if is_exact:
                return self.with_rest(x, y, estimate)
        _, rest = self.with_rest(x, y, estimate)
        # Before AVX-512 only signed lanes compare in one instruction.
        is_right = a.compare("slt" if self.most_divisor <= 1 << x.bits - 2 else "ult", rest, y)
        less = a.binary("sub", rest, y)
        rest = a.intrinsic("umin", rest, less) if x.bits == 32 else a.select(is_right, rest, less)
        return a.select(is_right, estimate, a.binary("add", estimate, 1)), rest

    def by_any(self, x: Reg, y: Reg) -> tuple[Reg, Reg]:
        a = self.a
        if not x.lanes:
            return a.binary("udiv", x, y), a.binary("urem", x, y)
        if x.bits == 32:
            element = "double" if self.largest >> _FLOAT_BITS else "float"
            sign = "s" if self.largest <= ir.I32.max else "u"  # Signed lanes convert faster.
            ratio = a.binary("fdiv", *(a.cast(f"{sign}itofp", v, element) for v in (x, y)))
            return self.with_rest(x, y, a.cast(f"fpto{sign}i", ratio, "i32"))
        return self.with_rest(x, y, self.of_large(x, y))

    def of_large(self, x: Reg, y: Reg) -> Reg:
        a, low_bits = self.a, _DOUBLE_BITS - 32

        def long_division() -> Reg:
            high, low = a.binary("lshr", x, low_bits), a.binary("and", x, (1 << low_bits) - 1)
            first, rest = self.with_rest(high, y, _quotient_of_doubles(a, high, y))
            second = _quotient_of_doubles(
                a, a.binary("or", a.binary("shl", rest, low_bits), low), y
            )
            return a.binary("or", a.binary("shl", first, low_bits), second)

        if self.most_divisor <= _LOW_HALF:
            return long_division()
        is_short = in_all_lanes(a, a.compare("ule", y, _LOW_HALF))
        return a.either(
            is_short, long_division, lambda: in_a_loop(a, partial(a.binary, "udiv"), x, y)
        )


def _as_double(a: Assembler, x: Reg) -> Reg:
    """Below 2**52, an integer is the low bits of the double that is 2**52 more."""
    return a.binary("fsub", a.cast("bitcast", a.binary("or", x, _TWO_TO_52), "double"), 2.0**52)


def _as_integer(a: Assembler, x: Reg) -> Reg:
    return a.binary("xor", a.cast("bitcast", a.binary("fadd", x, 2.0**52), "i64"), _TWO_TO_52)


def _quotient_of_doubles(a: Assembler, x: Reg, y: Reg) -> Reg:
    return _as_integer(
        a, a.intrinsic("floor", a.binary("fdiv", _as_double(a, x), _as_double(a, y)))
    )


def _halves(a: Assembler, x: Reg) -> tuple[Reg, Reg]:
    return a.binary("and", x, _LOW_HALF), a.binary("lshr", x, 32)


def _high_half_32(a: Assembler, x: Reg, scaled: Reg) -> Reg:
    """Of the product with the high half of `scaled`."""
    return high_halves(a, x, a.splat(a.resize(a.binary("lshr", scaled, 32), 32, False), x.lanes))


def _high_half_64(a: Assembler, x: Reg, scaled: Reg) -> Reg:
    add, times = partial(a.binary, "add"), partial(a.binary, "mul")
    (x_low, x_high), (low, high) = _halves(a, x), _halves(a, a.splat(scaled, x.lanes))
    middle, carry = _halves(a, add(times(x_high, low), a.binary("lshr", times(x_low, low), 32)))
    more = a.binary("lshr", add(times(x_low, high), middle), 32)
    return add(add(times(x_high, high), carry), more)
