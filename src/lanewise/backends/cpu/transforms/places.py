"""Passes between a thread's global index, and its block's number with its place in that block.

In a kernel with barriers the parts show what the whole block shares, and which threads work.
Any other kernel can ignore its blocks if it uses only the whole.
"""

from __future__ import annotations

from typing import NamedTuple

from lanewise import ir
from lanewise.ir.ops import BARRIERS, SYNC
from lanewise.ir.walk import contains, operations
from lanewise.passes import driver
from lanewise.passes.analysis.affine import binary_period
from lanewise.passes.analysis.intervals import range_of
from lanewise.passes.analysis.loops import step_of
from lanewise.passes.analysis.ranges import annotate_ranges
from lanewise.passes.assumptions import Assumptions
from lanewise.passes.catalogue import Pass
from lanewise.passes.transforms.simplify import tidy

_PARTS = frozenset({"thread_idx", "block_idx"})
_MAX_TILE = 2**48  # Times the size of a block, it cannot overflow.


def join_global_indices(kernel: ir.Function, assumptions: Assumptions) -> ir.Function:
    """For an index such as `tile * 256 + threadIdx.x`. The kernel and the copy have their ranges.

    The tile is the block's number plus anything, or a loop's counter that starts at that number.
    """
    shape = assumptions.block or ()
    if not shape or contains(kernel.body, SYNC):
        return kernel
    sums = (op for op in operations(kernel.body) if op.name == "add")
    indices = {op: index for op in sums if (index := _tiled_index(op, shape))}
    if not indices:
        return kernel
    joiner = _Joiner(indices, shape)
    joined = joiner.run(kernel)
    if not joiner.axes:
        return kernel
    joined = tidy(joined)
    if any(op.name in _PARTS and op.axis in joiner.axes for op in operations(joined.body)):
        return kernel
    driver.count(Pass.SPECIALISE)
    annotate_ranges(joined, assumptions)
    return joined


class _TiledIndex(NamedTuple):
    """`tile` times the block's size, plus the thread's place along the axis."""

    tile: ir.Value
    axis: int


def _tiled_index(total: ir.Op, shape: tuple[int, ...]) -> _TiledIndex | None:
    for first, second in (total.args, total.args[::-1]):
        start, place = ir.made_by(first, "mul"), ir.made_by(second, "thread_idx")
        if start and place and start.args[1] is ir.const(ir.I64, shape[place.axis]):
            return _TiledIndex(start.args[0], place.axis)
    return None


def _is_block_number(value: ir.Value, axis: int) -> bool:
    block = ir.made_by(value, "block_idx")
    return block is not None and block.axis == axis


def _can_be_scaled(value: ir.Value) -> bool:
    return max(map(abs, range_of(value))) <= _MAX_TILE


