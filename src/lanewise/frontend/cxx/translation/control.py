"""Walks a function's flow graph, turning its edges into blocks, loops and breaks.

The values that are live on an edge travel along it, as variables would. Where edges meet, those
that differ, or that would go out of scope, become a block's results.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Protocol

from lanewise import ir
from lanewise.frontend.cxx.translation.graph import Edge, Graph, Node
from lanewise.frontend.cxx.translation.llvm import nodes as llvm
from lanewise.frontend.cxx.translation.scalars import Scalar, parts, rebuilt

Values = dict[llvm.Value, list[Scalar]]  # Each has a scalar for each leaf of its type.
Next = tuple[Node, Values] | None  # Where translation goes on, at the builder's insertion point.
RESULT = llvm.Value("ret", llvm.VOID)  # The variable that holds what is returned.


class Instructions(Protocol):
    """What the walk needs done for it. `values` are those in scope."""

    b: ir.Builder
    values: Values

    def execute(self, instruction: llvm.Value) -> None: ...
    def move_to(self, instruction: llvm.Value) -> None: ...
    def all(self, value: llvm.Value) -> list[Scalar]: ...
    def is_among(self, value: llvm.Value, numbers: Sequence[int]) -> ir.Value: ...
    def finish(self, last: llvm.Value) -> list[Scalar]: ...
    def settled(self, variable: llvm.Value, scalars: list[Scalar] | None) -> list[Scalar]: ...
    def carried(
        self, variable: llvm.Value, scalars: list[Scalar] | None, is_first: bool
    ) -> list[Scalar]: ...


class _Label:
    """An open block. Its breaks get their values once all of them are known."""

    def __init__(self, b: ir.Builder) -> None:
        self.block, self.outer = ir.Block(), b.body
        self.arrivals: list[tuple[ir.Break, Values]] = []
        b.body.append(self.block)
        b.body = self.block.body


class ControlFlow:
    def __init__(self, graph: Graph, instructions: Instructions) -> None:
        self.graph, self.code, self.b = graph, instructions, instructions.b
        self._labels: dict[Node | None, _Label] = {}

    def translate(self, arguments: Values) -> list[Scalar] | None:
        """The function's result, or None if it never returns."""
        self._labels[None] = _Label(self.b)
        self._run((self.graph.nodes[0], arguments))
        merged = self._close(None)
        return None if merged is None else merged[RESULT]

    def _run(self, position: Next) -> None:
        while position:
            node, values = position
            if node.loop:
                position = self._before(node.loop_followers, lambda: self._loop(node, values))  # noqa: B023
            else:
                position = self._node(node, values)

    def _node(self, node: Node, values: Values) -> Next:
        code = self.code
        code.values = values
        for instruction in node.instructions:
            code.execute(instruction)
            if not self.graph.is_reducible and instruction.name:
                # Any value may come round a loop that it was not defined before.
                values[instruction] = code.settled(instruction, values[instruction])
        return self._before(node.followers, lambda: self._leave(node, values))

    def _before(self, followers: Sequence[Node], build: Callable[[], Next]) -> Next:
        """Builds code that may break to `followers`, then them. The last is left to the caller."""
        for follower in reversed(followers):
            self._labels[follower] = _Label(self.b)
        position = build()
        for follower in followers:
            self._run(position)
            merged = self._close(follower)
            position = None if merged is None else (follower, merged)
        return position

    def _leave(self, node: Node, values: Values) -> Next:
        b, code = self.b, self.code
        code.move_to(node.last)
        if not node.edges:
            self._jump(None, {RESULT: code.finish(node.last)})
            return None
        *tested, last = node.edges
        tests = [(code.is_among(node.last.operands[0], edge.cases), edge) for edge in tested]
        is_if = len(tests) == 1 and not self._is_jump(node, tested[0].target)
        if is_if and (
            self._is_jump(node, last.target) or last.target.order < tested[0].target.order
        ):
            tests, last = [(b.op("not", tests[0][0]), last)], tested[0]
        for condition, edge in tests:
            if condition is ir.TRUE:
                last = edge
                break
            if condition is not ir.FALSE:
                self._branch(node, edge, self._along(edge, node, values), condition)
        arriving = self._along(last, node, values)
        if not self._is_jump(node, last.target):
            return last.target, arriving
        self._jump(last.target, arriving)
        return None

    def _branch(self, node: Node, edge: Edge, arriving: Values, condition: ir.Value) -> None:
        if self._is_jump(node, edge.target):
            self._jump(edge.target, arriving, condition)
        else:
            with self.b.only_if(condition):
                self._run((edge.target, arriving))

    def _along(self, edge: Edge, source: Node, values: Values) -> Values:
        code = self.code
        code.values = values
        code.move_to(source.last)
        arriving = {value: values[value] for value in edge.target.live if value in values}
        for phi, operand in edge.assigned.items():
            if phi in edge.target.live:
                arriving[phi] = code.settled(phi, code.all(operand))
        return arriving

    def _is_jump(self, source: Node, target: Node) -> bool:
        return target.is_follower or target.order <= source.order

    def _jump(self, target: Node | None, values: Values, when: ir.Value = ir.TRUE) -> None:
        label = self._labels[target]
        jump = ir.Break(label.block, when, (), self.b.loc)
        self.b.body.append(jump)
        label.arrivals.append((jump, values))

    def _close(self, target: Node | None) -> Values | None:
        """Ends a label's block. Gives the values after it, or None if nothing arrives."""
        label = self._labels.pop(target)
        self.b.body = label.outer
        if not label.arrivals:
            label.outer[-1:] = label.block.body
            return None
        merged: Values = {}
        for variable in {each: None for _, values in label.arrivals for each in values}:
            rows = [values.get(variable) for _, values in label.arrivals]
            given = next(row for row in rows if row is not None)
            columns = ([row[n] if row else None for row in rows] for n in range(len(given)))
            merged[variable] = [self._merge(label, column) for column in columns]
        return merged

    def _merge(self, label: _Label, choices: Sequence[Scalar | None]) -> Scalar:
        """A path that gives no value is one on which it is never used."""
        block = label.block
        given = [choice for choice in choices if choice is not None]
        blank = [p if isinstance(p, ir.Const) else ir.const(p.type, 0) for p in parts(given[0])]
        rows = [blank if choice is None else parts(choice) for choice in choices]
        new = []
        for column in zip(*rows, strict=True):
            first = column[0]
            outlives_block = isinstance(first, ir.Const) or first.serial < block.serial
            if outlives_block and all(part is first for part in column):
                new.append(first)
                continue
            new.append(ir.Value(first.type))
            block.results += (new[-1],)
            for (jump, _), part in zip(label.arrivals, column, strict=True):
                jump.args += (part,)
        is_unchanged = tuple(new) == parts(given[0]) and all(each is given[0] for each in given)
        return given[0] if is_unchanged else rebuilt(given, new)

    def _loop(self, header: Node, values: Values) -> Next:
        code, assigned = self.code, header.assigned_in_loop()
        code.move_to(header.last)
        changing = [variable for variable in header.live if variable in assigned]
        first = {each: code.carried(each, values.get(each), True) for each in changing}
        loop = ir.Loop([p for row in first.values() for s in row for p in parts(s)], self.b.loc)
        params = iter(loop.params)
        inner = dict(values)
        for variable, row in first.items():
            started = [rebuilt([scalar], [next(params) for _ in parts(scalar)]) for scalar in row]
            inner[variable] = code.settled(variable, started)
        with self.b.inside(loop):
            self._labels[header] = _Label(self.b)
            self._run(self._node(header, inner))
            if (again := self._close(header)) is not None:
                rows = [code.carried(each, again.get(each), False) for each in changing]
                loop.nexts = tuple(part for row in rows for s in row for part in parts(s))
        return None
