"""Runs one launch under coverage.py.

Probes in an inner loop make it several times slower. So a kernel whose launches take long is
compiled again, without the probes that have nothing more to tell. Each time it waits longer first.
"""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

from lanewise import ir
from lanewise.backends.faults import LAST_FAULT
from lanewise.coverage.probes import Arc, Probes, add_probes
from lanewise.coverage.recorder import Recorder
from lanewise.frontend.python import tracing
from lanewise.language.functions import Options
from lanewise.language.types import Type
from lanewise.runtime.launch.variants import Variants
from lanewise.runtime.observing import InstrumentedVariants, Launch, Run

_LONG_LAUNCH_SECONDS = 1e-3
_PATIENCE_GROWTH = 8


class _CoveredKernel:
    """Its flags stay set from launch to launch, for as long as one recorder serves."""

    def __init__(self, plain: Variants, recorder: Recorder) -> None:
        self._plain, self._recorder = plain, recorder
        self._probes: list[Probes] = []  # Of each translation.
        self._has_probes: dict[str, bool] = {}  # For each file that its functions come from.
        self._whole = self._variants = self._without(frozenset())
        self._left_out: frozenset[Arc] = frozenset()
        self._seconds, self._patience = 0.0, _LONG_LAUNCH_SECONDS

    def _probes_file(self, file: str) -> bool:
        return self._has_probes.setdefault(file, self._recorder.measures(file))

    def _without(self, known: frozenset[Arc]) -> Variants:
        def translate(types: Sequence[Type], options: Options) -> ir.Kernel:
            of_debugger = tracing.WANTED.get()
            wanted = (of_debugger or tracing.Wanted())._replace(steps_in=self._probes_file)
            with tracing.traced(wanted):
                kernel = self._plain.source.translate(types, options)
            kernel, probes = add_probes(kernel, known, options.checks_indices, bool(of_debugger))
            self._probes.append(probes)
            return kernel

        return InstrumentedVariants(self._plain, translate)

    def adopt(self, measurement: Any) -> bool:
        """False if that measures other files, so that the kernel must be compiled anew."""
        if self._recorder.serves(measurement):
            return True
        self._recorder = Recorder(measurement)
        self._variants, self._left_out, self._seconds = self._whole, frozenset(), 0.0
        for probes in self._probes:
            probes.flags[:] = 0
        return all(self._recorder.measures(file) == has for file, has in self._has_probes.items())

    def launch(self, launch: Launch, run: Run) -> None:
        if self._seconds > self._patience and self._recorder.recorded != self._left_out:
            self._left_out = frozenset(self._recorder.recorded)
            self._variants = self._without(self._left_out)
            self._seconds, self._patience = 0.0, self._patience * _PATIENCE_GROWTH
        LAST_FAULT.set(None)
        compiled, start = self._executable_count(), time.perf_counter()
        try:
            run(self._variants, launch)
            seconds = time.perf_counter() - start
        finally:
            for probes in self._probes:
                self._recorder.add(probes.passed(LAST_FAULT.get()))
        if seconds > _LONG_LAUNCH_SECONDS and 0 < compiled == self._executable_count():
            self._seconds += seconds

    def _executable_count(self) -> int:
        return sum(map(len, list(self._variants.executables.values())))


def run_covered(measurement: Any, plain: Variants, launch: Launch, run: Run) -> None:
    covered = launch.kept.get(_CoveredKernel)
    if not covered or not covered.adopt(measurement):
        covered = launch.kept[_CoveredKernel] = _CoveredKernel(plain, Recorder(measurement))
    covered.launch(launch, run)
