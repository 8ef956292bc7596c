"""A whole kernel, and the things that its operations refer to."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

from lanewise.ir.nodes import Function, Location
from lanewise.ir.types import Type
from lanewise.ir.walk import functions, operations

Role = Literal["pointer", "extent", "stride", "last stride", "scalar"]
MAX_FAULT_VALUES = 72  # Room for an index and a shape of NumPy's highest rank.


class Allocation:
    """Memory that a kernel declares. All dynamic shared arrays (`size` None) are one buffer."""

    __slots__ = ("data", "dtype", "name", "shape", "size", "space")

    def __init__(self, space: Type, size: int | None, data: bytes = b"", name: str = "") -> None:
        self.space = space
        self.size = size
        self.data = data  # The contents of constant memory.
        self.name = name
        self.shape: tuple[int, ...] = ()  # As it was declared, with its NumPy dtype, for reports.
        self.dtype: Any = None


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


class Kernel(NamedTuple):
    """What the front end hands to a back end."""

    function: Function
    roles: tuple[Role, ...]
    faults: tuple[Fault, ...]
    fastmath: bool

    def declared_bytes(self, space: Type) -> int:
        ops = (op for function in functions(self.function) for op in operations(function.body))
        memories = {op.attr for op in ops if op.name == "allocate" and op.attr.space is space}
        return sum(memory.size or 0 for memory in memories)
