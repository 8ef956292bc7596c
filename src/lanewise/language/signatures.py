"""Types and signatures as users write them, and the choice among a function's signatures."""

from __future__ import annotations

import ast
import enum
from collections.abc import Sequence
from dataclasses import dataclass, replace
from inspect import isclass
from typing import Any

import numpy as np

from lanewise.language import classes
from lanewise.language import types as t
from lanewise.language.declared import AnyType, CallableType, PointerType, is_encoded, member_type
from lanewise.language.types import ArrayType, ElementType, TupleType, Type

_ALIASES = {
    "boolean": "bool", "bool_": "bool", "byte": "uint8", "char": "int8", "uchar": "uint8",
    "float": "float64", "int": "int64", "int_": "int64", "uint": "uint64", "long_": "long",
    "size_t": "uintp", "ssize_t": "intp",
    "float_": "float32",  # C's float, as in Numba; NumPy's was a float64.
}  # fmt: skip


@dataclass(frozen=True)
class Signature:
    """The types of a function's arguments, `args`, and its `return_type`.

    Calling a type makes one, as in `float32(float32, int32[:])`.
    """

    return_type: Type | None  # None leaves it to be inferred.
    args: tuple[Type, ...]

    def __repr__(self) -> str:
        return f"{self.return_type or ''}({', '.join(map(repr, self.args))})"


def is_numba_type(thing: object) -> bool:
    return any(
        c.__name__ == "Type" and c.__module__.startswith("numba.") for c in type(thing).__mro__
    )


def as_type(thing: Any) -> Type:
    """Takes our types, Numba's, NumPy's dtypes, and the text of any of them."""
    if isinstance(thing, Type):
        return thing
    if thing is None:
        return t.none
    if isinstance(thing, str):
        return as_type(_parse(thing))
    if isinstance(thing, (tuple, list)):
        return TupleType(tuple(as_type(item) for item in thing))
    if is_numba_type(thing):
        return _from_numba(thing)
    if isinstance(thing, enum.EnumType):
        return _member_type(thing)
    if isinstance(thing, type) and isinstance(own := getattr(thing, "_kernel_type", None), Type):
        return own  # Of `lw.vec3`, say.
    if isinstance(thing, (np.dtype, type)):
        return t.element_type(thing)
    raise TypeError(f"{thing!r} is not a type")


Type._signature = lambda result, args: Signature(result, tuple(map(as_type, args)))


def as_dtype(thing: Any) -> np.dtype[Any]:
    """A NumPy dtype from anything that users give as one."""
    if is_numba_type(thing):
        thing = as_type(thing)
    if isinstance(thing, str):
        thing = thing.strip()
        is_word = len(thing) > 2 and thing[:3].isalpha()  # Case tells the code "B" from "b".
        thing = thing.lower() if is_word and "[" not in thing else thing
    dtype: np.dtype[Any] = np.dtype(thing.dtype if isinstance(thing, ElementType) else thing)
    return dtype


def as_signature(thing: Any) -> Signature:
    if isinstance(thing, str):
        parsed = _parse(thing)
        return as_signature((parsed,) if isinstance(parsed, Type) else parsed)
    if isinstance(thing, Signature):
        return thing
    if isinstance(thing, (tuple, list)):
        return Signature(None, tuple(as_type(arg) for arg in thing))
    if hasattr(thing, "return_type"):  # Numba's.
        result = None if thing.return_type is None else as_type(thing.return_type)
        return Signature(result, tuple(as_type(arg) for arg in thing.args))
    raise TypeError(f"{thing!r} is not a signature; write one like 'void(float32[:], int64)'")


def as_signatures(thing: Any) -> list[Signature]:
    """One signature or several. A sequence of types is one signature."""
    if isinstance(thing, (list, tuple)) and thing:
        items = [_parse(item) if isinstance(item, str) else item for item in thing]
        all_types = all(isinstance(i, (Type, type, np.dtype)) or is_numba_type(i) for i in items)
        if not all_types and (isinstance(thing, list) or isinstance(items[0], Signature)):
            return [as_signature(item) for item in thing]
    return [as_signature(thing)]


