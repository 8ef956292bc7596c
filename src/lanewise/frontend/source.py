"""What the runtime knows of a kernel before it has any IR. Each front end implements this."""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from lanewise import ir
from lanewise.language.functions import Options
from lanewise.language.signatures import Signature
from lanewise.language.types import Type


@dataclass(eq=False)
class KernelSource(ABC):
    """A Python function, the text of another language, or a recipe over another kernel's IR."""

    name: str
    location: ir.Location | None  # Of the definition.
    parameters: inspect.Signature  # Their names and defaults.
    signatures: Sequence[Signature] = ()  # If there are any, a launch must suit one of them.
    options: Mapping[str, Any] = field(default_factory=dict)  # The `Options` that it fixes.

    def __post_init__(self) -> None:
        parameters = self.parameters.parameters.values()
        self._positional = [p.name for p in parameters if p.kind < p.VAR_POSITIONAL]
        self._starred = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), None)

    @abstractmethod
    def translate(self, types: Sequence[Type], options: Options) -> ir.Kernel:
        """The IR for arguments of exactly these types, each declared by `Type.receive`.

        It may hold the marks of `language/launch_time.py`. Bad source is a `CompileError`.
        """

    def signatures_for(self, types: Sequence[Type]) -> Sequence[Signature]:
        """Those that arguments of these types must suit one of. It may raise TypeError itself."""
        return self.signatures

    def forget(self) -> None:  # noqa: B027
        """Makes the next translation read again whatever the first one took from outside."""

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
        """A launch's arguments in the order of the parameters, with the defaults."""
        if not kwargs and len(args) == len(self._positional):
            return args
        try:
            bound = self.parameters.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"cannot launch `{self.name}`: {error}") from None
        bound.apply_defaults()
        if not bound.kwargs.keys().isdisjoint(kwargs):
            raise TypeError(f"cannot launch `{self.name}` with keyword-only arguments")
        return bound.args

    def parameter_name(self, position: int) -> str:
        """What the source calls an argument: `x`, or `rest[1]` for one that `*rest` takes."""
        beyond = position - len(self._positional)
        return self._positional[position] if beyond < 0 else f"{self._starred}[{beyond}]"
