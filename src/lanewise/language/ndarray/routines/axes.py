"""Views that reorder, add, drop, reverse or split axes."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.language.context import Context
from lanewise.language.ndarray.arrays import View
from lanewise.language.ndarray.routines.operands import (
    checked_axis,
    is_given,
    known_axes,
    refuse,
    routine,
)
from lanewise.language.python.tuples import as_index
from lanewise.language.types import TupleType
from lanewise.language.values import NONE, Value, integer, make_tuple, number

_ZERO, _ONE = integer(0), integer(1)
_MAX_PIECES = 256


def _pick(b: ir.Builder, row: list[ir.Value], position: ir.Value) -> ir.Value:
    if isinstance(position, ir.Const):
        return row[min(max(int(position.value), 0), len(row) - 1)]
    picked = row[0]
    for candidate, item in enumerate(row[1:], 1):
        picked = b.op("select", b.op("eq", position, candidate), item, picked)
    return picked


def _reordered(ctx: Context, array: Value, order: Sequence[ir.Value]) -> View:
    view = View(array)
    view.shape = [_pick(ctx.b, view.shape, axis) for axis in order]
    view.strides = [_pick(ctx.b, view.strides, axis) for axis in order]
    return view


def _axes(count: int) -> list[ir.Value]:
    return [integer(axis).scalar for axis in range(count)]


def _rank(array: Value, least: int = 0) -> int:
    ndim = View(array).type.ndim
    if ndim < least:
        raise CompileError(f"this needs an array of {least} or more axes, not {array}")
    return ndim


def transpose(ctx: Context, a: Value, axes: Value = NONE) -> Value:
    b, ndim = ctx.b, _rank(a)
    if not is_given(axes):
        return ctx.attribute(a, "T")
    given = [as_index(ctx, axis) for axis in axes.one_or_many]
    order = [b.op("wrap", axis, ndim) for axis in given]
    seen: ir.Value = ir.const(ir.U64, 0)
    for axis in order:
        seen = b.op("or", seen, b.op("shl", 1, b.cast(axis, ir.U64)))
    is_complete = b.op("eq", seen, (1 << ndim) - 1)
    if len(order) != ndim or is_complete is ir.FALSE:
        shown = ", ".join(str(axis.value) if isinstance(axis, ir.Const) else "?" for axis in given)
        raise CompileError(f"({shown}) is not an order of the axes of {a}")
    ctx.require(is_complete, ValueError, "the axes given to transpose are not an order of all")
    return _reordered(ctx, a, order).value("A")


def transpose_method(ctx: Context, a: Value, *axes: Value) -> Value:
    return transpose(ctx, a, make_tuple(axes) if axes[1:] else (*axes, NONE)[0])


def swapaxes(ctx: Context, a: Value, axis1: Value, axis2: Value) -> Value:
    b, ndim = ctx.b, _rank(a)
    first, second = (checked_axis(ctx, axis, ndim) for axis in (axis1, axis2))
    order = [
        b.op(
            "select", b.op("eq", n, first), second, b.op("select", b.op("eq", n, second), first, n)
        )
        for n in _axes(ndim)
    ]
    return _reordered(ctx, a, order).value("A")


def matrix_transpose(ctx: Context, x: Value) -> Value:
    return swapaxes(ctx, x, integer(-1), integer(-2))


def moveaxis(ctx: Context, a: Value, source: Value, destination: Value) -> Value:
    ndim = _rank(a)
    sources, places = (known_axes(ctx, axes, ndim) for axes in (source, destination))
    if len(sources) != len(places):
        raise CompileError("`source` and `destination` must name as many axes as each other")
    moved = dict(zip(places, sources, strict=True))
    others = (axis for axis in range(ndim) if axis not in sources)
    order = [moved[place] if place in moved else next(others) for place in range(ndim)]
    return _reordered(ctx, a, [integer(axis).scalar for axis in order]).value("A")


def squeeze(ctx: Context, a: Value, axis: Value = NONE) -> Value:
    b, view = ctx.b, View(a)
    if is_given(axis):
        dropped = known_axes(ctx, axis, len(view.shape))
    else:
        what = "the shape of an array that is squeezed without an `axis`"
        dropped = [n for n, extent in enumerate(view.shape) if number(extent).known(what) == 1]
    are_single = b.all([b.op("eq", view.shape[n], 1) for n in dropped])
    ctx.require(are_single, ValueError, "cannot squeeze out an axis whose length is not 1")
    kept = [axis for n, axis in enumerate(_axes(len(view.shape))) if n not in dropped]
    return _reordered(ctx, a, kept).value(view.type.layout)


def _with_axis(b: ir.Builder, array: Value, position: ir.Value) -> Value:
    view = View(array)

    def inserted(row: list[ir.Value], new: int) -> list[ir.Value]:
        item = integer(new).scalar
        return [
            b.op(
                "select",
                b.op("eq", position, n),
                item,
                b.op("select", b.op("lt", n, position), *pair),
            )
            for n, pair in enumerate(zip([*row, item], [item, *row], strict=True))
        ]

    view.shape, view.strides = inserted(view.shape, 1), inserted(view.strides, view.itemsize)
    return view.value(view.type.layout)


def expand_dims(ctx: Context, a: Value, axis: Value) -> Value:
    if not isinstance(axis.type, TupleType):
        return _with_axis(ctx.b, a, checked_axis(ctx, axis, _rank(a) + 1))
    for position in sorted(known_axes(ctx, axis, _rank(a) + len(axis.items))):
        a = _with_axis(ctx.b, a, integer(position).scalar)
    return a


def _at_least(rank: int, ctx: Context, first: Value, *others: Value) -> Value:
    if others:
        return make_tuple(_at_least(rank, ctx, array) for array in (first, *others))
    for ndim in range(_rank(first), rank):
        first = _with_axis(ctx.b, first, integer(2 if ndim == 2 else 0).scalar)
    return first


atleast_1d, atleast_2d, atleast_3d = (partial(_at_least, rank) for rank in (1, 2, 3))


def flip(ctx: Context, m: Value, axis: Value = NONE) -> Value:
    b, view = ctx.b, View(m)
    flipped = [ir.TRUE] * len(view.shape)
    if isinstance(axis.type, TupleType):
        axes = known_axes(ctx, axis, len(view.shape))
        flipped = [ir.const(ir.BOOL, n in axes) for n in range(len(view.shape))]
    is_single = is_given(axis) and not isinstance(axis.type, TupleType)
    position = checked_axis(ctx, axis, _rank(m)) if is_single else None
    for n, when in enumerate(flipped):
        view.flip(b, n, b.op("eq", position, n) if position else when)
    return view.value("A")


flipud, fliplr = partial(flip, axis=_ZERO), partial(flip, axis=_ONE)


def rot90(ctx: Context, m: Value, k: Value = _ONE, axes: Value = NONE) -> Any:
    plane = known_axes(ctx, axes if is_given(axes) else ctx.constant((0, 1)), _rank(m, 2))
    if len(plane) != 2:
        return NotImplemented
    b, view, (first, second) = ctx.b, View(m), plane
    turns = b.op("and", as_index(ctx, k), 3)
    view.flip(b, first, b.op("le", 2, turns))
    view.flip(b, second, b.op("in_bounds", b.op("sub", turns, 1), 2))
    other = b.op("select", b.cast(b.op("and", turns, 1), ir.BOOL), second, first)
    return swapaxes(ctx, view.value("A"), integer(first), number(other))


def diagonal(
    ctx: Context, a: Value, offset: Value = _ZERO, axis1: Value = _ZERO, axis2: Value = _ONE
) -> Value:
    b = ctx.b
    view = View(moveaxis(ctx, a, make_tuple([axis1, axis2]), ctx.constant((-2, -1))))
    (rows, columns), (down, across) = view.shape[-2:], view.strides[-2:]
    shift = b.op("min", b.op("max", as_index(ctx, offset), b.op("neg", rows)), columns)
    row, column = b.op("max", b.op("neg", shift), 0), b.op("max", shift, 0)
    start = b.op("add", b.op("mul", row, down), b.op("mul", column, across))
    view.offset = b.op("add", view.offset, start)
    view.shape[-2:] = [b.op("min", b.op("sub", rows, row), b.op("sub", columns, column))]
    view.strides[-2:] = [b.op("add", down, across)]
    view.type = replace(view.type, readonly=True)  # As in NumPy.
    return view.value("A")


def diag(ctx: Context, v: Value, k: Value = _ZERO) -> Value:
    if _rank(v) != 2:
        raise CompileError(f"np.diag needs a matrix, because a kernel cannot allocate; not {v}")
    return diagonal(ctx, v, k)


@routine("filt")
def trim_zeros(filt: Any, trim: Any = "fb") -> Any:
    if filt.ndim != 1 or trim not in ("fb", "bf", "f", "b", "FB", "BF", "F", "B"):
        refuse('np.trim_zeros takes a vector, and "f", "b" or "fb"')
    start, stop = 0, len(filt)
    while trim not in ("b", "B") and start < stop and not filt[start]:
        start += 1
    while trim not in ("f", "F") and start < stop and not filt[stop - 1]:
        stop -= 1
    return filt[start:stop]


def array_split(ctx: Context, ary: Value, indices_or_sections: Value, axis: Value = _ZERO) -> Value:
    """Gives a tuple, so the number of pieces must be a constant."""
    b, (along,) = ctx.b, known_axes(ctx, axis, _rank(ary))
    if isinstance(indices_or_sections.type, TupleType):
        cuts = indices_or_sections.items
    else:
        count, length = _piece_count(indices_or_sections), View(ary).shape[along]
        each, longer = b.op("floordiv", length, count), b.op("mod", length, count)
        cuts = [
            number(b.op("add", b.op("mul", each, n), b.op("min", longer, n)))
            for n in range(1, count)
        ]
    leading = [ctx.constant(slice(None))] * along
    keys = (
        make_tuple([*leading, ctx.apply(slice, *ends)]) for ends in pairwise([NONE, *cuts, NONE])
    )
    return make_tuple(ctx.apply(operator.getitem, ary, key) for key in keys)


def _piece_count(sections: Value) -> int:
    count = sections.known("the number of pieces")
    if type(count) is not int or not 1 <= count <= _MAX_PIECES:
        raise CompileError(f"the number of pieces must be from 1 to {_MAX_PIECES}, not {count!r}")
    return count


def split(ctx: Context, ary: Value, indices_or_sections: Value, axis: Value = _ZERO) -> Value:
    if not isinstance(indices_or_sections.type, TupleType):
        count, length = _piece_count(indices_or_sections), ctx.apply(np.size, ary, axis).scalar
        message = f"an axis of length {{0}} does not split into {count} equal pieces"
        ctx.require(ctx.b.op("eq", ctx.b.op("mod", length, count), 0), ValueError, message, length)
    return array_split(ctx, ary, indices_or_sections, axis)


def hsplit(ctx: Context, ary: Value, indices_or_sections: Value) -> Value:
    return split(ctx, ary, indices_or_sections, _ONE if _rank(ary) > 1 else _ZERO)


vsplit, dsplit = partial(split, axis=_ZERO), partial(split, axis=integer(2))
