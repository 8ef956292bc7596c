"""`transform`, `gather` and `scatter`."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise import cuda
from lanewise.algorithms._folds import combined
from lanewise.algorithms._operands import (
    INDEX,
    Computed,
    flat,
    launch,
    on_one_device,
    require_integers,
    require_same_size,
    store,
)
from lanewise.algorithms._operators import Function, checked, result_dtype
from lanewise.algorithms._outputs import Output, writable
from lanewise.runtime.arrays.array import Array
from lanewise.runtime.interop.pytorch import untraced
from lanewise.runtime.storage.view import storable


def arrays_and_function(*arguments: Any) -> tuple[list[Any], Function]:
    *things, function = arguments
    checked(function, "the argument after the arrays")
    if not 1 <= len(things) <= 3:
        raise TypeError(f"a function can be applied to 1, 2 or 3 arrays, not {len(things)}")
    return things, function


def _applied(function: Function, rows: tuple[Array, ...]) -> Function:
    if len(rows) == 1:
        return lambda i: function(rows[0][i])
    if len(rows) == 2:
        return lambda i: function(rows[0][i], rows[1][i])
    return lambda i: function(rows[0][i], rows[1][i], rows[2][i])


def mapped(function: Function, arrays: list[Array]) -> Computed:
    """`function` of the items of one to three arrays of one shape."""
    if len({array.shape for array in arrays}) > 1:
        shapes = " and ".join(str(array.shape) for array in arrays)
        raise ValueError(f"the arrays must have one shape, but they have {shapes}")
    rows = tuple(map(flat, arrays))
    dtype = result_dtype(function, *(row.dtype for row in rows))
    return Computed(rows[0].size, dtype, _applied(function, rows))


@untraced
def transform(x: Any, *others_then_function: Any, dtype: Any = None, out: Any = None) -> Any:
    """`transform(x, f)` is `f` of each item; `transform(x, y, f)` is `f` of each pair."""
    things, function = arrays_and_function(x, *others_then_function)
    with on_one_device(*things, out=out) as arrays:
        source = mapped(function, arrays)
        dtype = source.dtype if dtype is None else storable(dtype)
        target = None if out is None else writable(out, dtype)
        # Each thread reads only the item that it writes, so `out` may be one of the arrays.
        others = (a for a in arrays if target is None or not _is_same_view(a, target))
        result = Output(out, arrays[0].shape, dtype, function, *others)
        store(result.items, source)
        return result.finish()


def _is_same_view(a: Array, b: Array) -> bool:
    return (a._place, a.strides, a.dtype) == (b._place, b.strides, b.dtype) and not a.dtype.names


def _checked_indices(indices: Array, extent: int) -> Array:
    """Checked before anything is written, because not every device checks bounds."""
    row = flat(require_integers(indices, "indices"))
    strays = Computed(row.size, INDEX, lambda i: i if row[i] >= extent or row[i] < -extent else -1)
    if row.size and (stray := combined(strays, max)) >= 0:
        raise IndexError(
            f"index {row[stray]}, at position {stray}, is out of bounds for {extent} items"
        )
    return row


@untraced
def gather(x: Any, indices: Any, *, out: Any = None) -> Any:
    """`np.take(x, indices)`, with the shape of `indices`."""
    with on_one_device(x, indices, out=out) as (x, indices):
        items, row = flat(x), _checked_indices(indices, x.size)
        result = Output(out, indices.shape, x.dtype, items, row)
        store(result.items, Computed(row.size, x.dtype, lambda i: items[row[i]]))
        return result.finish()


@cuda.jit
def _scatter(target: Any, source: Any, indices: Any) -> None:
    i = cuda.grid(1)
    if i < indices.size:
        target[indices[i]] = source[i]


@untraced
def scatter(x: Any, indices: Any, *, out: Any = None) -> Any:
    """`np.put(out, indices, x)`, where no index may repeat. By default `out` is zeros like `x`."""
    with on_one_device(x, indices, out=out) as (x, indices):
        require_same_size(x=x, indices=indices)
        before = None if out is None else writable(out, x.dtype)
        shape, dtype = (x.shape, x.dtype) if before is None else (before.shape, before.dtype)
        result = Output(out, shape, dtype, x, indices)
        row = _checked_indices(indices, result.items.size)
        if not result.is_direct:
            result.items.reshape(shape)[...] = np.zeros((), dtype) if before is None else before
        launch(_scatter, row.size, result.items, flat(x), row)
        return result.finish()
