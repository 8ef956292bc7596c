"""A fold for each segment of an array.

A long segment takes the whole runs inside it from the array of run totals, and so on upwards,
so no thread has much to do however uneven the segments are.
"""

from __future__ import annotations

from typing import Any

from lanewise import cuda
from lanewise.algorithms._compaction import keep, starts
from lanewise.algorithms._folds import RUN, Fold, Request, combined, fold_items, request, run_totals
from lanewise.algorithms._operands import (
    INDEX,
    Computed,
    Stored,
    algorithm,
    fail,
    flat,
    launch,
    positions,
    require_integers,
    require_same_size,
    scratch,
    store,
    stored,
)
from lanewise.algorithms._operators import Function
from lanewise.algorithms._outputs import Output, pair, prefix
from lanewise.runtime.arrays.array import Array

_SHORT = 4 * RUN  # One thread folds a segment of up to so many items.


@cuda.jit
def _fold_segments(
    totals: Any, items: Any, offsets: Any, scale: int, has_middles: bool, op: Any, convert: Any
) -> None:
    """An item here stands for `scale` of the user's. `totals` holds the middles, if any."""
    segment = cuda.grid(1)
    if segment >= totals.size:
        return
    start, stop = (offsets[segment] + scale - 1) // scale, offsets[segment + 1] // scale
    if start >= stop:
        return
    left, right = (start + RUN - 1) // RUN * RUN, stop // RUN * RUN
    if not has_middles or left >= right:
        totals[segment] = fold_items(items, op, convert, start, stop - start, 1)
        return
    total = totals[segment]
    if start < left:
        total = convert(op(fold_items(items, op, convert, start, left - start, 1), total))
    if right < stop:
        total = convert(op(total, fold_items(items, op, convert, right, stop - right, 1)))
    totals[segment] = total


def _fold(
    totals: Stored, items: Stored, offsets: Array, fold: Fold, longest: int, scale: int
) -> None:
    has_middles = longest > _SHORT * scale
    if has_middles:
        _fold(totals, run_totals(items, fold), offsets, fold, longest, scale * RUN)
    given = totals, items, offsets, scale, has_middles, fold.op, fold.convert
    launch(_fold_segments, totals.size, *given)


def _lengths(offsets: Array) -> Computed:
    return Computed(offsets.size - 1, INDEX, lambda i: offsets[i + 1] - offsets[i])


def _reduce_segments(target: Stored, items: Stored, offsets: Array, asked: Request) -> None:
    if not target.size:
        return
    fold, _, init, of_nothing = asked
    totals = scratch(target.size, fold.dtype)
    _fold(totals, items, offsets, fold, int(combined(_lengths(offsets), max)), 1)
    op, convert = fold.op, fold.convert

    def total(i: int) -> Any:
        if of_nothing is not None and offsets[i] == offsets[i + 1]:
            return of_nothing
        return totals[i] if init is None else convert(op(init, totals[i]))

    store(target, Computed(target.size, fold.dtype, total))


@algorithm
def segmented_reduce(
    x: Any,
    offsets: Any,
    op: Function | None = None,
    init: Any = None,
    *,
    dtype: Any = None,
    out: Any = None,
) -> Any:
    """Item i is `reduce(x[offsets[i] : offsets[i + 1]], op, init)`."""
    asked = request(x.dtype, op, init, dtype)
    offsets = stored(flat(require_integers(offsets, "offsets")), INDEX)
    if not offsets.size:
        raise ValueError("`offsets` must have one item more than there are segments")
    # Within these limits the lengths cannot overflow.
    is_inside = combined(offsets, min) >= 0 and combined(offsets, max) <= x.size
    shortest = combined(_lengths(offsets), min) if offsets.size > 1 else 1
    if not is_inside or shortest < 0:
        fail(ValueError, "`offsets` must never decrease, and must lie from 0 to {0}", x.size)
    if shortest == 0 and asked.of_nothing is None:
        raise ValueError("an empty segment cannot be reduced by this `op` without `init`")
    result = Output(out, (offsets.size - 1,), asked.dtype, op)
    _reduce_segments(result.items, flat(x), offsets, asked)
    return result.finish()


@algorithm
def reduce_by_key(
    keys: Any,
    values: Any,
    op: Function | None = None,
    *,
    equal: Function | None = None,
    dtype: Any = None,
    out: Any = None,
) -> tuple[Any, Any]:
    """For each run of equal neighbouring keys: the key, and the fold of its values."""
    keys_out, values_out = pair(out)
    require_same_size(keys=keys, values=values)
    row, asked = flat(keys), request(values.dtype, op, None, dtype)
    offsets = keep(positions(row.size + 1), starts(row, equal, row.size + 1))
    count = offsets.size - 1
    heads = Output(prefix(keys_out, count, row.dtype), (count,), row.dtype, row, values, op)
    totals = Output(prefix(values_out, count, asked.dtype), (count,), asked.dtype, op)
    store(heads.items, Computed(count, row.dtype, lambda i: row[offsets[i]]))
    _reduce_segments(totals.items, flat(values), offsets, asked)
    return heads.finish(), totals.finish()
