"""Copies of a shadow, one for each of the CPU's workers, to which many adjoints add without locks.

One launch that scatters a few updates over a large array does not repay them, but a hundred do.
"""

from __future__ import annotations

import struct
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from lanewise import environment
from lanewise.backends.cpu import abi
from lanewise.gradients.history import sweeps
from lanewise.gradients.history.regions import NO_REGION
from lanewise.gradients.history.spans import ALIGNMENT, HOST, Span, new_span
from lanewise.gradients.steps import Additions, Plan

_BYTES_PER_UPDATE = 32  # To clear and merge so many takes as long as one locked update.
_LEAST_LAUNCHES = 4  # For each merge. A single launch makes its own copies, if they pay.


class _Tally:
    def __init__(self, shadow: Span, dtype: np.dtype[np.floating], workers: int) -> None:
        lead = shadow.start % ALIGNMENT
        pitch = lead + shadow.nbytes + -shadow.stop % ALIGNMENT + abi.COPY_PADDING
        self._target, self._all = shadow.items(dtype), new_span(HOST.device, workers * pitch)
        self._copies = self._all.items(dtype).reshape(workers, -1)[:, lead // dtype.itemsize :]
        loan = abi.Loan(shadow.start, shadow.stop, self._all.start + lead, pitch, workers)
        self.loan, self._is_open = struct.pack(f"{len(loan)}q", *loan), False

    def open(self) -> None:
        if not self._is_open:
            sweeps.clear(self._all)
            self._is_open = True

    def merge(self) -> None:
        if self._is_open:
            sweeps.add_rows(self._target, self._copies)
            self._is_open = False


def _uses(regions: Mapping[Plan, Sequence[int]]) -> dict[int, dict[Plan, Additions | None]]:
    """For each region, the plans that use its shadow, with their additions if that is all."""
    uses: defaultdict[int, dict[Plan, Additions | None]] = defaultdict(dict)
    for plan, numbers in regions.items():
        for window, additions in plan.shadowed.items():
            by_plan = uses[numbers[window]]
            by_plan[plan] = None if plan in by_plan else additions
    uses.pop(NO_REGION, None)
    return uses


class Tallies:
    """Those of one backward pass. `regions` has the region of each window of each plan."""

    def __init__(
        self,
        plans: Sequence[Plan | None],
        regions: Mapping[Plan, Sequence[int]],
        spans: Sequence[Span],
        shadow: Callable[[Span], Span],
    ) -> None:
        self._repeats = Counter(plans)
        self._workers = min(environment.num_threads(), abi.MAX_THREADS)
        self._by_region: dict[int, _Tally] = {}
        self._to_open: defaultdict[Plan, list[_Tally]] = defaultdict(list)
        self._to_merge: defaultdict[Plan, list[_Tally]] = defaultdict(list)
        room = abi.MAX_COPIED_BYTES // self._workers
        for region, by_plan in _uses(regions).items():
            span, dtypes = spans[region], {each.dtype for each in by_plan.values() if each}
            if len(dtypes) != 1 or span.nbytes > room or not self._pays(by_plan, span.nbytes):
                continue
            if not (span.start | span.stop) % (dtype := dtypes.pop()).itemsize:
                room -= span.nbytes
                self._by_region[region] = tally = _Tally(shadow(span), dtype, self._workers)
                for plan, additions in by_plan.items():
                    (self._to_open if additions else self._to_merge)[plan].append(tally)

    def _pays(self, by_plan: Mapping[Plan, Additions | None], nbytes: int) -> bool:
        adding = [(self._repeats[plan], each.most) for plan, each in by_plan.items() if each]
        launches, updates = sum(n for n, _ in adding), sum(n * most for n, most in adding)
        merges = 1 + sum(map(self._repeats.__getitem__, by_plan)) - launches
        is_often = launches >= _LEAST_LAUNCHES * merges
        return is_often and updates * _BYTES_PER_UPDATE >= merges * self._workers * nbytes

    def loans(self, plan: Plan) -> bytes:
        return b"".join(tally.loan for tally in self._to_open.get(plan, ()))

    def prepare(self, plan: Plan) -> None:
        """Before each time that it runs."""
        for tally in self._to_merge.get(plan, ()):
            tally.merge()
        for tally in self._to_open.get(plan, ()):
            tally.open()

    def merge(self, regions: Iterable[int]) -> None:
        """Before their shadows are read."""
        for region in self._by_region.keys() & regions:
            self._by_region[region].merge()
