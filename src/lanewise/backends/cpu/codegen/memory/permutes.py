"""Accesses whose lanes lie at known distances: whole vectors move, and are shuffled."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

from lanewise.backends.cpu.codegen.memory.accesses import Access
from lanewise.backends.cpu.codegen.memory.readable import Readable
from lanewise.backends.cpu.llvm.assembler import FALSE, Reg, constant, i64
from lanewise.backends.cpu.llvm.shuffles import joined, part, picked
from lanewise.backends.cpu.planning.memory.patterns import Permutation


def _offset(access: Access, permutation: Permutation, position: int) -> Reg:
    distance = (position - permutation.positions[0]) * access.size
    return access.a.binary("add", access.values.first(access.offset), distance)


def _address(access: Access, permutation: Permutation, position: int) -> Reg:
    pointer = access.values.first(access.pointer)
    return access.a.address(pointer, _offset(access, permutation, position))


def load_permuted(access: Access, permutation: Permutation, readable: Readable) -> Reg:
    a, (positions, lanes), windows = access.a, permutation, permutation.windows
    least, most = min(positions), max(positions)
    reach, before, after = most - least, least - windows[0], windows[-1] + lanes - most
    in_bytes = (count * access.size for count in (reach, before, after))
    exists = readable.between(access.pointer, _offset(access, permutation, least), *in_bytes)

    def shuffled() -> Reg:
        addresses = (_address(access, permutation, start) for start in windows)
        loaded = dict(
            zip(windows, map(partial(a.load, access.element, lanes), addresses), strict=True)
        )
        sources = [(loaded[at - at % lanes], at % lanes) for at in positions]
        starts = range(0, len(sources), lanes)
        return joined(a, [picked(a, sources[start : start + lanes]) for start in starts])

    return access.values.choose(
        a.all(access.is_regular(), exists), shuffled, access.load_rarely, "likely"
    )


class PermutedStores:
    """Stores to different cells, each with its distance in elements from the first."""

    def __init__(self, stores: Mapping[Access, int], permutation: Permutation) -> None:
        self.leader = leader = next(iter(stores))
        self.a, self.masks, self.values = leader.a, leader.masks, leader.values
        self.lanes, self._address = permutation.lanes, partial(_address, leader, permutation)
        self.stores = stores
        self.sources = {
            position + distance: (access, lane)
            for access, distance in stores.items()
            for lane, position in enumerate(permutation.positions)
        }
        self.windows = Permutation(tuple(self.sources), self.lanes).windows

    def emit(self, is_regular: Reg) -> None:
        leader, target, choose = self.leader, self.leader.gang.target, self.values.choose
        can_mask = target.has_masked_store(leader.size) and not target.masks_stores_slowly
        has_gaps = len(self.windows) * self.lanes > len(self.sources)
        is_full = self.masks.is_full()
        if leader.is_scratch or can_mask:
            # A test of a mask that data has decided would often be mispredicted.
            is_plain = FALSE if has_gaps or self.masks.current.vector else is_full
            store = partial(choose, is_plain, self._windows, partial(self._windows, is_masked=True))
            choose(is_regular, store, self._one_by_one, "likely")
        else:
            wholly = self._elements if has_gaps else self._windows
            choose(self.a.all(is_regular, is_full), wholly, self._one_by_one)

    def _one_by_one(self) -> None:
        for access in self.stores:
            access.store_rarely()

    def _data(self, access: Access) -> Reg:
        return self.a.cast("bitcast", self.values.vector(access.op.args[2]), self.leader.element)

    def _elements(self) -> None:
        for position, (access, lane) in self.sources.items():
            self.a.store(self.a.extract(self._data(access), i64(lane)), self._address(position))

    def _windows(self, is_masked: bool = False) -> None:
        a, lanes, width = self.a, self.lanes, self.masks.width
        for start in self.windows:
            cells = [self.sources.get(position) for position in range(start, start + lanes)]
            filler = next(filter(None, cells))
            items = [
                (part(a, self._data(access), lane - lane % lanes, lanes), lane % lanes)
                for access, lane in (cell or filler for cell in cells)
            ]
            data, address = picked(a, items), self._address(start)
            if not is_masked:
                a.store(data, address)
                continue
            active = self.masks.to_vector(self.masks.current)
            order = [cell[1] if cell else width for cell in cells]
            spread = a.shuffle(active, order, constant(active.element, 0, width))
            flags = spread if spread.element == "i1" else a.compare("slt", spread, 0)
            self.leader.store_masked(data, address, flags)
