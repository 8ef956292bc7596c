"""How a gang of threads holds values, one thread to a lane.

Most integers that matter are indices, which grow steadily from lane to lane. They are held as
one scalar, so that checking them and addressing memory cost nothing per lane. Where that holds
only usually (an index that may wrap round, a clamp) a flag says so at run time, and the lanes
are computed only if it is false.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from lanewise import ir
from lanewise.backends.cpu.codegen import arithmetic
from lanewise.backends.cpu.codegen.arithmetic import element_of
from lanewise.backends.cpu.llvm.assembler import (
    FALSE,
    TRUE,
    Assembler,
    Odds,
    Reg,
    constant,
    constants,
)
from lanewise.backends.cpu.target import Target
from lanewise.ir.ops import COSTLY
from lanewise.passes.analysis.intervals import range_of, whole
from lanewise.passes.analysis.narrowing import narrow_type, works_on_low_bits

_SAME_WHEN_NARROW = frozenset(
    "eq ne lt le in_bounds min max abs wrap shr floordiv mod cast".split()
)
_UNROLLED_LANES = 8


class Affine(NamedTuple):
    """Lane n holds `first + n * stride`, if `valid`. A 32-bit one never wraps round."""

    first: Reg
    stride: int | Reg
    valid: Reg = TRUE


class Coherent(NamedTuple):
    """A bool that usually is the same in all lanes. Both flags are false if it may not be."""

    all_true: Reg
    all_false: Reg


class Short(NamedTuple):
    """If `valid`, the active lanes of an i64 equal `low` and lie within `bounds`."""

    low: Reg
    valid: Reg
    bounds: ir.Range


class Mask(NamedTuple):
    """The active lanes, as the bits of an i32 and, if that is at hand, as a vector of bools."""

    bits: Reg
    vector: Reg | None = None


Held = Reg | Affine | Coherent | Short  # A scalar register holds a uniform value.


class Lanes:
    def __init__(self, a: Assembler, target: Target, width: int, narrow: set[ir.Value]) -> None:
        self.a = a
        self.target = target
        self.width = width
        self.narrow = narrow
        self.held: dict[ir.Value, Held] = {}
        self.everyone = Mask(constant("i32", (1 << width) - 1))
        self.mask = self.everyone
        # Without mask registers, LLVM would pack vectors of i1 between basic blocks.
        self.bool_element = "i1" if target.has_mask_registers else "i32"
        self._spread: dict[tuple[ir.Value, str], Reg] = {}
        self._buffers: dict[str, Reg] = {}

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Code that does not dominate what follows it."""
        count = len(self._spread)
        yield
        while len(self._spread) > count:
            self._spread.popitem()

    def choose(
        self,
        condition: Reg,
        yes: Callable[[], Reg | None],
        no: Callable[[], Reg | None],
        odds: Odds = None,
    ) -> Reg:
        scoped = self.scope
        return self.a.choose(condition, scoped()(yes), scoped()(no), odds) or TRUE

    # Values

    def get(self, value: ir.Value) -> Held:
        return (
            constant(element_of(value.type), value.value)
            if isinstance(value, ir.Const)
            else self.held[value]
        )

    def stored(self, value: ir.Value, vector: Reg) -> Reg:
        return self._convert(value, vector, self.stored_element(value))

    def is_uniform(self, value: ir.Value) -> bool:
        held = self.get(value)
        return isinstance(held, Reg) and not held.lanes

    def is_vector(self, value: ir.Value) -> bool:
        held = self.get(value)
        return isinstance(held, Reg) and bool(held.lanes)

    def first(self, value: ir.Value) -> Reg:
        """A uniform value, or lane 0 of a linear one."""
        held = self.get(value)
        assert isinstance(held, (Reg, Affine))
        return held.first if isinstance(held, Affine) else held

    def stored_element(self, value: ir.Value) -> str:
        """The element type of the vector that holds `value`."""
        if value.type is ir.BOOL:
            return self.bool_element
        return "i32" if value in self.narrow else element_of(value.type)

    def vector(self, value: ir.Value, element: str = "") -> Reg:
        """All lanes. An integer may be asked for in fewer bits, and a bool as it is stored."""
        element = element or element_of(value.type)
        key = (value, element)
        if key not in self._spread:
            self._spread[key] = self._vector(value, element)
        return self._spread[key]

    def _vector(self, value: ir.Value, element: str) -> Reg:
        a, held = self.a, self.get(value)
        if isinstance(held, Reg):
            if isinstance(value, ir.Const) and value.type.is_integer:
                return constant(element, value.value, self.width)
            converted = self._convert(value, held, element)
            return converted if held.lanes else a.splat(converted, self.width)
        if isinstance(held, Affine) and held.valid == TRUE:
            return self._expand(value, held, element)
        op = value.op
        assert op
        if isinstance(held, Short):
            low = held.low
            return self.choose(
                held.valid,
                lambda: a.resize(low, int(element[1:]), True),
                lambda: self._convert(value, self.compute(op), element),
                "likely",
            )
        if isinstance(held, Affine) and op.name in COSTLY:
            linear = held
            return self.choose(
                held.valid,
                lambda: self._expand(value, linear, element),
                lambda: self._convert(value, self.compute(op), element),
            )
        return self._convert(value, self.compute(op), element)

    def _convert(self, value: ir.Value, reg: Reg, element: str) -> Reg:
        if reg.element == element:
            return reg
        if element == "i1":
            return self.a.compare("slt", reg, 0)
        signed = value.type is ir.BOOL or narrow_type(value) is not ir.U32
        return self.a.resize(reg, int(element[1:]), signed)

    def _expand(self, value: ir.Value, linear: Affine, element: str) -> Reg:
        a = self.a
        first = a.splat(self._convert(value, linear.first, element), self.width)
        if isinstance(linear.stride, int):
            return a.binary(
                "add", first, constants(element, [n * linear.stride for n in range(self.width)])
            )
        stride = a.splat(a.resize(linear.stride, first.bits, True), self.width)
        return a.binary(
            "add", first, a.binary("mul", stride, constants(element, range(self.width)))
        )

    def compute(self, op: ir.Op) -> Reg:
        """A pure operation in every lane, in as few bits as will do."""
        (result,), source = op.results, op.args[-1].type
        result_type, ranges = result.type, [range_of(arg) for arg in op.args]
        data = op.args[op.name == "select" :]
        element = element_of(source)
        if source is ir.BOOL and op.name in ("and", "or", "xor", "not", "select"):
            element = self.bool_element
        elif source.bits == 64 and source.is_integer:
            fitting = narrow_type(*data, *([result] if result.type is source else []))
            if fitting is ir.U32 and op.name in ("wrap", "abs"):
                fitting = None
            wants_low_bits = result in self.narrow or (op.name == "cast" and result.type.bits <= 32)
            if wants_low_bits and works_on_low_bits(op):
                source, element = ir.I32, "i32"
            elif fitting and op.name in _SAME_WHEN_NARROW:
                source, element = fitting, "i32"
        if result in self.narrow and op.name == "cast" and not source.is_float:
            result_type = ir.I32
        args = [self.vector(arg, element) for arg in data]
        if op.name == "select":
            args.insert(
                0,
                self.first(op.args[0]) if self.is_uniform(op.args[0]) else self.vector(op.args[0]),
            )
        computed = arithmetic.compute(self.a, op.name, args, source, result_type, ranges)
        return self.stored(result, computed)

    def compute_first(self, op: ir.Op) -> Reg:
        """A pure operation on uniform values, or on lane 0 even if that is off."""
        ranges = [range_of(arg) if self.is_uniform(arg) else whole(arg.type) for arg in op.args]
        args = [self.first(arg) for arg in op.args]
        return arithmetic.compute(
            self.a, op.name, args, op.args[-1].type, op.results[0].type, ranges
        )

    # Masks

    def is_full(self, mask: Mask) -> Reg:
        return (
            TRUE
            if mask.bits == self.everyone.bits
            else self.a.compare("eq", mask.bits, self.everyone.bits)
        )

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
            return constant(self.bool_element, -1, width)
        if mask.vector:
            return mask.vector
        if self.bool_element == "i1":
            return a.cast("bitcast", a.resize(mask.bits, width, False), "i1", width)
        own_bit = constants("i32", [1 << lane for lane in range(width)])
        return a.cast(
            "sext",
            a.compare("eq", a.binary("and", a.splat(mask.bits, width), own_bit), own_bit),
            "i32",
        )

    def to_flags(self, mask: Mask) -> Reg:
        """The mask as a vector of i1."""
        vector = self.to_vector(mask)
        return vector if vector.element == "i1" else self.a.compare("slt", vector, 0)

    def where(self, condition: ir.Value) -> Mask:
        """The active lanes in which the condition holds."""
        a = self.a
        bools = self.vector(condition, self.bool_element)
        if self.mask.bits == self.everyone.bits:
            return Mask(self.to_bits(bools), bools)
        active = a.binary("and", bools, self.to_vector(self.mask))
        return Mask(
            self.to_bits(active)
            if self.mask.vector
            else a.binary("and", self.to_bits(bools), self.mask.bits),
            active,
        )

    # One lane at a time

    def buffer(self, role: str) -> Reg:
        """Room on the stack for one vector."""
        if role not in self._buffers:
            self._buffers[role] = self.a.buffer(8 * self.width)
        return self._buffers[role]

    def each_lane(
        self, operands: list[Reg], step: Callable[..., Reg | None], unroll: bool = False
    ) -> Reg | None:
        """Runs `step(lane, *operands)` for each active lane in order, and gathers what it gives."""
        a = self.a
        homes = [self.buffer(f"operand {n}") for n in range(len(operands))]
        for operand, home in zip(operands, homes, strict=True):
            if operand.lanes:
                a.store(operand, home)
        output = self.buffer("result")
        results = []

        def visit(lane: Reg) -> None:
            pairs = zip(operands, homes, strict=True)
            items = (
                a.load(v.element, 0, a.item(home, v.element, lane)) if v.lanes else v
                for v, home in pairs
            )
            if result := step(lane, *items):
                a.store(result, a.item(output, result.element, lane))
                results.append(result)

        def visit_active() -> None:
            with a.each_bit(self.mask.bits) as lane:
                visit(lane)

        def visit_all() -> None:
            stride = min(self.width, _UNROLLED_LANES)
            with a.count(constant("i64", self.width), stride) as start:
                for lane in range(stride):
                    visit(a.binary("add", start, lane))

        a.choose(self.is_full(self.mask) if unroll else FALSE, visit_all, visit_active)
        if not results:
            return None
        result = results[0]
        gathered = a.load(result.element, self.width, output)
        return a.value(gathered.element, self.width, f"freeze {gathered}")

    def gather(self, pointer: Reg, offsets: Reg, element: str) -> Reg:
        """Loads in every lane. Reading offsets back from memory beats extracting them."""
        a, home = self.a, self.buffer("offsets")
        a.line(f"store volatile {offsets}, {home}")
        vector = Reg(element, self.width, "poison")
        for lane in range(self.width):
            # Volatile keeps LLVM from doing all the loads first and spilling what they give.
            offset = a.load(
                offsets.element, 0, a.address(home, lane * offsets.bits // 8), volatile=True
            )
            item = a.load(element, 0, a.address(pointer, offset), volatile=True)
            vector = a.insert(vector, item, constant("i64", lane))
        return vector

    def scalar_or_vector(self, value: ir.Value) -> Reg:
        return self.first(value) if self.is_uniform(value) else self.vector(value)

    def in_lane(self, value: ir.Value, lane: Reg) -> Reg:
        a, held = self.a, self.get(value)
        if isinstance(held, Affine) and held.valid == TRUE and value.type.bits == 64:
            return a.binary("add", held.first, a.binary("mul", lane, held.stride))
        if self.is_uniform(value):
            return self.first(value)
        item = a.extract(self.vector(value, self.stored_element(value)), lane)
        return self._convert(value, item, element_of(value.type))
