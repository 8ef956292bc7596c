"""Reading and storing at positions that another array gives."""

from __future__ import annotations

import operator
from functools import partial, reduce
from typing import Any

import numpy as np

from lanewise.errors import CompileError
from lanewise.language.context import Context, is_static
from lanewise.language.ndarray.arrays import View, index_keys
from lanewise.language.ndarray.assignment import broadcast, rank_of
from lanewise.language.ndarray.overlap import require_unchanged
from lanewise.language.ndarray.routines.operands import (
    as_array,
    is_given,
    prepare_output,
    refuse,
    require_shape,
    routine,
)
from lanewise.language.ndarray.traversal import fold, fold_into
from lanewise.language.python.statics import boolean
from lanewise.language.python.tuples import SliceType
from lanewise.language.registry import Intrinsic
from lanewise.language.types import ArrayType, TupleType, none
from lanewise.language.values import Value, integer, make_tuple, static

_OVERLAP = "the array overlaps its index or the values assigned"


def assign(ctx: Context, array: Value, index: Value, value: Value) -> None:
    """`array[index] = value`, where the index holds arrays of integers, or one mask."""
    keys = index_keys(index)
    places = [n for n, key in enumerate(keys) if isinstance(key.type, ArrayType) and key.type.ndim]
    pickers = [keys[n] for n in places]
    kinds = {View(picker).type.dtype.dtype.kind for picker in pickers}
    is_mask = kinds == {"b"} and len(pickers) == 1
    if not is_mask and not kinds <= {"i", "u"}:
        raise CompileError("an index can hold arrays of integers, or one array of bools")
    if isinstance(value.type, TupleType) and rank_of(value, View(array).type.dtype):
        value = as_array(ctx, value)
    require_unchanged(ctx, array, make_tuple([value, *pickers]), _OVERLAP)
    width = View(pickers[0]).type.ndim if is_mask else 1  # Of the array's axes, for each picker.
    keys = _without_ellipsis(ctx, keys, View(array).type.ndim - width + 1)
    places = [n for n, key in enumerate(keys) if isinstance(key.type, ArrayType) and key.type.ndim]
    target = _picked_axes_first(ctx, array, keys, places, width)
    if is_mask:
        shape = View(target).shape[:width]
        require_shape(ctx, pickers[0], shape, "the mask differs from the array in shape")
        picked = [ctx.apply(np.count_nonzero, pickers[0]).scalar]
    else:
        pickers = ctx.apply(np.broadcast_arrays, *pickers).items if pickers[1:] else pickers
        picked = View(pickers[0]).shape
    if isinstance(value.type, ArrayType):
        rest = View(target).shape[width * len(places) :]
        at = _place_in_result(index_keys(index), keys)
        source = broadcast(ctx, value, [*rest[:at], *picked, *rest[at:]])
        for row in (source.shape, source.strides):
            row[: at + len(picked)] = row[at : at + len(picked)] + row[:at]
        value = source.value("A")
    if is_mask:
        ctx.call(_store_where, target, pickers[0], value)
    else:
        ctx.call(
            fold, static(_store_at), make_tuple([target, value, pickers[0], integer(0)]), *pickers
        )


def _without_ellipsis(ctx: Context, keys: list[Value], count: int) -> list[Value]:
    """As many keys as take an axis each, beside any None."""
    dots = [n for n, key in enumerate(keys) if is_static(key, type(...))]
    spare = count - sum(map(is_given, keys)) + len(dots)
    if spare < 0 or dots[1:]:
        raise CompileError("there are too many indices for the array")
    at = dots[0] if dots else len(keys)
    return [*keys[:at], *[ctx.constant(slice(None))] * spare, *keys[at + 1 :]]


def _keeps_axis(key: Value) -> bool:
    return isinstance(key.type, SliceType) or key.type == none or is_static(key, type(...))


def _picked_axes_first(
    ctx: Context, array: Value, keys: list[Value], places: list[int], width: int
) -> Value:
    """Applies the keys that are not arrays, and moves the axes of the others to the front."""
    basic: list[Value] = []
    axes: list[int] = []
    for n, key in enumerate(keys):
        if n in places:
            axes += range(first := sum(map(_keeps_axis, basic)), first + width)
        basic += [ctx.constant(slice(None))] * width if n in places else [key]
    view = ctx.apply(operator.getitem, array, make_tuple(basic))
    moved = ctx.apply(
        np.moveaxis, view, ctx.constant(tuple(axes)), ctx.constant(tuple(range(len(axes))))
    )
    return Value(moved.type, moved.parts, array.name)


