"""What the parts of an adjoint share while it is built: its parameters, memory and stack."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import Enum, auto
from typing import NamedTuple

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.gradients.adjoint.keeping import NOTHING, Draft, Kept
from lanewise.gradients.analysis.activity import Flows, Memory
from lanewise.gradients.analysis.neighbours import Stencil
from lanewise.gradients.analysis.stability import stability
from lanewise.ir.walk import walk
from lanewise.passes.analysis.flow import copies, reachable


class Copy(Enum):
    """Which of a window's memories is meant."""

    BEFORE = auto()  # Its contents before the launch. They are only read.
    SCRATCH = auto()  # A copy of those, which the forward sweep writes.
    AFTER = auto()  # Its contents after the launch. They also tell who has won an atomic maximum.
    MIRROR = auto()  # A copy that the tape made earlier, for a probe to compare it with.
    SHADOW = auto()  # Its gradient.


class Spread(Enum):
    """Of the threads' counts of turns in a loop, as far as a launch's numbers tell."""

    NONE = auto()
    ONE = auto()  # As when a stride loop's length is no multiple of its step.
    ANY = auto()


class Overflow(Exception):
    """A loop has had more turns than its stack has room for. It has the loop's number, and a
    count of turns that the loop is known to reach."""


class Request(NamedTuple):
    """All that an adjoint's code depends on, besides the kernel and its windows."""

    block: tuple[int, ...]
    capacities: tuple[int, ...]  # For each loop, the turns that the stack has room for.
    spreads: tuple[Spread, ...]
    varied: frozenset[int] = frozenset()  # The windows that depend on an input before the launch.
    useful: frozenset[int] = frozenset()  # Those on which an output depends after it.
    stencils: tuple[Stencil, ...] = ()
    tiles: frozenset[ir.Allocation] = frozenset()  # Shared arrays with one writer for each cell.
    # Small ones that each thread reads many times over, with a bound on their bytes.
    hot_windows: tuple[tuple[int, int], ...] = ()
    shared_bytes: int = 0  # Of dynamic shared memory, or more.
    is_cpu: bool = False
    is_careful: bool = False  # A zero gradient then stays zero, even times infinity or NaN.


def loops_of(kernel: ir.Function) -> list[ir.Loop]:
    return [s for s in walk(kernel.body) if isinstance(s, ir.Loop)]


def _from_data(kernel: ir.Function) -> set[ir.Value]:
    """The values that depend on what is in memory."""
    onward: defaultdict[ir.Value, list[ir.Value]] = defaultdict(list)
    loaded: list[ir.Value] = []
    for s in walk(kernel.body):
        for copy, source in copies(s):
            onward[source].append(copy)
        if isinstance(s, ir.Op):
            loaded += s.results if s.name == "load" else ()
            for arg in s.args:
                onward[arg] += s.results
    return reachable(loaded, onward.__getitem__)


