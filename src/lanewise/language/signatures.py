"""Types and signatures as users write them, and the choice among a function's signatures."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from lanewise.language import types as t
from lanewise.language.types import ArrayType, ElementType, TupleType, Type

_ALIASES = {
    "boolean": "bool", "bool_": "bool", "byte": "uint8", "char": "int8", "uchar": "uint8",
    "float": "float64", "int": "int64", "int_": "int64", "uint": "uint64", "long_": "long",
    "size_t": "uintp", "ssize_t": "intp",
    "float_": "float32",  # C's float, as in Numba; NumPy's was a float64.
}  # fmt: skip


@dataclass(frozen=True)
class Signature:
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
    if isinstance(thing, (np.dtype, type)):
        return t.element_type(thing)
    raise TypeError(f"{thing!r} is not a type")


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
    if hasattr(thing, "instance_type"):  # The type of a dtype that is passed as an argument.
        return t.StaticType(as_type(thing.instance_type))
    if hasattr(thing, "ndim") and hasattr(thing, "layout"):
        return _array(thing.dtype, thing.ndim, thing.layout, not thing.mutable)
    if hasattr(thing, "types"):
        return TupleType(tuple(map(as_type, thing.types)), tuple(getattr(thing, "fields", ())))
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


_CONSTRUCTORS: dict[str, Any] = {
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


class Fit(IntEnum):
    """How well an argument fits a parameter, best first."""

    EXACT = 0
    WIDER = 1  # Lossless, and of the same kind.
    LOSSLESS = 2
    NARROWER = 3  # Lossy, and of the same kind.
    LOSSY = 4
    DROPS_FRACTION = 5
    NONE = 6


def fit(given: Type, wanted: Type) -> Fit:
    if given == wanted:
        return Fit.EXACT
    if isinstance(given, ArrayType) and isinstance(wanted, ArrayType):
        if (given.dtype, given.ndim) != (wanted.dtype, wanted.ndim):
            return Fit.NONE
        if given.layout == wanted.layout:
            return Fit.EXACT
        return Fit.WIDER if wanted.layout == "A" else Fit.NONE
    if isinstance(given, TupleType) and isinstance(wanted, TupleType):
        if len(given.items) != len(wanted.items):
            return Fit.NONE
        return max(map(fit, given.items, wanted.items), default=Fit.EXACT)
    if isinstance(given, t.OptionalType):
        return fit(given.inner, wanted)
    if isinstance(given, ElementType) and isinstance(wanted, ElementType):
        source, target = given.dtype, wanted.dtype
        if source.names or target.names:
            return Fit.EXACT if source == target else Fit.NONE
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
    if isinstance(given, t.OptionalType):
        given = given.inner
    if isinstance(given, TupleType) and isinstance(wanted, TupleType):
        return TupleType(
            tuple(map(passed_as, given.items, wanted.items)), wanted.fields or given.fields
        )
    is_in_memory = any(leaf.is_pointer for leaf in given.leaves)  # An array or a record.
    return given if is_in_memory else wanted
