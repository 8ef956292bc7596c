"""Arrays in kernels: their attributes, indexing and views."""

from __future__ import annotations

import math
import operator
from dataclasses import replace
from functools import partial, singledispatch
from typing import Any

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.language.context import Context, is_static
from lanewise.language.dtypes.whole_numbers import as_whole
from lanewise.language.python.tuples import SliceType, as_index, clamped_slice, slice_bounds
from lanewise.language.registry import attribute, conversion, overload
from lanewise.language.types import ArrayType, DtypeObject, ElementType, Layout, TupleType, none
from lanewise.language.values import Value, integer, make_tuple, number

ARRAY = (ArrayType,)
_STRAY_INDEX_REMEDY = (
    "Guard the access, as in `if i < array.shape[0]:`. To ignore stray accesses instead, "
    'pass bounds="skip" to the decorator or set LANEWISE_BOUNDS=skip.'
)
_DYNAMIC_SHARED_REMEDY = (
    "A shared array of shape 0 gets its size from the launch: kernel[grid, block, stream, bytes]. "
    + _STRAY_INDEX_REMEDY
)


class View:
    """An array value, taken apart."""

    def __init__(self, value: Value) -> None:
        if not isinstance(value.type, ArrayType):
            raise CompileError(f"expected an array, but {value} is not one")
        self.type = value.type
        self.name = value.name
        self.pointer, self.offset, *rest = value.parts
        self.shape, self.strides = rest[: self.type.ndim], rest[self.type.ndim :]
        if self.type.unit_axis is not None:
            self.strides[self.type.unit_axis] = ir.const(ir.I64, self.type.dtype.dtype.itemsize)

    def value(self, layout: Layout) -> Value:
        ndim = len(self.shape)
        layout = "C" if ndim == 0 or (ndim == 1 and layout == "F") else layout
        type = replace(self.type, ndim=ndim, layout=layout)
        return Value(type, (self.pointer, self.offset, *self.shape, *self.strides), self.name)

    def require_writable(self) -> None:
        if self.type.space is ir.CONSTANT:
            raise CompileError(
                f"cannot write to {self.label}: a global or captured array is a read-only "
                "constant; pass it as an argument"
            )
        if self.type.readonly:
            raise CompileError(
                f"cannot write to {self.label}: it is read-only; pass a writable copy"
            )

    def pick(self, b: ir.Builder, index: list[ir.Value]) -> View:
        """Drops the leading axes, at a position that is known to be in bounds."""
        for steps, stride in zip(index, self.strides, strict=False):
            self.offset = b.op("add", self.offset, b.op("mul", steps, stride))
        del self.shape[: len(index)], self.strides[: len(index)]
        return self

    def flip(self, b: ir.Builder, axis: int, when: ir.Value = ir.TRUE) -> None:
        stride = self.strides[axis]
        last = b.op("mul", b.op("max", b.op("sub", self.shape[axis], 1), 0), stride)
        self.offset = b.op("add", self.offset, b.op("select", when, last, 0))
        self.strides[axis] = b.op("select", when, b.op("neg", stride), stride)

    @property
    def itemsize(self) -> int:
        return self.type.dtype.dtype.itemsize

    @property
    def label(self) -> str:
        return f"`{self.name}`" if self.name else "the array"


def member(
    ctx: Context, array: Value, element: ElementType, offset: int, shape: tuple[int, ...] = ()
) -> Value:
    """A view of what lies `offset` bytes into each element. A `shape` adds contiguous axes."""
    view = View(array)
    layout: Layout = "A" if view.shape else "C"
    view.type = replace(view.type, dtype=element)
    view.offset = ctx.b.op("add", view.offset, offset)
    for axis, extent in enumerate(shape):
        view.shape.append(integer(extent).scalar)
        view.strides.append(integer(element.dtype.itemsize * math.prod(shape[axis + 1 :])).scalar)
    return view.value(layout)


def _size(ctx: Context, array: Value) -> Value:
    return number(ctx.b.product(View(array).shape))


attribute(ArrayType, "size")(_size)
attribute(ArrayType, "shape")(lambda ctx, array: make_tuple(map(number, View(array).shape)))
attribute(ArrayType, "strides")(lambda ctx, array: make_tuple(map(number, View(array).strides)))
attribute(ArrayType, "ndim")(lambda ctx, array: integer(array.type.ndim))
attribute(ArrayType, "dtype")(lambda ctx, array: Value(DtypeObject(array.type.dtype)))
attribute(ArrayType, "itemsize")(lambda ctx, array: integer(array.type.dtype.dtype.itemsize))


