"""`cupy.fuse`. Fusing changes only the speed, so the function runs as it is."""

from __future__ import annotations

import functools
from typing import Any

from lanewise.stand_ins.cupy.arrays.crossing import Function


class Fusion:
    def __init__(self, func: Function, name: str | None = None) -> None:
        functools.update_wrapper(self, func)
        self.func, self.name = func, name or func.__name__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.func(*args, **kwargs)

    def clear_cache(self) -> None:
        """Nothing was compiled."""

    def __reduce__(self) -> Any:
        """A decorated function is found by its name, as the function itself would be."""
        name = self.func.__qualname__
        return name if self.func.__globals__.get(name) is self else (Fusion, (self.func, self.name))

    def __repr__(self) -> str:
        return f"<Fusion {self.name!r}>"


def fuse(func: Function | None = None, *, kernel_name: str | None = None) -> Any:
    if callable(func):
        return Fusion(func, kernel_name)
    return functools.partial(Fusion, name=kernel_name or func)
