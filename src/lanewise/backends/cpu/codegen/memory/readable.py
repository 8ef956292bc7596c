"""Tests that a load wider than what the threads asked for stays in memory that exists.

Memory is mapped by pages, so all of a page that holds a byte of an array may be read.
"""

from __future__ import annotations

from lanewise import ir
from lanewise.backends.cpu.codegen.gang import Gang
from lanewise.backends.cpu.codegen.values import Affine
from lanewise.backends.cpu.llvm.assembler import FALSE, TRUE, Reg, i64
from lanewise.backends.cpu.planning.memory.patterns import SCRATCH_PADDING
from lanewise.passes.analysis.uniformity import MAX_STRIDE

_PAGE = 4096
_LINE = 64  # Constant arrays are aligned to it.


def in_active_lanes(gang: Gang, flags: Reg) -> Reg:
    """Whether they are true in all of them."""
    a, masks = gang.a, gang.masks
    return a.compare("eq", a.binary("and", masks.to_bits(a.invert(flags)), masks.current.bits), 0)


class Readable:
    """Offsets are in bytes from an array's pointer. Those of the active lanes are valid."""

    def __init__(self, gang: Gang) -> None:
        self.gang, self.a, self.masks, self.values = gang, gang.a, gang.masks, gang.values
        self._measured: dict[ir.Value, tuple[Reg, Reg]] = {}

    def measure(self, pointer: ir.Value) -> None:
        """Finds the pages of an argument. It must come before all loads from that."""
        if not isinstance(pointer, ir.Parameter) or not pointer.extents or self._bounds(pointer):
            return
        a, first = self.a, self.values.first
        low = high = base = self._base(pointer)
        for extent, stride in zip(pointer.extents, pointer.strides, strict=True):
            reach = a.binary("mul", a.binary("sub", first(extent), 1), first(stride))
            low = a.binary("add", low, a.intrinsic("smin", reach, 0))
            high = a.binary("add", high, a.intrinsic("smax", reach, 0))
        pages = a.binary("and", low, -_PAGE), a.binary("add", a.binary("or", high, _PAGE - 1), 1)
        self._measured[pointer] = a.binary("sub", pages[0], base), a.binary("sub", pages[1], base)

    def _bounds(self, pointer: ir.Value) -> tuple[Reg, Reg] | None:
        """The least offset that may be read, and the end."""
        if pointer.type is ir.CONSTANT and (declaration := ir.made_by(pointer, "allocate")):
            return i64(0), i64(-(-len(declaration.memory.data) // _LINE) * _LINE)
        return self._measured.get(pointer)

    def _base(self, pointer: ir.Value) -> Reg:
        return self.a.cast("ptrtoint", self.values.first(pointer), "i64")

    def window(self, pointer: ir.Value, start: Reg, length: Reg | int) -> Reg:
        """Whether these bytes exist, among which an active lane's element lies."""
        a = self.a
        if pointer.type is ir.SHARED and isinstance(length, int) and length <= SCRATCH_PADDING:
            return TRUE
        if bounds := self._bounds(pointer):
            last_start = a.binary("sub", bounds[1], length)
            return a.all(a.compare("sge", start, bounds[0]), a.compare("sle", start, last_start))
        place = a.binary("and", a.binary("add", self._base(pointer), start), _PAGE - 1)
        return a.compare("ule", a.binary("add", place, length), _PAGE)

    def between(
        self, pointer: ir.Value, least: Reg, reach: Reg | int, before: int, after: int
    ) -> Reg:
        """The lanes' offsets run from `least` to `reach` past it.

        Whether all bytes exist from `before` the first of them until `after` the last.
        """
        a, margin = self.a, before + after
        length = reach + margin if isinstance(reach, int) else a.binary("add", reach, margin)
        exists = self.window(pointer, a.binary("sub", least, before), length)
        if exists == TRUE or self._bounds(pointer):
            return exists
        first = a.binary("add", self._base(pointer), least)
        last = a.binary("add", first, reach)
        in_pages = self._in_one_page(first, before, 1), self._in_one_page(last, 0, after)
        return a.any(a.all(self.masks.is_full(), *in_pages), exists)

    def along(self, pointer: ir.Value, offsets: Affine, before: int, after: int) -> Reg:
        """Whether all exists from `before` each lane's offset until `after` it, off or on."""
        a, (first, stride, valid), last_lane = self.a, offsets, self.gang.width - 1
        if isinstance(stride, int):
            reach: Reg | int = abs(stride) * last_lane
            least = a.binary("add", first, min(stride * last_lane, 0))
        else:
            reach = a.binary("mul", a.intrinsic("abs", stride, FALSE), last_lane)
            back = a.binary("mul", a.intrinsic("smin", stride, 0), last_lane)
            least = a.binary("add", first, back)
            is_modest = a.compare("ult", a.binary("add", stride, MAX_STRIDE), 2 * MAX_STRIDE)
            valid = a.all(valid, is_modest)
        return a.all(valid, self.between(pointer, least, reach, before, after))

    def around(self, pointer: ir.Value, offsets: Reg, before: int, after: int) -> Reg:
        """Whether all exists from `before` each active lane's offset until `after` it."""
        a = self.a
        if pointer.type is ir.SHARED:
            return TRUE

        def spread(offset: Reg) -> Reg:
            return a.splat(a.resize(offset, offsets.bits, True), offsets.lanes)

        if bounds := self._bounds(pointer):
            least, most = a.binary("add", bounds[0], before), a.binary("sub", bounds[1], after)
            if offsets.bits == 32:
                least = a.intrinsic("smax", least, ir.I32.min)
                most = a.intrinsic("smin", most, ir.I32.max)
            distances = a.binary("sub", offsets, spread(least))
            inside = a.compare("ule", distances, spread(a.binary("sub", most, least)))
        else:
            addresses = a.binary("add", offsets, spread(self._base(pointer)))
            inside = self._in_one_page(addresses, before, after)
        return in_active_lanes(self.gang, inside)

    def spare_offset(self, pointer: ir.Value) -> Reg:
        """Where a lane that is off may read a line. As some lane is on, the array has items."""
        if pointer.type in (ir.SHARED, ir.CONSTANT):
            return i64(0)
        return self.a.binary("sub", 0, self.a.binary("and", self._base(pointer), _LINE - 1))

    def _in_one_page(self, address: Reg, before: int, after: int) -> Reg:
        a = self.a
        place = a.binary("and", a.binary("sub", address, before), _PAGE - 1)
        return a.compare("ule", place, _PAGE - before - after)
