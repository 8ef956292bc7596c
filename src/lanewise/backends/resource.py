"""Where memory comes from: the base class of resources, and the host's."""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from lanewise._native import address_of

_HOST_ALIGNMENT = 64  # A cache line, so that no vector straddles two.


class MemoryResource(ABC):
    """A source of memory. Subclass it, and define `allocate` and `deallocate`.

    `device` says whose allocations it serves. Both methods may be called from any thread, and
    `deallocate` also by the garbage collector in the middle of `allocate`.
    """

    __module__ = "lanewise.memory"
    device: Any  # A device or its id. The CPU's back end makes itself the default.

    @abstractmethod
    def allocate(self, nbytes: int, stream: Any = None) -> int:
        """The address of `nbytes` new bytes (on OpenCL, a `cl_mem`). Raises `MemoryError`."""

    @abstractmethod
    def deallocate(self, ptr: int, nbytes: int, stream: Any = None) -> None:
        """Takes back what `allocate` returned for the same size and stream."""


class HostResource(MemoryResource):
    """Ordinary host memory, aligned to 64 bytes."""

    __module__ = "lanewise.memory"

    def __init__(self) -> None:
        self._blocks: dict[int, np.ndarray[Any, Any]] = {}

    def allocate(self, nbytes: int, stream: Any = None) -> int:
        nbytes = checked_size(nbytes)
        try:
            # NumPy asks for huge pages where they pay, and reports to tracemalloc.
            block = np.empty(nbytes + _HOST_ALIGNMENT, np.uint8)
        except (MemoryError, ValueError):
            used = sum(each.size - _HOST_ALIGNMENT for each in self._blocks.copy().values())
            raise MemoryError(
                f"the host cannot supply {nbytes} bytes; {used} are in use from this resource"
            ) from None
        start = address_of(block)
        ptr = start + -start % _HOST_ALIGNMENT
        self._blocks[ptr] = block
        return ptr

    def deallocate(self, ptr: int, nbytes: int, stream: Any = None) -> None:
        self._blocks.pop(ptr, None)


def checked_size(nbytes: Any) -> int:
    try:
        size = operator.index(nbytes)
    except TypeError:
        raise TypeError(f"a size in bytes must be a whole number, not {nbytes!r}") from None
    if size < 0:
        raise ValueError(f"a size in bytes cannot be negative, as {size} is")
    return size


def free_quietly(resource: MemoryResource, ptr: int, nbytes: int, stream: Any) -> None:
    """Deallocates. It runs in finalisers and at shutdown, so a failure is only logged."""
    try:
        resource.deallocate(ptr, nbytes, stream)
    except BaseException as error:
        try:
            import logging

            logging.getLogger("lanewise.memory").debug(
                "%s could not free %d bytes at %#x: %r", type(resource).__name__, nbytes, ptr, error
            )
        except BaseException:  # Nothing can be imported late in shutdown.
            pass
