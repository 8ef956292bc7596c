"""Stops a kernel's thread in pdb: at `breakpoint()`, and after an error if that is asked for.

The kernel runs compiled, and keeps its variables in `records.py`. `session.py` reads them, and
shows them in the Python frames of `frames.py`. None of it loads until a launch needs it.
"""

from __future__ import annotations

from functools import cache

from lanewise import environment
from lanewise.runtime import observing
from lanewise.runtime.launch.variants import Variants

_HAS_BREAKPOINT = "has a breakpoint"
_wants_post_mortem = cache(environment.post_mortem)


def _debug(plain: Variants, launch: observing.Launch, has_breakpoint: bool) -> bool:
    if has_breakpoint:
        launch.kept[_HAS_BREAKPOINT] = True
    elif not (_HAS_BREAKPOINT in launch.kept or _wants_post_mortem()):
        return False
    from lanewise.debugger.launch import is_worth_a_post_mortem, run_debugged

    is_wanted = _HAS_BREAKPOINT in launch.kept or is_worth_a_post_mortem(plain)
    return is_wanted and run_debugged(plain, launch)


observing.debug = _debug
