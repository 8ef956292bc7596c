"""The lines and the names of the source, from a module's debug records."""

from __future__ import annotations

import os
import re
from functools import cache, cached_property

from lanewise import ir
from lanewise.frontend.cxx.translation.llvm.parser import unescaped
from lanewise.ir.reporting import InlinedLocation

_RECORD = re.compile(r"^!(\d+) = (?:distinct )?!(DI\w+\(.*)$", re.MULTILINE)
_FIELD = re.compile(r'(\w+): (?:!(\d+)|("[^"]*"|\w+))')
_LIBRARY_FOLDERS = ("/lanewise/frontend/cxx/include/", "/ziglang/lib/")


class DebugInfo:
    def __init__(self, text: str) -> None:
        self._text = text
        self.fields = cache(self._fields)
        self.chain = cache(self._chain)

    @cached_property
    def _records(self) -> dict[str, str]:
        return dict(_RECORD.findall(self._text))

    def _fields(self, number: str) -> dict[str, str]:
        found = _FIELD.findall(self._records.get(number, ""))
        return {name: reference or os.fsdecode(unescaped(text)) for name, reference, text in found}

    def _chain(self, number: str) -> tuple[ir.Location, ...]:
        """The user's lines that led to a location, the innermost first."""
        fields = self.fields(number)
        callers = self.chain(fields["inlinedAt"]) if "inlinedAt" in fields else ()
        place = self._place(fields)
        return (place, *callers) if place else callers

    def location(self, number: str) -> ir.Location | None:
        if not (chain := self.chain(number)):
            return None
        place = InlinedLocation(*chain[0])
        place.callers = chain[1:]
        return place

    def variable(self, number: str) -> tuple[str, ir.Location | None]:
        """Its name, and where it is declared."""
        fields = self.fields(number)
        fields = self.fields(fields["var"]) if "var" in fields else fields
        return fields.get("name", ""), self._place(fields)

    def _place(self, fields: dict[str, str]) -> ir.Location | None:
        line, column = int(fields.get("line", 0)), int(fields.get("column", 0))
        scope = self.fields(fields.get("scope", ""))
        file = self.fields(fields.get("file") or scope.get("file", ""))
        if not line or not file:
            return None
        folder = file["directory"]
        path = file["filename"] if folder == "." else os.path.join(folder, file["filename"])
        if any(library in path.replace(os.sep, "/") for library in _LIBRARY_FOLDERS):
            return None
        while "name" not in scope and "scope" in scope:
            scope = self.fields(scope["scope"])
        function = scope.get("name", "CUDA C++")
        return ir.Location(path, line, column - 1 if column else None, column or None, function)
