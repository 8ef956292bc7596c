"""From Clang's LLVM module to our IR.

`llvm/` has LLVM inline a function's callees and put it in SSA form, and reads the result.
`memory/` finds what each pointer may point into. `functions.py` then translates each function that
remains, with `control.py` for its branches, `instructions.py`, and `builtins/` for the library.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.frontend.cxx.translation.call_graph import CallGraph
from lanewise.frontend.cxx.translation.frame import Kernel
from lanewise.frontend.cxx.translation.functions import Body, Functions
from lanewise.frontend.cxx.translation.integers import factors
from lanewise.frontend.cxx.translation.llvm import nodes as llvm
from lanewise.frontend.cxx.translation.llvm.debug_info import DebugInfo
from lanewise.frontend.cxx.translation.llvm.module import Module
from lanewise.frontend.cxx.translation.llvm.parser import quoted, unescaped
from lanewise.frontend.cxx.translation.llvm.preparation import ENTRY, prepare
from lanewise.frontend.cxx.translation.memory import pointers
from lanewise.frontend.cxx.translation.memory.objects import (
    STACK_BYTES,
    Extent,
    Kind,
    MemoryObject,
    Objects,
    Symbols,
)
from lanewise.frontend.cxx.translation.memory.targets import PointsTo, Targets
from lanewise.frontend.cxx.translation.scalars import Address, held
from lanewise.frontend.python.roots import new_program
from lanewise.ir.depth import room_to_recurse
from lanewise.language.functions import Options


class Pointer(NamedTuple):
    """`offset` bytes into memory of `size` bytes. Without a size, accesses are not checked."""

    base: ir.Value
    offset: ir.Value
    size: ir.Value | None
    name: str
    readonly: bool = False


Scalar = ir.Value | Pointer | None  # None is a null pointer.
# A struct by value is its leaves with their offsets, or a pointer to its bytes.
Argument = Scalar | Sequence[tuple[int, Scalar]]
Variables = Callable[[ir.Builder, str], Pointer]


class Program:
    """A module, as LLVM's text."""

    def __init__(self, text: str) -> None:
        self._module = Module(text)
        self._symbols = Symbols(self._module)

    def initial_bytes(self, symbol: str) -> bytes:
        """Of a `__device__` or `__constant__` variable."""
        return self._symbols.initial_bytes(quoted(symbol))

    def call(
        self,
        b: ir.Builder,
        symbol: str,
        arguments: Sequence[Argument],
        options: Options,
        variable: Variables,
    ) -> ir.Value | None:
        """Emits a call of a kernel or a device function, and gives its result if that is a number.

        `variable` is asked for each `__device__` and `__constant__` variable that it reaches.
        """
        entry = _Entry(self._module, quoted(symbol), arguments)
        with room_to_recurse():
            module = prepare(self._module, entry.text)
            debug, function = DebugInfo(module.text), module.function(ENTRY)
            objects = Objects(self._symbols, module, debug)
            given: dict[MemoryObject, Pointer] = {}
            addresses = {
                param: _address(b, leaf, objects, given)
                for param, leaf in zip(function.params, entry.leaves, strict=True)
                if not isinstance(leaf, ir.Value)
            }
            targets = {param: _targets(address) for param, address in addresses.items()}
            points_to = PointsTo(CallGraph(module), objects, targets)
            functions = Functions(Kernel(points_to, debug, options, new_program()))
            extents = _extents(b, functions.needs(function), given, variable)
            passed = [
                [held(leaf, param.type) if isinstance(leaf, ir.Value) else addresses[param]]
                for param, leaf in zip(function.params, entry.leaves, strict=True)
            ]
            results = functions.call(Body(functions, None, b, extents), function, passed)
        return results[0] if results else None


