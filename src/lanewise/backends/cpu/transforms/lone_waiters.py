"""Keeps a kernel in lanes when one thread of each block takes a lock: `if threadIdx.x == 0:`.

A loop that waits must normally yield, which only the slow general mode can do. But if the rest of
the block has finished its work up to the next barrier, only another block can end the wait, and a
running block has a core of its own. Any order of threads is legal, so a barrier can arrange that.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from lanewise import ir
from lanewise.backends.cpu.planning.plan import Plan
from lanewise.backends.cpu.transforms.regions import can_split
from lanewise.ir.ops import BARRIERS, PURE
from lanewise.ir.walk import contains, exits, operations, walk
from lanewise.passes import driver
from lanewise.passes.analysis.flow import alternatives
from lanewise.passes.analysis.reach import Reach, is_work
from lanewise.passes.analysis.thread_values import Row, ThreadValues
from lanewise.passes.catalogue import Pass


def spin_in_place(kernel: ir.Function, plan: Plan) -> ir.Function:
    """The kernel without yields if it can do without them all, and otherwise as it is."""
    block = plan.assumptions.block
    yields = {op for op in operations(kernel.body) if op.name == "yield"}
    if not yields or not block or max(block) == 1 or contains(kernel.body, {"grid_sync"}):
        return kernel
    lone = _lone_branches(kernel, block, plan.across_block(kernel).varies)
    if not yields <= {op for branch in lone for op in operations(branch.body)}:
        return kernel

    class Spinner(ir.Rewriter):
        keeps_ranges = True

        def block(self, block: ir.Block) -> None:
            if block in lone:
                self.b.emit("barrier")
            super().block(block)

        def op(self, op: ir.Op) -> None:
            if op in yields:
                self.b.emit("fence", attr=ir.Scope.DEVICE)  # So that the loop reads memory again.
            else:
                super().op(op)

    spinning = Spinner().run(kernel)
    if not can_split(spinning, plan.across_block(spinning)):
        return kernel
    driver.count(Pass.LONE_WAITERS)
    return spinning


def _lone_branches(
    kernel: ir.Function, block: Sequence[int], varies: Callable[[ir.Value], bool]
) -> set[ir.Block]:
    """The outermost ones with a wait, which all threads but one leave at once, to do nothing."""
    values = ThreadValues(kernel, block)
    reach, guards = Reach(kernel, values), list(_guards(kernel.body))
    quiet_ends: dict[ir.Block, bool] = {}
    _is_quiet(kernel.body, True, quiet_ends)

    def is_lone(branch: ir.Block) -> bool:
        to_more_work = [jump for jump in exits(branch) if not quiet_ends[jump.target]]
        work = [*filter(is_work, walk(branch.body)), *to_more_work]
        busy = reach.any_of(work)
        return quiet_ends[branch] and bool(busy.sum() <= 1 or is_for_one_of(busy, work))

    def is_for_one_of(threads: Row, work: Sequence[ir.Statement]) -> bool:
        """Whether a test picks one of the threads for all the work, if only at run time."""
        return any(
            _picks_one(test, threads, values, varies) and set(walk(guarded)).issuperset(work)
            for jump, guarded in guards
            for test in alternatives(jump.condition)
        )

    def search(body: Sequence[ir.Statement]) -> Iterator[ir.Block]:
        for s in body:
            if isinstance(s, (ir.Block, ir.Loop)) and contains(s.body, {"yield"}):
                yield from [s] if isinstance(s, ir.Block) and is_lone(s) else search(s.body)

    return set(search(kernel.body))


def _guards(body: Sequence[ir.Statement]) -> Iterator[tuple[ir.Break, Sequence[ir.Statement]]]:
    """The breaks that a thread passes at most once between barriers, with what lies past each."""
    for at, s in enumerate(body):
        if isinstance(s, ir.Break):
            yield s, body[at + 1 :]
        elif isinstance(s, ir.Block) or (isinstance(s, ir.Loop) and contains(s.body, BARRIERS)):
            yield from _guards(s.body)


def _picks_one(
    test: ir.Value, threads: Row, values: ThreadValues, varies: Callable[[ir.Value], bool]
) -> bool:
    """Whether it is a `!=` whose sides are a different distance apart in each of the threads."""
    unequal = ir.made_by(test, "ne")
    if not unequal or not unequal.args[0].type.is_integer:
        return False
    left, right = map(values.polynomial, unequal.args)
    for terms in (left, right):
        for unknowns, factor in terms.items():
            if unknowns and (any(map(varies, unknowns)) or (factor != factor[0]).any()):
                return False
    distances = np.broadcast_to(left.get((), 0) - right.get((), 0), threads.shape)[threads]
    return len(set(distances.tolist())) == len(distances)


def _is_quiet(body: Sequence[ir.Statement], at_end: bool, ends: dict[ir.Block, bool]) -> bool:
    """Whether a thread that starts `body` does nothing before it meets a barrier or returns.

    `at_end` says so of the end of `body`, and `ends` gets the answer for the end of each block.
    """
    quiet = at_end
    for statement in reversed(body):
        if isinstance(statement, ir.Op):
            quiet = statement.name in BARRIERS or (quiet and statement.name in PURE)
        elif isinstance(statement, ir.Break):
            quiet = ends[statement.target] and (quiet or statement.condition is ir.TRUE)
        else:
            if isinstance(statement, ir.Block):
                ends[statement] = quiet
            quiet = _is_quiet(statement.body, False, ends)
    return quiet
