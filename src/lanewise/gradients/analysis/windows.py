"""Which memory a launch may read and write.

An array argument has two ports, one for its loads and one for its stores and atomics. Each reaches
a range of addresses. Ports whose ranges overlap make one window. So two views of one array share a
window, and `x[t]` and `x[t + 1]` do not.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lanewise import ir
from lanewise.gradients.analysis.dependence import Loads, sort_loads
from lanewise.gradients.analysis.indexing import Indexing, Site, Sum
from lanewise.gradients.analysis.ownership import Ownership, ownership
from lanewise.ir.ops import ACCESSES
from lanewise.ir.walk import operations
from lanewise.passes.analysis.provenance import access_size


class Port(NamedTuple):
    position: int  # Of the pointer, among the kernel's parameters.
    is_write: bool


class Placed(NamedTuple):
    """An array argument. Its range and its address count in bytes."""

    space: object  # Only within one space can addresses be compared.
    address: int  # Of the item at index 0.
    low: int  # Both from the address.
    high: int
    grain: int  # It divides the strides and the size of an item.
    kind: str  # Of its dtype, as NumPy has it.


class Window(NamedTuple):
    """What an adjoint's code depends on."""

    ports: tuple[Port, ...]
    ownership: Ownership
    grain: int  # It divides the window's size, and the distances between its items.
    has_fields: bool
    holds_floats: bool
    loads: Loads
    is_whole: bool  # It is all of each of its arrays, and starts with their item 0.

    @property
    def is_written(self) -> bool:
        return any(port.is_write for port in self.ports)

    @property
    def is_read(self) -> bool:
        return not all(port.is_write for port in self.ports)


class Footprint(NamedTuple):
    windows: tuple[Window, ...]
    ranges: Sequence[ir.Range]  # Of each window: its first address, and the one past its last.
    written: Sequence[tuple[int, int, int]]  # A pointer's position, and such a range.
    turns: Mapping[ir.Loop, ir.Range]
    accesses: Sequence[float]  # To each window by one thread, at most.
    tiles: frozenset[ir.Allocation]  # The shared arrays in which only one thread stores to a cell.
    sites: Sequence[Site]


class _Survey:
    """The sites of each port, and the offsets that they reach."""

    def __init__(self, positions: Mapping[ir.Value, int], sites: list[Site]) -> None:
        self.sites: defaultdict[Port, list[Site]] = defaultdict(list)
        self.reach: dict[Port, ir.Range] = {}
        self.shared: defaultdict[ir.Allocation, list[Site]] = defaultdict(list)
        for site in sites:
            if declaration := site.op.args[0].op:
                self.shared[declaration.memory].append(site)
                continue
            port = Port(positions[site.op.args[0]], site.op.name != "load")
            self.sites[port].append(site)
            low, high = site.bounds(site.offset)
            least, most = self.reach.get(port, (low, high))
            self.reach[port] = min(least, low), max(most, high + access_size(site.op))


class Footprints:
    """Those of one kernel's launches."""

    def __init__(self, kernel: ir.Function) -> None:
        self.indexing = Indexing(kernel)
        self._positions = {param: n for n, param in enumerate(kernel.params)}
        self._ports: set[Port] = set()
        self._handed_on: set[Port] = set()  # To a function, which may read all of the array.
        for op in operations(kernel.body):
            for pointer in (arg for arg in op.args if arg.type is ir.GLOBAL):
                port = Port(self._positions[pointer], op.name in ("store", "atomic"))
                self._ports.add(port)
                if op.name not in ACCESSES:
                    self._handed_on |= {port, *self._written_by_call(op, port)}
        self._ports |= self._handed_on

    @staticmethod
    def _written_by_call(op: ir.Op, port: Port) -> list[Port]:
        return [port._replace(is_write=True)] * getattr(op.attr, "has_effects", True)

    def of(
        self,
        grid: Sequence[int],
        block: Sequence[int],
        words: Sequence[int],
        arrays: Mapping[int, Placed],
    ) -> Footprint:
        sites, turns = ([], {}) if 0 in grid else self.indexing.survey(grid, block, words)
        survey = _Survey(self._positions, sites)
        reached = []
        for port in self._ports:
            array = arrays[port.position]
            whole = array.low, array.high
            low, high = whole if port in self._handed_on else survey.reach.get(port, (0, 0))
            low, high = max(low, array.low), min(high, array.high)
            if (
                2 * (high - low) > array.high - array.low
            ):  # So that most launches agree on the ends.
                low, high = whole
            elif low < high:  # Whole grains, so that a window is aligned as its array is.
                low, high = (
                    low - (low - array.low) % array.grain,
                    high + (array.low - high) % array.grain,
                )
            reached.append((array.address + low, array.address + max(low, high), port))
        groups = _overlapping(sorted(reached), arrays)
        windows, accesses = [], []
        for start, stop, ports in groups:
            own = [arrays[port.position] for port in ports]
            grains = [each for array in own for each in (array.grain, array.address - start)]
            kinds = {array.kind for array in own}
            placed = [
                (site, arrays[port.position]) for port in ports for site in survey.sites[port]
            ]
            addresses = [site.offset.plus(Sum(array.address, {})) for site, array in placed]
            inside = [site for site, _ in placed]
            is_in_sight = self._handed_on.isdisjoint(ports)
            bounds = ([turns.get(loop, (0, math.inf))[1] for loop in site.loops] for site in inside)
            accesses.append(sum(map(math.prod, bounds)))
            windows.append(
                Window(
                    ports,
                    ownership(inside, addresses, grid, block),
                    math.gcd(stop - start, *grains),
                    kinds == {"V"},
                    not kinds.isdisjoint("fcV"),
                    sort_loads(inside, addresses) if is_in_sight else Loads(),
                    all((start, stop) == (each.address, each.address + each.high) for each in own),
                )
            )
        written = [(port.position, start, stop) for start, stop, port in reached if port.is_write]
        ranges = [(start, stop) for start, stop, _ in groups]
        tiles = frozenset(
            memory
            for memory, stores in survey.shared.items()
            if memory.size is not None
            if ownership(stores, [site.offset for site in stores], (1, 1, 1), block)
            >= Ownership.OWN
        )
        return Footprint(tuple(windows), ranges, written, turns, accesses, tiles, sites)


def _overlapping(
    reached: Sequence[tuple[int, int, Port]], arrays: Mapping[int, Placed]
) -> list[tuple[int, int, tuple[Port, ...]]]:
    """The groups of these sorted ranges, in the order of their ports."""
    groups: list[tuple[int, int, tuple[Port, ...]]] = []
    last: dict[object, int] = {}  # The latest group in each space.
    for start, stop, port in reached:
        space = arrays[port.position].space
        if start < stop and space in last and start < groups[last[space]][1]:
            first, end, ports = groups[last[space]]
            groups[last[space]] = first, max(end, stop), tuple(sorted((*ports, port)))
            continue
        if start < stop:
            last[space] = len(groups)
        groups.append((start, stop, (port,)))
    return sorted(groups, key=lambda group: group[2])
