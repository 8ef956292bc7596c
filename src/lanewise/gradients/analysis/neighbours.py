"""Guesses which loads read a neighbouring thread's cell, as a stencil's do.

The guess comes from the offsets of one thread in the middle of the grid and of the threads next to
it. It need not hold for all: unless it is proved, the adjoint compares it with each real offset.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from operator import mul
from typing import NamedTuple

from lanewise import ir
from lanewise.gradients.analysis.activity import Flows
from lanewise.gradients.analysis.indexing import Indexing, Site, Sum
from lanewise.gradients.analysis.ownership import Ownership
from lanewise.ir.walk import repeated
from lanewise.passes.analysis.provenance import access_size

_MIN_THREADS = 4096  # Fewer would not repay a second launch.
_SMALL = 64  # A greater number is left to the launch, so that other sizes need no new code.

# A number, or the key under which each launch gives it.
Number = int | tuple[object, ...]


class Neighbour(NamedTuple):
    """Thread t usually loads the cell at `member` bytes into the home of thread `t + distances`."""

    load: ir.Op
    distances: tuple[Number, ...]
    member: int
    is_exact: bool = False  # It always does.
    has_owner: bool = False  # And that thread is always within the stencil's limits.


class Stencil(NamedTuple):
    """A thread's home is at `origin + sum(steps * t)`. No two share one, if `t < limits`."""

    window: int
    origin: Number
    steps: tuple[Number, ...]
    limits: tuple[Number, ...]
    neighbours: tuple[Neighbour, ...]


def find_stencils(
    flows: Flows,
    indexing: Indexing,
    sites: Sequence[Site],
    shape: tuple[Sequence[int], Sequence[int]],
    words: Sequence[int],
    numbers: dict[object, int],
) -> Iterator[Stencil]:
    """`shape` is the grid and the block. Adds the large numbers of the stencils to `numbers`."""
    totals = [blocks * threads for blocks, threads in zip(*shape, strict=True)]
    contested = [
        n
        for n, window in enumerate(flows.windows)
        if window.ownership < Ownership.OWN and len(window.ports) == 1 and window.is_read
    ]
    if not contested or totals[0] * totals[1] * totals[2] < _MIN_THREADS:
        return
    middle = [min(total * 3 // 7 + 1, max(total - 2, 0)) for total in totals]
    points = [middle, *([at + (n == axis) for n, at in enumerate(middle)] for axis in range(3))]
    here, *beside = (indexing.offsets_at(point, *shape, words) for point in points)
    in_loops, site_of = repeated(flows.kernel.body), {site.op: site for site in sites}

    for window in contested:
        loads = [op for op in flows.accesses[window] if op not in in_loops]
        known = [op for op in loads if all(op in offsets for offsets in (here, *beside))]
        steps = {
            op: tuple(
                (other[op] - here[op]) * (n > 1) for other, n in zip(beside, totals, strict=True)
            )
            for op in known
            if op.results[0].type.is_float
        }
        if steps and (found := _stencil(window, steps, here, middle, totals, numbers)):
            proved = (
                _proved(each, found, site_of.get(each.load), numbers) for each in found.neighbours
            )
            yield found._replace(neighbours=tuple(proved))


def _proved(
    neighbour: Neighbour, stencil: Stencil, site: Site | None, numbers: Mapping[object, int]
) -> Neighbour:
    """The same, with what the launch's numbers show of it."""

    def values(named: Sequence[Number]) -> list[int]:
        return [each if isinstance(each, int) else numbers[each] for each in named]

    if site is None:
        return neighbour
    steps, limits, distances = map(values, (stencil.steps, stencil.limits, neighbour.distances))
    first = sum(values([stencil.origin, neighbour.member])) + sum(map(mul, steps, distances))
    offset = site.offset.spelled_out()
    factors = {("global_idx", axis): step for axis, step in enumerate(steps) if step}
    if (offset.constant, {term.key: n for term, n in offset.terms.items()}) != (first, factors):
        return neighbour
    places = {term.key: site.bounds(Sum(0, {term: 1})) for term in offset.terms}
    has_owner = all(
        0 <= end + distances[axis] < limits[axis]
        for _, axis in factors
        for end in places["global_idx", axis]
    )
    return neighbour._replace(is_exact=True, has_owner=has_owner)


def _stencil(
    window: int,
    steps_of: Mapping[ir.Op, tuple[int, ...]],
    offsets: Mapping[ir.Op, int],
    middle: Sequence[int],
    totals: Sequence[int],
    numbers: dict[object, int],
) -> Stencil | None:
    steps = max(steps_of.values(), key=list(steps_of.values()).count)
    loads = sorted((op for op in steps_of if steps_of[op] == steps), key=offsets.__getitem__)
    axes = sorted((n for n in range(3) if totals[n] > 1), key=lambda n: abs(steps[n]))
    size, home_bytes = access_size(loads[0]), abs(steps[axes[0]])
    is_aligned = all(
        access_size(op) == size and not (offsets[op] - offsets[loads[0]]) % size for op in loads
    )
    if not is_aligned or home_bytes < size or any(step % size for step in steps):
        return None
    limits = list(totals)
    for inner, outer in pairwise(axes):
        limits[inner] = min(totals[inner], abs(steps[outer]) // abs(steps[inner]))
    if any(2 * limit < total for limit, total in zip(limits, totals, strict=True)):
        return None

    def number(value: int, *name: object) -> Number:
        if abs(value) <= _SMALL and name[0] not in ("origin", "limit"):
            return value
        numbers[window, *name] = value
        return window, *name

    # Usually the first thread's home is the array's first cell, and then every cell has an owner.
    centre = from_first = sum(map(mul, steps, middle))
    lowest, highest = offsets[loads[0]], offsets[loads[-1]]
    if not lowest - home_bytes < centre <= highest or (centre - lowest) % size:
        centre = offsets[loads[len(loads) // 2]]
        centre -= (centre - lowest) % home_bytes
    neighbours, far = [], dict[int, int]()
    for op in loads:
        member = (offsets[op] - centre) % home_bytes
        rest, distances = offsets[op] - centre - member, [0, 0, 0]
        for axis in reversed(axes):
            distances[axis] = round(rest / steps[axis])
            rest -= distances[axis] * steps[axis]
        named = (number(each, "distance", far.setdefault(each, len(far))) for each in distances)
        neighbours.append(Neighbour(op, tuple(named), member))
    origin = centre - from_first
    return Stencil(
        window,
        number(origin, "origin"),
        tuple(number(step, "step", axis) for axis, step in enumerate(steps)),
        tuple(number(limit, "limit", axis) for axis, limit in enumerate(limits)),
        tuple(neighbours),
    )
