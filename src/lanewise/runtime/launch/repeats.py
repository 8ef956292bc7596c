"""A short way to repeat a launch on a GPU, whose arguments are its own arrays and plain numbers."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lanewise import _native, ir
from lanewise.backends.device import Executable
from lanewise.runtime.devices import SCOPE
from lanewise.runtime.interop import pytorch
from lanewise.runtime.launch import arguments
from lanewise.runtime.launch.smallness import has_small_size, is_small_integer, is_small_launch
from lanewise.runtime.launch.translation import launch_values
from lanewise.runtime.storage.array import Array, Record

_FLOATS = frozenset({float, np.float32, np.float64})
_INTEGERS = frozenset({int, bool, *(np.dtype(code).type for code in "?bBhHiIlLqQ")})
_kinds: dict[Hashable, object] = {}  # Types are slow to hash, so a plain object stands for each.


class Repeat(NamedTuple):
    """The variants for one summary. They differ only in the shapes of shared and local arrays."""

    guarded: tuple[int, ...]  # The launch's values that those shapes come from.
    executables: dict[tuple[Any, ...], Executable]
    captured: list[Any]  # Words that follow the arguments'.

    def key(self, launcher: _native.Launcher, words: Sequence[Any]) -> tuple[Any, ...]:
        if not self.guarded:
            return ()
        return tuple(map(launch_values(launcher, words).__getitem__, self.guarded))


def summarise(launcher: _native.Launcher, args: Sequence[Any]) -> tuple[Hashable, list[Any]] | None:
    """All that decides which variant runs, and the launch's words. None if it is not so simple."""
    block = launcher.blockdim
    is_small = is_small_launch(launcher.griddim, block)
    key: list[Hashable] = [id(SCOPE.get()), block, is_small, launcher.sharedmem]
    words: list[Any] = []
    has_array = False
    for arg in args:
        kind: Any = type(arg)
        if isinstance(arg, Array) and arg._host is None:
            described = arg._described or _describe(arg)
            if described[0] is None:
                return None
            key.append(described[0])
            words += described[1]
            has_array = True
        elif kind in _FLOATS:
            key.append(kind)
            words.append(float(arg))
        elif kind in _INTEGERS and ir.I64.min <= (number := int(arg)) <= ir.I64.max:
            key.append((kind, is_small_integer(number)))
            words.append(number)
        else:
            return None
    return (tuple(key), words) if has_array else None


def _describe(array: Array) -> tuple[object, Sequence[Any]]:
    """The kind is None if the array needs the general path."""
    if isinstance(array, Record) or pytorch.lender_of(array._layout) is not None:
        return None, ()
    argument = arguments.describe(array)
    kind = argument.type, has_small_size(argument), array.device
    array._described = _kinds.setdefault(kind, object()), argument.words
    return array._described
