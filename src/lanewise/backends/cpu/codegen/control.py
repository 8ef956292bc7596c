"""Emits blocks, breaks and loops.

Code only runs while some lane is active. A divergent break takes lanes out of the mask and
blends their values into its block's results; once no lane is left, control moves to the end
of the innermost block where lanes may be waiting.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial

from lanewise import ir
from lanewise.backends.cpu.codegen import affine
from lanewise.backends.cpu.codegen.gang import Gang
from lanewise.backends.cpu.codegen.masks import Mask
from lanewise.backends.cpu.codegen.values import CERTAIN, Coherent
from lanewise.backends.cpu.codegen.worker import WorkerState
from lanewise.backends.cpu.llvm.assembler import FALSE, Reg, Slot, constant
from lanewise.ir.ops import PURE
from lanewise.ir.walk import contains, exits, operations
from lanewise.passes.analysis.intervals import range_of
from lanewise.passes.analysis.loops import find_induction_variable, is_innermost
from lanewise.passes.analysis.uniformity import Uniformity

_MAX_BLENDS_WITHOUT_TEST = 4
_MAX_ITERATIONS_WITHOUT_POLL = 1024

# A probe hands out the statements of a body, and may emit code of its own around each.
Probe = Callable[[Gang, Sequence[ir.Statement]], Iterable[ir.Statement]]
PROBE: ContextVar[Probe | None] = ContextVar("lanewise_probe", default=None)


@dataclass
class _OpenBlock:
    end: str
    results: list[Slot]
    arrived: list[Slot] | None  # The mask after it, unless that is the mask before it.
    loop_depth: int
    is_divergent: bool
    is_untouched: bool = True


class Control:
    """`emit` is given each statement that is not control."""

    def __init__(
        self, gang: Gang, worker: WorkerState, emit: Callable[[ir.Op | ir.Threads], None]
    ) -> None:
        self.gang, self.a, self.masks, self.values = gang, gang.a, gang.masks, gang.values
        self.worker, self.emit, self.uniformity = worker, emit, gang.values.forms.certain
        self._rare_exits: set[ir.Break] = set()
        self._open: dict[ir.Block, _OpenBlock] = {}
        self._loop_depth = 0

    def body(self, statements: Sequence[ir.Statement]) -> None:
        is_counted, probe = False, PROBE.get()
        for s in probe(self.gang, statements) if probe else statements:
            if isinstance(s, ir.Break):
                for condition in self._alternatives(s.condition):
                    self._leave(s, condition)
            elif isinstance(s, ir.Block):
                self._block(s)
            elif isinstance(s, ir.Loop):
                self._loop(s, is_counted or _is_brief(s))
            elif isinstance(s, ir.Op) and s.name == "expect_turns":
                # Lanes that took different copies of an earlier loop hold its results apart.
                if self.values.is_uniform(s.args[0]):
                    self.worker.poll(self.values.first(s.args[0]))
                    is_counted = True
            else:
                self.emit(s)

    def _mask_variable(self, owner: ir.Block | ir.Loop, mask: Mask) -> list[Slot]:
        """It keeps the vector too where data decides which lanes leave."""
        return self.masks.variable(mask, owner in self.values.forms.usual.with_divergent_exit)

    def _block(self, block: ir.Block) -> None:
        a, masks, values = self.a, self.masks, self.values
        before, divergent = masks.current, block in self.uniformity.divergent
        results = [values.slot(value) for value in block.results]
        for slot in results if divergent else ():
            a.set(slot, constant(slot.element, 0, slot.lanes))
        arrived = None
        if block in self.uniformity.with_divergent_exit:
            arrived = self._mask_variable(block, masks.nobody)
        opened = _OpenBlock(a.label(), results, arrived, self._loop_depth, divergent)
        self._open[block] = opened
        with values.scope():
            self.body(block.body)
        del self._open[block]
        a.start(opened.end)
        masks.current = masks.get(arrived) if arrived else before
        if arrived and divergent:
            a.jump_if(masks.is_empty(masks.current), self._waiting())
        for value, slot in zip(block.results, results, strict=True):
            values.define(value, a.get(slot))

    def _waiting(self) -> str:
        return next(block.end for block in reversed(self._open.values()) if block.is_divergent)

    def _arrive(self, jump: ir.Break, leaving: Mask) -> None:
        a, masks, values, target = self.a, self.masks, self.values, self._open[jump.target]
        is_first = target.is_untouched and target.loop_depth == self._loop_depth
        blends = target.is_divergent and not is_first
        target.is_untouched = False
        for slot, arg in zip(target.results, jump.args, strict=True):
            value = values.fit(arg, slot)
            if blends and slot.lanes:
                value = a.select(masks.to_flags(leaving), value, a.get(slot))
            a.set(slot, value)
        if target.arrived:
            masks.add(target.arrived, leaving)

    def _alternatives(self, condition: ir.Value) -> list[ir.Value]:
        """Takes an `or` apart where one side can be tested without looking at lanes."""
        either = ir.made_by(condition, "or")
        if either is None or not self.values.is_vector(condition):
            return [condition]
        parts = [part for arg in either.args for part in self._alternatives(arg)]
        return [condition] if all(map(self.values.is_vector, parts)) else parts

    def _leave(self, jump: ir.Break, when: ir.Value) -> None:
        a, masks, values = self.a, self.masks, self.values
        condition, mask = values.get(when), masks.current
        is_divergent = jump in self.uniformity.divergent_breaks
        onward = self._waiting() if is_divergent else self._open[jump.target].end
        if condition in (FALSE, CERTAIN[False]):
            return
        if values.is_uniform(when):
            assert isinstance(condition, Reg)
            with a.when(condition), values.scope():
                self._arrive(jump, mask)
                a.jump(onward)
            if when is ir.TRUE:
                a.end("unreachable")
        elif isinstance(condition, Coherent):
            staying = a.variable(mask.bits)
            with a.when(a.invert(condition.all_false)), values.scope():
                examine = partial(affine.active_bits, self.gang, when)
                bits = values.choose(condition.all_true, lambda: mask.bits, examine, "likely")
                self._arrive(jump, Mask(bits))
                a.set(staying, rest := a.binary("xor", mask.bits, bits))
                a.jump_if(masks.is_empty(Mask(rest)), onward)
            masks.current = Mask(a.get(staying))
        elif jump in self._rare_exits:
            self._leave_loop(jump, when, onward)
        else:
            leaving = self.gang.where(when)
            if len(jump.args) <= _MAX_BLENDS_WITHOUT_TEST:
                self._arrive(jump, leaving)
            else:
                with a.when(a.invert(masks.is_empty(leaving))), values.scope():
                    self._arrive(jump, leaving)
            vector = a.binary("xor", masks.to_vector(mask), masks.to_vector(leaving))
            masks.current = Mask(masks.to_bits(vector), vector)
            a.jump_if(masks.is_empty(masks.current), onward)

    def _leave_loop(self, jump: ir.Break, when: ir.Value, onward: str) -> None:
        """Mostly no lane leaves, and then the mask and the results need no registers."""
        a, masks, values, mask = self.a, self.masks, self.values, self.masks.current
        bits = a.binary("and", masks.to_bits(values.vector(when, masks.element)), mask.bits)
        staying = [a.variable(form) for form in mask if form]
        with a.when(a.compare("ne", bits, 0), "unlikely"), values.scope():
            self._arrive(jump, Mask(bits))
            rest = Mask(a.binary("xor", mask.bits, bits))
            masks.set(staying, rest)
            a.jump_if(masks.is_empty(rest), onward)
        masks.current = masks.get(staying)

    def _loop(self, loop: ir.Loop, is_counted: bool) -> None:
        a, masks, values = self.a, self.masks, self.values
        is_refilled = contains(loop.body, {"active_mask"})  # Then lanes leave it all the time.
        if _needs_no_mask(loop, self.uniformity) and not is_refilled:
            self._rare_exits.update(exits(loop))
        slots = [values.slot(param) for param in loop.params]
        for slot, first in zip(slots, loop.args, strict=True):
            a.set(slot, values.fit(first, slot))
        diverges = loop in self.uniformity.with_divergent_exit
        mask = self._mask_variable(loop, masks.current) if diverges else None
        a.start(top := a.label())
        if mask:
            masks.current = masks.get(mask)
        for param, slot in zip(loop.params, slots, strict=True):
            values.define(param, a.get(slot))
        self._loop_depth += 1
        self.body(loop.body)
        self._loop_depth -= 1
        if a.is_open:
            for slot, following in zip(slots, loop.nexts, strict=True):
                a.set(slot, values.fit(following, slot))
            if mask:
                masks.set(mask, masks.current)
            if not is_counted:
                self.worker.poll()
            a.jump(top)


def _needs_no_mask(loop: ir.Loop, uniformity: Uniformity) -> bool:
    """Whether it only computes, on what is in registers or the same for all lanes."""
    return is_innermost(loop) and all(
        op.name in PURE or not any(map(uniformity.varies, op.args)) for op in operations(loop.body)
    )


def _is_brief(loop: ir.Loop) -> bool:
    """Whether a loop is sure to end too soon to be worth interrupting."""
    induction = find_induction_variable(loop)
    if induction is None or not induction.is_plain or not is_innermost(loop):
        return False
    distance = range_of(induction.stop)[1] - range_of(induction.start)[0]
    return distance <= _MAX_ITERATIONS_WITHOUT_POLL * range_of(induction.step)[0] > 0
