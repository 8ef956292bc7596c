"""From entries to a shared library and its header on disk."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path

from lanewise import system
from lanewise.export import glue, header, names, targets
from lanewise.export.entries import Entry
from lanewise.export.host_code import Site, compile_entry
from lanewise.export.variants import Objects

_NATIVE = Path(__file__).parent.parent / "native"
_POOL = [_NATIVE / name for name in ("pool.c", "scheduler.c", "copies.c", "system.c")]
_RUNTIME = [*_POOL, *sorted(header.C_FOLDER.glob("*.c"))]
_COMPILER_FLAGS = (
    "-std=gnu11 -O2 -fPIC -fvisibility=hidden -ffunction-sections -pthread -DLANEWISE_OWN_TYPES"
).split()
# A call that nothing defines fails here and not at run time, and two libraries never mix.
_LINKER_FLAGS = (
    "-shared -Wl,--no-undefined,-Bsymbolic,-z,noexecstack,--as-needed,--gc-sections -lm -ldl"
).split()


def write_library(
    path: str | os.PathLike[str], entries: Entry | Iterable[Entry], cpu: str, device: object
) -> None:
    system.require_linux("export")
    targets.refuse_gpu(device)
    if str(device).strip().lower() != "cpu":
        raise ValueError(f'device must be "cpu", not {device!r}')
    objects = Objects(targets.choose(cpu))
    library = Path(path).expanduser().absolute()
    header_path = header_beside(library)
    _check_replaceable(library, header_path)
    chosen = _checked(entries)
    prefix = names.prefix_of(header_path.stem)
    names.check_names(prefix, [entry.name for entry in chosen])
    compiler = shutil.which("cc")
    if compiler is None:
        raise FileNotFoundError(
            "exporting needs a C compiler, and there is no `cc` on the PATH; install gcc or clang"
        )

    sites: list[Site] = []
    hosts = [compile_entry(entry, sites) for entry in chosen]
    files = {
        "glue.c": glue.write_glue(prefix, hosts, sites, objects).encode(),
        glue.HEADER_NAME: header.write_header(prefix, hosts).encode(),
        **{f"{symbol}.o": code for symbol, code in objects.code.items()},
    }
    library.parent.mkdir(parents=True, exist_ok=True)
    # Renaming within a folder is atomic, and does not disturb a process that has the old library.
    with tempfile.TemporaryDirectory(prefix=".lanewise-", dir=library.parent) as scratch:
        folder = Path(scratch)
        for name, content in files.items():
            (folder / name).write_bytes(content)
        inputs = [name for name in files if name != glue.HEADER_NAME]
        _link(os.path.abspath(compiler), folder, inputs, library.name).replace(library)
        (folder / glue.HEADER_NAME).replace(header_path)


def header_beside(library: Path) -> Path:
    named = re.fullmatch(r"(.+)\.so(\.\d+)*", library.name, re.IGNORECASE | re.DOTALL)
    if not named:
        raise ValueError(f"a library's name must end in .so, and {library.name!r} does not")
    return library.with_name(named[1] + ".h")


def _check_replaceable(library: Path, header_path: Path) -> None:
    if library.is_dir():
        raise IsADirectoryError(f"cannot export to {library}: it is a folder")
    if header_path.exists() and not header_path.read_bytes().startswith(header.FIRST_LINE.encode()):
        raise FileExistsError(
            f"the export would overwrite {header_path}, which lanewise did not write; "
            "move it, or give the library another name"
        )


def _checked(entries: Entry | Iterable[Entry]) -> list[Entry]:
    if isinstance(entries, str) or not isinstance(entries, Iterable):
        entries = [entries]
    chosen = list(entries)
    for entry in chosen:
        if not isinstance(entry, Entry):
            raise TypeError(
                f"cannot export {entry!r}: only a function with @lw.entry can be exported; "
                "to export a kernel, write an entry that launches it"
            )
    if not chosen:
        raise ValueError("there are no entries to export")
    return list(dict.fromkeys(chosen))


def _link(compiler: str, folder: Path, inputs: list[str], soname: str) -> Path:
    built = folder / "library.so"
    includes = [f"-I{_NATIVE}", f"-I{header.C_FOLDER}"]
    command = [compiler, *_COMPILER_FLAGS, *includes, *inputs, *map(str, _RUNTIME), *_LINKER_FLAGS]
    done = subprocess.run(
        [*command, "-Xlinker", f"-soname={soname}", "-o", built.name],
        cwd=folder,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode:
        raise RuntimeError(f"`{compiler}` could not build {soname}:\n{done.stderr.strip()}")
    return built
