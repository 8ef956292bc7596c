"""Items that are tuples. An array of them is stored as one array for each member."""

from __future__ import annotations

import operator
from collections import namedtuple
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar

import numpy as np

from lanewise.language import types as t
from lanewise.language.context import Context
from lanewise.language.registry import Intrinsic, attribute, conversion, overload
from lanewise.language.values import Mismatch, Value, make_tuple, split, static
from lanewise.runtime.launch.arguments import Argument, describe, joined

DType = np.dtype[Any]


@dataclass(frozen=True, eq=False, repr=False)
class TupleDtype:
    """Stands where a dtype would. `tuple_dtype` makes each once, so equal ones are the same."""

    members: tuple[ItemDtype, ...]
    item_class: type | None  # Of a named tuple.
    kind: ClassVar[str] = "tuple"
    names: ClassVar[None] = None

    def __repr__(self) -> str:
        return f"({', '.join(map(str, self.members))})"


ItemDtype = DType | TupleDtype
tuple_dtype = cache(TupleDtype)


def as_tuple(members: Iterable[Any], item_class: Any) -> Any:
    return tuple.__new__(item_class or tuple, members)


def plain_dtypes(dtype: ItemDtype) -> list[DType]:
    """Those of all the members, however deep."""
    if isinstance(dtype, TupleDtype):
        return [plain for member in dtype.members for plain in plain_dtypes(member)]
    return [dtype]


def are_alike(first: ItemDtype, second: ItemDtype) -> bool:
    """Whether they nest in the same way."""
    if not isinstance(first, TupleDtype) or not isinstance(second, TupleDtype):
        return isinstance(first, TupleDtype) == isinstance(second, TupleDtype)
    have_one_length = len(first.members) == len(second.members)
    return have_one_length and all(map(are_alike, first.members, second.members))


def map_dtypes(function: Callable[..., DType], *dtypes: Any) -> ItemDtype:
    """`function` of the matching members of dtypes that are alike. The first names count."""
    if not isinstance(dtypes[0], TupleDtype):
        return function(*dtypes)
    rows = zip(*(dtype.members for dtype in dtypes), strict=True)
    item_class = next((dtype.item_class for dtype in dtypes if dtype.item_class), None)
    return tuple_dtype(tuple(map_dtypes(function, *row) for row in rows), item_class)


def _tuple_type(members: Iterable[t.Type], item_class: type | None) -> t.Type:
    plain = t.TupleType(tuple(members))
    return t.with_class(plain, item_class) if item_class else plain


def tuple_value(members: Iterable[Value], item_class: type | None) -> Value:
    members = list(members)
    type = _tuple_type((member.type for member in members), item_class)
    return Value(type, make_tuple(members).parts)


def type_of(dtype: ItemDtype) -> t.Type:
    if isinstance(dtype, TupleDtype):
        return _tuple_type(map(type_of, dtype.members), dtype.item_class)
    return t.element_type(dtype)


def dtype_of(type: t.Type) -> ItemDtype | None:
    """None if arrays cannot hold values of this type."""
    if not isinstance(type, t.TupleType):
        return type.dtype if isinstance(type, t.ElementType) else None
    members = tuple(dtype for dtype in map(dtype_of, type.items) if dtype is not None)
    return tuple_dtype(members, type.cls) if 0 < len(members) == len(type.items) else None


class Zip(tuple[Any, ...]):
    """Arrays of one shape, which the algorithms read as one array of tuples."""

    __slots__ = ()
    _item_class: ClassVar[type | None] = None


@cache
def zip_class(item_class: type | None) -> type[Zip]:
    """Where the items have fields, the arrays have the same."""
    if item_class is None:
        return Zip
    return type(
        item_class.__name__, (Zip, item_class), {"__slots__": (), "_item_class": item_class}
    )


@cache
def _named_item(fields: tuple[str, ...]) -> type:
    return namedtuple("Item", fields)


def class_for_zip(unnamed: int, *names: str) -> type | None:
    if bool(unnamed) == bool(names):
        raise TypeError("zip takes one array or more, either all with names or all without")
    return _named_item(names) if names else None


class Columns:
    """A `Zip` on a device, with the attributes of an array. Kernels read and write its tuples."""

    def __init__(self, arrays: Iterable[Any], item_class: type | None = None) -> None:
        self.arrays = tuple(arrays)
        if len({array.shape for array in self.arrays}) > 1:
            shapes = " and ".join(str(array.shape) for array in self.arrays)
            raise ValueError(f"the arrays must have one shape, but they have {shapes}")
        first = self.arrays[0]
        self.shape, self.ndim, self.size = first.shape, first.ndim, first.size
        self.dtype = tuple_dtype(tuple(array.dtype for array in self.arrays), item_class)

    def map(self, function: Callable[[Any], Any]) -> Columns:
        return Columns(map(function, self.arrays), self.dtype.item_class)

    def reshape(self, *shape: Any) -> Columns:
        return self.map(lambda array: array.reshape(*shape))

    def transpose(self, axes: list[int]) -> Columns:
        return self.map(lambda array: array.transpose(axes))

    def __getitem__(self, cut: slice) -> Columns:
        return self.map(lambda array: array[cut])


