"""The runtime's side of the sanitizer: where launches and new arrays are handed to it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

from lanewise.runtime.devices import SCOPE

if TYPE_CHECKING:
    from lanewise.backends.device import Device, Executable
    from lanewise.passes.transforms.specialise import Assumptions
    from lanewise.runtime.launch.arguments import Argument
    from lanewise.runtime.storage.array import Array


class Checker(Protocol):
    def executable(
        self, kernel: Any, passed: list[Argument], device: Device, assumptions: Assumptions
    ) -> Executable:
        """What to launch, this once, in place of the kernel's own variant.

        `kernel` is a `Launch`, and `passed` ends with the arrays that it captures.
        """

    def note_unwritten(self, array: Array) -> None:
        """Told of each array that is made without contents."""


by_default: Callable[[], Checker | None] = lambda: None  # noqa: E731


def current_checker() -> Checker | None:
    chosen = SCOPE.get().checker
    return by_default() if chosen is None else chosen or None


def left_unwritten(array: Array) -> Array:
    """Marks a new array that its user gets without contents."""
    if checker := current_checker():
        checker.note_unwritten(array)
    return array
