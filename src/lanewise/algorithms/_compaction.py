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
    flat,
    launch,
    on_one_device,
    stored,
)
from lanewise.algorithms._operators import Function, checked
from lanewise.algorithms._orders import differ
from lanewise.algorithms._outputs import Output, prefix
from lanewise.algorithms._reductions import flags
from lanewise.algorithms._scans import running_run_totals, scan
from lanewise.runtime.arrays.array import Array
from lanewise.runtime.arrays.creation import empty
from lanewise.runtime.devices import current_device
from lanewise.runtime.interop.pytorch import untraced

COUNT = Fold(operator.add, INDEX)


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


class _Counted:
    """How many items are picked up to the end of each thread's chunk."""

    def __init__(self, picks: Computed) -> None:
        self._picks = picks
        if current_device()._is_host:
            # A CPU counts a tile as SIMD, and moves it as scalar code.
            self._chunk, self._block = TILE, 1
            partial, tiles = tile_totals(picks, COUNT), picks.size // TILE
            counts = Computed(
                -(-picks.size // TILE),
                INDEX,
                lambda n: partial[n * LANES : n * LANES + (LANES if n < tiles else TILE)].sum(),
            )
            self._ends = scan(empty(counts.size, INDEX), stored(counts), COUNT)
        else:
            self._chunk, self._block = RUN, BLOCK
            self._ends = running_run_totals(picks, COUNT)
        self.total = int(self._ends[-1]) if picks.size else 0

    def move(self, kernel: Any, target: Array, source: Source) -> None:
        given = target, source, self._picks, self._ends, self._chunk
        launch(kernel, self._ends.size, *given, block=self._block)


def keep(source: Source, picks: Computed, out: Any = None) -> Any:
    """The items of `source` where `picks` is 1."""
    counted, dtype = _Counted(picks), source.dtype
    result = Output(prefix(out, counted.total, dtype), (counted.total,), dtype, source, picks)
    counted.move(_keep, result.items, source)
    return result.finish()


def starts(items: Array, equal: Function | None, size: int) -> Computed:
    """1 where a row of equal items starts, and past the end if `size` reaches there."""
    if equal is not None:
        checked(equal, "`equal`")
    elif items.dtype.names:
        raise TypeError("records cannot be compared whole: use one field, or give `equal`")
    is_new = differ if equal is None else lambda a, b: not equal(a, b)
    return Computed(
        size,
        INDEX,
        lambda i: 1 if i == 0 or i == items.size or is_new(items[i - 1], items[i]) else 0,
    )


@untraced
def copy_if(x: Any, predicate: Function, *, out: Any = None) -> Any:
    """The items for which `predicate` is true, in order."""
    with on_one_device(x, out=out) as (x,):
        items = flat(x)
        return keep(items, flags(items, predicate), out)


@untraced
def unique(x: Any, equal: Function | None = None, *, out: Any = None) -> Any:
    """The first of each row of equal neighbours. `unique(sort(x))` is `np.unique(x)`."""
    with on_one_device(x, out=out) as (x,):
        items = flat(x)
        return keep(items, starts(items, equal, x.size), out)


@untraced
def partition(x: Any, predicate: Function, *, out: Any = None) -> tuple[Any, int]:
    """The items for which `predicate` is true and then the rest, each in order; and how many."""
    with on_one_device(x, out=out) as (x,):
        items = flat(x)
        picks = flags(items, predicate)
        result = Output(out, (x.size,), x.dtype, picks)
        counted = _Counted(picks)
        counted.move(_split, result.items, items)
        return result.finish(), counted.total
