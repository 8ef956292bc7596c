"""Adds to the data of a running `coverage.Coverage`. Only this file knows that class's insides.

Its public `get_data` would not do: that also walks the source tree and warns of missing data.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from lanewise.coverage.probes import Arc


class Recorder:
    """Serves one context of one measurement, until its data are erased."""

    def __init__(self, measurement: Any) -> None:
        self._collector = collector = measurement._collector
        self._data, self._context = collector.data, collector.covdata._current_context
        self.recorded: set[Arc] = set()

    def serves(self, measurement: Any) -> bool:
        collector = measurement._collector
        return collector.data is self._data and collector.covdata._current_context == self._context

    def measures(self, file: str) -> bool:
        return self._name(file) is not None

    def add(self, arcs: set[Arc]) -> None:
        if new := arcs - self.recorded:
            self._write(new)
            self.recorded |= new

    def _write(self, arcs: Iterable[Arc]) -> None:
        by_file: defaultdict[str, set[tuple[int, int]]] = defaultdict(set)
        for file, start, end in arcs:
            if name := self._name(file):
                by_file[name].add((start, end))
        if self._collector.branch:
            self._collector.covdata.add_arcs(by_file)
        else:
            lines = {name: {end for _, end in each if end > 0} for name, each in by_file.items()}
            self._collector.covdata.add_lines(lines)

    def _name(self, file: str) -> str | None:
        """What the data call a file, or None if the settings leave it out."""
        known = self._collector.should_trace_cache
        verdict = known.get(file) or self._collector.should_trace(file, None)
        if not verdict.trace or verdict.file_tracer:
            return None
        return str(self._collector.file_mapper(verdict.source_filename))
