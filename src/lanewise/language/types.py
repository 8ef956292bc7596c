"""The types of the kernel language. A value of any type is a flat row of IR values, its parts."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np

from lanewise import ir
from lanewise.language import classes

Layout = Literal["C", "F", "A"]
Declare = Callable[[ir.Type, ir.Role], ir.Value]


class Type:
    """Calling a type with other types makes a signature: `int32(int32, float64)`."""

    adapts = False  # Whether this type decides how it unifies, on whichever side it stands.
    cls: type | None = None  # The user's class, whose methods go before any rule.
    _signature: ClassVar[Callable[..., Any]]  # From `signatures.py`, which reads written types.

    @property
    def bare(self) -> Type:
        """The type of the same parts without the user's class, if they mean anything then."""
        return self

    @property
    def leaves(self) -> tuple[ir.Type, ...]:
        """The types of a value's parts."""
        return ()

    def unify(self, other: Type) -> Type | None:
        """A type that can hold both, if this type knows of one. `other` is a different type."""
        return None

    @property
    def promoted(self) -> Type | None:
        """What a value is converted to, for a call that has no rule for this type."""
        return None

    @property
    def host_class(self) -> Any:
        """For a vector or a matrix, the class that makes one, such as `lw.vec3`."""
        return None

    def receive(self, declare: Declare) -> list[ir.Value]:
        """Declares the kernel parameters for an argument, and makes its parts from them."""
        return [declare(leaf, ir.Role.SCALAR) for leaf in self.leaves]

    def __call__(self, *args: Any) -> Any:
        return Type._signature(self, args)


class Composite(Type):
    """A dataclass whose parts are those of the types in its fields, in order."""

    @cached_property
    def leaves(self) -> tuple[ir.Type, ...]:
        return tuple(leaf for type in members(self) for leaf in type.leaves)

    def receive(self, declare: Declare) -> list[ir.Value]:
        return [part for type in members(self) for part in type.receive(declare)]


def members(type: Type) -> Iterator[Type]:
    """The types in a dataclass's fields, alone or in tuples."""
    for name in getattr(type, "__match_args__", ()):
        held = getattr(type, name)
        yield from (
            t for t in (held if isinstance(held, tuple) else (held,)) if isinstance(t, Type)
        )


def unify(first: Type, second: Type) -> Type | None:
    if second.adapts:
        first, second = second, first
    return first if first == second else first.unify(second) or second.unify(first)


def unify_all(types: Sequence[Type]) -> Type | None:
    common: Type | None = types[0]
    for other in types[1:]:
        common = common and unify(common, other)
    return common


class ElementType(Type):
    """A type that arrays can hold. By default its parts lie in memory one after the other."""

    dtype: np.dtype[Any]

    def numbers(self, scalar: Any) -> list[Any]:
        """The parts of a Python or NumPy scalar of this type, as Python numbers."""
        leaves = [("", NUMBERS[leaf].dtype) for leaf in self.leaves]
        return list(np.array(scalar, self.dtype).view(leaves).item())

    def load(self, b: ir.Builder, pointer: ir.Value, offset: ir.Value, name: str) -> list[ir.Value]:
        parts = []
        for leaf in self.leaves:
            stored = ir.U8 if leaf is ir.BOOL else leaf
            parts.append(
                b.cast(b.emit("load", (pointer, offset), (stored,), ir.Element(name))[0], leaf)
            )
            offset = b.op("add", offset, leaf.size)
        return parts

    def store(
        self,
        b: ir.Builder,
        pointer: ir.Value,
        offset: ir.Value,
        name: str,
        parts: Sequence[ir.Value],
    ) -> None:
        for part in parts:
            stored = b.cast(part, ir.U8) if part.type is ir.BOOL else part
            b.emit("store", (pointer, offset, stored), (), ir.Element(name))
            offset = b.op("add", offset, part.type.size)

    def __getitem__(self, axes: slice | tuple[slice, ...]) -> ArrayType:
        """`float32[:, ::1]` is a C-contiguous matrix; `float32[:, :]` has any strides."""
        axes = axes if isinstance(axes, tuple) else (axes,)
        if not all(axis in (slice(None), slice(None, None, 1)) for axis in axes):
            raise TypeError(f"each axis of an array type is `:` or `::1`, as in {self}[:, ::1]")
        if not axes or axes[-1].step:
            return ArrayType(self, len(axes), "C")
        return ArrayType(self, len(axes), "F" if axes[0].step else "A")

    __iter__ = None  # Or `__getitem__` would make it look like a sequence.

    def __call__(self, *args: Any) -> Any:
        if len(args) == 1 and isinstance(args[0], (int, float, complex, np.generic)):
            return self.dtype.type(args[0])
        return super().__call__(*args)


