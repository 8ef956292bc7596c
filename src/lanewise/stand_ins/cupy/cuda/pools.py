"""Memory pools and allocators.

They serve what a program allocates by name. Arrays come from NumPy, which keeps operations cheap,
so the current pool finds and counts the live arrays only when it is asked.
"""

from __future__ import annotations

import contextlib
import gc
import threading
import warnings
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from lanewise import _native
from lanewise.stand_ins.cupy.cuda import memory
from lanewise.stand_ins.cupy.cuda.device import Device
from lanewise.stand_ins.cupy.cuda.memory import BaseMemory, MemoryPointer, PinnedMemoryPointer
from lanewise.stand_ins.cupy.cuda.streams import get_current_stream

Allocator = Callable[[int], Any]
limited: set[int] = set()  # The pools that have a limit. With none, allocating checks nothing.


class PooledMemory(BaseMemory):
    def __init__(self, block: Any, size: int, pool: _Pool) -> None:
        self._block, self._pool, self._stream = block, pool, get_current_stream().ptr
        self.ptr, self.size = block.ptr, size

    def free(self) -> None:
        if self.ptr:
            self.ptr = 0
            with self._pool._lock:
                self._pool._lent -= self.size
                self._pool._free[self._stream, self.size].append(self._block)

    __del__ = free


class _Pool:
    def __init__(self, allocator: Allocator) -> None:
        self._allocator, self._lent, self._lock = allocator, 0, threading.RLock()
        self._free: defaultdict[tuple[int, int], list[Any]] = defaultdict(list)

    def _take(self, size: int) -> BaseMemory:
        if not (size := memory.rounded(int(size))):
            return memory.Memory(0)
        with self._lock:
            spare = self._free[get_current_stream().ptr, size]
            block = spare.pop() if spare else self._allocator(size)
            self._lent += size
        return PooledMemory(block, size, self)

    def free_all_blocks(self, stream: Any = None) -> None:
        with self._lock:
            for key in list(self._free):
                if stream is None or key[0] == stream.ptr:
                    del self._free[key]

    def n_free_blocks(self) -> int:
        return sum(map(len, list(self._free.values())))


class MemoryPool(_Pool):
    __module__ = "cupy.cuda.memory"

    def __init__(self, allocator: Allocator | None = None) -> None:
        super().__init__(allocator or memory.malloc)
        self._limit = 0

    def malloc(self, size: int) -> MemoryPointer:
        if self._limit and (used := self.used_bytes()) + memory.rounded(size) > self._limit:
            raise memory.OutOfMemoryError(size, used, self._limit)
        return MemoryPointer(self._take(size), 0)

    def free_all_free(self) -> None:
        warnings.warn("free_all_free is deprecated; use free_all_blocks", DeprecationWarning, 2)
        self.free_all_blocks()

    def used_bytes(self) -> int:
        return self._lent + (_bytes_of_arrays() if get_allocator() == self.malloc else 0)

    def free_bytes(self) -> int:
        return sum(size * len(blocks) for (_, size), blocks in list(self._free.items()))

    def total_bytes(self) -> int:
        return self.used_bytes() + self.free_bytes()

    def set_limit(self, size: int | None = None, fraction: float | None = None) -> None:
        if size is not None and fraction is not None:
            raise ValueError("size and fraction cannot be specified at one time")
        if fraction is not None and not 0 <= fraction <= 1:
            raise ValueError(f"memory limit fraction out of range: {fraction}")
        if size is not None and size < 0:
            raise ValueError(f"memory limit size out of range: {size}")
        self._limit = int(size or (fraction or 0) * Device().mem_info[1])
        limited.discard(id(self))
        if self._limit:
            limited.add(id(self))

    def get_limit(self) -> int:
        return self._limit


class MemoryAsyncPool(MemoryPool):
    def __init__(self, pool_handles: object = "current") -> None:
        super().__init__()


def _bytes_of_arrays() -> int:
    kinds, pending = (
        set(),
        [k for k in _native.ArrayBase.__subclasses__() if k.__module__ == "cupy"],
    )
    while pending:
        kinds.add(kind := pending.pop())
        pending += kind.__subclasses__()
    roots = (memory.root_of(each._host) for each in gc.get_objects() if type(each) in kinds)
    sizes = {id(root): root.nbytes for root in roots if root.flags.owndata}
    return sum(map(memory.rounded, sizes.values()))


def _pin(size: int) -> PinnedMemoryPointer:
    return PinnedMemoryPointer(memory.PinnedMemory(size), 0)


class PinnedMemoryPool(_Pool):
    def __init__(self, allocator: Allocator = _pin) -> None:
        super().__init__(allocator)

    def malloc(self, size: int) -> PinnedMemoryPointer:
        return PinnedMemoryPointer(self._take(size), 0)


class PythonFunctionAllocator:
    def __init__(self, malloc_func: Callable[..., int], free_func: Callable[..., None]) -> None:
        self._malloc, self._free = malloc_func, free_func

    def malloc(self, size: int) -> MemoryPointer:
        block = memory.UnownedMemory(self._malloc(size, 0) if size else 0, size, self)
        if size:
            weakref.finalize(block, self._free, block.ptr, 0)
        return MemoryPointer(block, 0)


default_pool, default_pinned_pool = MemoryPool(), PinnedMemoryPool()
_allocators: dict[str, Allocator] = {
    "device": default_pool.malloc,
    "pinned": default_pinned_pool.malloc,
}
_of_thread = threading.local()


def get_allocator() -> Allocator:
    return getattr(_of_thread, "allocator", None) or _allocators["device"]


def set_allocator(allocator: Allocator | None = None) -> None:
    if getattr(_of_thread, "allocator", None):
        raise ValueError("the allocator cannot be changed inside `using_allocator`")
    _allocators["device"] = allocator or memory.malloc


@contextlib.contextmanager
def using_allocator(allocator: Allocator | None = None) -> Iterator[None]:
    before = getattr(_of_thread, "allocator", None)
    _of_thread.allocator = allocator or memory.malloc
    try:
        yield
    finally:
        _of_thread.allocator = before


def alloc(size: int) -> Any:
    return get_allocator()(size)


def check_limit(size: int) -> None:
    """Refuses an array that alone is larger than the current pool's limit."""
    limit = getattr(getattr(get_allocator(), "__self__", None), "_limit", 0)
    if limit and size > limit:
        raise memory.OutOfMemoryError(size, 0, limit)


def set_pinned_memory_allocator(allocator: Allocator | None = None) -> None:
    _allocators["pinned"] = allocator or _pin


def alloc_pinned_memory(size: int) -> Any:
    return _allocators["pinned"](size)
