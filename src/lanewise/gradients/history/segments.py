"""Memory, cut at the ends of each window. A segment can tell whether its contents have changed."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable
from operator import attrgetter

import numpy as np

from lanewise import _native
from lanewise.gradients.history import sweeps
from lanewise.gradients.history.spans import HOST, Space, Span, new_span

_SMALL_BYTES = 16 * 1024  # On the host, such a segment's digest is a plain copy.
_START, _STOP = attrgetter("start"), attrgetter("stop")


class Segment:
    __slots__ = (
        *("_words", "dense_writes", "digest", "is_needed", "is_released", "is_small"),
        *("digests", "mirror", "span", "start", "stop"),
    )

    def __init__(self, span: Span, is_needed: bool = False) -> None:
        self.span, self.start, self.stop = span, span.start, span.stop
        self.is_needed = is_needed  # By the adjoint of a step so far.
        self.is_released = False  # The host may change it.
        self.is_small = span.space is HOST and span.nbytes <= _SMALL_BYTES
        self.is_small &= not span.start % 4 or bool(span.nbytes % 4)  # A copy has the same words.
        self.digest: int | bytes | None = None
        self.mirror: Span | None = None  # A copy that has the same digest, for probes.
        self.digests = 0  # Since it was written, where a probe could have served.
        self.dense_writes = 0  # In a row, as far as anyone has looked.
        self._words = span.words()

    def measure(self, copy: Span | None = None) -> int | bytes:
        if self.is_small:
            return bytes(self._words.data)
        return sweeps.digest(self.span.space.device, self._words, copy)

    def room_for_a_copy(self) -> Span | None:
        span = self.span
        return None if self.is_small else new_span(span.space.device, span.nbytes, span.start)


def span_of(contents: bytes) -> Span:
    start = _native.address_of(np.frombuffer(contents, np.uint8))
    return Span(HOST, start, start + len(contents), contents)


class Segments:
    def __init__(self) -> None:
        self._lists: defaultdict[Space, list[Segment]] = defaultdict(list)
        self.cuts = 0  # How often one has been replaced by its pieces.

    def within(self, spans: Iterable[Span]) -> dict[Segment, None]:
        found: dict[Segment, None] = {}
        for span in spans:
            segments = self._lists[span.space]
            found.update(dict.fromkeys(segments[_places(segments, span)]))
        return found

    def cut(self, span: Span, verify: Callable[[Segment], object]) -> None:
        """Afterwards the span is a whole number of segments. `verify` gets each that is split."""
        segments = self._lists[span.space]
        old = segments[places := _places(segments, span)]
        if not span.nbytes or (len(old) == 1 and old[0].span[1:3] == span[1:3]):
            return
        new, reached = [], span.start
        for segment in old:
            if reached < segment.start:
                new.append(Segment(Span(span.space, reached, segment.start, span.owner)))
            cuts = [at for at in (span.start, span.stop) if segment.start < at < segment.stop]
            if cuts:
                verify(segment)
            new += self._pieces(segment, cuts) if cuts else [segment]
            reached = segment.stop
        if reached < span.stop:
            new.append(Segment(Span(span.space, reached, span.stop, span.owner)))
        segments[places] = new

    def _pieces(self, segment: Segment, cuts: list[int]) -> list[Segment]:
        self.cuts += 1
        ends = zip([segment.start, *cuts], [*cuts, segment.stop], strict=True)
        spans = (segment.span._replace(start=start, stop=stop) for start, stop in ends)
        pieces = [Segment(span, segment.is_needed) for span in spans]
        for piece in pieces if segment.digest is not None else ():
            piece.digest = piece.measure()
        return pieces


def _places(segments: list[Segment], span: Span) -> slice:
    first = bisect_right(segments, span.start, key=_STOP)
    return slice(first, bisect_left(segments, span.stop, key=_START) if span.nbytes else first)
