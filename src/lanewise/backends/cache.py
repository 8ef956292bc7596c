"""Compiled code on disk, keyed on everything that it was made from. It is safe to delete."""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from stat import S_ISREG

from lanewise import environment, system

MAX_BYTES = 512 * 2**20
_SHARDS = 256  # Each is kept to its share of the size, so that a write scans few files.
_SUFFIX = ".lwc"
_DIGEST_BYTES = 32
_UNUSABLE = OSError, RuntimeError  # The second, if it is in the home of a user who has none.


def folder() -> Path:
    return environment.cache_dir() / "kernels"


def get_or_build(
    key: str, build: Callable[[], bytes], is_current: Callable[[bytes], bool] = lambda _: True
) -> bytes:
    """A cache that cannot be read or written only costs time."""
    if (found := find(key)) is not None and is_current(found):
        return found
    put(key, built := build())
    return built


def find(key: str) -> bytes | None:
    with contextlib.suppress(*_UNUSABLE):
        return _read(_path(key))
    return None


def put(key: str, content: bytes) -> None:
    with contextlib.suppress(*_UNUSABLE):
        _write(_path(key), content)


def _path(key: str) -> Path:
    name = hashlib.sha256(f"{_compiler_version()}\n{key}".encode()).hexdigest()
    return folder() / name[:2] / (name + _SUFFIX)


def entries() -> Iterator[Path]:
    return filter(Path.is_file, folder().glob(f"??/*{_SUFFIX}"))


def sizes(paths: Iterable[Path]) -> dict[Path, int]:
    """The bytes of those files that another process has not removed, the latest used first."""
    stats = {}
    for path in paths:
        with contextlib.suppress(FileNotFoundError, PermissionError):  # Windows, as it removes one.
            stats[path] = path.stat()
    latest_first = sorted(stats, key=lambda path: -stats[path].st_mtime_ns)
    return {path: stats[path].st_size for path in latest_first}


def clear() -> int:
    """Removes every entry and nothing else. Gives their number."""
    return sum(map(system.remove_unless_open, list(entries())))


@cache
def _compiler_version() -> str:
    """Changes with any edit to this package, released or not."""
    stats = (
        os.stat(os.path.join(parent, name))
        for parent, _, names in sorted(os.walk(Path(__file__).parent.parent))
        for name in sorted(names)
        if name.endswith((".py", *EXTENSION_SUFFIXES))
    )
    return repr([(stat.st_size, stat.st_mtime_ns) for stat in stats])


def _digest(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(path.stem.encode() + content).digest()


def _read(path: Path) -> bytes | None:
    with open(path, "rb", opener=system.open_without_waiting) as file:
        stat = os.fstat(file.fileno())
        if system.others_can_write(stat):
            return None  # Someone else could have put code there.
        if not S_ISREG(stat.st_mode):
            return None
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
    try:
        with open(draft, "xb", opener=partial(os.open, mode=0o600)) as file:
            file.write(_digest(path, content) + content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)  # On a full disk, drafts would pile up.
    total = 0
    for entry, size in sizes(path.parent.glob(f"*{_SUFFIX}")).items():
        total += size
        if total > MAX_BYTES // _SHARDS and entry != path:
            system.remove_unless_open(entry)
