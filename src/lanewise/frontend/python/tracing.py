"""Marks that tell a tool which lines a thread runs, and what its variables hold.

Each marks an `extern` operation in one of the user's functions. They are emitted only inside
`traced`, and whoever asks for them takes them out again before a back end sees the IR.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from types import FunctionType
from typing import TYPE_CHECKING, Any, NamedTuple

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.frontend.python.bytecode import Instruction, decode
from lanewise.language.context import Context
from lanewise.language.launch_time import LEEWAY
from lanewise.language.registry import overload
from lanewise.language.types import Type
from lanewise.language.values import Value

if TYPE_CHECKING:
    from lanewise.language.functions import JitFunction


@dataclass(frozen=True, eq=False)
class Entry(ir.Mark):
    """The first operation of a function."""

    function: FunctionType


@dataclass(frozen=True, eq=False)
class Step(ir.Mark):
    """If the operand holds, the thread goes from the first of the lines through the others.

    The outside of the function is its first line, negated.
    """

    file: str
    lines: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Assignment(ir.Mark):
    """The operands are the value's parts, with pointers as addresses. None names the result."""

    name: str | None
    type: Type


@dataclass(frozen=True, eq=False)
class Breakpoint(ir.Mark):
    """A call of `breakpoint` with these arguments."""

    loc: ir.Location | None
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class Wanted(NamedTuple):
    steps_in: Callable[[str], bool] = lambda file: False
    variables: bool = False  # Also entries and breakpoints.


WANTED: ContextVar[Wanted | None] = ContextVar("lanewise_tracing", default=None)


@contextmanager
def traced(wanted: Wanted) -> Iterator[None]:
    token = WANTED.set(wanted)
    try:
        yield
    finally:
        WANTED.reset(token)


@overload(breakpoint)
def _breakpoint(ctx: Context, *args: Value, **kwargs: Value) -> None:
    leeway, wanted = LEEWAY.get(), WANTED.get()
    if leeway is None:
        raise CompileError("`breakpoint()` stops only a kernel that is launched from Python")
    if ctx.options.device_kind != "cpu":
        raise CompileError(
            f"`breakpoint()` stops a kernel only on the CPU, and not on {ctx.options.device_kind}; "
            "remove it, or set LANEWISE_DEVICE=cpu"
        )
    what = "an argument of `breakpoint`"
    given = tuple(arg.known(what) for arg in args)
    named = {name: value.known(what) for name, value in kwargs.items()}
    if wanted and wanted.variables:
        ctx.b.emit("extern", attr=Breakpoint(ctx.user_location, given, named))
    else:
        leeway.missed_breakpoint = ctx.user_location


class Tracer:
    """Emits the marks of one function."""

    def __init__(self, b: ir.Builder, function: FunctionType, has_variables: bool) -> None:
        self._b, self._function, self._has_variables = b, function, has_variables
        self._code = function.__code__
        self._outside = -self._code.co_firstlineno

    def enter(self, arguments: dict[str, Value]) -> None:
        if self._has_variables:
            self._b.emit("extern", attr=Entry(self._function))
        for name, value in arguments.items():
            if name.isidentifier():
                self.assign(name, value)
        self._step(self._outside, decode(self._code), ir.TRUE)

    def assign(self, name: str | None, value: Value) -> None:
        if self._has_variables:
            parts = [self._b.cast(p, ir.I64) if p.type.is_pointer else p for p in value.parts]
            self._b.emit("extern", parts, (), Assignment(name, value.type))

    def go_on(self, done: Instruction) -> None:
        """After an instruction that does not branch."""
        if done.line and done.as_decoded:
            # The test of an `assert` that is skipped still has both its ways.
            way = min(done.as_decoded, key=lambda way: _trail(way)[-1].name == "assertion")
            self._step(done.line, way, ir.TRUE)

    def branch(self, done: Instruction, condition: ir.Value) -> None:
        conditions = condition, self._b.op("not", condition)
        for way, holds in zip(done.as_decoded, conditions, strict=True):
            self._step(done.loc.line, way, holds)

    def leave(self, done: Instruction, outcome: Value) -> None:
        if done.name == "return":
            self.assign(None, outcome)
        if done.line:
            self._emit([done.line, self._outside], ir.TRUE)

    def _step(self, start: int, way: Instruction, holds: ir.Value) -> None:
        lines, trail = [start], _trail(way)
        for instruction in trail:
            if instruction.line and instruction.line != lines[-1]:
                lines.append(instruction.line)
        if trail[-1].name == "return" and not trail[-1].line:
            lines.append(self._outside)
        self._emit(lines, holds)

    def _emit(self, lines: Sequence[int], holds: ir.Value) -> None:
        if len(lines) > 1 and holds is not ir.FALSE:
            self._b.emit("extern", (holds,), (), Step(self._code.co_filename, tuple(lines)))


def tracer_for(b: ir.Builder, source: JitFunction) -> Tracer | None:
    wanted = WANTED.get()
    if wanted and (wanted.steps_in(source.py_func.__code__.co_filename) or wanted.variables):
        return Tracer(b, source.py_func, wanted.variables)
    return None


def _trail(first: Instruction) -> list[Instruction]:
    """Up to the next instruction that is compiled and has a line. `pass` and `break` are not."""
    trail = [first]
    while (trail[-1].name == "nop" or not trail[-1].line) and len(trail[-1].as_decoded) == 1:
        (following,) = trail[-1].as_decoded
        if following in trail:  # An empty endless loop.
            break
        trail.append(following)
    return trail
