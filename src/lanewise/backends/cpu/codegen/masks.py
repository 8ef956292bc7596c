"""Which lanes of a gang are active. The others are masked off."""

from __future__ import annotations

from typing import NamedTuple

from lanewise.backends.cpu.llvm.assembler import (
    FALSE,
    TRUE,
    Assembler,
    Odds,
    Operand,
    Reg,
    Slot,
    constant,
    constants,
)
from lanewise.backends.cpu.target import Target


class Mask(NamedTuple):
    """The active lanes, as the bits of an i32 and, if that is at hand, as a vector of bools."""

    bits: Reg
    vector: Reg | None = None


class Masks:
    """The current mask, and the ways between a mask's two forms."""

    def __init__(self, a: Assembler, target: Target, width: int) -> None:
        self.a, self.target, self.width = a, target, width
        self.current = self.everyone = Mask(constant("i32", (1 << width) - 1))
        # Of a stored bool. Without mask registers, LLVM would pack vectors of i1 between blocks.
        self.element = "i1" if target.has_mask_registers else "i32"
        self.nobody = Mask(constant("i32", 0), constant(self.element, 0, width))

    def is_full(self) -> Reg:
        bits, all_bits = self.current.bits, self.everyone.bits
        return TRUE if bits == all_bits else self.a.compare("eq", bits, all_bits)

    def is_full_by_rule(self) -> Reg:
        """False where data decides the mask, since a blend then costs less than a branch."""
        return FALSE if self.current.vector else self.is_full()

    def is_empty(self, mask: Mask) -> Reg:
        return self.a.compare("eq", mask.bits, 0)

    def first_lanes(self, count: Reg) -> Mask:
        """`count` is an i64 of 0 or more."""
        a = self.a
        ones = a.binary("sub", a.binary("shl", 1, a.intrinsic("umin", count, self.width)), 1)
        return Mask(a.resize(ones, 32, False))

    def to_bits(self, bools: Reg) -> Reg:
        a, step = self.a, self.target.register_lanes
        if bools.lanes > step and not self.target.has_mask_registers:
            # A register at a time: LLVM would first pack them all into one, with slow shuffles.
            bools, half = a.resize(bools, 32, True), bools.lanes // 2
            low, high = (self.to_bits(a.shuffle(bools, range(n, n + half))) for n in (0, half))
            return a.binary("or", low, a.binary("shl", high, half))
        flags = bools if bools.element == "i1" else a.compare("slt", bools, 0)
        return a.resize(a.cast("bitcast", flags, f"i{bools.lanes}", 0), 32, False)

    def to_vector(self, mask: Mask) -> Reg:
        """The mask as stored bools."""
        a, width = self.a, self.width
        if mask.bits == self.everyone.bits:
            return constant(self.element, -1, width)
        if mask.vector:
            return mask.vector
        if self.element == "i1":
            return a.cast("bitcast", a.resize(mask.bits, width, False), "i1", width)
        own_bit = constants("i32", [1 << lane for lane in range(width)])
        picked = a.binary("and", a.splat(mask.bits, width), own_bit)
        return a.cast("sext", a.compare("eq", picked, own_bit), "i32")

    def to_flags(self, mask: Mask) -> Reg:
        """The mask as a vector of i1."""
        vector = self.to_vector(mask)
        return vector if vector.element == "i1" else self.a.compare("slt", vector, 0)

    def blend(self, vector: Reg, other: Operand, is_full: Reg, odds: Odds = None) -> Reg:
        """`vector`, with `other` in the lanes that are off. `is_full` says that none is."""
        a, mask = self.a, self.current
        return a.either(
            is_full, lambda: vector, lambda: a.select(self.to_flags(mask), vector, other), odds
        )

    def where(self, bools: Reg) -> Mask:
        """The active lanes in which these stored bools are true."""
        a, mask = self.a, self.current
        if mask.bits == self.everyone.bits:
            return Mask(self.to_bits(bools), bools)
        active = a.binary("and", bools, self.to_vector(mask))
        if mask.vector:
            return Mask(self.to_bits(active), active)
        return Mask(a.binary("and", self.to_bits(bools), mask.bits), active)

    # A variable has a slot for the bits, and may have one for the vector.

    def variable(self, mask: Mask, has_vector: bool) -> list[Slot]:
        return [self.a.variable(form) for form in self._forms(mask, has_vector)]

    def get(self, slots: list[Slot]) -> Mask:
        return Mask(*map(self.a.get, slots))

    def set(self, slots: list[Slot], mask: Mask) -> None:
        for slot, form in zip(slots, self._forms(mask, len(slots) == 2), strict=True):
            self.a.set(slot, form)

    def add(self, slots: list[Slot], mask: Mask) -> None:
        for slot, form in zip(slots, self._forms(mask, len(slots) == 2), strict=True):
            self.a.set(slot, self.a.binary("or", self.a.get(slot), form))

    def _forms(self, mask: Mask, has_vector: bool) -> list[Reg]:
        return [mask.bits, self.to_vector(mask)] if has_vector else [mask.bits]
