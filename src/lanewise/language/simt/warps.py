"""Votes and shuffles among the 32 threads of a warp."""

from __future__ import annotations

from typing import Any, cast

import numpy as np

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.language.context import Context
from lanewise.language.registry import Intrinsic, Variable
from lanewise.language.types import ElementType
from lanewise.language.values import Value, integer, make_tuple, number
from lanewise.limits import WARP_SIZE

_LAST_LANE = WARP_SIZE - 1


def _lane(ctx: Context) -> ir.Value:
    return ctx.b.op("and", ctx.b.thread_rank(), _LAST_LANE)


def _integer(ctx: Context, value: Value, type: ir.Type) -> ir.Value:
    if value.scalar.type.is_float:
        raise CompileError(f"a mask or a lane must be an integer, but {value} is not one")
    return ctx.b.cast(value.scalar, type)


def _laneid(ctx: Context) -> Value:
    return number(ctx.b.cast(_lane(ctx), ir.I32))


def _warpsize(ctx: Context) -> Value:
    return number(ir.const(ir.I32, WARP_SIZE))


# A type checker should see what they are in a kernel.
laneid = cast(int, Variable(_laneid, "In a kernel, the thread's place in its warp: 0 to 31."))
warpsize = cast(int, Variable(_warpsize, "In a kernel, the number of threads in a warp: 32."))


@Intrinsic
def syncwarp(ctx: Context, mask: Value | None = None) -> None:
    """A barrier for the warp's lanes whose bits are set in `mask`, by default all of them."""
    members = _integer(ctx, mask, ir.U32) if mask else ir.const(ir.U32, -1)
    ctx.b.emit("warp_sync", (members,), attr=None if mask else ir.Hint.IMPLICIT_MASK)


@Intrinsic
def activemask(ctx: Context) -> Value:
    """A uint32 with a bit for each lane of the warp that is running this call."""
    return number(ctx.b.emit("active_mask", (), (ir.U32,))[0])


@Intrinsic
def lanemask_lt(ctx: Context) -> Value:
    """A uint32 with a bit for each lane of the warp that is below this one."""
    return number(ctx.b.op("sub", ctx.b.op("shl", 1, ctx.b.cast(_lane(ctx), ir.U32)), 1))


def ballot(ctx: Context, mask: Value, predicate: ir.Value) -> ir.Value:
    return ctx.b.emit("ballot", (_integer(ctx, mask, ir.U32), predicate), (ir.U32,))[0]


@Intrinsic
def ballot_sync(ctx: Context, mask: Value, predicate: Value) -> Value:
    """An int32 with a bit for each lane in `mask` whose predicate is true."""
    return number(ctx.b.cast(ballot(ctx, mask, ctx.truth(predicate)), ir.I32))


@Intrinsic
def any_sync(ctx: Context, mask: Value, predicate: Value) -> Value:
    """Whether the predicate is true in any lane of `mask`."""
    return number(ctx.b.op("ne", ballot(ctx, mask, ctx.truth(predicate)), 0))


@Intrinsic
def all_sync(ctx: Context, mask: Value, predicate: Value) -> Value:
    """Whether the predicate is true in every lane of `mask`."""
    return number(ctx.b.op("eq", ballot(ctx, mask, ctx.b.op("not", ctx.truth(predicate))), 0))


@Intrinsic
def eq_sync(ctx: Context, mask: Value, predicate: Value) -> Value:
    """Whether the predicate is the same in every lane of `mask`."""
    some, every = (ctx.apply(vote, mask, predicate).scalar for vote in (any_sync, all_sync))
    return number(ctx.b.op("eq", some, every))


def shuffle(ctx: Context, mask: Value, value: Value, source: ir.Value) -> Value:
    if not isinstance(value.type, ElementType) or any(part.type.is_pointer for part in value.parts):
        raise CompileError(f"only numbers can be shuffled, and {value} is not one")
    b, members = ctx.b, _integer(ctx, mask, ir.U32)
    parts = []
    for part in value.parts:
        word = part if part.type.bits >= 32 else b.cast(part, ir.I32)
        parts.append(b.cast(b.emit("shuffle", (members, word, source), (word.type,))[0], part.type))
    return Value(value.type, parts)


