"""Which arguments and declared arrays each pointer can point into, and how they are used."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from lanewise import ir
from lanewise.ir.ops import ACCESSES
from lanewise.ir.walk import all_operations, functions, walk


def access_size(op: ir.Op) -> int:
    return (op.args[2] if op.name == "store" else op.results[0]).type.size


def written_pointers(root: ir.Function) -> list[ir.Value]:
    ops = all_operations(root)
    return [op.args[0] for op in ops if op.name in ("store", "atomic")]


class Provenance:
    """Objects are numbered from 1: pointer parameters, then declared arrays. 0 is all else."""

    def __init__(self, kernel: ir.Function) -> None:
        ops = list(all_operations(kernel))
        allocations = [
            op for op in ops if op.name == "allocate" and op.memory.space is not ir.CONSTANT
        ]
        positions = [n for n, param in enumerate(kernel.params) if param.type.is_pointer]
        memories = dict.fromkeys(op.memory for op in allocations)
        self.parameters = dict(enumerate(positions, 1))  # The position of each among the words.
        self.declared: dict[ir.Allocation, int] = {
            memory: n for n, memory in enumerate(memories, 1 + len(positions))
        }
        self.count = 1 + len(positions) + len(memories)
        self.dynamic = {n for memory, n in self.declared.items() if memory.size is None}
        self.names = {op.name for op in ops}

        self.targets: defaultdict[ir.Value, set[int]] = defaultdict(set)
        for number, position in self.parameters.items():
            self.targets[kernel.params[position]].add(number)
        for op in allocations:
            self.targets[op.results[0]].add(self.declared[op.memory])
        self._spread(kernel)

        self.sizes: defaultdict[int, set[int]] = defaultdict(set)  # Of the accesses to each.
        self.written: set[int] = set()
        for op in ops:
            for number in self.targets[op.args[0]] if op.name in ACCESSES else ():
                self.sizes[number].add(access_size(op))
                if op.name != "load":
                    self.written.add(number)

    def arrays_of(self, pointers: Iterable[ir.Value]) -> set[int]:
        """Dynamic shared arrays are all one memory, and a pointer made of an address may be any."""
        found: set[int] = set()
        for pointer in pointers:
            is_known = self.targets[pointer] or pointer.type is ir.CONSTANT
            found |= self.targets[pointer] if is_known else {0, *self.parameters}
        return found if found.isdisjoint(self.dynamic) else found | self.dynamic

    def _spread(self, kernel: ir.Function) -> None:
        onward = defaultdict(list)
        for source, target in _copies(kernel):
            if source.type.is_pointer and target.type.is_pointer:
                onward[source].append(target)
        pending = list(self.targets)
        while pending:
            source = pending.pop()
            for target in onward[source]:
                if not self.targets[source] <= self.targets[target]:
                    self.targets[target] |= self.targets[source]
                    pending.append(target)


def _copies(kernel: ir.Function) -> Iterator[tuple[ir.Value, ir.Value]]:
    for s in (s for function in functions(kernel) for s in walk(function.body)):
        if isinstance(s, ir.Break):
            yield from zip(s.args, s.target.results, strict=True)
        elif isinstance(s, ir.Loop):
            yield from zip(s.args + s.nexts, s.params * 2, strict=True)
        elif isinstance(s, ir.Op) and s.name == "call":
            yield from zip(s.args + s.callee.results, s.callee.params + s.results, strict=True)
        elif isinstance(s, ir.Op) and s.name in ("select", "cast"):
            yield from ((arg, s.results[0]) for arg in s.args)
