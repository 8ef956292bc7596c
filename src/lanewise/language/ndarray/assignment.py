"""Assignment to an array's elements and slices."""

from __future__ import annotations

import operator
from typing import Any

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.language.context import Context, method
from lanewise.language.ndarray.arrays import ARRAY, Place, View, has_index_arrays
from lanewise.language.ndarray.overlap import checked_shift, require_unchanged
from lanewise.language.ndarray.traversal import MAX_NESTED_AXES, fold_into, part_count, parts_at
from lanewise.language.registry import overload
from lanewise.language.types import ArrayType, ElementType, TupleType
from lanewise.language.values import Value, integer, make_tuple, number, static

_STEPS_OF_INDEXING = "add sub mul min max and lt cast wrap in_bounds select".split()


@overload(operator.setitem, on=ARRAY)
def _set_item(ctx: Context, array: Value, index: Value, value: Value) -> Any:
    View(array).require_writable()
    if isinstance(value.type, ArrayType) and not value.type.ndim:
        value = ctx.apply(operator.getitem, value, make_tuple([]))
    if has_index_arrays(index):
        return NotImplemented  # That is for `routines.index_arrays`.
    place = Place(ctx, array, index)
    if not place.view.shape:
        place.store(value)
        return None
    target = place.as_view()
    if value.type == target.type and all(map(_is_same_number, value.parts, target.parts)):
        return None  # The end of `a[i] += b`, which has already updated the row in place.

    def assign() -> None:
        if not rank_of(value, place.view.type.dtype):
            ctx.call(_fill, target, value)
        elif isinstance(value.type, TupleType):
            _assign_items(ctx, target, value)
        else:
            _assign_array(ctx, target, value)

    ctx.guarded(place.valid, assign)
    return None


def _is_same_number(first: ir.Value, second: ir.Value, depth: int = 8) -> bool:
    """Whether the same few steps of indexing made both."""
    if first is second:
        return True
    left, right = (ir.made_by(each, *_STEPS_OF_INDEXING) for each in (first, second))
    if not (depth and left and right) or (left.name, first.type) != (right.name, second.type):
        return False
    return all(
        _is_same_number(*pair, depth - 1) for pair in zip(left.args, right.args, strict=True)
    )


def rank_of(value: Value, element: ElementType) -> int:
    """How many axes NumPy would give a value, as an array of such elements."""
    if isinstance(value.type, ArrayType):
        return value.type.ndim
    if not isinstance(value.type, TupleType):
        return 0
    holds_fields = element.dtype.names and not value.type.is_list
    if holds_fields and not all(map(_may_be_records, value.items)):
        return 0
    return 1 + max((rank_of(item, element) for item in value.items), default=0)


def _may_be_records(value: Value) -> bool:
    type = value.type.dtype if isinstance(value.type, ArrayType) else value.type
    return isinstance(type, TupleType) or (isinstance(type, ElementType) and bool(type.dtype.names))


@method(ArrayType, "fill")
def _fill_method(ctx: Context, array: Value, value: Value) -> None:
    _set_item(ctx, array, static(...), value)


def _store(value: Any, outputs: Any, index: Any) -> Any:
    outputs[0][index] = value
    return value


def _fill(target: Any, value: Any) -> None:
    fold_into(_store, value, (target,), ())


def _assign_items(ctx: Context, target: Value, value: Value) -> None:
    view, items = View(target), value.items
    if len(items) == 1:
        _set_item(ctx, target, static(...), items[0])
        return
    axis = len(view.shape) - rank_of(value, view.type.dtype)  # Shapes line up at their ends.
    if axis < 0:
        raise CompileError(f"cannot assign {value} to a slice with {len(view.shape)} axes")
    length = view.shape[axis]
    message = f"cannot assign {len(items)} values to a slice of length {{0}}"
    ctx.require(ctx.b.op("eq", length, len(items)), ValueError, message, length)
    leading = [ctx.constant(slice(None))] * axis
    for position, item in enumerate(items):
        if position and any(leaf.is_pointer for leaf in item.type.leaves):
            done = make_tuple([*leading, ctx.constant(slice(position))])
            require_unchanged(ctx, ctx.apply(operator.getitem, target, done), item)
        _set_item(ctx, target, make_tuple([*leading, integer(position)]), item)


def _assign_array(ctx: Context, target: Value, value: Value) -> None:
    b, to = ctx.b, View(target)
    spare = View(value).type.ndim - len(to.shape)  # NumPy drops leading axes of length 1.
    source = broadcast(ctx, value, [integer(1).scalar] * spare + to.shape)
    source.shape, source.strides = list(to.shape), source.strides[-len(to.shape) :]
    if to.strides[0] is integer(to.itemsize).scalar:  # Part of a Fortran array.
        target = ctx.attribute(target, "T")
        to, source = View(target), View(ctx.attribute(source.value("A"), "T"))
    shift = checked_shift(ctx, to, source)
    if len(to.shape) > MAX_NESTED_AXES:  # One loop runs over these axes, so they must agree.
        for axis in range(1, len(to.shape) - 1):
            differs = b.op("ne", b.op("lt", 0, to.strides[axis]), b.op("lt", 0, to.strides[0]))
            to.flip(b, axis, differs)
            source.flip(b, axis, differs)
        target = to.value("A")
    ctx.call(_copy, target, source.value("A"), number(shift))


def broadcast(ctx: Context, value: Value, shape: list[ir.Value], verb: str = "assign") -> View:
    """An array stretched to a shape, by NumPy's rules."""
    b, source = ctx.b, View(value)
    missing = len(shape) - len(source.shape)
    if missing < 0:
        raise CompileError(f"cannot {verb} {value} to a shape of {len(shape)} axes")
    strides: list[ir.Value] = [integer(0).scalar] * missing
    fits: ir.Value = ir.TRUE
    misfit = [integer(0).scalar] * 2
    for extent, given, stride in zip(shape[missing:], source.shape, source.strides, strict=True):
        same = b.op("eq", given, extent)
        misfit = [b.op("select", fits, *pair) for pair in zip((given, extent), misfit, strict=True)]
        fits = b.op("and", fits, b.op("or", same, b.op("eq", given, 1)))
        strides.append(b.op("select", same, stride, 0))
    message = f"cannot {verb} an axis of length {{0}} to one of length {{1}}"
    ctx.require(fits, ValueError, message, *misfit)
    source.shape, source.strides = list(shape), strides
    return source


def _copy(target: Any, source: Any, shift: Any) -> None:
    count = part_count(target)
    from_the_end = (shift > 0) == (target.strides[0] > 0)
    for step in range(count):
        i = count - 1 - step if from_the_end else step
        if target.ndim == 1:
            target[i] = source[i]
        else:
            to, origin = parts_at((target, source), i)
            _copy(to, origin, shift)
