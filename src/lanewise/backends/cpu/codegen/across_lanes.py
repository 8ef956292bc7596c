"""Operations that combine a gang's lanes, or deal something out to them."""

from __future__ import annotations

from lanewise import ir
from lanewise.backends.cpu.abi import TILE_THREADS
from lanewise.backends.cpu.codegen.arithmetic import element_of
from lanewise.backends.cpu.codegen.gang import Gang
from lanewise.backends.cpu.llvm.assembler import (
    FALSE,
    Assembler,
    Reg,
    constant,
    constants,
    i64,
    mangled,
)
from lanewise.passes.analysis.narrowing import narrow_type


def running_sums(a: Assembler, amounts: Reg) -> Reg:
    """Each lane gets the sum of its own amount and of those before it."""
    sums, width = amounts, amounts.lanes
    zeros = constant(amounts.element, 0, width)
    for distance in (1 << n for n in range((width - 1).bit_length())):
        earlier = range(width - distance, 2 * width - distance)
        sums = a.binary("add", sums, a.shuffle(zeros, earlier, sums))
    return sums


def greatest(gang: Gang, op: ir.Op) -> Reg:
    a, (value,) = gang.a, op.args
    if gang.values.is_uniform(value):
        return gang.values.first(value)
    type = (value.type.bits == 64 and narrow_type(value)) or value.type
    lanes = gang.masks.blend(gang.values.vector(value, element_of(type)), type.min, FALSE)
    name = f"llvm.vector.reduce.{'s' if type.signed else 'u'}max.{mangled(lanes)}"
    return a.resize(a.call(name, lanes.element, 0, lanes), value.type.bits, type.signed)


class WaitingThreads:
    """The threads of a tile that no lane has started yet: all of them, or the listed ones."""

    def __init__(self, gang: Gang, has_list: bool) -> None:
        self.gang, self.a = gang, gang.a
        self.list = gang.a.buffer(4 * (TILE_THREADS + gang.width)) if has_list else None
        self.has_dealt = False  # Until then, the code that is emitted has its threads in order.
        self.listed = gang.a.slot("i32", 0)
        self.first = self.count = i64(0)
        self.started = gang.a.slot("i32", 0)
        self.places = gang.a.buffer(4 * gang.width)  # In the tile, of the thread in each lane.

    def start(self, first: Reg, count: Reg) -> None:
        self.first, self.count = first, self.a.resize(count, 32, False)
        self._empty()

    def _empty(self) -> None:
        for count in (self.started, self.listed):
            self.a.set(count, constant("i32", 0))

    def add_to_list(self, first_place: Reg) -> None:
        """The active lanes of a gang that starts at that place in the tile."""
        a = self.a
        assert self.list
        with a.each_bit(self.gang.masks.current.bits) as lane:
            count, place = a.get(self.listed), a.binary("add", first_place, lane)
            a.store(a.resize(place, 32, False), a.item(self.list, "i32", count))
            a.set(self.listed, a.binary("add", count, 1))

    def take_listed(self, op: ir.Op) -> Reg:
        """Lanes only leave once the list has run out, so until then all are active."""
        a, width = self.a, self.gang.width
        started, listed = a.get(self.started), a.get(self.listed)
        assert self.list
        following = a.intrinsic("umin", a.binary("add", started, width), listed)
        a.set(self.started, following)
        with a.when(a.compare("eq", started, listed)):
            self._empty()  # For the region's next pass.
        places = a.load("i32", width, a.item(self.list, "i32", started))
        a.store(places := a.value("i32", width, f"freeze {places}"), self.places)
        taken = a.splat(a.binary("sub", following, started), width)
        return self._threads(op, places, a.compare("slt", constants("i32", range(width)), taken))

    def take(self, op: ir.Op) -> Reg:
        a, masks, width = self.a, self.gang.masks, self.gang.width
        flags, started = masks.to_flags(masks.current), a.get(self.started)
        ranks = running_sums(a, a.resize(flags, 32, False))
        places = a.binary("add", ranks, a.splat(a.binary("sub", started, 1), width))
        a.set(self.started, a.binary("add", started, a.intrinsic("ctpop", masks.current.bits)))
        earlier = a.load("i32", width, self.places, volatile=True)  # Or the store would be masked.
        a.store(a.select(flags, places, earlier), self.places)
        return self._threads(op, places, a.compare("slt", places, a.splat(self.count, width)))

    def _threads(self, op: ir.Op, places: Reg, exist: Reg) -> Reg:
        self.has_dealt = True
        a, bits = self.a, 32 if narrow_type(*op.results) else 64
        first = a.splat(a.resize(self.first, bits, True), places.lanes)
        return a.select(exist, a.binary("add", a.resize(places, bits, True), first), -1)

    def place_in_tile(self, lane: Reg) -> Reg:
        """For the report of a failed check. After an interruption, `lane` is junk."""
        a = self.a
        lane = a.binary("and", lane, self.gang.width - 1)
        return a.resize(a.load("i32", 0, a.item(self.places, "i32", lane)), 64, True)
