"""From a kernel's source to typed IR. `source.py` is what every front end offers the runtime."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lanewise.frontend.python.roots import compile_function, compile_kernel

__all__ = ["compile_function", "compile_kernel"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(name)
    from lanewise.frontend.python import roots

    return getattr(roots, name)
