"""Running totals."""

from __future__ import annotations

from typing import Any

from lanewise import cuda
from lanewise.algorithms._folds import RUN, Fold, request, run_totals, with_first
from lanewise.algorithms._operands import Source, flat, launch, on_one_device
from lanewise.algorithms._operators import Function
from lanewise.algorithms._outputs import Output
from lanewise.runtime.arrays.array import Array
from lanewise.runtime.arrays.creation import empty
from lanewise.runtime.interop.pytorch import untraced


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


def running_run_totals(source: Source, fold: Fold) -> Array:
    """For each run, the fold of all the items up to its end."""
    totals = run_totals(source, fold)
    return totals if totals.size <= 1 else scan(empty(totals.size, fold.dtype), totals, fold)


def scan(target: Array, source: Source, fold: Fold) -> Array:
    carries = running_run_totals(source, fold)
    launch(_scan_runs, carries.size, target, source, carries, fold.op, fold.convert)
    return target


@untraced
def inclusive_scan(
    x: Any, op: Function | None = None, *, dtype: Any = None, out: Any = None
) -> Any:
    """Item i is the sum, or the fold by an associative `op`, of `x[: i + 1]`."""
    with on_one_device(x, out=out) as (x,):
        fold, dtype, _, _ = request(x.dtype, op, None, dtype)
        result = Output(out, (x.size,), dtype, x, op)
        scan(result.items, flat(x), fold)
        return result.finish()


@untraced
def exclusive_scan(
    x: Any, op: Function | None = None, init: Any = None, *, dtype: Any = None, out: Any = None
) -> Any:
    """Item i is the fold of `init` and `x[:i]`. For a sum, `init` is 0 by default."""
    with on_one_device(x, out=out) as (x,):
        fold, dtype, _, first = request(x.dtype, op, init, dtype)
        if first is None:
            raise TypeError("an exclusive scan by this `op` needs `init`, its first item")
        result = Output(out, (x.size,), dtype, x, op)
        scan(result.items, with_first(first, flat(x), x.size, fold), fold)
        return result.finish()
