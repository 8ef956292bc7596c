"""What the runtime asks of a back end."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol

from lanewise import environment, ir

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

    def __repr__(self) -> str:
        return f"<Device {self}: {self.name}>"


def dump(stage: str, name: str, text: Any) -> None:
    """Prints `text()` if LANEWISE_DUMP asks for this stage."""
    if stage in environment.dump_stages():
        print(f"---- {name}: {stage} ----\n{text()}", file=sys.stderr)
