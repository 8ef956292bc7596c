"""Arguments that are made of others, or are nothing but their identity, for the fast paths.

`launch/arguments.py`'s `describe` admits each class that it has met. `native/arguments.c` reads
instances as `taken_apart` does, and both must give the members that `describe` gives, in its order.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from lanewise import _native

# As a dataclass's field, one of these has no words. A kernel that reads it does not compile.
INERT = (str, list, dict)
_MAX_CLASSES = 1024  # They are kept alive, so that their addresses stay theirs.


class _Reading(NamedTuple):
    """How to read a class's instances. With neither `slots` nor a tuple, they are functions."""

    slots: tuple[str, ...] | None  # Of a dataclass.
    has_dict: bool


_READINGS: dict[type, _Reading] = {}
_native.watch_composites(_READINGS)


def admit(cls: type, is_dataclass: bool = False) -> None:
    if cls not in _READINGS and len(_READINGS) < _MAX_CLASSES:
        has_dict = any("__dict__" in vars(base) for base in cls.__mro__)
        _READINGS[cls] = _Reading(_slots_of(cls) if is_dataclass else None, has_dict)


def _slots_of(cls: type) -> tuple[str, ...]:
    members = (item for base in reversed(cls.__mro__) for item in vars(base).items())
    return tuple({name: None for name, found in members if inspect.ismemberdescriptor(found)})


def attributes_of(instance: object) -> dict[str, Any]:
    """A dataclass's fields, and whatever else is set on the instance, as by `__post_init__`."""
    reading = _READINGS.get(type(instance))
    slots = (reading.slots or ()) if reading else _slots_of(type(instance))
    found = {name: getattr(instance, name) for name in slots if hasattr(instance, name)}
    own = getattr(instance, "__dict__", {})
    return found | {sys.intern(name): value for name, value in own.items()}


def taken_apart(arg: Any) -> tuple[Any, Sequence[Any]] | None:
    """What decides its type besides its members, and those. None if it was not admitted."""
    cls = type(arg)
    if arg is None:
        return None, ()
    if not (reading := _READINGS.get(cls)):
        return None
    if isinstance(arg, tuple):
        items = list(tuple.__iter__(arg))
        return None if reading.has_dict and vars(arg) else ((cls, len(items)), items)
    if reading.slots is None:
        return arg, ()
    attributes = attributes_of(arg)
    passed = {name: value for name, value in attributes.items() if type(value) not in INERT}
    return (cls, tuple(attributes), tuple(passed)), list(passed.values())
