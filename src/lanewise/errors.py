"""The errors that lanewise raises, besides Python's own."""

from __future__ import annotations

import linecache
import os
import sys
import warnings
from collections.abc import Sequence

from lanewise.ir import Location

__all__ = ["CompileError", "LaunchError", "LossyCastWarning"]

_NOT_THE_USERS = ("lanewise.", "torch.")
_PACKAGE = os.path.dirname(__file__) + os.sep


class CompileError(Exception):
    """A kernel uses something unsupported, or its types do not fit.

    The message gives the file, the line and its source, and the chain of calls that led there.
    """

    __module__ = "lanewise"

    def __init__(self, reason: str, *chain: Location | None) -> None:
        super().__init__(reason)
        self._reason = reason
        self._chain = [loc for loc in chain if loc]  # The innermost place comes first.

    def __str__(self) -> str:
        if not self._chain:
            return self._reason
        return f"{self._reason}\n{excerpts(self._chain)}"


class LaunchError(ValueError):
    """A launch has a shape, a size or a mix of devices that cannot run."""

    __module__ = "lanewise"


class LossyCastWarning(UserWarning):
    """A signature makes an argument lose its fraction."""

    __module__ = "lanewise"


def as_compile_error(error: Exception) -> CompileError:
    """What a user is told of an error that arose while compiling. The cause stays chained."""
    if isinstance(error, CompileError):
        return error
    if isinstance(error, (Warning, MemoryError, RecursionError)):
        raise error  # A warning is an error only because the user's filter asks for that.
    told = CompileError(
        f"this cannot be compiled; the compiler met {type(error).__name__}: {error}"
    )
    told.__cause__ = error
    return told


def warn_user(message: str, category: type[Warning]) -> None:
    """Warns at the nearest line that is neither ours nor that of PyTorch's wrappers around ours."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_NOT_THE_USERS):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def add_caller(error: CompileError, loc: Location | None) -> None:
    """Extends the error's call chain outwards."""
    if loc and loc not in error._chain[-1:]:
        error._chain.append(loc)


def excerpts(chain: Sequence[Location]) -> str:
    """A place and the calls that led to it. Our own wrappers are no help, so they are left out."""
    callers = (caller for caller in chain[1:] if not caller.file.startswith(_PACKAGE))
    return "\ncalled from\n".join(map(excerpt, (*chain[:1], *callers)))


def excerpt(loc: Location) -> str:
    """File and line as in a traceback, with source and caret if the source can be found."""
    lines = [f'  File "{loc.file}", line {loc.line}, in {loc.function}']
    source = linecache.getline(loc.file, loc.line).rstrip()
    if source:
        indent = len(source) - len(source.lstrip())
        lines.append("    " + source[indent:])
        if loc.column is not None:
            raw = source.encode()  # Columns count bytes of UTF-8.
            start = max(len(raw[: loc.column].decode(errors="replace")), indent)
            end = len(raw[: loc.end_column].decode(errors="replace"))
            lines.append("    " + " " * (start - indent) + "^" * max(end - start, 1))
    return "\n".join(lines)
