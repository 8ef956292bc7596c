"""Algorithms that pick items. They count each chunk's picks, then move them in order."""

from __future__ import annotations

import operator
from typing import Any

from lanewise import cuda
from lanewise.algorithms._folds import LANES, RUN, TILE, Fold, tile_totals
from lanewise.algorithms._operands import (
    BLOCK,
    INDEX,
    Computed,
    Source,
    Stored,
    algorithm,
    flat,
    launch,
    on_the_cpu,
    scratch,
    stored,
)
from lanewise.algorithms._operators import Function, checked
from lanewise.algorithms._orders import natural_difference
from lanewise.algorithms._outputs import Output, prefix
from lanewise.algorithms._reductions import flags
from lanewise.algorithms._scans import running_run_totals, scan


@cuda.jit
def _keep(target: Any, source: Any, picks: Any, ends: Any, chunk: int) -> None:
    """Every item is stored, and the next one overwrites it unless it was picked: no branch."""
    thread = cuda.grid(1)
    if thread < ends.size:
        i, end = thread * chunk, ends[thread]
        place = ends[thread - 1] if thread else 0
        while place < end:
            target[place] = source[i]
            place += picks[i]
            i += 1


@cuda.jit
def _split(target: Any, source: Any, picks: Any, ends: Any, chunk: int) -> None:
    thread = cuda.grid(1)
    if thread < ends.size:
        picked = ends[thread - 1] if thread else 0
        total = ends[-1]
        for i in range(thread * chunk, min(thread * chunk + chunk, target.size)):
            pick = picks[i]
            target[picked if pick else total + i - picked] = source[i]
            picked += pick


def _count(picks: Computed) -> Any:
    """How many items are picked up to the end of each thread's chunk."""
    counting = Fold(operator.add, INDEX)
    if not on_the_cpu():
        return running_run_totals(picks, counting)
    # A CPU counts a tile as SIMD, and moves it as scalar code.
    partial, tiles = tile_totals(picks, counting), picks.size // TILE
    counts = Computed(
        -(-picks.size // TILE),
        INDEX,
        lambda n: partial[n * LANES : n * LANES + (LANES if n < tiles else TILE)].sum(),
    )
    return scan(scratch(counts.size, INDEX), stored(counts), counting)


def _total(ends: Any) -> int:
    return int(ends[-1]) if ends.size else 0


def _move(kernel: Any, target: Stored, source: Source, picks: Computed, ends: Any) -> None:
    chunk, block = (TILE, 1) if on_the_cpu() else (RUN, BLOCK)
    launch(kernel, ends.size, target, source, picks, ends, chunk, block=block)


def keep(source: Source, picks: Computed, out: Any = None) -> Any:
    """The items of `source` where `picks` is 1."""
    ends, dtype = _count(picks), source.dtype
    total = _total(ends)
    result = Output(prefix(out, total, dtype), (total,), dtype, source, picks)
    _move(_keep, result.items, source, picks, ends)
    return result.finish()


def _unequal(equal: Function) -> Function:
    return lambda a, b: not equal(a, b)


def starts(items: Any, equal: Function | None, size: int) -> Computed:
    """1 where a row of equal items starts, and past the end if `size` reaches there."""
    is_new = (
        natural_difference(items.dtype) if equal is None else _unequal(checked(equal, "`equal`"))
    )
    return Computed(
        size,
        INDEX,
        lambda i: 1 if i == 0 or i == items.size or is_new(items[i - 1], items[i]) else 0,
    )


@algorithm
def copy_if(x: Any, predicate: Function, *, out: Any = None) -> Any:
    """The items for which `predicate` is true, in order."""
    items = flat(x)
    return keep(items, flags(items, predicate), out)


@algorithm
def unique(x: Any, equal: Function | None = None, *, out: Any = None) -> Any:
    """The first of each run of equal neighbours. `unique(sort(x))` is `np.unique(x)`."""
    items = flat(x)
    return keep(items, starts(items, equal, x.size), out)


@algorithm
def partition(x: Any, predicate: Function, *, out: Any = None) -> tuple[Any, int]:
    """The items for which `predicate` is true and then the rest, each in order; and how many."""
    items = flat(x)
    picks = flags(items, predicate)
    result = Output(out, (x.size,), x.dtype, picks)
    ends = _count(picks)
    _move(_split, result.items, items, picks, ends)
    return result.finish(), _total(ends)
