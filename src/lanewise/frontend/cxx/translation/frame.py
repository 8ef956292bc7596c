"""One function while it is translated: its builder, its values, and the memory that it sees."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.frontend.cxx.translation import integers
from lanewise.frontend.cxx.translation.counters import counts_signed
from lanewise.frontend.cxx.translation.llvm import constants
from lanewise.frontend.cxx.translation.llvm import nodes as llvm
from lanewise.frontend.cxx.translation.llvm.debug_info import DebugInfo
from lanewise.frontend.cxx.translation.llvm.parser import unescaped
from lanewise.frontend.cxx.translation.memory import pointers
from lanewise.frontend.cxx.translation.memory.accesses import Memory
from lanewise.frontend.cxx.translation.memory.targets import PointsTo
from lanewise.frontend.cxx.translation.scalars import (
    FLOATS,
    Address,
    Exact,
    Integer,
    Scalar,
    address,
    container,
    held,
    integer,
    plain,
)
from lanewise.frontend.python.context import FunctionContext
from lanewise.frontend.python.program import Program
from lanewise.language.context import Context
from lanewise.language.functions import JitFunction, Options

_LIBRARY = JitFunction(lambda: None)  # The caller of all library functions.


class Kernel(NamedTuple):
    """What all the functions of one translation share."""

    points_to: PointsTo
    debug: DebugInfo
    options: Options
    library: Program  # The Python functions that built-ins are made of.


class Frame(ABC):
    def __init__(self, kernel: Kernel, b: ir.Builder, extents: pointers.Extents) -> None:
        self.kernel, self.b, self.extents = kernel, b, extents
        self.points_to = kernel.points_to
        self.memory = Memory(b, extents, kernel.options)
        self.values: dict[llvm.Value, list[Scalar]] = {}
        self._line = ""

    @abstractmethod
    def compute(self, instruction: llvm.Value) -> list[Scalar]: ...

    def move_to(self, instruction: llvm.Value) -> None:
        if loc := self.kernel.debug.location(instruction.line):
            self.b.loc, self._line = loc, instruction.line

    @property
    def library(self) -> Context:
        """For the built-ins that Python kernels have too."""
        kernel = self.kernel
        ctx = FunctionContext(kernel.library, _LIBRARY, kernel.options, self.b.body, self.b.loc)
        ctx.b = self.b
        return ctx

    def refusal(self, reason: str) -> CompileError:
        return CompileError(reason, *self.kernel.debug.chain(self._line))

    def undefined(self, symbol: str) -> CompileError:
        return self.refusal(f"`{_as_written(symbol)}` is declared, but no definition was given")

    def all(self, value: llvm.Value) -> list[Scalar]:
        """A scalar for each leaf of its type."""
        if value.name:
            return self.values[value] if value in self.values else self.zeros(value.type)
        if value.opcode in ("number", "zero", "aggregate", "bytes"):
            return [self._constant(leaf) for leaf in constants.leaves(value)]
        if value.opcode == "symbol":
            module = self.points_to.calls.module
            if value.literal in module.variables and module.variable(value.literal).is_undefined:
                raise self.undefined(value.literal)
            return [pointers.start_of(self.points_to.objects.of_symbol(value.literal))]
        return self.compute(value)

    def one(self, value: llvm.Value) -> Scalar:
        (scalar,) = self.all(value)
        return scalar

    def integer(self, value: llvm.Value) -> Integer:
        return integer(self.one(value))

    def address(self, value: llvm.Value) -> Address:
        return address(self.one(value))

    def zeros(self, type: llvm.Type) -> list[Scalar]:
        return self.all(llvm.Value("zero", type))

    def _constant(self, leaf: llvm.Value) -> Scalar:
        type, number = leaf.type, leaf.literal or 0
        if leaf.opcode not in ("number", "zero"):
            return self.one(leaf)
        if type is llvm.POINTER:
            return pointers.NULL
        if type.kind != "int":
            return self.from_bits(ir.const(ir.UNSIGNED[self.word_type(type).bits], number), type)
        return (
            ir.const(ir.BOOL, number & 1)
            if type.bits == 1
            else integers.constant(number, type.bits)
        )

    def word_type(self, leaf: llvm.Type) -> ir.Type:
        """The IR's type for a number in memory, or in a call."""
        if leaf.kind in FLOATS:
            return FLOATS[leaf.kind]
        if leaf.bits > 64:
            raise self.refusal("floats of 128 bits are not supported in kernels")
        return ir.BOOL if leaf.bits == 1 else container(leaf.bits)

    def word(self, scalar: Scalar, is_signed: bool = True) -> ir.Value:
        """The scalar as a value of its own size. A pointer is its address."""
        if isinstance(scalar, Address):
            return pointers.to_number(self.b, self.extents, scalar)
        return integers.narrow(self.b, scalar, is_signed) if isinstance(scalar, Integer) else scalar

    def from_word(self, word: ir.Value, leaf: llvm.Type) -> Scalar:
        if leaf is llvm.POINTER:
            number = self.b.cast(word, ir.I64)
            return pointers.from_number(self.b, self.extents, number, self.points_to.from_memory)
        return held(self.b.cast(word, ir.BOOL) if leaf.bits == 1 else word, leaf)

    def bits(self, scalar: Scalar) -> ir.Value:
        """As an unsigned integer."""
        word = self.word(scalar, is_signed=False)
        unsigned = ir.UNSIGNED[max(word.type.bits, 8)]
        if word.type.is_float:
            return self.b.op("bitcast", word, type=unsigned)
        return self.b.cast(word, unsigned)

    def from_bits(self, bits: ir.Value, leaf: llvm.Type) -> Scalar:
        type = self.word_type(leaf)
        if type.is_float:
            return self.b.op("bitcast", self.b.cast(bits, ir.UNSIGNED[type.bits]), type=type)
        if type is ir.BOOL:
            return integers.lowest_bit(self.b, Integer(bits, bits.type.bits))
        return self.from_word(self.b.cast(bits, type), leaf)

    def settled(self, variable: llvm.Value, scalars: list[Scalar] | None) -> list[Scalar]:
        """In the form that every value of the variable can take."""
        found: list[Scalar] = []
        for leaf, scalar in enumerate(self.zeros(variable.type) if scalars is None else scalars):
            if isinstance(scalar, Address):
                scalar = pointers.in_form(self.b, scalar, self.points_to.of(variable, leaf))
            elif isinstance(scalar, Integer):
                scalar = Integer(integers.wide(self.b, scalar), scalar.bits, scalar.exact)
            found.append(scalar)
        return found

    def carried(
        self, variable: llvm.Value, scalars: list[Scalar] | None, is_first: bool
    ) -> list[Scalar]:
        """As `settled`, for a variable of a loop. Each iteration must know as much of it."""
        found = self.settled(variable, scalars)
        is_signed = counts_signed(variable) if variable.opcode == "phi" else None
        read = integers.exact if is_first and is_signed is not None else integers.presumed
        if is_signed is None and variable.opcode == "phi" and _is_signed_sum(variable, set()):
            is_signed = True
        for leaf, scalar in enumerate(found):
            if isinstance(scalar, Integer) and is_signed is None:
                found[leaf] = Integer(scalar.raw, scalar.bits)
            elif isinstance(scalar, Integer) and is_signed is not None:
                found[leaf] = integers.presuming(
                    read(self.b, scalar, is_signed), scalar.bits, is_signed
                )
        return found

    def is_among(self, value: llvm.Value, numbers: Sequence[int]) -> ir.Value:
        b, scalars = self.b, self.all(value)
        if value.type.bits == 1:
            truth = plain(scalars[0])
            return b.any(truth if number else b.op("not", truth) for number in numbers)

        def equals(number: int) -> ir.Value:
            wanted = self.all(llvm.Value("number", value.type, literal=number))
            pairs = zip(map(integer, scalars), map(integer, wanted), strict=True)
            return b.all(integers.compare(b, "eq", *pair) for pair in pairs)

        return b.any(map(equals, numbers))

    def choose(self, condition: ir.Value, yes: Integer, no: Integer) -> Integer:
        b = self.b
        exact = yes.exact & no.exact if yes.bits < 64 else Exact.NEVER
        chosen = b.op("select", condition, integers.wide(b, yes), integers.wide(b, no))
        return Integer(chosen, yes.bits, exact)


def _as_written(symbol: str) -> str:
    """The plain name of a C++ function outside any namespace, or else the symbol."""
    symbol = unescaped(symbol).decode(errors="replace")
    mangled = re.match(r"_ZL?(\d+)(.*)", symbol)
    return mangled[2].encode()[: int(mangled[1])].decode(errors="replace") if mangled else symbol


def _is_signed_sum(value: llvm.Value, seen: set[llvm.Value]) -> bool:
    """Whether it comes of arithmetic that may be presumed not to overflow."""
    if value.opcode not in ("phi", "select") or value in seen:
        return "nsw" in value.flags
    seen.add(value)
    return any(_is_signed_sum(operand, seen) for operand in value.operands)
