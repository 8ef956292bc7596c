"""Inner functions and lambdas. They are device functions that also take what they capture."""

from __future__ import annotations

import inspect
from dataclasses import dataclass
from types import CellType, CodeType, FunctionType

from lanewise.language.boxes import Reference
from lanewise.language.functions import JitFunction, Options
from lanewise.language.python.statics import FunctionValueType
from lanewise.language.types import Composite, Type


class CellReference(Reference):
    """To a variable that an inner function can see."""

    def __repr__(self) -> str:
        return "a captured variable"


class InnerFunction(JitFunction):
    """Its globals are bound together with those of the outermost function."""

    def __init__(
        self, code: CodeType, outer: JitFunction, options: Options, is_library: bool
    ) -> None:
        function = outer.py_func
        real = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        cells = tuple(real.get(name) or CellType() for name in code.co_freevars)
        inner = FunctionType(code, function.__globals__, closure=cells)
        super().__init__(inner, options=options._asdict())
        self.outermost: JitFunction = outermost(outer)
        self.is_library = is_library


def outermost(function: JitFunction) -> JitFunction:
    return function.outermost if isinstance(function, InnerFunction) else function


@dataclass(frozen=True, repr=False)
class ClosureType(FunctionValueType, Composite):
    """Holds the defaults of its parameters, and the `OUTER` variables that it inherits."""

    source: InnerFunction
    names: tuple[str, ...]
    held: tuple[Type, ...]

    def __repr__(self) -> str:
        code = self.source.py_func.__code__
        kind = "lambda" if code.co_name == "<lambda>" else f"function `{code.co_name}`"
        return f"the {kind} of line {code.co_firstlineno}"


def signature_with(function: FunctionType, defaults: dict[str, object]) -> inspect.Signature:
    signature = inspect.signature(function, follow_wrapped=False)
    if not defaults:
        return signature
    parameters = signature.parameters.values()
    return signature.replace(
        parameters=[p.replace(default=defaults.get(p.name, p.default)) for p in parameters]
    )
