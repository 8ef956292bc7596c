"""All that has been worked out for the gradients of one variant of a kernel."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from lanewise import ir
from lanewise.backends.device import Device, Executable, dump
from lanewise.errors import CompileError
from lanewise.gradients.adjoint.kernel import Adjoint, differentiate
from lanewise.gradients.adjoint.workspace import Copy, Request, loops_of
from lanewise.gradients.analysis.activity import Flows
from lanewise.gradients.analysis.windows import Footprints, Window
from lanewise.gradients.preparation import prepare
from lanewise.ir.walk import all_operations, contains, exits
from lanewise.passes.assumptions import Assumptions
from lanewise.runtime.launch.variants import guarded

_GUESSED_TURNS = 32  # Of a loop that has no known bound.
_TRUSTED_TURNS = 256  # A greater bound is not believed, if the loop has other ways out.


class Arrangement(NamedTuple):
    flows: Flows
    # The windows whose contents some adjoint may need.
    needed_before: Sequence[int]
    needed_after: Sequence[int]


def _room_for(turns: int) -> int:
    """A power of two, and one more for the turn that leaves the loop."""
    return (1 << max(turns - 1, 0).bit_length()) + 1


class Program:
    def __init__(self, kernel: ir.Kernel, assumptions: Assumptions) -> None:
        self._kernel, self._assumptions = kernel, assumptions
        self.function = prepare(kernel, assumptions)
        self.footprints = Footprints(self.function)
        self.spans_grid = contains(self.function.body, {"grid_sync"})
        self._loops = {loop: len(exits(loop)) > 1 for loop in loops_of(self.function)}
        self._seen_turns: dict[int, int] = {}  # By the number of each loop that has overflowed.
        self.overflows = 0
        self.needs_care = False  # Since a quick adjoint has made a NaN that a careful one has not.
        self._faults = list(kernel.faults)
        self._arrangements: dict[tuple[Window, ...], Arrangement] = {}
        self._adjoints: dict[tuple[Flows, Request], Adjoint] = {}
        self._executables: dict[object, Executable] = {}

    def arranged(self, windows: tuple[Window, ...]) -> Arrangement:
        if windows not in self._arrangements:
            with guarded(self._kernel):
                flows = Flows(self.function, windows)
                self._arrangements[windows] = Arrangement(flows, *self._needed(flows))
        return self._arrangements[windows]

    def _needed(self, flows: Flows) -> tuple[list[int], list[int]]:
        """A launch does not know which gradients will be asked for, so this supposes all."""
        windows, every = flows.windows, frozenset(range(len(flows.windows)))
        floats = frozenset(flows.with_floats)
        block = self._assumptions.block
        assert block
        with suppress(CompileError):  # One with fewer inputs may yet be possible.
            request = Request(floats, every, self.capacities({}), block, 0, False)
            memories = differentiate(flows, request).memories
            before = {n for copy, n in memories if copy in (Copy.BEFORE, Copy.SCRATCH)}
            return sorted(before), [n for copy, n in memories if copy is Copy.AFTER]
        return [n for n in every if windows[n].is_read], [n for n in every if flows.has_winners(n)]

    def capacities(self, most_turns: Mapping[ir.Loop, int]) -> tuple[int, ...]:
        found = []
        for number, (loop, may_end_early) in enumerate(self._loops.items()):
            seen, most = self._seen_turns.get(number, 0), most_turns.get(loop)
            if most is None or (most > _TRUSTED_TURNS and may_end_early) or most > ir.I32.max // 8:
                most = min(max(seen, _GUESSED_TURNS), most or ir.I64.max)
            found.append(_room_for(most))
        return tuple(found)

    def note_overflow(self, loop_number: int, turns: int, capacities: Sequence[int]) -> None:
        """A loop that does not know its count has only reported that it is past its room."""
        room, self.overflows = capacities[loop_number], self.overflows + 1
        self._seen_turns[loop_number] = turns if turns > room else 4 * (room - 1)

    def adjoint(self, flows: Flows, request: Request) -> Adjoint:
        if (flows, request) not in self._adjoints:
            with guarded(self._kernel):
                adjoint = differentiate(flows, request)
                for op in all_operations(adjoint.function):
                    if op.name == "check" and op.fault.number < 0:
                        op.fault.number = len(self._faults)
                        self._faults.append(op.fault)
                dump("ir", adjoint.function.name, lambda: ir.to_text(adjoint.function))
                ir.verify(adjoint.function)
            self._adjoints[flows, request] = adjoint
        return self._adjoints[flows, request]

    def executable(self, adjoint: Adjoint, device: Device, is_small: bool) -> Executable:
        """`is_small` says that the windows and the stacks are."""
        key = adjoint.function, device, is_small
        if key not in self._executables:
            given = self._assumptions
            is_small &= given.small_sizes
            assumptions = Assumptions(
                given.block, is_small, is_small and given.small_integers, True
            )
            kernel = ir.Kernel(adjoint.function, tuple(self._faults), self._kernel.fastmath)
            with guarded(kernel):
                self._executables[key] = device._compile(kernel, assumptions, True)
        return self._executables[key]
