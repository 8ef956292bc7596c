"""Finds the globals and captured variables that have changed since a kernel was compiled.

The launcher compares each watched slot with the object that it held, which takes neither a lookup
nor Python. Only when one differs does it ask for a review.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from types import CellType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from lanewise.language.functions import JitFunction

Bindings = Mapping[JitFunction, Mapping[object, Any]]
Slot = tuple[object, str, object]  # A dict, a class or a cell; a name; and what it holds now.
_NUMBERS = (int, float, complex, np.number, np.bool_)
_PLAIN = (*_NUMBERS, str, bytes, type(None))
_UNCHANGING = ("lanewise", "builtins", "math", "cmath", "numpy", "numba")
_MISSING = object()


class _Constant(NamedTuple):
    holder: Any
    key: str
    shown: str  # Its name for the user.
    compiled: object

    def now(self) -> object:
        if not isinstance(self.holder, CellType):
            items = vars(self.holder) if isinstance(self.holder, type) else self.holder
            return items.get(self.key, _MISSING)
        try:
            return self.holder.cell_contents
        except ValueError:
            return _MISSING


def review(bindings: Bindings) -> tuple[list[str], tuple[Slot, ...]]:
    """What has changed, and the slots to watch. A deleted name has no new value to miss."""
    constants = [
        constant
        for function, pinned in bindings.items()
        for constant in _constants(function, pinned)
        if constant.now() is not _MISSING
    ]
    changes = [_change(each) for each in constants if not _is_same(each.compiled, each.now())]
    slots = tuple((each.holder, each.key, each.now()) for each in constants)
    return list(dict.fromkeys(changes)), slots


def _constants(function: JitFunction, pinned: Mapping[object, Any]) -> Iterator[_Constant]:
    source = function.py_func
    if _is_unchanging(source.__globals__.get("__name__")):
        return
    cells = dict(zip(source.__code__.co_freevars, source.__closure__ or (), strict=True))
    for key, value in pinned.items():
        match key:
            case str(name) if not isinstance(value, ModuleType):
                yield _Constant(cells.get(name, source.__globals__), name, name, value)
            case ("global", str(name)):
                yield _Constant(source.__globals__, name, name, value)
            case (int(), str(name)):
                yield from _attribute(name, *value)


def _attribute(name: str, owner: Any, value: object) -> Iterator[_Constant]:
    """Such as `settings.STEPS`, of a module, a class or an object."""
    holder = owner if isinstance(owner, type) else getattr(owner, "__dict__", None)
    home = owner.__name__ if isinstance(owner, ModuleType) else getattr(owner, "__module__", None)
    is_data = isinstance(value, (*_PLAIN, tuple, np.ndarray, JitFunction))
    if is_data and isinstance(holder, (dict, type)) and not _is_unchanging(home):
        shown = f"{getattr(owner, '__name__', type(owner).__name__)}.{name}"
        constant = _Constant(holder, name, shown, value)
        if not hasattr(constant.now(), "__get__"):  # A property, say, is not its own value.
            yield constant


def _is_unchanging(module: object) -> bool:
    return str(module).partition(".")[0] in _UNCHANGING


def _is_same(old: Any, new: Any) -> bool:
    if old is new or type(old) is not type(new):
        return old is new
    if isinstance(old, (tuple, list)):
        return len(old) == len(new) and all(map(_is_same, old, new))
    if isinstance(old, dict):
        return _is_same(list(old.items()), list(new.items()))
    if isinstance(old, np.ndarray):
        return (old.dtype, old.shape, old.tobytes()) == (new.dtype, new.shape, new.tobytes())
    return isinstance(old, (*_PLAIN, np.dtype)) and bool(old == new or (old != old and new != new))


def _change(constant: _Constant) -> str:
    old, new = constant.compiled, constant.now()
    are_numbers = isinstance(old, _NUMBERS) and isinstance(new, _NUMBERS)
    return f"`{constant.shown}` has changed" + (f" from {old!r} to {new!r}" if are_numbers else "")
