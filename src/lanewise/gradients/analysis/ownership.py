"""Whether a cell's address tells which thread touches it, and in which turn of each loop.

An address is read like a number with digits. A digit can be read off if the lower ones together
stay below its factor, and it stays below the higher ones' factors.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from operator import sub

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
    """The addresses are those of the sites, in one space."""
    groups = _apart(sites, addresses)
    return min((_of_group(*group, grid, block) for group in groups), default=Ownership.ONCE)


def _apart(
    sites: Sequence[Site], addresses: Sequence[Sum]
) -> Iterator[tuple[Sequence[Site], Sequence[Sum]]]:
    """Groups that lie side by side, as the planes of an array do."""
    ranges = list(map(Site.bounds, sites, addresses))
    groups, reached = list[list[int]](), -math.inf
    for n in sorted(range(len(sites)), key=ranges.__getitem__):
        if ranges[n][0] >= reached:
            groups.append([])
        groups[-1].append(n)
        reached = max(reached, ranges[n][1] + access_size(sites[n].op))
    return (([sites[n] for n in group], [addresses[n] for n in group]) for group in groups)


def _of_group(
    sites: Sequence[Site], addresses: Sequence[Sum], grid: Sequence[int], block: Sequence[int]
) -> Ownership:
    reader = _Reader(sites)
    reader.read(addresses, max(access_size(site.op) for site in sites))
    told = min(map(reader.along, range(3), grid, block))
    if told < Ownership.OWN:
        return told
    knows_turns = all(loop in reader.known for site in sites for loop in site.loops)
    alike: defaultdict[int, set[ir.Op]] = defaultdict(set)
    for site, address in zip(sites, addresses, strict=True):
        alike[address.constant if _WHICH_SITE in reader.known else 0].add(site.op)
    group_of = {op: group for group in alike.values() for op in group}
    is_first = all(
        site.op.name != "load" and site.earlier.isdisjoint(group_of[site.op]) for site in sites
    )
    return Ownership.ONCE if knows_turns and is_first else Ownership.OWN


def _digits_of(constants: Sequence[int], item: int, width: int) -> list[tuple[int, int]]:
    """The factor and the span of each digit in which they differ: within an item, and beyond it."""
    least = min(constants)
    distances = [constant - least for constant in constants]
    members = [distance % item for distance in distances]
    if max(members) + width > item:
        members = [0] * len(distances)
    digits = members, list(map(sub, distances, members))
    return [(step, max(each) // step) for each in digits if (step := math.gcd(*each))]


def _modulus(parts: Iterable[Part]) -> int | None:
    """The number modulo which these parts tell their dividend. None if they tell all of it."""
    modulus = 1
    for _, low, high in sorted(parts, key=lambda part: part.low):
        if not modulus % low and high is None:
            return None
        modulus = high if high and high > modulus and not modulus % low else modulus
    return modulus


class _Reader:
    """Each list has an item for each site."""

    def __init__(self, sites: Sequence[Site]) -> None:
        self.sites = sites
        self.known: set[object] = set()
        for term, (low, high) in sites[0].narrowed.items():  # As after `if thread == 0`.
            if low == high and all(site.narrowed.get(term) == (low, high) for site in sites):
                self.learn([term] * len(sites))

    def parts_of(self, dividend: object) -> list[Part]:
        if dividend in self.known:
            return [Part(dividend, 1, None)]
        return [key for key in self.known if isinstance(key, Part) and key.dividend == dividend]

    def along(self, axis: int, blocks: int, threads: int) -> Ownership:
        """What is known of a thread's place along one axis."""
        in_block = _modulus(self.parts_of(("thread_idx", axis))) if threads > 1 else None
        parts = [Part(None, 1, math.gcd(in_block or 0, threads))]
        parts += self.parts_of(("global_idx", axis))
        if blocks == 1 or ("block_idx", axis) in self.known:
            parts.append(Part(None, threads, None))
        if _modulus(parts) is None:
            return Ownership.OWN
        tells_block = any(part.high is None and not threads % part.low for part in parts)
        return Ownership.BLOCK if tells_block else Ownership.SHARED

    def read(self, sums: Sequence[Sum], width: int = 1) -> None:
        """Notes what follows from knowing the sum's value, to within a width."""
        digits: defaultdict[int, list[list[Term]]] = defaultdict(lambda: [[] for _ in sums])
        for position, total in enumerate(sums):
            for term, factor in total.terms.items():
                digits[factor][position].append(term)
        spans = {factor: self._span(terms) for factor, terms in digits.items()}
        apart = _digits_of(
            [total.constant for total in sums], min(map(abs, digits), default=1), width
        )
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
        if apart and all(map(is_readable, range(len(spans), len(places)))):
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
        inner = [term.inner for term in terms if term.inner]
        if len(inner) < len(terms):
            return
        if isinstance(key, Part) and (modulus := _modulus(self.parts_of(key.dividend))):
            lows, highs = zip(*map(Site.bounds, self.sites, inner), strict=True)
            if max(highs) - min(lows) >= modulus:
                return
        self.read(inner)
