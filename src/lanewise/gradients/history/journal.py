"""Watches the memory that recorded steps use, and saves what they overwrite.

Each segment's digest is taken before a step uses it and after a step writes it, which shows a
change by the host. Its contents are saved only when a step is about to overwrite them, and only if
an adjoint may need them.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from lanewise.gradients.history import sweeps
from lanewise.gradients.history.segments import Segment, Segments, span_of
from lanewise.gradients.history.spans import Span

_ALWAYS_WHOLE = 1024  # Bytes, below which a list of changes would save nothing.
_LOOK_AGAIN = 16  # After so many writes of a segment that was mostly overwritten.
_DIGESTS_BEFORE_A_MIRROR = 4

# Given a copy of a span, says whether a step would read the same in both.
Probe = Callable[[Span], bool]


class Use:
    """Of memory by a step. `watched` is where a change by the host would matter to it.

    Its adjoint needs some of that as it was before the step, and some as it is after.
    """

    __slots__ = ("needed_after", "needed_before", "probes", "watched", "written")

    def __init__(
        self,
        watched: Sequence[Span],
        written: Sequence[Span],
        needed_before: Sequence[Span] = (),
        needed_after: Sequence[Span] = (),
        probes: Sequence[tuple[Span, Probe]] = (),
    ) -> None:
        self.watched, self.written, self.probes = watched, written, probes
        self.needed_before, self.needed_after = needed_before, needed_after


class _Resolved(NamedTuple):
    """A use, by its segments."""

    cuts: int
    only_read: list[Segment]
    written: list[Segment]
    needed_before: Collection[Segment]
    needed_after: Collection[Segment]
    probes: dict[Segment, Probe]


class Saved(NamedTuple):
    """What a span held before a step."""

    span: Span
    contents: bytes | Span | sweeps.Changes

    @property
    def whole(self) -> Span | None:
        if isinstance(self.contents, bytes):
            return span_of(self.contents)
        return self.contents if isinstance(self.contents, Span) else None


class Journal:
    """`saved` has an item for each step. `changed` has what the host changed before each time."""

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes, self.nbytes = max_bytes, 0
        self.saved: list[list[Saved]] = []
        self.changed: dict[int, list[Span]] = {}
        self.before_changes: dict[int, list[Saved]] = {}  # Of those that the digests still hold.
        self.numbers_read: list[tuple[int, Span]] = []  # By the host, before these steps.
        self._segments = Segments()
        self._resolved: dict[Use, _Resolved] = {}
        self._step = _Resolved(0, [], [], [], [], {})
        self._saving: list[Segment] = []

    def begin_step(self, use: Use) -> None:
        """If this raises, the step has not begun."""
        step = self._resolved.get(use)
        if step is None or step.cuts != self._segments.cuts:
            step = self._resolved[use] = self._resolve(use)
        saving = [each for each in step.written if each.is_needed or each in step.needed_before]
        self.require(sum([each.stop - each.start for each in saving]), "for what this overwrites")
        for segment in step.only_read:
            if segment in step.probes:
                self._probe(segment, step.probes[segment])
            else:
                self._verify(segment)
        saved = []
        for segment in step.written:
            if segment in saving:
                self._verify(segment, copy := segment.room_for_a_copy())
                saved.append(Saved(segment.span, copy or segment.digest))  # type: ignore[arg-type]
            else:
                self._verify_known(segment)
        for segment in step.needed_before:
            segment.is_needed = True
        self.saved.append(saved)
        self._step, self._saving = step, saving

    def _resolve(self, use: Use) -> _Resolved:
        for span in (*use.watched, *use.written):
            self._segments.cut(span, self._verify_known)
        within = self._segments.within
        written = within(use.written)
        only_read = [segment for segment in within(use.watched) if segment not in written]
        before, after = within(use.needed_before), within(use.needed_after)
        covered = ((list(within([span])), probe) for span, probe in use.probes)
        probes = {segments[0]: probe for segments, probe in covered if len(segments) == 1}
        return _Resolved(self._segments.cuts, only_read, list(written), before, after, probes)

    def _probe(self, segment: Segment, probe: Probe) -> None:
        if segment.mirror and probe(segment.mirror):
            return
        had_mirror = self._drop_mirror(segment)
        segment.digests = (
            -_LOOK_AGAIN * _DIGESTS_BEFORE_A_MIRROR if had_mirror else segment.digests + 1
        )
        is_due = segment.digests >= _DIGESTS_BEFORE_A_MIRROR
        if is_due and 2 * (self.nbytes + segment.span.nbytes) <= self.max_bytes:
            segment.mirror = segment.room_for_a_copy()
            self.nbytes += segment.span.nbytes
        self._verify(segment, segment.mirror)

    def _drop_mirror(self, segment: Segment) -> bool:
        """Says whether it had one."""
        mirror, segment.mirror = segment.mirror, None
        self.nbytes -= mirror.nbytes if mirror else 0
        return mirror is not None

    def end_step(self) -> None:
        saved = self.saved[-1]
        for segment in self._step.written:
            segment.digest, segment.digests = segment.measure(), 0
            if segment.mirror:
                self._drop_mirror(segment)
        for n, segment in enumerate(self._saving):
            nbytes, changes = segment.stop - segment.start, None
            if nbytes > _ALWAYS_WHOLE and not segment.dense_writes % _LOOK_AGAIN:
                changes = sweeps.few_changes(saved[n].whole or segment.span, segment.span)
            if changes:
                saved[n], nbytes = Saved(segment.span, changes), changes.pairs.nbytes
            # The words that a step has left alone are still part of the past.
            segment.is_needed = changes is not None
            segment.dense_writes = 0 if changes else segment.dense_writes + 1
            self.nbytes += nbytes
        for segment in self._step.needed_after:
            segment.is_needed = True

    def require(self, nbytes: int, purpose: str) -> None:
        if self.nbytes + nbytes > self.max_bytes:
            raise MemoryError(
                f"the tape holds {self.nbytes} bytes, and needs {nbytes} more {purpose}; its limit "
                f"is {self.max_bytes}. Raise that with Tape(max_bytes=...), or record fewer steps"
            )

    def note_changes(self, spans: Iterable[Span]) -> None:
        self.changed.setdefault(len(self.saved), []).extend(span for span in spans if span.nbytes)

    def verify(self, spans: Iterable[Span]) -> None:
        for segment in self._segments.within(spans):
            if not segment.is_released:
                self._verify(segment)

    def release(self, span: Span) -> bool:
        """Stops watching a span that no step will write again, unless an adjoint may need it."""
        self._segments.cut(span, self._verify_known)
        segments = self._segments.within([span])
        if any(segment.is_needed for segment in segments):
            return False
        for segment in segments:
            self._verify(segment)
            segment.is_released = True
        return True

    def _verify_known(self, segment: Segment) -> None:
        if segment.digest is not None:
            self._verify(segment)

    def _verify(self, segment: Segment, copy: Span | None = None) -> None:
        before, segment.digest = segment.digest, segment.measure(copy)
        if before != segment.digest and before is not None:
            self.note_changes([segment.span])
            if isinstance(before, bytes) and segment.is_needed:
                self.before_changes.setdefault(len(self.saved), []).append(
                    Saved(segment.span, before)
                )
                self.nbytes += len(before)
            if segment.mirror is not copy:
                self._drop_mirror(segment)
