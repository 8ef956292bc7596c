"""Choices taken from the planner, so that the ways to run a kernel can be compared."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from lanewise.backends.cpu.target import Target


class Overrides(NamedTuple):
    target: Target | None = None
    width: int | None = None
    general: bool = False
    # For the sanitizer: one block runs at a time, and a race within a warp is left as it is.
    is_checked: bool = False
