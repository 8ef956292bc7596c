"""Runs one launch under coverage.py."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lanewise import ir
from lanewise.backends.faults import LAST_FAULT
from lanewise.coverage.probes import Probes, add_probes
from lanewise.coverage.recorder import Recorder
from lanewise.frontend.python import tracing
from lanewise.language.functions import Options
from lanewise.language.types import Type
from lanewise.runtime.launch.variants import Variants
from lanewise.runtime.observing import InstrumentedVariants, Launch, Run


class _CoveredKernel:
    """Its flags stay set from launch to launch, for as long as one recorder serves."""

    def __init__(self, plain: Variants, recorder: Recorder) -> None:
        self._recorder, self._source = recorder, plain.source
        self._variants = InstrumentedVariants(plain, self._translate)
        self._probes: list[Probes] = []  # Of each translation.
        self._has_probes: dict[str, bool] = {}  # For each file that its functions come from.

    def _probes_file(self, file: str) -> bool:
        return self._has_probes.setdefault(file, self._recorder.measures(file))

    def _translate(self, types: Sequence[Type], options: Options) -> ir.Kernel:
        of_debugger = tracing.WANTED.get()
        wanted = (of_debugger or tracing.Wanted())._replace(steps_in=self._probes_file)
        with tracing.traced(wanted):
            kernel = self._source.translate(types, options)
        kernel, probes = add_probes(kernel, options.checks_indices, bool(of_debugger))
        self._probes.append(probes)
        return kernel

    def adopt(self, measurement: Any) -> bool:
        """False if that measures other files, so that the kernel must be compiled anew."""
        if self._recorder.serves(measurement):
            return True
        self._recorder = Recorder(measurement)
        for probes in self._probes:
            probes.flags[:] = 0
        return all(self._recorder.measures(file) == has for file, has in self._has_probes.items())

    def launch(self, launch: Launch, run: Run) -> None:
        LAST_FAULT.set(None)
        try:
            run(self._variants, launch)
        finally:
            for probes in self._probes:
                self._recorder.add(probes.passed(LAST_FAULT.get()))


def run_covered(measurement: Any, plain: Variants, launch: Launch, run: Run) -> None:
    covered = launch.kept.get(_CoveredKernel)
    if not covered or not covered.adopt(measurement):
        covered = launch.kept[_CoveredKernel] = _CoveredKernel(plain, Recorder(measurement))
    covered.launch(launch, run)
