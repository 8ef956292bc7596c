"""Kernels as a shared library that needs no Python. The compiler loads at the first export."""

from __future__ import annotations

import os
from collections.abc import Iterable

from lanewise.export.entries import Entry, entry

__all__ = ["entry", "export"]


def export(
    path: str | os.PathLike[str],
    entries: Entry | Iterable[Entry],
    *,
    cpu: str = "portable",
    device: object = "cpu",
) -> None:
    """Writes a shared library of functions marked with `lw.entry`, and its C header beside it.

    By default the library runs on any processor of this architecture, and picks its fastest code
    when it is loaded. `cpu` may instead be "native", "x86-64", "x86-64-v3" or "x86-64-v4". `device`
    must be the CPU. If anything fails, an earlier library and its header stay as they were.
    """
    from lanewise.export.library import write_library

    write_library(path, entries, cpu, device)
