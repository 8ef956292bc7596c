"""Whether a cell's address tells which thread touches it, and in which turn of each loop.

An address is read like a number with digits. A digit can be read off if the lower ones together
stay below its factor, and it stays below the higher ones' factors.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from enum import IntEnum

from lanewise import ir
from lanewise.gradients.analysis.indexing import Part, Site, Sum, Term
from lanewise.passes.analysis.provenance import access_size

_WHICH_SITE = object()  # The key of the digit in which the sites' constants differ.


class Ownership(IntEnum):
    SHARED = 0  # Two threads may touch one cell.
    BLOCK = 1  # If so, they are of one block.
    OWN = 2
    ONCE = 3  # A cell is written at most once in the whole launch, and is not read.


def ownership(
    sites: Sequence[Site], addresses: Sequence[Sum], grid: Sequence[int], block: Sequence[int]
) -> Ownership:
    if not sites:
        return Ownership.ONCE
    reader = _Reader(sites)
    reader.read(addresses, max(access_size(site.op) for site in sites))
    for name, counts, otherwise in (
        ("block_idx", grid, Ownership.SHARED),
        ("thread_idx", block, Ownership.BLOCK),
    ):
        for axis, count in enumerate(counts):
            if count > 1 and reader.known.isdisjoint({(name, axis), ("global_idx", axis)}):
                return otherwise
    knows_turns = all(loop in reader.known for site in sites for loop in site.loops)
    alike: defaultdict[int, set[ir.Op]] = defaultdict(set)
    for site, address in zip(sites, addresses, strict=True):
        alike[address.constant if _WHICH_SITE in reader.known else 0].add(site.op)
    group_of = {op: group for group in alike.values() for op in group}
    is_first = all(
        site.op.name != "load" and site.earlier.isdisjoint(group_of[site.op]) for site in sites
    )
    return Ownership.ONCE if knows_turns and is_first else Ownership.OWN


class _Reader:
    """Each list has an item for each site."""

    def __init__(self, sites: Sequence[Site]) -> None:
        self.sites = sites
        self.known: set[object] = set()
        for term, (low, high) in sites[0].narrowed.items():  # As after `if thread == 0`.
            if low == high and all(site.narrowed.get(term) == (low, high) for site in sites):
                self.learn([term] * len(sites))

    def read(self, sums: Sequence[Sum], width: int = 1) -> None:
        """Notes what follows from knowing the sum's value, to within a width."""
        digits: defaultdict[int, list[list[Term]]] = defaultdict(lambda: [[] for _ in sums])
        for position, total in enumerate(sums):
            for term, factor in total.terms.items():
                digits[factor][position].append(term)
        spans = {factor: self._span(terms) for factor, terms in digits.items()}
        constants = [total.constant for total in sums]
        step = math.gcd(*(constant - constants[0] for constant in constants))
        apart = [(step, (max(constants) - min(constants)) // step)] if step else []
        places = [(abs(factor), span) for factor, span in spans.items()] + apart

        def is_readable(position: int) -> bool:
            factor, span = places[position]
            others = [place for n, place in enumerate(places) if n != position and place[1]]
            below = width + sum(other * length for other, length in others if other <= factor)
            above = math.gcd(*(other for other, _ in others if other > factor))
            return not span or (below <= factor and not 0 < above < below + factor * span)

        for position, terms in enumerate(digits.values()):
            if all(len(own) == 1 for own in terms) and is_readable(position):
                self.learn([own[0] for own in terms])
        if apart and is_readable(len(places) - 1):
            self.known.add(_WHICH_SITE)

    def _span(self, terms: list[list[Term]]) -> int:
        sums = (Sum(0, dict.fromkeys(own, 1)) for own in terms)
        lows, highs = zip(*map(Site.bounds, self.sites, sums), strict=True)
        return int(max(highs) - min(lows))

    def learn(self, terms: Sequence[Term]) -> None:
        key = terms[0].key
        if any(term.key != key for term in terms):
            return
        self.known.add(key)
        if (
            isinstance(key, Part)
            and key._replace(is_quotient=not key.is_quotient) not in self.known
        ):
            return
        inner = [term.inner for term in terms if term.inner]
        if len(inner) == len(terms):
            self.read(inner)