@attribute(ArrayType, "nbytes")
def _nbytes(ctx: Context, array: Value) -> Value:
    return ctx.apply(operator.mul, _size(ctx, array), ctx.attribute(array, "itemsize"))


@attribute(ArrayType, "T")
def _transpose(ctx: Context, array: Value) -> Value:
    view = View(array)
    view.shape.reverse()
    view.strides.reverse()
    mirrored: dict[Layout, Layout] = {"C": "F", "F": "C", "A": "A"}
    return view.value(mirrored[view.type.layout])


@overload(len, on=ARRAY)
def _len(ctx: Context, array: Value) -> Value:
    shape = View(array).shape
    if not shape:
        raise CompileError(f"{array} has no length: its shape is ()")
    return number(shape[0])


@conversion(ArrayType, ArrayType)
def _convert(ctx: Context, array: Value, wanted: ArrayType) -> Any:
    view = View(array)
    if view.type.unify(wanted) != wanted:
        return _in_other_layout(ctx, array, wanted)
    return Value(
        wanted, (ctx.b.cast(view.pointer, wanted.space), view.offset, *view.shape, *view.strides)
    )


def _in_other_layout(ctx: Context, array: Value, wanted: ArrayType) -> Any:
    b, view = ctx.b, View(array)
    is_turned = {view.type.layout, wanted.layout} == {"C", "F"}
    if not is_turned or view.type != replace(wanted, layout=view.type.layout):
        return NotImplemented
    size = _size(ctx, array).scalar
    has_one_axis = b.any(b.op("eq", size, n) for n in view.shape)
    message = f"{view.label} is {view.type}, which suits {wanted} only if it has one long axis"
    if has_one_axis is ir.FALSE:
        raise CompileError(message)
    ctx.check(has_one_axis, ir.Fault(TypeError, message, ctx.user_location))
    return view.value(wanted.layout)


def index_keys(index: Value) -> list[Value]:
    if index.type.host_class and index.type.promoted:  # A vector is a tuple to NumPy too.
        index = Value(index.type.promoted, index.parts)
    if not isinstance(index.type, TupleType):
        return [index]
    if index.type.is_list:
        raise CompileError(
            "a list as an index makes a copy in NumPy, and a kernel cannot allocate; "
            "for one element write a[i, j]"
        )
    return index.items


def has_index_arrays(index: Value) -> bool:
    return any(isinstance(key.type, ArrayType) and key.type.ndim for key in index_keys(index))


