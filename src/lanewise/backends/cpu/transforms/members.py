"""Keeps the threads that have returned, or that belong to another group, out of a region.

Most blocks have none. So one cell says that the block is whole, and only if it is not does each
thread have a number, that of its group.
"""

from __future__ import annotations

from collections.abc import Callable

from lanewise import ir
from lanewise.backends.cpu.transforms.spills import fill, spill
from lanewise.ir.walk import contains, operations, size, walk
from lanewise.passes import driver
from lanewise.passes.catalogue import Pass

IS_WHOLE = ir.Allocation(ir.SHARED, 4, is_spill=True)
GROUP = ir.Allocation(ir.SHARED, 4, is_spill=True)  # The one that runs, if the kernel can fork.
GROUP_COUNT = ir.Allocation(ir.SHARED, 4, is_spill=True)
_GROUP_OF_THREAD = ir.Allocation(ir.LOCAL, 4, is_spill=True)
RETURNED = ir.const(ir.I32, -1)
_MAX_REGION_SIZE = 50  # In a longer one, the test of each gang's members costs little.
_MAX_COPIED_SIZE = 120  # Statements, in all the copies of a kernel.


def join(b: ir.Builder, group: ir.Value) -> None:
    """Makes the running threads members of a group, and so ends the block's being whole."""
    spill(b, _GROUP_OF_THREAD, b.cast(group, ir.I16), masked=True)
    spill(b, IS_WHOLE, ir.FALSE)


def renumber(b: ir.Builder, new_number: Callable[[ir.Value], ir.Value]) -> None:
    """A region that moves each thread to another group, in a block that is not whole."""
    with b.inside(ir.Threads()), b.inside(moved := ir.Block()):
        group = b.cast(fill(b, _GROUP_OF_THREAD, ir.I16), ir.I32)
        b.leave(moved, (), b.op("eq", group, RETURNED))
        spill(b, _GROUP_OF_THREAD, b.cast(new_number(group), ir.I16), masked=True)
        b.leave(moved)


def _changes_members(statement: ir.Statement) -> bool:
    return any(op.attr is _GROUP_OF_THREAD for op in operations([statement]))


def with_absentees(kernel: ir.Function) -> set[ir.Threads]:
    """The regions of a split kernel that may start when the block is no longer whole."""
    found: set[ir.Threads] = set()
    may_be_broken = False
    for s in walk(kernel.body):
        if isinstance(s, ir.Threads) and may_be_broken:
            found.add(s)
        if isinstance(s, (ir.Threads, ir.Loop)) and not may_be_broken:
            may_be_broken = _changes_members(s)
    return found


def admit_members(kernel: ir.Function) -> ir.Function:
    if not any(map(_changes_members, kernel.body)):
        return kernel
    return _Admitter(kernel).run(kernel)


class _Admitter(ir.Rewriter):
    keeps_ranges = True

    def __init__(self, kernel: ir.Function) -> None:
        super().__init__()
        self.tested, self.can_fork = with_absentees(kernel), contains(kernel.body, {"fork"})
        self.room = _MAX_COPIED_SIZE
        spill(self.b, IS_WHOLE, ir.TRUE)

    def op(self, op: ir.Op) -> None:
        if op.name == "store" and self.can_fork:  # The other groups' cells are not dead.
            self.b.emit("store", self.mapped(op.args), (), op.element._replace(ignores_mask=False))
        else:
            super().op(op)

    def threads(self, region: ir.Threads) -> None:
        b, changes = self.b, _changes_members(region)
        # Rows are jammed only in a whole block.
        is_tested = region in self.tested and region.rows == 1
        if not (is_tested or changes):
            super().threads(region)
            return
        is_whole = fill(b, IS_WHOLE, ir.BOOL) if is_tested else ir.TRUE
        group = b.cast(fill(b, GROUP, ir.I32), ir.I16) if self.can_fork else ir.const(ir.I16, 0)
        if not (is_tested and self.is_worth_a_copy(region)):
            self.admit(region, is_whole, group)
            return
        driver.count(Pass.WHOLE_BLOCKS)
        self.room -= size(region.body)
        with b.inside(done := ir.Block()):
            with b.only_if(is_whole):
                self.admit(region, ir.TRUE, group)
                b.leave(done)
            self.admit(region, ir.FALSE, group)
            b.leave(done)

    def is_worth_a_copy(self, region: ir.Threads) -> bool:
        """A copy for whole blocks needs no masks."""
        is_short = size(region.body) <= min(self.room, _MAX_REGION_SIZE)
        has_lanes = not region.width and not region.limit
        return is_short and has_lanes and driver.allows(Pass.WHOLE_BLOCKS)

    def admit(self, region: ir.Threads, is_whole: ir.Value, group: ir.Value) -> None:
        b = self.b
        super().threads(region)
        copy = b.body[-1]
        assert isinstance(copy, ir.Threads)
        work, copy.body = copy.body, []
        with b.into(copy.body), b.inside(absent := ir.Block()):
            if _changes_members(region) and is_whole is not ir.FALSE:
                with b.only_if(is_whole):
                    spill(b, _GROUP_OF_THREAD, group)
            if is_whole is not ir.TRUE:
                with b.only_if(b.op("not", is_whole)):
                    b.leave(absent, (), b.op("ne", fill(b, _GROUP_OF_THREAD, ir.I16), group))
            b.body += work
            b.leave(absent)
