"""All that has been worked out for the gradients of one variant of a kernel."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from lanewise import ir
from lanewise.backends.device import Device, Executable, dump
from lanewise.errors import CompileError
from lanewise.gradients.adjoint.kernel import Adjoint, differentiate
from lanewise.gradients.adjoint.probing import probe_for
from lanewise.gradients.adjoint.workspace import Copy, Request, Spread, loops_of
from lanewise.gradients.analysis.activity import Flows
from lanewise.gradients.analysis.windows import Footprints, Window
from lanewise.gradients.preparation import prepare
from lanewise.gradients.preparation.calls import WholeCall
from lanewise.ir.walk import all_operations, contains, operations
from lanewise.passes.analysis.loops import only_counter
from lanewise.passes.analysis.uniformity import across_block
from lanewise.passes.assumptions import Assumptions
from lanewise.runtime.launch.variants import guarded

_GUESSED_TURNS = 32  # Of a lone loop that has no known bound.
_TRUSTED_GUESSES = 8  # A greater bound is not believed, unless all threads come near it.


class Arrangement(NamedTuple):
    flows: Flows
    # The windows whose contents some adjoint may need.
    needed_before: Sequence[int]
    needed_after: Sequence[int]


def _room_for(turns: int) -> int:
    """A power of two, and one more for the turn that leaves the loop."""
    return (1 << max(turns - 1, 0).bit_length()) + 1


def _guess_turns(body: Sequence[ir.Statement], around: int) -> Iterator[tuple[ir.Loop, int]]:
    """The room of nested loops multiplies, so each gets less in a deep nest."""
    for s in body:
        if isinstance(s, ir.Loop):
            inner = dict(_guess_turns(s.body, around + 1))
            yield from inner.items()
            yield s, min(inner.values(), default=max(_GUESSED_TURNS >> around, 2))
        elif isinstance(s, ir.Block):
            yield from _guess_turns(s.body, around)


class Program:
    def __init__(self, kernel: ir.Kernel, assumptions: Assumptions) -> None:
        self._kernel, self._assumptions = kernel, assumptions
        self.function, self._refusal = prepare(kernel, assumptions)
        self.footprints = Footprints(self.function)
        self.spans_grid = contains(self.function.body, {"grid_sync"})
        self.loops = loops_of(self.function)
        self._guesses = dict(_guess_turns(self.function.body, 0))
        uneven = across_block(self.function, range(3), False).with_divergent_exit
        self._uneven = {loop for loop in self.loops if loop in uneven and only_counter(loop)}
        self._seen_turns: dict[int, int] = {}  # By the number of each loop that has overflowed.
        self.overflows = 0
        self.needs_care = False  # Since a quick adjoint has made a NaN that a careful one has not.
        calls = (op.attr for op in operations(self.function.body) if isinstance(op.attr, WholeCall))
        self.has_users_rules = any(call.gradient and call.gradient.is_users for call in calls)
        self._faults = list(kernel.faults)
        self._arrangements: dict[tuple[Window, ...], Arrangement] = {}
        self._adjoints: dict[tuple[Flows, Request], Adjoint] = {}
        self._probes: dict[tuple[Flows, Request, int], Adjoint | None] = {}
        self._executables: dict[object, list[Executable]] = {}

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
            request = Request(block, self.capacities({}), self.spreads({}), floats, every)
            memories = differentiate(flows, request).memories
            before = {n for copy, n in memories if copy in (Copy.BEFORE, Copy.SCRATCH)}
            return sorted(before), [n for copy, n in memories if copy is Copy.AFTER]
        after = [n for n in every if flows.has_winners(n) or windows[n].loads.final]
        return [n for n in every if windows[n].is_read], after

    def capacities(self, turns: Mapping[ir.Loop, ir.Range]) -> tuple[int, ...]:
        found = []
        for number, loop in enumerate(self.loops):
            least, most = turns.get(loop, (0, ir.I64.max))
            guess = self._guesses[loop]
            if most > max(2 * least, _TRUSTED_GUESSES * guess):
                most = min(max(self._seen_turns.get(number, 0), least, guess), most)
            found.append(_room_for(most))
        return tuple(found)

    def spreads(self, turns: Mapping[ir.Loop, ir.Range]) -> tuple[Spread, ...]:
        """Only loops that the compiler would take to be uneven gain by knowing."""
        bounds = (turns.get(loop) if loop in self._uneven else None for loop in self.loops)
        by_width = {0: Spread.NONE, 1: Spread.ONE}
        return tuple(by_width.get(n[1] - n[0], Spread.ANY) if n else Spread.ANY for n in bounds)

    def note_overflow(self, loop_number: int, turns: int, capacities: Sequence[int]) -> None:
        """A loop that does not know its count has only reported that it is past its room."""
        room, self.overflows = capacities[loop_number], self.overflows + 1
        self._seen_turns[loop_number] = turns if turns > room else 4 * (room - 1)

    def adjoint(self, flows: Flows, request: Request) -> Adjoint:
        if self._refusal:
            raise self._refusal
        if (flows, request) not in self._adjoints:
            with guarded(self._kernel):
                adjoint = differentiate(flows, request)
                for function in adjoint.functions:
                    self._number_faults(function)
                    dump("ir", function.name, partial(ir.to_text, function))
                    ir.verify(function)
            self._adjoints[flows, request] = adjoint
        return self._adjoints[flows, request]

    def probe(self, flows: Flows, request: Request, window: int) -> Adjoint | None:
        if (flows, request, window) not in self._probes:
            with guarded(self._kernel):
                probe = self._probes[flows, request, window] = probe_for(flows, request, window)
                for function in probe.functions if probe else ():
                    self._number_faults(function)
        return self._probes[flows, request, window]

    def _number_faults(self, function: ir.Function) -> None:
        for op in all_operations(function):
            if op.name == "check" and op.fault.number < 0:
                op.fault.number = len(self._faults)
                self._faults.append(op.fault)

    def executables(self, adjoint: Adjoint, device: Device, is_small: bool) -> list[Executable]:
        """`is_small` says that the adjoint's own numbers and memories are."""
        key = adjoint.functions[0], device, is_small
        if key not in self._executables:
            given, faults = self._assumptions, tuple(self._faults)
            is_small &= given.small_sizes
            assumptions = Assumptions(
                given.block, is_small, is_small and given.small_integers, True
            )
            kernels = (ir.Kernel(each, faults, self._kernel.fastmath) for each in adjoint.functions)
            with guarded(self._kernel):
                self._executables[key] = [device._compile(k, assumptions, True) for k in kernels]
        return self._executables[key]
