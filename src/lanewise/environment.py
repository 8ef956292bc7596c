"""The environment variables. No other module reads them."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from lanewise import system

BOUNDS_MODES = ("raise", "skip", "unchecked")
DUMP_STAGES = ("ir", "optimised", "llvm", "c", "asm")
_OFF, _ON = ("0", "false", "no", "off"), ("1", "true", "yes", "on")
_SANITIZE_LEVELS = {
    **dict.fromkeys(_OFF),
    **dict.fromkeys(_ON, "on"),
    "strict": "strict",
    "nans": "nans",
}
# Dask, joblib and torchrun tell workers their share of the cores by this. It is read once, as
# BLAS libraries do, because Dask also sets it in the process that starts the workers.
_OMP_THREADS = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()


def _read(name: str) -> str:
    return os.environ.get(f"LANEWISE_{name}", "").strip()


def one_of(given: object, choices: Sequence[str], what: str) -> str:
    """The choice that `given` spells, whatever its case and spaces."""
    choice = str(given).strip().lower()
    if choice not in choices:
        raise ValueError(f"{what} must be one of {', '.join(choices)}, not {given!r}")
    return choice


def device() -> str:
    return _read("DEVICE") or ("cpu" if sanitize() else "")


def sanitize() -> str | None:
    """The sanitizer's levels, a list of `on`, `strict` and `nans`, unless it is off."""
    words = _read("SANITIZE").replace(",", " ").split()
    given = (one_of(word, list(_SANITIZE_LEVELS), "LANEWISE_SANITIZE") for word in words)
    return ",".join(dict.fromkeys(filter(None, map(_SANITIZE_LEVELS.get, given)))) or None


def require_sanitize(nans: bool = False) -> None:
    """Turns the sanitizer on for all threads and child processes, unless it is on already."""
    os.environ["LANEWISE_SANITIZE"] = (sanitize() or "on") + ",nans" * nans


def post_mortem() -> bool:
    """Whether an error in a kernel is raised from frames that hold the thread's variables."""
    return one_of(_read("POST_MORTEM") or "0", _OFF + _ON, "LANEWISE_POST_MORTEM") in _ON


def bounds() -> str | None:
    return one_of(given, BOUNDS_MODES, "LANEWISE_BOUNDS") if (given := _read("BOUNDS")) else None


def num_threads() -> int:
    """By default, the cores that this process may use, or OMP_NUM_THREADS if that is fewer."""
    given = _read("NUM_THREADS")
    if not given:
        cores = system.usable_cores()
        return min(cores, int(_OMP_THREADS) or cores) if _OMP_THREADS.isdecimal() else cores
    if not given.isdecimal() or not 1 <= int(given) <= 256:
        raise ValueError(
            f"LANEWISE_NUM_THREADS must be a whole number from 1 to 256, not {given!r}"
        )
    return int(given)


def cache_dir() -> Path:
    if given := _read("CACHE_DIR"):
        return Path(given).expanduser()
    import platformdirs

    return platformdirs.user_cache_path("lanewise", appauthor=False)


def skip_unwritable_pyopencl_cache() -> None:
    """pyopencl fails if it cannot open its own cache, and reads this setting on import."""
    import platformdirs

    folder = platformdirs.user_cache_path("pytools")
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        os.environ.setdefault("PYOPENCL_NO_CACHE", "1")


def _names(setting: str) -> tuple[str, ...]:
    """`passes/driver.py` checks these, since it knows the passes."""
    if not (text := _read(setting).lower()):
        return ()
    for given, meant in ((",", " "), ("-", "_"), ("ize", "ise"), ("izat", "isat")):
        text = text.replace(given, meant)
    return tuple(word for word in text.split() if word != "0")


def dump_stages() -> tuple[str, ...]:
    words = _names("DUMP")
    return (*DUMP_STAGES, *(w for w in words if w != "1")) if {"1", "all"} & {*words} else words


def skipped_passes() -> tuple[str, ...]:
    return _names("SKIP")


def verify() -> bool:
    """Whether to check the IR after each pass."""
    return one_of(_read("VERIFY") or "0", _OFF + _ON, "LANEWISE_VERIFY") in _ON


def tune() -> bool:
    """Whether the CPU may time other plans for a kernel, and use what it has found before."""
    return one_of(_read("TUNE") or "1", _OFF + _ON, "LANEWISE_TUNE") in _ON


def names_for_perf() -> bool:
    """Whether to tell Linux's `perf` where kernels are. It sets a variable for what it starts."""
    default = "1" if "PERF_BUILDID_DIR" in os.environ else "0"
    is_on = one_of(_read("PERF") or default, _OFF + _ON, "LANEWISE_PERF") in _ON
    if is_on:
        system.require_linux("LANEWISE_PERF")
    return is_on


def check() -> None:
    """Raises ValueError now for a value that would be refused when it is first used."""
    for read in (sanitize, post_mortem, bounds, num_threads, verify, tune, names_for_perf):
        read()
