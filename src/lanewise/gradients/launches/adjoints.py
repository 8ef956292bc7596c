"""Launches a kernel's adjoint."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanewise import _native, ir, limits
from lanewise.gradients.adjoint.kernel import Adjoint
from lanewise.gradients.adjoint.workspace import Copy, Overflow, Request
from lanewise.gradients.history import sweeps
from lanewise.gradients.history.spans import HOST, Span, new_span
from lanewise.gradients.launches.patterns import Pattern
from lanewise.gradients.steps import Additions, Memories, Plan, Retry, Step
from lanewise.language.types import none
from lanewise.runtime.launch import staging
from lanewise.runtime.launch.arguments import Argument

_STACK_BYTES_AT_ONCE = 256 * 2**20  # More threads at a time would gain nothing.
_WIDEST_ITEM = 8


def plan_for(
    step: Step,
    words: list[Any],
    pattern: Pattern,
    launcher: _native.Launcher,
    varied: frozenset[int],
    useful: frozenset[int],
    is_careful: bool,
) -> Plan:
    key = varied, useful, is_careful or pattern.program.needs_care, pattern.program.overflows
    if key not in pattern.plans:
        request = request_for(pattern, launcher)
        request = request._replace(varied=varied, useful=useful, is_careful=key[2])
        adjoint = pattern.program.adjoint(pattern.flows, request)
        pattern.plans[key] = Prepared(pattern, launcher, adjoint, request)
    return _AdjointLaunch(step, words, pattern.plans[key])


def request_for(pattern: Pattern, launcher: _native.Launcher) -> Request:
    return Request(
        block=pattern.block,
        capacities=pattern.program.capacities(pattern.turns),
        spreads=pattern.program.spreads(pattern.turns),
        stencils=pattern.for_adjoints[0],
        tiles=pattern.tiles,
        hot_windows=pattern.hot_windows,
        shared_bytes=launcher.sharedmem + -launcher.sharedmem % 1024,
        is_cpu=pattern.device._is_host,
    )


def _additions(pattern: Pattern, window: int, type: ir.Type | None) -> Additions | None:
    if not type or not pattern.device._is_host:
        return None
    return Additions(np.dtype(f"f{type.size}"), pattern.accesses[window] * pattern.threads)


class Prepared:
    """All of an adjoint's launch that does not depend on where the arrays lie."""

    def __init__(
        self, pattern: Pattern, launcher: _native.Launcher, adjoint: Adjoint, request: Request
    ) -> None:
        self.program, self.device, self.adjoint = pattern.program, pattern.device, adjoint
        self.launcher = launcher.dispatcher[pattern.grid, pattern.block, 0, launcher.sharedmem]
        self.capacities, numbers = request.capacities, pattern.for_adjoints[1]
        self.needed = [window for copy, window in adjoint.memories if copy is not Copy.SHADOW]
        self.needed_after = [window for copy, window in adjoint.memories if copy is Copy.AFTER]
        self.changed = [window for copy, window in adjoint.written if copy is Copy.SHADOW]
        self.shadowed = {
            window: _additions(pattern, window, adjoint.only_added_to.get((copy, window)))
            for copy, window in adjoint.memories
            if copy is Copy.SHADOW
        }
        self.numbers = [numbers[key] for key in adjoint.numbers]
        self.rows = []  # The extent and the stride of each memory.
        for _, window in adjoint.memories:
            (_, low, high), grain = pattern.windows[window], pattern.flows.windows[window].grain
            self.rows.append(((high - low) // grain, grain))
        sizes = [*map(math.prod, self.rows), *map(abs, self.numbers)]
        self.is_small = max(sizes, default=0) <= limits.SMALL

    def launch(
        self,
        launcher: _native.Launcher,
        words: list[Any],
        spans: list[Span],
        last: list[Any],
        is_small: bool,
    ) -> None:
        """`words` are the kernel's own, and the `last` those of a batch."""
        device = self.device
        executables = self.program.executables(self.adjoint, device, is_small)
        if device._is_host:
            words = words + self.numbers
            for span, row in zip(spans, self.rows, strict=True):
                words += span.start, *row
            for executable in executables:
                executable.launch(launcher, words + last)
            return
        leaves = [Argument(none, words + self.numbers)]  # Only their words matter.
        for span, row, key in zip(spans, self.rows, self.adjoint.memories, strict=True):
            if span.space is HOST and span.nbytes:
                is_written = key in self.adjoint.written
                host = _native.bytes_at(span.start, span.nbytes, is_written, span.owner)
                leaves.append(Argument(none, [0, *row], host=host))
            else:
                place = span.place if span.nbytes else (0, 0)
                leaves.append(Argument(none, [device._pointer(*place), *row]))
        for executable in executables:
            staging.launch(executable, launcher, [*leaves, Argument(none, last)], device)


class _AdjointLaunch:
    def __init__(self, step: Step, words: list[Any], prepared: Prepared) -> None:
        self._step, self._words, self._prepared = step, words, prepared
        self.needed, self.needed_after = prepared.needed, prepared.needed_after
        self.changed, self.shadowed = prepared.changed, prepared.shadowed
        self._shadows: dict[int, Span] = {}
        self._launcher: _native.Launcher | None = None

    def run(self, memories: Memories) -> None:
        step, prepared = self._step, self._prepared
        if not self.changed:
            return
        spans = []
        for copy, window in prepared.adjoint.memories:
            if copy is Copy.SHADOW:
                if window not in self._shadows:
                    self._shadows[window] = memories.shadow(step.windows[window])
                spans.append(self._shadows[window])
            elif copy is Copy.AFTER:
                spans.append(memories.after(window))
            else:
                before = memories.before(step, window)
                spans.append(before if copy is Copy.BEFORE else sweeps.duplicate(before))
        try:
            if prepared.adjoint.stack_bytes:
                self._run_in_batches(spans, memories)
            else:
                self._launcher = self._launcher or self._launcher_for(
                    prepared.launcher.griddim, memories
                )
                prepared.launch(self._launcher, self._words, spans, [], prepared.is_small)
        except Overflow as overflow:
            loop_number, turns = overflow.args
            prepared.program.note_overflow(loop_number, turns, prepared.capacities)
            raise Retry from None

    def _launcher_for(self, grid: tuple[int, ...], memories: Memories) -> _native.Launcher:
        whole = self._prepared.launcher
        launcher: _native.Launcher = whole.dispatcher[grid, whole.blockdim, 0, whole.sharedmem]
        launcher._lend(memories.loans(self))
        return launcher

    def _run_in_batches(self, spans: list[Span], memories: Memories) -> None:
        prepared, launcher = self._prepared, self._prepared.launcher
        blocks, *others = launcher.griddim
        each = prepared.adjoint.stack_bytes * math.prod((*others, *launcher.blockdim))
        fewest = blocks if prepared.program.spans_grid else 1
        purpose = f"for the loops of `{prepared.program.function.name}` to run backwards"
        room = min(memories.room(each * fewest, purpose), _STACK_BYTES_AT_ONCE)
        count = min(max(room // each, fewest), blocks)
        stacks = new_span(prepared.device, each * count)
        is_small = prepared.is_small and stacks.nbytes <= limits.SMALL
        for first in range(0, blocks, count):
            batch = self._launcher_for((min(count, blocks - first), *others), memories)
            row = (
                prepared.device._pointer(*stacks.place),
                stacks.nbytes // _WIDEST_ITEM,
                _WIDEST_ITEM,
            )
            prepared.launch(batch, self._words, spans, [first, blocks, *row], is_small)
