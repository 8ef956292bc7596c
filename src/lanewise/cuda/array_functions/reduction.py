"""`cuda.reduce`."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from lanewise.cuda.array_functions.operands import as_operand
from lanewise.language.simt.threads import grid
from lanewise.runtime.arrays.array import Array
from lanewise.runtime.arrays.creation import empty
from lanewise.runtime.interop.pytorch import untraced
from lanewise.runtime.kernel import DeviceFunction, Kernel
from lanewise.runtime.launch.configuration import DEFAULT_BLOCK
from lanewise.runtime.picklable import Picklable

_FAN_IN = 16  # Items that one thread combines in one pass.


class Reduce(Picklable):
    """Makes a reduction of a function of two items, which must be associative and commutative.

    Call the result as `reduction(arr, size=None, res=None, init=0, stream=0)`. It combines `init`
    and the first `size` items of `arr`, and returns the result or puts it in `res[0]`.
    """

    def __init__(self, functor: Any) -> None:
        is_compiled = isinstance(functor, (DeviceFunction, Kernel))
        combine = self._combine = functor if is_compiled else DeviceFunction(functor)

        def fold(items: Any, partials: Any) -> None:
            first = grid(1)
            if first < partials.size:
                total = items[first]
                for position in range(first + partials.size, items.size, partials.size):
                    total = combine(total, items[position])
                partials[first] = total

        def finish(partials: Any, init: Any, result: Any) -> None:
            total = init
            for position in range(partials.size):
                total = combine(total, partials[position])
            result[0] = total

        self._fold, self._finish = Kernel(fold), Kernel(finish)

    @untraced
    def __call__(
        self, arr: Any, size: int | None = None, res: Any = None, init: Any = 0, stream: Any = 0
    ) -> Any:
        """Combines `init` and the first `size` items of `arr`, or all of them.

        The result has the array's dtype. It is returned, or with `res` put in `res[0]`.
        """
        items = as_operand(arr)
        if items.ndim != 1:
            raise TypeError(f"a reduction takes one axis, but the array has {items.ndim}")
        if size is not None:
            if not 0 <= operator.index(size) <= items.size:
                raise ValueError(f"size must be from 0 to {items.size}, not {size}")
            items = items[:size]
        result = np.empty(1, items.dtype) if res is None else res
        start = items.dtype.type(init)
        self._finish[1, 1, stream](self._shrink(items, _FAN_IN, stream), start, result)
        if res is not None:
            return None
        if stream:
            stream.synchronize()
        return result[0]

    def _shrink(self, items: Any, most: int, stream: Any) -> Any:
        """At most `most` items, which combine to the same result."""
        device = items.device if isinstance(items, Array) else None
        while items.size > most:
            partials = empty(-(-items.size // _FAN_IN), items.dtype, device=device)
            block = min(DEFAULT_BLOCK, partials.device._max_block_threads)
            self._fold.forall(partials.size, block, stream)(items, partials)
            items = partials
        return items

    def _state(self) -> tuple[Any, ...]:
        return (self._combine,)

    _restore = __init__
