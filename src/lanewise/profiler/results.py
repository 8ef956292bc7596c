"""Turns a recording's samples and counters into figures for kernels and their lines."""

from __future__ import annotations

import itertools
import linecache
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from lanewise.backends.cpu.explain import Finding
from lanewise.profiler import line_table
from lanewise.profiler.device import ProfiledCode, Subject, places_in
from lanewise.profiler.native import Counts, Integers
from lanewise.profiler.probes import Place
from lanewise.profiler.recorder import Recording

_LONGEST_GAP_SHOWN = 3  # Lines without code, between two that have some.
_FEW_SAMPLES = 100
# Such a line is merged with the test before it, so its count has the lanes that stayed, too.
_BARE_JUMP = re.compile(r"\s*(return|break|continue);?\s*((#|//).*)?")


class LineProfile(NamedTuple):
    """One line of a profile.

    It has the `file`, the `line` and its `source`. `share` is its part of the kernel's time, and
    `active_lanes` the part of the SIMD lanes that worked, both from 0 to 1. The latter is None if
    no vector code of the line ran. `findings` is what `explain` says of the line.
    """

    file: str
    line: int
    source: str
    share: float
    active_lanes: float | None
    findings: list[Finding]


class KernelProfile(NamedTuple):
    """One kernel of a profile.

    It has the kernel's `name`, the number of its `launches`, their `seconds` in all, its
    `compile_seconds`, the number of `samples` taken in it, and a `LineProfile` for each of its
    `lines`.
    """

    name: str
    launches: int
    seconds: float
    compile_seconds: float
    samples: int
    lines: list[LineProfile]


class Entry(NamedTuple):
    """A kernel, with what only the reports need. Spans are rows of two times, from the start."""

    kernel: KernelProfile
    plans: list[str]
    launch_spans: Integers
    compile_spans: Integers

    @property
    def remark(self) -> str:
        samples = self.kernel.samples
        advice = "; run it for longer to get steady shares" * (samples < _FEW_SAMPLES)
        return f"{samples:,} sample{'s' * (samples != 1)}{advice}"


class Results(NamedTuple):
    entries: list[Entry]  # The slowest first.
    seconds: float
    notes: list[str]

    @property
    def kernel_seconds(self) -> float:
        return sum(entry.kernel.seconds for entry in self.entries)

    @property
    def compile_seconds(self) -> float:
        return sum(entry.kernel.compile_seconds for entry in self.entries)


def results_of(recording: Recording) -> Results:
    log = recording.launches[np.argsort(recording.launches[:, 0], kind="stable")]
    numbers = np.ascontiguousarray(log[:, 0])
    runs: dict[Subject, list[_Run]] = defaultdict(list)
    for code, counts in recording.counts.items():
        first, end = np.searchsorted(numbers, [code.tally.number, code.tally.number + 1])
        if first < end or counts.unlogged_launches:
            runs[code.subject].append(_Run(code, counts, log[first:end, 1:]))
    entries = [_entry(subject, each, recording) for subject, each in runs.items()]
    entries.sort(key=lambda entry: -entry.kernel.seconds)
    notes = []
    if recording.left_out:
        names = ", ".join(recording.left_out)
        notes.append(f"Only plain launches on the CPU are profiled. Left out: {names}.")
    if any(counts.unlogged_launches for counts in recording.counts.values()):
        notes.append(f"The timeline has only the first {len(log):,} launches.")
    return Results(entries, (recording.end.ns - recording.start.ns) / 1e9, notes)


class _Run(NamedTuple):
    code: ProfiledCode
    counts: Counts
    spans: Integers


