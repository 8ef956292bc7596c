"""Choices taken from the planner, so that the ways to run a kernel can be compared."""

from __future__ import annotations

from enum import Enum
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from lanewise.backends.cpu.target import Target


class Schedule(Enum):
    """What a gang does about lanes that have no work, or less than the others."""

    IN_STEP = "in step"  # Those that have left wait for the rest.
    REFILL = "refilled"
    PACKETS = "in packets"
    COMPACT = "compacted"


class Overrides(NamedTuple):
    target: Target | None = None
    width: int | None = None
    general: bool = False
    # For the sanitizer: one block runs at a time, and a race within a warp is left as it is.
    is_checked: bool = False
    is_serial: bool = False  # One thread runs it. The code is the same.
    axis: int | None = None
    schedule: Schedule | None = None  # It is ignored where it would not be legal.
