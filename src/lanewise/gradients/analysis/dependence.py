"""Whether the writes to a cell that a load reads all come before that load, or all after it.

A kernel has no races. So of two accesses to one cell, even by different threads, the one in the
earlier turn of their loops comes first, and within one turn the one on the earlier line.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from enum import Flag
from itertools import takewhile
from typing import NamedTuple

from lanewise import ir
from lanewise.gradients.analysis.indexing import Site, Sum, Term
from lanewise.passes.analysis.provenance import access_size

_MAX_PAIRS = 1024  # Of a load and a write, in one window.
_MAX_GUESSES = 64  # For one pair.


class _When(Flag):
    """A write may come at these times, as a load sees it."""

    NEVER = 0
    EARLIER = 1
    LATER = 2
    ANY = 3


class Loads(NamedTuple):
    """Those that give what a window held before the launch, and what it holds afterwards."""

    initial: frozenset[ir.Op] = frozenset()
    final: frozenset[ir.Op] = frozenset()


def sort_loads(sites: Sequence[Site], addresses: Sequence[Sum]) -> Loads:
    """For all the accesses to a window."""
    placed = [site._replace(offset=address) for site, address in zip(sites, addresses, strict=True)]
    loads = [site for site in placed if site.op.name == "load"]
    writes = [site for site in placed if site.op.name != "load"]
    if not writes or len(loads) * len(writes) > _MAX_PAIRS:
        return Loads()
    times = dict.fromkeys((load.op for load in loads), _When.NEVER)
    for load in loads:
        for write in writes:
            times[load.op] |= _Pair(load, write).when()
    return Loads(
        frozenset(op for op, when in times.items() if _When.EARLIER not in when),
        frozenset(op for op, when in times.items() if _When.LATER not in when),
    )


class _Unknown(NamedTuple):
    """A term of the write's address less its twin in the load's, or a term that has no twin."""

    factor: int
    bounds: ir.Range
    key: object = None  # The coordinate, or the loop, if both terms are the same one.
    inner: tuple[Sum, Sum] | None = None  # What both terms equal.


class _Equation(NamedTuple):
    """The sum of the unknowns, times their factors, lies from `low` to `high`."""

    unknowns: Sequence[_Unknown]  # With the greatest factor first.
    low: int
    high: int


class _TooHard(Exception):
    pass


class _Pair:
    def __init__(self, load: Site, write: Site) -> None:
        self.load, self.write, self.guesses = load, write, 0
        alike = takewhile(lambda pair: pair[0] is pair[1], zip(load.loops, write.loops))  # noqa: B905
        self.loops = [loop for loop, _ in alike]
        self.by_line = _When.EARLIER if write.number < load.number else _When.LATER

    def when(self) -> _When:
        if not self.loops:
            return self.by_line
        gaps = 1 - access_size(self.write.op), access_size(self.load.op) - 1
        found = _When.NEVER
        try:
            for distances in self.solutions(
                [self.equation(self.load.offset, self.write.offset, *gaps)], {}
            ):
                found |= self.order(distances)
        except _TooHard:
            return _When.ANY
        return found

    def order(self, distances: Mapping[object, int]) -> _When:
        for loop in self.loops:
            if loop not in distances:
                return _When.ANY
            if distances[loop]:
                return _When.LATER if distances[loop] > 0 else _When.EARLIER
        return self.by_line

    def equation(self, loaded: Sum, written: Sum, low: int, high: int) -> _Equation:
        """It says that the second sum is greater than the first by so much."""
        by_factor: defaultdict[int, tuple[list[Term], list[Term]]] = defaultdict(lambda: ([], []))
        for side, total in enumerate((loaded, written)):
            for term, factor in total.terms.items():
                by_factor[factor][side].append(term)
        unknowns = [self.unknown(factor, *terms) for factor, terms in by_factor.items()]
        unknowns.sort(key=lambda each: -abs(each.factor))
        known = written.constant - loaded.constant
        return _Equation(unknowns, low - known, high - known)

    def unknown(self, factor: int, loaded: list[Term], written: list[Term]) -> _Unknown:
        least, most = self.load.bounds(Sum(0, dict.fromkeys(loaded, 1)))
        low, high = self.write.bounds(Sum(0, dict.fromkeys(written, 1)))
        found = _Unknown(factor, (low - most, high - least))
        if len(loaded) != 1 or len(written) != 1 or loaded[0].key != written[0].key:
            return found
        first, second = loaded[0], written[0]
        if first.key is None and first.inner and second.inner:
            return found._replace(inner=(first.inner, second.inner))
        return found if first.inner else found._replace(key=first.key)

    def solutions(
        self, equations: Sequence[_Equation], known: dict[object, int]
    ) -> Iterator[dict[object, int]]:
        """Each has the distances, from the load to the write, in some coordinates and loops."""
        if not equations:
            yield known
            return
        (unknowns, low, high), *later = equations
        if not unknowns:
            yield from self.solutions(later, known) if low <= 0 <= high else ()
            return

        def bounds(each: _Unknown) -> ir.Range:
            return (known[each.key],) * 2 if each.key in known else each.bounds

        first, *others = unknowns
        reaches = [sorted(each.factor * end for end in bounds(each)) for each in others]
        least, most = low - sum(top for _, top in reaches), high - sum(foot for foot, _ in reaches)
        least, most = (least, most) if first.factor > 0 else (-most, -least)
        start = max(-(-least // abs(first.factor)), bounds(first)[0])
        for value in range(start, min(most // abs(first.factor), bounds(first)[1]) + 1):
            self.guesses += 1
            if self.guesses > _MAX_GUESSES:
                raise _TooHard
            rest = _Equation(others, low - first.factor * value, high - first.factor * value)
            inner = [self.equation(*first.inner, value, value)] if first.inner else []
            more = known if first.key is None else known | {first.key: value}
            yield from self.solutions([rest, *later, *inner], more)
