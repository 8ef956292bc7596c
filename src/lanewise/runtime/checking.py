"""The runtime's side of the sanitizer: where launches and new arrays are handed to it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from lanewise.runtime.devices import SCOPE

if TYPE_CHECKING:
    from lanewise import ir
    from lanewise.backends.device import Device, Executable
    from lanewise.passes.assumptions import Assumptions


class NamedArray(NamedTuple):
    """An array of a launch, under the name that the kernel's source has for it."""

    name: str
    shape: Sequence[int]
    strides: Sequence[int]
    dtype: np.dtype[Any]


class Checker(Protocol):
    def _compile(self, kernel: ir.Kernel, assumptions: Assumptions, cache: bool) -> Any:
        """As a device's. The kernel keeps the variant for all checkers of this class."""

    def executable(self, variant: Any, device: Device, arrays: list[NamedArray]) -> Executable:
        """What to launch, this once. There is an array for each pointer among the parameters."""

    def note_unwritten(self, host: np.ndarray[Any, Any]) -> None:
        """Told of each array on the host that is made without contents."""


by_default: Callable[[], Checker | None] = lambda: None  # noqa: E731


def current_checker() -> Checker | None:
    chosen = SCOPE.get().checker
    return by_default() if chosen is None else chosen or None
