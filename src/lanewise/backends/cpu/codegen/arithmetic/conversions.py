"""Casts. Before AVX-512, x86 converts only 32-bit lanes at once, so wider ones go by their bits."""

from __future__ import annotations

from lanewise import ir
from lanewise.backends.cpu.codegen.arithmetic.lanes import element_of, in_a_loop, in_all_lanes
from lanewise.backends.cpu.llvm.assembler import Assembler, Reg, constant, mangled
from lanewise.ir import Range
from lanewise.passes.analysis.intervals import fits

# An integer of less than 52 bits is the low bits of the double that is this much more.
_ROUNDER, _ROUNDER_BITS, _ROUNDER_REACH = 1.5 * 2.0**52, 0x4338 << 48, 1 << 51
_TWO_TO_52, _TWO_TO_84 = 0x433 << 52, 0x453 << 52  # As the bits of doubles.
_REGISTER_BITS = 256
_EXACT_IN_DOUBLE, _LOST_BITS = 1 << 53, (1 << 11) - 1


def convert(
    a: Assembler, x: Reg, source: ir.Type, result: ir.Type, bounds: Range, has_wide: bool
) -> Reg:
    """`has_wide` says that the processor converts lanes of 64-bit integers."""
    element = element_of(result)
    if source.is_pointer:
        return x if result.is_pointer else a.cast("ptrtoint", x, element)
    if result.is_pointer:
        return a.cast("inttoptr", a.resize(x, 64, source.signed), element)
    if source.is_float and result.is_float:
        return a.cast("fpext" if result is ir.F64 else "fptrunc", x, element)
    if source.is_float:
        return _float_to_integer(a, x, result)
    if not result.is_float:
        return a.resize(x, result.bits, source.signed)
    if fits(bounds, ir.I32):
        return a.cast("sitofp", a.resize(x, 32, source.signed), element)
    if not x.lanes or x.bits < 64 or has_wide:
        return a.cast("sitofp" if source.signed else "uitofp", x, element)
    magnitude = max(bounds[1], -bounds[0])
    if result is ir.F32 and magnitude > _EXACT_IN_DOUBLE:
        x = _rounded_to_odd(a, x, source.signed)
    double = _small_to_double(a, x) if magnitude < _ROUNDER_REACH else _to_double(a, x, bounds)
    return a.cast("fptrunc", double, element)


def _small_to_double(a: Assembler, x: Reg) -> Reg:
    return a.binary(
        "fsub", a.cast("bitcast", a.binary("add", x, _ROUNDER_BITS), "double"), _ROUNDER
    )


def _to_double(a: Assembler, x: Reg, bounds: Range) -> Reg:
    """Each half becomes a double exactly, so only their sum is rounded."""
    bias = 1 << 31 if bounds[0] < 0 else 0  # It makes the high half a natural number.
    low = a.binary("or", a.binary("and", x, ir.U32.max), _TWO_TO_52)
    high = a.binary("xor", a.binary("lshr", x, 32), _TWO_TO_84 | bias)
    excess = 2.0**84 + bias * 2.0**32 + 2.0**52
    rest = a.binary("fsub", a.cast("bitcast", high, "double"), excess)
    return a.binary("fadd", rest, a.cast("bitcast", low, "double"))


def _rounded_to_odd(a: Assembler, x: Reg, is_signed: bool) -> Reg:
    """A number that a double holds, and that rounds to the same float32."""
    sticky = a.binary("add", a.binary("and", x, _LOST_BITS), _LOST_BITS)
    shortened = a.binary("and", a.binary("or", x, sticky), ~_LOST_BITS)
    natural = a.binary("add", x, _EXACT_IN_DOUBLE) if is_signed else x
    is_short = a.compare("eq", a.binary("lshr", natural, 53 + is_signed), 0)
    return a.select(is_short, x, shortened)


def _all_within(a: Assembler, x: Reg, reach: int) -> Reg:
    """Magnitudes have the order of their bits, with NaN last. Registers are joined first."""
    magnitude = a.cast("bitcast", a.intrinsic("fabs", x), f"i{x.bits}")
    limit = a.cast("bitcast", constant(x.element, reach, x.lanes), magnitude.element)
    excess = a.binary("sub", magnitude, limit)
    while excess.lanes * excess.bits > _REGISTER_BITS:
        half = excess.lanes // 2
        excess = a.binary("and", *(a.shuffle(excess, range(n, n + half)) for n in (0, half)))
    return in_all_lanes(a, a.compare("slt", excess, 0))


def _float_to_integer(a: Assembler, x: Reg, result: ir.Type) -> Reg:
    element = element_of(result)

    def saturate(item: Reg) -> Reg:
        name = f"llvm.fpto{'s' if result.signed else 'u'}i.sat.{element}.{mangled(item)}"
        return a.call(name, element, 0, item)

    def in_32_bits() -> Reg:
        return a.resize(a.cast("fptosi", x, "i32"), result.bits, True)

    def by_its_bits() -> Reg:
        shifted = a.binary("fadd", a.intrinsic("trunc", a.cast("fpext", x, "double")), _ROUNDER)
        whole = a.binary("sub", a.cast("bitcast", shifted, "i64"), _ROUNDER_BITS)
        return a.resize(whole, result.bits, True)

    if not x.lanes:
        return saturate(x)
    if result.bits <= 16:  # A clamp costs less than a test, and pixels often do saturate.
        number = a.select(a.compare("ord", x, x), x, 0) if result.signed else x
        above = a.select(a.compare("ogt", number, result.min), number, result.min)
        clamped = a.select(a.compare("olt", above, result.max), above, result.max)
        return a.resize(a.cast("fptosi", clamped, "i32"), result.bits, True)
    is_wide = result.max > ir.I32.max
    reach = _ROUNDER_REACH if is_wide else 1 << 31
    if result.signed:
        is_small = _all_within(a, x, reach)
    else:
        stop = min(result.max + 1, reach)
        is_small = in_all_lanes(a, a.all(a.compare("oge", x, 0), a.compare("olt", x, stop)))
    quickly = by_its_bits if is_wide else in_32_bits
    return a.either(is_small, quickly, lambda: in_a_loop(a, saturate, x), "likely")