class Workspace:
    def __init__(self, flows: Flows, request: Request, kept: Kept = NOTHING) -> None:
        self.flows, self.request, self.kept, self.draft = flows, request, kept, Draft()
        self.activity = flows.activity(request.varied, request.useful)
        self.capacities = dict(zip(loops_of(flows.kernel), request.capacities, strict=True))
        self.spreads = dict(zip(self.capacities, request.spreads, strict=True))
        self.from_data = _from_data(flows.kernel)
        self.b = ir.Builder([])
        self.fleeting, self.final, self.restored = stability(flows, request.tiles)
        self.pointers: dict[tuple[Copy, int], ir.Parameter] = {}
        self.numbers: dict[object, ir.Parameter] = {}
        self.additions: dict[ir.Op, ir.Value] = {}  # By the load, the result of its atomic add.
        self.shadows: dict[ir.Allocation, ir.Allocation] = {}
        self.slots: dict[object, ir.Allocation] = {}
        self.slot_loops: dict[ir.Allocation, Sequence[ir.Loop]] = {}
        # An operation that has no use of its own is kept if one of these values or arrays is.
        self.serves: dict[ir.Op, Collection[object]] = {}
        self.refused: defaultdict[object, list[CompileError]] = defaultdict(list)  # If it is kept.
        self._places = {loop: n for n, loop in enumerate(self.capacities)}

    def pointer(self, copy: Copy, memory: Memory) -> ir.Value:
        if isinstance(memory, int):
            new = ir.Parameter(ir.GLOBAL, ir.Role.POINTER)
            return self.pointers.setdefault((copy, memory), new)
        return self.declare(self.shadows[memory] if copy is Copy.SHADOW else memory)

    def number(self, key: object) -> ir.Value:
        """One that each launch gives. `launches/patterns.py` has them all."""
        return self.numbers.setdefault(key, ir.Parameter(ir.I64, ir.Role.SCALAR))

    def most_turns(self, loop: ir.Loop) -> ir.Value:
        return self.number(("turns", loop))

    def declare(self, memory: ir.Allocation) -> ir.Value:
        return self.b.emit("allocate", (), (memory.space,), memory)[0]

    def place(
        self, copy: Copy, memory: Memory, pointer: ir.Value, offset: ir.Value
    ) -> tuple[ir.Value, ir.Value]:
        """Where a copy has the cell at this offset from one of the kernel's pointers."""
        if isinstance(memory, int) and not self.flows.windows[memory].is_whole:
            known = self.number(("shift", memory, self.flows.kernel.params.index(pointer)))
            grain = self.flows.windows[memory].grain
            offset = self.b.op("add", offset, self.b.op("mul", known, grain))
        return self.pointer(copy, memory), offset

    def cell(self, copy: Copy, access: ir.Op, offset: ir.Value) -> tuple[ir.Value, ir.Value]:
        return self.place(copy, self.flows.memory(access), access.args[0], offset)

    def load(self, cell: Sequence[ir.Value], type: ir.Type) -> ir.Value:
        stored = ir.U8 if type is ir.BOOL else type  # Memory holds a bool as a byte.
        return self.b.cast(self.b.emit("load", cell, (stored,), ir.Element())[0], type)

    def store(self, cell: Sequence[ir.Value], value: ir.Value) -> None:
        stored = self.b.cast(value, ir.U8) if value.type is ir.BOOL else value
        self.b.emit("store", (*cell, stored), (), ir.Element())

    @contextmanager
    def counting(self, first: ir.Value, stop: ir.Value, step: int = 1) -> Iterator[ir.Value]:
        b, end, loop = self.b, ir.Block(), ir.Loop([first], self.b.loc)
        with b.inside(end), b.inside(loop):
            b.leave(end, when=b.op("le", stop, loop.params[0]))
            yield loop.params[0]
            loop.nexts = (b.op("add", loop.params[0], step),)

    def emit_for(
        self,
        served: Collection[object],
        name: str,
        args: Sequence[ir.Value] = (),
        types: Sequence[ir.Type] = (),
        attr: ir.Attribute = None,
    ) -> tuple[ir.Value, ...]:
        op = ir.Op(name, args, types, attr, self.b.loc)
        self.b.body.append(op)
        self.serves[op] = served
        return op.results

    def push(
        self,
        key: object,
        value: ir.Value,
        turns: Mapping[ir.Loop, ir.Value],
        counts: Mapping[ir.Loop, ir.Value],
    ) -> None:
        """Keeps a value for these turns of its loops. `counts` has those that are known ahead."""
        slot = self._slot(key, value.type, turns)
        for loop, turn in turns.items():
            fault = ir.Fault(Overflow, "", None, args=(self._places[loop], ir.Reported(0)))
            fault.types = (ir.I64,)
            has_room = self.b.op("lt", turn, self.capacities[loop])
            self.emit_for([slot], "check", (has_room, counts.get(loop, turn)), (), fault)
        self.store(self._slot_cell(slot, value.type, turns), value)

    def pop(self, key: object, type: ir.Type, turns: Mapping[ir.Loop, ir.Value]) -> ir.Value:
        return self.load(self._slot_cell(self._slot(key, type, turns), type, turns), type)

    def _slot(self, key: object, type: ir.Type, loops: Collection[ir.Loop]) -> ir.Allocation:
        if key not in self.slots:
            cells = math.prod(self.capacities[loop] for loop in loops)
            slot = self.slots[key] = ir.Allocation(ir.LOCAL, cells * type.size)
            self.slot_loops[slot] = list(loops)
        return self.slots[key]

    def _slot_cell(
        self, slot: ir.Allocation, type: ir.Type, turns: Mapping[ir.Loop, ir.Value]
    ) -> tuple[ir.Value, ir.Value]:
        b = self.b
        index: ir.Value = ir.const(ir.I64, 0)
        for loop, turn in turns.items():
            index = b.op("add", b.op("mul", index, self.capacities[loop]), turn)
        return self.declare(slot), b.op("mul", index, type.size)
