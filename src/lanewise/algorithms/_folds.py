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
    scratch,
)
from lanewise.algorithms._operators import Function, checked, result_dtype
from lanewise.algorithms._tuples import (
    DType,
    ItemDtype,
    TupleDtype,
    are_alike,
    as_tuple,
    by_member,
    convert_members,
    map_dtypes,
    tuple_dtype,
)
from lanewise.runtime.storage.view import storable

RUN = 64  # Items that one thread folds.
_STEP = 8  # Of those, items that it folds one after the other.
LANES = 32  # Threads whose runs interleave in a tile.
TILE = RUN * LANES
_COMMUTATIVE = (
    *(operator.add, operator.mul, operator.and_, operator.or_, operator.xor, min, max),
    *(np.minimum, np.maximum, np.fmin, np.fmax),
)
# Of tuples, these combine the matching members.
_BY_MEMBER = (operator.add, operator.mul, operator.and_, operator.or_, operator.xor)
_MOST_WIDENINGS = 8


class Fold(NamedTuple):
    """An associative operator, and the dtype in which it accumulates."""

    op: Function
    dtype: ItemDtype
    commutes: bool = False

    @property
    def convert(self) -> Any:
        """For kernels to call on each item and result. A record is a reference, and stays one."""
        dtype = self.dtype
        if isinstance(dtype, TupleDtype):
            return lambda item: convert_members(item, dtype)
        return _same if dtype.names else dtype


def _same(item: Any) -> Any:
    return item


class Request(NamedTuple):
    """A fold as the user asked for it."""

    fold: Fold
    dtype: ItemDtype  # Of the results.
    init: Any  # A NumPy scalar, a tuple of them, or None.
    of_nothing: Any  # The result for no items, or None if there is none.


def _widening(op: Function | None) -> Function:
    """A ufunc keeps its operands' width, but NumPy's sums and products widen as operators do."""
    if op is None or op is np.add:
        return operator.add
    return operator.mul if op is np.multiply else checked(op, "`op`")


def _for_members(op: Function) -> Function:
    return lambda a, b: by_member(op, a, b)


def _named_as(init: Any, items: ItemDtype) -> ItemDtype:
    """Checks that `init` nests as the items do. They take its names if they have none."""
    if isinstance(items, TupleDtype):
        if not isinstance(init, (tuple, list)) or len(init) != len(items.members):
            raise TypeError(f"`init` must be a tuple like the items, which are {items}")
        own_class = type(init) if hasattr(init, "_fields") else None
        members = tuple(map(_named_as, init, items.members))
        return tuple_dtype(members, items.item_class or own_class)
    if isinstance(init, tuple):
        raise TypeError(
            f"`init` has a tuple where the items have {items}; "
            "make the items tuples too, with `zip` or `transform_reduce`"
        )
    if np.ndim(init):
        raise TypeError(f"`init` must be a scalar, but it has shape {np.shape(init)}")
    if init is None or isinstance(init, (str, bytes, type)):  # NumPy would take it for a dtype.
        raise TypeError(f"`init` must be a number, a time or a record, not {init!r}")
    return items


def _mixes_signs(init: Any, dtype: DType) -> bool:
    """NumPy makes float64 of uint64 with a signed integer, which loses digits."""
    are_integers = dtype.kind in "iu" and np.asarray(init).dtype.kind in "iu"
    return are_integers and np.result_type(dtype, init).kind == "f"


def _with_room_for(init: Any, dtype: ItemDtype) -> ItemDtype:
    """The dtype that holds both `init` and `dtype`."""
    if init is None or dtype.names:
        return dtype
    if isinstance(dtype, TupleDtype):
        return tuple_dtype(tuple(map(_with_room_for, init, dtype.members)), dtype.item_class)
    return dtype if _mixes_signs(init, dtype) else np.result_type(dtype, init)


