"""The hooks by which compiled functions are pickled. `pickling.py` does the work."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self


class Picklable:
    """Pickles by value, with all that it refers to, so that another process can compile it."""

    _state: Callable[[], tuple[Any, ...]]
    # Takes the items of `_state`. It must not compile: what they refer to may not be loaded yet.
    _restore: Callable[..., None]

    def __reduce__(self) -> tuple[Any, ...]:
        from lanewise.runtime import pickling

        return pickling.reduce(self, Picklable)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self
