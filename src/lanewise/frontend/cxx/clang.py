"""Runs the Clang of the `ziglang` wheel on a source, unless the disk cache has the result.

A source is first read as NVRTC would read it, with only CUDA's own names declared. If that fails,
it is read as nvcc would, after `cuda_runtime.h` and the C library's headers that this brings.
"""

from __future__ import annotations

import hashlib
import importlib.util
import json
import linecache
import os
import re
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.frontend.cxx.options import CompilerOptions

HEADERS = Path(__file__).with_name("include")
APPENDIX = "<name>"  # The file that errors in the appendix name.
_LIBRARY_FOLDERS = (
    "libcxx/include",
    "include",
    "libc/include/x86_64-linux-musl",
    "libc/include/generic-musl",
    "libc/include/x86-linux-any",
    "libc/include/any-linux-any",
)
# Zig's libc++ has no `__config_site`, and expects these instead.
_LIBCXX_SETTINGS = (
    "ABI_VERSION=1 ABI_NAMESPACE=__1 HAS_THREADS HAS_MONOTONIC_CLOCK HAS_TERMINAL HAS_MUSL_LIBC "
    "DISABLE_VISIBILITY_ANNOTATIONS HAS_VENDOR_AVAILABILITY_ANNOTATIONS=0 HAS_FILESYSTEM "
    "HAS_RANDOM_DEVICE HAS_LOCALIZATION HAS_UNICODE HAS_WIDE_CHARACTERS PSTL_BACKEND_SERIAL "
    "HARDENING_MODE=_LIBCPP_HARDENING_MODE_NONE "
    "ASSERTION_SEMANTIC_DEFAULT=_LIBCPP_ASSERTION_SEMANTIC_IGNORE"
).split()
_FLAGS = (
    "clang -cc1 -triple nvptx64-nvidia-cuda -aux-triple x86_64-unknown-linux-musl -fcuda-is-device "
    "-target-cpu sm_80 -target-feature +ptx80 -target-sdk-version=12.0 -fgnuc-version=4.2.1 "
    "-fcxx-exceptions -fexceptions -fno-threadsafe-statics -fcuda-allow-variadic-functions "
    "-O0 -disable-O0-optnone -ffp-contract=off -debug-info-kind=standalone -dwarf-version=4 "
    "-fdebug-compilation-dir=. -disable-free -disable-llvm-verifier -emit-llvm -o - "
    "-ferror-limit 10 -fno-caret-diagnostics -Wno-c++11-narrowing -Wno-register "
    "-Wno-unknown-attributes -Wno-pragma-once-outside-header -Wno-reserved-user-defined-literal "
    "-D_GNU_SOURCE -U__CUDA_ARCH__"
).split()
_DIAGNOSTIC = re.compile(r"^(.*?):(\d+):(\d+): (?:fatal )?error: (.*)$", re.MULTILINE)


class Source(NamedTuple):
    text: str
    file: str  # As errors name it.
    folder: str  # Where `#include "..."` looks first.

    @classmethod
    def of(cls, given: str | os.PathLike[str]) -> Source:
        if not isinstance(given, (str, os.PathLike)):
            raise TypeError(f"a source is a str of CUDA C++ or a Path, not {type(given).__name__}")
        if isinstance(given, str):
            if re.fullmatch(r"[^\n;{}#]*\.(cuh?|h|hpp|c|cc|cpp|cxx)", given):
                raise ValueError(f"a str is the source itself; for a file, pass Path({given!r})")
            given = given.removeprefix("\ufeff")
            digest = zlib.crc32(_encoded(given))
            folder = os.getcwd() if re.search(r"#\s*include\s*[^<\s]", given) else str(HEADERS)
            return cls(given, f"<CUDA source {digest:08x}>", folder)
        path = Path(given).absolute()
        text = path.read_bytes().decode("utf-8-sig", "surrogateescape")
        return cls(text, str(path), str(path.parent))

    def show_in_errors(self) -> None:
        """With no time of change, `linecache` keeps these lines whatever becomes of the file."""
        lines = _encoded(self.text).decode(errors="replace").split("\n")
        linecache.cache[self.file] = len(self.text), None, [f"{n}\n" for n in lines], self.file


class Compiled(NamedTuple):
    llvm: str  # The module, as text.
    warnings: str
    key: str  # It changes with the source, the options, and the files that were included.


# The disk cache's `get_or_build`: it takes a key, what builds an entry, and what checks an old one.
Store = Callable[[str, Callable[[], bytes], Callable[[bytes], bool]], bytes]


