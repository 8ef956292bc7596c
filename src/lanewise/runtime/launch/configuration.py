"""Checks the `[grid, block, stream, shared]` of a launch."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from lanewise import limits
from lanewise.errors import LaunchError
from lanewise.runtime.devices import SCOPE, Scope, current_device
from lanewise.runtime.interop.pytorch import example_of, untraced
from lanewise.runtime.streams import Stream, is_default

Dim3 = tuple[int, ...]
DEFAULT_BLOCK = 256
_default_blocks: dict[Scope, int] = {}  # Finding the device would take longer than a launch.


@untraced
def checked(key: Any) -> tuple[Dim3, Dim3, Any, int]:
    """The configuration with three integers in each shape, and None for the default stream."""
    if not isinstance(key, tuple) or not 2 <= len(key) <= 4:
        raise LaunchError(
            "a launch is written kernel[grid, block], or kernel[grid, block, stream, shared_bytes]"
        )
    grid = _shape("grid", key[0], 0, limits.MAX_GRID)
    block = _shape("block", key[1], 1, limits.MAX_BLOCK)
    if math.prod(block) > limits.MAX_THREADS_PER_BLOCK:
        raise LaunchError(
            f"a block of {block} has {math.prod(block)} threads; "
            f"the limit is {limits.MAX_THREADS_PER_BLOCK}"
        )
    if math.prod(grid + block) > limits.MAX_THREADS:
        raise LaunchError(
            f"the launch has {math.prod(grid + block)} threads; the limit is {limits.MAX_THREADS}"
        )
    shared = _integer("the bytes of dynamic shared memory", key[3]) if len(key) == 4 else 0
    if not 0 <= shared <= limits.MAX_SHARED_BYTES:
        raise LaunchError(
            f"dynamic shared memory must be from 0 to {limits.MAX_SHARED_BYTES} bytes, not {shared}"
        )
    return grid, block, _stream(key[2] if len(key) > 2 else None), shared


def covering(tasks: Any, block: Any) -> tuple[int, int]:
    """A one-dimensional grid and block with a thread for each task. Block 0 means any."""
    count, threads = _integer("the number of tasks", tasks), _integer("the block's size", block)
    if count < 0:
        raise LaunchError(f"the number of tasks must not be negative, but it is {count}")
    threads = threads or _default_blocks.get(SCOPE.get()) or _find_default_block()
    return -(-count // max(threads, 1)), threads


@untraced
def _find_default_block() -> int:
    block = _default_blocks[SCOPE.get()] = min(DEFAULT_BLOCK, current_device()._max_block_threads)
    return block


def block_for(rows: int, columns: int) -> tuple[int, int]:
    """The width and height of a block for a table. Short rows get a narrow one, so few idle."""
    if rows == 1 or columns > DEFAULT_BLOCK // 2:
        return DEFAULT_BLOCK, 1
    width = limits.WARP_SIZE if columns > 8 else 4
    return width, DEFAULT_BLOCK // width


def _stream(stream: Any) -> Any:
    if is_default(stream):
        return None
    if isinstance(stream, Stream):
        return stream if stream._runs_in_background else None  # None keeps the fast path.
    raise LaunchError(
        f"the third item of a launch is a stream or 0, not {stream!r}; shared memory comes fourth"
    )


def _integer(what: str, given: Any) -> int:
    try:
        return operator.index(example_of(given))
    except TypeError:
        hint = "; use // or math.ceil" if isinstance(given, (float, np.floating)) else ""
        raise LaunchError(f"{what} must be an integer, not {given!r}{hint}") from None


def _shape(name: str, given: Any, least: int, most: Dim3) -> Dim3:
    is_vector = isinstance(given, np.ndarray) and given.ndim == 1
    sizes = given if is_vector or isinstance(given, (tuple, list)) else [given]
    extents = [_integer(f"each size of the {name}", size) for size in sizes]
    if not 1 <= len(extents) <= 3:
        raise LaunchError(f"a {name} has 1, 2 or 3 dimensions, not {len(extents)}")
    for axis, extent, limit in zip("xyz", extents, most, strict=False):
        if not least <= extent <= limit:
            raise LaunchError(
                f"the {name}'s size in {axis} must be from {least} to {limit}, not {extent}"
            )
    return (*extents, 1, 1)[:3]
