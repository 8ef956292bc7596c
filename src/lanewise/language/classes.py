"""What a user's class adds to the tuple, enum, number or array that it derives from."""

from __future__ import annotations

import enum
from collections import namedtuple
from functools import cache
from types import FunctionType, MethodDescriptorType, WrapperDescriptorType
from typing import Any, ClassVar

import numpy as np

_VALUES = (tuple, int, float, complex, np.generic, enum.Enum)
_BASES = (*_VALUES, list, frozenset, np.ndarray)
MISSING: Any = object()
AMBIGUOUS: Any = object()  # The classes of a `Mixed` value disagree.
SLOTS = (WrapperDescriptorType, MethodDescriptorType)

# Rules stand for the classes of these.
_KNOWN_MODULES = ("builtins", "collections", "enum", "typing")
_KNOWN_PACKAGES = ("lanewise", "ml_dtypes", "numpy")
_IMMUTABLE_TYPE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE, which no class statement sets.
_FIELD = type(vars(namedtuple("Pair", "first second"))["first"])
# These have no say in what a value does once it exists.
_INERT = frozenset(
    "__new__ __new_member__ __init__ __init_subclass__ __class_getitem__ __array_finalize__ "
    "__reduce__ __reduce_ex__ __getnewargs__ __getstate__ __setstate__ __copy__ __deepcopy__ "
    "__del__ __doc__ __annotate__ __annotate_func__ __annotations_cache__ __signature__ "
    "_fields _field_defaults _abc_impl".split()
)


class Mixed:
    """Stands for the class of a variable that had different classes on different paths."""

    choices: ClassVar[frozenset[type]]


def choices(cls: type | None) -> frozenset[type]:
    return cls.choices if cls and issubclass(cls, Mixed) else frozenset({cls or object})


def merged(first: type | None, second: type | None) -> type | None:
    return first if first is second else _mixed(choices(first) | choices(second))


@cache
def _mixed(among: frozenset[type]) -> type:
    names = sorted("a plain value" if cls is object else cls.__name__ for cls in among)
    return type(" or ".join(names), (Mixed,), {"choices": among})


def find(cls: type, name: str, after: type | None = None) -> tuple[type | None, Any]:
    """The class that gives `cls` an attribute, and the attribute. `after` is as for `super`."""
    order = cls.__mro__
    for owner in order[order.index(after) + 1 :] if after else order:
        if name in vars(owner):
            return owner, vars(owner)[name]
    return None, MISSING


def lookup(cls: type | None, name: str, after: type | None = None) -> Any:
    """The user's definition of an attribute; MISSING if it is Python's own, or there is none."""
    if cls is None:
        return MISSING
    if issubclass(cls, Mixed):
        first, *others = (lookup(each, name, after) for each in cls.choices)
        return first if all(other is first for other in others) else AMBIGUOUS
    owner, found = find(cls, name, after)
    return MISSING if owner is None or _is_standard(owner, name, found) else found


def defines(cls: type | None, *names: str) -> bool:
    return any(lookup(cls, name) is not MISSING for name in names)


def definitions(cls: object) -> list[str]:
    """The names of the user's methods, properties and constants."""
    if not isinstance(cls, type):
        return []
    if issubclass(cls, Mixed):
        return [name for each in cls.choices for name in definitions(each)]
    return [
        name
        for owner in cls.__mro__
        if not _is_known_class(owner)
        for name, found in vars(owner).items()
        if name not in _INERT and defines(cls, name)
        if not name[0] == name[-1] == "_" or (is_special(name) and _is_method(found))
    ]


def is_special(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def _is_method(found: object) -> bool:
    return found is None or callable(found)  # None forbids an operation.


def _is_known_class(cls: type) -> bool:
    """Classes written in C count too, such as those of `sys.float_info` and `torch.Size`."""
    is_compiled = cls.__flags__ & _IMMUTABLE_TYPE or "n_fields" in vars(cls)
    return bool(is_compiled) or _is_known(cls.__module__)


def _is_known(module: str) -> bool:
    return (
        module in _KNOWN_MODULES
        or module.partition(".")[0] in _KNOWN_PACKAGES
        or module.startswith("namedtuple_")
    )


def _is_standard(owner: type, name: str, found: Any) -> bool:
    """`namedtuple` and `Enum` put functions of their own in the user's class."""
    if _is_known_class(owner) or isinstance(found, _FIELD):
        return True
    if isinstance(owner, enum.EnumType) and name in owner.__members__:
        return True
    function = getattr(found, "__func__", found)
    if isinstance(function, FunctionType):
        return _is_known(function.__globals__.get("__name__", ""))
    if isinstance(found, SLOTS):  # But `__eq__ = object.__eq__` changes something.
        is_identity = found.__objclass__ is object and name in ("__eq__", "__ne__", "__hash__")
        return (found.__name__ == name or name == "__str__") and not is_identity
    return False


def needs_class(thing: object) -> bool:
    """Whether an object is more than a plain number, array or tuple to a kernel."""
    if type(thing).__module__ == "builtins" or not isinstance(thing, _BASES):
        return False
    if isinstance(thing, enum.Enum) or hasattr(type(thing), "_fields"):
        return True
    return bool(definitions(type(thing)))


def has_methods_in_kernels(thing: object) -> bool:
    """Whether it is a class whose functions a kernel may call, as in `float.__new__`."""
    is_value = isinstance(thing, type) and issubclass(thing, (*_VALUES, np.ndarray))
    return is_value or is_users_dataclass(thing)


def is_users_dataclass(thing: object) -> bool:
    """Whether it is such a class, and not also a tuple, an enum, a number or an array."""
    if not isinstance(thing, type) or not hasattr(thing, "__dataclass_fields__"):
        return False
    return not issubclass(thing, _BASES) and not _is_known_class(thing)


def can_be_made(thing: object) -> bool:
    """Whether it is a class of tuples, members or numbers that rules do not already know."""
    if not isinstance(thing, type) or not issubclass(thing, _VALUES):
        return False
    return hasattr(thing, "_fields") or not _is_known_class(thing)


def stripped(thing: Any) -> Any:
    """The same data in the class that the user's derives from. None of their methods runs."""
    if isinstance(thing, np.ndarray):
        is_masked = isinstance(thing, np.ma.MaskedArray)  # It must stay so, to be refused.
        return np.ndarray.view(thing, np.ma.MaskedArray if is_masked else np.ndarray)
    if isinstance(thing, np.generic):
        array = np.asarray(thing)
        return (array.view((np.void, array.dtype)) if array.dtype.names else array)[()]
    if isinstance(thing, int):
        return int.__int__(thing)
    if isinstance(thing, float):
        return float.__float__(thing)
    if isinstance(thing, complex):
        return complex.__complex__(thing)
    base: Any = next(base for base in (tuple, list, frozenset) if isinstance(thing, base))
    return base(base.__iter__(thing))


def own_attributes(thing: object) -> tuple[str, ...]:
    """Those of an instance's attributes that its class would answer for wrongly."""
    if isinstance(thing, enum.Enum) or find(type(thing), "__dict__")[0] is None:
        return ()
    cls, names = type(thing), object.__getattribute__(thing, "__dict__")
    return tuple(name for name in names if defines(cls, name, "__getattr__"))
