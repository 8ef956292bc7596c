"""`np.ndindex`, `np.ndenumerate` and `np.nditer`: one loop over any number of axes."""

from __future__ import annotations

import operator
from dataclasses import dataclass

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.language.context import Context
from lanewise.language.ndarray.arrays import View
from lanewise.language.python.iteration import IteratorType
from lanewise.language.python.tuples import as_index
from lanewise.language.types import TupleType, Type
from lanewise.language.values import Value, integer, make_tuple, number, split


@dataclass(frozen=True, repr=False)
class _Walk(IteratorType):
    """Counts in C order. Parts: whether it has an item, the index, the shape, and the arrays."""

    ndim: int
    arrays: tuple[Type, ...] = ()

    @property
    def leaves(self) -> tuple[ir.Type, ...]:
        return (ir.BOOL, *[ir.I64] * (2 * self.ndim), *TupleType(self.arrays).leaves)

    def start(self, ctx: Context, shape: list[ir.Value], *arrays: Value) -> Value:
        b = ctx.b
        filled = b.all([b.op("lt", 0, n) for n in shape])
        index = [integer(0).scalar] * self.ndim
        return Value(self, (filled, *index, *shape, *make_tuple(arrays).parts))

    def item(self, ctx: Context, index: list[ir.Value], arrays: list[Value]) -> Value:
        return make_tuple(map(number, index))

    def has_next(self, ctx: Context, iterator: Value) -> ir.Value:
        return iterator.parts[0]

    def take(self, ctx: Context, iterator: Value) -> tuple[Value, Value]:
        b, (_, *parts) = ctx.b, iterator.parts
        index, fixed = parts[: self.ndim], parts[self.ndim :]
        item = self.item(ctx, index, split(self.arrays, fixed[self.ndim :]))
        carry: ir.Value = ir.TRUE
        for axis in reversed(range(self.ndim)):
            moved = b.op("add", index[axis], b.cast(carry, ir.I64))
            carry = b.op("eq", moved, fixed[axis])
            index[axis] = b.op("select", carry, 0, moved)
        return item, Value(self, (b.op("not", carry), *index, *fixed))


class _Enumeration(_Walk):
    def item(self, ctx: Context, index: list[ir.Value], arrays: list[Value]) -> Value:
        view = View(arrays[0]).pick(ctx.b, index)
        element = ctx.apply(operator.getitem, view.value("C"), make_tuple([]))
        return make_tuple([super().item(ctx, index, arrays), element])


class _Views(_Walk):
    def item(self, ctx: Context, index: list[ir.Value], arrays: list[Value]) -> Value:
        views = [View(array).pick(ctx.b, index).value("C") for array in arrays]
        return make_tuple(views) if len(views) > 1 else views[0]


def indices(ctx: Context, *given: Value) -> Value:
    shape = [as_index(ctx, n) for n in (given[0].one_or_many if len(given) == 1 else given)]
    for extent in shape:
        ctx.require(ctx.b.op("le", 0, extent), ValueError, "an extent of {0} is negative", extent)
    return _Walk(len(shape)).start(ctx, shape)


def enumerated(ctx: Context, arr: Value) -> Value:
    shape = View(arr).shape
    return _Enumeration(len(shape), (arr.type,)).start(ctx, shape, arr)


def in_step(ctx: Context, op: Value) -> Value:
    """Views of shape (). As in Numba, the order is C's unless the arrays are Fortran's."""
    b = ctx.b
    views = [View(array) for array in op.one_or_many]
    if not views:
        raise CompileError("`nditer` needs an array")
    one, ndim = integer(1).scalar, max(len(view.shape) for view in views)
    layouts = {view.type.layout for view in views if len(view.shape) > 1}
    shape = [one] * ndim
    for view in views:
        missing = ndim - len(view.shape)
        view.shape, view.strides = [one] * missing + view.shape, [one] * missing + view.strides
        for axis, extent in enumerate(view.shape):
            is_stretched = b.op("eq", extent, 1)
            shape[axis] = b.op("select", b.op("eq", shape[axis], 1), extent, shape[axis])
            fits = b.op("or", is_stretched, b.op("eq", extent, shape[axis]))
            message = "an axis of length {0} cannot be broadcast with one of length {1}"
            ctx.require(fits, ValueError, message, extent, shape[axis])
            view.strides[axis] = b.op("select", is_stretched, 0, view.strides[axis])
    arrays = [view.value("A") for view in views]
    if "F" in layouts and "C" not in layouts:
        shape, arrays = shape[::-1], [ctx.attribute(array, "T") for array in arrays]
    return _Views(ndim, tuple(array.type for array in arrays)).start(ctx, shape, *arrays)
