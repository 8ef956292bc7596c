"""What generated code and the native runtime agree on. `native/launch.h` is the twin."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

TILE_THREADS = 16384  # The most threads of a row that run as one block.
POLL_ITERATIONS = 1 << 13  # Iterations of loops between two calls of `poll`.
LONG_WAIT_ITERATIONS = 256  # Iterations of a waiting loop between two reports.
RECURSION_BYTES = 1 << 20  # Of stack.
MAX_COPIES = 8  # Of different arrays, for one worker.
COPY_BYTES = 32  # Of an `lw_copy`.
COPY_PADDING = 1024  # After a copy, for the neutral updates of idle lanes.
MAX_COPIED_BYTES = 256 << 20  # For all workers together.
MAX_THREADS = 256  # Of the pool. A thread that it adds for a while has this index.


class Symbol(NamedTuple):
    """Of a module's `lw_kernel`. A shared library does not export a hidden one."""

    name: str = "lanewise_kernel"
    is_hidden: bool = False


DESCRIPTOR = Symbol()


class Mode(IntEnum):
    BLOCKS = 0  # An item of work is a block.
    ROWS = 1  # Blocks are ignored: an item is a gang, and neighbouring gangs run together.
    THREADS = 2  # The general path: the runtime resumes one thread at a time.
    COOPERATIVE = 3  # As THREADS, with all blocks alive at once.
    COOPERATIVE_BLOCKS = 4  # As BLOCKS, with all alive at once. The plan's own mode is BLOCKS.


class Status(IntEnum):
    NO_MEMORY = 3
    DEADLOCK = 4
    STARVED = 5


class Descriptor(NamedTuple):
    """`lw_kernel`, after its entry point."""

    mode: int
    axis: int
    width: int
    scratch_bytes: int
    frame_bytes: int
    static_shared: int
    least_chunk: int
    stack_bytes: int
    most_waiting_blocks: int
    copyable_count: int
    array_count: int
    arrays: int | str  # An address, or LLVM's expression for it.
    observer: int = 0  # An address, which the profiler puts in a copy of the descriptor.


class Loan(NamedTuple):
    """`lw_loan`."""

    start: int
    end: int
    first: int
    pitch: int
    copies: int


class Worker(IntEnum):
    """Offsets in `lw_worker`."""

    ARGS = 0
    SCRATCH = 8
    GRID = 16
    BLOCK = 40
    DYNAMIC_SHARED = 64
    POLL = 72
    STACK_LIMIT = 80
    ITERATIONS = 88
    WAITED = 96
    FAULT = 104
    FAULT_LANE = 112
    FAULT_THREAD = 120
    FAULT_VALUES = 144
    COPIES = 720
    COUNTERS = 976


class Copy(IntEnum):
    """Offsets in `lw_copy`."""

    CELLS = 0
    FIRST_OFFSET = 8
    BYTES = 16
    UPDATES = 24


class Thread(IntEnum):
    """Offsets in `lw_thread`."""

    RESUME = 0
    WAIT = 8
    MEMBERS = 16
    VALUE = 24
    SOURCE = 32
    THREAD_IDX = 40
    BLOCK_IDX = 64
    FRAME = 88


# The values of `lw_thread.wait`. A thread that has returned has 0.
WAITS = {
    "yield": 1,
    "barrier": 2,
    "barrier_count": 2,
    "grid_sync": 3,
    "warp_sync": 4,
    "ballot": 4,
    "shuffle": 5,
    "active_mask": 6,
}