class _Joiner(ir.Rewriter):
    """A loop over tiles gets a second counter, the thread's index, which replaces the first."""

    def __init__(self, indices: dict[ir.Op, _TiledIndex], shape: tuple[int, ...]) -> None:
        super().__init__()
        self.indices, self.shape = indices, shape
        self.axes: set[int] = set()  # Those along which it has joined an index.
        self.counters: dict[_TiledIndex, ir.Value] = {}

    def loop(self, loop: ir.Loop) -> None:
        b, starts = self.b, dict(zip(loop.params, loop.args, strict=True))
        steps = {
            index: step
            for index in self.indices.values()
            if index.tile in starts and _is_block_number(starts[index.tile], index.axis)
            if _can_be_scaled(index.tile) and (step := step_of(loop, index.tile))
        }
        firsts = [b.coordinate("global_idx", index.axis) for index in steps]
        with b.inside(copy := ir.Loop([*self.mapped(loop.args), *firsts], b.loc)):
            self.bind(loop.params, copy.params[: len(starts)])
            self.counters.update(zip(steps, copy.params[len(starts) :], strict=True))
            self.body(loop.body)
            if not b.ended:
                nexts = self.mapped(loop.nexts)
                for index, step in steps.items():
                    stride = b.op("mul", self.value(step), self.shape[index.axis])
                    nexts.append(b.op("add", self.counters[index], stride))
                copy.nexts = tuple(nexts)

    def op(self, op: ir.Op) -> None:
        index = self.indices.get(op)
        if index and (joined := self.joined(index)):
            self.axes.add(index.axis)
            self.bind(op.results, [joined])
        elif op.name in ("lt", "le") and (test := self.compared(op)):
            self.bind(op.results, [test])
        else:
            super().op(op)

    def joined(self, index: _TiledIndex) -> ir.Value | None:
        b, (tile, axis) = self.b, index
        if _is_block_number(tile, axis):
            return b.coordinate("global_idx", axis)
        total = ir.made_by(tile, "add")
        for number, rest in (total.args, total.args[::-1]) if total else ():
            if _is_block_number(number, axis):
                before = b.op("mul", self.value(rest), self.shape[axis])
                return b.op("add", b.coordinate("global_idx", axis), before)
        return self.counters.get(index)

    def compared(self, test: ir.Op) -> ir.Value | None:
        """A test of a tile, as one of its threads' indices against the start of a tile."""
        b, (left, right) = self.b, test.args
        for (tile, axis), counter in self.counters.items():
            bound = right if tile is left else left
            if tile in test.args and _can_be_scaled(bound):
                is_past_bound = (tile is left) == (test.name == "le")
                first_tile = b.op("add", self.value(bound), int(is_past_bound))
                edge = b.op("mul", first_tile, self.shape[axis])
                return b.op("lt", counter, edge) if tile is left else b.op("le", edge, counter)
        return None


def split_global_indices(kernel: ir.Function, assumptions: Assumptions) -> ir.Function:
    """The copy has its ranges."""
    shape = assumptions.block or ()
    if not shape or not contains(kernel.body, BARRIERS):
        return kernel
    parts = {op: part for op in operations(kernel.body) if (part := _part_that_counts(op, shape))}

    class Splitter(ir.Rewriter):
        def op(self, op: ir.Op) -> None:
            if op not in parts:
                super().op(op)
                return
            driver.count(Pass.SPECIALISE)
            b, (name, axis) = self.b, parts[op]
            part = b.coordinate(name, axis)
            if name == "block_idx":
                part = b.op("mul", part, shape[axis])
            args = [arg if isinstance(arg, ir.Const) else part for arg in op.args]
            self.bind(op.results, [part if op.name == "sub" else b.op(op.name, *args)])

    if not parts:
        return kernel
    split = tidy(Splitter().run(kernel))
    annotate_ranges(split, assumptions)
    return split


def _part_that_counts(op: ir.Op, shape: tuple[int, ...]) -> tuple[str, int] | None:
    """The coordinate that alone decides an operation on a global index, and its axis."""
    if op.name in ("lt", "le"):
        return _test_of_blocks(op, shape)
    if op.name not in ("sub", "floordiv", "shr", "mod", "and"):
        return None
    if not (index := ir.made_by(op.args[0], "global_idx")):
        return None
    other, axis = op.args[1], index.axis
    if op.name == "sub":
        place = ir.made_by(other, "thread_idx")
        return ("block_idx", axis) if place and place.axis == axis else None
    is_division = op.name in ("floordiv", "mod")
    period = other.value if is_division and isinstance(other, ir.Const) else binary_period(op)
    if period <= 0:
        return None
    if op.name in ("mod", "and"):
        return ("thread_idx", axis) if shape[axis] % period == 0 else None
    return ("block_idx", axis) if period % shape[axis] == 0 else None


def _test_of_blocks(test: ir.Op, shape: tuple[int, ...]) -> tuple[str, int] | None:
    """A test of a global index is one of the block if its outcome changes where a block starts."""
    is_left = isinstance(test.args[1], ir.Const)
    compared, bound = test.args if is_left else test.args[::-1]
    index = ir.made_by(compared, "global_idx")
    if not index or not isinstance(bound, ir.Const):
        return None
    edge = bound.value + (is_left == (test.name == "le"))
    return ("block_idx", index.axis) if edge % shape[index.axis] == 0 else None
