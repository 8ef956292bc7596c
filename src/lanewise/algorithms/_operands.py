"""What the algorithms read, and how they launch kernels on it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from lanewise import cuda
from lanewise.algorithms._operators import Described, DType, Function
from lanewise.errors import LaunchError
from lanewise.runtime.arrays.array import Array, viewed
from lanewise.runtime.arrays.creation import asarray, empty
from lanewise.runtime.devices import current_device, use_device
from lanewise.runtime.storage.view import is_foreign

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
    """`block` is a power of two. A small device gets the largest one that it can run."""
    block = min(block, 1 << current_device()._max_block_threads.bit_length() - 1)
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