def _described(name: str) -> str:
    return (
        f"The type `{name}`, as a cast such as `{name}(x)`, as a dtype, "
        f"or in a signature such as `{name}[:, ::1]`."
    )


class DtypeType(ElementType):
    """An element type that is nothing but its dtype."""

    def __init__(self, dtype_like: Any) -> None:
        self.dtype = np.dtype(dtype_like)
        self.name = self.dtype.name
        self.bitwidth = 8 * self.dtype.itemsize
        self.__doc__ = _described(self.name)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self.dtype == other.dtype

    def __hash__(self) -> int:
        return hash(self.dtype)

    def __repr__(self) -> str:
        return str(self.dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return element_type, (self.dtype,)


class NumberType(ElementType):
    """Bool, an integer or a float."""

    def __init__(self, name: str, scalar: ir.Type) -> None:
        self.name = name
        self.scalar = scalar
        self.dtype = np.dtype(name)
        self.bitwidth = 8 * scalar.size
        self.__doc__ = _described("boolean" if name == "bool" else name)

    @property
    def leaves(self) -> tuple[ir.Type, ...]:
        return (self.scalar,)

    def unify(self, other: Type) -> Type | None:
        if isinstance(other, NumberType):
            return ELEMENTS[np.promote_types(self.dtype, other.dtype)]
        return None

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return element_type, (self.name,)


boolean = NumberType("bool", ir.BOOL)
int8, int16, int32, int64 = (NumberType(f"int{n}", t) for n, t in ir.SIGNED.items())
uint8, uint16, uint32, uint64 = (NumberType(f"uint{n}", t) for n, t in ir.UNSIGNED.items())
float32, float64 = NumberType("float32", ir.F32), NumberType("float64", ir.F64)
NUMBERS = {
    number.scalar: number
    for number in (
        boolean, int8, int16, int32, int64, uint8, uint16, uint32, uint64, float32, float64
    )
}  # fmt: skip
ELEMENTS: dict[np.dtype[Any], ElementType] = {number.dtype: number for number in NUMBERS.values()}
# For families of element types with no end, by NumPy's letter for the kind.
ELEMENT_FAMILIES: dict[str, Callable[[np.dtype[Any]], ElementType]] = {}


def element_type(dtype_like: Any) -> ElementType:
    dtype = np.dtype(dtype_like)
    if not dtype.isnative:
        raise TypeError(
            f"dtype {dtype.str} has swapped byte order; convert it with "
            "`array.astype(array.dtype.newbyteorder('='))` or `cuda.to_device(array)`"
        )
    if dtype in ELEMENTS:
        return ELEMENTS[dtype]
    if dtype.kind in ELEMENT_FAMILIES:
        return ELEMENT_FAMILIES[dtype.kind](dtype)
    raise TypeError(f"kernels do not support dtype {dtype}")


@dataclass(frozen=True, repr=False)
class ArrayType(Type):
    """Parts: pointer, offset, shape and strides, all in bytes but the shape."""

    dtype: ElementType
    ndim: int
    layout: Layout = "A"
    readonly: bool = False
    space: ir.Type = ir.GLOBAL

    @cached_property
    def leaves(self) -> tuple[ir.Type, ...]:
        return (self.space, *[ir.I64] * (1 + 2 * self.ndim))

    @property
    def unit_axis(self) -> int | None:
        """The axis whose stride is known to be the item size."""
        if self.layout == "A" or not self.ndim:
            return None
        return 0 if self.layout == "F" else self.ndim - 1

    def unify(self, other: Type) -> Type | None:
        if not isinstance(other, ArrayType) or (self.dtype, self.ndim) != (other.dtype, other.ndim):
            return None
        return replace(
            self,
            layout=self.layout if self.layout == other.layout else "A",
            readonly=self.readonly or other.readonly,
            space=self.space if self.space is other.space else ir.GENERIC,
        )

    def receive(self, declare: Declare) -> list[ir.Value]:
        pointer = declare(self.space, ir.Role.POINTER)
        shape = [declare(ir.I64, ir.Role.EXTENT) for _ in range(self.ndim)]
        strides = [
            declare(ir.I64, ir.Role.STRIDE if after else ir.Role.LAST_STRIDE)
            for after in reversed(range(self.ndim))
        ]
        return [pointer, ir.const(ir.I64, 0), *shape, *strides]

    def __repr__(self) -> str:
        axes = ", ".join("::1" if axis == self.unit_axis else ":" for axis in range(self.ndim))
        return f"{'read-only ' if self.readonly else ''}{self.dtype}[{axes or '()'}]"


@dataclass(frozen=True, repr=False)
class TupleType(Type):
    items: tuple[Type, ...]
    fields: tuple[str, ...] = ()  # Of a named tuple.
    is_list: bool = False
    cls: type | None = None

    @property
    def bare(self) -> Type:
        return replace(self, cls=None) if self.cls else self

    @cached_property
    def leaves(self) -> tuple[ir.Type, ...]:
        return tuple(leaf for item in self.items for leaf in item.leaves)

    def unify(self, other: Type) -> Type | None:
        if not isinstance(other, TupleType) or len(other.items) != len(self.items):
            return None
        items = [unify(a, b) for a, b in zip(self.items, other.items, strict=True)]
        fields = self.fields if self.fields == other.fields else ()
        if not all(items):
            return None
        cls = classes.merged(self.cls, other.cls)
        return TupleType(tuple(filter(None, items)), fields, self.is_list or other.is_list, cls)

    def receive(self, declare: Declare) -> list[ir.Value]:
        return [part for item in self.items for part in item.receive(declare)]

    def __repr__(self) -> str:
        return f"{self.cls.__name__ if self.cls else ''}{self.items}"


@dataclass(frozen=True, repr=False)
class InstanceType(Composite):
    """A number, an array or a tuple of a user's class. No rule mistakes it for a plain one."""

    base: Type
    cls: type
    own_attributes: tuple[str, ...] = ()  # Of the instance, so a kernel cannot read them.

    @property
    def bare(self) -> Type:
        return self.base

    def unify(self, other: Type) -> Type | None:
        if isinstance(other, (NoneType, OptionalType)):
            return None
        base, cls = unify(self.base, other.bare), classes.merged(self.cls, other.cls)
        names = {*self.own_attributes, *getattr(other, "own_attributes", ())}
        return InstanceType(base, cls, tuple(sorted(names))) if base and cls else None

    def __repr__(self) -> str:
        return f"{self.cls.__name__}({self.base})"


def with_class(base: Type, cls: type, own_attributes: tuple[str, ...] = ()) -> Type:
    """The type of an instance of `cls` whose data has the type `base`."""
    if isinstance(base, TupleType) and issubclass(cls, (tuple, classes.Mixed)):
        base = replace(base, fields=tuple(getattr(cls, "_fields", base.fields)), is_list=False)
        if not own_attributes and not classes.defines(cls, "__iter__"):
            return replace(base, cls=cls)  # Rules may take its items, as Python does.
    return InstanceType(base, cls, own_attributes)


@dataclass(frozen=True, repr=False)
class NoneType(Type):
    """The type of None. `void(float32[:])` is the signature of a function that returns nothing."""

    def unify(self, other: Type) -> Type | None:
        return other if isinstance(other, OptionalType) else OptionalType(other)

    def __repr__(self) -> str:
        return "none"


none = NoneType()


@dataclass(frozen=True, repr=False)
class OptionalType(Type):
    """A value on some paths and None on others. The first part says whether there is one."""

    inner: Type

    @property
    def leaves(self) -> tuple[ir.Type, ...]:
        return (ir.BOOL, *self.inner.leaves)

    def unify(self, other: Type) -> Type | None:
        if other == none:
            return self
        inner = unify(self.inner, other.inner if isinstance(other, OptionalType) else other)
        return inner and OptionalType(inner)

    def receive(self, declare: Declare) -> list[ir.Value]:
        return [declare(ir.BOOL, ir.Role.SCALAR), *self.inner.receive(declare)]

    def __repr__(self) -> str:
        return f"{self.inner} or None"


class StaticType(Type):
    """The type of one Python object that exists only at compile time: a module, a string."""

    def __init__(self, object: Any) -> None:
        self.object = object
        self._key = object if isinstance(object, (str, bytes, np.dtype)) else id(object)
        if isinstance(object, (str, bytes, dict)) and classes.definitions(type(object)):
            self.cls, self._key = type(object), id(object)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, StaticType) or type(other.object) is not type(self.object):
            return False
        is_alike = isinstance(self, DtypeObject) == isinstance(other, DtypeObject)
        return is_alike and bool(self._key == other._key)

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        if isinstance(self.object, Type):
            return f"the type {self.object}"
        name = getattr(self.object, "__name__", None)
        return f"`{name}`" if isinstance(name, str) else type(self.object).__name__


class DtypeObject(StaticType):
    """A dtype, such as `array.dtype`. Only Numba's overloads tell it from a scalar's class."""

    def unify(self, other: Type) -> Type | None:
        return other if other == StaticType(self.object) else None
