"""Emits a function's statements for a gang of threads. A width of 1 gives plain scalar code.

Code only runs while some lane is active. A break that parks lanes takes them out of the mask
and blends their values into its block's results; once no lane is left, control moves to the end
of the innermost block where lanes may be waiting.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from lanewise import ir
from lanewise.backends.cpu.codegen import affine, small_integers
from lanewise.backends.cpu.codegen.arithmetic import element_of
from lanewise.backends.cpu.codegen.lanes import Affine, Coherent, Lanes, Mask, Short
from lanewise.backends.cpu.llvm.assembler import FALSE, TRUE, Reg, Slot, constant
from lanewise.ir.ops import LIBRARY_MATH, PURE
from lanewise.ir.walk import exits, operations, walk
from lanewise.passes.analysis.intervals import range_of
from lanewise.passes.analysis.loops import find_induction_variable, is_innermost
from lanewise.passes.analysis.uniformity import Uniformity

_MAX_BLENDS_WITHOUT_TEST = 4
_MAX_TURNS_WITHOUT_POLL = 1024
_CERTAIN: dict[ir.Value, Coherent] = {
    ir.TRUE: Coherent(TRUE, FALSE),
    ir.FALSE: Coherent(FALSE, TRUE),
}


@dataclass
class _OpenBlock:
    end: str
    results: list[Slot]
    arrived: list[Slot] | None  # The mask after it, unless that is the mask before it.
    loop_depth: int
    is_divergent: bool
    is_untouched: bool = True


class Gang(ABC):
    def __init__(
        self, lanes: Lanes, uniformity: Uniformity, expected: Uniformity, function: ir.Function
    ) -> None:
        self._ragged = expected.with_divergent_exit
        self._rare_exits = {
            jump
            for loop in walk(function.body)
            if isinstance(loop, ir.Loop) and _needs_no_mask(loop, uniformity)
            for jump in exits(loop)
        }
        self._checked = {op.args[0] for op in operations(function.body) if op.name == "in_bounds"}
        self._inside: dict[tuple[ir.Value, ...], Reg | Coherent] = {}  # By (index, extent).
        self.lanes, self.a, self.uniformity = lanes, lanes.a, uniformity
        self._open: dict[ir.Block, _OpenBlock] = {}
        self._loop_depth = 0
        self._known: Mapping[ir.Value, ir.Value] = {}

    @abstractmethod
    def effect(self, op: ir.Op) -> None:
        """Emits an operation that is not plain arithmetic."""

    @abstractmethod
    def threads(self, threads: ir.Threads) -> None: ...

    @abstractmethod
    def poll(self, turns: Reg | None = None) -> None:
        """Counts turns of a loop, and now and then asks whether the launch is to stop."""

    def body(self, statements: Sequence[ir.Statement]) -> None:
        is_counted = False
        for s in statements:
            if isinstance(s, ir.Op):
                if s.args and s.name in PURE and s.name not in LIBRARY_MATH:
                    self._arithmetic(s)
                elif s.name == "expect_turns":
                    self.poll(self.lanes.first(s.args[0]))
                    is_counted = True
                else:
                    self.effect(s)
            elif isinstance(s, ir.Break):
                for condition in self._alternatives(s.condition):
                    self._leave(s, condition)
            elif isinstance(s, ir.Block):
                self._block(s)
            elif isinstance(s, ir.Loop):
                self._loop(s, is_counted or _is_brief(s))
            else:
                self.threads(s)

    def body_knowing(
        self, statements: Sequence[ir.Statement], known: Mapping[ir.Value, ir.Value]
    ) -> None:
        """Emits one of several copies of the statements, in which some values equal others."""
        lanes = self.lanes
        held, inside, mask = dict(lanes.held), dict(self._inside), lanes.mask
        lanes.held |= {value: lanes.get(known[value]) for value in known if value in held}
        self._known = known
        self.body(statements)
        self._known, lanes.held, self._inside, lanes.mask = {}, held, inside, mask

    def _arithmetic(self, op: ir.Op) -> None:
        lanes, (result,) = self.lanes, op.results
        stride = self.uniformity.stride(result)
        if same := self._known.get(result):
            is_varying_bool = stride is None and result.type is ir.BOOL
            lanes.held[result] = _CERTAIN[same] if is_varying_bool else lanes.get(same)
        elif op.name == "in_bounds" and op.args in self._inside:
            lanes.held[result] = self._inside[op.args]
        elif stride is None and (guess := affine.guess(lanes, op)):
            lanes.held[result] = guess
        elif op.name == "wrap" and (stride == 0 or result in self._checked):
            self._wrap(op)
        elif stride is None:
            lanes.held[result] = small_integers.guess(lanes, op) or lanes.compute(op)
        elif stride and op.name == "and" and range_of(op.args[1]) == (lanes.width - 1,) * 2:
            lanes.held[result] = Affine(constant("i64", 0), stride)  # The lane's own number.
        else:
            first = lanes.compute_first(op)
            lanes.held[result] = Affine(first, stride) if stride else first

    def _wrap(self, op: ir.Op) -> None:
        """One test serves a wrap and its bounds check, since few indices need either."""
        a, lanes, (index, extent), (result,) = self.a, self.lanes, op.args, op.results
        test = ir.Op("in_bounds", op.args, [ir.BOOL])
        if not self.uniformity.varies(result):
            wrapped, inside = a.variable(lanes.first(index)), a.variable(TRUE)
            with a.when(a.invert(lanes.compute_first(test)), "unlikely"):
                # Testing the index itself lets it share a register with the result.
                x, size = lanes.first(index), lanes.first(extent)
                a.set(inside, a.compare("ult", a.invert(x), size))
                a.set(wrapped, lanes.compute_first(op))
            lanes.held[result], self._inside[result, extent] = a.get(wrapped), a.get(inside)
            return
        lanes.held[test.results[0]] = small_integers.guess(lanes, test) or lanes.compute(test)
        plain = a.compare("eq", lanes.where(test.results[0]).bits, lanes.mask.bits)
        element, held = lanes.stored_element(result), lanes.get(index)
        if isinstance(held, Short):
            lanes.held[result] = Short(held.low, a.all(held.valid, plain), (0, held.bounds[1]))
        else:
            lanes.held[result] = lanes.choose(
                plain, lambda: lanes.vector(index, element), lambda: lanes.compute(op), "likely"
            )
        self._inside[result, extent] = Coherent(plain, FALSE)

    def define(self, value: ir.Value, reg: Reg) -> None:
        """Holds `reg` in the form that the analysis expects of `value`."""
        lanes, stride = self.lanes, self.uniformity.stride(value)
        if stride is not None:
            lanes.held[value] = Affine(reg, stride) if stride else reg
        else:
            lanes.held[value] = lanes.stored(
                value, reg if reg.lanes else self.a.splat(reg, lanes.width)
            )

    def _slot(self, value: ir.Value) -> Slot:
        if self.uniformity.stride(value) is None:
            return self.a.slot(self.lanes.stored_element(value), self.lanes.width)
        return self.a.slot(element_of(value.type), 0)

    def _fit(self, value: ir.Value, slot: Slot) -> Reg:
        return self.lanes.vector(value, slot.element) if slot.lanes else self.lanes.first(value)

    def _mask_slots(self, owner: ir.Block | ir.Loop, mask: Mask) -> list[Slot]:
        """Its bits, and where data decides which lanes leave, its vector too."""
        count = 2 if owner in self._ragged else 1
        return [self.a.variable(form) for form in self._forms(mask, count)]

    def _forms(self, mask: Mask, count: int) -> list[Reg]:
        return [mask.bits, self.lanes.to_vector(mask)] if count == 2 else [mask.bits]

    def _set_mask(self, slots: list[Slot], mask: Mask) -> None:
        for slot, form in zip(slots, self._forms(mask, len(slots)), strict=True):
            self.a.set(slot, form)

    def _block(self, block: ir.Block) -> None:
        a, lanes = self.a, self.lanes
        before, divergent = lanes.mask, block in self.uniformity.divergent
        results = [self._slot(value) for value in block.results]
        for slot in results if divergent else ():
            a.set(slot, constant(slot.element, 0, slot.lanes))
        arrived = None
        if block in self.uniformity.with_divergent_exit:
            arrived = self._mask_slots(
                block, Mask(constant("i32", 0), constant(lanes.bool_element, 0, lanes.width))
            )
        opened = self._open[block] = _OpenBlock(
            a.label(), results, arrived, self._loop_depth, divergent
        )
        with lanes.scope():
            self.body(block.body)
        del self._open[block]
        a.start(opened.end)
        lanes.mask = Mask(*map(a.get, arrived)) if arrived else before
        if arrived and divergent:
            a.jump_if(lanes.is_empty(lanes.mask), self._waiting())
        for value, slot in zip(block.results, results, strict=True):
            self.define(value, a.get(slot))

    def _waiting(self) -> str:
        return next(block.end for block in reversed(self._open.values()) if block.is_divergent)

    def _arrive(self, jump: ir.Break, leaving: Mask) -> None:
        a, lanes, target = self.a, self.lanes, self._open[jump.target]
        blends = target.is_divergent and not (
            target.is_untouched and target.loop_depth == self._loop_depth
        )
        target.is_untouched = False
        for slot, arg in zip(target.results, jump.args, strict=True):
            value = self._fit(arg, slot)
            a.set(
                slot,
                a.select(lanes.to_flags(leaving), value, a.get(slot))
                if blends and slot.lanes
                else value,
            )
        if target.arrived:
            for slot, more in zip(
                target.arrived, self._forms(leaving, len(target.arrived)), strict=True
            ):
                a.set(slot, a.binary("or", a.get(slot), more))

    def _alternatives(self, condition: ir.Value) -> list[ir.Value]:
        """Takes an `or` apart where one side can be tested without looking at lanes."""
        either = ir.made_by(condition, "or")
        if either is None or not self.lanes.is_vector(condition):
            return [condition]
        parts = [part for arg in either.args for part in self._alternatives(arg)]
        return [condition] if all(map(self.lanes.is_vector, parts)) else parts

    def _leave(self, jump: ir.Break, when: ir.Value) -> None:
        a, lanes = self.a, self.lanes
        condition, mask = lanes.get(when), lanes.mask
        onward = (
            self._waiting()
            if jump in self.uniformity.divergent_breaks
            else self._open[jump.target].end
        )
        if condition in (FALSE, _CERTAIN[ir.FALSE]):
            return
        if lanes.is_uniform(when):
            assert isinstance(condition, Reg)
            with a.when(condition), lanes.scope():
                self._arrive(jump, mask)
                a.jump(onward)
            if when is ir.TRUE:
                a.end("unreachable")
        elif isinstance(condition, Coherent):
            staying = a.variable(mask.bits)
            with a.when(a.invert(condition.all_false)), lanes.scope():
                bits = lanes.choose(
                    condition.all_true,
                    lambda: mask.bits,
                    lambda: affine.active_bits(lanes, when),
                    "likely",
                )
                self._arrive(jump, Mask(bits))
                a.set(staying, rest := a.binary("xor", mask.bits, bits))
                a.jump_if(lanes.is_empty(Mask(rest)), onward)
            lanes.mask = Mask(a.get(staying))
        elif jump in self._rare_exits:
            self._leave_loop(jump, when, onward)
        else:
            leaving = lanes.where(when)
            if len(jump.args) <= _MAX_BLENDS_WITHOUT_TEST:
                self._arrive(jump, leaving)
            else:
                with a.when(a.invert(lanes.is_empty(leaving))), lanes.scope():
                    self._arrive(jump, leaving)
            vector = a.binary("xor", lanes.to_vector(mask), lanes.to_vector(leaving))
            lanes.mask = Mask(lanes.to_bits(vector), vector)
            a.jump_if(lanes.is_empty(lanes.mask), onward)

    def _leave_loop(self, jump: ir.Break, when: ir.Value, onward: str) -> None:
        """In most turns no lane leaves, and then the mask and the results need no registers."""
        a, lanes, mask = self.a, self.lanes, self.lanes.mask
        bits = a.binary("and", lanes.to_bits(lanes.vector(when, lanes.bool_element)), mask.bits)
        staying = [a.variable(form) for form in mask if form]
        with a.when(a.compare("ne", bits, 0), "unlikely"), lanes.scope():
            self._arrive(jump, Mask(bits))
            rest = Mask(a.binary("xor", mask.bits, bits))
            self._set_mask(staying, rest)
            a.jump_if(lanes.is_empty(rest), onward)
        lanes.mask = Mask(*map(a.get, staying))

    def _loop(self, loop: ir.Loop, is_counted: bool) -> None:
        a, lanes = self.a, self.lanes
        slots = [self._slot(param) for param in loop.params]
        for slot, first in zip(slots, loop.args, strict=True):
            a.set(slot, self._fit(first, slot))
        mask = (
            self._mask_slots(loop, lanes.mask)
            if loop in self.uniformity.with_divergent_exit
            else None
        )
        a.start(top := a.label())
        if mask:
            lanes.mask = Mask(*map(a.get, mask))
        for param, slot in zip(loop.params, slots, strict=True):
            self.define(param, a.get(slot))
        self._loop_depth += 1
        self.body(loop.body)
        self._loop_depth -= 1
        if a.is_open:
            for slot, following in zip(slots, loop.nexts, strict=True):
                a.set(slot, self._fit(following, slot))
            if mask:
                self._set_mask(mask, lanes.mask)
            if not is_counted:
                self.poll()
            a.jump(top)


def _needs_no_mask(loop: ir.Loop, uniformity: Uniformity) -> bool:
    """Whether it only computes, on what is in registers or the same for all lanes."""
    return is_innermost(loop) and all(
        op.name in PURE or not any(map(uniformity.varies, op.args)) for op in operations(loop.body)
    )


def _is_brief(loop: ir.Loop) -> bool:
    """Whether a loop is sure to end too soon to be worth interrupting."""
    counter = find_induction_variable(loop)
    if counter is None or not counter.is_plain or not is_innermost(loop):
        return False
    distance = range_of(counter.stop)[1] - range_of(counter.start)[0]
    return distance <= _MAX_TURNS_WITHOUT_POLL * range_of(counter.step)[0] > 0
