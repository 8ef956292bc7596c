"""Runs a gang once for each row that it straddles, where a block fills a tile by a flat index.

With `row, column = q // width, q % width`, the row is then uniform and the column contiguous.
"""

from __future__ import annotations

from collections.abc import Sequence

from lanewise import ir
from lanewise.backends.cpu.planning.fast_copies import has_rows
from lanewise.backends.cpu.planning.plan import Plan
from lanewise.backends.cpu.transforms.spans import MODEST
from lanewise.ir.ops import COSTLY, SYNC
from lanewise.ir.walk import contains, ends, has_loop, operations, size, walk
from lanewise.passes import driver
from lanewise.passes.analysis.flow import reachable
from lanewise.passes.analysis.intervals import range_of
from lanewise.passes.catalogue import Pass

_MAX_SIZE = 60  # Of what runs several times. More work than a copy gains nothing.
_SPLITS = frozenset({"floordiv", "mod"})


def cut_into_pieces(kernel: ir.Function, plan: Plan) -> ir.Function:
    """For a kernel that has been split into regions."""
    regions = [s for s in walk(kernel.body) if isinstance(s, ir.Threads) and not s.width]
    blocks = [s for r in regions if r.rows == 1 for s in walk(r.body) if isinstance(s, ir.Block)]
    suspects = [split for block in blocks if (split := _first_split(block.body, plan.width))]
    if not suspects or plan.width == 1 or has_rows(kernel, plan):
        return kernel
    stride = plan.across_gang(kernel).stride
    chosen = {split for split in suspects if stride(split.args[0]) == 1}
    return _Cutter(chosen, plan).run(kernel) if chosen else kernel


def _first_split(body: Sequence[ir.Statement], width: int) -> ir.Op | None:
    """A division by a constant, after which the statements do little but copy from an array."""
    split = next((s for s in body if isinstance(s, ir.Op) and s.name in _SPLITS), None)
    if not split or split.args[0].type is not ir.I64 or not isinstance(split.args[1], ir.Const):
        return None
    rest = body[body.index(split) :]
    is_modest = max(abs(end) for arg in split.args for end in range_of(arg)) <= MODEST
    is_slight = size(rest) <= _MAX_SIZE and not has_loop(rest)
    if not (is_modest and is_slight and 2 * split.args[1].value >= width and ends(rest)):
        return None
    if contains(rest, (COSTLY - _SPLITS) | SYNC | {"call", "print", "extern"}):
        return None
    loads, stores = ([op for op in operations(rest) if op.name == n] for n in ("load", "store"))
    # Lanes that hand data to each other must stay in step.
    if not {*map(_memory, loads)}.isdisjoint(map(_memory, stores)):
        return None
    offsets = [op.args[1] for op in loads + stores if op.args[0].type is ir.GLOBAL]
    indices = reachable(offsets, lambda value: value.op.args if value.op else ())
    return split if split.results[0] in indices else None


def _memory(access: ir.Op) -> object:
    """All shared memory counts as one, and no two accesses meet in local memory."""
    pointer = access.args[0]
    return {ir.GLOBAL: pointer, ir.LOCAL: access}.get(pointer.type)


class _Cutter(ir.Rewriter):
    keeps_ranges = True

    def __init__(self, chosen: set[ir.Op], plan: Plan) -> None:
        super().__init__()
        self.chosen, self.plan = chosen, plan
        self.parts: dict[tuple[object, ...], ir.Value] = {}

    def body(self, statements: Sequence[ir.Statement]) -> None:
        at = next((n for n, s in enumerate(statements) if s in self.chosen), None)
        if at is None or self.parts:
            super().body(statements)
            return
        super().body(statements[:at])
        split = statements[at]
        assert isinstance(split, ir.Op)
        if not self.b.ended:
            self.cut(split, statements[at:])

    def cut(self, split: ir.Op, rest: Sequence[ir.Statement]) -> None:
        """The statements end in a break, so each lane leaves the loop with its own row."""
        driver.count(Pass.CUT_GANGS)
        b, lanes, (index, width) = self.b, self.plan.width, self.mapped(split.args)
        lane = b.op("and", b.coordinate("thread_idx", self.plan.axis), lanes - 1)
        first_row = b.op("floordiv", b.op("sub", index, lane), width)
        b.emit("expect_turns", (ir.const(ir.I64, 1),))
        with b.inside(rows := ir.Loop([first_row], split.loc)):
            (row,) = rows.params
            column = b.op("sub", index, b.op("mul", row, width))
            column.range = 0, range_of(width)[1] + lanes
            with b.inside(later := ir.Block()):
                b.leave(later, (), b.op("le", width, column))
                self.parts = {("floordiv", *split.args): row, ("mod", *split.args): column}
                super().body(rest)
                self.parts = {}
            rows.nexts = (b.op("add", row, 1),)

    def op(self, op: ir.Op) -> None:
        if part := self.parts.get((op.name, *op.args)):
            self.values[op.results[0]] = part
        elif self.parts and op.name == "store":  # The cells of the earlier rows' lanes are live.
            self.b.emit("store", self.mapped(op.args), (), op.element._replace(ignores_mask=False))
        else:
            super().op(op)
