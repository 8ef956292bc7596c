"""One source of CUDA C++: the kernels and variables that its names mean.

Clang makes code for a template only where the source uses it. So a name with template arguments
is found by compiling the source again, with a function after it that takes that name's address.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from lanewise.errors import CompileError
from lanewise.frontend.cxx import clang
from lanewise.frontend.cxx.interface.declarations import Function, Variable
from lanewise.frontend.cxx.options import CompilerOptions
from lanewise.frontend.cxx.unit import Unit
from lanewise.frontend.cxx.variables import Variables

_PLAIN_NAME = re.compile(r"[\w$]+(::[\w$]+)*")
_NOT_IN_A_NAME = re.compile(r"[;#\\\x00]|/[/*]")
_MAX_LISTED = 20  # Names in an error.


class NoSuchName(CompileError):
    """A module has no kernel or variable of that name."""


class Module:
    def __init__(
        self, source: clang.Source, options: CompilerOptions, store: clang.Store | None
    ) -> None:
        self.source, self.options, self._store = source, options, store
        self.variables = Variables()
        self._named: dict[str, tuple[Unit, str]] = {}  # The symbols of expressions.

    @cached_property
    def whole(self) -> Unit:
        """The source as it stands."""
        return Unit(clang.compile_source(self.source, self.options, "", self._store))

    def instantiate(self, expressions: Sequence[str]) -> None:
        """Finds the symbols of all these in one run of Clang."""
        new = [each for each in dict.fromkeys(expressions) if each not in self._named]
        for expression in new:
            if not expression or _NOT_IN_A_NAME.search(expression):
                raise NoSuchName(f"{expression!r} is not the name of a kernel or a variable")
        if not new:
            return
        appendix = "\n".join(
            f'extern "C" __device__ void *__lw_named_{n}() '
            f"{{ auto address = {expression}; return (void *)address; }}"
            for n, expression in enumerate(new)
        )
        try:
            unit = Unit(clang.compile_source(self.source, self.options, appendix, self._store))
        except CompileError as error:
            if not error._chain or error._chain[0].file != clang.APPENDIX:
                raise
            names = " or ".join(f"`{each.removeprefix('&')}`" for each in new)
            reason = re.sub(rf"(?m)^{clang.APPENDIX}:\d+:\d+: ", "", error._reason)
            raise NoSuchName(f"{self.source.file} does not define {names}:\n{reason}") from None
        self._named.update({each: (unit, unit.addressed(n)) for n, each in enumerate(new)})

    def kernel(self, name: str) -> tuple[Unit, Function]:
        name = cleaned(name)
        if not is_plain(name):
            self.instantiate([name])
            unit, symbol = self._named[name]
            function = unit.declarations.functions.get(symbol)
            if not function or not function.is_kernel:
                raise NoSuchName(f"`{name}` is not a __global__ function that the source defines")
            return unit, function
        kernels = [each for each in self.whole.declarations.functions.values() if each.is_kernel]
        found = _called(name, kernels)
        if len(found) > 1:
            raise CompileError(
                f"{len(found)} kernels are called `{name}`; give the namespace, or choose among "
                f'overloads with a cast, as in "(void (*)(float *, int)){name}"',
                found[0].location,
            )
        if not found:
            raise NoSuchName(
                f"{self.source.file} has no kernel `{name}`; it has {_listed(kernels)}. "
                f'A template needs its arguments, as in "{name}<float>"'
            )
        return self.whole, found[0]

    def variable(self, name: str) -> tuple[Unit, Variable]:
        name = cleaned(name)
        for unit in self._units_so_far() or [self.whole]:
            found = _called(name, list(unit.declarations.variables.values()))
            if len(found) == 1:
                return unit, found[0]
        self.instantiate([f"&{name}"])  # Clang leaves out a static one that no kernel uses.
        unit, symbol = self._named[f"&{name}"]
        if symbol not in unit.declarations.variables:
            raise NoSuchName(f"`{name}` is not a __device__ or __constant__ variable")
        return unit, unit.declarations.variables[symbol]

    def _units_so_far(self) -> list[Unit]:
        named = dict.fromkeys(unit for unit, _ in self._named.values())
        return [self.whole, *named] if "whole" in vars(self) else list(named)


def cleaned(name: str) -> str:
    if not isinstance(name, str):
        raise TypeError(f"a name must be a string, not {name!r}")
    name = re.sub(r" ?:: ?", "::", " ".join(name.split()))
    return name.removeprefix("&").lstrip().removeprefix("::")


def is_plain(name: str) -> bool:
    return bool(_PLAIN_NAME.fullmatch(name))


def _called(name: str, candidates: list[Any]) -> list[Any]:
    """Those with this symbol or full name, or else those that have it in some namespace."""
    exact = [each for each in candidates if name in (each.symbol, each.name)]
    return exact or [each for each in candidates if each.name.endswith(f"::{name}")]


def _listed(kernels: Sequence[Function]) -> str:
    names = [f"`{kernel.name}`" for kernel in kernels]
    return ", ".join(names[:_MAX_LISTED] + ["..."] * (len(names) > _MAX_LISTED)) or "none"
