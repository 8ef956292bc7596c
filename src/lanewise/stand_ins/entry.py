"""What `lanewise run` and `pytest --lanewise` do before the program starts."""

from __future__ import annotations

import os
from collections.abc import Iterable

from lanewise.environment import one_of
from lanewise.runtime.devices import CPU, current_device
from lanewise.runtime.interop.stand_in import may_reach_a_gpu
from lanewise.stand_ins.importer import CHOSEN, TITLES

_STARTUP_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")
_ALIASES = {"all": list(TITLES), "none": [], "pytorch": ["torch"], "dpctl": ["dpnp"]}


def _named(texts: Iterable[str], what: str) -> set[str]:
    words = " ".join(texts).replace(",", " ").split()
    chosen = (one_of(word, [*TITLES, *_ALIASES], what) for word in words)
    return {name for word in chosen for name in _ALIASES.get(word, [word])}


def prepare(turned_off: Iterable[str]) -> list[str]:
    """Chooses the stand-ins, and returns their names. Raises ValueError for an unknown name.

    Each Python that this process starts, directly or not, then installs both importers first.
    """
    wanted = _named([os.environ.get(CHOSEN) or "all"], CHOSEN) - _named(turned_off, "a stand-in")
    # Where there is a GPU the real libraries work, and would take our memory for the GPU's.
    is_needed = not may_reach_a_gpu() and current_device() is CPU
    names = [name for name in TITLES if name in wanted and is_needed]
    os.environ[CHOSEN] = ",".join(names) or "none"
    paths = os.environ.get("PYTHONPATH", "")
    if _STARTUP_FOLDER not in paths.split(os.pathsep):
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [_STARTUP_FOLDER, paths]))
    return names
