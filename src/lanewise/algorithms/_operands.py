"""What the algorithms read, and how they launch kernels on it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, NamedTuple, ParamSpec, TypeVar

import numpy as np

from lanewise import cuda
from lanewise.algorithms._operators import Described, Function
from lanewise.algorithms._tuples import Columns, ItemDtype, TupleDtype, Zip, as_tuple
from lanewise.errors import LaunchError
from lanewise.runtime.arrays.array import Array, viewed
from lanewise.runtime.arrays.creation import asarray, empty
from lanewise.runtime.devices import current_device, use_device
from lanewise.runtime.interop.pytorch import untraced
from lanewise.runtime.storage.view import is_foreign

P = ParamSpec("P")
R = TypeVar("R")
INDEX = np.dtype(np.int64)
BLOCK = 128
device_function: Callable[[Function], Function] = cuda.jit(device=True)


class Computed(NamedTuple):
    """An array that is never stored: a kernel gets `item(i)` when it reads item i."""

    size: int
    dtype: ItemDtype
    item: Function


Stored = Array | Columns
Source = Stored | Computed


def readable(source: Source) -> Any:
    """What a function must capture in order to index `source`."""
    return source.item if isinstance(source, Computed) else source


def positions(size: int) -> Computed:
    return Computed(size, INDEX, lambda i: i)


def launch(kernel: Any, threads: int, *args: Any, block: int = BLOCK) -> None:
    """`block` is a power of two. A small device gets the largest one that it can run."""
    block = min(block, 1 << current_device()._max_block_threads.bit_length() - 1)
    kernel[-(-threads // block), block](*(Described(readable(arg)) for arg in args))


def on_the_cpu() -> bool:
    return current_device()._is_host


def scratch(size: int, dtype: ItemDtype) -> Any:
    """A new row of items."""
    if isinstance(dtype, TupleDtype):
        return Columns((scratch(size, member) for member in dtype.members), dtype.item_class)
    return empty(size, dtype)


def _unzipped(thing: Any, kinds: Any) -> list[Any]:
    if not isinstance(thing, kinds):
        return [thing]
    return [each for member in thing for each in _unzipped(member, kinds)]


def as_stored(thing: Any) -> Stored:
    if isinstance(thing, Zip):
        return Columns(map(as_stored, thing), thing._item_class)
    return asarray(thing, device=current_device())


@contextmanager
def on_one_device(*things: Any, out: Any = None) -> Iterator[list[Any]]:
    """Makes the device of the device arrays current, if there is one, and puts `things` there."""
    given = [*_unzipped(Zip(things), Zip), *_unzipped(out, (tuple, list))]
    placed = [
        viewed(thing).device
        for thing in given
        if isinstance(thing, Array) or (is_foreign(thing) and not viewed(thing).device._is_host)
    ]
    if len(names := dict.fromkeys(map(str, placed))) > 1:
        raise LaunchError(f"the arrays are on different devices: {' and '.join(names)}")
    with use_device(placed[0] if placed else current_device()):
        yield [as_stored(thing) for thing in things]


def algorithm(body: Callable[P, R]) -> Callable[P, R]:
    """A public function whose body gets its arrays on one device.

    An exported entry compiles the body and all that it calls, so those keep to what entries can do.
    `export/rules/algorithms/` has a rule for each helper that cannot.
    """
    signature = inspect.signature(body)

    @wraps(body)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"cannot call `{body.__name__}`: {error}") from None
        count = count_arrays(bound)
        given: Any = bound.args
        with on_one_device(*given[:count], out=kwargs.get("out")) as arrays:
            return body(*arrays, *given[count:], **bound.kwargs)

    return untraced(call)


def count_arrays(bound: inspect.BoundArguments) -> int:
    """How many of an algorithm's arguments are arrays. They come first."""
    if "others_then_function" in bound.signature.parameters:
        *arrays, function = bound.args
        if not arrays or not callable(function):
            found = type(function).__name__
            raise TypeError(f"the argument after the arrays must be a function, not a {found}")
        if any(map(callable, arrays)):
            raise TypeError("only one function follows the arrays; give a fold's as `op=`")
        return len(arrays)
    return len(bound.arguments.keys() & {"x", "y", "keys", "values", "indices", "offsets"})


def flat(array: Any) -> Any:
    return array if array.ndim == 1 else array.reshape(array.size)


def fail(error: type[Exception], message: str, *numbers: Any) -> None:
    """`message` has a `{0}` or `{1}` for each number, since an entry has no f-strings."""
    raise error(message.format(*numbers))


def require_same_size(**arrays: Stored) -> None:
    if len({array.size for array in arrays.values()}) > 1:
        sizes = " and ".join(f"`{name}` has {array.size}" for name, array in arrays.items())
        raise ValueError(f"the numbers of items must be the same, but {sizes}")


def require_integers(array: Array, name: str) -> Array:
    if not array.size:
        return empty(array.shape, INDEX)  # `[]` is float64 to NumPy.
    if array.dtype.kind not in ("i", "u"):
        raise TypeError(f"`{name}` must hold integers, not {array.dtype}")
    return array


def first_item(array: Stored) -> Any:
    """As a NumPy scalar, or a tuple of them."""
    if isinstance(array, Columns):
        return as_tuple(map(first_item, array.arrays), array.dtype.item_class)
    return array[:1].copy_to_host()[0]


@cuda.jit
def _copy(target: Any, source: Any) -> None:
    i = cuda.grid(1)
    if i < target.size:
        target[i] = source[i]


def store(target: Stored, source: Source) -> Any:
    launch(_copy, target.size, target, source)
    return target


def stored(source: Source, dtype: ItemDtype | None = None) -> Any:
    return store(scratch(source.size, source.dtype if dtype is None else dtype), source)
