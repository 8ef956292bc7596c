"""Which arguments and declared arrays each pointer can point into, and how they are used.

What a function returns is summed up in terms of its own parameters, so a helper that is called on
an input and on an output does not mix the two up.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property

from lanewise import ir
from lanewise.ir.ops import ACCESSES
from lanewise.ir.walk import all_operations, functions, walk
from lanewise.passes.analysis.flow import copies, reachable

_CASTS = ("cast", "bitcast")
_Sources = Mapping[ir.Value, Iterable[ir.Value]]  # What each pointer may be a copy of.


def accessed_type(op: ir.Op) -> ir.Type:
    return (op.args[2] if op.name == "store" else op.results[0]).type


def access_size(op: ir.Op) -> int:
    return accessed_type(op).size


def written_pointers(root: ir.Function) -> list[ir.Value]:
    return [op.args[0] for op in all_operations(root) if op.name in ("store", "atomic")]


class Provenance:
    """Objects are numbered from 1: pointer parameters, then declared arrays. 0 is all else."""

    def __init__(self, kernel: ir.Function) -> None:
        statements = [s for function in functions(kernel) for s in walk(function.body)]
        self._ops = [s for s in statements if isinstance(s, ir.Op)]
        declaring = (op for op in self._ops if op.name == "allocate")
        allocations = [op for op in declaring if op.memory.space is not ir.CONSTANT]
        positions = [n for n, param in enumerate(kernel.params) if param.type.is_pointer]
        memories = dict.fromkeys(op.memory for op in allocations)
        self.parameters = dict(enumerate(positions, 1))  # The position of each among the words.
        self.declared = {memory: n for n, memory in enumerate(memories, 1 + len(positions))}
        self.count = 1 + len(positions) + len(memories)
        self.dynamic = {n for memory, n in self.declared.items() if memory.size is None}
        self.names = {op.name for op in self._ops}

        self._numbers = {kernel.params[at]: n for n, at in self.parameters.items()}
        self._numbers |= {op.results[0]: self.declared[op.memory] for op in allocations}
        self._sources = _sources(statements)
        self._targets: dict[ir.Value, frozenset[int]] = {}

    def targets(self, pointer: ir.Value) -> frozenset[int]:
        """The objects that it is known to come from."""
        if pointer not in self._targets:
            origins = _traced(pointer, self._sources) & self._numbers.keys()
            self._targets[pointer] = frozenset(self._numbers[origin] for origin in origins)
        return self._targets[pointer]

    def arrays_of(self, pointers: Iterable[ir.Value]) -> set[int]:
        """Dynamic shared arrays are all one memory, and a pointer made of an address may be any."""
        found: set[int] = set()
        for pointer in pointers:
            is_known = self.targets(pointer) or pointer.type is ir.CONSTANT
            found |= self.targets(pointer) if is_known else {0, *self.parameters}
        return found if found.isdisjoint(self.dynamic) else found | self.dynamic

    @cached_property
    def sizes(self) -> defaultdict[int, set[int]]:
        """Of the accesses to each object."""
        sizes = defaultdict(set)
        for op in self._ops:
            for number in self.targets(op.args[0]) if op.name in ACCESSES else ():
                sizes[number].add(access_size(op))
        return sizes

    @cached_property
    def written(self) -> set[int]:
        """The objects of stores and atomics."""
        return self._reaching(op for op in self._ops if op.name in ("store", "atomic"))

    def written_parameters(self) -> frozenset[int]:
        """The positions of the parameters through which the kernel may change memory."""
        writers = [op for op in self._ops if _may_write(op)]
        casts = [op for op in self._ops if op.name in _CASTS]
        if any(op.results[0].type.is_pointer and not op.args[0].type.is_pointer for op in casts):
            # A pointer is made of a number, which may be any address that was taken.
            writers += [op for op in casts if not op.results[0].type.is_pointer]
        return self._positions(self._reaching(writers))

    def used_parameters(self) -> frozenset[int]:
        """The positions of the pointers that the kernel does more with than to hand them on."""
        users = (op for op in self._ops if op.name not in ("select", "call"))
        return self._positions(self._reaching(users))

    def _reaching(self, ops: Iterable[ir.Op]) -> set[int]:
        """The objects that may be among the operands."""
        pointers = (arg for op in ops for arg in op.args if arg.type.is_pointer)
        return {number for pointer in pointers for number in self.targets(pointer)}

    def _positions(self, objects: set[int]) -> frozenset[int]:
        return frozenset(at for number, at in self.parameters.items() if number in objects)


def _may_write(op: ir.Op) -> bool:
    if op.name == "atomic":  # An `or` with 0 is how an atomic load is spelt.
        return op.update.kind != "or" or op.args[2] is not ir.const(op.args[2].type, 0)
    return op.name in ("store", "extern")


def _sources(statements: Sequence[ir.Statement]) -> _Sources:
    sources: defaultdict[ir.Value, set[ir.Value]] = defaultdict(set)

    def add(pairs: Iterable[tuple[ir.Value, ir.Value]]) -> bool:
        pointers = [pair for pair in pairs if pair[0].type.is_pointer and pair[1].type.is_pointer]
        new = [(copy, source) for copy, source in pointers if source not in sources[copy]]
        for copy, source in new:
            sources[copy].add(source)
        return bool(new)

    add(pair for s in statements for pair in _copies(s))
    calls = [s for s in statements if isinstance(s, ir.Op) and s.name == "call"]
    while add(pair for call in calls for pair in _returned(call, sources)):
        pass  # Each round follows one more level of calls.
    # These come last, or a result would be traced back through every call of its function.
    add(pair for call in calls for pair in zip(call.callee.params, call.args, strict=True))
    return sources


def _copies(s: ir.Statement) -> Iterable[tuple[ir.Value, ir.Value]]:
    if isinstance(s, ir.Op) and s.name in ("select", *_CASTS):
        return ((s.results[0], arg) for arg in s.args)
    return copies(s)


def _returned(call: ir.Op, sources: _Sources) -> Iterator[tuple[ir.Value, ir.Value]]:
    """Each result, with each argument or declared array that it may be."""
    given = dict(zip(call.callee.params, call.args, strict=True))
    for result, returned in zip(call.results, call.callee.results, strict=True):
        for origin in _traced(returned, sources):
            if origin in given or ir.made_by(origin, "allocate"):
                yield result, given.get(origin, origin)


def _traced(pointer: ir.Value, sources: _Sources) -> set[ir.Value]:
    """The pointer, and all that it may be a copy of."""
    return reachable([pointer], lambda value: sources.get(value, ()))
