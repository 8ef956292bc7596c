"""A short way to repeat a launch on a GPU, whose arguments are its own arrays and plain numbers."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lanewise import _native, ir
from lanewise.backends.device import Executable
from lanewise.language.types import ArrayType
from lanewise.runtime.devices import SCOPE
from lanewise.runtime.interop import pytorch
from lanewise.runtime.launch import arguments
from lanewise.runtime.launch.smallness import has_small_size, is_small_integer, is_small_launch
from lanewise.runtime.launch.translation import launch_values
from lanewise.runtime.storage.view import DeviceView

_MAX_REPEATS = 256  # With more shapes or sizes of shared memory, a table starts again.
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


Repeats = dict[Hashable, Repeat]
Summary = tuple[Hashable, list[Any]]


def summarise(launcher: _native.Launcher, args: Sequence[Any]) -> Summary | None:
    """All that decides which variant runs, and the launch's words. None if it is not so simple."""
    block = launcher.blockdim
    is_small = is_small_launch(launcher.griddim, block)
    key: list[Hashable] = [id(SCOPE.get()), block, is_small, launcher.sharedmem]
    words: list[Any] = []
    has_array = False
    for arg in args:
        kind: Any = type(arg)
        if isinstance(arg, DeviceView) and arg._host is None:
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


def remember(
    known: Repeats,
    launcher: _native.Launcher,
    summary: Summary,
    executable: Executable,
    guarded: tuple[int, ...],
    captured: list[Any],
) -> None:
    key, words = summary
    repeat = known.get(key)
    if not repeat or repeat.guarded != guarded or len(repeat.executables) >= _MAX_REPEATS:
        repeat = Repeat(guarded, {}, captured)
    repeat.executables[repeat.key(launcher, words)] = executable
    if len(known) >= _MAX_REPEATS:
        known.clear()
    known[key] = repeat._replace(captured=captured)


def _describe(array: DeviceView) -> tuple[object, Sequence[Any]]:
    """The kind is None if the array needs the general path."""
    argument = arguments.describe(array)
    if isinstance(argument.type, ArrayType) and pytorch.tensor_of(array._layout) is None:
        kind = argument.type, has_small_size(argument), array.device
        array._described = _kinds.setdefault(kind, object()), argument.words
    else:
        array._described = None, ()
    return array._described
