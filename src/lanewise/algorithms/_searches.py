"""Binary search for many values at once."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.algorithms._operands import (
    INDEX,
    Computed,
    device_function,
    flat,
    on_one_device,
    store,
)
from lanewise.algorithms._operators import Function, checked
from lanewise.algorithms._orders import natural_order
from lanewise.algorithms._outputs import Output
from lanewise.runtime.interop.pytorch import untraced


@device_function
def count_leading(items: Any, value: Any, is_before: Any) -> int:
    """How many items `is_before(item, value)` holds for, given that they all come first.

    Every thread takes the same number of iterations, so neighbours stay in step.
    """
    if items.size == 0:
        return 0
    start, length = 0, items.size
    while length > 1:
        half = length >> 1
        start += half if is_before(items[start + half - 1], value) else 0
        length -= half
    return start + (1 if is_before(items[start], value) else 0)


def _not_after(before: Function) -> Function:
    return lambda item, value: not before(value, item)


def _places(x: Any, values: Any, is_before: Function, out: Any) -> Any:
    items, row = flat(x), flat(values)
    places = Computed(row.size, INDEX, lambda i: count_leading(items, row[i], is_before))
    result = Output(out, values.shape, INDEX, places)
    store(result.items, places)
    return result.finish()


def _order(x: Any, values: Any, less: Function | None) -> Function:
    return natural_order(x.dtype, values.dtype) if less is None else checked(less, "`less`")


def first_places(x: Any, values: Any, less: Function | None, out: Any) -> Any:
    return _places(x, values, _order(x, values, less), out)


def last_places(x: Any, values: Any, less: Function | None, out: Any) -> Any:
    return _places(x, values, _not_after(_order(x, values, less)), out)


def _search(find: Function, x: Any, values: Any, less: Function | None, out: Any) -> Any:
    with on_one_device(x, values, out=out) as arrays:
        places = find(*arrays, less, out)
        return places[()] if np.isscalar(values) and out is None else places


@untraced
def lower_bound(x: Any, values: Any, *, less: Function | None = None, out: Any = None) -> Any:
    """For each value, the first place in sorted `x` where it could be inserted."""
    return _search(first_places, x, values, less, out)


@untraced
def upper_bound(x: Any, values: Any, *, less: Function | None = None, out: Any = None) -> Any:
    """For each value, the last place in sorted `x` where it could be inserted."""
    return _search(last_places, x, values, less, out)
