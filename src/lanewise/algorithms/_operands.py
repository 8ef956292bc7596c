"""What the algorithms take and give, and how they launch their kernels."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from lanewise import cuda
from lanewise.algorithms._operators import Described, DType, Function
from lanewise.errors import LaunchError
from lanewise.runtime.array import Array, is_foreign
from lanewise.runtime.creation import asarray, empty, viewed
from lanewise.runtime.devices import current_device, use_device
from lanewise.runtime.transfer import may_overlap

INDEX = np.dtype(np.int64)
BLOCK = 128
device_function: Callable[[Function], Function] = cuda.jit(device=True)


class Computed(NamedTuple):
    """An array that is never stored: a kernel gets `item(i)` when it reads item i."""

    size: int
    dtype: DType
    item: Function


Source = Array | Computed


def readable(source: Source) -> Any:
    """What a function must capture in order to index `source`."""
    return source.item if isinstance(source, Computed) else source


def positions(size: int) -> Computed:
    return Computed(size, INDEX, lambda i: i)


def launch(kernel: Any, threads: int, *args: Any, block: int = BLOCK) -> None:
    kernel[-(-threads // block), block](*(Described(readable(arg)) for arg in args))


@contextmanager
def on_one_device(*things: Any, out: Any = None) -> Iterator[list[Array]]:
    """Makes the device of the device arrays current, if there is one, and puts `things` there."""
    given = [*things, *(out if isinstance(out, (tuple, list)) else [out])]
    placed = [
        viewed(thing).device
        for thing in given
        if isinstance(thing, Array) or (is_foreign(thing) and not viewed(thing).device._is_host)
    ]
    if len(names := dict.fromkeys(map(str, placed))) > 1:
        raise LaunchError(f"the arrays are on different devices: {' and '.join(names)}")
    with use_device(placed[0] if placed else current_device()) as device:
        yield [asarray(thing, device=device) for thing in things]


def flat(array: Array) -> Array:
    return array if array.ndim == 1 else array.reshape(array.size)


def require_same_size(**arrays: Array) -> None:
    if len({array.size for array in arrays.values()}) > 1:
        sizes = " and ".join(f"`{name}` has {array.size}" for name, array in arrays.items())
        raise ValueError(f"the numbers of items must be the same, but {sizes}")


def require_integers(array: Array, name: str) -> Array:
    if not array.size:
        return empty(array.shape, INDEX)  # `[]` is float64 to NumPy.
    if array.dtype.kind not in "iu":
        raise TypeError(f"`{name}` must hold integers, not {array.dtype}")
    return array


def first_item(array: Array) -> Any:
    """As a NumPy scalar."""
    return array[:1].copy_to_host()[0]


@cuda.jit
def _copy(target: Any, source: Any) -> None:
    i = cuda.grid(1)
    if i < target.size:
        target[i] = source[i]


def store(target: Array, source: Source) -> Array:
    launch(_copy, target.size, target, source)
    return target


def stored(source: Source, dtype: DType | None = None) -> Array:
    return store(empty(source.size, source.dtype if dtype is None else dtype), source)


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


def arrays_in(*things: Any) -> list[Array]:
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
        self.is_direct = self._array is not None and _can_fill(self._array, dtype, reads)
        self.items = flat(self._array) if self.is_direct else empty(math.prod(shape), dtype)  # type: ignore[arg-type]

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
        and not any(str(a.device) == device and may_overlap(out, a) for a in arrays_in(*reads))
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
