"""Which values and arrays a gradient flows through.

One is active if it is varied, which is to depend on an input, and useful, which is to reach an
output. A float's bits are followed through integers too, so that such a path is refused and not
taken for a constant.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence, Set
from typing import NamedTuple

from lanewise import ir
from lanewise.gradients.analysis.windows import Port, Window
from lanewise.ir.ops import ACCESSES
from lanewise.ir.walk import walk
from lanewise.passes.analysis.flow import copies, reachable
from lanewise.passes.analysis.provenance import accessed_type

Memory = int | ir.Allocation  # The number of a window, or a declared array.

EXTREMES = ("min", "max", "nanmin", "nanmax")
_STEPWISE = frozenset({"floor", "ceil", "trunc", "rint", "floordiv", "cuda_match"})
_FRACTION_BITS = {32: 23, 64: 52}


class Contents(NamedTuple):
    memory: Memory
    is_float: bool


class Flows:
    """Of a prepared kernel, for one arrangement of its windows."""

    def __init__(self, kernel: ir.Function, windows: Sequence[Window]) -> None:
        self.kernel, self.windows = kernel, windows
        self.written = frozenset(n for n, window in enumerate(windows) if window.is_written)
        self.with_floats = [n for n, window in enumerate(windows) if window.holds_floats]
        self._numbers = {port: n for n, window in enumerate(windows) for port in window.ports}
        self._positions = {param: n for n, param in enumerate(kernel.params)}
        self._dynamic: ir.Allocation | None = None
        self._onward: defaultdict[object, list[object]] = defaultdict(list)
        self._back: defaultdict[object, list[object]] = defaultdict(list)
        self.accesses: defaultdict[Memory, list[ir.Op]] = defaultdict(list)
        for s in walk(kernel.body):
            self._link((source, copy) for copy, source in copies(s))
            if isinstance(s, ir.Op) and s.name in ACCESSES:
                self.accesses[self.memory(s)].append(s)
                self._link(self._of_access(s))
            elif isinstance(s, ir.Op):
                self._link(self._of_operation(s))
        # The windows that each one's contents may reach, itself among them.
        self.reached = [
            frozenset(self._windows_in(reachable(self._contents(n), self._onward.__getitem__)))
            for n in range(len(windows))
        ]

    def memory(self, access: ir.Op) -> Memory:
        return self.memory_at(access.args[0], access.name != "load")

    def memory_at(self, pointer: ir.Value, is_write: bool) -> Memory:
        if pointer.op is None:
            return self._numbers[Port(self._positions[pointer], is_write)]
        if pointer.op.memory.size is None:
            self._dynamic = self._dynamic or pointer.op.memory
            return self._dynamic
        return pointer.op.memory

    def has_winners(self, memory: Memory) -> bool:
        """Whether it takes atomic minima or maxima of floats."""
        atomics = (op for op in self.accesses.get(memory, ()) if op.name == "atomic")
        return any(op.update.kind in EXTREMES and op.args[2].type.is_float for op in atomics)

    def _link(self, edges: Iterable[tuple[object, object]]) -> None:
        for source, target in edges:
            self._onward[source].append(target)
            self._back[target].append(source)

    def _of_access(self, op: ir.Op) -> Iterable[tuple[object, object]]:
        memory, is_float = self.memory(op), accessed_type(op).is_float
        if op.name != "load":
            yield op.args[-1], Contents(memory, is_float)
        # Records and dynamic shared memory hold integers beside floats, and not in their place.
        is_mixed = self.windows[memory].has_fields if isinstance(memory, int) else not memory.size
        for result in (each for each in op.results if each.type is not ir.BOOL):
            yield Contents(memory, False), result
            if is_float or not is_mixed:
                yield Contents(memory, True), result

    def _of_operation(self, op: ir.Op) -> Iterable[tuple[object, object]]:
        results = [result for result in op.results if result.type is not ir.BOOL]
        if op.name == "extern":
            pointers = [arg for arg in op.args if arg.type.is_pointer]
            read = [self._contents(self.memory_at(pointer, False)) for pointer in pointers]
            sources = [*op.args, *(each for contents in read for each in contents)]
            targets: list[object] = [*results]
            if getattr(op.attr, "has_effects", True):
                targets += (Contents(self.memory_at(pointer, True), True) for pointer in pointers)
            return [*((source, op) for source in sources), *((op, each) for each in targets)]
        return [(arg, result) for arg in _carriers(op) for result in results]

    def _contents(self, memory: Memory) -> list[object]:
        has_fields = isinstance(memory, int) and self.windows[memory].has_fields
        return [Contents(memory, True), *[Contents(memory, False)] * (not has_fields)]

    @staticmethod
    def _windows_in(nodes: Set[object]) -> Iterable[int]:
        return (n.memory for n in nodes if isinstance(n, Contents) and isinstance(n.memory, int))

    def activity(self, varied: Iterable[int], useful: Iterable[int]) -> Activity:
        """Given the windows that are varied before the launch, and useful after it."""
        inputs = (each for n in varied for each in self._contents(n))
        outputs: list[object] = [Contents(n, kind) for n in useful for kind in (False, True)]
        onward = reachable(inputs, self._onward.__getitem__)
        back = reachable(outputs, self._back.__getitem__)
        active = onward & back
        shadowed = {node.memory for node in active if isinstance(node, Contents)}
        return Activity(active, shadowed)


class Activity(NamedTuple):
    active: Set[object]  # Values, and the calls that are not looked into.
    shadowed: Set[Memory]  # Those that have a gradient beside them.


def _carriers(op: ir.Op) -> Sequence[ir.Value]:
    """The operands that hand a gradient on."""
    if op.name in _STEPWISE:
        return ()
    if op.name == "cast" and op.args[0].type.is_float and not op.results[0].type.is_float:
        return ()
    if op.name == "shr" and isinstance(count := op.args[1], ir.Const):
        # What is left of a float is its sign and its exponent, which change only in steps.
        return () if count.value >= _FRACTION_BITS.get(count.type.bits, 64) else op.args[:1]
    return {"copysign": op.args[:1], "shuffle": op.args[1:2]}.get(op.name, op.args)
