"""Assignment to an array's elements and slices."""

from __future__ import annotations

import operator
from typing import Any

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.language.arrays import ARRAY, Place, View
from lanewise.language.context import Context, method
from lanewise.language.registry import overload
from lanewise.language.types import ArrayType, TupleType
from lanewise.language.values import Value, integer, make_tuple, number


@overload(operator.setitem, on=ARRAY)
def _set_item(ctx: Context, array: Value, index: Value, value: Value) -> None:
    View(array).require_writable()
    place = Place(ctx, array, index)
    if isinstance(value.type, ArrayType) and not value.type.ndim:
        value = ctx.apply(operator.getitem, value, make_tuple([]))
    if not place.view.shape:
        place.store(value)
        return
    target = place.as_view()

    def assign() -> tuple[()]:
        if isinstance(value.type, TupleType):
            _assign_items(ctx, target, value)
        elif isinstance(value.type, ArrayType):
            _assign_array(ctx, target, value)
        else:
            ctx.call(_fill, target, value)
        return ()

    ctx.guarded(place.valid, assign)


@method(ArrayType, "fill")
def _fill_method(ctx: Context, array: Value, value: Value) -> None:
    View(array).require_writable()
    ctx.call(_fill, array, value)


def _fill(target: Any, value: Any) -> None:
    if target.ndim == 0:
        target[()] = value
    else:
        for i in range(target.shape[0]):
            target[i] = value


def _assign_items(ctx: Context, target: Value, value: Value) -> None:
    view, items = View(target), value.items
    if len(items) == 1:
        ctx.call(_fill, target, items[0])
    elif len(view.shape) > 1 and not any(isinstance(i.type, (TupleType, ArrayType)) for i in items):
        ctx.call(_fill, target, value)  # Each row gets the tuple.
    else:
        message = f"cannot assign {len(items)} values to a slice of length {{0}}"
        ctx.require(ctx.b.op("eq", view.shape[0], len(items)), ValueError, message, view.shape[0])
        for position, item in enumerate(items):
            _set_item(ctx, target, integer(position), item)


def _assign_array(ctx: Context, target: Value, value: Value) -> None:
    to = View(target)
    source = broadcast(ctx, value, to)
    if to.strides[0] is integer(to.type.dtype.dtype.itemsize).scalar:  # Part of a Fortran array.
        target = ctx.attribute(target, "T")
        to, source = View(target), View(ctx.attribute(source.value("A"), "T"))
    shift = _checked_shift(ctx, to, source, may_be_shifted=True)
    ctx.call(_copy, target, source.value("A"), number(shift))


def broadcast(ctx: Context, value: Value, to: View) -> View:
    """An array stretched to the shape of another, by NumPy's rules."""
    b, source = ctx.b, View(value)
    missing = len(to.shape) - len(source.shape)
    if missing < 0:
        raise CompileError(f"cannot assign {value} to a slice with {len(to.shape)} axes")
    strides: list[ir.Value] = [integer(0).scalar] * missing
    for extent, given, stride in zip(to.shape[missing:], source.shape, source.strides, strict=True):
        same = b.op("eq", given, extent)
        message = "cannot assign an axis of length {0} to one of length {1}"
        ctx.require(b.op("or", same, b.op("eq", given, 1)), ValueError, message, given, extent)
        strides.append(b.op("select", same, stride, 0))
    source.shape, source.strides = to.shape, strides
    return source


def require_same_or_apart(ctx: Context, to: View, source: View) -> None:
    _checked_shift(ctx, to, source, may_be_shifted=False)


def _checked_shift(ctx: Context, to: View, source: View, may_be_shifted: bool) -> ir.Value:
    """How far the target lies after the source. A thread has no room for a temporary copy,
    so views that overlap must be shifted copies, which are safe in the right order."""
    b = ctx.b
    spaces = {to.type.space, source.type.space}
    if len(spaces) > 1 and ir.GENERIC not in spaces:
        return integer(0).scalar
    shift = b.op("sub", to.offset, source.offset)
    related: ir.Value = ir.TRUE
    if to.pointer is not source.pointer:
        gap = b.op("sub", b.cast(to.pointer, ir.I64), b.cast(source.pointer, ir.I64))
        if spaces == {ir.LOCAL}:  # Distances between local arrays mean nothing.
            related = b.op("eq", gap, 0)
        shift = b.op("add", shift, gap)
    (to_low, to_high), (low, high) = _reach(b, to), _reach(b, source)
    apart = b.op(
        "or",
        b.op("le", high, b.op("add", to_low, shift)),
        b.op("le", b.op("add", to_high, shift), low),
    )
    alike: ir.Value = ir.const(
        ir.BOOL, to.type.dtype.dtype.itemsize == source.type.dtype.dtype.itemsize
    )
    for extent, first, second in zip(to.shape, to.strides, source.strides, strict=True):
        alike = b.op("and", alike, b.op("or", b.op("eq", first, second), b.op("eq", extent, 1)))
        apart = b.op("or", apart, b.op("eq", extent, 0))
    safe = b.op("or", apart, b.op("not", related))
    safe = b.op("or", safe, b.op("and", alike, b.op("eq", shift, 0)))
    problem = "the output overlaps an input without being it"
    if may_be_shifted:
        ordered = alike
        for slow, fast in zip(to.strides, to.strides[1:], strict=False):
            ordered = b.op("and", ordered, b.op("le", b.op("abs", fast), b.op("abs", slow)))
        safe = b.op("or", safe, ordered)
        problem = "the two sides of this slice assignment overlap"
    if to.type.layout == "A" and to.shape:  # Only then has it gaps.
        views = to.value("A"), source.value("A")
        (fits_in_gaps,) = ctx.guarded(
            b.op("not", safe), lambda: ctx.call(_are_interleaved, *views, number(shift)).parts
        )
        safe = b.op("or", safe, fits_in_gaps)
    ctx.require(safe, ValueError, f"{problem}; copy through a local array")
    return shift


def _are_interleaved(target: Any, source: Any, shift: Any) -> Any:
    """Whether each lies in the other's gaps, as two columns of a matrix do."""
    found = False
    for stride in target.strides:
        period = abs(stride)
        target_low, target_high = _reach_modulo(target, period)
        low, high = _reach_modulo(source, period)
        gap = (shift + target_low - low) % period
        found |= high - low <= gap <= period - (target_high - target_low)
    return found


def _reach_modulo(view: Any, period: Any) -> Any:
    """As `_reach`, without the axes that step by whole periods."""
    low, high = 0, view.itemsize
    for axis in range(view.ndim):
        if view.strides[axis] % period:
            span = (view.shape[axis] - 1) * view.strides[axis]
            low, high = low + min(span, 0), high + max(span, 0)
    return low, high


def _reach(b: ir.Builder, view: View) -> tuple[ir.Value, ir.Value]:
    """The bytes that a view spans, relative to its first element."""
    low, high = integer(0).scalar, integer(view.type.dtype.dtype.itemsize).scalar
    for extent, stride in zip(view.shape, view.strides, strict=True):
        span = b.op("mul", b.op("sub", extent, 1), stride)
        low, high = b.op("add", low, b.op("min", span, 0)), b.op("add", high, b.op("max", span, 0))
    return low, high


def _copy(target: Any, source: Any, shift: Any) -> None:
    count = target.shape[0]
    from_the_end = (shift > 0) == (target.strides[0] > 0)
    for step in range(count):
        i = count - 1 - step if from_the_end else step
        if target.ndim == 1:
            target[i] = source[i]
        else:
            _copy(target[i], source[i], shift)
