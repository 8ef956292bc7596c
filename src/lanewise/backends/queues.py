"""What streams and events ask of a back end.

These classes serve a device whose work has ended by the time each call returns, as on the CPU.
A device that runs work in the background subclasses both.
"""

from __future__ import annotations

import time
from typing import Any


class Mark:
    """A point in a queue, reached when all the work before it has ended."""

    def __init__(self) -> None:
        self._time = time.perf_counter()

    def is_reached(self) -> bool:
        return True

    def wait(self) -> None:
        """Blocks the host until the point is reached."""

    def milliseconds_since(self, start: Any) -> float:
        """Both marks are on one device, and have been reached."""
        return float(self._time - start._time) * 1000


class Queue:
    """Launches and copies that run in order."""

    handle = 0  # The driver's own, for other libraries.

    def synchronize(self) -> None:
        """Blocks the host until the queue is empty."""

    def mark(self) -> Mark:
        return Mark()

    def wait_for(self, mark: Mark) -> None:
        """Holds back later work in this queue until the mark, of any device, is reached."""
        mark.wait()
