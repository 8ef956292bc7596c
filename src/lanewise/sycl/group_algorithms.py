"""SYCL's group algorithms, on the collectives of a block."""

from __future__ import annotations

from lanewise.errors import CompileError
from lanewise.language.context import Context
from lanewise.language.registry import Intrinsic
from lanewise.language.simt.threads import syncthreads_and, syncthreads_or
from lanewise.language.types import none
from lanewise.language.values import NONE, Value, number
from lanewise.sycl.items import GroupType


def _run(name: str, ctx: Context, group: Value, *args: Value) -> Value:
    from lanewise.language.together import collectives
    from lanewise.language.together.groups import Group

    _require_group(group)
    result: Value = getattr(collectives, name)(Group.BLOCK, ctx, *args)
    return result


def _require_group(group: Value) -> None:
    if not isinstance(group.type, GroupType):
        raise CompileError(f"a group algorithm needs `nd_item.get_group()`, not {group}")


def _after(ctx: Context, init: Value, op: Value, result: Value) -> Value:
    from lanewise.language.together.collectives import with_init

    return result if init.type == none else ctx.invoke(op, *with_init(ctx, result, init)[::-1])


@Intrinsic
def reduce_over_group(ctx: Context, group: Value, x: Value, *rest: Value) -> Value:
    """Combines the `x` of all the group's work-items, and gives each the result.

    Call it as `reduce_over_group(group, x, op)` or `reduce_over_group(group, x, init, op)`.
    """
    init, op = _init_and_op(rest)
    return _after(ctx, init, op, _run("reduce", ctx, group, x, op))


@Intrinsic
def exclusive_scan_over_group(ctx: Context, group: Value, x: Value, *rest: Value) -> Value:
    """Combines `init` and the `x` of the work-items before this one.

    Call it as `exclusive_scan_over_group(group, x, init, op)`. A sum needs neither `init` nor `op`.
    """
    init, op = _init_and_op(rest)
    return _run("exclusive_scan", ctx, group, x, op, init)


def _init_and_op(rest: tuple[Value, ...]) -> tuple[Value, Value]:
    if len(rest) > 2:
        raise CompileError("after the group and the value come at most `init` and `op`")
    init, op = (NONE, NONE, *rest)[-2:]
    return init, op


@Intrinsic
def inclusive_scan_over_group(
    ctx: Context, group: Value, x: Value, op: Value = NONE, init: Value = NONE
) -> Value:
    """`op` of `init`, if there is one, and of the values up to this work-item's."""
    return _after(ctx, init, op, _run("inclusive_scan", ctx, group, x, op))


@Intrinsic
def group_broadcast(ctx: Context, group: Value, x: Value, local_linear_id: Value = NONE) -> Value:
    """The value of one work-item, by default the first."""
    return _run("broadcast", ctx, group, x, local_linear_id)


@Intrinsic
def any_of_group(ctx: Context, group: Value, predicate: Value) -> Value:
    """Whether the predicate is true for any work-item of the group."""
    _require_group(group)
    return number(ctx.truth(ctx.apply(syncthreads_or, predicate)))


@Intrinsic
def all_of_group(ctx: Context, group: Value, predicate: Value) -> Value:
    """Whether the predicate is true for every work-item of the group."""
    _require_group(group)
    return number(ctx.truth(ctx.apply(syncthreads_and, predicate)))


@Intrinsic
def none_of_group(ctx: Context, group: Value, predicate: Value) -> Value:
    """Whether the predicate is false for every work-item of the group."""
    return number(ctx.b.op("not", ctx.apply(any_of_group, group, predicate).scalar))