def compile_source(
    source: Source, options: CompilerOptions, appendix: str = "", store: Store | None = None
) -> Compiled:
    """`appendix` is more C++, to follow the source."""
    source.show_in_errors()
    lines = f'{numbered(source)}\n\n#line 1 "{APPENDIX}"\n{appendix}\n'
    text, command = _encoded(lines), _command(source, options)
    key = repr((_toolchain_version(), command, text))

    def build() -> bytes:
        compiled, included = _run(command, text)
        digests = {file: _digest(file) for file in _watched(included, source, options)}
        return zlib.compress(json.dumps([digests, compiled]).encode(), 1)

    def is_current(entry: bytes) -> bool:
        digests, _ = json.loads(zlib.decompress(entry))
        return all(_digest(file) == digest for file, digest in digests.items())

    entry = store(key, build, is_current) if store else build()
    digests, (llvm, warnings) = json.loads(zlib.decompress(entry))
    return Compiled(llvm, warnings, f"{key}{sorted(digests.items())}")


def numbered(source: Source) -> str:
    """The text, for a compiler that is to name its file."""
    return f"#line 1 {_quoted(source.file)}\n{source.text}"


@cache
def _toolchain() -> Path:
    spec = importlib.util.find_spec("ziglang")
    if not spec or not spec.origin:
        raise CompileError("CUDA C++ needs Clang; install it with `pip install 'lanewise[cxx]'`")
    return Path(spec.origin).parent


@cache
def _toolchain_version() -> list[tuple[int, int]]:
    stats = (file.stat() for file in (_toolchain() / "zig", *sorted(HEADERS.rglob("*"))))
    return [(stat.st_size, stat.st_mtime_ns) for stat in stats]


def _command(source: Source, options: CompilerOptions) -> list[str]:
    command = [str(_toolchain() / "zig"), *_FLAGS, f"-std={options.standard}"]
    command += [f"-D_LIBCPP_{setting}" for setting in _LIBCXX_SETTINGS]
    command += [f"-D__CUDA_ARCH__={options.architecture}0", "-iquote", source.folder]
    command += ["-w"] * (not options.warns)
    command += [f"-ffp-contract={'fast-honor-pragmas' if options.fma else 'off'}"]
    command += ["-D__LW_DEFAULT_DEVICE"] * options.is_device_by_default
    command += ["-include", str(HEADERS / "lanewise" / "prelude.h")]
    command += ["-I", str(HEADERS / "toolkit")]  # Ours go before those of a real toolkit.
    for name, value in options.preprocessor:
        command += [f"-{name}", value]
    for folder in _LIBRARY_FOLDERS:
        command += ["-isystem", str(_toolchain() / "lib" / folder)]
    return [*command, "-x", "cuda", "-"]


def _run(command: list[str], text: bytes) -> tuple[tuple[str, str], list[str]]:
    """The module and the warnings, and the files that were included."""
    import subprocess
    import tempfile

    logs = []
    for preamble in (b"", b"#include <cuda_runtime.h>\n"):
        with tempfile.TemporaryDirectory() as folder:
            listing = Path(folder, "included")
            # Clang looks for the includes of standard input in its working folder.
            done = subprocess.run(
                [*command, "-header-include-file", str(listing), "-sys-header-deps"],
                input=preamble + text,
                capture_output=True,
                cwd=folder,
            )
            log = done.stderr.decode(errors="replace").strip()
            if not done.returncode:
                lines = listing.read_bytes().splitlines()
                included = [os.fsdecode(re.sub(rb"\\(.)", rb"\1", line)) for line in lines]
                return (done.stdout.decode(errors="replace"), log), included
            logs.append(log or f"Clang ended with status {done.returncode}")
    raise _error(min(logs, key=lambda log: len(_DIAGNOSTIC.findall(log))))


def _error(log: str) -> CompileError:
    first = _DIAGNOSTIC.search(log)
    if not first:
        return CompileError(log)
    file, line, column = first[1], int(first[2]), int(first[3])
    linecache.checkcache(file)
    return CompileError(log, ir.Location(file, line, column - 1, column, "CUDA C++"))


def _watched(included: list[str], source: Source, options: CompilerOptions) -> set[str]:
    """The user's included files, and the places where a new file would hide an included one."""
    ours = (str(HEADERS), str(_toolchain()))
    own = {file for file in included if not file.startswith(ours)}
    folders = {source.folder, *(value for name, value in options.preprocessor if name == "I")}
    folders.update(map(os.path.dirname, own))
    names = {file[len(f) + 1 :] for file in own for f in folders if file.startswith(f + os.sep)}
    return own | {os.path.join(folder, name) for folder in folders for name in names}


def _digest(file: str) -> str | None:
    try:
        return hashlib.sha256(Path(file).read_bytes()).hexdigest()
    except OSError:
        return None


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _quoted(text: str) -> str:
    """As a string of C."""
    return '"' + re.sub(r'["\\\x00-\x1f]', lambda match: f"\\{ord(match[0]):03o}", text) + '"'