def _from_numba(thing: Any) -> Type:
    kinds = {cls.__name__ for cls in type(thing).__mro__}  # numba-cuda has classes of its own.
    if "DType" in kinds:
        return t.DtypeObject(as_type(thing.dtype))
    if "NumberClass" in kinds or "TypeRef" in kinds:
        return t.StaticType(as_type(thing.instance_type))
    if "EnumMember" in kinds:
        return _member_type(thing.instance_class)
    if "Optional" in kinds:
        return _optional(thing.type)
    if "CPointer" in kinds or thing.name == "void*":
        return _pointer(getattr(thing, "dtype", t.uint8))
    if "FunctionType" in kinds:
        return _function(thing.signature)
    if "Omitted" in kinds:
        return _type_of_constant(thing.value)
    if "IntegerLiteral" in kinds or "BooleanLiteral" in kinds or "StringLiteral" in kinds:
        return _type_of_constant(thing.literal_value)
    if hasattr(thing, "ndim") and hasattr(thing, "layout"):
        return _array(thing.dtype, thing.ndim, thing.layout, not thing.mutable)
    if hasattr(thing, "types"):
        plain = TupleType(tuple(map(as_type, thing.types)))
        return t.with_class(plain, thing.instance_class) if "BaseNamedTuple" in kinds else plain
    if thing.name == "none":
        return t.none
    from numba.np.numpy_support import as_dtype as numba_dtype  # Loaded already: it made `thing`.

    try:
        return t.element_type(numba_dtype(thing))
    except Exception:
        raise TypeError(f"kernels do not support Numba's type {thing}") from None


def _array(dtype: Any, ndim: int, layout: t.Layout, readonly: bool = False) -> ArrayType:
    element = as_type(dtype)
    if not isinstance(element, ElementType):
        raise TypeError(f"an array cannot hold {element}")
    return ArrayType(element, ndim, "C" if ndim < 2 and layout == "F" else layout, readonly)


def _member_type(cls: Any) -> Type:
    if is_encoded(cls):
        return member_type(cls)
    data = t.unify_all([_type_of_constant(classes.stripped(member)) for member in cls])
    if data is None:
        raise TypeError(f"the members of {cls.__name__} have no common type")
    return t.with_class(data, cls)


def _optional(inner: Any) -> Type:
    type = as_type(inner)
    return type if isinstance(type, (t.OptionalType, t.NoneType)) else t.OptionalType(type)


def _pointer(dtype: Any) -> Type:
    return PointerType(_array(dtype, 1, "C").dtype)


def _function(signature: Any) -> Type:
    declared = as_signature(signature)
    return CallableType(declared.return_type, declared.args)


def _type_of_constant(value: Any) -> Type:
    """A literal, or the default of an omitted argument, stands for any value of its type."""
    if value is None or value is t.none:
        return t.none
    if isinstance(value, enum.Enum):
        return _member_type(type(value))
    if isinstance(value, tuple):
        return TupleType(tuple(map(_type_of_constant, value)))
    if isinstance(value, (int, float, complex, np.generic)):
        return t.element_type(np.asarray(value).dtype)
    return t.StaticType(value)


_CONSTRUCTORS: dict[str, Any] = {
    "optional": _optional,
    "cpointer": _pointer,
    "voidptr": PointerType(t.uint8),
    "functiontype": _function,
    **dict.fromkeys(
        ("omitted", "literal", "integerliteral", "booleanliteral", "stringliteral"),
        _type_of_constant,
    ),
    "void": t.none,
    "none": t.none,
    "array": _array,
    "tuple": as_type,
    "unituple": lambda item, count: as_type([item] * count),
}


