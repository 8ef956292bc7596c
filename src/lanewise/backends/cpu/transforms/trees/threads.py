"""Lets the first threads do the work of a region in which only every n-th thread has any."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lanewise import ir
from lanewise.backends.cpu.planning.fast_copies.copier import FoldingCopier
from lanewise.backends.cpu.transforms.members import with_absentees
from lanewise.ir.ops import PURE
from lanewise.ir.walk import has_loop, operations, walk
from lanewise.passes import driver
from lanewise.passes.analysis.reach import Reach, is_work
from lanewise.passes.analysis.thread_values import Row, ThreadValues
from lanewise.passes.catalogue import Pass
from lanewise.passes.transforms.dead_code import remove_dead_code


def pack_threads(kernel: ir.Function, block: Sequence[int]) -> ir.Function:
    values = ThreadValues(kernel, block)
    reach, absentees = Reach(kernel, values), with_absentees(kernel)
    workers: dict[ir.Threads, Row] = {}
    for region in walk(kernel.body):
        if isinstance(region, ir.Threads) and region not in absentees:
            busy = np.flatnonzero(reach.any_of(filter(is_work, walk(region.body))))
            gaps = np.diff(busy)
            is_sparse = busy.size > 1 and gaps[0] > 1 and (gaps == gaps[0]).all()
            may_move = is_sparse and _is_anonymous(region, reach)
            if may_move and _keep_to_own_cells(region, values, busy):
                workers[region] = busy

    class Packer(ir.Rewriter):
        keeps_ranges = True

        def threads(self, region: ir.Threads) -> None:
            if region not in workers:
                super().threads(region)
                return
            driver.count(Pass.TREES)
            copier = _StandIns(self.b, values, workers[region])
            copier.values = self.values
            copier.threads(region)

    return remove_dead_code(Packer().run(kernel)) if workers else kernel


def _is_anonymous(region: ir.Threads, reach: Reach) -> bool:
    """Whether one thread can do another's work: none has memory of its own, or can fail."""
    return not has_loop(region.body) and all(
        op.name in PURE
        or (op.name in ("load", "store") and op.args[0].type is ir.SHARED)
        or (op.name == "check" and reach.passes(op))
        for op in operations(region.body)
    )


def _keep_to_own_cells(region: ir.Threads, values: ThreadValues, busy: Row) -> bool:
    """Otherwise the region may count on a warp's lock step."""
    users: dict[int, set[int]] = {}
    written: set[int] = set()
    for op in operations(region.body):
        if op.name in ("load", "store"):
            if (offsets := values.row(op.args[1])) is None:
                return False
            cells = np.broadcast_to(offsets, values.rank.shape)[busy].tolist()
            for thread, cell in enumerate(cells):
                users.setdefault(cell, set()).add(thread)
            written.update(cells if op.name == "store" else ())
    return all(len(users[cell]) == 1 for cell in written)


class _StandIns(FoldingCopier):
    def __init__(self, b: ir.Builder, known: ThreadValues, busy: Row) -> None:
        super().__init__(b)
        self.known, self.busy = known, busy
        self.own = self.place = ir.Value(ir.I64)  # The thread's index, and whom it stands for.

    def threads(self, threads: ir.Threads) -> None:
        b, (first, second, *_) = self.b, self.busy.tolist()
        with b.inside(ir.Threads()), b.inside(idle := ir.Block()):
            self.own = b.coordinate("thread_idx", 0)
            self.own.range = 0, len(self.known.rank) - 1
            b.leave(idle, (), b.op("le", len(self.busy), self.own))
            self.place = b.op("add", b.op("mul", self.own, second - first), first)
            self.place.range = first, int(self.busy[-1])
            self.body(threads.body)
            b.leave(idle)

    def op(self, op: ir.Op) -> None:
        if op.name == "thread_idx" and op.axis == 0:
            self.values[op.results[0]] = self.place
        elif op.name == "global_idx" and op.axis == 0:
            start = self.b.op("sub", self.b.coordinate(op.name, 0), self.own)
            self.values[op.results[0]] = self.b.op("add", start, self.place)
        elif op.name != "check":
            super().op(op)

    def leave(self, jump: ir.Break) -> None:
        outcomes = self.known.row(jump.condition)
        if outcomes is None or np.broadcast_to(outcomes, self.known.rank.shape)[self.busy].any():
            super().leave(jump)
