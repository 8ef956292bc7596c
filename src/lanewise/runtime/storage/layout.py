"""Shapes and strides. A NumPy array describes every array's layout, so NumPy does the slicing."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from lanewise import _native

NDArray = np.ndarray[Any, Any]
Order = Literal["C", "F"]

SHADOW_ORIGIN = 1 << 62  # Nothing is mapped here.


class Shadow(np.ndarray[Any, Any]):
    """The layout of an array that is not on the host. Its items must never be touched.

    Its address, less SHADOW_ORIGIN, is the array's offset from its handle.
    """

    def __repr__(self) -> str:  # Debuggers and test runners print local variables.
        return f"<layout {self.shape} of {self.dtype}, strides {self.strides}>"

    __str__ = __repr__


def span(shape: Sequence[int], strides: Sequence[int], itemsize: int) -> tuple[int, int]:
    """The first byte that items occupy and the one past the last, from the item at index 0."""
    if 0 in shape:
        return 0, 0
    low, high = 0, itemsize
    for extent, stride in zip(shape, strides, strict=True):
        if stride < 0:
            low += (extent - 1) * stride
        else:
            high += (extent - 1) * stride
    return low, high


def span_of(layout: NDArray) -> tuple[int, int]:
    return span(layout.shape, layout.strides, layout.itemsize)


def compact_strides(shape: Sequence[int], itemsize: int, order: Order = "C") -> tuple[int, ...]:
    strides = []
    for extent in shape if order == "F" else reversed(shape):
        strides.append(itemsize)
        itemsize *= extent
    return tuple(strides if order == "F" else reversed(strides))


def at(
    address: int,
    shape: Sequence[int],
    strides: Sequence[int],
    dtype: np.dtype[Any],
    owner: object,
    writable: bool = True,
    kind: type[NDArray] = np.ndarray,
) -> NDArray:
    """A view of the memory at an address, which keeps `owner` alive."""
    low, high = span(shape, strides, dtype.itemsize)
    memory = _native.bytes_at(address + low, high - low, writable, owner)
    return kind(shape, dtype, memory, -low, strides)


def as_order(order: str) -> Order:
    match str(order).strip().upper():
        case "C":
            return "C"
        case "F":
            return "F"
    raise ValueError(f"the order must be 'C' or 'F', not {order!r}")


def order_for(layout: NDArray, order: str) -> Order:
    """Also takes NumPy's "A", which depends on the array."""
    if str(order).strip().upper() == "A":
        return "F" if layout.flags.fnc else "C"
    return as_order(order)


def order_of(layout: NDArray) -> Order:
    """The compact order that is nearest to this layout's."""
    steps = [abs(s) for n, s in zip(layout.shape, layout.strides, strict=True) if n > 1 and s]
    return "F" if len(steps) > 1 and steps == sorted(set(steps)) else "C"


def is_compact(layout: NDArray) -> bool:
    return bool(layout.flags.forc)


def same_order(first: NDArray, second: NDArray) -> bool:
    """Whether two arrays of one shape are compact, with their items in the same order."""
    a, b = first.flags, second.flags
    return (a.c_contiguous and b.c_contiguous) or (a.f_contiguous and b.f_contiguous)


def select(layout: NDArray, key: Any) -> tuple[NDArray, bool]:
    """The view that an index picks, and whether NumPy would give a scalar in its place."""
    if isinstance(key, str):
        if key not in (layout.dtype.names or ()):
            raise KeyError(f"there is no field {key!r} in {layout.dtype}")
        return layout[key], False
    items = [_basic(item) for item in (key if isinstance(key, tuple) else (key,))]
    if any(item is ... for item in items):
        return layout[tuple(items)], False
    view = layout[(*items, ...)]
    return view, view.ndim == 0


def _basic(item: Any) -> Any:
    """Refuses the indices for which NumPy would make a copy."""
    if item is None or item is ... or type(item) in (int, slice):
        return item
    if isinstance(item, bool) or getattr(item, "ndim", 0) != 0 or not hasattr(item, "__index__"):
        raise IndexError(
            "an lw.Array takes only integers, slices, `...` and None as indices, not a "
            f"{type(item).__name__}; for the others, index `np.asarray(array)`"
        )
    return operator.index(item)
