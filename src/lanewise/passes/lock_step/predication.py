"""Makes threads meet at given points, even inside branches and loops that only some of them run.

Around such a point no thread may branch away. So all of them go through those statements, with a
flag that says whether they are really there: a break clears the flag, and an effect tests it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence, Set
from contextlib import contextmanager
from enum import Enum, auto

from lanewise import ir
from lanewise.ir.ops import BARRIERS, PURE
from lanewise.ir.walk import exits, walk
from lanewise.passes.analysis.uniformity import across_block, kernel_exit
from lanewise.passes.analysis.waits import is_barrier

_WHOLE_WARP = ir.const(ir.U32, -1)


class Scope(Enum):
    WARP = auto()
    BLOCK = auto()  # More threads than need to, for a back end on which barriers are cheaper.


def meet_at(kernel: ir.Function, points: Set[ir.Statement], scope: Scope) -> ir.Function:
    return Predicator(kernel, points, scope).run(kernel)


def _zeros(values: Sequence[ir.Value]) -> list[ir.Value]:
    return [ir.const(value.type, 0) for value in values]


class Predicator(ir.Rewriter):
    def __init__(self, kernel: ir.Function, points: Set[ir.Statement], scope: Scope) -> None:
        super().__init__()
        self.points, self.scope = points, scope
        self.divergent = across_block(kernel, range(3)).divergent - {kernel_exit(kernel)}
        self.around_points: set[ir.Statement] = set()
        self.around_meetings: set[ir.Statement] = set()  # The kernel's own barriers too.
        for s in reversed(walk(kernel.body)):
            inner = s.body if isinstance(s, (ir.Block, ir.Loop)) else []
            if any(t in points or t in self.around_points for t in inner):
                self.around_points.add(s)
            holds_meeting = s in self.around_points or not self.around_meetings.isdisjoint(inner)
            if holds_meeting or is_barrier(s):
                self.around_meetings.add(s)
        self.active: ir.Value = ir.TRUE
        # For each open block that has become flags: whether the thread has left it, and with what.
        self.left: dict[ir.Block, list[ir.Value]] = {}

    def body(self, statements: Sequence[ir.Statement]) -> None:
        for s in statements:
            self.b.loc = getattr(s, "loc", None) or self.b.loc
            if s in self.points:
                self.meet()
            if isinstance(s, ir.Block) and s in self.around_points and s in self.divergent:
                self.flag_block(s)
            elif not self.left or (isinstance(s, ir.Op) and s.name in PURE | BARRIERS):
                super().body([s])
            elif isinstance(s, ir.Break):
                self.flag_break(s)
            elif s not in self.around_meetings:
                self.guard(s)
            elif isinstance(s, ir.Block):
                self.flag_block(s)
            elif isinstance(s, ir.Loop):
                self.flag_loop(s)
            if self.b.ended:
                return

    def meet(self) -> None:
        if self.scope is Scope.BLOCK:
            self.b.emit("barrier")
        else:
            self.b.emit("warp_sync", (_WHOLE_WARP,), attr=ir.Hint.IMPLICIT_MASK)

    def nobody_is_active(self) -> ir.Value:
        b = self.b
        if self.scope is Scope.BLOCK:
            (some,) = b.emit("barrier_count", (self.active,), (ir.I32,), ir.Hint.ANY)
        else:
            (some,) = b.emit("ballot", (_WHOLE_WARP, self.active), (ir.U32,), ir.Hint.IMPLICIT_MASK)
        return b.op("eq", some, 0)

    def flag_block(self, block: ir.Block) -> None:
        before = self.active
        self.left[block] = [ir.FALSE, *_zeros(block.results)]
        self.body(block.body)
        has_left, *results = self.left.pop(block)
        self.active = has_left if exits(block) else before
        if not self.left:
            self.active = ir.TRUE  # The others have taken a real break.
        self.bind(block.results, results)

    def flag_break(self, jump: ir.Break) -> None:
        b, condition, args = self.b, self.value(jump.condition), self.mapped(jump.args)
        leaving = b.op("and", self.active, condition)
        if jump.target in self.left:
            self.active = b.op("and", self.active, b.op("not", condition))
            pairs = zip([ir.TRUE, *args], self.left[jump.target], strict=True)
            self.left[jump.target] = [b.op("select", leaving, new, old) for new, old in pairs]
        else:
            b.leave(self.blocks[jump.target], args, leaving)

    def flags_for(self, statement: ir.Statement) -> tuple[list[ir.Block], list[ir.Value]]:
        """The blocks of flags that the statement may leave, and their state in one row."""
        targets = {jump.target for jump in exits(statement)}
        blocks = [block for block in self.left if block in targets]
        return blocks, [value for block in blocks for value in self.left[block]]

    def set_flags(self, blocks: Sequence[ir.Block], row: Sequence[ir.Value]) -> None:
        remaining = iter(row)
        for block in blocks:
            self.left[block] = [next(remaining) for _ in self.left[block]]

    @contextmanager
    def flagged_copy(self, loop: ir.Loop) -> Iterator[tuple[ir.Block, ir.Loop]]:
        """Builds inside a copy that carries the flags. Gives the block to leave, and the copy."""
        b, (blocks, state) = self.b, self.flags_for(loop)
        after = ir.Block([ir.Value(value.type) for value in state])
        copy = ir.Loop([self.active, *self.mapped(loop.args), *state], b.loc)
        with b.inside(after), b.inside(copy):
            self.active, *params = copy.params
            self.bind(loop.params, params[: len(loop.params)])
            self.set_flags(blocks, params[len(loop.params) :])
            yield after, copy
        self.set_flags(blocks, after.results)
        self.active = ir.FALSE

    def flag_loop(self, loop: ir.Loop) -> None:
        with self.flagged_copy(loop) as (after, copy):
            self.body(loop.body)
            if not self.b.ended:
                state = self.flags_for(loop)[1]
                self.b.leave(after, state, self.nobody_is_active())
                copy.nexts = (self.active, *self.mapped(loop.nexts), *state)

    def guard(self, statement: ir.Statement) -> None:
        """Runs it as it is, in the active threads alone."""
        b, (blocks, state) = self.b, self.flags_for(statement)
        idle = [ir.FALSE, *_zeros(statement.results)]
        guarded = ir.Block([ir.Value(value.type) for value in (*idle, *state)])
        left = self.left

        class Copier(ir.Rewriter):
            def leave(self, jump: ir.Break) -> None:
                if jump.target not in left:
                    super().leave(jump)
                    return
                now = left | {jump.target: [ir.TRUE, *self.mapped(jump.args)]}
                row = [value for block in blocks for value in now[block]]
                b.leave(guarded, [*idle, *row], self.value(jump.condition))

        copier = Copier(b)
        copier.values, copier.blocks = self.values, self.blocks
        with b.inside(guarded):
            b.leave(guarded, [*idle, *state], b.op("not", self.active))
            if not b.ended:
                copier.body([statement])
            if not b.ended:
                b.leave(guarded, [ir.TRUE, *self.mapped(statement.results), *state])
        goes_on, *results = guarded.results
        self.active = goes_on if blocks else self.active
        self.bind(statement.results, results[: len(statement.results)])
        self.set_flags(blocks, results[len(statement.results) :])
