"""Where the functions of a loaded kernel are, and their names for Linux's `perf`."""

from __future__ import annotations

import ctypes
import os
import struct

import llvmlite.binding as llvm

from lanewise.errors import warn_user

_FUNCTION = 2  # ELF's STT_FUNC, in the low bits of a symbol's `st_info`.


def section(code: bytes, name: str) -> bytes:
    every = llvm.ObjectFileRef.from_data(code).sections()
    return next(bytes(each.data()) for each in every if each.name() == name.encode())


def entry_section(code: bytes, descriptor: int) -> range:
    """The addresses of the ELF64 section that holds the entry point, once `code` is loaded."""
    names = section(code, ".strtab")
    functions = [
        (names[name : names.index(0, name)], home, offset, size)
        for name, info, home, offset, size in struct.iter_unpack(
            "<IBxHQQ", section(code, ".symtab")
        )
        if info % 16 == _FUNCTION
    ]
    entry_home, entry_offset = next(
        (home, at) for name, home, at, _ in functions if name == b"entry"
    )
    start = ctypes.c_uint64.from_address(descriptor).value - entry_offset
    length = max(offset + size for _, home, offset, size in functions if home == entry_home)
    return range(start, start + length)


def tell_perf(code: bytes, descriptor: int, name: str) -> None:
    """Adds a line to the file in which perf looks up addresses that no library holds."""
    addresses, path = entry_section(code, descriptor), f"/tmp/perf-{os.getpid()}.map"
    line = f"{addresses.start:x} {len(addresses):x} lanewise::{' '.join(name.split())}\n"

    def opener(path: str, flags: int) -> int:
        return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)  # The folder is shared.

    try:
        with open(path, "a", encoding="utf-8", errors="replace", opener=opener) as file:
            file.write(line)
    except OSError as error:
        warn_user(f"perf will not see kernels by name: {error}", RuntimeWarning)