def _entry(subject: Subject, runs: list[_Run], recording: Recording) -> Entry:
    start, end = recording.start, recording.end
    tick_ns = (end.ns - start.ns) / (end.ticks - start.ticks)
    ticks = np.concatenate([run.spans for run in runs]) - start.ticks
    spans = (ticks.clip(0) * tick_ns).astype(np.int64)
    busy_ticks = int(np.diff(ticks).sum()) + sum(run.counts.unlogged_ticks for run in runs)
    overlapping = np.array(recording.compilations.get(subject, []), np.int64).reshape(-1, 2)
    compilations = merged((overlapping - start.ns).clip(0))
    figures = _LineFigures()
    for run in runs:
        figures.add(run.code, run.counts)
    variants = {run.code.variant.key: run.code.variant for run in runs}.values()
    explanations = [variant.explanation() for variant in variants]
    findings: dict[Place, list[Finding]] = defaultdict(list)
    for finding in sorted({each for explained in explanations for each in explained.findings}):
        findings[Place(finding.file, finding.line)].append(finding)
    places = {subject.definition, *figures.samples, *findings}
    places.update(place for variant in variants for place in places_in(variant.kernel))
    samples = figures.samples.total()
    lines = []
    for place in _listing(places, subject.definition.file):
        source, share = linecache.getline(*place).rstrip(), figures.samples[place] / max(samples, 1)
        lanes = None if _BARE_JUMP.fullmatch(source) else figures.active_lanes(place)
        lines.append(LineProfile(*place, source, share, lanes, findings.get(place, [])))
    kernel = KernelProfile(
        subject.name,
        len(spans) + sum(run.counts.unlogged_launches for run in runs),
        busy_ticks * tick_ns / 1e9,
        int(np.diff(compilations).sum()) / 1e9,
        samples,
        lines,
    )
    plans = (each.summary.partition("\n")[0].partition(": ")[2] for each in explanations)
    return Entry(kernel, list(dict.fromkeys(plans)), spans, compilations)


@dataclass
class _LineFigures:
    samples: Counter[Place] = field(default_factory=Counter)
    active: Counter[Place] = field(default_factory=Counter)
    lanes: Counter[Place] = field(default_factory=Counter)

    def add(self, code: ProfiledCode, counts: Counts) -> None:
        sites = line_table.sites_of_bytes(code.object_code, len(counts.hits))
        hits = np.bincount(sites, counts.hits, len(code.places)) + counts.call_hits
        self.samples.update(dict(zip(code.places, map(int, hits), strict=True)))
        for stretch in code.stretches:
            lanes = stretch.width * int(counts.counters[stretch.visits])
            active = int(counts.counters[stretch.active]) if stretch.active else lanes
            for site, work in stretch.work.items():
                self.active[code.places[site]] += work * active
                self.lanes[code.places[site]] += work * lanes

    def active_lanes(self, place: Place) -> float | None:
        return self.active[place] / self.lanes[place] if self.lanes[place] else None


def _listing(places: Iterable[Place], first_file: str) -> Iterator[Place]:
    """In order, and with the comments and blank lines between them."""
    ordered = sorted(places, key=lambda place: (place.file != first_file, place))
    yield ordered[0]
    for before, place in itertools.pairwise(ordered):
        if place.file == before.file and place.line - before.line <= _LONGEST_GAP_SHOWN + 1:
            yield from (Place(place.file, n) for n in range(before.line + 1, place.line))
        yield place


def passages(lines: list[LineProfile]) -> Iterator[list[LineProfile]]:
    """The runs of consecutive lines."""
    runs = itertools.groupby(enumerate(lines), lambda pair: (pair[1].file, pair[1].line - pair[0]))
    return ([line for _, line in run] for _, run in runs)


def merged(spans: Integers, least_gap: float = 0) -> Integers:
    """Spans in order, with those joined that overlap or have a smaller gap between them."""
    if not len(spans):
        return spans
    spans = spans[np.argsort(spans[:, 0])]
    starts, ends = spans[:, 0], np.maximum.accumulate(spans[:, 1])
    is_apart = starts[1:] - ends[:-1] > least_gap
    return np.column_stack([starts[np.r_[True, is_apart]], ends[np.r_[is_apart, True]]])
