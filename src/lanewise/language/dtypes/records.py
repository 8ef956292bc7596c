"""NumPy's structured dtypes. As in NumPy, a record is a reference into an array, not a copy."""

from __future__ import annotations

import operator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.language import types as t
from lanewise.language.context import Context, is_static
from lanewise.language.dtypes import halves
from lanewise.language.ndarray.arrays import View, member, read, write
from lanewise.language.ndarray.overlap import require_unchanged
from lanewise.language.registry import as_constant, attribute, conversion, overload
from lanewise.language.types import ArrayType, StaticType, TupleType, Type
from lanewise.language.values import Value, integer, make_tuple, static


@dataclass(frozen=True, repr=False)
class RecordType(t.ElementType):
    """Parts: pointer, offset, and whether the index was valid, for bounds="skip"."""

    dtype: np.dtype[Any]
    readonly: bool = False
    space: ir.Type = ir.GLOBAL

    @property
    def leaves(self) -> tuple[ir.Type, ...]:
        return self.space, ir.I64, ir.BOOL

    @property
    def names(self) -> tuple[str, ...]:
        return self.dtype.names or ()

    def unify(self, other: Type) -> Type | None:
        if not isinstance(other, RecordType) or other.dtype != self.dtype:
            return None
        space = self.space if self.space is other.space else ir.GENERIC
        return RecordType(self.dtype, self.readonly or other.readonly, space)

    def receive(self, declare: t.Declare) -> list[ir.Value]:
        return [declare(self.space, ir.Role.POINTER), ir.const(ir.I64, 0), ir.TRUE]

    def __repr__(self) -> str:
        return f"{'read-only ' * self.readonly}record({', '.join(self.names)})"

    def __reduce__(self) -> tuple[Any, ...]:
        return t.element_type, (self.dtype,)


def _void_type(dtype: np.dtype[Any]) -> t.ElementType:
    if dtype.name == "bfloat16":
        return halves.bfloat16(dtype)
    if not dtype.names:
        raise TypeError(f"kernels do not support dtype {dtype}")
    for name in dtype.names:
        try:
            t.element_type(dtype[name].base)
        except TypeError as error:
            raise TypeError(f"field `{name}`: {error}") from None
    return RecordType(np.dtype((np.void, dtype)))  # The same for a recarray.


t.ELEMENT_FAMILIES["V"] = _void_type
RECORD = (RecordType,)


@read.register(RecordType)
def _reference(element: RecordType, ctx: Context, view: View, valid: ir.Value) -> Value:
    type = replace(element, readonly=view.type.readonly, space=view.type.space)
    return Value(type, (view.pointer, view.offset, valid), view.name)


@write.register(RecordType)
def _copy(element: RecordType, ctx: Context, view: View, valid: ir.Value, value: Value) -> None:
    """Field by field and by position, as NumPy does."""
    record, value = _reference(element, ctx, view, valid), ctx.present(value)
    if isinstance(value.type, RecordType):
        items = [_get(ctx, value, static(name)) for name in value.type.names]
    else:
        items = value.items if isinstance(value.type, TupleType) else [value] * len(element.names)
    if len(items) != len(element.names):
        raise CompileError(f"cannot assign {value} to a {element}: the fields differ in number")
    for position, (name, item) in enumerate(zip(element.names, items, strict=True)):
        if isinstance(value.type, TupleType):
            for earlier in element.names[:position]:
                written = _field_of_record(ctx, record, static(earlier))
                require_unchanged(ctx, written, item, "the two sides of this assignment overlap")
        if isinstance(value.type, RecordType) and isinstance(item.type, ArrayType):
            _copy_array_field(ctx, record, static(name), item, value.parts[2])
        else:
            _set(ctx, record, static(name), item)


def _copy_array_field(
    ctx: Context, record: Value, key: Value, field: Value, valid: ir.Value
) -> None:
    """The field of a stray record is an empty view, which would not fit. It is read as zeros."""
    view = View(field)
    ctx.guarded(valid, lambda: _set(ctx, record, key, field))
    if valid is not ir.TRUE:
        zero = partial(read, view.type.dtype, ctx, view, ir.FALSE)
        ctx.guarded(ctx.b.op("not", valid), lambda: _set(ctx, record, key, zero()))


@as_constant.register(np.void)
def _constant(record: np.void, ctx: Context) -> Value:
    _, array = ctx.pinned(id(record), lambda: (record, np.array(record)))
    return ctx.apply(operator.getitem, ctx.constant(array), make_tuple([]))


@conversion(RecordType, RecordType)
def _convert(ctx: Context, record: Value, wanted: RecordType) -> Any:
    if record.type.unify(wanted) != wanted:
        return NotImplemented
    pointer, *rest = record.parts
    return Value(wanted, (ctx.b.cast(pointer, wanted.space), *rest), record.name)


def _field(ctx: Context, array: Value, key: Value) -> Value:
    """The view of one field of an array of records."""
    record = View(array).type.dtype
    assert isinstance(record, RecordType) and record.dtype.fields
    name = key.known("the name or position of a field")
    if type(name) is int and -len(record.names) <= name < len(record.names):
        name = record.names[name]
    if name not in record.dtype.fields:
        raise CompileError(f"{record} has no field {name!r}")
    dtype, offset = record.dtype.fields[name][:2]
    return member(ctx, array, t.element_type(dtype.base), offset, dtype.shape)


def _field_of_record(ctx: Context, record: Value, key: Value) -> Value:
    type = record.type
    assert isinstance(type, RecordType)
    whole = ArrayType(RecordType(type.dtype), 0, "C", type.readonly, type.space)
    return _field(ctx, Value(whole, record.parts[:2], record.name), key)


@overload(operator.getitem, on=RECORD)
def _get(ctx: Context, record: Value, key: Value) -> Value:
    view, valid = View(_field_of_record(ctx, record, key)), record.parts[2]
    if not view.shape:
        return read(view.type.dtype, ctx, view, valid)
    view.shape[0] = ctx.b.op("select", valid, view.shape[0], 0)
    return view.value("C")


@overload(operator.setitem, setattr, on=RECORD)
def _set(ctx: Context, record: Value, key: Value, value: Value) -> None:
    field = _field_of_record(ctx, record, key)
    ctx.guarded(
        record.parts[2], lambda: ctx.apply(operator.setitem, field, static(...), value).parts
    )


def _has_field(array: Value, key: Value) -> bool:
    return isinstance(View(array).type.dtype, RecordType) and is_static(key, str)


@overload(operator.getitem, on=(ArrayType, StaticType))
def _get_column(ctx: Context, array: Value, key: Value) -> Any:
    return _field(ctx, array, key) if _has_field(array, key) else NotImplemented


@overload(operator.setitem, setattr, on=(ArrayType, StaticType))
def _set_column(ctx: Context, array: Value, key: Value, value: Value) -> Any:
    if not _has_field(array, key):
        return NotImplemented
    return ctx.apply(operator.setitem, _field(ctx, array, key), static(...), value)


attribute(RecordType, None)(lambda ctx, record, name: _get(ctx, record, static(name)))
attribute(ArrayType, None)(lambda ctx, array, name: _get_column(ctx, array, static(name)))
overload(len, on=RECORD)(lambda ctx, record: integer(len(record.type.names)))
