"""Finds where a host function computes with NumPy on values that need a gradient.

The tape cannot see that, so the gradient would silently lack a part. In a rehearsal such values are
signalling NaNs with a mark in their payload. Arithmetic, casts and copies all carry the mark to
their results, and arithmetic in place makes the NaN a quiet one. A few functions, such as `max`,
give a plain NaN. That is a sign too, unless a rehearsal without marks has it in the same place.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from lanewise import _native
from lanewise.gradients.frameworks.launches import Rehearsal, arrays_of, root_of
from lanewise.runtime.arrays.array import Array, viewed
from lanewise.runtime.recording import Shown
from lanewise.runtime.storage.layout import NDArray

# A float32's payload has 22 bits. The high ones name the rehearsal, and the low ones the array.
_TAG_BITS, _ARRAY_BITS = 16, 6
_TAGS = itertools.cycle(range(0xA000, 0xB000))
# `np.empty` may give any bits, so a few marks in a large array are taken for chance.
_RAREST = 10_000
# NumPy puts a scalar operand in memory that `np.empty` gets next, so a mark is never one.
_DISGUISE = 0xFFFF


class LostGradient(ValueError):
    pass


def _parts(values: NDArray) -> list[NDArray]:
    if values.dtype.kind == "c":
        return [values.real, values.imag]
    return [values] if values.dtype.kind == "f" else []


def _bits(part: NDArray) -> NDArray:
    return part.view(f"u{part.itemsize}")


def _payloads(values: NDArray) -> NDArray:
    """Of the NaNs among the values."""
    nans = [part[np.isnan(part)].astype(np.float32) for part in _parts(values)]
    return _bits(np.concatenate([np.empty(0, np.float32), *nans])) % (1 << _TAG_BITS + _ARRAY_BITS)


def _signalling_nan(dtype: np.dtype[Any], payload: int) -> int:
    fraction = np.finfo(dtype).nmant
    exponent = (1 << np.finfo(dtype).nexp) - 1
    return int(exponent << fraction | (payload << fraction) >> (_TAG_BITS + _ARRAY_BITS + 1))


class MarkedRehearsal(Rehearsal):
    def __init__(self, name: str) -> None:
        super().__init__()
        self._name, self._tag = name, next(_TAGS)
        self.plain_nans: Counter[str] = Counter()  # By what has held them.
        # By the `id` of a root: its payload, and its views that hold the mark.
        self._marked: dict[int, tuple[int, dict[Any, Array]]] = {}

    def mark(self, array: Array) -> None:
        values = np.empty(array.shape, array.dtype)
        if not _parts(values):
            return
        self.add_unknown(layout := array._layout)
        fresh = self._tag << _ARRAY_BITS | len(self._marked) % (1 << _ARRAY_BITS)
        payload, views = self._marked.setdefault(id(root_of(layout)), (fresh, {}))
        for part in _parts(values):
            _bits(part)[...] = _signalling_nan(part.dtype, payload) ^ _DISGUISE
            np.bitwise_xor(_bits(part), _DISGUISE, out=_bits(part))
        array[...] = values
        values.fill(0)  # The program's next `np.empty` may get this memory.
        views[_native.address_of(layout), layout.shape, layout.strides] = array

    def check(self, array: Array, what: str) -> bool:
        """Raises unless launches alone have brought its marks there. Says whether it has any."""
        if (known := self._marked.get(id(root_of(array._layout)))) is None:
            payloads, least = _payloads(np.asarray(array)), array.size // _RAREST
            if np.count_nonzero(payloads >> _ARRAY_BITS == self._tag) > least:
                self.refuse(what)
            self.plain_nans[what] += int(np.count_nonzero(payloads == 0) > least)
            return False
        payload, views = known
        for view in views.values():
            values = np.asarray(view)
            for part in _parts(values):
                disguised = _signalling_nan(part.dtype, payload) ^ _DISGUISE
                if (_bits(part) ^ _DISGUISE != disguised).any():
                    self.refuse(what, "changed")
            if view._host is None:
                values.fill(0)
        return True

    def refuse(self, what: str, deed: str = "computed or copied") -> NoReturn:
        raise LostGradient(
            f"in `{self._name}`, {what} was {deed} on the host, where a gradient cannot follow. Do "
            "that in a kernel, or with JAX outside the operation. To copy or fill, use the "
            "methods of `lw.asarray(x)`. If it is a fresh array from `np.empty`, use `np.zeros`"
        )

    def _record_launch(self, launch: Shown, run: Callable[[], None]) -> None:
        chosen = launch.specialise()
        kernel = f"`{launch.variants.source.name}`"
        numbers = [word for leaf in chosen.leaves for word in leaf.words if type(word) is float]
        self.check(viewed(np.array(numbers)), f"a number passed to {kernel}")
        arrays = [(each.array(), each.is_written) for each in arrays_of(launch)]
        has_marks = [self.check(array, f"an array passed to {kernel}") for array, _ in arrays]
        super()._record_launch(launch, run)
        for array, is_written in arrays:
            if is_written and any(has_marks):
                self.mark(array)
