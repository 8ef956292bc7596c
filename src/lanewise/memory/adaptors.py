"""Resources that pass requests on to another, and count or limit them."""

from __future__ import annotations

from collections import deque
from typing import Any

from lanewise import system
from lanewise.backends.resource import MemoryResource, checked_size, free_quietly
from lanewise.runtime.devices import CPU
from lanewise.runtime.storage.allocation import current, device_of

# Reentrant, because a finaliser may allocate. Never held while an upstream resource runs.
_counting = system.lock_that_survives_fork()


class Adaptor(MemoryResource):
    """A resource on top of another, and for the same device."""

    _free = staticmethod(free_quietly)  # A class outlives its module's globals at shutdown.

    def __init__(self, upstream: MemoryResource | None = None) -> None:
        self.upstream = current(CPU) if upstream is None else upstream
        self.device = device_of(self.upstream)


class _Counting(Adaptor):
    """Knows what is in use. Freeing takes no lock, so a finaliser can never block in it."""

    def __init__(self, upstream: MemoryResource | None = None) -> None:
        super().__init__(upstream)
        self._bytes = self._count = 0
        self._freed: deque[int] = deque()  # Sizes that the two counts still include.

    def deallocate(self, ptr: int, nbytes: int, stream: Any = None) -> None:
        self._freed.append(nbytes)
        self._free(self.upstream, ptr, nbytes, stream)

    def _settle(self) -> None:
        with _counting:
            while True:
                try:
                    nbytes = self._freed.popleft()
                except IndexError:
                    return
                self._bytes -= nbytes
                self._count -= 1

    @property
    def current_bytes(self) -> int:
        """Bytes allocated and not yet freed."""
        self._settle()
        return int(self._bytes)


class LimitingResource(_Counting):
    """Raises `MemoryError` rather than have more than `limit` bytes in use.

    `upstream` supplies the memory, and decides the `device`. None stands for the CPU's current
    resource.
    """

    __module__ = "lanewise.memory"

    def __init__(self, upstream: MemoryResource | None, limit: float) -> None:
        super().__init__(upstream)
        is_whole_float = isinstance(limit, float) and limit % 1 == 0  # 1e9 will do.
        self.limit = checked_size(int(limit) if is_whole_float else limit)

    def allocate(self, nbytes: int, stream: Any = None) -> int:
        nbytes = checked_size(nbytes)
        self._settle()
        with _counting:
            self._bytes += nbytes  # Reserved first, so that no other request can slip in.
            self._count += 1
            if self._bytes > self.limit:
                self._bytes -= nbytes
                self._count -= 1
                raise MemoryError(
                    f"{nbytes} more bytes, with {self._bytes} in use, would pass the limit of "
                    f"{self.limit}"
                )
        try:
            return self.upstream.allocate(nbytes, stream)
        except BaseException:
            self._freed.append(nbytes)
            raise


class StatisticsResource(_Counting):
    """Counts the bytes and the allocations that pass through it.

    `peak_bytes` and `peak_count` are the most that were in use at once. `total_bytes` and
    `total_count` include those that were freed. `upstream` supplies the memory, and decides the
    `device`. None stands for the CPU's current resource.
    """

    __module__ = "lanewise.memory"

    def __init__(self, upstream: MemoryResource | None = None) -> None:
        super().__init__(upstream)
        self.peak_bytes = self.peak_count = self.total_bytes = self.total_count = 0

    def allocate(self, nbytes: int, stream: Any = None) -> int:
        nbytes = checked_size(nbytes)
        ptr = self.upstream.allocate(nbytes, stream)
        with _counting:
            self._settle()
            self._bytes += nbytes
            self._count += 1
            self.total_bytes += nbytes
            self.total_count += 1
            # No calls from here on: after one, the collector may run a finaliser that allocates.
            if self._bytes > self.peak_bytes:
                self.peak_bytes = self._bytes
            if self._count > self.peak_count:
                self.peak_count = self._count
        return ptr

    @property
    def current_count(self) -> int:
        """The number of allocations that are not yet freed."""
        self._settle()
        return self._count

    def __repr__(self) -> str:
        return (
            f"<StatisticsResource on {self.device}: {self.current_bytes} bytes in use, "
            f"{self.peak_bytes} at most, {self.total_bytes} in {self.total_count} allocations>"
        )
