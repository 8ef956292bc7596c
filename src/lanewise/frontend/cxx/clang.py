"""Runs the Clang of the `ziglang` wheel on a source, unless the disk cache has the result.

A source is first read as NVRTC would read it, with only CUDA's own names declared. If that fails,
it is read as a file for nvcc: after `cuda_runtime.h` and the C library's headers that this brings,
and without the bodies of its host functions.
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

from lanewise import ir, system
from lanewise.errors import CompileError
from lanewise.frontend.cxx.headers import HEADERS, write_aliases
from lanewise.frontend.cxx.options import CompilerOptions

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
    "-fcxx-exceptions -fexceptions -fno-threadsafe-statics "
    "-foffload-implicit-host-device-templates "
    "-fno-strict-return -fcuda-allow-variadic-functions "
    "-O0 -disable-O0-optnone -debug-info-kind=standalone -dwarf-version=4 "
    "-fdebug-compilation-dir=. -disable-free -disable-llvm-verifier -o - "
    "-ferror-limit 10 -fno-caret-diagnostics -Wno-c++11-narrowing -Wno-register -Wunused-variable "
    "-Wno-unknown-attributes -Wno-pragma-once-outside-header -Wno-reserved-user-defined-literal "
    "-D_GNU_SOURCE -U__CUDA_ARCH__"
).split()
_ALIASES = "../aliases"  # From Clang's working folder.
_HOST_CODE = re.compile(rb"<<<|\bmain\s*\(|\bcudaMalloc")
_LAUNCH_IN_A_KERNEL = re.compile(r"reference to __global__ function|kernel launch from")
_ASSEMBLY = re.compile(r'\b(?:asm|__asm__)\s*\w*\s*\((?:\s*"(?:\\.|[^"\\])*")+(?=\s*:)')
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


class _Command(NamedTuple):
    flags: list[str]
    includes: list[str]  # And macros: all that is only for the preprocessor.
    has_host_functions: bool


# The disk cache's `get_or_build`: it takes a key, what builds an entry, and what checks an old one.
Store = Callable[[str, Callable[[], bytes], Callable[[bytes], bool]], bytes]


def compile_source(
    source: Source, options: CompilerOptions, appendix: str = "", store: Store | None = None
) -> Compiled:
    """`appendix` is more C++, to follow the source."""
    source.show_in_errors()
    lines = f'{numbered(source)}\n\n#line 1 "{APPENDIX}"\n{appendix}\n'
    if options.is_device_by_default:
        lines = f"#pragma clang force_cuda_host_device begin\n{lines}"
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


def _zig() -> Path:
    return _toolchain() / f"zig{system.PROGRAM_SUFFIX}"


@cache
def _toolchain_version() -> list[tuple[int, int]]:
    stats = (file.stat() for file in (_zig(), *sorted(HEADERS.rglob("*"))))
    return [(stat.st_size, stat.st_mtime_ns) for stat in stats]


def _command(source: Source, options: CompilerOptions) -> _Command:
    flags = [str(_zig()), *_FLAGS, f"-std={options.standard}"]
    flags += ["-w"] * (not options.warns)
    flags += [f"-ffp-contract={'fast-honor-pragmas' if options.fma else 'off'}"]
    includes = [f"-D_LIBCPP_{setting}" for setting in _LIBCXX_SETTINGS]
    includes += [f"-D__CUDA_ARCH__={options.architecture}0", "-iquote", source.folder]
    includes += ["-include", str(HEADERS / "lanewise" / "prelude.h")]
    if "std::" in source.text:  # Reading it takes time, which other sources are spared.
        includes += ["-include", str(HEADERS / "lanewise" / "utility.h")]
    includes += ["-I", str(HEADERS / "toolkit"), "-I", _ALIASES]  # Before those of a real toolkit.
    for name, value in options.preprocessor:
        includes += [f"-{name}", value]
    for folder in _LIBRARY_FOLDERS:
        includes += ["-isystem", str(_toolchain() / "lib" / folder)]
    return _Command(flags, includes, not options.is_device_by_default)


class _Failure(Exception):
    """Its argument is Clang's log."""


def _run(command: _Command, text: bytes) -> tuple[tuple[str, str], list[str]]:
    """The module and the warnings, and the files that were included."""
    import subprocess
    import tempfile

    from lanewise.frontend.cxx.host_code import without_host_code

    def clang(flags: list[str], given: bytes) -> tuple[str, str]:
        # Clang looks for the includes of standard input in its working folder, so that is empty.
        line = [*command.flags, *flags, "-"]
        done = subprocess.run(line, input=given, capture_output=True, cwd=empty)
        # On Windows Clang ends lines with CRLF.
        output, errors = (each.replace(b"\r\n", b"\n") for each in (done.stdout, done.stderr))
        log = errors.decode(errors="replace").strip()
        if done.returncode:
            raise _Failure(log or f"Clang ended with status {done.returncode}")
        return output.decode(errors="surrogateescape"), log

    def as_for_nvcc() -> tuple[str, str]:
        expanded, _ = clang(["-E", *reading], b"#include <cuda_runtime.h>\n" + text)
        if command.has_host_functions:
            expanded = without_host_code(expanded)
        expanded = _ASSEMBLY.sub(_with_escaped_registers, expanded)
        return clang(["-emit-llvm", "-x", "cuda-cpp-output"], _encoded(expanded))

    with tempfile.TemporaryDirectory() as folder:
        empty, listing = Path(folder, "empty"), Path(folder, "included")
        empty.mkdir()
        write_aliases(empty / _ALIASES)
        reading = [*command.includes, "-header-include-file", str(listing), "-sys-header-deps"]
        reading += ["-x", "cuda"]
        attempts = [lambda: clang(["-emit-llvm", *reading], text), as_for_nvcc]
        logs = []
        for attempt in attempts[:: -1 if _HOST_CODE.search(text) else 1]:  # The likelier first.
            try:
                result = attempt()
            except _Failure as failure:
                logs.append(str(failure))
                continue
            lines = listing.read_bytes().splitlines()
            return result, [os.fsdecode(re.sub(rb"\\(.)", rb"\1", line)) for line in lines]
    raise _error(min(logs, key=lambda log: len(_DIAGNOSTIC.findall(log))))


def _with_escaped_registers(assembly: re.Match[str]) -> str:
    """nvcc takes `%laneid` for `%%laneid`. To Clang it is an error, which stops all kernels."""
    return re.sub(r"%%|%(?=[a-z_]{2})", "%%", assembly[0])


def _error(log: str) -> CompileError:
    first = _DIAGNOSTIC.search(log)
    if not first:
        return CompileError(log)
    file, line, column = first[1], int(first[2]), int(first[3])
    linecache.checkcache(file)
    if _LAUNCH_IN_A_KERNEL.search(log):
        log = f"launches from a kernel (dynamic parallelism) are not supported\n{log}"
    return CompileError(log, ir.Location(file, line, column - 1, column, "CUDA C++"))


def _watched(included: list[str], source: Source, options: CompilerOptions) -> set[str]:
    """The user's included files, and the places where a new file would hide an included one."""
    ours = (str(HEADERS), str(_toolchain()), _ALIASES)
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
