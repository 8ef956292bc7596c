"""A gang of threads, one to a lane: its masks and values, and work that goes lane by lane."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lanewise import ir
from lanewise.backends.cpu.codegen.masks import Mask, Masks
from lanewise.backends.cpu.codegen.values import Values
from lanewise.backends.cpu.llvm.assembler import FALSE, Assembler, Module, Reg, constant
from lanewise.backends.cpu.planning.functions import FunctionPlan
from lanewise.backends.cpu.planning.plan import Plan

_UNROLLED_LANES = 8


class Gang:
    """What all parts of one function's emitter share. A width of 1 gives plain scalar code."""

    def __init__(
        self, module: Module, plan: Plan, planned: FunctionPlan, a: Assembler | None = None
    ) -> None:
        self.a, self.target, self.width = a or Assembler(module), plan.target, plan.width
        self.masks = Masks(self.a, plan.target, plan.width)
        self.values = Values(self.masks, planned)
        self.last_lane: int | Reg = plan.width - 1  # Those past it are off from the gang's start.
        # Where a gang goes to start again, and the operations at which it still may.
        self.retry, self.repeatable = "", set[ir.Op]()
        self._buffers: dict[str, Reg] = {}

    def where(self, condition: ir.Value) -> Mask:
        """The active lanes in which the condition holds."""
        return self.masks.where(self.values.vector(condition, self.masks.element))

    def retry_unless(self, conditions: Sequence[ir.Value]) -> None:
        """They must hold in all active lanes. One test serves all that vary."""
        a, values, masks = self.a, self.values, self.masks
        scalars = [values.first(each) for each in conditions if values.is_uniform(each)]
        vectors = [values.vector(v, masks.element) for v in conditions if not values.is_uniform(v)]
        if vectors:
            passing = a.binary("and", masks.to_bits(a.all(*vectors)), masks.current.bits)
            scalars.append(a.compare("eq", passing, masks.current.bits))
        a.jump_if(a.invert(a.all(*scalars)), self.retry, "unlikely")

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
            with a.each_bit(self.masks.current.bits) as lane:
                visit(lane)

        def visit_all() -> None:
            stride = min(self.width, _UNROLLED_LANES)
            with a.count(constant("i64", self.width), stride) as start:
                for lane in range(stride):
                    visit(a.binary("add", start, lane))

        a.choose(self.masks.is_full() if unroll else FALSE, visit_all, visit_active)
        if not results:
            return None
        gathered = a.load(results[0].element, self.width, output)
        return a.value(gathered.element, self.width, f"freeze {gathered}")

    def gather(self, pointer: Reg, offsets: Reg, element: str) -> Reg:
        """Loads in every lane. Reading offsets back from memory beats extracting them."""
        a, home = self.a, self.buffer("offsets")
        a.line(f"store volatile {offsets}, {home}")
        vector = Reg(element, self.width, "poison")
        for lane in range(self.width):
            # Volatile keeps LLVM from doing all the loads first and spilling what they give.
            place = a.address(home, lane * offsets.bits // 8)
            offset = a.load(offsets.element, 0, place, volatile=True)
            item = a.load(element, 0, a.address(pointer, offset), volatile=True)
            vector = a.insert(vector, item, constant("i64", lane))
        return vector
