"""What both frameworks ask of a launch: which arrays it touches, and whether to skip it."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lanewise import _native, limits
from lanewise.errors import LaunchError
from lanewise.runtime.arrays.array import Array, viewed
from lanewise.runtime.recording import Shown
from lanewise.runtime.storage.layout import NDArray
from lanewise.runtime.storage.view import DeviceView

_NUMBERS = frozenset({bool, int, float, *(np.dtype(code).type for code in "?bBhHiIlLqQfd")})


class Touched(NamedTuple):
    """An array of a launch. Off the host its layout is a shadow, which is never read."""

    layout: NDArray
    address: int | None  # Of its first item. OpenCL's memory has none.
    view: DeviceView | None  # None for NumPy's memory.
    is_written: bool

    def array(self) -> Array:
        return viewed(self.layout) if self.view is None else self.view._as(Array)


def arrays_of(launch: Shown) -> list[Touched]:
    """The types of the arguments decide what is written, so plain ones are looked at only once."""
    arrays = [arg for arg in launch.args if type(arg) is np.ndarray]
    kinds = [
        (arg.dtype, arg.ndim, arg.flags.num) if type(arg) is np.ndarray else type(arg)
        for arg in launch.args
    ]
    is_plain = not launch.kwargs and len(arrays) + sum(map(_NUMBERS.__contains__, kinds)) == len(
        kinds
    )
    known = launch.variants.kept_for_gradients.setdefault(Touched, {})
    if is_plain and (flags := known.get(tuple(kinds))) is not None:
        pairs = zip(arrays, flags, strict=True)
        return [Touched(array, _native.address_of(array), None, flag) for array, flag in pairs]

    chosen, found, position = launch.specialise(), [], 0
    for leaf in chosen.leaves:
        view = leaf.source if isinstance(leaf.source, DeviceView) else None
        layout = leaf.host if view is None else view._layout
        if layout is not None:
            address = leaf.words[0] if isinstance(leaf.words[0], int) else None
            found.append(Touched(layout, address, view, position in chosen.translation.written))
        position += len(leaf.words)
    if is_plain and len(found) == len(arrays):  # It captures none.
        known[tuple(kinds)] = [each.is_written for each in found]
    return found


def root_of(layout: NDArray) -> NDArray:
    """The array that a NumPy array is in the end a view of."""
    while isinstance(layout.base, np.ndarray):
        layout = layout.base
    return layout


class Rehearsal:
    """A recorder for a run that only learns the results' shapes, from arguments without values.

    It skips the launches that depend on those. Others run, since they may fill a table that the
    program keeps for later calls.
    """

    def __init__(self) -> None:
        self._unknown: dict[int, NDArray] = {}  # By `id`.
        self._skipped = 0

    def add_unknown(self, layout: NDArray) -> None:
        root = root_of(layout)
        self._unknown[id(root)] = root

    def is_unknown(self, layout: NDArray) -> bool:
        return id(root_of(layout)) in self._unknown

    def _record_launch(self, launch: Shown, run: Callable[[], None]) -> None:
        arrays = arrays_of(launch)
        if not any(self.is_unknown(each.layout) for each in arrays):
            run()
            return
        self._skipped += 1
        if self._skipped > limits.MAX_REHEARSED_LAUNCHES:  # It may wait for a value to converge.
            raise LaunchError(f"the function has not ended after {self._skipped - 1} launches")
        for each in arrays:
            if each.is_written:
                self.add_unknown(each.layout)
