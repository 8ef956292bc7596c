"""Removes from an adjoint all that its gradients do not need: stores, loops and barriers too.

So the sweeps can be written out in full. What remains tells which arrays the tape must keep.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from lanewise import ir
from lanewise.ir.ops import ACCESSES
from lanewise.passes.analysis.flow import copies


def array_of(pointer: ir.Value) -> ir.Value | ir.Allocation:
    return pointer.op.memory if pointer.op else pointer


class Needs:
    """`kept` has the statements, values and arrays that are needed, and None."""

    def __init__(
        self,
        body: Sequence[ir.Statement],
        outputs: Iterable[ir.Value],
        serves: Mapping[ir.Op, Collection[object]],
    ) -> None:
        self.kept: set[object] = set()
        self._needs: defaultdict[object, list[object]] = defaultdict(list)
        self._parents: dict[ir.Statement, ir.Block | ir.Loop | None] = {}
        self._order: dict[ir.Statement, int] = {}
        self._ends: dict[ir.Loop, int] = {}
        self._waiting: defaultdict[ir.Block, list[ir.Break]] = defaultdict(list)  # In order.
        self._note(body, None)
        for op, served in serves.items():
            for each in served:
                self._needs[each].append(op)
        pending: list[object] = [None, *(("written", each) for each in outputs)]
        while pending:
            if (node := pending.pop()) not in self.kept:
                self.kept.add(node)
                pending += self._needs.get(node, ())
                if node in self._order:
                    pending += self._ways_round(node)

    def _note(self, body: Sequence[ir.Statement], parent: ir.Block | ir.Loop | None) -> None:
        needs = self._needs
        for s in body:
            self._parents[s], self._order[s] = parent, len(self._order)
            needs[s].append(parent)
            for result in s.results:
                needs[result].append(s)
            for copy, source in copies(s):
                needs[copy] += source, s
            if isinstance(s, ir.Op):
                needs[s] += (*s.args, *(array_of(v) for v in s.args if v.type.is_pointer))
                if s.name in ACCESSES:
                    self._note_access(s)
            elif isinstance(s, ir.Break):
                needs[s] += s.condition, s.target
                self._waiting[s.target].append(s)
            elif isinstance(s, (ir.Block, ir.Loop)):
                self._note(s.body, s)
                if isinstance(s, ir.Loop):
                    self._ends[s] = len(self._order)

    def _note_access(self, op: ir.Op) -> None:
        contents = "written", array_of(op.args[0])
        if op.name != "load":
            self._needs[contents].append(op)
        for result in op.results:
            self._needs[result].append(contents)

    def _ways_round(self, statement: ir.Statement) -> list[ir.Break]:
        """The breaks that may keep a thread from the statement, or from a repeat of it."""
        found, time = [], self._order[statement]
        parent: ir.Block | ir.Loop | None = self._parents[statement]
        time = self._ends.get(statement, time) if isinstance(statement, ir.Loop) else time
        while parent:
            if isinstance(parent, ir.Loop):
                break  # It is needed too, and its own turn covers the blocks around it.
            waiting = self._waiting[parent]
            while waiting and self._order[waiting[0]] < time:
                found.append(waiting.pop(0))
            parent = self._parents[parent]
        return found

    def pruned(
        self, body: Sequence[ir.Statement]
    ) -> tuple[list[ir.Statement], Mapping[ir.Value, ir.Value]]:
        """Also gives the copy of each value."""
        pruner = _Pruner(ir.Builder([]), self.kept)
        pruner.body(body)
        return pruner.b.body, pruner.values


class _Pruner(ir.Rewriter):
    def __init__(self, builder: ir.Builder, kept: set[object]) -> None:
        super().__init__(builder)
        self.kept = kept

    def only_kept(self, values: Sequence[ir.Value], owners: Sequence[ir.Value]) -> list[ir.Value]:
        return [v for v, owner in zip(values, owners, strict=True) if owner in self.kept]

    def body(self, statements: Sequence[ir.Statement]) -> None:
        super().body([s for s in statements if s in self.kept])

    def block(self, block: ir.Block) -> None:
        results = self.only_kept(block.results, block.results)
        copy = self.blocks[block] = ir.Block([ir.Value(value.type) for value in results])
        with self.b.inside(copy):
            self.body(block.body)
            if not self.b.ended:
                self.b.leave(copy, [ir.const(value.type, 0) for value in results])
        self.bind(results, copy.results)

    def leave(self, jump: ir.Break) -> None:
        args = self.mapped(self.only_kept(jump.args, jump.target.results))
        self.b.leave(self.blocks[jump.target], args, self.value(jump.condition))

    def loop(self, loop: ir.Loop) -> None:
        copy = ir.Loop(self.mapped(self.only_kept(loop.args, loop.params)), self.b.loc)
        with self.b.inside(copy):
            self.bind(self.only_kept(loop.params, loop.params), copy.params)
            self.body(loop.body)
            if not self.b.ended:
                copy.nexts = tuple(self.mapped(self.only_kept(loop.nexts, loop.params)))
