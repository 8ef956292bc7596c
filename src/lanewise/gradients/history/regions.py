"""The connected stretches of memory that a tape has met. Each has one shadow, laid out as it is."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable

from lanewise.gradients.history.spans import Space, Span

NO_REGION = -1  # That of an empty window.


class Regions:
    def __init__(self, spans: Iterable[Span]) -> None:
        self.spans: list[Span] = []
        self._starts: defaultdict[Space, list[int]] = defaultdict(list)
        self._first: dict[Space, int] = {}
        by_space: defaultdict[Space, set[tuple[int, int]]] = defaultdict(set)
        for space, start, stop, _ in spans:
            if start < stop:
                by_space[space].add((start, stop))
        for space, ranges in by_space.items():
            self._first[space], starts = len(self.spans), self._starts[space]
            for start, stop in sorted(ranges):
                if starts and start < self.spans[-1].stop:
                    self.spans[-1] = self.spans[-1]._replace(stop=max(stop, self.spans[-1].stop))
                else:
                    starts.append(start)
                    self.spans.append(Span(space, start, stop))

    def number(self, span: Span) -> int:
        """Of the region that holds a span, which must not be empty."""
        return self._first[span.space] + bisect_right(self._starts[span.space], span.start) - 1
