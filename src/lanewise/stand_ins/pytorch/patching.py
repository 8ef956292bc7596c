"""Replaces members of PyTorch's modules and classes."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

Function = Callable[..., Any]


def around(owner: Any, name: str, wrapper: Function) -> Function:
    """Replaces a function or a method by `wrapper`, which gets the original first."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def replacement(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    setattr(owner, name, replacement)
    return replacement


def assign(owner: Any, **members: Any) -> None:
    for name, member in members.items():
        setattr(owner, name, member)
