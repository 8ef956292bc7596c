"""How rules take vectors and matrices apart, and put them together."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from operator import getitem

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.language import types as t
from lanewise.language.context import Context
from lanewise.language.linear.host import Shape, SmallType, common_item, is_float
from lanewise.language.ndarray.arrays import View
from lanewise.language.values import Value, integer, make_tuple

SMALL = (SmallType,)


def type_of(value: Value) -> SmallType:
    assert isinstance(value.type, SmallType)
    return value.type


def is_real(type: t.Type) -> bool:
    return isinstance(type, t.NumberType) or type.promoted == t.float32


def components(value: Value) -> list[Value]:
    return [Value(type_of(value).item, [part]) for part in value.parts]


def assemble(ctx: Context, type: SmallType, items: Iterable[Value]) -> Value:
    return Value(type, [ctx.convert(item, type.item).parts[0] for item in items])


def indices(shape: Shape) -> list[Value]:
    """The index of each component, in their order."""
    return [make_tuple(map(integer, each)) for each in itertools.product(*map(range, shape))]


def fitted(ctx: Context, array: Value, type: SmallType) -> tuple[Value, ir.Value]:
    """The array, checked to have the type's shape, so that constant indices need no check.

    The second result is false for the empty view that a skipped index gives.
    """
    b, view = ctx.b, View(array)
    if view.type.ndim != len(type.shape):
        raise CompileError(
            f"{type} needs an array of shape {type.shape}, but {array} has {view.type.ndim} axes; "
            "index it down to its last axes, as in `x[i]`"
        )
    fits = b.all(b.op("eq", *pair) for pair in zip(view.shape, type.shape, strict=True))
    is_skipped: ir.Value = ir.FALSE
    if ctx.options.bounds == "skip" and not ctx.options.reports_stray_indices:
        is_skipped = b.all(b.op("eq", extent, 0) for extent in view.shape)
    extents = ", ".join(f"{{{axis}}}" for axis in range(view.type.ndim)) + "," * (
        not type.shape[1:]
    )
    message = f"{type} needs the shape {type.shape}, but this part of {view.label} has ({extents})"
    known = [extent.value for extent in view.shape if isinstance(extent, ir.Const)]
    if len(known) == len(view.shape) and tuple(known) != type.shape:
        raise CompileError(message.format(*known))
    ctx.require(b.op("or", fits, is_skipped), ValueError, message, *view.shape)
    view.shape = [integer(size).scalar for size in type.shape]
    if view.type.layout == "C" and type.shape[1:]:
        view.strides[0] = integer(type.shape[1] * view.itemsize).scalar
    return view.value(view.type.layout), b.op("not", is_skipped)


def load(ctx: Context, array: Value, type: SmallType) -> Value:
    view, valid = fitted(ctx, array, type)

    def read() -> Sequence[ir.Value]:
        items = [ctx.apply(getitem, view, index) for index in indices(type.shape)]
        return assemble(ctx, type, items).parts

    return Value(type, ctx.guarded(valid, read))


def shape_of(value: Value) -> Shape | None:
    """None for an array, whose shape is known only at run time, and for what has none."""
    if isinstance(value.type, SmallType):
        return value.type.shape
    if not isinstance(value.type, t.TupleType):
        return () if is_real(value.type.bare) else None
    shapes = set(map(shape_of, value.items))
    inner = shapes.pop() if len(shapes) == 1 else None
    return None if inner is None else (len(value.items), *inner)


def flattened(value: Value) -> list[Value]:
    """The numbers in what has a `shape_of`."""
    if isinstance(value.type, t.TupleType):
        return [number for item in value.items for number in flattened(item)]
    return components(value) if isinstance(value.type, SmallType) else [value]


def item_for(operands: Sequence[Value]) -> t.ElementType:
    """The type of the result's components. Vectors and arrays decide it; numbers only follow."""
    items = [each.type.item for each in operands if isinstance(each.type, SmallType)]
    arrays = [each.type for each in operands if isinstance(each.type, t.ArrayType)]
    item = common_item(items + [a.dtype for a in arrays if a.ndim and is_real(a.dtype)])
    numbers = [n for each in operands if shape_of(each) is not None for n in flattened(each)]
    if not is_float(item) and any(is_float(number.type.bare) for number in numbers):
        vector = next(each for each in operands if isinstance(each.type, SmallType))
        require_floats(vector, "arithmetic with a float")
    return item


def require_floats(value: Value, what: str) -> None:
    if not is_float(type_of(value).item):
        raise CompileError(
            f"{what} needs floats, but {value} holds integers; convert it first, as in `lw.vec3(v)`"
        )


def as_small(ctx: Context, value: Value, type: SmallType) -> Value | None:
    """A vector, a matrix, a tuple or an array as a value of this type. None for another shape."""
    if isinstance(value.type, t.ArrayType):
        return load(ctx, value, type)
    return assemble(ctx, type, flattened(value)) if shape_of(value) == type.shape else None
