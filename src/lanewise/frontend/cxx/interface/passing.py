"""How a launch's arguments reach C++ parameters, in three steps.

`adapt` rewrites the Python objects that stand for structs and halves as tuples of numbers.
`wanted_type` says what the runtime is to convert each argument to. `receive` takes the converted
argument apart in the kernel. Arrays and plain numbers pass the first step untouched, so that the
native fast path can repeat their launches, and exported entries need only the other two.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from lanewise import ir
from lanewise.frontend.cxx.interface import c_types as c
from lanewise.frontend.cxx.translation import Argument, Pointer, Scalar
from lanewise.language import types as t
from lanewise.language.dtypes.records import RecordType
from lanewise.language.values import Value

_MAX_WORDS = 32  # A struct with more numbers than this travels through memory.


class Image(NamedTuple):
    """An object as it lies in memory."""

    numbers: tuple[Any, ...]  # One for each of its type's `leaves`.


def adapt(value: Any, type: c.CType, subject: str) -> Any:
    if isinstance(value, Image) or isinstance(type, c.Pointer):
        return value
    if isinstance(value, np.ndarray) and value.dtype.kind == "V" and value.size == 1:
        value = value.reshape(())[()]
    if isinstance(type, c.Number):
        return _adapted_number(value, type, subject)
    if isinstance(value, np.void):
        _require_same_layout(value.dtype, type, subject)
        return _from_memory(value.tobytes(), type)
    if not isinstance(type, c.Aggregate):
        is_wide_integer = isinstance(value, int) and "__int128" in type.name
        return _from_memory(_as_int128(value, subject), type) if is_wide_integer else value
    if isinstance(value, (complex, np.complexfloating)) or (_is_real(value) and _is_complex(type)):
        parts = [leaf.dtype for _, leaf in type.leaves() if leaf.kind == "f"]
        if len(parts) == 2 and sum(part.itemsize for part in parts) == type.size:
            return _from_memory(np.array([value.real, value.imag], parts[0]).tobytes(), type)
    if isinstance(type, c.Array) and isinstance(value, np.ndarray):
        value = tuple(value)
    if not isinstance(value, (tuple, list)):
        return value  # `wanted_type` refuses it.
    members = _members(len(value), type, subject)
    return tuple(
        adapt(item, member.type, _within(subject, member))
        for item, member in zip(value, members, strict=True)
    )


def wanted_type(given: t.Type, type: c.CType, subject: str) -> t.Type:
    """Raises TypeError if the argument is of the wrong kind."""
    data = given.bare
    if isinstance(type, c.Pointer):
        if isinstance(data, t.ArrayType) and data.layout == "A":
            raise TypeError(
                f"{subject} is {type}, so its array must be contiguous, and {data} may have gaps; "
                "pass a copy"
            )
        if isinstance(data, (t.ArrayType, t.NoneType, RecordType)):
            return given
        raise TypeError(f"{subject} is {type}, so it takes an array or None, not {given}")
    if given.cls is Image:
        return given
    if isinstance(type, c.Number):
        if isinstance(type, c.Bfloat16) and getattr(data, "name", None) == "bfloat16":
            return data
        is_real = isinstance(data, t.NumberType) or data.promoted is t.float32
        if not is_real or isinstance(type, c.Bfloat16):
            raise TypeError(f"{subject} is {type}, so it takes a real number, not {given}")
        return t.element_type(type.dtype)
    if isinstance(data, RecordType) and data.dtype.itemsize == type.size:
        return given
    if not isinstance(data, t.TupleType) or not isinstance(type, c.Aggregate):
        raise TypeError(
            f"{subject} is {type}, so it takes a NumPy structured scalar of {type.size} bytes "
            f"or a tuple of its members, not {given}"
        )
    pairs = zip(data.items, _members(len(data.items), type, subject), strict=True)
    items = (wanted_type(item, member.type, _within(subject, member)) for item, member in pairs)
    return replace(data, items=tuple(items))


def receive(b: ir.Builder, value: Value, type: c.CType, name: str) -> Argument:
    """`value` is of a type that `wanted_type` gave."""
    if isinstance(value.type.bare, RecordType):
        return as_pointer(b, value, name)
    leaves = list(_received(b, value, type, name, 0))
    is_scalar = isinstance(type, c.Number) and not isinstance(type, c.Half)
    return leaves[0][1] if is_scalar else leaves


def as_pointer(b: ir.Builder, value: Value, name: str) -> Pointer | None:
    """To a contiguous array, or to a record."""
    data = value.type.bare
    if isinstance(data, t.NoneType):
        return None
    base, offset, *sizes = value.parts
    if isinstance(data, RecordType):
        size: ir.Value = ir.const(ir.I64, data.dtype.itemsize)
    else:
        assert isinstance(data, t.ArrayType)
        size = b.op("mul", b.product(sizes[: data.ndim]), data.dtype.dtype.itemsize)
    return Pointer(base, offset, b.op("add", offset, size), name, data.readonly)


def _received(
    b: ir.Builder, value: Value, type: c.CType, name: str, offset: int
) -> Iterator[tuple[int, Scalar]]:
    if isinstance(type, c.Pointer):
        yield offset, as_pointer(b, value, name)
    elif isinstance(value.type.bare, RecordType):
        for start, leaf in type.leaves():
            place = value.parts[0], b.op("add", value.parts[1], start)
            yield offset + start, t.element_type(leaf.dtype).load(b, *place, name)[0]
    elif value.type.cls is Image or isinstance(type, c.Number):
        yield from zip((start for start, _ in type.leaves(offset)), value.parts, strict=True)
    else:
        assert isinstance(type, c.Aggregate)
        items = Value(value.type.bare, value.parts).items
        for item, member in zip(items, type.members, strict=True):
            path = name + _suffix(member)
            yield from _received(b, item, member.type, path, offset + member.offset)


def _members(count: int, type: c.Aggregate, subject: str) -> tuple[c.Member, ...]:
    if not type.is_plain:
        raise TypeError(
            f"{subject} is {type}, whose members share bytes, so it takes a NumPy structured "
            f"scalar of {type.size} bytes, not a tuple"
        )
    if count != len(type.members):
        raise TypeError(f"{subject} is {type}, which has {len(type.members)} members, not {count}")
    return type.members


def _suffix(member: c.Member) -> str:
    return member.name if member.name.startswith("[") else f".{member.name}"


def _within(subject: str, member: c.Member) -> str:
    """`subject` begins "argument `name`"."""
    before, name, after = subject.split("`", 2)
    return f"{before}`{name}{_suffix(member)}`{after}"


def _is_real(value: Any) -> bool:
    return isinstance(value, (int, float, np.integer, np.floating))


def _is_complex(type: c.CType) -> bool:
    return "complex" in type.name.lower()


def _adapted_number(value: Any, type: c.Number, subject: str) -> Any:
    if isinstance(type, c.Bfloat16):
        if isinstance(value, np.generic) and value.dtype.name == "bfloat16":
            return _from_memory(value.tobytes(), type)
        return Image((_bfloat16_bits(float(value)),)) if _is_real(value) else value
    is_float = isinstance(value, (float, np.floating))
    if is_float and type.kind != "f" and not float(value).is_integer():
        raise TypeError(f"{subject} is {type}, so it takes a whole number, not {value}")
    return value


def _bfloat16_bits(number: float) -> np.uint16:
    """Rounds once, to the nearest number of eight digits."""
    with np.errstate(all="ignore"):
        step = np.ldexp(1.0, max(np.frexp(number)[1], -125) - 8)
        rounded = np.float32(np.rint(number / step) * step)
    return np.uint16(rounded.view(np.uint32) >> 16)


def _as_int128(number: int, subject: str) -> bytes:
    if not -(2**127) <= number < 2**128:
        raise OverflowError(f"{subject}: {number} does not fit in 128 bits")
    return (number % 2**128).to_bytes(16, "little")


def _from_memory(content: bytes, type: c.CType) -> Image | np.void:
    content = content.ljust(type.size, b"\0")
    leaves = list(type.leaves())
    if len(leaves) > _MAX_WORDS:
        record: np.void = np.frombuffer(content, [("bytes", np.uint8, (type.size,))])[0]
        return record
    return Image(tuple(np.frombuffer(content, leaf.dtype, 1, at)[0] for at, leaf in leaves))


def _require_same_layout(dtype: np.dtype[Any], type: c.CType, subject: str) -> None:
    """The padding at the end may be missing. Single bytes may stand for anything."""
    leaves = dict(type.leaves())
    used = max((offset + leaf.size for offset, leaf in leaves.items()), default=0)
    if not used <= dtype.itemsize <= type.size:
        raise TypeError(
            f"{subject} is {type}, which has {type.size} bytes, but its dtype has "
            f"{dtype.itemsize}; C pads a struct as `np.dtype(fields, align=True)` does"
        )
    for offset, field in _fields(dtype, 0):
        leaf = leaves.get(offset)
        if leaf and leaf.name and field.itemsize > 1 and field.kind in "iuf":
            is_float = field.kind == "f"
            if field.itemsize != leaf.size or (is_float != (leaf.kind == "f") and leaf.size > 2):
                raise TypeError(
                    f"{subject} is {type}, which has {leaf} at byte {offset}, "
                    f"but its dtype has {field} there"
                )
        if not field.isnative:
            raise TypeError(f"{subject} has swapped byte order")


def _fields(dtype: np.dtype[Any], offset: int) -> Iterator[tuple[int, np.dtype[Any]]]:
    if dtype.fields:
        for field, start, *_ in dtype.fields.values():
            yield from _fields(field, offset + start)
    elif dtype.shape or dtype.kind == "c":
        item = dtype.base if dtype.shape else np.empty(0, dtype).real.dtype
        for start in range(0, dtype.itemsize, item.itemsize or 1):
            yield from _fields(item, offset + start)
    else:
        yield offset, dtype
