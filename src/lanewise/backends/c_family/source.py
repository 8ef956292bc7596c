"""Generated code, and what it and the host agree on."""

from __future__ import annotations

from enum import IntEnum
from typing import Literal, NamedTuple

from lanewise import ir

STACK_BYTES = 8 * 1024  # For a thread's recursive calls.


class State(IntEnum):
    """The 64-bit words through which a launch reports an error. They start as zeros."""

    FAILED = 0
    ARRIVALS = 1  # This and the next serve grid barriers.
    GENERATION = 2
    FAULT = 3
    THREAD = 4  # Its position in the grid, on three axes.
    VALUES = 7  # Integers are extended to 64 bits, and floats are their own bits.
    SIZE = VALUES + ir.MAX_FAULT_VALUES


class Parameter(NamedTuple):
    """`role` says where the value comes from; "word" is the IR kernel's parameter `position`."""

    role: Literal["word", "state", "constants", "shared", "shared size"]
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
    is_cooperative: bool
    is_recursive: bool
    prints: bool
    alignments: tuple[Alignment, ...]

    def takes(self, role: str) -> bool:
        return any(parameter.role == role for parameter in self.parameters)
