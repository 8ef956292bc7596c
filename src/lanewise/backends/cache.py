"""Compiled code on disk, keyed on everything that it was made from. It is safe to delete."""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

from lanewise import environment

MAX_BYTES = 512 * 2**20
_SHARDS = 256  # Each is kept to its share of the size, so that a write scans few files.
_SUFFIX = ".lwc"
_DIGEST_BYTES = 32


def folder() -> Path:
    return environment.cache_dir() / "kernels"


def get_or_build(key: str, build: Callable[[], bytes]) -> bytes:
    """A cache that cannot be read or written only costs time."""
    name = hashlib.sha256(f"{_compiler_version()}\n{key}".encode()).hexdigest()
    path = folder() / name[:2] / (name + _SUFFIX)
    with contextlib.suppress(OSError):
        if (found := _read(path)) is not None:
            return found
    built = build()
    with contextlib.suppress(OSError):
        _write(path, built)
    return built


def entries() -> Iterator[Path]:
    return folder().glob(f"??/*{_SUFFIX}")


def clear() -> int:
    """Removes every entry and nothing else. Gives their number."""
    found = list(entries())
    for path in found:
        path.unlink(missing_ok=True)
    return len(found)


@cache
def _compiler_version() -> str:
    """Changes with any edit to this package, released or not."""
    stats = (
        os.stat(os.path.join(parent, name))
        for parent, _, names in sorted(os.walk(Path(__file__).parent.parent))
        for name in sorted(names)
        if name.endswith((".py", ".so"))
    )
    return repr([(stat.st_size, stat.st_mtime_ns) for stat in stats])


def _digest(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(path.stem.encode() + content).digest()


def _read(path: Path) -> bytes | None:
    with path.open("rb") as file:
        stat = os.fstat(file.fileno())
        if stat.st_uid != os.geteuid() or stat.st_mode & 0o022:
            return None  # Someone else could have put code there.
        digest, content = file.read(_DIGEST_BYTES), file.read()
    if digest != _digest(path, content):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # The least recently used go first.
    return content


def _write(path: Path, content: bytes) -> None:
    for parent in (path.parent.parent, path.parent):
        parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = path.with_name(f"{os.urandom(16).hex()}{_SUFFIX}")
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(_digest(path, content) + content)
    draft.replace(path)
    stats = {entry: entry.stat() for entry in path.parent.glob(f"*{_SUFFIX}")}
    total = 0
    for entry in sorted(stats, key=lambda entry: -stats[entry].st_mtime_ns):
        total += stats[entry].st_size
        if total > MAX_BYTES // _SHARDS and entry != path:
            entry.unlink(missing_ok=True)
