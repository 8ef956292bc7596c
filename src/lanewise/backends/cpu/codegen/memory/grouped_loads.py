"""Loads all the members of a group at once, at the place of the first.

The others have not passed their bounds checks by then. So the wide load tests that its memory
exists, and each member that it lay where it was thought to. One that fails loads for itself.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from lanewise.backends.cpu.codegen.memory.accesses import Access
from lanewise.backends.cpu.codegen.memory.readable import Readable, in_active_lanes
from lanewise.backends.cpu.llvm.assembler import FALSE, TRUE, Reg, i64
from lanewise.backends.cpu.llvm.shuffles import joined, transposed
from lanewise.backends.cpu.planning.memory.patterns import CHUNK_BYTES, Group, Member, Pattern

_FLOATS = {4: "float", 8: "double"}


def lies_in_place(leader: Access, group: Group, access: Access, member: Member) -> Reg:
    """Whether a member is as far from the first as the group has it, in all active lanes."""
    a, distance = access.a, member.position - group.members[0].position
    if access.plan.permutation:
        expected = a.binary("add", access.values.first(leader.offset), distance)
        is_there = a.compare("eq", access.values.first(access.offset), expected)
        return a.all(access.is_regular(), TRUE if member.is_sure else is_there)
    if member.is_sure:
        return TRUE
    if access.plan.pattern is Pattern.GATHER:
        expected = a.binary("add", leader.offsets(), distance)
        return in_active_lanes(access.gang, a.compare("eq", access.offsets(), expected))
    first, own = leader.affine(), access.affine()
    tests = [own.valid, a.compare("eq", own.first, a.binary("add", first.first, distance))]
    if own.stride != first.stride:
        tests.append(a.compare("eq", own.stride, first.stride))
    return a.all(*tests)


def _ensured(access: Access, condition: Reg) -> Reg:
    """A gang that can start again does so if the condition fails, and needs no second path here."""
    gang = access.gang
    has_edges = access.plan.offsets and access.is_regular() != TRUE  # Then it would often fail.
    if condition == TRUE or access.op not in gang.repeatable or has_edges:
        return condition
    gang.a.jump_if(gang.a.invert(condition), gang.retry, "unlikely")
    return TRUE


class GroupedLoads:
    def __init__(self, leader: Access, group: Group, readable: Readable, is_large: Reg) -> None:
        self.leader, self.group, self.readable = leader, group, readable
        self.gang, self.a, self.width = leader.gang, leader.a, leader.gang.width
        self.pointer, self.size = leader.values.first(leader.pointer), leader.size
        self.before = group.members[0].position  # The bytes below the leader's offset.
        self.chunk = max(1 << (group.span - 1).bit_length(), 4)  # What each lane loads.
        if group.span > CHUNK_BYTES:
            self.chunk = group.span + -group.span % CHUNK_BYTES
        a, is_gather = self.a, leader.plan.pattern is Pattern.GATHER
        self.is_loaded, load = self._gathered() if is_gather else self._strided(is_large)
        self.is_loaded = _ensured(leader, self.is_loaded)
        blank = Reg(leader.element, self.width, "poison")
        slots = {member.position: a.variable(blank) for member in group.members}
        with a.when(self.is_loaded, "likely"), leader.values.scope():
            pick = load()
            for position, slot in slots.items():
                a.set(slot, a.cast("bitcast", pick(position), leader.element))
        self._vectors = {position: a.get(slot) for position, slot in slots.items()}

    def take(self, access: Access) -> Reg:
        member = next(each for each in self.group.members if each.op is access.op)
        holds = self.a.all(self.is_loaded, lies_in_place(self.leader, self.group, access, member))
        holds = _ensured(access, holds)
        vector = self.a.cast("bitcast", self._vectors[member.position], access.element)
        return access.values.choose(holds, lambda: vector, access.load_rarely, "likely")

    # Each way gives a test, and what then loads. That gives what picks the member at a position.

    def _strided(self, is_large: Reg) -> tuple[Reg, Callable[[], Callable[[int], Reg]]]:
        a, leader, step = self.a, self.leader, self.group.step
        first, stride, _ = offsets = leader.affine()
        after = (abs(step) * self.size or self.chunk) - self.before
        lowest = min(step * self.size * (self.width - 1), 0)

        def load() -> Callable[[int], Reg]:
            start = a.address(self.pointer, a.binary("add", first, lowest - self.before))
            if isinstance(stride, int):
                leader.prefetch(start, stride, is_large)
            is_transposed = (
                self.size >= 4 and step * self.size == self.chunk <= CHUNK_BYTES
            )  # It is cheaper.
            if step and not is_transposed:
                return self._whole_vectors(start)
            return self._chunks(leader.steps(start, stride).__getitem__)

        is_asked_for = self.group.is_wanted_whole and self.group.span == after + self.before
        if is_asked_for and self.gang.masks.is_full() == TRUE:
            return offsets.valid, load
        return self.readable.along(leader.pointer, offsets, self.before, after), load

    def _gathered(self) -> tuple[Reg, Callable[[], Callable[[int], Reg]]]:
        a, leader, masks = self.a, self.leader, self.gang.masks
        offsets, after = leader.offsets(), self.chunk - self.before

        def load() -> Callable[[int], Reg]:
            start = a.address(self.pointer, -self.before)
            if self.chunk <= 8 and self.gang.target.has_mask_registers:
                flags = masks.to_flags(masks.current)
                words = a.masked_load(f"i{8 * self.chunk}", a.address(start, offsets), flags)
                return partial(self._from_words, words)
            spare = a.binary("add", self.readable.spare_offset(leader.pointer), self.before)
            spares = a.splat(a.resize(spare, offsets.bits, True), self.width)
            safe = masks.blend(offsets, spares, FALSE if masks.current.vector else masks.is_full())
            # Reading offsets back from memory beats extracting them.
            home = self.gang.buffer("offsets")
            a.line(f"store volatile {safe}, {home}")

            def address(lane: int) -> Reg:
                place = a.item(home, safe.element, i64(lane))
                return a.address(start, a.load(safe.element, 0, place, volatile=True))

            return self._chunks(address)

        if self.group.is_wanted_whole and self.group.span == self.chunk:
            return TRUE, load
        return self.readable.around(leader.pointer, offsets, self.before, after), load

    def _whole_vectors(self, start: Reg) -> Callable[[int], Reg]:
        a, step, size = self.a, abs(self.group.step), self.size
        direction = 1 if self.group.step > 0 else -1
        if step in (2, 4) and step * size <= 4:
            words = a.load(f"i{8 * step * size}", self.width, start)
            return partial(self._from_words, a.shuffle(words, range(self.width)[::direction]))
        lanes = min(self.width, self._register_lanes(size))
        starts = (a.address(start, n * step * size) for n in range(0, self.width, lanes))
        parts = [a.load(self.leader.element, lanes * step, address) for address in starts]

        def pick(position: int) -> Reg:
            order = range(position // size, lanes * step, step)[::direction]
            return joined(a, [a.shuffle(each, order) for each in parts[::direction]])

        return pick

    def _chunks(self, address: Callable[[int], Reg]) -> Callable[[int], Reg]:
        a, unit = self.a, max(self.size, 4)
        element, side = _FLOATS[unit], CHUNK_BYTES // unit
        if self.chunk == 8 and self.size <= 4 and self.width >= 8:
            return self._pairs(address)
        if self.chunk < CHUNK_BYTES:
            items = [a.load(_FLOATS[self.chunk], 0, address(lane)) for lane in range(self.width)]
            words = a.cast("bitcast", a.assemble(items), f"i{8 * self.chunk}")
            return partial(self._from_words, words)
        lanes, registers = max(min(self.width, self._register_lanes(unit)), side), []
        for first in range(0, self.width, lanes):
            # A gang of two lanes fills its square with copies.
            each = [min(lane, self.width - 1) for lane in range(first, first + lanes)]
            addresses, columns = list(map(address, each)), dict[int, Reg]()
            for at in sorted({m.position - m.position % CHUNK_BYTES for m in self.group.members}):
                chunks = [a.load(element, side, a.address(start, at)) for start in addresses]
                rows = [joined(a, chunks[n::side]) for n in range(side)]
                columns.update(enumerate(transposed(a, rows), at // unit))
            registers.append(columns)

        def pick(position: int) -> Reg:
            column = joined(a, [columns[position // unit] for columns in registers])
            words = a.cast("bitcast", a.shuffle(column, range(self.width)), f"i{8 * unit}")
            return self._from_words(words, position % unit)

        return pick

    def _pairs(self, address: Callable[[int], Reg]) -> Callable[[int], Reg]:
        """The chunks are so placed that no shuffle has to cross a half of a register."""
        a, registers = self.a, []
        lanes = min(self.width, self._register_lanes(4))
        for first in range(0, self.width, lanes):
            chunks = [a.load("double", 0, address(first + lane)) for lane in range(lanes)]
            sides = ([x for n, x in enumerate(chunks) if n & 2 == side] for side in (0, 2))
            registers.append([a.cast("bitcast", a.assemble(x), "float", lanes) for x in sides])

        def pick(position: int) -> Reg:
            places = (0, 2, lanes, lanes + 2)
            order = [at + n + position // 4 for at in range(0, lanes, 4) for n in places]
            parts = [a.shuffle(low, order, high) for low, high in registers]
            if self.leader.is_scratch and self.gang.target.is_x86:
                # LLVM would sum a tree's pairs by horizontal adds, which are slow on AMD.
                parts = [a.intrinsic("arithmetic.fence", part) for part in parts]
            column = joined(a, parts)
            return self._from_words(a.cast("bitcast", column, "i32"), position % 4)

        return pick

    def _from_words(self, words: Reg, position: int) -> Reg:
        a = self.a
        if words.bits == 64 and self.size <= 4:
            halves = a.cast("bitcast", words, "i32", 2 * words.lanes)
            words, position = a.shuffle(halves, range(position // 4, halves.lanes, 2)), position % 4
        return a.resize(a.binary("lshr", words, 8 * position), 8 * self.size, False)

    def _register_lanes(self, size: int) -> int:
        return 4 * self.gang.target.register_lanes // size