def _place_in_result(written: list[Value], keys: list[Value]) -> int:
    """NumPy puts the picked axes where their keys stand, or first if a slice parts the keys."""
    picking = [n for n, key in enumerate(written) if not _keeps_axis(key)]
    if picking[-1] - picking[0] >= len(picking):
        return 0
    return next(n for n, key in enumerate(keys) if not _keeps_axis(key))


def _store_at(state: Any, *index: Any) -> Any:
    target, value, picker, count = state
    if not _is_array(value):
        target[index] = value
    elif picker.ndim == 1:
        target[index] = value[count]
    else:
        target[index] = value[np.unravel_index(count, picker.shape)]
    return target, value, picker, count + 1


def _store_where(target: Any, mask: Any, value: Any) -> None:
    count = 0
    for position in range(mask.size):
        if mask.flat[position]:
            index = np.unravel_index(position, mask.shape)
            target[index] = value[count] if _is_array(value) else value
            count += 1


@Intrinsic
def _is_array(ctx: Context, value: Value) -> Value:
    return boolean(isinstance(value.type, ArrayType))


@Intrinsic
def _prepare_target(ctx: Context, target: Value, *inputs: Value) -> None:
    View(target).require_writable()
    require_unchanged(ctx, target, make_tuple(inputs), _OVERLAP)


def _position(index: Any, size: Any, mode: Any) -> Any:
    if mode not in ("raise", "wrap", "clip"):
        refuse('`mode` must be "raise", "wrap" or "clip"')
    if mode == "raise":
        return index
    return index % size if mode == "wrap" else max(min(np.int64(index), size - 1), 0)


def _take_one(state: Any, outputs: Any, at: Any, index: Any) -> Any:
    a, mode = state
    outputs[0][at] = a.flat[_position(index, a.size, mode)]
    return state


@routine("a", "indices", "out")
def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: Any = "raise") -> Any:
    if axis is not None and a.ndim != 1:
        refuse("np.take along an axis makes a copy, and a kernel cannot allocate; index the array")
    if axis is not None and axis != 0 and axis != -1:
        raise ValueError("the axis is out of bounds for a vector")
    if out is None:
        if indices.ndim:
            refuse("np.take of several indices needs `out=`, because a kernel cannot allocate")
        return a.flat[_position(indices[()], a.size, mode)]
    prepare_output(out, indices.shape, a, indices)
    fold_into(_take_one, (a, mode), (out,), (indices,))
    return out


@routine("a", "ind", "v")
def put(a: Any, ind: Any, v: Any, mode: Any = "raise") -> None:
    _prepare_target(a, ind, v)
    for i in range(ind.size if v.size else 0):
        a.flat[_position(ind.flat[i], a.size, mode)] = v.flat[i % v.size]


@routine("a", "mask", "values")
def putmask(a: Any, mask: Any, values: Any) -> None:
    _prepare_target(a, mask, values)
    if mask.size != a.size:
        raise ValueError("the mask differs from the array in size")
    for i in range(a.size if values.size else 0):
        if mask.flat[i]:
            a.flat[i] = values.flat[i % values.size]


def _copy_if(state: Any, outputs: Any, at: Any, item: Any, is_wanted: Any) -> Any:
    if is_wanted:
        outputs[0][at] = item
    return state


@routine("dst", "src", "where")
def copyto(dst: Any, src: Any, casting: Any = None, where: Any = None) -> None:
    if where is None:
        dst[...] = src
    else:
        _prepare_target(dst, src, where)
        inputs = np.broadcast_to(src, dst.shape), np.broadcast_to(where, dst.shape)
        fold_into(_copy_if, None, (dst,), inputs)


@Intrinsic
def _main_diagonal(ctx: Context, array: Value) -> Value:
    b, view = ctx.b, View(array)
    if len(view.shape) < 2:
        raise CompileError(f"a diagonal needs two or more axes, and {array} has fewer")
    if len(view.shape) > 2:
        require_shape(ctx, array, view.shape[:1] * len(view.shape), "the axes differ in length")
    view.shape = [reduce(partial(b.op, "min"), view.shape)]
    view.strides = [reduce(partial(b.op, "add"), view.strides)]
    return view.value("A")


@routine("a", "val")
def fill_diagonal(a: Any, val: Any) -> None:
    diagonal = _main_diagonal(a)
    _prepare_target(diagonal, val)
    for i in range(len(diagonal) if val.size else 0):
        diagonal[i] = val.flat[i % val.size]