def _parse(text: str) -> Any:
    try:
        return _evaluate(ast.parse(" ".join(text.split()), mode="eval").body)
    except (SyntaxError, TypeError) as error:
        reason = error.msg if isinstance(error, SyntaxError) else error
        raise TypeError(f"cannot read {text!r} as a type or signature: {reason}") from None


def _evaluate(node: ast.expr | None) -> Any:
    match node:
        case None:
            return None
        case ast.Constant(value):
            return t.none if value is None else value
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as value)):
            return -value
        case ast.Name(name) | ast.Attribute(_, name):
            name = name.lower()
            return _CONSTRUCTORS.get(name) or t.element_type(_ALIASES.get(name, name))
        case ast.Tuple(items) | ast.List(items):
            return tuple(_evaluate(item) for item in items)
        case ast.Slice(start, stop, step):
            return slice(_evaluate(start), _evaluate(stop), _evaluate(step))
        case ast.Subscript(base, index):
            return _evaluate(base)[_evaluate(index)]
        case ast.Call(callee, args, keywords):
            named = {keyword.arg or "": _evaluate(keyword.value) for keyword in keywords}
            return _evaluate(callee)(*map(_evaluate, args), **named)
    raise TypeError(f"`{ast.unparse(node)}` is not a type")


class Fit(enum.IntEnum):
    """How well an argument fits a parameter, best first."""

    EXACT = 0
    WIDER = 1  # Lossless, and of the same kind.
    LOSSLESS = 2
    NARROWER = 3  # Lossy, and of the same kind.
    LOSSY = 4
    DROPS_FRACTION = 5
    IF_CONTIGUOUS = 6  # An array suits the other layout too if it has only one long axis.
    NONE = 7


def fit(given: Type, wanted: Type) -> Fit:
    if given == wanted:
        return Fit.EXACT
    if isinstance(wanted, AnyType):
        return Fit.NONE if isinstance(given, (ElementType, ArrayType)) else Fit.WIDER
    if isinstance(wanted, t.OptionalType):
        return Fit.WIDER if given == t.none else max(fit(given, wanted.inner), Fit.WIDER)
    if isinstance(given, t.OptionalType):
        return fit(given.inner, wanted)
    if _is_enum(wanted) and (given.cls or not issubclass(wanted.cls or object, int)):
        return Fit.EXACT if given.cls is wanted.cls else Fit.NONE
    if isinstance(given, t.InstanceType) or isinstance(wanted, t.InstanceType):
        return fit(given.bare, wanted.bare)
    if isinstance(wanted, CallableType):
        is_data = isinstance(given, (ElementType, ArrayType, TupleType, t.NoneType))
        is_text_or_module = isinstance(given, t.StaticType) and not callable(given.object)
        return Fit.NONE if is_data or is_text_or_module else Fit.EXACT
    if isinstance(given, t.StaticType) and isinstance(wanted, t.StaticType):
        return Fit.EXACT if _named_type(given) == _named_type(wanted) else Fit.NONE
    if isinstance(given, ArrayType) and isinstance(wanted, ArrayType):
        if (given.dtype, given.ndim) != (wanted.dtype, wanted.ndim):
            return Fit.NONE
        if given.layout == wanted.layout:
            return Fit.EXACT
        if wanted.layout == "A":
            return Fit.WIDER
        return Fit.NONE if given.layout == "A" else Fit.IF_CONTIGUOUS
    if isinstance(given, TupleType) and isinstance(wanted, TupleType):
        if len(given.items) != len(wanted.items):
            return Fit.NONE
        is_renamed = given.fields and wanted.fields and given.cls is not wanted.cls
        least = Fit.LOSSLESS if is_renamed else Fit.EXACT
        return max([least, *map(fit, given.items, wanted.items)])
    if isinstance(given, ElementType) and isinstance(wanted, ElementType):
        source, target = given.dtype, wanted.dtype
        if source.names or target.names:
            is_record = any(leaf.is_pointer for leaf in given.leaves)  # And not a vector.
            if source != target:
                return _fit_of_records(source, target) if is_record else Fit.NONE
            return Fit.EXACT
        if np.can_cast(source, target, "safe"):
            return Fit.WIDER if source.kind == target.kind else Fit.LOSSLESS
        source, target = (np.dtype("f2") if e.promoted else e.dtype for e in (given, wanted))
        if source.kind == "f" and target.kind in "biu":
            return Fit.DROPS_FRACTION
        if source.kind == target.kind and source.kind in "iufc":
            return Fit.NARROWER
        if source.kind in "biuf" and target.kind in "biufc":
            return Fit.LOSSY
    return Fit.NONE


