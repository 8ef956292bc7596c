"""Lets the groups of a block that has forked take turns, each from one barrier to its next.

So a barrier holds every thread until all have come to some barrier, as on the general path. What a
group's control knows lies in cells, which are copied to a frame while another group runs. As long
as there is one group, it goes straight through its barriers. Groups that wait at one barrier and
know the same become one again.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from lanewise import ir, limits
from lanewise.backends.cpu.planning.plan import Plan
from lanewise.backends.cpu.transforms.meeting.grid_barriers import suspends_blocks
from lanewise.backends.cpu.transforms.meeting.resumption import RUNNING, Pieces, Resumer
from lanewise.backends.cpu.transforms.members import GROUP, GROUP_COUNT, RETURNED, renumber
from lanewise.backends.cpu.transforms.spills import fill, spill
from lanewise.ir.walk import contains, operations

_ENDED = ir.const(ir.I32, -1)
_ZERO, _ONE = ir.const(ir.I32, 0), ir.const(ir.I32, 1)
_FIELD_BYTES = 8
_MAX_COMPARED = 32  # Groups, to each one that might join them.
_MAX_IN_REGISTERS = 24  # More cells would not fit, and are slow to compile.
_WORDS = {1: ir.U8, 2: ir.U16, 4: ir.U32, 8: ir.U64}


def take_turns(kernel: ir.Function, plan: Plan) -> ir.Function:
    """For a kernel that has been split."""
    if not contains(kernel.body, {"fork"}):
        return kernel
    most_groups = math.prod(plan.assumptions.block or [limits.MAX_THREADS_PER_BLOCK])
    scheduled = ir.Function(kernel.name, kernel.params)
    pieces = Pieces(kernel.body, {"fork", "meet_groups"}, ir.SHARED)
    _Scheduler(ir.Builder(scheduled.body), pieces, most_groups).build()
    return scheduled


def control_cells(kernel: ir.Function) -> list[ir.Allocation]:
    """The scalars of a kernel that can fork, which may be variables instead of scratch memory.

    Each block stores to many of them, and those stores would queue behind its cache misses.
    """
    declared = dict.fromkeys(op.memory for op in operations(kernel.body) if op.name == "allocate")
    if GROUP not in declared or suspends_blocks(kernel):
        return []
    for op in operations(kernel.body):
        if op.args and (declaration := ir.made_by(op.args[0], "allocate")):
            is_scalar = op.name in ("load", "store") and op.args[1] is ir.const(ir.I64, 0)
            if not is_scalar:
                declared.pop(declaration.memory, None)
    cells = [each for each in declared if each.is_spill and each.space is ir.SHARED]
    return [cell for cell in cells if cell.size in (4, 8)][:_MAX_IN_REGISTERS]


def _cell() -> ir.Allocation:
    return ir.Allocation(ir.SHARED, 4, is_spill=True)


class _Scheduler(Resumer):
    def __init__(self, b: ir.Builder, pieces: Pieces, most_groups: int) -> None:
        super().__init__(b, pieces, _cell())
        self.is_offshoot = _cell()  # The group has just been forked off.
        self.living, self.votes, self.tally = _cell(), _cell(), _cell()
        # The place comes first.
        self.fields = {self.place: ir.I32, self.is_offshoot: ir.I32}
        for value, slot in pieces.slots.items():
            self.fields[slot] = ir.I32 if value.type is ir.BOOL else value.type
        self.successor = len(self.fields)  # The last field has the group's next number.
        self.frame_bytes = _FIELD_BYTES * (len(self.fields) + 1)
        self.frames = ir.Allocation(ir.SHARED, most_groups * self.frame_bytes, is_spill=True)

    def build(self) -> None:
        b = self.b
        for cell in (self.place, self.is_offshoot, self.votes, GROUP):
            spill(b, cell, _ZERO)
        for cell in (self.living, GROUP_COUNT):
            spill(b, cell, _ONE)
        with b.inside(end := ir.Block()), b.inside(ir.Loop(())):
            self.copy(can_start=True, finish=lambda: self.end_group(end))
            is_fork = b.cast(self.read(self.is_offshoot), ir.BOOL)
            self.save(b.op("select", is_fork, self.read(GROUP_COUNT), self.read(GROUP)))
            with b.only_if(is_fork):  # The group that stays goes on at once.
                self.add(GROUP_COUNT, _ONE)
                self.add(self.living, _ONE)
                spill(b, self.is_offshoot, _ZERO)
            with b.only_if(b.op("not", is_fork)):
                self.switch()

    def arrive(self, stop: ir.Op, args: Sequence[ir.Value]) -> None:
        b = self.b
        if stop.name == "fork":
            with b.only_if(args[0]):
                spill(b, self.is_offshoot, _ONE)
                self.suspend(stop)
            return
        self.add(self.votes, args[0])
        with b.only_if(b.op("ne", self.read(self.living), 1)):
            self.suspend(stop)
        self.count_votes()

    def depart(self, stop: ir.Op) -> Sequence[ir.Value]:
        if stop.name == "meet_groups":
            return [self.read(self.tally)]
        is_offshoot = self.b.cast(self.read(self.is_offshoot), ir.BOOL)
        spill(self.b, self.is_offshoot, _ZERO)
        return [is_offshoot]

    def end_group(self, end: ir.Block) -> None:
        b = self.b
        b.leave(end, (), b.op("eq", self.add(self.living, ir.const(ir.I32, -1)), 0))
        spill(b, self.place, _ENDED)
        b.leave(self.suspended)

    def switch(self) -> None:
        """After the last group, all have come to a barrier, and the first may pass it."""
        b = self.b
        with b.inside(found := ir.Block()), b.inside(ir.Loop(())):
            with b.only_if(b.op("eq", self.add(GROUP, _ONE), self.read(GROUP_COUNT))):
                self.merge_groups()
                spill(b, GROUP, _ZERO)
                self.count_votes()
            place = self.get(self.read(GROUP), 0, ir.I32)
            b.leave(found, (), b.op("lt", RUNNING, place))
        group = self.read(GROUP)
        for position, (cell, type) in enumerate(self.fields.items()):
            spill(b, cell, self.get(group, position, type))

    def merge_groups(self) -> None:
        """All are in their frames. Those that go on get new numbers, and equals the same one."""
        b, kept = self.b, self.living
        spill(b, kept, _ZERO)
        with self.each_below(self.read(GROUP_COUNT)) as group, b.inside(settled := ir.Block()):
            self.put(group, self.successor, RETURNED)
            b.leave(settled, (), b.op("eq", self.get(group, 0, ir.I32), _ENDED))
            count = self.read(kept)
            compared = b.op("min", count, _MAX_COMPARED)
            with self.each_below(compared) as other, b.inside(differs := ir.Block()):
                self.compare(group, other, differs)
                self.put(group, self.successor, other)
                b.leave(settled)
            for position, type in enumerate(self.fields.values()):
                self.put(count, position, self.get(group, position, type))
            self.put(group, self.successor, count)
            self.add(kept, _ONE)
            b.leave(settled)
        renumber(b, lambda group: self.get(group, self.successor, ir.I32))
        spill(b, GROUP_COUNT, self.read(kept))

    def compare(self, group: ir.Value, other: ir.Value, differs: ir.Block) -> None:
        """Bit for bit, but for the fields that nothing will read after the group's stop."""
        b, place = self.b, self.get(group, 0, ir.I32)
        b.leave(differs, (), b.op("ne", place, self.get(other, 0, ir.I32)))
        spans = {self.pieces.slots[v]: stops for v, stops in self.pieces.spans_of_stops().items()}
        for position, (cell, type) in enumerate(self.fields.items()):
            if stops := spans.get(cell):
                words = (self.get(each, position, _WORDS[type.size]) for each in (group, other))
                is_needed = b.op("le", stops[0], place), b.op("le", place, stops[-1])
                b.leave(differs, (), b.all([*is_needed, b.op("ne", *words)]))

    @contextmanager
    def each_below(self, count: ir.Value) -> Iterator[ir.Value]:
        b = self.b
        with b.inside(done := ir.Block()), b.inside(loop := ir.Loop([_ZERO])):
            (number,) = loop.params
            b.leave(done, (), b.op("le", count, number))
            yield number
            loop.nexts = (b.op("add", number, _ONE),)

    def save(self, group: ir.Value) -> None:
        for position, (cell, type) in enumerate(self.fields.items()):
            self.put(group, position, fill(self.b, cell, type))

    def get(self, group: ir.Value, position: int, type: ir.Type) -> ir.Value:
        return self.b.emit("load", self.field(group, position), (type,), ir.Element())[0]

    def put(self, group: ir.Value, position: int, value: ir.Value) -> None:
        self.b.emit("store", (*self.field(group, position), value), (), ir.Element())

    def field(self, group: ir.Value, position: int) -> tuple[ir.Value, ir.Value]:
        b = self.b
        (frames,) = b.emit("allocate", (), (ir.SHARED,), self.frames)
        frame = b.op("mul", b.cast(group, ir.I64), self.frame_bytes)
        return frames, b.op("add", frame, position * _FIELD_BYTES)

    def count_votes(self) -> None:
        spill(self.b, self.tally, self.read(self.votes))
        spill(self.b, self.votes, _ZERO)

    def read(self, cell: ir.Allocation) -> ir.Value:
        return fill(self.b, cell, ir.I32)

    def add(self, cell: ir.Allocation, amount: ir.Value) -> ir.Value:
        spill(self.b, cell, total := self.b.op("add", self.read(cell), amount))
        return total
