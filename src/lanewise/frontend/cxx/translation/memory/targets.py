"""Which objects each pointer may point into, and what its offset is a multiple of.

Pointers are followed exactly through registers and calls. One that comes from memory or from a
number may be into any array of the launch, or any object whose address was stored or cast.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from lanewise import ir
from lanewise.frontend.cxx.translation.call_graph import CallGraph
from lanewise.frontend.cxx.translation.llvm import constants
from lanewise.frontend.cxx.translation.llvm import nodes as llvm
from lanewise.frontend.cxx.translation.memory.objects import (
    FRAME_BITS,
    NOTHING,
    UNKNOWN,
    Kind,
    MemoryObject,
    Objects,
)

COPIES = ("llvm.memcpy", "llvm.memmove")
FILLS = "llvm.memset"
_ACCESSES = ("load", "store", "atomicrmw", "cmpxchg")
_OFFSETS = ("number", "mul", "shl", "zext", "sext")  # What these give is no address.
_TO_NUMBER = ("ptrtoint", "ptrtoaddr")


class Targets(NamedTuple):
    objects: frozenset[MemoryObject] = frozenset()
    unit: int = 0  # 0 if the offset is always 0.

    def __or__(self, other: Targets) -> Targets:
        return Targets(self.objects | other.objects, math.gcd(self.unit, other.unit))


def alignment(unit: int, stated: int) -> int:
    """The power of two, at most 8, that divides an address."""
    return max(math.gcd(unit, 8), min(stated, 8))


class PointsTo:
    def __init__(
        self, calls: CallGraph, objects: Objects, given: dict[llvm.Value, Targets]
    ) -> None:
        self.calls, self.objects = calls, objects
        self._found = {(param, 0): targets for param, targets in given.items()}
        self._results: dict[tuple[llvm.Function, int], Targets] = {}
        self._escaped = {NOTHING, UNKNOWN}
        self.used: defaultdict[llvm.Function, set[MemoryObject]] = defaultdict(set)
        if calls.has_indirect_calls:
            self._escaped.update(map(objects.of_symbol, calls.pointed_at))
        for function in calls.functions:
            for each in function.instructions:
                if each.opcode == "alloca":
                    record = function.declarations.get(each, "")
                    objects.declare_local(each, record, function in calls.recursive)
        self._changed = True
        while self._changed:
            known = len(objects.all), len(self._escaped)
            self._changed = False
            for function in reversed(calls.functions):
                for instruction in function.instructions:
                    self._visit(function, instruction)
            self._follow_initial_values()
            self._changed |= known != (len(objects.all), len(self._escaped))
        self._plan_locals()

    @property
    def from_memory(self) -> Targets:
        real = (each for each in self.objects.all if each.has_real_address)
        return Targets(frozenset(self._escaped.union(real)), 1)

    def of(self, value: llvm.Value, leaf: int = 0) -> Targets:
        if value.name:
            return self._found.get((value, leaf), Targets())
        if not value.type.bits:
            return self.of(constants.leaves(value)[leaf])
        if value.opcode == "asm":
            return Targets()
        if value.opcode == "symbol":
            return Targets(frozenset({self.objects.of_symbol(value.literal)}))
        return Targets(frozenset({NOTHING})) if value.opcode == "zero" else self._made(value, 0)

    def of_result(self, function: llvm.Function, leaf: int) -> Targets:
        return self._results.get((function, leaf), Targets())

    def _made(self, value: llvm.Value, leaf: int) -> Targets:
        opcode, operands = value.opcode, value.operands
        if opcode == "alloca":
            local = self.objects.locals[value]
            return Targets(frozenset({local}), (local.kind is Kind.STACKED) << FRAME_BITS)
        if opcode == "getelementptr":
            offset, strides = value.literal
            return self.of(operands[0]) | Targets(unit=math.gcd(offset, *strides))
        if opcode == "inttoptr" and (origin := _origin(operands[0])):
            return self.of(origin) | Targets(unit=1)
        if opcode == "extractvalue":
            return self.of(operands[0], value.literal.start + leaf)
        if opcode == "insertvalue":
            position = leaf - value.literal.start
            is_new = position >= 0 and leaf < value.literal.stop
            return self.of(operands[1], position) if is_new else self.of(operands[0], leaf)
        if opcode in ("phi", "select", "freeze", "addrspacecast", "bitcast"):
            sources = [self.of(operand, leaf) for operand in operands[opcode == "select" :]]
        elif opcode == "call" and value.callee.startswith("llvm."):
            sources = [self.of(each) | Targets(unit=1) for each in operands[1:2]]
        elif opcode == "call" and (callees := self.calls.targets(value)):
            sources = [self.of_result(callee, leaf) for callee in callees]
        else:
            return self.from_memory
        found = Targets()
        for source in sources:
            found |= source
        return found

    def _add(self, value: llvm.Value, leaf: int, targets: Targets) -> None:
        before = self.of(value, leaf)
        self._found[value, leaf] = after = before | targets
        self._changed |= after != before

    def _visit(self, function: llvm.Function, instruction: llvm.Value) -> None:
        opcode, operands, used = instruction.opcode, instruction.operands, self.used[function]
        for leaf in _pointers(instruction):
            self._add(instruction, leaf, self._made(instruction, leaf))
            used |= self.of(instruction, leaf).objects
        for position, operand in enumerate(operands):
            if position == 0 and instruction.callee:
                continue
            for leaf in _pointers(operand):
                targets = self.of(operand, leaf)
                used |= targets.objects
                if opcode in _TO_NUMBER or (opcode in _ACCESSES and position):
                    self._escaped |= targets.objects
                elif opcode == "ret":
                    before = self.of_result(function, leaf)
                    self._results[function, leaf] = before | targets
                    self._changed |= before != before | targets
            if not operand.name and operand.operands:
                named = set(map(self.objects.of_symbol, constants.symbols(operand)))
                used |= named
                if operand.type.kind == "int":
                    self._escaped |= named
        for callee in self.calls.targets(instruction) if opcode == "call" else ():
            for param, argument in zip(callee.params, operands[1:], strict=False):
                for leaf in _pointers(param):
                    self._add(param, leaf, self.of(argument, leaf))

    def _follow_initial_values(self) -> None:
        module = self.calls.module
        for symbol in [each.symbol for each in self.objects.all]:
            if "@" in module.variables.get(symbol, "") and (
                given := module.variable(symbol).initial
            ):
                self._escaped.update(map(self.objects.of_symbol, constants.symbols(given)))

    def _plan_locals(self) -> None:
        """Gives each local array its granule, and finds those that need no memory of their own."""
        writes: defaultdict[MemoryObject, list[llvm.Value]] = defaultdict(list)
        read: set[MemoryObject] = set()
        copied_from: defaultdict[MemoryObject, set[MemoryObject]] = defaultdict(set)
        for function in self.calls.functions:
            for each in function.instructions:
                for pointer, size, is_read, is_written in self._accesses(each):
                    for target in self.of(pointer).objects:
                        if target.space is ir.LOCAL:
                            target.granule = math.gcd(target.granule, size)
                        writes[target] += [each] * is_written
                        if is_read and each.callee.startswith(COPIES):
                            for copy in self.of(each.operands[1]).objects:
                                copied_from[copy].add(target)
                        elif is_read:
                            read.add(target)
        own = set(self.objects.locals.values())
        pending = [*read, *(copied_from.keys() - own)]
        while pending:
            sources = copied_from[pending.pop()] - read
            read |= sources
            pending += sources
        for alloca, local in self.objects.locals.items():
            local.ignores_stores = local not in read
            if len(writes[local]) == 1 and local.kind is Kind.DECLARED:
                self._share_initial_value(alloca, local, writes[local][0])

    def _share_initial_value(
        self, alloca: llvm.Value, local: MemoryObject, write: llvm.Value
    ) -> None:
        """A local table that only its initialiser writes is a constant."""
        if not write.callee.startswith(COPIES):
            return
        _, destination, source, length, *_ = write.operands
        if destination is alloca and source.opcode == "symbol":
            table = self.objects.of_symbol(source.literal)
            if (
                table.space is ir.CONSTANT
                and length.literal == local.memory.size == table.memory.size
            ):
                local.space, local.memory, local.granule = ir.CONSTANT, table.memory, 8
                local.ignores_stores = True

    def _accesses(self, each: llvm.Value) -> Iterator[tuple[llvm.Value, int, bool, bool]]:
        """Each pointer, what the size of its pieces is a multiple of, and whether it is read and
        written."""
        if each.opcode in _ACCESSES:
            pointer = each.operands[0]
            type = each.type if each.opcode == "load" else each.operands[1].type
            size = alignment(self.of(pointer).unit, each.align)
            for offset, leaf in type.leaves:
                size = math.gcd(size, offset, leaf.stored_size)
            yield pointer, size, each.opcode != "store", each.opcode != "load"
        elif each.callee.startswith((*COPIES, FILLS)):
            yield each.operands[1], self.piece_size(each), False, True
            if not each.callee.startswith(FILLS):
                yield each.operands[2], self.piece_size(each), True, False
        elif each.callee and not (self.calls.targets(each) or each.callee.startswith("llvm.")):
            for operand in each.operands[1:]:
                if operand.type is llvm.POINTER:
                    yield operand, 1, True, True

    def piece_size(self, call: llvm.Value) -> int:
        """The most that a copy or a fill can move at a time."""
        pointers = call.operands[1 : 2 if call.callee.startswith(FILLS) else 3]
        pairs = zip(pointers, call.literal, strict=False)
        alignments = (alignment(self.of(pointer).unit, stated) for pointer, stated in pairs)
        return math.gcd(_known_factor(call.operands[3]), *alignments)


def _known_factor(number: llvm.Value) -> int:
    if number.opcode == "mul":
        return math.prod(map(_known_factor, number.operands))
    return int(number.literal) if number.opcode == "number" else 1


def _pointers(value: llvm.Value) -> list[int]:
    """The positions of its leaves that are pointers."""
    if value.type.bits:
        return [0] * (value.type is llvm.POINTER)
    return [n for n, (_, leaf) in enumerate(value.type.leaves) if leaf is llvm.POINTER]


def _origin(number: llvm.Value, depth: int = 8) -> llvm.Value | None:
    """The one pointer that an address was computed from, as when it is rounded up."""
    if number.opcode in _TO_NUMBER:
        return number.operands[0]
    if number.opcode in ("add", "sub", "and", "or") and depth:
        first, second = (_origin(operand, depth - 1) for operand in number.operands)
        has_offset = any(operand.opcode in _OFFSETS for operand in number.operands)
        if has_offset and not (second and (first or number.opcode == "sub")):
            return first or second
    return None
