"""All that the tape works out about a launch, apart from where its arrays lie.

That takes as long as a few hundred small launches, so it is kept with the kernel.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lanewise import _native, ir
from lanewise.errors import LaunchError
from lanewise.gradients.analysis.neighbours import Stencil, find_stencils
from lanewise.gradients.analysis.ownership import Ownership
from lanewise.gradients.analysis.windows import Placed
from lanewise.gradients.history.spans import HOST, Space, Span, locate
from lanewise.gradients.launches.programs import Program
from lanewise.language.types import ArrayType
from lanewise.runtime.arrays.array import viewed
from lanewise.runtime.launch.arguments import Argument
from lanewise.runtime.launch.specialisation import Specialisation
from lanewise.runtime.launch.variants import Variants, guarded
from lanewise.runtime.storage import layout as layouts
from lanewise.runtime.storage.view import DeviceView

_MAX_HOT_BYTES, _LEAST_REREADS = 1024, 4

Address = tuple[Space, int]  # Of an array's item at index 0.


class Stretch(NamedTuple):
    """Bytes, counted from the address of one of the launch's arrays."""

    array: int
    low: int
    high: int


def address_of(leaf: Argument) -> Address:
    if isinstance(leaf.source, DeviceView):
        return locate(leaf.source.device, *leaf.source._place)
    if leaf.host is None:
        raise LaunchError("a tape cannot record a launch that takes a bare address as a pointer")
    return HOST, leaf.words[0]


def overlaps(arrays: Sequence[Stretch], addresses: Sequence[Address]) -> tuple[object, ...]:
    """Which arrays overlap, and how far apart they then are."""
    ends = [(at + low, at + high, n) for (n, low, high), (_, at) in zip(arrays, addresses)]  # noqa: B905
    ends.sort()
    found = []
    for position, (start, stop, first) in enumerate(ends):
        for other_start, _, second in ends[position + 1 :]:
            if other_start >= stop:
                break
            if addresses[first][0] == addresses[second][0]:
                found.append((first, second, other_start - start))
    return tuple(sorted(found))


class Pattern:
    def __init__(
        self, variants: Variants, chosen: Specialisation, launcher: _native.Launcher
    ) -> None:
        self.device, self.grid, self.block = chosen.device, launcher.griddim, launcher.blockdim
        self.program = _program(variants, chosen, self.block)
        self.words: list[Any] = []  # With null for each pointer.
        self.placed: dict[int, Placed] = {}
        for leaf in chosen.leaves:
            position = len(self.words)
            self.words += leaf.words
            if isinstance(leaf.type, ArrayType):
                self.placed[position] = _placed(leaf, leaf.type)
                self.words[position] = self.device._pointer(0, 0)
        # Another launch may give other numbers for these, unless a shape has come from them.
        self.float_places = [n for n, word in enumerate(self.words) if isinstance(word, float)]
        self.serves_any_floats = not chosen.translation.late_shapes
        self.constants = list(_constant_arrays(variants))
        self._numbers = {position: n for n, position in enumerate(self.placed)}
        self.arrays = [Stretch(n, at.low, at.high) for n, at in enumerate(self.placed.values())]

        footprint = self.program.footprints.of(self.grid, self.block, self.words, self.placed)
        self.turns, self.accesses, self.tiles = footprint.turns, footprint.accesses, footprint.tiles
        self._sites = footprint.sites
        self.threads = math.prod((*self.grid, *self.block))
        turns = (self.turns.get(loop, (0, math.inf))[1] for loop in self.program.loops)
        self.work = self.threads and self.threads * (sum(self.accesses) + sum(turns))
        self.flows, self.needed_before, self.needed_after = self.program.arranged(footprint.windows)
        self.watched = sorted({*self.needed_before, *self.needed_after, *self.flows.with_floats})
        firsts = (window.ports[0].position for window in footprint.windows)
        self.windows = [
            self._stretch(at, *ends) for at, ends in zip(firsts, footprint.ranges, strict=True)
        ]
        self.overwritten = [self._stretch(*each) for each in footprint.written]
        self.plans: dict[object, Any] = {}

    def _stretch(self, position: int, start: int, stop: int) -> Stretch:
        address = self.placed[position].address
        return Stretch(self._numbers[position], start - address, stop - address)

    @property
    def hot_windows(self) -> tuple[tuple[int, int], ...]:
        """For these, a thread does better to sum its gradients by itself before it adds them."""
        found = []
        for number, window in enumerate(self.flows.windows):
            nbytes = self.windows[number].high - self.windows[number].low
            is_contested = window.ownership < Ownership.OWN and not window.is_written
            is_hot = self.accesses[number] * window.grain >= _LEAST_REREADS * nbytes
            if is_contested and is_hot and 0 < nbytes <= _MAX_HOT_BYTES:
                found.append((number, 1 << (nbytes - 1).bit_length()))
        return tuple(found)

    @cached_property
    def for_adjoints(self) -> tuple[tuple[Stencil, ...], dict[object, int]]:
        """The launch's stencils, and each number that an adjoint may ask for."""
        numbers: dict[object, int] = {("turns", loop): n for loop, (_, n) in self.turns.items()}
        for number, window in enumerate(self.flows.windows):
            _, low, high = self.windows[number]
            start = self.placed[window.ports[0].position].address + low
            numbers["bytes", number] = high - low
            for position, _ in window.ports:  # From the window's start to item 0, in grains.
                distance = self.placed[position].address - start
                numbers["shift", number, position] = distance // window.grain
        indexing, shape = self.program.footprints.indexing, (self.grid, self.block)
        stencils = find_stencils(self.flows, indexing, self._sites, shape, self.words, numbers)
        return tuple(stencils), numbers


def _placed(leaf: Argument, type: ArrayType) -> Placed:
    dtype, strides = type.dtype.dtype, leaf.words[1 + type.ndim :]
    low, high = layouts.span(leaf.words[1 : 1 + type.ndim], strides, dtype.itemsize)
    return Placed(*address_of(leaf), low, high, math.gcd(dtype.itemsize, *strides), dtype.kind)


def _constant_arrays(variants: Variants) -> Iterator[Span]:
    for bindings in getattr(variants.source, "bindings", {}).values():
        for bound in bindings.values():
            match bound:
                case (np.ndarray() as array, ir.Allocation()):
                    yield Span.of(viewed(array))


def _program(variants: Variants, chosen: Specialisation, block: tuple[int, ...]) -> Program:
    programs = variants.kept_for_gradients.setdefault(Program, {})
    assumptions = chosen.assumptions._replace(block=block)
    key = chosen.kernel.function, assumptions
    if key not in programs:
        with guarded(chosen.kernel):
            programs[key] = Program(chosen.kernel, assumptions)
    program: Program = programs[key]
    return program
