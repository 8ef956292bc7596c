"""Looks for the host's changes in just the items of a large array that a small launch will read.

A digest of the whole array at each launch would take far longer than the launches. So the tape
keeps one copy of it, and a probe makes the kernel's loads from both.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from lanewise import _native
from lanewise.gradients.adjoint.workspace import Copy
from lanewise.gradients.history.spans import Span
from lanewise.gradients.launches.adjoints import Prepared, request_for
from lanewise.gradients.launches.patterns import Pattern
from lanewise.gradients.steps import Step

_LEAST_BYTES = 2**20
_BYTES_PER_LOAD = 64  # A digest takes as long for so many as a probe for one scattered load.


def probes_for(
    step: Step, words: list[Any], pattern: Pattern, launcher: _native.Launcher
) -> dict[int, Callable[[Span], bool]]:
    """By the window. Given its copy, a probe says whether the launch would read the same there."""
    found: dict[int, Callable[[Span], bool]] = {}
    for window in pattern.watched:
        nbytes, loads = step.windows[window].nbytes, pattern.accesses[window] * pattern.threads
        if window not in step.written and nbytes >= max(_LEAST_BYTES, loads * _BYTES_PER_LOAD):
            found[window] = partial(_agrees, step.windows, words, pattern, launcher, window)
    return found


def _agrees(
    windows: Sequence[Span],
    words: list[Any],
    pattern: Pattern,
    launcher: _native.Launcher,
    window: int,
    mirror: Span,
) -> bool:
    if (key := ("probe", window)) not in pattern.plans:
        request = request_for(pattern, launcher)
        probe = pattern.program.probe(pattern.flows, request, window)
        pattern.plans[key] = probe and Prepared(pattern, launcher, probe, request)
    if (prepared := pattern.plans[key]) is None:
        return False
    spans = [mirror if copy is Copy.MIRROR else windows[n] for copy, n in prepared.adjoint.memories]
    try:
        prepared.launch(prepared.launcher, words, spans, [], prepared.is_small)
    except Exception:  # It has found a change, or a fault that the launch itself will report.
        return False
    return True
