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


class Tallies:
    """Those of one backward pass. `regions` has the region of each window of each plan."""

    def __init__(
        self,
        plans: Sequence[Plan | None],
        regions: Mapping[Plan, Sequence[int]],
        spans: Sequence[Span],
        shadow: Callable[[Span], Span],
    ) -> None:
        repeats, workers = Counter(plans), min(environment.num_threads(), abi.MAX_THREADS)
        uses: defaultdict[int, dict[Plan, Additions | None]] = defaultdict(dict)
        for plan, numbers in regions.items():
            for window, additions in plan.shadowed.items():
                alone = plan not in uses[numbers[window]]
                uses[numbers[window]][plan] = additions if alone else None
        self._by_region: dict[int, _Tally] = {}
        self._to_open: defaultdict[Plan, list[_Tally]] = defaultdict(list)
        self._to_merge: defaultdict[Plan, list[_Tally]] = defaultdict(list)
        room = abi.MAX_COPIED_BYTES // workers
        for region, by_plan in uses.items():
            adding = {plan: each for plan, each in by_plan.items() if each}
            dtypes = {each.dtype for each in adding.values()}
            if len(dtypes) != 1:
                continue
            dtype, span = dtypes.pop(), spans[region]
            merges = 1 + sum(repeats[plan] for plan in by_plan if plan not in adding)
            updates = sum(repeats[plan] * each.most for plan, each in adding.items())
            is_often = sum(repeats[plan] for plan in adding) >= _LEAST_LAUNCHES * merges
            pays = is_often and updates * _BYTES_PER_UPDATE >= merges * workers * span.nbytes
            if pays and span.nbytes <= room and not (span.start | span.stop) % dtype.itemsize:
                room -= span.nbytes
                self._by_region[region] = tally = _Tally(shadow(span), dtype, workers)
                for plan in by_plan:
                    (self._to_open if plan in adding else self._to_merge)[plan].append(tally)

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
