"""Runs several rows of a block together, in a region where they load the same vectors.

In a product of tiles, each row's sum is one chain of dependent additions. Several chains side by
side hide that latency, and share the loads of the second tile.
"""

from __future__ import annotations

from collections.abc import Sequence

from lanewise import ir
from lanewise.backends.cpu.planning.costs import weighted
from lanewise.backends.cpu.planning.plan import Plan
from lanewise.backends.cpu.transforms import members
from lanewise.backends.cpu.transforms.spills import fill
from lanewise.ir.ops import PURE
from lanewise.ir.walk import operations, size, walk
from lanewise.passes import driver
from lanewise.passes.analysis.uniformity import Uniformity, across_block
from lanewise.passes.catalogue import Pass

_REGISTERS = 8  # For one value of all the rows; the rest hold what they load.
_MIN_SHARED_LOADS = 4
_MAX_COPIED_SIZE = 400

_Copies = dict[ir.Value, ir.Value]  # One row's version of each value.


def unroll_and_jam(kernel: ir.Function, plan: Plan) -> ir.Function:
    """Rewrites regions of a kernel that has just been split, and sets their `rows`."""
    block = plan.assumptions.block
    if block is None or plan.width == 1 or block[plan.row_axis] == 1:
        return kernel
    lanes, rows = plan.across_gang(kernel), across_block(kernel, [plan.row_axis], False)
    gangs_in_row = -(-block[plan.axis] // plan.width)
    counts: dict[ir.Threads, int] = {}
    for region in walk(kernel.body):
        if isinstance(region, ir.Threads) and _can_jam(region, rows):
            count = _rows_worth_jamming(region, plan, lanes, rows)
            while (region.row_limit or block[plan.row_axis]) % count:
                count -= 1
            if count > 1:
                counts[region] = count
    absentees = members.with_absentees(kernel) if counts else set()

    class Copier(ir.Rewriter):
        keeps_ranges = True

        def threads(self, region: ir.Threads) -> None:
            if region not in counts:
                super().threads(region)
                return
            driver.count(Pass.UNROLL_AND_JAM)
            if region not in absentees:
                self.jam(region)
                return
            is_whole = fill(self.b, members.IS_WHOLE, ir.BOOL)
            with self.b.only_if(is_whole):
                self.jam(region)
            with self.b.only_if(self.b.op("not", is_whole)):
                super().threads(region)

        def jam(self, region: ir.Threads) -> None:
            copy = ir.Threads(region.limit and self.value(region.limit))
            copy.rows, copy.row_limit = counts[region], region.row_limit
            values = [dict(self.values) for _ in range(copy.rows)]
            with self.b.inside(copy):
                _Jammer(self.b, values, plan.row_axis, gangs_in_row, rows).body(region.body)

    return Copier().run(kernel) if counts else kernel


def _can_jam(region: ir.Threads, rows: Uniformity) -> bool:
    """The rows must take one path, and a failed check must fail in the first of them."""

    def is_allowed(s: ir.Statement) -> bool:
        if not isinstance(s, ir.Op):
            return not (isinstance(s, ir.Break) and rows.varies(s.condition))
        if s.name == "allocate":
            if s.memory is members.IS_WHOLE:
                return False
            return s.memory.space is not ir.LOCAL or s.memory.is_spill
        if s.name in ("check", "expect_turns"):
            return not rows.varies(s.args[0])
        return s.name in PURE or s.name in ("load", "store")

    return size(region.body) <= _MAX_COPIED_SIZE and all(map(is_allowed, walk(region.body)))


def _rows_worth_jamming(region: ir.Threads, plan: Plan, lanes: Uniformity, rows: Uniformity) -> int:
    shared_loads = sum(
        iterations
        for s, iterations, _ in weighted(region.body, lanes)
        if isinstance(s, ir.Op) and s.name == "load"
        if lanes.varies(s.results[0]) and not rows.varies(s.results[0])
    )
    if shared_loads < _MIN_SHARED_LOADS:
        return 1
    is_double = any(v.type is ir.F64 for op in operations(region.body) for v in op.results)
    register_lanes = plan.target.register_lanes // (2 if is_double else 1)
    return max(_REGISTERS * register_lanes // plan.width, 1)


class _Jammer:
    """Copies statements once for all the rows, or once for each if the rows' values differ."""

    def __init__(
        self, b: ir.Builder, values: list[_Copies], axis: int, gangs_in_row: int, rows: Uniformity
    ) -> None:
        self.b, self.values = b, values
        self.axis, self.gangs_in_row, self.rows = axis, gangs_in_row, rows
        self.blocks: dict[ir.Block, ir.Block] = {}

    def copies(self, values: Sequence[ir.Value], owners: Sequence[ir.Value]) -> list[ir.Value]:
        """Each row's version of the values, or just the first if their owner is common."""
        return [
            known.get(value, value)
            for value, owner in zip(values, owners, strict=True)
            for known in self.values[: None if self.rows.varies(owner) else 1]
        ]

    def bind(self, owners: Sequence[ir.Value], copies: Sequence[ir.Value]) -> None:
        remaining = iter(copies)
        for owner in owners:
            for row, known in enumerate(self.values):
                if row == 0 or self.rows.varies(owner):
                    copy = next(remaining)
                    copy.range = owner.range
                known[owner] = copy

    def body(self, statements: Sequence[ir.Statement]) -> None:
        b = self.b
        for s in statements:
            if isinstance(s, ir.Op):
                b.loc = s.loc
                differs = s.name != "check" and any(map(self.rows.varies, (*s.args, *s.results)))
                rows = range(len(self.values) if differs else 1)
                self.bind(s.results, [result for row in rows for result in self.op(s, row)])
            elif isinstance(s, ir.Break):
                condition = self.values[0].get(s.condition, s.condition)
                b.leave(self.blocks[s.target], self.copies(s.args, s.target.results), condition)
            elif isinstance(s, ir.Block):
                types = [value.type for value in self.copies(s.results, s.results)]
                block = self.blocks[s] = ir.Block([ir.Value(type) for type in types])
                with b.inside(block):
                    self.body(s.body)
                self.bind(s.results, block.results)
            else:
                assert isinstance(s, ir.Loop)
                loop = ir.Loop(self.copies(s.args, s.params), s.loc)
                self.bind(s.params, loop.params)
                with b.inside(loop):
                    self.body(s.body)
                loop.nexts = tuple(self.copies(s.nexts, s.params))

    def op(self, op: ir.Op, row: int) -> Sequence[ir.Value]:
        args = [self.values[row].get(arg, arg) for arg in op.args]
        slot = ir.made_by(args[0], "allocate") if op.name in ("load", "store") else None
        if slot and slot.memory.space is ir.LOCAL:  # A spill slot, of which each gang has a copy.
            args[1] = self.b.op("add", args[1], row * self.gangs_in_row * (slot.memory.size or 0))
        results = self.b.emit(op.name, args, [value.type for value in op.results], op.attr)
        if op.name in ("thread_idx", "global_idx") and op.axis == self.axis:
            return [self.b.op("add", results[0], row)]
        return results
