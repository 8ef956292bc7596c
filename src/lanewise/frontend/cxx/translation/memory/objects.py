"""The pieces of memory that pointers point into, and the numbers that stand for their addresses.

Only global memory has real addresses on every device. A pointer into anything else, once it is
stored or cast to an integer, is a stand-in that holds the object's number and the offset.
"""

from __future__ import annotations

from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from lanewise import ir
from lanewise.frontend.cxx.translation.llvm import constants
from lanewise.frontend.cxx.translation.llvm import nodes as llvm
from lanewise.frontend.cxx.translation.llvm.debug_info import DebugInfo
from lanewise.frontend.cxx.translation.llvm.module import Module

MAX_OBJECTS = 2**20  # No real address is below this, so the two cannot be confused.
FIRST_STAND_IN, STAND_IN_BITS = 2**62, 40
STACK_BYTES = 32 * 1024  # For the arrays of all the recursive calls that a thread is in.
FRAME_BITS = 24  # An offset into such an array also has its place on the stack, above these bits.
_DTYPES = {"float": "f4", "double": "f8", "half": "f2"}


class Kind(Enum):
    NOTHING = auto()  # What a null pointer points to.
    UNKNOWN = auto()  # Global memory that is none of the launch's arrays.
    FUNCTION = auto()
    ARGUMENT = auto()
    VARIABLE = auto()  # `__device__` or `__constant__`.
    DECLARED = auto()  # Shared, local or constant memory of the kernel's own.
    STACKED = auto()  # An array of a recursive function.


class MemoryObject:
    def __init__(self, kind: Kind, number: int, name: str, space: ir.Type = ir.GLOBAL) -> None:
        self.kind, self.number, self.name, self.space = kind, number, name, space
        self.symbol = ""
        self.memory = ir.Allocation(space, 0)
        self.loc: ir.Location | None = None  # Of its declaration.
        self.is_readonly = space is ir.CONSTANT
        self.ignores_stores = False  # Nothing reads it, or it has its only value from the start.
        # Lanes' copies of local memory are interleaved by items, so all accesses take this size.
        self.granule = 8

    def __hash__(self) -> int:
        """So that sets of them have the same order in every run."""
        return self.number

    @property
    def has_memory(self) -> bool:
        return self.kind not in (Kind.NOTHING, Kind.UNKNOWN, Kind.FUNCTION)

    @property
    def has_real_address(self) -> bool:
        return self.has_memory and self.space in (ir.GLOBAL, ir.GENERIC)


NOTHING = MemoryObject(Kind.NOTHING, 0, "nothing")
UNKNOWN = MemoryObject(Kind.UNKNOWN, MAX_OBJECTS, "")


class Extent(NamedTuple):
    """Where a function finds an object. Without a `length`, its size is not known."""

    base: ir.Value
    length: ir.Value | None
    itemsize: int = 1


def stand_in(number: int) -> int:
    return FIRST_STAND_IN + (number << STAND_IN_BITS)


class Symbols:
    """Numbers that all the kernels of a module agree on, and the memory that they share."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.numbers = {s: n for n, s in enumerate((*module.variables, *module.definitions), 1)}
        self.allocations: dict[str, ir.Allocation] = {}

    def address_of(self, symbol: str) -> int:
        """What is declared and never defined is at address 0."""
        return stand_in(self.numbers[symbol]) if symbol in self.numbers else 0

    def initial_bytes(self, symbol: str) -> bytes:
        variable = self.module.variable(symbol)
        initial = variable.initial or llvm.Value("zero", variable.type)
        return constants.in_memory(initial, self.address_of)


class Objects:
    """Those of one kernel."""

    def __init__(self, symbols: Symbols, module: Module, debug: DebugInfo) -> None:
        self.symbols, self._module, self._debug = symbols, module, debug
        self.all: list[MemoryObject] = []
        self._by_symbol: dict[str, MemoryObject] = {}
        self.locals: dict[llvm.Value, MemoryObject] = {}

    def new(self, kind: Kind, name: str, space: ir.Type, symbol: str = "") -> MemoryObject:
        numbers = self.symbols.numbers
        made = MemoryObject(
            kind, numbers.get(symbol, len(numbers) + len(self.all) + 1), name, space
        )
        made.symbol = symbol
        self.all.append(made)
        return made

    def of_symbol(self, symbol: str) -> MemoryObject:
        if symbol not in self._by_symbol:
            if symbol in self._module.variables:
                self._by_symbol[symbol] = self._variable(self._module.variable(symbol))
            elif symbol in self.symbols.numbers:
                self._by_symbol[symbol] = self.new(Kind.FUNCTION, symbol, ir.GLOBAL, symbol)
        return self._by_symbol.get(symbol, NOTHING)

    def _variable(self, variable: llvm.Variable) -> MemoryObject:
        name, loc = self._debug.variable(variable.record)
        symbol, is_shared = variable.symbol, variable.space == llvm.Variable.SHARED
        name = name or ("a string" if symbol.startswith(".str") else symbol)
        if not variable.initial:
            dynamic = (each for each in self.all if each.memory.size is None)
            if not is_shared or (earlier := next(dynamic, None)):
                return earlier if is_shared and earlier else NOTHING
        if not is_shared and not variable.is_constant:
            return self.new(Kind.VARIABLE, name, ir.GLOBAL, symbol)
        made = self.new(Kind.DECLARED, name, ir.SHARED if is_shared else ir.CONSTANT, symbol)
        if symbol not in self.symbols.allocations:
            memory = self.symbols.allocations[symbol] = _allocation(made, variable.type)
            memory.size = memory.size if variable.initial else None
            memory.data = b"" if is_shared else self.symbols.initial_bytes(symbol)
        made.memory, made.loc = self.symbols.allocations[symbol], loc
        return made

    def declare_local(self, alloca: llvm.Value, record: str, is_stacked: bool) -> None:
        name, loc = self._debug.variable(record)
        kind = Kind.STACKED if is_stacked else Kind.DECLARED
        made = self.locals[alloca] = self.new(kind, name or "a temporary", ir.LOCAL)
        made.memory, made.loc = _allocation(made, alloca.literal), loc


def _allocation(owner: MemoryObject, type: llvm.Type) -> ir.Allocation:
    memory = ir.Allocation(owner.space, type.size, name=owner.name)
    while type.kind == "array":
        memory.shape += (type.count,)
        type = type.members[0]
    if type.bits:
        memory.dtype = np.dtype(
            _DTYPES.get(type.kind, f"i{type.size}" if type.size <= 8 else "V16")
        )
    elif type.size:
        memory.dtype = np.dtype(f"V{type.size}")
    return memory
