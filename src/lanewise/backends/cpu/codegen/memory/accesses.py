"""Loads and stores for a gang.

Local memory is interleaved: the lanes' copies of an element lie side by side, so that one index
for all lanes is a contiguous access.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce

from lanewise import ir
from lanewise.backends.cpu.codegen.arithmetic import element_of
from lanewise.backends.cpu.codegen.gang import Gang
from lanewise.backends.cpu.codegen.masks import Mask
from lanewise.backends.cpu.codegen.memory.readable import Readable
from lanewise.backends.cpu.codegen.values import Affine, Arranged
from lanewise.backends.cpu.llvm.assembler import FALSE, TRUE, Odds, Reg, constants, i64
from lanewise.backends.cpu.planning.accesses import AccessPlan, Pattern
from lanewise.backends.cpu.planning.streaming import LONGEST_LEAP, NEXT_BURST
from lanewise.passes import driver
from lanewise.passes.analysis.affine import UNIFORM
from lanewise.passes.catalogue import Pass

_CACHE_LINE = 64


def _is_selected(value: ir.Value) -> bool:
    cast = ir.made_by(value, "cast")
    return ir.made_by(cast.args[0] if cast else value, "select") is not None


class Access:
    """The addresses of one load, store or atomic."""

    def __init__(self, gang: Gang, op: ir.Op, plan: AccessPlan) -> None:
        self.gang, self.a, self.masks, self.values = gang, gang.a, gang.masks, gang.values
        self.op, self.plan = op, plan
        self.pointer, self.offset = op.args[:2]
        self.type, self.element, self.size = plan.type, element_of(plan.type), plan.type.size
        self.is_uniform = plan.offsets == UNIFORM
        # Scratch memory is padded and belongs to one core, so lanes that are off may touch it.
        self.is_scratch = self.pointer.type in (ir.SHARED, ir.LOCAL)
        self.offset_element = "i32" if plan.has_narrow_offset else "i64"
        self._has_gather_instruction = gang.target.has_mask_registers and self.size >= 4

    def uniform_address(self) -> Reg:
        return self.a.address(self.values.first(self.pointer), self.values.first(self.offset))

    def affine(self) -> Affine:
        """The offsets of any access but a gather."""
        held = self.values.get(self.offset)
        if isinstance(held, Affine):
            return held
        first = self.a.binary("mul", self.values.first(self.offset), self.gang.width)
        return Affine(first, self.size)

    def is_regular(self) -> Reg:
        """Whether the lanes lie as the plan has them. It is not for a plain gather."""
        held = self.values.get(self.offset)
        return held.valid if isinstance(held, (Affine, Arranged)) else TRUE

    def offsets(self) -> Reg:
        a, width = self.a, self.gang.width
        offsets = self.values.vector(self.offset, self.offset_element)
        if not self.plan.is_interleaved:
            return offsets
        own = constants(self.offset_element, range(0, width * self.size, self.size))
        return a.binary("add", a.binary("mul", offsets, width), own)

    def each_lane(
        self, data: list[Reg], step: Callable[..., Reg | None], unroll: bool = False
    ) -> Reg | None:
        """Runs `step(address, *data)` for each active lane."""
        operands = [self.values.scalar_or_vector(self.pointer), self.offsets(), *data]

        def visit(lane: Reg, pointer: Reg, offset: Reg, *rest: Reg) -> Reg | None:
            return step(self.a.address(pointer, offset), *rest)

        return self.gang.each_lane(operands, visit, unroll)

    def load_rarely(self) -> Reg:
        """For a rare path, where little code matters more than speed."""
        if self.plan.pattern is Pattern.GATHER and self._has_gather_instruction:
            return self.gather()
        return self.each_lane([], partial(self.a.load, self.element, 0)) or TRUE

    def store_rarely(self, unroll: bool = False) -> None:
        vector = self.values.vector(self.op.args[2])
        self.each_lane([vector], lambda address, item: self.a.store(item, address), unroll)

    def load(self, is_large: Reg, readable: Readable) -> Reg:
        a, masks, values, width = self.a, self.masks, self.values, self.gang.width
        load_one = partial(a.load, self.element, 0)
        slowly = partial(self.each_lane, [], load_one)
        if self.is_uniform:
            return load_one(self.uniform_address())
        if self.plan.pattern is Pattern.GATHER:
            return self.gather() if values.is_uniform(self.pointer) else slowly() or TRUE
        affine = self.affine()
        start = a.address(values.first(self.pointer), affine.first)
        if self.plan.pattern is Pattern.UNIFORM:
            return values.choose(
                affine.valid, lambda: a.splat(load_one(start), width), slowly, "likely"
            )

        def contiguous() -> Reg:
            self.prefetch(start, self.size, is_large)
            return a.load(self.element, width, start)

        def strided() -> Reg:
            return a.assemble([*map(load_one, self.steps(start, affine.stride))])

        def masked() -> Reg:
            return a.masked_load(self.element, start, masks.to_flags(Mask(masks.current.bits)))

        is_contiguous, is_full = self._is_contiguous(affine), masks.is_full()
        wholly = partial(values.choose, is_contiguous, contiguous, strided)
        if self.is_scratch and is_contiguous == TRUE:
            is_full = TRUE
        elif self.plan.pattern is Pattern.CONTIGUOUS and self.gang.target.has_masked_load(
            self.size
        ):
            return self._by_mask(affine, wholly, masked, slowly)
        elif is_full != TRUE:  # The lanes that are off may load too, where there is memory.
            is_full = a.any(is_full, readable.along(self.pointer, affine, 0, self.size))
        return values.choose(a.all(affine.valid, is_full), wholly, slowly, "likely")

    def store(self, is_streamed: Reg, is_prefetched: Reg) -> None:
        a, gang, masks, values, value = self.a, self.gang, self.masks, self.values, self.op.args[2]
        if self.is_uniform:  # The last active lane wins.
            stored = values.scalar_or_vector(value)
            if stored.lanes:
                last = a.binary("sub", 31, a.intrinsic("ctlz", masks.current.bits, TRUE))
                stored = a.extract(stored, last)
            a.store(stored, self.uniform_address())
            return
        vector, slowly = values.vector(value), self.store_rarely
        if self.plan.pattern is Pattern.GATHER:
            slowly(unroll=True)
            return
        affine = self.affine()
        start = a.address(values.first(self.pointer), affine.first)

        def contiguous() -> None:
            self.prefetch(start, self.size, is_prefetched)
            streams = is_streamed if self.size * gang.width >= _CACHE_LINE else FALSE
            if streams != FALSE:
                driver.count(Pass.STREAMING)
                misalignment = a.binary("and", a.cast("ptrtoint", start, "i64"), 15)
                streams = a.all(streams, a.compare("eq", misalignment, 0))
            past_cache = partial(a.store_past_cache, vector, start)
            a.choose(streams, past_cache, plainly)

        def plainly() -> None:
            # LLVM would make a masked store of a select that may keep what was there.
            is_volatile = gang.target.masks_stores_slowly and _is_selected(value)
            a.line(f"store {'volatile ' * is_volatile}{vector}, {start}, align 1")

        def strided() -> None:
            for lane, address in enumerate(self.steps(start, affine.stride)):
                a.store(a.extract(vector, i64(lane)), address)

        def masked() -> None:
            target, flags = gang.target, masks.to_flags(masks.current)
            if not (self.is_scratch or target.has_masked_store(self.size)):
                gang.each_lane([vector], lambda lane, x: a.store(x, a.item(start, x.element, lane)))
            elif target.masks_stores_slowly and not (self.is_scratch or masks.current.vector):
                at_edge = partial(self._store_at_edge, vector, start, flags)
                is_alone = (
                    FALSE if isinstance(gang.last_lane, int) else a.compare("eq", gang.last_lane, 0)
                )
                a.choose(is_alone, lambda: a.store(a.extract(vector, i64(0)), start), at_edge)
            else:
                self.store_masked(vector, start, flags)

        def partly() -> None:
            alternates = self._alternates() if self.plan.may_alternate else FALSE
            values.choose(alternates, partial(self._store_every_other, vector, start), masked)

        is_contiguous = self._is_contiguous(affine)
        wholly = partial(values.choose, is_contiguous, contiguous, strided)
        if self.op.element.ignores_mask and is_contiguous == TRUE:
            values.choose(affine.valid, contiguous, slowly, "likely")
            return
        self._by_mask(affine, wholly, partly, slowly)

    def prefetch(self, start: Reg, stride: int, is_large: Reg) -> None:
        a, factor, steps = self.a, self.plan.prefetch_distance, self.plan.prefetch_steps
        if not factor or not 0 < stride <= _CACHE_LINE:
            return
        driver.count(Pass.PREFETCHING)
        with a.when(is_large):
            distance = i64(factor * max(stride // self.size, 1))
            if steps:
                # A large grid takes few steps, so its next blocks matter more.
                leap = reduce(partial(a.binary, "mul"), map(self.values.first, steps), i64(factor))
                distance = a.select(a.compare("ult", leap, LONGEST_LEAP), leap, NEXT_BURST)
            for line in range(0, stride * self.gang.width, _CACHE_LINE):
                a.prefetch(a.address(a.address(start, distance), line))

    def _alternates(self) -> Reg:
        """Whether just the even lanes are active, or just the odd ones."""
        a, bits, evens = self.a, self.masks.current.bits, ((1 << self.gang.width) - 1) // 3
        return a.any(a.compare("eq", bits, evens), a.compare("eq", bits, evens << 1))

    def _store_every_other(self, vector: Reg, start: Reg) -> None:
        a, home = self.a, self.gang.buffer("result")
        first = a.resize(a.binary("and", a.invert(self.masks.current.bits), 1), 64, False)
        source, target = (a.item(base, self.element, first) for base in (home, start))
        a.store(vector, home)
        for offset in range(0, self.gang.width * self.size, 2 * self.size):
            item = a.load(f"i{8 * self.size}", 0, a.address(source, offset), volatile=True)
            a.store(item, a.address(target, offset))

    def store_masked(self, vector: Reg, start: Reg, flags: Reg) -> None:
        a = self.a
        if self.is_scratch and not self.gang.target.has_mask_registers:
            # Volatile, or LLVM would make a masked store of this, which is slow on AMD.
            before = a.load(self.element, vector.lanes, start, volatile=True)
            a.store(a.select(flags, vector, before), start)
        else:
            a.masked_store(vector, start, flags)

    def _store_at_edge(self, vector: Reg, start: Reg, flags: Reg) -> None:
        """Where indices decide the mask, all registers but one are either full or empty."""
        a, count = self.a, min(self.gang.target.register_lanes, vector.lanes)
        for first in range(0, vector.lanes, count):
            part, part_flags = (a.shuffle(v, range(first, first + count)) for v in (vector, flags))
            address, full = a.address(start, first * self.size), ((1 << count) - 1) << first
            bits = a.binary("and", self.masks.current.bits, full)
            with a.when(a.compare("ne", bits, 0)):
                a.choose(
                    a.compare("eq", bits, full),
                    partial(a.store, part, address),
                    partial(a.masked_store, part, address, part_flags),
                )

    def _is_contiguous(self, affine: Affine) -> Reg:
        if isinstance(affine.stride, int):
            return TRUE if self.plan.pattern is Pattern.CONTIGUOUS else FALSE
        return self.a.compare("eq", affine.stride, self.size)

    def _by_mask(
        self,
        affine: Affine,
        wholly: Callable[[], Reg | None],
        masked: Callable[[], Reg | None],
        slowly: Callable[[], Reg | None],
    ) -> Reg:
        """`masked` serves only contiguous elements."""
        a, masks, values, is_full = self.a, self.masks, self.values, self.masks.is_full()

        def partly() -> Reg:
            possible = a.all(affine.valid, self._is_contiguous(affine))
            return values.choose(FALSE if is_full == TRUE else possible, masked, slowly)

        odds: Odds = None if masks.current.vector else "likely"
        return values.choose(a.all(affine.valid, is_full), wholly, partly, odds)

    def steps(self, start: Reg, stride: int | Reg) -> list[Reg]:
        """Four lanes share a base, which x86 can add to a scaled stride for free."""
        a, step = self.a, stride if isinstance(stride, Reg) else i64(stride)
        multiples = [a.binary("mul", step, n) for n in range(5)]
        addresses: list[Reg] = []
        while len(addresses) < self.gang.width:
            addresses += [a.address(start, offset) for offset in multiples[:4]]
            start = a.address(start, multiples[4])
        return addresses[: self.gang.width]

    def gather(self) -> Reg:
        masks, offsets, pointer = self.masks, self.offsets(), self.values.first(self.pointer)
        if self._has_gather_instruction:
            addresses = self.a.address(pointer, offsets)
            return self.a.masked_load(self.element, addresses, masks.to_flags(masks.current))
        # An active lane is in bounds, so the array has a first element for the others to read.
        offsets = masks.blend(offsets, 0, FALSE if masks.current.vector else masks.is_full())
        return self.gang.gather(pointer, offsets, self.element)
