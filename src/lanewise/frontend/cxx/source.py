"""A `__global__` function as a kernel's source.

It is translated for the types that the launch gives, as a Python kernel is. So any contiguous
array keeps its shape for reports, and the fast paths need to know nothing of C++.
"""

from __future__ import annotations

import inspect
import keyword
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from lanewise import ir
from lanewise.frontend.cxx.interface import passing
from lanewise.frontend.cxx.interface.declarations import Function
from lanewise.frontend.cxx.module import Module
from lanewise.frontend.cxx.unit import Unit
from lanewise.frontend.python.roots import as_kernel
from lanewise.frontend.source import KernelSource
from lanewise.ir.reporting import Definition
from lanewise.language import types as t
from lanewise.language.functions import Options
from lanewise.language.signatures import Signature
from lanewise.language.values import Value


class CxxSource(KernelSource):
    """With `is_frozen`, the present values of the module's variables are compiled in."""

    def __init__(
        self,
        module: Module,
        unit: Unit,
        function: Function,
        options: Mapping[str, Any],
        is_frozen: bool = False,
    ) -> None:
        self.module, self.unit, self.function, self.is_frozen = module, unit, function, is_frozen
        declared = unit.declarations.parameters(function)
        self.c_types = [parameter.type for parameter in declared]
        self._names = _distinct([parameter.name for parameter in declared])
        keywords = _distinct([name + "_" * keyword.iskeyword(name) for name in self._names])
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        parameters = inspect.Signature([inspect.Parameter(name, kind) for name in keywords])
        super().__init__(function.name, function.location, parameters, (), options)
        self._subjects = [f"argument `{name}` of `{self.name}`" for name in self._names]

    def parameter_name(self, position: int) -> str:
        return self._names[position]

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
        if not kwargs:
            self._require_count(len(args))
        given = super().bind(args, kwargs)
        return tuple(map(passing.adapt, given, self.c_types, self._subjects))

    def signatures_for(self, types: Sequence[t.Type]) -> Sequence[Signature]:
        self._require_count(len(types))
        wanted = map(passing.wanted_type, types, self.c_types, self._subjects)
        return [Signature(t.none, tuple(wanted))]

    def translate(self, types: Sequence[t.Type], options: Options) -> ir.Kernel:
        (signature,) = self.signatures_for(types)
        for given, wanted, subject in zip(types, signature.args, self._subjects, strict=True):
            if given.leaves != wanted.leaves:
                raise TypeError(f"{subject} takes {wanted}, not {given}")
        params = ir.Parameters()
        values = [Value(type, type.receive(params.declare)) for type in types]
        function = ir.Function(self.name, params)
        b = ir.Builder(function.body)
        b.loc = self.location and Definition(*self.location)
        arguments = list(map(partial(passing.receive, b), values, self.c_types, self._names))
        variables = self.module.variables
        pointer = partial(variables.frozen if self.is_frozen else variables.captured, self.unit)
        self.unit.program.call(b, self.function.symbol, arguments, options, pointer)
        return as_kernel(function, options)

    def _require_count(self, count: int) -> None:
        if count != len(self._names):
            declared = ", ".join(map("{} {}".format, self.c_types, self._names))
            raise TypeError(
                f"`{self.name}({declared})` takes {len(self._names)} "
                f"argument{'s' * (len(self._names) != 1)}, not {count}"
            )


def _distinct(names: Sequence[str]) -> list[str]:
    """Parameters may have no names, and those of a pack share one."""
    return [
        name if name.isidentifier() and names.count(name) == 1 else f"{_stem(name)}_{position}"
        for position, name in enumerate(names)
    ]


def _stem(name: str) -> str:
    return name if name.isidentifier() else "argument"
