"""A resource that keeps freed blocks for reuse."""

from __future__ import annotations

from typing import Any

from lanewise.backends.resource import MemoryResource, checked_size
from lanewise.memory.adaptors import Adaptor

_SMALLEST_BLOCK = 256


def size_class(nbytes: int) -> int:
    """There are four classes to each doubling, so a block is at most a quarter too large."""
    step = 1 << max((nbytes - 1).bit_length() - 3, 0)
    return max(nbytes + -nbytes % step, _SMALLEST_BLOCK)


class PoolResource(Adaptor):
    """Keeps freed blocks, and gives them out again for the same size class and stream.

    `upstream` supplies the blocks, and decides the `device`. None stands for the CPU's current
    resource. The pool never touches or splits a block, so it serves any device.
    """

    __module__ = "lanewise.memory"

    def __init__(self, upstream: MemoryResource | None = None) -> None:
        # Each change to these records is one atomic operation on a list or a dict: there is no
        # lock for a thread, a fork or the garbage collector to trip over.
        self._shelves: dict[tuple[int, Any], list[int]] = {}  # By size class and stream.
        self._in_use: dict[int, int] = {}  # Each block's size class.
        super().__init__(upstream)

    def allocate(self, nbytes: int, stream: Any = None) -> int:
        size = size_class(checked_size(nbytes))
        try:
            ptr = self._shelves[size, stream].pop()
        except LookupError:
            ptr = self._fetch(nbytes, size, stream)
        self._in_use[ptr] = size
        return ptr

    def _fetch(self, nbytes: int, size: int, stream: Any) -> int:
        try:
            return self.upstream.allocate(size, stream)
        except MemoryError:
            self.release()
        try:
            return self.upstream.allocate(size, stream)
        except MemoryError as error:
            raise MemoryError(
                f"the pool cannot get {nbytes} bytes (a block of {size}), with {self.current_bytes}"
                f" in use and none cached: {error}"
            ) from error

    def deallocate(self, ptr: int, nbytes: int, stream: Any = None) -> None:
        if size := self._in_use.pop(ptr, 0):  # A block that is freed twice is shelved once.
            self._shelves.setdefault((size, stream), []).append(ptr)

    def release(self) -> None:
        """Gives every cached block back to the upstream resource. Blocks in use stay valid."""
        for (size, stream), shelf in self._shelves.copy().items():
            while True:
                try:
                    ptr = shelf.pop()
                except IndexError:
                    break
                self._free(self.upstream, ptr, size, stream)

    __del__ = release

    @property
    def current_bytes(self) -> int:
        """Bytes of the blocks that are in use."""
        return sum(self._in_use.copy().values())

    @property
    def cached_bytes(self) -> int:
        """Bytes of the blocks that wait for reuse."""
        return sum(size * len(shelf) for (size, _), shelf in self._shelves.copy().items())
