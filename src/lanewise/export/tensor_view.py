"""A PyTorch tensor as an entry that is called from Python sees it."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.runtime.interop.pytorch import note_write


class TensorView(np.ndarray[Any, Any]):
    """A NumPy view that tells autograd of the writes that an entry's own code may make."""

    def __setitem__(self, key: Any, value: Any) -> None:
        note_write(self)
        super().__setitem__(key, value)

    def fill(self, value: Any, /) -> None:
        note_write(self)
        super().fill(value)

    @property
    def flat(self) -> Any:
        """NumPy's iterator cannot be subclassed, so taking one counts as a write."""
        note_write(self)
        return super().flat

    def __array_ufunc__(self, ufunc: Any, method: Any, *inputs: Any, **options: Any) -> Any:
        outputs = options.get("out", ())
        for target in inputs[:1] if method == "at" else outputs:
            note_write(target)
        if outputs:
            options["out"] = tuple(map(_plain, outputs))
        result = getattr(ufunc, method)(*map(_plain, inputs), **options)
        return outputs[0] if len(outputs) == 1 else result  # `x += 1` rebinds `x` to this.


def _plain(operand: Any) -> Any:
    return np.asarray(operand) if isinstance(operand, TensorView) else operand