class _Entry:
    """A function in LLVM's text that takes only scalars, and calls the user's."""

    def __init__(self, module: Module, symbol: str, arguments: Sequence[Argument]) -> None:
        if symbol not in module.definitions:
            raise CompileError(f"the C++ source does not define `{symbol}`")
        self.leaves: list[Scalar] = []
        self._lines: list[str] = []
        callee = module.signature(symbol)
        if len(arguments) != len(callee.params):
            counts = f"{len(callee.params)} arguments, not {len(arguments)}"
            raise CompileError(f"`{symbol}` takes {counts}")
        passed = [self._pass(symbol, *pair) for pair in zip(callee.params, arguments, strict=True)]
        call = f"call {callee.result} @{symbol}({', '.join(passed)})"
        result = callee.result if callee.result.kind in ("int", "float", "double") else llvm.VOID
        if result is llvm.VOID:
            self._lines += call, "ret void"
        else:
            self._lines += f"%result = {call}", f"ret {result} %result"
        params = ", ".join(f"{_spelt(leaf)} %leaf{n}" for n, leaf in enumerate(self.leaves))
        body = "".join(f"  {line}\n" for line in self._lines)
        self.text = f"define {result} @{ENTRY}({params}) {{\nstart:\n{body}}}"

    def _leaf(self, leaf: Scalar) -> str:
        self.leaves.append(leaf)
        return f"{_spelt(leaf)} %leaf{len(self.leaves) - 1}"

    def _emit(self, instruction: str) -> str:
        self._lines.append(f"%step{len(self._lines)} = {instruction}")
        return f"ptr %step{len(self._lines) - 1}"

    def _pass(self, symbol: str, param: llvm.Value, argument: Argument) -> str:
        if argument is None or isinstance(argument, (ir.Value, Pointer)):
            spelt = _spelt(argument)
            if param.type is llvm.POINTER and spelt == "i64":
                return self._emit(f"inttoptr {self._leaf(argument)} to ptr")
            if spelt != str(param.type):
                name = param.name.lstrip("%")
                raise CompileError(f"`{name}` of `{symbol}` is {param.type} in C++, not {spelt}")
            passed = self._leaf(argument)
        else:
            size = (param.literal or param.type).size
            passed = self._emit(f"alloca [{size} x i8], align 16")
            for offset, leaf in argument:
                place = self._emit(f"getelementptr i8, {passed}, i64 {offset}")
                self._lines.append(f"store {self._leaf(leaf)}, {place}, align 1")
            if not param.literal:
                loaded = self._emit(f"load {param.type}, {passed}")
                return loaded.replace("ptr", str(param.type), 1)
        copy = (
            f"ptr byval([{param.literal.size} x i8]) align {param.align}" if param.literal else ""
        )
        return passed.replace("ptr", copy, 1) if copy else passed


def _spelt(leaf: Scalar) -> str:
    if not isinstance(leaf, ir.Value):
        return "ptr"
    return {ir.F32: "float", ir.F64: "double"}.get(leaf.type, f"i{leaf.type.bits}")


def _address(
    b: ir.Builder, pointer: Pointer | None, objects: Objects, given: dict[MemoryObject, Pointer]
) -> Address:
    if pointer is None:
        return pointers.NULL
    target = objects.new(Kind.ARGUMENT, pointer.name, pointer.base.type)
    target.is_readonly |= pointer.readonly
    given[target] = pointer
    return pointers.advanced(b, pointers.start_of(target), *factors(pointer.offset))


def _targets(address: Address) -> Targets:
    return Targets(address.objects, address.unit) | Targets(unit=address.displacement)


def _extents(
    b: ir.Builder,
    needed: Sequence[MemoryObject],
    given: dict[MemoryObject, Pointer],
    variable: Variables,
) -> dict[MemoryObject, Extent]:
    extents: dict[MemoryObject, Extent] = {}
    stack, loc = ir.Allocation(ir.LOCAL, STACK_BYTES, name="the stack"), b.loc
    for target in needed:
        if target.kind is Kind.VARIABLE:
            given[target] = variable(b, unescaped(target.symbol).decode(errors="surrogateescape"))
            target.is_readonly = given[target].readonly
        if pointer := given.get(target):
            extents[target] = Extent(
                pointer.base, *factors(pointer.size) if pointer.size else (None, 1)
            )
            if pointer.base.type is ir.LOCAL:
                _keep_callers_layout(b, target, pointer.base)
            continue
        memory = target.memory
        if target.kind is Kind.STACKED:
            memory = stack
            b.emit("reinterpret_local")
        b.loc = target.loc or loc
        (base,) = b.emit("allocate", (), (memory.space,), memory)
        if memory.size is None:
            extents[target] = Extent(base, b.emit("dynamic_shared_size", (), (ir.I64,))[0])
        else:
            extents[target] = Extent(base, ir.const(ir.I64, memory.size))
        b.loc = loc
    return extents


def _keep_callers_layout(b: ir.Builder, target: MemoryObject, base: ir.Value) -> None:
    """A Python kernel's local array is interleaved by its own items."""
    allocation = ir.made_by(base, "allocate")
    dtype = allocation.memory.dtype if allocation else None
    if dtype is not None and dtype.kind in "biuf" and target.granule % dtype.itemsize == 0:
        target.granule = dtype.itemsize
    else:
        b.emit("reinterpret_local")
