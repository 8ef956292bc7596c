"""Walks a function's flow graph, turning its edges into blocks, loops and breaks.

Types are found on the way. A branch on a constant is never entered; where paths meet, the types
of live variables are unified; a loop is compiled again until its variables' types stop changing.
A loop over items of different types is compiled once for each item.
An error only abandons its path, because a later iteration may supply what was missing.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from lanewise import ir
from lanewise.errors import CompileError, add_caller, as_compile_error
from lanewise.frontend.python.calls import keep
from lanewise.frontend.python.closures import CellReference
from lanewise.frontend.python.context import FunctionContext
from lanewise.frontend.python.flow import Node
from lanewise.frontend.python.interpreter import Interpreter, State
from lanewise.language import boxes, literals
from lanewise.language.boxes import BOX, Conflict
from lanewise.language.context import OUTER
from lanewise.language.python import iteration
from lanewise.language.python.exceptions import throw
from lanewise.language.signatures import Fit, fit, passed_as
from lanewise.language.types import Type, none, unify, unify_all
from lanewise.language.values import NONE, Value, split, zero

Slot = str | int  # A variable, or a position on the stack.
Next = tuple[Node, State] | None  # Where compilation goes on, at the builder's insertion point.
_RESULT = "the result"  # The slot of the returned value. No variable has this name.


class _Arrival(NamedTuple):
    body: list[ir.Statement]
    jump: ir.Break
    values: dict[Slot, Value]


class _Label:
    """An open block. Its breaks get their values once all of them are known."""

    def __init__(self, b: ir.Builder) -> None:
        self.block = ir.Block()
        self.outer = b.body
        self.arrivals: list[_Arrival] = []
        b.body.append(self.block)
        b.body = self.block.body


def _state(values: dict[Slot, Value]) -> State:
    variables = {slot: value for slot, value in values.items() if isinstance(slot, str)}
    return State(variables, [values[n] for n in range(len(values) - len(variables))])


def _describe(slot: Slot) -> str:
    if slot == _RESULT:
        return _RESULT
    return f"`{slot}`" if isinstance(slot, str) else "this value"


class ControlFlow:
    def __init__(self, ctx: FunctionContext, result_type: Type | None) -> None:
        self.ctx, self.b, self.boxes = ctx, ctx.b, ctx.boxes
        self.errors: list[CompileError] = []
        self._interpreter = Interpreter(ctx)
        self._result_type = result_type
        self._labels: dict[Node | None, _Label] = {None: _Label(self.b)}
        self._loop_types: dict[Node, dict[Slot, Type]] = {}

    def translate(
        self, entry: Node, variables: dict[str, Value]
    ) -> tuple[Value | None, dict[str, Value]]:
        """The function's result, or None if it never returns, and the boxes that outlast it.

        Errors are left in `errors`.
        """
        self.ctx.place = entry.instructions[0].loc
        if self.ctx.tracer:
            self.ctx.tracer.enter(variables)
        self._run((entry, State(self._with_cells(variables), [])))
        try:
            merged = self._close(None) or {}
        except Exception as error:
            self._abandon(error)
            merged = {}
        return merged.pop(_RESULT, None), {str(box): value for box, value in merged.items()}

    def _with_cells(self, arguments: dict[str, Value]) -> dict[str, Value]:
        variables = dict(arguments)
        for name, value in arguments.items():
            self._interpreter.lists.note_store(name, value)
        for name in self.ctx.source.py_func.__code__.co_cellvars:
            variables[OUTER + name] = Value(CellReference(BOX + name))
            if name in variables:
                variables[BOX + name] = variables.pop(name)
        types = (type for value in variables.values() for type in boxes.nested_types(value.type))
        self.boxes.count = sum(isinstance(type, boxes.Reference) for type in types)
        return variables

    def _slots(self, state: State, target: Node) -> dict[Slot, Value]:
        """What must reach the target."""
        variables = state.variables
        slots: dict[Slot, Value] = dict(enumerate(state.stack))
        if target.instructions[0].name == "pop":  # It may be an iterator, of any type by now.
            slots[len(slots) - 1] = NONE
        slots |= {n: variables[n] for n in sorted(target.live) if n in variables}
        slots |= {n: value for n, value in variables.items() if n.startswith(OUTER)}
        if not self.boxes.count:
            return slots
        slots |= {
            n: variables[n] for n in sorted(variables) if boxes.is_box(n) and boxes.is_fixed(n)
        }
        return boxes.for_a_join(slots, variables)

    def _abandon(self, problem: Exception) -> None:
        error = as_compile_error(problem)
        add_caller(error, None if self.ctx.is_library else self.ctx.place)
        self.errors.append(error)

    def _attempt(self, step: Callable[[], Next]) -> Next:
        body = self.b.body
        try:
            return step()
        except Exception as error:
            self._abandon(error)
            self.b.body = body
            return None

    def _run(self, position: Next) -> None:
        while position:
            node, state = position
            if node.loop:
                position = self._before(node.loop_followers, lambda: self._loop(node, state))  # noqa: B023
            else:
                position = self._node(node, state)

    def _node(self, node: Node, state: State) -> Next:
        self.boxes.variables = state.variables

        def straight_line() -> Next:
            for instruction in node.instructions:
                self.ctx.move_to(instruction.loc)
                if instruction.name not in ("branch", "return", "raise"):
                    self._interpreter.execute(instruction, state)
                    if self.ctx.tracer:
                        self.ctx.tracer.go_on(instruction)
            return node, state

        return self._attempt(straight_line) and self._before(
            node.followers, lambda: self._leave(node, state)
        )

    def _before(self, followers: Sequence[Node], build: Callable[[], Next]) -> Next:
        """Builds code that may break to `followers`, then them. The last is left to the caller."""
        for follower in reversed(followers):
            self._labels[follower] = _Label(self.b)
        position = self._attempt(build)
        for follower in followers:
            self._run(position)
            position = self._resume(follower)
        return position

    def _resume(self, node: Node) -> Next:
        self.ctx.move_to(node.instructions[0].loc)
        try:
            merged = self._close(node)
        except Exception as error:
            self._abandon(error)
            return None
        return None if merged is None else (node, _state(merged))

    def _leave(self, node: Node, state: State) -> Next:
        last, tracer = node.instructions[-1].name, self.ctx.tracer
        if tracer and last in ("return", "raise"):
            tracer.leave(node.instructions[-1], state.stack[-1])
        if last == "return":
            self._return(keep(self.ctx, state.stack.pop()))
            return None
        if last == "raise":
            throw(self.ctx, state.stack.pop())
            self._jump_out({})
            return None
        if last != "branch":
            return self._follow(node, node.successors[0], state)
        condition = self.ctx.truth(state.stack.pop())
        if tracer:
            tracer.branch(node.instructions[-1], condition)
        first, second = node.successors
        if isinstance(condition, ir.Const) or first is second:
            return self._follow(node, second if condition is ir.FALSE else first, state)
        if self._is_jump(node, second) or (
            not self._is_jump(node, first) and second.order < first.order
        ):
            first, second, condition = second, first, self.b.op("not", condition)
        if self._is_jump(node, first):
            self._jump(first, self._slots(state, first), condition)
        else:
            with self.b.only_if(condition):
                self._run((first, state.copy()))
        return self._follow(node, second, state)

    def _return(self, value: Value) -> None:
        wanted = self._result_type or value.type
        if wanted == none and value.type != none:
            raise CompileError(
                f"a kernel or a void function cannot return a value, and this returns {value}"
            )
        if fit(value.type, wanted) is not Fit.NONE and wanted != value.type:
            wanted = passed_as(value.type, wanted)  # A signature does not say where an array is.
        self._jump_out({_RESULT: self.ctx.convert(value, wanted)})

    def _jump_out(self, slots: dict[Slot, Value]) -> None:
        if self.boxes.count:
            given = (
                n for n in sorted(self.boxes.variables) if boxes.is_box(n) and boxes.is_callers(n)
            )
            slots = boxes.for_a_join(
                slots | {n: self.boxes.variables[n] for n in given}, self.boxes.variables
            )
        self._jump(None, slots)

    def _is_jump(self, source: Node, target: Node) -> bool:
        return target.is_follower or target.order <= source.order

    def _follow(self, source: Node, target: Node, state: State) -> Next:
        if not self._is_jump(source, target):
            return target, state
        self._jump(target, self._slots(state, target))
        return None

    def _jump(
        self, target: Node | None, values: dict[Slot, Value], when: ir.Value = ir.TRUE
    ) -> None:
        label = self._labels[target]
        jump = ir.Break(label.block, when, (), self.b.loc)
        self.b.body.append(jump)
        label.arrivals.append(_Arrival(self.b.body, jump, values))

    def _close(self, target: Node | None) -> dict[Slot, Value] | None:
        """Ends a label's block. Gives the values after it, or None if nothing arrives."""
        label = self._labels.pop(target)
        block, arrivals = label.block, label.arrivals
        self.b.body = label.outer
        if not arrivals:
            label.outer[-1:] = block.body
            inside = {s for s in block.body if isinstance(s, ir.Break)}
            for other in self._labels.values() if inside else ():
                other.arrivals = [
                    a._replace(body=label.outer) if a.jump in inside else a for a in other.arrivals
                ]
            return None
        types: dict[Slot, Type] = {}
        for slot in {slot: None for arrival in arrivals for slot in arrival.values}:
            found = [arrival.values[slot].type for arrival in arrivals if slot in arrival.values]
            types[slot] = self._unified(slot, found)
        rows = [self._convert_before(arrival, types) for arrival in arrivals]
        parts: list[ir.Value] = []
        for column in zip(*rows, strict=True):
            first = column[0]
            outlives_block = isinstance(first, ir.Const) or first.serial < block.serial
            if outlives_block and all(part is first for part in column):
                parts.append(first)
                continue
            parts.append(ir.Value(first.type))
            block.results += (parts[-1],)
            for arrival, part in zip(arrivals, column, strict=True):
                arrival.jump.args += (part,)
        merged = dict(zip(types, split(list(types.values()), parts), strict=True))
        for slot, value in merged.items():
            if isinstance(slot, int) and value.type.host_class:  # As in `v.x += a if c else b`.
                names = {arrival.values[slot].name for arrival in arrivals}
                value.name = names.pop() if len(names) == 1 else ""
        return merged

    def _convert_before(self, arrival: _Arrival, types: dict[Slot, Type]) -> list[ir.Value]:
        conversions: list[ir.Statement] = []
        with self.b.into(conversions):
            parts = self._parts(arrival.values, types)
        if conversions:
            at = arrival.body.index(arrival.jump)
            arrival.body[at:at] = conversions
        return parts

    def _parts(self, values: dict[Slot, Value], types: dict[Slot, Type]) -> list[ir.Value]:
        converted = [
            self.ctx.convert(values[s], type) if s in values else zero(type)
            for s, type in types.items()
        ]
        return [part for value in converted for part in value.parts]

    def _loop(self, header: Node, state: State) -> Next:
        self.boxes.variables = state.variables
        is_for = header.instructions[0].name == "has_next"
        if is_for and iteration.is_unrolled(self.ctx, state.stack[-1].type):
            self._unroll(header, state)
            return None
        entering = self._slots(state, header)
        # Starting from the types of the last visit keeps nested loops from costing exponentially.
        types = self._loop_types.setdefault(header, {})
        changing: set[Slot] = {*header.assigned, *types}
        if is_for:
            changing.add(len(state.stack) - 1)
            types.pop(len(state.stack) - 1, None)  # The iterator is new at each visit.
        self._widen(types, entering, changing)
        body, start, errors = self.b.body, len(self.b.body), len(self.errors)
        counts = [(label, len(label.arrivals)) for label in self._labels.values()]
        while True:
            self.ctx.move_to(header.instructions[0].loc)
            loop = ir.Loop(self._parts(entering, types), self.b.loc)
            with self.b.inside(loop):
                self._labels[header] = _Label(self.b)
                params = dict(zip(types, split(list(types.values()), loop.params), strict=True))
                self._run(self._node(header, _state(entering | params)))
                self.ctx.move_to(header.instructions[0].loc)
                repeating = self._close(header)
                if repeating is None:
                    return None
                # Which boxes and vectors a loop changes shows only once it is compiled.
                may_hide = self.boxes.count or self._interpreter.has_replaced_components
                late = _changed(entering, repeating) - changing if may_hide else set()
                changing |= late
                self._widen(types, entering, late)
                if not self._widen(types, repeating, changing) and not late:
                    loop.nexts = tuple(self._parts(repeating, types))
                    return None
            del body[start:], self.errors[errors:]
            for label, count in counts:
                del label.arrivals[count:]

    def _unified(self, slot: Slot, types: Sequence[Type]) -> Type:
        return unified(slot, literals.at_a_join(types) if self.ctx.has_weak_literals else types)

    def _widen(
        self, types: dict[Slot, Type], values: dict[Slot, Value], changing: set[Slot]
    ) -> bool:
        """Makes `types` hold `values` too, and says whether that changed any."""
        before = dict(types)
        for slot, value in values.items():
            if slot in changing:
                types[slot] = self._unified(slot, [types.get(slot, value.type), value.type])
        return types != before

    def _unroll(self, header: Node, state: State) -> None:
        """Each iteration has its own copy of the code before a `break`, which may use the item."""
        outer_types, steps = self._loop_types, header.last_steps
        outer_labels = {node: self._labels.pop(node) for node in steps}
        try:
            while True:
                self._loop_types = {}  # One item's types say nothing of the next one's.
                self._labels[header] = _Label(self.b)
                self._run(self._before(steps, partial(self._node, header, state)))
                self.ctx.move_to(header.instructions[0].loc)
                repeating = self._close(header)
                if repeating is None:
                    return
                state = _state(repeating)
        finally:
            self._loop_types = outer_types
            self._labels.update(outer_labels.items())


def _changed(before: dict[Slot, Value], after: dict[Slot, Value]) -> set[Slot]:
    return {slot for slot, value in after.items() if not is_same(before.get(slot), value)}


def is_same(first: Value | None, second: Value) -> bool:
    return first is not None and (first.type, first.parts) == (second.type, second.parts)


def unified(slot: Slot, types: Sequence[Type]) -> Type:
    is_box = boxes.is_box(slot)
    if is_box and (earlier := next((t for t in types if isinstance(t, Conflict)), None)):
        return earlier
    common = unify_all(types)
    if common is not None:
        return common
    other = next((type for type in types if not unify(type, types[0])), types[-1])
    reason = f"is {types[0]} on one path and {other} on another"
    if repr(other) == repr(types[0]):
        reason = f"is {other}, but not of the same kind, or not shared alike, on every path"
    if is_box:
        return Conflict(reason)
    raise CompileError(f"{_describe(slot)} {reason}")
