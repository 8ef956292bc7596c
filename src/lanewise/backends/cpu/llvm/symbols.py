"""What an object file needs from outside, where its functions lie, and their names for `perf`."""

from __future__ import annotations

import ctypes
import os
import struct

import llvmlite.binding as llvm

from lanewise.errors import warn_user

_FUNCTION = 2  # ELF's STT_FUNC, in the low bits of a symbol's `st_info`.
_MACH_O, _MACH_O_HEADER_BYTES, _LC_SYMTAB = b"\xcf\xfa\xed\xfe", 32, 2


def section(code: bytes, name: str) -> bytes:
    """`name` is ELF's. Mach-O has two underscores for the dot."""
    if code.startswith(_MACH_O):
        name = name.replace(".", "__")
    every = llvm.ObjectFileRef.from_data(code).sections()
    return next(bytes(each.data()) for each in every if each.name() == name.encode())


def undefined_symbols(code: bytes) -> list[str]:
    """The names, as C spells them, that an ELF or Mach-O object needs from outside."""
    if code.startswith(_MACH_O):
        return [name for name, home, _ in _mach_o_symbols(code) if not home]
    entries = struct.iter_unpack("<I2xH16x", section(code, ".symtab"))  # st_name and st_shndx
    names = section(code, ".strtab")
    found = (_name_at(names, at) for at, home in entries if at and not home)
    return [name for name in found if name != "_GLOBAL_OFFSET_TABLE_"]


def _mach_o_symbols(code: bytes) -> list[tuple[str, int, int]]:
    """Each one's name, the number of its section (0 if it has none), and its address."""
    command = _MACH_O_HEADER_BYTES
    while (kind_and_size := struct.unpack_from("<II", code, command))[0] != _LC_SYMTAB:
        command += kind_and_size[1]
    table, count, names = struct.unpack_from("<8xIII", code, command)
    entries = struct.iter_unpack("<IxB2xQ", code[table : table + 16 * count])  # Each an nlist_64.
    return [
        (_name_at(code, names + at).removeprefix("_"), home, address)
        for at, home, address in entries
    ]


def _name_at(names: bytes, start: int) -> str:
    return names[start : names.index(0, start)].decode()


def entry_section(code: bytes, descriptor: int) -> range:
    """The addresses of the section that holds the entry point, once `code` is loaded."""
    if code.startswith(_MACH_O):
        return _entry_section_of_mach_o(code, descriptor)
    names = section(code, ".strtab")
    functions = [
        (_name_at(names, name), home, offset, size)
        for name, info, home, offset, size in struct.iter_unpack(
            "<IBxHQQ", section(code, ".symtab")
        )
        if info % 16 == _FUNCTION
    ]
    entry_home, entry_offset = next(
        (home, at) for name, home, at, _ in functions if name == "entry"
    )
    start = ctypes.c_uint64.from_address(descriptor).value - entry_offset
    length = max(offset + size for _, home, offset, size in functions if home == entry_home)
    return range(start, start + length)


def _entry_section_of_mach_o(code: bytes, descriptor: int) -> range:
    number, address = next(rest for name, *rest in _mach_o_symbols(code) if name == "entry")
    every = llvm.ObjectFileRef.from_data(code).sections()
    first, length = [(each.address(), each.size()) for each in every][number - 1]
    start = ctypes.c_uint64.from_address(descriptor).value - (address - first)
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
