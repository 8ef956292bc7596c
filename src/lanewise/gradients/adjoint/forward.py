"""The two ways in which an adjoint runs the kernel's own code.

The forward sweep runs it once, with its effects on scratch memory, and keeps what is fleeting. A
replay has no effects. It computes again, piece by piece, the values that the backward sweep needs.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.frontend.python.program import Instance
from lanewise.gradients.adjoint.keeping import Occasion, costly_results
from lanewise.gradients.adjoint.workspace import Copy, Spread, Workspace
from lanewise.gradients.analysis.order import strides_over_grid
from lanewise.gradients.preparation.calls import WholeCall
from lanewise.gradients.preparation.convergence import MEETINGS, OutOfStep
from lanewise.ir.ops import PURE
from lanewise.ir.walk import breaks_by_target, contains, defined_in, exits
from lanewise.passes.analysis.loops import only_counter, step_of

_IN_ANY_ORDER = (
    "a gradient depends on what this atomic gave, and so on the order in which the threads ran"
)
_UNSEEN = "a gradient depends on this call, whose function changes memory or cannot be looked into"


class Run(NamedTuple):
    """Of a loop: how many whole turns it had, and its parameters in the turn that left it."""

    turns: ir.Value
    finals: Sequence[ir.Value]


def zeros(values: Sequence[ir.Value]) -> list[ir.Value]:
    return [ir.const(value.type, 0) for value in values]


def last_turn(loop: ir.Loop) -> list[ir.Statement]:
    """As much of the body as the turn that leaves the loop can run."""
    end = max((n for n, s in enumerate(loop.body) if exits(s)), default=-1)
    statements = loop.body[: end + 1]
    if statements and isinstance(jump := statements[-1], ir.Break):
        statements[-1] = ir.Break(jump.target, ir.TRUE, jump.args, jump.loc)
    return statements


class _Forward(ir.Rewriter):
    def __init__(self, work: Workspace) -> None:
        super().__init__(work.b)
        self.work = work
        self.turns: dict[ir.Loop, ir.Value] = {}  # Of the loops around this place, from outside in.
        self.counts: dict[ir.Loop, ir.Value] = {}
        self.conditions: dict[ir.Break, ir.Value] = {}  # In place of their own, once.

    def condition(self, jump: ir.Break) -> ir.Value:
        return self.conditions.pop(jump, None) or self.value(jump.condition)

    def leave(self, jump: ir.Break) -> None:
        self.b.leave(self.blocks[jump.target], self.mapped(jump.args), self.condition(jump))

    def op(self, op: ir.Op) -> None:
        work, args = self.work, self.mapped(op.args)
        if op.name in PURE:
            super().op(op)
        elif op.name == "load":
            cell = work.cell(Copy.AFTER if op in work.final else Copy.BEFORE, op, args[1])
            self.bind(op.results, self.b.emit("load", cell, [op.results[0].type], op.attr))
        elif op.name == "check":
            # Other indices are what they were in the launch, which found them in bounds.
            test = ir.made_by(op.args[0], "in_bounds")
            if test and test.args[0] in work.from_data:
                work.emit_for([self.value(test.args[0])], "check", args, (), op.attr)
        elif op.name == "extern":
            self.call(op)
        else:
            self.bind(op.results, zeros(op.results))

    def note(self, value: ir.Value, occasion: Occasion) -> None:
        capacities = [self.work.capacities[loop] for loop in self.turns]
        self.work.draft.note(value, occasion, self.value(value), capacities)

    def call_arguments(self, op: ir.Op) -> list[ir.Value]:
        """An array's offset follows its pointer."""
        args = self.mapped(op.args)
        for n, pointer in enumerate(op.args):
            if pointer.type is ir.GLOBAL:
                window = self.work.flows.memory_at(pointer, False)
                args[n : n + 2] = self.work.place(Copy.BEFORE, window, pointer, args[n + 1])
        return args

    def call(self, op: ir.Op) -> None:
        call, flows = op.attr, self.work.flows

        def is_steady(pointer: ir.Value) -> bool:
            memory = flows.memory_at(pointer, False)
            if isinstance(memory, int):
                is_python = isinstance(call, WholeCall) and isinstance(call.callee.origin, Instance)
                return is_python and not flows.windows[memory].is_written
            return memory.space is ir.CONSTANT

        pointers = [arg for arg in op.args if arg.type.is_pointer]
        types = [result.type for result in op.results]
        if isinstance(call, WholeCall) and not call.has_effects and all(map(is_steady, pointers)):
            self.bind(op.results, self.b.emit("call", self.call_arguments(op), types, call.callee))
            return
        self.bind(op.results, self.b.emit("extern", (), types, call))
        written = [flows.memory_at(p, True) for p in pointers if getattr(call, "has_effects", True)]
        arrays = [self.work.pointer(Copy.BEFORE, m) if isinstance(m, int) else m for m in written]
        for spoilt in (*self.mapped(op.results), *arrays):
            self.work.refused[spoilt].append(CompileError(_UNSEEN, op.loc))

    def known_count(self, loop: ir.Loop) -> ir.Value | None:
        """Of the whole turns of a loop that only counts."""
        b, counter = self.b, only_counter(loop)
        if not counter:
            return None
        if self.work.spreads[loop] is Spread.NONE:
            return self.work.most_turns(loop)
        start, step, stop = self.mapped([counter.start, counter.step, counter.stop])
        steps = b.op("floordiv", b.op("add", b.op("sub", stop, start), b.op("sub", step, 1)), step)
        return b.op("select", b.op("lt", start, stop), steps, 0)

    def loop(self, loop: ir.Loop) -> None:
        """Adds a count of the turns."""
        b = self.b
        if count := self.known_count(loop):
            self.counts[loop] = count
        copy = ir.Loop([*self.mapped(loop.args), ir.const(ir.I64, 0)], b.loc)
        *params, self.turns[loop] = copy.params
        with b.inside(copy):
            self.bind(loop.params, params)
            self.start_turn(loop)
            if count and self.work.spreads[loop] is Spread.NONE and not strides_over_grid(loop):
                # The lanes can then leave as one.
                self.conditions[exits(loop)[0]] = b.op("le", count, self.turns[loop])
            self.body(loop.body)
            if not b.ended:
                copy.nexts = (*self.mapped(loop.nexts), b.op("add", self.turns[loop], 1))
        del self.turns[loop]

    def start_turn(self, loop: ir.Loop) -> None:
        raise NotImplementedError


