"""Collects what happens between the start and the end of a profile."""

from __future__ import annotations

import time
from collections import defaultdict
from functools import cache
from typing import NamedTuple

from lanewise import system
from lanewise.backends.cpu.device import CpuDevice
from lanewise.backends.device import COMPILING, Device
from lanewise.frontend.source import KernelSource
from lanewise.profiler import native
from lanewise.profiler.device import LOADED, ProfiledCode, ProfiledCpu, Subject
from lanewise.profiler.probes import Place
from lanewise.runtime import profiling
from lanewise.runtime.checking import Checker


class Recording(NamedTuple):
    start: native.Moment
    end: native.Moment
    launches: native.Integers  # As `native.stop` gives them.
    counts: dict[ProfiledCode, native.Counts]
    compilations: dict[Subject, list[tuple[int, int]]]  # In nanoseconds. They may overlap.
    left_out: list[str]  # The kernels that ran where the profiler cannot see, and where that was.


class Recorder:
    """It starts when it is made. A process has one at a time."""

    current: Recorder | None = None

    def __init__(self) -> None:
        self._compilations: dict[Subject, list[tuple[int, int]]] = defaultdict(list)
        self._left_out: dict[str, None] = {}
        with COMPILING:
            if Recorder.current:
                raise RuntimeError("a profile is being taken already, and they cannot overlap")
            self._codes = list(LOADED)
            for code in self._codes:  # A launch may have outlasted the last profile.
                code.tally.take()
            self._start = native.now()
            native.start()
            Recorder.current = self
            profiling.set_profiler(self)

    def stop(self) -> Recording:
        with COMPILING:
            _switch_off()
            launches, end = native.stop(), native.now()
            counts = {code: code.tally.take() for code in self._codes}
        left_out = list(self._left_out)
        return Recording(self._start, end, launches, counts, self._compilations, left_out)

    def compiler_for(self, source: KernelSource, usual: Device | Checker) -> Device | Checker:
        if isinstance(usual, CpuDevice):
            return _profiled(usual, _subject(source))
        where = f"on {usual}" if isinstance(usual, Device) else "under the sanitizer"
        self._left_out[f"{source.name} {where}"] = None
        return usual

    def note_compilation(self, source: KernelSource, start_ns: int) -> None:
        _note_compilation(_subject(source), start_ns, None)


def _subject(source: KernelSource) -> Subject:
    where = source.location
    return Subject(source.name, Place(where.file, where.line) if where else Place("", 0))


@cache  # A kernel knows its variants by their device, so the next profile must get the same one.
def _profiled(cpu: CpuDevice, subject: Subject) -> ProfiledCpu:
    return ProfiledCpu(cpu._overrides, subject, _note_compilation)


def _note_compilation(subject: Subject, start_ns: int, code: ProfiledCode | None) -> None:
    if recorder := Recorder.current:
        recorder._compilations[subject].append((start_ns, time.perf_counter_ns()))
        if code:
            recorder._codes.append(code)


def _switch_off() -> None:
    Recorder.current = None
    profiling.set_profiler(None)


system.in_forked_child(_switch_off)
