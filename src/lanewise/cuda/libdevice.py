"""NVIDIA's libdevice by its own names, on every device. Arguments are converted to C's types.

A function that has output pointers in C returns a tuple instead.
"""

from __future__ import annotations

from lanewise.language.math.libdevice_names import FUNCTIONS as _FUNCTIONS
from lanewise.language.registry import Intrinsic

__all__ = sorted(_FUNCTIONS)


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Intrinsic:
    """They are not globals, because `abs`, `min` and `max` would hide Python's own here."""
    if name not in _FUNCTIONS:
        raise AttributeError(f"libdevice has no function `{name}`")
    return _FUNCTIONS[name]