class Sweep(_Forward):
    def __init__(self, work: Workspace) -> None:
        super().__init__(work)
        self.public: set[object] = set()  # The memory through which threads hand data on.

    def op(self, op: ir.Op) -> None:
        work, args = self.work, self.mapped(op.args)
        types = [result.type for result in op.results]
        if op.name == "reinterpret_local" or (op.name == "check" and op.fault.error is OutOfStep):
            work.emit_for([None], op.name, args, (), op.attr)
        elif op.name in MEETINGS:
            served = () if op.name in ("shuffle", "ballot") else self.public
            self.bind(op.results, work.emit_for(served, op.name, args, types, op.attr))
        elif op.name == "store" or (op in work.fleeting and op.args):
            pointer, offset = work.cell(Copy.SCRATCH, op, args[1])
            if work.flows.memory(op) in work.restored:
                work.push(op, work.load((pointer, offset), args[2].type), self.turns, self.counts)
            self.bind(
                op.results, self.b.emit(op.name, (pointer, offset, *args[2:]), types, op.attr)
            )
            if pointer.type is not ir.LOCAL:
                self.public.add(pointer.op.memory if pointer.op else pointer)
            if op.name == "atomic":
                work.refused[self.value(op.results[0])].append(CompileError(_IN_ANY_ORDER, op.loc))
        else:
            super().op(op)
        for result in op.results if op in work.fleeting else ():
            work.push(result, self.value(result), self.turns, self.counts)
        self.keep(op)

    def block(self, block: ir.Block) -> None:
        super().block(block)
        self.keep(block)

    def keep(self, statement: ir.Op | ir.Block) -> None:
        for result in costly_results(statement):
            self.note(result, Occasion.SWEEP)
            if result in self.work.kept.from_sweep:
                self.work.push(result, self.value(result), self.turns, self.counts)

    def start_turn(self, loop: ir.Loop) -> None:
        if contains(loop.body, MEETINGS):
            *outer, (_, turn) = self.turns.items()
            self.work.push(loop, turn, dict(outer), self.counts)
            for param in loop.params:
                self.work.push(param, self.value(param), self.turns, self.counts)
                self.work.push((loop, param), self.value(param), dict(outer), self.counts)


