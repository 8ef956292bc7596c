"""Generated code, and what it and the host agree on."""

from __future__ import annotations

from enum import IntEnum
from typing import Literal, NamedTuple

from lanewise import ir

STACK_BYTES = 8 * 1024  # For a thread's recursive calls.
TALLY_BYTES = 12  # Of shared memory, for a kernel that runs in rounds.


def whole_words(nbytes: int) -> int:
    """Memory ends on a word, since an atomic on a 16-bit float swaps the word around it."""
    return -(-max(nbytes, 1) // 4) * 4


class State(IntEnum):
    """The 64-bit words through which a launch reports an error. They start as zeros."""

    FAILED = 0
    ARRIVALS = 1  # This and the next serve grid barriers.
    GENERATION = 2
    FAULT = 3
    THREAD = 4  # Its position in the grid, on three axes.
    VALUES = 7  # Integers are extended to 64 bits, and floats are their own bits.
    CUT_SHORT = VALUES + ir.MAX_FAULT_VALUES  # The driver ended a loop of its own accord.
    SIZE = CUT_SHORT + 1


class Parameter(NamedTuple):
    """`role` says where the value comes from; "word" is the IR kernel's parameter `position`.

    "block" is the block's extent on the axis `position`. The maps are those of the
    `TensorMaps` that is the word at `position`.
    """

    role: Literal[
        "word",
        "map",
        "swizzled map",
        "state",
        "constants",
        "shared",
        "shared size",
        "block",
        "tallies",
    ]
    type: ir.Type
    position: int = 0


class Alignment(NamedTuple):
    """The code takes an array's address and strides for multiples of `size`."""

    position: int  # Of its pointer among the words. Its shape and strides follow.
    ndim: int
    size: int


class Source(NamedTuple):
    text: str
    entry: str
    parameters: tuple[Parameter, ...]
    constants: bytes  # Captured arrays, which the kernel reads from global memory.
    static_shared: int
    carved_shared: int  # The part of it that a launch must add to its dynamic shared memory.
    local_bytes: int
    frame_bytes: int  # What a thread keeps between rounds.
    in_rounds: bool
    is_cooperative: bool
    is_recursive: bool
    prints: bool
    alignments: tuple[Alignment, ...]
