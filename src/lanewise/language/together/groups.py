"""A block or a warp as a collective sees it: its threads' ranks, and how they hand values on."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum
from typing import Any

from lanewise import ir, limits
from lanewise.language import types as t
from lanewise.language.context import Context
from lanewise.language.launch_time import LEEWAY
from lanewise.language.registry import Intrinsic
from lanewise.language.simt.allocation import shared_array
from lanewise.language.values import Value, integer, make_tuple, number, static
from lanewise.limits import WARP_SIZE

_SCRATCH = ir.Element("a collective's scratch")


class Group(Enum):
    BLOCK = "block"
    WARP = "warp"

    def rank(self, b: ir.Builder) -> ir.Value:
        rank = b.thread_rank()
        return rank if self is Group.BLOCK else b.op("and", rank, WARP_SIZE - 1)

    def size(self, b: ir.Builder) -> ir.Value:
        """A block's last warp may be short."""
        threads = b.product(b.coordinate("block_dim", axis) for axis in range(3))
        if self is Group.BLOCK:
            return threads
        rest = b.op("sub", threads, b.op("and", b.thread_rank(), -WARP_SIZE))
        is_whole = b.op("eq", b.op("and", threads, WARP_SIZE - 1), 0)
        return b.op("select", is_whole, ir.const(ir.I64, WARP_SIZE), b.op("min", rest, WARP_SIZE))

    def reach(self, b: ir.Builder) -> ir.Value:
        """No less than the size, and the same for all the threads of a block."""
        return self.size(b) if self is Group.BLOCK else ir.const(ir.I64, WARP_SIZE)


def _lanes(b: ir.Builder) -> ir.Value:
    return b.cast(b.op("sub", b.op("shl", 1, Group.WARP.size(b)), 1), ir.U32)


def assemble(ctx: Context, group: Group, what: str) -> None:
    """For a block this is a barrier. With errors on, it finds threads that have returned."""
    b = ctx.b
    if not ctx.options.raises or (group is Group.WARP and ctx.options.device_kind == "opencl"):
        if group is Group.BLOCK:
            b.emit("barrier")
        return
    if group is Group.BLOCK:
        came = b.cast(b.emit("barrier_count", (ir.TRUE,), (ir.I32,))[0], ir.I64)
    else:
        (votes,) = b.emit("ballot", (_lanes(b), ir.TRUE), (ir.U32,))
        came = b.cast(b.op("popcount", votes), ir.I64)
    size = group.size(b)
    message = f"`{what}` needs all {{}} threads of the {group.value}, but only {{}} have come"
    ctx.require(b.op("eq", came, size), RuntimeError, message, size, came)


def _cells(dtype: Any, count: Any, number: Any) -> Any:
    """A function's shared array serves all its calls, so collectives take turns at these."""
    return shared_array(count, dtype)


def scratch(ctx: Context, leaves: Sequence[ir.Type], count: Value) -> Value:
    """A tuple of shared arrays, with one for each part of a value."""
    arrays = []
    for position, leaf in enumerate(leaves):
        dtype = static(t.NUMBERS[ir.U8 if leaf is ir.BOOL else leaf])
        arrays.append(ctx.call(_cells, dtype, count, static(position)))
    return make_tuple(arrays)


def _cell_count(ctx: Context) -> Value:
    """One for each thread. Code that is compiled ahead of its launch allows for the most."""
    leeway = LEEWAY.get()
    return number(Group.BLOCK.size(ctx.b)) if leeway else integer(limits.MAX_THREADS_PER_BLOCK)


def _offset(ctx: Context, index: Value, leaf: ir.Type) -> ir.Value:
    return ctx.b.op("mul", ctx.b.cast(index.scalar, ir.I64), leaf.size)


@Intrinsic
def put(ctx: Context, cells: Value, index: Value, value: Value) -> None:
    for array, part in zip(cells.items, value.parts, strict=True):
        stored = ctx.b.cast(part, ir.U8) if part.type is ir.BOOL else part
        ctx.b.emit("store", (array.parts[0], _offset(ctx, index, part.type), stored), (), _SCRATCH)


@Intrinsic
def get(ctx: Context, cells: Value, index: Value, like: Value) -> Value:
    parts = []
    for array, leaf in zip(cells.items, like.type.leaves, strict=True):
        place, stored = (
            (array.parts[0], _offset(ctx, index, leaf)),
            ir.U8 if leaf is ir.BOOL else leaf,
        )
        parts.append(ctx.b.cast(ctx.b.emit("load", place, (stored,), _SCRATCH)[0], leaf))
    return Value(like.type, parts)


@Intrinsic
def rank_in(ctx: Context, group: Value) -> Value:
    return number(group.known("").rank(ctx.b))


@Intrinsic
def size_of(ctx: Context, group: Value) -> Value:
    return number(group.known("").size(ctx.b))


@Intrinsic
def reach_of(ctx: Context, group: Value) -> Value:
    return number(group.known("").reach(ctx.b))


@Intrinsic
def exchange(ctx: Context, group: Value, value: Value, source: Value) -> Value:
    """The value of the thread whose rank is `source`. It is arbitrary if there is no such thread,
    but `source` must be from 0 to below the group's reach."""
    b, is_block = ctx.b, group.known("") is Group.BLOCK
    if not is_block and ctx.options.device_kind != "opencl":
        lanes, parts = _lanes(b), []
        for part in value.parts:
            word = part if part.type.bits >= 32 else b.cast(part, ir.I32)
            (shuffled,) = b.emit("shuffle", (lanes, word, source.scalar), (word.type,))
            parts.append(b.cast(shuffled, part.type))
        return Value(value.type, parts)
    # OpenCL has no shuffles. The lock-step pass makes a warp meet where its lanes hand data on.
    cells, rank, origin = scratch(ctx, value.type.leaves, _cell_count(ctx)), b.thread_rank(), source
    if not is_block:
        first = b.op("and", rank, -WARP_SIZE)
        last = b.op("sub", Group.BLOCK.size(b), 1)
        origin = number(b.op("min", b.op("add", first, source.scalar), last))
    ctx.apply(put, cells, number(rank), value)
    if is_block:
        b.emit("barrier")
    result = ctx.apply(get, cells, origin, value)
    if is_block:
        b.emit("barrier")
    return result
