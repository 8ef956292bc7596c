"""The result of one run of Clang."""

from __future__ import annotations

import re
from functools import cached_property

from lanewise.frontend.cxx import clang
from lanewise.frontend.cxx.interface.declarations import Declarations
from lanewise.frontend.cxx.translation import Program

_STATIC_CONSTANT = re.compile(r'(?m)^@"?([^\s"]+)"? = [\w ]*addrspace\(4\) (?=constant )')


class Unit:
    def __init__(self, compiled: clang.Compiled) -> None:
        self.compiled = compiled
        self.declarations = Declarations(compiled.llvm)

    @cached_property
    def program(self) -> Program:
        """Clang takes a static `__constant__` variable to be fixed if no host code names it."""

        def opened(definition: re.Match[str]) -> str:
            variable = self.declarations.variables.get(definition[1])
            is_open = variable and not variable.is_fixed
            return f"{definition[0]}externally_initialized " if is_open else definition[0]

        return Program(_STATIC_CONSTANT.sub(opened, self.compiled.llvm))

    @cached_property
    def _mentions(self) -> dict[str, list[str]]:
        """The symbols in each function's body."""
        definitions = re.findall(r"(?ms)^define (.*?)^}", self.compiled.llvm)
        symbols = (re.findall(r'@"?([^\s",()]+)', text) for text in definitions)
        return {own: others for own, *others in symbols}

    def addressed(self, position: int) -> str:
        """The symbol whose address the appendix's function with this number takes."""
        return next(iter(self._mentions[f"__lw_named_{position}"]), "")

    def reached_from(self, symbol: str) -> set[str]:
        """The functions and variables that a function may use, through all its callees."""
        reached, pending = {symbol}, [symbol]
        while pending:
            new = set(self._mentions.get(pending.pop(), ())) - reached
            reached |= new
            pending += new
        return reached
