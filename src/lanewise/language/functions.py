"""A Python function that a decorator has marked for compilation, and its options."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from types import FunctionType
from typing import Any, Literal, NamedTuple

from lanewise.ir import Location
from lanewise.language.signatures import Signature
from lanewise.language.types import Type

Bounds = Literal["raise", "skip", "unchecked"]


class Options(NamedTuple):
    bounds: Bounds = "raise"
    debug: bool = False
    fastmath: bool = False
    fma: bool = True
    checks_indices: bool = False  # A stray index ends the launch, whatever `bounds` says.
    literals: str = "float64"  # With "float32", see `literals.py`.
    link: tuple[Any, ...] = ()  # The sources of declared functions; see `cuda/linking.py`.
    device_kind: str = "cpu"  # Rules may pick what suits it. The CPU's IR suits CUDA too.

    @property
    def for_cuda(self) -> bool:
        """Whether rules may emit the operations that stand for CUDA's instructions."""
        return self.device_kind == "cuda"

    @property
    def raises(self) -> bool:
        """Whether `raise` and `assert` reach the host."""
        return self.debug or self.bounds == "raise"

    @property
    def reports_stray_indices(self) -> bool:
        return self.checks_indices or self.bounds == "raise"


class Overload(NamedTuple):
    """One compilation of a function."""

    signature: Signature


class JitFunction:
    """`options` holds only the fields of `Options` that were given; callers supply the rest."""

    __name__: str
    _gradient: JitFunction | None = None  # If it is given by hand.

    def __init__(
        self,
        function: Any,
        signatures: Sequence[Signature] = (),
        options: dict[str, Any] | None = None,
    ) -> None:
        function = function.__func__ if isinstance(function, staticmethod) else function
        function = getattr(function, "py_func", function)
        if not isinstance(function, FunctionType):
            raise TypeError(f"only a Python function can be compiled, and {function!r} is not one")
        functools.update_wrapper(self, function)  # type: ignore[arg-type]
        self.py_func = function
        self.overloads: dict[tuple[Type, ...], Overload] = {}
        self._declared = tuple(signatures)
        self._options = options or {}
        # Globals, captured variables and their attributes, as the first compilation saw them.
        self._bindings: dict[object, Any] = {}
        self._locals: dict[str, Type] = {}  # Variables that keep one type, as `njit` can ask.

    @property
    def signatures(self) -> list[tuple[Type, ...]]:
        """The argument types of each compilation."""
        return list(self.overloads)

    @property
    def _location(self) -> Location:
        code = self.py_func.__code__
        return Location(code.co_filename, code.co_firstlineno, function=code.co_name)

    def _record(self, signature: Signature) -> None:
        self.overloads.setdefault(signature.args, Overload(signature))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.py_func.__qualname__}>"


# For a user's function that needs no decorator, such as a method.
as_device_function = functools.cache(JitFunction)