def _lane_operand(ctx: Context, value: Value) -> ir.Value:
    return ctx.b.op("and", _integer(ctx, value, ir.I64), _LAST_LANE)  # PTX reads five bits.


def _shuffle_within_warp(
    ctx: Context, mask: Value, value: Value, direction: str, delta: Value
) -> Value:
    b, lane = ctx.b, _lane(ctx)
    source = b.op(direction, lane, _lane_operand(ctx, delta))
    return shuffle(
        ctx, mask, value, b.op("select", b.op("in_bounds", source, WARP_SIZE), source, lane)
    )


@Intrinsic
def shfl_sync(ctx: Context, mask: Value, value: Value, src_lane: Value) -> Value:
    """Gives the `value` that lane `src_lane` of the warp passes.

    `mask` has a bit for each lane that takes part, and is `0xFFFFFFFF` for the whole warp.
    """
    return shuffle(ctx, mask, value, _lane_operand(ctx, src_lane))


@Intrinsic
def shfl_up_sync(ctx: Context, mask: Value, value: Value, delta: Value) -> Value:
    """Gives the `value` of the lane `delta` below this one, or its own if there is none.

    `mask` has a bit for each lane that takes part, and is `0xFFFFFFFF` for the whole warp.
    """
    return _shuffle_within_warp(ctx, mask, value, "sub", delta)


@Intrinsic
def shfl_down_sync(ctx: Context, mask: Value, value: Value, delta: Value) -> Value:
    """Gives the `value` of the lane `delta` above this one, or its own if there is none.

    `mask` has a bit for each lane that takes part, and is `0xFFFFFFFF` for the whole warp.
    """
    return _shuffle_within_warp(ctx, mask, value, "add", delta)


@Intrinsic
def shfl_xor_sync(ctx: Context, mask: Value, value: Value, lane_mask: Value) -> Value:
    """Gives the `value` of lane `laneid ^ lane_mask`, as in a butterfly reduction.

    `mask` has a bit for each lane that takes part, and is `0xFFFFFFFF` for the whole warp.
    """
    return shuffle(ctx, mask, value, ctx.b.op("xor", _lane(ctx), _lane_operand(ctx, lane_mask)))


def _peers(mask: Any, bits: Any, count: Any) -> Any:
    """Each ballot rules out the lanes that differ in one bit."""
    peers = ballot_sync(mask, True)
    for position in range(count):
        is_set = bits >> position & 1
        peers = np.int32(peers & (ballot_sync(mask, is_set) ^ (np.int64(is_set) - 1)))
    return peers


@Intrinsic
def match_any_sync(ctx: Context, mask: Value, value: Value) -> Value:
    """An int32 with a bit for each lane in `mask` whose value has the same bits as this one's."""
    x = value.scalar
    count = x.type.bits
    if x.type.is_float:
        x = ctx.b.op("bitcast", x, type=ir.UNSIGNED[count])
    if ctx.options.for_cuda:
        operands = _integer(ctx, mask, ir.U32), ctx.b.cast(x, ir.U64 if count > 32 else ir.U32)
        return number(ctx.b.cast(ctx.b.emit("cuda_match", operands, (ir.U32,))[0], ir.I32))
    return ctx.call(_peers, mask, number(x), integer(count))


@Intrinsic
def match_all_sync(ctx: Context, mask: Value, value: Value) -> Value:
    """`(lanes, True)` if all lanes in `mask` have the same value, else `(0, False)`."""
    peers = ctx.apply(match_any_sync, mask, value).scalar
    same = ctx.b.op("eq", peers, ctx.b.cast(ballot(ctx, mask, ir.TRUE), ir.I32))
    return make_tuple([number(ctx.b.op("select", same, peers, 0)), number(same)])
