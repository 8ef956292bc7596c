"""What to tell a user whose kernel calls something that it cannot."""

from __future__ import annotations

import random
from types import FunctionType

import numpy as np

from lanewise.language.values import Value

_ALLOCATORS = (
    np.array, np.empty, np.zeros, np.ones, np.full, np.arange,
    np.empty_like, np.zeros_like, np.ones_like, np.full_like,
)  # fmt: skip


def why_uncallable(callee: Value) -> str:
    target = callee.known("")
    if type(target).__name__ == "Launcher":  # `kernel[grid, block]`, of a layer below this one.
        return "a kernel cannot launch another; launch it from the host, or call it without `[]`"
    reason = f"{callee} cannot be called in a kernel"
    package = (getattr(target, "__module__", None) or "").partition(".")[0]
    if any(target is allocator for allocator in _ALLOCATORS):
        return f"{reason}; use cuda.local.array or a tuple, or pass an array as an argument"
    if target is dict or target is set or target is frozenset:
        return f"a {target.__name__} is not supported in kernels"
    if target is sorted or target is bytearray or target is bytes:
        return f"{reason}, which cannot allocate; use cuda.local.array"
    if _draws_random_numbers(target):
        return f"{reason}; use the generator in lanewise.cuda.random"
    if package == "lanewise":
        return f"{reason}; it is for the host"
    if isinstance(target, FunctionType) and package != "numpy":
        return f"{reason}; if it is yours, decorate it with @cuda.jit(device=True)"
    return reason


def _draws_random_numbers(target: object) -> bool:
    generators = (random.Random, np.random.RandomState, np.random.Generator)
    return isinstance(getattr(target, "__self__", None), generators)
