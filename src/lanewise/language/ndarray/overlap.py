"""Checks that a write does not change what is still to be read. A thread has no room for the
temporary copy that NumPy would make."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from lanewise import ir
from lanewise.language.context import Context
from lanewise.language.ndarray.arrays import View
from lanewise.language.types import ArrayType, ElementType, TupleType
from lanewise.language.values import Value, integer, number

_SIDES_OVERLAP = "the two sides of this slice assignment overlap"


def require_unchanged(
    ctx: Context, written: Value, value: Value, problem: str = _SIDES_OVERLAP
) -> None:
    """No array or record in `value` may share memory with the array `written`."""
    for source in _references(value):
        _Pair(ctx, View(written), source).require_apart_unless(ir.FALSE, problem)


def require_same_or_apart(ctx: Context, to: View, source: View) -> None:
    """For views of one shape."""
    pair = _Pair(ctx, to, source)
    same = ctx.b.op("and", pair.are_alike(), ctx.b.op("eq", pair.shift, 0))
    pair.require_apart_unless(same, "the output overlaps an input without being it")


def checked_shift(ctx: Context, to: View, source: View) -> ir.Value:
    """How far the target lies after the source. A shifted copy is safe in the right order."""
    b, pair = ctx.b, _Pair(ctx, to, source)
    is_safe = b.op("or", b.op("eq", pair.shift, 0), _is_in_order(b, to))
    pair.require_apart_unless(b.op("and", pair.are_alike(), is_safe), _SIDES_OVERLAP)
    return pair.shift


def _references(value: Value) -> Iterator[View]:
    type = value.type
    if isinstance(type, TupleType):
        for item in value.items:
            yield from _references(item)
    elif isinstance(type, ArrayType):
        yield View(value)
    elif isinstance(type, ElementType) and type.dtype.names:
        yield View(Value(ArrayType(type, 0, "C", space=type.leaves[0]), value.parts[:2]))


class _Pair:
    def __init__(self, ctx: Context, to: View, source: View) -> None:
        self.ctx, self.to, self.source = ctx, to, source
        b, spaces = ctx.b, {to.type.space, source.type.space}
        self.related: ir.Value = ir.const(ir.BOOL, len(spaces) == 1 or ir.GENERIC in spaces)
        self.shift = integer(0).scalar
        if self.related is ir.FALSE:
            return
        self.shift = b.op("sub", to.offset, source.offset)
        if to.pointer is not source.pointer:
            gap = b.op("sub", b.cast(to.pointer, ir.I64), b.cast(source.pointer, ir.I64))
            if spaces == {ir.LOCAL}:  # Distances between local arrays mean nothing.
                self.related = b.op("eq", gap, 0)
            self.shift = b.op("add", self.shift, gap)

    def are_alike(self) -> ir.Value:
        b, to, source = self.ctx.b, self.to, self.source
        alike: ir.Value = ir.const(ir.BOOL, to.itemsize == source.itemsize)
        for extent, first, second in zip(to.shape, to.strides, source.strides, strict=True):
            alike = b.op("and", alike, b.op("or", b.op("eq", first, second), b.op("eq", extent, 1)))
        return alike

    def require_apart_unless(self, safe: ir.Value, problem: str) -> None:
        ctx, b, to, source, shift = self.ctx, self.ctx.b, self.to, self.source, self.shift
        if self.related is ir.FALSE:
            return
        (to_low, to_high), (low, high) = _reach(b, to), _reach(b, source)
        for excuse in (
            b.op("not", self.related),
            b.op("le", high, b.op("add", to_low, shift)),
            b.op("le", b.op("add", to_high, shift), low),
            *(b.op("eq", extent, 0) for extent in dict.fromkeys(to.shape + source.shape)),
        ):
            safe = b.op("or", safe, excuse)
        if any(view.type.layout == "A" and view.shape for view in (to, source)):  # It has gaps.
            views = to.value("A"), source.value("A")
            (fits_in_gaps,) = ctx.guarded(
                b.op("not", safe),
                lambda: ctx.call(_are_interleaved, *views, number(shift)).parts,
            )
            safe = b.op("or", safe, fits_in_gaps)
        ctx.require(safe, ValueError, f"{problem}; copy through a local array")


def _is_in_order(b: ir.Builder, view: View) -> ir.Value:
    """Whether each axis steps past all that the later axes span."""
    in_order: ir.Value = ir.TRUE
    span = integer(view.itemsize).scalar
    for extent, stride in zip(view.shape[::-1], view.strides[::-1], strict=True):
        step = b.op("abs", stride)
        in_order = b.op("and", in_order, b.op("or", b.op("le", span, step), b.op("eq", extent, 1)))
        span = b.op("add", span, b.op("mul", b.op("sub", extent, 1), step))
    return in_order


def _reach(b: ir.Builder, view: View) -> tuple[ir.Value, ir.Value]:
    """The bytes that a view spans, relative to its first element."""
    low, high = integer(0).scalar, integer(view.itemsize).scalar
    for extent, stride in zip(view.shape, view.strides, strict=True):
        span = b.op("mul", b.op("sub", extent, 1), stride)
        low, high = b.op("add", low, b.op("min", span, 0)), b.op("add", high, b.op("max", span, 0))
    return low, high


def _are_interleaved(target: Any, source: Any, shift: Any) -> Any:
    """Whether each lies in the other's gaps, as two columns of a matrix do."""
    found = False
    for stride in target.strides if target.ndim else source.strides:
        period = abs(stride)
        target_low, target_high = _reach_modulo(target, period)
        low, high = _reach_modulo(source, period)
        gap = (shift + target_low - low) % period
        found |= high - low <= gap <= period - (target_high - target_low)
    return found


def _reach_modulo(view: Any, period: Any) -> Any:
    """As `_reach`, without the axes that step by whole periods."""
    low, high = 0, view.itemsize
    for extent, stride in zip(view.shape, view.strides):  # noqa: B905
        if stride % period:
            span = (extent - 1) * stride
            low, high = low + min(span, 0), high + max(span, 0)
    return low, high
