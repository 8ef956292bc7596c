"""What the runtime asks of a back end."""

from __future__ import annotations

import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol

from lanewise import environment, ir
from lanewise.backends.queues import Queue

if TYPE_CHECKING:
    from lanewise._native import Launcher
    from lanewise.language.functions import Bounds
    from lanewise.passes.specialise import Assumptions


class Executable(Protocol):
    """One variant of a kernel, compiled for one device."""

    @property
    def static_shared(self) -> int:
        """Bytes of shared memory that the kernel declares."""

    def launch(self, launcher: Launcher, words: Sequence[Any]) -> None:
        """`words` has a Python number for each of the IR kernel's parameters."""


class Device(ABC):
    """Somewhere that kernels run and arrays live. `str` gives its id: `cpu`, `cuda:0`."""

    _default_bounds: Bounds

    @property
    @abstractmethod
    def name(self) -> str:
        """The hardware, for people."""

    @abstractmethod
    def synchronize(self) -> None:
        """Waits for all work on the device."""

    @abstractmethod
    def _compile(self, kernel: ir.Kernel, assumptions: Assumptions, cache: bool) -> Executable: ...

    def _queue(self, handle: int | None) -> Queue:
        """A new queue, or the one with this handle: 0 is the default, which launches use.

        A launch on another queue finds it in `launcher.stream._queue`.
        """
        return Queue()

    def _memory_info(self) -> tuple[int, int]:
        """Free and total bytes."""
        page = os.sysconf("SC_PAGE_SIZE")
        return page * os.sysconf("SC_AVPHYS_PAGES"), page * os.sysconf("SC_PHYS_PAGES")

    def _attribute(self, name: str) -> int | None:
        """A CU_DEVICE_ATTRIBUTE_ by the rest of its name; None for what `cuda.gpus` assumes."""
        return None

    def __repr__(self) -> str:
        return f"<Device {self}: {self.name}>"


def dump(stage: str, name: str, text: Any) -> None:
    """Prints `text()` if LANEWISE_DUMP asks for this stage."""
    if stage in environment.dump_stages():
        print(f"---- {name}: {stage} ----\n{text()}", file=sys.stderr)
