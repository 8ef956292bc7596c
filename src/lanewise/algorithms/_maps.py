"""`zip`, `transform`, `gather` and `scatter`."""

from __future__ import annotations

from typing import Any

from lanewise import cuda
from lanewise.algorithms._folds import chosen_dtype, combined
from lanewise.algorithms._operands import (
    INDEX,
    Computed,
    algorithm,
    fail,
    flat,
    launch,
    require_integers,
    require_same_size,
    store,
)
from lanewise.algorithms._operators import Function, result_dtype
from lanewise.algorithms._outputs import Output, writable
from lanewise.algorithms._tuples import (
    Columns,
    ItemDtype,
    TupleDtype,
    as_tuple,
    class_for_zip,
    zip_class,
)
from lanewise.runtime.arrays.array import Array


def zip(*arrays: Any, **named: Any) -> Any:
    """Arrays of one shape as one array of tuples, with no copy. Keywords name the members."""
    return as_tuple((*arrays, *named.values()), zip_class(class_for_zip(len(arrays), *named)))


def applied_dtype(function: Function, arguments: TupleDtype) -> ItemDtype:
    return result_dtype(function, *arguments.members)


def mapped(function: Function, rows: Any) -> Computed:
    """`function` of the members of each tuple."""
    return Computed(rows.size, applied_dtype(function, rows.dtype), lambda i: function(*rows[i]))


@algorithm
def transform(x: Any, *others_then_function: Any, dtype: Any = None, out: Any = None) -> Any:
    """`transform(x, f)` is `f` of each item; `transform(x, y, f)` is `f` of each pair."""
    function = others_then_function[-1]
    rows = flat(Columns((x, *others_then_function[:-1])))
    source = mapped(function, rows)
    wanted = source.dtype if dtype is None else chosen_dtype(dtype, source.dtype)
    result = Output(out, x.shape, wanted, function, in_step=rows)
    store(result.items, source)
    return result.finish()


def _checked_indices(indices: Array, extent: int) -> Any:
    """Checked before anything is written, because not every device checks bounds."""
    row = flat(require_integers(indices, "indices"))
    strays = Computed(row.size, INDEX, lambda i: i if row[i] >= extent or row[i] < -extent else -1)
    if row.size and (stray := combined(strays, max)) >= 0:
        message = "index {0}, at position {1}, is out of bounds for {2} items"
        fail(IndexError, message, row[stray], stray, extent)
    return row


@algorithm
def gather(x: Any, indices: Any, *, out: Any = None) -> Any:
    """`np.take(x, indices)`, with the shape of `indices`."""
    items, row = flat(x), _checked_indices(indices, x.size)
    result = Output(out, indices.shape, x.dtype, items, row)
    store(result.items, Computed(row.size, x.dtype, lambda i: items[row[i]]))
    return result.finish()


@cuda.jit
def _scatter(target: Any, source: Any, indices: Any) -> None:
    i = cuda.grid(1)
    if i < indices.size:
        target[indices[i]] = source[i]


@algorithm
def scatter(x: Any, indices: Any, *, out: Any = None) -> Any:
    """`np.put(out, indices, x)`, where no index may repeat. By default `out` is zeros like `x`."""
    require_same_size(x=x, indices=indices)
    model = x if out is None else writable(out, x.dtype)
    result = Output(out, model.shape, model.dtype, x, indices)
    row = _checked_indices(indices, result.items.size)
    result.preset()
    launch(_scatter, row.size, result.items, flat(x), row)
    return result.finish()
