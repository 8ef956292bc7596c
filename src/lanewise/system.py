"""What differs between Linux, macOS and Windows. No other module asks which of them this is.

`native/system.c` does the same for the native runtime.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import NoReturn

NAME = {"win32": "Windows", "darwin": "macOS"}.get(sys.platform, "Linux")


class NotOnThisSystem(NotImplementedError, ValueError):
    """Names the feature that this system lacks."""


def require_linux(feature: str) -> None:
    if NAME != "Linux":
        raise NotOnThisSystem(f"{feature} is not available on {NAME}; it needs Linux")


# Libraries and programs

_IS_WINDOWS = NAME == "Windows"
NVIDIA_DRIVER = "nvcuda.dll" if _IS_WINDOWS else "libcuda.so.1"
NVRTC_12 = "bin/nvrtc64_120_0.dll" if _IS_WINDOWS else "lib/libnvrtc.so.12"  # In NVIDIA's wheel.
PROGRAM_SUFFIX = ".exe" if _IS_WINDOWS else ""

# llvmlite has no JITLink for Windows, and does not test it on macOS. There kernels go through
# LLVM's older linker, MCJIT, as Numba's functions do. On Windows that loads only ELF.
USES_JITLINK = NAME == "Linux"
TRIPLE_SUFFIX = "-elf" if _IS_WINDOWS else ""

WINDOWS_LIBRARIES = "ucrtbase", "ntdll"
# Nothing changes the rounding mode, so `nearbyint` rounds to even.
NAMES_ON_WINDOWS = {"hypotf": "_hypotf", "roundeven": "nearbyint", "roundevenf": "nearbyintf"}


def c_functions(names: Iterable[str]) -> dict[str, int]:
    """The addresses of those functions of C that this system has."""
    libraries = [ctypes.CDLL(name) for name in (WINDOWS_LIBRARIES if _IS_WINDOWS else [None])]
    found = {}
    for name in names:
        own_name = NAMES_ON_WINDOWS.get(name, name) if _IS_WINDOWS else name
        if library := next((each for each in libraries if hasattr(each, own_name)), None):
            found[name] = ctypes.cast(library[own_name], ctypes.c_void_p).value or 0
    return found


# Processes


def in_forked_child(handler: Callable[[], object]) -> None:
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=handler)


def lock_that_survives_fork() -> threading.RLock:
    """A fork waits for it, so no child finds it held by a thread that the child lacks."""
    lock = threading.RLock()
    if sys.platform != "win32":
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )
    return lock


def become(command: Sequence[str]) -> NoReturn:
    """Runs a program in this one's place, with its streams, its Ctrl-C and its exit status."""
    if not _IS_WINDOWS:
        os.execv(command[0], list(command))
    # Windows' `exec` would give the console back at once, and lose the status.
    import signal
    import subprocess

    signal.signal(signal.SIGINT, lambda *_: None)  # The console tells the program too.
    sys.exit(ctypes.c_int32(subprocess.call(command)).value)


def usable_cores() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


# Files


def open_without_waiting(path: str, flags: int) -> int:
    """An opener for `open`. A named pipe would otherwise wait for its other end."""
    if sys.platform != "win32":
        flags |= os.O_NONBLOCK
    return os.open(path, flags)


def remove_unless_open(path: os.PathLike[str]) -> bool:
    """Whether the file is gone. Windows keeps one that any process has open."""
    try:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
    except PermissionError:
        if not _IS_WINDOWS:
            raise
        return False
    return True


def others_can_write(stat: os.stat_result) -> bool:
    """On Windows `stat` does not tell. There the rights of the user's own folders protect it."""
    return sys.platform != "win32" and (stat.st_uid != os.geteuid() or bool(stat.st_mode & 0o022))
