"""How a gang of threads holds values, one thread to a lane.

Most integers that matter are indices, which grow steadily from lane to lane. They are held as
one scalar, so that checking them and addressing memory cost nothing per lane. Where that holds
only usually (an index that may wrap round, a clamp) a flag says so at run time, and the lanes
are computed only if it is false.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import NamedTuple

from lanewise import ir
from lanewise.backends.cpu.codegen import arithmetic
from lanewise.backends.cpu.codegen.arithmetic import element_of
from lanewise.backends.cpu.codegen.arithmetic.extremes import Numbers, extreme
from lanewise.backends.cpu.codegen.arithmetic.lanes import high_halves
from lanewise.backends.cpu.codegen.arithmetic.reciprocals import Reciprocals
from lanewise.backends.cpu.codegen.masks import Masks
from lanewise.backends.cpu.llvm.assembler import FALSE, TRUE, Odds, Reg, Slot, constant, constants
from lanewise.backends.cpu.planning.functions import FunctionPlan
from lanewise.passes.analysis.intervals import range_of, whole
from lanewise.passes.analysis.narrowing import high_product, narrow_type, works_on_low_bits

_SAME_WHEN_NARROW = frozenset(
    "eq ne lt le in_bounds min max abs wrap shr floordiv mod cast".split()
)


class Affine(NamedTuple):
    """Lane n holds `first + n * stride`, if `valid`. A 32-bit one never wraps round."""

    first: Reg
    stride: int | Reg
    valid: Reg = TRUE


class Arranged(NamedTuple):
    """If `valid`, the lanes lie at the distances from `first` that the value's arrangement has."""

    first: Reg
    valid: Reg


class Coherent(NamedTuple):
    """A bool that usually is the same in all lanes. Both flags are false if it may not be."""

    all_true: Reg
    all_false: Reg


class Small(NamedTuple):
    """If `valid`, the active lanes of an i64 equal `low` and lie within `bounds`."""

    low: Reg
    valid: Reg
    bounds: ir.Range


Held = Reg | Affine | Arranged | Coherent | Small  # A scalar register holds a uniform value.
CERTAIN = {True: Coherent(TRUE, FALSE), False: Coherent(FALSE, TRUE)}


class Values:
    def __init__(self, masks: Masks, planned: FunctionPlan) -> None:
        self.a, self.width, self.bool_element = masks.a, masks.width, masks.element
        self.forms, self.narrow = planned.forms, planned.narrow
        self.held: dict[ir.Value, Held] = {}
        self.reciprocals = Reciprocals(self.a, planned.function)
        self._has_wide_conversions = masks.target.has("avx512dq") or not masks.target.is_x86
        self._numbers = cache(lambda: Numbers(planned.function))
        self._spread: dict[tuple[ir.Value, str], Reg] = {}
        self.otherwise: dict[ir.Value, Slot] = {}  # The lanes of a costly value whose guard failed.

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
        scoped = self._in_scope
        return self.a.choose(condition, partial(scoped, yes), partial(scoped, no), odds) or TRUE

    def _in_scope(self, build: Callable[[], Reg | None]) -> Reg | None:
        with self.scope():
            return build()

    def define(self, value: ir.Value, reg: Reg) -> None:
        """Holds `reg` in the form that `value` is certain to have."""
        stride = self.forms.certain.stride(value)
        if stride is not None:
            self.held[value] = Affine(reg, stride) if stride else reg
            if not stride:
                self.reciprocals.note_definition(value, reg)
        else:
            vector = reg if reg.lanes else self.a.splat(reg, self.width)
            self.held[value] = self.stored(value, vector)

    def slot(self, value: ir.Value) -> Slot:
        """A variable for a block's result or a loop's parameter."""
        if self.forms.certain.stride(value) is None:
            return self.a.slot(self.stored_element(value), self.width)
        return self.a.slot(element_of(value.type), 0)

    def fit(self, value: ir.Value, slot: Slot) -> Reg:
        return self.vector(value, slot.element) if slot.lanes else self.first(value)

    def get(self, value: ir.Value) -> Held:
        if isinstance(value, ir.Const):
            return constant(element_of(value.type), value.value)
        return self.held[value]

    def stored(self, value: ir.Value, vector: Reg) -> Reg:
        return self._convert(value, vector, self.stored_element(value))

    def is_uniform(self, value: ir.Value) -> bool:
        held = self.get(value)
        return isinstance(held, Reg) and not held.lanes

    def is_vector(self, value: ir.Value) -> bool:
        held = self.get(value)
        return isinstance(held, Reg) and bool(held.lanes)

    def first(self, value: ir.Value) -> Reg:
        """A uniform value, or lane 0 of an affine one."""
        held = self.get(value)
        assert isinstance(held, (Reg, Affine, Arranged))
        return held if isinstance(held, Reg) else held.first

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

        def computed() -> Reg:
            return self._convert(value, self.compute(op), element)

        if isinstance(held, Small):
            widened = partial(a.resize, held.low, int(element[1:]), True)
            return self.choose(held.valid, widened, computed, "likely")
        if isinstance(held, Affine) and (slot := self.otherwise.get(value)):

            def recalled() -> Reg:
                # Volatile, so that the lanes take no registers on the usual path.
                return self._convert(value, a.load(*slot, volatile=True), element)

            return self.choose(held.valid, partial(self._expand, value, held, element), recalled)
        return computed()

    def _convert(self, value: ir.Value, reg: Reg, element: str) -> Reg:
        if reg.element == element:
            return reg
        if element == "i1":
            return self.a.compare("slt", reg, 0)
        signed = value.type is ir.BOOL or range_of(value)[0] < 0
        return self.a.resize(reg, int(element[1:]), signed)

    def _expand(self, value: ir.Value, affine: Affine, element: str) -> Reg:
        a = self.a
        first = a.splat(self._convert(value, affine.first, element), self.width)
        if isinstance(affine.stride, int):
            steps = constants(element, [n * affine.stride for n in range(self.width)])
        else:
            stride = a.splat(a.resize(affine.stride, first.bits, True), self.width)
            steps = a.binary("mul", stride, constants(element, range(self.width)))
        return a.binary("add", first, steps)

    def compute(self, op: ir.Op) -> Reg:
        """A pure operation in every lane, in as few bits as will do."""
        (result,), source = op.results, op.args[-1].type
        if result in self.narrow and (product := high_product(op)):
            high = high_halves(self.a, *(self.vector(factor, "i32") for factor in product.args))
            return self.a.binary("lshr", high, range_of(op.args[1])[0] - 32)
        if op.name in ("min", "max") and source.is_float and (pair := self._numbers().operands(op)):
            x, y = map(self.vector, pair)
            return extreme(self.a, op.name, x, y, may_be_nan=False)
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
            args.insert(0, self.scalar_or_vector(op.args[0]))
        inverse = self.reciprocals.of(op, self.held)
        computed = arithmetic.compute(
            self.a, op.name, args, source, result_type, ranges, inverse, self._has_wide_conversions
        )
        return self.stored(result, computed)

    def compute_first(self, op: ir.Op) -> Reg:
        """A pure operation on uniform values, or on lane 0 even if that is off."""
        ranges = [range_of(arg) if self.is_uniform(arg) else whole(arg.type) for arg in op.args]
        args = [self.first(arg) for arg in op.args]
        types = op.args[-1].type, op.results[0].type
        inverse = self.reciprocals.of(op, self.held)
        return arithmetic.compute(self.a, op.name, args, *types, ranges, inverse)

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
