"""The runtime's side of the profiler: where launches and compilations are handed to it."""

from __future__ import annotations

import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from lanewise.backends.device import Device
    from lanewise.frontend.source import KernelSource
    from lanewise.runtime.checking import Checker


class Profiler(Protocol):
    def compiler_for(self, source: KernelSource, usual: Device | Checker) -> Device | Checker:
        """What compiles the variant that a launch runs."""

    def note_compilation(self, source: KernelSource, start_ns: int) -> None:
        """It has just ended."""


_current: Profiler | None = None
_launched: weakref.WeakSet[Any] = weakref.WeakSet()  # The kernels that the fast paths may know.


def set_profiler(profiler: Profiler | None) -> None:
    """For all threads. Each kernel's next launch chooses its variant anew."""
    global _current
    _current = profiler
    while _launched:
        kernel = _launched.pop()
        kernel._repeats.clear()
        kernel._forget()


def compiler_for(kernel: Any, usual: Device | Checker) -> Device | Checker:
    _launched.add(kernel)
    return _current.compiler_for(kernel._source, usual) if _current else usual


def note_compilation(source: KernelSource, start_ns: int) -> None:
    if _current:
        _current.note_compilation(source, start_ns)


@contextmanager
def compiling(source: KernelSource) -> Iterator[None]:
    started = time.perf_counter_ns()
    yield
    note_compilation(source, started)
