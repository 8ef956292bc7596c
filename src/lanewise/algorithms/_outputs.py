"""Where results go: into a new array, or into the user's `out`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanewise.algorithms._operands import Stored, flat, readable, scratch
from lanewise.algorithms._operators import Described
from lanewise.algorithms._tuples import (
    Columns,
    DType,
    ItemDtype,
    TupleDtype,
    as_tuple,
    for_the_user,
    plain_arrays,
    plain_dtypes,
    zip_class,
)
from lanewise.runtime.arrays.array import Array, viewed
from lanewise.runtime.arrays.transfer import may_overlap
from lanewise.runtime.devices import current_device
from lanewise.runtime.storage.view import is_foreign


def require_members(out: Any, dtype: TupleDtype) -> None:
    if not isinstance(out, (tuple, list)) or len(out) != len(dtype.members):
        raise TypeError(f"`out` must be a tuple of {len(dtype.members)} arrays, to take {dtype}")


def require_castable(result: DType, out: DType) -> None:
    are_integers = result.kind in "iu" and out.kind in "iu"
    if not are_integers and not np.can_cast(result, out, "same_kind"):
        raise TypeError(f"`out` holds {out}, which cannot take a result of {result}")


def writable(out: Any, dtype: ItemDtype) -> Stored:
    """`out` where it lies, checked to take results of `dtype`."""
    if isinstance(dtype, TupleDtype):
        require_members(out, dtype)
        return Columns(map(writable, out, dtype.members), dtype.item_class)
    if not isinstance(out, (Array, np.ndarray)) and not is_foreign(out):
        raise TypeError(f"`out` must be an array, not a {type(out).__name__}")
    array = viewed(out)
    if not array._layout.flags.writeable:
        raise ValueError("`out` is read-only")
    require_castable(dtype, array.dtype)
    return array


def _arrays_in(*things: Any) -> list[Array]:
    """The arrays among `things`, and those that the functions among them capture."""
    leaves = (leaf for thing in things for leaf in Described(readable(thing)).argument.leaves())
    return [viewed(leaf.source) for leaf in leaves if isinstance(leaf.source, (Array, np.ndarray))]


def shaped(items: Stored, shape: tuple[int, ...]) -> Any:
    """A new row of items, as the user gets it."""
    return for_the_user(items if len(shape) == 1 else items.reshape(shape))


class Output:
    """Kernels fill `items`, and `finish` gives the result.

    `items` is the user's `out` if that is safe while `reads` are read. Otherwise it is new.
    Of `in_step`, a thread reads only the item that it is about to write, so that may be `out`.
    """

    def __init__(
        self, out: Any, shape: tuple[int, ...], dtype: ItemDtype, *reads: Any, in_step: Any = None
    ) -> None:
        self._out, self._shape = out, shape
        self._array = None if out is None else writable(out, dtype)
        if self._array is not None and self._array.shape != shape:
            raise ValueError(f"`out` has shape {self._array.shape}, but the result has {shape}")
        self._is_direct = self._array is not None and all(
            _can_fill(array, member, reads, in_step)
            for array, member in zip(plain_arrays(self._array), plain_dtypes(dtype), strict=True)
        )
        self.items = flat(self._array) if self._is_direct else scratch(math.prod(shape), dtype)

    def preset(self) -> None:
        """For a result that is filled only in part: the rest is as in `out`, or else zero."""
        if self._is_direct:
            return
        for position, items in enumerate(plain_arrays(self.items)):
            zero = np.zeros((), items.dtype)
            before = zero if self._array is None else plain_arrays(self._array)[position]
            items.reshape(self._shape)[...] = before

    def finish(self) -> Any:
        if self._array is None:
            return shaped(self.items, self._shape)
        if not self._is_direct:
            for array, items in zip(
                plain_arrays(self._array), plain_arrays(self.items), strict=True
            ):
                array[...] = items.reshape(self._shape)
        return self._out


def _can_fill(out: Array, dtype: DType, reads: tuple[Any, ...], in_step: Any) -> bool:
    device = str(current_device())
    if str(out.device) != device or out.dtype != dtype:
        return False
    if out.ndim != 1 and not out.is_c_contiguous():
        return False
    others = [array for array in _arrays_in(in_step) if not _is_same_row(array, flat(out))]
    read = [*_arrays_in(*reads), *others]
    return not any(str(array.device) == device and may_overlap(out, array) for array in read)


def _is_same_row(a: Array, b: Array) -> bool:
    """A record is read only when it is used, which may be after it is overwritten."""
    return (a._place, a.strides, a.dtype) == (b._place, b.strides, b.dtype) and not a.dtype.names


def prefix(out: Any, size: int, dtype: ItemDtype) -> Any:
    """The start of `out`, for a result whose size depends on the data."""
    if out is None:
        return None
    array = writable(out, dtype)
    if array.ndim != 1 or array.size < size:
        raise ValueError(f"`out` has shape {array.shape}, but must be a row of {size} or more")
    if isinstance(dtype, TupleDtype):
        pairs = zip(out, dtype.members, strict=True)
        return as_tuple(
            (prefix(a, size, member) for a, member in pairs), zip_class(dtype.item_class)
        )
    return out[:size]


def pair(out: Any) -> tuple[Any, Any]:
    if out is None:
        return None, None
    if not isinstance(out, (tuple, list)) or len(out) != 2:
        raise TypeError("`out` must be a pair of arrays, for the keys and the values")
    return out[0], out[1]
