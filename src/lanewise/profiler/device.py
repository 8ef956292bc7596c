"""The CPU, as it compiles one kernel for the profiler. It plans and tunes as it always does."""

from __future__ import annotations

import json
import time
import weakref
from collections.abc import Callable
from typing import NamedTuple

from lanewise import ir
from lanewise.backends import cache
from lanewise.backends.cpu.codegen.control import PROBE
from lanewise.backends.cpu.device import CpuDevice, CpuExecutable
from lanewise.backends.cpu.explain import Explanation, Finding, explain
from lanewise.backends.cpu.llvm import symbols, toolchain
from lanewise.backends.cpu.overrides import Overrides
from lanewise.ir.walk import functions, walk
from lanewise.passes.assumptions import Assumptions
from lanewise.profiler import line_table
from lanewise.profiler.native import Tally
from lanewise.profiler.probes import Place, Probes, Stretch
from lanewise.runtime.launch.variants import guarded


class Subject(NamedTuple):
    """A kernel as a profile lists it. Those that one function makes again and again are one."""

    name: str
    definition: Place


class Variant(NamedTuple):
    kernel: ir.Kernel
    assumptions: Assumptions
    key: str  # All that its code and its lines depend on, but for the plan.
    uses_disk: bool

    def stored(self, what: str, build: Callable[[], bytes]) -> bytes:
        return cache.get_or_build(f"{what}{self.key}", build) if self.uses_disk else build()

    def explanation(self) -> Explanation:
        def build() -> bytes:
            with guarded(self.kernel):
                return json.dumps(explain(self.kernel, self.assumptions)).encode()

        record = CpuDevice()._record(self.kernel, self.assumptions)
        summary, width, findings = json.loads(self.stored(f"findings {record.best}", build))
        return Explanation(summary, width, [Finding(*each) for each in findings])


class ProfiledCode(toolchain.LoadedCode):
    """`stored` is a line of JSON with what the probes noted, and then the object code."""

    def __init__(self, cpu: ProfiledCpu, variant: Variant, stored: bytes) -> None:
        notes, _, self.object_code = stored.partition(b"\n")
        places, stretches, counters = json.loads(notes)
        self.subject, self.variant = cpu.subject, variant
        self.places = [Place(*place) for place in places]
        self.stretches = [
            Stretch(width, visits, active, {int(site): n for site, n in work.items()})
            for width, visits, active, work in stretches
        ]
        self._plain = cpu._link(self.object_code, cpu.subject.name)
        text = symbols.entry_section(self.object_code, self._plain.address)
        self.tally = Tally(self._plain.address, text, len(places), counters)
        self.address = self.tally.descriptor
        LOADED.add(self)


LOADED: weakref.WeakSet[ProfiledCode] = weakref.WeakSet()  # Kernels keep it for later profiles.
# Told of each compilation's start as it ends, and of the code that it has loaded.
Listener = Callable[[Subject, int, ProfiledCode | None], None]


class ProfiledCpu(CpuDevice):
    def __init__(self, overrides: Overrides, subject: Subject, listener: Listener) -> None:
        super().__init__(overrides)
        self.subject, self._listener = subject, listener

    def _compile(self, kernel: ir.Kernel, assumptions: Assumptions, cache: bool) -> CpuExecutable:
        started = time.perf_counter_ns()
        executable = super()._compile(kernel, assumptions, cache)
        self._listener(self.subject, started, None)
        return executable

    def _code(
        self, kernel: ir.Kernel, assumptions: Assumptions, key: str, uses_disk: bool
    ) -> ProfiledCode:
        def build() -> bytes:
            token = PROBE.set(probes := Probes(self.subject.definition))
            try:
                source = self._emit(kernel, assumptions)
            finally:
                PROBE.reset(token)
            text = line_table.with_debug_information(source.text, self._target)
            source = source._replace(text=text)
            notes = json.dumps([list(probes.sites), probes.stretches, probes.counters])
            return f"{notes}\n".encode() + toolchain.to_object(source, self._target)

        started = time.perf_counter_ns()
        # The IR's text has no lines, so the usual key would survive an edit that moves them.
        lines = json.dumps([self.subject, *places_in(kernel)])
        variant = Variant(kernel, assumptions, f"{key}{lines}", uses_disk)
        code = ProfiledCode(self, variant, variant.stored(f"profiled {self._overrides}", build))
        self._listener(self.subject, started, code)
        return code


def places_in(kernel: ir.Kernel) -> list[Place]:
    """The line of each statement that has one."""
    statements = (s for function in functions(kernel.function) for s in walk(function.body))
    located = (s.loc for s in statements if isinstance(s, ir.Op | ir.Break | ir.Loop))
    return [Place(loc.file, loc.line) for loc in located if loc]
