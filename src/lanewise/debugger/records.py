"""Makes each of the user's functions keep a record of its line and variables, and report events.

A record is a row of 8-byte words in local memory: a `Header`, and then a slot for each variable.
A slot has the number of the type that was last assigned (0 for none yet), and then the parts.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from lanewise import ir
from lanewise.frontend.python.tracing import Assignment, Breakpoint, Entry, Step
from lanewise.ir.walk import all_operations, operations
from lanewise.language.types import Type

WORD = 8
NOBODY = -1
REPORT = ir.Symbol("lw_debugger_report")  # Takes the control words, event, record and thread.

Header = IntEnum("Header", "LAYOUT CALLER LINE", start=0)
# The words by which the session steers the kernel. Each breakpoint has one for its thread.
Control = IntEnum("Control", "IS_ABANDONED FOLLOWED FIRST_BREAKPOINT", start=0)
Event = IntEnum("Event", "LINE RETURN EXIT FAILURE LOOP FIRST_BREAKPOINT", start=0)


class Layout(NamedTuple):
    function: Any  # The user's. A field of type FunctionType would look like a method to mypy.
    slots: dict[str | None, int]  # The word at which each starts. None is the result.
    words: int


class Symbols(NamedTuple):
    """What the numbers in records and events stand for."""

    layouts: list[Layout]
    types: list[Type]
    breakpoints: list[Breakpoint]  # One for each place in the source.


def add_records(kernel: ir.Kernel) -> tuple[ir.Kernel, Symbols]:
    """The kernel takes the control words before its own parameters."""
    marks = (op.attr for op in all_operations(kernel.function))
    places = {mark.loc: mark for mark in marks if isinstance(mark, Breakpoint)}
    symbols = Symbols([], [], list(places.values()))
    abandoned = ir.Fault(RuntimeError, "the debugger has ended the launch", None)
    abandoned.number = len(kernel.faults)

    def rewrite(function: ir.Function) -> ir.Function:
        return _Recorder(symbols, abandoned, function is kernel.function).run(function)

    function = ir.rewrite_all(kernel.function, rewrite)
    return kernel._replace(function=function, faults=(*kernel.faults, abandoned)), symbols


def _layout_of(function: ir.Function) -> Layout | None:
    """None for a function of our library."""
    ops = list(operations(function.body))
    entry = next((op.attr for op in ops if isinstance(op.attr, Entry)), None)
    if not entry:
        return None
    sizes: dict[str | None, int] = {}
    for op in ops:
        if isinstance(op.attr, Assignment):
            sizes[op.attr.name] = max(sizes.get(op.attr.name, 0), 1 + len(op.args))
    slots, words = {}, len(Header)
    for name, size in sizes.items():
        slots[name], words = words, words + size
    return Layout(entry.function, slots, words)


def _number(value: int) -> ir.Value:
    return ir.const(ir.I64, value)


class _Recorder(ir.Rewriter):
    def __init__(self, symbols: Symbols, abandoned: ir.Fault, is_kernel: bool) -> None:
        super().__init__()
        self.symbols, self.abandoned = symbols, abandoned
        self.can_stop = bool(symbols.breakpoints)
        self.control_words: ir.Value = ir.Parameter(ir.GLOBAL, ir.Role.POINTER)
        self.params: tuple[ir.Value, ...] = (self.control_words,)
        # That of the innermost function of the user's: the caller's, until this one has its own.
        self.record_address = _number(0)
        if not is_kernel:
            self.params = ir.Value(ir.GLOBAL), ir.Value(ir.I64)
            self.control_words, self.record_address = self.params

    def run(self, function: ir.Function) -> ir.Function:
        if layout := _layout_of(function):
            self.start_record(layout)
        copy = super().run(function)
        copy.params, copy.may_fuse = (*self.params, *function.params), function.may_fuse
        return copy

    def start_record(self, layout: Layout) -> None:
        self.slots = layout.slots
        self.memory = ir.Allocation(ir.LOCAL, WORD * layout.words, name="record")
        self.write(Header.LAYOUT, _number(len(self.symbols.layouts)))
        self.write(Header.CALLER, self.record_address)
        self.write(Header.LINE, _number(layout.function.__code__.co_firstlineno))
        for slot in layout.slots.values():
            self.write(slot, _number(0))
        self.symbols.layouts.append(layout)
        self.record_address = self.b.cast(self.record(), ir.I64)

    def op(self, op: ir.Op) -> None:
        args = self.mapped(op.args)
        if isinstance(op.attr, Step):
            self.step(op.attr, *args)
        elif isinstance(op.attr, Assignment):
            self.assign(op.attr, args)
        elif isinstance(op.attr, Breakpoint):
            self.stop(op.attr)
        elif op.name == "call":
            args = [self.control_words, self.record_address, *args]
            types = [result.type for result in op.results]
            self.bind(op.results, self.b.emit("call", args, types, op.attr))
        elif not isinstance(op.attr, Entry):
            if op.name == "check":
                with self.b.only_if(self.b.op("not", args[0])):
                    self.report(Event.FAILURE)
            elif op.name == "exit":
                self.report_if_followed(Event.EXIT)
            super().op(op)

    def loop(self, loop: ir.Loop) -> None:
        """Ctrl-C must end even a loop that stays on one line."""
        super().loop(loop)
        copy = self.b.body[-1]
        assert isinstance(copy, ir.Loop)
        if self.can_stop:
            test: list[ir.Statement] = []
            with self.b.into(test), self.b.only_if(self.is_abandoned()):
                self.report_and_obey(Event.LOOP)
            copy.body[:0] = test

    def step(self, step: Step, holds: ir.Value) -> None:
        if lines := [line for line in step.lines[1:] if line > 0]:
            with self.b.only_if(holds):
                for line in lines:
                    self.write(Header.LINE, _number(line))
                    self.report_if_followed(Event.LINE)

    def assign(self, assignment: Assignment, parts: Sequence[ir.Value]) -> None:
        self.symbols.types.append(assignment.type)
        words = _number(len(self.symbols.types)), *parts
        for position, word in enumerate(words, self.slots[assignment.name]):
            self.write(position, self.b.cast(word, ir.U8) if word.type is ir.BOOL else word)
        if assignment.name is None:
            self.report_if_followed(Event.RETURN)

    def stop(self, mark: Breakpoint) -> None:
        b, number = self.b, [each.loc for each in self.symbols.breakpoints].index(mark.loc)
        owner = self.read_control(Control.FIRST_BREAKPOINT + number)
        with b.only_if(b.any(b.op("eq", owner, who) for who in (NOBODY, self.thread()))):
            self.report_and_obey(Event.FIRST_BREAKPOINT + number)

    def report_if_followed(self, event: Event) -> None:
        if self.can_stop:
            is_followed = self.b.op("eq", self.read_control(Control.FOLLOWED), self.thread())
            with self.b.only_if(self.b.op("or", is_followed, self.is_abandoned())):
                self.report_and_obey(event)

    def report_and_obey(self, event: int) -> None:
        may_go_on = self.b.op("ne", self.report(event), 0)
        self.b.emit("check", (may_go_on,), (), self.abandoned)

    def report(self, event: int) -> ir.Value:
        args = self.control_words, _number(event), self.record_address, self.thread()
        return self.b.emit("extern", args, (ir.I64,), REPORT)[0]

    def is_abandoned(self) -> ir.Value:
        return self.b.op("ne", self.read_control(Control.IS_ABANDONED), 0)

    def thread(self) -> ir.Value:
        """Its rank in the whole grid, where x counts fastest."""
        b, rank = self.b, _number(0)
        for axis in (2, 1, 0):
            extent = b.op("mul", b.coordinate("grid_dim", axis), b.coordinate("block_dim", axis))
            rank = b.op("add", b.op("mul", rank, extent), b.coordinate("global_idx", axis))
        return rank

    def read_control(self, position: int) -> ir.Value:
        where = self.control_words, _number(WORD * position)
        return self.b.emit("load", where, (ir.I64,), ir.Element())[0]

    def record(self) -> ir.Value:
        return self.b.emit("allocate", (), (ir.LOCAL,), self.memory)[0]

    def write(self, position: int, word: ir.Value) -> None:
        self.b.emit("store", (self.record(), _number(WORD * position), word), (), ir.Element())
