"""Reductions, scans, broadcasts and sorts among the threads of a block or of a warp."""

from __future__ import annotations

import operator
from functools import partial
from typing import Any

from lanewise import ir, limits
from lanewise.errors import CompileError
from lanewise.language import types as t
from lanewise.language.context import Context
from lanewise.language.launch_time import LEEWAY
from lanewise.language.registry import Intrinsic
from lanewise.language.together import steps, vector_reductions
from lanewise.language.together.groups import Group, assemble, exchange, scratch
from lanewise.language.values import NONE, Value, integer, make_tuple, static, zero

_MAX_WIDENINGS = 3
_WARPS = integer(limits.MAX_THREADS_PER_BLOCK // limits.WARP_SIZE)


def _item(ctx: Context, value: Value) -> Value:
    value = ctx.present(value)
    if not value.parts or any(part.type.is_pointer for part in value.parts):
        raise CompileError(f"a collective takes a number or a tuple of numbers, not {value}")
    return value


@Intrinsic
def _sum(ctx: Context, left: Value, right: Value) -> Value:
    """Tuples are added item by item."""
    if isinstance(left.type, t.TupleType):
        sums = map(partial(ctx.apply, _sum), left.items, right.items)
        return make_tuple(sums, left.type.fields)
    return ctx.apply(operator.add, left, right)


def _operands(ctx: Context, value: Value, op: Value) -> tuple[Value, Value]:
    """The value gets the type that a variable would have after `total = op(total, value)`."""
    value, op = _item(ctx, value), static(_sum) if op.type == t.none else op
    for _ in range(_MAX_WIDENINGS):
        with ctx.b.into([]):  # It is built only to learn the type.
            result = ctx.invoke(op, value, value)
        common = t.unify(value.type, result.type)
        if common is None:
            break
        if common == value.type:
            return value, op
        value = ctx.convert(value, common)
    raise CompileError(f"`op` must give what it takes, but for two of {value} it gives {result}")


def _has_fast_warps(ctx: Context) -> bool:
    """On the CPU a warp is a gang, if the kernel is compiled for its launch's block."""
    options = ctx.options
    is_for_launch = options.device_kind == "cpu" and LEEWAY.get() and not options.checks_indices
    return options.for_cuda or bool(is_for_launch)


def _by_warps(ctx: Context, algorithm: Any, value: Value, op: Value) -> Value:
    totals = scratch(ctx, value.type.leaves, _WARPS)
    return ctx.call(algorithm, static(Group.BLOCK), static(Group.WARP), totals, value, op)


def reduce(group: Group, ctx: Context, value: Value, op: Value = NONE) -> Value:
    """Combines the values of all the group's threads, and gives each thread the result.

    `op` is an associative function of two values, by default their sum. It is applied in the order
    of the threads' ranks.
    """
    value, op = _operands(ctx, value, op)
    name = f"{group.value}.reduce"
    if group is Group.BLOCK and (result := vector_reductions.try_reduce(ctx, value, op, name)):
        return result
    assemble(ctx, group, name)
    if group is Group.BLOCK and _has_fast_warps(ctx):
        return _by_warps(ctx, steps.reduce_by_warps, value, op)
    return ctx.call(steps.reduce, static(group), value, op)


def _scan(group: Group, ctx: Context, value: Value, op: Value, name: str) -> Value:
    assemble(ctx, group, f"{group.value}.{name}")
    if group is Group.BLOCK and _has_fast_warps(ctx):
        return _by_warps(ctx, steps.scan_by_warps, value, op)
    return ctx.call(steps.scan, static(group), value, op)


def inclusive_scan(group: Group, ctx: Context, value: Value, op: Value = NONE) -> Value:
    """Combines the values of this thread and of all before it with `op`, by default a sum."""
    return _scan(group, ctx, *_operands(ctx, value, op), "inclusive_scan")


def with_init(ctx: Context, value: Value, init: Value) -> list[Value]:
    """A constant takes the values' type, unless it would lose its fraction."""
    value, init = _item(ctx, value), _item(ctx, init)
    pairs = zip(init.parts, value.parts, strict=False)
    is_weak = all(
        isinstance(a, ir.Const) and (b.type.is_float or not a.type.is_float) for a, b in pairs
    )
    if is_weak and all(part.type.is_float for part in value.parts):
        return [value, ctx.convert(init, value.type)]
    return ctx.unified([value, init], "the value and `init`")


def exclusive_scan(
    group: Group, ctx: Context, value: Value, op: Value = NONE, init: Value = NONE
) -> Value:
    """Combines `init` and the values of the threads before this one with `op`.

    By default it is a sum that starts from 0. Any other `op` needs an `init`.
    """
    if init.type != t.none:
        value, init = with_init(ctx, value, init)
    elif op.type != t.none:
        raise CompileError(
            "with an `op`, exclusive_scan needs the `init` that the first thread gets"
        )
    value, op = _operands(ctx, value, op)
    init = zero(value.type) if init.type == t.none else ctx.convert(init, value.type)
    scanned = _scan(group, ctx, value, op, "exclusive_scan")
    return ctx.call(steps.shift_in, static(group), scanned, op, init)


def broadcast(group: Group, ctx: Context, value: Value, source: Value = NONE) -> Value:
    """The value of the thread whose rank is `source`, by default the first."""
    value, b = _item(ctx, value), ctx.b
    if source.type != t.none and source.scalar.type.is_float:
        raise CompileError(f"a rank must be an integer, and {source} is not one")
    source = integer(0) if source.type == t.none else ctx.convert(source, t.int64)
    assemble(ctx, group, f"{group.value}.broadcast")
    if ctx.options.raises:
        message = f"there is no thread of rank {{}} in a {group.value} of {{}}"
        size = group.size(b)
        ctx.require(
            b.op("in_bounds", source.scalar, size), IndexError, message, source.scalar, size
        )
    return ctx.apply(exchange, static(group), value, source)


def sort(group: Group, ctx: Context, value: Value, less: Value = NONE) -> Value:
    """Sorts the threads' values, and gives each thread the one at its rank.

    `less(a, b)` says whether `a` goes first, and ties keep their order. By default it is `<`.
    """
    value = _item(ctx, value)
    assemble(ctx, group, f"{group.value}.sort")
    if less.type != t.none:
        return ctx.call(steps.stable_sort, static(group), value, less)
    is_number = isinstance(value.type, t.ElementType)
    order = steps.less_with_nan_last if is_number else operator.lt
    return ctx.call(steps.sort, static(group), value, static(order))


def intrinsic(rule: Any, group: Group) -> Intrinsic:
    return Intrinsic(partial(rule, group), f"{group.value}.{rule.__name__}", rule.__doc__)
