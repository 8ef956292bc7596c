"""Runs one launch under coverage.py.

Probes in an inner loop make it several times slower. So a kernel whose launches take long is
compiled again, without the probes that have nothing more to tell. Each time it waits longer first.
"""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

from lanewise import _native, ir
from lanewise.backends.faults import LAST_FAULT
from lanewise.coverage.probes import Arc, Probes, add_probes
from lanewise.coverage.recorder import Recorder
from lanewise.frontend.python import tracing
from lanewise.language.functions import Options
from lanewise.language.types import Type
from lanewise.runtime.launch.repeats import Repeats
from lanewise.runtime.launch.variants import Variants
from lanewise.runtime.observing import InstrumentedVariants, Launch, Run
from lanewise.runtime.source_kernel import SourceKernel

_LONG_LAUNCH_SECONDS = 1e-3
_PATIENCE_GROWTH = 8


class _Twin(SourceKernel):
    """The instrumented kernel. It has fast paths of its own."""

    def __init__(self, variants: Variants, run: Run, kept: dict[object, Any]) -> None:
        super().__init__(variants.source)
        self._variants, self._run, self._kept = variants, run, kept
        self._is_instrumented = True

    def _dispatch(
        self,
        known: Repeats | None,
        launcher: _native.Launcher,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> None:
        self._run(self._variants, Launch(launcher, args, kwargs, self._kept), known)

    def repeat(self, launch: Launch) -> None:
        given = launch.launcher
        launcher = self[given.griddim, given.blockdim, given.stream or 0, given.sharedmem]
        launcher(*launch.args, **launch.kwargs)

    def executable_count(self) -> int:
        return sum(map(len, list(self._variants.executables.values())))


class _CoveredKernel:
    """Its flags stay set from launch to launch, for as long as one recorder serves."""

    def __init__(
        self, plain: Variants, recorder: Recorder, run: Run, kept: dict[object, Any]
    ) -> None:
        self._run, self._kept = run, kept
        self._plain, self._recorder = plain, recorder
        self._probes: list[Probes] = []  # Of each translation.
        self._has_probes: dict[str, bool] = {}  # For each file that its functions come from.
        self._whole = self._twin = self._without(frozenset())
        self._left_out: frozenset[Arc] = frozenset()
        self._seconds, self._patience = 0.0, _LONG_LAUNCH_SECONDS

    def _probes_file(self, file: str) -> bool:
        return self._has_probes.setdefault(file, self._recorder.measures(file))

    def _without(self, known: frozenset[Arc]) -> _Twin:
        def translate(types: Sequence[Type], options: Options) -> ir.Kernel:
            of_debugger = tracing.WANTED.get()
            wanted = (of_debugger or tracing.Wanted())._replace(steps_in=self._probes_file)
            with tracing.traced(wanted):
                kernel = self._plain.source.translate(types, options)
            kernel, probes = add_probes(kernel, known, options.checks_indices, bool(of_debugger))
            self._probes.append(probes)
            return kernel

        return _Twin(InstrumentedVariants(self._plain, translate), self._run, self._kept)

    def adopt(self, measurement: Any) -> bool:
        """False if that measures other files, so that the kernel must be compiled anew."""
        if self._recorder.serves(measurement):
            return True
        self._recorder = Recorder(measurement)
        self._twin, self._left_out, self._seconds = self._whole, frozenset(), 0.0
        for probes in self._probes:
            probes.flags[:] = 0
        return all(self._recorder.measures(file) == has for file, has in self._has_probes.items())

    def launch(self, launch: Launch) -> None:
        if self._seconds > self._patience and self._recorder.recorded != self._left_out:
            self._left_out = frozenset(self._recorder.recorded)
            self._twin = self._without(self._left_out)
            self._seconds, self._patience = 0.0, self._patience * _PATIENCE_GROWTH
        LAST_FAULT.set(None)
        compiled, start = self._twin.executable_count(), time.perf_counter()
        try:
            self._twin.repeat(launch)
            seconds = time.perf_counter() - start
        finally:
            for probes in self._probes:
                self._recorder.add(probes.passed(LAST_FAULT.get()))
        if seconds > _LONG_LAUNCH_SECONDS and 0 < compiled == self._twin.executable_count():
            self._seconds += seconds


def run_covered(measurement: Any, plain: Variants, launch: Launch, run: Run) -> None:
    covered = launch.kept.get(_CoveredKernel)
    if not covered or not covered.adopt(measurement):
        covered = _CoveredKernel(plain, Recorder(measurement), run, launch.kept)
        launch.kept[_CoveredKernel] = covered
    covered.launch(launch)
