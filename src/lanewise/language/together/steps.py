"""The collectives' algorithms, as device functions. Each combines values in the order of ranks."""

from __future__ import annotations

from typing import Any

from lanewise.language.context import Context
from lanewise.language.registry import Intrinsic
from lanewise.language.simt.threads import syncthreads
from lanewise.language.together.groups import exchange, get, put, rank_in, reach_of, size_of
from lanewise.language.values import Value
from lanewise.limits import WARP_SIZE


@Intrinsic
def combine(ctx: Context, op: Value, left: Value, right: Value) -> Value:
    return ctx.convert(ctx.invoke(op, left, right), left.type)


def reduce_to_first(group: Any, value: Any, op: Any) -> Any:
    """Only the first thread gets the result."""
    rank, distance = rank_in(group), 1
    while distance < reach_of(group):
        other = exchange(group, value, min(rank + distance, reach_of(group) - 1))
        if rank + distance < size_of(group):
            value = combine(op, value, other)
        distance *= 2
    return value


def reduce(group: Any, value: Any, op: Any) -> Any:
    return exchange(group, reduce_to_first(group, value, op), 0)


def scan(group: Any, value: Any, op: Any) -> Any:
    rank, distance = rank_in(group), 1
    while distance < reach_of(group):
        other = exchange(group, value, max(rank - distance, 0))
        if rank >= distance:
            value = combine(op, other, value)
        distance *= 2
    return value


def shift_in(group: Any, scanned: Any, op: Any, init: Any) -> Any:
    """Makes an inclusive scan exclusive."""
    before = exchange(group, scanned, max(rank_in(group) - 1, 0))
    return combine(op, init, before) if rank_in(group) else init


def reduce_by_warps(block: Any, warp: Any, totals: Any, value: Any, op: Any) -> Any:
    value = reduce_to_first(warp, value, op)
    if rank_in(warp) == 0:
        put(totals, rank_in(block) // WARP_SIZE, value)
    syncthreads()
    value = get(totals, 0, value)
    for other in range(1, (size_of(block) + WARP_SIZE - 1) // WARP_SIZE):
        value = combine(op, value, get(totals, other, value))
    return value


def scan_by_warps(block: Any, warp: Any, totals: Any, value: Any, op: Any) -> Any:
    value, own = scan(warp, value, op), rank_in(block) // WARP_SIZE
    if rank_in(warp) == size_of(warp) - 1:
        put(totals, own, value)
    syncthreads()
    for other in range(own - 1, -1, -1):
        value = combine(op, get(totals, other, value), value)
    return value


def sort(group: Any, value: Any, comes_before: Any) -> Any:
    """A bitonic network in which every comparison puts the lesser value first.

    So the places past the group's size act as if they held the greatest.
    """
    rank, run = rank_in(group), 1
    while run < reach_of(group):
        flip, half = 2 * run - 1, run
        while half > 0:
            partner = rank ^ flip
            other = exchange(group, value, min(partner, reach_of(group) - 1))
            is_first = rank & half == 0
            late, early = (other, value) if is_first else (value, other)
            if partner < size_of(group) and comes_before(late, early):
                value = other
            half //= 2
            flip = half
        run *= 2
    return value


def stable_sort(group: Any, value: Any, less: Any) -> Any:
    def comes_before(a: Any, b: Any) -> Any:
        return less(a[0], b[0]) or (not less(b[0], a[0]) and a[1] < b[1])

    return sort(group, (value, rank_in(group)), comes_before)[0]


def less_with_nan_last(a: Any, b: Any) -> Any:
    return a < b or (b != b and a == a)
