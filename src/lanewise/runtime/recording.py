"""The runtime's side of gradients: where launches are shown to a tape."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from functools import cache, partial
from typing import Any, NamedTuple, Protocol, runtime_checkable

from lanewise import _native
from lanewise.frontend.source import KernelSource
from lanewise.runtime.devices import SCOPE, Scope, ScopeChange
from lanewise.runtime.launch import binding
from lanewise.runtime.launch.specialisation import Specialisation, specialise
from lanewise.runtime.launch.variants import Variants
from lanewise.runtime.storage.view import DeviceView


class Shown(NamedTuple):
    """A launch that has not been made yet."""

    variants: Variants
    launcher: _native.Launcher
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def specialise(self) -> Specialisation:
        source: KernelSource = self.variants.source
        passed = binding.convert(source, binding.bind(source, self.args, self.kwargs))
        return specialise(self.variants, self.launcher, passed)


class Recorder(Protocol):
    def _record_launch(self, launch: Shown, run: Callable[[], None]) -> None:
        """`run` makes the launch. The recorder's own launches, meanwhile, are not recorded."""


@runtime_checkable
class NumberRecorder(Protocol):
    def _record_number(self, item: DeviceView) -> None:
        """The host has read this item as a plain number."""


_RECORDERS: ContextVar[tuple[Recorder, ...]] = ContextVar("lanewise_recorders", default=())


def recorders() -> tuple[Recorder, ...]:
    """Those of this thread or task, with the outermost first."""
    return _RECORDERS.get() if SCOPE.get().is_recorded else ()


class Recording:
    """In a `with`, launches are shown to just these recorders."""

    def __init__(self, *chosen: Recorder) -> None:
        self._chosen = chosen

    def __enter__(self) -> None:
        self._token = _RECORDERS.set(self._chosen)
        self._scope = ScopeChange(None, is_recorded=bool(self._chosen))

    def __exit__(self, *error: object) -> None:
        self._scope.__exit__()
        _RECORDERS.reset(self._token)


def record(launch: Shown, run: Callable[[], None]) -> None:
    """The innermost recorder comes first, so that a launch which it skips reaches no other."""
    for recorder in _RECORDERS.get():
        run = partial(recorder._record_launch, launch, run)
    token = SCOPE.set(_unrecorded(SCOPE.get()))
    try:
        run()
    finally:
        SCOPE.reset(token)


def note_number(item: DeviceView) -> None:
    for recorder in recorders():
        if isinstance(recorder, NumberRecorder):
            recorder._record_number(item)


@cache
def _unrecorded(current: Scope) -> Scope:
    with ScopeChange(None, is_recorded=False):
        return SCOPE.get()
