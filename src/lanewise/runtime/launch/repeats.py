"""A short way to repeat a launch on a GPU, whose arguments are GPU arrays and plain numbers.

They may lie in tuples and dataclasses.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lanewise import _native, ir
from lanewise.backends.device import Device, Executable
from lanewise.language.types import ArrayType
from lanewise.runtime.devices import SCOPE
from lanewise.runtime.interop import composites, pytorch
from lanewise.runtime.launch import arguments, staging
from lanewise.runtime.launch.smallness import has_small_size, is_small_integer, is_small_launch
from lanewise.runtime.launch.specialisation import Specialisation
from lanewise.runtime.launch.translation import launch_values
from lanewise.runtime.storage.view import DeviceView

_MAX_REPEATS = 256  # With more shapes or sizes of shared memory, a table starts again.
_FLOATS = frozenset({float, np.float32, np.float64})
_INTEGERS = frozenset({int, bool, *(np.dtype(code).type for code in "?bBhHiIlLqQ")})
_kinds: dict[Hashable, object] = {}  # Types are slow to hash, so a plain object stands for each.
_MAX_LAYOUTS = 4096
_MAX_MEMBERS = 1024  # A dataclass may hold itself.


class _Layout(NamedTuple):
    """What foreign arrays have in common that look alike at a glance."""

    kind: object  # None if they need the general path.
    sizes: Sequence[int]
    is_read_only: bool
    is_tensor: bool


_layouts: dict[Any, _Layout] = {}


class Repeat(NamedTuple):
    """The variants for one summary. They differ only in the shapes of shared and local arrays."""

    guarded: tuple[int, ...]  # The launch's values that those shapes come from.
    executables: dict[tuple[Any, ...], Executable]
    captured: list[Any]  # Words that follow the arguments'.
    device: Device
    written: frozenset[int]  # The words that point at arrays which the kernel may change.

    def key(self, launcher: _native.Launcher, words: Sequence[Any]) -> tuple[Any, ...]:
        if not self.guarded:
            return ()
        return tuple(map(launch_values(launcher, words).__getitem__, self.guarded))


Repeats = dict[Hashable, Repeat]
# All that decides which variant runs; the launch's words; its foreign arrays; those that are
# tensors, with their words' positions; and whether it has arrays of ours.
Summary = tuple[Hashable, list[Any], list[staging.Foreign], list[tuple[int, Any]], bool]


def summarise(launcher: _native.Launcher, args: Sequence[Any]) -> Summary | None:
    """None if the launch is not so simple."""
    block = launcher.blockdim
    is_small = is_small_launch(launcher.griddim, block)
    key: list[Hashable] = [id(SCOPE.get()), block, is_small, launcher.sharedmem]
    words: list[Any] = []
    foreign: list[staging.Foreign] = []
    tensors: list[tuple[int, Any]] = []
    has_own = False
    pending = list(args[::-1])
    while pending:
        arg = pending.pop()
        kind: Any = type(arg)
        if isinstance(arg, DeviceView) and arg._host is None:
            described = arg._described or _describe(arg)
            if described[0] is None:
                return None
            key.append(described[0])
            words += described[1]
            has_own = True
        elif kind in _FLOATS:
            key.append(kind)
            words.append(float(arg))
        elif kind in _INTEGERS and ir.I64.min <= (number := int(arg)) <= ir.I64.max:
            key.append((kind, is_small_integer(number)))
            words.append(number)
        elif glance := arguments.GLANCES.get(kind):
            try:
                seen, address, stream, owner = glance(arg)
                layout = _layouts.get((kind, seen)) or _learn(arg, seen)
            except Exception:  # The general path says what is wrong.
                return None
            if layout.kind is None:
                return None
            key.append(layout.kind)
            foreign.append((stream, layout.is_read_only, owner))
            if layout.is_tensor:
                tensors.append((len(words), arg))
            words.append(address)
            words += layout.sizes
        elif len(key) < _MAX_MEMBERS and (composite := composites.taken_apart(arg)):
            key.append(composite[0])
            pending += composite[1][::-1]
        else:
            return None
    return (tuple(key), words, foreign, tensors, has_own) if has_own or foreign else None


def launch_again(known: Repeats, launcher: _native.Launcher, summary: Summary) -> bool:
    """False if no launch like this one is known."""
    key, words, foreign, tensors, has_own = summary
    repeat = known.get(key)
    if not repeat or not (executable := repeat.executables.get(repeat.key(launcher, words))):
        return False
    words += repeat.captured
    if not foreign:
        executable.launch(launcher, words)
        return True
    for position, tensor in tensors:
        if position in repeat.written:
            pytorch.note_change(tensor)
    has_own = has_own or bool(repeat.captured)
    staging.launch_with_foreign(executable, launcher, words, repeat.device, foreign, has_own)
    return True


def remember(
    known: Repeats,
    launcher: _native.Launcher,
    summary: Summary,
    executable: Executable,
    chosen: Specialisation,
    captured: list[Any],
) -> None:
    key, words, guarded = summary[0], summary[1], chosen.guarded
    repeat = known.get(key)
    if not repeat or repeat.guarded != guarded or len(repeat.executables) >= _MAX_REPEATS:
        repeat = Repeat(guarded, {}, captured, chosen.device, frozenset(chosen.translation.written))
    repeat.executables[repeat.key(launcher, words)] = executable
    if len(known) >= _MAX_REPEATS:
        known.clear()
    known[key] = repeat._replace(captured=captured)


def _describe(array: DeviceView) -> tuple[object, Sequence[Any]]:
    """The kind is None if the array needs the general path."""
    argument = arguments.describe(array)
    is_plain = pytorch.tensor_of(array._layout) is None
    array._described = _kind_of(argument) if is_plain else None, argument.words
    return array._described


def _learn(array: Any, seen: Hashable) -> _Layout:
    argument = arguments.describe(array)
    view = argument.source
    is_tensor = argument.device is not None and pytorch.tensor_of(view._layout) is not None
    # The array interface does not tell one dtype of records, or of `ml_dtypes`, from another.
    is_told = argument.device is not None and (view.dtype.kind != "V" or is_tensor)
    if len(_layouts) >= _MAX_LAYOUTS:
        _layouts.clear()
    layout = _layouts[type(array), seen] = _Layout(
        _kind_of(argument) if is_told else None,
        argument.words[1:],
        staging.is_read_only(argument),
        is_tensor,
    )
    return layout


def _kind_of(argument: arguments.Argument) -> object:
    if not isinstance(argument.type, ArrayType):
        return None
    return _kinds.setdefault((argument.type, has_small_size(argument), argument.device), object())
