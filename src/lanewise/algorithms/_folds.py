"""Folds of runs of items, on which reductions, scans and compaction are built.

The shape of the tree depends only on the number of items, so neither the device nor its thread
count can change a result.
"""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np

from lanewise import cuda
from lanewise.algorithms._operands import (
    Computed,
    Source,
    device_function,
    first_item,
    launch,
    readable,
)
from lanewise.algorithms._operators import DType, Function, checked, result_dtype
from lanewise.runtime.arrays.array import Array
from lanewise.runtime.arrays.creation import empty
from lanewise.runtime.storage.view import storable

RUN = 64  # Items that one thread folds.
_STEP = 8  # Of those, items that it folds one after the other.
LANES = 32  # Threads whose runs interleave in a tile.
TILE = RUN * LANES
_COMMUTATIVE = (
    *(operator.add, operator.mul, operator.and_, operator.or_, operator.xor, min, max),
    *(np.minimum, np.maximum, np.fmin, np.fmax),
)


class Fold(NamedTuple):
    """An associative operator, and the dtype in which it accumulates."""

    op: Function
    dtype: DType
    commutes: bool = False

    @property
    def convert(self) -> Any:
        """For kernels to call on each item and result. A record is a reference, and stays one."""
        return _same if self.dtype.names else self.dtype


def _same(item: Any) -> Any:
    return item


class Request(NamedTuple):
    """A fold as the user asked for it."""

    fold: Fold
    dtype: DType  # Of the results.
    init: Any  # A NumPy scalar, or None.
    of_nothing: Any  # The result for no items, or None if there is none.


def _widening(op: Function | None) -> Function:
    """A ufunc keeps its operands' width, but NumPy's sums and products widen as operators do."""
    if op is None or op is np.add:
        return operator.add
    return operator.mul if op is np.multiply else checked(op, "`op`")


def _with_room_for(init: Any, dtype: DType) -> tuple[Any, DType]:
    """`init` as it is to be converted, and the dtype that holds both it and `dtype`."""
    if init is None or dtype.names:
        return init, dtype
    both = np.result_type(dtype, init)
    if dtype.kind in "iu" and np.asarray(init).dtype.kind in "iu" and both.kind == "f":
        return int(init), dtype  # uint64 with int64 would be float64, which loses digits.
    return init, both


def request(items: DType, op: Function | None, init: Any, dtype: Any) -> Request:
    op = _widening(op)
    is_sum = op is operator.add
    if np.ndim(init):
        raise TypeError(f"`init` must be a scalar, but it has shape {np.shape(init)}")
    if isinstance(init, (str, bytes, type)):  # NumPy would take it for a dtype.
        raise TypeError(f"`init` must be a number, a time or a record, not {init!r}")
    if dtype is None:
        init, dtype = _with_room_for(init, result_dtype(op, items, items))
    else:
        dtype = storable(dtype)
    is_half = dtype.name in ("float16", "bfloat16")
    working = np.dtype(np.float32) if is_sum and is_half else dtype
    init = None if init is None else np.array(init, working)[()]
    of_nothing = np.zeros((), working)[()] if init is None and is_sum else init
    commutes = any(op is known for known in _COMMUTATIVE)
    return Request(Fold(op, working, commutes), dtype, init, of_nothing)


def with_first(init: Any, source: Source, size: int, fold: Fold) -> Computed:
    """`init` followed by `source`, cut to `size` items."""
    items, convert = readable(source), fold.convert
    return Computed(size, fold.dtype, lambda i: init if i == 0 else convert(items[i - 1]))


@device_function
def _fold_in_turn(source: Any, op: Any, convert: Any, first: int, count: int, gap: int) -> Any:
    total = convert(source[first])
    for n in range(1, count):
        total = convert(op(total, convert(source[first + n * gap])))
    return total


@device_function
def fold_items(source: Any, op: Any, convert: Any, first: int, count: int, gap: int) -> Any:
    """Folds one item or more, `gap` apart. Two levels keep the rounding error of a sum small."""
    total = _fold_in_turn(source, op, convert, first, min(count, _STEP), gap)
    for done in range(_STEP, count, _STEP):
        more = _fold_in_turn(source, op, convert, first + done * gap, min(count - done, _STEP), gap)
        total = convert(op(total, more))
    return total


@cuda.jit
def _fold_runs(totals: Any, source: Any, size: int, op: Any, convert: Any) -> None:
    run = cuda.grid(1)
    first = run * RUN
    if first < size:
        totals[run] = fold_items(source, op, convert, first, min(size - first, RUN), 1)


@cuda.jit
def _fold_tiles(totals: Any, source: Any, tiles: int, run: int, op: Any, convert: Any) -> None:
    """Neighbouring threads read neighbouring items. What is left after the tiles is copied.

    `run` is `RUN`, as an argument so that the compiler does not spend time unrolling the loops.
    """
    i = cuda.grid(1)
    block: Any = cuda.blockIdx.x
    width: Any = cuda.blockDim.x
    parts = LANES // width  # Of a tile. There is more than one only on a small device.
    tile, lane = block // parts, block % parts * width + cuda.threadIdx.x
    if tile < tiles:
        totals[i] = fold_items(source, op, convert, tile * TILE + lane, run, LANES)
    elif i < totals.size:
        totals[i] = convert(source[i + tiles * (TILE - LANES)])


def run_totals(source: Source, fold: Fold) -> Array:
    """The fold of each `RUN` items, in order."""
    totals = empty(-(-source.size // RUN), fold.dtype)
    launch(_fold_runs, totals.size, totals, source, source.size, fold.op, fold.convert)
    return totals


def tile_totals(source: Source, fold: Fold) -> Array:
    """`LANES` partial folds for each `TILE` items, then the other items. The fold must commute."""
    tiles, rest = divmod(source.size, TILE)
    totals = empty(tiles * LANES + rest, fold.dtype)
    launch(_fold_tiles, totals.size, totals, source, tiles, RUN, fold.op, fold.convert, block=LANES)
    return totals


def fold_to_one(source: Source, fold: Fold) -> Array:
    """An array with one item, given one or more."""
    while fold.commutes and source.size >= 4 * TILE:
        source = tile_totals(source, fold)
    totals = run_totals(source, fold)
    while totals.size > 1:
        totals = run_totals(totals, fold)
    return totals


def combined(source: Source, op: Function) -> Any:
    """The fold of one item or more by an operator that commutes, as a NumPy scalar."""
    return first_item(fold_to_one(source, Fold(op, source.dtype, commutes=True)))