class Place:
    """What an index picks from an array: an element or a view.

    `valid` is false for a stray index when such accesses are skipped.
    """

    def __init__(self, ctx: Context, array: Value, index: Value) -> None:
        self.ctx = ctx
        self.source = View(array)
        self.view = View(array)
        self.view.shape, self.view.strides = [], []
        self.valid: ir.Value = ir.TRUE
        if has_index_arrays(index):
            raise CompileError(
                "reading through an index array or a mask makes a copy, and a kernel cannot "
                "allocate; write a loop, or np.take(a, indices, out=out)"
            )
        keys = index_keys(index)
        rest = [key for key in keys if is_static(key, type(...))]
        spare = self.source.type.ndim - sum(key.type != none for key in keys) + len(rest)
        if spare < 0:
            axes = "1 axis" if self.source.type.ndim == 1 else f"{self.source.type.ndim} axes"
            raise CompileError(f"too many indices for {array}, which has {axes}")
        if len(rest) > 1:
            raise CompileError("an index can have only one `...`")
        at = keys.index(rest[0]) if rest else len(keys)
        self.keys = keys[:at] + [Value(SliceType((False,) * 3))] * spare + keys[at + 1 :]
        axis = 0
        for key in self.keys:
            if key.type == none:
                self._add_axis(integer(1).scalar, integer(0).scalar)
                continue
            if isinstance(key.type, SliceType):
                self._cut(axis, *slice_bounds(key))
            else:
                self._pick(axis, key)
            axis += 1
        self.is_element = not self.view.shape and not rest

    def _add_axis(self, extent: ir.Value, stride: ir.Value) -> None:
        self.view.shape.append(extent)
        self.view.strides.append(stride)

    def _advance(self, axis: int, position: ir.Value) -> None:
        b = self.ctx.b
        self.view.offset = b.op(
            "add", self.view.offset, b.op("mul", position, self.source.strides[axis])
        )

    def _pick(self, axis: int, key: Value) -> None:
        ctx, b, shape = self.ctx, self.ctx.b, self.source.shape
        key = as_whole(ctx, ctx.present(key))
        if isinstance(key.type, ArrayType):
            key = ctx.apply(operator.getitem, key, make_tuple([]))
        if key.type.leaves == (ir.U64,):  # Never negative, so it does not wrap.
            given = key.scalar
            position = b.cast(given, ir.I64)
        else:
            given = as_index(ctx, key)
            position = b.op("wrap", given, shape[axis])
        if ctx.options.reports_stray_indices:
            extents = ", ".join(f"{{{n + 1}}}" for n in range(len(shape))) + "," * (len(shape) == 1)
            message = (
                f"index {{0}} is out of bounds for axis {axis} "
                f"of {self.source.label} with shape ({extents})"
            )
            fault = ir.Fault(IndexError, message, ctx.user_location, self._remedy())
            ctx.check(b.op("in_bounds", position, shape[axis]), fault, (given, *shape))
        elif ctx.options.bounds == "skip":
            self.valid = b.op("and", self.valid, b.op("in_bounds", position, shape[axis]))
        self._advance(axis, position)

    def _remedy(self) -> str:
        declaration = ir.made_by(self.source.pointer, "allocate")
        is_dynamic = declaration and declaration.memory.size is None
        return _DYNAMIC_SHARED_REMEDY if is_dynamic else _STRAY_INDEX_REMEDY

    def _cut(
        self, axis: int, start: ir.Value | None, stop: ir.Value | None, step: ir.Value | None
    ) -> None:
        b, extent = self.ctx.b, self.source.shape[axis]
        first, last, step, backwards = clamped_slice(self.ctx, extent, start, stop, step)
        length = b.op("select", backwards, b.op("sub", first, last), b.op("sub", last, first))
        if start or stop:
            length = b.op("max", length, 0)
        pace = b.op("abs", b.op("max", step, -ir.I64.max))
        self._advance(axis, first)
        self._add_axis(
            b.op("add", b.op("floordiv", b.op("sub", length, 1), pace), 1),
            b.op("mul", self.source.strides[axis], step),
        )

    def _layout(self) -> Layout:
        """Contiguity survives integers on the slow axes, one plain slice, then whole axes."""
        layout = self.source.type.layout
        kinds = [key.type for key in (reversed(self.keys) if layout == "F" else self.keys)]
        first = next(
            (n for n, kind in enumerate(kinds) if kind == none or isinstance(kind, SliceType)), None
        )
        if first is None:
            return layout
        head, *tail = kinds[first:]
        plain = isinstance(head, SliceType) and not head.given[2]
        return layout if plain and all(kind == SliceType((False,) * 3) for kind in tail) else "A"

    def as_view(self) -> Value:
        if not self.view.shape and self.valid is not ir.TRUE:
            raise CompileError('a view of shape () cannot be taken by an index under bounds="skip"')
        # A view from a stray index is empty, so that all accesses through it are stray.
        self.view.shape = [self.ctx.b.op("select", self.valid, n, 0) for n in self.view.shape]
        return self.view.value(self._layout())

    def load(self) -> Value:
        return read(self.view.type.dtype, self.ctx, self.view, self.valid)

    def store(self, value: Value) -> None:
        write(self.view.type.dtype, self.ctx, self.view, self.valid, value)


@singledispatch
def read(element: ElementType, ctx: Context, view: View, valid: ir.Value) -> Value:
    """The element at the start of `view`."""
    load = partial(element.load, ctx.b, view.pointer, view.offset, view.name)
    return Value(element, ctx.guarded(valid, load))


@singledispatch
def write(element: ElementType, ctx: Context, view: View, valid: ir.Value, value: Value) -> None:
    parts = ctx.convert(value, element).parts
    ctx.guarded(valid, partial(element.store, ctx.b, view.pointer, view.offset, view.name, parts))


@overload(operator.getitem, on=ARRAY)
def _get_item(ctx: Context, array: Value, index: Value) -> Value:
    place = Place(ctx, array, index)
    return place.load() if place.is_element else place.as_view()
