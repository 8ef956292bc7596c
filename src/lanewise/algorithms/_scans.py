"""Running totals."""

from __future__ import annotations

from typing import Any

from lanewise import cuda
from lanewise.algorithms._axes import in_memory_order, product, scan_lines, scanned_axis
from lanewise.algorithms._folds import RUN, Fold, request, run_totals, with_first
from lanewise.algorithms._operands import Source, Stored, algorithm, flat, launch, scratch
from lanewise.algorithms._operators import Function
from lanewise.algorithms._outputs import Output


@cuda.jit
def _scan_runs(target: Any, source: Any, carries: Any, op: Any, convert: Any) -> None:
    """A run's own total stays apart from the carry, which would swamp small floats."""
    run = cuda.grid(1)
    first = run * RUN
    if first >= target.size:
        return
    total = convert(source[first])
    stop = min(first + RUN, target.size)
    if run == 0:
        target[0] = total
        for i in range(1, stop):
            total = convert(op(total, convert(source[i])))
            target[i] = total
    else:
        carry = carries[run - 1]
        target[first] = convert(op(carry, total))
        for i in range(first + 1, stop):
            total = convert(op(total, convert(source[i])))
            target[i] = convert(op(carry, total))


def _after_carries(target: Stored, source: Source, carries: Stored, fold: Fold) -> Any:
    launch(_scan_runs, carries.size, target, source, carries, fold.op, fold.convert)
    return target


def running_run_totals(source: Source, fold: Fold) -> Any:
    """For each run, the fold of all the items up to its end."""
    totals = run_totals(source, fold)
    if totals.size <= 1:
        return totals
    carries = running_run_totals(totals, fold)
    return _after_carries(scratch(totals.size, fold.dtype), totals, carries, fold)


def scan(target: Stored, source: Source, fold: Fold) -> Any:
    return _after_carries(target, source, running_run_totals(source, fold), fold)


def require_init(first: Any) -> None:
    if first is None:
        raise TypeError("an exclusive scan by this `op` needs `init`, its first item")


def _scan_array(x: Stored, fold: Fold, first: Any, dtype: Any, axis: Any, out: Any) -> Any:
    """With a `first` item, the scan is exclusive."""
    items, along = flat(x), scanned_axis(x.ndim, axis)
    shape = (x.size,) if along is None else x.shape
    if first is None:
        result = Output(out, shape, dtype, fold.op, in_step=items)
    else:
        result = Output(out, shape, dtype, fold.op, items)
    if along is not None:
        lines = product(shape, 0, along), shape[along], product(shape, along + 1, x.ndim)
        scan_lines(result.items, items, lines, fold, first)
    elif first is None:
        scan(result.items, items, fold)
    else:
        scan(result.items, with_first(first, items, x.size, fold), fold)
    return result.finish()


@algorithm
@in_memory_order
def inclusive_scan(
    x: Any, op: Function | None = None, *, dtype: Any = None, out: Any = None, axis: Any = None
) -> Any:
    """Item i is the sum, or the fold by an associative `op`, of `x[: i + 1]`."""
    asked = request(x.dtype, op, None, dtype)
    return _scan_array(x, asked.fold, None, asked.dtype, axis, out)


@algorithm
@in_memory_order
def exclusive_scan(
    x: Any,
    op: Function | None = None,
    init: Any = None,
    *,
    dtype: Any = None,
    out: Any = None,
    axis: Any = None,
) -> Any:
    """Item i is the fold of `init` and `x[:i]`. For a sum, `init` is 0 by default."""
    asked = request(x.dtype, op, init, dtype)
    require_init(asked.of_nothing)
    return _scan_array(x, asked.fold, asked.of_nothing, asked.dtype, axis, out)