def plain_arrays(array: Any) -> list[Any]:
    """All that hold members, however deep."""
    if isinstance(array, Columns):
        return [plain for column in array.arrays for plain in plain_arrays(column)]
    return [array]


def for_the_user(array: Any) -> Any:
    if not isinstance(array, Columns):
        return array
    return as_tuple(map(for_the_user, array.arrays), zip_class(array.dtype.item_class))


@dataclass(frozen=True, repr=False)
class ColumnsType(t.Composite):
    arrays: tuple[t.Type, ...]
    item_class: type | None

    @property
    def dtype(self) -> TupleDtype:
        return tuple_dtype(tuple(map(dtype_of_items, self.arrays)), self.item_class)

    def unify(self, other: t.Type) -> t.Type | None:
        if not isinstance(other, ColumnsType):
            return None
        both = t.unify(t.TupleType(self.arrays), t.TupleType(other.arrays))
        return ColumnsType(both.items, self.item_class) if isinstance(both, t.TupleType) else None

    def __repr__(self) -> str:
        return f"an array of {self.dtype}"


def dtype_of_items(array: t.Type) -> ItemDtype:
    assert isinstance(array, (ColumnsType, t.ArrayType))
    return array.dtype if isinstance(array, ColumnsType) else array.dtype.dtype


@describe.register(Columns)
def _describe(columns: Columns) -> Argument:
    arrays = [describe(array) for array in columns.arrays]
    type = ColumnsType(tuple(array.type for array in arrays), columns.dtype.item_class)
    return joined(arrays)._replace(type=type)


def columns_value(arrays: Iterable[Value], item_class: type | None) -> Value:
    arrays = list(arrays)
    type = ColumnsType(tuple(array.type for array in arrays), item_class)
    return Value(type, make_tuple(arrays).parts)


def taken_apart(columns: Value) -> tuple[list[Value], type | None]:
    """The arrays, and the class of the items."""
    assert isinstance(columns.type, ColumnsType)
    return split(columns.type.arrays, columns.parts), columns.type.item_class


@overload(operator.getitem, on=(ColumnsType,))
def _read(ctx: Context, columns: Value, key: Value) -> Value:
    arrays, item_class = taken_apart(columns)
    found = [ctx.apply(operator.getitem, array, key) for array in arrays]
    is_slice = isinstance(found[0].type, (t.ArrayType, ColumnsType))
    return (columns_value if is_slice else tuple_value)(found, item_class)


@overload(operator.setitem, on=(ColumnsType,))
def _write(ctx: Context, columns: Value, key: Value, item: Value) -> None:
    for array, member in zip(taken_apart(columns)[0], item.items, strict=True):
        ctx.apply(operator.setitem, array, key, member)


@conversion(ColumnsType, ColumnsType)
def _convert_columns(ctx: Context, columns: Value, wanted: ColumnsType) -> Value:
    arrays = map(ctx.convert, taken_apart(columns)[0], wanted.arrays)
    return columns_value(arrays, wanted.item_class)


def _as_of_any_column(name: str) -> None:
    attribute(ColumnsType, name)(lambda ctx, value: ctx.attribute(taken_apart(value)[0][0], name))


for _name in ("shape", "ndim", "size"):
    _as_of_any_column(_name)
attribute(ColumnsType, "dtype")(lambda ctx, columns: static(columns.type.dtype))


def _converted(ctx: Context, item: Value, dtype: ItemDtype) -> Value:
    if not isinstance(dtype, TupleDtype):
        return item if dtype.names else ctx.convert(item, t.element_type(dtype))
    if len(item.items) != len(dtype.members):
        raise Mismatch(f"cannot convert {item} to {dtype}")
    members = (_converted(ctx, *pair) for pair in zip(item.items, dtype.members, strict=True))
    return tuple_value(members, dtype.item_class)


@Intrinsic
def convert_members(ctx: Context, item: Value, dtype: Value) -> Value:
    """A tuple as one of `dtype`."""
    return _converted(ctx, item, dtype.known(""))


def _by_member(ctx: Context, op: Value, first: Value, second: Value) -> Value:
    """`op` of each pair of matching members."""
    if not isinstance(first.type, t.TupleType):
        return ctx.invoke(op, first, second)
    pairs = zip(first.items, second.items, strict=True)
    return tuple_value((_by_member(ctx, op, *pair) for pair in pairs), first.type.cls)


by_member = Intrinsic(_by_member, "by_member")
