"""What an operation knows besides its operands. `ops` says which class each operation takes."""

from __future__ import annotations

from enum import Enum, auto
from typing import Any, Literal, NamedTuple

from lanewise.ir.types import Type

AtomicKind = Literal[
    "add", "sub", "and", "or", "xor", "exch", "inc", "dec", "min", "max", "nanmin", "nanmax", "cas"
]
MAX_FAULT_VALUES = 72  # Room for an index and a shape of NumPy's highest rank.


class Location(NamedTuple):
    file: str
    line: int
    column: int | None = None
    end_column: int | None = None
    function: str = ""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class Allocation:
    """Memory that a kernel declares. All dynamic shared arrays (`size` None) are one buffer."""

    __slots__ = ("data", "dtype", "is_spill", "name", "shape", "size", "space")

    def __init__(
        self,
        space: Type,
        size: int | None,
        data: bytes = b"",
        name: str = "",
        is_spill: bool = False,
    ) -> None:
        self.space = space
        self.size = size
        self.data = data  # The contents of constant memory.
        self.is_spill = is_spill  # It holds one value of the compiler's, not a user's array.
        self.name = name
        self.shape: tuple[int, ...] = ()  # As it was declared, with its NumPy dtype, for reports.
        self.dtype: Any = None


class Element(NamedTuple):
    """Of a load or a store."""

    array_name: str = ""  # As the source has it, for reports.
    ignores_mask: bool = False  # The cells of the lanes that are off are dead, so may be written.
    is_copy: bool = False  # What it loads is only moved, as padding is, so it may be unwritten.


class Update(NamedTuple):
    """Of an atomic. A `cas` takes the expected value, and then the new one."""

    kind: AtomicKind
    half: str | None = None  # The dtype's name, if the u16 operands are the bits of halves.
    scope: Literal["block"] | None = None  # If no other block, and no other launch, has the cell.


class Scope(Enum):
    """Of a fence."""

    BLOCK = auto()
    DEVICE = auto()
    SYSTEM = auto()


class Hint(Enum):
    IMPLICIT_MASK = auto()  # The source gave no mask, so it means the lanes that have not returned.
    ANY = auto()  # Of a `barrier_count` whose result is only compared with 0.
    ADDED = auto()  # Of a barrier that the source lacks, which only orders the work.
    # Of a barrier around the store to a spilled cell, which a split into regions makes once.
    BETWEEN_THREADS = auto()
    WHOLE_GRID = auto()  # Of a barrier that stands for a `grid_sync`.


class TileCopy(NamedTuple):
    """Of a copy by the Tensor Memory Accelerator."""

    nbytes: int
    swizzle_bytes: int  # Of the descriptor's second tensor map, or 0 if it has none.


class Symbol(NamedTuple):
    """A function of the runtime, which an `extern` calls once for each thread.

    One that `takes_gangs` serves several threads in a call, and gives nothing. It takes a bit for
    each active lane, then for each operand, all i64, its value in lane 0 and its step per lane.
    """

    name: str
    takes_gangs: bool = False


class Mark:
    """Makes an `extern` stand for what a later step settles. No back end ever sees one."""


class Format(NamedTuple):
    """The texts around the operands of a `print`, of which there is one more.

    Integers are decimal, floats as by C's %f, and bools True or False. After a text that ends in
    NUL, which is dropped, a u8 is a byte of text, and 0 is nothing.
    """

    texts: tuple[str, ...]
    codes: tuple[str, ...] = ()  # C's own conversion for each number, with `ll` for 64 bits.


class Reported(NamedTuple):
    """Stands for one of the values that a failed check reports."""

    position: int


class Fault:
    """What the host raises when a `check` fails.

    Our own faults have a `message`, a `str.format` template over the reported values. A user's
    `raise` has `args` for the exception instead.
    """

    __slots__ = ("args", "error", "loc", "message", "number", "remedy", "types")

    def __init__(
        self,
        error: type[BaseException],
        message: str,
        loc: Location | None,
        remedy: str = "",
        args: tuple[Any, ...] | None = None,
    ) -> None:
        self.error = error
        self.message = message
        self.loc = loc
        self.remedy = remedy
        self.args = args
        self.types: tuple[Type, ...] = ()  # Of the reported values.
        self.number = -1  # The position in `Kernel.faults`.
