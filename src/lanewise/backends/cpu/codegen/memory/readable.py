"""Tests that a load wider than what the threads asked for stays in memory that exists.

Memory is mapped by pages, so all of a page that holds a byte of an array may be read.
"""

from __future__ import annotations

from lanewise import ir
from lanewise.backends.cpu.codegen.gang import Gang
from lanewise.backends.cpu.llvm.assembler import TRUE, Reg, i64
from lanewise.backends.cpu.planning.memory.patterns import SCRATCH_PADDING

_PAGE = 4096


def in_all_lanes(gang: Gang, flags: Reg) -> Reg:
    """Whether they are true in all active lanes."""
    a, masks = gang.a, gang.masks
    return a.compare("eq", a.binary("and", masks.to_bits(a.invert(flags)), masks.current.bits), 0)


class Readable:
    """Offsets are in bytes from an array's pointer."""

    def __init__(self, gang: Gang) -> None:
        self.gang, self.a, self.masks, self.values = gang, gang.a, gang.masks, gang.values
        self._bounds: dict[ir.Value, tuple[Reg, Reg]] = {}  # The least offset, and the end.

    def measure(self, pointer: ir.Value) -> None:
        """Finds the pages of an argument. It must come before all loads from that."""
        if not isinstance(pointer, ir.Parameter) or not pointer.extents or pointer in self._bounds:
            return
        a, first = self.a, self.values.first
        low = high = base = self._base(pointer)
        for extent, stride in zip(pointer.extents, pointer.strides, strict=True):
            reach = a.binary("mul", a.binary("sub", first(extent), 1), first(stride))
            low = a.binary("add", low, a.intrinsic("smin", reach, 0))
            high = a.binary("add", high, a.intrinsic("smax", reach, 0))
        pages = a.binary("and", low, -_PAGE), a.binary("add", a.binary("or", high, _PAGE - 1), 1)
        self._bounds[pointer] = a.binary("sub", pages[0], base), a.binary("sub", pages[1], base)

    def _base(self, pointer: ir.Value) -> Reg:
        return self.a.cast("ptrtoint", self.values.first(pointer), "i64")

    def between(
        self, pointer: ir.Value, least: Reg, reach: Reg | int, before: int, after: int
    ) -> Reg:
        """The lanes' offsets run from `least` to `reach` past it, and the active ones are valid.

        Whether all bytes exist from `before` the first of them until `after` the last.
        """
        a = self.a
        is_short = isinstance(reach, int) and reach + max(before, after) <= SCRATCH_PADDING
        if pointer.type is ir.SHARED and is_short:
            return TRUE
        most = a.binary("add", least, reach)
        if pointer in self._bounds:
            low, end = self._bounds[pointer]
            starts_inside = a.compare("sge", least, a.binary("add", low, before))
            ends_inside = a.compare("sle", most, a.binary("sub", end, after))
            return a.all(starts_inside, ends_inside, a.compare("sle", least, most))
        first, last = (a.binary("add", self._base(pointer), end) for end in (least, most))
        in_pages = self._in_one_page(first, before, 1), self._in_one_page(last, 0, after)
        return a.all(self.masks.is_full(), *in_pages)

    def around(self, pointer: ir.Value, offsets: Reg, before: int, after: int) -> Reg:
        """Whether all exists from `before` each active lane's valid offset until `after` it."""
        a = self.a
        if pointer.type is ir.SHARED:
            return TRUE

        def spread(offset: Reg) -> Reg:
            return a.splat(a.resize(offset, offsets.bits, True), offsets.lanes)

        if pointer in self._bounds:
            low, end = self._bounds[pointer]
            least, most = a.binary("add", low, before), a.binary("sub", end, after)
            if offsets.bits == 32:
                least = a.intrinsic("smax", least, ir.I32.min)
                most = a.intrinsic("smin", most, ir.I32.max)
            distances = a.binary("sub", offsets, spread(least))
            inside = a.compare("ule", distances, spread(a.binary("sub", most, least)))
        else:
            addresses = a.binary("add", offsets, spread(self._base(pointer)))
            inside = self._in_one_page(addresses, before, after)
        return in_all_lanes(self.gang, inside)

    def spare_offset(self, pointer: ir.Value) -> Reg:
        """Where a lane that is off may read 64 bytes. As some lane is on, the array has items."""
        if pointer.type is ir.SHARED:
            return i64(0)
        return self.a.binary("sub", 0, self.a.binary("and", self._base(pointer), 63))

    def _in_one_page(self, address: Reg, before: int, after: int) -> Reg:
        a = self.a
        place = a.binary("and", a.binary("sub", address, before), _PAGE - 1)
        return a.compare("ule", place, _PAGE - before - after)
