"""From instructions to basic blocks, each knowing what is live and what is nested in it."""

from __future__ import annotations

from collections import Counter
from functools import lru_cache
from types import CodeType

from lanewise.errors import CompileError
from lanewise.frontend.nesting import Nested, TwoEntries, nest
from lanewise.frontend.python.bytecode import Instruction, decode
from lanewise.ir import Location
from lanewise.ir.walk import postorder


class Node(Nested):
    def __init__(self, instructions: list[Instruction]) -> None:
        super().__init__()
        self.instructions = instructions
        self.live: set[str] = set()  # Variables that are read before they are written.
        self.assigned: set[str] = set()  # The variables that its loop writes.


@lru_cache(maxsize=1024)
def _flow_graph(code: CodeType, file: str, skip_asserts: bool) -> Node:
    entry = Instruction("nop", None, (first := decode(code)).loc)
    entry.successors = [first]
    _drop_jumps(entry)
    if skip_asserts:
        _skip_asserts(entry)
    _merge_copies(entry)
    try:
        nodes = nest(_basic_blocks(entry))
    except TwoEntries as loop:
        raise CompileError("this loop has two entries", loop.header.instructions[0].loc) from None
    for header in nodes:
        header.assigned = {i.arg for n in header.loop for i in n.instructions if i.name == "store"}
    _find_live_variables(nodes)
    return nodes[0]


def flow_graph(code: CodeType, skip_asserts: bool) -> Node:
    # Code objects from different files can compare equal.
    return _flow_graph(code, code.co_filename, skip_asserts)


def _instructions(entry: Instruction) -> list[Instruction]:
    return postorder(entry, lambda instruction: instruction.successors)


def _drop_jumps(entry: Instruction) -> None:
    def destination(instruction: Instruction) -> Instruction:
        seen = set()  # An empty endless loop is all jumps.
        while instruction.name == "nop" and instruction not in seen:
            seen.add(instruction)
            (instruction,) = instruction.successors
        return instruction

    for instruction in _instructions(entry):
        instruction.successors = [destination(s) for s in instruction.successors]


def _skip_asserts(entry: Instruction) -> None:
    """Makes each assert's test pass. `assert False` has none, so it stays a `raise`."""

    def failure(instruction: Instruction) -> Location | None:
        if instruction.name == "pop":
            (instruction,) = instruction.successors
        return instruction.loc if instruction.name == "assertion" else None

    def start(loc: Location) -> tuple[int, int]:
        return loc.line, loc.column or 0

    branches = [i for i in _instructions(entry) if i.name == "branch"]
    # The test of an `if` or a loop can lead straight to `assert False`, but it starts earlier.
    tested = {
        place
        for branch in branches
        for place in map(failure, branch.successors)
        if place and start(branch.loc) >= start(place)
    }
    for branch in branches:
        passing = [s for s in branch.successors if failure(s) not in tested]
        if len(passing) == 1:
            branch.name, branch.successors = "pop", passing


def _merge_copies(entry: Instruction) -> None:
    """Undoes CPython's copying of loop tests and short tails, which would clone barriers."""
    merged = True
    while merged:
        instructions = _instructions(entry)
        first: dict[object, Instruction] = {}
        twins: dict[Instruction, Instruction] = {}
        for i in instructions:
            # CPython fuses neighbouring loads and stores, and their columns with them.
            place = i.loc.line if i.name in ("load", "store", "branch") else i.loc
            arg = (type(i.arg), repr(i.arg)) if i.name == "const" else i.arg
            successors = [twins.get(s, s) for s in i.successors]
            twin = first.setdefault((i.name, arg, place, *successors), i)
            if twin is not i and i is not entry:
                twins[i] = twin
        for i in instructions:
            i.successors = [twins.get(s, s) for s in i.successors]
        merged = bool(twins)


def _basic_blocks(entry: Instruction) -> Node:
    """Links them all, and gives the first."""
    instructions = _instructions(entry)
    arrivals = Counter(s for i in instructions for s in i.successors)
    leaders = {entry} | {s for s, count in arrivals.items() if count > 1}
    leaders |= {s for i in instructions if i.name == "branch" for s in i.successors}
    nodes = {}
    for leader in leaders:
        run = [leader]
        while len(after := run[-1].successors) == 1 and after[0] not in leaders:
            run.append(after[0])
        nodes[leader] = Node(run)
    for node in nodes.values():
        node.successors = [nodes[s] for s in node.instructions[-1].successors]
    return nodes[entry]


def _find_live_variables(nodes: list[Node]) -> None:
    changed = True
    while changed:
        changed = False
        for node in reversed(nodes):
            live = {name for successor in node.successors for name in successor.live}
            for instruction in reversed(node.instructions):
                if instruction.name == "load":
                    live.add(instruction.arg)
                elif instruction.name in ("store", "delete"):
                    live.discard(instruction.arg)
            changed |= live != node.live
            node.live = live
