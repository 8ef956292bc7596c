"""Where results go: into a new array, or into the user's `out`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanewise.algorithms._operands import flat, readable
from lanewise.algorithms._operators import Described, DType
from lanewise.runtime.arrays.array import Array, viewed
from lanewise.runtime.arrays.creation import empty
from lanewise.runtime.arrays.transfer import may_overlap
from lanewise.runtime.devices import current_device
from lanewise.runtime.storage.view import is_foreign


def writable(out: Any, dtype: DType) -> Array:
    """`out` where it lies, checked to take results of `dtype`."""
    if not isinstance(out, (Array, np.ndarray)) and not is_foreign(out):
        raise TypeError(f"`out` must be an array, not a {type(out).__name__}")
    array = viewed(out)
    if not array._layout.flags.writeable:
        raise ValueError("`out` is read-only")
    are_integers = dtype.kind in "iu" and array.dtype.kind in "iu"
    if not are_integers and not np.can_cast(dtype, array.dtype, "same_kind"):
        raise TypeError(f"`out` holds {array.dtype}, which cannot take a result of {dtype}")
    return array


def _arrays_in(*things: Any) -> list[Array]:
    """The arrays among `things`, and those that the functions among them capture."""
    leaves = (leaf for thing in things for leaf in Described(readable(thing)).argument.leaves())
    return [viewed(leaf.source) for leaf in leaves if isinstance(leaf.source, (Array, np.ndarray))]


class Output:
    """Kernels fill `items`, and `finish` gives the result.

    `items` is the user's `out` if that is safe while `reads` are read. Otherwise it is new.
    """

    def __init__(self, out: Any, shape: tuple[int, ...], dtype: DType, *reads: Any) -> None:
        self._out, self._shape = out, shape
        self._array = None if out is None else writable(out, dtype)
        if self._array is not None and self._array.shape != shape:
            raise ValueError(f"`out` has shape {self._array.shape}, but the result has {shape}")
        if self._array is not None and _can_fill(self._array, dtype, reads):
            self.is_direct, self.items = True, flat(self._array)
        else:
            self.is_direct, self.items = False, empty(math.prod(shape), dtype)

    def finish(self) -> Any:
        result = self.items if len(self._shape) == 1 else self.items.reshape(self._shape)
        if self._array is None:
            return result
        if not self.is_direct:
            self._array[...] = result
        return self._out


def _can_fill(out: Array, dtype: DType, reads: tuple[Any, ...]) -> bool:
    device = str(current_device())
    return (
        str(out.device) == device
        and out.dtype == dtype
        and (out.ndim == 1 or out.is_c_contiguous())
        and not any(str(a.device) == device and may_overlap(out, a) for a in _arrays_in(*reads))
    )


def prefix(out: Any, size: int, dtype: DType) -> Any:
    """The start of `out`, for a result whose size depends on the data."""
    if out is None:
        return None
    array = writable(out, dtype)
    if array.ndim != 1 or array.size < size:
        raise ValueError(f"`out` has shape {array.shape}, but must be a row of {size} or more")
    return out[:size]


def pair(out: Any) -> tuple[Any, Any]:
    if out is None:
        return None, None
    if not isinstance(out, (tuple, list)) or len(out) != 2:
        raise TypeError("`out` must be a pair of arrays, for the keys and the values")
    return out[0], out[1]