def _fit_of_records(given: np.dtype[Any], wanted: np.dtype[Any]) -> Fit:
    """As in Numba, a record suits a type that has only its first fields."""
    fields, first = (list((each.fields or {}).items()) for each in (given, wanted))
    return (
        Fit.LOSSLESS if 0 < len(first) < len(fields) and fields[: len(first)] == first else Fit.NONE
    )


def _is_enum(type: Type) -> bool:
    return issubclass(type.cls or object, enum.Enum)


def _named_type(type: t.StaticType) -> t.StaticType:
    """`np.int32`, its dtype and our `int32` all name one type."""
    thing = type.object
    is_dtype = isinstance(thing, np.dtype) or is_numba_type(thing) or isclass(thing)
    try:
        return t.StaticType(as_type(thing) if is_dtype else thing)
    except TypeError:
        return type


def choose(name: str, signatures: Sequence[Signature], given: Sequence[Type]) -> Signature:
    """The signature with the fewest arguments of the worst fit; among equals, the first."""

    def cost(signature: Signature) -> list[Fit]:
        if len(signature.args) != len(given):
            return [Fit.NONE]
        return sorted(map(fit, given, signature.args), reverse=True)

    best = min(signatures, key=cost)
    if Fit.NONE in cost(best):
        raise TypeError(
            f"no signature of `{name}` takes ({', '.join(map(repr, given))}); "
            f"it has {', '.join(map(repr, signatures))}"
        )
    return best


def passed_as(given: Type, wanted: Type) -> Type:
    """The type that a function is compiled for. An array keeps what is known about it."""
    if isinstance(wanted, t.OptionalType):
        if given == t.none:
            return given
        inner = passed_as(given, wanted.inner)
        return t.OptionalType(inner) if isinstance(given, t.OptionalType) else inner
    if isinstance(given, t.OptionalType):
        given = given.inner
    if isinstance(wanted, CallableType):
        return replace(wanted, function=getattr(given, "function", given))
    if isinstance(wanted, (AnyType, t.StaticType)) or (_is_enum(wanted) and given.cls):
        return given
    data, declared = given.bare, wanted.bare
    if isinstance(data, TupleType) and isinstance(declared, TupleType):
        items = tuple(map(passed_as, data.items, declared.items))
        passed = TupleType(items, declared.fields or data.fields, data.is_list)
        # The signature's class only names the fields, unless the argument has no methods to lose.
        is_kept = classes.definitions(given.cls) or declared.fields in ((), data.fields)
        cls = given.cls if given.cls and is_kept else wanted.cls
        own = getattr(given, "own_attributes", ())
        return t.with_class(passed, cls, own) if cls else passed
    if isinstance(given, t.InstanceType) and isinstance(data, ArrayType):
        return replace(given, base=passed_as(data, wanted))
    if isinstance(given, ArrayType) and isinstance(wanted, ArrayType):
        return replace(given, layout=wanted.layout) if wanted.layout != "A" else given
    is_in_memory = any(leaf.is_pointer for leaf in given.leaves)  # A record or a pointer.
    return given if is_in_memory else declared if _is_enum(wanted) else wanted