def _scalar(init: Any, dtype: ItemDtype) -> Any:
    """`init` as a value of `dtype`. None gives zero."""
    if isinstance(dtype, TupleDtype):
        members = [None] * len(dtype.members) if init is None else init
        return as_tuple(map(_scalar, members, dtype.members), dtype.item_class)
    if init is None:
        return np.zeros((), dtype)[()]
    is_checked = _mixes_signs(init, dtype)  # NumPy checks the range of Python's integers only.
    return np.array(int(init) if is_checked else init, dtype)[()]


def _folded_dtype(op: Function, items: ItemDtype) -> ItemDtype:
    result = result_dtype(op, items, items)
    if not are_alike(result, items):
        raise TypeError(f"`op` must return what it takes, but for {items} it returns {result}")
    return map_dtypes(lambda folded, _: folded, result, items)


def _accumulator(op: Function, items: ItemDtype, init: Any) -> ItemDtype:
    dtype = _with_room_for(init, _folded_dtype(op, items))
    # One member may flow into another, and widen it only at a later step.
    for _ in range(_MOST_WIDENINGS if isinstance(dtype, TupleDtype) else 0):
        dtype, before = map_dtypes(np.promote_types, dtype, _folded_dtype(op, dtype)), dtype
        if dtype is before:
            break
    return dtype


def chosen_dtype(given: Any, items: ItemDtype) -> ItemDtype:
    """The user's `dtype=`. For tuples it is one for all the members, or a tuple like them."""
    if not isinstance(items, TupleDtype):
        return storable(given)
    members = given if isinstance(given, (tuple, list)) else [given] * len(items.members)
    if len(members) != len(items.members):
        raise TypeError(f"`dtype` must be one dtype, or a tuple like the items, which are {items}")
    return tuple_dtype(tuple(map(chosen_dtype, members, items.members)), items.item_class)


def _for_sums(dtype: DType) -> DType:
    return np.dtype(np.float32) if dtype.name in ("float16", "bfloat16") else dtype


def request(items: ItemDtype, op: Function | None, init: Any, dtype: Any) -> Request:
    op = _widening(op)
    is_sum = op is operator.add
    commutes = any(op is known for known in _COMMUTATIVE)
    if isinstance(items, TupleDtype):
        if isinstance(op, np.ufunc) or any(op is known for known in _BY_MEMBER):
            op = _for_members(op)
        else:
            commutes = False  # Of two tuples with a NaN, `min` and `max` keep the first.
    if init is not None:
        items = _named_as(init, items)
    dtype = _accumulator(op, items, init) if dtype is None else chosen_dtype(dtype, items)
    working = map_dtypes(_for_sums, dtype) if is_sum else dtype
    of_nothing = _scalar(init, working) if init is not None or is_sum else None
    return Request(
        Fold(op, working, commutes), dtype, None if init is None else of_nothing, of_nothing
    )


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


def run_totals(source: Source, fold: Fold) -> Any:
    """The fold of each `RUN` items, in order."""
    totals = scratch(-(-source.size // RUN), fold.dtype)
    launch(_fold_runs, totals.size, totals, source, source.size, fold.op, fold.convert)
    return totals


def tile_totals(source: Source, fold: Fold) -> Any:
    """`LANES` partial folds for each `TILE` items, then the other items. The fold must commute."""
    tiles, rest = divmod(source.size, TILE)
    totals = scratch(tiles * LANES + rest, fold.dtype)
    launch(_fold_tiles, totals.size, totals, source, tiles, RUN, fold.op, fold.convert, block=LANES)
    return totals


def fold_to_one(source: Source, fold: Fold) -> Any:
    """An array with one item, given one or more."""
    if fold.commutes and source.size >= 4 * TILE:
        totals = tile_totals(source, fold)
        while totals.size >= 4 * TILE:
            totals = tile_totals(totals, fold)
        totals = run_totals(totals, fold)
    else:
        totals = run_totals(source, fold)
    while totals.size > 1:
        totals = run_totals(totals, fold)
    return totals


def combined(source: Source, op: Function) -> Any:
    """The fold of one item or more by an operator that commutes, as a NumPy scalar."""
    return first_item(fold_to_one(source, Fold(op, source.dtype, True)))
