"""Memory as it was before each step, from the last to the first. Users' arrays are only read."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from lanewise.gradients.history import sweeps
from lanewise.gradients.history.journal import Saved
from lanewise.gradients.history.regions import Regions
from lanewise.gradients.history.spans import Span


class Past:
    def __init__(self, regions: Regions) -> None:
        self._regions = regions
        # For each region: a copy that is kept up with the saves only as far as someone has asked.
        self._copies: dict[int, Span] = {}
        self._pending: defaultdict[int, list[Saved]] = defaultdict(list)
        self._lost: defaultdict[int, list[Span]] = defaultdict(list)

    def lose(self, changed: Iterable[Span]) -> None:
        """Goes back past changes by the host, of which nothing was saved."""
        for span in changed:
            self._lost[self._regions.number(span)].append(span)

    def undo(self, saves: Sequence[Saved]) -> None:
        for saved in saves:
            span, region = saved.span, self._regions.number(saved.span)
            pending = self._pending[region]
            if not isinstance(saved.contents, sweeps.Changes):
                while pending and (span is pending[-1].span or span.holds(pending[-1].span)):
                    pending.pop()
                if lost := self._lost.get(region):
                    lost[:] = [each for each in lost if not span.holds(each)]
            pending.append(saved)

    def contents(self, span: Span, region: int) -> Span | None:
        """Where they are now. None if they are lost."""
        if self._lost and any(map(span.overlaps, self._lost[region])):
            return None
        pending = self._pending[region]
        for saved in reversed(pending):
            if saved.span.holds(span) and (whole := saved.whole):
                return whole if saved.span.nbytes == span.nbytes else whole.twin(saved.span, span)
            if saved.span.overlaps(span):
                return self._up_to_date(region).twin(self._regions.spans[region], span)
        copy = self._copies.get(region)
        return copy.twin(self._regions.spans[region], span) if copy else span

    def set_aside(self, contents: Span) -> Span:
        """The same in memory that stays as it is when more is undone."""
        is_in_a_copy = any(contents.owner is copy.owner for copy in self._copies.values())
        return sweeps.duplicate(contents) if is_in_a_copy else contents

    def _up_to_date(self, region: int) -> Span:
        original = self._regions.spans[region]
        if region not in self._copies:
            self._copies[region] = sweeps.duplicate(original)
        for saved in self._pending.pop(region):
            target = self._copies[region].twin(original, saved.span)
            if isinstance(saved.contents, sweeps.Changes):
                saved.contents.undo(target)
            elif whole := saved.whole:
                sweeps.copy(target, whole)
        return self._copies[region]
