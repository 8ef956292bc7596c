"""Folds and scans along some axes of an array.

A flat array in C order is seen as `Lines`: three axes, of which the middle one is folded. Where
the last is wide, neighbouring threads take neighbouring lines, and so read neighbouring items.
Where it is narrow, a thread takes a run of each line that lies there.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from lanewise import cuda
from lanewise.algorithms._folds import LANES, RUN, Fold, fold_items, fold_to_one
from lanewise.algorithms._operands import (
    P,
    R,
    Source,
    Stored,
    as_stored,
    device_function,
    flat,
    launch,
    scratch,
    store,
)
from lanewise.algorithms._outputs import Output
from lanewise.algorithms._tuples import Columns, for_the_user, plain_arrays
from lanewise.runtime.arrays.array import Array

Lines = tuple[int, int, int]  # The extents before the axis, along it, and after it.
Groups = tuple[tuple[int, int], ...]  # The start and stop of each row of axes, the last row first.

_NARROW = 8  # Fewer items side by side than this would leave most lanes idle.
_FAR = 256  # Items of a line that are further apart than this are each a stream to the prefetcher.
_FAR_RUN = 8  # So a thread takes only so many of them.


def _axis_index(axis: Any, ndim: int, expected: str) -> int:
    if isinstance(axis, (bool, np.bool_)) or not hasattr(axis, "__index__"):
        raise TypeError(f"`axis` must be {expected}, not a {type(axis).__name__}")
    return int(normalize_axis_index(operator.index(axis), ndim))


def scanned_axis(ndim: int, axis: Any) -> int | None:
    """None if the items are scanned as one row."""
    if axis is None:
        return None
    index = _axis_index(axis, max(ndim, 1), "one integer for a scan")
    return index if ndim > 1 else None


def _reduced_axes(ndim: int, axis: Any) -> list[int]:
    if axis is None:
        return list(range(ndim))
    given = axis if isinstance(axis, (tuple, list)) else [axis]
    axes = [_axis_index(each, ndim, "an integer or a tuple of them") for each in given]
    if len(set(axes)) < len(axes):
        raise ValueError(f"`axis` names an axis twice: {tuple(axes)}")
    return axes


def axis_groups(ndim: int, axis: Any) -> Groups | None:
    """None if all the axes are reduced."""
    axes = sorted(_reduced_axes(ndim, axis), reverse=True)
    if len(axes) == ndim:
        return None
    starts = [each for each in axes if each - 1 not in axes]
    stops = [each + 1 for each in axes if each + 1 not in axes]
    return tuple(zip(starts, stops, strict=True)) or ((0, 0),)


def reduced_shape(shape: tuple[int, ...], axis: Any, keepdims: bool) -> tuple[int, ...]:
    axes = _reduced_axes(len(shape), axis)
    if keepdims:
        return tuple(1 if n in axes else extent for n, extent in enumerate(shape))
    return tuple(extent for n, extent in enumerate(shape) if n not in axes)


def _memory_order(arrays: list[Array], axis: Any) -> list[int] | None:
    """A transposition that makes the arrays contiguous, and leaves the folded axes in order."""
    first = arrays[0]
    if axis is None or first.ndim < 2 or first.is_c_contiguous():
        return None
    axes = sorted(_reduced_axes(first.ndim, axis))
    order = sorted(range(first.ndim), key=lambda n: -first.strides[n])
    if len(axes) == first.ndim or [n for n in order if n in axes] != axes:
        return None
    fits = all(a.shape == first.shape and a.transpose(order).is_c_contiguous() for a in arrays)
    return order if fits else None


def in_memory_order(body: Callable[P, R]) -> Callable[P, R]:
    """Spares an algorithm with an `axis` the copy of a transposed array. Entries go without."""

    @wraps(body)
    def call(*args: Any, **kwargs: Any) -> Any:
        arrays = [arg for arg in args if isinstance(arg, (Array, Columns))]
        axis = kwargs.get("axis")
        order = _memory_order([plain for each in arrays for plain in plain_arrays(each)], axis)
        if order is None:
            return body(*args, **kwargs)
        axes, out = _reduced_axes(len(order), axis), kwargs.pop("out", None)
        moved = tuple(map(order.index, axes))
        kwargs["axis"] = moved if isinstance(axis, (tuple, list)) else moved[0]
        turned: Any = (*(array.transpose(order) for array in arrays), *args[len(arrays) :])
        result = as_stored(body(*turned, **kwargs))
        kept = order if result.ndim == len(order) else [n for n in order if n not in axes]
        result = result.transpose([kept.index(n) for n in sorted(kept)])
        if out is None:
            return for_the_user(result)
        output = Output(out, result.shape, result.dtype)
        store(output.items, flat(result))
        return output.finish()

    return call


def product(shape: tuple[int, ...], start: int, stop: int) -> int:
    total = 1
    if len(shape):
        for axis in range(start, stop):
            total *= shape[axis]
    return total


def reduced_size(shape: tuple[int, ...], groups: Groups | None) -> int:
    """How many items go into each result."""
    if groups is None:
        return product(shape, 0, len(shape))
    size = 1
    for start, stop in groups:
        size *= product(shape, start, stop)
    return size


def position_in_groups(place: int, shape: tuple[int, ...], groups: Groups | None) -> int:
    """Where the item at a flat `place` comes among those that are reduced with it."""
    if groups is None:
        return place
    position, scale = 0, 1
    for start, stop in groups:
        length = product(shape, start, stop)
        position += place // product(shape, stop, len(shape)) % length * scale
        scale *= length
    return position


@device_function
def _row_and_lane(width: int) -> tuple[int, int]:
    """Each row of `width` threads has whole blocks, so that a block's threads share their row."""
    block: Any = cuda.blockIdx.x
    threads: Any = cuda.blockDim.x
    blocks = -(-width // LANES) * (LANES // threads)
    return block // blocks, block % blocks * threads + cuda.threadIdx.x


def _launch_rows(kernel: Any, rows: int, width: int, *args: Any) -> None:
    launch(kernel, rows * -(-width // LANES) * LANES, *args, block=LANES)


@device_function
def _split(row: int, runs: int) -> tuple[int, int]:
    """Short lines have too little work to pay for a division."""
    return (row, 0) if runs == 1 else (row // runs, row % runs)


@cuda.jit
def _fold_wide(
    totals: Any, source: Any, lines: Lines, ways: int, run: int, op: Any, convert: Any
) -> None:
    """Each line is dealt out to `ways` threads, item by item. The last run takes what is left."""
    _, length, inner = lines
    width, steps = ways * inner, length // ways
    runs = -(-steps // run)
    row, lane = _row_and_lane(width)
    if lane < width:
        line, part = _split(row, runs)
        start, done = line * length * inner + lane, part * run
        total = fold_items(source, op, convert, start + done * width, min(run, steps - done), width)
        if part == runs - 1 and steps * width + lane < length * inner:
            total = convert(op(total, convert(source[start + steps * width])))
        totals[row * width + lane] = total


@cuda.jit
def _fold_narrow(totals: Any, source: Any, lines: Lines, op: Any, convert: Any) -> None:
    outer, length, inner = lines
    row, runs = cuda.grid(1), -(-length // RUN)
    if row < outer * runs:
        line, part = _split(row, runs)
        first, count = (line * length + part * RUN) * inner, min(RUN, length - part * RUN)
        for lane in range(inner):
            totals[row * inner + lane] = fold_items(source, op, convert, first + lane, count, inner)


def _run_for(width: int) -> int:
    return _FAR_RUN if width > _FAR else RUN


def _shorten(source: Source, lines: Lines, fold: Fold, may_reorder: bool) -> tuple[Any, Lines]:
    """Folds the runs of each line. Gives their totals, and the lines that those make."""
    outer, length, inner = lines
    ways = 1
    if may_reorder and inner < LANES:
        filling = LANES // (inner & -inner)  # The fewest that fill whole blocks.
        ways = filling if length >= 2 * filling else 1
    width = ways * inner
    run = _run_for(width)
    runs = -(-(length // ways) // run)
    totals = scratch(outer * runs * width, fold.dtype)
    if width < _NARROW:
        launch(_fold_narrow, outer * runs, totals, source, lines, fold.op, fold.convert)
    else:
        given = totals, source, lines, ways, run, fold.op, fold.convert
        _launch_rows(_fold_wide, outer * runs, width, *given)
    return totals, (outer, runs * ways, inner)


def _fold_lines(source: Source, lines: Lines, fold: Fold, in_order: Fold) -> Any:
    totals, lines = _shorten(source, lines, in_order, fold.commutes)
    while lines[1] > 1:
        totals, lines = _shorten(totals, lines, fold, fold.commutes)
    return totals


def fold_axes(
    source: Source, shape: tuple[int, ...], groups: Groups | None, fold: Fold, in_order: Fold
) -> Any:
    """The folds, as a row, of one item or more. Later axes go first, which keeps C order.

    `in_order` does the same as `fold`, perhaps faster, where its operands come in their order.
    """
    if groups is None:
        return fold_to_one(source, fold)
    start, stop = groups[0]
    inner = product(shape, stop, len(shape))
    lines = product(shape, 0, start), product(shape, start, stop), inner
    totals = _fold_lines(source, lines, fold, in_order)
    if len(groups) > 1:
        for earlier, stop in groups[1:]:
            inner *= product(shape, stop, start)
            lines = product(shape, 0, earlier), product(shape, earlier, stop), inner
            totals, start = _fold_lines(totals, lines, fold, in_order), earlier
    return totals


@device_function
def _scan_run(arrays: Any, place: Any, has_carry: bool, init: Any, op: Any, convert: Any) -> None:
    """A run's own total stays apart from the carry, which would swamp small floats."""
    target, source, carries = arrays
    first, count, gap, earlier = place
    total = convert(source[first])
    if init is not None:
        carry = convert(op(init, carries[earlier])) if has_carry else init
        target[first] = carry
        for n in range(1, count):
            target[first + n * gap] = convert(op(carry, total))
            total = convert(op(total, convert(source[first + n * gap])))
    elif not has_carry:
        target[first] = total
        for n in range(1, count):
            total = convert(op(total, convert(source[first + n * gap])))
            target[first + n * gap] = total
    else:
        carry = convert(carries[earlier])
        target[first] = convert(op(carry, total))
        for n in range(1, count):
            total = convert(op(total, convert(source[first + n * gap])))
            target[first + n * gap] = convert(op(carry, total))


@cuda.jit
def _scan_wide(arrays: Any, lines: Lines, run: int, init: Any, op: Any, convert: Any) -> None:
    _, length, inner = lines
    row, lane = _row_and_lane(inner)
    if lane < inner:
        line, part = _split(row, -(-length // run))
        first, count = (line * length + part * run) * inner, min(run, length - part * run)
        earlier = (row - 1) * inner + lane
        _scan_run(arrays, (first + lane, count, inner, earlier), part > 0, init, op, convert)


@cuda.jit
def _scan_narrow(arrays: Any, lines: Lines, init: Any, op: Any, convert: Any) -> None:
    outer, length, inner = lines
    row, runs = cuda.grid(1), -(-length // RUN)
    if row < outer * runs:
        line, part = _split(row, runs)
        first, count = (line * length + part * RUN) * inner, min(RUN, length - part * RUN)
        for lane in range(inner):
            earlier = (row - 1) * inner + lane
            _scan_run(arrays, (first + lane, count, inner, earlier), part > 0, init, op, convert)


def scan_lines(target: Stored, source: Stored, lines: Lines, fold: Fold, init: Any) -> None:
    """With an `init`, the scan is exclusive."""
    outer, length, inner = lines
    if not target.size:
        return
    run = _run_for(inner)
    runs = -(-length // run)
    carries = scratch(outer * runs * inner if runs > 1 else 0, fold.dtype)
    if runs > 1:
        totals, shorter = _shorten(source, lines, fold, False)
        scan_lines(carries, totals, shorter, fold, None)
    arrays = target, source, carries
    if inner < _NARROW:
        launch(_scan_narrow, outer * runs, arrays, lines, init, fold.op, fold.convert)
    else:
        given = arrays, lines, run, init, fold.op, fold.convert
        _launch_rows(_scan_wide, outer * runs, inner, *given)
