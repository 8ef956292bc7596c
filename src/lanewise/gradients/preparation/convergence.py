"""Makes all of a block's threads reach each meeting, even those that have returned.

A thread that returns early is back among the others when the kernel runs backwards. It would
reach an earlier barrier while they wait at a later one.
"""

from __future__ import annotations

from collections.abc import Sequence

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.ir.ops import COORDINATES, PURE, SYNC, WARP_OPS
from lanewise.ir.walk import contains, exits, operations, walk
from lanewise.passes.analysis.flow import meets_after, reachable
from lanewise.passes.analysis.loops import find_induction_variable
from lanewise.passes.analysis.uniformity import Stride, Uniformity, across_block
from lanewise.passes.analysis.uniformity import is_thread_specific as is_specific
from lanewise.passes.lock_step.predication import Predicator, Scope
from lanewise.passes.transforms.simplify import tidy

MEETINGS = SYNC - {"yield"}
WHOLE_WARP = ir.const(ir.U32, -1)
_PLACES = COORDINATES - {"block_dim", "grid_dim"}


class OutOfStep(CompileError):
    """Raised by an adjoint that finds threads meeting at different lines."""


def converge(kernel: ir.Function) -> ir.Function:
    meetings = {op for op in operations(kernel.body) if op.name in MEETINGS}
    if not meetings:
        return kernel
    converger = _Converger(kernel, meetings)
    if converger.divergent.isdisjoint(converger.around_points):
        return kernel
    for kind in converger.doubted.values():
        converger.b.emit("store", (*converger.cell(kind), ir.const(ir.U8, 0)), (), ir.Element())
    return tidy(converger.run(kernel))


def _is_the_same_for_all(value: ir.Value) -> bool:
    """Whether it is made of the launch's arguments alone."""
    origins = reachable([value], lambda each: each.op.args if each.op else ())
    return all(
        each.op.name in PURE - _PLACES if each.op else isinstance(each, (ir.Const, ir.Parameter))
        for each in origins
    )


class _Converger(Predicator):
    def __init__(self, kernel: ir.Function, meetings: set[ir.Op]) -> None:
        super().__init__(kernel, meetings, Scope.BLOCK)
        self.around_meetings = self.around_points
        places = _PLACES if contains(kernel.body, {"grid_sync"}) else _PLACES - {"block_idx"}

        def source(op: ir.Op) -> Stride:
            is_own = op.name in places or op.name in WARP_OPS or is_specific(op)
            is_vote = op.name == "barrier_count" and "block_idx" in places
            return None if is_own or is_vote else 0

        self.divergent = Uniformity(kernel.body, source).divergent
        # Threads that miss a meeting and come to a later one may have meant that one to match it.
        branches = across_block(kernel, range(3)).divergent & self.around_points
        missed = [op for s in branches if meets_after(kernel, s) for op in operations([s])]
        kinds = {op.name in WARP_OPS for op in missed if op in meetings}
        self.doubted = {kind: ir.Allocation(ir.LOCAL, 1) for kind in kinds}

    def cell(self, memory: ir.Allocation) -> tuple[ir.Value, ir.Value]:
        return self.b.emit("allocate", (), (ir.LOCAL,), memory)[0], ir.const(ir.I64, 0)

    def meet(self) -> None:
        """The points are meetings already."""

    def body(self, statements: Sequence[ir.Statement]) -> None:
        for s in statements:
            if isinstance(s, ir.Op) and s in self.points:
                self.b.loc = s.loc or self.b.loc
                self.require_step(s)
                self.meeting(s) if self.left else self.op(s)
            else:
                super().body([s])
            if self.b.ended:
                return

    def votes(self, flag: ir.Value) -> ir.Value:
        return self.b.emit("ballot", (WHOLE_WARP, flag), (ir.U32,))[0]

    def meeting(self, op: ir.Op) -> None:
        b, args = self.b, self.mapped(op.args)
        if op.name == "active_mask":
            self.bind(op.results, [self.votes(self.active)])
            return
        if op.name in ("barrier_count", "ballot"):
            args[-1] = b.op("and", args[-1], self.active)
        members = args[0] if op.name in WARP_OPS else None
        if members:
            args[0] = WHOLE_WARP
        results = b.emit(op.name, args, [result.type for result in op.results], op.attr)
        if members and op.name in ("ballot", "cuda_match"):
            results = (b.op("and", results[0], b.op("and", members, self.votes(self.active))),)
        self.bind(op.results, results)

    def require_step(self, op: ir.Op) -> None:
        b, is_of_warp = self.b, op.name in WARP_OPS
        if is_of_warp not in self.doubted or op.name == "active_mask":
            return
        cell = self.cell(self.doubted[is_of_warp])
        has_missed = b.cast(b.emit("load", cell, (ir.U8,), ir.Element())[0], ir.BOOL)
        reason = "there is no gradient for threads that meet each other at different lines"
        is_late = b.op("and", has_missed, self.active)
        b.emit("check", [b.op("not", is_late)], (), ir.Fault(OutOfStep, reason, b.loc))
        if self.left and (not is_of_warp or op.args[0] is WHOLE_WARP):
            self.scope = Scope.WARP if is_of_warp else Scope.BLOCK
            misses = b.op("not", b.op("or", self.active, self.nobody_is_active()))
            b.emit(
                "store", (*cell, b.cast(b.op("or", has_missed, misses), ir.U8)), (), ir.Element()
            )

    def flag_loop(self, loop: ir.Loop) -> None:
        """It ends on a vote, unless it counts up to a bound that idle threads know too."""
        b, counter = self.b, find_induction_variable(loop)
        is_counted = (
            counter is not None
            and counter.is_plain
            and all(map(_is_the_same_for_all, (counter.start, counter.step, counter.stop)))
        )
        spans_grid = contains(loop.body, {"grid_sync"})
        if spans_grid and not is_counted:
            raise CompileError(
                "for a gradient, a loop around a grid barrier must have bounds that come from the "
                "kernel's arguments, or else all threads must run it alike",
                loop.loc,
            )
        with self.flagged_copy(loop) as (after, copy):
            for s in loop.body:
                self.body([s])
                if counter and is_counted and s is counter.exit and not b.ended:
                    b.leave(after, self.flags_for(loop)[1], self.value(counter.exit.condition))
                if b.ended:
                    break
            else:
                state = self.flags_for(loop)[1]
                if not is_counted or (len(exits(loop)) > 1 and not spans_grid):
                    meetings = (s for s in walk(loop.body) if s in self.points)
                    in_warps = all(isinstance(s, ir.Op) and s.name in WARP_OPS for s in meetings)
                    has_votes = True in self.doubted or not in_warps
                    self.scope = Scope.BLOCK if has_votes else Scope.WARP
                    b.leave(after, state, self.nobody_is_active())
                copy.nexts = (self.active, *self.mapped(loop.nexts), *state)
