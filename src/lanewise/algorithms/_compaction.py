"""Algorithms that pick items. They count each run's picks, then move them in order."""

from __future__ import annotations

import operator
from typing import Any

from lanewise import cuda
from lanewise.algorithms._folds import RUN, Fold
from lanewise.algorithms._operands import (
    INDEX,
    Computed,
    Output,
    Source,
    flat,
    launch,
    on_one_device,
    prefix,
)
from lanewise.algorithms._operators import Function, checked
from lanewise.algorithms._orders import differ
from lanewise.algorithms._reductions import flags
from lanewise.algorithms._scans import running_run_totals
from lanewise.runtime.array import Array

COUNT = Fold(operator.add, INDEX)


@cuda.jit
def _keep(target: Any, source: Any, picks: Any, size: int, ends: Any) -> None:
    """Every item is stored, and the next one overwrites it unless it was picked: no branch."""
    run = cuda.grid(1)
    if run < ends.size:
        place, end = ends[run - 1] if run else 0, ends[run]
        for i in range(run * RUN, min(run * RUN + RUN, size)):
            if place == end:
                break
            target[place] = source[i]
            place += picks[i]


@cuda.jit
def _split(target: Any, source: Any, picks: Any, ends: Any, total: int) -> None:
    run = cuda.grid(1)
    if run < ends.size:
        picked = ends[run - 1] if run else 0
        for i in range(run * RUN, min(run * RUN + RUN, target.size)):
            pick = picks[i]
            target[picked if pick else total + i - picked] = source[i]
            picked += pick


def _count(picks: Computed) -> tuple[Array, int]:
    ends = running_run_totals(picks, COUNT)
    return ends, int(ends[-1]) if ends.size else 0


def keep(source: Source, picks: Computed, out: Any = None) -> Any:
    """The items of `source` where `picks` is 1."""
    ends, total = _count(picks)
    result = Output(prefix(out, total, source.dtype), (total,), source.dtype, source, picks)
    launch(_keep, ends.size, result.items, source, picks, picks.size, ends)
    return result.finish()


def starts(items: Array, equal: Function | None, size: int) -> Computed:
    """1 where a row of equal items starts, and past the end if `size` reaches there."""
    if equal is not None:
        checked(equal, "`equal`")
    is_new = differ if equal is None else lambda a, b: not equal(a, b)
    return Computed(
        size,
        INDEX,
        lambda i: 1 if i == 0 or i == items.size or is_new(items[i - 1], items[i]) else 0,
    )


def copy_if(x: Any, predicate: Function, *, out: Any = None) -> Any:
    """The items for which `predicate` is true, in order."""
    with on_one_device(x, out=out) as (x,):
        items = flat(x)
        return keep(items, flags(items, predicate), out)


def unique(x: Any, equal: Function | None = None, *, out: Any = None) -> Any:
    """The first of each row of equal neighbours. `unique(sort(x))` is `np.unique(x)`."""
    with on_one_device(x, out=out) as (x,):
        items = flat(x)
        return keep(items, starts(items, equal, x.size), out)


def partition(x: Any, predicate: Function, *, out: Any = None) -> tuple[Any, int]:
    """The items for which `predicate` is true and then the rest, each in order; and how many."""
    with on_one_device(x, out=out) as (x,):
        items = flat(x)
        picks = flags(items, predicate)
        result = Output(out, (x.size,), x.dtype, picks)
        ends, total = _count(picks)
        launch(_split, ends.size, result.items, items, picks, ends, total)
        return result.finish(), total
