"""Loads and stores for a gang.

Local memory is interleaved: the lanes' copies of an element lie side by side, so that one index
for all lanes is a contiguous access.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from lanewise import ir
from lanewise.backends.cpu.codegen.arithmetic import element_of
from lanewise.backends.cpu.codegen.lanes import Affine, Lanes, Mask
from lanewise.backends.cpu.llvm.assembler import (
    FALSE,
    TRUE,
    Odds,
    Reg,
    constant,
    constants,
    i64,
    mangled,
)
from lanewise.passes.analysis.narrowing import has_narrow_offset

_CACHE_LINE = 64
_MAX_SHUFFLED_STEP = 4  # In elements.


class Prefetch(NamedTuple):
    is_wanted: Reg
    bytes: int  # How far ahead.


class Access:
    """The addresses of one load, store or atomic."""

    def __init__(self, lanes: Lanes, op: ir.Op, small_sizes: bool) -> None:
        self.lanes, self.a, self.op = lanes, lanes.a, op
        self.pointer, self.offset = op.args[:2]
        type = (op.results[0] if op.results else op.args[2]).type
        self.element, self.size = element_of(type), type.size
        self.is_interleaved = self.pointer.type is ir.LOCAL and lanes.width > 1
        # Scratch memory is padded and belongs to one core, so lanes that are off may touch it.
        self.is_scratch = self.pointer.type in (ir.SHARED, ir.LOCAL)
        self.offset_element = "i32" if has_narrow_offset(self.pointer, small_sizes) else "i64"

    @property
    def is_uniform(self) -> bool:
        return all(map(self.lanes.is_uniform, self.op.args[:2])) and not self.is_interleaved

    def uniform_address(self) -> Reg:
        return self.a.address(self.lanes.first(self.pointer), self.lanes.first(self.offset))

    def linear(self) -> Affine | None:
        """The offsets, if they usually have a stride."""
        lanes, held = self.lanes, self.lanes.get(self.offset)
        if not lanes.is_uniform(self.pointer):
            return None
        if not self.is_interleaved:
            return held if isinstance(held, Affine) else None
        if lanes.is_uniform(self.offset):
            return Affine(self.a.binary("mul", lanes.first(self.offset), lanes.width), self.size)
        return None

    def offsets(self) -> Reg:
        a, width = self.a, self.lanes.width
        offsets = self.lanes.vector(self.offset, self.offset_element)
        if not self.is_interleaved:
            return offsets
        own = constants(self.offset_element, range(0, width * self.size, self.size))
        return a.binary("add", a.binary("mul", offsets, width), own)

    def each_lane(
        self, values: list[Reg], step: Callable[..., Reg | None], unroll: bool = False
    ) -> Reg | None:
        """Runs `step(address, *values)` for each active lane."""
        operands = [self.lanes.scalar_or_vector(self.pointer), self.offsets(), *values]
        return self.lanes.each_lane(
            operands,
            lambda lane, pointer, offset, *rest: step(self.a.address(pointer, offset), *rest),
            unroll,
        )

    def load(self, ahead: Prefetch | None = None) -> Reg:
        a, lanes, width = self.a, self.lanes, self.lanes.width
        if self.is_uniform:
            return a.load(self.element, 0, self.uniform_address())

        def slowly() -> Reg | None:
            return self.each_lane([], lambda address: a.load(self.element, 0, address))

        linear = self.linear()
        if linear is None:
            return self._gather() if lanes.is_uniform(self.pointer) else slowly() or TRUE
        start = a.address(lanes.first(self.pointer), linear.first)
        if linear.stride == 0:
            return lanes.choose(
                linear.valid,
                lambda: a.splat(a.load(self.element, 0, start), width),
                slowly,
                "likely",
            )

        def contiguous() -> Reg:
            if ahead:
                with a.when(ahead.is_wanted):
                    for line in range(0, self.size * width, _CACHE_LINE):
                        a.prefetch(a.address(start, ahead.bytes + line))
            return a.load(self.element, width, start)

        def strided() -> Reg:
            if linear.stride == -self.size:
                backwards = a.load(self.element, width, a.address(start, -self.size * (width - 1)))
                return a.shuffle(backwards, range(width)[::-1])
            if isinstance(linear.stride, int) and linear.stride in self._short_strides():
                return self._every_nth(start, linear.stride // self.size)
            return a.assemble(
                [a.load(self.element, 0, address) for address in self._steps(start, linear.stride)]
            )

        def masked() -> Reg:
            flags, zeros = lanes.to_flags(Mask(lanes.mask.bits)), constant(self.element, 0, width)
            name = f"llvm.masked.load.{mangled(zeros)}.p0"
            return a.call(name, self.element, width, start, constant("i32", 1), flags, zeros)

        return self._by_stride(
            linear, contiguous, strided, contiguous if self.is_scratch else masked, slowly
        )

    def store(self, is_streamed: Reg = FALSE) -> None:
        a, lanes, value = self.a, self.lanes, self.op.args[2]
        if self.is_uniform:  # The last active lane wins.
            stored = lanes.scalar_or_vector(value)
            if stored.lanes:
                stored = a.extract(
                    stored, a.binary("sub", 31, a.intrinsic("ctlz", lanes.mask.bits, TRUE))
                )
            a.store(stored, self.uniform_address())
            return
        vector = lanes.vector(value)

        def slowly(unroll: bool = False) -> None:
            self.each_lane([vector], lambda address, item: a.store(item, address), unroll)

        linear = self.linear()
        if linear is None:
            slowly(unroll=True)
            return
        start = a.address(lanes.first(self.pointer), linear.first)

        def contiguous() -> None:
            streams = is_streamed if self.size * lanes.width >= _CACHE_LINE else FALSE
            if streams != FALSE:
                misalignment = a.binary("and", a.cast("ptrtoint", start, "i64"), 15)
                streams = a.all(streams, a.compare("eq", misalignment, 0))
            a.choose(
                streams, lambda: a.store_past_cache(vector, start), lambda: a.store(vector, start)
            )

        def strided() -> None:
            for lane, address in enumerate(self._steps(start, linear.stride)):
                a.store(a.extract(vector, i64(lane)), address)

        def masked() -> None:
            flags = lanes.to_flags(lanes.mask)
            if self.is_scratch and not lanes.target.has_mask_registers:
                # Volatile, or LLVM would make a masked store of this, which is slow on AMD.
                before = a.load(self.element, lanes.width, start, volatile=True)
                a.store(a.select(flags, vector, before), start)
            elif lanes.target.masks_stores_slowly and not lanes.mask.vector:
                self._store_at_edge(vector, start, flags)
            else:
                a.masked_store(vector, start, flags)

        self._by_stride(
            linear,
            contiguous,
            strided,
            contiguous if self.op.element.ignores_mask else masked,
            slowly,
        )

    def _store_at_edge(self, vector: Reg, start: Reg, flags: Reg) -> None:
        """Where indices decide the mask, all registers but one are either full or empty."""
        a, count = self.a, min(self.lanes.target.register_lanes, vector.lanes)
        for first in range(0, vector.lanes, count):
            part, part_flags = (a.shuffle(v, range(first, first + count)) for v in (vector, flags))
            address, full = a.address(start, first * self.size), ((1 << count) - 1) << first
            bits = a.binary("and", self.lanes.mask.bits, full)
            with a.when(a.compare("ne", bits, 0)):
                a.choose(
                    a.compare("eq", bits, full),
                    partial(a.store, part, address),
                    partial(a.masked_store, part, address, part_flags),
                )

    def _by_stride(
        self,
        linear: Affine,
        contiguous: Callable[[], Reg | None],
        strided: Callable[[], Reg | None],
        masked: Callable[[], Reg | None],
        slowly: Callable[[], Reg | None],
    ) -> Reg:
        a, lanes = self.a, self.lanes
        if isinstance(linear.stride, int):
            is_contiguous = TRUE if linear.stride == self.size else FALSE
        else:
            is_contiguous = a.compare("eq", linear.stride, self.size)
        target, is_store = lanes.target, self.op.name == "store"
        has_instruction = target.has_masked_store if is_store else target.has_masked_load
        can_mask = self.is_scratch or has_instruction(self.size)
        full = TRUE if masked is contiguous and is_contiguous == TRUE else lanes.is_full(lanes.mask)

        def partly() -> Reg:
            possible = can_mask and full != TRUE
            return lanes.choose(
                a.all(linear.valid, is_contiguous) if possible else FALSE, masked, slowly
            )

        odds: Odds = None if lanes.mask.vector else "likely"
        return lanes.choose(
            a.all(linear.valid, full),
            lambda: lanes.choose(is_contiguous, contiguous, strided),
            partly,
            odds,
        )

    def _short_strides(self) -> range:
        return range(2 * self.size, _MAX_SHUFFLED_STEP * self.size + 1, self.size)

    def _every_nth(self, start: Reg, step: int) -> Reg:
        """Loads whole vectors and picks from them. The last ends with the last lane's element."""
        a, half = self.a, self.lanes.width // 2
        second = a.address(start, ((half - 1) * step + 1) * self.size)
        low, high = (a.load(self.element, half * step, address) for address in (start, second))
        order = [*range(0, half * step, step), *range((half + 1) * step - 1, 2 * half * step, step)]
        return a.shuffle(low, order, high)

    def _steps(self, start: Reg, stride: int | Reg) -> list[Reg]:
        """Four lanes share a base, which x86 can add to a scaled stride for free."""
        a, step = self.a, stride if isinstance(stride, Reg) else i64(stride)
        multiples = [a.binary("mul", step, n) for n in range(5)]
        addresses: list[Reg] = []
        while len(addresses) < self.lanes.width:
            addresses += [a.address(start, offset) for offset in multiples[:4]]
            start = a.address(start, multiples[4])
        return addresses[: self.lanes.width]

    def _gather(self) -> Reg:
        a, lanes, offsets = self.a, self.lanes, self.offsets()
        pointer = lanes.first(self.pointer)
        if lanes.target.has_mask_registers and self.size >= 4:
            addresses, zeros = a.address(pointer, offsets), constant(self.element, 0, lanes.width)
            name = f"llvm.masked.gather.{mangled(zeros)}.{mangled(addresses)}"
            return a.call(
                name,
                self.element,
                lanes.width,
                addresses,
                constant("i32", 1),
                lanes.to_flags(lanes.mask),
                zeros,
            )

        def with_idle_lanes_at_zero() -> Reg:
            # An active lane is in bounds, so the array has a first element for the others to read.
            return a.select(lanes.to_flags(lanes.mask), offsets, 0)

        full = FALSE if lanes.mask.vector else lanes.is_full(lanes.mask)
        return lanes.gather(
            pointer, lanes.choose(full, lambda: offsets, with_idle_lanes_at_zero), self.element
        )
