"""Runs a tile of a row with two copies of a region: the fast one wherever it can."""

from __future__ import annotations

from collections.abc import Callable

from lanewise import ir
from lanewise.backends.cpu.abi import Mode
from lanewise.backends.cpu.codegen.entries.launch import Launch
from lanewise.backends.cpu.codegen.function import FunctionEmitter
from lanewise.backends.cpu.codegen.masks import Mask
from lanewise.backends.cpu.llvm.assembler import Reg, Slot, i64
from lanewise.backends.cpu.planning.fast_copies import FastCopy


class RowLoop:
    """`enter` makes a gang start at some thread, counted from the tile's first."""

    def __init__(
        self, emitter: FunctionEmitter, launch: Launch, fast: FastCopy, enter: Callable[[Reg], None]
    ) -> None:
        self.emitter, self.launch, self.fast, self.enter = emitter, launch, fast, enter
        self.gang, self.a, self.values = emitter.gang, emitter.gang.a, emitter.gang.values
        self.width, axis = emitter.gang.width, launch.plan.axis
        self.origin = self.a.binary("mul", launch.block_idx[axis], self.width)
        self.row_length = self.a.binary("mul", launch.grid[axis], launch.block[axis])
        if launch.plan.mode is Mode.BLOCKS:
            self.origin, self.row_length = i64(0), launch.block[axis]

    def emit(self, region: ir.Threads, extent: Reg, existing_lanes: Callable[[], Mask]) -> None:
        a, fast, interior = self.a, self.fast, self.fast.interior
        extent = a.intrinsic("smin", extent, a.binary("sub", self.row_length, self.origin))
        if not interior.position:
            self.emitter.control.body(interior.prologue)
        position, top, done = a.variable(i64(0)), a.label(), a.label()
        a.start(top)
        first = a.get(position)
        a.jump_if(a.compare("sge", first, extent), done)
        if interior.position:
            self.values.define(interior.position, a.binary("add", self.origin, first))
            self.emitter.control.body(interior.prologue)
        end = extent
        for cut in map(self._in_tile, interior.cuts):
            end = a.select(a.compare("sgt", cut, first), a.intrinsic("smin", cut, end), end)
        self._fast_gangs(position, extent)
        start = a.get(position)
        a.jump_if(a.compare("sge", start, end), top)
        count = i64(self.width)
        if fast.cuts_gangs:
            count = a.intrinsic("smin", a.binary("sub", end, start), self.width)
            self.gang.last_lane = a.binary("sub", count, 1)
        self.enter(start)
        self._run(
            region, self.gang.masks.first_lanes(count) if fast.cuts_gangs else existing_lanes()
        )
        self.gang.last_lane = self.width - 1
        a.set(position, a.binary("add", start, count))
        a.jump(top)
        a.start(done)

    def _in_tile(self, thread: ir.Value) -> Reg:
        return self.a.binary("sub", self.values.first(thread), self.origin)

    def _fast_gangs(self, position: Slot, extent: Reg) -> None:
        """It leaves `position` at the first gang that is outside the interior, or must retry."""
        a, interior = self.a, self.fast.interior
        stop = a.intrinsic("smax", self.values.first(interior.stop), 0)
        stop = a.intrinsic("smin", a.binary("sub", stop, self.origin), extent)
        last = a.binary("sub", stop, self.width)
        has_begun = a.compare("sge", a.get(position), self._in_tile(interior.start))
        has_room = a.compare("sle", a.get(position), last)
        top, done = a.label(), a.label()
        a.branch(a.all(self.values.first(interior.exists), has_begun, has_room), top, done)
        a.start(top)
        self.enter(start := a.get(position))
        self.gang.retry, self.gang.repeatable = done, self.fast.repeatable
        self._run(self.fast.region, self.gang.masks.everyone)
        following = a.binary("add", start, self.width)
        goes_on = a.compare("sle", following, last)
        if self.fast.overlaps_gangs:
            goes_on = a.compare("slt", start, last)
            following = a.select(goes_on, a.intrinsic("smin", following, last), following)
        a.set(position, following)
        a.branch(goes_on, top, done, "likely")
        a.start(done)

    def _run(self, region: ir.Threads, lanes: Mask) -> None:
        a, worker, masks = self.a, self.emitter.worker, self.gang.masks
        outer_failed, worker.failed, masks.current = worker.failed, a.label(), lanes
        with self.values.scope():
            self.emitter.control.body(region.body)
        a.jump(done := a.label())
        self.launch.report_failed_thread()
        a.start(done)
        worker.failed, masks.current = outer_failed, masks.everyone
