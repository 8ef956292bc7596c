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
from lanewise.algorithms._operators import Function
from lanewise.algorithms._orders import order_of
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


def _search(x: Any, values: Any, less: Function | None, is_upper: bool, out: Any) -> Any:
    is_scalar = np.isscalar(values)
    with on_one_device(x, values, out=out) as (x, values):
        before = order_of(x.dtype, values.dtype, less=less)
        is_before = (lambda item, value: not before(value, item)) if is_upper else before
        items, row = flat(x), flat(values)
        places = Computed(row.size, INDEX, lambda i: count_leading(items, row[i], is_before))
        result = Output(out, values.shape, INDEX, places)
        store(result.items, places)
        return result.finish()[()] if is_scalar and out is None else result.finish()


@untraced
def lower_bound(x: Any, values: Any, *, less: Function | None = None, out: Any = None) -> Any:
    """For each value, the first place in sorted `x` where it could be inserted."""
    return _search(x, values, less, False, out)


@untraced
def upper_bound(x: Any, values: Any, *, less: Function | None = None, out: Any = None) -> Any:
    """For each value, the last place in sorted `x` where it could be inserted."""
    return _search(x, values, less, True, out)