class Replay(_Forward):
    def __init__(self, work: Workspace) -> None:
        super().__init__(work)
        self.runs: dict[ir.Loop, Run] = {}  # Of loops that have been run ahead of their place.
        self.unreached: Collection[ir.Block] = ()  # Outside a loop, during its whole turns.
        # Where the breaks that leave a statement go instead, and with what.
        self._detours: dict[ir.Block, tuple[ir.Block, Sequence[ir.Value]]] = {}
        self._ahead: dict[ir.Loop, ir.Block] = {}  # The loop that is about to be run so.
        self._running_ahead: set[ir.Loop] = set()

    def op(self, op: ir.Op) -> None:
        if op in self.work.fleeting:
            self.bind(op.results, [self.work.pop(v, v.type, self.turns) for v in op.results])
        else:
            super().op(op)
            self.keep_or_recall(op)

    def keep_or_recall(self, statement: ir.Op | ir.Block) -> None:
        """What has just computed a result that is recalled is then of no use, and is pruned."""
        work = self.work
        for result in costly_results(statement):
            innermost = dict(list(self.turns.items())[-1:])
            self.note(result, occasion := self.occasion(innermost))
            if result in work.kept.from_sweep:
                self.bind([result], [work.pop(result, result.type, self.turns)])
            elif result in work.kept.from_run_ahead and occasion is Occasion.RUN_AHEAD:
                work.push(result, self.value(result), innermost, self.counts)
            elif result in work.kept.from_run_ahead and occasion is Occasion.AFTER_RUN_AHEAD:
                self.bind([result], [work.pop(result, result.type, innermost)])

    def occasion(self, innermost: Collection[ir.Loop]) -> Occasion:
        if not self._running_ahead.isdisjoint(innermost):
            return Occasion.RUN_AHEAD
        has_run = any(loop in self.runs and not contains(loop.body, MEETINGS) for loop in innermost)
        return Occasion.AFTER_RUN_AHEAD if has_run else Occasion.OTHER_REPLAY

    def leave(self, jump: ir.Break) -> None:
        if jump.target in self.unreached:
            return
        if jump.target in self._detours:
            self.b.leave(*self._detours[jump.target], self.condition(jump))
        else:
            super().leave(jump)

    def block(self, block: ir.Block) -> None:
        copy = self.blocks[block] = ir.Block([ir.Value(value.type) for value in block.results])
        with self.b.inside(copy):
            self.body(block.body)
            if not self.b.ended:  # Its last break is known not to be reached.
                self.b.leave(copy, zeros(copy.results))
        self.bind(block.results, copy.results)
        self.keep_or_recall(block)

    def until_exit(self, block: ir.Block) -> ir.Value:
        """Replays a block that may be left for one further out. Gives whether it was."""
        first = block.body[0]
        if isinstance(first, ir.Break) and breaks_by_target(block.body).get(block) == [first]:
            self.bind(block.results, self.mapped(first.args))  # It is an `if` with an `else`.
            return self.b.op("not", self.value(first.condition))
        around = ir.Block([ir.Value(value.type) for value in (ir.TRUE, *block.results)])
        before, detour = self._detours, (around, [ir.TRUE, *zeros(block.results)])
        self._detours = before | {jump.target: detour for jump in exits(block)}
        with self.b.inside(around):
            self.block(block)
            self.b.leave(around, [ir.FALSE, *self.mapped(block.results)])
        self._detours = before
        self.bind(block.results, around.results[1:])
        return around.results[0]

    def loop(self, loop: ir.Loop) -> None:
        if loop not in self.runs and not contains(loop.body, MEETINGS):
            super().loop(loop)
            return
        self.turns[loop], finals = self.runs.get(loop) or self.run_ahead(loop)
        self.bind(loop.params, finals)
        self.body(last_turn(loop))
        del self.turns[loop]

    def run_ahead(self, loop: ir.Loop) -> Run:
        """Replays the whole turns and keeps their parameters, unless the forward sweep has."""
        self.b.loc = loop.loc or self.b.loc
        if contains(loop.body, MEETINGS):
            count = self.known_count(loop) or self.work.pop(loop, ir.I64, self.turns)
            finals = (self.work.pop((loop, p), p.type, self.turns) for p in loop.params)
            return Run(count, list(map(self.counters(loop, count).get, loop.params, finals)))
        end = ir.Block([ir.Value(value.type) for value in (*loop.params, ir.const(ir.I64, 0))])
        before, self._ahead[loop] = self._detours, end
        self._running_ahead.add(loop)
        with self.b.inside(end):
            super().loop(loop)
        self._running_ahead.remove(loop)
        self._detours = before
        count = self.known_count(loop) or end.results[-1]
        counted = self.counters(loop, count)
        return Run(count, list(map(counted.get, loop.params, end.results)))

    def start_turn(self, loop: ir.Loop) -> None:
        if loop not in self._ahead:
            return
        turn = self.turns[loop]
        detour = self._ahead.pop(loop), [*self.mapped(loop.params), turn]
        self._detours = self._detours | {jump.target: detour for jump in exits(loop)}
        for param in loop.params:
            self.work.push(param, self.value(param), {loop: turn}, self.counts)

    def counters(self, loop: ir.Loop, turn: ir.Value) -> dict[ir.Value, ir.Value]:
        """The parameters that follow from the turn's number."""
        b, inner, found = self.b, defined_in([loop]), {}
        for param, start in zip(loop.params, loop.args, strict=True):
            if (step := step_of(loop, param)) and step not in inner:
                distance = b.op("mul", b.cast(turn, param.type), self.value(step))
                found[param] = b.op("add", self.value(start), distance)
        return found

    def enter_turn(self, loop: ir.Loop, turn: ir.Value) -> None:
        """Sets the parameters of a loop that has been run ahead."""
        self.turns[loop], counted = turn, self.counters(loop, turn)
        turns = self.turns if contains(loop.body, MEETINGS) else {loop: turn}
        kept = (counted.get(p) or self.work.pop(p, p.type, turns) for p in loop.params)
        self.bind(loop.params, list(kept))
